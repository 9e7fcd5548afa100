//! A run so far, as the document that every output is printed from.

use std::path::Path;

use kernroof_results::suite::{self, AxisValue, Datum, Gpu, Meta, Suite};

use super::samples::SampleFiles;
use crate::worklist::Worklist;
use crate::{Axis, Settings, State, Value};

pub(super) fn gpus(worklist: &Worklist) -> Vec<Gpu> {
    worklist.gpus.values().map(|gpu| Gpu::clone(gpu)).collect()
}

pub(super) fn suite(meta: &Meta, worklist: &Worklist) -> Suite {
    let benchmarks = worklist
        .groups
        .iter()
        .enumerate()
        .map(|(index, group)| suite::Benchmark {
            name: group.benchmark.name.clone(),
            index,
            settings: Some(settings(&group.benchmark.settings)),
            devices: group.devices.clone(),
            axes: group.benchmark.axes.iter().map(axis).collect(),
            states: group.states.iter().map(state).collect(),
        });
    Suite {
        meta: meta.clone(),
        devices: gpus(worklist),
        benchmarks: benchmarks.collect(),
    }
}

/// Names each state's sample files, which lie beside `json`.
pub(super) fn add_sample_files(suite: &mut Suite, files: &SampleFiles, json: &Path) {
    let states = (suite.benchmarks.iter_mut()).flat_map(|benchmark| &mut benchmark.states);
    for (number, state) in states.enumerate() {
        state.summaries.extend(files.summaries(number, json));
    }
}

fn settings(settings: &Settings) -> suite::Settings {
    suite::Settings {
        min_samples: settings.min_samples,
        cold_warmup_runs: settings.cold_warmup_runs,
        cold_max_warmup_walltime: settings.cold_max_warmup_walltime,
        batch_target_time: settings.batch_target_time,
        skip_time: settings.skip_time,
        timeout: settings.timeout,
        stopping_criterion: settings.criterion.name(),
    }
}

fn axis(axis: &Axis) -> suite::Axis {
    let values = axis.coordinates().into_iter().map(|coordinate| AxisValue {
        description: coordinate.description().unwrap_or_default(),
        input_string: coordinate.input,
        value: Some(match coordinate.value {
            // JSON has no such numbers.
            Value::Float(number) if !number.is_finite() => {
                Value::Text(Value::Float(number).to_string())
            }
            value => value,
        }),
        ..AxisValue::default()
    });
    let flags = axis.is_power_of_two.then_some(suite::Axis::POWER_OF_TWO);
    suite::Axis {
        name: axis.name.clone(),
        r#type: axis.kind.to_string(),
        flags: flags.unwrap_or_default().into(),
        values: values.collect(),
    }
}

fn state(state: &State) -> suite::State {
    let values = (state.values()).map(|(name, value)| Datum::new(name, value.clone()));
    suite::State {
        name: state.name(),
        settings: Some(settings(&state.settings)),
        device: state.device().map(i64::from),
        type_config_index: 0,
        gpu_timer: state.timer.and_then(suite::GpuTimer::of),
        axis_values: values.collect(),
        summaries: state.summaries.clone(),
        ranked_samples_s: state.ranked_samples.clone(),
        unsteadiness: state.unsteadiness.clone(),
        is_skipped: state.skip_reason.is_some(),
        skip_reason: state.skip_reason.clone(),
    }
}
