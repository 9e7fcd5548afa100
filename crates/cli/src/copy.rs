//! `kernroof copy`: times copies between host and GPU.
//!
//! Any flag that says what to measure asks for a sweep. Without one, the command gives a summary.

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::Args;
use kernroof_host::{Files, Output};
use kernroof_report::{kinds, text};
use kernroof_results::Document;
use kernroof_transfer::{
    Combinations, CsvWriter, Direction, Engine, Error, Medians, MemoryType, PageType, Progress,
    Summary, parse_sizes, summary, sweep,
};

use crate::console::Console;
use crate::outputs::{Outputs, named_or_printed};
use crate::status::{Outcome, Status};

const EXAMPLES: &str = "\
Without flags, prints a summary. The others measure every combination of their comma-separated lists.

Examples:
  kernroof copy --html copies.html
  kernroof copy --mem-type System,Pinned --copy-size 4KiB..1GiB --csv copies.csv
  kernroof copy --page-type Small,TransparentHuge --mem-location 0,1 --repeat 5

Exit status: 0 done, 1 some case failed, 2 nothing could be measured.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Flags {
    #[command(flatten)]
    choices: Choices,

    /// The GPU that copies
    #[arg(long, alias = "device", value_name = "GPU", default_value_t = 0)]
    device_id: u32,

    /// Also write JSON; - prints it in place of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also draw the results, as one page that needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Args, Default, PartialEq)]
struct Choices {
    /// System, Numa, NumaPinned, Pinned, Device, Unified [default: NumaPinned]
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    mem_type: Option<Vec<MemoryType>>,

    /// Default, Small, TransparentHuge, Huge2MB, Huge16MB, Huge1GB, Huge16GB [default: Default]
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    page_type: Option<Vec<PageType>>,

    /// The NUMA nodes of Numa and NumaPinned memory [default: the GPU's]
    #[arg(long, value_name = "NODES", value_delimiter = ',')]
    mem_location: Vec<u32>,

    /// HostToDevice, DeviceToHost, Bidirectional [default: all]
    #[arg(long, value_name = "DIRECTIONS", value_delimiter = ',')]
    copy_direction: Option<Vec<Direction>>,

    /// Such as 256 (MiB), 64KiB, or a range that doubles: 4KiB..1GiB [default: 1GiB]
    #[arg(long, value_name = "SIZES", value_parser = parse_sizes)]
    copy_size: Option<Vec<Sizes>>,

    /// CopyEngine, Kernel [default: CopyEngine]
    #[arg(long, value_name = "ENGINES", value_delimiter = ',')]
    engine: Option<Vec<Engine>>,

    /// The GPU that holds Device memory [default: the one that copies]
    #[arg(long, value_name = "GPU")]
    peer_id: Option<u32>,

    /// The samples of each case after its warm-up [default: 10]
    #[arg(long, value_name = "N")]
    repeat: Option<u32>,

    /// Also write each sample as it is measured; - prints them in place of the table
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
}

/// Under its own name, so that clap takes it for one value.
type Sizes = Vec<usize>;

pub(super) fn run(flags: &Flags, interrupted: &dyn Fn() -> bool, console: &mut Console) -> Outcome {
    let to = flags.destinations()?;
    if flags.choices == Choices::default() {
        summarize(flags, &to, interrupted, console)
    } else {
        run_sweep(flags, &to, interrupted, console)
    }
}

struct Destinations {
    outputs: Outputs,
    csv: Option<Output>,
    shows_table: bool,
}

fn summarize(
    flags: &Flags,
    to: &Destinations,
    interrupted: &dyn Fn() -> bool,
    console: &mut Console,
) -> Outcome {
    let Summary {
        figures,
        warnings,
        failures,
        ..
    } = summary(flags.device_id, interrupted)?;
    if to.shows_table && !figures.rates.is_empty() {
        console.result(text::copies(&figures));
    }
    warnings.iter().for_each(|warning| console.warning(warning));
    let mut tally = Tally::default();
    for (what, error) in &failures {
        tally.fail(what, error, console);
    }
    tally.has_results = !figures.rates.is_empty();
    if tally.has_results {
        to.outputs.save(|| Document::CopySummaries(vec![figures]))?;
    }
    Ok(tally.status())
}

fn run_sweep(
    flags: &Flags,
    to: &Destinations,
    interrupted: &dyn Fn() -> bool,
    console: &mut Console,
) -> Outcome {
    let (mut tally, mut rows) = (Tally::default(), Vec::new());
    let mut csv = to.csv.as_ref().map(CsvWriter::new);
    let (mut heading, mut written) = (Some(Medians::HEADING), Ok(()));
    sweep(&flags.combinations(), |progress| {
        match progress {
            Progress::Row(row) => {
                tally.has_results = true;
                if let Some(csv) = &mut csv {
                    written = csv.write(&row);
                }
                rows.extend(to.outputs.are_wanted().then_some(row));
            }
            Progress::Finished(medians) => {
                if to.shows_table {
                    heading.take().inspect(|line| console.result(line));
                    console.result(medians);
                }
                to.outputs
                    .save_progress(|| Document::CopySamples(rows.clone()));
            }
            Progress::Warning(case, warning) => console.warning(format_args!("{case}: {warning}")),
            Progress::Failed(case, error) => tally.fail(&case.to_string(), &error, console),
            _ => {}
        }
        if written.is_err() || interrupted() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    if tally.has_results {
        to.outputs.save(|| Document::CopySamples(rows.clone()))?;
    }
    match written {
        // A reader that has gone away, as `head` does, is no error.
        Err(reason) if reason.kind() != io::ErrorKind::BrokenPipe => Err(reason.into()),
        _ if interrupted() => Err(Error::Interrupted.into()),
        _ => Ok(tally.status()),
    }
}

impl Flags {
    fn combinations(&self) -> Combinations {
        let (choices, mut combinations) = (&self.choices, Combinations::default());
        combinations.memory_types = choices
            .mem_type
            .clone()
            .unwrap_or(combinations.memory_types);
        combinations.page_types = choices.page_type.clone().unwrap_or(combinations.page_types);
        combinations.nodes = choices.mem_location.clone();
        combinations.directions = choices
            .copy_direction
            .clone()
            .unwrap_or(combinations.directions);
        combinations.engines = choices.engine.clone().unwrap_or(combinations.engines);
        combinations.sizes =
            (choices.copy_size.as_ref()).map_or(combinations.sizes, |lists| lists.concat());
        combinations.repeat = choices.repeat.unwrap_or(combinations.repeat);
        (combinations.device, combinations.peer) = (self.device_id, choices.peer_id);
        combinations
    }

    fn destinations(&self) -> Outcome<Destinations> {
        let mut files = Files::default();
        let csv = named_or_printed(
            &mut files,
            "--csv",
            self.choices.csv.as_deref(),
            kinds::COPIES_CSV,
        )?;
        let (json, html) = (self.json.as_deref(), self.html.as_deref());
        let outputs = Outputs::printable(&mut files, kinds::COPIES, json, html)?;
        Ok(Destinations {
            shows_table: outputs.leave_room("--csv", csv.as_ref())?,
            outputs,
            csv,
        })
    }
}

#[derive(Default)]
struct Tally {
    has_results: bool,
    has_failures: bool,
    has_wrong_data: bool,
}

impl Tally {
    fn fail(&mut self, what: &str, error: &Error, console: &mut Console) {
        console.error(format_args!("{what}: {error}"));
        self.has_failures = true;
        self.has_wrong_data |= matches!(error, Error::Corrupted { .. });
    }

    fn status(&self) -> Status {
        match (self.has_failures, self.has_results || self.has_wrong_data) {
            (false, _) => Status::Done,
            (true, true) => Status::Failed,
            (true, false) => Status::Refused,
        }
    }
}
