//! The report for a terminal. Names come last, so that a long one leaves the columns straight.

use kernroof_compare::Side;
use kernroof_units::text::printable;

use super::summary::{HEADINGS, Summary, cells, explained, whereabouts, which_time};

pub(super) fn render(summary: &Summary) -> String {
    let sources = [Side::Old, Side::New].map(|side| format!("{side}  {}", summary.source(side)));
    let unmatched = (summary.comparison.unmatched.iter())
        .map(|case| format!("{:<11}  {}", whereabouts(case), explained(case)));
    let mut ending = vec![format!("{}: {}.", summary.headline(), summary.tally())];
    ending.extend(summary.legend().into_iter().map(String::from));

    let paragraphs = [sources.into(), rows(summary), unmatched.collect(), ending];
    let text =
        |lines: &Vec<String>| Vec::from_iter(lines.iter().map(|it| printable(it))).join("\n");
    Vec::from_iter(paragraphs.iter().filter(|it| !it.is_empty()).map(text)).join("\n\n")
}

fn rows(summary: &Summary) -> Vec<String> {
    if summary.comparison.rows.is_empty() {
        return Vec::new();
    }
    let mut rows = vec![(HEADINGS.map(String::from), "time".into(), "case")];
    let body = summary.comparison.rows.iter();
    rows.extend(body.map(|row| (cells(&row.change), which_time(row), &*row.name)));
    let widths: [usize; 5] = std::array::from_fn(|column| {
        (rows.iter()).fold(0, |widest, row| widest.max(row.0[column].chars().count()))
    });
    let line = |([old, new, change, interval, verdict], kind, name): &([String; 5], String, _)| {
        let [a, b, c, d, e] = widths;
        format!(
            "{old:>a$}  {new:>b$}  {change:>c$}  {interval:>d$}  {verdict:e$}  {kind:5}  {name}"
        )
    };
    rows.iter().map(line).collect()
}
