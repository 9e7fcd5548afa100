//! Keeping ceilings, so that a device is measured once.
//!
//! An entry is the time of the measurement in seconds since 1970, how many there have been, a
//! newline and the machine. One that is damaged or of another format is a miss. A doubtful one is used for a few minutes, and
//! then measured again. A new measurement never lowers a ceiling that was reached before, and never
//! replaces plain loops that were faster.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::time::UNIX_EPOCH;

use kernroof_machine::{Details, Doubt, Machine, from_json, to_json};
use kernroof_toolchain::{Cache, Key};
use kernroof_units::Seconds;

use crate::error::{Error, Result};

const DOUBTFUL_FOR_SECONDS: u64 = 600;
const RECENT_FOR_SECONDS: u64 = 60;
/// How long a first brief survey is trusted, and by what factor each further one extends that.
const FIRST_TRUST_SECONDS: u64 = 10;
const TRUST_GROWTH: u64 = 4;

/// Which earlier measurement will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// Any that is sound.
    Any,
    /// Only a recent one, since there is reason to think that its rates are too low.
    Recent,
}

/// The measurements of one device.
pub(crate) struct Store<'a> {
    key: Key,
    now: u64,
    disk: Cache,
    /// What this process measured, for when the disk cannot be written.
    memory: &'a Mutex<HashMap<Key, Entry>>,
}

#[derive(Clone)]
struct Entry {
    measured_at: u64,
    /// How many it is the best of.
    measurements: u32,
    machine: Machine,
}

impl Entry {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (head, machine) = str::from_utf8(bytes).ok()?.split_once('\n')?;
        let (time, measurements) = head.split_once(' ')?;
        Some(Self {
            measured_at: time.parse().ok()?,
            measurements: measurements.parse().ok()?,
            machine: from_json(machine).ok()?.pop()?,
        })
    }

    fn encode(&self) -> String {
        let file = to_json(std::slice::from_ref(&self.machine));
        format!("{} {}\n{file}", self.measured_at, self.measurements)
    }

    fn serves(&self, reuse: Reuse, now: u64) -> bool {
        let age = now.abs_diff(self.measured_at);
        match reuse {
            Reuse::Any => self.machine.doubt.is_none() || age < DOUBTFUL_FOR_SECONDS,
            Reuse::Recent => age < RECENT_FOR_SECONDS,
        }
    }

    fn is_trusted(&self, reuse: Reuse, now: u64) -> bool {
        let steps = match reuse {
            Reuse::Any => self.measurements.checked_sub(1),
            Reuse::Recent => self.measurements.checked_sub(3),
        };
        let growth = steps.map_or(0, |steps| TRUST_GROWTH.saturating_pow(steps));
        now.abs_diff(self.measured_at) < growth.saturating_mul(FIRST_TRUST_SECONDS)
    }
}

impl Store<'_> {
    /// `hardware` holds everything that the ceilings depend on.
    pub fn open(hardware: Key) -> Self {
        static MEASURED: LazyLock<Mutex<HashMap<Key, Entry>>> = LazyLock::new(Mutex::default);
        Self {
            key: hardware.with(env!("CARGO_PKG_VERSION")),
            now: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            disk: Cache::open(),
            memory: &MEASURED,
        }
    }

    /// The place for a survey of only some parts.
    pub fn partial(&self, parts: &str) -> Self {
        let (key, disk) = (self.key.with(parts), self.disk.clone());
        Self { key, disk, ..*self }
    }

    /// The ceilings without any details, and with the `overhead` that was measured just now.
    pub fn ceilings(
        &self,
        reuse: Reuse,
        overhead: Seconds,
        measure: impl FnOnce() -> Result<Machine>,
    ) -> Result<Machine> {
        let machine = match self.find() {
            Some(entry) if entry.serves(reuse, self.now) => entry.machine,
            earlier => self.keep(measure()?, earlier)?,
        };
        Ok(Machine {
            overhead,
            details: None,
            ..machine
        })
    }

    /// A description with details. A new one is returned as measured, so that two can be compared.
    pub fn survey(
        &self,
        cached: bool,
        measure: impl FnOnce() -> Result<Machine>,
    ) -> Result<Machine> {
        let is_whole = |entry: &Entry| {
            let details = entry.machine.details.as_ref();
            details.is_some_and(|details| details.gaps.iter().all(|gap| !gap.failed))
        };
        match self.find() {
            Some(entry) if cached && is_whole(&entry) && entry.serves(Reuse::Any, self.now) => {
                Ok(entry.machine)
            }
            earlier => {
                let machine = measure()?;
                self.keep(machine.clone(), earlier)?;
                Ok(machine)
            }
        }
    }

    /// The best of some brief surveys. Other work can slow all of one and go unnoticed, so they are
    /// repeated at growing intervals: no spell of load lasts through all, and they soon become rare.
    pub fn best_survey(
        &self,
        reuse: Reuse,
        measure: impl FnOnce() -> Result<Machine>,
    ) -> Result<Machine> {
        match self.find() {
            Some(entry) if entry.is_trusted(reuse, self.now) => Ok(entry.machine),
            earlier => self.keep(measure()?, earlier),
        }
    }

    /// The last survey, however long ago, if it has what is needed.
    pub fn earlier(&self, suffices: impl FnOnce(&Details) -> bool) -> Option<Machine> {
        let machine = self.find()?.machine;
        suffices(machine.details.as_ref()?).then_some(machine)
    }

    fn find(&self) -> Option<Entry> {
        // Never waiting for the lock is what keeps a forked child from hanging on it.
        let remembered = || self.memory.try_lock().ok()?.get(&self.key).cloned();
        let stored = self
            .disk
            .get(&self.key)
            .and_then(|bytes| Entry::decode(&bytes));
        (remembered().into_iter().chain(stored))
            .max_by_key(|entry| (entry.measured_at, entry.measurements))
    }

    fn keep(&self, mut machine: Machine, earlier: Option<Entry>) -> Result<Machine> {
        if !machine.is_plausible() {
            return Err(Error::StoppedClock);
        }
        let mut measurements = 1;
        if let Some(earlier) = earlier {
            measurements = earlier.measurements.saturating_add(1);
            machine = combine(machine, earlier.machine);
        }
        let entry = Entry {
            measured_at: self.now,
            measurements,
            machine: machine.clone(),
        };
        let _ = self.disk.put(&self.key, entry.encode().as_bytes());
        if let Ok(mut memory) = self.memory.try_lock() {
            memory.insert(self.key, entry);
        }
        Ok(machine)
    }
}

