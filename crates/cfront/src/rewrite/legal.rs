//! Proves that rewritten loops compute what the loops did, from the routines of both.
//!
//! Both must have the same runs of statements, each for the same values of its counters. Then the
//! prover has to find no two passes that touch one place, one of them writing it, in the other
//! order. Arrays are taken not to overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::identity;
use std::ptr;

use kernroof_ir::Binary;
use kernroof_ir::outline::{Condition, Term};

use crate::error::Position;
use crate::limits::{Effort, PROVING};
use crate::prove::{Context, Level, Prover};
use crate::results::inputs;
use crate::routine::{Expression, Loop, Operator, Place, Routine, Statement, Uses, variables};

/// Statements without a loop between them.
pub struct Run<'a> {
    /// Outermost first.
    pub loops: Vec<&'a Loop>,
    pub statements: &'a [Statement],
}

pub fn runs<'a>(body: &'a [Statement], loops: &[&'a Loop]) -> Vec<Run<'a>> {
    let of_chunk = |statements: &'a [Statement]| match statements {
        [Statement::Loop(inner)] => runs(&inner.body, &[loops, &[inner]].concat()),
        [branch @ Statement::Branch { sides, .. }] if branch.has_loop() => {
            sides.iter().flat_map(|side| runs(side, loops)).collect()
        }
        _ => vec![Run {
            loops: loops.to_vec(),
            statements,
        }],
    };
    let chunks = body.chunk_by(|a, b| !a.has_loop() && !b.has_loop());
    chunks.flat_map(of_chunk).collect()
}

/// The variables that some run in `body` takes over from an earlier one.
pub fn handed_on(body: &[Statement]) -> BTreeSet<usize> {
    let all = runs(body, &[]);
    all.iter().flat_map(|run| inputs(run.statements)).collect()
}

/// The variables that may be read after the loop `at`, before they are written. None if it is not here.
pub fn read_after(body: &[Statement], at: Position) -> Option<BTreeSet<usize>> {
    let after = |(number, statement): (usize, &Statement)| {
        let inside = match statement {
            Statement::Loop(own) if own.at == at => BTreeSet::new(),
            Statement::Loop(own) => &read_after(&own.body, at)? | &inputs(&own.body),
            Statement::Branch { sides, .. } => {
                let each = sides.iter().filter_map(|side| read_after(side, at));
                each.reduce(|a, b| &a | &b)?
            }
            Statement::Assign(..) => return None,
        };
        Some(&inside | &inputs(&body[number + 1..]))
    };
    (body.iter().enumerate().filter_map(after)).reduce(|a, b| &a | &b)
}

/// The variables that `body` only adds to.
fn sums(body: &[Statement]) -> BTreeSet<usize> {
    let (all, uses) = (runs(body, &[]), Uses::of(body));
    let sum = |statement: &Statement| {
        let Statement::Assign(Place::Variable(sum), value, _) = statement else {
            return None;
        };
        let is_sum = |part: &Expression| matches!(part, Expression::Read(Place::Variable(own)) if own == sum);
        match value {
            Expression::Operation(Operator::Binary(Binary::Add), _, terms) => {
                terms.iter().any(is_sum).then_some(*sum)
            }
            _ => None,
        }
    };
    let additions = Vec::from_iter(all.iter().flat_map(|run| run.statements).filter_map(sum));
    let has_no_other_use = |sum: &usize| {
        let count = additions.iter().filter(|&other| other == sum).count();
        [&uses.reads, &uses.writes].iter().all(|places| {
            let own = places
                .iter()
                .filter(|place| place.variables().contains(sum));
            own.count() == count
        })
    };
    additions.iter().copied().filter(has_no_other_use).collect()
}

/// What is to be proved.
pub struct Claim<'a> {
    pub old: &'a Routine,
    pub new: &'a Routine,
    /// The outermost loop of `old` that has changed.
    pub nest: &'a Loop,
    /// Whether threads share the passes of the loop that takes its place.
    pub is_shared: bool,
}

