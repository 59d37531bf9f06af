//! The file that a result is saved in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tilefeed::host::HostMatrix;
use tilefeed::{DType, Geometry};

use super::{Fault, StoredTensor, npy, packed, safetensors};
use crate::Error;
use crate::output::OutputFile;

/// A place for one tensor, in the format that its extension names.
pub struct Destination {
    path: PathBuf,
    file: OutputFile,
    is_npy: bool,
}

impl Destination {
    /// A .npy or .safetensors file.
    pub fn new(path: &Path) -> Result<Self, Error> {
        Self::checked(path, has_extension(path, "npy"), ".npy or .safetensors")
    }

    /// A .safetensors file, which can hold a packed weight.
    pub fn safetensors(path: &Path) -> Result<Self, Error> {
        Self::checked(path, false, ".safetensors")
    }

    fn checked(path: &Path, is_npy: bool, expected: &'static str) -> Result<Self, Error> {
        if !is_npy && !has_extension(path, "safetensors") {
            return Err(super::Error {
                path: path.into(),
                fault: Fault::Extension(expected),
            }
            .into());
        }
        Ok(Self {
            path: path.into(),
            file: OutputFile::new(path)?,
            is_npy,
        })
    }

    /// Refuses to replace a whole model with what was made from one of its tensors.
    pub fn spare(&self, input: &StoredTensor) -> Result<(), Error> {
        self.file.spare_hard_link(&input.path)?;
        let paths = self
            .path
            .canonicalize()
            .ok()
            .zip(input.path.canonicalize().ok());
        if input.header.has_others && paths.is_some_and(|(output, input)| output == input) {
            return Err(input.error(Fault::WouldLoseTensors).into());
        }
        Ok(())
    }

    /// The type that the file will give elements of `dtype`.
    pub fn saved_as(&self, dtype: DType) -> DType {
        if self.is_npy {
            npy::saved_as(dtype)
        } else {
            dtype
        }
    }

    /// Saves a row-major result under `shape`, which may leave out dimensions of one; or a weight
    /// that is stored in tiles.
    pub fn save(&self, tensor: &HostMatrix, shape: &[usize]) -> Result<(), Error> {
        let geometry = tensor.geometry();
        // A device's buffer may be longer than its tensor.
        let bytes = &tensor.bytes()[..geometry.span() * geometry.dtype.size() as usize];
        self.file.write(|file| match packed::describe(geometry) {
            Some((stored, notes)) => safetensors::write(file, "weight", &stored, bytes, notes),
            None if self.is_npy => npy::write(file, geometry.dtype, shape, bytes),
            None => safetensors::write(
                file,
                "out",
                &Geometry::row_major(shape, geometry.dtype),
                bytes,
                BTreeMap::new(),
            ),
        })
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
