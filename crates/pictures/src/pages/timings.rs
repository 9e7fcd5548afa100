//! The page of plain measurements: those of `kernroof.measure`, of the pytest fixture and of other tools.

use serde_json::Value;

use super::{device, listed, warnings};
use crate::chart::{Axis, Mark, Plot, Point, Row, Rows, Series, Style, Unit};
use crate::figures::samples::{Distribution, spreads};
use crate::page::{Block, Page, Section};
use crate::read::Lenient;
use crate::words::{cell, counted, dotted, time};

/// More samples than this are not drawn in their order.
const MOST_IN_ORDER: usize = 20_000;

pub(super) fn page(results: &[Value], failed: &[Value]) -> Page {
    let devices = listed(results.iter().map(device));
    let mut sections = Section::each(results, "measurements", 1, section);
    if let ([only], []) = (&mut sections[..], failed) {
        return Page {
            title: std::mem::take(&mut only.heading),
            subtitle: devices,
            sections,
        };
    }
    let name = |it: &Value| it["name"].text().to_owned();
    let medians = results
        .iter()
        .filter_map(|it| Some((name(it), it["time_s"].number()?)));
    let cases = Vec::from_iter(
        results
            .iter()
            .filter_map(|it| Some((name(it), Distribution::of(it)?))),
    );
    let title = if results.iter().any(is_mean) {
        "Time"
    } else {
        "Median time"
    };
    let charts = [times(title, medians.collect()), spreads(&cases)];
    let warn = |case: &Value| Block::Warning(format!("{}: {}", name(case), case["reason"].text()));
    let blocks = failed.iter().map(warn).chain(charts.into_iter().flatten());
    sections.insert(0, Section::new("", &devices, blocks.collect()));
    Page {
        title: counted(results.len() as f64, "measurement"),
        subtitle: devices,
        sections,
    }
}

/// Bars, or dots if the times need a logarithmic axis.
pub(super) fn times(title: &str, cases: Vec<(String, f64)>) -> Option<Block> {
    cases.first()?;
    let axis = Axis::suiting(
        title,
        Unit::Si("s"),
        &Vec::from_iter(cases.iter().map(|it| it.1)),
    );
    let row = |(name, value)| match axis.shows(0.0) {
        true => Row::bar(name, time(value), value, Style(0)),
        false => Row::new(name, time(value), vec![Mark::Dot(value, Style(0), false)]),
    };
    let rows = cases.into_iter().map(row).collect();
    Some(Block::figure("times", title, "", Rows::new(axis, rows)))
}

fn is_mean(result: &Value) -> bool {
    result["statistic"] == "mean"
}

fn section(result: &Value) -> Section {
    let ends = ["low_s", "high_s"].map(|it| result["interval"][it].number().map(time));
    let interval = ends.into_iter().collect::<Option<Vec<_>>>();
    let mut blocks = vec![Block::Facts(vec![
        (
            if is_mean(result) { "mean" } else { "median" },
            cell(result["time_s"].number(), time),
        ),
        (
            "its 95% interval",
            interval.unwrap_or_default().join(" to "),
        ),
        ("timer", result["timer"].text().into()),
        ("cache", result["cache"].text().into()),
    ])];
    blocks.extend(warnings(result));
    blocks.extend(Distribution::of(result).map(|it| it.histogram()));
    blocks.extend(in_order(&result["samples_s"].numbers()));
    let kernels = result["kernels"].items().iter();
    let kernels =
        kernels.filter_map(|it| Some((it["name"].text().to_owned(), it["time_s"].number()?)));
    blocks.extend(times("Time on the GPU in one call", kernels.collect()));
    let name = result["name"].as_str().unwrap_or("Measurement");
    Section::new(name, dotted([Some(name), Some(&device(result))]), blocks)
}

/// Drift and steps show here, and not in a histogram.
fn in_order(samples: &[f64]) -> Option<Block> {
    if !(2..=MOST_IN_ORDER).contains(&samples.len()) {
        return None;
    }
    let point = |(number, &it): (u32, &f64)| {
        Point::new(number.into(), it, format!("sample {number}: {}", time(it)))
    };
    let x = Axis::linear("Number of the sample", Unit::Count)
        .including([0.0])
        .tight();
    let mut plot = Plot::new(x, Axis::suiting("Time", Unit::Si("s"), samples));
    plot.aspect = 0.2;
    plot.series.push(Series {
        is_joined: true,
        points: (1..).zip(samples).map(point).collect(),
        ..Series::default()
    });
    Some(Block::figure(
        "order",
        "Samples in the order taken",
        "",
        plot,
    ))
}
