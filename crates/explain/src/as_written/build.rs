//! The compiler and the flags for a user's loops.

use kernroof_model::cpu::Hierarchy;
use kernroof_toolchain::CCompiler;

use super::Error;

const FAST_MATH: [&str; 3] = ["-ffast-math", "-Ofast", "-ffp-model=fast"];

/// How to compile.
#[derive(Clone, Debug)]
pub struct Build {
    pub(super) compiler: CCompiler,
    flags: Vec<String>,
    are_flags_given: bool,
    /// What the user should be told about the choice.
    pub notes: Vec<String>,
}

impl Build {
    /// The user's `compiler` and `flags` where they are given. Otherwise the first of a machine file's
    /// `listed` compilers that is installed, with its flags; or else the system's, for this CPU.
    pub fn choose(
        compiler: Option<&str>,
        flags: Option<&str>,
        listed: &[(String, String)],
    ) -> Result<Self, Error> {
        let compiler = match compiler {
            Some(command) => named_compiler(command)?,
            None => first_installed(listed).map_or_else(CCompiler::find, Ok)?,
        };
        let mut notes = Vec::new();
        let chosen = match (flags, listed_flags(listed, compiler.command())) {
            (Some(text), _) => split(text)?,
            (None, Some(text)) => {
                let flags = split(text)?.into_iter();
                let (kept, dropped): (_, Vec<_>) = flags.partition(|flag| only_shapes_code(flag));
                if !dropped.is_empty() {
                    notes.push(format!("the machine file's flags {dropped:?} are left out: give them with --compiler-flags"));
                }
                kept
            }
            (None, None) => {
                if !listed.is_empty() {
                    notes.push("none of the machine file's compilers is installed, so the loops are compiled for this CPU: give --compiler-flags".into());
                }
                CCompiler::native_flags()
            }
        };
        Ok(Self {
            compiler,
            flags: chosen,
            are_flags_given: flags.is_some(),
            notes,
        })
    }

    /// The same compiler, made to round every operation as the source has it.
    pub(crate) fn strict(&self) -> Self {
        Self {
            flags: ["-O1", "-ffp-contract=off"].map(String::from).into(),
            are_flags_given: true,
            ..self.clone()
        }
    }

    /// With `more` flags.
    pub(crate) fn with(&self, more: Vec<String>) -> Self {
        Self {
            flags: [self.flags.clone(), more].concat(),
            ..self.clone()
        }
    }

    /// Whether the last of the flags that are `on` or `off` is one of `on`.
    fn switches(&self, on: &[&str], off: &[&str]) -> bool {
        let mut flags = self.flags.iter().map(String::as_str);
        let last = flags.rfind(|flag| on.contains(flag) || off.contains(flag));
        last.is_some_and(|flag| on.contains(&flag))
    }

    pub(crate) fn is_fast_math(&self) -> bool {
        self.switches(&FAST_MATH, &["-fno-fast-math"])
    }

    /// Whether the terms of a sum of floats may come in any order.
    pub(crate) fn may_reorder(&self) -> bool {
        let on = ["-fassociative-math", "-funsafe-math-optimizations"];
        let off = [
            "-fno-associative-math",
            "-fno-unsafe-math-optimizations",
            "-fno-fast-math",
        ];
        self.switches(&[&on[..], &FAST_MATH].concat(), &off)
    }

    pub(crate) fn sets_errno(&self) -> bool {
        !self.is_fast_math() && !self.switches(&["-fno-math-errno"], &["-fmath-errno"])
    }

    /// Those of the usual flags for `machine` that the user's lack.
    pub(crate) fn missing_flags(&self, machine: &Hierarchy) -> Vec<String> {
        let level = self.flags.iter().rfind(|flag| flag.starts_with("-O"));
        let is_highest = level.is_some_and(|level| level == "-O3" || level == "-Ofast");
        let names_cpu = |flag: &String| flag.starts_with("-m") || flag.starts_with("-x");
        let is_here = machine.name == kernroof_host::Topology::detect().name;
        let is_tuned = !is_here || self.flags.iter().any(names_cpu);
        let mut missing = CCompiler::native_flags();
        missing.retain(|flag| {
            self.are_flags_given && !if flag == "-O3" { is_highest } else { is_tuned }
        });
        missing
    }

