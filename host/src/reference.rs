//! How far from the exact product a right result can be.

use std::fmt;

use rayon::prelude::*;
use tilefeed_core::{Error, Matmul};

use crate::HostMatrix;
use crate::element::{round, rounding_error};
use crate::matrix::unravel;
use crate::product::{Sum, products};

/// Which elements of the output are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Every one.
    All,
    /// Where at most this many rows and columns meet, in a few batches. They are spread evenly, and
    /// include the first and the last.
    Grid(usize),
}

/// How close to the reference a result has to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    /// It is the reference, rounded. For data whose sums are exact, such as small integers.
    Exact,
    /// Within what rounding can explain: `2 u (K + 4) R`, plus `2^-9 |alpha| |A| |B|` under TF32,
    /// plus one rounding to the output's type.
    ///
    /// `u` is the unit roundoff of the sums' type, doubled because tensor cores truncate. `R` is at
    /// least as large as any sum over a run of K, times `|alpha|`, plus `|beta C| + |bias|`. On
    /// random data that is about `sqrt(K)` times less than the textbook's `|A| |B|`.
    Rounding {
        /// Whether the plan multiplied as TF32.
        tf32: bool,
    },
}

/// What a product should be, computed once to check any number of results.
#[derive(Clone, Debug)]
pub struct Reference {
    shape: Vec<usize>,
    batches: Vec<usize>,
    rows: Vec<usize>,
    columns: Vec<usize>,
    /// The chosen elements, in row-major order.
    elements: Vec<Sum>,
    /// The error of the sums, for each unit of reach; and what underflow can add.
    summing_error: (f64, f64),
}

/// How a result compares with the reference.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// How many elements were compared.
    pub checked: usize,
    /// How many were out of tolerance.
    pub wrong: usize,
    /// The first of those.
    pub first_wrong: Option<Mismatch>,
    /// The largest difference between finite values.
    pub max_error: f64,
    /// The norm of those differences over the norm of the reference.
    pub relative_error: f64,
    /// The largest share of its own bound that any element's error takes up.
    pub share_of_bound: f64,
}

/// One element that is out of tolerance.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    /// Where it is.
    pub index: Vec<usize>,
    /// What it is.
    pub found: f64,
    /// What it should be.
    pub expected: f64,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            checked,
            wrong,
            max_error,
            relative_error,
            ..
        } = self;
        match &self.first_wrong {
            Some(Mismatch {
                index,
                found,
                expected,
            }) => {
                write!(
                    f,
                    "{wrong} of {checked} elements are wrong; {index:?} is {found}, not {expected}"
                )
            }
            None => write!(
                f,
                "{checked} elements are right; largest error {max_error:.3e}, relative {relative_error:.3e}"
            ),
        }
    }
}

impl Reference {
    /// Computes the product. Of `matmul.out`, only the shape and type matter.
    ///
    /// A quantized element counts as its product with its scale, rounded to the type that is multiplied.
    pub fn new(matmul: &Matmul<&HostMatrix>, coverage: Coverage) -> Result<Self, Error> {
        let problem = matmul.map(|matrix| matrix.geometry().clone()).problem()?;
        let shape = matmul.out.geometry().shape.clone();
        let (side, most_batches) = match coverage {
            _ if problem.is_empty() => (0, 0),
            Coverage::All => (usize::MAX, usize::MAX),
            Coverage::Grid(side) => (side, 3),
        };
        let (k, rank) = (problem.k as usize, shape.len() - 2);
        // The problem's M may take in batches.
        let m = shape[rank] as u32;
        let (rows, columns) = (spread(m, side), spread(problem.n, side));
        let batches = spread(problem.m / m.max(1) * problem.batches, most_batches);

        let one_batch = |&flat: &usize| {
            let mut batch = vec![0; rank];
            unravel(flat, &shape[..rank], &mut batch);
            products(matmul, &batch, [&rows, &columns], k, problem.dtype)
        };
        let elements = batches.par_iter().flat_map_iter(one_batch).collect();
        let (roundoff, underflow) = rounding_error(problem.dtype.accumulator());
        let terms = k as f64 + 4.0;
        let summing_error = (
            2.0 * roundoff * terms,
            underflow * terms * matmul.alpha.abs().max(1.0),
        );
        Ok(Self {
            shape,
            batches,
            rows,
            columns,
            elements,
            summing_error,
        })
    }

