//! `kernroof compare`: says what got faster or slower between two files or folders of results.
//!
//! A comparison that would mislead is refused before anything is printed or written.

mod json;
mod markdown;
mod summary;
mod table;

use std::path::PathBuf;

use clap::Args;
use kernroof_compare::{
    Comparison, DEFAULT_THRESHOLD, Folder, Mismatch, ReadError, Results, Rules, compare, read,
};
use kernroof_host::Files;
use kernroof_pictures::kinds;
use kernroof_units::text::printable;

use self::summary::Summary;
use super::outputs::{self, Outputs, named_or_printed};
use super::{Console, Status};

const EXAMPLES: &str = "\
Reads the JSON of kernroof, NVBench, Google Benchmark, pytest-benchmark, hyperfine, Criterion and ASV.

Examples:
  kernroof compare main.json branch.json --html changes.html
  kernroof compare main/ branch/ --threshold 5 --markdown comment.md
  kernroof compare main-runs/ branch-runs/ --repeats

Exit status: 0 no regression, 1 a regression beyond the threshold or a case that now fails,
2 nothing could be compared.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Flags {
    /// The reference: a file of results, or a folder of them
    old: PathBuf,

    /// The results to judge. Files in two folders are paired by name
    new: PathBuf,

    /// The smallest slowdown that is a regression [default: 2]
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    threshold: Option<f64>,

    /// The standard deviation of a time between runs [default: 0.3 on a GPU, 3 on the CPU]
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    noise: Option<f64>,

    /// Take the files of each folder as runs of one suite, and learn their variation from them
    #[arg(long)]
    repeats: bool,

    /// Also write Markdown for a pull request; - prints it in place of the table
    #[arg(long, visible_alias = "md", value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// Also write JSON; - prints it in place of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also draw the results, as one page that needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Compare times that were taken with different timers or cache states
    #[arg(long)]
    allow_different_timer: bool,

    /// Compare times that were taken on different devices
    #[arg(long, alias = "ignore-devices")]
    allow_different_device: bool,

    /// Succeed even if no case is on both sides
    #[arg(long)]
    allow_no_match: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number / 100.0),
        _ => Err("give a percentage of 0 or more, such as 5 or 2.5%"),
    }
}

/// A request that cannot be met.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Read(#[from] ReadError),

    #[error(transparent)]
    Output(#[from] outputs::Refusal),

    #[error("{0:?} is a folder and {1:?} is not: give two files or two folders, or add --repeats")]
    FolderAndFile(PathBuf, PathBuf),

    #[error(
        "{}, so a change would say little about the code. Measure both alike, or pass {}",
        summary::mismatch(.0),
        flag_that_allows(.0)
    )]
    Mismatch(Mismatch),

    #[error(
        "no case has a time on both sides: {0}. Compare runs of the same suite (in folders, under \
         the same file names or with --repeats), or pass --allow-no-match"
    )]
    NoMatch(String),
}

fn flag_that_allows(mismatch: &Mismatch) -> &'static str {
    match mismatch {
        Mismatch::Timer(..) => "--allow-different-timer",
        Mismatch::Device(..) => "--allow-different-device",
    }
}

pub(super) fn run(flags: &Flags, console: &mut Console) -> Status {
    try_run(flags, console).unwrap_or_else(|refusal| {
        console.error(printable(&refusal.to_string()));
        Status::Refused
    })
}

fn try_run(flags: &Flags, console: &mut Console) -> Result<Status, Refusal> {
    let mut files = Files::default()
        .reading("the results", Some(&flags.old))
        .reading("the results", Some(&flags.new));
    let (json, html) = (flags.json.as_deref(), flags.html.as_deref());
    let outputs = Outputs::printable(&mut files, kinds::COMPARISON, json, html)?;
    let markdown = flags.markdown.as_deref();
    let markdown = named_or_printed(&mut files, "--markdown", markdown, markdown::KIND)?;
    let shows_table = outputs.leave_room("--markdown", markdown.as_ref())?;
    let results = flags.read_inputs()?;
    for ignored in results.iter().flat_map(|side| &side.ignored) {
        console.warning(printable(&format!("left out: {ignored}")));
    }
    let rules = Rules {
        threshold: flags.threshold.unwrap_or(DEFAULT_THRESHOLD),
        noise: flags.noise,
    };
    let comparison = compare(&results[0], &results[1], rules);
    flags.check_comparable(&comparison)?;

    let summary = Summary {
        comparison: &comparison,
        paths: [&flags.old, &flags.new],
        origins: results.each_ref().map(|side| &side.origins[..]),
        threshold: rules.threshold,
        assumes_noise: flags.noise.is_none() && !flags.repeats,
    };
    if shows_table {
        console.result(table::render(&summary));
    }
    for caveat in summary.caveats() {
        console.warning(printable(&caveat));
    }
    outputs.save(|| json::render(&summary))?;
    if let Some(output) = markdown {
        (output.write(markdown::render(&summary))).map_err(outputs::Refusal::File)?;
    }
    Ok(match comparison.regressions() + comparison.failures() {
        0 => Status::Done,
        _ => Status::Failed,
    })
}

impl Flags {
    fn read_inputs(&self) -> Result<[Results; 2], Refusal> {
        let folder = match self.repeats {
            true => Folder::Repeats,
            false => Folder::Suites,
        };
        let results = [read(&self.old, folder)?, read(&self.new, folder)?];
        for (one, other) in [(&self.old, &self.new), (&self.new, &self.old)] {
            if one.is_dir() && !other.is_dir() && !self.repeats {
                return Err(Refusal::FolderAndFile(one.clone(), other.clone()));
            }
        }
        Ok(results)
    }

    fn check_comparable(&self, comparison: &Comparison) -> Result<(), Refusal> {
        let forbidden = comparison
            .mismatches
            .iter()
            .find(|mismatch| match mismatch {
                Mismatch::Timer(..) => !self.allow_different_timer,
                Mismatch::Device(..) => !self.allow_different_device,
            });
        match forbidden {
            Some(mismatch) => Err(Refusal::Mismatch(mismatch.clone())),
            None if comparison.rows.is_empty()
                && comparison.failures() == 0
                && !self.allow_no_match =>
            {
                Err(Refusal::NoMatch(summary::examples(&comparison.unmatched)))
            }
            None => Ok(()),
        }
    }
}
