//! The page of `kernroof analyze`. A kernel needs only a time: one from another library has no
//! prediction, samples or code, and may have no counts.

use serde_json::Value;

use super::{device, listed, warnings};
use crate::chart::{Axis, Entry, Mark, Point, Row, Rows, Rule, Series, Style, Unit};
use crate::figures::breakdown::Breakdown;
use crate::figures::roofline::{self, Ceilings};
use crate::figures::samples::Distribution;
use crate::page::{Block, MOST_CHART_ROWS, Page, Section};
use crate::read::{Lenient, distinct, grouped};
use crate::words::{bandwidth, cell, counted, dotted, flop_rate, percent, plain, time};

/// More points than this are labelled by number.
const MOST_NAMES: usize = 8;
/// More would push the roofline out of sight. The table has all kernels.
const MOST_TIME_BARS: usize = 15;

struct Kernel<'a> {
    number: usize,
    /// With its type and shape, if those tell it from another of its name.
    label: String,
    time: f64,
    result: &'a Value,
}

/// `whole` is the call or program that the kernels are from, or null.
pub(super) fn page(results: &[Value], whole: &Value) -> Page {
    let kernels = kernels(results);
    let devices = listed(results.iter().map(device));
    // A whole without kernels is its own result.
    let whole = Some(whole).filter(|it| it.is_object() && results.first() != Some(it));
    if let ([kernel], None) = (&kernels[..], whole) {
        let mut section = kernel.section(roofline(&[kernel]));
        section.heading.clear();
        return Page {
            title: kernel.label.clone(),
            subtitle: dotted([Some(devices), Some(arrays(kernel.result))]),
            sections: vec![section],
        };
    }
    let wrong = kernels.iter().filter(|it| it.is_wrong());
    let blocks = Vec::from_iter(wrong.map(|it| Block::Warning(it.numbered())));
    let mut sections = vec![Section::new("", "", blocks)];
    sections.extend(whole.map(|it| summary(it, &kernels)));
    let by_device = grouped(&kernels, |it| device(it.result));
    sections.extend(Section::each(
        &by_device,
        "devices",
        usize::MAX,
        |(device, kernels)| Section::new("", device, Vec::from_iter(roofline(kernels))),
    ));
    sections.push(Section::new(
        "",
        &devices,
        shares(&kernels)
            .into_iter()
            .chain([table(&kernels)])
            .collect(),
    ));
    sections.extend(Section::each(&kernels, "kernels", 3, |it| it.section(None)));
    Page {
        title: dotted([
            whole.and_then(|it| it["name"].word()),
            Some(counted(kernels.len() as f64, "kernel")),
        ]),
        subtitle: devices,
        sections,
    }
}

/// The whole's verdict, and where its time goes.
fn summary(whole: &Value, kernels: &[Kernel]) -> Section {
    let seconds = |key: &str| cell(whole[key].number(), time);
    let mut blocks = vec![Block::Facts(vec![
        ("GPU busy", seconds("time_s")),
        ("idle", seconds("idle_s")),
        ("roof", seconds("roof_s")),
        (
            "of the roof",
            cell(whole["fraction_of_roof"].number(), percent),
        ),
        ("bound by", whole["bound_by"].text().into()),
    ])];
    blocks.extend(conclusions(whole));
    let others = ["transfers", "stencils"].map(|key| whole[key].items());
    let parts = (kernels.iter().map(|it| (it.numbered(), it.result))).chain(
        others
            .into_iter()
            .flatten()
            .map(|it| (it["name"].text().into(), it)),
    );
    let mut parts =
        Vec::from_iter(parts.filter_map(|(name, it)| {
            Some((name, it["total_s"].number()?, it["saving_s"].number()?))
        }));
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    if parts.len() > MOST_TIME_BARS {
        let rest = parts.split_off(MOST_TIME_BARS - 1);
        let (total, saving) =
            (rest.iter()).fold((0.0, 0.0), |sum, it| (sum.0 + it.1, sum.1 + it.2));
        parts.push((format!("{} others", rest.len()), total, saving));
    }
    let rows = Vec::from_iter(parts.into_iter().map(|(name, total, saving)| {
        let kept = (total - saving).max(0.0);
        let marks = vec![
            Mark::Bar([0.0, kept], Style(0), 1.0),
            Mark::Bar([kept, total], Style(0), Mark::LIGHT),
        ];
        Row::new(&name, time(total), marks)
    }));
    if !rows.is_empty() {
        let mut chart = Rows::new(Axis::linear("Time", Unit::Si("s")).including([0.0]), rows);
        chart.legend = vec![Entry::Bar("could be saved".into(), Style(0), Mark::LIGHT)];
        let caption = "All launches of each kernel, and what they would gain on its roof.";
        blocks.push(Block::figure("time", "Where the time goes", caption, chart));
    }
    blocks.push(Block::Text(whole["method"].text().into()));
    Section::new("", whole["name"].text(), blocks)
}

