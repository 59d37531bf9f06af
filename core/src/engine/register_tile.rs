//! Which of a tile's sums each unit of the portable engine holds, and how it reads their operands.

use cubecl::prelude::*;

use super::sums::Spread;
use crate::backend::types::{Acc, Width};
use crate::dtype::DType;
use crate::loading::Load;
use crate::stage::Stage;

/// How the tile's rows (for A) or columns (for B) are dealt to units.
///
/// Neighbouring units take neighbouring vectors of the stage, so no two meet in a bank. Where
/// vectors run along K, that means single rows in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// How many each unit has.
    pub count: u32,
    /// How many of them are neighbours.
    pub run: u32,
    /// How many units share the axis.
    pub units: u32,
    /// Steps of K that are read at once: a vector's worth.
    pub depth: u32,
    k_major: bool,
}

impl Axis {
    /// The rows and the columns of the register tile.
    ///
    /// 8x16 reads a quarter less shared memory for each sum than 8x8, and leaves half as many units
    /// to hide latency. Which wins depends on the device, so 128x128x8 keeps 8x8 and plans of both
    /// kinds compete. Fragments of a 16-bit type are twice as deep, and would not fit.
    pub fn both([a, b]: [Load; 2]) -> [Self; 2] {
        let [(m, k), (n, _)] = [a, b].map(sides);
        let is_large =
            m.is_multiple_of(128) && n.is_multiple_of(128) && m * n * k >= 128 * 128 * 16;
        let is_wide = a.stage.dtype == DType::F32 && is_large;
        [Self::of(a, 8), Self::of(b, if is_wide { 16 } else { 8 })]
    }

    fn of(load: Load, most: u32) -> Self {
        let (extent, _) = sides(load);
        let run = if load.k_major { 1 } else { load.stage.width };
        let count = if extent >= 64 && load.stage.dtype != DType::F64 {
            most
        } else {
            run.max(4)
        };
        Self {
            count,
            run,
            units: extent / count,
            depth: load.stage.width,
            k_major: load.k_major,
        }
    }

    /// A unit's rows, from its first.
    pub fn spread(self) -> Spread {
        let Self { count, run, .. } = self;
        Spread {
            count,
            run,
            stride: run * self.units,
        }
    }
}

/// A stage's extent along M or N, and along K.
fn sides(load: Load) -> (u32, u32) {
    if load.k_major {
        (load.stage.rows, load.stage.columns)
    } else {
        (load.stage.columns, load.stage.rows)
    }
}

/// Some of a unit's rows (or columns), at [`Axis::depth`] steps of K.
#[derive(CubeType)]
pub struct Fragment {
    vectors: Sequence<Vector<Acc, Width>>,
    #[cube(comptime)]
    axis: Axis,
    #[cube(comptime)]
    count: u32,
}

#[cube]
impl Fragment {
    /// Reads `count` rows, a whole number of runs, from the unit's `from`-th on. `first` is the
    /// unit's first row in the stage.
    pub fn read(
        stage: &Stage,
        first: u32,
        k: u32,
        #[comptime] axis: Axis,
        #[comptime] from: u32,
        #[comptime] count: u32,
    ) -> Fragment {
        let mut vectors = Sequence::<Vector<Acc, Width>>::new();
        let runs = count / axis.run;
        #[unroll]
        for i in 0..count {
            let vector = if axis.k_major {
                stage.read(first, k, axis.spread().at(from + i), 0u32)
            } else {
                stage.read(
                    k,
                    first,
                    i / runs,
                    axis.spread().at(from + i % runs * axis.run),
                )
            };
            vectors.push(Vector::cast_from(vector));
        }
        Fragment {
            vectors,
            axis,
            count,
        }
    }

    /// Step `k` of its `i`-th row.
    pub fn at(&self, #[comptime] i: u32, #[comptime] k: u32) -> Acc {
        let depth = comptime!(self.axis.depth);
        let index = comptime!(if self.axis.k_major {
            i * depth + k
        } else {
            k * self.count + i
        });
        self.vectors[(index / depth) as usize].extract((index % depth) as usize)
    }
}
