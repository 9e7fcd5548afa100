//! How long the GPU was busy during a program, and how long it waited, in bounded memory.
//!
//! Spans arrive only roughly in order, so the latest are held back and sorted before they are added
//! up. A gap counts only between two spans of the same selected period.

use kernroof_units::Seconds;

const HELD_BACK: usize = 1 << 16;
/// A framework takes up to about this long from one launch to the next. More is other work of the host.
pub(super) const LONGEST_LAUNCH: Seconds = Seconds(30e-6);

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: Seconds,
    pub end: Seconds,
    /// `None` for a pause of kernroof's, which is neither work nor a gap.
    pub period: Option<usize>,
}

/// Where the time went.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Usage {
    pub busy: Seconds,
    /// The GPU was idle while the host launched the next piece of work.
    pub launching: Seconds,
    /// It was idle while the host did something else.
    pub waiting: Seconds,
}

impl Usage {
    pub fn idle_share(self) -> f64 {
        let idle = self.launching + self.waiting;
        idle / (idle + self.busy)
    }
}

#[derive(Default)]
pub(super) struct Timeline {
    held: Vec<Span>,
    /// What ends last among the spans that have been added up.
    latest: Option<Span>,
    usage: Usage,
}

impl Timeline {
    pub fn add(&mut self, span: Span) {
        self.held.push(span);
        if self.held.len() == 2 * HELD_BACK {
            self.add_up(HELD_BACK);
        }
    }

    pub fn finish(mut self) -> Usage {
        self.add_up(self.held.len());
        self.usage
    }

    fn add_up(&mut self, count: usize) {
        self.held.sort_by(|a, b| a.start.0.total_cmp(&b.start.0));
        for span in self.held.drain(..count) {
            let (mut start, usage) = (span.start, &mut self.usage);
            if let Some(latest) = self.latest {
                let gap = span.start - latest.end;
                if gap > Seconds(0.0) && span.period.is_some() && span.period == latest.period {
                    let cause = if gap > LONGEST_LAUNCH {
                        &mut usage.waiting
                    } else {
                        &mut usage.launching
                    };
                    *cause = *cause + gap;
                }
                if latest.period.is_some() {
                    start = start.max(latest.end).min(span.end);
                }
            }
            if span.period.is_some() {
                usage.busy = usage.busy + (span.end - start);
            }
            if self.latest.is_none_or(|latest| span.end >= latest.end) {
                self.latest = Some(span);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes and gives microseconds.
    fn usage(spans: impl IntoIterator<Item = (f64, f64, Option<usize>)>) -> [f64; 3] {
        let mut timeline = Timeline::default();
        for (start, end, period) in spans {
            let [start, end] = [start, end].map(|time| Seconds(time * 1e-6));
            timeline.add(Span { start, end, period });
            assert!(timeline.held.len() < 2 * HELD_BACK);
        }
        let usage = timeline.finish();
        [usage.busy, usage.launching, usage.waiting].map(|time| (time.0 * 1e6).round())
    }

    #[test]
    fn overlap_counts_once_and_no_gap_crosses_a_pause_or_a_period() {
        let spans = [
            (115.0, 120.0, Some(0)),
            (0.0, 10.0, Some(0)),
            (2.0, 4.0, Some(0)),
            (14.0, 15.0, Some(0)),
            (130.0, 900.0, None),
            (950.0, 951.0, Some(0)),
            (2000.0, 2003.0, Some(1)),
        ];
        assert_eq!(usage(spans), [20.0, 4.0, 100.0]);
    }

    #[test]
    fn a_long_program_adds_up_although_its_buffers_arrive_out_of_order() {
        let buffer = |first: usize| (first..first + 3000).map(|at| at as f64 * 5.0);
        let starts = (0..100).flat_map(|at: usize| buffer((at ^ 1) * 3000));
        let found = usage(starts.map(|start| (start, start + 2.0, Some(0))));
        assert_eq!(found, [600_000.0, 3.0 * 299_999.0, 0.0]);
    }
}
