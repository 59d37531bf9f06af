//! The tuning file on disk: its text, and changing it without losing anything.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use toml::de::DeTable;
use toml::ser::ValueSerializer;

use super::{Entry, Tuning};
use crate::disk::WholeFile;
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

/// A tuning file, which need not exist yet, that is being added to.
pub(super) struct Store<'a> {
    /// As the user gave it.
    path: &'a Path,
    file: WholeFile,
}

impl<'a> Store<'a> {
    pub fn open(path: &'a Path) -> Result<Self, FileError> {
        let file = WholeFile::new(path).map_err(|error| FileError::new(path, error))?;
        Ok(Self { path, file })
    }

    /// The file as it is now, and a lock that holds other runs off if there is a file.
    pub fn read(&self) -> Result<(Tuning, Whole, Option<File>), FileError> {
        let (path, fault) = (self.path, |error| FileError::new(self.path, error));
        let lock = self.file.lock().map_err(fault)?;
        let text = lock.as_ref().map(|file| file::read_open(file, LIMIT_MIB));
        let (tuning, whole) = match &text.transpose().map_err(fault)?.unwrap_or_default() {
            text if text.is_empty() => (Tuning::default(), Whole::Yes),
            text => Tuning::parse(Text { path, text })?,
        };
        Ok((tuning, whole, lock))
    }

    /// Changes the file as it is when this run's turn comes.
    pub fn update(&self, change: impl Fn(&mut Tuning)) -> Result<(), FileError> {
        loop {
            let (mut tuning, _, lock) = self.read()?;
            change(&mut tuning);
            let text = (tuning.into_text()).map_err(|error| FileError::new(self.path, error))?;
            if text.len() as u64 > LIMIT_MIB << 20 {
                let cause = format!("the file would grow past the limit of {LIMIT_MIB} MiB");
                return Err(FileError::new(self.path, cause));
            }
            let fill = |file: &mut dyn Write| file.write_all(text.as_bytes());
            let saved = match lock {
                Some(_) => self.file.write(fill),
                None => self.file.create(fill),
            };
            match saved {
                // Another run has just made the file.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                saved => return saved.map_err(|error| FileError::new(self.path, error)),
            }
        }
    }
}
