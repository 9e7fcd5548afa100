//! What the child process does with the compiled loops: pins its threads, chooses the values, times
//! and counts the calls, and makes one more for the check of results.

use std::sync::PoisonError;

use kernroof_cfront::Loops;
use kernroof_host::Affinity;
use kernroof_probe::Pinned;
use kernroof_timing::{Measurement, Options};
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use super::calls::Calls;
use super::counters::{count, hardware_events};
use super::data::Entry;
use super::{Counters, Data, Error, Values};

const COUNTING: Seconds = Seconds(0.05);

/// Starts OpenMP's threads, and has each pin itself. It is compiled with the loops.
pub(super) const TEAM: &str = r"
void omp_set_num_threads(int);
int omp_get_thread_num(void);
void kernroof_team(int kernroof_count, const __SIZE_TYPE__ *kernroof_cpus, void (*kernroof_pin)(__SIZE_TYPE__)) {
    omp_set_num_threads(kernroof_count);
#pragma omp parallel
    if (omp_get_thread_num() > 0)
        kernroof_pin(kernroof_cpus[omp_get_thread_num()]);
}
";

type Team = unsafe extern "C" fn(i32, *const usize, extern "C" fn(usize));

extern "C" fn pin(cpu: usize) {
    // A refusal has been met by `Pinned`, too, and is a warning.
    _ = Affinity::only(cpu).apply();
}

/// Loaded loops, whose bounds are proved.
pub(super) struct Benchmark<'a> {
    pub loops: &'a Loops,
    pub entry: Entry,
    /// With it the CPUs share the work, and without it each runs a copy.
    pub team: Option<Team>,
    pub cpus: Vec<usize>,
    pub timing: Options,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Findings {
    pub measurement: Measurement,
    pub counters: Counters,
    pub values: Values,
    /// Whether each call started from those.
    pub restores: bool,
    pub warnings: Vec<String>,
}

impl Benchmark<'_> {
    /// The data is as one call leaves it.
    pub fn run(&self) -> Result<(Findings, Data), Error> {
        let cores = self.cpus.len();
        let sharers = if self.team.is_some() { cores } else { 1 };
        let copies = cores / sharers;

        let pinned = Pinned::to(&self.cpus);
        let mut warnings = Vec::from_iter(pinned.as_ref().err().map(ToString::to_string));
        if let Some(team) = self.team {
            // SAFETY: there is a CPU for each thread.
            unsafe { team(cores as i32, self.cpus.as_ptr(), pin) };
        }
        let mut first = Data::new(self.loops, Values::default(), sharers)?;
        if !self.choose_values(&mut first) {
            warnings.push("the loops compute infinite, NaN or subnormal numbers from all values that were tried, which can change their speed".into());
        }
        let mut calls = Calls::new(self.loops, first, copies, self.entry)?;
        let measurement = calls.measure(&self.timing)?;

        let restores = calls.restores;
        let first = calls.copies.swap_remove(0).into_inner();
        let mut data = first.unwrap_or_else(PoisonError::into_inner);
        let repeats = if restores {
            1.0
        } else {
            (COUNTING / measurement.median).clamp(1.0, 1e6)
        };
        data.restore();
        let counters = match copies {
            1 => count(hardware_events(), repeats as u64, || self.call(&mut data)),
            _ => Err("counters are read for one copy of the loops only".into()),
        };
        data.restore();
        self.call(&mut data);
        let findings = Findings {
            measurement,
            counters,
            values: data.values(),
            restores,
            warnings,
        };
        Ok((findings, data))
    }

    fn call(&self, data: &mut Data) {
        // SAFETY: the data was made for these loops.
        unsafe { data.pass_to(self.entry) }
    }

    /// Leaves `data` with the first values from which a call computes only normal numbers, if any do.
    fn choose_values(&self, data: &mut Data) -> bool {
        for values in Values::ALL {
            if values != data.values() {
                data.fill(values, 1, true);
            }
            self.call(data);
            if data.drift(1 << 14) < 1.0 {
                return true;
            }
        }
        data.fill(Values::default(), 1, true);
        false
    }
}
