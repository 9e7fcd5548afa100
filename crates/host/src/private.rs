//! Files and folders that no other user can have written, and that may therefore hold code.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::libc;

/// The number of the user that this process acts for.
pub fn user() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// Opens a regular file for reading, if it is private.
pub fn open(path: &Path) -> Option<File> {
    // Without O_NONBLOCK, a pipe in the file's place would block the open.
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let file = File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()?;
    let found = file.metadata().ok()?;
    (found.is_file() && is_private(&found)).then_some(file)
}

/// Makes a folder with its parents, unless it is there.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Refuses a folder that is not private.
pub fn check_folder(folder: &Path) -> io::Result<()> {
    if is_private(&fs::metadata(folder)?) {
        return Ok(());
    }
    let reason = format!("other users can write to {}", folder.display());
    Err(io::Error::new(io::ErrorKind::PermissionDenied, reason))
}

fn is_private(found: &Metadata) -> bool {
    found.uid() == user() && found.mode() & 0o022 == 0
}
