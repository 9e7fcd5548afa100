//! One pass through straight-line code as a graph of operations, and what it counts to.
//!
//! Flops are the operators as written. The counts by kind, which stand for instructions, leave out
//! what is the same in every pass, and take a product inside a sum as one multiply-add.
//! Each operation and access counts as often as the branches on counters around it are taken.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{replace, take};
use std::rc::Rc;

use kernroof_ir::outline::{Block, Condition, Occasional, Term, Touch};
use kernroof_ir::{Binary, Constant, Math, OperationCounts, Type, Unary};

use super::branches::{Guarded, alternatives, cases, guard, renumbered};
use crate::read::fold;
use crate::routine::{
    Access, BY_DATA, Expression, Loop, Numeric, Operator, Place, Routine, Statement, Uses,
    variables,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A literal, a counter, or a value from memory or from before the pass.
    Leaf,
    Add,
    /// The second operand is subtracted.
    Subtract,
    Multiply,
    /// The last operand is the addend.
    MultiplyAdd,
    Divide,
    Root,
    Call,
    /// A comparison, a minimum or a maximum.
    Order,
    /// A selection or a conversion.
    Pass,
    Other,
}

pub struct Operation {
    pub kind: Kind,
    pub ty: Numeric,
    pub operands: Vec<usize>,
    /// As written.
    flops: u64,
    varies: bool,
    /// The branches on counters around it.
    when: Rc<Condition>,
}

/// An element of an array.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell<'a> {
    pub array: usize,
    pub subscripts: &'a [Term],
}

/// The loads of one element, or the stores to it.
#[derive(Default)]
struct Touches {
    /// How many others come before the first.
    order: usize,
    /// Whether one is made whatever the data are.
    is_sure: bool,
    when: Vec<Condition>,
}

