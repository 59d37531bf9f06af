//! Rounding to the types of tensor cores.

use cubecl::prelude::*;

/// Adds half of TF32's last place, so that the tensor core's truncation rounds to nearest.
///
/// `cvt.rna.tf32` adds it to the bits, and so makes infinities of the largest numbers and of a NaN
/// whose payload is all in the dropped bits. A float sum toward zero keeps both what they are.
#[cube]
pub fn round_to_tf32(bits: u32) -> u32 {
    let value = f32::reinterpret(bits);
    let leading_place = f32::reinterpret(bits & 0xFF80_0000u32);
    let sum: f32;
    // The constant is 2^-11.
    gpu_asm!("fma.rz.f32 {}, {}, 0f3A000000, {};", out(_) sum, in(_) leading_place, in(_) value, options(nomem));
    u32::reinterpret(sum)
}
