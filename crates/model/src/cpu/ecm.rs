//! The Execution-Cache-Memory model: a pass takes as long as its arithmetic, or as its transfers one
//! after the other, and cores add up until a shared link is full. All times are for one pass.

use kernroof_units::{BytesPerSecond, Cycles};

use super::{
    Benchmark, Error, Flow, Hierarchy, LeapCosts, LoopTraffic, Missing, Throughput, overlap,
};
use crate::in_core::InCore;

/// What a pass asks of one link.
#[derive(Clone, Debug, PartialEq)]
pub struct Transfer {
    /// How long the link is busy.
    pub cycles: Cycles,
    /// Latency beyond that.
    pub penalty: Cycles,
    /// The benchmark and the rate that gave the link's speed, if one did.
    pub measured: Option<(String, BytesPerSecond)>,
}

impl Transfer {
    /// What it adds to a pass on one core.
    pub(super) fn time(&self) -> Cycles {
        self.cycles + self.penalty
    }
}

/// The time of each link.
pub fn transfers(flows: &[Flow], machine: &Hierarchy) -> Result<Vec<Transfer>, Error> {
    let transfer = |(at, flow): (usize, &Flow)| {
        let link = machine.links[at].clone()?;
        let combined = |inward: f64, outward: f64| {
            if link.full_duplex {
                inward.max(outward)
            } else {
                inward + outward
            }
        };
        let bytes = combined(flow.loaded, flow.outward()) * machine.line as f64;
        let mut measured = None;
        let cycles = match link.throughput {
            Throughput::BytesPerCycle(rate) => bytes / rate,
            Throughput::Saturated => {
                let benchmark = benchmark(machine, at + 1, flow)?;
                let rate = benchmark.best_rate(machine.cores_per_domain.clone()?);
                let rate = rate * benchmark.write_allocate_factor();
                measured = Some((benchmark.name.clone(), rate));
                bytes / rate.0 * machine.clock.clone()?.0
            }
            Throughput::PerLine(cost) => combined(
                cost.load.0 * (flow.loaded - flow.allocated) + cost.allocate.0 * flow.allocated,
                cost.store.0 * flow.stored + cost.stream.0 * flow.streamed,
            ),
        };
        Ok(Transfer {
            cycles: Cycles(cycles),
            penalty: link.load_penalty * flow.loaded + link.store_penalty * flow.outward(),
            measured,
        })
    };
    flows.iter().enumerate().map(transfer).collect()
}

/// The benchmark in `level` that is most like `flow`.
pub(super) fn benchmark<'a>(
    machine: &'a Hierarchy,
    level: usize,
    flow: &Flow,
) -> Result<&'a Benchmark, Missing> {
    let all = machine.benchmarks[level].as_ref().map_err(Missing::clone)?;
    Ok(Benchmark::most_like(all, flow))
}

/// The model of one innermost loop.
#[derive(Clone, Debug, PartialEq)]
pub struct Ecm {
    /// With all data in L1.
    pub in_core: InCore,
    /// By link.
    pub transfers: Vec<Transfer>,
    /// What leaping accesses add on one core.
    pub leaps: Cycles,
    /// On one core, counting the links up to each level. The last has the leaps too, and is the
    /// prediction for one core.
    pub by_level: Vec<Cycles>,
    /// On 1, 2, ... cores together, up to all.
    pub scaling: Vec<Cycles>,
    /// The fewest cores that fill a shared link, if the cores of one memory domain do.
    pub saturation: Option<usize>,
    /// For each shared link, the least that it takes on 1, 2, ... cores of one memory domain.
    floors: Vec<(usize, Vec<Cycles>)>,
}

/// Larger machines are modelled up to here.
const MOST_CORES: usize = 1 << 14;

