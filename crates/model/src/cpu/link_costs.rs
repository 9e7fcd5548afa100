//! What a line costs on each link of a probed machine, from the times of plain loops.
//!
//! A line that is read, one that is loaded only to be written, and one that is written back each have
//! a cost. They are the least-squares fit to the probe's mixes.

use kernroof_machine::{Blend, Core, LoopRates, Mix, PlainLevel};
use kernroof_units::Cycles;

use super::LineCosts;
use super::overlap::{Overlap, without};

/// The line that the probe's mixes are timed for.
pub(super) const PROBED_LINE: f64 = 64.0;

/// The blends are of a loop that reads one array and writes another.
const BLENDED: Mix = Mix {
    read: 1,
    written: 1,
    updated: 0,
    cycles: Cycles(0.0),
};

/// The lines that a mix loads to read them, loads only to write them, and stores.
fn lines(mix: &Mix) -> [f64; 3] {
    let [read, updated, written] = [mix.read, mix.updated, mix.written].map(f64::from);
    [read + updated, written, updated + written]
}

/// The time of a mix's own load and store instructions.
fn issue(core: &Core, mix: &Mix) -> Cycles {
    let [loads, _, stores] = lines(mix);
    let time = |width: &kernroof_machine::WidthCosts| {
        (width.load * loads)
            .max(width.store * stores)
            .max(width.access * (loads + stores))
    };
    let each = core.instructions.width(core.vector_bytes).map(time);
    each.unwrap_or_default() * (PROBED_LINE / core.vector_bytes as f64)
}

/// It undoes the model's own composition, level by level, for each mix.
pub(super) fn link_costs(core: &Core, levels: &[&PlainLevel]) -> (Vec<LineCosts>, Vec<Overlap>) {
    let (mut costs, mut overlaps) = (Vec::<LineCosts>::new(), Vec::<Overlap>::new());
    for level in &levels[1..] {
        let inner = |mix: &Mix| {
            let [load, allocate, store] = lines(mix);
            let each = costs
                .iter()
                .map(|link| link.load * load + link.allocate * allocate + link.store * store);
            super::overlap::transfers(each.zip(&overlaps))
        };
        let overlap = Overlap::measured(&level.blends, issue(core, &BLENDED), inner(&BLENDED));
        let own = |mix: &Mix| {
            let transfers = without(mix.cycles, issue(core, mix), overlap.loads);
            Equation {
                lines: lines(mix),
                time: without(transfers, inner(mix), overlap.transfers).0,
                scale: mix.cycles.0,
            }
        };
        let [load, allocate, store] =
            least_squares(&Vec::from_iter(level.mixes.iter().map(own))).map(Cycles);
        costs.push(LineCosts {
            load,
            allocate,
            store,
            stream: Cycles(0.0),
        });
        overlaps.push(overlap);
    }
    (costs, overlaps)
}

/// `lines × costs = time`, whose error counts in units of `scale`.
struct Equation {
    lines: [f64; 3],
    time: f64,
    scale: f64,
}

/// The costs, none below zero, that fit best.
fn least_squares(rows: &[Equation]) -> [f64; 3] {
    let mut costs = [0.0; 3];
    for at in (0..3).cycle().take(600) {
        let (mut slope, mut curvature) = (0.0, f64::MIN_POSITIVE);
        for Equation { lines, time, scale } in rows {
            let error = time - (0..3).map(|kind| lines[kind] * costs[kind]).sum::<f64>();
            slope += lines[at] * error / scale.powi(2);
            curvature += (lines[at] / scale).powi(2);
        }
        costs[at] = (costs[at] + slope / curvature).max(0.0);
    }
    costs
}

/// The last link for a loop that prefetches and streams, from the `blend` of such a copy. `costs` and
/// `overlaps` are those of plain loops. The copy's two lines are taken to cost the same.
pub(super) fn prefetched(
    core: &Core,
    blend: Blend,
    costs: &[LineCosts],
    overlaps: &[Overlap],
) -> Option<(LineCosts, Overlap)> {
    let (plain, inner) = overlaps.split_last()?;
    let loads = Overlap::measured(&[blend], issue(core, &BLENDED), Cycles(0.0)).loads;
    let overlap = Overlap {
        loads,
        arithmetic: plain.arithmetic.min(loads),
        // No prefetch runs ahead of the lines that come back from the caches further in.
        transfers: plain.transfers,
    };
    let inner = super::overlap::transfers(costs.iter().map(|link| link.load).zip(inner));
    let transfers = without(blend.far, issue(core, &BLENDED), overlap.loads);
    let line = without(transfers, inner, overlap.transfers) / 2.0;
    let own = LineCosts {
        load: line,
        stream: line,
        ..*costs.last()?
    };
    Some((own, overlap))
}

