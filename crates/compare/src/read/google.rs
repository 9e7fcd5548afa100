//! Google Benchmark's JSON.
//!
//! A benchmark has a row for each repetition, rows of aggregates, or both. Its time is
//! `real_time`, which is also where a manual timer's reading goes.

use std::collections::HashMap;

use kernroof_units::Bytes;
use serde::Deserialize;

use super::layout;
use crate::estimate::{Estimate, mean_and_variance};
use crate::results::{Case, Timing};
use crate::{Fault, Kind, Origin, Results};

const TOOL: &str = "Google Benchmark";

#[derive(Deserialize)]
struct File {
    context: Context,
    benchmarks: Vec<Row>,
}

#[derive(Deserialize)]
struct Context {
    json_schema_version: Option<u64>,
    num_cpus: Option<u64>,
    caches: Option<Vec<Cache>>,
}

#[derive(Deserialize)]
struct Cache {
    size: Bytes,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    run_name: Option<String>,
    run_type: Option<String>,
    aggregate_name: Option<String>,
    repetitions: Option<f64>,
    real_time: Option<f64>,
    #[serde(default)]
    time_unit: Unit,
    error_occurred: Option<bool>,
    error_message: Option<String>,
    skipped: Option<bool>,
    skip_message: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Unit {
    #[default]
    Ns,
    Us,
    Ms,
    S,
}

impl Row {
    fn seconds(&self) -> Option<f64> {
        let per_second = match self.time_unit {
            Unit::Ns => 1e9,
            Unit::Us => 1e6,
            Unit::Ms => 1e3,
            Unit::S => 1.0,
        };
        Some(self.real_time? / per_second)
    }

    /// The benchmark's name, and the aggregate's. Early releases tell them only by a suffix.
    fn names(&self) -> (&str, Option<&str>) {
        const AGGREGATES: [&str; 6] = ["mean", "median", "stddev", "cv", "BigO", "RMS"];
        let suffixed = (self.name.rsplit_once('_')).filter(|it| {
            AGGREGATES.contains(&it.1) && self.run_type.as_deref() != Some("iteration")
        });
        let (stem, suffix) = suffixed.map_or((&*self.name, None), |it| (it.0, Some(it.1)));
        (
            self.run_name.as_deref().unwrap_or(stem),
            self.aggregate_name.as_deref().or(suffix),
        )
    }

    fn excuse(&self) -> Option<String> {
        let told =
            |what, why: &Option<String>| format!("{what}: {}", why.as_deref().unwrap_or("?"));
        match (self.error_occurred, self.skipped) {
            (Some(true), _) => Some(told("failed", &self.error_message)),
            (_, Some(true)) => Some(told("skipped", &self.skip_message)),
            _ => None,
        }
    }
}

impl Context {
    /// The processor is not named, and its clock differs from run to run.
    fn device(&self) -> Option<String> {
        let sizes = Vec::from_iter(self.caches.iter().flatten().map(|it| it.size.to_string()));
        Some(match sizes.is_empty() {
            true => format!("{} CPUs", self.num_cpus?),
            false => format!(
                "{} CPUs with caches of {}",
                self.num_cpus?,
                sizes.join(", ")
            ),
        })
    }
}

pub(super) fn read(json: &str) -> Result<Results, Fault> {
    let file: File = layout(json, TOOL)?;
    if let Some(version @ 2..) = file.context.json_schema_version {
        return Err(Fault::TooNew {
            tool: TOOL,
            version,
        });
    }
    let (mut order, mut rows_of) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for row in &file.benchmarks {
        // Fits of the complexity belong to a whole family, and hold no time.
        if let (name, None | Some("mean" | "stddev")) = row.names() {
            let rows = rows_of.entry(name).or_default();
            order.extend(rows.is_empty().then_some(name));
            rows.push(row);
        }
    }
    let case = |name: &str| {
        let rows = &rows_of[name];
        let excuse = rows.iter().find_map(|row| row.excuse());
        let mean = estimate(rows).filter(|_| excuse.is_none());
        Case {
            timings: Vec::from_iter(Timing::new(
                Kind::Cpu,
                "Google Benchmark's loop",
                None,
                mean,
            )),
            excuse,
            ..Case::named(name.into(), file.context.device())
        }
    };
    Ok(Results {
        cases: order.into_iter().map(case).collect(),
        origins: vec![Origin::of_tool(TOOL)],
        ..Results::default()
    })
}

fn estimate(rows: &[&Row]) -> Option<Estimate> {
    let of = |aggregate| rows.iter().filter(move |row| row.names().1 == aggregate);
    match Vec::from_iter(of(None).filter_map(|row| row.seconds()))[..] {
        [] => {
            let mean = of(Some("mean")).next()?;
            let deviation = of(Some("stddev")).find_map(|row| row.seconds());
            // Aggregates are written from two repetitions on.
            Estimate::of_mean(mean.seconds()?, deviation, mean.repetitions.unwrap_or(2.0))
        }
        [only] => Estimate::of_loop(only),
        ref times => {
            let (mean, variance) = mean_and_variance(times);
            Estimate::of_mean(mean, Some(variance.sqrt()), times.len() as f64)
        }
    }
}
