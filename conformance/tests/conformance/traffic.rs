//! What the kernels ask of memory, as the simulator counts it.

use tilefeed::{DType, Device, Engine, Layout, Scaling, Shape, Tile};
use tilefeed_conformance::Case;
use tilefeed_sim::Model;

use crate::{assert_passes, registry, strategies};

#[test]
fn aligned_operands_meet_no_bank_conflict_and_are_read_once_for_each_tile() {
    let engines = [
        (Engine::Unit, DType::F32, Tile::new(64, 64, 16)),
        (Engine::Unit, DType::F32, Tile::new(128, 128, 16)),
        (Engine::Unit, DType::F16, Tile::new(64, 64, 32)),
        (Engine::Mma, DType::F16, Tile::new(128, 128, 32)),
        (Engine::Mma, DType::F32, Tile::new(64, 64, 32)),
        (Engine::Wgmma, DType::BF16, Tile::new(128, 256, 64)),
    ];
    let (m, n, k) = (256, 256, 128);
    for strategy in strategies() {
        for (engine, dtype, tile) in engines {
            for layout in ["rc", "cr"] {
                let case = Case::new(
                    format!("{strategy} {engine} {dtype} {layout}"),
                    [m, n, k],
                    dtype,
                    layout,
                )
                .tf32()
                .pin(|pins| {
                    (pins.strategy, pins.engine) = (Some(strategy.into()), Some(engine));
                    (pins.tile, pins.split_k) = (Some(tile), Some(1));
                });
                let (plan, counters) = Model::H100.count(|| assert_passes(Model::H100, &case));
                assert_eq!(counters.bank_conflicts, 0, "{}", case.name);

                let (across, down) = (n / tile.n as usize, m / (tile.m * plan.cluster) as usize);
                let needed = ((m * across + n * down) * k * dtype.size() as usize) as u64;
                assert_eq!(
                    (
                        counters.global_bytes_read,
                        32 * counters.global_sectors_read
                    ),
                    (needed, needed),
                    "{}",
                    case.name
                );
            }
        }
    }
}

#[test]
fn a_cluster_reads_b_once_for_both_of_its_cubes() {
    let bytes = |cluster| {
        let case = Case::new("cluster", [256, 256, 128], DType::BF16, "rc").pin(|pins| {
            (pins.tile, pins.cluster, pins.split_k) =
                (Some(Tile::new(128, 256, 64)), Some(cluster), Some(1));
        });
        Model::H100
            .count(|| assert_passes(Model::H100, &case))
            .1
            .global_bytes_read
    };
    assert_eq!(bytes(1) - bytes(2), 256 * 128 * 2);
}

/// Each runs the plan of 4096 cubed, on a problem with as deep a K and a few of its tiles.
#[test]
fn large_8_bit_plans_meet_no_bank_conflict_and_read_little_but_their_operands() {
    let device = Device::new(&Model::H100.client());
    let modes = [
        (DType::E4M3, Scaling::Row),
        (DType::E4M3, Scaling::Block),
        (DType::I8, Scaling::Row),
    ];
    for (dtype, scaling) in modes {
        let large = Shape::new(4096, 4096, 4096).scaled_matmul(Layout::RC, dtype, scaling);
        let plan = registry()
            .choose(&device, &large.problem().unwrap())
            .unwrap();
        let [m, n, k] =
            [plan.tile.m * plan.cluster, 2 * plan.tile.n, 4096].map(|side| side as usize);
        let case = Case::new(format!("{dtype} {scaling}"), [m, n, k], dtype, "rc")
            .scaled(scaling)
            .with(|it| it.out.dtype = large.out.dtype)
            .pin(|pins| *pins = plan.into());
        let (ran, counters) = Model::H100.count(|| assert_passes(Model::H100, &case));
        assert_eq!((ran, counters.bank_conflicts), (plan, 0), "{}", case.name);

        let needed = ((2 * m + n) * k) as f64;
        let excess = (32 * counters.global_sectors_read) as f64 / needed - 1.0;
        assert!((0.0..0.05).contains(&excess), "{}: {excess}", case.name);
    }
}
