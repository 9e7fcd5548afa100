//! airspeed velocity's results for one commit on one machine, in version 2 of its format.
//!
//! A benchmark is a row of columns, and most columns hold a value for each combination of its
//! parameters. A result is `null` if it failed, and `NaN` if it was skipped.

use std::collections::BTreeMap;

use kernroof_results::comparison::{Kind, Origin};
use serde::Deserialize;
use serde_json::Value;

use crate::error::Fault;
use crate::estimate::Estimate;
use crate::results::{Case, Results, Timing};
use kernroof_results::encoding::with_non_numbers_as;

const TOOL: &str = "ASV";
const FORMAT: u64 = 2;
/// Far more than any suite has. It bounds what a damaged file can ask for.
const MOST_COMBINATIONS: usize = 100_000;

#[derive(Deserialize)]
struct Header {
    version: u64,
}

#[derive(Deserialize)]
struct File {
    commit_hash: Option<String>,
    #[serde(default)]
    params: Value,
    result_columns: Vec<String>,
    results: BTreeMap<String, Vec<Value>>,
}

/// `text` still has its `NaN`.
pub(super) fn read(text: &str) -> Result<Results, Fault> {
    let json = with_non_numbers_as("false", text);
    let version = serde_json::from_str::<Header>(&json)
        .map_err(Fault::malformed(TOOL))?
        .version;
    if version > FORMAT {
        return Err(Fault::TooNew {
            tool: TOOL,
            version,
        });
    }
    let file: File = serde_json::from_str(&json).map_err(Fault::malformed(TOOL))?;
    let mut results = Results::default();
    for (name, row) in &file.results {
        let column = |title: &str| {
            let place = file
                .result_columns
                .iter()
                .position(|column| column == title);
            place
                .and_then(|place| row.get(place))
                .unwrap_or(&Value::Null)
        };
        // The others count bytes, or whatever they like. Only a timing has statistics.
        if !is_named_as_timing(name) && column("stats_repeat").is_null() {
            continue;
        }
        for (at, label) in labels(name, column("params")).into_iter().enumerate() {
            let mut case = Case::named(label, file.params["cpu"].as_str().map(String::from));
            // It is a hash of the benchmark's own code. ASV compares nothing across two.
            let version = column("version").as_str();
            (case.key.parameters).extend(version.map(|hash| ("version".into(), hash.into())));
            let figure = |title| column(title)[at].as_f64();
            match (figure("result"), figure("stats_repeat")) {
                (None, _) if column("result")[at].is_null() => case.fail("it raised or timed out"),
                (None, _) => {
                    case.excuse = (column("result")[at] == false).then(|| "skipped".into())
                }
                (Some(time), count) => {
                    let quartiles = figure("stats_q_25").zip(figure("stats_q_75"));
                    let median = match count {
                        Some(count) => Estimate::of_median(time, quartiles, count),
                        None => Estimate::of_loop(time),
                    };
                    case.timings
                        .extend(Timing::new(Kind::Cpu, "ASV's loop", median, None));
                    case.samples = Vec::deserialize(&column("samples")[at]).unwrap_or_default();
                }
            }
            results.cases.push(case);
        }
    }
    results.origins.push(Origin {
        commit: file.commit_hash,
        ..Origin::of_tool(TOOL)
    });
    Ok(results)
}

fn is_named_as_timing(name: &str) -> bool {
    let function = name.rsplit('.').next().unwrap_or(name);
    ["time_", "timeraw_", "Time"]
        .iter()
        .any(|start| function.starts_with(start))
}

/// As `name(1, 'a')` for each combination. The last parameter varies fastest.
fn labels(name: &str, parameters: &Value) -> Vec<String> {
    let parameters = Vec::<Vec<String>>::deserialize(parameters).unwrap_or_default();
    let Some((first, rest)) = parameters.split_first() else {
        return vec![name.into()];
    };
    let combinations = rest.iter().fold(first.clone(), |starts, values| {
        let longer = |start| values.iter().map(move |value| format!("{start}, {value}"));
        starts
            .iter()
            .flat_map(longer)
            .take(MOST_COMBINATIONS)
            .collect()
    });
    combinations
        .iter()
        .map(|values| format!("{name}({values})"))
        .collect()
}
