//! Floats of one byte, in whatever format the table of types gives them.

use std::sync::LazyLock;

use tilefeed_core::DType;

const SIGN: u8 = 0x80;
/// A NaN whether or not the format has infinities.
const NAN: u8 = 0x7F;

#[derive(Clone, Copy)]
pub struct Minifloat {
    fraction_bits: i32,
    least_exponent: i32,
    largest: f64,
    has_infinities: bool,
}

impl Minifloat {
    #[inline]
    pub fn of(dtype: DType) -> Self {
        static ALL: LazyLock<[Minifloat; DType::ALL.len()]> = LazyLock::new(|| {
            DType::ALL.map(|dtype| Minifloat {
                fraction_bits: dtype.precision() as i32 - 1,
                least_exponent: dtype.least_exponent(),
                largest: dtype.largest(),
                has_infinities: dtype.has_infinities(),
            })
        });
        ALL[dtype as usize]
    }

    #[inline]
    pub fn decode(self, byte: u8) -> f64 {
        // The subnormals are spaced as the first binade is, so codes count steps through both.
        let code = i32::from(byte & !SIGN);
        let binade = (code >> self.fraction_bits).max(1) - 1;
        let steps = code - (binade << self.fraction_bits);
        let step = power_of_two(self.least_exponent + binade - self.fraction_bits);
        let magnitude = match f64::from(steps) * step {
            finite if finite <= self.largest => finite,
            _ if self.has_infinities && steps == 1 << self.fraction_bits => f64::INFINITY,
            _ => f64::NAN,
        };
        magnitude.copysign(if byte & SIGN == 0 { 1.0 } else { -1.0 })
    }

    /// Rounds to nearest even and saturates, infinities too, as PTX's `cvt.rn.satfinite` does.
    #[inline]
    pub fn encode(self, value: f64) -> u8 {
        if value.is_nan() {
            return NAN;
        }
        let magnitude = value.abs().min(self.largest);
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(self.least_exponent);
        let steps = (magnitude * power_of_two(self.fraction_bits - exponent)).round_ties_even();
        let code = ((exponent - self.least_exponent) << self.fraction_bits) + steps as i32;
        code as u8 | if value.is_sign_negative() { SIGN } else { 0 }
    }
}

#[inline]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn e4m3_has_its_published_codes() {
        let e4m3 = Minifloat::of(DType::E4M3);
        let values = [17.0, 19.0, 0.3, -1.0, 2f64.powi(-10), 465.0, -f64::INFINITY];
        let codes = values.map(|value| e4m3.encode(value));
        assert_eq!(codes, [0x58, 0x5A, 0x2A, 0xB8, 0, 0x7E, 0xFE]);
        let numbers = [0x01, 0x08, 0x78, 0x7E, 0xB8].map(|code| e4m3.decode(code));
        assert_eq!(numbers, [2f64.powi(-9), 2f64.powi(-6), 256.0, 448.0, -1.0]);
        let nans = (0..=255).filter(|&code| !e4m3.decode(code).is_finite());
        assert_eq!(Vec::from_iter(nans), [0x7F, 0xFF]);
    }

    #[test]
    fn e5m2_is_the_top_byte_of_an_f16() {
        for code in 0..=255 {
            let found = Minifloat::of(DType::E5M2).decode(code);
            let wanted = f64::from(f16::from_le_bytes([0, code]));
            assert_eq!(format!("{found:?}"), format!("{wanted:?}"));
        }
    }

    #[test]
    fn beside_every_tie_the_nearer_number_wins_and_past_the_end_the_largest() {
        for (dtype, last) in [(DType::E4M3, 0x7E), (DType::E5M2, 0x7B)] {
            let format = Minifloat::of(dtype);
            for code in 0..last {
                let tie = format.decode(code).midpoint(format.decode(code + 1));
                let codes = [tie.next_down(), tie, -tie.next_up()].map(|it| format.encode(it));
                assert_eq!(codes, [code, code + code % 2, (code + 1) | SIGN]);
            }
            let extremes = [1e300, f64::INFINITY, -1e-320].map(|it| format.encode(it));
            assert_eq!(extremes, [last, last, SIGN]);
            assert!(format.decode(format.encode(f64::NAN)).is_nan());
        }
    }
}
