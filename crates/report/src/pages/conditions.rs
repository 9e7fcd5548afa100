//! Layer conditions: at one size, and where they break as a size grows.

use kernroof_results::prediction::{Condition, InCache, Prediction, Reuse};

use crate::chart::{Axis, Mark, Row, Rows, Rule, Style, Unit};
use crate::page::Block;
use crate::words::{positive, separated, shown, size};

/// A few letters.
fn short_name(condition: &Condition) -> String {
    let counter = shown(condition.counter.as_ref());
    match condition.kind {
        Reuse::AcrossLoop => counter,
        Reuse::BetweenLoops => format!("to {counter}"),
        Reuse::AllData => "all".into(),
    }
}

pub(super) fn figure(conditions: &[Condition]) -> Option<Block> {
    let row = |condition: &Condition| {
        let need = positive(condition.needed_bytes.0)?;
        let marks = vec![Mark::Dot(need, Style(0), false)];
        Some(Row::new(condition.to_string(), size(need), marks))
    };
    let rule = |cache: &InCache| {
        let at = positive(cache.capacity_bytes.0)?;
        Some(Rule::new(at, format!("{} {}", cache.name, size(at))))
    };
    let axis = Axis::log("Cache that is needed", Unit::Size);
    let mut chart = Rows::new(axis, conditions.iter().filter_map(row).collect());
    chart.rules = conditions.first()?.caches.iter().filter_map(rule).collect();
    let caption = "A condition holds in each cache whose line is to the right of its point. \
                   A cache counts with the part that one core can use.";
    Some(Block::figure(
        "conditions",
        "Layer conditions",
        caption,
        chart,
    ))
}

pub(super) fn table(conditions: &[Condition]) -> Block {
    let verdict = |cache: &InCache| {
        let limits =
            (cache.largest_sizes.iter()).map(|(name, most)| format!("{name}\u{a0}≤\u{a0}{most}"));
        match (cache.holds, cache.largest_sizes.is_empty()) {
            (true, true) => "holds".into(),
            (true, false) => format!("holds while {}", separated(limits, ", ")),
            (false, true) => "broken".into(),
            (false, false) => format!("broken; takes {}", separated(limits, " or ")),
        }
    };
    let row = |condition: &Condition| {
        let verdicts = condition.caches.iter().map(verdict);
        [condition.to_string()]
            .into_iter()
            .chain(verdicts)
            .collect()
    };
    let caches = conditions.iter().take(1).flat_map(|first| &first.caches);
    let headings = ["Layer condition"]
        .into_iter()
        .chain(caches.map(|cache| &*cache.name));
    Block::table(&Vec::from_iter(headings), conditions.iter().map(row))
}

/// A rule wherever a condition changes between two cases. `cases` has the values of the size `name`
/// in rising order. If no other size changes with it, the limits that a case states are exact.
pub(super) fn breaks(name: &str, cases: &[(f64, &Prediction)], is_alone: bool) -> Vec<Rule> {
    let mut rules = Vec::<Rule>::new();
    for (&(low, before), &(high, after)) in cases.iter().zip(cases.iter().skip(1)) {
        for (condition, later) in paired(&before.layer_conditions, &after.layer_conditions) {
            let caches = condition.caches.iter().zip(&later.caches);
            for (cache, _) in caches.filter(|(one, other)| one.holds != other.holds) {
                let stated = cache.largest_sizes.get(name).map(|&most| most as f64);
                let stated = stated.filter(|most| is_alone && (low..=high).contains(most));
                let needs = [condition.needed_bytes.0, later.needed_bytes.0];
                let Some(at) =
                    stated.or_else(|| crossing([low, high], needs, cache.capacity_bytes.0))
                else {
                    continue;
                };
                let limit = match stated {
                    Some(_) => format!("up to {name} = {at}"),
                    None if cache.holds => format!("up to {name} ≈ {}", rounded(at)),
                    None => format!("from {name} ≈ {}", rounded(at)),
                };
                let label = format!("{}: {}", cache.name, short_name(condition));
                // Several nests often have the same condition.
                let is_same =
                    |rule: &Rule| rule.label == label && (rule.at / at - 1.0).abs() < 0.001;
                if !rules.iter().any(is_same) {
                    let tip = format!("{}: {condition} {limit}", cache.name);
                    rules.push(Rule { at, label, tip });
                }
            }
        }
    }
    rules.sort_by(|a, b| a.at.total_cmp(&b.at));
    rules
}

/// Conditions of one name pair up in their order.
fn paired<'a>(
    before: &'a [Condition],
    after: &'a [Condition],
) -> impl Iterator<Item = (&'a Condition, &'a Condition)> {
    before.iter().enumerate().filter_map(|(at, condition)| {
        let is_alike = |other: &&Condition| other.to_string() == condition.to_string();
        let earlier = before[..at].iter().filter(is_alike).count();
        Some((condition, after.iter().filter(is_alike).nth(earlier)?))
    })
}

/// The size at which the need equals the capacity. A need is nearly a power of the size.
fn crossing([low, high]: [f64; 2], [first, last]: [f64; 2], capacity: f64) -> Option<f64> {
    let share = (positive(capacity)? / positive(first)?).ln() / (positive(last)? / first).ln();
    let at = low * (high / low).powf(share.clamp(0.0, 1.0));
    at.is_finite().then_some(at)
}

/// To two digits, since it is interpolated.
fn rounded(size: f64) -> f64 {
    let unit = 10_f64.powf((size.log10().floor() - 1.0).max(0.0));
    (size / unit).round() * unit
}