/// A run in both routines.
struct Pair<'a> {
    old: Run<'a>,
    new: Run<'a>,
    /// The depth of the changed nest, if it is in that.
    root: Option<usize>,
    /// For each old loop, its new depth.
    depths: Vec<usize>,
}

/// A place in both routines.
struct Touch<'a> {
    old: &'a Place,
    new: &'a Place,
    is_store: bool,
}

impl Claim<'_> {
    /// If it holds: the sums of floats whose terms come in another order.
    pub fn prove(&self) -> Option<BTreeSet<String>> {
        let (old, new) = (runs(&self.old.body, &[]), runs(&self.new.body, &[]));
        (old.len() == new.len()).then_some(())?;
        let pairs = old.into_iter().zip(new);
        let mut pairs = Option::<Vec<_>>::from_iter(pairs.map(|(old, new)| self.pair(old, new)))?;
        self.have_same_places(&pairs).then_some(())?;
        pairs.retain(|pair| pair.root.is_some());

        let (body, effort) = (&self.nest.body, Effort::new(PROVING));
        let mut shared = &handed_on(body) | &read_after(&self.old.body, self.nest.at)?;
        let mut tables = Uses::of(body).places();
        tables.retain(|place| matches!(place, Place::Element(_)));
        shared.extend(variables(&tables));
        let (sums, mut reordered) = (sums(body), BTreeSet::new());
        let numbered = || pairs.iter().enumerate();
        for ((one, first), (other, second)) in
            numbered().flat_map(|a| numbered().map(move |b| (a, b)))
        {
            let context = self.overtaking([first, second], one.cmp(&other));
            let (arrays, effort) = (&self.new.arrays[..], &effort);
            let prover = Prover {
                context: &context,
                arrays,
                effort,
            };
            for (variable, meeting) in meetings([first, second], &shared, &prover) {
                let mut context = context.clone();
                context.guards.push(meeting);
                let context = &context;
                if (Prover { context, ..prover }).range(&0.into()).is_some() {
                    let sum = &self.old.variables[variable.filter(|own| sums.contains(own))?];
                    reordered.extend(sum.ty.is_float().then(|| sum.name.clone()));
                }
            }
        }
        Some(reordered)
    }

    /// If both are run for the same values of their counters.
    fn pair<'a>(&self, old: Run<'a>, new: Run<'a>) -> Option<Pair<'a>> {
        let root = old.loops.iter().position(|own| own.at == self.nest.at);
        let depth = |(depth, own): (usize, &&Loop)| match root {
            Some(root) if depth >= root => {
                (root..new.loops.len()).find(|&other| new.loops[other].counter == own.counter)
            }
            _ => Some(depth).filter(|&depth| depth < new.loops.len()),
        };
        let depths = Option::<Vec<_>>::from_iter(old.loops.iter().enumerate().map(depth))?;
        let pair = Pair {
            old,
            new,
            root,
            depths,
        };
        let (mut added, mut taken) = (pair.new.loops.len(), BTreeSet::new());
        for (old, &depth) in pair.old.loops.iter().zip(&pair.depths) {
            let new = pair.new.loops[depth];
            let is_same = [pair.moved(&old.first), pair.moved(&old.last)]
                == [new.first.clone(), new.last.clone()];
            let is_cut =
                || root.is_some_and(|root| is_cut_of(old, pair.new.loops[root], root, new));
            added = added.checked_sub(if is_same { 1 } else { 2 })?;
            (taken.insert(depth) && old.step == new.step && (is_same || is_cut())).then_some(())?;
        }
        (added == 0).then_some(pair)
    }

    /// Whether each run has the subscripts that it had, and each name still means one variable.
    fn have_same_places(&self, pairs: &[Pair]) -> bool {
        let (mut forth, mut back) = (BTreeMap::new(), BTreeMap::new());
        pairs.iter().all(|pair| {
            let [old, new] = [&pair.old, &pair.new].map(|run| Uses::of(run.statements));
            let is_same = |Touch { old, new, .. }| match (old, new) {
                (Place::Memory(old), Place::Memory(new)) => {
                    self.old.public(old.array) == self.new.public(new.array)
                }
                (Place::Memory(_), _) | (_, Place::Memory(_)) => false,
                _ => old.variables().zip(new.variables()).all(|(old, new)| {
                    *forth.entry(old).or_insert(new) == new
                        && *back.entry(new).or_insert(old) == old
                }),
            };
            let terms = old.terms.iter().map(|term| pair.moved(term));
            (old.reads.len(), old.writes.len()) == (new.reads.len(), new.writes.len())
                && terms.eq(new.terms.into_iter().cloned())
                && pair.touches().into_iter().all(is_same)
        })
    }

    /// A pass of each run, of which the first came earlier and no longer surely does. Their counters
    /// follow each other. `in_text` compares the places of the two runs.
    fn overtaking(&self, [first, second]: [&Pair; 2], in_text: std::cmp::Ordering) -> Context {
        let (mut context, shift) = (Context::default(), first.new.loops.len());
        for (pair, by) in [(first, 0), (second, shift)] {
            for own in &pair.new.loops {
                let [first, last] = [&own.first, &own.last].map(|end| shifted(end, by));
                let prover = Prover {
                    context: &context,
                    arrays: &self.new.arrays,
                    effort: &Effort::new(0),
                };
                let (span, step) = (
                    prover.interval(&first).hull(prover.interval(&last)),
                    own.step,
                );
                context.levels.push(Level {
                    first,
                    last,
                    step,
                    span,
                });
            }
        }
        // For each loop around both: how far the second pass is ahead.
        let ahead = |[one, other]: [usize; 2]| {
            let gap = Term::counter(shift + other).plus(-1, &Term::counter(one));
            let gap = gap.and_then(|gap| gap.times(first.new.loops[one].step.signum()));
            gap.unwrap_or_default()
        };
        let old = (0..common(&first.old, &second.old))
            .map(|depth| ahead([first.depths[depth], second.depths[depth]]));
        let new =
            Vec::from_iter((0..common(&first.new, &second.new)).map(|depth| ahead([depth; 2])));
        let behind = new.iter().filter_map(|gap| gap.times(-1));
        let mut overtakes = vec![precedes(behind.collect(), in_text.is_gt())];
        if let Some(root) = first
            .root
            .filter(|&root| self.is_shared && root < new.len())
        {
            let around = new[..root]
                .iter()
                .map(|gap| Condition::equal(gap, &0.into()));
            let later = Condition::exceeds(&new[root], &0.into(), 1);
            overtakes.push(Condition::all(around.chain([later])));
        }
        context.guards = vec![
            precedes(old.collect(), in_text.is_lt()),
            Condition::any(overtakes),
        ];
        context
    }
}

