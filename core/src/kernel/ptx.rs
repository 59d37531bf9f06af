//! The PTX that the pipeline synchronises with. Barriers are 32-bit shared addresses.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::generic_to_shared;

/// What a variable holds now. `gpu_asm!` would pass the address of a mutable one.
#[cube]
#[allow(unused_variables)]
pub fn value_of<T: CubePrimitive>(variable: T) -> T {
    intrinsic!(|scope| variable.read_value(scope).into())
}

#[cube]
pub fn shared_address<T: CubePrimitive>(memory: &Shared<[T]>) -> u32 {
    generic_to_shared::<T>(memory.as_slice().as_ptr())
}

#[cube]
pub fn init(barrier: u32, #[comptime] arrivals: u32) {
    gpu_asm!("mbarrier.init.shared::cta.b64 [{}], {arrivals};", in(_) barrier);
}

/// Makes fresh barriers visible to TMA and to the cluster. CUTLASS uses the one fence and CubeCL's
/// own kernels the other; the manual leaves open which is needed.
#[cube]
pub fn publish_barriers() {
    gpu_asm!("fence.mbarrier_init.release.cluster;");
    fence_async_proxy();
}

/// Spins until the phase of this parity is complete. CubeCL's own wait backs off with `nanosleep`,
/// and so wakes late.
#[cube]
pub fn wait(barrier: u32, parity: u32, #[comptime] sm: u32) {
    let poll = comptime!(if sm >= 90 { "try_wait" } else { "test_wait" });
    gpu_asm!(
        "{{ .reg .pred p; WAIT: mbarrier.{poll}.parity.shared::cta.b64 p, [{}], {}; @!p bra WAIT; }}",
        in(_) barrier, in(_) value_of::<u32>(parity)
    );
}

#[cube]
pub fn arrive(barrier: u32) {
    gpu_asm!("mbarrier.arrive.shared::cta.b64 _, [{}];", in(_) barrier);
}

/// Arrives on the barrier at the same place in cube `rank` of the cluster.
#[cube]
pub fn arrive_in(barrier: u32, rank: u32) {
    gpu_asm!(
        "{{ .reg .b32 peer; mapa.shared::cluster.u32 peer, {}, {}; mbarrier.arrive.shared::cluster.b64 _, [peer]; }}",
        in(_) barrier, in(_) rank
    );
}

#[cube]
pub fn arrive_expecting(barrier: u32, #[comptime] bytes: u32) {
    gpu_asm!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {bytes};", in(_) barrier);
}

/// Arrives once this unit's `cp.async` copies so far have landed.
#[cube]
pub fn arrive_after_copies(barrier: u32) {
    gpu_asm!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}];", in(_) barrier);
}

#[cube]
pub fn wait_for_copies() {
    gpu_asm!("cp.async.wait_all;");
}

/// Orders ordinary accesses to shared memory against those of TMA and wgmma, as no barrier does.
#[cube]
pub fn fence_async_proxy() {
    gpu_asm!("fence.proxy.async.shared::cta;");
}

/// It orders only what [`publish_barriers`] has fenced. To release all else would cost a fence
/// across the whole device.
#[cube]
pub fn sync_cluster() {
    gpu_asm!("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
}

/// True in one unit of the plane, always the same. `plane_elect` asks only the units that are
/// active, and would elect two in a plane that a spin loop has split.
#[cube]
pub fn elect() -> bool {
    let elected: u32;
    gpu_asm!("{{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 {}, 1, 0, p; }}", out(_) elected);
    elected == 1
}

/// The value of the lane whose index differs in the bits of `distance`. It waits for the whole
/// plane, where `plane_shuffle_xor` takes whichever lanes a branch has left together.
#[cube]
pub fn shuffle_xor(value: f32, #[comptime] distance: u32) -> f32 {
    let received: f32;
    gpu_asm!("shfl.sync.bfly.b32 {}, {}, {distance}, 0x1f, 0xffffffff;", out(_) received, in(_) value);
    received
}

/// Gives registers back to the cube's pool (`"dec"`), or waits to take more (`"inc"`).
#[cube]
pub fn set_registers(#[comptime] change: &str, #[comptime] count: u32) {
    gpu_asm!("setmaxnreg.{change}.sync.aligned.u32 {count};");
}
