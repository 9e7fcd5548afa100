//! Counting the launches of a running program, as its watcher wishes.
//!
//! The session stays open and running from one counted launch to the next, and their counts arrive when
//! it stops. Records and counters both instrument a launch, so kernels have no records meanwhile. Only
//! one thread at a time has the [`Counter`], and it makes its launch before it gives that up, so the
//! profiler's ranges are in the order of the list here.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use kernroof_units::Seconds;

use super::counters::{
    Counts, Inspection, Inspector, MOST_LAUNCHES, Pass, Profiler, Sample, Sampler, Session,
    Tallies, TensorCounter, share_out,
};
use super::library::Cupti;
use super::operation::{OperationKind, Work};
use super::origins::OriginId;
use super::records::CONCURRENT_KERNEL;
use crate::eviction::launch_nothing;
use crate::{Context, Error, Result};

/// A replay saves all memory that is in use, and takes seconds once the copy does not fit the GPU.
const MOST_BYTES_TO_REPLAY: usize = 6 << 30;
const MOST_ATTENDED: usize = 128;

/// One launch of a kernel.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The serial number of its call.
    pub serial: u32,
    /// The kernel and its shape.
    pub work: Work,
    /// Where it came from.
    pub origin: OriginId,
}

/// What came of the wish to count a launch.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// It has no work if a whole graph could not be sampled.
    pub launch: Launch,
    /// The pass that was taken.
    pub pass: Pass,
    /// Its counts, or why there are none.
    pub counts: Result<Counts>,
    /// Whether it has a record as well, so that [`Watcher::ran`](super::Watcher::ran) hears of it.
    pub is_timed: bool,
    /// Those that its GPU has, if that is known.
    pub tensor_counters: Arc<[TensorCounter]>,
}

/// What came of the wish to inspect a launch.
#[derive(Clone, Debug)]
pub struct Look {
    /// The one that was meant.
    pub launch: Launch,
    /// The way that was taken.
    pub inspection: Inspection,
    /// What its instructions did, or why that is not known.
    pub tallies: Result<Tallies>,
    /// Whether it has a record as well.
    pub is_timed: bool,
    /// For how long it held the program up.
    pub time: Seconds,
}

/// A graph's launch that is timed by the host, and sampled if it has been timed before.
pub(super) struct GraphRun {
    graph: u64,
    started: Instant,
    sampler: Option<Sampler>,
}

/// The fields are dropped in this order.
#[derive(Default)]
pub(super) struct Counter {
    session: Option<Session>,
    inspector: Option<Inspector>,
    profiler: Option<Result<Profiler>>,
    /// Since the session was started.
    launches: Vec<Launch>,
    /// Whether it is to stop after this launch.
    is_single: bool,
    /// The fingerprints of the launches that the sampler has met.
    attended: HashSet<u64>,
    graph_times: HashMap<u64, Seconds>,
    /// For the watcher.
    pub attempts: Vec<Attempt>,
    pub looks: Vec<Look>,
}

impl Counter {
    pub fn is_open(&self) -> bool {
        self.session.is_some() || self.inspector.is_some()
    }

    /// Such a session may swallow a graph's launch.
    pub fn is_replaying(&self) -> bool {
        (self.session.as_ref()).is_some_and(|session| session.pass == Pass::Replay)
    }

    pub fn is_running(&self) -> bool {
        self.session.as_ref().is_some_and(Session::is_started)
    }

    /// Has the next launch in `context` counted, and says whether it will be. `make_room` waits until no
    /// other thread is in the driver.
    pub fn expect(
        &mut self,
        launch: Launch,
        context: Context,
        wanted: Pass,
        make_room: impl FnOnce() -> Result<()>,
    ) -> bool {
        let is_dear = wanted == Pass::Replay && !is_cheap_to_replay();
        let pass = if is_dear { Pass::Traffic } else { wanted };
        if (self.session.as_ref()).is_some_and(|open| (open.context, open.pass) != (context, pass))
        {
            self.close();
        }
        self.is_single = wanted == Pass::Replay;
        if !self.is_running()
            && let Err(error) = make_room().and_then(|()| self.start(context, pass))
        {
            self.fail(launch, pass, error);
            return false;
        }
        self.launches.push(launch);
        true
    }

    /// Lets the sampler meet the kernel of the expected launch, which it does not sample. That takes 0.5 ms.
    pub fn attend(&mut self, context: Context, fingerprint: u64) {
        if self.attended.len() < MOST_ATTENDED && self.attended.insert(fingerprint) {
            let seldom = Inspection::samples_for(Seconds(1.0));
            let inspector = self
                .profiler()
                .and_then(|profiler| profiler.inspect(context, seldom));
            self.inspector = inspector.ok();
        }
    }

    /// The expected launch has been made.
    pub fn launched(&mut self, has_succeeded: bool) {
        // Records cannot be turned on beside the sampler.
        self.close_inspector();
        if !has_succeeded {
            self.launches.pop();
        }
        if self.is_single || !has_succeeded || self.launches.len() == MOST_LAUNCHES {
            self.stop();
        }
    }

    fn profiler(&mut self) -> Result<&mut Profiler> {
        let profiler = self.profiler.get_or_insert_with(Profiler::new);
        profiler.as_mut().map_err(|error| error.clone())
    }

    fn start(&mut self, context: Context, pass: Pass) -> Result<()> {
        context.synchronize()?;
        self.close_inspector();
        self.profiler()?;
        let cupti = Cupti::get()?;
        cupti.set_recording(CONCURRENT_KERNEL, false)?;
        let session =
            (self.session.take()).map_or_else(|| self.profiler()?.open(context, pass), Ok);
        let started = session.and_then(|mut session| session.start().map(|()| session));
        let started = started.inspect_err(|_| _ = cupti.set_recording(CONCURRENT_KERNEL, true))?;
        self.session = Some(started);
        Ok(())
    }

