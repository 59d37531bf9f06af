//! From a tile's sums to the output: first the [terms](terms), then a direct or a bulk store.

pub mod bulk_store;
mod destination;
mod quad;
pub mod reduce;
pub mod terms;
pub mod writer;

use cubecl::prelude::*;

use bulk_store::{BulkStore, Staging};
use writer::Writer;

use crate::backend::types::{Acc, Term};
use crate::dtype::DType;
use crate::engine::{SumMap, Sums};
use crate::schedule::Work;

/// How many neighbouring columns of the output one unit can write, of sums of this type.
pub fn run_length(map: SumMap, term: DType) -> u32 {
    // A shuffle carries 32 bits.
    if map.in_quads && term.bits() == 32 {
        quad::run_length(map)
    } else {
        map.columns.run
    }
}

/// One computing plane's way out, from tile to tile.
#[derive(CubeType)]
pub struct Store {
    staging: ComptimeOption<Staging>,
}

#[cube]
impl Store {
    pub fn new(plane: u32, #[comptime] bulk: Option<BulkStore>) -> Store {
        let staging = if comptime!(bulk.is_some()) {
            ComptimeOption::new_Some(Staging::new(plane, comptime!(bulk.unwrap())))
        } else {
            ComptimeOption::new_None()
        };
        Store { staging }
    }

    /// Writes a tile. A bulk store may hold some of it back, to get on with the next.
    pub fn write(&mut self, writer: &mut Writer, sums: &Sums<Acc>, work: &Work) {
        #[comptime]
        match &mut self.staging {
            ComptimeOption::Some(staging) => staging.write(&*writer, sums, work),
            ComptimeOption::None => write_directly(writer, sums, work),
        }
    }

    /// Writes a little of what is held back, while a step is being multiplied.
    pub fn keep_pace(&mut self, writer: &Writer, step: u32) {
        #[comptime]
        if let ComptimeOption::Some(staging) = &mut self.staging {
            staging.keep_pace(writer, step);
        }
    }

    /// Writes all that is held back, and waits until the cube may end.
    pub fn drain(&mut self, writer: &Writer) {
        #[comptime]
        if let ComptimeOption::Some(staging) = &mut self.staging {
            staging.drain(writer);
        }
    }
}

/// The most column scales that a unit holds at once. With more, those of 128 sums would spill.
pub const SCALES: u32 = 32;

#[cube]
fn write_directly(writer: &mut Writer, sums: &Sums<Acc>, work: &Work) {
    let columns = comptime!(sums.map.columns.count);
    let most = comptime!(if writer.terms.scales_b.is_some() {
        SCALES
    } else {
        columns
    });
    #[unroll]
    for slab in 0..comptime!(columns.div_ceil(most)) {
        let sums = sums.slab(slab * most, comptime!(most.min(columns - slab * most)));
        let scaled = writer.scaled(&sums, work);
        write_rows(writer, &scaled, work);
    }
}

#[cube]
fn write_rows(writer: &mut Writer, sums: &Sums<Term>, work: &Work) {
    let map = comptime!(sums.map);
    // Quads trade sums along a whole row, for longer runs than their own.
    let run = comptime!(if map.in_quads {
        map.columns.count
    } else {
        map.columns.run
    });
    #[unroll]
    for i in 0..map.rows.count {
        let row = work.row + sums.row(i);
        #[unroll]
        for part in 0..map.columns.count / run {
            let mut values = Sequence::<Term>::new();
            #[unroll]
            for j in part * run..(part + 1) * run {
                values.push(sums.at(i, j));
            }
            if map.in_quads {
                quad::write_row(writer, &work.batch, row, work.column + sums.left, &values);
            } else {
                writer.write(
                    &work.batch,
                    row,
                    work.column + sums.column(part * run),
                    &values,
                );
            }
        }
    }
}
