//! The tuning file on disk: its text, and changing it without losing anything.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use toml::de::DeTable;
use toml::ser::ValueSerializer;

use super::{Entry, Tuning};
use crate::file::{self, FileError, Text};

/// The version of the format that is written, and the latest that is read.
const VERSION: u32 = 1;
/// The largest tuning file, in MiB: some ten thousand problems.
const LIMIT_MIB: u64 = 64;
/// TOML that is cut between two lines is still TOML, so a whole file says that it is.
const END: &str = "[end]";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "tilefeed_tuning")]
    _version: IgnoredAny,
    #[serde(default)]
    problem: Vec<Entry>,
    #[serde(rename = "end")]
    _end: Option<IgnoredAny>,
}

impl Tuning {
    /// Reads a tuning file. One that is missing or cut short is an error.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let text = &file::read(path, LIMIT_MIB).map_err(|error| {
            FileError::new(path, format!("the tuning file cannot be read: {error}"))
        })?;
        match Self::parse(Text { path, text })? {
            (tuning, Whole::Yes) => Ok(tuning),
            (_, Whole::No) => Err(FileError::new(
                path,
                format!(
                    "the tuning file is cut short: it has no `{END}`. Restore it, or tune into it \
                     again, which keeps its whole entries"
                ),
            )),
        }
    }

    /// All of a whole file, or the whole entries of one that is cut short.
    fn parse(file: Text<'_>) -> Result<(Self, Whole), FileError> {
        let is_whole = file.text.lines().any(|line| line.trim() == END);
        let text = match file.text.rfind("\n]") {
            _ if is_whole => file.text,
            Some(last_entry_end) => &file.text[..last_entry_end + 2],
            None => file.text.lines().next().unwrap_or_default(),
        };
        // A later version may have changed anything else, so its errors come second.
        let (root, errors) = DeTable::parse_recoverable(text);
        let Some(version) = root.get_ref().get("tilefeed_tuning") else {
            let cause = "this is not a tuning file: it has no `tilefeed_tuning` key";
            return Err(FileError::new(file.path, cause));
        };
        let number = u32::deserialize(toml::de::ValueDeserializer::from(version.clone()));
        match number.map_err(|error| file.error(error))? {
            1..=VERSION => {}
            other => {
                let cause = format!(
                    "the tuning file is of version {other}; this tilefeed reads up to {VERSION}"
                );
                return Err(file.error_at(version.span(), cause));
            }
        }
        let document = match errors.into_iter().next() {
            Some(error) => Err(error),
            None => Document::deserialize(toml::Deserializer::from(root)),
        };
        let entries = document.map_err(|error| file.error(error))?.problem;
        Ok((
            Self { entries },
            if is_whole { Whole::Yes } else { Whole::No },
        ))
    }

    /// One line for each plan and entries in a fixed order, so that a diff shows what changed.
    fn into_text(mut self) -> Result<String, toml::ser::Error> {
        fn inline(value: &impl Serialize) -> Result<String, toml::ser::Error> {
            let mut text = String::new();
            value.serialize(ValueSerializer::new(&mut text))?;
            Ok(text)
        }
        self.entries
            .sort_by_key(|entry| (entry.class.clone(), entry.shape));
        let mut text = format!("tilefeed_tuning = {VERSION}\n\n");
        for Entry {
            shape,
            class,
            plans,
        } in &self.entries
        {
            let class = inline(class)?;
            text += &format!("[[problem]]\nshape = \"{shape}\"\nclass = {class}\nplans = [\n");
            for record in plans {
                text += &format!("    {},\n", inline(record)?);
            }
            text += "]\n\n";
        }
        Ok(text + END + "\n")
    }
}

/// Whether a file had its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Whole {
    Yes,
    No,
}

/// A tuning file, which need not exist yet, that no other run can change until this is dropped.
pub(super) struct Locked {
    pub tuning: Tuning,
    pub whole: Whole,
    path: PathBuf,
    _lock: File,
}

impl Locked {
    /// Waits for its turn, and reads the file as it is then.
    pub fn open(given: &Path) -> Result<Self, FileError> {
        let fault = |error| FileError::new(given, error);
        // Through a link, it is the target that is locked and replaced.
        let path = fs::canonicalize(given).unwrap_or_else(|_| given.into());
        let read = || {
            let text = &match fs::metadata(&path) {
                Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
                Ok(found) if found.permissions().readonly() => {
                    Err(io::Error::other("it is read-only"))
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
                _ => file::read(&path, LIMIT_MIB),
            }
            .map_err(fault)?;
            match text.is_empty() {
                true => Ok((Tuning::default(), Whole::Yes)),
                false => Tuning::parse(Text { path: given, text }),
            }
        };
        // The file itself is replaced by each writer, so a lock on it would hold nobody off. The
        // one beside it stays, so it is made only beside what will do as a tuning file.
        let lock = beside(&path, "lock");
        if !lock.exists() {
            read()?;
        }
        let lock = File::create(lock).map_err(fault)?;
        lock.lock().map_err(fault)?;
        let (tuning, whole) = read()?;
        Ok(Self {
            tuning,
            whole,
            path,
            _lock: lock,
        })
    }

    /// Replaces the file in one step: a reader finds the old text or the new.
    pub fn save(self) -> Result<(), FileError> {
        let path = &self.path;
        let text = self
            .tuning
            .into_text()
            .map_err(|error| FileError::new(path, error))?;
        let next = beside(path, "new");
        let replace = || {
            if text.len() as u64 > LIMIT_MIB << 20 {
                let cause = format!("the file would grow past the limit of {LIMIT_MIB} MiB");
                return Err(io::Error::other(cause));
            }
            let mut file = File::create(&next)?;
            file.write_all(text.as_bytes())?;
            if let Ok(old) = fs::metadata(path) {
                file.set_permissions(old.permissions())?;
            }
            file.sync_all()?;
            fs::rename(&next, path)
        };
        replace().map_err(|error| {
            // The first error is the one with the cause.
            let _ = fs::remove_file(&next);
            FileError::new(path, error)
        })
    }
}

/// `.NAME.extension` in the same folder.
fn beside(path: &Path, extension: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    path.with_file_name(name).with_added_extension(extension)
}
