//! kernroof's own documents: those of [`crate::Record`]s and of `kernroof analyze --json`.

use kernroof_timing::{Cache, Interval, Provenance, Timer, Unsteadiness};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{layout, profile};
use crate::estimate::Estimate;
use crate::record::FORMAT;
use crate::results::{Case, Timing};
use crate::{Failure, Fault, Kind, Origin, Results};

const TOOL: &str = "kernroof";

#[derive(Deserialize)]
struct Version {
    format: u64,
}

#[derive(Deserialize)]
struct File {
    results: Vec<Value>,
    #[serde(default)]
    profile: Value,
    #[serde(default)]
    failed: Vec<Failure>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    time_s: f64,
    interval: Interval,
    /// C loops as they are written name none.
    timer: Option<Timer>,
    cache: Cache,
    samples_s: Option<Vec<f64>>,
    unsteadiness: Option<Unsteadiness>,
    #[serde(flatten)]
    provenance: Provenance,
    // An analysis has these, and only a count of its samples.
    samples: Option<f64>,
    shape: Option<Vec<i64>>,
    dtypes: Option<Vec<String>>,
    threads: Option<u64>,
    check: Option<String>,
}

pub(super) fn read(json: &str) -> Result<Results, Fault> {
    let version = (layout::<Version>(json, TOOL).map_err(|_| Fault::Foreign)?).format;
    if version > FORMAT {
        return Err(Fault::TooNew {
            tool: TOOL,
            version,
        });
    }
    let file: File = layout(json, TOOL).map_err(|_| Fault::Foreign)?;
    // Other commands write the same kind of document, with no times or with predicted ones.
    let is_timed = |result: &Value| result.get("time_s").is_some() && result.get("links").is_none();
    if !file.results.is_empty() && !file.results.iter().any(is_timed) {
        return Err(Fault::Foreign);
    }
    let (mut results, mut kernels) = (Results::default(), Vec::new());
    for result in file
        .results
        .iter()
        .filter(|&result| *result != file.profile)
    {
        if result.get("launches").is_some() && !file.profile.is_null() {
            kernels.push(part(result)?);
            continue;
        }
        let entry: Entry = part(result)?;
        results.add_origin((&entry.provenance).into());
        results.cases.push(entry.case());
    }
    if let Some(whole) = part::<Option<profile::Whole>>(&file.profile)? {
        results.add_origin(Origin::of_tool(TOOL));
        (results.cases).extend(kernels.iter().map(|kernel| whole.case_of(kernel, &kernels)));
        results.cases.push(whole.case(results.cases.is_empty()));
    }
    for failure in file.failed {
        let mut test = Case::named(failure.name, None);
        test.fail(&failure.reason);
        results.failed_tests.push(test);
    }
    Ok(results)
}

fn part<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    T::deserialize(value).map_err(|reason| Fault::Malformed { tool: TOOL, reason })
}

pub(super) fn timing(timer: Timer, cache: Cache, median: Option<Estimate>) -> Option<Timing> {
    let kind = match (timer, cache) {
        (Timer::Cpu, _) => Kind::Cpu,
        (_, Cache::Cold) => Kind::Cold,
        (_, Cache::Warm) => Kind::Warm,
    };
    Timing::new(kind, &format!("{timer} with a {cache} cache"), median, None)
}

impl Entry {
    fn case(&self) -> Case {
        let mut case = Case::named(self.label(), self.device());
        if self.check.as_deref() == Some("different") {
            case.fail("its result is wrong");
        } else {
            case.timings.extend(self.timing());
        }
        case
    }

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
        Some(Timing {
            unsteadiness: self.unsteadiness.clone(),
            ..timing(self.timer.unwrap_or(Timer::Cpu), self.cache, median)?
        })
    }
}
