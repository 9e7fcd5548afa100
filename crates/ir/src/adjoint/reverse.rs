//! Goes back through one cell's body, from the adjoints of what it stores to the shares of what it loads.
//!
//! A share is kept as a sum of terms, each with a weight that all cells have alike. So the neighbours of a
//! linear rule differ only in their weights, and one array serves them all.

use super::lists::addition;
use super::partials::{self, partial};
use super::zeros::{is_sign, is_tame};
use super::{AdjointError, Phase, Step};
use crate::{
    Access, ArrayId, Binary, Body, Builder, Comparison, Constant, Op, Reduction, Site, Type, Unary,
    ValueId,
};

/// `weight * factor`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Term {
    pub weight: ValueId,
    pub factor: ValueId,
}

/// The adjoint of a value.
#[derive(Clone, Default)]
struct Share {
    terms: Vec<Term>,
    /// Whether a selection may have left the value out. Its derivative then need not be a number.
    is_masked: bool,
}

/// What is asked of one body.
pub(super) struct Task<'a> {
    pub step: &'a Step,
    pub phase: &'a Phase,
    /// By value: whether it has a derivative.
    pub varied: &'a [bool],
    /// By array of the forward step.
    pub adjoints: &'a [Option<ArrayId>],
    /// Those whose adjoints are not cleared.
    pub records: &'a [ArrayId],
    /// Whether cells may depend on each other. The adjoints of what they write are then changed in turn.
    pub is_sequential: bool,
}

/// As much of the way back as one cell can go alone.
pub(super) struct Reversed {
    pub builder: Builder,
    /// By forward value: whether the builder's body uses it.
    pub is_needed: Vec<bool>,
    /// The elements of adjoints that have been handed on, and are yet to be cleared.
    pub spent: Vec<Access>,
    /// What is yet to be added for each forward load.
    pub owed: Vec<(Access, Vec<Term>)>,
}

struct Reverse<'a> {
    task: &'a Task<'a>,
    builder: Builder,
    /// The builder's value for each forward one.
    primals: Vec<ValueId>,
    is_needed: Vec<bool>,
    shares: Vec<Share>,
    /// By the builder's value: whether all cells have the same.
    is_uniform: Vec<bool>,
    /// The sums whose operand of that number has its share already.
    additions: Vec<(ValueId, usize)>,
    spent: Vec<Access>,
    owed: Vec<(Access, Vec<Term>)>,
}

/// The `builder` has the `primals`, by forward value.
pub(super) fn go_through(
    task: &Task,
    builder: Builder,
    primals: Vec<ValueId>,
) -> Result<Reversed, AdjointError> {
    let body = &task.phase.nest.body;
    let mut reverse = Reverse {
        task,
        builder,
        primals,
        is_needed: vec![false; body.len()],
        shares: vec![Share::default(); body.len()],
        is_uniform: Vec::new(),
        additions: Vec::new(),
        spent: Vec::new(),
        owed: Vec::new(),
    };
    for (value, instruction) in body.iter().rev() {
        let share = std::mem::take(&mut reverse.shares[value.0]);
        if instruction.op.is_effect() {
            reverse.effect(&instruction.op)?;
        } else if !share.terms.is_empty() {
            reverse.operation(value, share);
        }
    }
    let Reverse {
        builder,
        is_needed,
        spent,
        mut owed,
        ..
    } = reverse;
    owed.reverse();
    Ok(Reversed {
        builder,
        is_needed,
        spent,
        owed,
    })
}

