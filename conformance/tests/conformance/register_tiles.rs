//! The `unit` engine's two large register tiles, which only large problems would pick.

use tilefeed::{DType, Device, Engine, Swizzle, Tile, ValidPlan};
use tilefeed_conformance::Case;
use tilefeed_sim::Model;

use crate::{assert_passes, choose, registry};

const TILES: [[u32; 3]; 4] = [[128, 128, 8], [128, 128, 16], [256, 128, 8], [128, 256, 8]];

/// 8x8 and 8x16 in every layout and swizzle, with every edge ragged.
pub fn cases() -> impl Iterator<Item = Case> {
    let layouts = ["rr", "rc", "cr", "cc"].into_iter().cycle();
    // Going back again gives each swizzle to both orders of each operand.
    let swizzles = Swizzle::ALL
        .into_iter()
        .chain(Swizzle::ALL.into_iter().rev());
    layouts.zip(swizzles).flat_map(|(layout, swizzle)| {
        TILES.map(|[m, n, k]| {
            let tile = Tile::new(m, n, k);
            let name = format!("{tile} {layout} swizzle {swizzle}");
            Case::new(name, [259, 262, 45], DType::F32, layout)
                .padded(16)
                .pin(|pins| {
                    (pins.engine, pins.tile) = (Some(Engine::Unit), Some(tile));
                    (pins.swizzle, pins.split_k) = (Some(swizzle), Some(1));
                })
        })
    })
}

#[test]
fn they_give_the_product() {
    for case in cases() {
        assert_passes(Model::H100, &case);
    }
}

#[test]
fn only_large_f32_tiles_have_the_wide_one() {
    for (dtype, [m, n, k], sums) in [
        (DType::F32, [128, 128, 16], 128),
        (DType::F32, [128, 256, 16], 128),
        (DType::F32, [256, 128, 8], 128),
        (DType::F32, [128, 128, 8], 64),
        (DType::F32, [64, 128, 16], 64),
        (DType::F16, [128, 128, 32], 64),
    ] {
        let case = Case::new("", [512; 3], dtype, "rc").pin(|pins| {
            (pins.engine, pins.tile) = (Some(Engine::Unit), Some(Tile::new(m, n, k)));
        });
        let plan = choose(Model::H100, &case).unwrap();
        let (device, problem) = (
            Device::new(&Model::H100.client()),
            case.matmul.problem().unwrap(),
        );
        let valid = ValidPlan::new(registry().plugins(), &device, &problem, &plan).unwrap();
        assert_eq!(
            m * n / (32 * valid.planes().compute),
            sums,
            "{dtype} {plan}"
        );
    }
}
