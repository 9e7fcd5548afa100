//! Cuts a run into segments that are short enough for it to stop soon when asked.
//!
//! A segment's length follows from the time of earlier ones. On a GPU the host waits for the segment
//! before the last, so the queue is bounded and never empty, and a short run waits for nothing.

use std::collections::VecDeque;
use std::time::Instant;

use kernroof_cuda::Event;
use kernroof_units::Seconds;

use crate::choice::Speed;
use crate::{Error, Place};

/// Two or three of a GPU's segments lie between a request to stop and its effect.
const GPU_SEGMENT: Seconds = Seconds(0.08);
/// On a CPU it is one. Fused steps lose about a pass over memory at its ends.
const CPU_SEGMENT: Seconds = Seconds(0.25);
/// A CPU that would take longer over a stride gets less than one.
const CPU_LONGEST: Seconds = Seconds(0.5);
/// How far a CPU's step may exceed its rough estimate.
const CAUTION: f64 = 16.0;

pub(super) struct Pace<'a> {
    place: Place,
    /// The steps that make whole passes, and those that bring the arrays back to their places.
    units: [u64; 2],
    speed: &'a Speed,
    /// Whether segments must be the same in every run, since they decide how a sum is rounded.
    pub is_fixed: bool,
    /// The time that a GPU's segment should take.
    pub gpu_segment: Seconds,
    /// When the last segment ended, and at which step. On a GPU it stays the start.
    ended: (Instant, u64),
    /// On a GPU: the ends of the last segments.
    marks: VecDeque<(Event, u64)>,
}

impl<'a> Pace<'a> {
    /// Segments are multiples of `stride`, or at least of `period`. They follow the steps `taken`.
    pub fn new(place: Place, [stride, period]: [u64; 2], speed: &'a Speed, taken: u64) -> Self {
        Self {
            place,
            units: [stride, period],
            speed,
            is_fixed: false,
            gpu_segment: GPU_SEGMENT,
            ended: (Instant::now(), taken),
            marks: VecDeque::new(),
        }
    }

    /// The length of the next segment.
    pub fn segment(&self, left: u64) -> u64 {
        let measured = self.speed.measured().filter(|_| !self.is_fixed);
        let [stride, period] = self.units;
        let step = measured.unwrap_or(self.speed.expected);
        let (length, unit) = match self.place {
            Place::Gpu(_) => (self.gpu_segment, stride),
            Place::Host if step * stride as f64 > CPU_LONGEST => (CPU_LONGEST, period),
            Place::Host if measured.is_none() => (CPU_SEGMENT / CAUTION, stride),
            Place::Host => (CPU_SEGMENT, stride),
        };
        let steps = ((length / step) as u64 / unit).max(1) * unit;
        // A short rest is taken along, as it could not be fused as deeply by itself.
        let rest = if self.place == Place::Host {
            unit.min(steps / 2)
        } else {
            unit
        };
        if left < steps + rest { left } else { steps }
    }

    /// Notes that a segment ends at step `taken`, waits until there is room for another, and gives
    /// the steps that have finished. A GPU's context is current.
    pub fn mark(&mut self, taken: u64) -> Result<u64, Error> {
        let Place::Gpu(gpu) = self.place else {
            let (start, before) = std::mem::replace(&mut self.ended, (Instant::now(), taken));
            self.speed
                .note(Seconds(start.elapsed().as_secs_f64()), taken - before);
            return Ok(taken);
        };
        let event = Event::new()?;
        event.record(gpu.stream)?;
        self.marks.push_back((event, taken));
        let Some(at) = self.marks.len().checked_sub(2) else {
            return Ok(self.ended.1);
        };
        self.marks[at].0.synchronize()?;
        let finished = self.marks[at].1;
        if at > 0
            && let Some((start, before)) = self.marks.pop_front()
        {
            self.speed
                .note(self.marks[0].0.since(&start)?, finished - before);
        }
        Ok(finished)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpus_segments_are_whole_strides_unless_one_takes_too_long() {
        let speed = Speed::new(Seconds(1e-3));
        let pace = Pace::new(Place::Host, [12, 3], &speed, 0);
        assert_eq!([5, 17, 1000].map(|steps| pace.segment(steps)), [5, 17, 12]);
        for (step, steps) in [(1e-3, 240), (0.03, 12), (0.07, 6), (9.0, 3)] {
            speed.note(Seconds(step), 1);
            assert_eq!(pace.segment(u64::MAX), steps);
        }
        let is_fixed = true;
        assert_eq!(Pace { is_fixed, ..pace }.segment(1000), 12);
    }
}
