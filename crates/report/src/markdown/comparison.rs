//! A comparison for a pull request: what changed in view, and the rest folded away.
//!
//! Users' text appears only in code spans, where nothing is markup, a link or a mention.

use kernroof_results::comparison::{Comparison, Row, Unmatched};
use kernroof_units::text::printable;

use crate::text::comparison::{HEADINGS, cells, headline, legend, source, tally, which_time};

/// The bytes for rows. GitHub refuses a comment of more than 65,536 characters.
const ROOM: usize = 60_000;

/// It fits into a comment.
pub fn comparison(comparison: &Comparison) -> String {
    let (mut changed, rest): (Vec<_>, Vec<_>) =
        (comparison.results.iter()).partition(|row| row.change.is_significant());
    let fraction = |row: &Row| row.change.fraction.unwrap_or_default();
    changed.sort_by(|a, b| fraction(b).total_cmp(&fraction(a)));
    let (failed, unmatched): (Vec<_>, Vec<_>) =
        (comparison.unmatched.iter()).partition(|case| case.failed);
    let item =
        |case: &Unmatched| format!("- {}: {}\n", case.whereabouts(), code(&case.to_string()));

    let mut room = ROOM;
    let mut parts = vec![
        format!("### {}\n", headline(comparison)),
        format!("{}.\n", tally(comparison)),
    ];
    let warnings = comparison.warnings.iter();
    parts.extend(warnings.map(|warning| format!("**Warning:** {}\n", code(warning))));
    parts.extend(listed(failed.into_iter().map(item), &mut room));
    parts.extend(table(&changed, &mut room));
    parts.extend(
        listed(unmatched.into_iter().map(item), &mut room).map(|list| folded("Unmatched", &list)),
    );
    parts.extend(table(&rest, &mut room).map(|table| folded("Same, or cannot tell", &table)));
    let [old, new] = [&comparison.old, &comparison.new].map(|side| code(&source(side)));
    parts.push(format!("- old: {old}\n- new: {new}\n"));
    parts.extend(legend(comparison).map(|line| format!("{line}\n")));
    parts.join("\n")
}

fn table(rows: &[&Row], room: &mut usize) -> Option<String> {
    let line = |row: &&Row| {
        // A table is split into cells before its code spans are seen.
        let name = code(&row.name).replace('|', "\\|");
        format!(
            "| {name} | {} | {} |\n",
            which_time(row),
            cells(row).join(" | ")
        )
    };
    let (headings, body) = (HEADINGS.join(" | "), listed(rows.iter().map(line), room)?);
    Some(format!(
        "| case | time | {headings} |\n|---|---|--:|--:|--:|--:|---|\n{body}"
    ))
}

/// As many of `lines` as there is room for, and a count of the others. `None` if there are none.
fn listed(mut lines: impl ExactSizeIterator<Item = String>, room: &mut usize) -> Option<String> {
    let mut text = String::new();
    while let Some(line) = lines.next() {
        let Some(left) = room.checked_sub(line.len()) else {
            return Some(format!(
                "{text}\n{} more did not fit into a comment.\n",
                lines.len() + 1
            ));
        };
        *room = left;
        text += &line;
    }
    (!text.is_empty()).then_some(text)
}

fn folded(title: &str, body: &str) -> String {
    format!("<details><summary>{title}</summary>\n\n{body}\n</details>\n")
}

fn code(text: &str) -> String {
    let text = printable(text);
    let longest_run = text
        .split(|letter| letter != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let space = if longest_run > 0 || text.is_empty() {
        " "
    } else {
        ""
    };
    format!("{fence}{space}{text}{space}{fence}")
}
