//! NVBench's JSON, version 1.0.0, with `meta.kernroof` and each state's `gpu_timer`,
//! `ranked_samples_s` and `unsteadiness` added.
//!
//! The values of a state's axes and summaries are strings, as NVBench writes them.

use std::path::Path;

use kernroof_timing::{Provenance, Timer, Unsteadiness};
use kernroof_units::Seconds;
use serde::Serialize;
use serde_json::json;

use super::samples::{SampleFile, SampleFiles};
use crate::gpu::Gpu;
use crate::worklist::Worklist;
use crate::{Axis, Kind, Settings, State, Value, summary};

#[derive(Serialize)]
pub(super) struct Meta {
    argv: Vec<String>,
    version: serde_json::Value,
    kernroof: Provenance,
}

impl Meta {
    pub(super) fn new(argv: &[String], kernroof: Provenance) -> Self {
        let version = json!({
            "json": {"major": 1, "minor": 0, "patch": 0, "string": "1.0.0"},
            // Readers expect the section, though no NVBench has written the file.
            "nvbench": {
                "major": 0, "minor": 0, "patch": 0, "string": "0.0.0",
                "git_branch": "", "git_sha": "", "git_is_dirty": false,
                "git_version": concat!("kernroof-", env!("CARGO_PKG_VERSION")),
            },
        });
        Self {
            argv: argv.into(),
            version,
            kernroof,
        }
    }
}

#[derive(Serialize)]
struct Document<'a> {
    meta: &'a Meta,
    devices: Vec<&'a Gpu>,
    benchmarks: Vec<BenchmarkEntry<'a>>,
}

#[derive(Serialize)]
struct BenchmarkEntry<'a> {
    name: &'a str,
    index: usize,
    #[serde(flatten)]
    settings: SettingsEntry,
    devices: &'a [u32],
    axes: Vec<AxisEntry<'a>>,
    states: Vec<StateEntry<'a>>,
}

#[derive(Serialize)]
struct SettingsEntry {
    min_samples: usize,
    cold_warmup_runs: usize,
    cold_max_warmup_walltime: Seconds,
    batch_target_time: Seconds,
    skip_time: Seconds,
    timeout: Seconds,
    stopping_criterion: &'static str,
}

#[derive(Serialize)]
struct AxisEntry<'a> {
    name: &'a str,
    r#type: Kind,
    flags: &'static str,
    values: Vec<AxisValue>,
}

#[derive(Serialize)]
struct AxisValue {
    input_string: String,
    description: String,
    value: Value,
}

#[derive(Serialize)]
struct StateEntry<'a> {
    name: String,
    #[serde(flatten)]
    settings: SettingsEntry,
    device: Option<u32>,
    type_config_index: u32,
    gpu_timer: Option<&'static str>,
    axis_values: Vec<Datum<'a>>,
    summaries: Vec<SummaryEntry<'a>>,
    ranked_samples_s: &'a [Seconds],
    #[serde(skip_serializing_if = "Option::is_none")]
    unsteadiness: Option<&'a Unsteadiness>,
    is_skipped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    skip_reason: Option<&'a str>,
}

#[derive(Serialize)]
struct SummaryEntry<'a> {
    tag: &'a str,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hide: Option<&'static str>,
    data: Vec<Datum<'a>>,
}

#[derive(Serialize)]
struct Datum<'a> {
    name: &'a str,
    r#type: Kind,
    value: String,
}

const HIDDEN: &str = "Hidden by default.";

/// `samples` are the sample files to name, and the path of the JSON file that they lie beside.
pub(super) fn document(
    meta: &Meta,
    worklist: &Worklist,
    samples: Option<(&SampleFiles, &Path)>,
) -> String {
    let mut benchmarks = Vec::new();
    let mut numbers = 0..;
    for (index, group) in worklist.groups.iter().enumerate() {
        let states = group.states.iter().zip(&mut numbers).map(|(it, number)| {
            let mut entry = state(it);
            if let Some((files, path)) = samples {
                let files = files.of_state(number).iter();
                (entry.summaries).extend(files.map(|file| sample_file(file, path)));
            }
            entry
        });
        benchmarks.push(BenchmarkEntry {
            name: &group.benchmark.name,
            index,
            settings: settings(&group.benchmark.settings),
            devices: &group.devices,
            axes: group.benchmark.axes.iter().map(axis).collect(),
            states: states.collect(),
        });
    }
    let document = Document {
        meta,
        devices: worklist.gpus.values().map(|gpu| &**gpu).collect(),
        benchmarks,
    };
    serde_json::to_string_pretty(&document).expect("all keys are strings") + "\n"
}

fn settings(settings: &Settings) -> SettingsEntry {
    SettingsEntry {
        min_samples: settings.min_samples,
        cold_warmup_runs: settings.cold_warmup_runs,
        cold_max_warmup_walltime: settings.cold_max_warmup_walltime,
        batch_target_time: settings.batch_target_time,
        skip_time: settings.skip_time,
        timeout: settings.timeout,
        stopping_criterion: settings.criterion.name(),
    }
}

fn axis(axis: &Axis) -> AxisEntry<'_> {
    let values = axis.coordinates().into_iter().map(|it| AxisValue {
        description: it.description().unwrap_or_default(),
        input_string: it.input,
        value: it.value,
    });
    AxisEntry {
        name: &axis.name,
        r#type: axis.kind,
        flags: if axis.is_power_of_two { "pow2" } else { "" },
        values: values.collect(),
    }
}

fn state(state: &State) -> StateEntry<'_> {
    let values = state.values().map(|(name, value)| datum(name, value));
    StateEntry {
        name: state.name(),
        settings: settings(&state.settings),
        device: state.device(),
        type_config_index: 0,
        gpu_timer: match state.timer {
            Some(Timer::Cupti) => Some("cupti"),
            Some(Timer::Events) => Some("cuda_events"),
            Some(Timer::Synchronized) => Some("synchronized"),
            Some(Timer::Cpu) | None => None,
        },
        axis_values: values.collect(),
        summaries: state.summaries.iter().map(summary).collect(),
        ranked_samples_s: &state.ranked_samples,
        unsteadiness: state.unsteadiness.as_ref(),
        is_skipped: state.skip_reason().is_some(),
        skip_reason: state.skip_reason(),
    }
}

fn summary(summary: &summary::Summary) -> SummaryEntry<'_> {
    SummaryEntry {
        tag: &summary.tag,
        name: &summary.name,
        description: summary.description.as_deref(),
        hint: summary.hint.map(|hint| json!(hint)),
        hide: summary.is_hidden.then_some(HIDDEN),
        data: vec![datum("value", &summary.value)],
    }
}

fn sample_file<'a>(file: &'a SampleFile, json: &Path) -> SummaryEntry<'a> {
    SummaryEntry {
        tag: &file.tag,
        name: file.heading,
        description: Some("One little-endian float32 for each sample"),
        hint: Some(file.hint.into()),
        hide: Some(HIDDEN),
        data: vec![
            datum("filename", &Value::Text(file.name(json))),
            datum("size", &Value::Integer(file.count as i64)),
        ],
    }
}

fn datum<'a>(name: &'a str, value: &Value) -> Datum<'a> {
    Datum {
        name,
        r#type: value.kind(),
        value: value.to_string(),
    }
}
