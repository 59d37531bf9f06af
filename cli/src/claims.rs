//! The files that this command reads and writes, so that no output replaces another of them.
//!
//! A process runs one command, so there is one list. Whatever reads a file of settings says so
//! with [`input`], and every [`OutputFile`](crate::output::OutputFile) is checked against the list,
//! whichever of the two comes first.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use same_file::Handle;
use tilefeed::disk::WholeFile;

use crate::Error;

static CLAIMS: Mutex<Vec<Claim>> = Mutex::new(Vec::new());

struct Claim {
    /// As the user gave it.
    path: PathBuf,
    /// What the file is to the command.
    role: &'static str,
    written: Option<WholeFile>,
}

/// Notes that the command reads this file as its `role`, such as "the config file".
pub fn input(path: &Path, role: &'static str) -> Result<(), Error> {
    add(Claim {
        path: path.into(),
        role,
        written: None,
    })
}

/// Notes that the command will replace this file.
pub fn output(path: &Path, file: &WholeFile) -> Result<(), Error> {
    for (stream, role) in [
        (Handle::stdout(), "where standard output goes"),
        (Handle::stderr(), "where standard error goes"),
    ] {
        if stream.is_ok_and(|stream| file.is_open_as(&stream)) {
            return Err(clash(path, role));
        }
    }
    add(Claim {
        path: path.into(),
        role: "another output",
        written: Some(file.clone()),
    })
}

fn add(new: Claim) -> Result<(), Error> {
    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    for (writer, other) in claims.iter().flat_map(|old| [(&new, old), (old, &new)]) {
        if (writer.written.as_ref()).is_some_and(|file| file.is(&other.path)) {
            return Err(clash(&writer.path, other.role));
        }
    }
    claims.push(new);
    Ok(())
}

pub fn clash(path: &Path, role: &str) -> Error {
    Error::Usage(format!(
        "{} is named twice: it is also {role}, which would be lost. Give the output a file of its own",
        path.display()
    ))
}