impl<'a> Reverse<'a> {
    fn body(&self) -> &'a Body {
        &self.task.phase.nest.body
    }

    fn effect(&mut self, op: &Op) -> Result<(), AdjointError> {
        let Some((target, adjoint)) =
            (op.target()).and_then(|own| Some((own, self.task.adjoints[own.0]?)))
        else {
            return Ok(());
        };
        let ty = self.task.step.element(adjoint);
        let (kind, value, read) = match *op {
            Op::Reduce(kind, _, term) => (Some(kind), term, Op::Load(Access::whole(adjoint))),
            Op::Store(ref access, value) => match self.body()[value].op {
                Op::Combine(kind, _, term) => (Some(kind), term, Op::Load(access.of(adjoint))),
                _ => (None, value, Op::Load(access.of(adjoint))),
            },
            Op::Scatter(ref site, value) => (None, value, Op::Gather(self.site(site, adjoint))),
            _ => return Ok(()),
        };
        if let Some(kind) = kind.filter(|&kind| kind != Reduction::Sum) {
            return Err(AdjointError::Reduction {
                kernel: self.task.phase.name.clone(),
                result: self.task.step.name_of(target),
                kind: kind.name(),
            });
        }
        let seed = self.builder.add(read.clone(), ty);
        let share = self.share_of(seed, false);
        self.give(value, share);
        let addition = addition(self.body(), op);
        self.additions.extend(addition);
        match read {
            _ if kind.is_some() || addition.is_some() || self.task.records.contains(&target) => {}
            Op::Load(access) if !self.task.is_sequential => self.spent.push(access),
            _ => {
                let zero = self.builder.integer(ty, 0);
                self.write(read, zero);
            }
        }
        Ok(())
    }

    /// Stores to the element that `read` has.
    fn write(&mut self, read: Op, value: ValueId) {
        let ty = self.builder.get(value).ty;
        match read {
            Op::Load(access) => self.builder.add(Op::Store(access, value), ty),
            Op::Gather(site) => self.builder.add(Op::Scatter(site, value), ty),
            _ => value,
        };
    }

    fn operation(&mut self, value: ValueId, share: Share) {
        let instruction = &self.body()[value];
        if matches!(instruction.op, Op::Load(_) | Op::Gather(_)) {
            return self.read(&instruction.op, share);
        }
        let (ty, share) = (instruction.ty.computed(), self.with_one_term(share));
        for (number, &operand) in instruction.op.operands().iter().enumerate() {
            if self.task.varied[operand.0]
                && !self.additions.contains(&(value, number))
                && let Some(own) = self.through(value, number, share.clone(), ty)
            {
                self.give(operand, own);
            }
        }
    }

    fn read(&mut self, op: &Op, share: Share) {
        let Some((array, adjoint)) =
            (op.array()).and_then(|own| Some((own, self.task.adjoints[own.0]?)))
        else {
            return;
        };
        let read = match op {
            Op::Load(access) if self.task.is_sequential && self.body().writes(array) => {
                Op::Load(access.of(adjoint))
            }
            Op::Load(access) => return self.owed.push((access.clone(), share.terms)),
            Op::Gather(site) => Op::Gather(self.site(site, adjoint)),
            _ => return,
        };
        let old = (self.builder).add(read.clone(), self.task.step.element(adjoint));
        let new = add_terms(&mut self.builder, Some(old), share.terms);
        self.write(read, new);
    }

    /// What the operand of this `number` gets of the `share` of `value`.
    fn through(&mut self, value: ValueId, number: usize, share: Share, ty: Type) -> Option<Share> {
        let op = &self.body()[value].op;
        let factor = match (op, number) {
            (Op::Unary(Unary::Negate, _), _) | (Op::Binary(Binary::Subtract, ..), 1) => {
                self.builder.integer(ty, -1)
            }
            (Op::Binary(Binary::Add | Binary::Subtract, ..), _) | (Op::MultiplyAdd(..), 2) => {
                return Some(share);
            }
            (&Op::Binary(Binary::Multiply, a, b) | &Op::MultiplyAdd(a, b, _), _) => {
                return Some(self.times(share, [b, a][number], ty));
            }
            (&Op::Binary(Binary::Divide, _, divisor), _) => {
                let divisor = self.primal(divisor);
                let share = self.scaled(share, Binary::Divide, divisor);
                if number == 0 {
                    return Some(share);
                }
                let quotient = self.primal(value);
                let factor = self.builder.unary(Unary::Negate, quotient);
                return Some(self.scaled(share, Binary::Multiply, factor));
            }
            (&Op::Unary(Unary::Abs, a), _) => {
                let a = self.primal(a);
                self.builder.sign(a)
            }
            (&Op::Unary(Unary::Sqrt, square), _) => {
                let root = self.primal(value);
                let twice = self.builder.binary(Binary::Add, root, root);
                let is_masked = share.is_masked || is_tame(self.body(), value, square);
                let masked = Share {
                    is_masked,
                    terms: share.terms,
                };
                let terms = self.scaled(masked, Binary::Divide, twice).terms;
                return Some(Share { terms, ..share });
            }
            (Op::Select(..), _) if is_sign(self.body(), value) => return None,
            (&Op::Select(condition, ..), _) => {
                let (condition, total) = (self.primal(condition), self.total(share));
                let zero = self.builder.integer(ty, 0);
                let [a, b] = if number == 1 {
                    [total, zero]
                } else {
                    [zero, total]
                };
                let chosen = self.builder.select(condition, a, b);
                return Some(self.share_of(chosen, true));
            }
            (&Op::Convert(a), _) if self.body()[a].ty.computed() != ty => {
                let (is_masked, total) = (share.is_masked, self.total(share));
                let converted = self.builder.convert(total, self.body()[a].ty.computed());
                return Some(self.share_of(converted, is_masked));
            }
            (Op::Convert(_), _) => return Some(share),
            (&Op::Call(math, _), _) => partial(&mut Call(self, value), math, number, ty),
            // Rounding to whole numbers is flat wherever it has a derivative.
            _ => return None,
        };
        Some(self.scaled(share, Binary::Multiply, factor))
    }

    /// Multiplies it by a forward `value`, whose numbers and sign go to the weights.
    fn times(&mut self, share: Share, value: ValueId, ty: Type) -> Share {
        let is_number = |own: ValueId| matches!(self.body()[own].op, Op::Constant(_));
        let (by, rest) = match self.body()[value].op {
            Op::Unary(Unary::Negate, rest) => (self.builder.integer(ty, -1), Some(rest)),
            Op::Binary(Binary::Multiply, a, b) if is_number(a) => (self.primal(a), Some(b)),
            Op::Binary(Binary::Multiply, a, b) if is_number(b) => (self.primal(b), Some(a)),
            _ => (self.primal(value), None),
        };
        let share = self.scaled(share, Binary::Multiply, by);
        match rest {
            Some(rest) => self.times(share, rest, ty),
            None => share,
        }
    }

    /// Multiplies or divides it.
    fn scaled(&mut self, mut share: Share, op: Binary, by: ValueId) -> Share {
        let is_number = self.builder.as_constant(by).is_some();
        if self.is_uniform(by) && (is_number || !share.is_masked) {
            for Term { weight, .. } in &mut share.terms {
                *weight = match op {
                    Binary::Multiply if is_one(&self.builder, *weight) => by,
                    _ => self.builder.binary(op, *weight, by),
                };
            }
            return share;
        }
        let Term { weight, factor } = share.terms[0];
        let mut scaled = self.builder.binary(op, factor, by);
        if share.is_masked {
            let zero = self.builder.integer(self.builder.get(by).ty, 0);
            let is_left_out = self.builder.compare(Comparison::Equal, factor, zero);
            scaled = self.builder.select(is_left_out, zero, scaled);
        }
        share.terms = vec![Term {
            weight,
            factor: scaled,
        }];
        share
    }

    fn give(&mut self, value: ValueId, given: Share) {
        if !self.task.varied[value.0] {
            return;
        }
        let own = &mut self.shares[value.0];
        own.is_masked |= given.is_masked;
        for term in given.terms {
            match own.terms.iter_mut().find(|own| own.factor == term.factor) {
                Some(own) => own.weight = self.builder.binary(Binary::Add, own.weight, term.weight),
                None => own.terms.push(term),
            }
        }
    }

    fn with_one_term(&mut self, share: Share) -> Share {
        if share.terms.len() == 1 {
            return share;
        }
        let (is_masked, total) = (share.is_masked, self.total(share));
        self.share_of(total, is_masked)
    }

    fn total(&mut self, share: Share) -> ValueId {
        add_terms(&mut self.builder, None, share.terms)
    }

    fn share_of(&mut self, factor: ValueId, is_masked: bool) -> Share {
        let weight = self.builder.integer(self.builder.get(factor).ty, 1);
        let terms = vec![Term { weight, factor }];
        Share { terms, is_masked }
    }

    fn primal(&mut self, value: ValueId) -> ValueId {
        self.is_needed[value.0] = true;
        self.primals[value.0]
    }

    fn site(&mut self, site: &Site, array: ArrayId) -> Site {
        let subscripts = Vec::from_iter(site.subscripts.iter().map(|&own| self.primal(own)));
        Site { array, subscripts }
    }

    fn is_uniform(&mut self, value: ValueId) -> bool {
        for next in self.is_uniform.len()..=value.0 {
            let instruction = self.builder.get(ValueId(next));
            self.is_uniform.push(match &instruction.op {
                Op::Load(access) => {
                    (access.subscripts.iter()).all(|own| own.counters().count() == 0)
                }
                Op::Variable(_) | Op::Gather(_) | Op::Lookup(..) => !instruction.varies,
                op => op.operands().iter().all(|own| self.is_uniform[own.0]),
            });
        }
        self.is_uniform[value.0]
    }
}

