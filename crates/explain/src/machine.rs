//! Descriptions of devices: measuring them, and the files that carry them to other computers.

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use kernroof_cuda::Device as Gpu;
pub use kernroof_machine::{
    Bandwidths, Cache, Doubt, FormatError, Machine, Peaks, Processor, from_json, shipped,
    shipped_names, to_json,
};
pub use kernroof_probe::{Error, Observer, Progress};
use kernroof_timing::OtherProfiler;

/// Hundreds of times the size of a real machine file or C source.
const MOST_BYTES: u64 = 64 << 20;

/// Something to probe. It is read from `cpu`, `gpu`, `gpu:1` or `1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// The cores that this process may use.
    Cpu,
    /// The GPU with this number.
    Gpu(u32),
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "gpu" | "cuda" => Ok(Self::Gpu(0)),
            name => (name
                .strip_prefix("gpu:")
                .or(name.strip_prefix("cuda:"))
                .unwrap_or(name)
                .parse())
            .map(Self::Gpu)
            .map_err(|_| format!("{text:?} is no device: give cpu, gpu or gpu:N")),
        }
    }
}

/// Measures the whole description of `device`. With `cached`, an earlier one will do.
pub fn probe(
    device: Device,
    cached: bool,
    other_profiler: OtherProfiler,
    observer: Observer,
) -> Result<Machine, Error> {
    match device {
        Device::Cpu => kernroof_probe::survey_cpu(cached, observer),
        Device::Gpu(ordinal) => {
            let context = Gpu::get(ordinal)?.primary_context()?;
            kernroof_probe::survey_gpu(context, other_profiler, cached, observer)
        }
    }
}

/// The CPU as a prediction needs it: the last full probe, or else the best of some brief ones.
pub fn probe_briefly() -> Result<Machine, Error> {
    kernroof_probe::survey_cpu_briefly(kernroof_probe::Reuse::Any)
}

/// A machine file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ReadError {
    #[error(
        "{0:?} cannot be read ({1}): give a file that kernroof probe --json wrote, or one of {names}",
        names = Vec::from_iter(shipped_names()).join(", ")
    )]
    Unreadable(PathBuf, io::Error),

    #[error("{0:?}: {1}")]
    Format(PathBuf, FormatError),
}

/// The devices in a machine file. Where there is no such file, `path` may name a [`shipped`] one.
pub fn read(path: &Path) -> Result<Vec<Machine>, ReadError> {
    if let Some(machine) = path.to_str().filter(|_| !path.exists()).and_then(shipped) {
        return Ok(vec![machine]);
    }
    let bytes = read_bounded(path).map_err(|reason| ReadError::Unreadable(path.into(), reason))?;
    from_json(&kernroof_results::encoding::strict_json(bytes))
        .map_err(|reason| ReadError::Format(path.into(), reason))
}

/// All of a file, unless it is far too large or has no end.
pub fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    kernroof_toolchain::read_at_most(path, MOST_BYTES)
}
