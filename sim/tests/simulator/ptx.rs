//! The PTX that the test kernels are made of, and tests of PTX's smaller instructions.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::generic_to_shared;
use tilefeed_sim::FaultKind;

use crate::common::{Bench, ONE};

/// A comment in the IR, which is how a kernel names its lines and allocations.
#[cube]
#[allow(unused_variables)]
pub fn note(#[comptime] text: &'static str) {
    intrinsic!(|scope| cube_comment::expand(scope, text))
}

#[cube]
pub fn address_of<T: CubePrimitive>(memory: &[T]) -> u32 {
    generic_to_shared::<T>(memory.as_ptr())
}

#[cube]
pub fn init(barrier: u32, count: u32) {
    gpu_asm!("mbarrier.init.shared::cta.b64 [{}], {};", in(_) barrier, in(_) count);
}

#[cube]
pub fn arrive(barrier: u32) {
    gpu_asm!("mbarrier.arrive.shared::cta.b64 _, [{}];", in(_) barrier);
}

#[cube]
pub fn arrive_expecting(barrier: u32, bytes: u32) {
    gpu_asm!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(_) barrier, in(_) bytes);
}

#[cube]
pub fn wait(barrier: u32, parity: u32) {
    gpu_asm!(
        "{{ .reg .pred p; WAIT: mbarrier.try_wait.parity.shared::cta.b64 p, [{}], {}; @!p bra WAIT; }}",
        in(_) barrier, in(_) parity
    );
}

/// One arrival on a barrier, set up and made visible to the whole cube and to TMA.
#[cube]
pub fn single_barrier() -> u32 {
    note("@name landed");
    let memory = Shared::<[u64]>::new_slice(1usize);
    let barrier = address_of::<u64>(&memory);
    if UNIT_POS == 0 {
        init(barrier, 1u32);
        sync_async_proxy_shared();
    }
    sync_cube();
    barrier
}

#[cube(launch)]
fn small_instructions(input: &[f32], output: &mut [u32]) {
    let (low, high) = (input[0], input[1]);
    let halves: u32;
    let brains: u32;
    let rounded: u32;
    let chosen: u32;
    let packed: u32;
    gpu_asm!("cvt.rn.f16x2.f32 {}, {}, {};", out(_) halves, in(_) high, in(_) low);
    gpu_asm!("cvt.rn.bf16x2.f32 {}, {}, {};", out(_) brains, in(_) high, in(_) low);
    gpu_asm!("cvt.rna.tf32.f32 {}, {};", out(_) rounded, in(_) input[2]);
    gpu_asm!(
        "{{ .reg .pred p; .reg .b32 t; mov.b32 t, 7; setp.lt.s32 p, %laneid, 2; @p add.u32 t, t, 0x10; @!p shl.b32 t, t, 1; mov.b32 {}, t; }}",
        out(_) chosen
    );
    gpu_asm!("{{ .reg .b16 a, b; mov.b32 {{a, b}}, {}; mov.b32 {}, {{b, a}}; }}", in(_) u32::reinterpret(high), out(_) packed);
    let first = UNIT_POS as usize * 5;
    output[first] = halves;
    output[first + 1] = brains;
    output[first + 2] = rounded;
    output[first + 3] = chosen;
    output[first + 4] = packed;
}

#[test]
fn conversions_guards_and_packing() {
    let bench = Bench::h100();
    let input = bench.upload(&[1.0, -2.0, f32::from_bits(0x3F80_1000)]);
    let output = bench.upload(&[0u32; 15]);
    small_instructions::launch(
        &bench.client,
        ONE,
        CubeDim::new_1d(3),
        input.arg(),
        output.arg(),
    );
    let lane = |chosen| [0xC000_3C00, 0xC000_3F80, 0x3F80_2000, chosen, 0x0000_C000];
    assert_eq!(
        bench.read::<u32>(&output),
        [lane(23), lane(23), lane(14)].concat()
    );
}

#[cube(launch)]
fn butterfly(output: &mut [u32], lanes: u32) {
    if UNIT_POS < lanes {
        let received: u32;
        gpu_asm!("shfl.sync.bfly.b32 {}, {}, 5, 0x1f, 0xffffffff;", out(_) received, in(_) UNIT_POS * 10);
        output[UNIT_POS as usize] = received;
    }
}

#[test]
fn a_shuffle_needs_every_lane_that_it_names() {
    let bench = Bench::h100();
    let [whole, half] = [32, 16].map(|lanes| {
        let output = bench.upload(&[0u32; 32]);
        butterfly::launch(&bench.client, ONE, CubeDim::new_1d(32), output.arg(), lanes);
        output
    });
    let expected: Vec<_> = (0..32).map(|lane| (lane ^ 5) * 10).collect();
    assert_eq!(bench.read::<u32>(&whole), expected);
    bench.assert_fault(&half, FaultKind::IllegalInstruction, &["member mask"]);
}

