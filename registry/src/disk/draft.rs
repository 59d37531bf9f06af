//! A file's next contents, and how they take its place.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::TempPath;

use super::uninterrupted;

pub(super) struct Draft<'a> {
    /// It has no name, so it goes when the process does.
    contents: File,
    destination: &'a Path,
    old: Option<Metadata>,
    /// The old file, if it has to be written over and not replaced.
    kept: Option<File>,
}

impl<'a> Draft<'a> {
    pub fn new(destination: &'a Path, old: Option<Metadata>) -> io::Result<Self> {
        let folder = folder(destination);
        let writable = || open_to_write(destination);
        let (contents, kept) = match (unnamed(folder), &old) {
            (Ok(contents), Some(old)) if !inherit(&contents, old)? => match writable() {
                // Whoever may write to a folder may replace its files, unless it is like /tmp.
                Err(_) if !is_sticky(folder) => (contents, None),
                kept => (contents, Some(kept?)),
            },
            (Err(error), Some(_)) if error.kind() == ErrorKind::PermissionDenied => {
                (tempfile::tempfile()?, Some(writable()?))
            }
            (contents, _) => (contents?, None),
        };
        Ok(Self {
            contents,
            destination,
            old,
            kept,
        })
    }

    pub fn fill(self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Self> {
        let mut buffered = BufWriter::new(&self.contents);
        fill(&mut buffered)?;
        buffered.into_inner()?.sync_all()?;
        Ok(self)
    }

    /// Takes the place of whatever is at the destination.
    pub fn replace(self) -> io::Result<()> {
        uninterrupted(|| match &self.kept {
            Some(old) => self.copy_over(old),
            None if link(&self.contents, self.destination).is_ok() => Ok(()),
            None => match self.named()?.persist(self.destination) {
                // The file is mounted there by itself, as in a container.
                Err(busy) if busy.error.kind() == ErrorKind::ResourceBusy => {
                    self.copy_over(&open_to_write(self.destination)?)
                }
                renamed => Ok(renamed?),
            },
        })
    }

    /// Takes the destination's name if it is free.
    pub fn create(self) -> io::Result<()> {
        uninterrupted(|| {
            link(&self.contents, self.destination)
                .or_else(|_| Ok(self.named()?.persist_noclobber(self.destination)?))
        })
    }

    /// The contents under a hidden name beside the destination, as only a rename can replace a file.
    fn named(&self) -> io::Result<TempPath> {
        let (mut names, folder) = (tempfile::Builder::new(), folder(self.destination));
        names.prefix(".tilefeed-");
        if let Ok(linked) = names.make_in(folder, |name| link(&self.contents, name)) {
            return Ok(linked.into_temp_path());
        }
        // Made as any other file is, under the umask; a temporary file would be private.
        let copy = names.make_in(folder, |name| File::create_new(name))?;
        if let Some(old) = &self.old {
            inherit(copy.as_file(), old)?;
        }
        self.copy_over(copy.as_file())?;
        Ok(copy.into_temp_path())
    }

    fn copy_over(&self, file: &File) -> io::Result<()> {
        let (old_length, length) = (file.metadata()?.len(), self.contents.metadata()?.len());
        let copy = |start, count| {
            let (mut contents, mut file) = (&self.contents, file);
            contents.seek(SeekFrom::Start(start))?;
            file.seek(SeekFrom::Start(start))?;
            io::copy(&mut contents.take(count), &mut file)?;
            file.sync_all()
        };
        // What lies past the old end goes first: if the disk fills, no old byte has changed.
        if let Err(error) = copy(old_length, length.saturating_sub(old_length)) {
            file.set_len(old_length)?;
            return Err(error);
        }
        copy(0, old_length)?;
        file.set_len(length)?;
        file.sync_all()
    }
}

fn open_to_write(path: &Path) -> io::Result<File> {
    File::options().write(true).open(path)
}

fn folder(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

/// A file in `folder` that has no name. On Linux, most file systems can give it one later.
fn unnamed(folder: &Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{Mode, OFlags, open};
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        if let Ok(file) = open(folder, flags, Mode::from(0o666)) {
            return Ok(file.into());
        }
    }
    tempfile::tempfile_in(folder)
}

/// Gives an unnamed file a name that is free.
fn link(file: &File, name: &Path) -> io::Result<()> {
    cfg_select! {
        target_os = "linux" => {
            use rustix::fs::{AtFlags, CWD, linkat};
            let open = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
            Ok(linkat(CWD, open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        }
        _ => {
            let _ = (file, name);
            Err(ErrorKind::Unsupported.into())
        }
    }
}

/// Gives `new` as much of the old file's identity as it may have, and says whether that is all.
fn inherit(new: &File, old: &Metadata) -> io::Result<bool> {
    let is_alike = cfg_select! {
        unix => {{
            use std::os::unix::fs::{MetadataExt, fchown};
            let group = fchown(new, None, Some(old.gid()));
            let owner = fchown(new, Some(old.uid()), None);
            group.and(owner).is_ok() && old.nlink() == 1
        }}
        _ => true,
    };
    new.set_permissions(old.permissions())?;
    Ok(is_alike)
}

/// Whether only a file's owner may replace it here.
fn is_sticky(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|_folder| {
        cfg_select! {
            unix => std::os::unix::fs::MetadataExt::mode(&_folder) & 0o1000 != 0,
            _ => false,
        }
    })
}
