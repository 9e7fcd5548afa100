//! kernroof's own documents: those of [`crate::Record`]s and of `kernroof analyze --json`.

use kernroof_timing::{Cache, Interval, Provenance, Timer};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::layout;
use crate::estimate::Estimate;
use crate::record::FORMAT;
use crate::results::{Case, Timing};
use crate::{Fault, Kind, Results};

const TOOL: &str = "kernroof";

#[derive(Deserialize)]
struct Version {
    format: u64,
}

#[derive(Deserialize)]
struct File<T> {
    results: Vec<T>,
}

/// Other commands write the same kind of document, with no times in it.
#[derive(Deserialize)]
struct Glance {
    time_s: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    time_s: f64,
    interval: Interval,
    timer: Timer,
    cache: Cache,
    samples_s: Option<Vec<f64>>,
    #[serde(flatten)]
    provenance: Provenance,
    // An analysis has these, and only a count of its samples.
    samples: Option<f64>,
    shape: Option<Vec<i64>>,
    dtypes: Option<Vec<String>>,
    threads: Option<u64>,
}

pub(super) fn read(json: &str) -> Result<Results, Fault> {
    let version = (layout::<Version>(json, TOOL).map_err(|_| Fault::Foreign)?).format;
    if version > FORMAT {
        return Err(Fault::TooNew {
            tool: TOOL,
            version,
        });
    }
    let glances = (layout::<File<Glance>>(json, TOOL).map_err(|_| Fault::Foreign)?).results;
    if !glances.is_empty() && glances.iter().all(|it| it.time_s.is_none()) {
        return Err(Fault::Foreign);
    }
    let mut results = Results::default();
    for entry in layout::<File<Entry>>(json, TOOL)?.results {
        results.add_origin((&entry.provenance).into());
        results.cases.push(Case {
            timings: Vec::from_iter(entry.timing()),
            ..Case::named(entry.label(), entry.device())
        });
    }
    Ok(results)
}

impl Entry {
    fn label(&self) -> String {
        let dtypes = self.dtypes.as_ref().map(|names| names.join(","));
        let shape = (self.shape.as_ref())
            .map(|sizes| Vec::from_iter(sizes.iter().map(i64::to_string)).join("×"));
        let parts = [Some(self.name.clone()), dtypes, shape];
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    }

    fn device(&self) -> Option<String> {
        let device = self.provenance.device.as_ref()?;
        Some(match self.threads {
            Some(threads @ 2..) => format!("{device} on {threads} threads"),
            _ => device.clone(),
        })
    }

    fn timing(&self) -> Option<Timing> {
        let median = match &self.samples_s {
            Some(samples) => Estimate::of_samples(samples),
            None => Estimate::of_interval(self.time_s, self.interval, self.samples.unwrap_or(1.0)),
        };
        let kind = match (self.timer, self.cache) {
            (Timer::Cpu, _) => Kind::Cpu,
            (_, Cache::Cold) => Kind::Cold,
            (_, Cache::Warm) => Kind::Warm,
        };
        let timer = format!("{} with a {} cache", self.timer, self.cache);
        Timing::new(kind, &timer, median, None)
    }
}
