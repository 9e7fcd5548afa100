//! The work that a user says is needed, and the roof that it sets.

use kernroof_cuda::Arithmetic;
use kernroof_machine::Machine;
use kernroof_results::roof::Bound;
use kernroof_timing::Cache;
use kernroof_units::{Bytes, Flops};

use crate::roof::{Bounds, least_traffic, rate_of};
use crate::work::Work;

/// The least that any implementation has to move and compute.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Declared {
    pub(super) bytes: Option<Bytes>,
    pub(super) flops: Option<Flops>,
    pub(super) arithmetic: Option<Arithmetic>,
}

/// A declaration that means nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum InvalidWork {
    #[error("{0} must be a finite number that is not negative, but is {1}")]
    Amount(&'static str, f64),

    #[error(
        "dtype {0:?} has no known rate: give float32 or float64, or for tensor cores tf32, bfloat16, \
         float16 or fp8"
    )]
    Dtype(String),

    #[error("dtype says which rate the declared flops have: declare those too, or leave it out")]
    DtypeAlone,
}

impl Declared {
    /// `bytes` are read plus written. `dtype` names the operands of `flops`, as NumPy or PyTorch do.
    pub fn new(
        bytes: Option<f64>,
        flops: Option<f64>,
        dtype: Option<&str>,
    ) -> Result<Self, InvalidWork> {
        let checked = |name, amount: Option<f64>| match amount {
            Some(bad) if !(bad.is_finite() && bad >= 0.0) => Err(InvalidWork::Amount(name, bad)),
            _ => Ok(amount.filter(|&amount| amount > 0.0)),
        };
        if dtype.is_some() && flops.is_none() {
            return Err(InvalidWork::DtypeAlone);
        }
        Ok(Self {
            bytes: checked("bytes", bytes)?.map(Bytes),
            flops: checked("flops", flops)?.map(Flops),
            arithmetic: dtype.map(arithmetic_of).transpose()?,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_none() && self.flops.is_none()
    }

    /// `read_share` of the bytes are read, and the operations are of the kind `arithmetic`. The error
    /// is a kind whose rate is not known.
    pub(super) fn bounds(
        &self,
        machine: &Machine,
        cache: Cache,
        read_share: f64,
        arithmetic: Arithmetic,
        bounds: Bounds,
    ) -> Result<Vec<Bound>, Arithmetic> {
        let bytes = self.bytes.unwrap_or_default();
        let work = Work {
            loaded: bytes * read_share,
            stored: bytes * (1.0 - read_share),
            resident: bytes,
            ..Work::default()
        };
        if self.flops.is_some() && rate_of(machine, arithmetic).is_none() {
            return Err(arithmetic);
        }
        let operations = self.flops.map(|flops| (arithmetic, flops));
        Ok(bounds(
            machine,
            &least_traffic(machine, &work, cache),
            operations.as_slice(),
        ))
    }
}

fn arithmetic_of(dtype: &str) -> Result<Arithmetic, InvalidWork> {
    let name = dtype.to_lowercase();
    Ok(match name.rsplit('.').next().unwrap_or_default() {
        "float32" | "fp32" => Arithmetic::Float32,
        "float64" | "fp64" => Arithmetic::Float64,
        "tf32" => Arithmetic::Tensor("tf32"),
        "bfloat16" | "bf16" => Arithmetic::Tensor("bf16"),
        "float16" | "fp16" => Arithmetic::Tensor("fp16"),
        name if name == "fp8" || name.starts_with("float8") => Arithmetic::Tensor("fp8"),
        _ => return Err(InvalidWork::Dtype(dtype.into())),
    })
}
