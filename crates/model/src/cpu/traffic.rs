//! The lines that each loop moves over each link, by either predictor.

use std::collections::BTreeMap;
use std::ops::Add;

use kernroof_ir::outline::{Guard, Outline};

use super::nest::{Nest, Stage, is_indirect, middle};
use super::options::{Options, Predictor};
use super::{Caveat, Condition, Error, Flow, Hierarchy, Leaps, layers, rewrite, simulator};

/// An innermost loop, with the statements beside it.
#[derive(Clone, Debug, PartialEq)]
pub struct LoopTraffic {
    /// Its counter.
    pub counter: String,
    /// Its line in the source.
    pub line: Option<usize>,
    /// Its passes in all, on all cores.
    pub passes: f64,
    /// The passes that make one cache line of work.
    pub passes_per_line: f64,
    /// For each pass.
    pub float32_flops: f64,
    /// For each pass.
    pub float64_flops: f64,
    /// The bytes between registers and L1 for each pass, if each element of a cache line of work is
    /// loaded once.
    pub register_bytes: f64,
    /// By link, for each pass.
    pub flows: Vec<Flow>,
    /// For each pass. There are none if the machine's description has no costs for them.
    pub leaps: Leaps,
}

/// The traffic of an outline.
#[derive(Clone, Debug, PartialEq)]
pub struct Traffic {
    /// The innermost loops, in the order of the source.
    pub loops: Vec<LoopTraffic>,
    /// By rising need.
    pub conditions: Vec<Condition>,
    /// The one that answered.
    pub predictor: Predictor,
    /// Whether a subscript is read from memory, so that [`Options::indirect`] matters.
    pub is_indirect: bool,
    /// Why it may be off.
    pub caveats: Vec<Caveat>,
}

impl Traffic {
    /// The passes of all innermost loops.
    pub fn passes(&self) -> f64 {
        self.loops.iter().map(|stage| stage.passes).sum()
    }

    /// The number of the loop with the most passes; the first of equals.
    pub fn main_loop(&self) -> usize {
        let passes = |&stage: &usize| self.loops[stage].passes;
        let more = |a: &usize, b: &usize| passes(a).total_cmp(&passes(b));
        (0..self.loops.len()).rev().max_by(more).unwrap_or(0)
    }

    /// The passes in the unit of work: a cache line of the main loop.
    pub fn passes_per_line(&self) -> f64 {
        self.loops[self.main_loop()].passes_per_line
    }

    /// The mean over all passes of a figure that is given for each loop's number.
    pub fn mean(&self, of_loop: impl Fn(usize) -> f64) -> f64 {
        let all = self.passes();
        let part = |(at, stage): (usize, &LoopTraffic)| of_loop(at) * (stage.passes / all);
        self.loops.iter().enumerate().map(part).sum()
    }

    /// The lines on a link for each cache line of work.
    pub fn per_line(&self, link: usize) -> Flow {
        let (all, unit) = (self.passes(), self.passes_per_line());
        let parts =
            (self.loops.iter()).map(|stage| stage.flows[link] * (stage.passes / all * unit));
        parts.fold(Flow::default(), Flow::add)
    }

    fn set_flows(&mut self, nest: &Nest, cached: Vec<Vec<Flow>>) {
        for ((own, cached), stage) in self.loops.iter_mut().zip(cached).zip(&nest.stages) {
            for (flow, cached) in own.flows.iter_mut().zip(cached) {
                *flow = Flow {
                    streamed: flow.streamed,
                    ..cached * share_of_sweep(stage)
                };
            }
        }
    }

    /// `lines` are those of leaping accesses by stage and link, and `pages` by stage and reach.
    fn set_leaps(&mut self, nest: &Nest, lines: &[Vec<Flow>], pages: &[Vec<Flow>]) {
        for (at, own) in self.loops.iter_mut().enumerate() {
            let scaled = |&flow: &Flow| flow * share_of_sweep(&nest.stages[at]);
            own.leaps = Leaps {
                lines: lines[at].last().map(scaled).unwrap_or_default(),
                pages: pages[at].iter().map(scaled).collect(),
            };
        }
    }
}

/// Passes that the compiler makes in one sweep share its traffic.
fn share_of_sweep(stage: &Stage) -> f64 {
    let together = stage.loops.iter().map(|own| own.repeat.together as f64);
    together.product::<f64>().recip()
}

