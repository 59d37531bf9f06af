//! Integer operands whose product is exact in every type, and shows a lost step, at any K.
//!
//! Random integers would not do: their sums grow with K, until a 16-bit output rounds a step's share
//! away, or overflows. So the terms of each sum come in twins that cancel. K is cut into blocks:
//!
//! ```text
//! | + + + + | - - - - |   ...   | + + | + + + | - - |
//!   terms     twins               terms  kept   twins
//! ```
//!
//! Neighbours share a sign, and all terms are even but the last before each change of sign. So no
//! step of a plan adds up to zero: it has one sign, or it is odd. Twins are shuffled, so a fault that
//! recurs along K does not strike both of a pair. The result is the kept terms: never zero, and small
//! enough for bf16. Signs that are dealt by row, by column and along K hide this from the kernel.
//!
//! Scales are powers of two that differ between neighbours, and each stored element is divided by its
//! own. So the terms are the same with any scales, unless one is taken from the wrong place. Those that
//! share their scales are multiples of one power of two, and 128 of them come to at most 1024 times
//! that: exact in the 14 bits of an fp8 sum.

use tilefeed_core::{Geometry, Matmul, Side};

use crate::HostMatrix;

/// The terms in a block, twins included. No partial sum comes near 2^24, where f32 stops counting.
const BLOCK: usize = 1 << 13;
/// The least that the last block has, unless it is the only one. No step spans two changes of sign.
const LEAST_BLOCK: usize = 1 << 10;
/// The most terms that have no twin. At 8 each, and with C and the bias, they come to under 256.
const KEPT: usize = 30;
/// The same for an fp8 output. They come to at most 13, which e4m3 holds; e5m2 rounds it past 8.
const KEPT_IN_FP8: usize = 2;
/// Scales run from 1 to 1/16, so elements stay within i8. No tile's side is a multiple of this.
const SCALES: usize = 5;
/// A prime, so that multiplying by it shuffles a block of any length.
const SHUFFLE: u64 = 2_654_435_761;

/// Tensors laid out as `matmul`'s, for a result that must meet [`Tolerance::Exact`](crate::Tolerance).
///
/// Alpha and beta are one unless they are zero. The output is poisoned.
pub fn integer_matmul(matmul: &Matmul<Geometry>) -> Matmul<HostMatrix> {
    let is = |tensor, other: &Option<Geometry>| other.iter().any(|it| std::ptr::eq(it, tensor));
    let kept = if matmul.out.dtype.is_quantized() {
        KEPT_IN_FP8
    } else {
        KEPT
    };
    let [of_a, of_b] = Side::BOTH.map(|side| Powers::new(matmul, side));
    let mut seed = 0;
    let mut tensors = matmul.map(|geometry| {
        seed += 1;
        if std::ptr::eq(geometry, &matmul.a) {
            operand(geometry.clone(), &of_a, kept)
        } else if std::ptr::eq(geometry, &matmul.b) {
            operand(geometry.clone().transposed(), &of_b, kept).transposed()
        } else if is(geometry, &matmul.scale_a) {
            of_a.scales(geometry.clone())
        } else if is(geometry, &matmul.scale_b) {
            of_b.scales(geometry.clone())
        } else if is(geometry, &matmul.c) || is(geometry, &matmul.bias) {
            HostMatrix::integers(geometry.clone(), seed)
        } else {
            HostMatrix::poisoned(geometry.clone(), 0)
        }
    });
    tensors.alpha = f64::from(matmul.alpha != 0.0);
    tensors.beta = f64::from(matmul.beta != 0.0);
    tensors
}

/// The powers of two by which an operand's elements are multiplied, and its scales divide them.
struct Powers {
    side: Side,
    /// The exponent of the first block.
    first: usize,
    /// What it gains with each batch, block of lines and block of K.
    gains: [usize; 3],
    /// The lines and the steps of K in a block.
    block: [usize; 2],
}

impl Powers {
    fn new(matmul: &Matmul<Geometry>, side: Side) -> Self {
        let (operand, scales, [rows, columns]) = match side {
            Side::A => (&matmul.a, &matmul.scale_a, matmul.block_a),
            Side::B => (&matmul.b, &matmul.scale_b, matmul.block_b),
        };
        let mut powers = Self {
            side,
            first: 0,
            gains: [0; 3],
            block: if side == Side::A {
                [rows, columns]
            } else {
                [columns, rows]
            },
        };
        let Some(scales) = scales else { return powers };
        // A scale can differ only where neither tensor repeats itself.
        let [own, theirs] = [scales, operand].map(|tensor| {
            let by_lines = by_lines(tensor.clone(), side);
            let axes = by_lines.shape.into_iter().zip(by_lines.strides).rev();
            Vec::from_iter(axes.map(|(extent, stride)| (extent, extent > 1 && stride != 0)))
        });
        let along = |axis: usize| usize::from(own[axis].1 && theirs[axis].1);
        let by_batch = own[2..] == theirs[2..] && own[2..].iter().all(|it| it.0 == 1 || it.1);
        powers.first = 1 + side as usize;
        powers.gains = [3 * usize::from(by_batch), along(1), 2 * along(0)];
        powers
    }

