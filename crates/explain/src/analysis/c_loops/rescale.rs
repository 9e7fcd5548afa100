//! From the finding on one step of kernroof's kernel to that on a whole run of the loops.

use kernroof_results::finding::{Check, Finding, Subject, Version};

use crate::roof::scaled;
use crate::warning::Warning;

/// kernroof's program may take several `steps` for each of the `time_steps` of the loops.
/// `agreement` is the largest relative difference from the loops as `written`, or one that is too large.
pub(super) fn whole_run(
    mut finding: Finding,
    steps: u64,
    time_steps: u64,
    written: &Finding,
    agreement: Result<f64, String>,
) -> Finding {
    // It is about what a caller from Python can do. The loops as written have their own.
    finding.advice.clear();
    let factor = steps as f64;
    let mut times = vec![&mut finding.time_s];
    times.extend(
        finding
            .roof_s
            .iter_mut()
            .chain(&mut finding.ranked_samples_s),
    );
    times.extend((finding.interval.iter_mut()).flat_map(|ends| [&mut ends.low, &mut ends.high]));
    if let Some(predicted) = &mut finding.prediction {
        times.push(&mut predicted.time_s);
        times.extend(&mut predicted.plain_step_s);
        times.extend(predicted.parts.iter_mut().map(|part| &mut part.time_s));
    }
    times.into_iter().for_each(|time| *time = *time * factor);
    finding.bytes = finding.bytes.map(|bytes| bytes * factor);
    finding.flops = finding.flops.map(|flops| flops * factor);
    (finding.bounds.iter_mut()).for_each(|bound| *bound = scaled(*bound, factor));
    if steps > 1 {
        let step = if steps == time_steps {
            "time step"
        } else {
            "sweep"
        };
        finding.method += &format!("; {steps} times the median of one {step}");
    }
    if let Subject::Stencil(stencil) = &mut finding.subject {
        if let Some(run) = &mut stencil.iterate {
            run.sweep_roof_s = run.sweep_roof_s * factor;
        }
        stencil.copy_s = stencil.copy_s.map(|time| time * factor);
        stencil.cells = stencil.cells.saturating_mul(steps);
        (stencil.version, stencil.time_steps) = (Some(Version::Kernroof), Some(time_steps));
        stencil.speedup = Some(written.time_s / finding.time_s);
        stencil.largest_error = agreement.clone().ok().filter(|&error| error > 0.0);
        stencil.check = match stencil.check {
            _ if agreement.is_err() => Some(Check::Different),
            Some(Check::Different) => Some(Check::Different),
            check => stencil.largest_error.map(|_| Check::Close).or(check),
        };
    }
    let difference = agreement.err().map(Warning::UnlikeAsWritten);
    finding.warnings.splice(..0, difference.map(Into::into));
    finding
}
