//! The pages of `kernroof copy`: its summary, and its sweeps.

use kernroof_results::copies::{CopySample, CopySummary, MemoryType, Rates, Timed};
use kernroof_units::Seconds;

use crate::chart::{Axis, Ceiling, Point, Row, Rows, Rule, Style, Unit, extent};
use crate::figures::curves;
use crate::figures::samples::{Distribution, spreads};
use crate::lists::{distinct, grouped};
use crate::page::{Block, Page, Section};
use crate::words::{
    bandwidth, cell, dotted, known, listed, plain, positive, said, shown, size, time,
};

const TITLE: &str = "Copies between host and GPU";

fn memory(rates: &Rates) -> String {
    rates.mem_type.by(rates.engine)
}

fn ways(rates: &Rates) -> [(&'static str, f64); 3] {
    [
        ("to device", rates.to_device.0),
        ("to host", rates.to_host.0),
        ("both ways", rates.both_ways.0),
    ]
}

fn point(curve: &str, bytes: f64, seconds: f64) -> Point {
    let rate = bytes / seconds;
    let tip = format!(
        "{curve}, {}: {} in {}",
        size(bytes),
        bandwidth(rate),
        time(seconds)
    );
    Point::new(bytes, rate, tip)
}

fn by_size(
    title: &str,
    caption: &str,
    all: Vec<(String, Vec<Point>)>,
    nominal: Option<f64>,
) -> Vec<Block> {
    let points = all.iter().flat_map(|(_, points)| points);
    let sizes = extent(points.filter_map(|point| positive(point.x)));
    let axis = Axis::log("Size of the copy", Unit::Size);
    let mut plots = curves(&axis, ("Rate", Unit::Si("B/s")), all);
    for plot in &mut plots {
        plot.y = plot.y.clone().including(nominal.map(|rate| rate * 1.08));
        plot.ceilings
            .extend(nominal.zip(sizes).map(|(rate, (least, most))| Ceiling {
                label: format!("link, nominal {}", bandwidth(rate)),
                style: Style::GREY,
                from: (least, rate),
                to: (most, rate),
            }));
    }
    let figure = |plot| Block::figure("sizes", title, caption, plot);
    plots.into_iter().map(figure).collect()
}

pub(super) fn summaries(summaries: &[CopySummary]) -> Page {
    let devices = listed(summaries.iter().map(|summary| summary.device.clone()));
    Page::headed(
        TITLE.into(),
        devices,
        Section::each(summaries, "summaries", 3, summary),
    )
}

fn summary(summary: &CopySummary) -> Section {
    let (nominal, pinning) = (
        summary.nominal.and_then(|rate| positive(rate.0)),
        summary.pinning,
    );
    let mut blocks = vec![Block::Facts(vec![
        ("link, nominal each way", cell(nominal, bandwidth)),
        (
            "pinned over pageable",
            said(
                "",
                pinning
                    .and_then(|pinning| positive(pinning.speedup))
                    .map(plain),
                "×",
            ),
        ),
        (
            "time to pin",
            known(pinning.unwrap_or_default().pin.0, time),
        ),
        (
            "copies until that pays",
            shown(pinning.and_then(|pinning| pinning.pays_after_copies)),
        ),
    ])];
    let curve = |rates: &&Rates| {
        let point = |timed: &Timed| point(&memory(rates), timed.bytes as f64, timed.time.0);
        (
            memory(rates),
            rates.to_device_by_size.iter().map(point).collect(),
        )
    };
    let sized = |title, lines: &[&Rates], nominal| {
        let caption = "Medians of repeated copies.";
        by_size(title, caption, lines.iter().map(curve).collect(), nominal)
    };
    // Copies within the device would dwarf the rest.
    let (within, over_link): (Vec<_>, Vec<_>) =
        (summary.rates.iter()).partition(|rates| rates.mem_type == MemoryType::Device);
    blocks.extend(sized("Rate to the device by size", &over_link, nominal));
    blocks.push(rates_over_link(&over_link, summary.bytes, nominal));
    blocks.extend(sized("Rate within the device by size", &within, None));

    let row = |rates: &Rates| {
        let mut row = vec![memory(rates)];
        row.extend(ways(rates).map(|(_, rate)| known(rate, bandwidth)));
        row.push(known(rates.latency.0, time));
        row.push(known(rates.half_rate_bytes as f64, size));
        row
    };
    let headings = [
        "Memory",
        "To device",
        "To host",
        "Both ways",
        "Latency",
        "Half rate at",
    ];
    blocks.push(Block::table(&headings, summary.rates.iter().map(row)));
    let subject = dotted([&summary.device, &shown(summary.link.as_ref())]);
    Section::new(&subject, &subject, blocks)
}

fn rates_over_link(lines: &[&Rates], bytes: usize, nominal: Option<f64>) -> Block {
    let mut rows = Vec::new();
    for rates in lines {
        for (style, (way, rate)) in ways(rates).into_iter().enumerate() {
            let name = format!("{} {way}", memory(rates));
            rows.extend(
                positive(rate).map(|rate| Row::bar(name, bandwidth(rate), rate, Style(style))),
            );
        }
    }
    let mut chart = Rows::new(Axis::linear("Rate", Unit::Si("B/s")), rows);
    chart.rules.extend(nominal.map(|at| Rule {
        tip: format!("nominal {}", bandwidth(at)),
        ..Rule::new(at, "link, each way")
    }));
    let bytes = size(bytes as f64);
    let caption = format!("Copies of {bytes}. Both ways counts the bytes of both.");
    Block::figure("rates", "Rates over the link", caption, chart)
}

/// The samples of one case at one size, without its warm-up.
struct Case {
    curve: String,
    bytes: f64,
    times: Distribution,
}

impl Case {
    fn name(&self) -> String {
        format!("{}, {}", self.curve, size(self.bytes))
    }

    fn median(&self) -> f64 {
        self.times.five[2]
    }

    fn rate(&self) -> f64 {
        self.bytes / self.median()
    }
}

fn cases(samples: &[CopySample]) -> Vec<Case> {
    let mut traits: Vec<fn(&CopySample) -> String> = vec![
        |sample| said(", pages ", sample.page_type, ""),
        |sample| said(", node ", sample.memory_node, ""),
        |sample| format!(", GPU {}", sample.device_id),
        |sample| said(", peer ", sample.peer_id, ""),
        |sample| format!(", {}", sample.device_codename),
        |sample| format!(", {}", sample.hostname),
    ];
    // A curve's name has only those that vary.
    traits.retain(|of| distinct(samples.iter().map(of).filter(|text| !text.is_empty())).len() > 1);
    let key = |sample: &&CopySample| {
        let mut curve = format!(
            "{} {}",
            sample.mem_type.by(sample.engine),
            sample.copy_method
        );
        curve.extend(traits.iter().map(|of| of(sample)));
        (curve, sample.bytes)
    };
    let case = |((curve, bytes), samples): ((String, usize), Vec<&CopySample>)| {
        let times = samples
            .iter()
            .map(|sample| Seconds(sample.copy_ns as f64 / 1e9));
        let times = Distribution::of(&Vec::from_iter(times), None, None)?;
        let bytes = bytes as f64;
        Some(Case {
            curve,
            bytes,
            times,
        })
    };
    let timed = samples.iter().filter(|sample| !sample.warm_up);
    grouped(timed, key).into_iter().filter_map(case).collect()
}

pub(super) fn sweep(samples: &[CopySample]) -> Page {
    let cases = cases(samples);
    let caption = "The bytes of a copy over its median time, without the warm-up.";
    let by_curve = grouped(&cases, |case| case.curve.clone());
    let mut blocks = if by_curve.len() < cases.len() {
        let point = |case: &Case| point(&case.curve, case.bytes, case.median());
        let curve =
            |(name, cases): (String, Vec<_>)| (name, cases.into_iter().map(point).collect());
        by_size(
            "Rate by size",
            caption,
            by_curve.into_iter().map(curve).collect(),
            None,
        )
    } else {
        let row = |case: &Case| {
            let figure = cell(Some(case.rate()), bandwidth);
            Row::bar(case.name(), figure, case.rate(), Style(0))
        };
        let axis = Axis::linear("Rate", Unit::Si("B/s"));
        let chart = Rows::new(axis, cases.iter().map(row).collect());
        vec![Block::figure("rates", "Rates", caption, chart)]
    };
    let times = cases.iter().map(|case| (case.name(), case.times.clone()));
    blocks.extend(spreads(&Vec::from_iter(times)));
    let row = |case: &Case| {
        vec![
            case.curve.clone(),
            size(case.bytes),
            cell(Some(case.rate()), bandwidth),
            time(case.median()),
            case.times.samples.len().to_string(),
        ]
    };
    let headings = ["Case", "Size", "Rate", "Median", "Samples"];
    blocks.push(Block::table(&headings, cases.iter().map(row)));
    let devices = listed(samples.iter().map(|sample| sample.device_codename.clone()));
    Page {
        title: TITLE.into(),
        sections: vec![Section::new("", &devices, blocks)],
        subtitle: devices,
    }
}