pub struct Flow<'a> {
    pub routine: &'a Routine,
    /// The innermost loop around it, and its depth.
    pub around: Option<(usize, &'a Loop)>,
    /// Operands come first.
    pub operations: Vec<Operation>,
    /// The values of variables before the pass, and now.
    pub entering: BTreeMap<usize, usize>,
    pub current: BTreeMap<usize, usize>,
    /// The same for elements.
    pub loaded: BTreeMap<Cell<'a>, usize>,
    pub stored: BTreeMap<Cell<'a>, usize>,
    /// By whether they are stores, and their element.
    touches: HashMap<(bool, Cell<'a>), Touches>,
    /// The variables that the loop assigns.
    changing: BTreeSet<usize>,
    /// That of the current place.
    when: Rc<Condition>,
}

impl Operation {
    pub fn count(&self, counts: &mut OperationCounts) {
        let parts = 1 + u64::from(self.ty.is_complex);
        match self.kind {
            Kind::Leaf => {}
            _ if !self.ty.is_float() => counts.others += 1,
            Kind::Add | Kind::Subtract => counts.additions += parts,
            Kind::Multiply => {
                counts.multiplications += parts;
                counts.multiply_adds += 2 * (parts - 1);
            }
            Kind::MultiplyAdd => counts.multiply_adds += parts * parts,
            Kind::Divide => counts.divisions += parts,
            Kind::Root => counts.square_roots += 1,
            Kind::Call => counts.calls += 1,
            Kind::Order | Kind::Pass | Kind::Other => counts.others += 1,
        }
    }
}

pub fn add_flops(counts: &mut OperationCounts, ty: Numeric, flops: u64) {
    match ty.part {
        Type::Float32 => counts.float32_flops += flops,
        Type::Float64 => counts.float64_flops += flops,
        _ => {}
    }
}

impl<'a> Flow<'a> {
    pub fn of(routine: &'a Routine, statements: &[Guarded<'a>], around: &[&'a Loop]) -> Self {
        let body = around.last().map_or(&[][..], |own| &own.body);
        let mut flow = Self {
            routine,
            around: around.last().map(|&own| (around.len() - 1, own)),
            operations: Vec::new(),
            entering: BTreeMap::new(),
            current: BTreeMap::new(),
            loaded: BTreeMap::new(),
            stored: BTreeMap::new(),
            touches: HashMap::new(),
            changing: variables(&Uses::of(body).writes),
            when: Rc::new(true.into()),
        };
        for Guarded { statement, when } in statements {
            flow.under(when.clone(), |flow| flow.run(statement));
        }
        flow
    }

    /// `share` tells in how many of the passes a condition holds.
    pub fn block(&self, share: &dyn Fn(&Condition) -> f64) -> Block {
        let (mut block, mut parts) = (Block::default(), BTreeMap::new());
        let mut count = |when: &Condition, add: &dyn Fn(&mut OperationCounts)| {
            let part = parts.entry(when.clone()).or_insert_with(|| Occasional {
                share: share(when),
                operations: OperationCounts::default(),
            });
            match part.share {
                1.0.. => add(&mut block.operations),
                _ => add(&mut part.operations),
            }
            part.share
        };
        for operation in &self.operations {
            count(&operation.when, &|counts| {
                add_flops(counts, operation.ty, operation.flops);
                if operation.varies {
                    operation.count(counts);
                }
            });
        }
        let mut touches = Vec::from_iter(&self.touches);
        touches.sort_by_key(|&(&(is_store, _), all)| (is_store, all.order));
        for (&(is_store, cell), all) in touches {
            let when = Condition::any(all.when.iter().cloned());
            let share = count(&when, &|counts| {
                counts.loads += u64::from(!is_store);
                counts.stores += u64::from(is_store);
            });
            let places = alternatives(cell.subscripts);
            for subscripts in places.iter().filter(|_| share > 0.0) {
                let subscripts = subscripts.iter().map(|term| renumbered(self.routine, term));
                let touch = Touch {
                    array: self.routine.public(cell.array),
                    subscripts: subscripts.collect(),
                    is_store,
                    is_conditional: !all.is_sure || places.len() > 1,
                    guard: guard(self.routine, &when, share),
                };
                if places.len() == 1 || !block.touches.contains(&touch) {
                    block.touches.push(touch);
                }
            }
        }
        let counts = |part: &Occasional| part.share > 0.0 && part.operations != Default::default();
        block.occasional = parts.into_values().filter(counts).collect();
        block
    }

    fn under<T>(&mut self, when: Condition, run: impl FnOnce(&mut Self) -> T) -> T {
        let around = replace(&mut self.when, when.into());
        let result = run(self);
        self.when = around;
        result
    }

    /// Adds an access, after the loads in its subscripts.
    fn touch(&mut self, access: &'a Access, is_store: bool) {
        let indices = access.subscripts.iter().flat_map(Term::loads);
        let indices = indices.filter(|&(array, _)| array != BY_DATA);
        let loads = indices.map(|(array, subscripts)| (false, Cell { array, subscripts }));
        for key in loads.chain([(is_store, access.into())]) {
            let order = self.touches.len();
            let all = self.touches.entry(key).or_default();
            if all.when.is_empty() {
                all.order = order;
            }
            all.is_sure |= !access.is_conditional;
            all.when.push(Condition::clone(&self.when));
        }
    }

    fn add(&mut self, kind: Kind, ty: Numeric, operands: Vec<usize>, flops: u64) -> usize {
        self.operations.push(Operation {
            varies: operands.iter().any(|&a| self.operations[a].varies),
            when: self.when.clone(),
            kind,
            ty,
            operands,
            flops,
        });
        self.operations.len() - 1
    }

    fn leaf(&mut self, varies: bool) -> usize {
        let leaf = self.add(Kind::Leaf, Type::Bool.into(), Vec::new(), 0);
        self.operations[leaf].varies = varies;
        leaf
    }

    fn run(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Assign(place, value, _) => {
                let value = self.value(value);
                match place {
                    Place::Variable(variable) => _ = self.current.insert(*variable, value),
                    Place::Element(_) => {}
                    Place::Memory(access) => {
                        self.touch(access, true);
                        self.stored.insert(access.into(), value);
                    }
                }
            }
            Statement::Branch {
                condition,
                sides,
                first_local,
                ..
            } => self.branch(condition, sides, *first_local),
            Statement::Loop(_) => {}
        }
    }

    fn branch(&mut self, test: &'a Expression, sides: &'a [Vec<Statement>; 2], first_local: usize) {
        let [if_true, if_false] = cases(test, &self.when);
        let test = self.value(test);
        let (values, stores) = (self.current.clone(), self.stored.clone());
        let run = |side: &'a [_]| |flow: &mut Self| side.iter().for_each(|own| flow.run(own));
        self.under(if_true, run(&sides[0]));
        let taken = replace(&mut self.current, values);
        let taken_stores = replace(&mut self.stored, stores);
        self.under(if_false, run(&sides[1]));
        for (cell, value) in taken_stores {
            let other = self.stored.entry(cell).or_insert(value);
            *other = value.max(*other);
        }
        let assigned = BTreeSet::from_iter(taken.keys().chain(self.current.keys()).copied());
        for &variable in assigned.range(..first_local) {
            let [a, b] = [&taken, &self.current].map(|side| side.get(&variable).copied());
            if a != b {
                let [a, b] = [a, b].map(|side| side.unwrap_or_else(|| self.entering(variable)));
                let ty = self.routine.variables[variable].ty;
                let merged = self.add(Kind::Pass, ty, vec![test, a, b], 0);
                self.current.insert(variable, merged);
            }
        }
    }

    fn entering(&mut self, variable: usize) -> usize {
        if !self.entering.contains_key(&variable) {
            let leaf = self.leaf(self.changing.contains(&variable));
            self.entering.insert(variable, leaf);
        }
        self.entering[&variable]
    }

    /// What the pass has stored already is not loaded.
    fn load(&mut self, access: &'a Access) -> usize {
        let cell = access.into();
        let forwarded = self.stored.get(&cell).copied();
        let stores = forwarded.and(self.touches.get(&(true, cell)));
        let is_stored = Condition::any(stores.into_iter().flat_map(|all| all.when.clone()));
        let when = Condition::all([Condition::clone(&self.when), is_stored.opposite()]);
        if when.as_constant() != Some(false) {
            self.under(when, |flow| flow.touch(access, false));
        }
        if let Some(value) = forwarded.or(self.loaded.get(&cell).copied()) {
            return value;
        }
        // Whether it can be kept in a register is the compiler's business.
        let leaf = self.leaf(true);
        self.loaded.insert(cell, leaf);
        leaf
    }

    /// The first operand of `?:`, `&&` and `||` decides which of the others are computed.
    fn values(&mut self, operator: Operator, ty: Numeric, all: &'a [Expression]) -> Vec<usize> {
        let first_side = match operator {
            Operator::Select => 0,
            Operator::Binary(Binary::And) if ty.part == Type::Bool => 0,
            Operator::Binary(Binary::Or) if ty.part == Type::Bool => 1,
            _ => return all.iter().map(|operand| self.value(operand)).collect(),
        };
        let cases = cases(&all[0], &self.when).into_iter().skip(first_side);
        let mut values = vec![self.value(&all[0])];
        for (operand, when) in all[1..].iter().zip(cases) {
            values.push(self.under(when, |flow| flow.value(operand)));
        }
        values
    }

    fn value(&mut self, expression: &'a Expression) -> usize {
        match expression {
            Expression::Constant(_) => self.leaf(false),
            Expression::Index(term, _) => self.leaf(
                self.around
                    .is_none_or(|(depth, _)| term.uses_counter(depth)),
            ),
            Expression::Read(Place::Variable(variable)) => match self.current.get(variable) {
                Some(&value) => value,
                None => self.entering(*variable),
            },
            Expression::Read(Place::Element(_)) => self.leaf(true),
            Expression::Read(Place::Memory(access)) => self.load(access),
            Expression::Operation(operator, ty, all) => self.operation(*operator, *ty, all),
        }
    }

    fn operation(&mut self, operator: Operator, ty: Numeric, operands: &'a [Expression]) -> usize {
        let (kind, flops) = classify(operator, operands);
        let values = self.values(operator, ty, operands);
        let is_product = |&side: &usize| {
            let multiply = Operator::Binary(Binary::Multiply);
            matches!(operands[side], Expression::Operation(own, ..) if own == multiply)
                && self.operations[values[side]].varies
        };
        if matches!(kind, Kind::Add | Kind::Subtract)
            && ty.is_float()
            && let Some(side) = [1, 0].into_iter().find(is_product)
        {
            let product = &mut self.operations[values[side]];
            product.kind = Kind::Leaf;
            let fused = [take(&mut product.operands), vec![values[1 - side]]].concat();
            return self.add(Kind::MultiplyAdd, ty, fused, flops);
        }
        self.add(kind, ty, values, flops)
    }
}

