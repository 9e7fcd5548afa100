//! Tries changes, alone and then together, and keeps those that gain.

use std::collections::BTreeMap;

use kernroof_model::cpu;
use kernroof_results::prediction::Advice;

use super::changes::{Change, Editor, Kind, bears_fast_math};
use super::variant::{Forecast, Reason, Variant};
use super::wording::{self, Gain};

/// Smaller gains are within the errors of the model and of a short timing.
pub(crate) const LEAST_GAIN: f64 = 1.1;

/// Changes come together only after each part has failed alone, and those that alter the arithmetic
/// come after those that do not.
const PROPOSALS: [&[Kind]; 11] = {
    use Kind::{Block, FastMath, Interchange, NoErrno, Optimize, Restrict};
    [
        &[Optimize],
        &[Interchange],
        &[Restrict],
        &[Restrict, Interchange],
        &[NoErrno],
        &[Restrict, NoErrno],
        &[Block],
        &[FastMath],
        &[Restrict, FastMath],
        &[FastMath, Interchange],
        &[Restrict, FastMath, Interchange],
    ]
};

/// The loops with some changes.
#[derive(Clone)]
pub(crate) struct Draft {
    pub variant: Variant,
    /// All since the loops as written.
    changes: Vec<Change>,
}

impl Draft {
    /// Whether sums may round otherwise than as written.
    pub fn reorders(&self) -> bool {
        self.changes.iter().any(Change::reorders)
    }

    /// Whether each value comes from the same operations as written.
    pub fn is_exact(&self) -> bool {
        !self.reorders() && self.changes.iter().all(|change| change.flags().is_empty())
    }
}

/// What a run has shown.
#[derive(Clone, Copy)]
pub(crate) struct Measured {
    pub gain: f64,
    /// From the result as written, relative to an array's largest value.
    pub difference: f64,
}

pub(crate) enum Verdict {
    Accepted(Option<Measured>),
    NoGain,
    /// It gains this much, but the result differs in this way.
    Differs(f64, String),
}

/// It is given the loops before and after a change.
type Judge<'a> = dyn FnMut(&Variant, &Draft) -> Result<Verdict, Reason> + 'a;

pub(crate) struct Advised {
    /// In the order in which to follow it.
    pub advice: Vec<Advice>,
    /// On what would gain, but is not advised.
    pub notes: Vec<String>,
}

pub(crate) fn advise(
    forecast: &Forecast,
    written: &Variant,
    judge: &mut Judge,
) -> Result<Advised, Reason> {
    let start = Draft {
        variant: written.clone(),
        changes: Vec::new(),
    };
    let mut search = Search {
        forecast,
        current: start,
        drafts: BTreeMap::new(),
    };
    let (mut advice, mut notes, mut made) = (Vec::new(), Vec::new(), Vec::new());
    for proposal in PROPOSALS {
        // Further nests may gain from an interchange.
        let is_open = |kind: &Kind| *kind == Kind::Interchange || !made.contains(kind);
        let kinds = Vec::from_iter(proposal.iter().copied().filter(is_open));
        if kinds.is_empty() || search.drafts.contains_key(&kinds) || (forecast.interrupted)() {
            continue;
        }
        let Some(draft) = search.draft(&kinds) else {
            continue;
        };
        let before = &search.current;
        let changes = &draft.changes[before.changes.len()..];
        let gain = |measured: Option<Measured>| Gain {
            predicted: before.variant.prediction.time / draft.variant.prediction.time,
            measured: measured.map(|run| (run.gain, run.difference)),
            is_further: !advice.is_empty(),
            may_overlap: draft.variant.loops.may_overlap(),
        };
        match judge(&before.variant, &draft)? {
            Verdict::Accepted(measured) => {
                advice.push(wording::advice(changes, gain(measured)));
                made.extend(kinds);
                search.current = draft;
                search.drafts.clear();
            }
            Verdict::Differs(gain, how) => notes.push(wording::withheld(changes, gain, &how)),
            Verdict::NoGain => {}
        }
    }
    let is_further = !advice.is_empty();
    let others = forecast.advice(&search.current.variant)?.into_iter();
    advice.extend(
        others
            .filter(|own| is_untried(own, written))
            .map(|own| wording::untried(&own, is_further)),
    );
    notes.truncate(1);
    Ok(Advised { advice, notes })
}

/// Whether it is of a kind that kernroof cannot follow.
fn is_untried(advice: &cpu::Advice, written: &Variant) -> bool {
    match advice.change {
        cpu::Change::Block { .. } | cpu::Change::Division { .. } => false,
        cpu::Change::Chain { is_reduction, .. } => {
            !is_reduction || !bears_fast_math(&written.loops)
        }
        _ => true,
    }
}

struct Search<'a> {
    forecast: &'a Forecast<'a>,
    /// With the changes that have been accepted.
    current: Draft,
    /// With further ones.
    drafts: BTreeMap<Vec<Kind>, Option<Draft>>,
}

impl Search<'_> {
    fn draft(&mut self, kinds: &[Kind]) -> Option<Draft> {
        let Some((&last, before)) = kinds.split_last() else {
            return Some(self.current.clone());
        };
        if let Some(known) = self.drafts.get(kinds) {
            return known.clone();
        }
        let draft = self.draft(before).and_then(|base| {
            let nests = base.changes.iter().filter_map(Change::rewritten);
            let editor = Editor {
                forecast: self.forecast,
                variant: &base.variant,
                replaced: nests.map(|nest| nest.lines.clone()).collect(),
            };
            let (more, variant) = editor.make(last)?;
            let changes = [base.changes, more].concat();
            Some(Draft { variant, changes })
        });
        self.drafts.insert(kinds.into(), draft.clone());
        draft
    }
}
