//! The calls that come before the timer's: some for the origins and rough times, and one for each pass.
//!
//! A launch is known by its place in the call. Of those that share a kernel, a shape and a time, one is
//! counted, and the heaviest are chosen first.

use std::collections::{HashMap, HashSet};

use kernroof_cuda::{
    Attempt, Context, Eviction, Inspection, Look, ModuleImage, Operation, OperationKind, OriginId,
    Provenance, Submission, Watch, Watcher, Wish,
};
use kernroof_origins::{Following, Repeats, note_eviction};
use kernroof_timing::{Cache, Mark, OtherProfiler, Workload};
use kernroof_units::Seconds;

use super::code::Reader;
use super::code::is_a_librarys;
use super::injected::FOLDER_VARIABLE;
use super::options::Options;
use super::selection::{Selection, Window};
use super::trace::Trace;
use super::trace::plan::Plan;
use super::trace::sites::{Numbering, SiteId, WorkId};
use super::trace::times::are_near;

/// A call may compile, and capture graphs, before it settles.
const MOST_WARM_CALLS: usize = 5;
const MOST_PASSES: usize = 12 + INSPECTIONS;
/// The calls for the lines: one with samples, and one with counts.
const INSPECTIONS: usize = 2;
/// A kernel with less of the time is not inspected.
const HEAVY: f64 = 0.001;
const MOST_INSPECTED: usize = 64;
/// So many launches are counted in any case, and at most so many until this share of the time is left.
const FEWEST_COUNTED: usize = 100;
const MOST_COUNTED: usize = 1500;
/// Up to so many that take so long together, all have their accesses counted. Beyond that, only the
/// user's own that have this share of the time.
const FEW: usize = 80;
const BRIEF: Seconds = Seconds(0.05);
const WORTH_A_STUDY: f64 = 0.01;
const NEGLIGIBLE: f64 = 0.003;
/// Launches whose times agree so closely are counted as one.
const SAME: f64 = 1.02;
const SAME_JITTER: Seconds = Seconds(0.2e-6);

/// What the rehearsal of a call has found.
#[derive(Default)]
pub(super) struct Rehearsed {
    pub numbering: Numbering,
    /// Those of the sites, which have none of their own.
    pub origins: HashMap<SiteId, OriginId>,
    /// It has only the readings and the sources.
    pub trace: Trace,
}

impl Rehearsed {
    /// The site of each piece of a call's work, which is put in the order of its starts.
    pub fn sites_of(&mut self, call: &mut [Operation]) -> Vec<SiteId> {
        call.sort_by(|a, b| a.start.0.total_cmp(&b.start.0));
        let mut places = Places::default();
        let site = |operation: &Operation| {
            let work = self.numbering.of_record(operation.work.clone());
            places.next(work, &mut self.numbering)
        };
        call.iter().map(site).collect()
    }
}

/// How many launches of each work a call has made.
#[derive(Default)]
struct Places(HashMap<WorkId, usize>);

impl Places {
    fn next(&mut self, work: WorkId, numbering: &mut Numbering) -> SiteId {
        let place = self.0.entry(work).or_default();
        *place += 1;
        numbering.of_site(work, OriginId::UNKNOWN, *place - 1)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Warming,
    /// With the calls so far.
    Inspecting(usize),
    Counting,
    Sampling,
}

struct Prompter {
    found: Rehearsed,
    plan: Plan,
    reader: Reader,
    selection: Selection,
    stage: Stage,
    /// Whether the part of the call that counts is running.
    is_on: bool,
    places: Places,
    /// The sites that the present call has launched outside graphs, and its graphs.
    launched: Vec<SiteId>,
    graphs: Vec<u64>,
    /// Those of the call that was studied, in their order.
    expected: Vec<SiteId>,
    ran: Vec<(Operation, OriginId)>,
    /// One for each work that is inspected.
    inspected: Vec<SiteId>,
}

impl Watcher for Prompter {
    fn wish(&mut self, serial: u32, submission: Submission, _: Provenance) -> Wish {
        let is_selected = self.selection.admit(serial, submission, self.is_on);
        match submission {
            Submission::Kernel(work) if is_selected => {
                let numbering = &mut self.found.numbering;
                let site = self.places.next(numbering.of_work(work), numbering);
                self.launched.push(site);
                if let Stage::Inspecting(_) = self.stage {
                    return self.inspection_of(site).map_or(Wish::Skip, Wish::Inspect);
                }
                let ahead = self.expected.get(self.launched.len()..);
                self.plan.follow(serial, site, ahead, &numbering.sites)
            }
            Submission::Graph(_) if matches!(self.stage, Stage::Inspecting(_)) => Wish::Time,
            _ if matches!(self.stage, Stage::Inspecting(_)) => Wish::Skip,
            Submission::Graph(graph) if is_selected && self.stage == Stage::Sampling => {
                self.plan.sample(graph)
            }
            Submission::Graph(graph) if is_selected => {
                self.graphs.push(graph);
                self.plan.pass_over()
            }
            _ => self.plan.pass_over(),
        }
    }

