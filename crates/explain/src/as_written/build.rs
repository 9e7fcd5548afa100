//! The compiler and the flags for a user's loops.

use kernroof_cfront::Loops;
use kernroof_toolchain::{CCompiler, Cache};

use super::Error;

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
        // A machine file is data: it may name a compiler, but not any program.
        let is_compiler = |name: &str| {
            ["gcc", "clang", "icc", "icx", "cc", "armclang", "nvc"].contains(&family(name))
        };
        let mut usable = listed
            .iter()
            .filter(|it| is_compiler(&it.0) && !it.0.contains(['/', ' ']));
        let installed = usable.find_map(|it| CCompiler::from_command(&it.0).ok());
        let chosen = match (compiler, installed) {
            (Some(command), _) => {
                CCompiler::from_command(command).map_err(|error| match error {
                    kernroof_toolchain::Error::BadCompiler { command, reason } => {
                        Error::ChosenCompiler { command, reason }
                    }
                    other => other.into(),
                })?
            }
            (None, Some(installed)) => installed,
            (None, None) => CCompiler::find()?,
        };
        let like = |name: &str| listed.iter().find(|it| family(&it.0) == name);
        let own = listed
            .iter()
            .find(|it| it.0 == chosen.command())
            .or(like(family(chosen.command())));
        let split =
            |text: &str| CCompiler::split_flags(text).ok_or_else(|| Error::OpenQuote(text.into()));
        let mut notes = Vec::new();
        let chosen_flags = match (flags, own.or(like("gcc")).or(like("clang"))) {
            (Some(text), _) => split(text)?,
            (None, Some((_, text))) => {
                let (kept, dropped): (Vec<_>, Vec<_>) = split(text)?
                    .into_iter()
                    .partition(|it| only_shapes_code(it));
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
            compiler: chosen,
            flags: chosen_flags,
            are_flags_given: flags.is_some(),
            notes,
        })
    }

    /// Refuses a `-D` among the user's `flags` that would have changed the loops.
    pub fn check_macros(flags: Option<&str>, loops: &Loops) -> Result<(), Error> {
        let flags = flags.unwrap_or_default().replace("-D ", "-D");
        let definitions = flags
            .split_whitespace()
            .filter_map(|flag| flag.strip_prefix("-D"));
        let mut names = definitions.filter_map(|definition| definition.split('=').next());
        let late = names.find(|name| !name.starts_with('_') && loops.may_depend_on(name));
        late.map_or(Ok(()), |name| Err(Error::LateMacro(name.into())))
    }

    /// The same compiler, made to round every operation as the source has it.
    pub(crate) fn strict(&self) -> Self {
        Self {
            flags: ["-O1", "-ffp-contract=off"].map(String::from).into(),
            are_flags_given: true,
            ..self.clone()
        }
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
        let is_threads = |it: &str| ["-fopenmp", "-qopenmp"].contains(&it);
        let mut flags = Vec::from_iter(self.flags.iter().filter(|it| !is_threads(it)).cloned());
        let was_asked = flags.len() < self.flags.len();
        if cores > 1 && is_parallel(text) {
            flags.push("-fopenmp".into());
        } else if directives(text).next().is_some() && (was_asked || !self.are_flags_given) {
            flags.push("-fopenmp-simd".into());
        }
        flags
    }

    /// The processor that the flags name, unless it is this one.
    pub(super) fn named_processor(&self) -> Option<&str> {
        let mut named = (self.flags.iter().rev())
            .filter_map(|it| it.strip_prefix("-march=").or(it.strip_prefix("-mcpu=")));
        named.next().filter(|&it| it != "native")
    }

    /// Refuses flags that let the compiler use instructions which this processor lacks.
    pub(super) fn check_runs_here(&self) -> Result<(), Error> {
        const FEATURES: [&str; 16] = [
            "SSE4_2",
            "SSE4A",
            "AVX",
            "AVX2",
            "FMA",
            "FMA4",
            "XOP",
            "BMI2",
            "AVX512F",
            "AVX512VL",
            "AVX512DQ",
            "AVX512BW",
            "AVX512VBMI",
            "AVX512ER",
            "AVX512FP16",
            "APX_F",
        ];
        if self.flags == CCompiler::native_flags() {
            return Ok(());
        }
        let macros = FEATURES
            .iter()
            .map(|it| format!("__{it}__"))
            .chain(["__ARM_FEATURE_SVE".into(), "__aarch64__".into()]);
        let test =
            String::from_iter(macros.map(|it| format!("#ifdef {it}\nint has{it} = 1;\n#endif\n")));
        let cache = Cache::open();
        let wanted = self.compiler.assembly(&test, &self.flags, &cache)?;
        let present = CCompiler::find()?.assembly(&test, &CCompiler::native_flags(), &cache)?;
        let mut labels = wanted
            .lines()
            .filter_map(|it| it.strip_suffix(':'))
            .filter(|it| it.starts_with("has"));
        match labels.find(|it| !present.contains(&format!("{it}:"))) {
            Some(label) => Err(Error::OtherProcessor {
                flag: format!("{} ({})", label[3..].trim_matches('_'), self.command()),
            }),
            None => Ok(()),
        }
    }
}

/// `gcc` for `/usr/bin/gcc-12`.
fn family(command: &str) -> &str {
    let name = command.rsplit('/').next().unwrap_or(command);
    name.trim_end_matches(|it: char| it.is_ascii_digit() || "-.".contains(it))
}

/// Whether a flag is of a kind that cannot make the compiler run, read or write anything else.
fn only_shapes_code(flag: &str) -> bool {
    let kinds = [
        "-O", "-m", "-f", "-D", "-x", "-q", "-std=", "-lm", "-nolib", "-Kfast",
    ];
    let others = [
        "plugin", "dump", "profile", "-mllvm", "module", "use-ld", "opt-info", "record", "save",
    ];
    kinds.iter().any(|it| flag.starts_with(it))
        && !flag.contains('/')
        && !others.iter().any(|it| flag.contains(it))
}

/// The words after each `#pragma omp`.
fn directives(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| {
        let rest = line
            .trim_start()
            .strip_prefix('#')?
            .trim_start()
            .strip_prefix("pragma")?;
        rest.trim_start().strip_prefix("omp")
    })
}

/// Whether the loops share their work among threads.
pub(crate) fn is_parallel(text: &str) -> bool {
    directives(text).any(|it| it.contains("parallel"))
}
