//! The page of `kernroof bench`, and of NVBench's own files.
//!
//! A benchmark is drawn against its numeric axis with the most values, with a curve for each
//! combination of the other axes and the devices.

use kernroof_results::suite::{Benchmark, Gpu, Hint, Kind, State, Suite, Summary, Value};
use kernroof_timing::Timer;
use kernroof_units::with_prefix;

use crate::chart::{Axis, Point, Unit};
use crate::figures::samples::{Distribution, spreads};
use crate::figures::{curves, times};
use crate::lists::{distinct, grouped};
use crate::page::{Block, Page, Section};
use crate::table::{Keyed, Table};
use crate::words::{
    bandwidth, cell, counted, dotted, listed, percent, plain, said, separated, shown, size, time,
};

const ITEM_RATE: &str = "bw/item_rate";
const BYTE_RATE: &str = "bw/global/bytes_per_second";
/// The figures that a table shows in its own way. Any other gets a column under its own name.
const TABLED: [&str; 5] = [
    "/sample_size",
    "/time/cpu/",
    "/time/gpu/",
    ITEM_RATE,
    BYTE_RATE,
];

/// A state, with the name that tells it from the others of its benchmark.
#[derive(Clone, Copy)]
struct Named<'a> {
    name: &'a str,
    state: &'a State,
}

pub(super) fn page(suite: &Suite) -> Page {
    let provenance = suite.meta.kernroof.as_ref();
    let cpu = provenance
        .filter(|_| suite.devices.is_empty())
        .and_then(|own| own.device.clone());
    let name = |gpu: &Gpu| match suite.devices.len() {
        1 => gpu.name.clone(),
        _ => format!("Device={}: {}", gpu.id, gpu.name),
    };
    let devices = listed(suite.devices.iter().map(name).chain(cpu));
    let section = |benchmark: &Benchmark| section(benchmark, &devices);
    Page {
        title: counted(suite.benchmarks.len(), "benchmark"),
        sections: Section::each(&suite.benchmarks, "benchmarks", 6, section),
        subtitle: devices,
    }
}

fn section(benchmark: &Benchmark, devices: &str) -> Section {
    let names_device = distinct(benchmark.states.iter().map(|state| state.device)).len() > 1;
    let states = Vec::from_iter(benchmark.states.iter().map(|state| {
        let name = state
            .name_on_gpu()
            .filter(|_| !names_device)
            .unwrap_or(&state.name);
        let name = if name.is_empty() {
            &benchmark.name
        } else {
            name
        };
        Named { name, state }
    }));
    let mut timed = states.clone();
    timed.retain(|named| named.state.time("mean").is_some());

    let mut blocks = Vec::from_iter(failures(&benchmark.states));
    blocks.extend(overview(benchmark, &timed, names_device));
    let cases =
        (timed.iter()).filter_map(|named| Some((named.name.into(), distribution(named.state)?)));
    blocks.extend(match &Vec::from_iter(cases)[..] {
        [(_, only)] if !only.samples.is_empty() => Some(only.histogram()),
        cases => spreads(cases),
    });
    let methods = listed(timed.iter().map(|named| method(named.state)));
    blocks.extend([table(&states), Block::Text(methods), skipped(&states)]);
    Section::new(&benchmark.name, dotted([&benchmark.name, devices]), blocks)
}

/// The times of all states, and any rate that the benchmark declares.
fn overview(benchmark: &Benchmark, timed: &[Named], names_device: bool) -> Vec<Block> {
    let all = |holds: &dyn Fn(&State) -> bool| timed.iter().all(|named| holds(named.state));
    // Older files have no medians.
    let has_medians = all(&|state| state.time("median").is_some());
    let (statistic, name) = if has_medians {
        ("median", "Median")
    } else {
        ("mean", "Mean")
    };
    let processor = if all(&State::is_cpu_only) {
        "CPU"
    } else {
        "GPU"
    };
    let title = format!("{name} {processor} time");
    let Some(curves) = Curves::of(benchmark, timed, names_device) else {
        let cases = (timed.iter())
            .filter_map(|named| Some((named.name.into(), named.state.time(statistic)?)));
        return Vec::from_iter(times(&title, cases.collect()).filter(|_| timed.len() > 1));
    };
    let mut blocks = curves.figures("times", (&title, "s"), "", &|state| state.time(statistic));
    let mut rates = [
        (BYTE_RATE, "Bandwidth", "B/s"),
        (ITEM_RATE, "Rate", "Elem/s"),
    ]
    .into_iter();
    if let Some((key, title, unit)) =
        rates.find(|(key, ..)| !all(&|state| state.single(key).is_none()))
    {
        let caption = "The work that the benchmark declares, over its mean time.";
        blocks.extend(curves.figures("rates", (title, unit), caption, &|state| state.single(key)));
    }
    blocks
}

fn distribution(state: &State) -> Option<Distribution> {
    let [min, q1, median, q3, max] =
        ["min", "q1", "median", "q3", "max"].map(|name| state.time(name));
    let ranked = Distribution::of(&state.ranked_samples_s, None, None);
    Some(Distribution {
        five: [min?, q1?, median?, q3?, max?],
        samples: ranked.map(|ranked| ranked.samples).unwrap_or_default(),
        taken: state.single("sample_size").map(|count| count as usize),
    })
}

