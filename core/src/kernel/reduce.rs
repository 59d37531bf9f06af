//! The second kernel of split-K, which is also the only one when K is empty.

use cubecl::prelude::*;

use super::schedule::unravel;
use super::types::Acc;
use super::writer::Writer;

/// Units in one of its cubes.
pub const UNITS: u32 = 128;

/// Adds the parts of each sum from first to last, so that the bits never depend on timing, and
/// writes the result.
#[derive(CubeType, CubeLaunch)]
pub struct Reduce {
    /// `[parts, batches, M, N]`
    partial_sums: ComptimeOption<Box<[Acc]>>,
    parts: u32,
    elements: usize,
    batch: Sequence<u32>,
    writer: Writer,
}

#[cube]
impl Reduce {
    pub fn run(&mut self) {
        let first = CUBE_POS_X as usize * UNITS as usize + UNIT_POS as usize;
        for element in range_stepped(first, self.elements, CUBE_COUNT_X as usize * UNITS as usize) {
            let mut sum = Acc::from_int(0);
            #[comptime]
            if let ComptimeOption::Some(partial_sums) = &self.partial_sums {
                for part in 0..self.parts {
                    sum += partial_sums[part as usize * self.elements + element];
                }
            }
            let rows = self.writer.rows as usize;
            let columns = self.writer.columns as usize;
            let batch = unravel((element / columns / rows) as u32, &self.batch);
            let mut sums = Sequence::<Acc>::new();
            sums.push(sum);
            self.writer.write(
                &batch,
                (element / columns % rows) as u32,
                (element % columns) as u32,
                &sums,
            );
        }
    }
}
