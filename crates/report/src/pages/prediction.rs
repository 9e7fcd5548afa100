//! One result of `kernroof model`: its ECM terms, traffic, scaling, rooflines and compiled loops.

use kernroof_results::prediction::{Ecm, Link, OnGpu, Prediction, Predictor, Roofline, Traffic};

use super::conditions;
use crate::chart::{Axis, Entry, Mark, Plot, Point, Row, Rows, Series, Style, Unit};
use crate::figures::breakdown::{ACCESSES, ARITHMETIC, Breakdown, Team};
use crate::figures::roofline::{self, Ceilings};
use crate::page::Block;
use crate::words::{
    cell, counted, digits, dotted, flop_rate, known, listed, plain, positive, said, shown, time,
};

pub(super) const PER_LINE: &str =
    "CL is a cache line of work: the iterations that advance one line.";

const LEVELS: &str =
    "There is a point for each level, at the intensity of the modelled traffic through it.";

/// Named figures of one prediction.
pub(super) type Figures = Vec<(String, f64)>;

pub(super) fn cycles(count: f64) -> String {
    format!("{} cy/CL", digits(count))
}

pub(super) fn blocks(result: &Prediction) -> Vec<Block> {
    let (ecm, measured) = (result.ecm.as_ref(), result.benchmark.as_ref());
    let mut blocks = vec![Block::Facts(vec![
        ("predicted time", shown(result.time_s)),
        ("measured time", shown(measured.and_then(|run| run.time_s))),
        (
            "ECM",
            cell(ecm.and_then(|ecm| positive(ecm.cycles)), cycles),
        ),
        ("FLOP in an iteration", plain(result.flops_per_iteration)),
        (
            "iterations in a CL",
            known(result.iterations_per_line, plain),
        ),
    ])];
    blocks.push(Block::Text(said(
        "Limited by ",
        result.limiter.as_ref(),
        ".",
    )));
    blocks.extend((result.advice.iter()).flat_map(|advice| super::kernel::advice(&advice.text)));
    blocks.extend(result.warnings.iter().cloned().map(Block::Warning));
    blocks.extend(breakdown(result));
    blocks.extend((result.rooflines.iter().take(4)).map(|model| cpu_roofline(result, model)));
    blocks.extend(gpu_roofline(result));
    blocks.extend(traffic(&result.links));
    blocks.extend(conditions::figure(&result.layer_conditions));
    blocks.push(conditions::table(&result.layer_conditions));
    blocks.extend(ecm.and_then(scaling));
    blocks.extend(methods(result));
    blocks
}

/// How the figures were obtained, and the compiled loops.
pub(super) fn methods(result: &Prediction) -> Vec<Block> {
    let predictor = result.predictor.map(|predictor| match predictor {
        Predictor::Simulator => "by the cache simulator",
        Predictor::LayerConditions => "by layer conditions",
    });
    let loops = || result.in_core.iter().flatten();
    let methods = [
        ("Traffic", shown(predictor)),
        (
            "In the core",
            listed(loops().map(|core| core.method.clone())),
        ),
        (
            "Schedule",
            listed((result.launches.iter()).map(|launch| launch.schedule.clone())),
        ),
        (
            "Measured",
            shown(result.benchmark.as_ref().map(|run| &run.method)),
        ),
    ];
    let methods = methods.iter().filter(|(_, method)| !method.is_empty());
    let methods = methods.map(|(subject, method)| Block::Text(format!("{subject}: {method}.")));
    let compiled = loops().filter_map(|core| {
        let title = dotted([
            format!("Compiled loop {}", core.counter),
            said("line ", core.line, ""),
            shown(core.compiler.as_ref()),
        ]);
        Some(Block::Code(title, core.assembly.clone()?))
    });
    methods.chain(compiled).collect()
}

/// The cores that share the work, if there are several.
pub(super) fn several_cores(result: &Prediction) -> Option<usize> {
    result.cores.filter(|&cores| cores > 1)
}

