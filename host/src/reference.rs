//! The product in f64, and how far from it a right result can be.

use std::fmt;

use rayon::prelude::*;
use tilefeed_core::{DType, Error, Matmul};

use crate::HostMatrix;
use crate::element::{round, rounding_error};
use crate::matrix::unravel;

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
        let (rows, columns) = (spread(problem.m, side), spread(problem.n, side));
        let batches = spread(problem.batches, most_batches);
        let (k, rank) = (problem.k as usize, shape.len() - 2);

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

/// An element of the product, with the two sizes that its error scales with.
#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    value: f64,
    /// The sum of the products' magnitudes.
    magnitude: f64,
    /// No partial sum is larger.
    reach: f64,
}

/// The elements of one batch where `rows` and `columns` meet.
fn products(
    matmul: &Matmul<&HostMatrix>,
    batch: &[usize],
    [rows, columns]: [&[usize]; 2],
    k: usize,
    dtype: DType,
) -> Vec<Sum> {
    /// Rows that share each column of B while it is in cache.
    const BLOCK: usize = 8;
    let a = Lines {
        matrix: matmul.a,
        scale: matmul.scale_a,
        batch,
        are_rows: true,
    };
    let b = Lines {
        matrix: matmul.b,
        scale: matmul.scale_b,
        batch,
        are_rows: false,
    };
    let b_columns: Vec<_> = columns
        .par_iter()
        .map(|&column| b.line(column, k, dtype))
        .collect();
    let mut sums = vec![Sum::default(); rows.len() * columns.len()];
    sums.par_chunks_mut(BLOCK * columns.len())
        .zip(rows.par_chunks(BLOCK))
        .for_each(|(sums, rows)| {
            let a_rows: Vec<_> = rows.iter().map(|&row| a.line(row, k, dtype)).collect();
            let mut index = [batch, &[0, 0]].concat();
            for (j, b_column) in b_columns.iter().enumerate() {
                for (i, a_row) in a_rows.iter().enumerate() {
                    index[batch.len()..].copy_from_slice(&[rows[i], columns[j]]);
                    let term = |matrix: Option<&HostMatrix>| {
                        matrix.map_or(0.0, |matrix| broadcast(matrix, &index))
                    };
                    let c = matmul.beta * term(matmul.c.filter(|_| matmul.beta != 0.0));
                    let (bias, alpha, dot) =
                        (term(matmul.bias), matmul.alpha, dot(a_row, b_column));
                    sums[i * columns.len() + j] = Sum {
                        value: alpha * dot.value + c + bias,
                        magnitude: alpha.abs() * dot.magnitude,
                        reach: alpha.abs() * dot.reach + c.abs() + bias.abs(),
                    };
                }
            }
        });
    sums
}

/// One batch of an operand, as A's rows or B's columns.
struct Lines<'a> {
    matrix: &'a HostMatrix,
    scale: Option<&'a HostMatrix>,
    batch: &'a [usize],
    are_rows: bool,
}

impl Lines<'_> {
    fn line(&self, line: usize, k: usize, dtype: DType) -> Vec<f64> {
        let mut index = [self.batch, &[line, line]].concat();
        let along = self.batch.len() + usize::from(self.are_rows);
        let element = |step| {
            index[along] = step;
            let value = broadcast(self.matrix, &index);
            match self.scale {
                Some(scale) if scale.geometry().shape.len() == 1 => {
                    round(dtype, value * broadcast(scale, &[line]))
                }
                Some(scale) => round(dtype, value * broadcast(scale, &index)),
                None => value,
            }
        };
        (0..k).map(element).collect()
    }
}

/// The element at `index` of a tensor that is broadcast to that rank.
fn broadcast(matrix: &HostMatrix, index: &[usize]) -> f64 {
    let shape = &matrix.geometry().shape;
    let index = &index[index.len() - shape.len()..];
    if !shape.contains(&1) {
        return matrix.get(index);
    }
    let own: Vec<_> = index
        .iter()
        .zip(shape)
        .map(|(&i, &extent)| i.min(extent - 1))
        .collect();
    matrix.get(&own)
}

/// A sum over a run of K is a difference of two sums from the start. Those are taken between blocks,
/// and a run's two ends add at most a block's magnitude each.
fn dot(a: &[f64], b: &[f64]) -> Sum {
    const BLOCK: usize = 64;
    let mut sum = Sum::default();
    let (mut least, mut most, mut largest_block) = (0f64, 0f64, 0f64);
    for (value, magnitude) in a
        .chunks(BLOCK)
        .zip(b.chunks(BLOCK))
        .map(|(a, b)| block(a, b))
    {
        (sum.value, sum.magnitude) = (sum.value + value, sum.magnitude + magnitude);
        (least, most) = (least.min(sum.value), most.max(sum.value));
        largest_block = largest_block.max(magnitude);
    }
    Sum {
        reach: sum.magnitude.min(most - least + 2.0 * largest_block),
        ..sum
    }
}

/// The sum of products and the sum of their magnitudes, in lanes so that it vectorises.
fn block(a: &[f64], b: &[f64]) -> (f64, f64) {
    const LANES: usize = 8;
    let (mut sums, mut magnitudes) = ([0.0; LANES], [0.0; LANES]);
    let mut add = |a: &[f64], b: &[f64]| {
        for (lane, (a, b)) in a.iter().zip(b).enumerate() {
            sums[lane] += a * b;
            magnitudes[lane] += (a * b).abs();
        }
    };
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    a_chunks.iter().zip(b_chunks).for_each(|(a, b)| add(a, b));
    add(a_rest, b_rest);
    (sums.iter().sum(), magnitudes.iter().sum())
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
    use tilefeed_core::Geometry;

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
}
