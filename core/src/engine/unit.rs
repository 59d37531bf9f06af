//! The portable engine: each unit sums a small tile in its registers.

use cubecl::prelude::*;

use super::register_tile::{Axis, Fragment};
use super::{Accumulator, AccumulatorExpand};
use crate::kernel::schedule::Work;
use crate::kernel::types::Acc;
use crate::kernel::writer::Writer;
use crate::plan::Spec;
use crate::role::lane;
use crate::{Flow, Load, Stage, UNITS_PER_PLANE};

/// Four columns' sums. A GPU has no use for the vector, but it quarters the code to compile.
type Quad = Vector<Acc, Const<4>>;

pub fn planes(loads: [Load; 2]) -> Result<u32, &'static str> {
    let units: u32 = Axis::both(loads).iter().map(|axis| axis.units).product();
    if !units.is_multiple_of(UNITS_PER_PLANE) {
        return Err("its register tiles must fill whole planes");
    }
    Ok(units / UNITS_PER_PLANE)
}

/// Each part is a copy of the inner loop, so there are two only if there are tasks to go between.
/// The wide register tile has one: with few planes to hide it, they wait for memory once a step.
pub fn parts(spec: &Spec) -> u32 {
    let [rows, columns] = Axis::both(spec.loads());
    let rounds = spec.tile.k / rows.depth;
    if spec.loading_planes(Flow::Main) > 0 && rounds.is_multiple_of(2) && columns.count <= 8 {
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
    /// How much of K one part of a step sums.
    #[cube(comptime)]
    part_depth: u32,
}

#[cube]
impl Accumulator for UnitSums {
    fn new(plane: u32, #[comptime] spec: Spec) -> UnitSums {
        let rows = comptime!(Axis::both(spec.loads())[0]);
        let columns = comptime!(Axis::both(spec.loads())[1]);
        let unit = plane * UNITS_PER_PLANE + lane();
        UnitSums {
            sums: Array::<Quad>::new((rows.count * columns.count / 4) as usize),
            row: unit / columns.units * rows.run,
            column: unit % columns.units * columns.run,
            rows,
            columns,
            part_depth: comptime!(spec.tile.k / parts(&spec)),
        }
    }

    fn clear(&mut self) {
        #[unroll]
        for i in 0..self.sums.len() {
            self.sums[i] = Quad::from_int(0);
        }
    }

    fn multiply(&mut self, a: &Stage, b: &Stage, #[comptime] part: u32) {
        let part_depth = comptime!(self.part_depth);
        let mut k = comptime!(part * part_depth).runtime();
        // This is CubeCL's only loop with its test at the end; `break` sets a flag for the top. A
        // driver that masks lanes in place of branching follows a test at the top with an idle round.
        while {
            self.add_round(a, b, k);
            k += self.rows.depth;
            k < (part + 1) * part_depth
        } {}
    }

    fn finish(&mut self) {}

    fn write_held(&mut self, _writer: &Writer, _step: u32) {}

    fn drain(&mut self, _writer: &Writer) {}

    fn write(&mut self, writer: &mut Writer, work: &Work) {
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

#[cube]
impl UnitSums {
    /// A's fragment stays in registers while B's passes through them, a narrow strip at a time.
    fn add_round(&mut self, a: &Stage, b: &Stage, k: u32) {
        let rows = comptime!(self.rows);
        let columns = comptime!(self.columns);
        let width = comptime!(columns.run.max(4));
        let a = Fragment::read(a, self.row, k, rows, 0u32, rows.count);
        #[unroll]
        for strip in 0..columns.count / width {
            let first = strip * width;
            let b = Fragment::read(b, self.column, k, columns, first, width);
            #[unroll]
            for quad in 0..width / 4 {
                self.add_product(&a, &b, quad, first / 4 + quad);
            }
        }
    }

    /// Adds the product of `a` and a quad of `b` to the `target`-th quad of each row.
    fn add_product(
        &mut self,
        a: &Fragment,
        b: &Fragment,
        #[comptime] quad: u32,
        #[comptime] target: u32,
    ) {
        let rows = comptime!(self.rows);
        let quads = comptime!(self.columns.count / 4);
        let mut right = Sequence::<Quad>::new();
        #[unroll]
        for k in 0..rows.depth {
            let mut step = Quad::empty();
            #[unroll]
            for j in 0..4u32 {
                step.insert(j as usize, b.at(4 * quad + j, k));
            }
            right.push(step);
        }
        #[unroll]
        for i in 0..rows.count {
            let index = (i * quads + target) as usize;
            let mut sum = self.sums[index];
            #[unroll]
            for k in 0..rows.depth {
                sum = fma(Quad::new(a.at(i, k)), right[k as usize], sum);
            }
            self.sums[index] = sum;
        }
    }
}