fn failures(states: &[State]) -> Option<Block> {
    let has_raised = |state: &&State| shown(state.skip_reason.as_ref()).starts_with(State::RAISED);
    let (failed, all) = (
        states.iter().filter(has_raised).count(),
        counted(states.len(), "state"),
    );
    let words = format!("{failed} of {all} failed; the last table says why");
    (failed > 0).then_some(Block::Warning(words))
}

fn method(state: &State) -> String {
    let timer = match state.timer() {
        Timer::Cpu => return "CPU times by the host's clock, with a warm cache".into(),
        Timer::Synchronized => "the host's clock until the GPU is idle",
        timer => timer.source(),
    };
    format!("GPU times by {timer}, with a cold cache except in a batch")
}

fn table(states: &[Named]) -> Block {
    const MOST_COLUMNS: usize = 24;
    let row = |&Named { name, state }: &Named| {
        let usual = [
            ("State", name.into()),
            ("Samples", cell(state.single("sample_size"), plain)),
            ("Median", cell(state.time("median"), time)),
            ("Mean", cell(state.time("mean"), time)),
            ("Noise", cell(state.time("stdev/relative"), percent)),
            ("Batch", cell(state.batch_time(), time)),
            (
                "Elements",
                cell(state.single(ITEM_RATE), |rate| with_prefix(rate, "/s")),
            ),
            ("Bandwidth", cell(state.single(BYTE_RATE), bandwidth)),
        ];
        let usual = usual.map(|(heading, text)| Keyed::new(heading, heading, text));
        let is_extra = |tag: &str| {
            tag.starts_with("nv/python/") || !TABLED.iter().any(|part| tag.contains(part))
        };
        let extras = state.shown().filter(|(summary, ..)| is_extra(&summary.tag));
        let extras = extras.map(|(summary, heading, value)| {
            Keyed::new(&summary.tag, heading, extra(summary, value))
        });
        usual.into_iter().chain(extras).collect()
    };
    let mut table = Table::of_keyed(
        states
            .iter()
            .filter(|named| !named.state.is_skipped)
            .map(row),
    );
    table.headings.truncate(MOST_COLUMNS);
    Block::Table(table)
}

fn extra(summary: &Summary, value: &Value) -> String {
    match (&summary.hint, value.number()) {
        (Some(Hint::Duration), Some(number)) => time(number),
        (Some(Hint::Percentage), Some(number)) => percent(number),
        (Some(Hint::ByteRate), Some(number)) => bandwidth(number),
        (Some(Hint::Bytes), Some(number)) => size(number),
        (Some(Hint::ItemRate), Some(number)) => with_prefix(number, "/s"),
        (Some(Hint::Frequency), Some(number)) => with_prefix(number, "Hz"),
        _ => value.to_string(),
    }
}

fn skipped(states: &[Named]) -> Block {
    let row = |named: &Named| vec![named.name.into(), shown(named.state.skip_reason.as_ref())];
    let skipped = states.iter().filter(|named| named.state.is_skipped);
    Block::table(&["Skipped", "Reason"], skipped.map(row))
}

struct Curves<'a> {
    axis: &'a str,
    x: Axis,
    /// The states of each curve, with their values on the axis.
    curves: Vec<(String, Vec<(f64, Named<'a>)>)>,
}

impl<'a> Curves<'a> {
    fn of(benchmark: &'a Benchmark, states: &[Named<'a>], names_device: bool) -> Option<Self> {
        let count =
            |axis: &str| distinct(states.iter().map(|named| shown(named.state.value(axis)))).len();
        let numeric = (benchmark.axes.iter().rev()).filter(|axis| axis.numeric_kind().is_some());
        let longest = numeric.max_by_key(|axis| count(&axis.name));
        let longest = longest.filter(|axis| count(&axis.name) > 1)?;
        let axis = &*longest.name;
        let placed =
            (states.iter()).map(|&named| Some((named.state.value(axis)?.number()?, named)));
        let placed: Vec<_> = placed.collect::<Option<_>>()?;
        let values = Vec::from_iter(placed.iter().map(|&(value, _)| value));
        let x = match longest.numeric_kind() {
            _ if longest.is_power_of_two() => Axis::log(axis, Unit::PowerOfTwo),
            Some(Kind::Integer) => Axis::along(axis, Unit::Count, &values),
            _ => Axis::along(axis, Unit::Plain(""), &values),
        };
        let curve = |&(_, Named { state, .. }): &(f64, Named)| {
            let others = benchmark.axes.iter().filter(|other| other.name != axis);
            let others =
                others.map(|other| said(&format!("{}=", other.name), state.value(&other.name), ""));
            let device = said("Device=", state.device.filter(|_| names_device), "");
            separated([device].into_iter().chain(others), " ")
        };
        let curves = grouped(placed, curve);
        Some(Self { axis, x, curves })
    }

    fn figures(
        &self,
        name: &str,
        (quantity, unit): (&str, &'static str),
        caption: &str,
        of: &dyn Fn(&State) -> Option<f64>,
    ) -> Vec<Block> {
        let point = |&(x, Named { name, state }): &(f64, Named)| {
            of(state).map(|y| Point::new(x, y, format!("{name}: {}", with_prefix(y, unit))))
        };
        let all = (self.curves.iter())
            .map(|(name, states)| (name.clone(), states.iter().filter_map(point).collect()));
        let title = format!("{quantity} by {}", self.axis);
        let plots = curves(&self.x, (quantity, Unit::Si(unit)), all.collect()).into_iter();
        (plots.map(|plot| Block::figure(name, &title, caption, plot))).collect()
    }
}
