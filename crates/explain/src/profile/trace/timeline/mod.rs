//! When a program's launches ran: how long the GPU was busy and waited, in all and in each repeating step.
//!
//! Launches arrive only roughly in order, so they are held in a log, and the older ones are added up
//! whenever that is full. A gap counts only between two launches of the same period, and a step only if
//! it lies within one: periods end where the selection does, and where counting held the program up.
//! Gaps lose the time for which being followed has delayed the host.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use kernroof_cuda::{Delay, OperationKind};
use kernroof_results::launches::{MOST_SPANS, SteadyStep, Stretch};
use kernroof_units::order::median;
use kernroof_units::{Bytes, Seconds};
use serde::{Deserialize, Serialize};

use super::sites::{SiteId, Sites};
use super::steps;
use super::times::Times;

const LOG: usize = 1 << 17;
/// A framework takes up to about this long from one launch to the next. More is other work of the host.
pub const LONGEST_LAUNCH: Seconds = Seconds(30e-6);
/// A GPU takes up to this long between two launches that are both waiting.
const BACK_TO_BACK: Seconds = Seconds(2e-6);
const MOST_LOOPS: usize = 8;
/// First steps that take this many times as long as the others are still warming up.
const SLOW: f64 = 1.5;
/// Repeated kernels that a step lacks may take this share of its loop's time, or as much as the loop if the step
/// has so many launches. Otherwise the loop is just one of the things that the program does.
const NEGLIGIBLE: f64 = 0.05;
const MANY_LAUNCHES: usize = 8;

/// One launch or transfer.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Logged {
    pub site: SiteId,
    pub serial: u32,
    pub stream: u32,
    pub start: Seconds,
    /// Zero if it was counted in a pass that gives none.
    pub time: Seconds,
    pub bytes: Bytes,
    /// `None` if it was counted, and so has no start.
    pub period: Option<usize>,
    #[serde(skip)]
    pub delay: Delay,
    /// An autotuner's loops are no steps.
    #[serde(skip)]
    pub is_trial: bool,
}

/// Where the time went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub busy: Seconds,
    /// The GPU was idle while the host launched the next piece of work.
    pub launching: Seconds,
    /// It was idle while the host did something else.
    pub waiting: Seconds,
}

impl Usage {
    fn of(launches: &[Logged]) -> Self {
        let mut timed = Vec::from_iter(launches.iter().filter(|launch| launch.period.is_some()));
        timed.sort_by(|a, b| a.start.0.total_cmp(&b.start.0));
        let (mut usage, mut latest) = (Self::default(), None::<(Seconds, Option<usize>)>);
        // By so much the host would be further, if it were not followed.
        let mut lead = Seconds(0.0);
        for launch in timed {
            let end = launch.start + launch.time;
            let (busy_until, period) = latest.unwrap_or((launch.start, None));
            if launch.delay.follows_wait || period != launch.period {
                lead = Seconds(0.0);
            }
            lead = lead + launch.delay.time;
            let seen = launch.start - busy_until;
            let own = lead.min(seen - BACK_TO_BACK).max(Seconds(0.0));
            lead = lead - own;
            let gap = seen - own;
            if gap > Seconds(0.0) && period == launch.period {
                let cause = if gap > LONGEST_LAUNCH {
                    &mut usage.waiting
                } else {
                    &mut usage.launching
                };
                *cause = *cause + gap;
            }
            if end >= busy_until {
                usage.busy = usage.busy + (end - launch.start.max(busy_until));
                latest = Some((end, launch.period));
            }
        }
        usage
    }

    pub fn add(&mut self, other: Self, factor: f64) {
        self.busy = self.busy + other.busy * factor;
        self.launching = self.launching + other.launching * factor;
        self.waiting = self.waiting + other.waiting * factor;
    }

    pub fn idle(self) -> Seconds {
        self.launching + self.waiting
    }

    pub fn idle_share(self) -> f64 {
        self.idle() / (self.idle() + self.busy)
    }
}

/// The sums over some of the launches.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    pub times: BTreeMap<SiteId, Times>,
    pub usage: Usage,
    /// How many calls or steps it holds. A whole program is one.
    pub repeats: u64,
    /// The last of them, to be drawn.
    pub spans: Vec<Logged>,
}

