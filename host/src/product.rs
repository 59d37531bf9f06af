//! Elements of a product, in f64.

use std::borrow::Cow;

use rayon::prelude::*;
use tilefeed_core::{DType, Matmul};

use crate::HostMatrix;
use crate::element::round;

/// An element of the product, with the two sizes that its error scales with.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub value: f64,
    /// The sum of the products' magnitudes, which TF32's error scales with.
    pub magnitude: f64,
    /// No partial sum is larger.
    pub reach: f64,
}

/// Rows that share each column of B while it is in cache.
pub const ROWS_AT_ONCE: usize = 8;

/// Sets `sums` to the elements of one batch where `rows` and `columns` meet.
pub fn products(
    matmul: &Matmul<&HostMatrix>,
    batch: &[usize],
    [rows, columns]: [&[usize]; 2],
    k: usize,
    dtype: DType,
    sums: &mut [Sum],
) {
    // As in BLAS, there is no product at all if either is zero.
    let (alpha, k) = if matmul.alpha == 0.0 || k == 0 {
        (0.0, 0)
    } else {
        (matmul.alpha, k)
    };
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
    let b_sizes: Vec<_> = b_columns.iter().map(|it| tf32_sizes(it, dtype)).collect();
    sums.par_chunks_mut(ROWS_AT_ONCE * columns.len())
        .zip(rows.par_chunks(ROWS_AT_ONCE))
        .for_each(|(sums, rows)| {
            let a_rows: Vec<_> = rows.iter().map(|&row| a.line(row, k, dtype)).collect();
            let a_sizes: Vec<_> = a_rows.iter().map(|it| tf32_sizes(it, dtype)).collect();
            let mut index = [batch, &[0, 0]].concat();
            for (j, b_column) in b_columns.iter().enumerate() {
                for (i, a_row) in a_rows.iter().enumerate() {
                    index[batch.len()..].copy_from_slice(&[rows[i], columns[j]]);
                    let term = |matrix: Option<&HostMatrix>| {
                        matrix.map_or(0.0, |matrix| broadcast(matrix, &index))
                    };
                    let c = matmul.beta * term(matmul.c.filter(|_| matmul.beta != 0.0));
                    let (bias, dot) = (term(matmul.bias), dot(a_row, b_column));
                    let magnitude = match (&a_sizes[i], &b_sizes[j]) {
                        (Cow::Borrowed(_), Cow::Borrowed(_)) => dot.magnitude,
                        (a, b) => block(a, b).1,
                    };
                    sums[i * columns.len() + j] = Sum {
                        value: alpha * dot.value + c + bias,
                        magnitude: alpha.abs() * magnitude,
                        reach: alpha.abs() * dot.reach + c.abs() + bias.abs(),
                    };
                }
            }
        });
}

/// A line with each subnormal f32 raised to the least normal one: TF32 may be as far off for either.
fn tf32_sizes(line: &[f64], dtype: DType) -> Cow<'_, [f64]> {
    let is_subnormal = |value: f64| dtype == DType::F32 && (value as f32).is_subnormal();
    let size = |&value: &f64| match is_subnormal(value) {
        true => f32::MIN_POSITIVE.into(),
        false => value,
    };
    match line.iter().copied().any(is_subnormal) {
        true => line.iter().map(size).collect(),
        false => line.into(),
    }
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
            let Some(scale) = self.scale else {
                return value;
            };
            let per_line = scale.geometry().shape.len() == 1;
            let scaled = value
                * if per_line {
                    broadcast(scale, &[line])
                } else {
                    broadcast(scale, &index)
                };
            // An operand that overflows is no rounding error, and must not excuse the result.
            Some(round(dtype, round(dtype.accumulator(), scaled)))
                .filter(|rounded| rounded.is_finite())
                .unwrap_or(scaled)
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
