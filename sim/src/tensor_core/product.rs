//! One instruction's `D = A * B + D`, on plain matrices.

use std::{array, sync::LazyLock};

use super::{
    HOPPER, MAX_DEPTH, Summation,
    aligned::{Panel, Parts, SIDE},
};
use crate::{
    lanes::vectorized,
    scalar::{QUIET_NAN, Scalar},
};

/// An instruction's types, and how a card sums it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Product {
    pub inputs: [Scalar; 2],
    pub sum: Scalar,
    pub(super) summation: Summation,
}

impl Product {
    /// The K of an mma.sync or a wgmma, which is always 32 bytes.
    pub fn depth(self) -> usize {
        MAX_DEPTH / self.inputs[0].size()
    }

    /// `sums += a * b`. Each operand has one line for each place along K: `a` a column of `m`
    /// values and `b` a row of `n`. `sums` is row-major, and holds the accumulator's bits.
    pub fn accumulate(self, a: &[f32], b: &[f32], sums: &mut [u32], [m, n]: [usize; 2]) {
        vectorized(
            #[inline(always)]
            || match self.summation {
                Summation::Wrapping => wrapping(a, b, sums, [m, n]),
                _ => self.floats(a, b, sums, [m, n]),
            },
        );
    }

    #[inline(always)]
    fn floats(self, a: &[f32], b: &[f32], sums: &mut [u32], [m, n]: [usize; 2]) {
        let depth = a.len() / m;
        let mut panels = [[Parts::default(); MAX_DEPTH]; 2];
        let [rows, columns] = &mut panels;
        for top in (0..m).step_by(SIDE) {
            self.fill(rows, &a[top..], m, self.inputs[0]);
            for left in (0..n).step_by(SIDE) {
                self.fill(columns, &b[left..], n, self.inputs[1]);
                for row in 0..SIDE {
                    let bits = &mut sums[(top + row) * n + left..].as_chunks_mut().0[0];
                    self.add_row(&rows[..depth], row, &columns[..depth], bits);
                }
            }
        }
    }

    /// Takes apart the first values of each line, in the order in which the card sums along K.
    #[inline(always)]
    fn fill(self, panel: &mut Panel, lines: &[f32], pitch: usize, scalar: Scalar) {
        for (k, line) in lines.chunks(pitch).enumerate() {
            let (place, scalar) = match self.summation {
                Summation::ThroughF16 => (k / 2 % 2 * 16 + k / 4 * 2 + k % 2, Scalar::F16),
                _ => (k, scalar),
            };
            panel[place] = Parts::new(line.as_chunks().0[0], scalar);
        }
    }

    #[inline(always)]
    fn add_row(self, a: &[Parts], row: usize, b: &[Parts], bits: &mut [u32; SIDE]) {
        let old: [f32; SIDE] = match self.sum {
            Scalar::F32 => bytemuck::cast(*bits),
            scalar => bits.map(|bits| scalar.decode(bits.into()) as f32),
        };
        let (mut sums, run, adder) = match self.summation {
            Summation::Runs(run, adder) => (old, usize::from(run), adder),
            _ => ([0.0; SIDE], 16, HOPPER),
        };
        for (a, b) in a.chunks(run).zip(b.chunks(run)) {
            adder.add(a, row, b, &mut sums, self.sum);
        }
        if self.summation == Summation::ThroughF16 {
            for (sum, old) in sums.iter_mut().zip(old) {
                let total = *sum + old;
                *sum = if total.is_nan() { QUIET_NAN } else { total };
            }
        }
        *bits = match self.sum {
            Scalar::F32 => bytemuck::cast(sums),
            scalar => sums.map(|sum| scalar.encode(sum.into()) as u32),
        };
    }
}

/// One instruction's products of 8-bit integers add up to less than 2^22, so f32 holds them.
#[inline(always)]
fn wrapping(a: &[f32], b: &[f32], sums: &mut [u32], [m, n]: [usize; 2]) {
    for (row, sums) in sums.chunks_exact_mut(n).enumerate() {
        for (block, sums) in sums.as_chunks_mut::<SIDE>().0.iter_mut().enumerate() {
            let mut exact = [0.0; SIDE];
            for (a, b) in a.chunks_exact(m).zip(b.chunks_exact(n)) {
                for (exact, b) in exact.iter_mut().zip(b.as_chunks::<SIDE>().0[block]) {
                    *exact += a[row] * b;
                }
            }
            for (sum, exact) in sums.iter_mut().zip(exact) {
                *sum = sum.wrapping_add_signed(exact as i32);
            }
        }
    }
}

/// Gives `put` the index and the value of each element that `bytes` holds.
#[inline(always)]
pub fn unpack(scalar: Scalar, bytes: &[u8], mut put: impl FnMut(usize, f32)) {
    static FP8: LazyLock<[[f32; 256]; 2]> = LazyLock::new(|| {
        [Scalar::E4m3, Scalar::E5m2]
            .map(|fp8| array::from_fn(|bits| fp8.decode(bits as u64) as f32))
    });
    // Each arm names its type, so that it gets a loop of its own.
    macro_rules! each {
        ($word:ty, |$bits:ident| $value:expr) => {
            for (index, &word) in bytes.as_chunks().0.iter().enumerate() {
                let $bits = <$word>::from_le_bytes(word);
                put(index, $value);
            }
        };
    }
    match scalar {
        Scalar::E4m3 | Scalar::E5m2 => {
            let values = &FP8[usize::from(scalar == Scalar::E5m2)];
            each!(u8, |bits| values[usize::from(bits)]);
        }
        Scalar::Signed(_) => each!(i8, |bits| bits.into()),
        Scalar::Unsigned(_) => each!(u8, |bits| bits.into()),
        Scalar::F16 => each!(u16, |bits| Scalar::F16.decode(bits.into()) as f32),
        Scalar::Bf16 => each!(u16, |bits| Scalar::Bf16.decode(bits.into()) as f32),
        _ => each!(u32, |bits| Scalar::Tf32.decode(bits.into()) as f32),
    }
}
