//! Small kernels that each break one rule.

use cubecl::prelude::*;
use tilefeed_sim::{FaultKind::*, Model};

use crate::{
    common::{Bench, Buffer, ONE},
    ptx::{address_of, arrive_expecting, note, single_barrier},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Case {
    ExchangeWithNoSync,
    ExchangeWithinAPlane,
    RefillWithNoSync,
    OverwriteAfterRead,
    TwoWriters,
    NeighbouringBytes,
    UnwrittenElement,
    GlobalPastTheEnd,
    GlobalBeforeTheStart,
    SharedPastTheEnd,
    LocalPastTheEnd,
    MisalignedCopy,
    ExitWithLoadInFlight,
    ReadThenBulkLoad,
    SyncSkippedByAPlane,
    EndlessLoop,
    VariableAsOperand,
}

#[cube(launch)]
fn broken(input: &[u32], output: &mut [u32], #[comptime] case: Case) {
    let unit = UNIT_POS as usize;
    note("@name scratch");
    let mut scratch = Shared::<[u32]>::new_aligned_slice(64usize, 16usize);
    let mut bytes = Shared::<[u8]>::new_slice(64usize);
    let (to, from) = (address_of::<u32>(&scratch), input.as_ptr());
    note("@ kernel.rs:7");
    match comptime!(case) {
        Case::ExchangeWithNoSync => {
            scratch[unit] = input[unit];
            output[unit] = scratch[unit ^ 32];
        }
        Case::ExchangeWithinAPlane => {
            scratch[unit] = input[unit];
            output[unit] = scratch[unit ^ 1];
        }
        Case::RefillWithNoSync => {
            for _ in 0..2u32 {
                scratch[unit] = input[unit];
                sync_cube();
                output[unit] += scratch[unit ^ 32];
            }
        }
        Case::OverwriteAfterRead => {
            scratch[unit] = input[unit];
            sync_cube();
            if unit >= 32 {
                output[unit] = scratch[0];
            } else {
                scratch[unit] = 1;
            }
        }
        Case::TwoWriters => {
            scratch[unit / 2] = UNIT_POS;
            sync_cube();
            output[unit] = scratch[0];
        }
        Case::NeighbouringBytes => {
            bytes[unit] = UNIT_POS as u8;
            bytes[unit] += 1;
            sync_cube();
            output[unit] = bytes[63 - unit] as u32;
        }
        Case::UnwrittenElement => {
            if unit != 17 {
                scratch[unit] = 1;
            }
            sync_cube();
            output[unit] = scratch[63 - unit];
        }
        Case::GlobalPastTheEnd => output[unit + 1] = 1,
        Case::GlobalBeforeTheStart => {
            gpu_asm!("cp.async.ca.shared.global [{}], [{}+-4], 4;", in(_) to, in(_) from);
        }
        Case::SharedPastTheEnd => scratch[unit + 1] = 1,
        Case::LocalPastTheEnd => {
            let mut array = Array::<u32>::new(4usize);
            array[unit] = 1;
            output[unit] = array[0];
        }
        Case::MisalignedCopy => {
            gpu_asm!("cp.async.cg.shared.global [{}], [{}+8], 16;", in(_) to, in(_) from);
        }
        Case::ExitWithLoadInFlight | Case::ReadThenBulkLoad => {
            let barrier = single_barrier();
            if comptime!(case == Case::ReadThenBulkLoad) {
                scratch[unit] = 1;
                sync_async_proxy_shared();
                sync_cube();
                output[unit] = scratch[unit];
                sync_cube();
            }
            if UNIT_POS == 0 {
                arrive_expecting(barrier, 256u32);
                gpu_asm!(
                    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}], 256, [{}];",
                    in(_) to, in(_) from, in(_) barrier
                );
            }
        }
        Case::SyncSkippedByAPlane => {
            if UNIT_POS < 32 {
                gpu_asm!("bar.sync 3, 64;");
            }
        }
        Case::EndlessLoop => {
            let mut odd = input[0] + 1;
            while odd != 0 {
                odd += 2;
            }
        }
        Case::VariableAsOperand => {
            let mut variable = input[0];
            variable += 1;
            gpu_asm!("bar.sync {}, 64;", in(_) variable);
        }
    }
}

fn run(case: Case) -> (Bench, Buffer) {
    let bench = Bench::h100();
    let (input, output) = (bench.upload(&[0u32; 64]), bench.upload(&[0u32; 64]));
    let units = CubeDim::new_1d(if case == Case::EndlessLoop { 1 } else { 64 });
    broken::launch(&bench.client, ONE, units, input.arg(), output.arg(), case);
    (bench, output)
}

macro_rules! cases {
    ($($test:ident: $case:ident => $kind:ident, $phrases:expr;)*) => {$(
        #[test]
        fn $test() {
            let (bench, output) = run(Case::$case);
            bench.assert_fault(&output, $kind, &$phrases);
        }
    )*};
}

