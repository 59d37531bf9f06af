//! The exact product, and its comparison with a result.

use cubecl::prelude::Client;
use rayon::prelude::*;
use tilefeed_core::{DType, Error, Geometry, Matmul};

use crate::element::{round, rounding_error};
use crate::matrix::unravel;
use crate::product::{ROWS_AT_ONCE, Sum, products};
use crate::{HostMatrix, Mismatch, Norm, Tolerance, Verdict};

/// Which elements of the output are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Coverage {
    /// Every one.
    All,
    /// Where at most this many rows and columns meet, in a few batches. They are spread evenly, and
    /// include the first and the last.
    Grid(usize),
}

impl Coverage {
    /// The most rows or columns, and the most batches.
    fn extents(self) -> (usize, usize) {
        match self {
            Self::All => (usize::MAX, usize::MAX),
            Self::Grid(side) => (side, 3),
        }
    }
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
    k: usize,
    alpha: f64,
    /// The type that the product goes by.
    dtype: DType,
    /// Whether a sum may become either of its neighbours in a narrower output.
    may_truncate: bool,
}

impl Reference {
    /// Computes the product. Of `matmul.out`, only the shape and type matter.
    ///
    /// A quantized element counts as its product with its scale, which is not rounded.
    pub fn new(matmul: &Matmul<&HostMatrix>, coverage: Coverage) -> Result<Self, Error> {
        let problem = matmul.map(|matrix| matrix.geometry().clone()).problem()?;
        let shape = matmul.out.geometry().shape.clone();
        let (side, most_batches) = if problem.is_empty() {
            (0, 0)
        } else {
            coverage.extents()
        };
        let (k, rank) = (problem.k as usize, shape.len() - 2);
        // The problem's M may take in batches.
        let m = shape[rank] as u32;
        let (rows, columns) = (spread(m, side), spread(problem.n, side));
        let batches = spread(problem.m / m.max(1) * problem.batches, most_batches);

        let per_batch = rows.len() * columns.len();
        let mut elements = vec![Sum::default(); batches.len() * per_batch];
        let each_batch = elements.par_chunks_mut(per_batch.max(1)).zip(&batches);
        each_batch.for_each(|(sums, &flat)| {
            let mut batch = vec![0; rank];
            unravel(flat, &shape[..rank], &mut batch);
            products(matmul, &batch, [&rows, &columns], k, problem.dtype, sums);
        });
        Ok(Self {
            shape,
            batches,
            rows,
            columns,
            elements,
            k,
            alpha: matmul.alpha,
            dtype: problem.dtype,
            may_truncate: false,
        })
    }

    /// Allows for how this device rounds its output. WGSL and Vulkan leave the direction to the
    /// driver, while CUDA and the simulator round to nearest.
    pub fn on(self, client: &Client) -> Self {
        Self {
            may_truncate: client.name().starts_with("wgpu"),
            ..self
        }
    }

    /// About how many bytes it takes to compute a reference.
    pub fn footprint(matmul: &Matmul<Geometry>, coverage: Coverage) -> u64 {
        let (batch, &[m, n]) = matmul
            .out
            .shape
            .split_last_chunk()
            .unwrap_or((&[], &[0, 0]));
        let (side, most_batches) = coverage.extents();
        let batches = batch
            .iter()
            .fold(1, |all: usize, &extent| all.saturating_mul(extent));
        let k = matmul.a.shape.last().copied().unwrap_or(0);
        let [m, n, k, batches] =
            [m.min(side), n.min(side), k, batches.min(most_batches)].map(|it| it as f64);
        let threads = rayon::current_num_threads() as f64;
        // Each batch in hand has its B in f64, and each thread a few rows of A.
        let lines = n * batches.min(threads) + (batches * m).min(threads * ROWS_AT_ONCE as f64);
        let line = 8.0 * k + size_of::<Vec<f64>>() as f64;
        (batches * m * n * size_of::<Sum>() as f64 + lines * line + 8.0 * (batches + m + n)) as u64
    }

