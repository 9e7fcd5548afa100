//! The ways to run a sweep on a CPU: its code, its blocks and its threads.
//!
//! Whether streaming stores, prefetching and a blocking pay depends on the processor and on the
//! addresses, which the model cannot tell. So an untuned sweep leaves that to an
//! [`OnlineTuner`](crate::OnlineTuner), and takes from the model only its number of threads.

use std::fmt;

use kernroof_codegen::Sweep;
use kernroof_codegen::cpu::Schedule;
use kernroof_model::cpu::{Estimate, Stated};
use kernroof_units::Seconds;
use kernroof_units::text::counted;
use serde::{Deserialize, Serialize};

use crate::choice::{Candidate, Space};
use crate::host::{self, this_cpu};

/// The least work that is worth handing to another thread: twice the time to start a team.
const SHARE: Seconds = Seconds(3e-6);
/// A sweep of fewer shares is over before a winner could be looked up.
const FEWEST_TUNED_SHARES: usize = 16;

/// The threads that a sweep has work for, if its cells are independent. Zero for a very short one.
pub fn shares(sweep: &Sweep) -> usize {
    (Estimate::of_sweep(sweep, Stated::new(this_cpu(), 1)).in_cache() / SHARE) as usize
}

/// Those of its [`shares`] that can run at the same time.
pub fn parallel_shares(sweep: &Sweep) -> usize {
    shares(sweep).min(sweep.independent_parts() as usize)
}

/// A sweep on this computer's CPU.
pub struct CpuSweep<'a> {
    /// It has cells.
    pub sweep: &'a Sweep<'a>,
    /// Those that it gets without tuning.
    pub threads: usize,
}

/// How a sweep runs on a CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CpuSchedule {
    /// By the variant that the program's own calls find fastest.
    Online,
    /// Always by this one.
    Fixed(Variant),
}

/// Code with the blocks that it is run on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// How a block is computed.
    pub code: Schedule,
    /// The most passes of each loop in a block, outermost first.
    pub block: Vec<i64>,
    /// Those that share the blocks.
    pub threads: usize,
}

impl CpuSweep<'_> {
    /// The variants that calls try: only the winner, if there is one. The first has ordinary stores.
    pub fn variants(&self, winner: Option<Candidate<CpuSchedule>>) -> Vec<Variant> {
        match winner.map(|winner| winner.schedule) {
            Some(CpuSchedule::Fixed(variant)) => vec![variant],
            _ => self.variants_for(self.threads),
        }
    }

    fn variants_for(&self, threads: usize) -> Vec<Variant> {
        let mut variants = Vec::new();
        for code in Schedule::candidates(self.sweep, this_cpu(), threads) {
            let blocks = code.block_shapes(self.sweep, this_cpu());
            variants.extend(blocks.into_iter().map(|block| Variant {
                code,
                block,
                threads,
            }));
        }
        variants
    }

    fn time(&self, threads: usize) -> Seconds {
        Estimate::of_sweep(self.sweep, host::stated(threads)).plain(threads)
    }
}

impl Space for CpuSweep<'_> {
    type Schedule = CpuSchedule;

    fn usual(&self) -> CpuSchedule {
        CpuSchedule::Online
    }

    fn usual_time(&self) -> Seconds {
        self.time(self.threads)
    }

    /// Fewer threads win where memory is the limit, or where cores share their units.
    fn others(&self) -> Vec<Candidate<CpuSchedule>> {
        let teams = [1, 2, 4].map(|part| self.threads / part).into_iter();
        let teams = teams.filter(|&threads| threads > 0 && self.has_choice());
        let candidate = |variant: Variant| {
            let time = self.time(variant.threads);
            Candidate::new(CpuSchedule::Fixed(variant), time)
        };
        let variants = teams.flat_map(|threads| self.variants_for(threads));
        variants.map(candidate).collect()
    }

    fn has_choice(&self) -> bool {
        shares(self.sweep) >= FEWEST_TUNED_SHARES
    }

    fn follows_model(&self) -> bool {
        false
    }

    /// Which code is right depends on how the arrays are aligned, and on whether they overlap.
    fn admits(&self, schedule: &CpuSchedule) -> bool {
        matches!(schedule, CpuSchedule::Fixed(variant)
            if variant.threads <= self.threads && self.variants_for(variant.threads).contains(variant))
    }
}

impl fmt::Display for CpuSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Fixed(variant) = self else {
            return write!(f, "as the first calls find fastest");
        };
        let (code, threads) = (variant.code, counted(variant.threads, "thread"));
        let prefetching = if code.prefetches() {
            ", prefetching"
        } else {
            ""
        };
        let block = Vec::from_iter(variant.block.iter().map(i64::to_string)).join(" × ");
        write!(f, "{code}{prefetching}, blocks of {block}, {threads}")
    }
}
