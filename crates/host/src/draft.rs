//! Replacing a file so that a reader sees the old contents or the new, never a part.
//!
//! The bytes go to a file in the same folder, which is then renamed. That needs no lock, and is
//! atomic on NFS too. Where the file system allows it, that file has no name until it is complete,
//! so it vanishes with a process that is killed.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::libc;
use nix::unistd::linkat;
use tempfile::{Builder, TempPath};

use crate::scratch::{clear_abandoned, scratch_prefix};

/// A file that is being written. Unless it is put in its place, it leaves nothing behind.
#[derive(Debug)]
pub struct Draft {
    file: File,
    name: Option<TempPath>,
    place: PathBuf,
}

impl Draft {
    /// An empty file that is to become `place`. The umask applies to `mode`.
    pub fn new(place: &Path, mode: u32) -> io::Result<Self> {
        let folder = folder_of(place);
        clear_abandoned(folder);
        let mut options = File::options();
        options.write(true).mode(mode).custom_flags(libc::O_TMPFILE);
        let (file, name) = match options.open(folder) {
            Ok(file) if Path::new(&link_to(&file)).exists() => (file, None),
            _ => {
                let (file, name) = Builder::new()
                    .prefix(&scratch_prefix())
                    .permissions(Permissions::from_mode(mode))
                    .tempfile_in(folder)?
                    .into_parts();
                (file, Some(name))
            }
        };
        let place = place.into();
        Ok(Self { file, name, place })
    }

    /// What to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Replaces what is at its place, and returns the file, which is still open.
    pub fn put_in_place(self) -> io::Result<File> {
        let name = match self.name {
            Some(name) => name,
            None => Builder::new()
                .prefix(&scratch_prefix())
                .make_in(folder_of(&self.place), |name| give_name(&self.file, name))?
                .into_temp_path(),
        };
        name.persist(&self.place)?;
        Ok(self.file)
    }
}

fn folder_of(place: &Path) -> &Path {
    place.parent().unwrap_or(place)
}

fn link_to(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn give_name(file: &File, name: &Path) -> io::Result<()> {
    let (from, follow) = (link_to(file), AtFlags::AT_SYMLINK_FOLLOW);
    Ok(linkat(AT_FDCWD, Path::new(&from), AT_FDCWD, name, follow)?)
}
