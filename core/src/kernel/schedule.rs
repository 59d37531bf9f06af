//! Which cube computes which tile, and when.
//!
//! The tensor cores idle while a cube works out its next tile, so the host prepares all that it can.

use cubecl::prelude::*;

use super::addressing::sequence;
use super::divisor::{Divisor, DivisorLaunch};
use crate::plan::Spec;
use crate::{Plan, Problem, Side, View};

/// Tile rows in a band. Cubes walk a band column by column, so that the tiles in flight cover a
/// near-square patch of the output and share their operands in L2.
const BAND: u32 = 16;

/// The work items of a launch. A cube, or a cluster, takes them from [`first_item`] by
/// [`item_stride`]. A cluster's tiles count as one.
#[derive(CubeType, CubeLaunch)]
pub struct Schedule {
    m: u32,
    n: u32,
    pub k: u32,
    pub items: u32,
    /// Under split-K, the first batch dimension counts the parts of K.
    batches: Batches,
    batch_tiles: Divisor,
    band_tiles: Divisor,
    band_rows: Divisor,
    last_column: u32,
    /// The last band may have fewer rows than the others.
    last_band: u32,
    last_band_rows: Divisor,
    /// Steps in each part of K, and how many parts, from the first, have one more.
    part_steps: u32,
    longer_parts: u32,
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
    pub fn of(problem: &Problem, plan: &Plan, items: u32) -> Self {
        let rows = problem.m.div_ceil(plan.tile.m * plan.cluster).max(1);
        let columns = problem.n.div_ceil(plan.tile.n);
        let band_rows = rows.min(BAND / plan.cluster);
        let last_band = (rows - 1) / band_rows;
        let steps = problem.k.div_ceil(plan.tile.k);
        Self::new(
            problem.m,
            problem.n,
            problem.k,
            items,
            BatchesLaunch::of(&problem.out),
            DivisorLaunch::of(rows.saturating_mul(columns)),
            DivisorLaunch::of(band_rows.saturating_mul(columns)),
            DivisorLaunch::of(band_rows),
            columns.saturating_sub(1),
            last_band,
            DivisorLaunch::of(rows - last_band * band_rows),
            steps / plan.split_k,
            steps % plan.split_k,
        )
    }
}

#[cube]
impl Schedule {
    pub fn work(&self, item: u32, #[comptime] spec: Spec) -> Work {
        let (batch, tile) = self.batch_tiles.divide(item);
        let batch = self.batches.position(batch);
        let (band, in_band) = self.band_tiles.divide(tile);
        let (column, row) = self.band_rows.divide(in_band);
        let (short_column, short_row) = self.last_band_rows.divide(in_band);
        let is_last = band == self.last_band;
        let row = band * self.band_rows.value + select(is_last, short_row, row);
        let column = select(is_last, short_column, column);
        // Every other band runs backwards, from the columns of B that are still in L2.
        let column = select(band % 2 == 1, self.last_column - column, column);

        let mut first_step = 0u32;
        let mut end_step = self.part_steps;
        if spec.split_k {
            first_step = self.part_start(batch[0]);
            end_step = self.part_start(batch[0] + 1);
        }
        Work {
            row: (row * spec.cluster + rank(spec)) * spec.tile.m,
            column: column * spec.tile.n,
            batch,
            first_step,
            end_step,
        }
    }

    fn part_start(&self, part: u32) -> u32 {
        part * self.part_steps + part.min(self.longer_parts)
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

#[cube]
pub fn first_item(#[comptime] spec: Spec) -> u32 {
    CUBE_POS_X / spec.cluster
}

#[cube]
pub fn item_stride(#[comptime] spec: Spec) -> u32 {
    CUBE_COUNT_X / spec.cluster
}

/// The extent of each batch dimension.
#[derive(CubeType, CubeLaunch)]
pub struct Batches {
    extents: Sequence<Divisor>,
}

impl BatchesLaunch {
    pub fn of(view: &View) -> Self {
        Self::new(sequence(
            view.batch
                .iter()
                .map(|&(extent, _)| DivisorLaunch::of(extent)),
        ))
    }
}

#[cube]
impl Batches {
    /// The position along each dimension of a row-major index.
    pub fn position(&self, index: u32) -> Sequence<u32> {
        let mut position = Sequence::<u32>::new();
        let mut rest = index;
        let rank = self.extents.len().comptime();
        #[unroll]
        for from_end in 1..rank + 1 {
            let (outer, within) = self.extents[rank - from_end].divide(rest);
            position.push(within);
            rest = outer;
        }
        position.reversed()
    }
}
