//! kernroof's version on the CPU is the fastest that it has: its kernel, or else the C compiler's code
//! for the loops, with the advice followed that changes no operation.

use kernroof_cfront::Compiled;
use kernroof_results::finding::{Check, Finding, Stencil, Subject, Version};

use super::written::Written;

/// A wrong `kernel` is never hidden.
pub(super) fn faster(kernel: Finding, compiled: &Compiled, written: &Written) -> Finding {
    let loops = written
        .improved
        .as_ref()
        .map_or(&written.finding, |(own, _)| own);
    let slowdown = kernel.time_s / loops.time_s.min(written.finding.time_s);
    if slowdown <= 1.0 || kernel.is_wrong() {
        return kernel;
    }
    let why = format!("kernroof's kernel takes {slowdown:.2}× as long");
    in_place_of_kernel(compiled, written, &why, Some(kernel))
}

pub(super) fn in_place_of_kernel(
    compiled: &Compiled,
    written: &Written,
    why: &str,
    kernel: Option<Finding>,
) -> Finding {
    let improved = written.improved.as_ref();
    let (loops, difference, which) = match improved {
        Some((own, difference)) if own.time_s < written.finding.time_s => {
            (own, *difference, "with the advice that needs no flag")
        }
        _ => (&written.finding, 0.0, "as written"),
    };
    let largest_error = Some(difference).filter(|&error| error > 0.0);
    let stencil = Stencil {
        check: Some(largest_error.map_or(Check::Identical, |_| Check::Close)),
        largest_error,
        schedule: format!("the loops {which}, since {why}"),
        version: Some(Version::Kernroof),
        time_steps: Some(compiled.calls),
        speedup: Some(written.finding.time_s / loops.time_s),
        is_kept: true,
        slower_kernel: kernel.map(Box::new),
        ..Stencil::default()
    };
    Finding {
        name: format!("{} by kernroof", compiled.kernel.name),
        subject: Subject::Stencil(stencil),
        advice: Vec::new(),
        warnings: Vec::new(),
        ..loops.clone()
    }
}
