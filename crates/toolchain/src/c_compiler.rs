//! The system's C compiler.
//!
//! A compiler is identified by its files' sizes and times, not by asking it, so a cache hit starts
//! no process and a miss starts the compiler once.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use kernroof_host::{Child, identity, scratch_folder};
use tempfile::TempDir;

use crate::programs::{programs_named, stamp};
use crate::{Cache, Error, Key, Result, SharedLibrary};

/// Compiles `source` for this CPU with the system's compiler, or takes it from the cache, and
/// loads it. The code may call libm. Headers that it includes are not part of the cache key.
pub fn compile_c(source: &str) -> Result<SharedLibrary> {
    CCompiler::find()?.compile(source, &Cache::open())
}

/// The flags, which gcc and clang both take. They follow those in `CC`, and so overrule them.
fn flags() -> Vec<&'static str> {
    // A CC that is set up for another project may be strict, hide symbols or be a C++ driver.
    let mut flags = vec!["-xc", "-std=gnu11", "-w", "-fvisibility=default", "-O3"];
    flags.extend(native_flag());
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

fn native_flag() -> Option<&'static str> {
    match env::consts::ARCH {
        "x86_64" => Some("-march=native"),
        "aarch64" | "powerpc64" => Some("-mcpu=native"),
        _ => None,
    }
}

