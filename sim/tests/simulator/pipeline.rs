//! A small Hopper pipeline that is right, and that one flaw at a time makes wrong.
//!
//! Planes 0 to 3 multiply with wgmma and plane 4 loads, over a ring of two stages.

use cubecl::prelude::*;
use cubecl_cpp::cuda::ptx::tensor_map_address;
use half::f16;
use tilefeed_sim::FaultKind::{self, *};

use crate::{
    common::{Bench, Buffer, ONE, integers},
    ptx::{address_of, arrive, arrive_expecting, init, note, wait},
};

const STEPS: u32 = 6;
const K: usize = 64 * STEPS as usize;
/// A stage is 64 rows of A and then 8 of B, each 128 bytes.
const ROWS: u32 = 72;
const STAGE: u32 = ROWS * 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Loader {
    Tma,
    CpAsync,
    Stores,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Flaw {
    None,
    NoSyncAfterInit,
    NoFenceAfterInit,
    NoWaitForFull,
    NoWaitForEmpty,
    ConsumerParity,
    ProducerParity,
    ParityNeverFlips,
    TooFewBytes,
    TooManyBytes,
    EmptyCountLow,
    EmptyCountHigh,
    ReleaseBeforeWgmmaEnds,
    NoProxyFence,
    NoPlaneSync,
    ArriveWithoutCopies,
    NoWgmmaFence,
    NoLastWait,
    ShortLoader,
    IdlePlaneWaits,
    OneStepTooMany,
}

#[cube]
fn produce(
    map: u64,
    source: &[u32],
    ring: &mut [u32],
    full: u32,
    empty: u32,
    #[comptime] loader: Loader,
    #[comptime] flaw: Flaw,
) {
    let lane = UNIT_POS_PLANE;
    let start = address_of::<u32>(&*ring);
    for step in 0..STEPS {
        let (slot, lap) = (step % 2, step / 2 % 2);
        let barrier = full + 8 * slot;
        note("@ producer.rs:1");
        if comptime!(flaw == Flaw::ProducerParity) {
            wait(empty + 8 * slot, lap);
        } else if comptime!(flaw != Flaw::NoWaitForEmpty) {
            wait(empty + 8 * slot, lap ^ 1);
        }
        note("@ producer.rs:2");
        if comptime!(loader == Loader::Tma) {
            if UNIT_POS == 128 {
                let bytes = comptime!(match flaw {
                    Flaw::TooFewBytes => STAGE - 1024,
                    Flaw::TooManyBytes => STAGE + 1024,
                    _ => STAGE,
                });
                arrive_expecting(barrier, bytes);
                gpu_asm!(
                    "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}, {{{}, 0}}], [{}];",
                    in(_) start + slot * STAGE, in(_) map, in(_) 64 * step, in(_) barrier
                );
            }
        } else {
            for row in 0..comptime!(if flaw == Flaw::ShortLoader {
                ROWS - 1
            } else {
                ROWS
            }) {
                let word = slot * (STAGE / 4) + row * 32 + (lane ^ (row % 8 * 4));
                let from = ((row * STEPS + step) * 32 + lane) as usize;
                if comptime!(loader == Loader::Stores) {
                    ring[word as usize] = source[from];
                } else {
                    gpu_asm!("cp.async.ca.shared.global [{}], [{}], 4;", in(_) start + 4 * word, in(_) source[from..from + 1].as_ptr());
                }
            }
            if comptime!(loader == Loader::CpAsync && flaw != Flaw::ArriveWithoutCopies) {
                gpu_asm!("cp.async.mbarrier.arrive.shared.b64 [{}];", in(_) barrier);
            }
            if comptime!(loader == Loader::Stores && flaw != Flaw::NoProxyFence) {
                sync_async_proxy_shared();
            }
            if comptime!(flaw != Flaw::NoPlaneSync) {
                sync_plane();
            }
            if lane == 0 {
                arrive(barrier);
            }
        }
    }
}

#[cube]
fn consume(
    output: &mut [f32],
    ring: u32,
    full: u32,
    empty: u32,
    #[comptime] loader: Loader,
    #[comptime] flaw: Flaw,
) {
    gpu_asm!("mov.f32 d0, 0f00000000; mov.f32 d1, d0; mov.f32 d2, d0; mov.f32 d3, d0;");
    for step in 0..comptime!(if flaw == Flaw::OneStepTooMany {
        STEPS + 1
    } else {
        STEPS
    }) {
        let (slot, lap) = (step % 2, step / 2 % 2);
        note("@ consumer.rs:1");
        if comptime!(flaw == Flaw::ConsumerParity) {
            wait(full + 8 * slot, lap ^ 1);
        } else if comptime!(flaw == Flaw::ParityNeverFlips) {
            wait(full + 8 * slot, 0u32);
        } else if comptime!(flaw != Flaw::NoWaitForFull) {
            wait(full + 8 * slot, lap);
        }
        if comptime!(loader == Loader::CpAsync && flaw != Flaw::NoProxyFence) {
            sync_async_proxy_shared();
        }
        note("@ consumer.rs:2");
        if comptime!(flaw != Flaw::NoWgmmaFence) {
            gpu_asm!("wgmma.fence.sync.aligned;");
        }
        let a = 0x4000_0040_0001_0000u64 + ((ring + slot * STAGE) / 16) as u64;
        for k in 0..4u32 {
            gpu_asm!(
                "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{d0, d1, d2, d3}}, {}, {}, 1, 1, 1, 0, 0;",
                in(_) a + 2 * k as u64, in(_) a + 512 + 2 * k as u64
            );
        }
        gpu_asm!("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;");
        note("@ consumer.rs:3");
        // One unit releases the stage for its whole warpgroup.
        if comptime!(flaw == Flaw::ReleaseBeforeWgmmaEnds) {
            if UNIT_POS == 0 {
                arrive(empty + 8 * slot);
            }
        } else if step > 0
            && UNIT_POS < comptime!(if flaw == Flaw::EmptyCountLow { 2u32 } else { 1 })
        {
            arrive(empty + 8 * (slot ^ 1));
        }
    }
    if comptime!(flaw != Flaw::NoLastWait) {
        gpu_asm!("wgmma.wait_group.sync.aligned 0;");
    }
    note("@ consumer.rs:4");
    #[unroll]
    for i in 0..4u32 {
        let sum: f32;
        gpu_asm!("mov.f32 {}, d{i};", out(_) sum);
        let row = UNIT_POS / 32 * 16 + UNIT_POS % 32 / 4 + i / 2 * 8;
        output[(row * 8 + UNIT_POS % 4 * 2 + i % 2) as usize] = sum;
    }
}

#[cube(launch)]
fn pipeline(
    map: &TensorMap<f16, Tiled>,
    source: &[u32],
    output: &mut [f32],
    #[comptime] loader: Loader,
    #[comptime] flaw: Flaw,
) {
    gpu_asm!(".reg .f32 d<4>;");
    note("@name the ring");
    note("@stages 2");
    let mut ring = Shared::<[u32]>::new_aligned_slice(comptime!(STAGE as usize / 2), 1024usize);
    note("@name full");
    let full = address_of::<u64>(&Shared::<[u64]>::new_slice(2usize));
    note("@name empty");
    let empty = address_of::<u64>(&Shared::<[u64]>::new_slice(2usize));
    if UNIT_POS == 0 {
        for slot in 0..2u32 {
            init(full + 8 * slot, 1u32);
            init(
                empty + 8 * slot,
                comptime!(if flaw == Flaw::EmptyCountHigh {
                    2u32
                } else {
                    1
                }),
            );
        }
        if comptime!(flaw != Flaw::NoFenceAfterInit) {
            gpu_asm!("fence.mbarrier_init.release.cluster;");
        }
    }
    if comptime!(flaw != Flaw::NoSyncAfterInit) {
        sync_cube();
    }
    if UNIT_POS < 128 {
        consume(output, address_of::<u32>(&ring), full, empty, loader, flaw);
    } else {
        produce(
            tensor_map_address::<f16, Tiled>(map),
            source,
            &mut ring,
            full,
            empty,
            loader,
            flaw,
        );
    }
}

/// The rows of A, then those of B transposed.
fn operands() -> Vec<f32> {
    integers(ROWS as usize * K, 3)
}

fn run(bench: &Bench, loader: Loader, flaw: Flaw) -> Buffer {
    let halves: Vec<f16> = operands().into_iter().map(f16::from_f32).collect();
    let (source, output) = (bench.upload(&halves), bench.upload(&[f32::NAN; 64 * 8]));
    let rows = ROWS as usize;
    let map = source.map(f16::elem_type_native(), &[rows, K], &[K, 1], &[rows, 64]);
    let map = map.with_swizzle(TensorMapSwizzle::B128);
    let units = CubeDim::new_1d(if flaw == Flaw::IdlePlaneWaits {
        192
    } else {
        160
    });
    pipeline::launch(
        &bench.client,
        ONE,
        units,
        map,
        source.arg(),
        output.arg(),
        loader,
        flaw,
    );
    output
}

#[test]
fn without_a_flaw_every_loader_gives_the_product() {
    let (bench, operands) = (Bench::h100(), operands());
    let row = |index: usize| &operands[index * K..][..K];
    let dot = |index: usize| {
        row(index / 8)
            .iter()
            .zip(row(64 + index % 8))
            .map(|(a, b)| a * b)
            .sum()
    };
    let expected: Vec<f32> = (0..64 * 8).map(dot).collect();
    for loader in [Loader::Tma, Loader::CpAsync, Loader::Stores] {
        assert_eq!(
            bench.read::<f32>(&run(&bench, loader, Flaw::None)),
            expected,
            "{loader:?}"
        );
    }
}

#[track_caller]
fn caught(loader: Loader, flaw: Flaw, kind: FaultKind, phrases: &[&str]) {
    let bench = Bench::h100();
    bench.assert_fault(&run(&bench, loader, flaw), kind, phrases);
}

macro_rules! flaws {
    ($($test:ident: $loader:ident, $flaw:ident => $kind:ident, $phrases:expr;)*) => {$(
        #[test]
        fn $test() {
            caught(Loader::$loader, Flaw::$flaw, $kind, &$phrases);
        }
    )*};
}

flaws! {
    a_barrier_used_before_its_init_is_synced: Tma, NoSyncAfterInit => Race, ["barrier full[0]"];
    a_barrier_given_to_tma_with_no_fence: Tma, NoFenceAfterInit => MissingProxyFence,
        ["barrier full[0]", "producer.rs:2"];
    a_stage_read_with_no_wait: Tma, NoWaitForFull => ReadBeforeWait,
        ["cube (0, 0, 0)", "a wgmma of plane 0 at consumer.rs:2", "element 0 of stage 0 of the ring",
            "a TMA load of lane 0 of plane 4 at producer.rs:2", "phase 0 of barrier full[0]"];
    an_arrival_that_does_not_wait_for_its_copies: CpAsync, ArriveWithoutCopies => ReadBeforeWait,
        ["a cp.async of lane 0 of plane 4"];
    a_producer_that_never_waits: Stores, NoWaitForEmpty => ArrivalCount, ["barrier full[0]"];
    a_stage_released_while_its_wgmma_is_in_flight: Tma, ReleaseBeforeWgmmaEnds => Overwrite,
        ["a TMA load", "of the ring", "a wgmma of plane", "wgmma.wait_group"];
    a_consumer_on_the_wrong_parity: Tma, ConsumerParity => WrongPhase,
        ["barrier full[0] with parity 1 at consumer.rs:1"];
    a_parity_that_never_flips: Tma, ParityNeverFlips => WrongPhase, ["barrier full[0]"];
    a_producer_on_the_wrong_parity: Tma, ProducerParity => Deadlock,
        ["planes 0 to 3: waiting for barrier full[0] with parity 0 at consumer.rs:1",
            "plane 4: waiting for barrier empty[0] with parity 0 at producer.rs:1",
            "barrier empty[1]: in phase 0, with 0 of 1 arrivals"];
    a_plane_that_waits_but_is_never_waited_for: Tma, IdlePlaneWaits => WrongPhase,
        ["plane 5", "barrier empty["];
    a_consumer_that_outlasts_its_producer: Tma, OneStepTooMany => Deadlock,
        ["plane 4: ended", "barrier full[0]: in phase 3"];
    too_few_bytes_expected: Tma, TooFewBytes => ByteCount, ["barrier full[0] expects 8192", "bring 9216"];
    too_many_bytes_expected: Tma, TooManyBytes => ByteCount, ["deadlock", "expects 10240", "only 9216"];
    more_arrivals_than_the_count: Tma, EmptyCountLow => ArrivalCount, ["barrier empty[0]", "consumer.rs:3"];
    fewer_arrivals_than_the_count: Tma, EmptyCountHigh => ArrivalCount,
        ["barrier empty[0] expects 2 arrivals, but gets only 1"];
    stores_with_no_proxy_fence: Stores, NoProxyFence => MissingProxyFence, ["producer.rs:2", "consumer.rs:2"];
    copies_with_no_proxy_fence: CpAsync, NoProxyFence => MissingProxyFence, ["a cp.async"];
    one_lane_arrives_for_stores_it_never_synced_with: Stores, NoPlaneSync => Race, ["lane 1 of plane 4"];
    one_lane_arrives_for_copies_it_never_synced_with: CpAsync, NoPlaneSync => ArrivalCount,
        ["tied its copies to barrier full[0]"];
    a_row_that_no_task_loads: Stores, ShortLoader => Uninitialized, ["stage 0 of the ring"];
    a_wgmma_with_no_fence: Tma, NoWgmmaFence => Accumulator, ["wgmma.fence", "consumer.rs:2"];
    an_accumulator_read_in_flight: Tma, NoLastWait => Accumulator, ["consumer.rs:4", "consumer.rs:2"];
}
