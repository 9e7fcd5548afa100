//! `kernroof check`: is this kernel right, how much faster is it, and what is left?
//!
//! Each candidate is judged in a fork of its own, which leaves its [`Progress`] in a file. So whatever it does
//! to its process or to the GPU's context is a verdict, and the next one starts afresh.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use clap::Args;
use kernroof_compare::DEFAULT_THRESHOLD;
use kernroof_compare::check::{Progress, Turns};
use kernroof_host::{Files, scratch_folder, wait_at_most};
use kernroof_report::{kinds, text};
use kernroof_results::Document;
use kernroof_results::check::{Checked, Checks, Fault, FaultKind};
use kernroof_results::finding::Warning;

use crate::compare::percent;
use crate::console::Console;
use crate::outputs::Outputs;
use crate::script::{CheckOptions, ScriptRunner, Source};
use crate::status::{Outcome, Status};

const EXAMPLES: &str = "\
The reference defines get_inputs(), and a function or KernelBench's Model. A candidate defines a function or
ModelNew. FILE.py:NAME chooses among several. Candidates run with your rights: this is no sandbox.

Examples:
  kernroof check softmax.py softmax_triton.py
  kernroof check 19_ReLU.py attempts/*.py --json - --timeout 120
  kernroof check kernels.py:plain kernels.py:fused

Exit status: 0 each candidate is the same or faster, 1 one is wrong, invalid or slower,
2 the reference cannot serve.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Flags {
    /// What is right
    #[arg(value_name = "REFERENCE.py")]
    reference: Source,

    /// What is judged
    #[arg(value_name = "CANDIDATE.py", required = true)]
    candidates: Vec<Source>,

    /// The time for each candidate, with loading and compiling. The reference and the profile get as much
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = duration)]
    timeout: Duration,

    /// Start no more rounds of timing after this long
    #[arg(long, value_name = "SECONDS", default_value = "0.6", value_parser = duration)]
    budget: Duration,

    /// The smallest change that is faster or slower [default: 2]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    threshold: Option<f64>,

    /// The seed of the first inputs, to see a mismatch again [default: a random one]
    #[arg(long)]
    seed: Option<u32>,

    /// As for numpy.isclose, in place of the tolerance from the reference's own error
    #[arg(long, value_parser = tolerance)]
    rtol: Option<f64>,

    /// Likewise
    #[arg(long, value_parser = tolerance)]
    atol: Option<f64>,

    /// For a Model: where it and its inputs go [default: cuda, if PyTorch has it]
    #[arg(long)]
    device: Option<String>,

    /// For a Model: the type of its floats
    #[arg(long, value_parser = ["float32", "float16", "bfloat16", "float64"])]
    dtype: Option<String>,

    /// For a Model: do not also try negative values for inputs that are drawn without any
    #[arg(long)]
    keep_signs: bool,

    /// Do not also try other values for weights and inputs that are all one or all zero
    #[arg(long)]
    keep_weights: bool,

    /// Give the verdict alone, without the roof and the causes
    #[arg(long)]
    no_profile: bool,

    /// Take the ceilings from this file of kernroof probe, and do not measure them
    #[arg(long, value_name = "FILE")]
    machine: Option<PathBuf>,

    /// Also write JSON; - prints it in place of the verdicts
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also write a page that needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok();
    (seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
        .ok_or("give a number of seconds, such as 60")
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok();
    (number.filter(|number| (0.0..f64::INFINITY).contains(number)))
        .ok_or("give a number of 0 or more, such as 1e-3")
}

pub(super) fn run(
    flags: &Flags,
    runner: &mut impl ScriptRunner,
    interrupted: &dyn Fn() -> bool,
    console: &mut Console,
) -> Outcome {
    let outputs = flags.outputs()?;
    let shows_verdicts = outputs.leave_room("--html", None)?;
    let scratch = scratch_folder(&std::env::temp_dir())?;
    let options = flags.options();
    let mut checks = Checks {
        reference: flags.reference.to_string(),
        results: Vec::new(),
    };
    for (number, candidate) in flags.candidates.iter().enumerate() {
        let progress = scratch.path().join(number.to_string());
        let child = runner.start_check(&flags.reference, candidate, &options, &progress)?;
        let checked = flags.follow(candidate, child, &progress, interrupted, &mut |lines| {
            if shows_verdicts && !lines.is_empty() {
                console.result(lines);
            }
        })?;
        for warning in &checked.warnings {
            console.warning(format_args!("{candidate}: {warning}"));
        }
        checks.results.push(checked);
        outputs.save_progress(|| Document::Checks(checks.clone()));
    }
    let have_passed = checks.results.iter().all(Checked::passes);
    outputs.save(|| Document::Checks(checks))?;
    Ok(Status::failed_if(!have_passed))
}

impl Flags {
    /// Also refuses inputs that are missing.
    fn outputs(&self) -> Outcome<Outputs> {
        let mut files = Files::default().reading("the machine file", self.machine.as_deref());
        for Source { path, .. } in [&self.reference].into_iter().chain(&self.candidates) {
            if !path.is_file() {
                return Err(format!("{path:?} is no file: give the path of a Python file").into());
            }
            files = files.reading("a kernel", Some(path));
        }
        if let Some(path) = &self.machine {
            kernroof_explain::machine::read(path)?;
        }
        let (json, html) = (self.json.as_deref(), self.html.as_deref());
        Outputs::printable(&mut files, kinds::CHECKS, json, html)
    }

    fn options(&self) -> CheckOptions {
        CheckOptions {
            budget: self.budget.as_secs_f64(),
            threshold: self.threshold.unwrap_or(DEFAULT_THRESHOLD),
            seed: self.seed,
            rtol: self.rtol,
            atol: self.atol,
            device: self.device.clone(),
            dtype: self.dtype.clone(),
            keeps_signs: self.keep_signs,
            keeps_weights: self.keep_weights,
            profiles: !self.no_profile,
            machine: self.machine.as_deref().map(Path::to_owned),
        }
    }

    /// Waits for a candidate's process. It shows the verdict as soon as there is one, since a profile takes longer.
    fn follow(
        &self,
        candidate: &Source,
        child: u32,
        progress: &Path,
        interrupted: &dyn Fn() -> bool,
        show: &mut dyn FnMut(String),
    ) -> Outcome<Checked> {
        let named = |checked| Checked {
            name: candidate.to_string(),
            ..checked
        };
        let (mut is_shown, mut part, mut start) = (false, 0, Instant::now());
        let ending = wait_at_most(child, Duration::MAX, &mut || {
            let stage = Progress::read(progress);
            if stage.part() > part {
                (part, start) = (stage.part(), Instant::now());
            }
            if !is_shown && let Progress::Judged(checked) = stage {
                show(text::verdict(&named(*checked)));
                is_shown = true;
            }
            start.elapsed() >= self.timeout || interrupted()
        })?;
        if interrupted() {
            return Err("interrupted".into());
        }
        let checked = named(self.conclude(progress, ending)?);
        if !is_shown {
            show(text::verdict(&checked));
        }
        show(text::headroom(&checked));
        Ok(checked)
    }

    /// The verdict of a process that left this `progress`, and had this `ending` unless it ran out of time.
    fn conclude(&self, progress: &Path, ending: Option<ExitStatus>) -> Outcome<Checked> {
        let (kind, what) = match ending {
            Some(status) => (FaultKind::Crash, format!("its process ended with {status}")),
            None => {
                let limit = self.timeout.as_secs_f64();
                let what = format!("it was stopped by --timeout after {limit} s");
                (FaultKind::Timeout, what)
            }
        };
        let refusal = |why| format!("the reference {} cannot serve: {why}", self.reference).into();
        let stage = match Progress::read(progress) {
            Progress::Reference => return Err(refusal(what)),
            Progress::Refused(why) => return Err(refusal(why)),
            Progress::Loading => "while it was loaded",
            Progress::Compiling => "in its first call",
            Progress::Running => "after a first call that was right",
            Progress::Judged(mut checked) => {
                let message = format!("it has no roof, since in its profile {what}");
                checked.warnings.push(Warning::new("no_profile", message));
                return Ok(*checked);
            }
            Progress::Done(checked) => return Ok(*checked),
        };
        if !Turns::is_candidates(progress) {
            let text = format!("{what} outside its own calls, in the reference or the check");
            return Ok(Fault::new(FaultKind::Undecided, text).into());
        }
        Ok(Fault::new(kind, format!("{what}, {stage}")).into())
    }
}
