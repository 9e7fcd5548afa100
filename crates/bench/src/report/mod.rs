//! Telling the user what happens, and keeping the files up to date.
//!
//! Files are replaced whole after each state, from the first that was measured, so that they are valid
//! and current whenever the process dies. Markdown goes to a stream piece by piece for the same reason.
//! Progress, warnings and errors go to standard error, unless the log already shows there.

mod document;
mod samples;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Instant;

use kernroof_cuda::Device;
use kernroof_host::{Files, Kind, Output as Destination};
use kernroof_report::markdown::suite as markdown;
use kernroof_report::{Page, csv, kinds};
use kernroof_results::Document;
use kernroof_results::suite::Meta;
use kernroof_timing::Provenance;
use kernroof_units::text::printable;

use self::samples::SampleFiles;
use crate::flags::{Format, Job, Request};
use crate::log::{Level, Line};
use crate::worklist::Worklist;
use crate::{Benchmark, Error, State};

/// The files of a run with up to this many states are written after every one, except a page.
const SMALL_RUN: usize = 256;
/// In a longer run, measuring gets this many times as long as writing.
const WORK_PER_WRITE: u32 = 4;

impl Format {
    fn flag(self) -> &'static str {
        match self {
            Self::Markdown => "--md",
            Self::Csv => "--csv",
            Self::Json => "--json",
            Self::JsonWithSamples => "--jsonbin",
            Self::Html => "--html",
        }
    }

    fn kind(self) -> Kind {
        match self {
            Self::Markdown => kinds::SUITE_MARKDOWN,
            Self::Csv => kinds::SUITE_CSV,
            Self::Json | Self::JsonWithSamples => kinds::SUITE,
            Self::Html => kinds::PAGE,
        }
    }
}

struct Output {
    format: Format,
    destination: Destination,
}

impl Output {
    fn new(files: &mut Files, format: Format, name: &str) -> Result<Self, Error> {
        let destination = match name {
            "stdout" | "-" => Destination::standard_output(),
            "stderr" => Destination::standard_error(),
            _ => files.output(format.flag(), Path::new(name), format.kind())?,
        };
        if format == Format::JsonWithSamples && !destination.is_replaceable() {
            return Err(Error::SamplesToStream);
        }
        Ok(Self {
            format,
            destination,
        })
    }

    fn is_live(&self) -> bool {
        self.format == Format::Markdown && !self.destination.is_replaceable()
    }
}

/// Answers a flag that asks for information.
pub(crate) fn inform(
    job: Job,
    benchmarks: Vec<(usize, Benchmark)>,
    argv: &[String],
) -> Result<(), Error> {
    let as_json = |worklist: Worklist| {
        let meta = Meta::new(argv, Provenance::collect(None, Path::new(".")));
        Document::from(document::suite(&meta, &worklist)).to_json()
    };
    let text = match job {
        Job::Print(text) => text,
        Job::ListBenchmarksAsJson => as_json(Worklist::outline(benchmarks)),
        Job::ListDevicesAsJson => as_json(Worklist::outline(Vec::new())),
        Job::List | Job::Run => {
            let numbers = Vec::from_iter(benchmarks.iter().map(|&(number, _)| number));
            let suite = document::suite(&Meta::default(), &Worklist::outline(benchmarks));
            markdown::list(&suite, &numbers)
        }
    };
    Ok(Destination::standard_output().write(text)?)
}

pub(crate) struct Reporter {
    outputs: Vec<Output>,
    meta: Meta,
    log: String,
    samples: SampleFiles,
    is_quiet: bool,
    has_color: bool,
    log_is_seen_with_errors: bool,
    next_save: Instant,
    /// Whether a state has been measured.
    has_result: bool,
    /// The first write that failed and cannot be made up for.
    loss: Option<Error>,
}

impl Reporter {
    /// A bad path is found here, before anything is measured.
    pub(crate) fn start(
        request: Request,
        argv: &[String],
        program: Option<&str>,
        worklist: &Worklist,
    ) -> Result<Self, Error> {
        let mut files = Files::default()
            .making_folders()
            .reading("the script", program.map(Path::new));
        let outputs = request.outputs.iter();
        let outputs = outputs.map(|(format, name)| Output::new(&mut files, *format, name));
        let mut outputs: Vec<_> = outputs.collect::<Result<_, _>>()?;
        let has_stdout = (outputs.iter()).any(|output| output.destination.is_standard_output());
        if !has_stdout && !request.is_quiet {
            outputs.push(Output {
                format: Format::Markdown,
                destination: Destination::standard_output(),
            });
        }
        let gpu = (worklist.gpus.keys().next()).and_then(|&id| Device::get(id).ok());
        let folder = program.and_then(|program| Path::new(program).parent());
        let folder = folder
            .filter(|path| path.is_dir())
            .unwrap_or(Path::new("."));
        let mut live = outputs.iter().filter(|output| output.is_live());
        let mut reporter = Self {
            meta: Meta::new(argv, Provenance::collect(gpu, folder)),
            log: String::new(),
            samples: SampleFiles::default(),
            is_quiet: request.is_quiet,
            has_color: request.has_color,
            log_is_seen_with_errors: live.any(|output| {
                output
                    .destination
                    .is_seen_with(&Destination::standard_error())
            }),
            next_save: Instant::now(),
            has_result: false,
            loss: None,
            outputs,
        };
        reporter.write_live(&markdown::opening(&document::gpus(worklist)));
        Ok(reporter)
    }