cases! {
    planes_exchange_with_no_sync: ExchangeWithNoSync => Race, ["of scratch", "plane 0", "plane 1", "kernel.rs:7"];
    lanes_exchange_with_no_sync: ExchangeWithinAPlane => Race, ["lane 0 of plane 0", "lane 1 of plane 0"];
    a_buffer_refilled_while_it_is_read: RefillWithNoSync => Race, ["of scratch"];
    a_word_overwritten_after_a_read_with_no_sync: OverwriteAfterRead => Overwrite, ["element 0 of scratch", "plane 0", "reads"];
    two_lanes_write_one_word: TwoWriters => Race, ["element 0 of scratch"];
    an_element_that_nothing_wrote: UnwrittenElement => Uninitialized, ["lane 14 of plane 1", "element 17 of scratch"];
    a_store_past_a_buffer: GlobalPastTheEnd => OutOfBounds, ["lane 31 of plane 1", "byte 256 of buffer 1, which has 256"];
    a_copy_from_before_a_buffer: GlobalBeforeTheStart => OutOfBounds, ["byte -4 of buffer 0"];
    a_store_into_the_next_allocation: SharedPastTheEnd => OutOfBounds, ["byte 256 of scratch"];
    a_store_past_a_local_array: LocalPastTheEnd => OutOfBounds, ["lane 4", "local array"];
    a_misaligned_copy: MisalignedCopy => Misaligned, ["byte 8 of buffer 0", "multiple of 16"];
    an_exit_with_a_load_in_flight: ExitWithLoadInFlight => EarlyExit, ["a bulk load", "barrier landed[0]"];
    a_bulk_load_over_unfenced_reads: ReadThenBulkLoad => MissingProxyFence, ["a TMA load", "reads"];
    a_named_barrier_that_a_plane_skips: SyncSkippedByAPlane => Deadlock, ["named barrier 3, which has 1 of 2", "plane 1: ended"];
    an_endless_loop: EndlessLoop => Deadlock, ["does not leave its loop"];
    a_mutable_variable_given_to_ptx: VariableAsOperand => IllegalInstruction, ["let mut"];
}

#[test]
fn neighbouring_bytes_do_not_race() {
    let (bench, output) = run(Case::NeighbouringBytes);
    assert_eq!(
        bench.read::<u32>(&output),
        (1..=64).rev().collect::<Vec<_>>()
    );
}

#[test]
fn a_tolerated_finding_is_returned_and_the_kernel_runs_on() {
    let ((bench, output), watched) = Model::H100.watch(&[Race], || run(Case::TwoWriters));
    assert_eq!(
        watched
            .tolerated
            .iter()
            .map(|it| it.kind)
            .collect::<Vec<_>>(),
        [Race]
    );
    assert_eq!(bench.read::<u32>(&output), [1; 64]);
}

#[cube(launch)]
fn only_ptx(_output: &mut [u32], #[comptime] text: String) {
    gpu_asm!("{text}");
}

#[test]
fn ptx_that_is_unknown_ill_formed_or_not_on_the_device() {
    const WGMMA: &str = ".reg .f32 d<4>; wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned";
    let wgmma = |rest: &str| format!("{WGMMA}.{rest};");
    let h100 = [
        (
            "tcgen05.fence::before_thread_sync;".into(),
            UnknownInstruction,
            "tcgen05.fence",
        ),
        ("L: bra L;".into(), UnknownInstruction, "`bra`"),
        ("mov.b32 a b;".into(), UnknownInstruction, "cannot parse"),
        (
            "mov.b32 a, 1;".into(),
            IllegalInstruction,
            "`a` is not a declared register",
        ),
        (
            ".reg .b32 a; .reg .b32 a;".into(),
            IllegalInstruction,
            "declared twice",
        ),
        (
            ".reg .b64 a; mov.b32 a, 1; add.u32 a, a, 1;".into(),
            IllegalInstruction,
            "wrong width",
        ),
        (
            "setmaxnreg.inc.sync.aligned.u32 100;".into(),
            IllegalInstruction,
            "multiple of 8",
        ),
        (
            "setmaxnreg.dec.sync.aligned.u32 232;".into(),
            IllegalInstruction,
            "while it has 168",
        ),
        (
            "setmaxnreg.inc.sync.aligned.u32 232;".into(),
            Deadlock,
            "64 more registers",
        ),
        (
            "mbarrier.arrive.shared.b64 _, [1024];".into(),
            OutOfBounds,
            "in no allocation",
        ),
        (
            "{ .reg .pred p; setp.lt.u32 p, %laneid, 9; @p wgmma.fence.sync.aligned; }".into(),
            IllegalInstruction,
            "all 32 lanes",
        ),
        (
            "{ .reg .pred p; setp.lt.u32 p, %laneid, 9; @p elect.sync _|p, -1; }".into(),
            IllegalInstruction,
            "member mask",
        ),
        (
            wgmma("m64n8k8.f32.f16.f16 {d0, d1, d2, d3}, 0, 0, 0, 1, 1, 0, 0"),
            IllegalInstruction,
            "K 32 bytes",
        ),
        (
            wgmma("m64n8k8.f32.tf32.tf32 {d0, d1, d2, d3}, 0, 0, 0, 1, 1, 0, 1"),
            IllegalInstruction,
            "no transposes",
        ),
        (
            wgmma("m64n8k16.f32.f16.f16 {d0, d1, d2, d3}, 0x4000, 0, 0, 1, 1, 0, 0"),
            IllegalInstruction,
            "reserved bits",
        ),
    ];
    let elsewhere = [
        (Model::A100, "wgmma.fence.sync.aligned;"),
        (Model::Rtx4090, "fence.proxy.async;"),
        (
            Model::A100,
            "mbarrier.arrive.expect_tx.shared.b64 _, [0], 16;",
        ),
        (Model::WebGpu, "cp.async.commit_group;"),
    ];
    let elsewhere = elsewhere.map(|(model, text)| (model, (text.into(), Unsupported, "has no")));
    for (model, (text, kind, phrase)) in h100
        .map(|case| (Model::H100, case))
        .into_iter()
        .chain(elsewhere)
    {
        let bench = Bench::on(model);
        let output = bench.upload(&[0u32]);
        only_ptx::launch(&bench.client, ONE, CubeDim::new_1d(384), output.arg(), text);
        bench.assert_fault(&output, kind, &[phrase]);
    }
}
