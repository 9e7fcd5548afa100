//! Temporary files and folders that say whose they are, so that a later process can clear them away.
//!
//! A name holds its process's number, and where that number counts: in which boot of which computer,
//! and in which container. Of a process elsewhere, only the age of its file is known.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tempfile::{Builder, TempDir};

use crate::private::user;

const PREFIX: &str = ".kernroof-unfinished-";
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// A private folder in `parent`, which is removed when it is dropped.
pub fn scratch_folder(parent: &Path) -> io::Result<TempDir> {
    clear_abandoned(parent);
    Builder::new()
        .prefix(&scratch_prefix())
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent)
}

/// How the name of a temporary file or folder of this process starts.
pub(crate) fn scratch_prefix() -> String {
    prefix_of(std::process::id())
}

pub(crate) fn prefix_of(process: u32) -> String {
    format!("{}{process}-", local_prefix())
}

fn local_prefix() -> String {
    let mut hash = DefaultHasher::new();
    let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
    (boot, fs::read_link("/proc/self/ns/pid").ok()).hash(&mut hash);
    format!("{PREFIX}{:x}-", hash.finish())
}

/// Removes what this user's dead processes have left in `folder`. Only a process's first call for a
/// folder lists it.
pub(crate) fn clear_abandoned(folder: &Path) {
    static CLEARED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    // After a fork the lock may be held for ever, so nobody waits for it.
    if (CLEARED.try_lock()).is_ok_and(|mut cleared| !cleared.insert(folder.into())) {
        return;
    }
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(PREFIX)
            && let Ok(found) = entry.metadata()
            && is_abandoned(&name, &found)
        {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

fn is_abandoned(name: &str, found: &fs::Metadata) -> bool {
    let process =
        (name.strip_prefix(&local_prefix())).and_then(|rest| rest.split_once('-')?.0.parse().ok());
    // No signal is sent. The call only says whether there is such a process.
    let has_ended = |process| kill(Pid::from_raw(process), None) == Err(Errno::ESRCH);
    let age = found.modified().ok().and_then(|time| time.elapsed().ok());
    found.uid() == user() && (process.is_some_and(has_ended) || age > Some(ABANDONED_AFTER))
}