impl Part {
    pub fn add(&mut self, launch: &Logged) {
        let times = self.times.entry(launch.site).or_default();
        times.bytes = times.bytes + launch.bytes;
        match launch.period {
            Some(_) => times.timed.add(launch.time),
            None if launch.time.0 > 0.0 => times.counted.add(launch.time),
            None => times.untimed += 1.0,
        }
    }

    pub fn draw(&mut self, launches: &[Logged]) {
        self.spans
            .extend(launches.iter().filter(|launch| launch.period.is_some()));
        self.spans
            .drain(..self.spans.len().saturating_sub(MOST_SPANS));
    }
}

/// The step that a program repeats.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Steady {
    /// Those that ran undisturbed.
    pub part: Part,
    pub step: SteadyStep,
}

/// All steps of about one length.
#[derive(Clone, Default)]
struct Loop {
    length: usize,
    steady: Steady,
    all: Stretch,
}

#[derive(Clone, Default)]
pub struct Timeline {
    log: Vec<Logged>,
    pub whole: Part,
    /// All that has left the log.
    past: Stretch,
    finds_steps: bool,
    loops: Vec<Loop>,
    /// The sites of trials, and their time.
    tried: HashSet<SiteId>,
    trying: Seconds,
}

fn add_to(stretch: &mut Stretch, launches: &[Logged]) {
    stretch.launches += launches.len() as u64;
    stretch.time_s = stretch.time_s + launches.iter().map(|launch| launch.time).sum();
}

impl Timeline {
    pub fn new(finds_steps: bool) -> Self {
        Self {
            finds_steps,
            ..Self::default()
        }
    }

    pub fn add(&mut self, launch: Logged) {
        self.whole.add(&launch);
        if launch.is_trial {
            self.tried.insert(launch.site);
            self.trying = self.trying + launch.time;
        }
        self.log.push(launch);
        if self.log.len() == LOG {
            self.add_up(LOG / 4 * 3);
        }
    }

    /// The whole, and its step if that stands for the program.
    pub fn finish(mut self, sites: &Sites) -> (Part, Option<Steady>) {
        self.add_up(self.log.len());
        self.whole.repeats = 1;
        let loops = std::mem::take(&mut self.loops).into_iter();
        let longest = loops.max_by(|a, b| a.all.time_s.0.total_cmp(&b.all.time_s.0));
        let steady = longest.filter(|found| self.is_main(found, sites)).map(
            |Loop {
                 mut steady, all, ..
             }| {
                let SteadyStep {
                    startup,
                    other,
                    period_s,
                    ..
                } = &mut steady.step;
                let usage = steady.part.usage;
                *period_s = (usage.busy + usage.idle()) / steady.part.repeats as f64;
                other.launches = self.past.launches - startup.launches - all.launches;
                if other.launches > 0 {
                    other.time_s =
                        (self.past.time_s - startup.time_s - all.time_s).max(Seconds(0.0));
                }
                steady
            },
        );
        (self.whole, steady)
    }

    fn is_main(&self, found: &Loop, sites: &Sites) -> bool {
        let own = found
            .steady
            .part
            .times
            .keys()
            .map(|&site| &sites.work(site).name);
        let own = HashSet::<&String>::from_iter(own);
        let others = self.whole.times.iter().filter(|&(&site, times)| {
            let launches =
                times.timed.sum().launches + times.counted.sum().launches + times.untimed;
            let work = sites.work(site);
            launches >= steps::FEWEST_STEPS as f64
                && work.kind == OperationKind::Kernel
                && !own.contains(&work.name)
                && !self.tried.contains(&site)
        });
        let others: Seconds = others
            .map(|(_, times)| times.timed.sum().total + times.counted.sum().total)
            .sum();
        let room = if found.length >= MANY_LAUNCHES {
            1.0
        } else {
            NEGLIGIBLE
        };
        let is_much = found.all.time_s >= (self.past.time_s - self.trying) * NEGLIGIBLE * 2.0;
        found.length > 1
            && found.steady.part.repeats > 0
            && is_much
            && others <= found.all.time_s * room
    }

