//! Where a format is written to: a standard stream or a file.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use kernroof_toolchain::write_atomically;

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Stdout,
    Stderr,
    /// Absolute, since a benchmark may change the working directory.
    File(PathBuf),
}

impl Destination {
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "stdout" | "-" | "/dev/stdout" => Self::Stdout,
            "stderr" | "/dev/stderr" => Self::Stderr,
            _ => Self::File(std::path::absolute(name).unwrap_or_else(|_| name.into())),
        }
    }

    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Stdout | Self::Stderr => None,
        }
    }

    /// Whether a second write takes the place of the first, as it does not in a stream or a pipe.
    pub(super) fn is_replaceable(&self) -> bool {
        let is_special = |found: fs::Metadata| !found.is_file() && !found.is_dir();
        (self.path()).is_some_and(|path| !fs::metadata(path).is_ok_and(is_special))
    }

    /// Whether whoever reads standard error sees this too, as on a terminal.
    pub(super) fn is_seen_with_errors(&self) -> bool {
        fn identity(stream: impl AsFd) -> Option<(u64, u64)> {
            let file = File::from(stream.as_fd().try_clone_to_owned().ok()?);
            file.metadata().ok().map(|found| (found.dev(), found.ino()))
        }
        match self {
            Self::Stdout => identity(io::stdout()) == identity(io::stderr()),
            Self::Stderr => true,
            Self::File(_) => false,
        }
    }

    /// Replaces a file, or adds to a stream. A reader that has gone, as `head` does, is no error.
    pub(super) fn write(&self, bytes: impl AsRef<[u8]>) -> Result<(), Error> {
        let bytes = bytes.as_ref();
        let send = |stream: &mut dyn Write| stream.write_all(bytes).and_then(|()| stream.flush());
        let (path, written) = match self {
            Self::Stdout => (Path::new("stdout"), send(&mut io::stdout())),
            Self::Stderr => (Path::new("stderr"), send(&mut io::stderr())),
            Self::File(path) => {
                let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
                (&**path, folder.and_then(|()| write_atomically(path, bytes)))
            }
        };
        match written {
            Err(reason) if reason.kind() != ErrorKind::BrokenPipe => Err(Error::Write {
                path: path.into(),
                reason,
            }),
            _ => Ok(()),
        }
    }
}
