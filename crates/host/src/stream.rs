//! Where a path leads: to a file that can be replaced, or to a stream that can only be added to.
//!
//! `/dev/stdout` is a stream even if the shell has sent it to a file. Opening that file again would
//! write over what it holds, so the process's own descriptor is used.

use std::fs::{self, File};
use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// The paths are absolute and hold no links, since a script may change the working directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// A regular file, or none yet.
    File(PathBuf),
    /// A named pipe or a character device.
    Device(PathBuf),
    Descriptor(RawFd),
}

impl Target {
    pub fn of(path: &Path) -> io::Result<Self> {
        let descriptors = fs::canonicalize("/proc/self/fd").ok();
        let mut path = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            let ends_as_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
            let (Some(folder), Some(name), false) =
                (path.parent(), path.file_name(), ends_as_folder)
            else {
                return Err(io::ErrorKind::IsADirectory.into());
            };
            let folder = folder.canonicalize()?;
            if Some(&folder) == descriptors.as_ref()
                && let Ok(number) = name.to_string_lossy().parse()
            {
                return duplicate(number).map(|_| Self::Descriptor(number));
            }
            match fs::read_link(folder.join(name)) {
                Ok(next) => path = folder.join(next),
                Err(_) => return Self::at(folder.join(name)),
            }
        }
        Err(Errno::ELOOP.into())
    }

    fn at(path: PathBuf) -> io::Result<Self> {
        let found = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::File(path)),
            found => found?,
        };
        let kind = found.file_type();
        if kind.is_file() {
            // As in `--json log >> log`.
            let standard = [libc::STDOUT_FILENO, libc::STDERR_FILENO].map(Self::Descriptor);
            let file = Self::File(path);
            Ok((standard.into_iter().find(|stream| stream.meets(&file))).unwrap_or(file))
        } else if kind.is_fifo() || kind.is_char_device() {
            Ok(Self::Device(path))
        } else if kind.is_dir() {
            Err(io::ErrorKind::IsADirectory.into())
        } else {
            Err(io::Error::other("it is neither a file nor a pipe"))
        }
    }

    pub fn metadata(&self) -> io::Result<fs::Metadata> {
        match self {
            Self::File(path) | Self::Device(path) => fs::metadata(path),
            Self::Descriptor(number) => duplicate(*number)?.metadata(),
        }
    }

    /// Whether both lead to the same file, pipe or terminal.
    pub fn meets(&self, other: &Self) -> bool {
        let identity = |target: &Self| {
            let found = target.metadata().ok()?;
            Some((found.dev(), found.ino()))
        };
        self == other || identity(self).is_some_and(|one| Some(one) == identity(other))
    }

    /// Opens it for adding.
    pub fn open(&self) -> io::Result<File> {
        match self {
            Self::File(path) | Self::Device(path) => File::options().append(true).open(path),
            Self::Descriptor(number) => duplicate(*number),
        }
    }
}

fn duplicate(descriptor: RawFd) -> io::Result<File> {
    // SAFETY: the call takes any number, and refuses one that is not open.
    let copy = Errno::result(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the copy is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(copy) })
}
