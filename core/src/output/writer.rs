//! The output as a kernel argument, with all that is applied on the way to it.

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use super::bulk_store::{BulkStore, BulkTarget, BulkTargetLaunch};
use super::destination::{Destination, DestinationLaunch};
use super::terms::{Terms, TermsLaunch};
use crate::backend::labels::here;
use crate::backend::types::{Acc, Term};
use crate::device::Device;
use crate::engine::Sums;
use crate::memory::addressing::{Addressing, AddressingLaunch};
use crate::problem::{Matmul, Problem};
use crate::schedule::Work;
use crate::side::Side;

#[derive(CubeType, CubeLaunch)]
pub struct Writer {
    out: Destination,
    addressing: Addressing,
    pub rows: u32,
    pub columns: u32,
    pub bulk: ComptimeOption<BulkTarget>,
    pub terms: Terms,
    /// Whether C is read through the output's own binding: arguments may not alias.
    #[cube(comptime)]
    in_place: bool,
    #[cube(comptime)]
    pub shape: WriteShape,
}

/// What the writer knows of its callers at compile time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WriteShape {
    /// Elements in one store.
    pub width: u32,
    pub check_rows: bool,
    pub check_columns: bool,
    /// Whether the sums are only parts, to be stored just as they are.
    pub is_partial: bool,
}

impl WriterLaunch {
    pub fn bind(
        device: &Device,
        problem: &Problem,
        mut memory: Matmul<BufferBinding>,
        shape: WriteShape,
        bulk: Option<BulkStore>,
    ) -> Self {
        // A bulk store never touches `out`, so there C can be an argument of its own.
        let in_place = problem.in_place && bulk.is_none();
        memory.c.take_if(|_| in_place);
        let (out, format) = (&problem.out, device.format(problem.out.dtype));
        let bulk = bulk.map(|bulk| BulkTargetLaunch::bind(out, memory.out.clone(), bulk));
        Self::new(
            DestinationLaunch::bind(memory.out.clone(), format, shape.width),
            AddressingLaunch::of(out, &memory.out),
            problem.m,
            problem.n,
            bulk.into(),
            TermsLaunch::bind(device, problem, &memory),
            in_place,
            shape,
        )
    }
}

#[cube]
impl Writer {
    /// Sums times their scales. Each scale is read once, and with no branch between them
    /// they are all in flight together. Over the edge, any will do.
    pub fn scaled(&self, sums: &Sums<Acc>, work: &Work) -> Sums<Term> {
        let map = comptime!(sums.map);
        let first = work.column + sums.column(0u32);
        let mut columns = Sequence::<Term>::new();
        #[unroll]
        for j in 0..map.columns.count {
            let column = (first + map.columns.at(j)).min(self.columns - 1);
            columns.push(self.terms.scale(Side::B, &work.batch, column));
        }
        let mut values = Sequence::<Term>::new();
        #[unroll]
        for i in 0..map.rows.count {
            let row = (work.row + sums.row(i)).min(self.rows - 1);
            let row = self.terms.scale(Side::A, &work.batch, row);
            #[unroll]
            for j in 0..map.columns.count {
                values.push(Term::cast_from(sums.at(i, j)) * row * columns[j as usize]);
            }
        }
        Sums::<Term> {
            values,
            top: sums.top,
            left: sums.left,
            map,
        }
    }

    /// Writes the scaled sums of neighbouring columns, from `column` on, leaving out what is over the edge.
    pub fn write(&mut self, batch: &Sequence<u32>, row: u32, column: u32, sums: &Sequence<Term>) {
        here();
        let width = comptime!(self.shape.width);
        #[unroll]
        for part in 0..sums.len().comptime() as u32 / width {
            if self.contains(row, column + part * width) {
                self.write_run(batch, row, column + part * width, sums, part * width);
            }
        }
    }

    /// The value of one element, for a caller that stores it another way. Over the edge, it is
    /// meaningless.
    pub fn value(&self, batch: &Sequence<u32>, row: u32, column: u32, sum: Term) -> f32 {
        let (row, column) = (row.min(self.rows - 1), column.min(self.columns - 1));
        f32::cast_from(self.terms.apply(sum, batch, row, column))
    }

    /// One store, of the sums from `first` on.
    fn write_run(
        &mut self,
        batch: &Sequence<u32>,
        row: u32,
        column: u32,
        sums: &Sequence<Term>,
        #[comptime] first: u32,
    ) {
        let element = self.addressing.element(batch, row, column);
        let c = if comptime!(self.in_place) {
            self.out.read(element)
        } else {
            Sequence::<Term>::new()
        };
        let mut values = Sequence::<Term>::new();
        #[unroll]
        for i in 0..comptime!(self.shape.width) {
            let mut value = sums[(first + i) as usize];
            if comptime!(!self.shape.is_partial) {
                value = self.terms.apply(value, batch, row, column + i);
            }
            if comptime!(self.in_place) {
                value += self.terms.beta.get::<Term>() * c[i as usize];
            }
            values.push(value);
        }
        self.out.write(element, &values);
    }

    fn contains(&self, row: u32, column: u32) -> bool {
        let shape = comptime!(self.shape);
        (!shape.check_rows || row < self.rows) && (!shape.check_columns || column < self.columns)
    }
}
