//! The host's clock, behind a trait so that tests can script it.

use std::time::Instant;

use kernroof_units::Seconds;

pub(crate) trait Clock {
    /// The time since some fixed moment. It never runs backwards.
    fn now(&self) -> Seconds;
}

/// Counts from its creation, so that a double keeps nanoseconds for months.
pub(crate) struct SystemClock(Instant);

impl SystemClock {
    pub(crate) fn new() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Seconds {
        self.0.elapsed().into()
    }
}

/// A clock that moves only when it is told to, or read.
#[cfg(test)]
#[derive(Default)]
pub(crate) struct ScriptedClock {
    pub(crate) time: std::cell::Cell<f64>,
    pub(crate) cost_of_reading: f64,
}

#[cfg(test)]
impl ScriptedClock {
    pub(crate) fn advance(&self, seconds: f64) {
        self.time.set(self.time.get() + seconds);
    }
}

#[cfg(test)]
impl Clock for ScriptedClock {
    fn now(&self) -> Seconds {
        self.advance(self.cost_of_reading);
        Seconds(self.time.get())
    }
}
