//! Kernels that run one tensor-core instruction, of whichever form they are given.

use cubecl::prelude::*;

use crate::ptx::address_of;

/// A is 64 lines of 32 bytes and B is `n`, each in 8x16-byte blocks with no swizzle.
#[cube(launch)]
pub fn one_wgmma(
    a: &[u32],
    b: &[u32],
    sums: &mut [u32],
    #[comptime] n: usize,
    #[comptime] form: String,
    #[comptime] register: String,
    #[comptime] tail: String,
) {
    let count = comptime!(n / 2);
    let list = comptime!(
        (0..count)
            .map(|i| format!("acc{i}"))
            .collect::<Vec<_>>()
            .join(", ")
    );
    gpu_asm!(".reg .{register} acc<{count}>;");
    let mut tiles = Shared::<[u32]>::new_aligned_slice(comptime!(512 + 8 * n), 128usize);
    let unit = UNIT_POS as usize;
    for i in range_stepped(unit, 512 + 8 * n, 128usize) {
        let place = i / 64 * 64 + i / 4 % 2 * 32 + i / 8 % 8 * 4 + i % 4;
        tiles[place] = if i < 512 { a[i] } else { b[i - 512] };
    }
    sync_async_proxy_shared();
    sync_cube();
    let first = (unit / 32 * 16 + unit % 32 / 4) * n + unit % 4 * 2;
    #[unroll]
    for i in 0..count {
        let old = sums[first + i / 2 % 2 * 8 * n + i / 4 * 8 + i % 2];
        gpu_asm!("mov.b32 acc{i}, {};", in(_) old);
    }
    let descriptor = (address_of::<u32>(&tiles) / 16) as u64 + 0x10_0008_0000u64;
    gpu_asm!("wgmma.fence.sync.aligned;");
    gpu_asm!(
        "{{ .reg .pred p; setp.ne.u32 p, 1, 0; wgmma.mma_async.sync.aligned.{form} {{{list}}}, {}, {}, p{tail}; }}",
        in(_) descriptor, in(_) descriptor + 128
    );
    gpu_asm!("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
    #[unroll]
    for i in 0..count {
        let sum: u32;
        gpu_asm!("mov.{register} {}, acc{i};", out(_) sum);
        sums[first + i / 2 % 2 * 8 * n + i / 4 * 8 + i % 2] = sum;
    }
}

/// Each plane multiplies 16 lines of A by the 8 of B.
#[cube(launch)]
pub fn one_mma<S: Numeric>(a: &[u32], b: &[u32], sums: &mut [S], #[comptime] form: String) {
    let unit = UNIT_POS as usize;
    let (lane, top) = (unit % 32, unit / 32 * 128);
    let word = lane / 4 * 8 + lane % 4;
    let mut old = Vector::<S, Const<4>>::empty();
    #[unroll]
    for i in 0..4usize {
        old.insert(i, sums[top + i / 2 * 64 + lane * 2 + i % 2]);
    }
    let c = Vector::<u32, Const<4>>::reinterpret(old);
    let d: Vector<S, Const<4>>;
    gpu_asm!(
        "mma.sync.aligned.{form} {}, {{{}, {}, {}, {}}}, {{{}, {}}}, {};",
        out(_) d,
        in(_) a[top + word], in(_) a[top + word + 64], in(_) a[top + word + 4], in(_) a[top + word + 68],
        in(_) b[word], in(_) b[word + 4],
        in(_) c
    );
    #[unroll]
    for i in 0..4usize {
        sums[top + i / 2 * 64 + lane * 2 + i % 2] = d.extract(i);
    }
}
