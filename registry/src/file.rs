//! Reading the registry's TOML files, and saying where one is at fault.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, fs::File};

use crate::named::suggestion;

/// What is wrong with a config file or a tuning file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// The line at fault, from 1, if one is.
    pub line: Option<usize>,
    /// The cause.
    pub message: String,
}

impl FileError {
    pub(crate) fn new(path: &Path, cause: impl fmt::Display) -> Self {
        Self {
            path: path.into(),
            line: None,
            message: abridged(&cause.to_string()),
        }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        write!(f, ": {}", self.message)
    }
}

/// A file's text, if it has at most `limit_mib` MiB.
pub(crate) fn read(file: &File, limit_mib: u64) -> io::Result<String> {
    let limit = limit_mib << 20;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let cause = format!("the file is larger than the limit of {limit_mib} MiB");
        return Err(io::Error::other(cause));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("TOML has to be saved as UTF-8"))
}

/// The start and the end of a message, if it quotes so much that nobody would read it.
pub(crate) fn abridged(message: &str) -> String {
    const KEPT: usize = 400;
    if message.len() <= 2 * KEPT {
        return message.into();
    }
    let head = &message[..message.floor_char_boundary(KEPT)];
    let tail = &message[message.ceil_char_boundary(message.len() - KEPT)..];
    format!("{head} ... {tail}")
}

/// A file's name and its text, or a part of that, to turn places in it into lines.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub path: &'a Path,
    pub text: &'a str,
    /// How many lines of the file end before `text` starts.
    pub lines_before: usize,
}

impl<'a> Text<'a> {
    pub fn new(path: &'a Path, text: &'a str) -> Self {
        let lines_before = 0;
        Self {
            path,
            text,
            lines_before,
        }
    }

    pub fn line(self, span: Range<usize>) -> usize {
        let before = self.text.bytes().take(span.start);
        self.lines_before + 1 + before.filter(|&byte| byte == b'\n').count()
    }

    /// As [`line`](Self::line), for many places: the text is gone through only once.
    pub fn line_index(self) -> impl Fn(Range<usize>) -> usize {
        let ends: Vec<_> = self.text.match_indices('\n').map(|(end, _)| end).collect();
        move |span| self.lines_before + 1 + ends.partition_point(|&end| end < span.start)
    }

    pub fn error_at(self, span: Range<usize>, cause: impl fmt::Display) -> FileError {
        FileError {
            line: Some(self.line(span)),
            ..FileError::new(self.path, cause)
        }
    }

    /// Places an error of TOML's or serde's, and adds the nearest spelling to one about a name.
    pub fn error(self, error: toml::de::Error) -> FileError {
        // serde says "unknown field `x`, expected one of `a`, `b`". Reading the names back out of
        // that serves a plug-in's options too, whose keys only its own code knows.
        let message = error.message().replacen("unknown field", "unknown key", 1);
        let names: Vec<_> = message.split('`').skip(1).step_by(2).collect();
        let hint = match &names[..] {
            [wrong, valid @ ..] if message.starts_with("unknown ") => suggestion(wrong, valid),
            _ => None,
        };
        FileError {
            line: error.span().map(|span| self.line(span)),
            ..FileError::new(self.path, message + &hint.unwrap_or_default())
        }
    }
}
