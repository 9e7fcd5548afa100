//! Finding programs, and telling their versions apart without running them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The executable files that `name` can mean, in the order of `PATH`.
pub(crate) fn programs_named(name: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let candidates: Vec<PathBuf> = if name.contains('/') {
        vec![name.into()]
    } else {
        let path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        env::split_paths(&path)
            .filter(|folder| !folder.as_os_str().is_empty())
            .map(|folder| folder.join(name))
            .collect()
    };
    let is_executable = |file: fs::Metadata| file.is_file() && file.mode() & 0o111 != 0;
    (candidates.into_iter()).filter(move |path| fs::metadata(path).is_ok_and(is_executable))
}

/// What tells one version of a program from another.
pub(crate) fn stamp(program: &Path) -> Option<String> {
    let file = fs::metadata(program).ok()?;
    let stamp = (program, file.len(), file.mtime(), file.mtime_nsec());
    Some(format!("{stamp:?}"))
}
