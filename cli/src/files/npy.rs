//! NumPy's .npy format, versions 1 to 3.

use std::io::{self, Write};

use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use tilefeed::{DType, Geometry};

use super::{Element, Fault, Header};

/// The longest header that NumPy itself reads by default.
const MAX_HEADER: u64 = 10_000;

pub fn header(file: &[u8]) -> Result<Header, Fault> {
    screen(file)?;
    let mut data = file;
    let header = NpyHeader::from_reader(&mut data).map_err(Fault::NpyHeader)?;
    let npyz::DType::Plain(descr) = header.dtype() else {
        return Err(Fault::NotReal("records or dates".into()));
    };
    let element = element(&descr)?;

    let start = file.len() - data.len();
    let needs = (header.len() * element.size() as u64).saturating_add(start as u64);
    if needs > file.len() as u64 {
        return Err(Fault::Length {
            needs,
            has: file.len(),
        });
    }
    let dims = |dims: &[u64]| Vec::from_iter(dims.iter().map(|&dim| dim as usize));
    let geometry = Geometry::strided(
        &dims(header.shape()),
        &dims(header.strides()),
        element.float(),
    );
    geometry.check("the array")?;
    Ok(Header {
        element,
        is_big_endian: descr.endianness() == Endianness::Big,
        geometry,
        bytes: start..needs as usize,
        has_others: false,
    })
}

/// Refuses the headers that npyz cannot be given: it allocates whatever length the file claims,
/// recurses into brackets, and multiplies extents unchecked.
fn screen(file: &[u8]) -> Result<(), Fault> {
    let (start, bytes) = match *file.get(6..).unwrap_or_default() {
        [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]).into()),
        _ => return Ok(()),
    };
    if bytes > MAX_HEADER {
        return Err(Fault::LongHeader {
            bytes,
            limit: MAX_HEADER,
        });
    }
    let needs = start + bytes;
    let text = (file.get(start as usize..needs as usize)).ok_or(Fault::Length {
        needs,
        has: file.len(),
    })?;
    // A plain array's header is one dictionary with one tuple in it.
    if text.iter().filter(|byte| b"{[(".contains(byte)).count() > 2 {
        return Err(Fault::NotReal("records or dates".into()));
    }
    // Its only numbers are the element's size and the extents.
    let text = String::from_utf8_lossy(text);
    let mut numbers = text
        .split(|c: char| !c.is_ascii_digit())
        .filter(|digits| !digits.is_empty());
    let product = numbers.try_fold(1u64, |product, digits| {
        product.checked_mul(digits.parse::<u64>().ok()?.max(1))
    });
    product.map(drop).ok_or(Fault::Uncountable)
}

fn element(descr: &TypeStr) -> Result<Element, Fault> {
    Ok(match (descr.type_char(), descr.size_field() as usize) {
        (TypeChar::Float, 8) => Element::Float(DType::F64),
        (TypeChar::Float, 4) => Element::Float(DType::F32),
        (TypeChar::Float, 2) => Element::Float(DType::F16),
        (TypeChar::Int, size @ (1 | 2 | 4 | 8)) => Element::Signed(size),
        (TypeChar::Uint | TypeChar::Bool, size @ (1 | 2 | 4 | 8)) => Element::Unsigned(size),
        (TypeChar::Object, _) => return Err(Fault::Pickled),
        (TypeChar::RawData, _) => return Err(Fault::RawElements),
        (TypeChar::Complex, _) => return Err(Fault::NotReal("complex".into())),
        _ => return Err(Fault::NotReal(format!("`{descr}`"))),
    })
}

/// The type that `dtype` is saved as. NumPy has no bf16, and f32 holds it exactly.
pub fn saved_as(dtype: DType) -> DType {
    match dtype {
        DType::BF16 => DType::F32,
        other => other,
    }
}

/// Writes floats that lie in row-major order.
pub fn write(file: &mut dyn Write, dtype: DType, shape: &[usize], bytes: &[u8]) -> io::Result<()> {
    let descr = format!("<f{}", saved_as(dtype).size())
        .parse()
        .map_err(io::Error::other)?;
    WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(descr))
        .order(Order::C)
        .shape(&Vec::from_iter(shape.iter().map(|&extent| extent as u64)))
        .writer(&mut *file)
        .write_header_only()?;
    match dtype {
        DType::BF16 => (bytes.as_chunks().0.iter())
            .try_for_each(|&[low, high]| file.write_all(&[0, 0, low, high])),
        _ => file.write_all(bytes),
    }
}
