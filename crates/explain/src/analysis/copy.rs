//! A plain copy of a call's bytes on a CPU, timed in turns with the call.
//!
//! The roof rests on the best samples ever, and on caches that keep all they can. A shared machine
//! usually gives less, so the copy says what a kernel can hope for there. It is the probe's loop whose
//! mix of reads and writes is the closest, and its time is scaled to the call's mix as a roof's is.

use std::time::Instant;

use kernroof_machine::Machine;
use kernroof_probe::{Pattern, Stream};
use kernroof_timing::Cache;
use kernroof_units::order::{quantile, sorted};
use kernroof_units::{Bytes, Seconds};

use super::error::Error;
use crate::roof::bounds_of_work;
use crate::work::Work;

const ROUNDS: usize = 7;
/// No further round starts after this.
const BUDGET: Seconds = Seconds(0.5);

/// What the turns showed.
#[derive(Clone, Copy)]
pub(super) struct Turns {
    /// That of the probe's loop.
    pub work: Work,
    /// Its time in the median round, if the call takes its own median time.
    pub usual: Seconds,
    /// Its time in the fastest round.
    pub best: Seconds,
    /// How many times as fast as one of them the threads computed, on average.
    pub cores: f64,
}

/// How a call's bytes move at the rates of the turns.
pub(super) struct PlainCopy {
    pub time: Seconds,
    /// The share of the ceilings' time that the copy took at best, if that beat them, and else 1.
    pub share_of_ceilings: f64,
}

/// The call that is to be compared.
pub(super) struct Compared {
    pub work: Work,
    pub threads: usize,
    pub time: Seconds,
    /// The share of its results that is lines of zeros.
    pub zeros: f64,
}

impl Turns {
    /// `None` if the probe's loop cannot run, as for want of memory.
    pub fn take(
        call: &Compared,
        mut time_call: impl FnMut() -> Result<Seconds, Error>,
    ) -> Result<Option<Self>, Error> {
        let pattern = closest_pattern(&call.work);
        let Ok(mut stream) = Stream::new(pattern, call.work.resident, call.threads, call.zeros)
        else {
            return Ok(None);
        };
        let (start, mut best, mut scaled) = (Instant::now(), Seconds(f64::INFINITY), Vec::new());
        let mut all_cores = 0.0;
        while scaled.len() < ROUNDS && Seconds::from(start.elapsed()) < BUDGET {
            let (Ok(cores), Ok(time)) = (stream.cores(), stream.time()) else {
                return Ok(None);
            };
            (best, all_cores) = (best.min(time), all_cores + cores);
            scaled.push(time * (call.time / time_call()?));
        }
        Ok((!scaled.is_empty()).then(|| Self {
            work: work_of(pattern, stream.working_set()),
            cores: all_cores / scaled.len() as f64,
            usual: quantile(&sorted(scaled), 0.5),
            best,
        }))
    }

    /// The copy of the bytes of `work`.
    pub fn copy(&self, work: &Work, ceilings: &Machine) -> Option<PlainCopy> {
        let transfers = |work| {
            let mut bounds = bounds_of_work(ceilings, work, Cache::Warm).into_iter();
            let longest = bounds.find(|bound| bound.bytes.is_some())?;
            Some(longest.time_s).filter(|time| time.0 > 0.0)
        };
        let own = transfers(&self.work)?;
        Some(PlainCopy {
            time: self.usual * (transfers(work)? / own),
            share_of_ceilings: (self.best.min(self.usual) / own).min(1.0),
        })
    }
}

fn closest_pattern(work: &Work) -> Pattern {
    match work.loaded / work.stored {
        6.0.. => Pattern::Read,
        ..0.33 => Pattern::Write,
        ..1.5 if work.updated > work.stored / 2.0 => Pattern::Update,
        ..1.5 => Pattern::Copy,
        _ => Pattern::Triad,
    }
}

fn work_of(pattern: Pattern, resident: Bytes) -> Work {
    let [loaded, stored, updated] = match pattern {
        Pattern::Read => [1.0, 0.0, 0.0],
        Pattern::Write => [0.0, 1.0, 0.0],
        Pattern::Copy => [0.5, 0.5, 0.0],
        Pattern::Update => [1.0, 1.0, 1.0],
        Pattern::Triad => [2.0 / 3.0, 1.0 / 3.0, 0.0],
    }
    .map(|share| resident * share);
    Work {
        loaded,
        stored,
        updated,
        resident,
        ..Work::default()
    }
}
