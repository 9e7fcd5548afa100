//! Turns assignments into typed instructions. Sums, products and powers are in `arithmetic.rs`.

use std::collections::HashSet;

use super::signature::Signature;
use super::state::{Binding, Context, Lowered, Lowering, Memo};
use super::typing::{Inferred, Kind};
use super::validate::validate_body;
use super::{Assignment, Function, Node, NodeId, Reciprocals, Stencil, StencilError, parameters};
use crate::{
    ArrayId, Binary, Body, Builder, Constant, Meaning, Op, Scalar, Type, Unary, ValueId, Variable,
};

/// What the cells of each nest do, and the scalars that they take.
pub(super) struct Cells {
    pub bodies: Vec<Body>,
    pub scalars: Vec<Scalar>,
    pub reciprocals: Option<Reciprocals>,
}

/// Each of the `nests` has a signature for each of its phases. The first has all that the others have.
pub(super) fn cells(
    stencil: &Stencil,
    nests: &[&[Signature]],
    use_reciprocals: bool,
) -> Result<Cells, StencilError> {
    let (declared, mut bodies, mut reciprocals) = (&nests[0][0].scalars, Vec::new(), None);
    let mut scalars = declared.clone();
    for phases in nests {
        let mut lowering = Lowering {
            stencil,
            signature: &phases[0],
            builder: Builder::default(),
            listed: Vec::new(),
            bindings: Vec::new(),
            scalars,
            use_reciprocals,
            reciprocals: Vec::new(),
            memo: Memo::default(),
            planes: Default::default(),
            target: "",
        };
        lowering.read_coordinates();
        for signature in *phases {
            lowering.signature = signature;
            lowering.cell()?;
        }
        if bodies.is_empty() {
            reciprocals = Reciprocals::of(&mut lowering.builder, &lowering.reciprocals);
        }
        let body = lowering.builder.finish().with_narrow_indices();
        validate_body(&body, &phases[0].arrays)?;
        bodies.push(body);
        scalars = lowering.scalars;
    }
    Ok(Cells {
        scalars: parameters::in_use(&scalars, declared.len(), &mut bodies),
        bodies,
        reciprocals,
    })
}