    /// Compares a result, element by element.
    pub fn check(&self, out: &HostMatrix, tolerance: Tolerance) -> Verdict {
        let dtype = out.geometry().dtype;
        let limit = if dtype.is_quantized() {
            dtype.largest()
        } else {
            f64::INFINITY
        };
        let (roundoff, underflow) = self.output_rounding(dtype, tolerance);
        let mut verdict = Verdict {
            checked: self.elements.len(),
            ..Verdict::default()
        };
        let (mut errors, mut values) = (Norm::default(), Norm::default());
        let mut zeros_would_pass = !self.elements.is_empty();
        let mut index = vec![0; self.shape.len()];
        for (position, sum) in self.elements.iter().enumerate() {
            self.locate(position, &mut index);
            let (found, expected) = (out.get(&index), sum.value.clamp(-limit, limit));
            let is_saturated = sum.value.abs() > limit;
            let error = (found - expected).abs();
            let mut unrounded = tolerance.bound(sum, self.k, self.alpha, self.dtype);
            if is_saturated {
                // An error shows only once it has brought the sum back within the range.
                unrounded = (unrounded - (sum.value.abs() - limit)).max(0.0);
            }
            let bound = match tolerance {
                Tolerance::Exact => 0.0,
                _ => unrounded + roundoff * (expected.abs() + unrounded) + underflow,
            };
            if error.is_finite() {
                errors.add(error);
                values.add(expected);
                let share = if bound > 0.0 { error / bound } else { 0.0 };
                verdict.share_of_bound = verdict.share_of_bound.max(share);
            }
            let shows_a_term = bound.is_finite() && bound <= sum.magnitude / self.k as f64;
            verdict.is_inconclusive |= !shows_a_term || is_saturated;
            zeros_would_pass &= expected.abs() <= bound;

            // Next to the threshold of overflow, the least error in the sum decides. A sum whose
            // very sign is in doubt has no such excuse.
            let farthest = match found.is_infinite() && unrounded < expected.abs() {
                true => expected + unrounded.copysign(expected),
                false => expected,
            };
            let is_right = (error.is_finite() && error <= bound)
                || found == round(dtype, farthest)
                || (found.is_nan() && expected.is_nan());
            if !is_right {
                verdict.wrong += 1;
                verdict.first_wrong.get_or_insert_with(|| Mismatch {
                    index: index.clone(),
                    found,
                    expected,
                });
            }
        }
        Verdict {
            max_error: errors.largest(),
            relative_error: errors.relative_to(values),
            is_inconclusive: verdict.is_inconclusive || zeros_would_pass,
            ..verdict
        }
    }

    /// Sets `index` to where one of the chosen elements lies in the output.
    fn locate(&self, position: usize, index: &mut [usize]) {
        let (rank, line) = (self.shape.len() - 2, position / self.columns.len());
        unravel(
            self.batches[line / self.rows.len()],
            &self.shape[..rank],
            index,
        );
        index[rank] = self.rows[line % self.rows.len()];
        index[rank + 1] = self.columns[position % self.columns.len()];
    }

