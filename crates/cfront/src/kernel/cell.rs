//! Lowers statements to the straight-line code of one cell. Both sides of a branch are computed,
//! and a store under one writes either the new value or the old.

use std::collections::BTreeMap;

use kernroof_ir::outline::{Atom, Compound, Condition, Term};
use kernroof_ir::{
    self as ir, Affine, ArrayId, Binary, Body, Builder, Comparison, Op, ScalarId, Type, Unary,
    ValueId, Variable,
};

use super::affine::affine;
use super::{Lowering, refuse};
use crate::error::{Position, Result};
use crate::routine::{Access, Element, Expression, Loop, Operator, Place, Statement};

const MAX_UNROLLED: i64 = 64;
const MAX_WORK: usize = 400_000;

pub struct Cell<'a, 'b> {
    lowering: &'b mut Lowering<'a>,
    builder: Builder,
    counters: Vec<Option<Affine>>,
    assigned: BTreeMap<usize, ValueId>,
    derived: BTreeMap<usize, ValueId>,
    /// Whether the current statement runs.
    guard: Option<ValueId>,
    at: Position,
}

/// `None` for what kernels cannot do.
pub fn operate(
    builder: &mut Builder,
    operator: Operator,
    ty: Type,
    operands: &[ValueId],
) -> Option<ValueId> {
    Some(match (operator, operands) {
        (Operator::Unary(op), &[a]) => builder.unary(op, a),
        (Operator::Binary(op), &[a, b]) => builder.binary(op, a, b),
        (Operator::Compare(op), &[a, b]) => builder.compare(op, a, b),
        (Operator::Select, &[condition, a, b]) => builder.select(condition, a, b),
        (Operator::Convert, &[a]) => builder.convert(a, ty),
        (Operator::MultiplyAdd, &[a, b, c]) => builder.add(Op::MultiplyAdd(a, b, c), ty),
        (Operator::Call(math), _) => builder.add(Op::Call(math, operands.to_vec()), ty),
        // C's pass over a NaN.
        (Operator::Minimum | Operator::Maximum, &[a, b]) => {
            let (low, high) = if operator == Operator::Minimum {
                (a, b)
            } else {
                (b, a)
            };
            let wins = builder.compare(Comparison::Less, low, high);
            let is_alone = builder.compare(Comparison::NotEqual, b, b);
            let first = builder.binary(Binary::Or, wins, is_alone);
            builder.select(first, a, b)
        }
        _ => return None,
    })
}

impl<'a, 'b> Cell<'a, 'b> {
    pub(super) fn lower(
        lowering: &'b mut Lowering<'a>,
        counters: Vec<Option<Affine>>,
        body: &[&Statement],
        at: Position,
    ) -> Result<Body> {
        let mut cell = Self {
            lowering,
            builder: Builder::default(),
            counters,
            assigned: BTreeMap::new(),
            derived: BTreeMap::new(),
            guard: None,
            at,
        };
        body.iter().try_for_each(|inner| cell.statement(inner))?;
        for (variable, value) in std::mem::take(&mut cell.assigned) {
            if cell.lowering.cells.contains(&variable) {
                cell.store(cell.cell(variable), value);
            }
        }
        Ok(cell.builder.finish())
    }

    fn spend(&mut self, work: usize) -> Result<()> {
        self.lowering.work += work;
        if self.lowering.work > MAX_WORK {
            refuse("this is too much code for one kernel", self.at)
        } else {
            Ok(())
        }
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        self.at = statement.at();
        self.spend(1)?;
        match statement {
            Statement::Assign(place, value, _) => {
                let value = self.value(value)?;
                let variable = match place {
                    Place::Variable(variable) => *variable,
                    Place::Element(element) => self.element(element)?,
                    Place::Memory(access) => {
                        return self.access(access).map(|target| self.store(target, value));
                    }
                };
                self.assigned.insert(variable, value);
                Ok(())
            }
            Statement::Branch {
                condition,
                sides,
                first_local,
                ..
            } => {
                let condition = self.value(condition)?;
                self.branch(condition, sides, *first_local)
            }
            Statement::Loop(short) => self.unroll(short),
        }
    }

    fn unroll(&mut self, short: &Loop) -> Result<()> {
        let passes = short
            .passes()
            .filter(|&passes| passes <= MAX_UNROLLED && short.swaps.is_empty());
        let Some((passes, first)) = passes.zip(affine(&short.first, &self.counters)) else {
            return refuse(
                "this loop has other work beside it, and kernroof compiles only perfect nests",
                short.at,
            );
        };
        for pass in 0..passes {
            self.counters.push(first.plus(pass, &short.step.into()));
            short
                .body
                .iter()
                .try_for_each(|inner| self.statement(inner))?;
            self.counters.pop();
        }
        Ok(())
    }

