//! pytest-benchmark's JSON, from `--benchmark-json` or from its storage folder.

use kernroof_results::comparison::{Kind, Origin};
use serde::Deserialize;
use serde_json::Value;

use crate::error::Fault;
use crate::estimate::Estimate;
use crate::results::{Case, Results, Timing};

const TOOL: &str = "pytest-benchmark";

/// Hooks may put anything into the parts that are left as values.
#[derive(Deserialize)]
struct File {
    machine_info: Value,
    #[serde(default)]
    commit_info: Value,
    benchmarks: Vec<Benchmark>,
}

#[derive(Deserialize)]
struct Benchmark {
    name: String,
    fullname: Option<String>,
    #[serde(default)]
    options: Value,
    stats: Statistics,
}

#[derive(Deserialize)]
struct Statistics {
    rounds: f64,
    mean: Option<f64>,
    stddev: Option<f64>,
    median: Option<f64>,
    q1: Option<f64>,
    q3: Option<f64>,
    #[serde(default)]
    data: Vec<f64>,
}

pub(super) fn read(json: &str) -> Result<Results, Fault> {
    let file: File = serde_json::from_str(json).map_err(Fault::malformed(TOOL))?;
    let cpu = &file.machine_info["cpu"];
    let device = cpu["brand_raw"].as_str().or(cpu["brand"].as_str());
    let case = |benchmark: Benchmark| {
        let stats = benchmark.stats;
        let median = (stats.median)
            .and_then(|at| Estimate::of_median(at, stats.q1.zip(stats.q3), stats.rounds));
        let mean = (stats.mean).and_then(|at| Estimate::of_mean(at, stats.stddev, stats.rounds));
        let timer = benchmark.options["timer"].as_str().unwrap_or("clock");
        let name = benchmark.fullname.unwrap_or(benchmark.name);
        Case {
            timings: Vec::from_iter(Timing::new(
                Kind::Cpu,
                &format!("{TOOL}'s {timer}"),
                median,
                mean,
            )),
            samples: stats.data,
            ..Case::named(name, device.map(String::from))
        }
    };
    let commit =
        (file.commit_info["id"].as_str()).filter(|id| !["unversioned", "unknown"].contains(id));
    let origin = Origin {
        commit: commit.map(String::from),
        dirty: commit.and(file.commit_info["dirty"].as_bool()),
        ..Origin::of_tool(TOOL)
    };
    Ok(Results {
        cases: file.benchmarks.into_iter().map(case).collect(),
        origins: vec![origin],
        ..Results::default()
    })
}
