//! The order in which cubes take tiles.

use tilefeed::{DType, Engine, Tile};
use tilefeed_conformance::Case;
use tilefeed_sim::Model;

use crate::assert_passes;

/// A band has 16 rows of tiles, and every other one runs backwards.
#[test]
fn every_tile_is_taken_whichever_way_a_short_last_band_runs() {
    for rows in [19, 32, 35] {
        for (cluster, parts) in [(1, 1), (2, 1), (1, 2), (2, 2)] {
            let name = format!("{rows} rows, clusters of {cluster}, {parts} parts");
            let case = Case::new(name, [64 * rows - 3, 3 * 16, 48], DType::BF16, "rc")
                .batched(2, 1)
                .pin(|pins| {
                    (pins.engine, pins.tile) = (Some(Engine::Wgmma), Some(Tile::new(64, 16, 16)));
                    (pins.cluster, pins.split_k) = (Some(cluster), Some(parts));
                });
            assert_passes(Model::H100, &case);
        }
    }
}
