//! What the machine did to a measurement, which its samples cannot show.
//!
//! A neighbour on the core's other hardware thread can halve the speed of every sample alike, and so
//! give a tight interval round a time that the next run will not repeat. So two fixed loops of a few
//! microseconds are timed between the samples. A *chain* of multiplications waits for each result,
//! and follows the clock alone. A *wide* loop of additions fills the core, and loses whatever a neighbour takes.
//! They are assembly, so their times mean the same in every build and every process.

use std::time::{Duration, Instant};

use kernroof_host::Waiting;
use kernroof_units::Seconds;
use kernroof_units::order::{median, quantile};
use serde::{Deserialize, Serialize};

/// Shorter samples share their readings, which bounds the cost.
const SHORTEST_SPAN: Duration = Duration::from_micros(100);
/// Readings at the ends of a longer span say little about its middle.
const LONGEST_CALM_SPAN: Seconds = Seconds(2e-3);
const CALMEST_SPANS: usize = 9;
/// A neighbour often pauses for just one reading or two, so a span is judged by this many round it.
const WINDOW: usize = 5;

/// The state of the machine during a measurement on the CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unsteadiness {
    /// The crowding with the best time of each loop: that of a core left alone, if it ever was.
    pub least_crowding: f64,
    /// The share of the time that the thread waited while others had its CPU.
    pub waiting: f64,
    /// During all the samples.
    #[serde(flatten)]
    pub conditions: Conditions,
    /// `None` if the samples were too few or too long to choose among.
    pub calmest: Option<Calmest>,
}

/// The lower and the upper quartile of the readings beside some samples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// The wide loop's time over the chain's. It rises when the core is shared.
    pub crowding: [f64; 2],
    /// The chain's time, stretched by the share of the sample that the thread waited for a CPU.
    #[serde(rename = "chain_s")]
    pub chain: [Seconds; 2],
}

/// The samples that the machine disturbed least. Their own times play no part in the choice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calmest {
    /// During them.
    #[serde(flatten)]
    pub conditions: Conditions,
    /// Each one's time over the median of all samples.
    pub relative_times: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Reading {
    wide: Seconds,
    chain: Seconds,
}

/// The samples between two readings.
struct Span {
    samples: std::ops::Range<usize>,
    ends: [Reading; 2],
    length: Seconds,
    /// Its length, over that without the waiting for a CPU.
    stretch: f64,
}

/// Takes readings between the samples that count.
pub(super) struct Watch {
    waiting: Waiting,
    waited: Duration,
    latest: Reading,
    read_at: Instant,
    samples: std::ops::Range<usize>,
    spans: Vec<Span>,
}

impl Watch {
    /// `None` on a processor that the loops are not written for.
    pub fn start() -> Option<Self> {
        let waiting = Waiting::of_this_thread();
        Some(Self {
            latest: Reading::take()?,
            waited: waiting.so_far().unwrap_or_default(),
            read_at: Instant::now(),
            waiting,
            samples: 0..0,
            spans: Vec::new(),
        })
    }

    pub fn after_sample(&mut self) {
        self.samples.end += 1;
        if self.read_at.elapsed() >= SHORTEST_SPAN {
            self.end_span();
        }
    }

    fn end_span(&mut self) {
        let waited = self.waiting.so_far().unwrap_or(self.waited);
        let (length, reading) = (
            self.read_at.elapsed(),
            Reading::take().unwrap_or(self.latest),
        );
        let running = length.saturating_sub(waited.saturating_sub(self.waited));
        self.spans.push(Span {
            samples: self.samples.clone(),
            ends: [self.latest, reading],
            length: length.into(),
            stretch: length.div_duration_f64(running.max(length / 1000)),
        });
        self.samples.start = self.samples.end;
        (self.waited, self.latest, self.read_at) = (waited, reading, Instant::now());
    }

    /// `times` are those of the samples.
    pub fn finish(mut self, times: &[Seconds]) -> Option<Unsteadiness> {
        if !self.samples.is_empty() {
            self.end_span();
        }
        summarise(self.spans, times)
    }
}

/// `None` if the clock is too coarse for the loops.
fn summarise(spans: Vec<Span>, times: &[Seconds]) -> Option<Unsteadiness> {
    let best = |of: fn(&Reading) -> Seconds| {
        let all = spans.iter().flat_map(|span| &span.ends).map(of);
        all.reduce(Seconds::min).filter(|time| time.0 > 0.0)
    };
    let least_crowding = best(|reading| reading.wide)? / best(|reading| reading.chain)?;
    let usual = median(times.iter().copied()).filter(|time| time.0 > 0.0)?;
    let conditions = conditions_of(&spans);
    let length: Seconds = spans.iter().map(|span| span.length).sum();
    let running: Seconds = spans.iter().map(|span| span.length / span.stretch).sum();

    let mut judged = Vec::from_iter(spans.windows(WINDOW).filter_map(Span::amid));
    judged.sort_by(|one, other| one.disturbance().total_cmp(&other.disturbance()));
    let can_choose = judged.len() >= 2 * CALMEST_SPANS;
    let calmest = can_choose.then(|| {
        let calmest = &judged[..CALMEST_SPANS];
        let time = |span: &Span| median(times.get(span.samples.clone())?.iter().copied());
        Calmest {
            conditions: conditions_of(calmest),
            relative_times: calmest
                .iter()
                .filter_map(time)
                .map(|time| time / usual)
                .collect(),
        }
    });
    Some(Unsteadiness {
        least_crowding,
        waiting: 1.0 - running / length,
        conditions,
        calmest,
    })
}

