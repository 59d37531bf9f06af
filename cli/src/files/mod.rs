//! Tensors in .npy and .safetensors files.
//!
//! Opening a file maps it and reads its header alone, so a product can be planned, or refused,
//! before any of its data is touched.

mod destination;
mod element;
mod error;
mod npy;
mod packed;
mod safetensors;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use tilefeed::host::HostMatrix;
use tilefeed::{DType, Geometry};

pub use destination::Destination;
pub use element::Element;
pub use error::{Error, Fault};

/// A tensor in a mapped file.
pub struct StoredTensor {
    /// As the user wrote it: `x.npy` or `model.safetensors:tensor.name`.
    argument: PathBuf,
    path: PathBuf,
    map: Mmap,
    header: Header,
}

/// What a file says of one of its tensors.
struct Header {
    element: Element,
    is_big_endian: bool,
    /// Dense, so that elements can be converted in the order they are stored. Its type means nothing.
    geometry: Geometry,
    bytes: Range<usize>,
    /// Whether the file holds other tensors too.
    has_others: bool,
}

impl StoredTensor {
    pub fn open(argument: &Path) -> Result<Self, Error> {
        let (path, name) = split(argument);
        let read = || {
            let map = map(path)?;
            let header = match (&map[..], name) {
                ([0x93, b'N', b'U', b'M', b'P', b'Y', ..], None) => npy::header(&map)?,
                ([0x93, b'N', b'U', b'M', b'P', b'Y', ..], Some(_)) => {
                    return Err(Fault::NameInNpy);
                }
                ([_, _, _, _, _, _, _, _, b'{', ..], _) => safetensors::header(&map, name)?,
                ([b'P', b'K', ..] | [0x80, ..], _) => return Err(Fault::Archive),
                (file, _) if file.starts_with(b"version https://git-lfs") => {
                    return Err(Fault::LfsPointer);
                }
                _ => return Err(Fault::UnknownFormat { bytes: map.len() }),
            };
            Ok((map, header))
        };
        let (map, header) = read().map_err(|fault| Error {
            path: path.into(),
            fault,
        })?;
        Ok(Self {
            argument: argument.into(),
            path: path.into(),
            map,
            header,
        })
    }

    pub fn element(&self) -> Element {
        self.header.element
    }

    /// Where the elements will lie once they are [loaded](Self::load) as `dtype`.
    pub fn geometry(&self, dtype: DType) -> Geometry {
        Geometry {
            dtype,
            ..self.header.geometry.clone()
        }
    }

    /// Reads the elements, and converts them to the type of `geometry`: a view of the tensor's own.
    pub fn load(&self, geometry: Geometry) -> Result<HostMatrix, Error> {
        let Header {
            element,
            is_big_endian,
            bytes,
            ..
        } = &self.header;
        (element.convert(&self.map[bytes.clone()], *is_big_endian, geometry.dtype))
            .and_then(|bytes| Ok(HostMatrix::new(geometry, bytes)?))
            .map_err(|fault| self.error(fault))
    }

    pub fn error(&self, fault: Fault) -> Error {
        Error {
            path: self.argument.clone(),
            fault,
        }
    }
}

/// The file and the tensor's name in `file:name`. Either may have colons of its own.
fn split(argument: &Path) -> (&Path, Option<&str>) {
    let text = argument
        .to_str()
        .filter(|_| !argument.exists())
        .unwrap_or_default();
    (text.rmatch_indices(':'))
        .map(|(colon, _)| (Path::new(&text[..colon]), Some(&text[colon + 1..])))
        .find(|(path, _)| path.is_file())
        .unwrap_or((argument, None))
}

fn map(path: &Path) -> Result<Mmap, Fault> {
    // Asked of the path, as opening a named pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(Fault::NotAFile);
    }
    // SAFETY: the map is only read, as plain bytes. That no other program rewrites an input while
    // it is being read is the user's part, as with every reader of these formats.
    Ok(unsafe { Mmap::map(&File::open(path)?)? })
}