/// A streaming store costs what makes a copy gain as much as the probe's did.
pub(super) fn add_streaming(costs: &mut [LineCosts], memory: &LoopRates) {
    let copy: Cycles = costs
        .iter()
        .map(|link| link.load + link.allocate + link.store)
        .sum();
    let read: Cycles = costs.iter().map(|link| link.load).sum();
    if let Some(last) = costs.last_mut() {
        last.stream =
            (copy * (memory.ordinary.copy / memory.streaming_copy) - read).max(Cycles(0.0));
    }
}

#[cfg(test)]
mod tests {
    use kernroof_machine::{Blend, NearWork};
    use kernroof_units::{Bytes, Hertz};

    use super::*;
    use crate::in_core::assumed_costs;

    /// The probe of a core whose links take so many cycles for a line, in either direction, and whose
    /// accesses and links combine by `rule`.
    fn core(links: [f64; 2], rule: fn(f64, f64) -> f64) -> Core {
        let mut core = Core {
            clock: Hertz(1e9),
            vector_bytes: 64,
            instructions: assumed_costs(16.0, 16.0, 32.0),
            levels: vec![],
            columns: None,
        };
        for depth in 0..3 {
            let data = |mix: &Mix, depth| {
                links[..depth]
                    .iter()
                    .map(|cost| cost * lines(mix).iter().sum::<f64>())
                    .fold(0.0, rule)
            };
            let mix = |[read, written, updated]: [u8; 3]| {
                let mix = Mix {
                    read,
                    written,
                    updated,
                    cycles: Cycles(0.0),
                };
                Mix {
                    cycles: Cycles(rule(issue(&core, &mix).0, data(&mix, depth))),
                    ..mix
                }
            };
            let (copy, near) = (mix([1, 1, 0]), data(&mix([1, 1, 0]), depth));
            let blend = |near_work, together| Blend {
                near_work,
                near: Cycles(near),
                far: copy.cycles,
                together: Cycles(together),
            };
            let mut blends = vec![
                blend(NearWork::Arithmetic, copy.cycles.0),
                blend(NearWork::Loads, rule(near, near)),
            ];
            let outermost = 3.0 * links[1];
            blends.extend((depth == 2).then(|| blend(NearWork::Transfers, rule(near, outermost))));
            let mixes = [[1, 0, 0], [1, 1, 0], [0, 0, 1], [4, 1, 0]].map(mix).into();
            core.levels.push(PlainLevel {
                level: None,
                working_set: Bytes(1.0),
                effective_capacity: None,
                mixes,
                blends,
                streamed: None,
            });
        }
        core
    }

    #[test]
    fn a_prefetching_copy_that_hides_its_work_has_a_link_of_its_own() {
        let core = core([2.0, 7.0], |a, b| a + b);
        let (costs, overlaps) = link_costs(&core, &Vec::from_iter(&core.levels));
        let blend = Blend {
            near_work: NearWork::Loads,
            near: Cycles(9.0),
            far: Cycles(10.0),
            together: Cycles(10.0),
        };
        let (link, overlap) = prefetched(&core, blend, &costs, &overlaps).unwrap();
        // Two of its ten cycles are those of the first link.
        assert!(((link.load + link.stream).0 - 8.0).abs() < 0.01, "{link:?}");
        assert!(overlap.loads < 0.05 && overlap.transfers == overlaps[1].transfers);
    }

    #[test]
    fn the_links_and_the_overlap_of_a_known_machine_are_recovered() {
        let sum: fn(f64, f64) -> f64 = |a, b| a + b;
        for (rule, seriality) in [(sum, 1.0), (f64::max, 0.0)] {
            let core = core([2.0, 7.0], rule);
            let (costs, overlap) = link_costs(&core, &Vec::from_iter(&core.levels));
            for (found, known) in costs.iter().zip([2.0, 7.0]) {
                let all = [found.load, found.allocate, found.store];
                assert!(
                    all.iter().all(|cost| (cost.0 - known).abs() < 0.01),
                    "{costs:?}"
                );
            }
            assert!(
                (overlap[1].loads - seriality).abs() < 0.01
                    && (overlap[1].transfers - seriality).abs() < 0.01
            );
        }
    }
}
