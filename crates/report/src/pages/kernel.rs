//! One result of `kernroof analyze` on a page. It needs only a time: a kernel from another library has
//! no prediction, samples or code, and may have no counts.

use kernroof_results::finding::{Finding, Iterate, Subject};

use crate::chart::{Axis, Point, Row, Rows, Rule, Style, Unit};
use crate::figures::breakdown::Breakdown;
use crate::figures::samples::Distribution;
use crate::listing::Listing;
use crate::page::{Block, Section};
use crate::words::{
    self, bandwidth, cell, dotted, flop_rate, percent, plain, positive, said, shown, time,
};
use crate::{nests, stages};

pub(super) struct Kernel<'a> {
    pub number: usize,
    /// With its type and shape, if those tell it from another of its name.
    pub label: String,
    pub finding: &'a Finding,
}

pub(super) fn device(finding: &Finding) -> String {
    words::device(&finding.device, finding.threads)
}

/// Further lines are code.
pub(super) fn advice(text: &str) -> impl Iterator<Item = Block> + use<> {
    let (words, code) = text.split_once('\n').unzip();
    let code = code.map(|code| Block::Code("What to write".into(), code.into()));
    let words = Block::Text(format!("Next: {}", words.unwrap_or(text)));
    [words].into_iter().chain(code)
}

pub(super) fn conclusions(finding: &Finding) -> impl Iterator<Item = Block> {
    let advice = finding.advice.iter().flat_map(|text| advice(text));
    let warnings = (finding.warnings.iter()).map(|warning| Block::Warning(warning.message.clone()));
    let verdict = Block::Text(finding.verdict.clone());
    [verdict].into_iter().chain(advice).chain(warnings)
}

impl Kernel<'_> {
    pub fn numbered(&self) -> String {
        format!("{}. {}", self.number, self.label)
    }

    /// A tilde marks an estimate.
    fn of_roof(&self) -> String {
        let is_estimated = self
            .finding
            .kernel()
            .is_some_and(|kernel| kernel.is_estimated);
        let share = cell(self.finding.fraction_of_roof, percent);
        shown((is_estimated && !share.is_empty()).then_some("~")) + &share
    }

    /// Its main figures, each with its name.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let finding = self.finding;
        let rate = |amount: f64| Some(positive(amount)? / finding.time_s.0);
        vec![
            ("time", finding.time_s.to_string()),
            ("roof", shown(finding.roof_s)),
            ("of the roof", self.of_roof()),
            ("limiter", shown(finding.limiter)),
            (
                "traffic",
                cell(finding.bytes.and_then(|bytes| rate(bytes.0)), bandwidth),
            ),
            (
                "arithmetic",
                cell(finding.flops.and_then(|flops| rate(flops.0)), flop_rate),
            ),
        ]
    }

    pub fn point(&self) -> Option<Point> {
        let finding = self.finding;
        let flops = positive(finding.flops?.0)?;
        let (x, y) = (
            flops / positive(finding.bytes?.0)?,
            positive(flops / finding.time_s.0)?,
        );
        let share = said(
            ", ",
            finding.fraction_of_roof.map(|_| self.of_roof()),
            " of its roof",
        );
        let tip = format!(
            "{}: {} FLOP/B, {}{share}",
            self.label,
            plain(x),
            flop_rate(y)
        );
        Some(Point {
            roof: finding.roof_s.and_then(|roof| positive(flops / roof.0)),
            ..Point::new(x, y, tip)
        })
    }

    pub fn section(&self, roofline: Option<Block>) -> Section {
        let finding = self.finding;
        let mut blocks = vec![Block::Facts(self.facts())];
        blocks.extend(nests::table(finding).map(Block::Table));
        blocks.extend(
            conclusions(finding)
                .chain(finding.iterate().into_iter().flat_map(of_stages))
                .chain(source(finding))
                .chain(roofline)
                .chain(breakdown(finding)),
        );
        let samples = Distribution::of(
            &finding.ranked_samples_s,
            Some(finding.time_s),
            finding.samples,
        );
        blocks.extend(samples.map(|samples| samples.histogram()));
        blocks.push(Block::Text(method(finding)));
        let title = match finding.subject {
            Subject::AsWritten(_) => "The loops as written",
            _ => "Generated code",
        };
        blocks.extend((finding.source.clone()).map(|source| Block::Code(title.into(), source)));
        if let Some(kernel) = finding
            .kernel()
            .filter(|kernel| kernel.symbol != finding.name)
        {
            blocks.push(Block::Code("Full name".into(), kernel.symbol.clone()));
        }
        let subject = dotted([finding.name.clone(), device(finding), finding.arrays()]);
        Section::new(self.numbered(), subject, blocks)
    }
}