impl Ecm {
    /// Puts the parts together.
    pub fn new(
        in_core: &InCore,
        traffic: &LoopTraffic,
        machine: &Hierarchy,
    ) -> Result<Self, Error> {
        let flows = &traffic.flows;
        let transfers = transfers(flows, machine)?;
        let mut longest = in_core.overlapping.max(in_core.non_overlapping);
        let mut serial = if machine.registers_overlap.clone()? {
            Cycles(0.0)
        } else {
            in_core.non_overlapping
        };
        let mut by_level = vec![longest];
        for (at, transfer) in transfers.iter().enumerate() {
            let overlaps = machine.links[at].clone()?.overlaps.ok_or_else(|| Missing {
                key: format!(
                    "memory hierarchy.{}.transfers overlap",
                    machine.level_name(at + 1)
                ),
                problem: "is missing: give true or false".into(),
            })?;
            if overlaps {
                longest = longest.max(transfer.cycles)
            } else {
                serial = serial + transfer.cycles
            }
            serial = serial + transfer.penalty;
            by_level.push(longest.max(serial));
        }
        if let Some(overlap) = &machine.overlap {
            let times = Vec::from_iter(transfers.iter().map(Transfer::time));
            by_level = overlap::by_level(in_core, &times, overlap);
        }
        let streaming = by_level[transfers.len()];
        let delay = |costs: &LeapCosts| costs.delay(&traffic.leaps, streaming);
        let leaps = machine.leaps.as_ref().map(delay).unwrap_or_default();
        by_level[transfers.len()] = streaming + leaps;
        let mut ecm = Self {
            in_core: in_core.clone(),
            transfers,
            leaps,
            by_level,
            scaling: Vec::new(),
            saturation: None,
            floors: Vec::new(),
        };
        let cores = machine.cores.clone()?.min(MOST_CORES);
        let domain = machine.cores_per_domain.clone()?.min(cores);
        match machine.links[flows.len() - 1].clone()?.throughput {
            Throughput::PerLine(_) => ecm.scale_as_measured(flows, machine, domain)?,
            _ => ecm.scale_by_queueing(domain),
        }
        // Further domains bring their own memory.
        let full = ecm.scaling[domain - 1] * domain as f64;
        ecm.scaling
            .extend((domain + 1..=cores).map(|count| full / count as f64));
        Ok(ecm)
    }

    /// On one core.
    pub fn single(&self) -> Cycles {
        self.by_level[self.by_level.len() - 1]
    }

    /// On so many cores together.
    pub fn on(&self, cores: usize) -> Cycles {
        self.scaling[cores.clamp(1, self.scaling.len()) - 1]
    }

    /// On so many cores together, if memory kept up with them.
    pub fn short_of_memory(&self, cores: usize) -> Cycles {
        let caches = (0..self.transfers.len() - 1).map(|link| self.on_link(link, cores));
        caches.fold(self.single() / cores as f64, Cycles::max)
    }

    /// Whether leaps take longer than all the rest of a pass does on one core.
    pub fn is_held_by_leaps(&self) -> bool {
        self.leaps > self.single() / 2.0
    }

    /// How long a link is busy when so many cores work together. A shared one gains little from them.
    pub fn on_link(&self, link: usize, cores: usize) -> Cycles {
        let own = self.transfers[link].time() / cores as f64;
        match self
            .floors
            .iter()
            .find(|floor| floor.0 == link && cores > 1)
        {
            Some((_, floors)) => {
                let in_domain = cores.min(floors.len());
                own.max(floors[in_domain - 1] * in_domain as f64 / cores as f64)
            }
            None => own,
        }
    }

    /// Each core waits for the memory link while the others use it (Hofmann et al., 2018).
    fn scale_by_queueing(&mut self, domain: usize) {
        let link = self.transfers.len() - 1;
        let (single, memory) = (self.single(), self.transfers[link].cycles);
        self.floors.push((link, vec![memory; domain]));
        let mut used = 0.0;
        for cores in 1..=domain {
            let each = single + memory * (used * (cores - 1) as f64 / 2.0);
            let time = (each / cores as f64).max(memory);
            used = if time.0 > 0.0 { memory / time } else { 0.0 };
            self.scaling.push(time);
            if used >= 1.0 {
                self.saturation.get_or_insert(cores);
            }
        }
    }

    /// No shared level goes faster than the probe's teams made it go.
    fn scale_as_measured(
        &mut self,
        flows: &[Flow],
        machine: &Hierarchy,
        domain: usize,
    ) -> Result<(), Error> {
        let is_shared = |link: &usize| {
            machine
                .caches
                .get(link + 1)
                .is_none_or(|cache| cache.sharers > 1)
        };
        let single = self.single();
        for link in (0..flows.len()).filter(is_shared) {
            let benchmark = benchmark(machine, link + 1, &flows[link])?;
            let bytes =
                flows[link].lines() * machine.line as f64 / benchmark.write_allocate_factor();
            let work = bytes * machine.clock.clone()?.0;
            let on = |cores| Cycles(work / benchmark.rate(cores).0).min(single);
            self.floors.push((link, (1..=domain).map(on).collect()));
        }
        let floor = |cores: usize| {
            let each = self.floors.iter().map(|(_, floors)| floors[cores - 1]);
            each.fold(Cycles(0.0), Cycles::max)
        };
        self.scaling = (1..=domain)
            .map(|count| (single / count as f64).max(floor(count)))
            .collect();
        let best = self.scaling.iter().copied().fold(single, Cycles::min);
        let enough = (1..domain).find(|&cores| self.scaling[cores - 1] <= best * 1.05);
        self.saturation = enough.filter(|_| floor(domain) > single / domain as f64 * 1.1);
        Ok(())
    }
}
