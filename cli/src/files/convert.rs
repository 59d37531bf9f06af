//! From a file's elements to the type that is multiplied, if that can hold them.

use rayon::prelude::*;
use tilefeed::DType;
use tilefeed::host::{Norm, decode, encode};

use super::{Element, Fault};

/// Elements that one thread converts at a time.
const CHUNK: usize = 1 << 16;
/// The most of a tensor's norm that may be lost. Rounding takes at most 2^-8 of it, so any more is
/// underflow.
const MOST_LOST: f64 = 0.01;

/// How a tensor falls outside a type's range.
#[derive(Debug, thiserror::Error)]
pub enum Loss {
    #[error("a value of size {largest:e} overflows to infinity as {dtype}")]
    Overflow { largest: f64, dtype: DType },
    #[error("its values, of size {largest:.1e} at most, lose {:.1}% of their norm to underflow as {dtype}", 100.0 * share)]
    Underflow {
        largest: f64,
        share: f64,
        dtype: DType,
    },
}

/// `stored` as little-endian elements of `dtype`, each rounded once, to nearest.
pub fn convert(
    stored: Vec<u8>,
    element: Element,
    is_big_endian: bool,
    dtype: DType,
) -> Result<Vec<u8>, Fault> {
    if !is_big_endian && element == dtype.into() {
        return Ok(stored);
    }
    let (from, to) = (element.size(), dtype.size() as usize);
    let mut converted = vec![0; stored.len() / from * to];
    let convert_chunk = |(stored, converted): (&[u8], &mut [u8])| {
        let mut norms = [Norm::default(); 2];
        for (stored, converted) in stored
            .chunks_exact(from)
            .zip(converted.chunks_exact_mut(to))
        {
            let value = element.value(stored, is_big_endian, dtype);
            encode(dtype, value, converted);
            if value.is_finite() {
                norms[0].add(value);
                norms[1].add(decode(dtype, converted) - value);
            }
        }
        norms
    };
    let [values, errors] = (stored.par_chunks(CHUNK * from))
        .zip(converted.par_chunks_mut(CHUNK * to))
        .map(convert_chunk)
        .reduce(Default::default, |a, b| {
            [0, 1].map(|at| a[at].joined(b[at]))
        });

    let (largest, share) = (values.largest(), errors.relative_to(values));
    let loss = if errors.largest().is_infinite() {
        Loss::Overflow { largest, dtype }
    } else if share > MOST_LOST {
        Loss::Underflow {
            largest,
            share,
            dtype,
        }
    } else {
        return Ok(converted);
    };
    let holder = match element.float() == DType::F64 && !(largest as f32).is_normal() {
        true => DType::F64,
        false => DType::F32,
    };
    Err(Fault::OutOfRange { loss, holder })
}