/// A forward call of a maths function.
struct Call<'a, 'b>(&'b mut Reverse<'a>, ValueId);

impl partials::Call for Call<'_, '_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.0.builder
    }

    fn operand(&mut self, number: usize) -> ValueId {
        self.0.primal(self.0.body()[self.1].op.operands()[number])
    }

    fn result(&mut self) -> ValueId {
        self.0.primal(self.1)
    }
}

/// Their sum, after that `start`. There is at least one of either.
pub(super) fn add_terms(
    builder: &mut Builder,
    start: Option<ValueId>,
    terms: impl IntoIterator<Item = Term>,
) -> ValueId {
    let sum = terms
        .into_iter()
        .fold(start, |sum, Term { weight, factor }| {
            Some(match (sum, is_one(builder, weight)) {
                (None, true) => factor,
                (None, false) => builder.binary(Binary::Multiply, weight, factor),
                (Some(sum), true) => builder.binary(Binary::Add, sum, factor),
                (Some(sum), false) => {
                    builder.add(Op::MultiplyAdd(weight, factor, sum), builder.get(sum).ty)
                }
            })
        });
    sum.expect("a share has a term")
}

fn is_one(builder: &Builder, value: ValueId) -> bool {
    builder.as_constant(value) == Some(Constant::from_integer(builder.get(value).ty, 1))
}

/// The values of `builder` that `value` is computed from, in their order and with itself.
pub(super) fn cone(builder: &Builder, value: ValueId) -> Vec<ValueId> {
    let (mut reached, mut pending) = (std::collections::BTreeSet::new(), vec![value]);
    while let Some(next) = pending.pop() {
        if reached.insert(next) {
            pending.extend(builder.get(next).op.operands());
        }
    }
    reached.into_iter().collect()
}

/// Computes a `value` of one builder in another, where `add` adds each operation.
pub(super) fn copy(
    from: &Builder,
    value: ValueId,
    to: &mut Builder,
    mut add: impl FnMut(&mut Builder, Op, Type) -> ValueId,
) -> ValueId {
    let mut renamed = std::collections::HashMap::new();
    for own in cone(from, value) {
        let instruction = from.get(own);
        let op = instruction.op.map_operands(|operand| renamed[&operand]);
        renamed.insert(own, add(to, op, instruction.ty));
    }
    renamed[&value]
}
