//! The system's C compiler.
//!
//! A compiler is identified by its files' sizes and times, not by asking it, so a cache hit starts
//! no process and a miss starts the compiler once. No shell is involved.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use tempfile::TempDir;

use crate::{Cache, Error, Key, Result, SharedLibrary, host};

/// Compiles `source` for this CPU with the system's compiler, or takes it from the cache, and
/// loads it. The code may call libm. Headers that it includes are not part of the cache key.
pub fn compile_c(source: &str) -> Result<SharedLibrary> {
    CCompiler::find()?.compile(source, &Cache::open())
}

/// The flags, which gcc and clang both take. They follow those in `CC`, and so overrule them.
fn flags() -> Vec<&'static str> {
    // A CC that is set up for another project may be strict, hide symbols or be a C++ driver.
    let mut flags = vec!["-xc", "-std=gnu11", "-w", "-fvisibility=default", "-O3"];
    if cfg!(target_arch = "x86_64") {
        flags.push("-march=native");
    } else if cfg!(any(target_arch = "aarch64", target_arch = "powerpc64")) {
        flags.push("-mcpu=native");
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        flags.push("-mprefer-vector-width=512");
    }
    // -fno-fast-math resets the three after it, so it comes first.
    flags.extend(["-fno-fast-math", "-ffp-contract=off"]);
    flags.extend(["-fno-math-errno", "-fno-trapping-math"]);
    // Maths functions stay calls: the compiler would evaluate or rewrite some with other last bits.
    flags.push("-fno-builtin");
    flags.extend(["-fwrapv", "-fno-strict-aliasing", "-fno-stack-protector"]);
    flags.extend(["-fPIC", "-shared", "-pipe"]);
    // The start files include the one that turns on flush-to-zero when a library is loaded.
    // Leaving them and libc out also saves link time; libc is in the process anyway.
    flags.push("-nostdlib");
    flags
}

const LIBRARIES: [&str; 2] = ["-lm", "-lgcc"];

/// The command that compiles C.
#[derive(Clone, Debug)]
pub struct CCompiler {
    command: String,
    program: PathBuf,
    arguments: Vec<String>,
}

impl CCompiler {
    /// The command in `CC`, or else the first of `cc`, `gcc` and `clang` on the path.
    pub fn find() -> Result<Self> {
        match env::var_os("CC")
            .unwrap_or_default()
            .to_string_lossy()
            .trim()
        {
            "" => (["cc", "gcc", "clang"].into_iter())
                .find_map(|name| Self::from_command(name).ok())
                .ok_or(Error::NoCompiler),
            command => Self::from_command(command),
        }
    }

    /// A program with arguments, such as `ccache gcc`, quoted as for a shell.
    pub fn from_command(command: &str) -> Result<Self> {
        let bad = |reason: &str| Error::BadCompiler {
            command: command.into(),
            reason: reason.into(),
        };
        let words = match programs_named(command).next() {
            // A path with spaces in it, unquoted.
            Some(_) => vec![command.to_owned()],
            None => shlex::split(command).ok_or_else(|| bad("a quote is not closed"))?,
        };
        let (name, arguments) = words.split_first().ok_or_else(|| bad("it is empty"))?;
        let program = programs_named(name).next();
        Ok(Self {
            command: command.into(),
            program: program.ok_or_else(|| bad("there is no such program"))?,
            arguments: arguments.to_vec(),
        })
    }

    /// The command as it was given.
    pub fn command(&self) -> &str {
        &self.command
    }

    /// The first line that the compiler prints for `--version`.
    pub fn version(&self) -> Result<String> {
        let text = self.run(["--version".into()], None)?;
        Ok(text.lines().next().unwrap_or_default().into())
    }

    /// [`compile_c`] with this compiler and this cache.
    pub fn compile(&self, source: &str, cache: &Cache) -> Result<SharedLibrary> {
        let key = self.key(source);
        let cached = key.and_then(|key| cache.get(&key));
        if let Some(Ok(library)) = cached.map(|image| SharedLibrary::load(&image)) {
            return Ok(library);
        }
        let image = self.build(source, cache)?;
        let library = SharedLibrary::load(&image)?;
        if let Some(key) = key {
            let _ = cache.put(&key, &image);
        }
        Ok(library)
    }

    fn key(&self, source: &str) -> Option<Key> {
        let key = Key::new("shared library 1").with(host::identity()?);
        let key = key.with(source).with(&self.command);
        let mut key = flags().iter().chain(&LIBRARIES).fold(key, Key::with);
        // A wrapper runs a program that a later word names, or the next of its own name on the
        // path, so all of those count.
        let own_name = self.program.file_name()?.to_string_lossy();
        let names = self
            .arguments
            .iter()
            .map(String::as_str)
            .chain([&*own_name]);
        for program in names.flat_map(programs_named).chain([self.program.clone()]) {
            let file = fs::metadata(&program).ok()?;
            let stamp = (&program, file.len(), file.mtime(), file.mtime_nsec());
            key = key.with(format!("{stamp:?}"));
        }
        Some(key)
    }

    pub(crate) fn build(&self, source: &str, cache: &Cache) -> Result<Vec<u8>> {
        let folder = scratch_with(source, &env::temp_dir())
            .or_else(|_| scratch_with(source, cache.scratch_folder()?))
            .map_err(|error| Error::NoScratchSpace {
                reason: error.to_string(),
            })?;
        let [input, output] = [SOURCE_FILE, "kernel.so"].map(|name| folder.path().join(name));
        let arguments = (flags().into_iter().map(OsString::from))
            .chain([input.into(), "-o".into(), output.clone().into()])
            .chain(LIBRARIES.map(OsString::from));
        self.run(arguments, Some(folder.path()))?;
        fs::read(output).map_err(|_| self.unusable("it wrote no library".into()))
    }

    /// Runs the compiler and returns its standard output.
    fn run(
        &self,
        arguments: impl IntoIterator<Item = OsString>,
        scratch: Option<&Path>,
    ) -> Result<String> {
        let output = Command::new(&self.program)
            .args(&self.arguments)
            .args(arguments)
            .envs(scratch.map(|folder| ("TMPDIR", folder)))
            .stdin(Stdio::null())
            .output()
            .map_err(|error| self.unusable(error.to_string()))?;
        if !output.status.success() {
            let log = String::from_utf8_lossy(&output.stderr);
            return Err(Error::Compilation {
                command: self.command.clone(),
                status: output.status.to_string(),
                log: log.trim_end().chars().take(LONGEST_LOG).collect(),
            });
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn unusable(&self, reason: String) -> Error {
        let command = self.command.clone();
        Error::BadCompiler { command, reason }
    }
}

const SOURCE_FILE: &str = "kernel.c";
const LONGEST_LOG: usize = 4000;

fn scratch_with(source: &str, parent: &Path) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new()
        .prefix("kernroof-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(parent)?;
    fs::write(folder.path().join(SOURCE_FILE), source)?;
    Ok(folder)
}

/// The executable files that `name` can mean, in the order of `PATH`.
fn programs_named(name: &str) -> impl Iterator<Item = PathBuf> + use<> {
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
