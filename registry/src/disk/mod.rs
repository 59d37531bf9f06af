//! The one way in which a file is saved, by tuning and by the command line alike.
//!
//! The new contents go into a draft that has no name, so a process that dies leaves nothing behind.
//! The whole draft then takes the file's name in one step. Where that would cost the file its owner
//! or its other names, or the folder forbids it, the draft is copied over the old contents instead.

mod draft;
mod signals;

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use same_file::Handle;

use draft::Draft;
pub use signals::uninterrupted;

/// A file, which need not exist yet, that is written whole or not at all.
#[derive(Clone, Debug)]
pub struct WholeFile {
    /// Absolute, and behind every symbolic link.
    path: PathBuf,
}

impl WholeFile {
    /// Fails now, before any long work, if the file could not be written.
    pub fn new(path: &Path) -> io::Result<Self> {
        let file = Self {
            path: follow_links(path)?,
        };
        Draft::new(&file.path, file.existing()?)?;
        Ok(file)
    }

    /// Whether writing this file would change what is at `other`, by any kind of link.
    pub fn is(&self, other: &Path) -> bool {
        // Opening a pipe to compare it would wait for a writer.
        let is_same = || same_file::is_same_file(&self.path, other).unwrap_or(false);
        self.is_named(other) || (other.is_file() && is_same())
    }

    /// Whether `other` leads to this very name, and not to another hard link.
    pub fn is_named(&self, other: &Path) -> bool {
        follow_links(other).is_ok_and(|other| other == self.path)
    }

    /// Whether it is this open file.
    pub fn is_open_as(&self, open: &Handle) -> bool {
        Handle::from_path(&self.path).is_ok_and(|own| own == *open)
    }

    /// Replaces the contents with what `fill` writes. If that fails, they stay as they were.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        Draft::new(&self.path, self.existing()?)?
            .fill(fill)?
            .replace()
    }

    /// The same for a file that is not there. If it is by then, the error is `AlreadyExists`.
    pub fn create(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        Draft::new(&self.path, None)?.fill(fill)?.create()
    }

    /// Opens the file, if there is one, once nobody else holds it. The lock is on the file itself,
    /// so whoever may change the file may take it.
    pub(crate) fn lock(&self) -> io::Result<Option<File>> {
        while self.existing()?.is_some() {
            // NFS locks only a file that is open for writing.
            let writable = File::options().read(true).write(true).open(&self.path);
            let file = writable.or_else(|_| File::open(&self.path))?;
            file.lock()?;
            // The last holder may have put another file in its place.
            if self.is_open_as(&Handle::from_file(file.try_clone()?)?) {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    fn existing(&self) -> io::Result<Option<Metadata>> {
        match fs::metadata(&self.path) {
            Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
            Ok(found) if found.permissions().readonly() => Err(io::Error::other("it is read-only")),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }
}

/// Where a path leads. Unlike `canonicalize`, it follows a link to a file that is yet to be made.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    /// As many as Linux follows.
    const MOST_LINKS: usize = 40;
    let mut path = path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let is_folder = path.to_string_lossy().ends_with(path::is_separator);
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), is_folder) else {
            return Err(io::Error::other("it is not a regular file"));
        };
        let folder = folder.canonicalize()?;
        // The shell opened what lies behind /dev/stdout or /dev/fd/3, perhaps to append to it.
        if folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
        {
            let cause = "it is an open stream, not a regular file; give a file's own name";
            return Err(io::Error::other(cause));
        }
        path = folder.join(name);
        if !path.is_symlink() {
            return Ok(path);
        }
        path = folder.join(path.read_link()?);
    }
    Err(io::Error::other("its symbolic links form a loop"))
}
