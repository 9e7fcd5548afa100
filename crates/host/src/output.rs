//! A file or stream that a user has named for results.
//!
//! The usual mistakes are found when it is named, and not after a long run. Nothing is written
//! until there is something to write.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::libc;

use crate::draft::Draft;
use crate::kind::{Contents, Kind};
use crate::stream::Target;

/// A file that cannot take the results. `flag` is how the user has named it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Refusal {
    #[error("{path:?} cannot be written ({reason}): give {flag} another file")]
    Unwritable {
        flag: &'static str,
        path: PathBuf,
        reason: io::Error,
    },

    #[error("{flag} would overwrite {other}: give it another file")]
    Taken { flag: &'static str, other: String },

    #[error(
        "{flag} would overwrite {path:?}, which is not {kind}: give it another file, or delete \
         that one first"
    )]
    Foreign {
        flag: &'static str,
        path: PathBuf,
        kind: &'static str,
    },
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        let kind = match &refusal {
            Refusal::Unwritable { reason, .. } => reason.kind(),
            Refusal::Taken { .. } | Refusal::Foreign { .. } => io::ErrorKind::AlreadyExists,
        };
        Self::new(kind, refusal)
    }
}

/// The files of one run. No output is an input, or another output.
#[derive(Debug, Default)]
pub struct Files {
    /// What each is to the user.
    taken: Vec<(String, Target)>,
    makes_folders: bool,
}

impl Files {
    /// For outputs whose folders are made if they are missing.
    #[must_use]
    pub fn making_folders(mut self) -> Self {
        self.makes_folders = true;
        self
    }

    /// Protects a file that the run reads, such as `the script`.
    #[must_use]
    pub fn reading(mut self, what: &str, path: Option<&Path>) -> Self {
        let target = path.and_then(|path| Target::of(path).ok());
        self.taken
            .extend(target.map(|target| (what.into(), target)));
        self
    }

    /// The output that `flag` names, if it can be written without loss.
    pub fn output(
        &mut self,
        flag: &'static str,
        path: &Path,
        kind: Kind,
    ) -> Result<Output, Refusal> {
        if let Some(folder) = path.parent().filter(|_| self.makes_folders) {
            // A failure shows below.
            let _ = fs::create_dir_all(folder);
        }
        let target = Target::of(path).map_err(|reason| Refusal::Unwritable {
            flag,
            path: path.into(),
            reason,
        })?;
        // A pipe or a terminal can take several outputs, and so can a file that is only added to.
        let clashes = |other: &Target| {
            let is_file = |target: &Target| matches!(target, Target::File(_));
            (is_file(&target) || is_file(other)) && target.meets(other)
        };
        if let Some((other, _)) = self.taken.iter().find(|(_, other)| clashes(other)) {
            let other = other.clone();
            return Err(Refusal::Taken { flag, other });
        }
        self.taken
            .push((format!("the file of {flag}"), target.clone()));
        let output = Output::at(flag, path, target, kind);
        if output.is_replaceable() {
            output.draft()?;
        }
        Ok(output)
    }
}

/// Where one result goes. A file is replaced whole or not at all, even if the machine crashes, and
/// keeps its permissions and the symbolic links to it. A stream is added to.
#[derive(Debug)]
pub struct Output {
    flag: &'static str,
    /// As the user wrote it.
    path: PathBuf,
    target: Target,
    kind: Kind,
    is_written: AtomicBool,
    /// What is being added to. The reader of a named pipe would leave if it were closed.
    open: OnceLock<File>,
}

impl Output {
    fn at(flag: &'static str, path: &Path, target: Target, kind: Kind) -> Self {
        Self {
            flag,
            path: path.into(),
            target,
            kind,
            is_written: AtomicBool::new(false),
            open: OnceLock::new(),
        }
    }

    fn standard(name: &str, descriptor: i32) -> Self {
        let kind = Kind {
            name: "a stream",
            recognises: |_| false,
        };
        Self::at("it", Path::new(name), Target::Descriptor(descriptor), kind)
    }

    /// The process's standard output.
    pub fn standard_output() -> Self {
        Self::standard("stdout", libc::STDOUT_FILENO)
    }

    /// The process's standard error.
    pub fn standard_error() -> Self {
        Self::standard("stderr", libc::STDERR_FILENO)
    }

    /// Whether this is the process's standard output, under any name.
    pub fn is_standard_output(&self) -> bool {
        self.target == Target::Descriptor(libc::STDOUT_FILENO)
    }

