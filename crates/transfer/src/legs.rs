//! The one or two legs of a copy: which bytes go which way, and what their times add up to.

use std::ops::Range;

use kernroof_units::Seconds;

use crate::{Direction, Error, Result};

/// The second half starts on a multiple of this where it can, so that neither way is misaligned.
const ALIGNMENT: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leg {
    pub to_device: bool,
    /// The same range of both buffers.
    pub part: Range<usize>,
}

pub(crate) fn legs(direction: Direction, bytes: usize) -> Result<Vec<Leg>> {
    let leg = |to_device, part| Leg { to_device, part };
    let middle = match bytes / 2 {
        half if half < 64 * ALIGNMENT => half,
        half => half - half % ALIGNMENT,
    };
    match direction {
        Direction::HostToDevice => Ok(vec![leg(true, 0..bytes)]),
        Direction::DeviceToHost => Ok(vec![leg(false, 0..bytes)]),
        Direction::Bidirectional if middle == 0 => Err(Error::TooSmallToSplit),
        Direction::Bidirectional => Ok(vec![leg(true, 0..middle), leg(false, middle..bytes)]),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Timing {
    /// From the earliest start to the latest end.
    pub time: Seconds,
    /// For two legs, whether they ran together for at least half of the shorter one. A copy from
    /// pageable memory returns just before it ends, so even legs that take turns touch.
    pub overlap: Option<bool>,
}

impl Timing {
    /// `intervals` are those of one or two legs, on one clock.
    pub fn of(intervals: &[Range<Seconds>]) -> Self {
        let (a, b) = (&intervals[0], &intervals[intervals.len() - 1]);
        let shared = a.end.min(b.end) - a.start.max(b.start);
        let shorter = (a.end - a.start).min(b.end - b.start);
        Self {
            time: a.end.max(b.end) - a.start.min(b.start),
            overlap: (intervals.len() > 1).then_some(shared.0 > 0.0 && shared >= shorter / 2.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_directions_share_every_byte_evenly() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..1000 {
            let bytes = 2 + (random.usize(..1 << 32) >> random.u32(..32));
            let [up, down] =
                <[Leg; 2]>::try_from(legs(Direction::Bidirectional, bytes).unwrap()).unwrap();
            assert!(up.to_device && !down.to_device);
            let ends = (up.part.start, up.part.end, down.part.end);
            assert_eq!(ends, (0, down.part.start, bytes));
            assert!(up.part.len().abs_diff(down.part.len()) <= 1 + bytes / 64);
        }
        assert!(legs(Direction::Bidirectional, 1).is_err());
    }

    #[test]
    fn the_time_spans_both_legs_and_overlap_follows_their_intervals() {
        for (a, b, time, overlap) in [
            (1.0..9.0, 2.0..11.0, 10.0, true),
            (1.0..20.0, 5.0..7.0, 19.0, true),
            (0.0..10.0, 9.0..19.0, 19.0, false),
            (0.0..4.0, 6.0..9.0, 9.0, false),
            (0.0..4.0, 4.0..4.0, 4.0, false),
        ] {
            let [a, b] = [a, b].map(|leg| Seconds(leg.start)..Seconds(leg.end));
            let (time, overlap) = (Seconds(time), Some(overlap));
            assert_eq!(
                Timing::of(&[a.clone(), b.clone()]),
                Timing { time, overlap }
            );
            assert_eq!(Timing::of(&[b, a]), Timing { time, overlap });
        }
        let alone = Timing::of(&[Seconds(2.0)..Seconds(5.0)]);
        assert_eq!((alone.time, alone.overlap), (Seconds(3.0), None));
    }
}
