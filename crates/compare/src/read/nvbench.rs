//! NVBench's JSON, as it and kernroof's suites write it.
//!
//! From version 1.0.0 on, states, axis values and summaries are lists, and a summary has a tag.
//! Before that they were objects, keyed by a title. In both, numbers are strings and an empty list
//! is `null`. The summaries say all that is needed, so the sample files may be missing.

use std::collections::HashMap;

use kernroof_timing::{Provenance, Unsteadiness};
use kernroof_units::Seconds;
use serde::Deserialize;
use serde_json::Value;

use super::items::Items;
use super::layout;
use crate::estimate::Estimate;
use crate::results::{Case, Key, Timing};
use crate::{Fault, Kind, Origin, Results};

const TOOL: &str = "NVBench";
/// Below this, events round a batch may show how fast the host launches, and not the kernel.
const LAUNCH_BOUND: Seconds = Seconds(20e-6);

/// How the reason to skip a state starts if it raised, or if the run did not survive until its end.
const FAILURES: [&str; 2] = ["Unexpected error", "The run ended before"];

/// The titles of the unversioned layout, with the tags that replaced them.
const TAGS: [(&str, &str); 4] = [
    ("Number of Samples (Cold)", "nv/cold/sample_size"),
    ("Average GPU Time (Cold)", "nv/cold/time/gpu/mean"),
    (
        "GPU Relative Standard Deviation (Cold)",
        "nv/cold/time/gpu/stdev/relative",
    ),
    ("Average GPU Time (Batch)", "nv/batch/time/gpu/mean"),
];

#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    meta: Value,
}

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    devices: Items<Device>,
    benchmarks: Items<Benchmark>,
}

#[derive(Deserialize)]
struct Device {
    id: u64,
    name: String,
}

#[derive(Deserialize)]
struct Benchmark {
    name: String,
    states: Items<State>,
}

#[derive(Deserialize)]
struct State {
    name: Option<String>,
    /// Junk in a state that runs on the CPU.
    #[serde(default)]
    device: Value,
    gpu_timer: Option<String>,
    #[serde(default)]
    axis_values: Items<Named>,
    #[serde(default)]
    summaries: Items<Summary>,
    unsteadiness: Option<Unsteadiness>,
    is_skipped: Option<bool>,
    skip_reason: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    name: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize)]
struct Summary {
    tag: Option<String>,
    #[serde(default)]
    data: Items<Named>,
    /// Where the unversioned layout keeps the figure.
    value: Option<Named>,
}

impl Named {
    fn number(&self) -> Option<f64> {
        (self.value.as_f64()).or_else(|| self.value.as_str()?.parse().ok())
    }

    /// The same for every way to write the value.
    fn text(&self) -> String {
        match (self.kind.as_deref(), self.number(), &self.value) {
            (Some("float64"), Some(number), _) => number.to_string(),
            (.., Value::String(text)) => text.clone(),
            (.., other) => other.to_string(),
        }
    }
}

pub(super) fn read(json: &str) -> Result<Results, Fault> {
    let meta = layout::<Header>(json, TOOL)?.meta;
    if let Some(version @ 2..) = meta["version"]["json"]["major"].as_u64() {
        return Err(Fault::TooNew {
            tool: TOOL,
            version,
        });
    }
    let provenance = Provenance::deserialize(&meta["kernroof"]).ok();
    let file: File = layout(json, TOOL)?;
    let suite = Suite {
        gpus: (file.devices.0.into_iter().map(|(_, it)| (it.id, it.name))).collect(),
        provenance,
    };
    let mut results = Results::default();
    results.add_origin((suite.provenance.as_ref()).map_or(Origin::of_tool(TOOL), Origin::from));
    for (_, benchmark) in &file.benchmarks.0 {
        let cases = benchmark.states.0.iter();
        (results.cases)
            .extend(cases.map(|(title, state)| suite.case(&benchmark.name, title, state)));
    }
    Ok(results)
}

struct Suite {
    gpus: HashMap<u64, String>,
    /// Present if kernroof ran it.
    provenance: Option<Provenance>,
}