fn conclusions(result: &Value) -> Vec<Block> {
    let advice = result["advice"].items().iter();
    let advice = advice.map(|it| Block::Text(format!("Next: {}", it.text())));
    let verdict = Block::Text(result["verdict"].text().into());
    [verdict]
        .into_iter()
        .chain(advice)
        .chain(warnings(result))
        .collect()
}

fn kernels(results: &[Value]) -> Vec<Kernel<'_>> {
    let mut kernels = Vec::new();
    for (name, alike) in grouped((1..).zip(results), |it| it.1["name"].text()) {
        let has_shapes = distinct(alike.iter().map(|it| arrays(it.1))).len() > 1;
        kernels.extend(alike.iter().map(|&(number, result)| {
            let is_wrong = result["check"] == "different";
            let label = [
                Some(name.to_owned()),
                has_shapes.then(|| arrays(result)),
                result["iterate"]["steps_per_pass"]
                    .number()
                    .map(|it| counted(it, "step") + " in a pass"),
                is_wrong.then(|| "WRONG RESULT".into()),
            ];
            Kernel {
                number,
                label: dotted(label),
                time: result["time_s"].number().unwrap_or_default(),
                result,
            }
        }));
    }
    kernels.sort_by_key(|it| it.number);
    kernels
}

/// Such as `float32 512×512`, or `64×1×1 blocks` if only the launch is known.
fn arrays(result: &Value) -> String {
    let joined = |key: &str, between| {
        Vec::from_iter(result[key].items().iter().filter_map(Value::word)).join(between)
    };
    if result["grid"].is_array() {
        return format!("{} blocks", joined("grid", "×"));
    }
    format!("{} {}", joined("dtypes", "/"), joined("shape", "×"))
        .trim()
        .into()
}

impl Kernel<'_> {
    fn numbered(&self) -> String {
        format!("{}. {}", self.number, self.label)
    }

    fn is_wrong(&self) -> bool {
        self.result["check"] == "different"
    }

    fn rate(&self, key: &str) -> Option<f64> {
        Some(self.result[key].positive()? / self.time)
    }

    fn share(&self) -> Option<f64> {
        self.result["fraction_of_roof"].number()
    }

    fn point(&self) -> Option<Point> {
        let flops = self.result["flops"].positive()?;
        let (x, y) = (flops / self.result["bytes"].positive()?, flops / self.time);
        let share = self
            .share()
            .map(|it| format!(", {} of its roof", percent(it)));
        let tip = format!("{}: {} FLOP/B, {}", self.label, plain(x), flop_rate(y));
        y.is_finite().then(|| Point {
            roof: self.result["roof_s"].positive().map(|it| flops / it),
            ..Point::new(x, y, tip + &share.unwrap_or_default())
        })
    }

    fn section(&self, roofline: Option<Block>) -> Section {
        let (result, prediction) = (self.result, &self.result["prediction"]);
        let mut blocks = vec![Block::Facts(vec![
            ("time", time(self.time)),
            ("roof", cell(result["roof_s"].number(), time)),
            ("of the roof", cell(self.share(), percent)),
            ("limiter", result["limiter"].text().into()),
            ("traffic", cell(self.rate("bytes"), bandwidth)),
            ("arithmetic", cell(self.rate("flops"), flop_rate)),
        ])];
        blocks.extend(conclusions(result));
        blocks.extend(roofline);
        let part = |it: &Value| Some((it["name"].text().to_owned(), it["time_s"].number()?));
        let breakdown = Breakdown {
            parts: prediction["parts"]
                .items()
                .iter()
                .filter_map(part)
                .collect(),
            predicted: prediction["time_s"].number(),
            measured: Some(self.time),
            roof: result["roof_s"].number(),
        };
        let of = if result["iterate"].is_object() {
            "Time of a step"
        } else {
            "Time"
        };
        blocks.extend(breakdown.figure(Axis::linear(of, Unit::Si("s")), time));
        blocks.extend(Distribution::of(result).map(|it| it.histogram()));
        blocks.push(Block::Text(self.method()));
        if let Some(source) = result["source"].as_str() {
            let is_own = result["version"] == "as_written";
            let title = if is_own {
                "The loops as written"
            } else {
                "Generated code"
            };
            blocks.push(Block::Code(title.into(), source.into()));
        }
        if let Some(symbol) = result["symbol"].as_str().filter(|&it| it != result["name"]) {
            blocks.push(Block::Code("Full name".into(), symbol.into()));
        }
        let subject = [result["name"].text(), &device(result), &arrays(result)].map(String::from);
        Section::new(self.numbered(), dotted(subject.map(Some)), blocks)
    }

    fn method(&self) -> String {
        let said = |key: &str, before: &str, after: &str| {
            Some(format!("{before}{}{after}", self.result[key].word()?))
        };
        dotted([
            said("samples", "Median of ", " samples"),
            said("timer", "timer: ", ""),
            said("cache", "", " cache"),
            said("calls", "calls: ", ""),
            said("launches", "launches: ", ""),
            said("check", "result: ", ""),
            said("schedule", "schedule: ", ""),
            said("method", "", ""),
        ])
    }
}

