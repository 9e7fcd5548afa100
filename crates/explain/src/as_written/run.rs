//! Timing the loops as they are written, in this process.

use std::path::Path;
use std::sync::PoisonError;

use kernroof_cfront::{AsWritten, Loops};
use kernroof_machine::{Layout, Topology};
use kernroof_probe::Pinned;
use kernroof_timing::{Measurement, Options};
use kernroof_toolchain::Cache;
use kernroof_transfer::free_memory;
use kernroof_units::{Bytes, Seconds};

use super::build::is_parallel;
use super::calls::Calls;
use super::counters::{count, hardware_events};
use super::data::{Entry, lay_out};
use super::{Build, Counters, Data, Error, Values};

const COUNTING: Seconds = Seconds(0.05);

/// Starts OpenMP's threads, and holds each to a CPU.
const TEAM: &str = r"
void omp_set_num_threads(int);
int omp_get_thread_num(void);
int sched_setaffinity(int, __SIZE_TYPE__, const void *);
void kernroof_team(int kernroof_count, const unsigned long *kernroof_cpus) {
    omp_set_num_threads(kernroof_count);
#pragma omp parallel
    {
        unsigned long kernroof_mask[1024] = {0}, kernroof_cpu = kernroof_cpus[omp_get_thread_num()];
        kernroof_mask[kernroof_cpu / 64] = 1ul << kernroof_cpu % 64;
        if (omp_get_thread_num() > 0)
            sched_setaffinity(0, sizeof kernroof_mask, kernroof_mask);
    }
}
";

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

/// Compiles and times `loops`, once their bounds are proved. `interrupted` is asked between calls.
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
    // SAFETY: this is the entry's signature, and the library outlives its use.
    let entry: Entry = unsafe { library.symbol(AsWritten::ENTRY) }?;

    let pinned = Pinned::to(&cpus);
    let mut warnings = Vec::from_iter(pinned.as_ref().err().map(ToString::to_string));
    if shares_work {
        // SAFETY: this is the signature in `TEAM`, and there is a CPU for each thread.
        unsafe {
            library.symbol::<unsafe extern "C" fn(i32, *const usize)>("kernroof_team")?(
                cores as i32,
                cpus.as_ptr(),
            )
        };
    }
    let mut first = Data::new(
        loops,
        Values::default(),
        if shares_work { cores } else { 1 },
    )?;
    let is_normal = choose_values(&mut first, entry, interrupted)?;
    let mut calls = Calls::new(loops, first, copies, entry, interrupted)?;
    let measurement = calls.measure(&options.timing)?;

    let repeats = if calls.restores {
        1.0
    } else {
        (COUNTING / measurement.median).clamp(1.0, 1e6)
    };
    let restores = calls.restores;
    let mut data = calls
        .copies
        .swap_remove(0)
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the bounds were proved above.
    let call = |data: &mut Data| unsafe { data.pass_to(entry) };
    data.restore();
    let counters = match copies {
        1 => count(hardware_events(), repeats as u64, || call(&mut data)),
        _ => Err("counters are read for one copy of the loops only".into()),
    };
    data.restore();
    call(&mut data);
    if !is_normal {
        warnings.push("the loops compute infinite, NaN or subnormal numbers from all values that were tried, which can change their speed".into());
    }
    let place = match (cores, shares_work) {
        (1, _) => "one pinned core".into(),
        (_, true) => format!("{cores} pinned OpenMP threads"),
        (_, false) => format!("{cores} pinned cores, each with a copy of its own"),
    };
    Ok(Run {
        method: format!(
            "{}, on {place}; {}",
            build.command(),
            describe(&loops.as_written(), data.values(), restores)
        ),
        measurement,
        copies,
        counters,
        warnings,
        data,
    })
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

/// Leaves `data` with the first values from which a call computes only normal numbers, if any do.
fn choose_values(
    data: &mut Data,
    entry: Entry,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<bool, Error> {
    for values in Values::ALL {
        if interrupted() {
            return Err(Error::Interrupted);
        }
        if values != data.values() {
            data.fill(values, 1, true);
        }
        // SAFETY: `run` has proved the bounds.
        unsafe { data.pass_to(entry) };
        if data.drift(1 << 14) < 1.0 {
            return Ok(true);
        }
    }
    data.fill(Values::default(), 1, true);
    Ok(false)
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
