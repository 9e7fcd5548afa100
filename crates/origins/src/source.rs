//! What is known of the launches that have one number.

use std::collections::BTreeMap;

use kernroof_cuda::{Arithmetic, OriginId};
use kernroof_results::launches::Origin;
use kernroof_units::{Bytes, Flops};
use serde::{Deserialize, Serialize};

/// By their numbers.
pub type Sources = BTreeMap<OriginId, Source>;

/// A place that launches work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// It lacks its launches and their time.
    pub origin: Origin,
    /// For one launch.
    pub estimate: Option<Estimate>,
    /// If the launch could be fused with its neighbours.
    pub fusion: Option<Fusion>,
}

/// The work that shapes and types call for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// Each element counts once.
    pub read: Bytes,
    /// Likewise.
    pub written: Bytes,
    /// What further passes over the same elements fetch from memory.
    pub read_again: Bytes,
    /// The part of `read` that earlier kernels have left in L2.
    pub read_cached: Bytes,
    /// The part of `written` for which nothing has to leave L2.
    pub written_cached: Bytes,
    /// Other arithmetic is not estimated.
    pub product: Option<Product>,
}

/// The arithmetic of a matrix product, a convolution or attention.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
    /// A multiply-add is two.
    pub flops: Flops,
    /// Where they are carried out.
    pub unit: Unit,
}

/// The ordinary units for a type, or the tensor cores with operands of a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Unit {
    Float32,
    Float64,
    Fp64,
    Tf32,
    Bf16,
    Fp16,
    Fp8,
    Int8,
}

/// A launch's part in a chain of operators that could be one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fusion {
    /// What it adds to the traffic of that kernel. It is negative if it uses up a temporary.
    pub bytes: Bytes,
    /// The part of that kernel's one launch that falls to it.
    pub launches: f64,
    /// Whether the chain is the step of an optimiser that takes `fused=True`.
    pub is_optimizer: bool,
}

impl Estimate {
    pub(crate) fn moving(read: Bytes, written: Bytes) -> Self {
        Self {
            read,
            written,
            ..Self::default()
        }
    }

    /// What is read from the GPU's memory, and written to it.
    pub fn in_memory(&self) -> [Bytes; 2] {
        [
            self.read + self.read_again - self.read_cached,
            self.written - self.written_cached,
        ]
    }
}

impl Unit {
    /// As the counters tell it.
    pub fn arithmetic(self) -> Arithmetic {
        match self {
            Self::Float32 => Arithmetic::Float32,
            Self::Float64 => Arithmetic::Float64,
            Self::Fp64 => Arithmetic::Tensor("fp64"),
            Self::Tf32 => Arithmetic::Tensor("tf32"),
            Self::Bf16 => Arithmetic::Tensor("bf16"),
            Self::Fp16 => Arithmetic::Tensor("fp16"),
            Self::Fp8 => Arithmetic::Tensor("fp8"),
            Self::Int8 => Arithmetic::Tensor("int8"),
        }
    }
}