    fn of_block(&self, batch: usize, line: usize, step: usize) -> f64 {
        let [by_batch, by_line, by_step] = self.gains;
        let exponent = self.first + by_batch * batch + by_line * line + by_step * step;
        f64::from(1 << (exponent % SCALES))
    }

    fn scales(&self, geometry: Geometry) -> HostMatrix {
        let by_lines = by_lines(geometry.clone(), self.side);
        let lines = lines(&by_lines);
        let scale = |line, step| self.of_block(line / lines, line % lines, step).recip();
        HostMatrix::from_fn(by_lines, scale).viewed_as(geometry)
    }
}

/// An operand or its scales as `[.., lines, K]`. A vector has one scale for each line.
fn by_lines(mut geometry: Geometry, side: Side) -> Geometry {
    if geometry.shape.len() >= 2 && side == Side::B {
        return geometry.transposed();
    }
    let rank = geometry.shape.len().max(2);
    geometry.shape.resize(rank, 1);
    geometry.strides.resize(rank, 0);
    geometry
}

fn lines(by_lines: &Geometry) -> usize {
    by_lines.shape.last_chunk().map_or(1, |&[lines, _]| lines)
}

/// A, or the transpose of B, whose twins are the negated ones.
fn operand(geometry: Geometry, powers: &Powers, kept: usize) -> HostMatrix {
    let (lines, k) = (
        lines(&geometry),
        geometry.shape.last().copied().unwrap_or(1),
    );
    let (is_b, [height, depth]) = (powers.side == Side::B, powers.block);
    HostMatrix::from_fn(geometry, |line, step| {
        let power = powers.of_block(line / lines, line % lines / height, step / depth);
        let (original, is_odd) = term(step, k, kept);
        let (line, term) = (mix(2 * line as u64 + u64::from(is_b)), original as u64);
        let is_twin = is_b && original != step;
        let is_negative = (line ^ mix(!term) ^ u64::from(is_twin)) & 1 == 1;
        let size = match is_odd {
            true => 1,
            false => (1 + (mix(line ^ term) & 1) as i8) << u8::from(is_b),
        };
        power * f64::from(if is_negative { -size } else { size })
    })
}

/// The step that `step` is the twin of, or else `step` itself; and whether its term is odd.
fn term(step: usize, k: usize, kept: usize) -> (usize, bool) {
    let last = k.saturating_sub(LEAST_BLOCK) / BLOCK * BLOCK;
    let (start, length, pairs) = match step < last {
        true => (step / BLOCK * BLOCK, BLOCK, BLOCK / 2),
        false => (last, k - last, (k - last).saturating_sub(kept).div_ceil(2)),
    };
    // Counted from the ends, so that the last twin is that of the last term.
    let (twins, from_end) = (start + length - pairs, (start + length - 1 - step) as u64);
    let original = match step < twins {
        true => step,
        false => start + pairs - 1 - (from_end * SHUFFLE % pairs as u64) as usize,
    };
    (original, original + 1 == twins)
}

