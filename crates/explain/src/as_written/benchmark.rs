//! What the child process does with the compiled loops: loads them, pins its threads, chooses the
//! values, times and counts the calls, and leaves the results of one for their check.

use std::time::Instant;

use kernroof_cfront::{AsWritten, Loops};
use kernroof_host::Affinity;
use kernroof_probe::Pinned;
use kernroof_timing::{Measurement, Options};
use kernroof_toolchain::SharedLibrary;
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use super::calls::Calls;
use super::clocks::{Clocks, NestTime};
use super::counters::{count, hardware_events};
use super::data::Entry;
use super::{Counters, Data, Error, Values};

const COUNTING: Seconds = Seconds(0.05);
/// Nests are timed apart for so long, and in no more calls than this.
const CLOCKING: Seconds = Seconds(0.2);
const CLOCKED_CALLS: usize = 25;
/// A longer call needs no warm-up, and few samples.
const LONG_CALL: Seconds = Seconds(0.3);

/// Starts OpenMP's threads, has each pin itself, and gives their number. It is compiled with the loops.
pub(super) const TEAM: &str = r"
void omp_set_dynamic(int), omp_set_num_threads(int);
int omp_get_thread_num(void);
int kernroof_team(int kernroof_count, const __SIZE_TYPE__ *kernroof_cpus, void (*kernroof_pin)(__SIZE_TYPE__)) {
    int kernroof_started = 0;
    omp_set_dynamic(0);
    omp_set_num_threads(kernroof_count);
#pragma omp parallel reduction(+:kernroof_started)
    kernroof_started++, kernroof_pin(kernroof_cpus[omp_get_thread_num()]);
    return kernroof_started;
}
";

type Team = unsafe extern "C" fn(i32, *const usize, extern "C" fn(usize)) -> i32;

extern "C" fn pin(cpu: usize) {
    // A refusal has been met by `Pinned`, too, and is a warning.
    _ = Affinity::only(cpu).apply();
}

/// Compiled loops, whose bounds are proved.
pub(super) struct Benchmark<'a> {
    pub loops: &'a Loops,
    /// The bytes of their shared library, which has the [`TEAM`] unless each CPU runs a copy.
    pub library: Vec<u8>,
    /// The same with clocks, if nests are to be timed apart.
    pub with_clocks: Option<Vec<u8>>,
    pub values: Option<Values>,
    pub cpus: Vec<usize>,
    pub copies: usize,
    pub timing: Options,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    pub measurement: Measurement,
    pub nests: Vec<NestTime>,
    pub counters: Counters,
    pub values: Values,
    /// Whether each call started from those.
    pub restores: bool,
    pub warnings: Vec<String>,
}

impl Benchmark<'_> {
    /// The data is as one call leaves it.
    pub fn run(&self) -> Result<(Outcome, Data), Error> {
        // OpenMP's library counts the usable CPUs as it is loaded, so that comes before pinning.
        let library = SharedLibrary::load(&self.library)?;
        // SAFETY: this is the function's signature, and the library outlives its use.
        let entry: Entry = unsafe { library.symbol(AsWritten::ENTRY) }?;
        let load = |library| Clocks::load(library, self.loops.nests().len());
        let mut clocks = self.with_clocks.as_deref().map(load).transpose()?;
        let pinned = Pinned::to(&self.cpus);
        let mut warnings = Vec::from_iter(pinned.as_ref().err().map(ToString::to_string));
        let threads = self.cpus.len() / self.copies;
        if threads > 1 {
            self.start_team(&library)?;
        }
        let mut first = Data::new(self.loops, self.values.unwrap_or_default(), threads)?;
        let mut call = |data: &mut Data| {
            let start = Instant::now();
            // SAFETY: the data was made for these loops.
            unsafe {
                match &mut clocks {
                    Some(clocks) => clocks.call(data),
                    None => data.pass_to(entry),
                }
            }
            Seconds::from(start.elapsed())
        };
        let (time, is_normal) = self.choose_values(&mut first, &mut call);
        if !is_normal {
            warnings.push("the loops compute infinite, NaN or subnormal numbers from all values that were tried, which can change their speed".into());
        }
        let clocked = self.with_clocks.as_ref().map_or(0.0, |_| CLOCKING / time);
        for _ in 0..CLOCKED_CALLS.min(clocked as usize) {
            first.restore();
            call(&mut first);
        }
        first.restore();
        let mut calls = Calls::new(self.loops, first, self.copies, entry)?;
        let measurement = if time > LONG_CALL {
            calls.measure_singly(&self.timing, time)?
        } else {
            calls.measure(&self.timing)?
        };
        let counters = self.count_events(&mut calls, measurement.median);
        let restores = calls.restores;
        let data = calls.into_result();
        let outcome = Outcome {
            measurement,
            nests: clocks.as_ref().map_or_else(Vec::new, Clocks::times),
            counters,
            values: data.values(),
            restores,
            warnings,
        };
        Ok((outcome, data))
    }

    fn start_team(&self, library: &SharedLibrary) -> Result<(), Error> {
        let asked = self.cpus.len();
        // SAFETY: this is the function's signature, and there is a CPU for each thread.
        let started = unsafe {
            library.symbol::<Team>("kernroof_team")?(asked as i32, self.cpus.as_ptr(), pin)
        } as usize;
        if started < asked {
            return Err(Error::FewerThreads { asked, started });
        }
        Ok(())
    }

    fn count_events(&self, calls: &mut Calls, time: Seconds) -> Counters {
        if self.copies > 1 {
            return Err("counters are read for one copy of the loops only".into());
        }
        if self.values.is_some() {
            return Err("counters are not read in a trial".into());
        }
        calls.restore();
        let most = if calls.restores { 1.0 } else { 1e6 };
        let repeats = (COUNTING / time).clamp(1.0, most) as u64;
        count(hardware_events(), repeats, || calls.call())
    }

    /// Leaves `data` with the first values from which a `call` computes only normal numbers. Gives the
    /// time of that call, and whether there are such values.
    fn choose_values(
        &self,
        data: &mut Data,
        call: &mut dyn FnMut(&mut Data) -> Seconds,
    ) -> (Seconds, bool) {
        let (first, mut time) = (data.values(), Seconds(0.0));
        for values in self
            .values
            .as_ref()
            .map_or(&Values::ALL[..], std::slice::from_ref)
        {
            if *values != data.values() {
                data.fill(*values, 1);
            }
            time = call(data);
            if data.drift(1 << 14) < 1.0 {
                return (time, true);
            }
        }
        data.fill(first, 1);
        (time, false)
    }
}
