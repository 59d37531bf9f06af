//! A launch as a list of kernels, and the memory that lies between them.

use super::Plan;
use crate::dtype::DType;
use crate::engine::Arithmetic;
use crate::problem::Problem;

/// One kernel of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// The whole product, into the output.
    Product,
    /// The sums of each part of K, into the workspace.
    Parts,
    /// Their total, into the output.
    Total,
    /// C and the bias alone.
    Addends,
}

impl Plan {
    /// As in BLAS, with no K or an alpha of zero there is no product at all: not zero times NaN, nor
    /// infinity times zero.
    pub(crate) fn passes(&self, problem: &Problem, alpha: f64) -> &'static [Pass] {
        match self.split_k {
            _ if problem.is_empty() => &[],
            _ if problem.k == 0 || alpha == 0.0 => &[Pass::Addends],
            1 => &[Pass::Product],
            _ => &[Pass::Parts, Pass::Total],
        }
    }

    pub(super) fn workspace_bytes(&self, problem: &Problem, arithmetic: &Arithmetic) -> u64 {
        let parts = if self.split_k > 1 { self.split_k } else { 0 };
        let factors = [
            parts,
            problem.batches,
            problem.m,
            problem.n,
            arithmetic.total().size(),
        ];
        factors
            .into_iter()
            .map(u64::from)
            .fold(1, u64::saturating_mul)
    }

    /// [`Pass::Parts`] as a problem of its own: the parts of K are an outermost batch dimension that the
    /// operands are broadcast along, and the output is dense.
    pub(crate) fn parts_of(&self, problem: &Problem, arithmetic: &Arithmetic) -> Problem {
        let mut parts = Problem {
            c: None,
            bias: None,
            in_place: false,
            ..problem.clone()
        };
        (parts.views_mut()).for_each(|view| view.batch.insert(0, (self.split_k, 0)));
        let out = &mut parts.out;
        // Integer sums only pass through it, so a float of their size will do.
        out.dtype = if arithmetic.total().size() == 8 {
            DType::F64
        } else {
            DType::F32
        };
        (out.offset, out.row_stride, out.column_stride) = (0, problem.n as usize, 1);
        let mut size = problem.m as usize * problem.n as usize;
        for (extent, stride) in out.batch.iter_mut().rev() {
            *stride = size;
            size *= *extent as usize;
        }
        parts
    }
}
