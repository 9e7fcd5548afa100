//! Writes the stages of test programs.

use kernroof_ir::{
    Access, Affine, Array, ArrayId, Binary, Builder, Extent, Kernel, Loop, LoopId, Meaning, Nest,
    Op, Scalar, ScalarId, Type, ValueId, Variable,
};

/// Integers wrap around, so that a wrong order of cells or steps shows in every later one.
pub(super) const TYPE: Type = Type::Int32;

/// One stage under construction. It declares its arguments as it uses them.
pub(super) struct Author {
    pub kernel: Kernel,
    pub body: Builder,
    /// The elements of the first fields. All other arrays have [`TYPE`].
    types: Vec<Type>,
}

impl Author {
    pub(super) fn new() -> Self {
        Self::with_types(&[])
    }

    pub(super) fn with_types(types: &[Type]) -> Self {
        let kernel = Kernel {
            name: "stage".into(),
            arrays: Vec::new(),
            scalars: Vec::new(),
            nests: Vec::new(),
        };
        let (body, types) = (Builder::default(), types.to_vec());
        Self {
            kernel,
            body,
            types,
        }
    }

    pub(super) fn array(&mut self, name: &str, rank: usize) -> ArrayId {
        let arrays = &mut self.kernel.arrays;
        let field = name
            .strip_prefix('f')
            .and_then(|number| number.parse::<usize>().ok());
        let known = arrays.iter().position(|array| array.name == name);
        arrays.extend(known.is_none().then(|| Array {
            name: name.into(),
            member: None,
            is_complex: false,
            element: *field.and_then(|at| self.types.get(at)).unwrap_or(&TYPE),
            shape: vec![Extent::Any; rank],
            strides: None,
        }));
        ArrayId(known.unwrap_or(arrays.len() - 1))
    }

    pub(super) fn scalar(&mut self, name: &str, ty: Type, meaning: Meaning) -> ValueId {
        let (name, scalar) = (name.into(), ScalarId(self.kernel.scalars.len()));
        self.kernel.scalars.push(Scalar { name, ty, meaning });
        self.body.add(Op::Variable(Variable::Scalar(scalar)), ty)
    }

    pub(super) fn cell(&mut self, field: usize, offsets: &[i64]) -> Access {
        let index =
            |(axis, &offset)| Affine::from(Variable::Counter(LoopId(axis))).with_constant(offset);
        Access {
            array: self.array(&format!("f{field}"), offsets.len()),
            subscripts: offsets.iter().enumerate().map(index).collect(),
        }
    }

    /// What a load or a gather finds, as a [`TYPE`].
    pub(super) fn read(&mut self, op: Op) -> ValueId {
        let ty = self.kernel.arrays[op.array().unwrap().0].element;
        let element = self.body.add(op, ty);
        self.body.convert(element, TYPE)
    }

    /// Adds the store or scatter `op` of a `value` to an array.
    pub(super) fn write(&mut self, array: ArrayId, value: ValueId, op: impl FnOnce(ValueId) -> Op) {
        let ty = self.kernel.arrays[array.0].element;
        let value = if ty == Type::Bool {
            let bit = self.body.integer(TYPE, 4);
            self.body.binary(Binary::And, value, bit)
        } else {
            value
        };
        let element = self.body.convert(value, ty);
        self.body.add(op(element), ty);
    }

    pub(super) fn store(&mut self, cell: Access, value: ValueId) {
        self.write(cell.array, value, |element| Op::Store(cell, element));
    }

    /// `3 * sum + term`.
    pub(super) fn mix(&mut self, sum: ValueId, term: ValueId) -> ValueId {
        let (three, term) = (self.body.integer(TYPE, 3), self.body.convert(term, TYPE));
        let product = self.body.binary(Binary::Multiply, sum, three);
        self.body.binary(Binary::Add, product, term)
    }

    pub(super) fn finish(mut self, loops: Vec<Loop>) -> Kernel {
        let body = self.body.finish();
        self.kernel.nests.push(Nest { loops, body });
        self.kernel
    }
}

pub(super) fn range(start: i64, stop: i64, step: i64) -> Loop {
    let (start, stop) = (start.into(), stop.into());
    Loop { start, stop, step }
}
