//! A call of a PyTorch operator, as far as it decides the work.

use std::hash::{Hash, Hasher};

use kernroof_units::Bytes;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub(crate) type Extents = SmallVec<[i64; 5]>;

/// The least that memory moves, in bytes.
pub(crate) const SECTOR: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Dtype {
    pub name: &'static str,
    pub size: u8,
}

/// Which tensor it is. All are equal, so that calls on other tensors of the same shapes are too.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Address {
    pub storage: usize,
    pub offset: i64,
    /// If not, it needs no gradient.
    pub has_autograd: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tensor {
    pub dtype: Dtype,
    pub shape: Extents,
    /// The elements that have to move: fewer than the shape has if it is broadcast or overlaps itself,
    /// and more if others lie between them in their sectors.
    pub distinct: i64,
    pub address: Address,
    /// Whether an earlier argument is the same.
    pub is_repeat: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Tensor(Tensor),
    Tensors(Vec<Tensor>),
    Flag(bool),
    Integer(i64),
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Operator {
    /// Such as `aten::mm`.
    pub name: String,
    pub arguments: Vec<Value>,
}

impl PartialEq for Address {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Address {}

impl Hash for Address {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Tensor {
    pub fn new(dtype: Dtype, shape: &[i64], strides: &[i64], address: Address) -> Self {
        let (mut elements, mut span) = (1_i64, 1_i64);
        for (&size, &stride) in shape.iter().zip(strides) {
            elements = elements.saturating_mul(if stride == 0 { size.min(1) } else { size });
            span = span.saturating_add((size - 1).max(0).saturating_mul(stride));
        }
        Self {
            dtype,
            shape: shape.into(),
            distinct: if elements >= span || elements == 0 {
                elements.min(span)
            } else {
                in_sectors(shape, strides, SECTOR / i64::from(dtype.size)).min(span)
            },
            address,
            is_repeat: false,
        }
    }

    pub fn elements(&self) -> f64 {
        self.shape.iter().map(|&size| size as f64).product()
    }

    pub fn bytes(&self) -> Bytes {
        Bytes(self.distinct as f64 * f64::from(self.dtype.size))
    }

    /// Tells tensors apart that exist at the same time.
    pub fn identity(&self) -> (usize, i64, i64) {
        (self.address.storage, self.address.offset, self.distinct)
    }
}

/// The elements in the sectors that a tensor with gaps touches, if a sector holds so many.
fn in_sectors(shape: &[i64], strides: &[i64], sector: i64) -> i64 {
    let axes = strides.iter().copied().zip(shape.iter().copied());
    let mut axes = SmallVec::<[_; 5]>::from_iter(axes);
    axes.sort_unstable();
    let (mut run, mut runs) = (1_i64, 1_i64);
    for (stride, size) in axes {
        if stride <= run.max(sector) {
            run = run.saturating_add((size - 1).saturating_mul(stride));
        } else {
            runs = runs.saturating_mul(size);
        }
    }
    runs.saturating_mul(run.max(sector))
}

impl Value {
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Tensors(tensors) => tensors,
            _ => &[],
        }
    }
}

pub(crate) fn tensors(values: &[Value]) -> impl Iterator<Item = &Tensor> {
    values.iter().flat_map(Value::tensors)
}

impl Operator {
    /// Its name in PyTorch's own namespace, if it is there.
    pub fn aten(&self) -> Option<&str> {
        self.name.strip_prefix("aten::")
    }

    pub fn tensor(&self, position: usize) -> Option<&Tensor> {
        self.arguments.get(position)?.tensors().first()
    }

    /// Finds the repeated tensors, and forgets integers that may change with each step. Those of
    /// attention choose its mask.
    pub fn settle(&mut self) {
        let (mut seen, keeps_integers) = (FxHashSet::default(), self.name.contains("attention"));
        let mut note = |tensor: &mut Tensor| tensor.is_repeat = !seen.insert(tensor.identity());
        for argument in &mut self.arguments {
            match argument {
                Value::Tensor(tensor) => note(tensor),
                Value::Tensors(tensors) => tensors.iter_mut().for_each(&mut note),
                Value::Integer(_) if !keeps_integers => *argument = Value::Other,
                _ => {}
            }
        }
    }
}