impl Suite {
    fn case(&self, benchmark: &str, title: &str, state: &State) -> Case {
        let name = state.name.as_deref().unwrap_or(title);
        let (on_gpu, axes) = match name.strip_prefix("Device=") {
            Some(rest) => (true, rest.split_once(' ').map_or("", |it| it.1)),
            None => (false, name),
        };
        let timings = match state.is_skipped {
            Some(true) => Vec::new(),
            _ => self.timings(state),
        };
        let on_gpu = timings.first().map_or(on_gpu, |it| it.kind != Kind::Cpu);
        let gpu = state.device.as_u64().filter(|_| on_gpu);
        let mut parameters = Vec::from_iter(
            (state.axis_values.0.iter())
                .map(|(title, axis)| (axis.name.as_ref().unwrap_or(title).clone(), axis.text())),
        );
        parameters.sort();
        let mut case = Case {
            key: Key {
                name: benchmark.into(),
                parameters,
                gpu,
                ..Key::default()
            },
            label: format!("{benchmark} {axes}").trim_end().into(),
            device: gpu.map_or_else(|| self.cpu(), |id| self.gpus.get(&id).cloned()),
            timings,
            ..Case::named(String::new(), None)
        };
        if state.is_skipped == Some(true) {
            let reason = state.skip_reason.as_deref().unwrap_or("?");
            if FAILURES.iter().any(|start| reason.starts_with(start)) {
                case.fail(reason);
            } else {
                case.excuse = Some(format!("skipped: {reason}"));
            }
        }
        case
    }

    /// Only kernroof names the processor, and only if no GPU was used.
    fn cpu(&self) -> Option<String> {
        let provenance = self.provenance.as_ref().filter(|it| it.driver.is_none());
        provenance?.device.clone()
    }

    fn timings(&self, state: &State) -> Vec<Timing> {
        let figures = Figures::of(state);
        let timer = match state.gpu_timer.as_deref() {
            None | Some("cuda_events") => "events",
            Some(timer) => timer,
        };
        let cold = figures.timing(Kind::Cold, timer, "nv/cold", "gpu");
        let mean = figures
            .get("nv/batch/time/gpu/mean")
            .and_then(Estimate::of_loop);
        let mut batch = Timing::new(Kind::Batch, timer, None, mean);
        if let (Some(batch), Some(mean), "events") = (&mut batch, mean, timer) {
            // A warm kernel that takes much longer than a cold one was waiting for its launch.
            let alone = figures.get("nv/cold/time/gpu/mean");
            batch.on_host =
                mean.time < LAUNCH_BOUND || alone.is_some_and(|it| mean.time.0 > 1.2 * it);
        }
        // kernroof takes the cost of reading the clock out, and NVBench leaves it in.
        let clock = (self.provenance.as_ref()).map_or("NVBench's clock", |_| "cpu");
        let cpu = || {
            Some(Timing {
                unsteadiness: state.unsteadiness.clone(),
                ..figures.timing(Kind::Cpu, clock, "nv/cpu_only", "cpu")?
            })
        };
        [cold.or_else(cpu), batch].into_iter().flatten().collect()
    }
}

/// A state's numbers, by tag.
struct Figures<'a>(HashMap<&'a str, f64>);

impl<'a> Figures<'a> {
    fn of(state: &'a State) -> Self {
        let figure = |(title, summary): &'a (String, Summary)| {
            let renamed = || Some(TAGS.iter().find(|it| it.0 == title)?.1);
            let mut data = summary.data.0.iter().map(|it| &it.1);
            let value = data.find(|it| it.name.as_deref() == Some("value"));
            Some((
                summary.tag.as_deref().or_else(renamed)?,
                value.or(summary.value.as_ref())?.number()?,
            ))
        };
        Self(state.summaries.0.iter().filter_map(figure).collect())
    }

    fn get(&self, tag: &str) -> Option<f64> {
        self.0.get(tag).copied()
    }

    fn timing(&self, kind: Kind, timer: &str, phase: &str, processor: &str) -> Option<Timing> {
        let time = |name| self.get(&format!("{phase}/time/{processor}/{name}"));
        let count = self.get(&format!("{phase}/sample_size")).unwrap_or(1.0);
        let median = time("median")
            .and_then(|median| Estimate::of_median(median, time("q1").zip(time("q3")), count));
        let mean = time("mean").and_then(|mean| {
            Estimate::of_mean(mean, time("stdev/relative").map(|it| it * mean), count)
        });
        Timing::new(kind, timer, median, mean)
    }
}
