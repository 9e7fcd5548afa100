//! Figures and names as reports write them.

use kernroof_units::text::steers;
pub(crate) use kernroof_units::text::{binary_size as size, counted};
use kernroof_units::with_prefix;

use crate::lists::distinct;

pub(crate) fn time(seconds: f64) -> String {
    with_prefix(seconds, "s")
}

pub(crate) fn bandwidth(bytes_per_second: f64) -> String {
    with_prefix(bytes_per_second, "B/s")
}

pub(crate) fn flop_rate(flops_per_second: f64) -> String {
    with_prefix(flops_per_second, "FLOP/s")
}

/// Three digits, or all those before the point.
pub(crate) fn digits(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return (value + 0.0).to_string();
    }
    let decimals = 2.0 - value.abs().log10().floor();
    if !(-12.0..=7.0).contains(&decimals) {
        return format!("{value:.2e}");
    }
    format!("{value:.*}", decimals.max(0.0) as usize)
}

/// The same, without zeros at the end of a fraction.
pub(crate) fn plain(value: f64) -> String {
    let text = digits(value);
    if text.contains('.') && !text.contains('e') {
        return text.trim_end_matches('0').trim_end_matches('.').into();
    }
    text
}

pub(crate) fn percent(fraction: f64) -> String {
    let is_tiny = fraction != 0.0 && fraction.abs() < 0.00095;
    let decimals = usize::from(fraction.abs() < 0.095) + usize::from(is_tiny);
    format!("{:.decimals$}%", 100.0 * fraction)
}

pub(crate) fn change(fraction: f64) -> String {
    if fraction.abs() < 0.0005 {
        return "0.0%".into();
    }
    format!("{:+.1}%", 100.0 * fraction).replace('-', "−")
}

/// The parts that are not empty, with dots between them.
pub(crate) fn dotted<T: AsRef<str>>(parts: impl IntoIterator<Item = T>) -> String {
    separated(parts, " · ")
}

/// The parts that are not empty, with `separator` between them.
pub(crate) fn separated<T: AsRef<str>>(
    parts: impl IntoIterator<Item = T>,
    separator: &str,
) -> String {
    let parts = Vec::from_iter(parts);
    let parts = parts.iter().map(AsRef::as_ref);
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join(separator)
}

/// The first few different ones.
pub(crate) fn listed(names: impl IntoIterator<Item = String>) -> String {
    const MOST: usize = 4;
    let mut names = distinct(names.into_iter().filter(|name| !name.is_empty()));
    if names.len() > MOST {
        let more = names.split_off(MOST - 1).len();
        names.push(format!("{more} more"));
    }
    names.join("; ")
}

/// A device, with its threads if it is a CPU.
pub(crate) fn device(name: &str, threads: Option<usize>) -> String {
    format!(
        "{name}{}",
        said(", ", threads.map(|count| counted(count, "thread")), "")
    )
}

/// As in `M=10 N=20`.
pub fn sizes<'a>(sizes: impl IntoIterator<Item = (&'a String, &'a i64)>) -> String {
    separated(
        sizes
            .into_iter()
            .map(|(name, size)| format!("{name}={size}")),
        " ",
    )
}

/// Nothing if there is no value.
pub(crate) fn shown(value: Option<impl ToString>) -> String {
    said("", value, "")
}

/// A value between two words, or nothing.
pub(crate) fn said(before: &str, value: Option<impl ToString>, after: &str) -> String {
    value.map_or_else(String::new, |value| {
        format!("{before}{}{after}", value.to_string())
    })
}

/// A figure as `write` has it, or nothing.
pub(crate) fn cell(value: Option<f64>, write: fn(f64) -> String) -> String {
    shown(value.filter(|value| value.is_finite()).map(write))
}

/// The same for a figure that is zero only if a file lacks it.
pub(crate) fn known(figure: f64, write: fn(f64) -> String) -> String {
    cell(positive(figure), write)
}

/// The figure, if something can be divided by it.
pub(crate) fn positive(figure: f64) -> Option<f64> {
    Some(figure).filter(|figure| figure.is_normal() && *figure > 0.0)
}

/// Spells out the characters that XML forbids, or that reorder the text around them.
pub(crate) fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '\n' | '\t' => shown.push(letter),
            '\r' => {}
            _ if steers(letter) || matches!(letter, '\u{fffe}' | '\u{ffff}') => {
                shown.extend(letter.escape_default());
            }
            _ => shown.push(letter),
        }
    }
    shown
}
