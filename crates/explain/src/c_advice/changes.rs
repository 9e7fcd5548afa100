//! The changes that kernroof can make, each where the loops give a reason for it.

use std::ops::RangeInclusive;

use kernroof_cfront::{Loops, Reliance, Rewritten};
use kernroof_ir::outline::{Block, Node};
use kernroof_model::cpu::{self, Interchange};

use super::variant::{Forecast, Variant};

/// A loop with less of the predicted time is left alone.
const LEAST_SHARE: f64 = 0.03;
/// An interchange has to save this much of its loop's time.
const LEAST_SAVING: f64 = 0.15;
/// So many loops are looked at, so that a long function stays quick.
const MOST_LOOPS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Optimize,
    Interchange,
    Restrict,
    NoErrno,
    FastMath,
    Block,
}

/// A change that has been made.
#[derive(Clone)]
pub(crate) enum Change {
    /// Those of `-O3 -march=native` that are missing.
    Optimize(Vec<String>),
    Interchange(Interchange, Rewritten),
    /// Of these parameters.
    Restrict(Vec<String>),
    NoErrno,
    /// For the sum into this variable, or else for a division.
    FastMath(Option<String>),
    Block(cpu::Change, Rewritten),
}

impl Change {
    pub fn rewritten(&self) -> Option<&Rewritten> {
        match self {
            Self::Interchange(_, nest) | Self::Block(_, nest) => Some(nest),
            _ => None,
        }
    }

    /// Those that it adds.
    pub fn flags(&self) -> Vec<String> {
        match self {
            Self::Optimize(flags) => flags.clone(),
            Self::NoErrno => vec!["-fno-math-errno".into()],
            Self::FastMath(_) => vec!["-ffast-math".into()],
            _ => Vec::new(),
        }
    }

    /// Whether it lets sums round differently.
    pub fn reorders(&self) -> bool {
        let has_sums = |nest: &Rewritten| !nest.reordered_sums.is_empty();
        matches!(self, Self::FastMath(_)) || self.rewritten().is_some_and(has_sums)
    }
}

/// Whether `-ffast-math` changes no more than how the file's results round.
pub(super) fn bears_fast_math(loops: &Loops) -> bool {
    loops.reliance() == Reliance::default()
}

/// Makes changes to one variant.
pub(super) struct Editor<'a> {
    pub forecast: &'a Forecast<'a>,
    pub variant: &'a Variant,
    /// The lines that earlier advice has replaced.
    pub replaced: Vec<RangeInclusive<usize>>,
}