    fn branch(
        &mut self,
        condition: ValueId,
        sides: &[Vec<Statement>; 2],
        first_local: usize,
    ) -> Result<()> {
        if let Some(holds) = self.builder.as_constant(condition) {
            return sides[usize::from(holds.bits() == 0)]
                .iter()
                .try_for_each(|inner| self.statement(inner));
        }
        self.spend(self.assigned.len())?;
        let (around, before, mut after) = (self.guard, self.assigned.clone(), Vec::new());
        for (side, holds) in sides
            .iter()
            .zip([condition, self.builder.unary(Unary::Not, condition)])
        {
            self.guard = Some(around.map_or(holds, |outer| {
                self.builder.binary(Binary::And, outer, holds)
            }));
            side.iter().try_for_each(|inner| self.statement(inner))?;
            after.push(std::mem::replace(&mut self.assigned, before.clone()));
        }
        self.guard = around;
        let mut merged = BTreeMap::new();
        for &variable in after
            .iter()
            .flat_map(|side| side.keys())
            .filter(|&&assigned| assigned < first_local)
        {
            let mut side = |at: usize| {
                after[at]
                    .get(&variable)
                    .map_or_else(|| self.variable(variable), |&known| Ok(known))
            };
            let (a, b) = (side(0)?, side(1)?);
            merged.insert(
                variable,
                if a == b {
                    a
                } else {
                    self.builder.select(condition, a, b)
                },
            );
        }
        self.assigned.append(&mut merged);
        Ok(())
    }

    fn store(&mut self, access: ir::Access, mut value: ValueId) {
        let ty = self.builder.get(value).ty;
        if let Some(guard) = self.guard {
            let old = self.builder.add(Op::Load(access.clone()), ty);
            value = self.builder.select(guard, value, old);
        }
        self.builder.add(Op::Store(access, value), ty);
    }

    fn cell(&self, variable: usize) -> ir::Access {
        let (array, subscripts) = (self.lowering.cell(variable), vec![0.into()]);
        ir::Access { array, subscripts }
    }

    fn access(&mut self, access: &Access) -> Result<ir::Access> {
        let array = &self.lowering.routine.arrays[access.array];
        if array.element.is_complex {
            return refuse(COMPLEX, access.at);
        }
        let routine = self.lowering.routine;
        let home = &routine.arrays[array.home.unwrap_or(access.array)];
        if home.leaves.iter().any(|leaf| leaf.ty != home.element) {
            let why = "kernroof compiles arrays of structs only if their members have one type";
            return refuse(why, access.at);
        }
        self.spend(access.subscripts.iter().map(Term::size).sum())?;
        match access
            .subscripts
            .iter()
            .map(|term| affine(term, &self.counters))
            .collect()
        {
            Some(subscripts) => Ok(ir::Access {
                array: ArrayId(routine.public(access.array)),
                subscripts,
            }),
            None => refuse(
                "kernroof compiles only subscripts that are linear in the counters",
                access.at,
            ),
        }
    }

    fn element(&self, element: &Element) -> Result<usize> {
        let offset = affine(&element.index, &self.counters).and_then(|index| index.as_constant());
        let variable = offset.and_then(|at| element.variables.clone().nth(at.try_into().ok()?));
        variable.map_or_else(
            || {
                refuse(
                    "kernroof compiles tables and local arrays only in short inner loops",
                    self.at,
                )
            },
            Ok,
        )
    }

    fn variable(&mut self, variable: usize) -> Result<ValueId> {
        let ty = self.lowering.routine.variables[variable].ty;
        if ty.is_complex {
            return refuse(COMPLEX, self.at);
        }
        if let Some(&value) = self.assigned.get(&variable).or(self.derived.get(&variable)) {
            return Ok(value);
        }
        if let Some(&expression) = self.lowering.derived.get(&variable) {
            let value = self.value(expression)?;
            self.derived.insert(variable, value);
            return Ok(value);
        }
        if self.lowering.assignments.contains_key(&variable) {
            return Ok(self.builder.add(Op::Load(self.cell(variable)), ty.part));
        }
        let scalars = &mut self.lowering.scalars;
        let at = scalars
            .iter()
            .position(|&known| known == variable)
            .unwrap_or(scalars.len());
        scalars.extend((at == scalars.len()).then_some(variable));
        Ok(self
            .builder
            .add(Op::Variable(Variable::Scalar(ScalarId(at))), ty.part))
    }