/// The less doubtful of two measurements, raised to the other wherever that is higher.
fn combine(mut new: Machine, earlier: Machine) -> Machine {
    let rank = |machine: &Machine| match machine.doubt {
        None => 0,
        Some(Doubt::Busy) => 1,
        Some(Doubt::LittleMemory) => 2,
        Some(Doubt::NominalMemory) => 3,
    };
    new.keep_best_core_of(&earlier);
    let details = new.details.clone().or_else(|| earlier.details.clone());
    let (mut better, other) = if rank(&new) <= rank(&earlier) {
        (new, earlier)
    } else {
        (earlier, new)
    };
    // A nominal rate was never reached.
    if other.doubt != Some(Doubt::NominalMemory) {
        better.keep_best_of(&other);
    }
    Machine { details, ..better }
}

#[cfg(test)]
mod tests {
    use kernroof_machine::{Peaks, Processor};
    use kernroof_units::FlopsPerSecond;

    use super::*;
    use crate::best::bandwidths;

    fn machine(copy_rate: f64, doubt: Option<Doubt>) -> Machine {
        let (float32, float64) = (FlopsPerSecond(2.0), FlopsPerSecond(1.0));
        Machine {
            device: "Example".into(),
            processor: Processor::Cpu { threads: 1 },
            caches: vec![],
            memory: bandwidths(64, [Seconds(64.0 / copy_rate); 4]),
            peaks: Peaks { float32, float64 },
            overhead: Seconds(1.0),
            doubt,
            details: None,
        }
    }

    fn key() -> Key {
        Key::new("test")
    }

