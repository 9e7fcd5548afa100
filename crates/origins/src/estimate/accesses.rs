//! The tensors that an operator reads and writes whole.

use kernroof_units::Bytes;

use crate::operator::{Operator, Tensor, Value, tensors};
use crate::source::Estimate;

/// These do not read the tensor that they change.
const OVERWRITING: [&str; 14] = [
    "copy_",
    "fill_",
    "zero_",
    "normal_",
    "uniform_",
    "random_",
    "bernoulli_",
    "exponential_",
    "log_normal_",
    "cauchy_",
    "geometric_",
    "_foreach_copy_",
    "_foreach_zero_",
    "_foreach_fill_",
];

pub(crate) struct Accesses<'a> {
    pub read: Vec<&'a Tensor>,
    pub written: Vec<&'a Tensor>,
    pub is_in_place: bool,
    /// Whether it also reads what it changes.
    pub is_update: bool,
}

impl<'a> Accesses<'a> {
    pub fn of(operator: &'a Operator, outputs: &'a [Value]) -> Self {
        let (name, arguments) = (operator.aten().unwrap_or_default(), &operator.arguments[..]);
        let is_in_place = name.ends_with('_') && !name.ends_with("__") || name.starts_with("__i");
        let mut written = Vec::from_iter(tensors(outputs));
        let mut inputs = Vec::from_iter(tensors(arguments));
        if !is_in_place {
            // The tensors of `out=` come last.
            for result in written.iter().rev() {
                inputs.pop_if(|last| last.identity() == result.identity());
            }
        } else if written.is_empty() {
            // An optimiser changes all its lists but the second, which has the gradients.
            let changed = arguments.iter().enumerate().filter(|&(position, _)| {
                position == 0 || name.starts_with("_fused_") && position > 1
            });
            written.extend(changed.flat_map(|(_, list)| list.tensors()));
        }
        let overwrites = OVERWRITING.contains(&name);
        if overwrites {
            inputs.drain(..arguments.first().map_or(0, |first| first.tensors().len()));
        }
        inputs.retain(|tensor| !tensor.is_repeat);
        Self {
            read: inputs,
            written,
            is_in_place,
            is_update: is_in_place && !overwrites,
        }
    }

    pub fn estimate(&self) -> Estimate {
        let read = bytes(self.read.iter().copied());
        Estimate::moving(read, bytes(self.written.iter().copied()))
    }
}

pub(super) fn bytes<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Bytes {
    tensors.into_iter().map(Tensor::bytes).sum()
}
