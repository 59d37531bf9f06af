//! The tuning file on disk: reading it, and changing it without losing anything.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Tuning;
use super::format::{self, END, Whole};
use crate::disk::WholeFile;
use crate::file::{self, FileError, Text};

/// The largest tuning file, in MiB: some ten thousand problems.
const LIMIT_MIB: u64 = 64;

impl Tuning {
    /// Reads a tuning file. One that is missing or cut short is an error.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let text = File::open(path).and_then(|file| {
            // This waits for a run that saves in place. Where there are no locks, none can save.
            let _ = file.lock_shared();
            file::read(&file, LIMIT_MIB)
        });
        let text = text.map_err(|error| {
            FileError::new(path, format!("the tuning file cannot be read: {error}"))
        })?;
        match format::parse(Text::new(path, &text))? {
            (entries, Whole::Yes) => Ok(Self::new(entries)),
            (_, Whole::No) => Err(FileError::new(
                path,
                format!(
                    "the tuning file is cut short: it has no `{END}`. Restore it, or tune into it \
                     again, which keeps its whole entries"
                ),
            )),
        }
    }
}

/// A tuning file that problems are [tuned into](crate::Registry::tune_into), one after another.
///
/// It is parsed again only if another run has changed it, and locked only while it is read or saved.
#[derive(Debug)]
pub struct TuningFile {
    /// As the user gave it.
    path: PathBuf,
    file: WholeFile,
    pub(super) tuning: Tuning,
    pub(super) whole: Whole,
    /// Of the text that `tuning` stands for. Sizes and dates can stay the same through a change.
    digest: Option<u64>,
}

impl TuningFile {
    /// Reads the file, which need not exist yet, and checks that it could be saved.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let mut file = Self {
            path: path.into(),
            file: WholeFile::new(path).map_err(|error| FileError::new(path, error))?,
            tuning: Tuning::default(),
            whole: Whole::Yes,
            digest: None,
        };
        file.catch_up()?;
        Ok(file)
    }

    /// Waits for its turn, and takes in what the file has then. The lock is none if there is no file.
    fn catch_up(&mut self) -> Result<Option<File>, FileError> {
        let fault = |error| FileError::new(&self.path, error);
        let lock = self.file.lock().map_err(fault)?;
        let text = lock.as_ref().map(|file| file::read(file, LIMIT_MIB));
        let text = text.transpose().map_err(fault)?.unwrap_or_default();
        let digest = Some(digest(&[&text]));
        if self.digest != digest {
            // The old entries go first, to make room.
            (self.tuning, self.digest) = (Tuning::default(), None);
            let (entries, whole) = match text.is_empty() {
                true => (Vec::new(), Whole::Yes),
                false => format::parse(Text::new(&self.path, &text))?,
            };
            (self.tuning, self.whole, self.digest) = (Tuning::new(entries), whole, digest);
        }
        Ok(lock)
    }

    /// Changes the file as it is when this run's turn comes.
    pub(super) fn update(&mut self, change: impl Fn(&mut Tuning)) -> Result<(), FileError> {
        loop {
            let lock = self.catch_up()?;
            self.digest = None;
            change(&mut self.tuning);
            let parts = format::print(&self.tuning.entries);
            if parts.iter().map(|part| part.len() as u64).sum::<u64>() > LIMIT_MIB << 20 {
                let cause = format!("the file would grow past the limit of {LIMIT_MIB} MiB");
                return Err(FileError::new(&self.path, cause));
            }
            let fill = |file: &mut dyn Write| {
                (parts.iter()).try_for_each(|part| file.write_all(part.as_bytes()))
            };
            let saved = match lock {
                Some(_) => self.file.write(fill),
                None => self.file.create(fill),
            };
            match saved {
                Ok(()) => {
                    (self.whole, self.digest) = (Whole::Yes, Some(digest(&parts)));
                    return Ok(());
                }
                // Another run has just made the file.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(FileError::new(&self.path, error)),
            }
        }
    }
}

fn digest(parts: &[impl AsRef<str>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (parts.iter()).for_each(|part| hasher.write(part.as_ref().as_bytes()));
    hasher.finish()
}