impl Editor<'_> {
    /// None if there is no reason for it, or no way.
    pub fn make(self, kind: Kind) -> Option<(Vec<Change>, Variant)> {
        let Variant { loops, build, .. } = self.variant;
        let hot = self.hot_blocks();
        let (change, loops) = match kind {
            Kind::Interchange => return self.interchanges(),
            Kind::Block => self.block()?,
            Kind::Restrict => {
                let (loops, names) = loops.restricted()?;
                (Change::Restrict(names), loops)
            }
            Kind::Optimize => {
                let missing = build.missing_flags(self.forecast.machine);
                missing.first()?;
                (Change::Optimize(missing), loops.clone())
            }
            Kind::NoErrno => {
                let has_root = |block: &&Block| block.mean(|counts| counts.square_roots) > 0.0;
                let is_idle = build.sets_errno() && !loops.reliance().on_errno;
                (is_idle && hot.iter().any(has_root)).then_some(())?;
                (Change::NoErrno, loops.clone())
            }
            Kind::FastMath => {
                let chains = hot.iter().filter_map(|block| block.chain.as_ref());
                let sum = chains.into_iter().find(|chain| chain.is_reduction);
                let divides = |block: &&Block| block.mean(|counts| counts.divisions) > 0.0;
                let has_reason = sum.is_some() || hot.iter().any(divides);
                (has_reason && !build.is_fast_math() && bears_fast_math(loops)).then_some(())?;
                let through = sum.map(|chain| chain.through.clone());
                (Change::FastMath(through), loops.clone())
            }
        };
        let build = build.with(change.flags());
        let variant = self.forecast.variant(loops, build, Some(self.variant));
        Some((vec![change], variant.ok()?))
    }

    /// The innermost loops that matter, with their shares of the time, the slowest first.
    fn hot_loops(&self) -> Vec<(usize, f64)> {
        let shares = self.variant.shares(self.forecast.options.cores);
        let mut all = Vec::from_iter(shares.into_iter().enumerate());
        all.retain(|&(_, share)| share >= LEAST_SHARE);
        all.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        all.truncate(MOST_LOOPS);
        all
    }

    /// The bodies of those.
    fn hot_blocks(&self) -> Vec<&Block> {
        fn innermost(body: &[Node]) -> Vec<&[Node]> {
            let mut all = Vec::new();
            for node in body {
                if let Node::Loop(repeat) = node {
                    let inside = innermost(&repeat.body);
                    all.extend(inside.is_empty().then_some(&repeat.body[..]));
                    all.extend(inside);
                }
            }
            all
        }
        let bodies = innermost(&self.variant.outline.body);
        let nodes = self.hot_loops().into_iter().flat_map(|(at, _)| bodies[at]);
        Vec::from_iter(nodes.filter_map(|node| match node {
            Node::Block(block) => Some(block),
            Node::Loop(_) => None,
        }))
    }

    /// The user is shown each nest once.
    fn is_untouched(&self, lines: &RangeInclusive<usize>) -> bool {
        let is_apart = |other: &RangeInclusive<usize>| {
            other.end() < lines.start() || lines.end() < other.start()
        };
        self.replaced.iter().all(is_apart)
    }

    /// For each loop that matters, the order that the model likes best.
    fn interchanges(mut self) -> Option<(Vec<Change>, Variant)> {
        let (start, forecast) = (self.variant, self.forecast);
        let (mut current, mut changes) = (start.clone(), Vec::new());
        for (stage, share) in self.hot_loops() {
            let attempt = |order: Interchange| {
                self.is_untouched(&(order.line..=order.line))
                    .then_some(())?;
                let nest = (current.loops).interchanged(order.line, &order.outer, &order.counters);
                let nest = nest.filter(|nest| self.is_untouched(&nest.lines))?;
                let variant = forecast.variant(nest.loops.clone(), current.build.clone(), None);
                Some((order, nest, variant.ok()?))
            };
            let orders = cpu::interchanges(start.loops.outline(), stage, forecast.machine.line);
            let time = |variant: &Variant| variant.prediction.time.0;
            let all = orders.into_iter().filter_map(attempt);
            let best = all.min_by(|(.., a), (.., b)| time(a).total_cmp(&time(b)));
            let enough = time(&current) - LEAST_SAVING * share * time(start);
            if let Some((order, nest, variant)) = best.filter(|(.., best)| time(best) < enough) {
                self.replaced.push(nest.lines.clone());
                changes.push(Change::Interchange(order, nest));
                current = variant;
            }
        }
        changes.sort_by_key(|change| change.rewritten().map(|nest| *nest.lines.start()));
        (!changes.is_empty()).then_some((changes, current))
    }

    fn block(&self) -> Option<(Change, Loops)> {
        let advice = self.forecast.advice(self.variant).ok()?;
        advice.into_iter().find_map(|cpu::Advice { change, .. }| {
            let cpu::Change::Block {
                line,
                counters: [outer, inner],
                size,
                ..
            } = &change
            else {
                return None;
            };
            let nest = self.variant.loops.blocked((*line)?, outer, inner, *size);
            let nest = nest.filter(|nest| self.is_untouched(&nest.lines))?;
            let loops = nest.loops.clone();
            Some((Change::Block(change, nest), loops))
        })
    }
}
