//! What can go wrong, in words that say what to do about it.

use crate::Version;

/// The result of a call into CUDA.
pub type Result<T> = std::result::Result<T, Error>;

/// A piece of CUDA that is missing, or a call into it that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(
        "no NVIDIA driver was found ({reason}). The GPU needs one: install it, or in a container \
         pass the GPU in (docker run --gpus all)"
    )]
    NoDriver { reason: String },

    #[error(
        "the NVIDIA driver supports CUDA {found}, and kernroof needs 12.0: update it to release \
         525 or later"
    )]
    DriverTooOld { found: Version },

    #[error("the NVIDIA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES")]
    NoDevice,

    #[error("there is no GPU {ordinal}: {count} visible, counted from 0")]
    NoSuchDevice { ordinal: u32, count: u32 },

    #[error(
        "CUDA was initialised before this process was forked, and cannot be used in the child: \
         start workers with multiprocessing's 'spawn' method, or fork before the first GPU call"
    )]
    Forked,

    #[error(
        "{library} was not found{}. Install it with {}, or list the folder that holds it in \
         KERNROOF_CUDA_PATH",
        passed_over(rejected),
        install_command(*cuda_major)
    )]
    LibraryMissing {
        library: &'static str,
        /// The CUDA release that suits the driver, if there is a driver.
        cuda_major: Option<u32>,
        /// Copies that exist but cannot be used, each with the reason.
        rejected: Vec<String>,
    },

    #[error(
        "cuBLASLt was not found{}. Install it with pip install nvidia-cublas (nvidia-cublas-cu12 \
         for drivers before 580), or list the folder that holds it in KERNROOF_CUDA_PATH",
        passed_over(rejected)
    )]
    NoCublasLt { rejected: Vec<String> },

    #[error(
        "{call} failed with status {status}: check that cuBLASLt's release suits the GPU. With \
         CUBLASLT_LOG_LEVEL=1 it says more"
    )]
    CublasLt { call: &'static str, status: i32 },

    #[error("the loaded CUDA library has no function {name}: update it to CUDA 12 or later")]
    SymbolMissing { name: &'static str },

    #[error(
        "NVRTC {nvrtc} cannot compile for compute capability {}.{}, which is older than it \
         supports. CUDA 12 goes back to 5.0: pip install 'kernroof[cu12]'",
        compute_capability.0,
        compute_capability.1
    )]
    DeviceTooOld {
        nvrtc: Version,
        compute_capability: (u32, u32),
    },

    #[error("NVRTC could not compile the kernel ({status}):\n{log}")]
    Compilation { status: String, log: String },

    #[error("{what} contains a NUL character, which CUDA cannot take: remove it")]
    NulCharacter { what: &'static str },

    #[error("the GPU code is empty or cut short: compile it again")]
    DamagedImage,

    #[error("the GPU code has no kernel {name:?}: declare it extern \"C\" __global__")]
    NoSuchFunction { name: String },

    #[error(
        "CUDA knows no memory at address {address:#x}: the array is not on a GPU, or was freed"
    )]
    UnknownPointer { address: u64 },

    #[error(
        "the GPU has no room for {bytes} more bytes: use smaller arrays, or free what other \
         libraries keep in their memory pools"
    )]
    OutOfMemory { bytes: usize },

    #[error(
        "this GPU has no memory pools, so a CUDA graph cannot own the memory that a reduction \
         needs: call the kernel outside the capture"
    )]
    CaptureWithoutPools,

    #[error(
        "another profiler, such as torch.profiler or Nsight, is using CUPTI: measure outside it"
    )]
    CuptiTaken,

    #[error("{call} failed with {name}: check that CUPTI's release suits the driver and the GPU")]
    Cupti { call: &'static str, name: String },

    #[error("CUPTI's trace cannot be trusted, as {what}: check that no other profiler is running")]
    TraceIncomplete { what: &'static str },

    #[error(
        "CUPTI records nothing that the GPU runs: update it if the GPU is newer than it, and under \
         WSL2 allow access to the GPU's performance counters in the NVIDIA Control Panel"
    )]
    NoGpuRecords,

    #[error(
        "another profiler, such as torch.profiler, changed CUPTI's clock, so there are no times: \
         take it out of the program"
    )]
    ClockChanged,

    #[error(
        "the driver lets only administrators read the GPU's counters. Run as root (in a container: \
         --cap-add SYS_ADMIN), or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in \
         /etc/modprobe.d/nvidia-counters.conf and reboot"
    )]
    CountersForbidden,

    #[error(
        "CUPTI {found} has no range profiler, which came with 12.6: pip install -U \
         nvidia-cuda-cupti-cu12"
    )]
    CountersNeedNewerCupti { found: Version },

    #[error(
        "the GPU's counters cannot be read ({reason}). They need compute capability 7.0, a virtual \
         machine or sandbox that passes them on, and no other reader: `dcgmi profile --pause` \
         stops DCGM's"
    )]
    CountersUnsupported { reason: String },

    #[error("the launch could not be counted, as {what}")]
    NotCounted { what: &'static str },

    #[error("{call} failed with {name} ({code}): {description}")]
    Driver {
        call: &'static str,
        code: i32,
        name: String,
        description: String,
    },
}

impl Error {
    /// The error of an allocation of so many bytes.
    pub(crate) fn allocating(self, bytes: usize) -> Self {
        const OUT_OF_MEMORY: i32 = 2;
        match self {
            Self::Driver { code, .. } if code == OUT_OF_MEMORY => Self::OutOfMemory { bytes },
            other => other,
        }
    }
}

fn passed_over(rejected: &[String]) -> String {
    match rejected {
        [] => String::new(),
        _ => format!(" in a usable copy ({})", rejected.join("; ")),
    }
}

fn install_command(cuda_major: Option<u32>) -> String {
    match cuda_major {
        Some(major) => format!("pip install 'kernroof[cu{major}]'"),
        None => "pip install 'kernroof[cu13]' (or 'kernroof[cu12]' for drivers before 580)".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_names_the_extra_that_suits_the_driver() {
        let error = Error::LibraryMissing {
            library: "NVRTC",
            cuda_major: Some(12),
            rejected: vec!["/x/libnvrtc.so.13 is newer than the driver".into()],
        };
        assert_eq!(
            error.to_string(),
            "NVRTC was not found in a usable copy (/x/libnvrtc.so.13 is newer than the driver). \
             Install it with pip install 'kernroof[cu12]', or list the folder that holds it in \
             KERNROOF_CUDA_PATH"
        );
    }
}
