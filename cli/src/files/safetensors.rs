//! The .safetensors format: the length of a JSON header, the header, and the tensors.

use std::collections::BTreeMap;
use std::io::{self, Write};

use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde_json::json;
use tilefeed::{DType, Geometry};

use super::{Element, Fault, Header, packed};

/// Bytes that hold the header's length.
const PREFIX: usize = 8;

/// How many names a message offers.
const OFFERED: usize = 5;

const ELEMENTS: [(Dtype, Element); 13] = [
    (Dtype::F64, Element::Float(DType::F64)),
    (Dtype::F32, Element::Float(DType::F32)),
    (Dtype::F16, Element::Float(DType::F16)),
    (Dtype::BF16, Element::Float(DType::BF16)),
    (Dtype::I8, Element::Signed(1)),
    (Dtype::I16, Element::Signed(2)),
    (Dtype::I32, Element::Signed(4)),
    (Dtype::I64, Element::Signed(8)),
    (Dtype::U8, Element::Unsigned(1)),
    (Dtype::U16, Element::Unsigned(2)),
    (Dtype::U32, Element::Unsigned(4)),
    (Dtype::U64, Element::Unsigned(8)),
    (Dtype::BOOL, Element::Unsigned(1)),
];

pub fn header(file: &[u8], name: Option<&str>) -> Result<Header, Fault> {
    let (length, metadata) =
        SafeTensors::read_metadata(file).map_err(|error| explain(error, file))?;
    let names = metadata.offset_keys();
    let name = match (name, &names[..]) {
        (_, []) => return Err(Fault::NoTensors),
        (Some(name), _) => name,
        (None, [only]) => only,
        (None, _) => {
            return Err(Fault::NeedsName {
                count: names.len(),
                some: offer(&names),
            });
        }
    };
    let info = metadata.info(name).ok_or_else(|| Fault::NoSuchTensor {
        name: name.into(),
        near: offer(&nearest(name, names.clone())),
    })?;
    let known = ELEMENTS.iter().find(|(dtype, _)| *dtype == info.dtype);
    let &(_, element) = known.ok_or_else(|| Fault::NotReal(info.dtype.to_string()))?;

    let mut geometry = Geometry::row_major(&info.shape, element.float());
    if let Some(notes) = metadata.metadata() {
        geometry = packed::unpack(geometry, notes)?;
    }
    geometry.check("the tensor")?;
    let (start, end) = info.data_offsets;
    Ok(Header {
        element,
        is_big_endian: false,
        geometry,
        bytes: PREFIX + length + start..PREFIX + length + end,
        has_others: names.len() > 1,
    })
}

/// Adds the figures to the errors that a download which broke off gives.
fn explain(error: SafeTensorError, file: &[u8]) -> Fault {
    let needs = || {
        let (length, rest) = file.split_first_chunk::<PREFIX>()?;
        let length = u64::from_le_bytes(*length);
        let data = match error {
            SafeTensorError::InvalidHeaderLength | SafeTensorError::HeaderTooLarge
                if length > rest.len() as u64 =>
            {
                0
            }
            SafeTensorError::MetadataIncompleteBuffer => {
                serde_json::from_slice::<Metadata>(rest.get(..length as usize)?)
                    .ok()?
                    .data_len()
            }
            _ => return None,
        };
        Some(length.saturating_add((PREFIX + data) as u64))
    };
    needs().map_or(error.into(), |needs| Fault::Length {
        needs,
        has: file.len(),
    })
}

/// Names that contain `wanted`, as when a model's prefix was left out, and then the least different.
fn nearest(wanted: &str, mut names: Vec<String>) -> Vec<String> {
    names.sort_by_cached_key(|name| {
        (
            !name.contains(wanted),
            strsim::damerau_levenshtein(name, wanted),
        )
    });
    names
}

/// Quoted and escaped, as a file's names could hold anything.
fn offer(names: &[String]) -> String {
    let quoted = names.iter().take(OFFERED).map(|name| format!("{name:?}"));
    Vec::from_iter(quoted).join(", ")
}

/// Writes a file of one row-major tensor.
pub fn write(
    file: &mut dyn Write,
    name: &str,
    dense: &Geometry,
    bytes: &[u8],
    notes: BTreeMap<&str, String>,
) -> io::Result<()> {
    let known = ELEMENTS
        .iter()
        .find(|(_, element)| *element == dense.dtype.into());
    let &(dtype, _) = known.ok_or(io::ErrorKind::Unsupported)?;
    // The crate's own writer would copy the tensor, and order the metadata differently each time.
    let info = TensorInfo {
        dtype,
        shape: dense.shape.clone(),
        data_offsets: (0, bytes.len()),
    };
    let header = json!({ "__metadata__": notes, name: info }).to_string();
    let length = header.len().next_multiple_of(PREFIX);
    file.write_all(&(length as u64).to_le_bytes())?;
    write!(file, "{header:length$}")?;
    file.write_all(bytes)
}
