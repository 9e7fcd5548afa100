//! What the counters gave, and the whole counts of a launch that are put together from several passes.
//!
//! The passes are over different launches. Those of one site are taken to do the same work, unless their
//! instructions or times say otherwise. Those of another site have to agree closely.

use std::collections::{BTreeMap, BTreeSet};

use kernroof_cuda::{Arithmetic, Counts, Pass};
use kernroof_units::{Flops, Seconds};
use serde::{Deserialize, Serialize};

use super::sites::{SiteId, WorkId};
use super::times::{ALIKE, JITTER, are_near};

const MOST_OF_A_WORK: usize = 1024;
/// Readings that agree within this factor are of the same work.
const SAME: f64 = 1.02;
/// A 16-bit multiply-add may go through the tensor cores, which it keeps busy for up to so many cycles.
const CYCLES_OF_A_MOVE: f64 = 4.0;
const LANES: f64 = 32.0;
const FLOPS_OF_A_MOVE: f64 = 4.0 * LANES;
/// With fewer lanes on, the operations understate the moves, which may then explain up to this share.
const FEW_LANES: f64 = 20.0;
const BARELY_USED: f64 = 0.01;
/// The counter sees so much without any instruction for the tensor cores.
const IDLE_TENSOR_SHARE: f64 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Traffic,
    Instructions,
    Tensor,
    Complete,
    Sampled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub site: SiteId,
    pub kind: Kind,
    pub counts: Counts,
}

impl Reading {
    pub fn has_traffic(&self) -> bool {
        matches!(self.kind, Kind::Traffic | Kind::Complete | Kind::Sampled)
    }
}

/// The counts of a launch, and the first kind of reading that they lack.
#[derive(Clone, Debug)]
pub struct Counted {
    pub counts: Counts,
    pub lack: Option<Kind>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Readings {
    by_work: BTreeMap<WorkId, Vec<Reading>>,
    /// Those that were launched outside a graph.
    pub launched: BTreeSet<WorkId>,
    /// Why the counting of a work failed.
    pub failures: BTreeMap<WorkId, String>,
    /// Why graphs are not sampled.
    pub unsampled: Option<String>,
    /// Why no counter can be read.
    pub refusal: Option<String>,
}

/// 1 for equals, and more for all others.
fn ratio(a: f64, b: f64) -> f64 {
    if a == b { 1.0 } else { a.max(b) / a.min(b) }
}

impl Readings {
    pub fn is_empty(&self) -> bool {
        self.by_work.is_empty()
    }

    pub fn of(&self, work: WorkId) -> &[Reading] {
        self.by_work.get(&work).map_or(&[], Vec::as_slice)
    }

    /// It replaces an earlier reading of the same.
    pub fn add(&mut self, work: WorkId, site: SiteId, pass: Pass, counts: Counts) {
        let kind = match pass {
            Pass::Traffic => Kind::Traffic,
            Pass::Instructions | Pass::Accesses => Kind::Instructions,
            Pass::Tensor(_) if counts.operations.is_empty() => return,
            Pass::Tensor(_) => Kind::Tensor,
            Pass::Replay => Kind::Complete,
            Pass::Samples => Kind::Sampled,
        };
        let all = self.by_work.entry(work).or_default();
        all.retain(|earlier| {
            let is_same = are_near(earlier.counts.time, counts.time, ALIKE, JITTER)
                && ratio(earlier.counts.instructions, counts.instructions) <= SAME
                && ratio(earlier.counts.l2.0, counts.l2.0) <= SAME;
            (earlier.site, earlier.kind, is_same) != (site, kind, true)
        });
        if all.len() < MOST_OF_A_WORK {
            all.push(Reading { site, kind, counts });
        }
    }

    /// Adds the operations to a reading that has the traffic. `threads` are those of the launch.
    pub fn complete(&self, work: WorkId, traffic: &Reading, threads: f64) -> Counted {
        let (mut counts, mut lack) = (traffic.counts.clone(), None);
        if traffic.kind != Kind::Complete {
            let tensor = self.tensor_for(work, traffic);
            let plain = self.instructions_for(work, traffic, tensor.is_some());
            let parts = plain.into_iter().chain(tensor);
            counts.operations = parts.flat_map(|part| part.operations.clone()).collect();
            // The same instructions may go to other addresses at another site.
            let is_own = |plain: &&Counts| {
                let mut all = self.of(work).iter();
                all.any(|other| other.site == traffic.site && std::ptr::eq(&other.counts, *plain))
            };
            counts.accesses = plain.filter(is_own).and_then(|plain| plain.accesses);
            lack = match plain {
                None => Some(Kind::Instructions),
                Some(plain) => {
                    (tensor.is_none() && uses_tensor_cores(&counts, plain)).then_some(Kind::Tensor)
                }
            };
        }
        Counted {
            counts: without_moves(counts, threads),
            lack,
        }
    }