    fn value(&mut self, expression: &Expression) -> Result<ValueId> {
        self.spend(1)?;
        match expression {
            Expression::Constant(constant) => Ok(self.builder.constant(*constant)),
            Expression::Index(term, ty) => self
                .term(term)
                .map(|index| self.builder.convert(index, *ty)),
            Expression::Read(Place::Variable(variable)) => self.variable(*variable),
            Expression::Read(Place::Element(element)) => self.variable(self.element(element)?),
            Expression::Read(Place::Memory(read)) => {
                let (access, ty) = (
                    self.access(read)?,
                    self.lowering.routine.arrays[read.array].element,
                );
                Ok(self.builder.add(Op::Load(access), ty.part))
            }
            Expression::Operation(_, ty, _) if ty.is_complex => refuse(COMPLEX, self.at),
            Expression::Operation(operator, ty, operands) => {
                let operands = Result::<Vec<_>>::from_iter(
                    operands.iter().map(|operand| self.value(operand)),
                )?;
                let value = operate(&mut self.builder, *operator, ty.part, &operands);
                value.map_or_else(
                    || {
                        refuse(
                            "this statement uses a function or a jump that kernroof's kernels lack",
                            self.at,
                        )
                    },
                    Ok,
                )
            }
        }
    }

    /// As an `int64`.
    fn term(&mut self, term: &Term) -> Result<ValueId> {
        self.spend(term.parts.len())?;
        let mut linear = term.clone();
        linear
            .parts
            .retain(|(atom, _)| matches!(atom, Atom::Counter(_)));
        let Some(linear) = affine(&linear, &self.counters) else {
            return refuse(
                "this statement uses the counter of a loop over tiles",
                self.at,
            );
        };
        let mut parts = Vec::new();
        for &(counter, factor) in linear.terms() {
            parts.push((self.builder.add(Op::Variable(counter), Type::Int64), factor));
        }
        for (atom, factor) in &term.parts {
            if let Atom::Compound(compound, _) = atom {
                parts.push((self.compound(compound)?, *factor));
            }
        }
        let start = self.builder.integer(Type::Int64, linear.constant().into());
        Ok(parts.into_iter().fold(start, |sum, (value, factor)| {
            let factor = self.builder.integer(Type::Int64, factor.into());
            let part = self.builder.binary(Binary::Multiply, factor, value);
            self.builder.binary(Binary::Add, sum, part)
        }))
    }

    fn compound(&mut self, compound: &Compound) -> Result<ValueId> {
        let (Compound::Product(a, b)
        | Compound::Quotient(a, b)
        | Compound::Remainder(a, b)
        | Compound::Minimum(a, b)
        | Compound::Maximum(a, b)
        | Compound::Choice(_, a, b)) = compound
        else {
            return refuse("kernroof does not compile indirect accesses", self.at);
        };
        let (a, b) = (self.term(a)?, self.term(b)?);
        Ok(match compound {
            Compound::Choice(condition, ..) => self
                .condition(condition)
                .map(|holds| self.builder.select(holds, a, b))?,
            Compound::Product(..) => self.builder.binary(Binary::Multiply, a, b),
            Compound::Quotient(..) => self.builder.binary(Binary::Divide, a, b),
            Compound::Remainder(..) => self.builder.binary(Binary::Remainder, a, b),
            Compound::Minimum(..) => self.builder.minimum(a, b),
            _ => self.builder.maximum(a, b),
        })
    }

    fn condition(&mut self, condition: &Condition) -> Result<ValueId> {
        let (parts, join) = match condition {
            Condition::NotNegative(term) => {
                let (value, zero) = (self.term(term)?, self.builder.integer(Type::Int64, 0));
                return Ok(self.builder.compare(Comparison::LessOrEqual, zero, value));
            }
            Condition::All(all) => (&all[..], Binary::And),
            Condition::Any(any) => (&any[..], Binary::Or),
            Condition::Unknown => (&[][..], Binary::Or),
        };
        let start = self.builder.constant((join == Binary::And).into());
        parts.iter().try_fold(start, |so_far, part| {
            self.condition(part)
                .map(|holds| self.builder.binary(join, so_far, holds))
        })
    }
}

const COMPLEX: &str = "kernroof does not compile complex numbers";