impl<'a> Pair<'a> {
    /// An old term with the new depths.
    fn moved(&self, term: &Term) -> Term {
        let mut moved = term.clone();
        moved.renumber(&|depth| self.depths[depth], &identity);
        moved
    }

    fn touches(&self) -> Vec<Touch<'a>> {
        let [old, new] = [&self.old, &self.new].map(|run| Uses::of(run.statements));
        let touch = |is_store| move |(old, new)| Touch { old, new, is_store };
        let reads = old.reads.into_iter().zip(new.reads).map(touch(false));
        let writes = old.writes.into_iter().zip(new.writes).map(touch(true));
        reads.chain(writes).collect()
    }
}

/// When two runs touch one place and one of them writes it, with the variable if it is one. Only the
/// `shared` ones of those count.
fn meetings(
    [first, second]: [&Pair; 2],
    shared: &BTreeSet<usize>,
    prover: &Prover,
) -> BTreeSet<(Option<usize>, Condition)> {
    let (mut all, others) = (BTreeSet::new(), second.touches());
    let home = |array: usize| prover.arrays[array].home.unwrap_or(array);
    for one in first.touches() {
        for other in others.iter().filter(|other| one.is_store || other.is_store) {
            if let (Place::Memory(a), Place::Memory(b)) = (one.new, other.new)
                && home(a.array) == home(b.array)
            {
                // An array of indices may hold anything.
                let axes = a.subscripts.iter().zip(&b.subscripts);
                let known = axes.filter(|(a, b)| a.loads().is_empty() && b.loads().is_empty());
                let gaps = known.filter_map(|(a, b)| shifted(b, first.new.loops.len()).plus(-1, a));
                all.insert((None, Condition::all(gaps.map(|gap| is_zero(&gap, prover)))));
            }
            let both = (one.old.variables()).filter(|own| other.old.variables().contains(own));
            all.extend(
                (both.filter(|own| shared.contains(own))).map(|own| (Some(own), true.into())),
            );
        }
    }
    all
}