    fn attempted(&mut self, mut attempt: Attempt) {
        attempt.launch.origin = OriginId::UNKNOWN;
        self.plan.note(attempt, &mut self.found.numbering);
    }

    fn launches_from(&mut self, serial: u32, module: ModuleImage) {
        self.reader.note_module(serial, module);
    }

    fn looked(&mut self, look: Look) {
        let work = self.found.numbering.of_work(&look.launch.work);
        self.reader.note_look(work, look);
    }

    fn held_up(&mut self, time: Seconds) {
        self.plan.spent = self.plan.spent + time;
    }

    fn ran(&mut self, serial: u32, operation: Operation, provenance: Provenance) {
        if self.stage == Stage::Warming
            && self.selection.period_of(serial, &operation.work).is_some()
        {
            let work = self.found.numbering.of_record(operation.work.clone());
            self.reader.note_launch(serial, work, &operation.work);
            self.ran.push((operation, provenance.origin));
        }
    }
}

impl Prompter {
    /// Takes the origins from the latest call, and chooses the launches to count.
    fn study(&mut self, counts: bool) {
        self.ran
            .sort_by(|(a, _), (b, _)| a.start.0.total_cmp(&b.start.0));
        let (mut call, origins): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.ran).into_iter().unzip();
        let ran = self.found.sites_of(&mut call);
        self.found.origins.extend(ran.iter().copied().zip(origins));
        if !counts {
            return;
        }
        self.graphs
            .iter()
            .for_each(|&graph| self.plan.note_graph(graph));
        self.expected.clone_from(&self.launched);
        self.launched.sort_unstable();
        let sites = &self.found.numbering.sites;
        let mut kinds = HashMap::<WorkId, Vec<Kind>>::new();
        for (operation, site) in call.iter().zip(ran) {
            if operation.work.kind == OperationKind::Kernel
                && self.launched.binary_search(&site).is_ok()
            {
                let (time, kinds) = (
                    operation.end - operation.start,
                    kinds.entry(sites.list[site].work).or_default(),
                );
                match kinds
                    .iter_mut()
                    .find(|kind| are_near(kind.time, time, SAME, SAME_JITTER))
                {
                    Some(kind) => kind.total = kind.total + time,
                    None => kinds.push(Kind {
                        site,
                        time,
                        total: time,
                    }),
                }
            }
        }
        let mut kinds = Vec::from_iter(kinds.into_values().flatten());
        kinds.sort_by(|a, b| b.total.0.total_cmp(&a.total.0));
        let all: Seconds = kinds.iter().map(|kind| kind.total).sum();
        let are_few =
            kinds.len() <= FEW && kinds.iter().map(|kind| kind.time).sum::<Seconds>() <= BRIEF;
        let mut left = all;
        for (rank, kind) in kinds.iter().enumerate().take(MOST_COUNTED) {
            let is_own = !is_a_librarys(&sites.work(kind.site).name);
            if are_few || is_own && kind.total >= all * WORTH_A_STUDY {
                self.plan.studied.insert(kind.site);
            }
            if rank < FEWEST_COUNTED || left > all * NEGLIGIBLE {
                self.plan.want(kind.site, 1, sites);
            }
            left = left - kind.total;
        }
        kinds.retain(|kind| kind.total >= all * HEAVY && !self.plan.is_quiet);
        self.choose_inspected(kinds);
    }

    /// Takes the first of `kinds` that are worth it, and one of each work.
    fn choose_inspected(&mut self, mut kinds: Vec<Kind>) {
        let (sites, mut works) = (&self.found.numbering.sites, HashSet::new());
        kinds.retain(|&Kind { site, time, .. }| {
            let work = sites.list[site].work;
            self.reader.is_worth_a_look(work, sites.work(site), time) && works.insert(work)
        });
        for kind in kinds.split_off(MOST_INSPECTED.min(kinds.len())) {
            self.reader.pass_over(sites.list[kind.site].work);
        }
        let longest = kinds.iter().map(|kind| kind.time).reduce(Seconds::max);
        for Kind { site, time, .. } in kinds {
            self.reader
                .want(sites.list[site].work, time, longest.unwrap_or(time));
            self.inspected.push(site);
        }
    }

    fn inspection_of(&mut self, site: SiteId) -> Option<Inspection> {
        let work = self.found.numbering.sites.list[site].work;
        self.inspected
            .contains(&site)
            .then(|| self.reader.next_for(work))?
    }

    /// Prepares the next call, and says whether it is of any use.
    fn advance(&mut self) -> bool {
        // Samples come first, since CUPTI cannot sample a kernel that it has first met in counting.
        let inspections = match self.stage {
            Stage::Warming => 0,
            Stage::Inspecting(calls) => calls,
            _ => INSPECTIONS,
        };
        if inspections < INSPECTIONS && self.reader.has_any_due() {
            self.stage = Stage::Inspecting(inspections + 1);
            return true;
        }
        self.plan.end();
        self.plan.spare_twins(&self.found.numbering.sites);
        if let Some((pass, device)) = self.plan.next_pass(&self.found.numbering.sites) {
            self.stage = Stage::Counting;
            self.plan.begin(pass, device);
            return true;
        }
        self.stage = Stage::Sampling;
        self.plan.has_graphs_to_sample()
    }
}

