//! One benchmark on one GPU with one value of each axis: what its function sees, and its results.

use std::sync::Arc;

use kernroof_cuda::Stream;
use kernroof_results::suite::{Hint, Summary};
use kernroof_timing::{Timer, Unsteadiness};
use kernroof_units::Seconds;
use kernroof_units::order::ranked_samples;

use crate::axis::Coordinate;
use crate::error::listed;
use crate::gpu::{self, Gpu};
use crate::log::{Level, Line};
use crate::record::Samples;
use crate::{Benchmark, Error, Kind, Record, Settings, Value};

/// One case of a benchmark.
#[derive(Clone, Debug)]
pub struct State {
    /// How it is measured.
    pub settings: Settings,
    /// The items that one launch processes, from which their rate follows.
    pub elements: u64,
    pub(crate) bytes: u64,
    pub(crate) benchmark: String,
    pub(crate) gpu: Option<Arc<Gpu>>,
    pub(crate) coordinates: Vec<Coordinate>,
    pub(crate) summaries: Vec<Summary>,
    /// `None` until it has been measured.
    pub(crate) timer: Option<Timer>,
    pub(crate) samples: Option<Samples>,
    /// Enough of them to draw their distribution, which stay when the rest are taken away.
    pub(crate) ranked_samples: Vec<Seconds>,
    pub(crate) unsteadiness: Option<Unsteadiness>,
    /// What it has to say and has not said yet.
    pub(crate) log: Vec<Line>,
    pub(crate) skip_reason: Option<String>,
    stream: Option<Stream>,
}

/// A direction of memory traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// From memory.
    Reads,
    /// To memory.
    Writes,
}

impl State {
    pub(crate) fn new(
        benchmark: &Benchmark,
        gpu: Option<Arc<Gpu>>,
        coordinates: Vec<Coordinate>,
    ) -> Self {
        Self {
            settings: benchmark.settings,
            elements: 0,
            bytes: 0,
            benchmark: benchmark.name.clone(),
            gpu,
            coordinates,
            summaries: Vec::new(),
            timer: None,
            samples: None,
            ranked_samples: Vec::new(),
            unsteadiness: None,
            log: Vec::new(),
            skip_reason: None,
            stream: None,
        }
    }

    /// The number of its GPU, unless it is CPU-only.
    pub fn device(&self) -> Option<u32> {
        self.gpu.as_ref().map(|gpu| gpu.id)
    }

    /// The name and the value of each axis.
    pub fn values(&self) -> impl Iterator<Item = (&str, &Value)> {
        (self.coordinates.iter()).map(|coordinate| (coordinate.axis.as_str(), &coordinate.value))
    }

    /// The value of an axis, which has to be of this kind.
    pub fn value(&self, axis: &str, wanted: Kind) -> Result<&Value, Error> {
        match self.values().find(|(name, _)| *name == axis) {
            Some((_, value)) if value.kind() == wanted => Ok(value),
            Some((name, value)) => Err(Error::AxisKind {
                name: name.into(),
                found: value.kind(),
                wanted,
            }),
            None => Err(Error::UnknownAxis {
                name: axis.into(),
                known: listed(self.values().map(|(name, _)| name)),
            }),
        }
    }

    /// As in `Device=0 N=2^20 Q=0.5`.
    pub fn name(&self) -> String {
        let device = self.device().map(|id| format!("Device={id}"));
        let axes = (self.coordinates.iter())
            .map(|coordinate| format!("{}={}", coordinate.axis, coordinate.label()));
        Vec::from_iter(device.into_iter().chain(axes)).join(" ")
    }

    /// As in `copy [Device=0 N=2^20]`.
    pub fn description(&self) -> String {
        format!("{} [{}]", self.benchmark, self.name())
    }

    /// Where to launch work. A CPU-only state has the default stream, and so needs no driver.
    pub fn stream(&self) -> Result<Stream, Error> {
        match (self.stream, &self.gpu) {
            (Some(stream), _) => Ok(stream),
            (None, Some(gpu)) => Ok(gpu::stream(gpu)?),
            (None, None) => Ok(Stream::DEFAULT),
        }
    }

    /// Replaces the stream.
    pub fn set_stream(&mut self, stream: Stream) {
        self.stream = Some(stream);
    }

    /// Adds to `elements`, and shows the count in a column if that has a name.
    pub fn add_elements(&mut self, count: u64, column: &str) {
        self.elements = self.elements.saturating_add(count);
        self.add_count("nv/element_count", column, None, count);
    }

    /// Adds to the memory traffic of one launch, and shows it in a column if that has a name.
    pub fn add_traffic(&mut self, traffic: Traffic, bytes: u64, column: &str) {
        self.bytes = self.bytes.saturating_add(bytes);
        let tag = match traffic {
            Traffic::Reads => "nv/gmem/reads",
            Traffic::Writes => "nv/gmem/writes",
        };
        self.add_count(tag, column, Some(Hint::Bytes), bytes);
    }

    /// Shows a value in a column.
    pub fn add_column(&mut self, name: &str, value: Value) {
        let summary = Summary::new(format!("nv/python/{name}"), name, None, value);
        self.add_summary(summary.described(format!("User tag: {name}")));
    }

    /// Leaves the state out of the tables, and keeps it from being measured.
    pub fn skip(&mut self, reason: &str) {
        self.skip_reason = Some(reason.into());
    }

    /// Why it was skipped, if it was.
    pub fn skip_reason(&self) -> Option<&str> {
        self.skip_reason.as_deref()
    }

    /// Keeps the results of a trial.
    pub fn record(&mut self, record: Record) {
        self.summaries.extend(record.summaries);
        self.log.extend(record.log);
        let times = record.samples.iter().flat_map(|samples| &samples.times);
        self.ranked_samples = ranked_samples(times.copied());
        self.unsteadiness = record.unsteadiness;
        (self.timer, self.samples) = (record.timer, record.samples);
        self.skip_reason = self.skip_reason.take().or(record.skip_reason);
    }

    pub(crate) fn note(&mut self, level: Level, text: impl Into<String>) {
        self.log.push(Line::new(level, text));
    }

    fn add_count(&mut self, tag: &str, column: &str, hint: Option<Hint>, count: u64) {
        if !column.is_empty() {
            let value = Value::Integer(count.try_into().unwrap_or(i64::MAX));
            self.add_summary(Summary::new(format!("{tag}/{column}"), column, hint, value));
        }
    }

    /// Readers look summaries up by tag, so a later one replaces an earlier one.
    fn add_summary(&mut self, summary: Summary) {
        match self
            .summaries
            .iter_mut()
            .find(|earlier| earlier.tag == summary.tag)
        {
            Some(earlier) => *earlier = summary,
            None => self.summaries.push(summary),
        }
    }
}
