//! Which cube computes which tile, and when.
//!
//! The tensor cores idle while a cube works out its next tile, so the host prepares all that it can.

mod batches;
mod dense;
mod split_k;

use cubecl::prelude::*;

pub use batches::{Batches, BatchesLaunch};
use dense::{Bands, BandsLaunch};
use split_k::{Parts, PartsLaunch};

use crate::backend::divisor::{Divisor, DivisorLaunch};
use crate::problem::Problem;
use crate::side::Side;
use crate::tile::Tile;

/// How a product is cut into work items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cut {
    pub tile: Tile,
    /// Cubes that take one item together, on tiles above each other.
    pub cluster: u32,
    /// Whether the first batch dimension counts parts of K.
    pub is_split: bool,
}

/// The work items of a launch.
#[derive(CubeType, CubeLaunch)]
pub struct Schedule {
    m: u32,
    n: u32,
    k: u32,
    items: u32,
    batches: Batches,
    batch_tiles: Divisor,
    bands: Bands,
    parts: Parts,
    #[cube(comptime)]
    cut: Cut,
}

/// One tile of the output, and the steps of K to sum for it.
#[derive(CubeType)]
pub struct Work {
    pub row: u32,
    pub column: u32,
    /// Where the sums go, as well as where the operands are.
    pub batch: Sequence<u32>,
    pub first_step: u32,
    pub end_step: u32,
    /// The operands end at these, and so may within the tile.
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// This cube's index in its cluster.
    pub rank: u32,
}

/// A cube's place in the schedule. Each of its roles keeps its own.
#[derive(CubeType)]
pub struct Walk {
    item: u32,
}

impl ScheduleLaunch {
    pub fn of(problem: &Problem, cut: Cut, parts: u32, items: u32) -> Self {
        let rows = problem.m.div_ceil(cut.tile.m * cut.cluster).max(1);
        let columns = problem.n.div_ceil(cut.tile.n);
        Self::new(
            problem.m,
            problem.n,
            problem.k,
            items,
            BatchesLaunch::of(&problem.out),
            DivisorLaunch::of(rows.saturating_mul(columns)),
            BandsLaunch::of(rows, columns, cut.cluster),
            PartsLaunch::of(problem.k.div_ceil(cut.tile.k), parts),
            cut,
        )
    }
}

#[cube]
impl Schedule {
    /// From this cube's first item.
    pub fn walk(&self) -> Walk {
        Walk {
            item: CUBE_POS_X / comptime!(self.cut.cluster),
        }
    }

    pub fn has_next(&self, walk: &Walk) -> bool {
        walk.item < self.items
    }

    pub fn next(&self, walk: &mut Walk) -> Work {
        let cut = comptime!(self.cut);
        let (batch, tile) = self.batch_tiles.divide(walk.item);
        let batch = self.batches.position(batch);
        let (row, column) = self.bands.place(tile);
        walk.item += CUBE_COUNT_X / cut.cluster;

        let mut first_step = 0u32;
        let mut end_step = self.parts.steps;
        if cut.is_split {
            first_step = self.parts.start(batch[0]);
            end_step = self.parts.start(batch[0] + 1);
        }
        let rank = CUBE_POS_X % cut.cluster;
        Work {
            row: (row * cut.cluster + rank) * cut.tile.m,
            column: column * cut.tile.n,
            batch,
            first_step,
            end_step,
            m: self.m,
            n: self.n,
            k: self.k,
            rank,
        }
    }
}

#[cube]
impl Work {
    /// The tile's first row of A and the end of its rows, or the same of B's columns.
    pub fn lines(&self, #[comptime] side: Side) -> (u32, u32) {
        if comptime!(side == Side::A) {
            (self.row, self.m)
        } else {
            (self.column, self.n)
        }
    }
}
