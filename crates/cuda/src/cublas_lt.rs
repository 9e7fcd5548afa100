//! Square matrix products through cuBLASLt, which is optional and loaded when first asked for.
//!
//! The product is `Aᵀ·B` of column-major matrices, the one arrangement that every format has.
//! Sums are kept in single precision.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use crate::driver::Handle;
use crate::library::functions;
use crate::search::{MAJORS, find};
use crate::sync::get_or_make;
use crate::{DeviceBuffer, Error, Result, Stream};

const R_32F: c_int = 0;
const R_16F: c_int = 2;
const R_16BF: c_int = 14;
const R_8F_E4M3: c_int = 28;
const COMPUTE_32F: c_int = 68;
const COMPUTE_32F_FAST_TF32: c_int = 77;
const DESC_TRANSA: c_int = 3;
const OP_T: i32 = 1;
const PREF_MAX_WORKSPACE_BYTES: c_int = 1;
const STATUS_NOT_SUPPORTED: c_int = 15;

/// What NVIDIA recommends for Hopper, and more than older GPUs need.
const WORKSPACE_BYTES: usize = 32 << 20;
const MOST_ALGORITHMS: usize = 4;

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Heuristic {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    state: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

functions!(Api {
    fn cublasLtCreate(*mut Handle);
    fn cublasLtDestroy(Handle);
    fn cublasLtMatmulDescCreate(*mut Handle, c_int, c_int);
    fn cublasLtMatmulDescDestroy(Handle);
    fn cublasLtMatmulDescSetAttribute(Handle, c_int, *const c_void, usize);
    fn cublasLtMatrixLayoutCreate(*mut Handle, c_int, u64, u64, i64);
    fn cublasLtMatrixLayoutDestroy(Handle);
    fn cublasLtMatmulPreferenceCreate(*mut Handle);
    fn cublasLtMatmulPreferenceDestroy(Handle);
    fn cublasLtMatmulPreferenceSetAttribute(Handle, c_int, *const c_void, usize);
    fn cublasLtMatmulAlgoGetHeuristic(
        Handle, Handle, Handle, Handle, Handle, Handle, Handle, c_int, *mut Heuristic, *mut c_int,
    );
    fn cublasLtMatmul(
        Handle, Handle, *const f32, u64, Handle, u64, Handle, *const f32, u64, Handle, u64, Handle,
        *const [u64; 8], u64, usize, Handle,
    );
});

fn api() -> Result<&'static Api> {
    static API: OnceLock<Api> = OnceLock::new();
    let bind = |library: &_, _| Api::bind(library);
    get_or_make(&API, || find("cuBLASLt", "libcublasLt", &MAJORS, bind)).map_err(
        |error| match error {
            Error::LibraryMissing { rejected, .. } => Error::NoCublasLt { rejected },
            other => other,
        },
    )
}

macro_rules! call {
    ($api:ident.$name:ident($($argument:expr),* $(,)?)) => {
        match ($api.$name)($($argument),*) {
            0 => Ok(()),
            status => Err(Error::CublasLt { call: stringify!($name), status }),
        }
    };
}

/// One of the library's objects, with the function that destroys it.
#[derive(Debug)]
struct Owned(Handle, unsafe extern "C" fn(Handle) -> c_int);

impl Drop for Owned {
    fn drop(&mut self) {
        if self.0 != 0 {
            // SAFETY: the handle is owned, and the function is the one for its kind.
            unsafe { self.1(self.0) };
        }
    }
}

/// The format of a product's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixFormat {
    /// Stored in single precision, as is the result.
    Tf32,
    /// Half precision, as is the result.
    Fp16,
    /// `bfloat16`, as is the result.
    Bf16,
    /// E4M3, with a result in `bfloat16`.
    Fp8,
}

/// A product of one format and size, ready to be queued in the context that it was made in.
#[derive(Debug)]
pub struct MatrixProduct {
    /// Freeing it waits for queued products, so it is dropped first.
    workspace: DeviceBuffer,
    algorithms: Vec<Heuristic>,
    operation: Owned,
    operand: Owned,
    result: Owned,
    library: Owned,
}

