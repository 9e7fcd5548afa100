//! Criterion.rs's `estimates.json`, in nanoseconds.
//!
//! A benchmark has a folder with one for each baseline. `new` is the latest run, and `change` holds
//! fractions under the same keys. The benchmark's name is in a file beside the estimates.

use std::path::Path;

use kernroof_results::comparison::{Kind, Origin};
use kernroof_toolchain::read_at_most;
use serde::Deserialize;

use crate::error::Fault;
use crate::estimate::Estimate;
use crate::results::{Case, Results, Timing};

const TOOL: &str = "Criterion";
const ESTIMATES: &str = "estimates.json";
/// Criterion's default. Where it took fewer, the interval errs on the wide side.
const SAMPLES: f64 = 100.0;

#[derive(Deserialize)]
struct File {
    mean: Figure,
    slope: Option<Figure>,
    std_dev: Option<Figure>,
}

#[derive(Deserialize)]
struct Figure {
    point_estimate: f64,
    standard_error: f64,
    confidence_interval: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Benchmark {
    full_id: String,
}

pub(super) fn read(json: &str, path: Option<&Path>) -> Result<Results, Fault> {
    let file: File = serde_json::from_str(json).map_err(|_| Fault::Foreign)?;
    // Of Criterion's whole files, only that of a change has no deviation.
    if file.mean.confidence_interval.is_some() && file.std_dev.is_none() {
        return Err(Fault::Foreign);
    }
    // The time that Criterion prints.
    let typical = file.slope.unwrap_or(file.mean);
    let deviation = typical.standard_error * SAMPLES.sqrt();
    let mean = Estimate::of_mean(typical.point_estimate / 1e9, Some(deviation / 1e9), SAMPLES);
    let mut case = Case::named(path.and_then(name_of).unwrap_or("benchmark".into()), None);
    case.timings
        .extend(Timing::new(Kind::Cpu, "Criterion's loop", None, mean));
    Ok(Results {
        cases: vec![case],
        origins: vec![Origin::of_tool(TOOL)],
        ..Results::default()
    })
}

/// The name of the benchmark, if `path` is that of its estimates.
pub(super) fn name_of(path: &Path) -> Option<String> {
    let beside = path
        .ends_with(ESTIMATES)
        .then(|| path.with_file_name("benchmark.json"))?;
    let bytes = read_at_most(&beside, 1 << 20).ok()?;
    let benchmark: Benchmark =
        serde_json::from_str(&kernroof_results::encoding::decode(bytes)).ok()?;
    Some(benchmark.full_id)
}

/// Whether a file below `root` is one of Criterion's that holds no estimates of the latest run.
pub(super) fn is_aside(path: &Path, root: &Path) -> bool {
    let Some(baseline) = path
        .parent()
        .filter(|folder| folder.join(ESTIMATES).is_file())
    else {
        return false;
    };
    let has_newer = baseline != root
        && !baseline.ends_with("new")
        && baseline.with_file_name("new").join(ESTIMATES).is_file();
    let others = ["benchmark.json", "sample.json", "tukey.json"];
    others.iter().any(|name| path.ends_with(name)) || path.ends_with(ESTIMATES) && has_newer
}
