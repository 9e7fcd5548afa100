//! Timing the loops as they are written.
//!
//! They are compiled here, and called only in a child process, by the `benchmark`. So a crash is an
//! error, and Ctrl-C ends even one long call.

use std::io::{self, Write};
use std::path::Path;

use kernroof_cfront::{AsWritten, Loops};
use kernroof_host::{Fork, Layout, Topology, free_memory};
use kernroof_timing::{Measurement, Options};
use kernroof_toolchain::Cache;
use kernroof_units::Bytes;
use serde::Deserialize;

use super::benchmark::{Benchmark, Findings, TEAM};
use super::build::is_parallel;
use super::data::lay_out;
use super::{Build, Counters, Data, Error, Values};

/// How to run.
#[derive(Clone, Copy, Debug)]
pub struct RunOptions {
    /// With several, OpenMP pragmas share the work. Without any, each core runs a copy of its own.
    pub cores: usize,
    /// For the timer.
    pub timing: Options,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            cores: 1,
            timing: Options::cpu(),
        }
    }
}

/// The timed loops.
#[derive(Debug)]
pub struct Run {
    /// Of one call, which all copies make at once.
    pub measurement: Measurement,
    /// How many copies of the loops ran, each on arrays of its own.
    pub copies: usize,
    /// Those of the first core.
    pub counters: Counters,
    /// The compiler, the cores and the values, in words.
    pub method: String,
    /// What casts doubt on the time.
    pub warnings: Vec<String>,
    /// As one call leaves it. `Data::new(loops, data.values(), 1)` is what that call began with.
    pub data: Data,
}

/// Compiles and times `loops`, once their bounds are proved.
pub fn run(
    loops: &Loops,
    build: &Build,
    options: &RunOptions,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Run, Error> {
    let (cores, mut text) = (options.cores.max(1), loops.as_written().text);
    let shares_work = cores > 1 && is_parallel(&text);
    let copies = if shares_work { 1 } else { cores };
    check_memory(loops, copies)?;
    loops.check_bounds()?;
    let cpus = choose_cpus(cores)?;
    build.check_runs_here()?;
    text.extend(shares_work.then_some(TEAM));
    let library =
        (build.compiler).compile_with(&text, &build.flags_for(&text, cores), &Cache::open())?;
    // SAFETY: these are the functions' signatures, and the library outlives their use.
    let (entry, team) = unsafe {
        let team = shares_work.then(|| library.symbol("kernroof_team"));
        (library.symbol(AsWritten::ENTRY)?, team.transpose()?)
    };
    let benchmark = Benchmark {
        loops,
        entry,
        team,
        cpus,
        timing: options.timing,
    };
    let mut data = Data::blank(loops, Values::default())?;
    let findings = run_in_child(&benchmark, &mut data, interrupted)?;
    let place = match (cores, shares_work) {
        (1, _) => "one pinned core".into(),
        (_, true) => format!("{cores} pinned OpenMP threads"),
        (_, false) => format!("{cores} pinned cores, each with a copy of its own"),
    };
    Ok(Run {
        method: format!(
            "{}, on {place}; {}",
            build.command(),
            describe(&loops.as_written(), data.values(), findings.restores)
        ),
        measurement: findings.measurement,
        copies,
        counters: findings.counters,
        warnings: findings.warnings,
        data,
    })
}

/// Leaves in `data` what one call computes. The child sends its findings as JSON, and then the data.
fn run_in_child(
    benchmark: &Benchmark,
    data: &mut Data,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Findings, Error> {
    let work = |output: &mut io::PipeWriter| {
        let outcome = benchmark.run().map_err(|error| error.to_string());
        let findings = outcome.as_ref().map(|(findings, _)| findings);
        output.write_all(&serde_json::to_vec(&findings)?)?;
        outcome.map_or(Ok(()), |(_, data)| data.send(output))
    };
    let read = |child: &mut Fork| {
        let mut input = io::BufReader::new(child);
        let outcome = Result::<Findings, String>::deserialize(
            &mut serde_json::Deserializer::from_reader(&mut input),
        )?;
        if let Ok(findings) = &outcome {
            data.receive(findings.values, &mut input)?;
        }
        Ok(outcome)
    };
    let outcome = Fork::run(work, interrupted, read).map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionAborted => Error::Interrupted,
        io::ErrorKind::UnexpectedEof => Error::Crashed(error),
        _ => Error::Timing(error.to_string()),
    })?;
    outcome.map_err(Error::Timing)
}

fn check_memory(loops: &Loops, copies: usize) -> Result<(), Error> {
    let needed = Bytes(lay_out(loops.outline()).1 as f64 * copies as f64);
    match free_memory(Path::new("/")).map(|it| Bytes(it as f64)) {
        Some(free) if needed > free * 0.9 => Err(Error::TooLarge { needed, free }),
        _ => Ok(()),
    }
}

/// One CPU of each core first, as the probe takes them.
fn choose_cpus(asked: usize) -> Result<Vec<usize>, Error> {
    let cpus = Layout::detect(&Topology::detect()).cpus;
    let usable = cpus.len();
    (cpus.get(..asked).map(<[_]>::to_vec)).ok_or(Error::TooManyCores { asked, usable })
}

fn describe(unit: &AsWritten, values: Values, restores: bool) -> String {
    let arrays = || unit.arrays.iter();
    let parts = [
        (true, values.to_string()),
        (
            arrays().any(|it| !it.element.is_float() && it.index_range.is_none()),
            "integer elements from 1 to 7".into(),
        ),
        (
            unit.scalars
                .iter()
                .any(|it| !it.ty.is_float() && it.value.is_none()),
            "integer scalars of 1".into(),
        ),
        (
            arrays().any(|it| it.index_range.is_some()),
            "indices that count up through their range".into(),
        ),
        (restores, "restored before each call".into()),
    ];
    Vec::from_iter(parts.into_iter().filter(|it| it.0).map(|it| it.1)).join(", ")
}
