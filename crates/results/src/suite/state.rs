//! One benchmark on one GPU with one value of each axis, and its figures under NVBench's tags.

use kernroof_timing::{Timer, Unsteadiness};
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::layouts::list;
use super::value::Value;
use crate::partial;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub name: String,
    #[serde(flatten, skip_deserializing)]
    pub settings: Option<Settings>,
    /// NVBench leaves junk here in a state that runs on the CPU.
    pub device: Option<i64>,
    pub type_config_index: u64,
    /// NVBench names none, and always uses events.
    pub gpu_timer: Option<GpuTimer>,
    #[serde(deserialize_with = "list")]
    pub axis_values: Vec<Datum>,
    #[serde(deserialize_with = "list")]
    pub summaries: Vec<Summary>,
    pub ranked_samples_s: Vec<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "partial::complete_parts")]
    pub unsteadiness: Option<Unsteadiness>,
    pub is_skipped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_reason: Option<String>,
}

/// They are written for NVBench's readers, and differ between its versions.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Settings {
    pub min_samples: usize,
    pub cold_warmup_runs: usize,
    pub cold_max_warmup_walltime: Seconds,
    pub batch_target_time: Seconds,
    pub skip_time: Seconds,
    pub timeout: Seconds,
    pub stopping_criterion: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuTimer {
    Cupti,
    CudaEvents,
    Synchronized,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// What programs know it by.
    pub tag: String,
    /// The heading of its column.
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<Hint>,
    /// Why it is left out of tables, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hide: Option<String>,
    #[serde(deserialize_with = "list")]
    pub data: Vec<Datum>,
}

/// The unit of a summary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hint {
    Duration,
    ItemRate,
    Frequency,
    Bytes,
    ByteRate,
    SampleSize,
    /// A fraction, shown in percent.
    Percentage,
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "Spelt", try_from = "Spelt")]
pub struct Datum {
    pub name: String,
    pub value: Option<Value>,
}

/// What a file beside the JSON holds of each sample, as little-endian float32 with no header.
#[derive(Clone, Copy, Debug)]
pub enum Samples {
    Times,
    Frequencies,
}

impl Samples {
    /// Those of `out.json` are in the folder `out.json-FOLDER`.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Times => "bin",
            Self::Frequencies => "freqs-bin",
        }
    }
}

/// A datum in a file, where numbers are strings.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Spelt {
    name: String,
    r#type: Option<String>,
    value: Json,
}

impl From<Datum> for Spelt {
    fn from(Datum { name, value }: Datum) -> Self {
        Self {
            name,
            r#type: value.as_ref().map(|value| value.kind().to_string()),
            value: value.map(|value| value.to_string()).into(),
        }
    }
}

impl TryFrom<Spelt> for Datum {
    type Error = String;

    fn try_from(
        Spelt {
            name,
            r#type,
            value,
        }: Spelt,
    ) -> Result<Self, String> {
        let text = match value {
            Json::Null => None,
            Json::String(text) => Some(text),
            number => Some(number.to_string()),
        };
        let value = text.map(|text| Value::parse(r#type.as_deref(), &text));
        let value = value.transpose().map_err(|why| format!("{name:?} {why}"))?;
        Ok(Self { name, value })
    }
}

impl GpuTimer {
    pub fn of(timer: Timer) -> Option<Self> {
        match timer {
            Timer::Cupti => Some(Self::Cupti),
            Timer::Events => Some(Self::CudaEvents),
            Timer::Synchronized => Some(Self::Synchronized),
            Timer::Cpu => None,
        }
    }
}

impl Datum {
    pub fn new(name: &str, value: Value) -> Self {
        Self {
            name: name.into(),
            value: Some(value),
        }
    }

    fn find<'a>(data: &'a [Self], name: &str) -> Option<&'a Value> {
        data.iter().find(|datum| datum.name == name)?.value.as_ref()
    }
}

impl Summary {
    pub fn new(tag: String, name: &str, hint: Option<Hint>, value: Value) -> Self {
        Self {
            tag,
            name: Some(name.into()),
            hint,
            data: vec![Datum::new("value", value)],
            ..Self::default()
        }
    }

    pub fn figure(tag: String, name: &str, hint: Hint, value: f64) -> Self {
        let value = match hint {
            Hint::SampleSize => Value::Integer(value as i64),
            _ => Value::Float(value),
        };
        Self::new(tag, name, Some(hint), value)
    }

