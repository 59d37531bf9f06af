//! Which cube computes which tile, and when.

use cubecl::prelude::*;

use super::addressing::sequence;
use crate::plan::Spec;
use crate::{Problem, Side};

/// Tile rows in a band. Cubes walk a band column by column, so that the tiles in flight cover a
/// near-square patch of the output and share their operands in L2.
const BAND: u32 = 16;

/// The work items of a launch. A cube, or a cluster, takes every `count`-th from its own position.
#[derive(CubeType, CubeLaunch)]
pub struct Schedule {
    m: u32,
    n: u32,
    pub k: u32,
    items: u32,
    /// The extent of each batch dimension. Under split-K, the first counts the parts of K.
    batch: Sequence<u32>,
}

/// One tile of the output, and the steps of K to sum for it.
#[derive(CubeType)]
pub struct Work {
    pub row: u32,
    pub column: u32,
    pub batch: Sequence<u32>,
    pub first_step: u32,
    pub end_step: u32,
}

impl ScheduleLaunch {
    pub fn of(problem: &Problem, items: u32) -> Self {
        let batch = sequence(problem.out.batch.iter().map(|&(extent, _)| extent));
        Self::new(problem.m, problem.n, problem.k, items, batch)
    }
}

#[cube]
impl Schedule {
    /// How many work items this cube has.
    pub fn turns(&self, #[comptime] spec: Spec) -> u32 {
        (self.items - CUBE_POS_X / spec.cluster).div_ceil(CUBE_COUNT_X / spec.cluster)
    }

    pub fn work(&self, turn: u32, #[comptime] spec: Spec) -> Work {
        let item = CUBE_POS_X / spec.cluster + turn * (CUBE_COUNT_X / spec.cluster);
        let rows = self.m.div_ceil(spec.tile.m * spec.cluster);
        let columns = self.n.div_ceil(spec.tile.n);
        let batch = unravel(item / (rows * columns), &self.batch);

        let tile = item % (rows * columns);
        let band = rows.min(BAND / spec.cluster);
        let band_top = tile / (band * columns) * band;
        let height = band.min(rows - band_top);
        let in_band = tile % (band * columns);

        let steps = self.k.div_ceil(spec.tile.k);
        let mut first_step = 0u32;
        let mut end_step = steps;
        if spec.split_k {
            first_step = part_start(batch[0], self.batch[0], steps);
            end_step = part_start(batch[0] + 1, self.batch[0], steps);
        }
        Work {
            row: ((band_top + in_band % height) * spec.cluster + rank(spec)) * spec.tile.m,
            column: in_band / height * spec.tile.n,
            batch,
            first_step,
            end_step,
        }
    }

    /// M or N.
    pub fn extent(&self, #[comptime] side: Side) -> u32 {
        if comptime!(side == Side::A) {
            self.m
        } else {
            self.n
        }
    }
}

/// This cube's index in its cluster.
#[cube]
pub fn rank(#[comptime] spec: Spec) -> u32 {
    CUBE_POS_X % spec.cluster
}

/// The position along each of `extents` of a row-major index.
#[cube]
pub fn unravel(index: u32, extents: &Sequence<u32>) -> Sequence<u32> {
    let mut position = Sequence::<u32>::new();
    let mut rest = index;
    let rank = extents.len().comptime();
    #[unroll]
    for from_end in 1..rank + 1 {
        position.push(rest % extents[rank - from_end]);
        rest /= extents[rank - from_end];
    }
    position.reversed()
}

/// Where a part of K starts. The first parts take the odd steps, so none is empty.
#[cube]
fn part_start(part: u32, parts: u32, steps: u32) -> u32 {
    part * (steps / parts) + part.min(steps % parts)
}
