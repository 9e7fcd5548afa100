//! Following a program that runs once, by itself.
//!
//! It is not known which launches will matter, so each kernel is counted when it is first seen, for as
//! long as that is cheap. Later, reviews of the times ask for the heaviest launches that still lack counts.

use std::collections::HashMap;

use kernroof_cuda::{
    Attempt, Look, ModuleImage, NvtxRange, Operation, OriginId, Pass, Provenance, Route,
    Submission, Watcher, Wish, Work,
};
use kernroof_toolchain::Cache;
use kernroof_units::{Bytes, Seconds};

use super::code::{Reader, is_a_librarys};
use super::selection::Selection;
use super::trace::long_kernels::LongKernels;
use super::trace::plan::Plan;
use super::trace::sites::{Numbering, SiteId, WorkId};
use super::trace::timeline::{Logged, Timeline};
use super::trace::tuning::Tuning;
use super::trace::{Trace, pieces};

/// After counting has taken so long, first launches are no longer counted.
const MOST_TIME_EXPLORING: Seconds = Seconds(12.0);
/// The layers of a model repeat their work, so further sites of one kernel and shape wait for a review.
const SITES_OF_A_WORK: usize = 16;
/// The first review comes after so many launches without counting, and each next after so many times more.
const FIRST_REVIEW: u64 = 256;
const REVIEW_FACTOR: u64 = 8;
/// A review asks for launches with this share of the time, and at most so often for one site.
const HEAVY: f64 = 0.005;
const REVIEWS_OF_A_SITE: u8 = 2;
const MOST_LAUNCHES_OF_A_SITE: usize = 200;

pub(super) struct Follower {
    numbering: Numbering,
    timeline: Timeline,
    selection: Selection,
    range: Option<NvtxRange>,
    /// `None` without counters.
    plan: Option<Plan>,
    long_kernels: LongKernels,
    reader: Reader,
    /// For each site that has been launched, how often a review has asked for it.
    reviews: HashMap<SiteId, u8>,
    sites_of_works: HashMap<WorkId, usize>,
    tuning: Tuning,
    quiet_launches: u64,
    next_review: u64,
    is_review_due: bool,
    /// All calls, and all that it has been told.
    calls: u64,
    pub events: u64,
}

/// A copy of what a follower knows, which takes some time to add up.
pub(super) struct Snapshot {
    trace: Trace,
    timeline: Timeline,
}

impl Snapshot {
    pub fn into_trace(self) -> Trace {
        let (whole, steady) = self.timeline.finish(&self.trace.sites);
        Trace {
            whole,
            steady,
            ..self.trace
        }
    }
}