/// That of a GPU kernel, or how to get it.
fn source(finding: &Finding) -> Vec<Block> {
    let Some((kernel, code)) =
        (finding.kernel()).and_then(|kernel| Some((kernel, kernel.code.as_ref()?)))
    else {
        return Vec::new();
    };
    let listings = Listing::all(code, &kernel.causes)
        .into_iter()
        .map(Block::Listing);
    listings.chain(code.hint.clone().map(Block::Text)).collect()
}

fn of_stages(run: &Iterate) -> impl Iterator<Item = Block> {
    let floor = run.floor.zip(stages::floor(run));
    let floor = floor.map(|(floor, note)| format!("The floor is {}: {note}.", floor.roof_s));
    let sentences = stages::sentences(run).into_iter().chain(floor);
    (stages::table(run).map(Block::Table).into_iter()).chain(sentences.map(Block::Text))
}

fn breakdown(finding: &Finding) -> Option<Block> {
    let parts = finding
        .prediction
        .iter()
        .flat_map(|predicted| &predicted.parts);
    let breakdown = Breakdown {
        parts: parts
            .map(|part| (part.name.clone(), part.time_s.0))
            .collect(),
        predicted: (finding.prediction.as_ref()).map(|predicted| predicted.time_s.0),
        measured: Some(finding.time_s.0),
        roof: finding.roof_s.map(|roof| roof.0),
        needed: finding
            .kernel()
            .and_then(|kernel| Some(kernel.needed_roof_s?.0)),
    };
    let name = if finding.is_for_a_step() {
        "Time of a step"
    } else {
        "Time"
    };
    breakdown.figure(Axis::linear(name, Unit::Si("s")), time)
}

fn method(finding: &Finding) -> String {
    let samples = finding.samples.filter(|_| finding.whole().is_none());
    let mut parts = vec![
        said("Median of ", samples, " samples"),
        said("", finding.cache, " cache"),
    ];
    match &finding.subject {
        Subject::Stencil(stencil) => {
            parts.insert(1, said("timer: ", stencil.timer, ""));
            let schedule = Some(&stencil.schedule).filter(|schedule| !schedule.is_empty());
            parts.push(said("calls: ", stencil.calls, ""));
            parts.extend([
                said("result: ", stencil.check, ""),
                said("schedule: ", schedule, ""),
            ]);
        }
        Subject::Kernel(kernel) => {
            parts.push(format!(
                "timer: {} · launches: {}",
                kernel.timer, kernel.all.launches
            ));
        }
        _ => {}
    }
    parts.push(said("a copy in turns: ", finding.copy_time(), ""));
    dotted(parts.iter().chain([&finding.method]))
}

pub(super) fn shares(kernels: &[Kernel]) -> Option<Block> {
    let row = |kernel: &Kernel| {
        let share = kernel.finding.fraction_of_roof?;
        let figure = format!("{} · {}", kernel.of_roof(), kernel.finding.time_s);
        Some(Row::bar(kernel.numbered(), figure, share, Style(0)))
    };
    let rows = Vec::from_iter(kernels.iter().filter_map(row));
    rows.first()?;
    let axis = Axis::linear("Share of the roof", Unit::Percent).tight();
    let mut chart = Rows::new(axis, rows);
    chart.rules.push(Rule::new(1.0, "roof"));
    let caption = "The shortest time that the ceilings allow, over the measured time.";
    Some(Block::figure("share", "Share of the roof", caption, chart))
}
