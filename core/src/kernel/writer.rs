//! From sums to the output: `alpha * sum + beta * C + bias`, rounded once.

use cubecl::prelude::*;
use cubecl::server::BufferBinding;

use super::addressing::{Addressing, AddressingLaunch, Scalars, ScalarsLaunch, buffer};
use super::bulk_store::{BulkTarget, BulkTargetLaunch};
use super::entry::Output;
use super::labels::here;
use super::types::{Acc, Addend, Bias, Out, OutWidth, Term};
use crate::{Matmul, Problem, StageLayout};

/// The output, and all that is added on the way to it.
#[derive(CubeType, CubeLaunch)]
pub struct Writer {
    out: Output<Vector<Out, OutWidth>>,
    addressing: Addressing,
    pub rows: u32,
    pub columns: u32,
    pub bulk: ComptimeOption<BulkTarget>,
    terms: Terms,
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
}

#[derive(CubeType, CubeLaunch)]
pub struct Terms {
    alpha: InputScalar,
    beta: InputScalar,
    c: ComptimeOption<Scalars<Addend>>,
    bias: ComptimeOption<Scalars<Bias>>,
    /// C is read through the output's own binding: arguments may not alias.
    #[cube(comptime)]
    in_place: bool,
}

impl WriterLaunch {
    /// `panel` is the bulk store's, if there is one.
    pub fn bind(
        problem: &Problem,
        memory: &Matmul<BufferBinding>,
        shape: WriteShape,
        panel: Option<StageLayout>,
    ) -> Self {
        let scalar = |value: f64| InputScalar::new(value, problem.epilogue_dtype());
        // A bulk store never touches `out`, so there C can be an argument of its own.
        let in_place = problem.in_place && panel.is_none();
        let c = problem
            .c
            .as_ref()
            .zip(memory.c.clone())
            .filter(|_| !in_place);
        let bias = problem.bias.as_ref().zip(memory.bias.clone());
        let terms = TermsLaunch::new(
            scalar(memory.alpha),
            scalar(memory.beta),
            c.map(|(view, memory)| ScalarsLaunch::bind(view, memory))
                .into(),
            bias.map(|(view, memory)| ScalarsLaunch::bind(view, memory))
                .into(),
            in_place,
        );
        let bulk =
            panel.map(|panel| BulkTargetLaunch::bind(&problem.out, memory.out.clone(), panel));
        let addressing = AddressingLaunch::of(&problem.out, &memory.out);
        Self::new(
            buffer(memory.out.clone()),
            addressing,
            problem.m,
            problem.n,
            bulk.into(),
            terms,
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
        let count = sums.len().comptime() as u32;
        #[unroll]
        for part in 0..count / width {
            let first = column + part * width;
            if self.contains(row, first) {
                let index = self.addressing.element(batch, row, first) / width as usize;
                let mut vector = Vector::<Out, OutWidth>::empty();
                if comptime!(self.terms.in_place) {
                    vector = self.out.data[index];
                }
                #[unroll]
                for i in 0..width {
                    let mut value =
                        self.terms
                            .apply(sums[(part * width + i) as usize], batch, row, first + i);
                    if comptime!(self.terms.in_place) {
                        value += self.terms.beta.get::<Term>()
                            * Term::cast_from(vector.extract(i as usize));
                    }
                    vector.insert(i as usize, Out::cast_from(value));
                }
                self.out.data[index] = vector;
            }
        }
    }

    /// The value of one element, for a caller that stores it another way. Over the edge, it is
    /// meaningless.
    pub fn value(&self, batch: &Sequence<u32>, row: u32, column: u32, sum: Acc) -> Acc {
        let (row, column) = (row.min(self.rows - 1), column.min(self.columns - 1));
        Acc::cast_from(self.terms.apply(sum, batch, row, column))
    }

    fn contains(&self, row: u32, column: u32) -> bool {
        let shape = comptime!(self.shape);
        (!shape.check_rows || row < self.rows) && (!shape.check_columns || column < self.columns)
    }
}

#[cube]
impl Terms {
    fn apply(&self, sum: Acc, batch: &Sequence<u32>, row: u32, column: u32) -> Term {
        let mut value = self.alpha.get::<Term>() * Term::cast_from(sum);
        #[comptime]
        if let ComptimeOption::Some(c) = &self.c {
            value += self.beta.get::<Term>()
                * Term::cast_from(c.data[c.addressing.element(batch, row, column)]);
        }
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            value += Term::cast_from(bias.data[bias.addressing.element(batch, row, column)]);
        }
        value
    }
}