impl<'a> From<&'a Access> for Cell<'a> {
    fn from(access: &'a Access) -> Self {
        let (array, subscripts) = (access.array, &access.subscripts[..]);
        Self { array, subscripts }
    }
}

/// An operation's kind and flops.
pub fn classify(operator: Operator, operands: &[Expression]) -> (Kind, u64) {
    let is_two = |exponent| fold(exponent).map(Constant::to_float) == Some(2.0);
    match operator {
        // Every compiler works these out, and a literal's sign is no operation either.
        _ if operands.iter().rev().all(is_literal) => (Kind::Other, 0),
        Operator::Binary(Binary::Add) => (Kind::Add, 1),
        Operator::Binary(Binary::Subtract) => (Kind::Subtract, 1),
        Operator::Binary(Binary::Multiply) => (Kind::Multiply, 1),
        // Compilers multiply in place of these, as that gives the same bits.
        Operator::Binary(Binary::Divide) if is_power_of_two(&operands[1]) => (Kind::Multiply, 1),
        Operator::Call(Math::Pow) if is_two(&operands[1]) => (Kind::Multiply, 1),
        Operator::Binary(Binary::Divide) => (Kind::Divide, 1),
        Operator::MultiplyAdd => (Kind::MultiplyAdd, 2),
        Operator::Unary(Unary::Sqrt) => (Kind::Root, 1),
        Operator::Call(_) | Operator::OtherCall => (Kind::Call, 1),
        Operator::Unary(Unary::Negate) => (Kind::Other, 1),
        Operator::Compare(_) | Operator::Minimum | Operator::Maximum => (Kind::Order, 0),
        Operator::Select | Operator::Convert => (Kind::Pass, 0),
        _ => (Kind::Other, 0),
    }
}

fn is_literal(expression: &Expression) -> bool {
    match expression {
        Expression::Operation(_, _, operands) => operands.iter().rev().all(is_literal),
        other => matches!(other, Expression::Constant(_)),
    }
}

fn is_power_of_two(divisor: &Expression) -> bool {
    let value = fold(divisor).map(Constant::to_float);
    value.is_some_and(|value| value.is_normal() && value.to_bits() << 12 == 0)
}