    /// Takes about the oldest `count` out of the log.
    fn add_up(&mut self, mut count: usize) {
        let mut log = std::mem::take(&mut self.log);
        log.sort_by(|a, b| (a.serial.cmp(&b.serial)).then(a.start.0.total_cmp(&b.start.0)));
        if self.finds_steps {
            let site = |at: usize| {
                if log[at].is_trial {
                    SiteId::MAX - at
                } else {
                    log[at].site
                }
            };
            let (sites, times): (Vec<_>, Vec<_>) =
                (0..count).map(|at| (site(at), log[at].time.0)).unzip();
            let steps = steps::find(&sites, &times);
            let end = steps.last().map_or(0, |last| last.end);
            if count < log.len() && end > count / 2 {
                count = end;
            }
            self.add_steps(&log, &steps);
        }
        self.whole.usage.add(Usage::of(&log[..count]), 1.0);
        self.whole.draw(&log[..count]);
        add_to(&mut self.past, &log[..count]);
        log.drain(..count);
        self.log = log;
    }

    fn add_steps(&mut self, log: &[Logged], steps: &[Range<usize>]) {
        let Some(first) = steps.first() else { return };
        // Each has the launch before it, for the gap after that.
        let with_gap = |step: &Range<usize>| &log[step.start.saturating_sub(1)..step.end];
        let is_undisturbed = |step: &&Range<usize>| {
            let (launches, period) = (with_gap(step), log[step.start].period);
            period.is_some() && launches.iter().all(|launch| launch.period == period)
        };
        let usage_of = |step: &Range<usize>| {
            let before = (step.start.checked_sub(1)).map_or(Seconds(0.0), |at| log[at].time);
            let usage = Usage::of(with_gap(step));
            Usage {
                busy: (usage.busy - before).max(Seconds(0.0)),
                ..usage
            }
        };
        let timed = Vec::from_iter(
            steps
                .iter()
                .filter(is_undisturbed)
                .map(|step| (step, usage_of(step))),
        );
        let period = |usage: &Usage| usage.busy + usage.idle();
        let typical = median(Vec::from_iter(timed.iter().map(|(_, usage)| period(usage))));
        let is_slow = |(_, usage): &&(_, Usage)| {
            typical.is_some_and(|typical| period(usage) > typical * SLOW)
        };
        let timed = &timed[timed.iter().take_while(is_slow).count()..];

        let found = self.loop_of(first, log);
        for step in steps {
            add_to(&mut found.all, &log[step.clone()]);
        }
        found.steady.step.repeats += steps.len() as u64;
        let part = &mut found.steady.part;
        for &(step, usage) in timed {
            log[step.clone()].iter().for_each(|launch| part.add(launch));
            part.usage.add(usage, 1.0);
            part.repeats += 1;
        }
        if let Some((last, _)) = timed.last() {
            let drawn = timed[timed.len().saturating_sub(steps::FEWEST_STEPS)]
                .0
                .start..last.end;
            part.spans.clear();
            part.draw(&log[drawn]);
        }
    }

    /// The loop whose steps are as long as this one, which is its first if it is new.
    fn loop_of(&mut self, step: &Range<usize>, log: &[Logged]) -> &mut Loop {
        let is_known = |found: &Loop| steps::are_as_long(found.length, step.len());
        if let Some(at) = self.loops.iter().position(is_known) {
            return &mut self.loops[at];
        }
        self.loops
            .sort_by(|a, b| b.all.time_s.0.total_cmp(&a.all.time_s.0));
        self.loops.truncate(MOST_LOOPS - 1);
        let (mut found, first) = (
            Loop {
                length: step.len(),
                ..Loop::default()
            },
            log[step.start],
        );
        let startup = &mut found.steady.step.startup;
        *startup = self.past;
        add_to(startup, &log[..step.start]);
        // Once counting has held the program up, the clock says little.
        startup.elapsed_s = (first.period == Some(0)).then_some(first.start.max(Seconds(0.0)));
        let at = self.loops.len();
        self.loops.push(found);
        &mut self.loops[at]
    }
}

#[cfg(test)]
mod tests;
