//! What the command needs from whoever can run a script.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs, io};

use kernroof_explain::analysis::{Error, Gain, Options};
use kernroof_results::finding::Finding;
use kernroof_timing::OtherProfiler;

use crate::calls::CallLog;
use crate::loops::TimeLoop;
use crate::status::{Outcome, Status};

/// Runs scripts, and analyses the kernel calls that they made.
pub trait ScriptRunner {
    /// What it takes to make a call again, which keeps its arrays alive.
    type Call;

    /// Sets a variable for the script, or removes it afterwards.
    fn export(&mut self, _name: &str, _value: Option<&OsStr>) {}

    /// Forks this process, which has one thread. Returns the child's number, 0 in the child, or `None`.
    fn fork(&mut self) -> Option<u32> {
        None
    }

    /// Runs the script once. Its output is flushed, and any traceback shown, before this returns.
    fn run(&mut self, program: &Program, arguments: &[OsString]) -> (Ending, CallLog<Self::Call>);

    /// Runs a script that defines a benchmark suite, and the suite if the script does not.
    fn run_suite(&mut self, script: &Path, arguments: &[OsString]) -> Ending;

    /// Forks a process that judges `candidate` and saves its `progress`, and returns its number.
    fn start_check(
        &mut self,
        _reference: &Source,
        _candidate: &Source,
        _options: &CheckOptions,
        _progress: &Path,
    ) -> Result<u32, String> {
        Err("there is no Python interpreter".into())
    }

    /// Analyses one of the logged calls.
    fn analyze(&mut self, call: Self::Call, options: &Options) -> Result<Finding, CallError>;

    /// What a program would make of a loop, whose kernels have these `calls` by case and run on so many
    /// CPU threads. `None` if it would refuse the loop.
    fn predict(
        &mut self,
        _time_loop: &TimeLoop,
        _calls: &[&Self::Call],
        _threads: Option<usize>,
        _options: &Options,
    ) -> Result<Option<Gain>, Error> {
        Ok(None)
    }

    /// What is known about other users of CUPTI, now that the script has run.
    fn other_profiler(&self) -> OtherProfiler {
        OtherProfiler::Unknown
    }

    /// Has kernroof compile the kernels that scripts make with pystencils, or says why it cannot.
    fn route_pystencils(&mut self) -> Result<(), String> {
        Err("there is no Python interpreter".into())
    }

    /// The name of each kernel that stayed with pystencils, and the reason.
    fn fallbacks(&mut self) -> Vec<(String, String)> {
        Vec::new()
    }
}

/// What is run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// A file.
    Script(PathBuf),
    /// What `python -m` takes.
    Module(OsString),
}

/// A Python file, and perhaps the name of a function or class in it. It is read from `FILE[:NAME]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The file.
    pub path: PathBuf,
    /// Without one, the file's form decides.
    pub name: Option<String>,
}

impl FromStr for Source {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let named = text.rsplit_once(':').filter(|_| !Path::new(text).exists());
        Ok(Self {
            path: named.map_or(text, |(path, _)| path).into(),
            name: named.map(|(_, name)| name.into()),
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.name.iter().try_for_each(|name| write!(f, ":{name}"))
    }
}

/// The flags of `kernroof check` that a candidate's process needs.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the command's help describes each")]
pub struct CheckOptions {
    pub budget: f64,
    pub threshold: f64,
    pub seed: Option<u32>,
    pub rtol: Option<f64>,
    pub atol: Option<f64>,
    pub device: Option<String>,
    pub dtype: Option<String>,
    pub keeps_signs: bool,
    /// Whether weights that are all one or zero stay so.
    pub keeps_weights: bool,
    pub profiles: bool,
    pub machine: Option<PathBuf>,
}

/// How a script ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It reached its end, or exited with status 0.
    Finished,
    /// It raised an exception, or exited with another status.
    Failed,
    /// Ctrl-C stopped it.
    Interrupted,
    /// SIGTERM did.
    Terminated,
    /// It is not a valid program, or its suite refused the flags.
    Invalid,
}

impl From<Ending> for Status {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Finished => Self::Done,
            Ending::Failed => Self::Failed,
            Ending::Interrupted => Self::Interrupted,
            Ending::Terminated => Self::Terminated,
            Ending::Invalid => Self::Refused,
        }
    }
}

/// Why a logged call has no analysis.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The call cannot be made again, for this reason.
    #[error("its arguments are no longer valid ({0}): leave them intact until the script ends")]
    Stale(String),
    /// The analysis failed.
    #[error(transparent)]
    Analysis(#[from] Error),
}

/// Does not open the script, which may be a pipe that can be read only once.
pub(crate) fn check_script(script: &Path) -> Outcome<()> {
    let reason = match fs::metadata(script) {
        Ok(found) if found.is_dir() => io::ErrorKind::IsADirectory.into(),
        Ok(_) if script.extension().is_some_and(|end| end == "ipynb") => {
            let fix =
                "convert it with jupyter nbconvert --to script, or call kernroof.analyze in a cell";
            return Err(format!("{script:?} is a notebook, and not a script: {fix}").into());
        }
        Ok(_) => return Ok(()),
        Err(reason) => reason,
    };
    let fix = "give the path of a Python file, a C file or an executable";
    Err(format!("the script {script:?} cannot be read ({reason}): {fix}").into())
}
