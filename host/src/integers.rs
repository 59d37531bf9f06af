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

use tilefeed_core::{Geometry, Matmul};

use crate::HostMatrix;

/// The terms in a block, twins included. No partial sum comes near 2^24, where f32 stops counting.
const BLOCK: usize = 1 << 13;
/// The least that the last block has, unless it is the only one. No step spans two changes of sign.
const LEAST_BLOCK: usize = 1 << 10;
/// The most terms that have no twin. At 8 each, and with C and the bias, they come to under 256.
const KEPT: usize = 30;
/// A prime, so that multiplying by it shuffles a block of any length.
const SHUFFLE: u64 = 2_654_435_761;

/// Tensors laid out as `matmul`'s, for a result that must meet [`Tolerance::Exact`](crate::Tolerance).
///
/// Scales are one, and so are alpha and beta unless they are zero. The output is poisoned.
pub fn integer_matmul(matmul: &Matmul<Geometry>) -> Matmul<HostMatrix> {
    let is = |tensor, other: &Option<Geometry>| other.iter().any(|it| std::ptr::eq(it, tensor));
    let mut seed = 0;
    let mut tensors = matmul.map(|geometry| {
        let poisoned = || HostMatrix::poisoned(geometry.clone(), 0);
        seed += 1;
        if std::ptr::eq(geometry, &matmul.a) {
            operand(geometry.clone(), false)
        } else if std::ptr::eq(geometry, &matmul.b) {
            operand(geometry.clone().transposed(), true).transposed()
        } else if is(geometry, &matmul.scale_a) || is(geometry, &matmul.scale_b) {
            poisoned().filled(|| 1.0)
        } else if is(geometry, &matmul.c) || is(geometry, &matmul.bias) {
            HostMatrix::integers(geometry.clone(), seed)
        } else {
            poisoned()
        }
    });
    tensors.alpha = f64::from(matmul.alpha != 0.0);
    tensors.beta = f64::from(matmul.beta != 0.0);
    tensors
}

/// A, or the transpose of B, whose twins are the negated ones.
fn operand(geometry: Geometry, is_b: bool) -> HostMatrix {
    let k = geometry.shape.last().copied().unwrap_or(1);
    HostMatrix::from_fn(geometry, |line, step| {
        let (original, is_odd) = term(step, k);
        let (line, term) = (mix(2 * line as u64 + u64::from(is_b)), original as u64);
        let is_twin = is_b && original != step;
        let is_negative = (line ^ mix(!term) ^ u64::from(is_twin)) & 1 == 1;
        let size = match is_odd {
            true => 1,
            false => (1 + (mix(line ^ term) & 1) as i8) << u8::from(is_b),
        };
        f64::from(if is_negative { -size } else { size })
    })
}

/// The step that `step` is the twin of, or else `step` itself; and whether its term is odd.
fn term(step: usize, k: usize) -> (usize, bool) {
    let last = k.saturating_sub(LEAST_BLOCK) / BLOCK * BLOCK;
    let (start, length, pairs) = match step < last {
        true => (step / BLOCK * BLOCK, BLOCK, BLOCK / 2),
        false => (last, k - last, (k - last).saturating_sub(KEPT).div_ceil(2)),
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
    use crate::round;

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
