//! Plain stores of tensor cores' sums, which lanes exchange first, and of split-K's.

use tilefeed::{DType, Engine, Geometry, Tile};
use tilefeed_conformance::Case;
use tilefeed_sim::Model;

use crate::assert_passes;

fn plainly_stored(engine: Engine, columns: u32, [m, n]: [usize; 2], parts: u32) -> Case {
    let name = format!("{engine}, {columns} columns of {m}x{n}, {parts} parts");
    Case::new(name, [m, n, 48], DType::BF16, "rc").pin(|pins| {
        (pins.engine, pins.tile) = (Some(engine), Some(Tile::new(64, columns, 16)));
        (pins.bulk_store, pins.split_k) = (Some(false), Some(parts));
    })
}

/// The tile and the output's pitch each allow runs of some length, from one column to eight.
#[test]
fn every_column_meets_its_own_addend_and_bias_at_every_width() {
    let tiles = [
        (Engine::Wgmma, 40),
        (Engine::Wgmma, 48),
        (Engine::Wgmma, 64),
        (Engine::Mma, 48),
        (Engine::Mma, 64),
    ];
    for (engine, columns) in tiles {
        for (n, parts) in [(73, 1), (74, 1), (76, 1), (72, 1), (74, 3), (72, 3)] {
            let mut case = plainly_stored(engine, columns, [70, n], parts).with(|matmul| {
                (matmul.c, matmul.beta) = (Some(matmul.out.clone()), 1.0);
                matmul.bias = Some(Geometry::row_major(&[n], DType::F32));
            });
            case.in_place = columns == 64;
            assert_passes(Model::H100, &case);
        }
    }
}

#[test]
fn an_aligned_output_is_written_in_whole_sectors() {
    for engine in [Engine::Mma, Engine::Wgmma] {
        for columns in [48, 128] {
            let case = plainly_stored(engine, columns, [64, 384], 1);
            let (_, counters) = Model::H100.count(|| assert_passes(Model::H100, &case));
            assert_eq!(
                32 * counters.global_sectors_written,
                64 * 384 * 2,
                "{}",
                case.name
            );
        }
    }
}