fn table(kernels: &[Kernel]) -> Block {
    let headings = [
        "#",
        "Kernel",
        "Time",
        "Roof",
        "Of the roof",
        "Limiter",
        "Traffic",
        "Arithmetic",
    ];
    let row = |it: &Kernel| {
        vec![
            it.number.to_string(),
            it.label.clone(),
            time(it.time),
            cell(it.result["roof_s"].number(), time),
            cell(it.share(), percent),
            it.result["limiter"].text().into(),
            cell(it.rate("bytes"), bandwidth),
            cell(it.rate("flops"), flop_rate),
        ]
    };
    Block::table(&headings, kernels.iter().map(row))
}

/// For kernels on one device.
fn roofline(kernels: &[&Kernel]) -> Option<Block> {
    let mut described = kernels.iter().map(|it| Ceilings::of(&it.result["machine"]));
    let ceilings = described.find(|it| !it.is_empty()).unwrap_or_default();
    let mut placed = Vec::from_iter(kernels.iter().filter_map(|it| Some((it, it.point()?))));
    if placed.is_empty() && ceilings.is_empty() {
        return None;
    }
    let mut caption = match ceilings.is_empty() {
        true => format!(
            "{}. The results hold no ceilings.",
            device(kernels[0].result)
        ),
        false => format!(
            "{}. Slopes are measured copy rates. A kernel's own roof follows its mix of reads and \
             writes, what the caches keep and the overhead of a call, so it need not lie on a line.",
            device(kernels[0].result)
        ),
    };
    let mut legend = Vec::new();
    if placed.iter().any(|it| it.1.roof.is_some()) {
        legend.push(Entry::Roof("its own roof".into()));
    }
    let (without, all) = (kernels.len() - placed.len(), placed.len());
    if all > MOST_CHART_ROWS {
        caption += &format!(" These are the first {MOST_CHART_ROWS} of {all} points.");
        placed.truncate(MOST_CHART_ROWS);
    }
    for (kernel, point) in &mut placed {
        point.label = Some(match all {
            1 => dotted([
                Some(kernel.label.clone()),
                kernel.share().map(|it| percent(it) + " of its roof"),
            ]),
            ..=MOST_NAMES => kernel.numbered(),
            _ => kernel.number.to_string(),
        });
        legend.extend((all > MOST_NAMES).then(|| Entry::Words(kernel.numbered())));
    }
    if without > 0 {
        let without = counted(without as f64, "kernel");
        legend.push(Entry::Words(format!(
            "No point: {without} without FLOPs or bytes"
        )));
    }
    let rates = placed.iter().map(|it| it.1.y.max(it.1.roof.unwrap_or(0.0)));
    let ceilings = ceilings.up_to(rates.fold(0.0, f64::max));
    // Where there is no room for all labels, those of the longest kernels come first.
    placed.sort_by(|a, b| b.0.time.total_cmp(&a.0.time));
    let series = Series {
        name: if placed.is_empty() { "" } else { "measured" }.into(),
        style: Style(1),
        points: placed.into_iter().map(|it| it.1).collect(),
        ..Series::default()
    };
    let mut plot = roofline::plot(&ceilings, vec![series]);
    plot.legend = legend;
    if all > MOST_NAMES {
        plot.aspect = 0.8;
    }
    Some(Block::figure("roofline", "Roofline", caption, plot))
}

fn shares(kernels: &[Kernel]) -> Option<Block> {
    let row = |it: &Kernel| {
        let figure = dotted([Some(percent(it.share()?)), Some(time(it.time))]);
        Some(Row::bar(it.numbered(), figure, it.share()?, Style(0)))
    };
    let rows = Vec::from_iter(kernels.iter().filter_map(row));
    rows.first()?;
    let mut chart = Rows::new(
        Axis::linear("Share of the roof", Unit::Percent).tight(),
        rows,
    );
    chart.rules.push(Rule {
        at: 1.0,
        label: "roof".into(),
        tip: "roof".into(),
    });
    let caption = "The shortest time that the ceilings allow, over the measured time.";
    Some(Block::figure("share", "Share of the roof", caption, chart))
}