/// `n * rows + rest` is zero only if both are, where the rest stays below `n`. The prover would miss that.
fn is_zero(gap: &Term, prover: &Prover) -> Condition {
    let split = |stride: i64| {
        let mut rows = gap.clone();
        rows.parts.retain(|(_, factor)| factor % stride == 0);
        rows.constant = gap
            .constant
            .checked_add(stride / 2)?
            .div_euclid(stride)
            .checked_mul(stride)?;
        let rest = gap.plus(-1, &rows).filter(|rest| !rest.parts.is_empty())?;
        let range = prover.interval(&rest);
        let is_small = -i128::from(stride) < range.low && range.high < i128::from(stride);
        is_small.then(|| Condition::all([is_zero(&rows, prover), is_zero(&rest, prover)]))
    };
    let mut strides = gap.parts.iter().map(|(_, factor)| factor.abs());
    (strides.find_map(split)).unwrap_or_else(|| Condition::equal(gap, &0.into()))
}

fn shifted(term: &Term, by: usize) -> Term {
    let mut shifted = term.clone();
    shifted.renumber(&|depth| depth + by, &identity);
    shifted
}

/// The number of loops around both.
fn common(a: &Run, b: &Run) -> usize {
    let both = a.loops.iter().zip(&b.loops);
    both.take_while(|(a, b)| ptr::eq(**a, **b)).count()
}

/// When the first of `gaps` that is not zero is positive. If all are zero, the text decides.
fn precedes(gaps: Vec<Term>, does_in_text: bool) -> Condition {
    let is_level = |gap: &Term| Condition::equal(gap, &0.into());
    let decides = |depth: usize| {
        let last = (gaps.get(depth)).map_or(does_in_text.into(), |gap| {
            Condition::exceeds(gap, &0.into(), 1)
        });
        Condition::all(gaps[..depth].iter().map(is_level).chain([last]))
    };
    Condition::any((0..=gaps.len()).map(decides))
}

/// Whether the passes of `block`, for those of `blocks` at `depth`, are the passes of `whole`.
fn is_cut_of(whole: &Loop, blocks: &Loop, depth: usize, block: &Loop) -> bool {
    let ends = [&whole.first, &whole.last, &blocks.first].map(Term::as_constant);
    let ([Some(mut next), Some(last), Some(start)], Some(count), 1) =
        (ends, blocks.passes(), whole.step)
    else {
        return false;
    };
    (0..count).all(|pass| {
        let value = (start + pass * blocks.step).into();
        let end = |end: &Term| end.with_counter(depth, &value)?.as_constant();
        let follows = end(&block.first) == Some(next);
        next = end(&block.last).map_or(i64::MIN, |last| last + 1);
        follows
    }) && next == last + 1
}
