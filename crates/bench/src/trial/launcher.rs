//! A benchmark's launcher as the engine sees it: repeated for a batch, or with the clock watched.

use std::time::{Duration, Instant};

use kernroof_cuda::Tachometer;
use kernroof_timing::{Mark, Workload};
use kernroof_units::{Hertz, Seconds};

use super::throttle::Throttle;

/// A GPU changes its clock rate more slowly than this, and a reading costs as much as a sample.
const READING_INTERVAL: Duration = Duration::from_millis(2);
/// Ctrl-C is looked for this often during a pause.
const LONGEST_SLEEP: Seconds = Seconds(0.05);

pub(super) struct Launcher<'a, W> {
    pub(super) workload: &'a mut W,
    /// The launches in one call.
    pub(super) launches: usize,
    pub(super) clock: Option<ClockWatch>,
}

pub(super) struct ClockWatch {
    tachometer: Tachometer,
    read_at: Instant,
    pub(super) throttle: Throttle,
    /// The rate before each call that the engine has prepared.
    rates: Vec<Hertz>,
}

impl ClockWatch {
    /// For the current context.
    pub(super) fn new(throttle: Throttle) -> kernroof_cuda::Result<Self> {
        let tachometer = Tachometer::new()?;
        // This loads the kernel before any profiler is attached.
        tachometer.read()?;
        Ok(Self {
            tachometer,
            read_at: Instant::now(),
            throttle,
            rates: Vec::new(),
        })
    }

    /// The rates of the last `count` calls, which are the ones that the engine counts.
    pub(super) fn latest(&self, count: usize) -> &[Hertz] {
        &self.rates[self.rates.len().saturating_sub(count)..]
    }

    /// Notes the rate for the next call, or says how long to pause first.
    fn look(&mut self) -> kernroof_cuda::Result<Option<Seconds>> {
        let rate = match self.rates.last() {
            Some(&rate) if self.read_at.elapsed() < READING_INTERVAL => rate,
            _ => {
                let rate = self.tachometer.read()?;
                if let Some(pause) = self.throttle.pause_at(rate) {
                    return Ok(Some(pause));
                }
                self.read_at = Instant::now();
                rate
            }
        };
        self.rates.push(rate);
        Ok(None)
    }
}

impl<W: Workload> Launcher<'_, W> {
    fn pause(&mut self, mut time: Seconds) -> Result<(), W::Error> {
        while time > Seconds(0.0) {
            let sleep = Duration::from_secs_f64(time.min(LONGEST_SLEEP).0);
            self.workload.while_waiting(|| std::thread::sleep(sleep));
            self.workload.check_interrupt()?;
            time = time - LONGEST_SLEEP;
        }
        Ok(())
    }
}

impl<W: Workload> Workload for Launcher<'_, W> {
    type Error = W::Error;

    fn run(&mut self) -> Result<(), W::Error> {
        (0..self.launches).try_for_each(|_| self.workload.run())
    }

    /// The engine calls this once before each sample, ahead of the flush.
    fn check_interrupt(&mut self) -> Result<(), W::Error> {
        self.workload.check_interrupt()?;
        while let Some(clock) = &mut self.clock {
            match clock.look() {
                Ok(Some(time)) => self.pause(time)?,
                Ok(None) => break,
                // If the device has failed, the engine's next step says so.
                Err(_) => self.clock = None,
            }
        }
        Ok(())
    }

    delegate::delegate! {
        to self.workload {
            fn finish(&mut self) -> Result<(), W::Error>;
            fn setup(&mut self) -> Result<(), W::Error>;
            fn has_setup(&self) -> bool;
            fn marks_its_part(&self) -> bool;
            fn run_marked(&mut self, mark: &mut dyn FnMut(Mark)) -> Result<(), W::Error>;
            fn while_waiting<T: Send>(&mut self, wait: impl FnOnce() -> T + Send) -> T;
        }
    }
}