/// Finds the traffic. `interrupted` is asked now and then.
pub fn traffic(
    outline: &Outline,
    machine: &Hierarchy,
    options: &Options,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Traffic, Error> {
    let most = machine.cores.clone().unwrap_or(usize::MAX);
    if !(1..=most).contains(&options.cores) {
        return Err(Error::Cores {
            asked: options.cores,
            most,
        });
    }
    let whole = Nest::new(outline, machine.line)?;
    let (cached, streamed) = rewrite::as_cached(outline, options);
    let nest = Nest::new(&cached, machine.line)?;
    let describe = |flows| describe(&whole, flows, machine, &streamed);
    let mut traffic = Traffic {
        loops: (0..whole.stages.len()).map(describe).collect(),
        conditions: Vec::new(),
        predictor: options.predictor,
        is_indirect: whole
            .touches()
            .flat_map(|touch| &touch.subscripts)
            .any(is_indirect),
        caveats: Vec::new(),
    };
    if whole.touches().any(|touch| touch.is_conditional) {
        traffic.caveats.push(Caveat::Conditional);
    }
    let mut with_margins = None;
    if let Some(obstacle) = layers::obstacle(&nest) {
        if options.predictor != Predictor::Simulator {
            traffic.caveats.push(obstacle);
        }
        traffic.predictor = Predictor::Simulator;
    } else {
        let classical = layers::analyse(&nest, machine, options, false);
        traffic.conditions = classical.conditions;
        let exact = layers::analyse(&nest, machine, options, true);
        traffic.set_flows(&nest, exact.flows);
        if let Some(lines) = exact.leaping
            && let Some(tlb) = machine.of_pages()
        {
            let pages = layers::analyse(&nest, &tlb, options, true).flows;
            traffic.set_leaps(&nest, &lines, &pages);
        }
        with_margins = Some(traffic.clone());
        if options.predictor != Predictor::Simulator {
            traffic.caveats.extend(classical.caveats);
        }
        if options.predictor == Predictor::LayerConditions {
            traffic.set_flows(&nest, classical.flows);
        }
    }
    if traffic.predictor == Predictor::Simulator {
        let simulation = simulator::simulate(&nest, machine, options, interrupted)?;
        traffic.set_flows(&nest, simulation.flows);
        traffic
            .caveats
            .extend(simulation.is_rough.then_some(Caveat::Rough));
    }
    let has_leap_costs = machine.leaps.is_some() && with_margins.is_some();
    let difference = with_margins.and_then(|other| difference(&traffic, &other, machine));
    traffic.caveats.extend(difference);
    let is_probed = machine.overlap.is_some();
    if is_probed
        && !has_leap_costs
        && (0..whole.stages.len()).any(|stage| leaps(&whole, stage, &traffic.loops[stage], machine))
    {
        traffic.caveats.push(Caveat::Leaps);
    }
    Ok(traffic)
}

/// Whether a loop takes lines from memory and has an access that moves by half a page or more.
fn leaps(nest: &Nest, stage: usize, traffic: &LoopTraffic, machine: &Hierarchy) -> bool {
    let from_memory = traffic.flows[machine.caches.len() - 1].loaded * traffic.passes_per_line;
    from_memory > 0.1
        && nest.inner_sites(stage).any(|site| {
            let stride = |touch| {
                nest.stride(site, touch, site.loops.len() - 1)
                    .unsigned_abs()
            };
            let mut direct = (site.block.touches.iter())
                .filter(|touch| !touch.subscripts.iter().any(is_indirect));
            direct.any(|touch| stride(touch) >= 2048)
        })
}

/// The largest difference that matters from layer conditions with margins.
fn difference(traffic: &Traffic, with_margins: &Traffic, machine: &Hierarchy) -> Option<Caveat> {
    let lines = |link| [traffic, with_margins].map(|either| either.per_line(link).lines());
    let apart = |link| (lines(link)[0] - lines(link)[1]).abs();
    let matters = |&link: &usize| apart(link) > 0.1 * lines(link)[0].min(lines(link)[1]).max(1.0);
    let large = (0..machine.caches.len()).rev().filter(matters);
    let link = large.max_by(|&a, &b| apart(a).total_cmp(&apart(b)))?;
    let [own, other] = lines(link);
    match traffic.predictor {
        Predictor::Simulator => Some(Caveat::Disagreement {
            link: machine.link_name(link),
            simulated: own,
            by_conditions: other,
        }),
        _ => (own > 0.0 && other > own).then(|| Caveat::Edges(other / own - 1.0)),
    }
}

/// All but the traffic through the caches.
fn describe(nest: &Nest, at: usize, machine: &Hierarchy, streamed: &[usize]) -> LoopTraffic {
    let stage = &nest.stages[at];
    let repeat = stage.loops[stage.loops.len() - 1].repeat;
    let touches = || nest.inner_sites(at).flat_map(|site| &site.block.touches);
    let size = |array: usize| nest.outline.arrays[array].element_size;
    let element = touches()
        .map(|touch| size(touch.array))
        .max()
        .unwrap_or(8)
        .max(1);
    let unit = (machine.line as f64 / element as f64 / (repeat.step as f64).abs()).max(1.0);

    let (mut counters, mut elements) = (middle(&stage.loops), BTreeMap::new());
    for pass in 0..unit.ceil() as u64 {
        for touch in touches() {
            let address = if touch.subscripts.iter().any(is_indirect) {
                pass
            } else {
                nest.address(touch, &counters)
            };
            let bytes = size(touch.array) as f64 * Guard::share_of(touch.guard.as_ref());
            let known = elements
                .entry((touch.array, touch.is_store, address))
                .or_insert(bytes);
            *known = bytes.max(*known);
        }
        let counter = counters.last_mut().expect("a stage is a loop");
        *counter = counter.wrapping_add(repeat.step);
    }
    let mut flows = vec![Flow::default(); machine.caches.len()];
    let bytes = touches()
        .filter(|touch| streamed.contains(&touch.array))
        .map(|touch| size(touch.array));
    let lines = bytes.sum::<usize>() as f64 / machine.line as f64;
    for link in [0, flows.len() - 1] {
        flows[link].streamed = lines;
    }
    let flops = |of: fn(&kernroof_ir::OperationCounts) -> u64| {
        let sites = nest
            .sites
            .iter()
            .filter(|site| site.stage == at && stage.passes > 0.0);
        let each = sites.map(|site| site.block.mean(of) * (site.passes / stage.passes));
        each.sum::<f64>() + 0.0
    };
    LoopTraffic {
        counter: repeat.counter.clone(),
        line: repeat.line,
        passes: stage.passes,
        passes_per_line: unit,
        float32_flops: flops(|counts| counts.float32_flops),
        float64_flops: flops(|counts| counts.float64_flops),
        register_bytes: (elements.values().sum::<f64>() + 0.0) / unit.ceil(),
        flows,
        leaps: Leaps::default(),
    }
}