/// Each resource's cycles for a cache line of work on one core, as far as the chosen models give
/// them.
pub(super) fn terms(result: &Prediction) -> Figures {
    if let Some((ecm, time)) = result.ecm.as_ref().zip(result.time_s) {
        let (parts, scale) = (ecm.parts_s.iter(), ecm.cycles / time.0);
        return parts
            .map(|(name, part)| (name.clone(), part.0 * scale))
            .collect();
    }
    let mut terms = Vec::new();
    if let Some([only]) = result.in_core.as_deref() {
        terms.push((ARITHMETIC.into(), only.overlapping_cycles));
        terms.push((ACCESSES.into(), only.non_overlapping_cycles));
    }
    terms.extend((result.links.iter()).filter_map(|link| Some((link.name.clone(), link.cycles?))));
    terms
}

/// A figure of each launch, added up over the passes of any time loop around them.
fn over_launches(result: &Prediction, of: impl Fn(&OnGpu) -> f64) -> Option<f64> {
    let launches = || result.launches.iter().map(|launch| &launch.prediction);
    let once = positive(launches().map(|launch| launch.time_s.0).sum())?;
    Some(launches().map(of).sum::<f64>() * result.time_s?.0 / once)
}

/// The time for which each of a GPU's resources is busy.
pub(super) fn busy(result: &Prediction) -> Figures {
    let first = result.launches.iter().take(1);
    let resources = first.flat_map(|launch| &launch.prediction.busy_s).take(16);
    let total = |(name, _): &(String, _)| {
        let own = |launch: &OnGpu| {
            let own = launch.busy_s.iter().filter(|(other, _)| other == name);
            own.map(|(_, time)| time.0).sum()
        };
        Some((name.clone(), over_launches(result, own)?))
    };
    resources.filter_map(total).collect()
}

fn breakdown(result: &Prediction) -> Option<Block> {
    if result.is_for_gpu() {
        let breakdown = Breakdown {
            parts: busy(result),
            predicted: result.time_s.map(|time| time.0),
            ..Breakdown::default()
        };
        return breakdown.figure(Axis::linear("Time", Unit::Si("s")), time);
    }
    let ecm = result.ecm.as_ref();
    let predicted = ecm.map(|ecm| ecm.cycles);
    let team = several_cores(result).map(|cores| Team { cores, predicted });
    let breakdown = Breakdown {
        parts: terms(result),
        predicted: match team {
            Some(_) => ecm.and_then(|ecm| ecm.cycles_by_cores.first().copied()),
            None => predicted,
        },
        measured: result.benchmark.as_ref().map(|run| run.cycles),
        roof: None,
        needed: None,
    };
    let axis = Axis::linear("Cycles per cache line of work", Unit::Plain("cy/CL"));
    breakdown.figure_for(team, axis, digits)
}

/// A point for each level, at the intensity of the traffic through it.
fn levelled(name: &str, intensities: &[(&str, f64)], rate: f64) -> Series {
    let is_predicted = name == "predicted";
    let point = |alike: &[(&str, f64)]| {
        let levels = Vec::from_iter(alike.iter().map(|&(level, _)| level)).join(", ");
        let (_, intensity) = alike[0];
        let tip = format!(
            "{levels}, {name}: {} FLOP/B, {}",
            plain(intensity),
            flop_rate(rate)
        );
        Point {
            label: is_predicted.then_some(levels),
            ..Point::new(intensity, rate, tip)
        }
    };
    // Levels with the same traffic share a point.
    let alike = intensities.chunk_by(|(_, a), (_, b)| (a / b - 1.0).abs() < 0.002);
    Series {
        name: name.into(),
        style: Style(usize::from(!is_predicted)),
        is_joined: false,
        is_predicted,
        points: alike.map(point).collect(),
    }
}