/// Plane 1 waits in the other two ways that kernels spell it, and plane 0 arrives last.
#[cube(launch)]
fn other_waits(output: &mut [u32], #[comptime] polls: bool) {
    let mut memory = Shared::<[u32]>::new_slice(1usize);
    let barrier = single_barrier();
    if UNIT_POS == 32 {
        memory[0] = 42;
        arrive(barrier);
    } else if UNIT_POS < 32 {
        if polls {
            loop {
                let passed: u32;
                gpu_asm!(
                    "{{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [{}], 0; selp.u32 {}, 1, 0, p; }}",
                    in(_) barrier, out(_) passed
                );
                if passed == 1 {
                    break;
                }
            }
        } else {
            gpu_asm!(
                "{{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [{}], 0; @p bra DONE; bra AGAIN; DONE: }}",
                in(_) barrier
            );
        }
        output[UNIT_POS as usize] = memory[0];
    }
}

#[test]
fn a_polling_loop_and_the_two_label_loop_both_wait() {
    let bench = Bench::h100();
    for polls in [true, false] {
        let output = bench.upload(&[0u32; 32]);
        other_waits::launch(&bench.client, ONE, CubeDim::new_1d(64), output.arg(), polls);
        assert_eq!(bench.read::<u32>(&output), [42; 32]);
    }
}

/// Four 8x8 matrices of numbered halves go through ldmatrix, and back through stmatrix.
#[cube(launch)]
fn matrices(loaded: &mut [u32], stored: &mut [u16], #[comptime] form: String) {
    let mut from = Shared::<[u16]>::new_aligned_slice(256usize, 16usize);
    let to = Shared::<[u16]>::new_aligned_slice(256usize, 16usize);
    let unit = UNIT_POS as usize;
    for i in 0..8usize {
        from[unit * 8 + i] = (unit * 8 + i) as u16;
    }
    sync_plane();
    let (source, destination) = (
        address_of::<u16>(&from) + 16 * UNIT_POS,
        address_of::<u16>(&to) + 16 * UNIT_POS,
    );
    let words: Vector<u32, Const<4>>;
    gpu_asm!("ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {}, [{}];", out(_) words, in(_) source);
    let (a, b, c, d) = (
        words.extract(0usize),
        words.extract(1usize),
        words.extract(2usize),
        words.extract(3usize),
    );
    gpu_asm!(
        "stmatrix.sync.aligned.m8n8.{form}.shared.b16 [{}], {{{}, {}, {}, {}}};",
        in(_) destination, in(_) a, in(_) b, in(_) c, in(_) d
    );
    sync_plane();
    for i in 0..4usize {
        loaded[unit * 4 + i] = words.extract_dynamic(i);
    }
    for i in 0..8usize {
        stored[unit * 8 + i] = to[unit * 8 + i];
    }
}

#[test]
fn ldmatrix_deals_rows_as_the_manual_says_and_stmatrix_undoes_it() {
    let bench = Bench::h100();
    for form in ["x4", "x4.trans"] {
        let (loaded, stored) = (bench.upload(&[0u32; 128]), bench.upload(&[0u16; 256]));
        matrices::launch(
            &bench.client,
            ONE,
            CubeDim::new_1d(32),
            loaded.arg(),
            stored.arg(),
            form.into(),
        );
        for (index, half) in bench.read::<u16>(&loaded).into_iter().enumerate() {
            let (lane, matrix) = (index / 8, index / 2 % 4);
            let (group, along) = (lane / 4, lane % 4 * 2 + index % 2);
            let (row, column) = if form == "x4" {
                (group, along)
            } else {
                (along, group)
            };
            assert_eq!(usize::from(half), 64 * matrix + 8 * row + column, "{form}");
        }
        assert_eq!(bench.read::<u16>(&stored), (0..256).collect::<Vec<u16>>());
    }
}

/// Copies in two groups, the second short of its source, and reads each after its own wait.
#[cube(launch)]
fn copy_groups(input: &[u32], output: &mut [u32], #[comptime] pending: u32) {
    let memory = Shared::<[u32]>::new_aligned_slice(8usize, 16usize);
    let (to, from) = (address_of::<u32>(&memory), input.as_ptr());
    gpu_asm!("cp.async.cg.shared.global [{}], [{}], 16; cp.async.commit_group;", in(_) to, in(_) from);
    gpu_asm!("cp.async.ca.shared.global [{}+16], [{}+16], 16, 8; cp.async.commit_group;", in(_) to, in(_) from);
    gpu_asm!("cp.async.wait_group 1;");
    for i in 0..4usize {
        output[i] = memory[i];
    }
    gpu_asm!("cp.async.wait_group {pending};");
    for i in 4..8usize {
        output[i] = memory[i];
    }
}

#[test]
fn cp_async_lands_group_by_group_and_fills_with_zeros() {
    let bench = Bench::on(tilefeed_sim::Model::A100);
    let (input, output) = (
        bench.upload(&[1u32, 2, 3, 4, 5, 6]),
        bench.upload(&[9u32; 8]),
    );
    copy_groups::launch(
        &bench.client,
        ONE,
        CubeDim::new_1d(1),
        input.arg(),
        output.arg(),
        0,
    );
    assert_eq!(bench.read::<u32>(&output), [1, 2, 3, 4, 5, 6, 0, 0]);

    copy_groups::launch(
        &bench.client,
        ONE,
        CubeDim::new_1d(1),
        input.arg(),
        output.arg(),
        1,
    );
    bench.assert_fault(
        &output,
        tilefeed_sim::FaultKind::ReadBeforeWait,
        &["element 4", "a cp.async"],
    );
}
