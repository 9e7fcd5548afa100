//! `kernroof draw`: draws results that were saved as JSON. It needs neither a compiler nor a GPU.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use kernroof_compare::gather;
use kernroof_host::Files;
use kernroof_report::{Page, check_svg_name, kinds};
use kernroof_results::Document;
use kernroof_units::text::printable;

use crate::console::Console;
use crate::outputs::named;
use crate::status::{Outcome, Status};

const EXAMPLES: &str = "\
Reads what --json wrote for analyze, bench, compare, copy, model or probe, on any computer,
and the files and folders of other tools that compare reads.

Examples:
  kernroof draw results.json --html results.html
  kernroof draw before.json after.json --svg roofline.svg
  kernroof draw sweep.json --list
  kernroof draw sweep.json --chart traffic --svg traffic.svg";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("output").args(["html", "svg", "list"]).required(true).multiple(true)))]
pub(super) struct Flags {
    /// Saved results. Those of several files of one kind are drawn together
    #[arg(value_name = "RESULTS.json", required = true)]
    results: Vec<PathBuf>,

    /// Write the whole page, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Write one chart, dark on white
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// The chart for --svg [default: the first]
    #[arg(long, value_name = "NAME", requires = "svg")]
    chart: Option<String>,

    /// List the names of the charts
    #[arg(long)]
    list: bool,
}

pub(super) fn run(flags: &Flags, console: &mut Console) -> Outcome {
    let mut files = Files::default();
    for path in &flags.results {
        files = files.reading("the results", Some(path));
    }
    let html = named(&mut files, "--html", flags.html.as_deref(), kinds::PAGE)?;
    (flags.svg.as_deref()).map_or(Ok(()), check_svg_name)?;
    let svg = named(&mut files, "--svg", flags.svg.as_deref(), kinds::CHART)?;

    let mut all = Document::default();
    for path in &flags.results {
        gather::add_path(&mut all, path)?;
    }
    let page = Page::from(&all);
    if let Some(file) = svg {
        file.write(page.to_svg(flags.chart.as_deref())?)?;
    }
    if let Some(file) = html {
        file.write(page.to_html())?;
    }
    for (name, subject) in page.charts().iter().filter(|_| flags.list) {
        console.result(printable(&format!("{name:<14}{subject}")));
    }
    Ok(Status::Done)
}
