//! Whether torch.profiler is using CUPTI.
//!
//! CUPTI itself cannot tell: torch.profiler may stay subscribed long after it has stopped, and it
//! may record without a subscription.

use kernroof::timing::OtherProfiler;
use pyo3::prelude::*;

use super::imported;

/// What the interpreter knows about other users of CUPTI. Imports nothing.
pub fn other_profiler(py: Python<'_>) -> OtherProfiler {
    match imported(py, "torch.autograd.profiler").map(|module| is_recording(&module)) {
        Some(Ok(true)) => OtherProfiler::Recording,
        Some(Ok(false)) => OtherProfiler::Idle,
        // The flag is private to PyTorch. Without it, CUPTI is not taken from a subscriber.
        Some(Err(_)) | None => OtherProfiler::Unknown,
    }
}

/// Unlike `torch.autograd._profiler_enabled()`, the flag holds for every thread.
fn is_recording(profiler: &Bound<'_, PyAny>) -> PyResult<bool> {
    profiler.getattr("_is_profiler_enabled")?.is_truthy()
}