/// There is a span at least.
fn conditions_of(spans: &[Span]) -> Conditions {
    let quartiles = |of: fn(Reading, f64) -> f64| {
        let all = spans
            .iter()
            .flat_map(|span| span.ends.map(|end| of(end, span.stretch)));
        let mut all = Vec::from_iter(all);
        all.sort_by(f64::total_cmp);
        [0.25, 0.75].map(|share| quantile(&all, share))
    };
    Conditions {
        crowding: quartiles(|reading, _| reading.wide / reading.chain),
        chain: quartiles(|reading, stretch| reading.chain.0 * stretch).map(Seconds),
    }
}

impl Reading {
    fn total(self) -> f64 {
        (self.wide + self.chain).0
    }
}

impl Span {
    /// The middle one of `window`, with the worst that any of them saw. `None` if it is too long.
    fn amid(window: &[Self]) -> Option<Self> {
        let middle = &window[window.len() / 2];
        let readings = window.iter().flat_map(|span| span.ends);
        let worst = readings.max_by(|one, other| one.total().total_cmp(&other.total()))?;
        (middle.length <= LONGEST_CALM_SPAN).then(|| Self {
            samples: middle.samples.clone(),
            ends: [worst; 2],
            length: middle.length,
            stretch: window.iter().map(|span| span.stretch).fold(1.0, f64::max),
        })
    }

    /// Everything that disturbs makes this larger, an interrupt within a loop too.
    fn disturbance(&self) -> f64 {
        self.ends[0].total().max(self.ends[1].total()) * self.stretch
    }
}

/// Times so many rounds of some instructions, which may use `{rounds}` and the registers named.
macro_rules! time_loop {
    ($rounds:literal, [$($register:ident),+], $($line:literal),+) => {{
        let start = Instant::now();
        // SAFETY: the instructions touch nothing but their registers and the flags.
        unsafe {
            std::arch::asm!(
                ".p2align 6", "2:", $($line,)+
                rounds = inout(reg) $rounds => _, $($register = inout(reg) 3_u64 => _,)+
                options(nomem, nostack),
            );
        }
        Seconds::from(start.elapsed())
    }};
}

/// Saved results are compared by these times, so the loops must never change.
impl Reading {
    #[cfg(target_arch = "x86_64")]
    #[rustfmt::skip]
    fn take() -> Option<Self> {
        Some(Self {
            wide: time_loop!(
                3500_u64, [a, b, c, d, e, f, g, h],
                ".rept 2",
                "add {a}, {rounds}", "add {b}, {rounds}", "add {c}, {rounds}", "add {d}, {rounds}",
                "add {e}, {rounds}", "add {f}, {rounds}", "add {g}, {rounds}", "add {h}, {rounds}",
                ".endr", "dec {rounds}", "jnz 2b"
            ),
            chain: time_loop!(5000_u64, [a], "imul {a}, {a}", "dec {rounds}", "jnz 2b"),
        })
    }

    #[cfg(target_arch = "aarch64")]
    #[rustfmt::skip]
    fn take() -> Option<Self> {
        Some(Self {
            wide: time_loop!(
                3500_u64, [a, b, c, d],
                ".rept 4",
                "add {a}, {rounds}, {rounds}", "add {b}, {rounds}, {rounds}",
                "add {c}, {rounds}, {rounds}", "add {d}, {rounds}, {rounds}",
                ".endr", "subs {rounds}, {rounds}, 1", "b.ne 2b"
            ),
            chain: time_loop!(5000_u64, [a], "mul {a}, {a}, {a}", "subs {rounds}, {rounds}, 1", "b.ne 2b"),
        })
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    fn take() -> Option<Self> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A span of one sample, with the wide loop's time in µs at each end.
    fn span(number: usize, wide: [f64; 2], length: f64, stretch: f64) -> Span {
        let reading = |wide| Reading {
            wide: Seconds(wide * 1e-6),
            chain: Seconds(4e-6),
        };
        Span {
            samples: number..number + 1,
            ends: wide.map(reading),
            length: Seconds(length),
            stretch,
        }
    }

    #[test]
    fn the_calmest_samples_lie_amid_fast_readings_without_waiting() {
        // The wide loop's times, the stretch and the sample.
        let state = |number: usize| match number {
            0..15 => ([4.0, 4.0], 3.0, 3.0),
            40..55 => ([4.0, 4.0], 1.0, 1.0),
            _ if number.is_multiple_of(3) => ([4.0, 4.0], 1.0, 2.0),
            _ => ([8.0, 8.0], 1.0, 2.0),
        };
        let times = Vec::from_iter((0..100).map(|number| Seconds(state(number).2)));
        let spans =
            |length| Vec::from_iter((0..100).map(|at| span(at, state(at).0, length, state(at).1)));
        let found = summarise(spans(3e-4), &times).unwrap();
        assert_eq!(
            (found.least_crowding, found.conditions.crowding[1]),
            (1.0, 2.0)
        );
        let calmest = found.calmest.unwrap();
        assert_eq!(calmest.relative_times, [0.5; CALMEST_SPANS]);
        assert_eq!(calmest.conditions.crowding, [1.0; 2]);
        assert_eq!(summarise(spans(0.1), &times).unwrap().calmest, None);
    }

    #[test]
    fn waiting_for_a_cpu_stretches_the_chain() {
        let found = summarise(vec![span(0, [4.0; 2], 1.0, 2.0)], &[Seconds(1.0)]).unwrap();
        assert_eq!(found.waiting, 0.5);
        assert_eq!(found.conditions.chain, [Seconds(8e-6); 2]);
        assert_eq!(
            summarise(vec![span(0, [0.0; 2], 1.0, 1.0)], &[Seconds(1.0)]),
            None
        );
    }
}
