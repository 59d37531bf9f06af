//! Results: text on standard output, and files that are written whole or not at all.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tilefeed::disk::WholeFile;

use crate::{Error, claims};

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
    /// As the user gave it.
    path: PathBuf,
    file: WholeFile,
}

impl OutputFile {
    /// Fails now, before any long work, if the file could not be written, or if the command has
    /// [another use](claims) for it.
    pub fn new(path: &Path) -> Result<Self, Error> {
        let file = WholeFile::new(path).map_err(cannot_write(path))?;
        claims::output(path, &file)?;
        Ok(Self {
            path: path.into(),
            file,
        })
    }

    /// Refuses an operand that is this file under another name. Naming an operand as the output
    /// asks for it to be replaced; naming a hard link to it does not.
    pub fn spare_hard_link(&self, operand: &Path) -> Result<(), Error> {
        if self.file.is(operand) && !self.file.is_named(operand) {
            let role = format!("the operand {}, by a hard link", operand.display());
            return Err(claims::clash(&self.path, &role));
        }
        Ok(())
    }

    /// Replaces the whole file with what `fill` writes, at each call.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
        self.file.write(fill).map_err(cannot_write(&self.path))
    }
}

pub fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Write {
        path: path.into(),
        source,
    }
}
