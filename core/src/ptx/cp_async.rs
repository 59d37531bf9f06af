//! Small copies from global to shared memory that pass through no register.

use cubecl::prelude::*;

/// Copies the first `inside` of 4, 8 or 16 `bytes`, and fills the rest with zeros. Both addresses are
/// multiples of `bytes`. Whole 16 bytes bypass L1, which no smaller copy can.
#[cube]
pub fn copy<T: CubePrimitive>(to: u32, from: *const T, inside: u32, #[comptime] bytes: u32) {
    let cache = comptime!(if bytes == 16 { "cg" } else { "ca" });
    gpu_asm!(
        "cp.async.{cache}.shared::cta.global [{}], [{}], {bytes}, {};",
        mem_out(_) to, mem_in(_) from, in(_) inside, options(explicit_mem)
    );
}

/// Arrives on a barrier once this unit's copies so far have landed.
#[cube]
pub fn arrive_after(barrier: u32) {
    gpu_asm!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}];", in(_) barrier);
}

/// Waits for all of this unit's copies.
#[cube]
pub fn wait_all() {
    gpu_asm!("cp.async.wait_all;");
}