    /// Compares a result, element by element.
    pub fn check(&self, out: &HostMatrix, tolerance: Tolerance) -> Verdict {
        let dtype = out.geometry().dtype;
        let (roundoff, underflow) = rounding_error(dtype);
        let rank = self.shape.len() - 2;
        let mut verdict = Verdict {
            checked: self.elements.len(),
            ..Verdict::default()
        };
        let (mut errors, mut values) = (0.0, 0.0);
        let mut index = vec![0; rank + 2];
        for (
            i,
            &Sum {
                value: expected,
                magnitude,
                reach,
            },
        ) in self.elements.iter().enumerate()
        {
            let line = i / self.columns.len();
            unravel(
                self.batches[line / self.rows.len()],
                &self.shape[..rank],
                &mut index,
            );
            index[rank] = self.rows[line % self.rows.len()];
            index[rank + 1] = self.columns[i % self.columns.len()];

            let found = out.get(&index);
            let error = (found - expected).abs();
            let bound = match tolerance {
                Tolerance::Exact => 0.0,
                Tolerance::Rounding { tf32 } => {
                    let inputs = if tf32 { 2f64.powi(-9) } else { 0.0 };
                    let sums =
                        self.summing_error.0 * reach + inputs * magnitude + self.summing_error.1;
                    sums + roundoff * (expected.abs() + sums) + underflow
                }
            };
            if error.is_finite() {
                (errors, values) = (errors + error * error, values + expected * expected);
                verdict.max_error = verdict.max_error.max(error);
                verdict.share_of_bound =
                    verdict
                        .share_of_bound
                        .max(if bound > 0.0 { error / bound } else { 0.0 });
            }
            let is_rounded =
                found == round(dtype, expected) || (found.is_nan() && expected.is_nan());
            if !(is_rounded || (error.is_finite() && error <= bound)) {
                verdict.wrong += 1;
                verdict.first_wrong.get_or_insert_with(|| Mismatch {
                    index: index.clone(),
                    found,
                    expected,
                });
            }
        }
        verdict.relative_error = if values > 0.0 {
            (errors / values).sqrt()
        } else {
            errors.sqrt()
        };
        verdict
    }
}

/// At most `most` indices below `extent`, evenly spread from the first to the last.
fn spread(extent: u32, most: usize) -> Vec<usize> {
    let extent = extent as usize;
    let count = extent.min(most);
    (0..count)
        .map(|i| i * (extent - 1) / (count - 1).max(1))
        .collect()
}

#[cfg(test)]
mod tests {
    use tilefeed_core::{DType, Geometry};

    use super::*;

    fn matrix(shape: &[usize], values: &[f64]) -> HostMatrix {
        let mut values = values.iter().copied();
        HostMatrix::poisoned(Geometry::row_major(shape, DType::F32), 0)
            .filled(|| values.next().unwrap())
    }

    #[test]
    fn a_product_worked_on_paper_passes_and_near_misses_fail() {
        let (a, b) = (
            matrix(&[2, 2], &[1., 2., 3., 4.]),
            matrix(&[2, 2], &[5., 7., 6., 8.]).transposed(),
        );
        let (c, bias) = (matrix(&[2, 1], &[1., -1.]), matrix(&[2], &[100., 200.]));
        let right = matrix(&[2, 2], &[141., 247., 183., 297.]);
        let matmul = Matmul::new(&a, &b, &right)
            .alpha(2.0)
            .beta(3.0, &c)
            .bias(&bias);
        let reference = Reference::new(&matmul, Coverage::All).unwrap();
        assert_eq!(reference.check(&right, Tolerance::Exact).wrong, 0);

        let wrong = |last, tolerance| {
            reference
                .check(&matrix(&[2, 2], &[141., 247., 183., last]), tolerance)
                .wrong
        };
        assert_eq!(wrong(297.0001, Tolerance::Exact), 1);
        assert_eq!(wrong(297.0001, Tolerance::Rounding { tf32: false }), 0);
        assert_eq!(wrong(297.01, Tolerance::Rounding { tf32: false }), 1);
        assert_eq!(wrong(297.01, Tolerance::Rounding { tf32: true }), 0);
        assert_eq!(wrong(f64::NAN, Tolerance::Rounding { tf32: true }), 1);
    }

    #[test]
    fn tf32_may_lose_a_subnormal_but_exact_f32_may_not() {
        let [a, b, zero] = [3e-42, 1e30, 0.0].map(|value| matrix(&[1, 1], &[value]));
        let reference = Reference::new(&Matmul::new(&a, &b, &zero), Coverage::All).unwrap();
        let wrong = |out, tf32| reference.check(out, Tolerance::Rounding { tf32 }).wrong;
        assert_eq!((wrong(&zero, true), wrong(&zero, false)), (0, 1));
        assert_eq!(wrong(&matrix(&[1, 1], &[1e-10]), true), 1);
    }

    #[test]
    fn a_long_sum_that_lost_its_end_fails() {
        const K: usize = 200_000;
        let [a, b] = [[1, K], [K, 1]].map(|shape| {
            HostMatrix::random(Geometry::row_major(&shape, DType::F32), shape[0] as u64)
        });
        let up_to = |end| {
            matrix(
                &[1, 1],
                &[(0..end).map(|k| a.get(&[0, k]) * b.get(&[k, 0])).sum()],
            )
        };
        let reference = Reference::new(&Matmul::new(&a, &b, &up_to(0)), Coverage::All).unwrap();
        let wrong = |end| {
            reference
                .check(&up_to(end), Tolerance::Rounding { tf32: false })
                .wrong
        };
        assert_eq!((wrong(K), wrong(K * 3 / 4)), (0, 1));
    }

    #[test]
    fn a_scale_that_overflows_its_operand_does_not_excuse_the_result() {
        let one = |dtype, value| {
            HostMatrix::poisoned(Geometry::row_major(&[1, 1], dtype), 0).filled(|| value)
        };
        let (a, b, scale) = (
            one(DType::F16, 0.0),
            one(DType::I8, 100.0),
            one(DType::F32, 1000.0),
        );
        let out = one(DType::F32, f64::NAN);
        let reference =
            Reference::new(&Matmul::new(&a, &b, &out).scale_b(&scale), Coverage::All).unwrap();
        assert_eq!(
            reference
                .check(&out, Tolerance::Rounding { tf32: false })
                .wrong,
            1
        );
    }
}