    /// `state` names the state that the line is about, for readers who do not see the whole log.
    pub(crate) fn log(&mut self, state: Option<&str>, line: Line) {
        let shown = if self.has_color {
            line.colored()
        } else {
            line.to_string()
        };
        self.log += &format!("{line}\n");
        self.write_live(&format!("{shown}\n"));

        let about = state.map(|state| format!("{state}: ")).unwrap_or_default();
        let text = printable(&(about + &line.text));
        let message = match line.level {
            _ if self.log_is_seen_with_errors => String::new(),
            Level::Run if !self.is_quiet => format!("{text}\n"),
            Level::Warn => format!("warning: {text}\n"),
            Level::Fail => format!("error: {text}\n"),
            _ => String::new(),
        };
        let _ = Destination::standard_error().write(message + &line.details);
    }

    /// Takes a finished state's log and samples, so that memory does not grow with them.
    pub(crate) fn take_from(&mut self, state: &mut State) {
        self.has_result |= state.timer.is_some() && state.skip_reason().is_none();
        let description = state.description();
        for line in std::mem::take(&mut state.log) {
            self.log(Some(&description), line);
        }
        let outputs = self.outputs.iter();
        let wanted = outputs.filter(|output| output.format == Format::JsonWithSamples);
        let paths = Vec::from_iter(wanted.filter_map(|output| output.destination.file()));
        let samples = state.samples.take().filter(|_| self.has_result);
        let written = self.samples.add(samples, &paths);
        self.loss = self.loss.take().or(written.err());
    }

    pub(crate) fn save_progress(&mut self, worklist: &Worklist) {
        if !self.has_result {
            return;
        }
        let start = Instant::now();
        // The last write tries again, and reports the error if it is still there.
        if start >= self.next_save {
            let _ = self.write(worklist, |output| output.destination.is_replaceable());
            self.next_save = Instant::now() + start.elapsed() * WORK_PER_WRITE;
        } else if worklist.state_count() <= SMALL_RUN {
            let _ = self.write(worklist, |output| {
                output.destination.is_replaceable() && output.format != Format::Html
            });
        }
    }

    pub(crate) fn finish(mut self, worklist: &Worklist) -> Result<(), Error> {
        self.write_live(&markdown::closing(&document::suite(&self.meta, worklist)));
        self.write(worklist, |output| !output.is_live())?;
        self.loss.map_or(Ok(()), Err)
    }

    fn write_live(&mut self, text: &str) {
        for output in self.outputs.iter().filter(|output| output.is_live()) {
            self.loss = self
                .loss
                .take()
                .or(output.destination.write(text).err().map(Error::from));
        }
    }

    /// Tries every one of the chosen outputs, even after one has failed.
    fn write(&self, worklist: &Worklist, is_chosen: fn(&Output) -> bool) -> Result<(), Error> {
        let write = |output: &Output| {
            let mut suite = document::suite(&self.meta, worklist);
            if let (Format::JsonWithSamples, Some(json)) =
                (output.format, output.destination.file())
            {
                document::add_sample_files(&mut suite, &self.samples, json);
            }
            let text = match output.format {
                Format::Markdown => {
                    markdown::opening(&suite.devices) + &self.log + &markdown::closing(&suite)
                }
                Format::Csv => csv::suite(&suite),
                Format::Json | Format::JsonWithSamples => Document::from(suite).to_json(),
                Format::Html => Page::from(&Document::from(suite)).to_html(),
            };
            if self.has_result {
                output.destination.write(text)?;
            } else if let Some(warning) = output.destination.write_without_result(text)? {
                let _ = Destination::standard_error().write(format!("warning: {warning}\n"));
            }
            Ok(())
        };
        let chosen = self.outputs.iter().filter(|output| is_chosen(output));
        Vec::from_iter(chosen.map(write)).into_iter().collect()
    }
}