/// A user's flags between those that they may overrule and those that they may not.
fn around<'a>(flags: &'a [String], last: &[&'a str]) -> Vec<&'a str> {
    let own = flags.iter().map(String::as_str);
    // With link-time optimisation there would be no assembly.
    let own = own.filter(|flag| !flag.starts_with("-flto"));
    let always = ["-w", "-fPIC", "-fvisibility=default"];
    let first = ["-xc", "-std=gnu11"].into_iter().chain(own);
    [&Vec::from_iter(first), &always[..], last].concat()
}

const LIBRARIES: [&str; 2] = ["-lm", "-lgcc"];

/// What the preprocessor has made of a file.
#[derive(Clone, Debug)]
pub struct Preprocessing {
    /// With line markers.
    pub text: String,
    /// What the compiler said, if it stopped before the end.
    pub errors: Option<String>,
}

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
        let named = env::var_os("CC").unwrap_or_default();
        match named.to_string_lossy().trim() {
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
        self.cached(source, &flags(), &LIBRARIES, cache, SharedLibrary::load)
    }

    /// Compiles `source` as [`Self::compile`] does, but for the processor `architecture`, and
    /// drops the code.
    pub fn check_for(&self, architecture: &str, source: &str) -> Result<()> {
        let target = format!("-march={architecture}");
        let mut flags = flags();
        // gcc spells "native" out, and a later architecture would not undo what that turns off.
        flags.retain(|&flag| Some(flag) != native_flag());
        flags.extend([&target, "-mprefer-vector-width=512"]);
        (self.build(source, &flags, &LIBRARIES, &Cache::open())).map(drop)
    }

    /// The flags with which people compile for this CPU: `-O3 -march=native`.
    pub fn native_flags() -> Vec<String> {
        let flags = ["-O3"].into_iter().chain(native_flag());
        flags.map(String::from).collect()
    }

    /// Splits flags as a shell does. `None` if a quote is not closed.
    pub fn split_flags(flags: &str) -> Option<Vec<String>> {
        shlex::split(flags)
    }

    /// Compiles and loads `source` with a user's flags, which alone decide the arithmetic.
    pub fn compile_with(
        &self,
        source: &str,
        flags: &[String],
        cache: &Cache,
    ) -> Result<SharedLibrary> {
        SharedLibrary::load(&self.library(source, flags, cache)?)
    }

    /// The bytes that [`Self::compile_with`] loads.
    pub fn library(&self, source: &str, flags: &[String], cache: &Cache) -> Result<Vec<u8>> {
        // Without start files, -ffast-math cannot change this process's floating-point mode.
        let mut last = vec!["-shared", "-nostartfiles"];
        if flags.iter().any(|flag| flag.contains("openmp")) {
            // OpenMP's threads outlive the call, so its library has to stay.
            last.push("-Wl,-z,nodelete");
        }
        let bytes = |image: &[u8]| Ok(image.to_vec());
        self.cached(source, &around(flags, &last), &["-lm"], cache, bytes)
    }

    /// The assembly of what [`Self::compile_with`] runs, with source lines.
    pub fn assembly(&self, source: &str, flags: &[String], cache: &Cache) -> Result<String> {
        let text = |bytes: &[u8]| Ok(String::from_utf8_lossy(bytes).into_owned());
        let flags = Vec::from_iter(flags.iter().filter(|flag| *flag != "-masm=intel").cloned());
        self.cached(source, &around(&flags, &["-g1", "-S"]), &[], cache, text)
    }

    /// The bytes of a program, linked with `libraries`.
    pub fn program(
        &self,
        source: &str,
        flags: &[String],
        libraries: &[String],
        cache: &Cache,
    ) -> Result<Vec<u8>> {
        let libraries = Vec::from_iter(libraries.iter().map(String::as_str).chain(["-lm"]));
        self.build(source, &around(flags, &[]), &libraries, cache)
    }

    /// Preprocesses the first of `files`, which are names and texts, in a folder that has them all.
    /// Macros can expand without end, so the compiler is stopped after `most_bytes`, 4 GiB of memory
    /// or a minute of work.
    pub fn preprocess(
        &self,
        files: &[(String, String)],
        flags: &[String],
        most_bytes: usize,
    ) -> Result<Preprocessing> {
        let no_space = |error: io::Error| Error::NoScratchSpace {
            reason: error.to_string(),
        };
        let folder = scratch_with("", &env::temp_dir())
            .or_else(|_| scratch_with("", Cache::open().scratch_folder()?))
            .map_err(no_space)?;
        let path = |name: &str| folder.path().join(name);
        (files
            .iter()
            .try_for_each(|(name, text)| fs::write(path(name), text)))
        .map_err(no_space)?;
        let blocks = most_bytes.div_ceil(512);
        let script = format!(
            r#"{{ ulimit -c 0; ulimit -t 60; ulimit -v 4194304; ulimit -f {blocks}; }} 2>&-; exec "$@" >"$0""#
        );
        let mut child = Child::new("/bin/sh");
        (child.command.args(["-c", &script]).arg(path("output")))
            .arg(&self.program)
            .args(&self.arguments)
            .args(["-E", "-xc", "-std=gnu11", "-w", "-Wfatal-errors"])
            .args(flags)
            .args(files.first().map(|(name, _)| path(name)))
            .env("TMPDIR", folder.path())
            .env("LC_ALL", "C");
        let done = (child.output()).map_err(|error| self.unusable(error.to_string()))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Preprocessing {
            text: text(&fs::read(path("output")).map_err(no_space)?),
            errors: (!done.status.success()).then(|| text(&done.stderr)),
        })
    }

    /// What `read` makes of the compiler's output, from the cache if that is good.
    fn cached<T>(
        &self,
        source: &str,
        flags: &[&str],
        libraries: &[&str],
        cache: &Cache,
        read: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<T> {
        let key = self.key(source, &[flags, libraries].concat());
        cache.get_or_make(key, || self.build(source, flags, libraries, cache), read)
    }

    fn key(&self, source: &str, arguments: &[&str]) -> Option<Key> {
        let key = Key::new("shared library 1").with(identity()?);
        let key = key.with(source).with(&self.command);
        let mut key = arguments.iter().fold(key, Key::with);
        // A wrapper runs a program that a later word names, or the next of its own name on the
        // path, so all of those count.
        let own_name = self.program.file_name()?.to_string_lossy();
        let arguments = self.arguments.iter().map(String::as_str);
        let names = arguments.chain([&*own_name]);
        for program in names.flat_map(programs_named).chain([self.program.clone()]) {
            key = key.with(stamp(&program)?);
        }
        Some(key)
    }

    fn build(
        &self,
        source: &str,
        flags: &[&str],
        libraries: &[&str],
        cache: &Cache,
    ) -> Result<Vec<u8>> {
        let folder = scratch_with(source, &env::temp_dir())
            .or_else(|_| scratch_with(source, cache.scratch_folder()?))
            .map_err(|error| Error::NoScratchSpace {
                reason: error.to_string(),
            })?;
        let [input, output] = [SOURCE_FILE, "kernel.so"].map(|name| folder.path().join(name));
        let arguments = (flags.iter().map(OsString::from))
            .chain([input.into(), "-o".into(), output.clone().into()])
            .chain(libraries.iter().map(OsString::from));
        self.run(arguments, Some(folder.path()))?;
        fs::read(output).map_err(|_| self.unusable("it wrote no output".into()))
    }

    /// Runs the compiler and returns its standard output.
    fn run(
        &self,
        arguments: impl IntoIterator<Item = OsString>,
        scratch: Option<&Path>,
    ) -> Result<String> {
        let mut child = Child::new(&self.program);
        (child.command.args(&self.arguments).args(arguments))
            .envs(scratch.map(|folder| ("TMPDIR", folder)));
        let output = (child.output()).map_err(|error| self.unusable(error.to_string()))?;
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
    let folder = scratch_folder(parent)?;
    fs::write(folder.path().join(SOURCE_FILE), source)?;
    Ok(folder)
}
