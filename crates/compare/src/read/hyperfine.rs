//! hyperfine's JSON, from `--export-json`.

use kernroof_results::comparison::{Kind, Origin};
use serde::Deserialize;
use serde_json::Value;

use crate::error::Fault;
use crate::estimate::Estimate;
use crate::results::{Case, Results, Timing};

const TOOL: &str = "hyperfine";

#[derive(Deserialize)]
struct File<T> {
    results: Vec<T>,
}

#[derive(Deserialize)]
struct Command {
    /// Or the name that it was given.
    command: String,
    times: Vec<f64>,
    /// `None` for a run that a signal ended. Only `--ignore-failure` keeps any but 0.
    #[serde(default)]
    exit_codes: Vec<Option<i64>>,
}

pub(super) fn read(json: &str) -> Result<Results, Fault> {
    let glance: File<Value> = serde_json::from_str(json).map_err(|_| Fault::Foreign)?;
    if !(glance.results.iter())
        .any(|result| result.get("command").and(result.get("mean")).is_some())
    {
        return Err(Fault::Foreign);
    }
    let commands = serde_json::from_str::<File<Command>>(json)
        .map_err(Fault::malformed(TOOL))?
        .results;
    Ok(Results {
        cases: commands.into_iter().map(case).collect(),
        origins: vec![Origin::of_tool(TOOL)],
        ..Results::default()
    })
}

fn case(command: Command) -> Case {
    let is_good = |run: &usize| {
        command
            .exit_codes
            .get(*run)
            .is_none_or(|&code| code == Some(0))
    };
    let good = Vec::from_iter(
        (0..command.times.len())
            .filter(is_good)
            .map(|run| command.times[run]),
    );
    let mut case = Case::named(command.command, None);
    case.samples = good;
    if let ([], [code, ..]) = (&case.samples[..], &command.exit_codes[..]) {
        case.fail(&code.map_or("ended by a signal".into(), |code| {
            format!("exit status {code}")
        }));
        // Some commands are meant to, as a search that finds nothing is.
        case.samples = command.times;
    }
    let median = Estimate::of_samples(&case.samples);
    case.timings
        .extend(Timing::new(Kind::Cpu, "hyperfine's clock", median, None));
    case
}