    /// A kernel that `waits` in loops, as those of the tensor cores do, varies in its instructions.
    fn instructions_for(&self, work: WorkId, traffic: &Reading, waits: bool) -> Option<&Counts> {
        let wanted = traffic.counts.instructions;
        let is_loose = waits || traffic.counts.tensor_share > 0.01 || wanted == 0.0;
        let most = if is_loose { f64::INFINITY } else { ALIKE };
        self.nearest(work, traffic, Kind::Instructions, most, |other| {
            ratio(other.instructions, wanted)
        })
    }

    fn tensor_for(&self, work: WorkId, traffic: &Reading) -> Option<&Counts> {
        let padded = |time: Seconds| (time + JITTER).0;
        self.nearest(work, traffic, Kind::Tensor, ALIKE, |other| {
            ratio(padded(other.time), padded(traffic.counts.time))
        })
    }

    /// That of the same site if it `differs` by at `most` that factor, or else another that is the same.
    fn nearest(
        &self,
        work: WorkId,
        to: &Reading,
        kind: Kind,
        most: f64,
        differs: impl Fn(&Counts) -> f64,
    ) -> Option<&Counts> {
        let best = |is_own: bool, most: f64| {
            let all = self
                .of(work)
                .iter()
                .filter(|other| other.kind == kind && (other.site == to.site) == is_own);
            let near = all
                .map(|other| &other.counts)
                .filter(|counts| differs(counts) <= most);
            near.min_by(|a, b| differs(a).total_cmp(&differs(b)))
        };
        best(true, most).or_else(|| best(false, SAME))
    }
}

/// Whether they were busier than the 16-bit arithmetic among the `plain` operations explains.
fn uses_tensor_cores(counts: &Counts, plain: &Counts) -> bool {
    let halves = plain
        .operations
        .iter()
        .find(|(kind, _)| *kind == Arithmetic::Float16);
    let moves = halves.map_or(0.0, |(_, flops)| {
        flops.0 / FLOPS_OF_A_MOVE / plain.instructions.max(1.0)
    });
    let mut explained = CYCLES_OF_A_MOVE * moves * counts.issue_share;
    // A move takes as long for one lane as for all.
    if (plain.accesses).is_some_and(|all| all.lane_instructions < FEW_LANES * all.instructions) {
        explained = explained.max((explained * LANES).min(BARELY_USED));
    }
    counts.tensor_share > IDLE_TENSOR_SHARE + explained
}

/// Compilers load constants and widen numbers with 16-bit arithmetic, and the counters cannot tell:
/// CuPy's `x * 2` in float32 would have five operations for each element. So those of 16 bits stay
/// only where they are nearly all of the work, and more than one instruction for each thread.
fn without_moves(mut counts: Counts, threads: f64) -> Counts {
    let all: Flops = counts.operations.iter().map(|&(_, flops)| flops).sum();
    let least = (all * 0.9).max(Flops(4.0 * threads));
    (counts.operations).retain(|&(kind, flops)| kind != Arithmetic::Float16 || flops > least);
    counts
}

#[cfg(test)]
mod tests {
    use kernroof_cuda::Accesses;

    use super::*;

    #[test]
    fn a_move_by_a_single_lane_is_no_use_of_the_tensor_cores() {
        let traffic = |tensor_share| Counts {
            tensor_share,
            issue_share: 0.5,
            ..Counts::default()
        };
        let plain = |lanes: f64| Counts {
            instructions: 3.3e7,
            operations: vec![(Arithmetic::Float16, Flops(4.0 * 16384.0))],
            accesses: Some(Accesses {
                instructions: 3.3e7,
                lane_instructions: 3.3e7 * lanes,
                ..Accesses::default()
            }),
            ..Counts::default()
        };
        assert!(!uses_tensor_cores(&traffic(5e-4), &plain(7.0)));
        assert!(uses_tensor_cores(&traffic(5e-4), &plain(32.0)));
        assert!(uses_tensor_cores(&traffic(0.02), &plain(7.0)));
    }
}