    /// The command, as a person would type it.
    pub fn command(&self) -> String {
        format!("{} {}", self.compiler.command(), self.flags.join(" "))
            .trim_end()
            .into()
    }

    /// The flags for `text` on so many cores. Its OpenMP pragmas count unless the user says not.
    pub(super) fn flags_for(&self, text: &str, cores: usize) -> Vec<String> {
        // One core needs no OpenMP library, which clang often lacks, and no call through one.
        let mut flags = self.flags.clone();
        flags.retain(|flag| flag != "-fopenmp" && flag != "-qopenmp");
        let was_asked = flags.len() < self.flags.len();
        if cores > 1 && is_parallel(text) {
            flags.push("-fopenmp".into());
        } else if text.contains("#pragma omp") && (was_asked || !self.are_flags_given) {
            flags.push("-fopenmp-simd".into());
        }
        flags
    }

    /// The processor that the flags name, unless it is this one.
    pub(super) fn named_processor(&self) -> Option<&str> {
        let mut flags = self.flags.iter().rev();
        let named =
            flags.find_map(|flag| flag.strip_prefix("-march=").or(flag.strip_prefix("-mcpu=")));
        named.filter(|&name| name != "native")
    }
}

fn split(flags: &str) -> Result<Vec<String>, Error> {
    CCompiler::split_flags(flags).ok_or_else(|| Error::OpenQuote(flags.into()))
}

fn named_compiler(command: &str) -> Result<CCompiler, Error> {
    CCompiler::from_command(command).map_err(|error| match error {
        kernroof_toolchain::Error::BadCompiler { command, reason } => {
            Error::ChosenCompiler { command, reason }
        }
        other => other.into(),
    })
}

/// A machine file is data: it may name a compiler, but not any program.
fn first_installed(listed: &[(String, String)]) -> Option<CCompiler> {
    const KNOWN: [&str; 7] = ["gcc", "clang", "icc", "icx", "cc", "armclang", "nvc"];
    let names = listed.iter().map(|(name, _)| name);
    let mut usable =
        names.filter(|name| KNOWN.contains(&family(name)) && !name.contains(['/', ' ']));
    usable.find_map(|name| CCompiler::from_command(name).ok())
}

/// A machine file's flags for `command`, or else for the compiler that is most like it.
fn listed_flags<'a>(listed: &'a [(String, String)], command: &str) -> Option<&'a str> {
    let like = |wanted| listed.iter().find(|(name, _)| family(name) == wanted);
    let own = listed.iter().find(|(name, _)| name == command);
    let (_, flags) = own.or([family(command), "gcc", "clang"].into_iter().find_map(like))?;
    Some(flags)
}

/// `gcc` for `/usr/bin/gcc-12`.
fn family(command: &str) -> &str {
    let name = command.rsplit('/').next().unwrap_or(command);
    name.trim_end_matches(|last: char| last.is_ascii_digit() || "-.".contains(last))
}

/// Whether a flag is of a kind that cannot make the compiler run, read or write anything else.
fn only_shapes_code(flag: &str) -> bool {
    let kinds = [
        "-O", "-m", "-f", "-D", "-x", "-q", "-std=", "-lm", "-nolib", "-Kfast",
    ];
    let others = [
        "plugin", "dump", "profile", "-mllvm", "module", "use-ld", "opt-info", "record", "save",
    ];
    kinds.iter().any(|kind| flag.starts_with(kind))
        && !flag.contains('/')
        && !others.iter().any(|word| flag.contains(word))
}

/// Whether the loops share their work among threads. `text` is kernroof's, with one spelling of that.
pub(crate) fn is_parallel(text: &str) -> bool {
    text.contains("#pragma omp parallel")
}
