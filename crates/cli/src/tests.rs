//! The command's decisions, with a runner whose analyses are made up.

use std::path::Path;
use std::sync::Arc;

use kernroof_explain::analysis::{Error, Options as AnalysisOptions};
use kernroof_ir::Kernel;
use kernroof_results::finding::{Check, Finding, Stencil, Subject, Warning};
use kernroof_runtime::{Arguments, Executable, Place};

use super::*;

type Analysed = Result<Finding, Error>;

struct Scripted(Ending, Vec<Analysed>);

impl ScriptRunner for Scripted {
    type Call = Analysed;

    fn run(&mut self, _: &Program, _: &[OsString]) -> (Ending, CallLog<Analysed>) {
        let arguments = Arguments {
            layouts: vec![],
            scalars: vec![],
            place: Place::Host,
        };
        let mut log = CallLog::default();
        for (number, outcome) in self.1.drain(..).enumerate() {
            let kernel = Kernel {
                name: format!("kernel{number}"),
                arrays: vec![],
                scalars: vec![],
                nests: vec![],
            };
            let executable = Arc::new(Executable::new(kernel, Default::default()));
            log.record(&executable, &arguments, None, || outcome);
        }
        (self.0, log)
    }

    fn run_suite(&mut self, _: &Path, _: &[OsString]) -> Ending {
        self.0
    }

    fn analyze(&mut self, call: Analysed, _: &AnalysisOptions) -> Result<Finding, CallError> {
        Ok(call?)
    }
}

struct Run {
    status: Status,
    results: String,
    messages: String,
    saved: usize,
}

fn analyze(ending: Ending, outcomes: Vec<Analysed>) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let [script, json] = ["script.py", "out.json"].map(|name| folder.path().join(name));
    std::fs::write(&script, "").unwrap();
    let arguments = [
        "analyze".into(),
        script.into(),
        "--json".into(),
        json.clone().into(),
    ];
    let (mut results, mut messages) = (Vec::new(), Vec::new());
    let mut console = Console::new(&mut results, &mut messages);
    let mut runner = Scripted(ending, outcomes);
    let scripts = |job: ScriptJob, interrupted: &dyn Fn() -> bool, console: &mut Console| {
        job.run(&mut runner, interrupted, console)
    };
    let status = dispatch(arguments, &|| false, scripts, &mut console);
    let document: serde_json::Value =
        serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    Run {
        status,
        results: String::from_utf8(results).unwrap(),
        messages: String::from_utf8(messages).unwrap(),
        saved: document["results"].as_array().unwrap().len(),
    }
}

fn finding(check: Check, warnings: &[&str]) -> Finding {
    let check = Some(check);
    Finding {
        subject: Subject::Stencil(Stencil {
            check,
            ..Stencil::default()
        }),
        warnings: warnings.iter().map(|text| Warning::new("", text)).collect(),
        ..Finding::default()
    }
}

fn sound() -> Analysed {
    Ok(finding(Check::Identical, &[]))
}

#[test]
fn a_wrong_result_fails_the_command_and_the_rest_is_still_reported() {
    let wrong = finding(Check::Different, &["dst[3] is 1, not 2"]);
    let run = analyze(Ending::Finished, vec![Ok(wrong), sound()]);
    assert_eq!((run.status, run.saved), (Status::Failed, 2));
    assert!(run.results.contains("WRONG RESULT") && run.results.contains("result checked"));
    assert!(run.messages.contains("dst[3] is 1, not 2"));
}

#[test]
fn a_warning_goes_to_standard_error_and_is_no_failure() {
    let run = analyze(
        Ending::Finished,
        vec![Ok(finding(
            Check::Identical,
            &["the kernel is 2.00× as fast"],
        ))],
    );
    assert_eq!(run.status, Status::Done);
    assert!(
        run.messages
            .starts_with("warning: kernel0: the kernel is 2.00×")
    );
    assert!(!run.results.contains("warning"));
}

#[test]
fn a_failed_analysis_does_not_stop_the_next() {
    let error = Error::Runtime(kernroof_runtime::Error::OutOfMemory { bytes: 8 });
    let run = analyze(Ending::Finished, vec![Err(error), sound()]);
    assert_eq!((run.status, run.saved), (Status::Failed, 1));
    assert!(
        run.messages
            .starts_with("error: kernel0 could not be analysed")
    );
}

#[test]
fn an_interrupt_keeps_what_was_finished_and_skips_the_rest() {
    let run = analyze(
        Ending::Finished,
        vec![sound(), Err(Error::Interrupted), sound()],
    );
    assert_eq!((run.status, run.saved), (Status::Interrupted, 1));
    let run = analyze(Ending::Interrupted, vec![sound(), sound()]);
    assert_eq!((run.status, run.saved), (Status::Interrupted, 2));
}

#[test]
fn cases_beyond_the_limit_are_counted_and_not_kept() {
    let run = analyze(Ending::Finished, (0..40).map(|_| sound()).collect());
    assert_eq!((run.status, run.saved), (Status::Done, calls::MOST_CASES));
    assert!(run.messages.contains("leaves out 8 calls"));
}
