//! Two events round the call, for when CUPTI cannot be had.
//!
//! A gate holds the stream until the whole call is queued, so the host's time stays out of the
//! result. Events can be fooled in two ways, and a few trial calls look for both: a call that waits
//! for the GPU sits out the gate's time limit, and work on another stream keeps the device busy
//! after the second event. Either hands over to the host's clock.

use kernroof_cuda::{Event, Gate};
use kernroof_units::Seconds;

use super::rig::{Moment, Rig};
use super::synchronized;
use crate::clock::{Clock, SystemClock};
use crate::sampling::{self, Sampler};
use crate::statistics::median;
use crate::{Error, Measurement, Timer, Warning, Workload};

const TRIALS: usize = 5;
/// The gate's limit is a few times what the call has been seen to need on the host, plus this.
const SHORTEST_LIMIT: Seconds = Seconds(2e-3);
/// Stays well below the limit that a display's watchdog sets on any kernel.
const LONGEST_LIMIT: Seconds = Seconds(0.5);
/// Even an empty kernel parts the events by more than this.
const SHORTEST_WORK: Seconds = Seconds(0.5e-6);
/// Waiting for an idle device varies by less than this.
const SHORTEST_ESCAPE: Seconds = Seconds(10e-6);

/// `None` if the calls gave the GPU no work that could be seen.
pub(super) fn measure<W: Workload>(
    rig: &mut Rig<'_, W>,
    host: Seconds,
) -> Result<Option<Measurement>, Error<W::Error>> {
    let (options, cache) = (rig.options, rig.cache());
    let mut sampler = Gated::new(rig, (host * 3.0 + SHORTEST_LIMIT).min(LONGEST_LIMIT))?;
    let empty = sampler.trials(Call::Nothing)?;
    let warning = match judge(&empty, &sampler.trials(Call::Workload)?) {
        Validity::NoWork => return Ok(None),
        Validity::Synchronizes => Warning::CallSynchronizes,
        Validity::Escapes => Warning::EscapedWork,
        Validity::Sound => {
            let samples = sampling::collect(&mut sampler, options, &SystemClock::new())?;
            let measurement = Measurement::from_samples(samples, Timer::Events, cache);
            return Ok(Some(measurement));
        }
    };
    let mut measurement = synchronized::measure(sampler.rig)?;
    measurement.warnings.insert(0, warning);
    Ok(Some(measurement))
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Nothing,
    Workload,
}

#[derive(Clone, Copy)]
struct Reading {
    between_events: Seconds,
    /// From the second event until the whole device was idle.
    afterwards: Seconds,
    gate_held: bool,
}

#[derive(Debug, PartialEq)]
enum Validity {
    Sound,
    NoWork,
    Synchronizes,
    Escapes,
}

/// Compares trial calls with trials that had nothing between the events.
fn judge(empty: &[Reading], calls: &[Reading]) -> Validity {
    let excess = |part: fn(&Reading) -> Seconds| {
        let typical = |readings: &[Reading]| median(&Vec::from_iter(readings.iter().map(part)));
        typical(calls) - typical(empty)
    };
    if 2 * calls.iter().filter(|call| call.gate_held).count() <= calls.len() {
        Validity::Synchronizes
    } else if excess(|reading| reading.afterwards) > SHORTEST_ESCAPE {
        Validity::Escapes
    } else if excess(|reading| reading.between_events) < SHORTEST_WORK {
        Validity::NoWork
    } else {
        Validity::Sound
    }
}

struct Gated<'a, 'r, W> {
    rig: &'a mut Rig<'r, W>,
    clock: SystemClock,
    gate: Gate,
    limit: Seconds,
    start: Event,
    stop: Event,
}

impl<'a, 'r, W: Workload> Gated<'a, 'r, W> {
    fn new(rig: &'a mut Rig<'r, W>, limit: Seconds) -> kernroof_cuda::Result<Self> {
        let _current = rig.context().enter()?;
        Ok(Self {
            gate: Gate::new()?,
            start: Event::new()?,
            stop: Event::new()?,
            rig,
            clock: SystemClock::new(),
            limit,
        })
    }