    /// Whether whoever reads `other` sees this too, as on a terminal.
    pub fn is_seen_with(&self, other: &Self) -> bool {
        self.target.meets(&other.target)
    }

    /// The absolute path, unless this is a stream.
    pub fn file(&self) -> Option<&Path> {
        match &self.target {
            Target::File(path) => Some(path),
            Target::Device(_) | Target::Descriptor(_) => None,
        }
    }

    /// Whether a second write takes the place of the first. A stream has to get one document.
    pub fn is_replaceable(&self) -> bool {
        self.file().is_some()
    }

    /// Writes a result. A reader that has gone away, as `head` does, is no error.
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> Result<(), Refusal> {
        if self.is_replaceable() {
            return self.replace(bytes.as_ref()).map(drop);
        }
        match self.add(bytes.as_ref()) {
            Err(Refusal::Unwritable { reason, .. })
                if reason.kind() == io::ErrorKind::BrokenPipe =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Writes the account of a run that measured nothing, unless that would replace the results of
    /// an earlier one. Then it returns a warning for the user.
    pub fn write_without_result(&self, bytes: impl AsRef<[u8]>) -> Result<Option<String>, Refusal> {
        let is_filled = self.target.metadata().is_ok_and(|found| found.len() > 0);
        if self.is_replaceable() && is_filled && !self.is_written.load(Ordering::Relaxed) {
            let path = &self.path;
            return Ok(Some(format!(
                "nothing was measured, so {path:?} still holds what an earlier run wrote"
            )));
        }
        self.write(bytes).map(|()| None)
    }

    /// Writes one more part of a result. The first part replaces a file.
    pub fn add(&self, bytes: &[u8]) -> Result<(), Refusal> {
        if let Some(mut file) = self.open.get() {
            return file
                .write_all(bytes)
                .map_err(|error| self.unwritable(error));
        }
        let file = if self.is_replaceable() {
            self.replace(bytes)?
        } else {
            let start = |mut file: File| file.write_all(bytes).map(|()| file);
            (self.target.open().and_then(start)).map_err(|error| self.unwritable(error))?
        };
        // The standard streams stay open anyway, and the program may redirect them.
        if !matches!(self.target, Target::Descriptor(_)) {
            let _ = self.open.set(file);
        }
        Ok(())
    }

    /// Writes a program, which whoever may read it may also run.
    pub fn write_program(&self, image: &[u8]) -> Result<(), Refusal> {
        let file = self.replace(image)?;
        let allow = |found: fs::Metadata| {
            let mode = found.permissions().mode();
            file.set_permissions(PermissionsExt::from_mode(mode | (mode & 0o444) >> 2))
        };
        (file.metadata().and_then(allow)).map_err(|error| self.unwritable(error))
    }

    /// Starts a result that is too large to build in memory. [`Self::finish`] ends it.
    pub fn draft(&self) -> Result<Draft, Refusal> {
        let refuse = |error| self.unwritable(error);
        let path =
            (self.file()).ok_or_else(|| refuse(io::Error::other("it is not a regular file")))?;
        // The file may have appeared since it was named: a script can write anything.
        if path.exists() && !self.is_written.load(Ordering::Relaxed) {
            // Renaming would get round a file's write protection.
            self.target.open().map_err(refuse)?;
            let contents = Contents::of(path).map_err(refuse)?;
            if contents.length() > 0 && !(self.kind.recognises)(&contents) {
                return Err(Refusal::Foreign {
                    flag: self.flag,
                    path: self.path.clone(),
                    kind: self.kind.name,
                });
            }
        }
        let draft = Draft::new(path, 0o666).map_err(refuse)?;
        if let Ok(found) = self.target.metadata() {
            (draft.file().set_permissions(found.permissions())).map_err(refuse)?;
        }
        Ok(draft)
    }

    /// Puts a draft in the file's place, and returns it, still open.
    pub fn finish(&self, draft: Draft) -> Result<File, Refusal> {
        let placed = draft.file().sync_all().and_then(|()| draft.put_in_place());
        let file = placed.map_err(|error| self.unwritable(error))?;
        self.is_written.store(true, Ordering::Relaxed);
        Ok(file)
    }

    fn replace(&self, bytes: &[u8]) -> Result<File, Refusal> {
        let draft = self.draft()?;
        (draft.file().write_all(bytes)).map_err(|error| self.unwritable(error))?;
        self.finish(draft)
    }

    fn unwritable(&self, reason: io::Error) -> Refusal {
        Refusal::Unwritable {
            flag: self.flag,
            path: self.path.clone(),
            reason,
        }
    }
}

/// Each write is an [`Output::add`].
impl Write for &Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
