//! Hopper's bulk tensor copies.

use cubecl::prelude::*;

use crate::backend::values::value_of;

/// A place in a tensor map of three dimensions or of five.
#[derive(CubeType)]
pub struct Point {
    /// The map's [`address()`].
    pub map: u64,
    /// Innermost first.
    pub coordinates: Sequence<u32>,
}

/// A map as an operand of PTX.
#[cube]
pub fn address<T: CubePrimitive>(map: &TensorMap<T, Tiled>) -> u64 {
    cubecl_cpp::cuda::ptx::tensor_map_address(map)
}

/// Copies the box that starts at a point, and counts its bytes onto `barrier`. The first `cubes` of the
/// cluster each get both, at the same addresses.
#[cube]
pub fn load(to: u32, from: &Point, barrier: u32, #[comptime] cubes: u32) {
    let (multicast, mask) = comptime!(match cubes {
        1 => ("", String::new()),
        _ => (".multicast::cluster", format!(", {}", (1u32 << cubes) - 1)),
    });
    let form = comptime!(format!(
        "shared::cluster.global.mbarrier::complete_tx::bytes{multicast}"
    ));
    let (map, at) = (value_of::<u64>(from.map), &from.coordinates);
    if at.len().comptime() == 3 {
        gpu_asm!(
            "cp.async.bulk.tensor.3d.{form} [{}], [{}, {{{}, {}, {}}}], [{}]{mask};",
            in(_) to, in(_) map, in(_) at[0], in(_) at[1], in(_) at[2], in(_) barrier
        );
    } else {
        gpu_asm!(
            "cp.async.bulk.tensor.5d.{form} [{}], [{}, {{{}, {}, {}, {}, {}}}], [{}]{mask};",
            in(_) to, in(_) map, in(_) at[0], in(_) at[1], in(_) at[2], in(_) at[3], in(_) at[4], in(_) barrier
        );
    }
}