impl MatrixProduct {
    /// Prepares products of `order` × `order` matrices.
    pub fn new(format: MatrixFormat, order: usize) -> Result<Self> {
        let api = api()?;
        let (compute, operand_type, result_type) = match format {
            MatrixFormat::Tf32 => (COMPUTE_32F_FAST_TF32, R_32F, R_32F),
            MatrixFormat::Fp16 => (COMPUTE_32F, R_16F, R_16F),
            MatrixFormat::Bf16 => (COMPUTE_32F, R_16BF, R_16BF),
            MatrixFormat::Fp8 => (COMPUTE_32F, R_8F_E4M3, R_16BF),
        };
        let workspace = DeviceBuffer::allocate(WORKSPACE_BYTES)?;
        let mut library = Owned(0, api.cublasLtDestroy);
        let mut operation = Owned(0, api.cublasLtMatmulDescDestroy);
        let mut preference = Owned(0, api.cublasLtMatmulPreferenceDestroy);
        let [mut operand, mut result] =
            [0; 2].map(|null| Owned(null, api.cublasLtMatrixLayoutDestroy));
        let (n, transposed, room) = (order as u64, OP_T, WORKSPACE_BYTES as u64);
        let (mut found, mut count) = ([Heuristic::default(); MOST_ALGORITHMS], 0);
        // SAFETY: every pointer is to a live value of the type and size that the header names, and
        // each handle is created before it is used.
        unsafe {
            call!(api.cublasLtCreate(&mut library.0))?;
            call!(api.cublasLtMatmulDescCreate(&mut operation.0, compute, R_32F))?;
            let value = (&raw const transposed).cast();
            call!(api.cublasLtMatmulDescSetAttribute(operation.0, DESC_TRANSA, value, 4))?;
            call!(api.cublasLtMatrixLayoutCreate(&mut operand.0, operand_type, n, n, n as i64))?;
            call!(api.cublasLtMatrixLayoutCreate(&mut result.0, result_type, n, n, n as i64))?;
            call!(api.cublasLtMatmulPreferenceCreate(&mut preference.0))?;
            let (attribute, value) = (PREF_MAX_WORKSPACE_BYTES, (&raw const room).cast());
            call!(api.cublasLtMatmulPreferenceSetAttribute(preference.0, attribute, value, 8))?;
            call!(api.cublasLtMatmulAlgoGetHeuristic(
                library.0,
                operation.0,
                operand.0,
                operand.0,
                result.0,
                result.0,
                preference.0,
                MOST_ALGORITHMS as c_int,
                found.as_mut_ptr(),
                &mut count,
            ))?;
        }
        let offered = found.into_iter().take(count.unsigned_abs() as usize);
        let algorithms = Vec::from_iter(offered.filter(|offer| offer.state == 0));
        if algorithms.is_empty() {
            let (call, status) = ("cublasLtMatmulAlgoGetHeuristic", STATUS_NOT_SUPPORTED);
            return Err(Error::CublasLt { call, status });
        }
        Ok(Self {
            workspace,
            algorithms,
            operation,
            operand,
            result,
            library,
        })
    }

    /// How many algorithms the library offers: at least one.
    pub fn algorithms(&self) -> usize {
        self.algorithms.len()
    }

    /// Queues `result = aᵀ·b` on the default stream. `algorithm` is below [`Self::algorithms`].
    ///
    /// # Safety
    /// Each address is that of a whole matrix on the device, aligned to 256 bytes, which stays
    /// allocated until the product has run. The result overlaps neither operand.
    pub unsafe fn queue(&self, algorithm: usize, a: u64, b: u64, result: u64) -> Result<()> {
        let (api, operands, results) = (api()?, self.operand.0, self.result.0);
        // SAFETY: the caller's promise, and the two factors are read before the call returns.
        unsafe {
            call!(api.cublasLtMatmul(
                self.library.0,
                self.operation.0,
                &1.0,
                a,
                operands,
                b,
                operands,
                &0.0,
                result,
                results,
                result,
                results,
                &self.algorithms[algorithm].algorithm,
                self.workspace.address(),
                self.workspace.bytes(),
                Stream::DEFAULT.raw(),
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs cuBLASLt"]
    fn an_installed_library_has_every_function_needing_cublas() {
        assert_eq!(api().err(), None);
    }
}
