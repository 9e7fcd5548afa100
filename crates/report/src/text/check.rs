//! The verdict on one candidate.

use kernroof_results::check::{Checked, KernelCause};
use kernroof_results::comparison::Basis;

use super::paragraphs::paragraphs;
use crate::words::{counted, digits, dotted, percent, said};

/// The verdict and the name, and below them the fault or the times.
pub fn verdict(checked: &Checked) -> String {
    let heading = format!("{:<7}  {}", checked.verdict.to_string(), checked.name);
    let fault = checked.fault.iter().flat_map(|fault| fault.text.lines());
    let reasons = fault.map(String::from).chain(times(checked));
    paragraphs([[heading].into_iter().chain(reasons.map(indented)).collect()])
}

/// The lines that follow once it has been profiled. There may be none.
pub fn headroom(checked: &Checked) -> String {
    let advice = checked
        .advice
        .iter()
        .map(|advice| format!("Next: {advice}"));
    let lines = roof(checked)
        .into_iter()
        .chain(checked.causes.iter().map(cause))
        .chain(advice);
    paragraphs([lines.map(indented).collect()])
}

fn indented(line: String) -> String {
    format!("         {line}")
}

/// Such as `2.31× (2.28 to 2.35)`.
pub(crate) fn gain(checked: &Checked) -> String {
    let ends = |(low, high)| format!("{} to {}", digits(low), digits(high));
    said("", checked.gain.map(digits), "×") + &said(" (", checked.interval.map(ends), ")")
}

fn times(checked: &Checked) -> Option<String> {
    let basis = match checked.basis? {
        Basis::Gpu => "GPU busy",
        Basis::Elapsed => "elapsed",
    };
    Some(dotted([
        format!("gain {}", gain(checked)),
        format!("{} → {} {basis}", checked.reference_s?, checked.time_s?),
        format!("{} right", counted(checked.checked_calls, "call")),
        checked.device.clone().unwrap_or_default(),
    ]))
}

fn roof(checked: &Checked) -> Option<String> {
    let fraction = checked.fraction_of_roof?;
    Some(format!(
        "{} of the roof ({}{}), {} left",
        percent(fraction),
        checked.roof_s?,
        said(", ", checked.limiter, ""),
        percent(1.0 - fraction),
    ))
}

pub(crate) fn cause(KernelCause { kernel, cause }: &KernelCause) -> String {
    let place = (cause.file.as_ref().zip(cause.line)).map(|(file, line)| format!("{file}:{line}"));
    format!(
        "{}{} in {}{}: {}",
        cause.kind,
        said(" (", cause.gain.map(digits), "×)"),
        kernel,
        said(", ", place, ""),
        cause.text
    )
}
