//! The samples of each trial, and how much time there is for them.

use std::collections::HashMap;
use std::time::Instant;

use kernroof_units::Seconds;
use kernroof_units::order::sorted;

/// How much time there is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// About a second: scalars and the compiler's own vectors, and few rounds.
    Brief,
    Full,
}

impl Depth {
    /// The length of a sample, and the time for all rounds of the instructions and of the levels.
    pub fn times(self) -> [Seconds; 3] {
        match self {
            Self::Brief => [30e-6, 0.03, 0.25],
            Self::Full => [200e-6, 0.08, 0.5],
        }
        .map(Seconds)
    }

    pub fn turns(self) -> usize {
        match self {
            Self::Brief => 2,
            Self::Full => 12,
        }
    }
}

/// The times of each trial, by name.
pub(super) struct Samples {
    length: Seconds,
    trials: HashMap<String, Trial>,
}

#[derive(Default)]
struct Trial {
    repeats: i64,
    times: Vec<Seconds>,
}

impl Samples {
    pub fn new(length: Seconds) -> Self {
        let trials = HashMap::new();
        Self { length, trials }
    }

    /// Adds the time for one of the `units` in each repeat of `run`. It runs twice, so that the
    /// caches and the core's clock have settled.
    pub fn take(&mut self, name: &str, units: f64, mut run: impl FnMut(i64)) {
        let trial = self.trials.entry(name.into()).or_default();
        let mut time = |repeats| {
            let start = Instant::now();
            run(repeats);
            Seconds::from(start.elapsed())
        };
        if trial.repeats == 0 {
            trial.repeats = 1;
            while time(trial.repeats) < self.length * 0.7 && trial.repeats < 1 << 24 {
                trial.repeats *= 2;
            }
        } else {
            time(trial.repeats);
        }
        trial
            .times
            .push(time(trial.repeats) / (trial.repeats as f64 * units));
    }

    pub fn add(&mut self, name: &str, time: Seconds) {
        self.trials.entry(name.into()).or_default().times.push(time);
    }

    pub fn typical(&self, name: &str) -> Option<Seconds> {
        let times = sorted(self.trials.get(name)?.times.iter().copied());
        times.get(times.len() / 5).copied()
    }
}
