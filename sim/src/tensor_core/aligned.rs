//! A tensor core's adder, bit for bit.
//!
//! It takes a run of exact products and the accumulator, and finds the largest exponent among
//! those that are not zero. A product is not normalised, so its exponent is the sum of its
//! factors'. Every term is cut toward zero a fixed number of bits below that exponent, the terms
//! are added exactly, and the sum is cut toward zero again.
//!
//! It works on eight sums at once, in explicit vectors: whether the compiler finds them by itself
//! changes from build to build, and the time with it by a factor of five.

use bytemuck::cast;
use wide::{f32x8, i32x8};

use super::MAX_DEPTH;
use crate::scalar::{QUIET_NAN, Scalar};

/// The side of the block of sums that is computed at once. Every instruction's M and N are
/// multiples of it.
pub const SIDE: usize = 8;

/// The exponent of zero: so low that no product with it is the largest.
const ZERO: i32 = -400;
/// The exponent of an infinity or a NaN: so high that even its product with zero stands out.
const SPECIAL: i32 = 2000;

/// [`SIDE`] numbers, taken apart.
#[derive(Clone, Copy, Default)]
pub struct Parts {
    values: [f32; SIDE],
    exponents: [i32; SIDE],
    /// Signed, and below 2. A factor's have at most 11 bits, so f32 holds their products.
    significands: [f32; SIDE],
}

/// Eight rows of A or columns of B, at each place along K.
pub type Panel = [Parts; MAX_DEPTH];

impl Parts {
    /// Numbers of type `scalar`. A subnormal keeps that type's least exponent, and has leading zeros.
    #[inline(always)]
    pub fn new(values: [f32; SIDE], scalar: Scalar) -> Parts {
        let magnitudes = cast::<_, i32x8>(values) & i32x8::splat(i32::MAX);
        let fields: i32x8 = magnitudes >> 23;
        let exponents = (fields - 127).max(i32x8::splat(scalar.least_exponent()));
        // In two steps, as 2^-127 is not a normal number.
        let significands = f32x8::from_array(values) * power_of_two(1 - exponents) * 0.5;
        let exponents = (magnitudes.simd_eq(i32x8::ZERO)).select(i32x8::splat(ZERO), exponents);
        let exponents =
            (fields.simd_eq(i32x8::splat(0xFF))).select(i32x8::splat(SPECIAL), exponents);
        Parts {
            values,
            exponents: exponents.to_array(),
            significands: significands.to_array(),
        }
    }
}

#[inline(always)]
fn power_of_two(exponents: i32x8) -> f32x8 {
    cast((exponents + 127) << 23)
}

/// `significands * 2^exponents`, cut toward zero. Below 2^-2, none is left of any.
#[inline(always)]
fn cut(significands: f32x8, exponents: i32x8) -> i32x8 {
    (significands * power_of_two(exponents.max(i32x8::splat(-2)))).fast_trunc_int()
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
        let (row, old) = (row % SIDE, Parts::new(*sums, scalar));
        let exponents = |a: &Parts, b: &Parts| i32x8::from_array(b.exponents) + a.exponents[row];
        let mut largest = i32x8::from_array(old.exponents);
        for (a, b) in a.iter().zip(b) {
            largest = largest.max(exponents(a, b));
        }

        // The exponent of the last place that is kept.
        let last = largest - i32::from(self.term_bits);
        // A product is below 4, so sixteen fit at 25 bits. The accumulator might not fit as well.
        let mut products = i32x8::ZERO;
        for (a, b) in a.iter().zip(b) {
            let exact = f32x8::from_array(b.significands) * a.significands[row];
            products += cut(exact, exponents(a, b) - last);
        }
        let kept = cut(
            old.significands.into(),
            i32x8::from_array(old.exponents) - last,
        );

        let [largest, last, products, kept] = [
            largest.to_array(),
            last.to_array(),
            products.to_array(),
            kept.to_array(),
        ];
        let mut exact = [0.0; SIDE];
        for (lane, exact) in exact.iter_mut().enumerate() {
            let place = last[lane].wrapping_add(1023);
            let unit = f64::from_bits(u64::from(place as u32) << 52);
            *exact = (f64::from(products[lane]) + f64::from(kept[lane])) * unit;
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