    fn trials(&mut self, call: Call) -> Result<Vec<Reading>, Error<W::Error>> {
        let deadline = self.clock.now() + self.rig.options.budget;
        let mut readings = Vec::new();
        // Three at least, since the first may load code and so outlast the gate.
        while readings.len() < 3 || readings.len() < TRIALS && self.clock.now() < deadline {
            readings.push(self.read(call)?);
        }
        Ok(readings)
    }

    fn read(&mut self, call: Call) -> Result<Reading, Error<W::Error>> {
        if call == Call::Workload {
            if self.rig.workload.marks_its_part() {
                return self.read_part();
            }
            self.rig.prepare()?;
        }
        let _current = self.rig.context().enter()?;
        let stream = self.rig.gpu.stream;

        let closed_at = self.clock.now();
        let closed = self.gate.close(stream, self.limit)?;
        self.start.record(stream)?;
        if call == Call::Workload {
            self.rig.run()?;
        }
        self.stop.record(stream)?;
        drop(closed);
        let gate_held = self.clock.now() - closed_at < self.limit;

        let stop = &self.stop;
        self.rig.workload.while_waiting(|| stop.synchronize())?;
        let stopped_at = self.clock.now();
        match call {
            Call::Workload => self.rig.finish()?,
            Call::Nothing => self.rig.wait()?,
        }
        Ok(Reading {
            afterwards: self.clock.now() - stopped_at,
            between_events: self.stop.since(&self.start)?,
            gate_held,
        })
    }

    /// The same steps as `read`, taken from within the call.
    fn read_part(&mut self) -> Result<Reading, Error<W::Error>> {
        let _current = self.rig.context().enter()?;
        let stream = self.rig.gpu.stream;
        let (mut gate, mut closed) = (Some(&mut self.gate), None);
        let [mut closed_at, mut opened_at, mut stopped_at, mut idle_at] = [Seconds(0.0); 4];
        self.rig.call(|moment| {
            match moment {
                Moment::Start => {
                    closed_at = self.clock.now();
                    let close = gate.take().map(|gate| gate.close(stream, self.limit));
                    closed = close.transpose()?;
                    self.start.record(stream)?;
                }
                Moment::Queued => {
                    self.stop.record(stream)?;
                    drop(closed.take());
                    opened_at = self.clock.now();
                    self.stop.synchronize()?;
                    stopped_at = self.clock.now();
                }
                Moment::Idle => idle_at = self.clock.now(),
            }
            Ok(())
        })?;
        Ok(Reading {
            afterwards: idle_at - stopped_at,
            between_events: self.stop.since(&self.start)?,
            gate_held: opened_at - closed_at < self.limit,
        })
    }
}

impl<W: Workload> Sampler for Gated<'_, '_, W> {
    type Error = Error<W::Error>;
    const RESOLUTION: Seconds = Seconds(100e-9);

    fn take(&mut self, count: usize) -> Result<Vec<Seconds>, Self::Error> {
        (0..count)
            .map(|_| Ok(self.read(Call::Workload)?.between_events))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(between_events: f64, afterwards: f64, gate_held: bool) -> Reading {
        Reading {
            between_events: Seconds(1e-6 * between_events),
            afterwards: Seconds(1e-6 * afterwards),
            gate_held,
        }
    }

    #[test]
    fn trials_tell_sound_calls_from_those_that_fool_events_despite_an_outlier() {
        let empty = [reading(1.3, 3.0, true); 3];
        let finding = |usual| judge(&empty, &[reading(900.0, 900.0, false), usual, usual]);
        assert_eq!(finding(reading(8.2, 4.0, true)), Validity::Sound);
        assert_eq!(finding(reading(1.4, 4.0, true)), Validity::NoWork);
        assert_eq!(finding(reading(1.3, 480.0, true)), Validity::Escapes);
        assert_eq!(finding(reading(20.0, 3.0, false)), Validity::Synchronizes);
    }
}
