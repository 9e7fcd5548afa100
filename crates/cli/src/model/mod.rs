//! `kernroof model`: predicts C loops at one set of sizes, or at many as a table.
//!
//! Rows and files are written as a sweep goes, and a case that fails does not stop the next.

mod flags;
pub(super) mod sizes;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

pub(super) use flags::Flags;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kernroof_explain::as_written::standalone_outputs;
use kernroof_explain::machine::Device;
use kernroof_explain::model::{CSource, Error, Machine, Options, Report, document};
use kernroof_host::Files;
use kernroof_pictures::kinds;
use kernroof_units::text::printable;

use super::outputs::Outputs;
use super::{Console, Status};

type Failure = Box<dyn std::error::Error>;
type Sizes = BTreeMap<String, i64>;

pub(super) fn run(
    flags: &Flags,
    mut interrupted: impl FnMut() -> bool,
    console: &mut Console,
) -> Status {
    try_run(flags, &mut interrupted, console).unwrap_or_else(|failure| {
        // Ctrl-C also stops a running compiler, whose failure is then not the cause.
        if matches!(failure.downcast_ref(), Some(Error::Interrupted)) || interrupted() {
            console.error(Error::Interrupted);
            return Status::Interrupted;
        }
        console.error(failure);
        Status::Refused
    })
}

fn try_run(
    flags: &Flags,
    interrupted: &mut dyn FnMut() -> bool,
    console: &mut Console,
) -> Result<Status, Failure> {
    let mut options = flags.options()?;
    let source = CSource::read(&flags.source, flags.function.as_deref())?;
    let cases = sizes::cases(&flags.sizes, source.sizes())?;
    let outputs = outputs(flags, cases.len())?;
    // Mistakes show before a probe takes its seconds.
    if let Err(error) = source.check(&cases[0]) {
        source.check(&cases[cases.len() - 1]).map_err(|_| error)?;
    }
    let machine = match &flags.machine {
        Some(path) => Machine::read(path)?,
        None => {
            vec![super::probe::probe(Device::Cpu, true, interrupted).map_err(Error::Probe)?].into()
        }
    };
    options.limits = cases.len() == 1 || options.verbosity > 0;
    let mut sweep = Sweep {
        options: &options,
        reports: Vec::new(),
        warned: HashSet::new(),
        widths: Vec::new(),
        console,
    };
    let outcome = sweep.run(&source, &cases, &machine, &outputs, interrupted);
    if !sweep.reports.is_empty() {
        outputs.save(|| document(&sweep.reports))?;
    }
    outcome
}

fn outputs(flags: &Flags, cases: usize) -> Result<Outputs, Failure> {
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

struct Sweep<'a, 'b> {
    options: &'a Options,
    reports: Vec<Report>,
    /// Warnings that every case has are shown once.
    warned: HashSet<String>,
    /// Of the table's columns, once its heading is out.
    widths: Vec<usize>,
    console: &'a mut Console<'b>,
}

impl Sweep<'_, '_> {
    fn run(
        &mut self,
        source: &CSource,
        cases: &[Sizes],
        machine: &Machine,
        outputs: &Outputs,
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Status, Failure> {
        let style = ProgressStyle::with_template("{bar:20} {pos}/{len} cases");
        let bar = if cases.len() > 1 {
            ProgressBar::new(cases.len() as u64)
        } else {
            ProgressBar::hidden()
        };
        let bar = bar
            .with_style(style.expect("the template is well formed"))
            .with_finish(ProgressFinish::AndClear);
        let (mut status, mut next_save) = (Status::Done, Instant::now());
        for sizes in cases {
            let outcome = source.model(sizes, machine, self.options, interrupted);
            if interrupted() {
                return Err(Error::Interrupted.into());
            }
            match outcome {
                Ok(report) => bar.suspend(|| self.show(report, sizes, cases)),
                Err(error @ Error::Interrupted) => return Err(error.into()),
                Err(error) if cases.len() == 1 => return Err(error.into()),
                Err(error) => {
                    status = Status::Failed;
                    if self.warned.insert(error.to_string()) {
                        bar.suspend(|| {
                            self.console
                                .error(format_args!("from {}: {error}", name(sizes)))
                        });
                    }
                }
            }
            bar.inc(1);
            let is_due = Instant::now() > next_save;
            if is_due && cases.len() > 1 && !self.reports.is_empty() {
                let start = Instant::now();
                outputs.save_progress(|| document(&self.reports));
                next_save = Instant::now() + (start.elapsed() * 10).max(Duration::from_secs(1));
            }
        }
        Ok(if self.reports.is_empty() {
            Status::Refused
        } else {
            status
        })
    }

    fn show(&mut self, report: Report, sizes: &Sizes, cases: &[Sizes]) {
        if self.options.limits {
            let gap = if self.reports.is_empty() { "" } else { "\n" };
            self.console
                .result(format_args!("{gap}{}", report.summary()));
        } else {
            self.show_row(&report, cases);
        }
        for warning in report
            .warnings
            .iter()
            .filter(|&it| self.warned.insert(it.clone()))
        {
            match cases.len() {
                1 => self.console.warning(warning),
                _ => self
                    .console
                    .warning(format_args!("from {}: {warning}", name(sizes))),
            }
        }
        self.reports.push(report);
    }

    fn show_row(&mut self, report: &Report, cases: &[Sizes]) {
        let row = report.row();
        let is_first = self.widths.is_empty();
        if is_first {
            let width = |(heading, cell): &(String, String)| {
                let sizes = cases.iter().filter_map(|it| it.get(heading));
                let widest = sizes.map(|it| it.to_string().len()).max();
                widest
                    .unwrap_or(cell.chars().count() + 2)
                    .max(heading.chars().count())
            };
            self.widths = row.iter().map(width).collect();
        }
        let line = |text: fn(&(String, String)) -> &String| {
            let cells = row
                .iter()
                .zip(&self.widths)
                .map(|(it, &width)| format!("{:>width$}", text(it)));
            printable(&Vec::from_iter(cells).join("  "))
        };
        if is_first {
            if row.iter().any(|it| it.0.ends_with(" lines")) {
                self.console
                    .result("Lines are loaded+stored, per cache line of work (CL).");
            }
            self.console.result(line(|it| &it.0));
        }
        self.console.result(line(|it| &it.1));
    }
}

fn name(sizes: &Sizes) -> String {
    Vec::from_iter(sizes.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}
