//! A study as one result of the JSON document. Cycles and lines are for a cache line of work, and
//! the key of a model that was not asked for is null.

use std::collections::BTreeMap;

use kernroof_model::cpu::{Condition, Kept, Prediction, Predictor};
use kernroof_model::in_core::InCore;
use kernroof_units::Cycles;
use serde_json::{Value, json};

use super::inspection::Inspection;
use super::study::{Measured, Roofline, Study, Verdict};

impl Study<'_> {
    pub(super) fn json(&self) -> Value {
        let (prediction, inspection) = (self.prediction.as_ref(), Inspection::of(self.outline));
        let advice = prediction.iter().flat_map(|it| &it.advice);
        let advice = advice.map(|it| json!({ "kind": it.change.kind(), "gain": it.gain, "size": it.change.size(), "text": it.to_string() }));
        let in_core = self
            .in_core
            .as_ref()
            .map(|all| Vec::from_iter((0..all.len()).map(|it| self.in_core_json(it, &all[it]))));
        json!({
            "name": self.outline.name,
            "device": self.machine.name,
            "constants": self.constants,
            "cores": self.options.cores(),
            "iterations": self.traffic.passes(),
            "iterations_per_line": self.traffic.passes_per_line(),
            "flops_per_iteration": self.flops(),
            "arrays": inspection.arrays,
            "loops": inspection.loops,
            "reads": inspection.reads,
            "writes": inspection.writes,
            "operations": inspection.operations,
            "predictor": if self.traffic.predictor == Predictor::Simulator { "SIM" } else { "LC" },
            "links": self.links(&self.traffic),
            "worst_links": self.worst.as_ref().map(|it| self.links(it)),
            "layer_conditions": Vec::from_iter(self.conditions.iter().map(|it| self.condition_json(&it.0, &it.1))),
            "in_core": in_core,
            "ecm": prediction.map(|it| self.ecm_json(it)),
            "rooflines": Vec::from_iter(self.rooflines.iter().map(|it| self.roofline_json(it))),
            "time_s": self.time(),
            "worst_time_s": prediction.and_then(|it| it.worst_time),
            "limiter": prediction.map(|it| it.limiter.to_string()).or_else(|| Some(self.rooflines.last()?.lowest().name.clone())),
            "advice": Vec::from_iter(advice),
            "benchmark": self.measured.as_ref().map(|it| self.benchmark_json(it)),
            "warnings": self.notes,
        })
    }

    fn condition_json(&self, condition: &Condition, verdicts: &[Verdict]) -> Value {
        let cache = |(level, it): (usize, &Verdict)| {
            json!({
                "name": self.machine.level_name(level),
                "capacity_bytes": it.capacity,
                "holds": it.holds,
                "largest_sizes": BTreeMap::from_iter(it.sizes.iter().cloned()),
                "block": it.blocking.as_ref().map(|it| json!({ "counter": it.counter, "size": it.size })),
            })
        };
        json!({
            "kind": match condition.kept {
                Kept::Across(_) => "across_loop",
                Kept::Until(_) => "between_loops",
                Kept::Everything => "all_data",
            },
            "counter": condition.counter,
            "line": condition.line,
            "needed_bytes": condition.need,
            "caches": Vec::from_iter(verdicts.iter().enumerate().map(cache)),
        })
    }

    fn in_core_json(&self, at: usize, it: &InCore) -> Value {
        let inner = &self.traffic.loops[at];
        let cycles = |it: Cycles| it * inner.passes_per_line;
        json!({
            "counter": inner.counter,
            "line": inner.line,
            "overlapping_cycles": cycles(it.overlapping),
            "non_overlapping_cycles": cycles(it.non_overlapping),
            "latency_cycles": cycles(it.latency),
            "ports": BTreeMap::from_iter(it.ports.iter().map(|it| (&it.0, cycles(it.1)))),
            "limit": it.limit,
            "method": it.method,
            "compiler": self.compiler,
            "assembly": it.assembly,
            "llvm_mca": it.simulation.as_ref().map(|it| self.in_core_json(at, it)),
        })
    }

    fn ecm_json(&self, prediction: &Prediction) -> Value {
        let slowest = &prediction.loops[prediction.slowest_loop(self.options.cores())];
        let by_level =
            (0..slowest.by_level.len()).map(|level| prediction.per_line(|it| it.by_level[level]));
        let scaling =
            (1..=slowest.scaling.len()).map(|cores| prediction.per_line(|it| it.on(cores)));
        json!({
            "cycles": prediction.per_line(|it| it.on(self.options.cores())),
            "cycles_by_level": Vec::from_iter(by_level),
            "cycles_by_cores": Vec::from_iter(scaling),
            "saturating_cores": slowest.saturation,
            "parts_s": BTreeMap::from_iter(prediction.parts_on_one_core.iter().cloned()),
        })
    }

    fn roofline_json(&self, roofline: &Roofline) -> Value {
        let passes = self.traffic.passes();
        let levels = roofline.roofs.iter().map(|it| {
            json!({
                "name": it.name,
                "bytes": it.bytes * self.traffic.passes_per_line(),
                "benchmark": it.measured.as_ref().map(|it| &it.0),
                "bytes_per_s": it.measured.as_ref().map(|it| it.1),
                "cycles": self.cycles_per_line(it.time * passes),
                "flops_per_s": self.flops() / it.time.0,
            })
        });
        json!({
            "model": roofline.model.to_string(),
            "bottleneck": roofline.lowest().name,
            "cycles": self.cycles_per_line(roofline.time * passes),
            "flops_per_s": self.flops() / roofline.time.0,
            "levels": Vec::from_iter(levels),
        })
    }

    fn benchmark_json(&self, measured: &Measured) -> Value {
        json!({
            "time_s": measured.time,
            "cycles": self.cycles_per_line(measured.time),
            "samples": measured.measurement.samples.len(),
            "counters": BTreeMap::from_iter(measured.counts()),
            "method": measured.method,
        })
    }
}