impl Follower {
    pub fn new(selection: Selection, counts: bool, finds_steps: bool) -> Self {
        Self {
            numbering: Numbering::default(),
            timeline: Timeline::new(finds_steps),
            selection,
            range: NvtxRange::followed(),
            plan: counts.then(Plan::with_replay),
            long_kernels: LongKernels::new(Cache::open()),
            reader: Reader::default(),
            reviews: HashMap::new(),
            sites_of_works: HashMap::new(),
            tuning: Tuning::default(),
            quiet_launches: 0,
            next_review: FIRST_REVIEW,
            is_review_due: false,
            calls: 0,
            events: 0,
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let trace = Trace {
            sites: self.numbering.sites.clone(),
            readings: self
                .plan
                .as_ref()
                .map(|plan| plan.readings.clone())
                .unwrap_or_default(),
            codes: self.reader.found(),
            has_work: self.calls > 0,
            eligible: self.selection.launches(),
            has_opened_range: self.range.as_ref().is_some_and(NvtxRange::was_opened),
            ..Trace::default()
        };
        Snapshot {
            trace,
            timeline: self.timeline.clone(),
        }
    }

    /// Asks for the launches that take much of the time, and lack counts.
    pub fn review(&mut self) {
        let Some(plan) = self
            .plan
            .as_mut()
            .filter(|plan| !plan.is_over() && !plan.is_counting())
        else {
            return;
        };
        let (sites, times) = (&self.numbering.sites, &self.timeline.whole.times);
        let all: Seconds = times.values().map(|times| times.timed.sum().total).sum();
        for mut pieces in pieces::by_work(sites, times, &plan.readings).into_values() {
            pieces.retain(|piece| {
                let is_due = (self.reviews.get(&piece.site))
                    .is_some_and(|&reviews| reviews < REVIEWS_OF_A_SITE);
                is_due
                    && piece
                        .counted
                        .as_ref()
                        .is_none_or(|counted| counted.lack.is_some())
            });
            let timed = |piece: &pieces::Piece| piece.class.timed.sum();
            if pieces
                .iter()
                .map(|piece| timed(piece).total)
                .sum::<Seconds>()
                < all * HEAVY
            {
                continue;
            }
            for piece in pieces.iter().filter(|piece| timed(piece).launches > 1.0) {
                // A class comes once in so many launches of its site.
                let interval = times[&piece.site].timed.sum().launches / timed(piece).launches;
                let launches = if interval < 1.05 {
                    1
                } else {
                    (1.25 * interval).ceil() as usize
                };
                self.reviews
                    .entry(piece.site)
                    .and_modify(|reviews| *reviews += 1);
                plan.want(piece.site, launches.min(MOST_LAUNCHES_OF_A_SITE), sites);
            }
        }
    }

    /// That call has launched a work, which took this long.
    fn read_code(&mut self, serial: u32, id: WorkId, time: Seconds) {
        let work = &self.numbering.sites.works[id];
        self.reader.note_launch(serial, id, work);
        if self.reader.is_worth_a_look(id, work, time) {
            self.reader.want(id, time, time);
        }
    }

    fn wish_for_kernel(&mut self, serial: u32, kernel: &Work, origin: OriginId) -> Wish {
        if std::mem::take(&mut self.is_review_due) {
            self.review();
        }
        let Some(plan) = &mut self.plan else {
            return Wish::Time;
        };
        let work = self.numbering.of_work(kernel);
        let (site, sites) = (
            self.numbering.of_site(work, origin, 0),
            &self.numbering.sites,
        );
        let is_new = !self.reviews.contains_key(&site);
        if is_new {
            self.reviews.insert(site, 0);
            if !is_a_librarys(&kernel.name) {
                plan.studied.insert(site);
            }
            let earlier = self.sites_of_works.entry(work).or_default();
            *earlier += 1;
            if *earlier <= SITES_OF_A_WORK && plan.spent < MOST_TIME_EXPLORING {
                plan.want(site, 1, sites);
            }
        }
        if plan.would_replay(site, is_new) && !self.long_kernels.allow_replay(serial, kernel) {
            plan.stop_replaying();
        }
        let wish = plan.choose(serial, site, is_new, sites);
        let is_free = wish == Wish::Time && !plan.is_over();
        let inspection = is_free.then(|| self.reader.next_for(work)).flatten();
        let wish = inspection.map_or(wish, Wish::Inspect);
        self.quiet_launches = if wish == Wish::Time {
            self.quiet_launches + 1
        } else {
            0
        };
        if self.quiet_launches < self.next_review || plan.is_over() {
            return wish;
        }
        (self.next_review, self.is_review_due) = (self.next_review * REVIEW_FACTOR, true);
        Wish::CatchUp
    }
}

impl Watcher for Follower {
    fn wish(&mut self, serial: u32, submission: Submission, provenance: Provenance) -> Wish {
        (self.calls, self.events) = (self.calls + 1, self.events + 1);
        let is_in_range = self.range.as_ref().is_none_or(NvtxRange::is_open);
        let is_selected = self.selection.admit(serial, submission, is_in_range);
        let Some(plan) = &mut self.plan else {
            return Wish::Time;
        };
        let is_left_alone =
            (self.tuning).protects(submission, provenance.is_trial, plan.is_counting());
        match submission {
            _ if is_left_alone => {
                if let Submission::Kernel(kernel) = submission {
                    plan.readings
                        .launched
                        .insert(self.numbering.of_work(kernel));
                }
                plan.end();
                Wish::Time
            }
            Submission::Kernel(kernel) if is_selected => {
                self.wish_for_kernel(serial, kernel, provenance.origin)
            }
            Submission::Graph(graph) if is_selected => plan.sample(graph),
            _ => plan.leave_out(),
        }
    }

    fn attempted(&mut self, attempt: Attempt) {
        self.events += 1;
        let (serial, is_timed) = (attempt.launch.serial, attempt.is_timed);
        let counts = attempt
            .counts
            .as_ref()
            .ok()
            .filter(|_| !matches!(attempt.pass, Pass::Instructions | Pass::Accesses));
        let time = counts.map(|counts| counts.time).unwrap_or_default();
        self.long_kernels.note(serial, time);
        let site = (self.plan.as_mut()).and_then(|plan| plan.note(attempt, &mut self.numbering));
        if let Some(site) = site.filter(|_| !is_timed) {
            self.read_code(serial, self.numbering.sites.list[site].work, time);
            self.timeline.add(Logged {
                site,
                serial,
                time,
                ..Logged::default()
            });
        }
    }

    fn launches_from(&mut self, serial: u32, module: ModuleImage) {
        self.reader.note_module(serial, module);
    }

    fn may_sample(&mut self, kernel: &Work) -> bool {
        !is_a_librarys(&kernel.name)
    }

    fn looked(&mut self, look: Look) {
        self.events += 1;
        let work = self.numbering.of_work(&look.launch.work);
        if !look.is_timed {
            self.timeline.add(Logged {
                site: self.numbering.of_site(work, look.launch.origin, 0),
                serial: look.launch.serial,
                ..Logged::default()
            });
        }
        self.reader.note_look(work, look);
    }

    fn held_up(&mut self, time: Seconds) {
        self.selection.cut();
        self.long_kernels.call_off();
        if let Some(plan) = &mut self.plan {
            plan.spent = plan.spent + time;
        }
    }

    fn read_its_timer(&mut self) {
        self.tuning.note_timer_reading();
    }

    fn ran(&mut self, serial: u32, operation: Operation, provenance: Provenance) {
        self.events += 1;
        if let period @ Some(_) = self.selection.period_of(serial, &operation.work) {
            let Operation {
                work,
                start,
                end,
                stream,
            } = operation;
            // A copy to the host may wait for the GPU without saying so.
            let mut delay = provenance.delay;
            delay.follows_wait |= work.route == Route::ToHost;
            let (bytes, work) = (Bytes(work.bytes as f64), self.numbering.of_record(work));
            let site = self.numbering.of_site(work, provenance.origin, 0);
            self.read_code(serial, work, end - start);
            self.timeline.add(Logged {
                site,
                serial,
                stream,
                start,
                time: end - start,
                bytes,
                period,
                delay,
                is_trial: provenance.is_trial,
            });
        }
    }
}
