//! The verdict on one candidate.

use kernroof_results::check::{Cause, Checked};
use kernroof_results::comparison::Basis;

use super::paragraphs::paragraphs;
use crate::words::{counted, digits, dotted, percent, said};

/// The verdict and the name, and below them the reasons.
pub fn checked(checked: &Checked) -> String {
    let heading = format!("{:<7}  {}", checked.verdict.to_string(), checked.name);
    let fault = checked.fault.iter().flat_map(|fault| fault.text.lines());
    let reasons = (fault.map(String::from))
        .chain(times(checked))
        .chain(roof(checked))
        .chain(checked.causes.iter().map(cause));
    let lines = reasons.map(|line| format!("         {line}"));
    paragraphs([[heading].into_iter().chain(lines).collect()])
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
    let fraction = checked.fraction_of_roof?.min(1.0);
    Some(format!(
        "{} of the roof ({}{}), {} left",
        percent(fraction),
        checked.roof_s?,
        said(", ", checked.limiter, ""),
        percent(1.0 - fraction),
    ))
}

pub(crate) fn cause(cause: &Cause) -> String {
    let place = (cause.file.as_ref().zip(cause.line)).map(|(file, line)| format!("{file}:{line}"));
    format!(
        "{}{} in {}{}: {}",
        cause.kind,
        said(" (", cause.gain.map(digits), "×)"),
        cause.kernel,
        said(", ", place, ""),
        cause.text
    )
}
