//! Google Benchmark's JSON.
//!
//! A benchmark has a row for each repetition, rows of aggregates, or both. Its time is
//! `real_time`, which is also where a manual timer's reading goes.

use std::collections::HashMap;
use std::fmt;

use kernroof_results::comparison::{Kind, Origin};
use kernroof_units::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value};

use crate::error::Fault;
use crate::estimate::{Estimate, mean_and_variance};
use crate::results::{Case, Results, Timing};

const TOOL: &str = "Google Benchmark";

#[derive(Deserialize)]
struct File {
    context: Context,
    benchmarks: Vec<Members>,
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
    family_index: Option<u64>,
    per_family_instance_index: Option<u64>,
    repetitions: Option<f64>,
    repetition_index: Option<u64>,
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

/// What tells a benchmark from the others. Two may have the same name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity<'a> {
    /// In the order of their registration.
    place: [Option<u64>; 2],
    name: &'a str,
    /// Where there is no place: how many earlier rows had the same name and role.
    occurrence: usize,
}

/// The tool's own members of a row. A user's counters follow them, as numbers under any name.
#[derive(Default)]
struct Members(Map<String, Value>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        let never_numbers = [
            "aggregate_name",
            "error_occurred",
            "error_message",
            "skipped",
            "skip_message",
        ];
        while let Some((key, value)) = members.next_entry::<String, Value>()? {
            if !(value.is_number() && never_numbers.contains(&&*key)) {
                self.0.entry(key).or_insert(value);
            }
        }
        Ok(self)
    }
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
        let suffixed = (self.name.rsplit_once('_')).filter(|(_, suffix)| {
            AGGREGATES.contains(suffix) && self.run_type.as_deref() != Some("iteration")
        });
        let (stem, suffix) =
            suffixed.map_or((&*self.name, None), |(stem, suffix)| (stem, Some(suffix)));
        (
            self.run_name.as_deref().unwrap_or(stem),
            self.aggregate_name.as_deref().or(suffix),
        )
    }

    fn has_run(&self) -> bool {
        self.error_occurred != Some(true) && self.skipped != Some(true)
    }
}

impl Context {
    /// The processor is not named, and its clock differs from run to run.
    fn device(&self) -> Option<String> {
        let sizes = Vec::from_iter(
            self.caches
                .iter()
                .flatten()
                .map(|cache| cache.size.to_string()),
        );
        Some(if sizes.is_empty() {
            format!("{} CPUs", self.num_cpus?)
        } else {
            format!(
                "{} CPUs with caches of {}",
                self.num_cpus?,
                sizes.join(", ")
            )
        })
    }
}

pub(super) fn read(json: &str) -> Result<Results, Fault> {
    let file: File = serde_json::from_str(json).map_err(Fault::malformed(TOOL))?;
    if let Some(version @ 2..) = file.context.json_schema_version {
        return Err(Fault::TooNew {
            tool: TOOL,
            version,
        });
    }
    let rows = (file.benchmarks.into_iter()).map(|Members(own)| Row::deserialize(own));
    let rows: Vec<_> = rows
        .collect::<Result<_, _>>()
        .map_err(Fault::malformed(TOOL))?;
    let (mut order, mut rows_of) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    let mut seen = HashMap::new();
    for row in &rows {
        // Fits of the complexity belong to a whole family, and hold no time.
        let (name, aggregate @ (None | Some("mean" | "stddev"))) = row.names() else {
            continue;
        };
        let place = [row.family_index, row.per_family_instance_index];
        let count = seen
            .entry((place, name, aggregate, row.repetition_index))
            .or_insert(0);
        let identity = Identity {
            place,
            name,
            occurrence: *count,
        };
        *count += usize::from(
            row.repetition_index.is_some() || aggregate.is_some() && row.run_type.is_some(),
        );
        let rows = rows_of.entry(identity).or_default();
        order.extend(rows.is_empty().then_some(identity));
        rows.push(row);
    }
    // Random interleaving writes them in another order each time.
    order.sort_by_key(|identity| identity.place);
    let case = |identity: Identity| case(identity.name, &rows_of[&identity], file.context.device());
    Ok(Results {
        cases: order.into_iter().map(case).collect(),
        origins: vec![Origin::of_tool(TOOL)],
        ..Results::default()
    })
}

/// The repetitions that ran count, as they do in the tool's own aggregates.
fn case(name: &str, rows: &[&Row], device: Option<String>) -> Case {
    let mut case = Case::named(name.into(), device);
    let of =
        |aggregate| (rows.iter()).filter(move |row| row.has_run() && row.names().1 == aggregate);
    case.samples = of(None).filter_map(|row| row.seconds()).collect();
    let mean = match case.samples[..] {
        [] => of(Some("mean")).next().and_then(|mean| {
            let deviation = of(Some("stddev")).find_map(|row| row.seconds());
            // Aggregates are written from two repetitions on.
            Estimate::of_mean(mean.seconds()?, deviation, mean.repetitions.unwrap_or(2.0))
        }),
        [only] => Estimate::of_loop(only),
        ref times => {
            let (mean, variance) = mean_and_variance(times);
            Estimate::of_mean(mean, Some(variance.sqrt()), times.len() as f64)
        }
    };
    case.timings.extend(Timing::new(
        Kind::Cpu,
        "Google Benchmark's loop",
        None,
        mean,
    ));
    if mean.is_none() {
        if let Some(row) = rows.iter().find(|row| row.error_occurred == Some(true)) {
            case.fail(row.error_message.as_deref().unwrap_or("?"));
        } else if let Some(row) = rows.iter().find(|row| !row.has_run()) {
            case.excuse = Some(format!(
                "skipped: {}",
                row.skip_message.as_deref().unwrap_or("?")
            ));
        }
    }
    case
}
