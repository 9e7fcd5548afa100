//! One pass through straight-line code as a graph of operations, and what it counts to.
//!
//! Flops are the operators as written. The counts by kind, which stand for instructions, leave out
//! what is the same in every pass, and take a product inside a sum as one multiply-add.
//! Each operation and access counts as often as the branches on counters around it are taken.

use std::collections::{BTreeMap, HashMap, HashSet};

use kernroof_ir::outline::{Block, Condition, Occasional, Term, Touch};
use kernroof_ir::{Binary, Constant, Math, OperationCounts, Type, Unary};

use super::{Guarded, guard, index, sides};
use crate::program::{
    Access, Expression, Loop, Numeric, Operator, Place, Program, Statement, Uses, variables,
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

pub struct Step {
    pub kind: Kind,
    pub ty: Numeric,
    pub operands: Vec<usize>,
    varies: bool,
    /// An index into [`Flow::cases`].
    case: usize,
}

/// Where the same branches on counters have been taken.
struct Case {
    when: Condition,
    flops: OperationCounts,
}

struct Touched<'a> {
    cell: Cell<'a>,
    is_store: bool,
    is_conditional: bool,
    when: Condition,
}

/// An array and subscripts.
pub type Cell<'a> = (usize, &'a [Term]);

pub struct Flow<'a> {
    pub program: &'a Program,
    /// The innermost loop around it, and its depth.
    pub around: Option<(usize, &'a Loop)>,
    /// Operands come first.
    pub steps: Vec<Step>,
    /// The values of variables before the pass, and now.
    pub entering: BTreeMap<usize, usize>,
    pub current: BTreeMap<usize, usize>,
    /// The same for elements.
    pub loaded: BTreeMap<Cell<'a>, usize>,
    pub stored: BTreeMap<Cell<'a>, usize>,
    touches: Vec<Touched<'a>>,
    /// The variables that the loop assigns.
    changing: HashSet<usize>,
    cases: Vec<Case>,
    /// That of the current place.
    case: usize,
}

