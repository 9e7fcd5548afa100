//! `kernroof model`: predicts C loops at one set of sizes, or at many as a table.
//!
//! Rows and files are written as a sweep goes, and a case that fails does not stop the next.

mod flags;
pub(super) mod reading;
pub(super) mod sizes;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

pub(super) use flags::Flags;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kernroof_explain::as_written::standalone_outputs;
use kernroof_explain::machine::Device;
use kernroof_explain::model::{CSource, Error, Machine, Options};
use kernroof_host::Files;
use kernroof_report::kinds;
use kernroof_report::text::{self, SizeTable};
use kernroof_results::Document;
use kernroof_results::prediction::Prediction;
use kernroof_units::text::printable;

use crate::console::Console;
use crate::outputs::Outputs;
use crate::probe::probe;
use crate::status::{Outcome, Status};

type Sizes = BTreeMap<String, i64>;

pub(super) fn run(flags: &Flags, interrupted: &dyn Fn() -> bool, console: &mut Console) -> Outcome {
    let mut options = flags.options()?;
    let (compiler, its_flags) = (
        options.compiler.as_deref(),
        options.compiler_flags.as_deref(),
    );
    let source = CSource::read(&flags.source, &flags.reading.options(compiler, its_flags))?;
    let cases = sizes::cases(&flags.sizes, source.sizes())?;
    let outputs = outputs(flags, cases.len())?;
    // Mistakes show before a probe takes its seconds.
    if let Err(error) = source.check(&cases[0]) {
        source.check(&cases[cases.len() - 1]).map_err(|_| error)?;
    }
    let machine = match &flags.machine {
        Some(path) => Machine::read(path)?,
        None => vec![probe(Device::Cpu, true, interrupted).map_err(Error::Probe)?].into(),
    };
    let is_table = cases.len() > 1 && options.verbosity == 0;
    options.skips_limits = is_table;
    let mut study = Cases {
        cases: &cases,
        options: &options,
        table: is_table.then(|| SizeTable::new(&cases, options.unit)),
        done: Vec::new(),
        warned: HashSet::new(),
        console,
    };
    let outcome = study.run(&source, &machine, &outputs, interrupted);
    if !study.done.is_empty() {
        outputs.save(|| Document::Predictions(study.done))?;
    }
    outcome
}

fn outputs(flags: &Flags, cases: usize) -> Outcome<Outputs> {
    if flags.standalone.is_some() && cases > 1 {
        return Err("--standalone builds one program: give each -D a single value".into());
    }
    let mut files = Files::default()
        .reading("the source", Some(&flags.source))
        .reading("the machine file", flags.machine.as_deref());
    let (json, html) = (flags.json.as_deref(), flags.html.as_deref());
    let outputs = Outputs::new(&mut files, kinds::PREDICTIONS, json, html)?;
    if let Some(program) = &flags.standalone {
        standalone_outputs(files, program)?;
    }
    Ok(outputs)
}

struct Cases<'a, 'b> {
    cases: &'a [Sizes],
    options: &'a Options,
    /// Without one, each case is shown in full.
    table: Option<SizeTable<'a>>,
    done: Vec<Prediction>,
    /// Warnings that every case has are shown once.
    warned: HashSet<String>,
    console: &'a mut Console<'b>,
}

impl Cases<'_, '_> {
    fn run(
        &mut self,
        source: &CSource,
        machine: &Machine,
        outputs: &Outputs,
        interrupted: &dyn Fn() -> bool,
    ) -> Outcome {
        let (bar, has_several) = (progress_bar(self.cases.len()), self.cases.len() > 1);
        let (mut status, mut next_save) = (Status::Done, Instant::now());
        for sizes in self.cases {
            match source.model(sizes, machine, self.options, &mut || interrupted()) {
                _ if interrupted() => return Err(Error::Interrupted.into()),
                Ok(prediction) => bar.suspend(|| self.show(prediction)),
                Err(error) if !has_several => return Err(error.into()),
                Err(error) => {
                    status = Status::Failed;
                    bar.suspend(|| self.tell_once("error", sizes, &error.to_string()));
                }
            }
            bar.inc(1);
            let start = Instant::now();
            if start > next_save && has_several && !self.done.is_empty() {
                outputs.save_progress(|| Document::Predictions(self.done.clone()));
                next_save = Instant::now() + (start.elapsed() * 10).max(Duration::from_secs(1));
            }
        }
        Ok(if self.done.is_empty() {
            Status::Refused
        } else {
            status
        })
    }

    fn show(&mut self, prediction: Prediction) {
        let Options {
            unit, verbosity, ..
        } = *self.options;
        self.console.result(match &mut self.table {
            Some(table) => table.row(&prediction),
            None if self.done.is_empty() => text::prediction(&prediction, unit, verbosity),
            None => format!("\n{}", text::prediction(&prediction, unit, verbosity)),
        });
        for warning in &prediction.warnings {
            self.tell_once("warning", &prediction.constants, warning);
        }
        self.done.push(prediction);
    }

    /// The text may quote lines of the source.
    fn tell_once(&mut self, kind: &str, sizes: &Sizes, text: &str) {
        if self.warned.insert(text.into()) {
            let text = Vec::from_iter(text.lines().map(printable)).join("\n");
            self.console.message(match self.cases {
                [_] => format!("{kind}: {text}"),
                _ => format!("{kind}: from {}: {text}", text::sizes(sizes)),
            });
        }
    }
}

fn progress_bar(cases: usize) -> ProgressBar {
    if cases == 1 {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{bar:20} {pos}/{len} cases");
    ProgressBar::new(cases as u64)
        .with_style(style.expect("the template is well formed"))
        .with_finish(ProgressFinish::AndClear)
}
