//! Clusters: multicast, remote arrivals, and how a cube may end.

use cubecl::prelude::*;
use tilefeed_sim::{FaultKind, Model};

use crate::{
    common::{Bench, Buffer},
    ptx::{address_of, arrive_expecting, init, note, wait},
};

/// Each cube loads half of a row for both, and then arrives on a barrier of its peer's.
#[cube(launch, cluster_dim = CubeDim::new_1d(2))]
fn halves(
    input: &[u32],
    output: &mut [u32],
    #[comptime] sync_first: bool,
    #[comptime] sync_last: bool,
) {
    let row = Shared::<[u32]>::new_aligned_slice(32usize, 16usize);
    note("@name pair");
    let full = address_of::<u64>(&Shared::<[u64]>::new_slice(2usize));
    let rank = CUBE_POS_CLUSTER;
    if UNIT_POS == 0 {
        init(full, 1u32);
        init(full + 8, 1u32);
        gpu_asm!("fence.mbarrier_init.release.cluster;");
    }
    if sync_first {
        gpu_asm!("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;");
    } else {
        sync_cube();
    }
    if UNIT_POS == 0 {
        let first = CUBE_POS * 16;
        arrive_expecting(full, 128u32);
        gpu_asm!(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [{}], [{}], 64, [{}], 3;",
            in(_) address_of::<u32>(&row) + 64 * rank, in(_) input[first..first + 16].as_ptr(), in(_) full
        );
    }
    wait(full, 0u32);
    output[ABSOLUTE_POS] = row[UNIT_POS as usize];
    if UNIT_POS == 0 {
        gpu_asm!(
            "{{ .reg .b32 peer; mapa.shared::cluster.u32 peer, {}, {}; mbarrier.arrive.shared::cluster.b64 _, [peer]; }}",
            in(_) full + 8, in(_) rank ^ 1
        );
    }
    if sync_last {
        wait(full + 8, 0u32);
    }
}

fn run(bench: &Bench, cubes: u32, sync_first: bool, sync_last: bool) -> Buffer {
    let (input, output) = (
        bench.upload(&(0..64).collect::<Vec<u32>>()),
        bench.upload(&[0u32; 128]),
    );
    let (count, units) = (CubeCount::new_1d(cubes), CubeDim::new_1d(32));
    halves::launch(
        &bench.client,
        count,
        units,
        input.arg(),
        output.arg(),
        sync_first,
        sync_last,
    );
    output
}

#[test]
fn a_multicast_reaches_both_cubes_and_reads_global_memory_once() {
    let bench = Bench::h100();
    let (output, counters) = Model::H100.count(|| run(&bench, 4, true, true));
    let expected: Vec<u32> = [0..32, 0..32, 32..64, 32..64]
        .into_iter()
        .flatten()
        .collect();
    assert_eq!(bench.read::<u32>(&output), expected);
    assert_eq!(counters.global_bytes_read, 256);
}

#[test]
fn a_peers_barrier_used_before_the_cluster_has_synced() {
    let bench = Bench::h100();
    bench.assert_fault(
        &run(&bench, 2, false, true),
        FaultKind::Race,
        &["barrier pair[0] in cube"],
    );
}

#[test]
fn a_cube_that_ends_while_its_peer_may_still_arrive() {
    let bench = Bench::h100();
    let phrases = ["cube (0, 0, 0) ends", "lane 0 of plane 0 of cube (1, 0, 0)"];
    bench.assert_fault(&run(&bench, 2, true, false), FaultKind::EarlyExit, &phrases);
}

#[test]
fn a_grid_that_does_not_divide_into_clusters() {
    let bench = Bench::h100();
    bench.assert_fault(
        &run(&bench, 3, true, true),
        FaultKind::Launch,
        &["does not divide"],
    );
}