    fn fail(&mut self, launch: Launch, pass: Pass, error: Error) {
        self.attempts.push(Attempt {
            launch,
            pass,
            counts: Err(error),
            is_timed: true,
            tensor_counters: Arc::default(),
        });
    }

    /// Reads the counts so far. Further launches are timed, and the session stays open.
    pub fn stop(&mut self) {
        let Some(session) = self.session.as_mut().filter(|session| session.is_started()) else {
            return;
        };
        let (_current, launches) = (session.context.enter(), std::mem::take(&mut self.launches));
        let ended = session.context.synchronize();
        let all = session.stop(launches.len());
        let all = ended
            .and(all)
            .unwrap_or_else(|error| vec![Err(error); launches.len()]);
        let (pass, tensor_counters) = (session.pass, session.tensor_counters());
        self.attempts.extend(
            launches
                .into_iter()
                .zip(all)
                .map(|(launch, counts)| Attempt {
                    launch,
                    pass,
                    counts,
                    is_timed: false,
                    tensor_counters: Arc::clone(&tensor_counters),
                }),
        );
        let _ = Cupti::get().map(|cupti| cupti.set_recording(CONCURRENT_KERNEL, true));
    }

    pub fn close(&mut self) {
        self.stop();
        if let Some(session) = self.session.take() {
            let _current = session.context.enter();
            drop(session);
        }
        self.close_inspector();
    }

    fn close_inspector(&mut self) {
        if let Some(inspector) = self.inspector.take() {
            let _current = inspector.context.enter();
            drop(inspector);
        }
    }

    /// Has the next launch in `context` inspected, and says whether it will be. `make_room` is as above.
    pub fn expect_look(
        &mut self,
        launch: &Launch,
        context: Context,
        inspection: Inspection,
        make_room: impl FnOnce() -> Result<()>,
    ) -> bool {
        let is_fit = |open: &Inspector| (open.context, open.inspection) == (context, inspection);
        if !self.inspector.as_ref().is_some_and(is_fit) {
            self.close();
        }
        let started = make_room().and_then(|()| {
            context.synchronize()?;
            let open = self.inspector.take();
            let mut inspector =
                open.map_or_else(|| self.profiler()?.inspect(context, inspection), Ok)?;
            inspector.start().map(|()| self.inspector = Some(inspector))
        });
        self.looks.extend(started.clone().err().map(|error| Look {
            launch: launch.clone(),
            inspection,
            tallies: Err(error),
            is_timed: true,
            time: Seconds(0.0),
        }));
        started.is_ok()
    }

    /// The launch to be inspected has been made. Returns whether a record of it is to come.
    pub fn looked(&mut self, launch: Launch, since: Instant, has_succeeded: bool) -> bool {
        let Some(inspector) = &mut self.inspector else {
            return false;
        };
        let (inspection, tallies) = (inspector.inspection, inspector.finish(&launch.work.name));
        let is_timed = inspection != Inspection::Counts;
        if tallies.is_err() {
            self.close_inspector();
        }
        let look = Look {
            launch,
            inspection,
            tallies,
            is_timed,
            time: since.elapsed().into(),
        };
        self.looks.extend(has_succeeded.then_some(look));
        has_succeeded && is_timed
    }

    /// Comes before a capture or a graph's launch in `context`. A graph has failed that came straight after
    /// a session, so an empty kernel is the first to have a record again.
    pub fn close_before_graph(&mut self, context: Context) {
        if self.is_open() {
            self.close();
            let _ = launch_nothing().and_then(|()| context.synchronize());
        }
    }

    /// Comes before the launch of `graph` in `context`, which is idle.
    pub fn expect_graph(&mut self, graph: u64, context: Context) -> GraphRun {
        self.close();
        let expected = self.graph_times.get(&graph).copied();
        let sampler = expected.map(|time| self.profiler()?.sample(context, time));
        let sampler = sampler.transpose().unwrap_or_else(|error| {
            self.fail(Launch::default(), Pass::Samples, error);
            None
        });
        GraphRun {
            graph,
            started: Instant::now(),
            sampler,
        }
    }

    /// The graph has ended.
    pub fn graph_ran(&mut self, run: GraphRun) -> Vec<Sample> {
        (self.graph_times).insert(run.graph, run.started.elapsed().into());
        let samples = run.sampler.map_or(Ok(Vec::new()), Sampler::finish);
        samples.unwrap_or_else(|error| {
            self.fail(Launch::default(), Pass::Samples, error);
            Vec::new()
        })
    }

    /// Gives the samples to the work that ran meanwhile, by the ticks of its records.
    pub fn share_out(&mut self, samples: &[Sample], work: Vec<(Launch, Range<u64>)>) {
        let (launches, ticks): (Vec<_>, Vec<_>) = work.into_iter().unzip();
        for (launch, counts) in launches.into_iter().zip(share_out(samples, &ticks)) {
            let counts = counts.filter(|_| launch.work.kind == OperationKind::Kernel);
            self.attempts.extend(counts.map(|counts| Attempt {
                launch,
                pass: Pass::Samples,
                counts: Ok(counts),
                is_timed: true,
                tensor_counters: Arc::default(),
            }));
        }
    }
}

fn is_cheap_to_replay() -> bool {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the pointers are to live integers.
    let is_known = unsafe { crate::driver::call!(cuMemGetInfo_v2(&mut free, &mut total)) }.is_ok();
    is_known && total - free <= MOST_BYTES_TO_REPLAY.min(free / 2)
}