impl Step {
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

fn add_counts(sum: &mut OperationCounts, more: &OperationCounts) {
    sum.loads += more.loads;
    sum.stores += more.stores;
    sum.additions += more.additions;
    sum.multiplications += more.multiplications;
    sum.multiply_adds += more.multiply_adds;
    sum.divisions += more.divisions;
    sum.square_roots += more.square_roots;
    sum.calls += more.calls;
    sum.others += more.others;
    sum.float32_flops += more.float32_flops;
    sum.float64_flops += more.float64_flops;
}

impl<'a> Flow<'a> {
    pub(super) fn of(
        program: &'a Program,
        statements: &[Guarded<'a>],
        around: &[&'a Loop],
    ) -> Self {
        let changing = around
            .last()
            .map(|it| variables(&Uses::of(&it.body).writes));
        let mut flow = Self {
            program,
            around: around.last().map(|&it| (around.len() - 1, it)),
            steps: Vec::new(),
            entering: BTreeMap::new(),
            current: BTreeMap::new(),
            loaded: BTreeMap::new(),
            stored: BTreeMap::new(),
            touches: Vec::new(),
            changing: changing.into_iter().flatten().collect(),
            cases: Vec::new(),
            case: 0,
        };
        for Guarded { statement, when } in statements {
            flow.under(when.clone(), |flow| flow.run(statement));
        }
        flow
    }

    /// `share` tells in how many of the passes a condition holds.
    pub fn block(&self, share: &dyn Fn(&Condition) -> f64) -> Block {
        let (mut block, mut parts) = (Block::default(), BTreeMap::new());
        let part = |when: &Condition, operations| Occasional {
            share: share(when),
            operations,
        };
        for case in &self.cases {
            parts.insert(case.when.clone(), part(&case.when, case.flops));
        }
        for step in self.steps.iter().filter(|step| step.varies) {
            let when = self.cases[step.case].when.clone();
            parts
                .entry(when)
                .and_modify(|part| step.count(&mut part.operations));
        }
        for same in self.distinct_touches() {
            let Touched { cell, is_store, .. } = *same[0];
            let when = Condition::any(same.iter().map(|touched| touched.when.clone()));
            let own = parts
                .entry(when.clone())
                .or_insert_with(|| part(&when, OperationCounts::default()));
            own.operations.loads += u64::from(!is_store);
            own.operations.stores += u64::from(is_store);
            if own.share > 0.0 {
                block.touches.push(Touch {
                    array: self.program.arrays[cell.0].public.unwrap_or(0),
                    subscripts: cell.1.iter().map(|it| index(self.program, it)).collect(),
                    is_store,
                    is_conditional: same.iter().all(|touched| touched.is_conditional),
                    guard: guard(self.program, &when, own.share),
                });
            }
        }
        for part in parts.into_values() {
            if part.share >= 1.0 {
                add_counts(&mut block.operations, &part.operations);
            } else if part.share > 0.0 && part.operations != OperationCounts::default() {
                block.occasional.push(part);
            }
        }
        block.chain = self.chain();
        block
    }

    /// The loads of each element, and then the stores to each.
    fn distinct_touches(&self) -> Vec<Vec<&Touched<'a>>> {
        let (mut groups, mut seen) = (Vec::<Vec<_>>::new(), HashMap::new());
        for touched in &self.touches {
            let at = *seen
                .entry((touched.cell, touched.is_store))
                .or_insert(groups.len());
            groups.resize(groups.len().max(at + 1), Vec::new());
            groups[at].push(touched);
        }
        groups.sort_by_key(|same| same[0].is_store);
        groups
    }

    fn under<T>(&mut self, when: Condition, run: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.cases.iter().position(|case| case.when == when);
        let around = std::mem::replace(&mut self.case, known.unwrap_or(self.cases.len()));
        if known.is_none() {
            let flops = OperationCounts::default();
            self.cases.push(Case { when, flops });
        }
        let result = run(self);
        self.case = around;
        result
    }

    fn when(&self) -> &Condition {
        &self.cases[self.case].when
    }

    fn touch(&mut self, cell: Cell<'a>, is_store: bool, is_conditional: bool) {
        let when = self.when().clone();
        self.touches.push(Touched {
            cell,
            is_store,
            is_conditional,
            when,
        });
    }

    fn add(&mut self, kind: Kind, ty: Numeric, operands: Vec<usize>) -> usize {
        let varies = operands.iter().any(|&it| self.steps[it].varies);
        self.steps.push(Step {
            kind,
            ty,
            operands,
            varies,
            case: self.case,
        });
        self.steps.len() - 1
    }

    fn leaf(&mut self, varies: bool) -> usize {
        let leaf = self.add(Kind::Leaf, Type::Bool.into(), Vec::new());
        self.steps[leaf].varies = varies;
        leaf
    }

    fn moves(&self, terms: &[Term]) -> bool {
        self.around
            .is_none_or(|(depth, _)| terms.iter().any(|it| it.uses_counter(depth)))
    }

    fn run(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Assign(place, value, _) => {
                let value = self.value(value);
                match place {
                    Place::Variable(it) => _ = self.current.insert(*it, value),
                    Place::Element(_) => {}
                    Place::Memory(access) => {
                        self.load_subscripts(access);
                        let cell = (access.array, &access.subscripts[..]);
                        self.touch(cell, true, access.is_conditional);
                        self.stored.insert(cell, value);
                    }
                }
            }
            Statement::Branch {
                condition,
                sides: both,
                first_local,
                ..
            } => {
                let [if_true, if_false] = sides(condition, self.when());
                let condition = self.value(condition);
                let before = (self.current.clone(), self.stored.clone());
                self.under(if_true, |flow| both[0].iter().for_each(|it| flow.run(it)));
                let taken = std::mem::replace(&mut self.current, before.0);
                let taken_stores = std::mem::replace(&mut self.stored, before.1);
                self.under(if_false, |flow| both[1].iter().for_each(|it| flow.run(it)));
                self.merge_stores(taken_stores);
                let assigned = Vec::from_iter(
                    taken
                        .keys()
                        .chain(self.current.keys().filter(|it| !taken.contains_key(it)))
                        .copied(),
                );
                for variable in assigned.into_iter().filter(|it| it < first_local) {
                    let sides =
                        [taken.get(&variable), self.current.get(&variable)].map(|it| it.copied());
                    if sides[0] != sides[1] {
                        let [a, b] = sides.map(|it| it.unwrap_or_else(|| self.entering(variable)));
                        let merged = self.add(
                            Kind::Pass,
                            self.program.variables[variable].ty,
                            vec![condition, a, b],
                        );
                        self.current.insert(variable, merged);
                    }
                }
            }
            Statement::Loop(_) => {}
        }
    }

    fn merge_stores(&mut self, taken: BTreeMap<Cell<'a>, usize>) {
        for (cell, value) in taken {
            let other = self.stored.entry(cell).or_insert(value);
            *other = value.max(*other);
        }
    }

    fn entering(&mut self, variable: usize) -> usize {
        if !self.entering.contains_key(&variable) {
            let leaf = self.leaf(self.changing.contains(&variable));
            self.entering.insert(variable, leaf);
        }
        self.entering[&variable]
    }

