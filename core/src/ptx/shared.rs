//! Shared memory by its addresses.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::generic_to_shared;

/// Where an allocation starts.
#[cube]
pub fn address<T: CubePrimitive>(memory: &Shared<[T]>) -> u32 {
    generic_to_shared::<T>(memory.as_slice().as_ptr())
}

/// The 32-bit value at an address.
#[cube]
pub fn load<T: Scalar>(address: u32) -> T {
    let value: T;
    gpu_asm!("ld.shared.b32 {}, [{}];", out(_) value, in(_) address);
    value
}
