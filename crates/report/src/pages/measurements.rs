//! The page of plain measurements: those of `kernroof.measure`, of the pytest fixture and of other tools.

use kernroof_results::measured::{Measured, Measurements};
use kernroof_units::Seconds;

use crate::chart::{Axis, Plot, Point, Series, Unit};
use crate::figures::samples::{Distribution, spreads};
use crate::figures::times;
use crate::page::{Block, Page, Section};
use crate::words::{counted, dotted, listed, shown, time};

/// More samples than this are not drawn in their order.
const MOST_IN_ORDER: usize = 20_000;

pub(super) fn page(Measurements { results, failed }: &Measurements) -> Page {
    let devices = listed(results.iter().map(device));
    let mut sections = Section::each(results, "measurements", 1, section);
    if let ([only], []) = (&mut sections[..], &failed[..]) {
        let title = std::mem::replace(&mut only.heading, devices);
        return Page::headed(title, String::new(), sections);
    }
    let medians = results
        .iter()
        .map(|result| (result.name.clone(), result.time_s.0));
    let cases =
        (results.iter()).filter_map(|result| Some((result.name.clone(), distribution(result)?)));
    let has_means = results.iter().any(|result| result.is_mean);
    let title = if has_means { "Time" } else { "Median time" };
    let failures =
        (failed.iter()).map(|test| Block::Warning(format!("{}: {}", test.name, test.reason)));
    let charts = [
        times(title, medians.collect()),
        spreads(&Vec::from_iter(cases)),
    ];
    let blocks = failures.chain(charts.into_iter().flatten());
    sections.insert(0, Section::new("", &devices, blocks.collect()));
    Page {
        title: counted(results.len(), "measurement"),
        subtitle: devices,
        sections,
    }
}

fn device(result: &Measured) -> String {
    shown(result.provenance.device.as_ref())
}

fn distribution(result: &Measured) -> Option<Distribution> {
    let median = (!result.is_mean).then_some(result.time_s);
    Distribution::of(&result.samples_s, median, None)
}

fn section(result: &Measured) -> Section {
    let interval = (result.interval).map(|ends| format!("{} to {}", ends.low, ends.high));
    let statistic = if result.is_mean { "mean" } else { "median" };
    let mut blocks = vec![Block::Facts(vec![
        (statistic, result.time_s.to_string()),
        ("its 95% interval", shown(interval)),
        ("timer", result.timer.clone()),
        ("cache", shown(result.cache)),
    ])];
    blocks.extend((result.warnings.iter()).map(|warning| Block::Warning(warning.to_string())));
    blocks.extend(distribution(result).map(|samples| samples.histogram()));
    blocks.extend(in_order(&result.samples_s));
    let kernels = (result.kernels.iter()).map(|kernel| (kernel.name.clone(), kernel.time.0));
    blocks.extend(times("Time on the GPU in one call", kernels.collect()));
    let name = if result.name.is_empty() {
        "Measurement"
    } else {
        &result.name
    };
    Section::new(name, dotted([name, &device(result)]), blocks)
}

/// Drift and steps show here, and not in a histogram.
fn in_order(samples: &[Seconds]) -> Option<Block> {
    if !(2..=MOST_IN_ORDER).contains(&samples.len()) {
        return None;
    }
    let samples = Vec::from_iter(samples.iter().map(|sample| sample.0));
    let point = |(number, sample): (u32, f64)| {
        Point::new(
            number.into(),
            sample,
            format!("sample {number}: {}", time(sample)),
        )
    };
    let x = Axis::linear("Number of the sample", Unit::Count).including([0.0]);
    let mut plot = Plot::new(x.tight(), Axis::suiting("Time", Unit::Si("s"), &samples));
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
