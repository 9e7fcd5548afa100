//! Changes in words, and as the code and the flags that the user needs.

use kernroof_model::cpu;
use kernroof_results::prediction::{Advice, Edit};

use super::changes::Change;

pub(super) struct Gain {
    pub predicted: f64,
    /// With the relative difference of the results.
    pub measured: Option<(f64, f64)>,
    /// Whether it comes on top of other advice.
    pub is_further: bool,
    /// Whether C lets the arrays overlap.
    pub may_overlap: bool,
}

pub(super) fn advice(changes: &[Change], gain: Gain) -> Advice {
    let nests = || changes.iter().filter_map(Change::rewritten);
    let edits = Vec::from_iter(nests().filter_map(|nest| {
        Some(Edit {
            first_line: *nest.lines.start(),
            last_line: *nest.lines.end(),
            code: nest.code.clone()?,
        })
    }));
    let mut text = opened(&actions(changes), gain.is_further);
    let needs_apart = gain.may_overlap && nests().next().is_some();
    text.extend(needs_apart.then_some(", if the arrays never overlap"));
    text += &match gain.measured {
        Some((measured, difference)) => {
            let within = (difference > 0.0).then(|| format!(" to {difference:.0e}"));
            let (predicted, within) = (gain.predicted, within.unwrap_or_default());
            format!(
                "; measured {measured:.2}× faster (predicted {predicted:.2}×), same result{within}."
            )
        }
        None => format!("; predicted {:.2}× faster.", gain.predicted),
    };
    let sums = Vec::from_iter(nests().flat_map(|nest| nest.reordered_sums.iter().cloned()));
    if !sums.is_empty() {
        text += &format!(" The terms of {} come in another order.", listed(&sums));
    }
    if changes.iter().any(|own| matches!(own, Change::FastMath(_))) {
        text += " That flag holds for the whole file, whose data must have no NaN or infinity.";
    }
    for nest in nests().filter(|nest| nest.code.is_none()) {
        let (first, last) = (nest.lines.start(), nest.lines.end());
        text += &format!(
            " No new text is shown for lines {first} to {last}, as it would lose a directive, a pragma \
             or a macro there; a copy without those gets one."
        );
    }
    for edit in &edits {
        let Edit {
            first_line,
            last_line,
            code,
        } = edit;
        text += &format!("\n// In place of the nest on lines {first_line} to {last_line}:\n{code}");
    }
    let restricted = changes.iter().flat_map(|change| match change {
        Change::Restrict(names) => names.clone(),
        _ => Vec::new(),
    });
    let last = changes.last();
    Advice {
        kind: last.map_or("", kind).into(),
        gain: gain.predicted,
        size: last.and_then(|change| match change {
            Change::Block(block, _) => block.size(),
            _ => None,
        }),
        text,
        measured_gain: gain.measured.map(|(measured, _)| measured),
        edits,
        restrict: restricted.collect(),
        flags: changes.iter().flat_map(Change::flags).collect(),
    }
}

pub(super) fn withheld(changes: &[Change], gain: f64, how: &str) -> String {
    let actions = actions(changes);
    format!("It is {gain:.2}× faster to {actions}, but that is not advised: {how}.")
}

/// For a change that kernroof has not made.
pub(crate) fn untried(advice: &cpu::Advice, is_further: bool) -> Advice {
    Advice {
        kind: advice.change.kind().into(),
        gain: advice.gain,
        size: advice.change.size(),
        text: opened(&lowered(&advice.to_string()), is_further),
        ..Advice::default()
    }
}

fn lowered(sentence: &str) -> String {
    sentence[..1].to_lowercase() + &sentence[1..]
}

fn opened(sentence: &str, is_further: bool) -> String {
    let (first, rest) = sentence.split_at(1);
    if is_further {
        format!("After that, {sentence}")
    } else {
        first.to_uppercase() + rest
    }
}

fn kind(change: &Change) -> &'static str {
    match change {
        Change::Optimize(_) | Change::NoErrno => "flags",
        Change::Interchange(..) => "interchange",
        Change::Restrict(_) => "restrict",
        Change::FastMath(Some(_)) => "chain",
        Change::FastMath(None) => "division",
        Change::Block(..) => "block",
    }
}

fn actions(changes: &[Change]) -> String {
    let are_interchanges = |a: &Change, b: &Change| [a, b].map(kind) == ["interchange"; 2];
    Vec::from_iter(changes.chunk_by(are_interchanges).map(action)).join(", and ")
}

/// For one change, or for several interchanges.
fn action(alike: &[Change]) -> String {
    let flags = alike[0].flags().join(" ");
    match &alike[0] {
        Change::Optimize(_) => format!("compile with {flags}"),
        Change::NoErrno => format!("compile with {flags}, so that a root needs no test"),
        Change::FastMath(Some(sum)) => {
            format!(
                "compile with {flags}, so that the compiler may reorder the chain through {sum}"
            )
        }
        Change::FastMath(None) => {
            format!("compile with {flags}, so that the compiler may multiply by reciprocals")
        }
        Change::Restrict(names) => {
            let (all, first) = (listed(names), &names[0]);
            format!(
                "declare {all} restrict (*restrict {first} or {first}[restrict …]) if no array that is \
                 written overlaps another"
            )
        }
        Change::Block(block, _) => lowered(&block.to_string()),
        Change::Interchange(..) => {
            let orders = Vec::from_iter(alike.iter().filter_map(|change| match change {
                Change::Interchange(order, _) => Some(order),
                _ => None,
            }));
            let pair = |order: &&cpu::Interchange| {
                let counters = [&order.counters[..], std::slice::from_ref(&order.inner)].concat();
                format!("{} at line {}", listed(&counters), order.line)
            };
            let why = if orders.iter().all(|order| order.follows_rows) {
                "runs along rows"
            } else {
                "does not wait for its last pass"
            };
            let pairs = Vec::from_iter(orders.iter().map(pair)).join(", ");
            format!("interchange loops {pairs}, so that the innermost {why}")
        }
    }
}

fn listed(names: &[String]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}
