//! A profile in the document of `analyze`. Keys may be added, but never changed.
//!
//! Each kernel is a result, and the whole is the document's `profile`. A whole without kernels is
//! also its one result.

use kernroof_cuda::demangled;
use serde_json::{Map, Value, json};

use super::Profile;
use super::entry::Entry;
use crate::analysis::document;

/// Kernels of kernroof's own, which a script's report analyses in full.
const OWN_PREFIX: &str = "kernroof_";

impl Profile {
    /// The document that `kernroof analyze --json` writes.
    pub fn to_json(&self) -> String {
        document(&[], Some(self))
    }

    /// The page that `kernroof analyze --html` writes. [`crate::pictures`] gives single charts.
    pub fn to_html(&self) -> Result<String, crate::pictures::Error> {
        Ok(crate::pictures::Page::of(&self.to_json())?.to_html())
    }

    #[doc(hidden)]
    pub fn has_foreign_work(&self) -> bool {
        self.entries
            .iter()
            .any(|it| !it.work.name.starts_with(OWN_PREFIX))
    }

    /// The results and the whole. With `are_own_analysed`, kernroof's kernels are results already.
    pub(crate) fn records(&self, are_own_analysed: bool) -> (Vec<Value>, Value) {
        let is_analysed = |it: &&Entry| are_own_analysed && it.work.name.starts_with(OWN_PREFIX);
        let kernels = self.entries.iter().filter(|it| it.is_kernel());
        let (own, others): (Vec<_>, _) = kernels.partition(is_analysed);
        let records =
            |entries: Vec<_>| Vec::from_iter(entries.into_iter().map(|it| self.record_of(it)));
        let (mut results, mut whole) = (records(others), self.record());
        if are_own_analysed {
            whole["stencils"] = records(own).into();
        } else if results.is_empty() {
            results.push(whole.clone());
        }
        (results, whole)
    }

    fn record(&self) -> Value {
        let (usage, measurement) = (self.usage(), self.measurement());
        let transfers = self.entries.iter().filter(|it| !it.is_kernel());
        let message =
            |it: &super::warning::Warning| json!({"kind": it.kind(), "message": it.to_string()});
        json!({
            "name": self.name,
            "device": self.place().name,
            "time_s": self.time(),
            "bytes": self.bytes().or(self.declared.bytes),
            "flops": self.flops().or(self.declared.flops),
            "roof_s": self.roof(),
            "fraction_of_roof": self.fraction_of_roof(),
            "limiter": self.limiter(),
            "is_counted": self.bytes().is_some(),
            "declared_bytes": self.declared.bytes,
            "declared_flops": self.declared.flops,
            "bound_by": self.bound_by(),
            "host_s": measurement.and_then(|it| it.host),
            "unsteadiness": measurement.and_then(|measured| measured.unsteadiness.as_ref()),
            "idle_s": usage.map(|it| it.launching + it.waiting),
            "cache": self.cache(),
            "threads": self.place().threads(),
            "method": self.method(),
            "verdict": self.verdict(),
            "advice": self.advice(),
            "warnings": Vec::from_iter(self.warnings().iter().map(message)),
            "transfers": Vec::from_iter(transfers.map(|it| self.record_of(it))),
            "machine": self.place().machine,
        })
    }

    fn record_of(&self, entry: &Entry) -> Value {
        let (place, counts, shape) = (
            &self.places[&entry.work.device],
            entry.counts.as_ref(),
            entry.work.shape,
        );
        let operations = counts.map(|it| {
            Map::from_iter(
                it.operations
                    .iter()
                    .map(|it| (it.0.to_string(), json!(it.1))),
            )
        });
        let mut record = json!({
            "name": entry.name,
            "device": place.name,
            "time_s": entry.time,
            "bytes": entry.bytes(),
            "flops": entry.flops().map(|[plain, tensor]| plain + tensor),
            "roof_s": entry.roof.map(|it| it.time),
            "fraction_of_roof": entry.fraction_of_roof(),
            "limiter": entry.roof.map(|it| it.limiter),
            "gpu": entry.work.device,
            "launches": entry.launches,
            "total_s": entry.total,
            "share": self.share(entry),
            "saving_s": entry.saving(),
            "verdict": entry.verdict(place),
        });
        let own = match entry.is_kernel() {
            true => json!({
                "symbol": demangled(&entry.work.name),
                "grid": (shape.grid[0] > 0).then_some(shape.grid),
                "block": (shape.grid[0] > 0).then_some(shape.block),
                "registers": (entry.work.registers > 0).then_some(entry.work.registers),
                "launches_like_counted": counts.map(|_| entry.alike),
                "timer": if entry.is_timed_by_counters { "counters" } else { "cupti" },
                "l2_bytes": counts.map(|it| it.l2),
                "tensor_flops": entry.flops().map(|it| it[1]),
                "operations": operations,
                "occupancy": counts.map(|it| it.occupancy),
                "machine": place.machine,
            }),
            false => json!({"kind": entry.work.kind, "pageable": entry.work.is_pageable}),
        };
        if let (Value::Object(record), Value::Object(own)) = (&mut record, own) {
            record.extend(own);
        }
        record
    }
}