    /// The relative and the absolute error of rounding a sum to the output's type.
    fn output_rounding(&self, dtype: DType, tolerance: Tolerance) -> (f64, f64) {
        let (roundoff, underflow) = rounding_error(dtype);
        let sums = match tolerance {
            Tolerance::F64 => DType::F64,
            _ => self.dtype.accumulator(),
        };
        // To fp8 it is the kernel that rounds, and not the driver.
        let truncates = self.may_truncate && dtype.size() < sums.size() && !dtype.is_quantized();
        (if truncates { 2.0 * roundoff } else { roundoff }, underflow)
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
    use super::*;

    const ROUNDING: Tolerance = Tolerance::Rounding { tf32: false };

    fn typed(dtype: DType, shape: &[usize], values: &[f64]) -> HostMatrix {
        let mut values = values.iter().copied();
        HostMatrix::poisoned(Geometry::row_major(shape, dtype), 0).filled(|| values.next().unwrap())
    }

    fn matrix(shape: &[usize], values: &[f64]) -> HostMatrix {
        typed(DType::F32, shape, values)
    }

    /// The reference for the sum of `terms`.
    fn sum_of(dtype: DType, terms: &[f64]) -> Reference {
        let a = typed(dtype, &[1, terms.len()], terms);
        let b = typed(dtype, &[terms.len(), 1], &vec![1.0; terms.len()]);
        let out = typed(dtype, &[1, 1], &[0.0]);
        Reference::new(&Matmul::new(&a, &b, &out), Coverage::All).unwrap()
    }

    fn passes_as_f16(reference: &Reference, found: f64) -> bool {
        let out = typed(DType::F16, &[1, 1], &[found]);
        reference.check(&out, ROUNDING).wrong == 0
    }

    #[test]
    fn a_truncated_output_passes_only_on_a_device_that_may_truncate() {
        let mut reference = sum_of(DType::F32, &[1024.0, 0.9]);
        let passing = |reference: &Reference| {
            [1023.0, 1024.0, 1025.0, 1026.0].map(|found| passes_as_f16(reference, found))
        };
        assert_eq!(passing(&reference), [false, false, true, false]);
        reference.may_truncate = true;
        assert_eq!(passing(&reference), [false, true, true, false]);
    }

    #[test]
    fn a_sum_next_to_the_threshold_of_overflow_may_fall_on_either_side() {
        for (sum, passing) in [
            (65519.0, [true, false, false]),
            (65519.99, [true, true, false]),
            (65520.01, [true, true, false]),
            (65600.0, [false, true, false]),
        ] {
            for sign in [1.0, -1.0] {
                let reference = sum_of(DType::F32, &[sign * 65000.0, sign * (sum - 65000.0)]);
                let found = [65504.0, f64::INFINITY, f64::NEG_INFINITY];
                assert_eq!(
                    found.map(|it| passes_as_f16(&reference, sign * it)),
                    passing
                );
            }
        }
        let cancelled = sum_of(DType::F32, &[1e30, -1e30]);
        assert!(!passes_as_f16(&cancelled, f64::INFINITY));
    }

    #[test]
    fn the_relative_error_is_right_where_squares_overflow_or_vanish() {
        for value in [1e-200, 1.0, 1e200, 1e308] {
            let out = typed(DType::F64, &[1, 1], &[0.75 * value]);
            let verdict = sum_of(DType::F64, &[value]).check(&out, ROUNDING);
            assert!((verdict.relative_error - 0.25).abs() < 1e-12, "{verdict}");
        }
    }

    #[test]
    fn a_bound_that_could_hide_a_term_or_pass_zero_is_inconclusive() {
        let is_inconclusive = |terms: &[f64]| {
            let out = matrix(&[1, 1], &[terms.iter().sum()]);
            sum_of(DType::F32, terms)
                .check(&out, ROUNDING)
                .is_inconclusive
        };
        assert!(!is_inconclusive(&[1.0; 1000]));
        assert!(is_inconclusive(&[1.0; 5000]));
        assert!(is_inconclusive(&[1e9, 1.0, -1e9]));
        assert!(is_inconclusive(&[f64::NAN, 1.0]));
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
    fn an_fp8_output_saturates_and_is_rounded_to_nearest() {
        let verdict = |terms: &[f64], dtype, found| {
            sum_of(DType::F32, terms).check(&typed(dtype, &[1, 1], &[found]), ROUNDING)
        };
        for (terms, dtype, right, wrong) in [
            ([300.0, 200.0], DType::E4M3, 448.0, 416.0),
            ([3e9, 0.0], DType::E4M3, 448.0, 0.0),
            ([-f64::INFINITY, 1.0], DType::E5M2, -57344.0, f64::NAN),
            ([16.0, 3.5], DType::E4M3, 20.0, 18.0),
        ] {
            let found = [right, wrong].map(|found| verdict(&terms, dtype, found).wrong);
            assert_eq!(found, [0, 1], "{terms:?}");
        }
        let saturated = verdict(&[300.0, 200.0], DType::E4M3, 448.0);
        assert!(saturated.is_inconclusive && saturated.max_error == 0.0);
    }

    #[test]
    fn a_scaled_element_is_not_rounded_to_the_other_operands_type() {
        let (a, b) = (
            typed(DType::F16, &[1, 64], &[1000.0; 64]),
            typed(DType::I8, &[64, 1], &[100.0; 64]),
        );
        let [scale, zero, right] = [2e-10, 0.0, 0.00128].map(|value| matrix(&[1, 1], &[value]));
        let matmul = Matmul::new(&a, &b, &zero).scale_b(&scale);
        let reference = Reference::new(&matmul, Coverage::All).unwrap();
        assert_eq!(
            [zero, right].map(|out| reference.check(&out, ROUNDING).wrong),
            [1, 0]
        );
    }

    #[test]
    fn blocks_of_scales_may_be_ragged_and_a_vector_goes_by_lines() {
        let a = typed(DType::E4M3, &[2, 3], &[1., 2., 3., 4., 5., 6.]);
        let b = typed(DType::E5M2, &[3, 3], &[1.; 9]);
        let [of_a, of_b] = [[1., 10., 2., 20.], [1., 2., 3., 4.]].map(|it| matrix(&[2, 2], &it));
        let right = matrix(&[2, 3], &[93., 93., 126., 378., 378., 516.]);
        let blocks = Matmul::new(&a, &b, &right)
            .block_scale_a(&of_a, [1, 2])
            .block_scale_b(&of_b, [2, 2]);
        let (rows, columns) = (matrix(&[2], &[1., 2.]), matrix(&[3], &[1., 10., 100.]));
        let by_lines = matrix(&[2, 3], &[6., 60., 600., 30., 300., 3000.]);
        let vectors = Matmul::new(&a, &b, &by_lines)
            .scale_a(&rows)
            .scale_b(&columns);
        for matmul in [blocks, vectors] {
            let reference = Reference::new(&matmul, Coverage::All).unwrap();
            assert_eq!(
                reference.check(matmul.out, Tolerance::Exact).first_wrong,
                None
            );
        }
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