/// Bits that depend on all of `seed`'s: SplitMix64's output for that state.
fn mix(seed: u64) -> u64 {
    let bits = seed.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

#[cfg(test)]
mod tests {
    use tilefeed_core::DType;

    use super::*;
    use crate::{dequantized, round};

    /// The terms of each element of an `m` by `n` product.
    fn terms(m: usize, n: usize, k: usize) -> Vec<Vec<f64>> {
        let [a, b, out] = [[m, k], [k, n], [m, n]].map(|it| Geometry::row_major(&it, DType::BF16));
        let Matmul { a, b, .. } = integer_matmul(&Matmul::new(a, b, out));
        let term = |at, step| a.get(&[at / n, step]) * b.get(&[step, at % n]);
        Vec::from_iter((0..m * n).map(|at| (0..k).map(|step| term(at, step)).collect()))
    }

    #[test]
    fn every_sum_is_exact_in_bf16_and_none_is_zero() {
        for k in (1..200).chain(BLOCK + LEAST_BLOCK - 3..BLOCK + LEAST_BLOCK + 3) {
            for terms in terms(3, 2, k) {
                let sum = terms.iter().sum::<f64>().abs();
                assert!((1.0..=252.0).contains(&sum), "{sum} at K = {k}");
            }
        }
    }

    #[test]
    fn with_an_fp8_output_every_sum_is_exact_in_e4m3() {
        for k in 1..300 {
            let [a, b, out] =
                [[1, k], [k, 1], [1, 1]].map(|it| Geometry::row_major(&it, DType::E4M3));
            let Matmul { a, b, .. } = integer_matmul(&Matmul::new(a, b, out));
            let sum: f64 = (0..k).map(|at| a.get(&[0, at]) * b.get(&[at, 0])).sum();
            assert!((1.0..=9.0).contains(&sum.abs()), "{sum} at K = {k}");
        }
    }

    #[test]
    fn scales_differ_between_neighbours_and_leave_the_terms_as_they_were() {
        let dense = |shape: &[usize], dtype| Geometry::row_major(shape, dtype);
        let shapes = [[2, 3, 9], [2, 9, 7], [2, 3, 7]];
        let [a, b, out] = shapes.map(|shape| dense(&shape, DType::F32));
        let plain = integer_matmul(&Matmul::new(a, b, out));
        let kinds: [(&[usize], &[usize], [usize; 2]); 6] = [
            (&[], &[1], [1, 1]),
            (&[3], &[7], [1, 1]),
            (&[2, 3, 1], &[2, 1, 7], [1, 1]),
            (&[3, 9], &[9, 1], [1, 1]),
            (&[2, 2, 3], &[2, 5, 2], [2, 4]),
            (&[2, 3], &[5, 2], [2, 4]),
        ];
        for dtype in [DType::I8, DType::E4M3, DType::E5M2] {
            for (of_a, of_b, block) in kinds {
                let mut matmul = plain.map(|tensor| tensor.geometry().clone());
                (matmul.a.dtype, matmul.b.dtype) = (dtype, dtype);
                let matmul = matmul.block_scale_a(dense(of_a, DType::F32), block);
                let scaled = integer_matmul(&matmul.block_scale_b(dense(of_b, DType::F32), block));
                for (side, plain) in Side::BOTH.into_iter().zip([&plain.a, &plain.b]) {
                    let found = dequantized(&scaled.map(|it| it), side, plain.geometry().clone());
                    assert_eq!(&found, plain, "{side:?} of {of_a:?} and {of_b:?}");
                }
                for scales in [scaled.scale_a, scaled.scale_b].into_iter().flatten() {
                    let (shape, first) = (&scales.geometry().shape, [0; 3]);
                    let first = &first[..shape.len()];
                    assert_ne!(scales.get(first), 1.0);
                    for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
                        let next =
                            Vec::from_iter((0..shape.len()).map(|it| usize::from(it == axis)));
                        assert_ne!(scales.get(first), scales.get(&next), "{shape:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn no_run_of_up_to_256_terms_adds_up_to_zero() {
        for k in [31, 32, 100, 257, BLOCK + 100, 2 * BLOCK + LEAST_BLOCK] {
            for terms in terms(2, 1, k) {
                for start in 0..k {
                    let mut sum = 0.0;
                    for term in terms[start..].iter().take(256) {
                        sum += term;
                        assert_ne!(sum, 0.0, "from {start} of {k}");
                    }
                }
            }
        }
    }

    #[test]
    fn past_the_k_that_f32_can_count_the_sum_is_still_exact() {
        let terms = &terms(1, 1, 20_000_001)[0];
        let sum: f64 = terms.iter().sum();
        let in_f32 = terms.iter().fold(0f32, |sum, &term| sum + term as f32);
        assert_eq!((f64::from(in_f32), round(DType::BF16, sum)), (sum, sum));
        assert_ne!(sum, 0.0);
    }

    #[test]
    fn faults_that_recur_along_k_do_not_cancel() {
        const K: usize = 4 * BLOCK;
        let elements = terms(2, 2, K);
        let faults: [fn(usize) -> bool; 4] = [
            |step| step % 64 >= 56,
            |step| step % 2 == 1,
            |step| step % (K / 2) < 64,
            |step| !(64..K - 64).contains(&step),
        ];
        for is_lost in faults {
            let lost = |terms: &Vec<f64>| -> f64 {
                (0..K).filter(|&at| is_lost(at)).map(|at| terms[at]).sum()
            };
            assert!(elements.iter().any(|terms| lost(terms) != 0.0));
        }
    }
}
