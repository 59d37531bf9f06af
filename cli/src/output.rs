//! Results: text on standard output, and files that are written whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::NamedTempFile;

use crate::Error;

/// As `println!`, but a closed pipe is an [`Error`] that ends the command quietly, not a panic.
macro_rules! outln {
    () => { $crate::output::line(format_args!("")) };
    ($($format:tt)+) => { $crate::output::line(format_args!($($format)+)) };
}
pub(crate) use outln;

pub fn line(text: std::fmt::Arguments) -> Result<(), Error> {
    writeln!(io::stdout(), "{text}").map_err(Error::Stdout)
}

/// Prints the one document of a command's `--json`.
pub fn json(document: &impl Serialize) -> Result<(), Error> {
    let text =
        serde_json::to_string_pretty(document).map_err(|error| Error::Stdout(error.into()))?;
    outln!("{text}")
}

/// Prints rows with their columns aligned on the left.
pub fn table<const N: usize>(rows: &[[String; N]]) -> Result<(), Error> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths);
        let line: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        outln!("{}", line.trim_end())
    })
}

/// A file that will be written whole or not at all. Until then, what is at its path stays there.
pub struct OutputFile {
    path: PathBuf,
}

impl OutputFile {
    /// Fails now, before any long work, if the file could not be written.
    pub fn new(path: &Path) -> Result<Self, Error> {
        let file = Self { path: path.into() };
        file.draft().map_err(|source| file.error(source))?;
        Ok(file)
    }

    /// Lets `fill` write a draft beside the file, and then moves the draft into its place.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
        let write = || {
            let (draft, destination) = self.draft()?;
            let mut buffered = BufWriter::new(draft.as_file());
            fill(&mut buffered)?;
            buffered.into_inner()?.sync_all()?;
            draft.persist(destination)?;
            Ok(())
        };
        write().map_err(|source| self.error(source))
    }

    /// An empty file in the same folder as the destination, which lies behind any symbolic link.
    fn draft(&self) -> io::Result<(NamedTempFile, PathBuf)> {
        let destination =
            fs::canonicalize(&self.path).or_else(|_| std::path::absolute(&self.path))?;
        let existing = fs::metadata(&destination).ok();
        match &existing {
            Some(existing) if !existing.is_file() => {
                return Err(io::Error::other("it is not a regular file"));
            }
            Some(existing) if existing.permissions().readonly() => {
                return Err(io::Error::other("it is read-only"));
            }
            _ => {}
        }
        // Made as any other file is, under the umask; a temporary file would be private.
        let draft = tempfile::Builder::new()
            .prefix(".tilefeed-")
            .make_in(destination.parent().unwrap_or(&destination), |path| {
                File::create_new(path)
            })?;
        if let Some(existing) = existing {
            draft.as_file().set_permissions(existing.permissions())?;
        }
        Ok((draft, destination))
    }

    fn error(&self, source: io::Error) -> Error {
        Error::Write {
            path: self.path.clone(),
            source,
        }
    }
}
