//! `kernroof compare`: says what got faster or slower between two files or folders of results.
//!
//! A comparison that would mislead is refused before anything is printed or written.

use std::path::PathBuf;

use clap::Args;
use kernroof_compare::{
    DEFAULT_THRESHOLD, Folder, Matched, Mismatch, Results, Rules, compare, read,
};
use kernroof_host::Files;
use kernroof_report::{kinds, markdown, text};
use kernroof_results::Document;
use kernroof_results::comparison::{Side, Unmatched};
use kernroof_results::rows::By;

use crate::console::Console;
use crate::outputs::{Outputs, named_or_printed};
use crate::status::{Outcome, Status};

const EXAMPLES: &str = "\
Reads the JSON of kernroof, NVBench, Google Benchmark, pytest-benchmark, hyperfine, Criterion and ASV.

Examples:
  kernroof compare main.json branch.json --html changes.html
  kernroof compare main/ branch/ --threshold 5 --markdown comment.md
  kernroof compare main-runs/ branch-runs/ --repeats
  kernroof compare old-profile.json new-profile.json --by module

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

    /// Compare two profiles by op, line, module, range or kernel [default: operators and lines]
    #[arg(long, value_name = "GROUPING")]
    by: Option<By>,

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

pub(super) fn percent(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number / 100.0),
        _ => Err("give a percentage of 0 or more, such as 5 or 2.5%"),
    }
}

pub(super) fn run(flags: &Flags, console: &mut Console) -> Outcome {
    let mut files = Files::default()
        .reading("the results", Some(&flags.old))
        .reading("the results", Some(&flags.new));
    let (json, html) = (flags.json.as_deref(), flags.html.as_deref());
    let outputs = Outputs::printable(&mut files, kinds::COMPARISON, json, html)?;
    let markdown = flags.markdown.as_deref();
    let markdown = named_or_printed(
        &mut files,
        "--markdown",
        markdown,
        kinds::COMPARISON_MARKDOWN,
    )?;
    let shows_table = outputs.leave_room("--markdown", markdown.as_ref())?;
    let results = flags.read_inputs()?;
    for ignored in results.iter().flat_map(|side| &side.ignored) {
        console.warning(format_args!("left out: {ignored}"));
    }
    let rules = Rules {
        threshold: flags.threshold.unwrap_or(DEFAULT_THRESHOLD),
        noise: flags.noise,
        by: flags.by,
    };
    let matched = compare(&results[0], &results[1], rules);
    flags.check_comparable(&matched)?;

    let mut comparison = matched.comparison;
    comparison.old.path = flags.old.to_string_lossy().into();
    comparison.new.path = flags.new.to_string_lossy().into();
    comparison.assumes_noise = flags.noise.is_none() && !flags.repeats;
    if shows_table {
        console.result(text::comparison(&comparison));
    }
    (comparison.warnings.iter()).for_each(|warning| console.warning(warning));
    outputs.save(|| Document::Comparison(comparison.clone().into()))?;
    if let Some(output) = markdown {
        output.write(markdown::comparison(&comparison))?;
    }
    Ok(Status::failed_if(
        comparison.regressions() + comparison.failures() > 0,
    ))
}

impl Flags {
    fn read_inputs(&self) -> Outcome<[Results; 2]> {
        let folder = if self.repeats {
            Folder::Repeats
        } else {
            Folder::Suites
        };
        let results = [read(&self.old, folder)?, read(&self.new, folder)?];
        for (one, other) in [(&self.old, &self.new), (&self.new, &self.old)] {
            if one.is_dir() && !other.is_dir() && !self.repeats {
                let fix = "give two files or two folders, or add --repeats";
                return Err(format!("{one:?} is a folder and {other:?} is not: {fix}").into());
            }
        }
        Ok(results)
    }

    fn check_comparable(
        &self,
        Matched {
            comparison,
            mismatches,
        }: &Matched,
    ) -> Result<(), String> {
        for mismatch in mismatches {
            let (is_allowed, flag) = match mismatch {
                Mismatch::Timer(..) => (self.allow_different_timer, "--allow-different-timer"),
                Mismatch::Device(..) => (self.allow_different_device, "--allow-different-device"),
            };
            if !is_allowed {
                return Err(format!(
                    "{mismatch}, so a change would say little about the code. Measure both alike, \
                     or pass {flag}"
                ));
            }
        }
        if comparison.results.is_empty() && comparison.failures() == 0 && !self.allow_no_match {
            let examples = examples(&comparison.unmatched);
            return Err(format!(
                "no case has a time on both sides: {examples}. Compare runs of the same suite (in \
                 folders, under the same file names or with --repeats), or pass --allow-no-match"
            ));
        }
        Ok(())
    }
}

/// One unmatched case of each sort, which mostly shows why none matched.
fn examples(unmatched: &[Unmatched]) -> String {
    if unmatched.is_empty() {
        return "both are empty".into();
    }
    let example = |side| {
        let case = unmatched.iter().find(|case| case.only_in == side)?;
        Some(format!("`{case}` has one {}", case.whereabouts()))
    };
    let sides = [Some(Side::Old), Some(Side::New), None];
    Vec::from_iter(sides.into_iter().filter_map(example)).join(", ")
}
