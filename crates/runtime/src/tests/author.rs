//! Draws random stencils.

use fastrand::Rng;
use kernroof_ir::stencil::{
    Assignment, Field, FieldAccess, Function, Node, NodeId, Slice, Space, Stencil, Symbol,
};
use kernroof_ir::{Math, Reduction, Type};

const TYPES: [Type; 13] = {
    use Type::*;
    [
        Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float32, Float64, Float16,
        BFloat16,
    ]
};
pub(super) const REACH: i64 = 2;

pub(super) struct Author<'a> {
    pub random: &'a mut Rng,
    pub stencil: Stencil,
    pub maths: bool,
}

impl Author<'_> {
    pub fn stencil(mut self, reductions: usize) -> Stencil {
        let dimensions = self.random.usize(1..=3);
        let common = self
            .random
            .choice([
                Some(Type::Float32),
                Some(Type::Float64),
                Some(Type::Float16),
                None,
            ])
            .unwrap();
        for at in 0..self.random.usize(2..5) {
            let mut shape = vec![None; dimensions];
            shape.extend((self.random.u8(0..4) == 0).then(|| Some(self.random.i64(2..5))));
            let mut layout: Vec<_> = (0..dimensions).collect();
            self.random.shuffle(&mut layout);
            let dtype = common.or(self.random.choice(TYPES));
            let name = format!("f{at}");
            self.stencil.fields.push(Field {
                name,
                member: None,
                role: Default::default(),
                region: Vec::new(),
                dtype,
                axes: Vec::new(),
                spatial_dimensions: dimensions,
                shape,
                strides: None,
                layout,
            });
        }
        self.stencil.symbols = vec![
            Symbol {
                name: "untyped".into(),
                dtype: None,
            },
            Symbol {
                name: "typed".into(),
                dtype: self.random.choice(TYPES),
            },
        ];
        let outputs = self.random.usize(1..=2).min(self.stencil.fields.len() - 1);
        for _ in 0..self.random.usize(outputs..4) {
            let (field, shifted) = (self.random.usize(0..outputs), self.random.u8(0..12) == 0);
            let (target, value) = (self.access(field, shifted), self.sum(outputs));
            self.stencil.assignments.push(Assignment { target, value });
        }
        if reductions > 0 && self.random.bool() {
            self.stencil.assignments.clear();
        }
        for at in 0..reductions {
            use Reduction::*;
            let kind = self.random.choice([Sum, Sum, Product, Min, Max]).unwrap();
            let dtype = common
                .filter(|_| self.random.bool())
                .or(self.random.choice(TYPES))
                .map(Type::computed);
            let name = format!("r{at}");
            self.stencil.symbols.push(Symbol { name, dtype });
            let target = self.node(Node::Reduction(kind, self.stencil.symbols.len() - 1));
            let value = self.sum(outputs);
            self.stencil.assignments.push(Assignment { target, value });
        }
        self.stencil.allow_double_writes = true;
        self.stencil.skip_independence_check = true;
        let (start, stop) = (Some(self.integer(REACH)), Some(self.integer(-REACH)));
        let slice = |_| Slice::Range {
            start,
            stop,
            step: if self.random.u8(0..8) == 0 { 2 } else { 1 },
        };
        self.stencil.space = Space::Slices((0..dimensions).map(slice).collect());
        self.stencil
    }

    /// Each component of one field comes from a component of another, and perhaps from itself.
    pub fn componentwise(mut self) -> Stencil {
        let (dimensions, components) = (self.random.usize(2..=3), self.random.i64(2..6));
        let types = [
            Type::Float32,
            Type::Float32,
            Type::Float64,
            Type::Int16,
            Type::BFloat16,
            Type::UInt8,
        ];
        let field = Field {
            name: String::new(),
            member: None,
            role: Default::default(),
            region: Vec::new(),
            dtype: self.random.choice(types),
            axes: Vec::new(),
            spatial_dimensions: dimensions,
            shape: [vec![None; dimensions], vec![Some(components)]].concat(),
            strides: None,
            layout: (0..dimensions).collect(),
        };
        let named = |name: &str| Field {
            name: name.into(),
            ..field.clone()
        };
        self.stencil.fields = vec![named("f0"), named("f1")];
        let (shift, is_in_place) = (self.random.i64(0..2), self.random.u8(0..4) == 0);
        for own in 0..components {
            let mut access = |field: usize, component: i64| {
                let components = vec![self.integer(component % components)];
                let access = self.access(field, field == 1);
                if let Node::Access(access) = &mut self.stencil.nodes[access] {
                    access.components = components;
                }
                access
            };
            let target = access(0, own);
            let mut terms = Vec::from_iter((0..3).map(|_| access(1, own + shift)));
            terms.extend(is_in_place.then(|| access(0, own)));
            let value = self.node(Node::Apply(Function::Add, terms));
            self.stencil.assignments.push(Assignment { target, value });
        }
        self.stencil
    }

    fn node(&mut self, node: Node) -> NodeId {
        self.stencil.nodes.push(node);
        self.stencil.nodes.len() - 1
    }

    fn integer(&mut self, value: i64) -> NodeId {
        self.node(Node::Integer(value.into()))
    }

    fn access(&mut self, field: usize, shifted: bool) -> NodeId {
        let (mut offsets, mut components) = (Vec::new(), Vec::new());
        for extent in self.stencil.fields[field].shape.clone() {
            let range = extent.map_or(if shifted { -REACH..REACH + 1 } else { 0..1 }, |length| {
                0..length
            });
            let value = self.random.i64(range);
            let list = if extent.is_some() {
                &mut components
            } else {
                &mut offsets
            };
            list.push(self.integer(value));
        }
        self.node(Node::Access(FieldAccess {
            absolute: false,
            field,
            offsets,
            components,
        }))
    }

    /// Fields from `inputs` on are only read.
    fn sum(&mut self, inputs: usize) -> NodeId {
        let terms = (0..self.random.usize(1..6))
            .map(|_| self.expression(inputs, 2))
            .collect();
        self.node(Node::Apply(Function::Add, terms))
    }

    fn expression(&mut self, inputs: usize, depth: u32) -> NodeId {
        use Function::*;
        if depth == 0 || self.random.u8(0..4) == 0 {
            return self.leaf(inputs);
        }
        let (function, arity) = match self.random.u8(0..16) {
            0..5 => (Mul, 2),
            5 => (
                self.random.choice([Abs, Sign, Floor, Ceil, Not]).unwrap(),
                1,
            ),
            6 => (
                self.random
                    .choice([Eq, Ne, Lt, Le, Gt, Ge, And, Or, Xor])
                    .unwrap(),
                2,
            ),
            7 | 8 => (
                self.random
                    .choice([IntDiv, IntRem, BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight])
                    .unwrap(),
                2,
            ),
            9 => (self.random.choice([Min, Max, Mod]).unwrap(), 2),
            10 => (Select, 3),
            11 if self.maths => {
                let math = self
                    .random
                    .choice([
                        self::Math::Exp,
                        self::Math::Sin,
                        self::Math::Atan2,
                        self::Math::Pow,
                    ])
                    .unwrap();
                (Math(math), math.arity())
            }
            12 => {
                let (operand, ty) = (
                    self.expression(inputs, depth - 1),
                    self.random.choice(TYPES).unwrap(),
                );
                return self.node(Node::Cast(operand, ty));
            }
            13 | 14 => {
                let exponents = [
                    Node::Integer(-1),
                    Node::Integer(2),
                    Node::Integer(5),
                    Node::Rational(1, 2),
                ];
                let exponent = self.random.choice(exponents).unwrap();
                let operands = vec![self.expression(inputs, depth - 1), self.node(exponent)];
                return self.node(Node::Apply(Pow, operands));
            }
            15 => return self.lookup(inputs, depth),
            _ => (Add, 2),
        };
        let mut operands: Vec<_> = (0..arity)
            .map(|_| self.expression(inputs, depth - 1))
            .collect();
        if matches!(
            function,
            IntDiv | IntRem | BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight
        ) {
            let ty = self.random.choice(&TYPES[1..9]).unwrap();
            operands
                .iter_mut()
                .for_each(|operand| *operand = self.node(Node::Cast(*operand, *ty)));
        }
        self.node(Node::Apply(function, operands))
    }

    /// An entry of a table, by an index that is wrapped, masked or clamped into it.
    fn lookup(&mut self, inputs: usize, depth: u32) -> NodeId {
        use Function::*;
        let length = self.random.i64(2..7);
        let ty = *self.random.choice(&TYPES[1..8]).unwrap();
        let any = self.expression(inputs, depth - 1);
        let any = self.node(Node::Cast(any, ty));
        let [zero, last, count] = [0, length - 1, length].map(|value| self.integer(value));
        let index = match self.random.u8(..3) {
            0 => Node::Apply(Mod, vec![any, count]),
            1 => Node::Apply(BitAnd, vec![any, last]),
            _ => Node::Apply(
                Min,
                vec![last, self.node(Node::Apply(Max, vec![zero, any]))],
            ),
        };
        let (index, are_numbers) = (self.node(index), self.random.u8(..4) > 0);
        let entry = |_| {
            if are_numbers {
                let number = self.random.i64(-9..99);
                self.integer(number)
            } else {
                self.leaf(inputs)
            }
        };
        let entries = (0..length).map(entry).collect();
        self.node(Node::Lookup(index, entries))
    }

    fn leaf(&mut self, inputs: usize) -> NodeId {
        let fields = self.stencil.fields.len();
        let node = match self.random.u8(0..24) {
            0 | 1 => Node::Integer(self.random.i128(-3..8)),
            2 => Node::Rational(self.random.i128(-5..5), 3),
            3 => Node::Float(
                self.random
                    .choice([0.1, -2.5, 1e30, 1e-42, f64::INFINITY])
                    .unwrap(),
            ),
            4 | 5 => Node::Symbol(self.random.usize(0..2)),
            6 => Node::Coordinate(
                self.random
                    .usize(0..self.stencil.fields[0].spatial_dimensions),
            ),
            7 => Node::Extent(0, 0),
            8 => {
                let shifted = self.random.u8(0..4) == 0;
                return self.access(0, shifted);
            }
            _ => {
                let field = self.random.usize(inputs..fields);
                return self.access(field, true);
            }
        };
        self.node(node)
    }
}