    fn store<'a>(disk: &Cache, memory: &'a Mutex<HashMap<Key, Entry>>, now: u64) -> Store<'a> {
        let (key, disk) = (key(), disk.clone());
        Store {
            key,
            now,
            disk,
            memory,
        }
    }

    /// The copy rate that a new process gets, if a measurement would give `found`.
    fn ask(disk: &Cache, reuse: Reuse, now: u64, found: Machine) -> f64 {
        let machine =
            store(disk, &Mutex::default(), now).ceilings(reuse, Seconds(1.0), || Ok(found));
        machine.unwrap().memory.copy.0
    }

    #[test]
    fn a_sound_entry_is_kept_for_good_and_only_ever_raised() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Cache::at(&folder);
        assert_eq!(ask(&disk, Reuse::Any, 0, machine(4.0, None)), 4.0);
        assert_eq!(ask(&disk, Reuse::Any, 1 << 30, machine(8.0, None)), 4.0);
        assert_eq!(ask(&disk, Reuse::Recent, 5, machine(8.0, None)), 4.0);
        assert_eq!(ask(&disk, Reuse::Recent, 100, machine(2.0, None)), 4.0);
        assert_eq!(ask(&disk, Reuse::Recent, 200, machine(8.0, None)), 8.0);
    }

    #[test]
    fn a_doubtful_entry_expires_and_a_nominal_rate_is_forgotten() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Cache::at(&folder);
        let nominal = machine(8.0, Some(Doubt::NominalMemory));
        assert_eq!(ask(&disk, Reuse::Any, 0, nominal.clone()), 8.0);
        assert_eq!(ask(&disk, Reuse::Any, 100, machine(4.0, None)), 8.0);
        assert_eq!(ask(&disk, Reuse::Any, 1000, machine(4.0, None)), 4.0);
        assert_eq!(ask(&disk, Reuse::Recent, 2000, nominal), 4.0);
    }

    #[test]
    fn a_damaged_or_older_entry_is_measured_again() {
        let older = to_json(&[machine(2.0, None)]).replace("\"format\": 1", "\"format\": 0");
        for entry in [String::new(), "0 1\n{".into(), format!("0 1\n{older}")] {
            let folder = tempfile::tempdir().unwrap();
            let disk = Cache::at(&folder);
            disk.put(&key(), entry.as_bytes()).unwrap();
            assert_eq!(ask(&disk, Reuse::Any, 0, machine(4.0, None)), 4.0);
            assert_eq!(ask(&disk, Reuse::Any, 0, machine(8.0, None)), 4.0);
        }
    }

    #[test]
    fn a_survey_reports_what_it_measured_and_serves_later_analyses() {
        let folder = tempfile::tempdir().unwrap();
        let (disk, memory) = (Cache::at(&folder), Mutex::default());
        let survey = |cached, now, rate| {
            let whole = Machine {
                details: Some(Default::default()),
                ..machine(rate, None)
            };
            store(&disk, &memory, now)
                .survey(cached, || Ok(whole))
                .unwrap()
                .memory
                .copy
                .0
        };
        assert_eq!(ask(&disk, Reuse::Any, 0, machine(2.0, None)), 2.0);
        assert_eq!(survey(true, 1, 8.0), 8.0);
        assert_eq!(survey(false, 2, 4.0), 4.0);
        assert_eq!(ask(&disk, Reuse::Recent, 100, machine(2.0, None)), 8.0);
        assert_eq!(survey(true, 101, 16.0), 8.0);
    }

    /// A CPU whose plain loops were slowed by so much in L1, and in memory.
    fn slowed(factors: [f64; 2]) -> Machine {
        let mut machine = kernroof_machine::shipped("epyc-zen5").unwrap();
        let cpu = machine.details.as_mut().unwrap().cpu.as_mut().unwrap();
        let levels = &mut cpu.core.as_mut().unwrap().levels;
        for (level, factor) in [0, 3].into_iter().zip(factors) {
            (levels[level].mixes.iter_mut()).for_each(|mix| mix.cycles = mix.cycles * factor);
        }
        machine
    }

    #[test]
    fn a_brief_survey_under_load_gives_way_to_a_faster_one_and_never_the_reverse() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Cache::at(&folder);
        let assert_kept = |reuse, now, found, kept| {
            let memory = Mutex::default();
            let best = store(&disk, &memory, now).best_survey(reuse, || Ok(slowed(found)));
            let mixes = |machine: Machine| {
                let levels = machine.core().unwrap().levels.iter();
                Vec::from_iter(levels.map(|level| (level.typical_mix().0 * 1e6).round()))
            };
            assert_eq!(mixes(best.unwrap()), mixes(slowed(kept)), "after {now} s");
        };
        assert_kept(Reuse::Any, 0, [1.5, 1.5], [1.5, 1.5]);
        assert_kept(Reuse::Any, 5, [1.0, 1.0], [1.5, 1.5]);
        assert_kept(Reuse::Recent, 5, [1.25, 1.0], [1.25, 1.0]);
        assert_kept(Reuse::Any, 100, [1.0, 2.0], [1.0, 1.0]);
        assert_kept(Reuse::Any, 1000, [2.0, 2.0], [1.0, 1.0]);
    }

    #[test]
    fn brief_surveys_become_rare_even_if_every_analysis_doubts_them() {
        let (file, machine) = (tempfile::NamedTempFile::new().unwrap(), slowed([1.0; 2]));
        let surveys_in_a_day = |reuse| {
            let (memory, mut surveys) = (Mutex::default(), 0);
            for minute in 0..24 * 60 {
                let store = store(&Cache::at(file.path()), &memory, 60 * minute);
                let measure = || {
                    surveys += 1;
                    Ok(machine.clone())
                };
                store.best_survey(reuse, measure).unwrap();
            }
            surveys
        };
        assert_eq!([Reuse::Any, Reuse::Recent].map(surveys_in_a_day), [8, 10]);
    }

    #[test]
    fn without_a_disk_a_process_still_measures_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let memory = Mutex::default();
        let store = store(&Cache::at(file.path()), &memory, 0);
        for rate in [4.0, 8.0] {
            let found = store.ceilings(Reuse::Any, Seconds(1.0), || Ok(machine(rate, None)));
            assert_eq!(found.unwrap().memory.copy.0, 4.0);
        }
    }
}
