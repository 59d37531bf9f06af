//! Runs the binary in an empty folder, as a user would.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tilefeed");

pub struct Folder(TempDir);

#[derive(Debug)]
#[must_use]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The names of all that is in the folder, sorted.
    pub fn names(&self) -> Vec<String> {
        let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
        let mut names: Vec<_> = fs::read_dir(&self.0).unwrap().flatten().map(name).collect();
        names.sort();
        names
    }

    /// A command that runs in the folder, with none of the developer's own settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_remove("TILEFEED_CONFIG");
        command
    }

    /// Runs the binary with the words of `line`.
    pub fn tilefeed(&self, line: &str) -> Outcome {
        Outcome::of(self.command(BINARY).args(line.split_whitespace()))
    }

    /// The same, under a limit of the shell's, such as `-v 1048576`.
    pub fn limited(&self, ulimit: &str, line: &str) -> Outcome {
        let script = format!("ulimit {ulimit} && exec \"$0\" {line}");
        Outcome::of(self.command("sh").args(["-c", &script, BINARY]))
    }

    /// `tilefeed run` on the simulated H100.
    pub fn run(&self, line: &str) -> Outcome {
        self.tilefeed(&format!("run --device sim {line}"))
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts success, and returns standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts success, and that standard output is one JSON document.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts status 2, no results, and a message with all of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) {
        assert_eq!(
            (self.status, &*self.stdout),
            (Some(2), ""),
            "{}",
            self.stderr
        );
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        assert_mentions(&self.stderr, words);
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no `{word}` in:\n{text}");
    }
}