fn cpu_roofline(result: &Prediction, model: &Roofline) -> Block {
    let Some(per_line) = positive(result.flops_per_iteration * result.iterations_per_line) else {
        let words = "The loops have no floating-point operation, and so no roofline.";
        return Block::Text(words.into());
    };
    let (mut ceilings, mut intensities) = (Ceilings::default(), Vec::new());
    for level in model.levels.iter().take(8) {
        let named = |rate| Some((level.name.clone(), positive(rate)?));
        match level.bytes_per_s {
            Some(rate) => ceilings.levels.extend(named(rate.0)),
            None => ceilings.peaks.extend(level.flops_per_s.and_then(named)),
        }
        intensities.extend(positive(level.bytes.0).map(|bytes| (&*level.name, per_line / bytes)));
    }
    let measured = result.benchmark.as_ref().and_then(|run| run.time_s);
    let measured = measured.map(|time| result.flops_per_iteration * result.iterations / time.0);
    let rates = [("predicted", model.flops_per_s), ("measured", measured)].into_iter();
    let series =
        rates.filter_map(|(name, rate)| Some(levelled(name, &intensities, positive(rate?)?)));
    let caption = format!("{LEVELS} The bottleneck is {}.", model.bottleneck);
    let plot = roofline::plot(&ceilings, series.collect());
    Block::figure("roofline", &model.model, caption, plot)
}

fn gpu_roofline(result: &Prediction) -> Option<Block> {
    let flops = positive(result.flops_per_iteration * result.iterations)?;
    let intensity = |name, of: fn(&OnGpu) -> Traffic| {
        let moved = |launch: &OnGpu| (of(launch).loaded_bytes + of(launch).stored_bytes).0;
        Some((name, flops / positive(over_launches(result, moved)?)?))
    };
    let intensities = [
        intensity("L2", |launch| launch.l2),
        intensity("memory", |launch| launch.memory),
    ];
    let intensities = Vec::from_iter(intensities.into_iter().flatten());
    let series = levelled(
        "predicted",
        &intensities,
        flops / positive(result.time_s?.0)?,
    );
    let plot = roofline::plot(&Ceilings::of(result.machine.as_ref()?), vec![series]);
    let caption = format!("{LEVELS} Slopes are measured copy rates.");
    Some(Block::figure("roofline", "Roofline", caption, plot))
}

fn traffic(links: &[Link]) -> Option<Block> {
    links.first()?;
    let row = |link: &Link| {
        let (loaded, stored) = (link.loaded_lines, link.stored_lines);
        let marks = vec![
            Mark::Bar([0.0, loaded], Style(0), Mark::SOLID),
            Mark::Bar([loaded, loaded + stored], Style(1), Mark::LIGHT),
        ];
        Row::new(&link.name, format!("{loaded:.2} + {stored:.2}"), marks)
    };
    let axis = Axis::linear("Modelled traffic", Unit::Plain("lines/CL"));
    let mut chart = Rows::new(axis, links.iter().map(row).collect());
    chart.legend = vec![
        Entry::Bar("loaded".into(), Style(0), Mark::SOLID),
        Entry::Bar("stored".into(), Style(1), Mark::LIGHT),
    ];
    Some(Block::figure(
        "traffic",
        "Cache lines between the levels",
        PER_LINE,
        chart,
    ))
}

fn scaling(ecm: &Ecm) -> Option<Block> {
    let [single, _, ..] = ecm.cycles_by_cores[..] else {
        return None;
    };
    let point = |(cores, &time): (u32, &f64)| {
        let tip = format!("{}: {}", counted(cores, "core"), cycles(time));
        Some(Point::new(cores.into(), positive(single / time)?, tip))
    };
    let y = Axis::linear("Speed-up over one core", Unit::Plain("×")).including([0.0]);
    let mut plot = Plot::new(Axis::linear("Cores", Unit::Count), y);
    plot.aspect = 0.28;
    plot.series.push(Series {
        name: "predicted by ECM".into(),
        style: Style(0),
        is_joined: true,
        is_predicted: true,
        points: (1..).zip(&ecm.cycles_by_cores).filter_map(point).collect(),
    });
    let full = ecm.saturating_cores.map(|cores| counted(cores, "core"));
    let caption = said("A memory domain is saturated by ", full, ".");
    Some(Block::figure("scaling", "Scaling", caption, plot))
}
