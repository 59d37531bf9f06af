//! From the index of a product to its place among the batches.

use cubecl::prelude::*;

use crate::backend::arguments::sequence;
use crate::backend::divisor::{Divisor, DivisorLaunch};
use crate::problem::View;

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
