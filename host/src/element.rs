//! Elements of any type as little-endian bytes.

use half::{bf16, f16};
use tilefeed_core::DType;

/// The element that `bytes` start with.
#[inline]
pub fn decode(dtype: DType, bytes: &[u8]) -> f64 {
    fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
        std::array::from_fn(|i| bytes[i])
    }
    match dtype {
        DType::F64 => f64::from_le_bytes(array(bytes)),
        DType::F32 => f32::from_le_bytes(array(bytes)).into(),
        DType::F16 => f16::from_le_bytes(array(bytes)).into(),
        DType::BF16 => bf16::from_le_bytes(array(bytes)).into(),
        DType::I8 => (bytes[0] as i8).into(),
    }
}

/// Writes `value`, [rounded](round), to the start of `bytes`.
#[inline]
pub fn encode(dtype: DType, value: f64, bytes: &mut [u8]) {
    match dtype {
        DType::F64 => bytes[..8].copy_from_slice(&value.to_le_bytes()),
        DType::F32 => bytes[..4].copy_from_slice(&(value as f32).to_le_bytes()),
        DType::F16 => bytes[..2].copy_from_slice(&f16::from_f32(value as f32).to_le_bytes()),
        DType::BF16 => bytes[..2].copy_from_slice(&bf16::from_f32(value as f32).to_le_bytes()),
        DType::I8 => bytes[0] = value.round_ties_even() as i8 as u8,
    }
}

/// `value` rounded to `dtype`; to the 16-bit types by way of f32, as a kernel's sums are.
#[inline]
pub fn round(dtype: DType, value: f64) -> f64 {
    let mut bytes = [0; 8];
    encode(dtype, value, &mut bytes);
    decode(dtype, &bytes)
}

/// The largest relative error of rounding to `dtype`, and the largest absolute one near zero.
pub(crate) fn rounding_error(dtype: DType) -> (f64, f64) {
    let (bits, least_exponent) = match dtype {
        DType::F64 => (53, -1022),
        DType::F32 => (24, -126),
        DType::F16 => (11, -24),
        DType::BF16 => (8, -126),
        DType::I8 => (7, 0),
    };
    (2f64.powi(-bits), 2f64.powi(least_exponent))
}
