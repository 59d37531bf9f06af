//! The second kernel of split-K, which is also the only one when K or alpha is zero.

use cubecl::prelude::*;

use super::schedule::Batches;
use super::types::{Acc, OutWidth};
use super::writer::Writer;

/// Units in one of its cubes.
pub const UNITS: u32 = 128;

/// Adds the parts of each sum from first to last, so that the bits never depend on timing, and
/// writes the result.
#[derive(CubeType, CubeLaunch)]
pub struct Reduce {
    /// `[parts, batches, M, N]`, in vectors as wide as the writer's.
    partial_sums: ComptimeOption<Box<[Vector<Acc, OutWidth>]>>,
    parts: u32,
    /// Vectors in one part.
    vectors: usize,
    batches: Batches,
    writer: Writer,
}

#[cube]
impl Reduce {
    pub fn run(&mut self) {
        let first = CUBE_POS_X as usize * UNITS as usize + UNIT_POS as usize;
        let width = comptime!(self.writer.shape.width as usize);
        for vector in range_stepped(first, self.vectors, CUBE_COUNT_X as usize * UNITS as usize) {
            let mut sum = Vector::<Acc, OutWidth>::new(Acc::from_int(0));
            #[comptime]
            if let ComptimeOption::Some(partial_sums) = &self.partial_sums {
                for part in 0..self.parts {
                    sum += partial_sums[part as usize * self.vectors + vector];
                }
            }
            let element = vector * width;
            let rows = self.writer.rows as usize;
            let columns = self.writer.columns as usize;
            let batch = self.batches.position((element / columns / rows) as u32);
            let mut sums = Sequence::<Acc>::new();
            #[unroll]
            for i in 0..width {
                sums.push(sum.extract(i));
            }
            self.writer.write(
                &batch,
                (element / columns % rows) as u32,
                (element % columns) as u32,
                &sums,
            );
        }
    }
}
