//! The whole answer for an outline: its time, where that goes, and what would shorten it.

use std::fmt;

use kernroof_units::{Cycles, Seconds};

use super::{Advice, Ecm, Error, Hierarchy, Traffic};
use crate::in_core::InCore;

/// What takes the most time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limiter {
    /// The core, for this reason.
    Core(String),
    /// One core's transfers, most of all over this link.
    Link(String),
    /// The bandwidth that the cores share.
    Bandwidth,
    /// Accesses that no prefetcher follows.
    Leaps,
}

impl fmt::Display for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Core(reason) => write!(f, "the core: {reason}"),
            Self::Link(name) => write!(f, "data transfers, most of all {name}"),
            Self::Bandwidth => write!(f, "the bandwidth that the cores share"),
            Self::Leaps => write!(
                f,
                "leaps through memory, which miss the prefetchers and the TLB"
            ),
        }
    }
}

/// The ECM model of a whole outline.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    /// Of one run, at best if there are indirect accesses.
    pub time: Seconds,
    /// With random index arrays, if there are any.
    pub worst_time: Option<Seconds>,
    /// What one core spends in one run on arithmetic, on loads and stores, on each link and on any leaps.
    /// Parts overlap, so they may add up to more than the time.
    pub parts: Vec<(String, Seconds)>,
    /// The same if one core did all the work.
    pub parts_on_one_core: Vec<(String, Seconds)>,
    /// Of the loop that takes the longest.
    pub limiter: Limiter,
    /// The largest gain first.
    pub advice: Vec<Advice>,
    /// The lines that move.
    pub traffic: Traffic,
    /// The model of each of the traffic's loops.
    pub loops: Vec<Ecm>,
}

impl Prediction {
    /// From traffic that is already known; it has neither advice nor a worst case.
    pub fn new(
        traffic: Traffic,
        machine: &Hierarchy,
        in_core: &[InCore],
        cores: usize,
    ) -> Result<Self, Error> {
        if in_core.len() != traffic.loops.len() {
            return Err(Error::InCoreCount {
                given: in_core.len(),
                loops: traffic.loops.len(),
            });
        }
        let models =
            (traffic.loops.iter().zip(in_core)).map(|(stage, core)| Ecm::new(core, stage, machine));
        let loops: Vec<Ecm> = models.collect::<Result<_, _>>()?;
        let clock = machine.clock.clone()?;
        let total = |of: &dyn Fn(&Ecm) -> Cycles| {
            Seconds(traffic.mean(|stage| of(&loops[stage]).0) * traffic.passes() / clock.0)
        };
        let parts_on = |cores: usize| {
            let own = |name: &str, of: &dyn Fn(&Ecm) -> Cycles| {
                (name.to_owned(), total(of) / cores as f64)
            };
            let mut parts = vec![
                own("arithmetic", &|ecm| ecm.in_core.overlapping),
                own("loads and stores", &|ecm| ecm.in_core.non_overlapping),
            ];
            for link in 0..machine.links.len() {
                let time = total(&|ecm| ecm.on_link(link, cores));
                parts.push((machine.link_name(link), time));
            }
            if loops.iter().any(|ecm| ecm.leaps.0 > 0.0) {
                parts.push(own("leaps", &|ecm| ecm.leaps));
            }
            parts
        };
        Ok(Self {
            time: total(&|ecm| ecm.on(cores)),
            worst_time: None,
            parts: parts_on(cores),
            parts_on_one_core: parts_on(1),
            limiter: limiter(&loops[slowest(&traffic, &loops, cores)], machine, cores),
            advice: Vec::new(),
            traffic,
            loops,
        })
    }

    /// The mean of a figure of the loops, for each cache line of work.
    pub fn per_line(&self, of: impl Fn(&Ecm) -> Cycles) -> Cycles {
        Cycles(self.traffic.mean(|stage| of(&self.loops[stage]).0) * self.traffic.passes_per_line())
    }

    /// The number of the loop that takes the longest on so many cores.
    pub fn slowest_loop(&self, cores: usize) -> usize {
        slowest(&self.traffic, &self.loops, cores)
    }
}

fn slowest(traffic: &Traffic, loops: &[Ecm], cores: usize) -> usize {
    let time = |&stage: &usize| loops[stage].on(cores).0 * traffic.loops[stage].passes;
    let longer = |a: &usize, b: &usize| time(a).total_cmp(&time(b));
    (0..loops.len()).rev().max_by(longer).unwrap_or(0)
}

fn limiter(ecm: &Ecm, machine: &Hierarchy, cores: usize) -> Limiter {
    if ecm.saturation.is_some_and(|enough| enough <= cores)
        || ecm.on(cores) * cores as f64 > ecm.single() * 1.3
    {
        return Limiter::Bandwidth;
    } else if ecm.is_held_by_leaps() {
        return Limiter::Leaps;
    }
    let time = |&link: &usize| ecm.transfers[link].time().0;
    let link = (0..ecm.transfers.len()).max_by(|a, b| time(a).total_cmp(&time(b)));
    match link {
        Some(link) if ecm.single() > ecm.by_level[0] * 1.25 => {
            Limiter::Link(machine.link_name(link))
        }
        _ => Limiter::Core(ecm.in_core.limit.clone()),
    }
}
