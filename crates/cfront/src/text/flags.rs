//! How a file is to be read: by the user's options, and by the project's `compile_commands.json`.
//!
//! That file is data. Its commands are never run, and only flags of known kinds are taken from them.

use std::path::{Path, PathBuf};

use kernroof_toolchain::{CCompiler, read_at_most};
use serde_json::Value;

use crate::limits;

/// What chooses the loops of a C file, and how it is preprocessed.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The function whose loops are taken, in place of the one that computes most.
    pub function: Option<String>,
    /// The line of the one loop that is taken.
    pub line: Option<usize>,
    /// The folders that headers are sought in, as by `-I`.
    pub include: Vec<PathBuf>,
    /// Names of macros that are no sizes, each with its text. They replace a `#define` too.
    pub macros: Vec<(String, String)>,
    /// The command that preprocesses, in place of `CC` or the system's.
    pub compiler: Option<String>,
    /// Of these, preprocessing takes the folders, the macros and the kind of processor.
    pub compiler_flags: Option<String>,
}

/// The `-f` flags that only change how fast code is, each with its `no-` form.
const OF_SPEED: &str = "fast-math unsafe-math-optimizations associative-math reciprocal-math \
    finite-math-only math-errno trapping-math signed-zeros fp-contract cx-limited-range unroll-loops \
    unroll-all-loops tree-vectorize tree-loop-vectorize tree-slp-vectorize vectorize slp-vectorize \
    strict-aliasing wrapv openmp-simd openmp";

#[derive(Debug, Default)]
pub struct Flags {
    pub folders: Vec<PathBuf>,
    /// What `-D`, `-U` and `-include` do, as lines of C.
    pub directives: String,
    /// The names that `-D` defines.
    pub defined: Vec<String>,
    /// The flags that choose a processor and optimisations.
    pub speed: Vec<String>,
    /// The same if they come from the project's build, and optimise.
    pub recorded: Option<String>,
    /// Says what was taken from there.
    pub note: Option<String>,
}

impl Flags {
    pub fn new(file: &Path, options: &Options) -> Self {
        let mut flags = Self {
            folders: options.include.clone(),
            ..Self::default()
        };
        if let Some(entry) = Entry::of(file) {
            flags.take(&entry.words, &entry.folder);
            let level = flags.speed.iter().rfind(|flag| flag.starts_with("-O"));
            let optimises = level.is_some_and(|level| level != "-O0" && level != "-Og");
            let counts = optimises && options.compiler_flags.is_none();
            flags.recorded = counts.then(|| flags.speed.join(" "));
            let more = (flags.recorded.as_ref()).map(|speed| format!(", and the flags {speed},"));
            let (more, database) = (more.unwrap_or_default(), entry.database.display());
            flags.note = Some(format!(
                "Took the folders and macros{more} that {database} has for this file."
            ));
        }
        if flags.recorded.is_none() {
            flags.speed.clear();
        }
        match options.compiler_flags.as_deref() {
            Some(own) => flags.take(
                &CCompiler::split_flags(own).unwrap_or_default(),
                "".as_ref(),
            ),
            None if flags.recorded.is_none() => flags.speed = CCompiler::native_flags(),
            None => {}
        }
        flags
    }

    /// Paths start from `folder`.
    fn take(&mut self, words: &[String], folder: &Path) {
        const WITH_VALUES: [&str; 9] = [
            "-I",
            "-isystem",
            "-iquote",
            "-idirafter",
            "-D",
            "-U",
            "-include",
            "-Xclang",
            "-mllvm",
        ];
        let mut words = words.iter().map(|word| word.replace(['\n', '\r'], " "));
        while let Some(word) = words.next() {
            let Some(flag) = WITH_VALUES.into_iter().find(|flag| word.starts_with(flag)) else {
                self.speed.extend(is_of_speed(&word).then_some(word));
                continue;
            };
            let value = match &word[flag.len()..] {
                "" => words.next().unwrap_or_default(),
                attached => attached.to_owned(),
            };
            match flag {
                "-D" => {
                    let (name, text) = value.split_once('=').unwrap_or((&value, "1"));
                    self.directives += &format!("#define {name} {text}\n");
                    self.defined.push(name.to_owned());
                }
                "-U" => self.directives += &format!("#undef {value}\n"),
                "-include" if word == flag => {
                    let own = folder.join(&value).canonicalize();
                    let path = own.unwrap_or_else(|_| value.into());
                    self.directives += &format!("#include \"{}\"\n", path.display());
                }
                "-include" | "-Xclang" | "-mllvm" => {}
                _ => self.folders.push(folder.join(value)),
            }
        }
    }
}

fn is_of_speed(flag: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-=+._".contains(letter);
    let kind = flag.split('=').next().unwrap_or(flag);
    let is_known = match kind.strip_prefix("-fno-").or(kind.strip_prefix("-f")) {
        Some("openmp") => kind == flag,
        Some(name) => OF_SPEED.split_whitespace().any(|known| known == name),
        None => flag.starts_with("-O") || (flag.starts_with("-m") && !flag.ends_with("32")),
    };
    is_known && flag.chars().all(is_plain)
}

/// How a project's build compiles a file.
struct Entry {
    database: PathBuf,
    folder: PathBuf,
    words: Vec<String>,
}

impl Entry {
    /// From the nearest database that has the file: beside or above it, or in a build folder there.
    fn of(file: &Path) -> Option<Self> {
        let file = file.canonicalize().ok()?;
        let with_builds = |folder: &Path| {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let builds = entries.filter(|own| own.file_name().to_string_lossy().contains("build"));
            let mut folders = Vec::from_iter(builds.map(|build| build.path()));
            folders.push(folder.to_owned());
            folders.sort();
            folders
        };
        let mut folders = file.ancestors().skip(1).flat_map(with_builds);
        folders.find_map(|folder| Self::in_folder(&folder, &file))
    }

    fn in_folder(beside: &Path, file: &Path) -> Option<Self> {
        let database = Some(beside.join("compile_commands.json")).filter(|path| path.is_file())?;
        let bytes = read_at_most(&database, limits::DATABASE_BYTES).ok()?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let entries: Vec<Value> = serde_json::from_str(&text).ok()?;
        entries.iter().find_map(|entry| {
            let folder = beside.join(entry["directory"].as_str()?);
            let own = folder.join(entry["file"].as_str()?);
            if own.file_name() != file.file_name() || own.canonicalize().ok()? != file {
                return None;
            }
            let words = match entry["command"].as_str() {
                Some(command) => CCompiler::split_flags(command)?,
                None => serde_json::from_value(entry["arguments"].clone()).ok()?,
            };
            Some(Self {
                database: database.clone(),
                folder,
                words,
            })
        })
    }
}
