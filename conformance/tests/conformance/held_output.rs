//! The part of a tile's output that leaves while the cube multiplies its next tile.

use tilefeed::{DType, Engine, Geometry, Tile};
use tilefeed_conformance::Case;
use tilefeed_sim::Model;

use crate::assert_passes;

/// Most cubes take three tiles, each in another batch and place. Both edges are ragged.
fn three_turns(strategy: &'static str, tile: Tile, steps: u32, cluster: u32) -> Case {
    let name = format!("{strategy} {tile}, {steps} steps, clusters of {cluster}");
    let shape = [2 * tile.m * cluster - 24, 2 * tile.n - 8, steps * tile.k];
    Case::new(name, shape.map(|side| side as usize), DType::BF16, "rc")
        .batched((68 / cluster) as usize, 1)
        .pin(|pins| {
            (pins.strategy, pins.engine) = (Some(strategy.into()), Some(Engine::Wgmma));
            (pins.tile, pins.cluster) = (Some(tile), Some(cluster));
            (pins.bulk_store, pins.split_k) = (Some(true), Some(1));
        })
}

/// With few steps, some or all of it is still held when the next tile's sums are ready.
#[test]
fn it_arrives_however_short_the_next_tile_is() {
    for (steps, cluster) in [(1, 1), (3, 2), (5, 1), (9, 2)] {
        let tile = Tile::new(128, 256, 16);
        assert_passes(
            Model::H100,
            &three_turns("tma_partial", tile, steps, cluster),
        );
    }
}

#[test]
fn it_arrives_however_few_registers_are_spare() {
    for strategy in crate::strategies() {
        for [m, n] in [[128, 256], [128, 224], [128, 192], [64, 32]] {
            assert_passes(
                Model::H100,
                &three_turns(strategy, Tile::new(m, n, 16), 5, 1),
            );
        }
    }
}

#[test]
fn it_has_its_own_tiles_addend_and_bias() {
    let case = three_turns("tma_partial", Tile::new(128, 256, 16), 5, 1).with(|matmul| {
        (matmul.c, matmul.beta) = (Some(matmul.out.clone()), 1.0);
        matmul.bias = Some(Geometry::row_major(&[504], DType::F32));
    });
    assert_passes(Model::H100, &case);
}