    fn load_subscripts(&mut self, access: &'a Access) {
        for cell in access.subscripts.iter().flat_map(Term::loads) {
            self.touch(cell, false, access.is_conditional);
        }
    }

    fn read(&mut self, place: &'a Place) -> usize {
        let access = match place {
            Place::Variable(it) => {
                return self
                    .current
                    .get(it)
                    .copied()
                    .unwrap_or_else(|| self.entering(*it));
            }
            Place::Element(_) => return self.leaf(true),
            Place::Memory(access) => access,
        };
        let cell = (access.array, &access.subscripts[..]);
        let stores = self
            .touches
            .iter()
            .filter(|touched| touched.is_store && touched.cell == cell);
        let is_stored = Condition::any(stores.map(|store| store.when.clone()));
        let forwarded = self.stored.get(&cell).copied();
        let is_loaded = forwarded.map_or(true.into(), |_| is_stored.opposite());
        let when = Condition::all([self.when().clone(), is_loaded]);
        if when.as_constant() != Some(false) {
            self.under(when, |flow| {
                flow.load_subscripts(access);
                flow.touch(cell, false, access.is_conditional);
            });
        }
        if let Some(value) = forwarded {
            return value;
        }
        if !self.loaded.contains_key(&cell) {
            // Whether it can be kept in a register is the compiler's business.
            let leaf = self.leaf(true);
            self.loaded.insert(cell, leaf);
        }
        self.loaded[&cell]
    }

    /// The first operand of `?:`, `&&` and `||` decides which of the others are computed.
    fn values(
        &mut self,
        operator: Operator,
        ty: Numeric,
        operands: &'a [Expression],
    ) -> Vec<usize> {
        let first_side = match operator {
            Operator::Select => 0,
            Operator::Binary(Binary::And) if ty.part == Type::Bool => 0,
            Operator::Binary(Binary::Or) if ty.part == Type::Bool => 1,
            _ => return operands.iter().map(|operand| self.value(operand)).collect(),
        };
        let cases = sides(&operands[0], self.when())
            .into_iter()
            .skip(first_side);
        let mut values = vec![self.value(&operands[0])];
        for (operand, when) in operands[1..].iter().zip(cases) {
            values.push(self.under(when, |flow| flow.value(operand)));
        }
        values
    }

    fn value(&mut self, expression: &'a Expression) -> usize {
        let (operator, ty, operands) = match expression {
            Expression::Constant(_) => return self.leaf(false),
            Expression::Index(term, _) => return self.leaf(self.moves(std::slice::from_ref(term))),
            Expression::Read(place) => return self.read(place),
            Expression::Operation(operator, ty, operands) => (*operator, *ty, &operands[..]),
        };
        let (mut kind, flops) = classify(operator, operands);
        add_flops(&mut self.cases[self.case].flops, ty, flops);
        let mut values = self.values(operator, ty, operands);
        let is_product = |&side: &usize| {
            let is_written_here = matches!(
                operands[side],
                Expression::Operation(Operator::Binary(Binary::Multiply), ..)
            );
            is_written_here && self.steps[values[side]].varies
        };
        if matches!(kind, Kind::Add | Kind::Subtract)
            && ty.is_float()
            && let Some(side) = [1, 0].into_iter().find(is_product)
        {
            let product = &mut self.steps[values[side]];
            product.kind = Kind::Leaf;
            values = [
                std::mem::take(&mut product.operands),
                vec![values[1 - side]],
            ]
            .concat();
            kind = Kind::MultiplyAdd;
        }
        self.add(kind, ty, values)
    }
}

/// An operation's kind and flops.
fn classify(operator: Operator, operands: &[Expression]) -> (Kind, u64) {
    let is_two = |it: &Expression| crate::read::fold(it).map(Constant::to_float) == Some(2.0);
    match operator {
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
        // A literal's sign is no operation.
        Operator::Unary(Unary::Negate) => (
            Kind::Other,
            u64::from(!matches!(operands, [Expression::Constant(_)])),
        ),
        Operator::Compare(_) | Operator::Minimum | Operator::Maximum => (Kind::Order, 0),
        Operator::Select | Operator::Convert => (Kind::Pass, 0),
        _ => (Kind::Other, 0),
    }
}

fn is_power_of_two(divisor: &Expression) -> bool {
    let value = crate::read::fold(divisor).map(Constant::to_float);
    value.is_some_and(|it| it.is_normal() && it.to_bits() << 12 == 0)
}
