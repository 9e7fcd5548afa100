//! What the origins of a row's launches add up to: their list, and an estimate of one launch's work.

use kernroof_origins::{Estimate, Fusion, Product, Source, Sources};
use kernroof_results::launches::{Origin, Span};
use kernroof_units::{Bytes, Flops, Seconds};

use super::table::{Row, Share};

/// An estimate for this share of the launches stands for all.
const NEARLY_ALL: f64 = 0.8;
/// The shortest origins beyond this many are left out.
const MOST_ORIGINS: usize = 256;

/// The launches of one origin, in one call or step.
#[derive(Clone, Debug)]
pub(super) struct Sourced {
    pub origin: Origin,
    /// For one of them.
    pub fusion: Option<Fusion>,
}

/// The mean work of a row's launches.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mean {
    pub work: Estimate,
    /// Their mean time, if they differ in their work.
    pub time: Option<Seconds>,
}

fn known<'a>(row: &'a Row, sources: &'a Sources) -> impl Iterator<Item = (&'a Source, Share)> {
    (row.origins.iter()).filter_map(|(id, &share)| Some((sources.get(id)?, share)))
}

pub(super) fn sourced(row: &Row, sources: &Sources) -> Vec<Sourced> {
    let said = known(row, sources).filter(|(source, _)| source.origin != Origin::default());
    Vec::from_iter(said.map(|(source, share)| Sourced {
        origin: Origin {
            launches: share.launches,
            time_s: share.total,
            ..source.origin.clone()
        },
        fusion: source.fusion,
    }))
}

/// Those that read the same are one, and the longest is first.
pub(super) fn origins(all: &[Sourced]) -> Vec<Origin> {
    let mut merged = std::collections::BTreeMap::<String, Origin>::new();
    for Sourced { origin, .. } in all {
        let bare = Origin {
            launches: 0.0,
            time_s: Seconds(0.0),
            ..origin.clone()
        };
        let sum = merged.entry(format!("{bare:?}")).or_insert(bare);
        (sum.launches, sum.time_s) = (sum.launches + origin.launches, sum.time_s + origin.time_s);
    }
    let mut origins = Vec::from_iter(merged.into_values());
    origins.sort_by(|a, b| b.time_s.0.total_cmp(&a.time_s.0));
    origins.truncate(MOST_ORIGINS);
    origins
}

/// Those of the row, each with its place among the `origins`.
pub(super) fn spans(row: &Row, sources: &Sources, origins: &[Origin]) -> Vec<Span> {
    let place_of = |source: &Source| {
        origins.iter().position(|listed| {
            let (launches, time_s) = (listed.launches, listed.time_s);
            listed.line == source.origin.line
                && *listed
                    == Origin {
                        launches,
                        time_s,
                        ..source.origin.clone()
                    }
        })
    };
    let mut places = std::collections::BTreeMap::new();
    let span = |&(span, id): &(Span, _)| Span {
        origin: *places
            .entry(id)
            .or_insert_with(|| sources.get(&id).and_then(place_of)),
        ..span
    };
    row.spans.iter().map(span).collect()
}

pub(super) fn mean(row: &Row, sources: &Sources) -> Option<Mean> {
    let estimated =
        known(row, sources).filter_map(|(source, share)| Some((source.estimate?, share)));
    let estimated = Vec::from_iter(estimated);
    let &(first, _) = estimated.first()?;
    let launches: f64 = estimated.iter().map(|(_, share)| share.launches).sum();
    let unit = |estimate: &Estimate| estimate.product.map(|product| product.unit);
    let is_one_kind = estimated
        .iter()
        .all(|(other, _)| unit(other) == unit(&first));
    if !is_one_kind || launches < NEARLY_ALL * row.all.launches {
        return None;
    }
    if estimated.iter().all(|(other, _)| *other == first) {
        return Some(Mean {
            work: first,
            time: None,
        });
    }
    let mean = |amount: fn(&Estimate) -> f64| {
        let each = (estimated.iter()).map(|(work, share)| amount(work) * share.launches);
        each.sum::<f64>() / launches
    };
    let flops = Flops(mean(|work| {
        work.product.map_or(0.0, |product| product.flops.0)
    }));
    let total: Seconds = estimated.iter().map(|(_, share)| share.total).sum();
    Some(Mean {
        work: Estimate {
            read: Bytes(mean(|work| work.read.0)),
            written: Bytes(mean(|work| work.written.0)),
            read_again: Bytes(mean(|work| work.read_again.0)),
            read_cached: Bytes(mean(|work| work.read_cached.0)),
            written_cached: Bytes(mean(|work| work.written_cached.0)),
            product: first.product.map(|product| Product { flops, ..product }),
        },
        time: Some(total / launches),
    })
}
