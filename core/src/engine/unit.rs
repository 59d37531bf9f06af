//! The portable engine: each unit sums a small tile in its registers.

use cubecl::prelude::*;

use super::{Accumulator, AccumulatorExpand};
use crate::kernel::schedule::Work;
use crate::kernel::types::Acc;
use crate::kernel::writer::Writer;
use crate::plan::Spec;
use crate::role::lane;
use crate::{DType, Flow, Load, Stage, UNITS_PER_PLANE};

/// Four columns' sums. A GPU has no use for the vector, but it quarters the code to compile.
type Quad = Vector<Acc, Const<4>>;

/// How the tile's rows (for A) or columns (for B) are dealt to units.
///
/// Neighbouring units take neighbouring vectors of the stage, so no two meet in a bank. Where
/// vectors run along K, that means single rows in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// How many each unit has.
    count: u32,
    /// How many of them are neighbours.
    pub run: u32,
    /// How many units share the axis.
    units: u32,
    k_major: bool,
    /// Steps of K that are read at once: a vector's worth.
    depth: u32,
}

impl Axis {
    pub fn of(load: &Load) -> Self {
        let (extent, run) = (
            extent(load),
            if load.k_major { 1 } else { load.stage.width },
        );
        let count = if extent >= 64 && load.stage.dtype != DType::F64 {
            8
        } else {
            run.max(4)
        };
        Self {
            count,
            run,
            units: extent / count,
            k_major: load.k_major,
            depth: load.stage.width,
        }
    }

    /// The distance of a unit's `i`-th row from its first.
    fn spread(self, i: u32) -> u32 {
        i / self.run * self.run * self.units + i % self.run
    }

    /// Where [`fragment`] puts step `k` of the `i`-th row.
    fn at(self, i: u32, k: u32) -> usize {
        (if self.k_major {
            i * self.depth + k
        } else {
            k * self.count + i
        }) as usize
    }
}

fn extent(load: &Load) -> u32 {
    if load.k_major {
        load.stage.rows
    } else {
        load.stage.columns
    }
}

pub fn planes(loads: [Load; 2]) -> Result<u32, &'static str> {
    let units: u32 = loads.iter().map(|load| Axis::of(load).units).product();
    if !units.is_multiple_of(UNITS_PER_PLANE) {
        return Err("its register tiles must fill whole planes");
    }
    Ok(units / UNITS_PER_PLANE)
}

/// Each part is a copy of the inner loop, so there are two only if there are tasks to go between.
pub fn parts(spec: &Spec) -> u32 {
    let rounds = spec.tile.k / spec.feeds[0].load.stage.width;
    if spec.loading_planes(Flow::Main) > 0 && rounds.is_multiple_of(2) {
        2
    } else {
        1
    }
}

#[derive(CubeType)]
pub struct UnitSums {
    /// `[rows.count, columns.count / 4]`
    sums: Array<Quad>,
    row: u32,
    column: u32,
    #[cube(comptime)]
    rows: Axis,
    #[cube(comptime)]
    columns: Axis,
    /// Fragments in one part of a step.
    #[cube(comptime)]
    rounds: u32,
}

#[cube]
impl Accumulator for UnitSums {
    fn new(plane: u32, #[comptime] spec: Spec) -> UnitSums {
        let rows = comptime!(Axis::of(&spec.feeds[0].load));
        let columns = comptime!(Axis::of(&spec.feeds[1].load));
        let unit = plane * UNITS_PER_PLANE + lane();
        UnitSums {
            sums: Array::<Quad>::new((rows.count * columns.count / 4) as usize),
            row: unit / columns.units * rows.run,
            column: unit % columns.units * columns.run,
            rows,
            columns,
            rounds: comptime!(spec.tile.k / rows.depth / parts(&spec)),
        }
    }

    fn clear(&mut self) {
        #[unroll]
        for i in 0..self.sums.len() {
            self.sums[i] = Quad::from_int(0);
        }
    }

    fn multiply(&mut self, a: &Stage, b: &Stage, #[comptime] part: u32) {
        let rows = comptime!(self.rows);
        let columns = comptime!(self.columns);
        let rounds = comptime!(self.rounds);
        let quads = columns.count / 4;
        #[unroll(rounds == 1)]
        for round in part * rounds..(part + 1) * rounds {
            let a = fragment(a, self.row, round * rows.depth, rows);
            let b = fragment(b, self.column, round * rows.depth, columns);
            #[unroll]
            for k in 0..rows.depth {
                #[unroll]
                for quad in 0..quads {
                    let mut right = Quad::empty();
                    #[unroll]
                    for j in 0..4u32 {
                        right.insert(j as usize, b[columns.at(4 * quad + j, k)]);
                    }
                    #[unroll]
                    for i in 0..rows.count {
                        let sum = (i * quads + quad) as usize;
                        self.sums[sum] = fma(Quad::new(a[rows.at(i, k)]), right, self.sums[sum]);
                    }
                }
            }
        }
    }

    fn finish(&mut self) {}

    fn write(&self, writer: &mut Writer, work: &Work) {
        let rows = comptime!(self.rows);
        let columns = comptime!(self.columns);
        #[unroll]
        for i in 0..rows.count {
            #[unroll]
            for run in 0..columns.count / columns.run {
                let first = run * columns.run;
                let mut sums = Sequence::<Acc>::new();
                #[unroll]
                for j in first..first + columns.run {
                    sums.push(
                        self.sums[((i * columns.count + j) / 4) as usize].extract((j % 4) as usize),
                    );
                }
                let row = work.row + self.row + rows.spread(i);
                writer.write(
                    &work.batch,
                    row,
                    work.column + self.column + columns.spread(first),
                    &sums,
                );
            }
        }
    }
}

/// A unit's rows, from `first` on, at `axis.depth` steps of K from `k` on.
#[cube]
fn fragment(stage: &Stage, first: u32, k: u32, #[comptime] axis: Axis) -> Sequence<Acc> {
    let mut values = Sequence::<Acc>::new();
    let runs = axis.count / axis.run;
    #[unroll]
    for i in 0..axis.count {
        let vector = if axis.k_major {
            stage.read(first + axis.spread(i), k)
        } else {
            stage.read(k + i / runs, first + axis.spread(i % runs * axis.run))
        };
        #[unroll]
        for j in 0..axis.depth {
            values.push(Acc::cast_from(vector.extract(j as usize)));
        }
    }
    values
}
