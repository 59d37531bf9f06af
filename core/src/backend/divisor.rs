//! Division by a number that the host knows.
//!
//! A GPU has no instruction to divide, and its stand-in is some thirty that each wait for the last.
//! CubeCL's `FastDivmod` needs device properties that our launcher's scope lacks, and goes back to
//! dividing on a device without 64-bit integers.

use cubecl::prelude::*;

/// Divides numbers under 2^31 by multiplying (Granlund and Montgomery, 1994).
#[derive(CubeType, CubeLaunch)]
pub struct Divisor {
    pub value: u32,
    /// 2^(31 + `shift`) / `value`, rounded up.
    multiplier: u32,
    shift: u32,
}

impl DivisorLaunch {
    /// `value` is at most 2^31. Only an empty problem gives zero, and it divides nothing.
    pub fn of(value: u32) -> Self {
        let (multiplier, shift) = reciprocal(value.clamp(1, 1 << 31));
        Self::new(value, multiplier, shift)
    }
}

fn reciprocal(value: u32) -> (u32, u32) {
    let shift = value.next_power_of_two().ilog2();
    ((1u64 << (31 + shift)).div_ceil(value.into()) as u32, shift)
}

#[cube]
impl Divisor {
    /// The quotient and the remainder.
    pub fn divide(&self, number: u32) -> (u32, u32) {
        let quotient = (2 * number).mul_hi(self.multiplier) >> self.shift;
        (quotient, number - quotient * self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::reciprocal;

    /// The rounding of the multiplier tells most just below the largest multiple of the divisor.
    #[test]
    fn quotients_are_exact_up_to_the_limit() {
        const LARGEST: u32 = (1 << 31) - 1;
        let near_powers = (2..31).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for value in (1..5000).chain(near_powers).chain([LARGEST]) {
            let (multiplier, shift) = reciprocal(value);
            let multiple = LARGEST / value * value;
            for number in [0, value - 1, value, multiple - 1, multiple, LARGEST] {
                let high = (u64::from(2 * number) * u64::from(multiplier)) >> 32;
                assert_eq!(high as u32 >> shift, number / value, "{number} / {value}");
            }
        }
    }
}
