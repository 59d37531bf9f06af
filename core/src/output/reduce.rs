//! The second kernel of split-K, which is also the only one when K or alpha is zero.

use cubecl::prelude::*;

use super::writer::Writer;
use crate::backend::types::{Acc, Run, Term};
use crate::schedule::Batches;
use crate::side::Side;

/// Units in one of its cubes.
pub const UNITS: u32 = 128;

/// Adds the parts of each sum from first to last, so that the bits never depend on timing, and
/// writes the result.
#[derive(CubeType, CubeLaunch)]
pub struct Reduce {
    /// `[parts, batches, M, N]`, in vectors as wide as the writer's.
    partial_sums: ComptimeOption<Box<[Vector<Acc, Run>]>>,
    parts: u32,
    /// Vectors in one part.
    vectors: usize,
    batches: Batches,
    writer: Writer,
    #[cube(comptime)]
    are_integers: bool,
}

#[cube]
impl Reduce {
    #[allow(
        dead_code,
        reason = "a kernel's entry, of which only the expansion is called"
    )]
    pub fn run(&mut self) {
        let first = CUBE_POS_X as usize * UNITS as usize + UNIT_POS as usize;
        let width = comptime!(self.writer.shape.width as usize);
        for vector in range_stepped(first, self.vectors, CUBE_COUNT_X as usize * UNITS as usize) {
            let sum = self.total(vector);
            let element = vector * width;
            let rows = self.writer.rows as usize;
            let columns = self.writer.columns as usize;
            let batch = self.batches.position((element / columns / rows) as u32);
            let (row, column) = (
                (element / columns % rows) as u32,
                (element % columns) as u32,
            );
            let scale = self.writer.terms.scale(Side::A, &batch, row);
            let mut sums = Sequence::<Term>::new();
            #[unroll]
            for i in 0..width {
                sums.push(
                    sum.extract(i)
                        * scale
                        * self.writer.terms.scale(Side::B, &batch, column + i as u32),
                );
            }
            self.writer.write(&batch, row, column, &sums);
        }
    }

    fn total(&self, vector: usize) -> Vector<Term, Run> {
        #[comptime]
        match &self.partial_sums {
            ComptimeOption::Some(partial_sums) => {
                let mut low = Vector::<Acc, Run>::from_int(0);
                let mut high = Vector::<i32, Run>::from_int(0);
                for part in 0..self.parts {
                    let sum = partial_sums[part as usize * self.vectors + vector];
                    if comptime!(self.are_integers) {
                        // Their total may pass 32 bits, and few devices have more. Halves do not.
                        let upper = Vector::<i32, Run>::cast_from(sum) >> Vector::new(16);
                        high += upper;
                        low += sum - Vector::cast_from(upper << Vector::new(16));
                    } else {
                        low += sum;
                    }
                }
                if comptime!(self.are_integers) {
                    join(high, Vector::cast_from(low))
                } else {
                    Vector::cast_from(low)
                }
            }
            ComptimeOption::None => Vector::<Term, Run>::from_int(0),
        }
    }
}

/// `high * 2^16 + low`, of which both terms are exact in f32 up to 2^40, so that it is rounded once.
#[cube]
fn join(high: Vector<i32, Run>, low: Vector<i32, Run>) -> Vector<Term, Run> {
    let carry = low >> Vector::new(16);
    let low = Vector::<Term, Run>::cast_from(low - (carry << Vector::new(16)));
    Vector::<Term, Run>::cast_from(high + carry) * Vector::<Term, Run>::from_int(65_536) + low
}
