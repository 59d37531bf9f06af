//! The output as a kernel argument, with all that is applied on the way to it.

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use super::bulk_store::{BulkStore, BulkTarget, BulkTargetLaunch};
use super::destination::{Destination, DestinationLaunch};
use super::terms::{Terms, TermsLaunch};
use crate::backend::labels::here;
use crate::backend::types::{Acc, Term};
use crate::device::Device;
use crate::memory::addressing::{Addressing, AddressingLaunch};
use crate::problem::{Matmul, Problem};

#[derive(CubeType, CubeLaunch)]
pub struct Writer {
    out: Destination,
    addressing: Addressing,
    pub rows: u32,
    pub columns: u32,
    pub bulk: ComptimeOption<BulkTarget>,
    terms: Terms,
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
    /// Writes the sums of neighbouring columns, from `column` on, leaving out what is over the edge.
    pub fn write(&mut self, batch: &Sequence<u32>, row: u32, column: u32, sums: &Sequence<Acc>) {
        here();
        let width = comptime!(self.shape.width);
        #[unroll]
        for part in 0..sums.len().comptime() as u32 / width {
            let mut run = Sequence::<Acc>::new();
            #[unroll]
            for i in part * width..(part + 1) * width {
                run.push(sums[i as usize]);
            }
            self.write_run(batch, row, column + part * width, &run);
        }
    }

    /// The value of one element, for a caller that stores it another way. Over the edge, it is
    /// meaningless.
    pub fn value(&self, batch: &Sequence<u32>, row: u32, column: u32, sum: Acc) -> f32 {
        let (row, column) = (row.min(self.rows - 1), column.min(self.columns - 1));
        let scaled = self.terms.scale(sum, batch, row, column);
        f32::cast_from(self.terms.complete(scaled, batch, row, column))
    }

    fn write_run(&mut self, batch: &Sequence<u32>, row: u32, column: u32, sums: &Sequence<Acc>) {
        if comptime!(self.shape.is_partial) {
            if self.contains(row, column) {
                let element = self.addressing.element(batch, row, column);
                self.out.write::<Acc>(element, sums);
            }
        } else {
            let scaled = self.scale(batch, row, column, sums);
            if self.contains(row, column) {
                self.complete(batch, row, column, &scaled);
            }
        }
    }

    /// It precedes the test of the edge: with no branch between them, a tile's scales are all in flight
    /// at once, and each is read once for all its rows.
    fn scale(
        &self,
        batch: &Sequence<u32>,
        row: u32,
        column: u32,
        sums: &Sequence<Acc>,
    ) -> Sequence<Term> {
        let width = comptime!(self.shape.width);
        let (row, column) = (row.min(self.rows - 1), column.min(self.columns - width));
        let mut scaled = Sequence::<Term>::new();
        #[unroll]
        for i in 0..width {
            scaled.push(self.terms.scale(sums[i as usize], batch, row, column + i));
        }
        scaled
    }

    fn complete(&mut self, batch: &Sequence<u32>, row: u32, column: u32, scaled: &Sequence<Term>) {
        let element = self.addressing.element(batch, row, column);
        let c = if comptime!(self.in_place) {
            self.out.read(element)
        } else {
            Sequence::<Term>::new()
        };
        let mut values = Sequence::<Term>::new();
        #[unroll]
        for i in 0..comptime!(self.shape.width) {
            let mut value = self
                .terms
                .complete(scaled[i as usize], batch, row, column + i);
            if comptime!(self.in_place) {
                value += self.terms.beta.get::<Term>() * c[i as usize];
            }
            values.push(value);
        }
        self.out.write::<Term>(element, &values);
    }

    fn contains(&self, row: u32, column: u32) -> bool {
        let shape = comptime!(self.shape);
        (!shape.check_rows || row < self.rows) && (!shape.check_columns || column < self.columns)
    }
}
