//! Copies and fills arrays of any layout, where they are.

use std::sync::{Arc, LazyLock};

use kernroof_ir::adjoint::Cuboid;
use kernroof_ir::{
    Access, Affine, Array, ArrayId, Builder, Constant, Kernel, Layout, Loop, LoopId, Meaning, Nest,
    Op, Scalar, ScalarId, Type, Variable,
};

use crate::memo::Memo;
use crate::{Arguments, Error, Executable, Options, Place};

/// The number of axes, and the types to and from.
type Signature = (usize, Type, Option<Type>);

static KERNELS: LazyLock<Memo<Signature, Arc<Executable>>> = LazyLock::new(|| Memo::new(256));

/// An array with the type of its elements.
#[derive(Clone)]
pub(super) struct Typed(pub Layout, pub Type);

/// What an array is given.
#[derive(Clone)]
pub(super) enum Source {
    /// The elements of another of its shape, converted.
    Array(Typed),
    Value(Constant),
}

impl Typed {
    fn part(&self, part: &Cuboid) -> Self {
        let first = Vec::from_iter(part.0.iter().map(|span| span.start));
        let layout = Layout {
            address: self.0.address_of(&first) as u64,
            shape: part.0.iter().map(|span| span.end - span.start).collect(),
            strides: self.0.strides.clone(),
        };
        Self(layout, self.1)
    }

    /// The same elements as one row, if they are dense and in the order of `other`'s.
    fn flat(&self, other: &Layout) -> Option<Self> {
        let (Self(layout, ty), cells) = (self, self.0.shape.iter().product());
        let dense = Layout::row_major(layout.address, &[cells], ty.size());
        let axes = layout
            .shape
            .iter()
            .zip(&layout.strides)
            .zip(other.packed(ty.size()).strides);
        let mut moving = axes.filter(|&((&length, _), _)| length > 1);
        moving
            .all(|((_, &own), packed)| own == packed)
            .then_some(Self(dense, *ty))
    }

    /// Gives it the values of `source`, but perhaps not in the cells that are `spared`.
    ///
    /// # Safety
    /// The arrays are alive at that `place`, and do not overlap.
    pub unsafe fn assign(
        &self,
        source: &Source,
        spared: Option<&Cuboid>,
        place: Place,
    ) -> Result<(), Error> {
        /// Less is sooner done at once than around a hole.
        const LEAST_SPARED: i64 = 1 << 20;
        let whole = Cuboid::whole(&self.0.shape);
        let spared = spared.filter(|&own| *own == whole || own.volume() >= LEAST_SPARED);
        for part in spared.map_or(vec![whole.clone()], |spared| whole.around(spared)) {
            let source = match source {
                Source::Array(from) => Source::Array(from.part(&part)),
                value => value.clone(),
            };
            // SAFETY: the caller's promise.
            unsafe { self.part(&part).assign_whole(source, place) }?;
        }
        Ok(())
    }

    unsafe fn assign_whole(mut self, mut source: Source, place: Place) -> Result<(), Error> {
        let flat_source = match &source {
            Source::Array(from) => from.flat(&self.0).map(Source::Array),
            value => Some(value.clone()),
        };
        let is_flat = (self.flat(&self.0).zip(flat_source))
            .map(|flat| (self, source) = flat)
            .is_some();
        if let (Place::Gpu(gpu), true) = (place, is_flat) {
            let (_context, to) = (gpu.context.enter()?, self.0.address);
            let bytes = self.0.shape[0] as usize * self.1.size();
            match &source {
                Source::Value(value) if value.bits() == 0 => {
                    // SAFETY: the caller's promise.
                    return Ok(unsafe { kernroof_cuda::fill(to, 0, bytes, gpu.stream) }?);
                }
                Source::Array(Typed(from, ty)) if *ty == self.1 => {
                    // SAFETY: the caller's promise.
                    return Ok(unsafe {
                        kernroof_cuda::copy_on_device(to, from.address, bytes, gpu.stream)
                    }?);
                }
                _ => {}
            }
        }
        let (Self(to, ty), axes) = (self.clone(), self.0.shape.len());
        let (from, layouts, scalars) = match source {
            Source::Array(Typed(from, from_ty)) => (Some(from_ty), vec![to, from], Vec::new()),
            Source::Value(value) => (None, vec![to], vec![value.convert(ty.computed())]),
        };
        let make = || {
            Ok::<_, Error>(Executable::new(assignment(axes, ty, from), Options::default()).into())
        };
        let kernel = KERNELS.get_or_make((axes, ty, from), make)?;
        // SAFETY: the caller's promise.
        unsafe {
            kernel.run(&Arguments {
                layouts,
                scalars,
                place,
            })
        }
    }
}

/// Of another array, or else of a scalar.
fn assignment(axes: usize, to: Type, from: Option<Type>) -> Kernel {
    let array = |(name, element)| Array::plain(name, element, axes);
    let cell = |array| Access {
        array: ArrayId(array),
        subscripts: Vec::from_iter((0..axes).map(|axis| Variable::Counter(LoopId(axis)).into())),
    };
    let along = |axis| Loop {
        start: Affine::default(),
        stop: Variable::Extent(ArrayId(0), axis).into(),
        step: 1,
    };
    let mut builder = Builder::default();
    let value = match from {
        Some(ty) => builder.add(Op::Load(cell(1)), ty),
        None => builder.add(Op::Variable(Variable::Scalar(ScalarId(0))), to.computed()),
    };
    let value = builder.convert(value, to);
    builder.add(Op::Store(cell(0), value), to);
    let scalar = Scalar {
        name: "value".into(),
        ty: to.computed(),
        meaning: Meaning::Value,
    };
    Kernel {
        name: if from.is_some() { "copy" } else { "fill" }.into(),
        arrays: ([("to", to)]
            .into_iter()
            .chain(from.map(|ty| ("from", ty)))
            .map(array))
        .collect(),
        scalars: Vec::from_iter(from.is_none().then_some(scalar)),
        nests: vec![Nest {
            loops: (0..axes).map(along).collect(),
            body: builder.finish(),
        }],
    }
}