    /// Names a file with a value for each of the `count` samples of a `phase`, such as `nv/cold`.
    pub fn of_file(samples: Samples, phase: &str, name: String, count: usize) -> Self {
        let (key, heading) = match samples {
            Samples::Times => ("sample_times", "Sample Times File"),
            Samples::Frequencies => ("sample_freqs", "Sample Frequencies File"),
        };
        let size = Datum::new("size", Value::Integer(count as i64));
        let summary = Self {
            tag: format!("nv/json/{}:{phase}/{key}", samples.folder()),
            name: Some(heading.into()),
            hint: Some(Hint::Other(format!("file/{key}"))),
            data: vec![Datum::new("filename", Value::Text(name)), size],
            ..Self::default()
        };
        summary
            .described("One little-endian float32 for each sample")
            .hidden()
    }

    pub fn described(mut self, description: impl Into<String>) -> Self {
        self.description = Some(description.into());
        self
    }

    pub fn hidden(mut self) -> Self {
        self.hide = Some("Hidden by default.".into());
        self
    }

    pub fn value(&self) -> Option<&Value> {
        Datum::find(&self.data, "value")
    }
}

impl State {
    /// How the reason to skip starts if the state raised,
    pub const RAISED: &str = "Unexpected error";
    /// and if the run did not survive until its end.
    pub const NOT_RUN: &str = "The run ended before";

    pub fn has_failed(&self) -> bool {
        let reason = self.skip_reason.as_deref().unwrap_or_default();
        self.is_skipped && (reason.starts_with(Self::RAISED) || reason.starts_with(Self::NOT_RUN))
    }

    /// Its name without the device, if it starts with one.
    pub fn name_on_gpu(&self) -> Option<&str> {
        let rest = self.name.strip_prefix("Device=")?;
        Some(rest.split_once(' ').map_or("", |(_, axes)| axes))
    }

    pub fn timer(&self) -> Timer {
        match self.gpu_timer {
            _ if self.is_cpu_only() => Timer::Cpu,
            Some(GpuTimer::Cupti) => Timer::Cupti,
            Some(GpuTimer::Synchronized) => Timer::Synchronized,
            Some(GpuTimer::CudaEvents) | None => Timer::Events,
        }
    }

    pub fn is_cpu_only(&self) -> bool {
        (self.summaries.iter()).any(|summary| summary.tag.starts_with("nv/cpu_only"))
    }

    pub fn value(&self, axis: &str) -> Option<&Value> {
        Datum::find(&self.axis_values, axis)
    }

    /// A skipped state has none.
    pub fn summary(&self, tag: &str) -> Option<&Summary> {
        (self.summaries.iter()).find(|summary| summary.tag == tag && !self.is_skipped)
    }

    /// The summaries that a table shows, each with its heading and its value.
    pub fn shown(&self) -> impl Iterator<Item = (&Summary, &str, &Value)> {
        let shown = (self.summaries.iter()).filter(|summary| summary.hide.is_none());
        shown.filter_map(|summary| Some((summary, summary.name.as_deref()?, summary.value()?)))
    }

    /// A figure of its single launches, such as `sample_size`.
    pub fn single(&self, key: &str) -> Option<f64> {
        let phase = if self.is_cpu_only() {
            "cpu_only"
        } else {
            "cold"
        };
        self.summary(&format!("nv/{phase}/{key}"))?
            .value()?
            .number()
    }

    /// A statistic of their times on the processor that they ran on, such as `median`.
    pub fn time(&self, statistic: &str) -> Option<f64> {
        self.time_summary(statistic)?.value()?.number()
    }

    pub fn time_summary(&self, statistic: &str) -> Option<&Summary> {
        let times = if self.is_cpu_only() {
            "cpu_only/time/cpu"
        } else {
            "cold/time/gpu"
        };
        self.summary(&format!("nv/{times}/{statistic}"))
    }

    /// The name of a file of its samples, and how many that should hold.
    pub fn file(&self, samples: Samples) -> Option<(&Value, Option<&Value>)> {
        let start = format!("nv/json/{}:", samples.folder());
        let summary = self
            .summaries
            .iter()
            .find(|summary| summary.tag.starts_with(&start))?;
        let [name, size] = ["filename", "size"].map(|name| Datum::find(&summary.data, name));
        Some((name?, size))
    }

    /// The mean time of a launch in a batch.
    pub fn batch_time(&self) -> Option<f64> {
        self.summary("nv/batch/time/gpu/mean")?.value()?.number()
    }
}
