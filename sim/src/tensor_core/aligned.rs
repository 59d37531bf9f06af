//! A tensor core's adder, bit for bit.
//!
//! It takes a run of exact products and the accumulator, and finds the largest exponent among
//! those that are not zero. A product is not normalised, so its exponent is the sum of its
//! factors'. Every term is cut toward zero a fixed number of bits below that exponent, the terms
//! are added exactly, and the sum is cut toward zero again.
//!
//! The loops have no branches and no overflow checks, so that they vectorise. `black_box` makes
//! the compiler do that across eight sums. Left alone it gathers along K, which is far slower.

use std::hint::black_box;

use super::MAX_DEPTH;
use crate::scalar::{QUIET_NAN, Scalar};

/// The side of the block of sums that is computed at once. Every instruction's M and N are
/// multiples of it.
pub const SIDE: usize = 8;

/// Fraction bits of a factor's significand. A product has twice as many: more than any adder
/// keeps, so that aligning only ever shifts right.
const FRACTION: i32 = 13;
/// The exponent of zero: so low that no product with it is the largest.
const ZERO: i32 = -400;
/// The exponent of an infinity or a NaN: so high that even its product with zero stands out.
const SPECIAL: i32 = 2000;

/// [`SIDE`] numbers, taken apart.
#[derive(Clone, Copy, Default)]
pub struct Parts {
    values: [f32; SIDE],
    /// All ones if negative.
    signs: [i32; SIDE],
    exponents: [i32; SIDE],
    significands: [u32; SIDE],
}

/// Eight rows of A or columns of B, at each place along K.
pub type Panel = [Parts; MAX_DEPTH];

impl Parts {
    /// Factors of type `scalar`.
    #[inline(always)]
    pub fn factors(values: [f32; SIDE], scalar: Scalar) -> Parts {
        Parts::new(values, scalar, FRACTION)
    }

    /// A subnormal keeps its type's least exponent, and has leading zeros.
    #[inline(always)]
    fn new(values: [f32; SIDE], scalar: Scalar, fraction: i32) -> Parts {
        let least = scalar.least_exponent();
        let mut parts = Parts {
            values,
            ..Parts::default()
        };
        for (lane, value) in values.into_iter().enumerate() {
            let magnitude = value.abs().to_bits();
            let field = (magnitude >> 23) as i32;
            let own = field.max(1).wrapping_sub(127);
            let exponent = own.max(least);
            let topmost = magnitude << 8 & u32::MAX >> 1 | u32::from(field != 0) << 31;
            let shift = (31 - fraction).wrapping_add(exponent.wrapping_sub(own));
            parts.significands[lane] = shift_right(topmost, shift);
            parts.signs[lane] = value.to_bits() as i32 >> 31;
            let exponent = if magnitude == 0 { ZERO } else { exponent };
            parts.exponents[lane] = if field == 0xFF { SPECIAL } else { exponent };
        }
        parts
    }
}

#[inline(always)]
fn shift_right(bits: u32, by: i32) -> u32 {
    bits.unbounded_shr(by as u32)
}

#[inline(always)]
fn signed(magnitude: u32, sign: i32) -> i32 {
    (magnitude as i32 ^ sign).wrapping_sub(sign)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Adder {
    /// The bits of each term that are kept below the largest exponent.
    term_bits: u8,
    /// The fraction bits that are kept of an f32 sum.
    sum_bits: u8,
}

impl Adder {
    pub const fn new(term_bits: u8, sum_bits: u8) -> Adder {
        Adder {
            term_bits,
            sum_bits,
        }
    }

    /// Adds the products of row `row` of `a` and the columns of `b` to `sums`, of type `scalar`.
    #[inline(always)]
    pub fn add(self, a: &[Parts], row: usize, b: &[Parts], sums: &mut [f32; SIDE], scalar: Scalar) {
        let (row, old) = (row % SIDE, Parts::new(*sums, scalar, 2 * FRACTION));
        let mut largest = old.exponents;
        for (a, b) in a.iter().zip(b) {
            black_box(());
            for (largest, exponent) in largest.iter_mut().zip(&b.exponents) {
                *largest = a.exponents[row].wrapping_add(*exponent).max(*largest);
            }
        }

        // A significand shifted by `origin - exponent` counts in the last place that is kept.
        let mut origin = largest;
        for origin in &mut origin {
            *origin = origin.wrapping_add(2 * FRACTION - i32::from(self.term_bits));
        }
        // A product is below 4, so sixteen fit at 25 bits. The accumulator might not fit as well.
        let mut products = [0i32; SIDE];
        for (a, b) in a.iter().zip(b) {
            black_box(());
            for (lane, total) in products.iter_mut().enumerate() {
                let exact = a.significands[row].wrapping_mul(b.significands[lane]);
                let exponent = a.exponents[row].wrapping_add(b.exponents[lane]);
                let term = shift_right(exact, origin[lane].wrapping_sub(exponent));
                *total = total.wrapping_add(signed(term, a.signs[row] ^ b.signs[lane]));
            }
        }

        let (products, mut exact) = (black_box(products), [0.0; SIDE]);
        for (lane, exact) in exact.iter_mut().enumerate() {
            let shift = origin[lane].wrapping_sub(old.exponents[lane]);
            let old = signed(shift_right(old.significands[lane], shift), old.signs[lane]);
            let place = origin[lane].wrapping_add(1023 - 2 * FRACTION);
            let unit = f64::from_bits(u64::from(place as u32) << 52);
            *exact = (f64::from(products[lane]) + f64::from(old)) * unit;
        }
        if scalar == Scalar::F32 {
            for (sum, exact) in sums.iter_mut().zip(exact) {
                *sum = self.toward_zero(exact);
            }
        } else {
            *sums = exact.map(|exact| scalar.decode(scalar.encode(exact)) as f32);
        }

        if largest.iter().fold(ZERO, |all, &it| all.max(it)) >= SPECIAL + ZERO {
            for lane in (0..SIDE).filter(|&lane| largest[lane] >= SPECIAL + ZERO) {
                sums[lane] = special_sum(a, row, b, lane, old.values[lane]);
            }
        }
    }

    /// A sum past f32's range becomes infinite all the same.
    #[inline(always)]
    fn toward_zero(self, exact: f64) -> f32 {
        let cut = f64::from_bits(exact.to_bits() & u64::MAX << 29);
        // Only a subnormal is rounded here.
        let nearest = cut as f32;
        let grew = (f64::from(nearest).abs() > cut.abs()) & nearest.is_finite();
        let bits = nearest.to_bits().wrapping_sub(grew.into());
        f32::from_bits(bits & u32::MAX << (23 - self.sum_bits))
    }
}

/// A sum that has an infinity or a NaN in it.
#[cold]
fn special_sum(a: &[Parts], row: usize, b: &[Parts], column: usize, old: f32) -> f32 {
    let product = |(a, b): (&Parts, &Parts)| f64::from(a.values[row]) * f64::from(b.values[column]);
    let sum = a.iter().zip(b).map(product).sum::<f64>() + f64::from(old);
    if sum.is_nan() { QUIET_NAN } else { sum as f32 }
}
