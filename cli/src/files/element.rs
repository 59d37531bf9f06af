//! The types of number that files hold, and their conversion to those that are multiplied.

use std::fmt;

use rayon::prelude::*;
use tilefeed::DType;
use tilefeed::host::{decode, encode};

use super::Fault;

/// Elements that one thread converts at a time.
const CHUNK: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Float(DType),
    /// A signed integer of this many bytes.
    Signed(usize),
    /// An unsigned integer of this many bytes, or a boolean.
    Unsigned(usize),
}

impl Element {
    pub const I8: Self = Self::Signed(1);

    pub fn size(self) -> usize {
        match self {
            Self::Float(dtype) => dtype.size() as usize,
            Self::Signed(size) | Self::Unsigned(size) => size,
        }
    }

    /// The float type that loses least of it.
    pub fn float(self) -> DType {
        match self {
            Self::Float(dtype) => dtype,
            _ if self.size() <= 2 => DType::F32,
            _ => DType::F64,
        }
    }

    /// `stored` as little-endian elements of `dtype`, rounded to nearest.
    pub(super) fn convert(
        self,
        stored: &[u8],
        is_big_endian: bool,
        dtype: DType,
    ) -> Result<Vec<u8>, Fault> {
        if !is_big_endian && self == Self::from(dtype) {
            return Ok(stored.to_vec());
        }
        let (from, to) = (self.size(), dtype.size() as usize);
        let mut converted = vec![0; stored.len() / from * to];
        let chunks = stored
            .par_chunks(CHUNK * from)
            .zip(converted.par_chunks_mut(CHUNK * to));
        let overflow = chunks.find_map_first(|(stored, converted)| {
            let mut pairs = stored
                .chunks_exact(from)
                .zip(converted.chunks_exact_mut(to));
            pairs.find_map(|(stored, converted)| {
                let value = self.value(stored, is_big_endian);
                encode(dtype, value, converted);
                (value.is_finite() && decode(dtype, converted).is_infinite()).then_some(value)
            })
        });
        overflow.map_or(Ok(converted), |value| Err(Fault::Overflow { value, dtype }))
    }

    fn value(self, stored: &[u8], is_big_endian: bool) -> f64 {
        let mut bytes = [0; 8];
        bytes[..stored.len()].copy_from_slice(stored);
        if is_big_endian {
            bytes[..stored.len()].reverse();
        }
        match self {
            Self::Float(dtype) => decode(dtype, &bytes),
            Self::Unsigned(_) => u64::from_le_bytes(bytes) as f64,
            Self::Signed(size) => {
                let unused = 64 - 8 * size;
                (i64::from_le_bytes(bytes) << unused >> unused) as f64
            }
        }
    }
}

impl From<DType> for Element {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::I8 => Self::I8,
            float => Self::Float(float),
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(dtype) => dtype.fmt(f),
            Self::Signed(size) => write!(f, "i{}", 8 * size),
            Self::Unsigned(size) => write!(f, "u{}", 8 * size),
        }
    }
}
