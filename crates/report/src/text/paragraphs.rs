//! Lines as text that cannot steer a terminal.

use kernroof_units::text::printable;

use crate::words::separated;

/// Empty ones are left out.
pub(super) fn paragraphs(all: impl IntoIterator<Item = Vec<String>>) -> String {
    let text =
        |lines: Vec<String>| separated(lines.iter().map(|line| printable(line.trim_end())), "\n");
    separated(all.into_iter().map(text), "\n\n")
}

/// A report with its warnings below it, as a result prints in a program.
pub fn with_warnings<T: ToString>(report: String, warnings: impl IntoIterator<Item = T>) -> String {
    warnings.into_iter().fold(report, |text, warning| {
        let lines = Vec::from_iter(warning.to_string().lines().map(printable));
        text + "\n  warning: " + &lines.join("\n")
    })
}

/// A piece of advice, whose further lines are code.
pub(super) fn next(advice: &str) -> impl Iterator<Item = String> {
    let margins = ["Next: "].into_iter().chain(std::iter::repeat("    "));
    (margins.zip(advice.lines())).map(|(margin, line)| format!("{margin}{line}"))
}