/// Launches of one kernel and shape that take the same time, with the first of them.
struct Kind {
    site: SiteId,
    time: Seconds,
    total: Seconds,
}

/// `is_quiet` shows no progress and looks for no lines, since only the roof is wanted.
pub(super) fn rehearse<W: Workload>(
    workload: &mut W,
    options: &Options,
    is_quiet: bool,
) -> Result<Rehearsed, W::Error> {
    let mut plan = Plan::default();
    plan.is_quiet = is_quiet;
    let prompter = Prompter {
        found: Rehearsed::default(),
        plan,
        reader: Reader::default(),
        selection: Selection::new(options.kernels.clone(), Window::default()),
        stage: Stage::Warming,
        is_on: false,
        places: Places::default(),
        launched: Vec::new(),
        graphs: Vec::new(),
        expected: Vec::new(),
        ran: Vec::new(),
        inspected: Vec::new(),
    };
    let watch = match options.other_profiler {
        OtherProfiler::Recording => Err(kernroof_cuda::Error::CuptiTaken),
        // The command that follows this process takes CUPTI only once CUDA is initialised.
        _ if std::env::var_os(FOLDER_VARIABLE).is_some() => Err(kernroof_cuda::Error::CuptiTaken),
        _ => kernroof_cuda::driver_library().and_then(|_| Watch::start(prompter)),
    };
    let watch = match watch {
        Ok(watch) => watch,
        Err(error) => return Ok(refused(error, options)),
    };
    let following = Following::start(Repeats::Followed);
    let outcome = make_calls(workload, &watch, options);
    let found = watch.with(|prompter| {
        prompter.found.trace.readings = std::mem::take(&mut prompter.plan.readings);
        prompter.found.trace.codes = prompter.reader.found();
        std::mem::take(&mut prompter.found)
    });
    workload.while_waiting(|| drop(watch));
    let mut found = found.unwrap_or_default();
    found.trace.sources = following.sources();
    outcome.map(|()| found)
}

fn refused(error: kernroof_cuda::Error, options: &Options) -> Rehearsed {
    let mut found = Rehearsed::default();
    found.trace.readings.refusal = options.counters.then(|| match error {
        kernroof_cuda::Error::CuptiTaken => {
            "another profiler holds CUPTI, as torch.profiler does once it has been used: start a new process".into()
        }
        error => error.to_string(),
    });
    found
}

fn make_calls<W: Workload>(
    workload: &mut W,
    watch: &Watch<Prompter>,
    options: &Options,
) -> Result<(), W::Error> {
    let mut earlier = None;
    for _ in 0..MOST_WARM_CALLS {
        call(workload, watch, options, None)?;
        let made = watch.with(|prompter| {
            (
                prompter.launched.clone(),
                prompter.graphs.clone(),
                prompter.ran.len(),
            )
        });
        if made == earlier
            || made
                .as_ref()
                .is_none_or(|(.., operations)| *operations == 0)
                && !kernroof_cuda::driver_is_initialised()
        {
            break;
        }
        earlier = made;
    }
    watch.with(|prompter| prompter.study(options.counters));
    let mut evictions = None;
    for _ in 0..MOST_PASSES {
        if watch.with(Prompter::advance) != Some(true) {
            break;
        }
        // The counts are to be of the same cache as the times.
        let contexts = Context::in_use()
            .into_iter()
            .flatten()
            .filter(|_| options.cache != Some(Cache::Warm));
        let evictions =
            evictions.get_or_insert_with(|| Vec::from_iter(contexts.flat_map(Eviction::new)));
        call(workload, watch, options, Some(evictions))?;
    }
    Ok(())
}

fn call<W: Workload>(
    workload: &mut W,
    watch: &Watch<Prompter>,
    options: &Options,
    evictions: Option<&[Eviction]>,
) -> Result<(), W::Error> {
    workload.check_interrupt()?;
    workload.setup()?;
    watch.with(|prompter| {
        (prompter.places, prompter.launched) = Default::default();
        (prompter.graphs, prompter.ran) = Default::default();
    });
    let mut mark = |mark| {
        if mark == Mark::Start && options.cache != Some(Cache::Warm) {
            (evictions.into_iter().flatten()).for_each(|eviction| _ = eviction.queue());
            note_eviction();
        }
        watch.with(|prompter| prompter.is_on = mark == Mark::Start);
    };
    let called = if workload.marks_its_part() {
        workload
            .run_marked(&mut mark)
            .and_then(|()| workload.finish())
    } else {
        mark(Mark::Start);
        workload.run().and_then(|()| workload.finish())
    };
    mark(Mark::Stop);
    let _ = workload.while_waiting(|| watch.settle());
    called
}
