//! What the child process does with the compiled loops: loads them, pins its threads, chooses the
//! values, times and counts the calls, and makes one more for the check of results.

use kernroof_cfront::{AsWritten, Loops};
use kernroof_host::Affinity;
use kernroof_probe::Pinned;
use kernroof_timing::{Measurement, Options};
use kernroof_toolchain::SharedLibrary;
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use super::calls::Calls;
use super::counters::{count, hardware_events};
use super::data::Entry;
use super::{Counters, Data, Error, Values};

const COUNTING: Seconds = Seconds(0.05);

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
    pub cpus: Vec<usize>,
    pub copies: usize,
    pub timing: Options,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    pub measurement: Measurement,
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
        let pinned = Pinned::to(&self.cpus);
        let mut warnings = Vec::from_iter(pinned.as_ref().err().map(ToString::to_string));
        let threads = self.cpus.len() / self.copies;
        if threads > 1 {
            self.start_team(&library)?;
        }
        let mut first = Data::new(self.loops, Values::default(), threads)?;
        if !choose_values(&mut first, entry) {
            warnings.push("the loops compute infinite, NaN or subnormal numbers from all values that were tried, which can change their speed".into());
        }
        let mut calls = Calls::new(self.loops, first, self.copies, entry)?;
        let measurement = calls.measure(&self.timing)?;
        let counters = self.count_events(&mut calls, measurement.median);
        let restores = calls.restores;
        let data = calls.into_result();
        let outcome = Outcome {
            measurement,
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
        let most = if calls.restores { 1.0 } else { 1e6 };
        let repeats = (COUNTING / time).clamp(1.0, most) as u64;
        calls.restore();
        count(hardware_events(), repeats, || calls.call())
    }
}

/// Leaves `data` with the first values from which a call computes only normal numbers, if any do.
fn choose_values(data: &mut Data, entry: Entry) -> bool {
    for values in Values::ALL {
        if values != data.values() {
            data.fill(values, 1);
        }
        // SAFETY: the data was made for these loops.
        unsafe { data.pass_to(entry) };
        if data.drift(1 << 14) < 1.0 {
            return true;
        }
    }
    data.fill(Values::default(), 1);
    false
}
