//! llvm-mca, which simulates a loop of assembly on a model of a processor.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use kernroof_host::{Child, identity};

use crate::programs::{programs_named, stamp};
use crate::{Cache, Error, Key, Result};

/// Distributions put the major version in the name. The tool is as old as LLVM 7.
const VERSIONS: std::ops::RangeInclusive<u32> = 7..=40;

/// An installed llvm-mca.
#[derive(Clone, Debug)]
pub struct Mca {
    program: PathBuf,
    about: String,
}

impl Mca {
    /// The newest on the path that runs.
    pub fn find(cache: &Cache) -> Result<Self> {
        let start = |name: String| {
            let program = programs_named(&name).next()?;
            let about = run(&program, &["--version"], "", cache).ok()?;
            Some(Self { program, about })
        };
        let numbered = VERSIONS
            .rev()
            .find_map(|major| start(format!("llvm-mca-{major}")));
        let major = |mca: &Self| mca.version().split('.').next()?.parse::<u32>().ok();
        let all = numbered.into_iter().chain(start("llvm-mca".into()));
        all.max_by_key(major).ok_or(Error::NoMca)
    }

    /// Its file.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Such as `19.1.7`.
    pub fn version(&self) -> &str {
        self.about("version ").unwrap_or("unknown")
    }

    /// Its name for this computer's processor, if it knows that.
    pub fn host_model(&self) -> Option<&str> {
        (self.about("Host CPU: "))
            .filter(|model| !["(unknown)", "generic", "x86-64"].contains(model))
    }

    fn about(&self, before: &str) -> Option<&str> {
        self.about.split_once(before)?.1.split_whitespace().next()
    }

    /// Its report on `assembly`. A model that it does not know is an error.
    pub fn simulate(
        &self,
        assembly: &str,
        triple: &str,
        model: &str,
        cache: &Cache,
    ) -> Result<String> {
        let [triple, model] = [format!("-mtriple={triple}"), format!("-mcpu={model}")];
        let arguments = [
            &triple,
            &model,
            "-iterations=400",
            "-instruction-info=false",
        ];
        run(&self.program, &arguments, assembly, cache)
    }
}

/// What the program prints. Failures are kept too, since models are tried until one serves.
fn run(program: &Path, arguments: &[&str], input: &str, cache: &Cache) -> Result<String> {
    let failure = |reason: String| Error::Mca {
        command: program.display().to_string(),
        reason,
    };
    let key = stamp(program).zip(identity()).map(|(stamp, host)| {
        let key = Key::new("llvm-mca 1").with(stamp).with(host).with(input);
        arguments.iter().fold(key, Key::with)
    });
    let ask = || start(program, arguments, input).map_err(|error| failure(error.to_string()));
    let entry = cache.get_or_make(key, ask, |entry| {
        Ok(String::from_utf8_lossy(entry).into_owned())
    })?;
    match entry.split_at_checked(1).unwrap_or_default() {
        ("+", report) => Ok(report.into()),
        (_, complaint) => Err(failure(complaint.lines().next().unwrap_or_default().into())),
    }
}

/// `+` and the output, or `-` and the complaint.
fn start(program: &Path, arguments: &[&str], input: &str) -> std::io::Result<Vec<u8>> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    let mut child = Child::new(program);
    child.command.args(arguments).stdin(file);
    let output = child.output()?;
    if output.status.code().is_none() {
        return Err(std::io::Error::other(output.status.to_string()));
    }
    // Some versions go on after an instruction that they cannot read, or a model that they lack.
    let log = String::from_utf8_lossy(&output.stderr);
    let complaint =
        (log.lines()).find(|line| line.contains("error") || line.contains("not a recognized"));
    Ok(match (output.status.success(), complaint) {
        (true, None) => [b"+", &output.stdout[..]].concat(),
        (_, complaint) => format!("-{}", complaint.unwrap_or(&log)).into_bytes(),
    })
}
