//! Timing the loops as they are written.
//!
//! They are compiled here, but loaded and called only in a child process, by the `benchmark`. So a
//! crash is an error, Ctrl-C ends even one long call, and OpenMP's library binds no thread of this one.

use std::io::{self, Write};

use kernroof_cfront::{AsWritten, Loops};
use kernroof_host::{Fork, Layout, System, Topology};
use kernroof_timing::{Measurement, Options};
use kernroof_toolchain::Cache;
use kernroof_units::Bytes;
use serde::Deserialize;

use super::benchmark::{Benchmark, Outcome, TEAM};
use super::build::is_parallel;
use super::data::lay_out;
use super::{Build, Counters, Data, Error, NestTime, Values};

/// How to run.
#[derive(Clone, Copy, Debug)]
pub struct RunOptions {
    /// With several, OpenMP pragmas share the work. Without any, each core runs a copy of its own.
    pub cores: usize,
    /// For the timer.
    pub timing: Options,
    /// With none, the first that keep the numbers normal.
    pub values: Option<Values>,
    /// Whether nests are also timed apart, if there are several.
    pub times_nests: bool,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            cores: 1,
            timing: Options::cpu(),
            values: None,
            times_nests: false,
        }
    }
}

/// The timed loops.
#[derive(Debug)]
pub struct Run {
    /// Of one call, which all copies make at once.
    pub measurement: Measurement,
    /// For each of the loops' nests, if they were timed apart.
    pub nests: Vec<NestTime>,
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
    text.extend(shares_work.then_some(TEAM));
    let flags = build.flags_for(&text, cores);
    let library = |text: &str| build.compiler.library(text, &flags, &Cache::open());
    let has_clocks = options.times_nests && loops.nests().len() > 1;
    let benchmark = Benchmark {
        loops,
        cpus: choose_cpus(cores)?,
        library: library(&text)?,
        with_clocks: has_clocks
            .then(|| library(loops.with_clocks()))
            .transpose()?,
        values: options.values,
        copies,
        timing: options.timing,
    };
    let mut data = Data::blank(loops)?;
    let outcome = run_in_child(&benchmark, &mut data, interrupted)?;
    let values = describe(&loops.as_written(), outcome.values, outcome.restores);
    let place = match (cores, shares_work) {
        (1, _) => "one pinned core".into(),
        (_, true) => format!("{cores} pinned OpenMP threads"),
        (_, false) => format!("{cores} pinned cores, each with a copy of its own"),
    };
    Ok(Run {
        method: format!("{}, on {place}; {values}", build.command()),
        measurement: outcome.measurement,
        nests: outcome.nests,
        copies,
        counters: outcome.counters,
        warnings: outcome.warnings,
        data,
    })
}

/// Leaves in `data` what one call computes. The child sends its outcome as JSON, and then the data.
fn run_in_child(
    benchmark: &Benchmark,
    data: &mut Data,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Outcome, Error> {
    let work = |output: &mut io::PipeWriter| {
        let run = benchmark.run().map_err(|error| error.to_string());
        let outcome = run.as_ref().map(|(outcome, _)| outcome);
        output.write_all(&serde_json::to_vec(&outcome)?)?;
        run.map_or(Ok(()), |(_, data)| data.send(output))
    };
    let read = |child: &mut Fork| {
        let mut input = io::BufReader::new(child);
        let mut json = serde_json::Deserializer::from_reader(&mut input);
        let sent = Result::<Outcome, String>::deserialize(&mut json)?;
        if let Ok(outcome) = &sent {
            data.receive(outcome.values, &mut input)?;
        }
        Ok(sent)
    };
    match Fork::run(work, interrupted, read).map_err(io::Error::downcast) {
        Ok(sent) => sent.map_err(Error::InChild),
        Err(Ok(crash)) => Err(Error::Crashed { crash }),
        Err(Err(error)) if error.kind() == io::ErrorKind::ConnectionAborted => {
            Err(Error::Interrupted)
        }
        Err(Err(error)) => Err(Error::Timing(error.to_string())),
    }
}

fn check_memory(loops: &Loops, copies: usize) -> Result<(), Error> {
    let (_, bytes) = lay_out(loops.outline());
    let needed = Bytes(bytes as f64 * copies as f64);
    match System::this().free_memory().map(|free| Bytes(free as f64)) {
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
    let (mut text, arrays, scalars) = (values.to_string(), &unit.arrays, &unit.scalars);
    if arrays
        .iter()
        .any(|array| !array.element.is_float() && array.index_range.is_none())
    {
        text += ", integer elements from 1 to 7";
    }
    if scalars
        .iter()
        .any(|scalar| !scalar.ty.is_float() && scalar.value.is_none())
    {
        text += ", integer scalars of 1";
    }
    if arrays.iter().any(|array| array.index_range.is_some()) {
        text += ", indices that count up through their range";
    }
    if restores {
        text += ", restored before each call";
    }
    text
}