impl Lowering<'_> {
    fn cell(&mut self) -> Result<(), StencilError> {
        let (stencil, signature, mut written) = (self.stencil, self.signature, HashSet::new());
        self.bindings = vec![None; stencil.symbols.len()];
        for &Assignment { target, value } in &stencil.assignments {
            self.memo = Memo::default();
            match &stencil.nodes[target] {
                Node::Symbol(symbol) => self.assign_symbol(*symbol, value)?,
                Node::Access(access) => {
                    let array = &signature.arrays[access.field];
                    self.target = &array.name;
                    let place = self.place(access)?;
                    if !written.insert(place.clone()) && !stencil.allow_double_writes {
                        return Err(StencilError::DoubleWrite(array.name.clone()));
                    }
                    let value = self.assigned(value, array.element)?;
                    self.builder.add(place.store(value), array.element);
                }
                &Node::Reduction(kind, symbol) => {
                    let result = signature.results[symbol].expect("each result has been declared");
                    let array = &signature.arrays[result.0];
                    self.target = &array.name;
                    let term = self.assigned(value, array.element)?;
                    (self.builder).add(Op::Reduce(kind, result, term), array.element);
                }
                &Node::AxisReduction(kind, element) => {
                    let Node::Access(result) = &stencil.nodes[element] else {
                        unreachable!("targets have been validated")
                    };
                    let array = &signature.arrays[result.field];
                    self.target = &array.name;
                    let term = self.assigned(value, array.element)?;
                    self.reduce_along_axes(kind, result, term)?;
                }
                _ => unreachable!("targets have been validated"),
            }
        }
        Ok(())
    }

    fn assign_symbol(&mut self, symbol: usize, node: NodeId) -> Result<(), StencilError> {
        let declared = &self.stencil.symbols[symbol];
        self.target = &declared.name;
        let found = self.infer(node)?;
        let ty = declared.dtype.unwrap_or(match found.kind {
            Kind::Truth => Type::Bool,
            Kind::Integer => found.wide_integer_type(),
            _ => found
                .join(Inferred::of(self.signature.default_float))
                .working_type(Type::Float64),
        });
        let mut binding = Binding::new(self.assigned(node, ty)?, Inferred::of(ty));
        if declared.dtype.is_none() {
            binding.inferred = found.held_as(ty);
            binding.untyped_parameter = self.untyped_parameter(node);
            if found.kind == Kind::Fraction {
                binding.inferred = found;
                binding.fraction = self.fraction(node, found.wide_integer_type()).ok();
            } else if found.mixes_signs() {
                binding.signed = Some(self.signed_value(node)?);
            }
            if ty == Type::Float32 && !found.has_declared_float {
                binding.unrounded = Some(self.value(node, Context::UNROUNDED)?);
            }
        }
        self.bindings[symbol] = Some(binding);
        Ok(())
    }

    /// The value of `node` for a destination of type `ty`.
    fn assigned(&mut self, node: NodeId, ty: Type) -> Lowered {
        if ty.is_integer() && self.infer(node)?.kind == Kind::Fraction {
            return Err(StencilError::IntegerDivision(self.target.to_owned()));
        }
        self.cast(node, ty)
    }

    fn cast(&mut self, node: NodeId, ty: Type) -> Lowered {
        let inferred = self.infer(node)?.join(Inferred::of(ty));
        if let Node::Apply(Function::Select, operands) = &self.stencil.nodes[node]
            && inferred.kind == Kind::Real
            && ty.is_integer()
        {
            return self.cast_branches(node, operands, ty);
        }
        if inferred.kind == Kind::Fraction && ty.is_integer() {
            return self.rounded(Function::IntDiv, node, ty);
        }
        let own = self.infer(node)?;
        let context = match own.kind {
            _ if ty.is_float() => Context {
                exact: false,
                ..Context::exact(inferred.working_type(self.signature.default_float))
            },
            Kind::Real => self.exact_context(own),
            _ => Context::exact(inferred.working_type(self.signature.default_float)),
        };
        let value = self.value(node, context)?;
        Ok(self.builder.convert(value, ty))
    }

    /// How to compute what is rounded or compared. The default float type must not round integers.
    pub fn exact_context(&self, inferred: Inferred) -> Context {
        if inferred.kind > Kind::Integer && inferred.has_many_digits && !inferred.has_declared_float
        {
            return Context::UNROUNDED;
        }
        Context::exact(inferred.working_type(self.signature.default_float))
    }

    /// A float in one branch must not round the integers of another.
    fn cast_branches(&mut self, node: NodeId, operands: &[NodeId], ty: Type) -> Lowered {
        if let Some(&value) = self.memo.choices.get(&(node, ty)) {
            return Ok(value);
        }
        let condition = self.cast(operands[0], Type::Bool)?;
        let (a, b) = (self.cast(operands[1], ty)?, self.cast(operands[2], ty)?);
        let value = self.builder.select(condition, a, b);
        self.memo.choices.insert((node, ty), value);
        Ok(value)
    }

    pub fn symbol(&mut self, symbol: usize) -> Result<Binding, StencilError> {
        if let Some(scalar) = self.signature.parameters[symbol] {
            let ty = self.signature.scalars[scalar.0].ty;
            let value = self.builder.add(Op::Variable(Variable::Scalar(scalar)), ty);
            if !ty.is_float() || self.stencil.symbols[symbol].dtype.is_some() {
                return Ok(Binding::new(value, Inferred::of(ty)));
            }
            return Ok(Binding {
                untyped_parameter: Some(scalar),
                ..Binding::new(value, Inferred::untyped(Kind::Real).held_as(ty))
            });
        }
        let name = &self.stencil.symbols[symbol].name;
        self.bindings[symbol].ok_or_else(|| StencilError::UsedBeforeAssignment(name.clone()))
    }

    /// The value of `node` as a `context.ty`, which is at least as wide as its inferred type asks.
    pub fn value(&mut self, node: NodeId, context: Context) -> Lowered {
        if let Some(&value) = self.memo.values.get(&(node, context)) {
            return Ok(value);
        }
        let ty = context.ty;
        let value = match self.stencil.nodes[node] {
            Node::Integer(value) => self.builder.integer(ty, value),
            Node::Rational(a, b) => self
                .builder
                .constant(Constant::from_float(ty, a as f64 / b as f64)),
            Node::Float(value) => self.builder.constant(Constant::from_float(ty, value)),
            Node::Boolean(value) => self.builder.constant(value.into()),
            Node::Symbol(symbol) => match self.symbol(symbol)? {
                Binding {
                    signed: Some(value),
                    ..
                } => self.builder.convert_signed(value, ty),
                Binding {
                    untyped_parameter: Some(parameter),
                    ..
                } if context.unrounded => self.reread(parameter, Type::Float64, Meaning::Value),
                Binding {
                    unrounded: Some(value),
                    ..
                } if context.unrounded => value,
                binding => binding.value,
            },
            Node::Coordinate(axis) => self.coordinate(axis)?,
            Node::Extent(field, axis) => self.builder.add(
                Op::Variable(Variable::Extent(ArrayId(field), axis)),
                Type::Int64,
            ),
            Node::Access(ref access) => {
                let element = self.signature.arrays[access.field].element;
                let place = self.place(access)?;
                self.builder.add(place.load(), element)
            }
            Node::Reduction(..) | Node::AxisReduction(..) => {
                return Err(StencilError::ResultInUse(self.target.to_owned()));
            }
            Node::Lookup(index, ref entries) => self.lookup(index, entries, context)?,
            Node::Cast(operand, ty) => self.cast(operand, ty)?,
            Node::Apply(function, ref operands) if function.is_logical() => {
                let truth = self.logic(function, operands)?;
                self.refuse_bitwise(node, function, operands, ty)?;
                truth
            }
            Node::Apply(function, ref operands) => self.call(node, function, operands, context)?,
        };
        let value = self.builder.convert(value, ty);
        self.memo.values.insert((node, context), value);
        Ok(value)
    }

    pub fn values(
        &mut self,
        nodes: &[NodeId],
        context: Context,
    ) -> Result<Vec<ValueId>, StencilError> {
        nodes
            .iter()
            .map(|&node| self.value(node, context))
            .collect()
    }

    fn logic(&mut self, function: Function, operands: &[NodeId]) -> Lowered {
        use Function::*;
        if let And | Or | Xor | Not = function {
            let truths: Result<Vec<_>, _> = operands
                .iter()
                .map(|&operand| self.cast(operand, Type::Bool))
                .collect();
            return Ok(self.combine(function, &truths?));
        }
        self.comparison(function, operands)
    }

    /// SymPy's `& | ^ ~` are logical, but C's and NumPy's work on the bits of numbers. `a | b` and
    /// `~a` pass as conditions, where SymPy itself makes them from the branches of a `Piecewise`.
    fn refuse_bitwise(
        &mut self,
        node: NodeId,
        function: Function,
        operands: &[NodeId],
        ty: Type,
    ) -> Result<(), StencilError> {
        use Function::*;
        let Memo {
            inferred,
            logic_on_numbers,
            ..
        } = &mut self.memo;
        let is_number =
            |operand| inferred[operand].kind != Kind::Truth || logic_on_numbers.contains(operand);
        if !matches!(function, And | Or | Xor | Not) || !operands.iter().all(is_number) {
            return Ok(());
        }
        logic_on_numbers.insert(node);
        match (function, ty) {
            (Or | Not, Type::Bool) => Ok(()),
            _ => Err(StencilError::LogicOnNumbers(self.target.to_owned())),
        }
    }

    fn call(
        &mut self,
        node: NodeId,
        function: Function,
        operands: &[NodeId],
        context: Context,
    ) -> Lowered {
        use Function::*;
        let inferred = self.infer(node)?;
        let is_whole = inferred.kind == Kind::Integer;
        if function == Mod
            && let Some(rest) = self.remainder_of_phase(operands)
        {
            return Ok(self.builder.integer(context.ty, rest.into()));
        }
        if function == Mod && is_whole && self.wraps_to_64_bits(operands) {
            return self.cast(operands[0], Type::UInt64);
        }
        if let (Floor | Ceil, true) = (function, is_whole) {
            return self.rounded(function, operands[0], context.ty);
        }
        if is_whole && function.heeds_signs() && self.joined(operands)?.mixes_signs() {
            let is_right_anyway = match function {
                Min | Max | Abs => context.ty.is_float(),
                _ => function == Mod && self.ignores_signs(operands),
            };
            if !is_right_anyway {
                let value = self.signed_call(function, operands)?;
                return Ok(self.builder.convert_signed(value, context.ty));
            }
        }
        if function == Mod
            && is_whole
            && let Some(modulus) = self.delicate_modulus(operands)
        {
            return self.residue(operands[0], modulus, inferred.wide_integer_type());
        }
        let context = match function {
            Add if context.ty.is_float() => return self.sum(operands, context),
            Mul | Pow if context.ty.is_float() => return self.product(node, context),
            Pow => return self.integer_power(operands, context),
            Select => {
                let condition = self.cast(operands[0], Type::Bool)?;
                let condition = self.or_invalid(condition, operands, context)?;
                let branches = self.values(&operands[1..], context)?;
                return Ok(self.builder.select(condition, branches[0], branches[1]));
            }
            // Only the result is unsigned.
            _ if (function.heeds_signs() || function == ShiftRight)
                && context.ty == Type::UInt64
                && inferred.may_be_negative
                && !inferred.mixes_signs() =>
            {
                Context::exact(Type::Int64)
            }
            _ if is_whole && (function == Mod || function.needs_integers()) => {
                let ty = if context.ty.is_integer() {
                    context.ty
                } else {
                    inferred.integer_type()
                };
                Context { ty, ..context }
            }
            Floor | Ceil | Mod | Sign => Context {
                exact: true,
                ..context
            },
            _ => context,
        };
        let values = self.values(operands, context)?;
        if let Min | Max = function {
            return Ok(values[1..].iter().fold(values[0], |a, &b| {
                let extreme = self.combine(function, &[a, b]);
                self.without_invalid(extreme, a, b)
            }));
        }
        Ok(self.combine(function, &values))
    }

    /// Applies a function to operands that already have the type of its result.
    fn combine(&mut self, function: Function, values: &[ValueId]) -> ValueId {
        use Function::*;
        let (builder, first) = (&mut self.builder, values[0]);
        match function {
            Not => return builder.unary(Unary::Not, first),
            Floor => return builder.unary(Unary::Floor, first),
            Ceil => return builder.unary(Unary::Ceil, first),
            Abs => return builder.abs(first),
            Sign => return builder.sign(first),
            Math(math) => {
                return builder.add(Op::Call(math, values.to_vec()), builder.get(first).ty);
            }
            _ => {}
        }
        values[1..].iter().fold(first, |a, &b| match function {
            Min => builder.minimum(a, b),
            Max => builder.maximum(a, b),
            Mod => builder.modulo(a, b),
            ShiftLeft => builder.shift(Binary::ShiftLeft, a, b),
            ShiftRight => builder.shift(Binary::ShiftRight, a, b),
            Add => builder.binary(Binary::Add, a, b),
            Mul => builder.binary(Binary::Multiply, a, b),
            IntDiv => builder.binary(Binary::Divide, a, b),
            IntRem => builder.binary(Binary::Remainder, a, b),
            And | BitAnd => builder.binary(Binary::And, a, b),
            Or | BitOr => builder.binary(Binary::Or, a, b),
            Xor | BitXor => builder.binary(Binary::Xor, a, b),
            _ => unreachable!("{function:?} is lowered by the caller"),
        })
    }
}
