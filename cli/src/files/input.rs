//! A file that is read in parts, while another program may be writing it.
//!
//! It is not mapped: a map shows every later write, and a truncation makes reading it a SIGBUS.

use std::fs::{File, Metadata};
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::Fault;
use crate::limits;

const LFS_POINTER: &[u8] = b"version https://git-lfs";
/// The longest header that the .safetensors format allows.
const MAX_JSON: u64 = 100_000_000;
/// The most memory that parsing JSON takes for each of its bytes.
const JSON_GROWTH: u64 = 32;
/// Bytes that are compared at a time.
const CHUNK: usize = 1 << 20;

pub struct Input {
    path: PathBuf,
    file: File,
    /// As it was when it was opened.
    metadata: Metadata,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        // Asked of the path, as opening a named pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(Fault::NotAFile);
        }
        let file = File::open(path)?;
        let input = Self {
            path: path.into(),
            metadata: file.metadata()?,
            file,
        };
        match input.read(0..input.len().min(LFS_POINTER.len() as u64))? == LFS_POINTER {
            true => Err(Fault::LfsPointer),
            false => Ok(input),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> u64 {
        self.metadata.len()
    }

    /// Checks that the file is at least as long as its header says.
    pub fn require(&self, needs: u64) -> Result<(), Fault> {
        match self.len() {
            has if has < needs => Err(Fault::Length { needs, has }),
            _ => Ok(()),
        }
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        self.require(range.end)?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        (&self.file).seek(SeekFrom::Start(range.start))?;
        match (&self.file).read_exact(&mut bytes) {
            Ok(()) => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Fault::Changed),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads text that there is the memory to parse.
    pub fn json(&self, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        self.require(range.end)?;
        let (bytes, limit) = (range.end - range.start, MAX_JSON);
        if bytes > limit {
            return Err(Fault::LongHeader { bytes, limit });
        }
        limits::check_host(bytes * JSON_GROWTH)?;
        self.read(range)
    }

    /// Reads bytes of a file that has not been written since it was opened.
    pub fn snapshot(&self, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        let bytes = self.read(range.clone())?;
        // The file's time is coarse, and a write through a map may leave it as it is.
        for (start, chunk) in range.step_by(CHUNK).zip(bytes.chunks(CHUNK)) {
            if self.read(start..start + chunk.len() as u64)? != chunk {
                return Err(Fault::Changed);
            }
        }
        let stamp = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        match stamp(&self.file.metadata()?) == stamp(&self.metadata) {
            true => Ok(bytes),
            false => Err(Fault::Changed),
        }
    }
}
