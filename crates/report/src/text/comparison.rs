//! A comparison for a terminal, and the words that its Markdown shares.

use kernroof_results::comparison::{Comparison, Kind, Origin, Row, Source, Verdict};

use super::paragraphs::paragraphs;
use crate::table::{Align, Table};
use crate::words::{counted, dotted, said, shown};

pub(crate) const HEADINGS: [&str; 5] = ["old", "new", "change", "interval", "verdict"];

/// What was compared, a table, and the outcome.
pub fn comparison(comparison: &Comparison) -> String {
    let sources = [("old", &comparison.old), ("new", &comparison.new)];
    let sources = sources.map(|(side, of)| format!("{side}  {}", source(of)));
    let unmatched =
        (comparison.unmatched.iter()).map(|case| format!("{:<11}  {case}", case.whereabouts()));
    let mut ending = vec![format!("{}: {}.", headline(comparison), tally(comparison))];
    ending.extend(legend(comparison).map(String::from));
    paragraphs([
        sources.into(),
        table(&comparison.results),
        unmatched.collect(),
        ending,
    ])
}

fn table(rows: &[Row]) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let row = |row: &Row| [&cells(row)[..], &[which_time(row), row.name.clone()]].concat();
    let headings = [&HEADINGS[..], &["time", "case"]].concat();
    Table::new(&headings, rows.iter().map(row)).lines(|at| {
        if at < 4 {
            Align::Right(0)
        } else {
            Align::Left(5)
        }
    })
}

/// The outcome in a sentence.
pub(crate) fn headline(comparison: &Comparison) -> String {
    let threshold = (100.0 * comparison.threshold.unwrap_or_default()) as f32;
    let regressions = match comparison.regressions() {
        _ if comparison.results.is_empty() => "Nothing was compared".into(),
        0 => format!("No regression beyond {threshold}% was found"),
        count => format!("{} beyond {threshold}%", counted(count, "regression")),
    };
    match comparison.failures() {
        0 => regressions,
        1 => format!("1 case that ran before now fails. {regressions}"),
        count => format!("{count} cases that ran before now fail. {regressions}"),
    }
}

/// How many rows have each verdict.
pub(crate) fn tally(comparison: &Comparison) -> String {
    use Verdict::*;
    let counts = [Slower, Faster, Same, CannotTell]
        .map(|verdict| format!("{} {verdict}", comparison.count(verdict)));
    format!(
        "{}, {} unmatched",
        counts.join(", "),
        comparison.unmatched.len()
    )
}

/// How to read the intervals, and how to narrow them if that is needed.
pub(crate) fn legend(comparison: &Comparison) -> impl Iterator<Item = &'static str> {
    let any = |holds: fn(&Row) -> bool| comparison.results.iter().any(holds);
    let cpu_changed = any(|row| {
        row.kind == Some(Kind::Cpu) && row.unsteady.is_none() && row.change.is_significant()
    });
    let lines = [
        (!comparison.results.is_empty()).then_some(
            "The intervals allow for variation between runs, and hold together with 95% confidence.",
        ),
        any(|row| row.unsteady == Some(true))
            .then_some("The machine was busy or unsteady, and they allow for that too."),
        any(|row| row.calmest).then_some("A calm time is that of the samples that it disturbed least."),
        (comparison.count(Verdict::CannotTell) > 0)
            .then_some("To narrow them, save several runs of each side and use --repeats."),
        (cpu_changed && comparison.assumes_noise).then_some(
            "They assume a quiet machine. On a shared one, confirm CPU times with --repeats.",
        ),
    ];
    lines.into_iter().flatten()
}

/// Where one side came from.
pub(crate) fn source(source: &Source) -> String {
    let commit = |origin: &Origin| {
        let dirty = (origin.dirty == Some(true)).then_some(" with changes");
        Some(format!("{:.10}{}", origin.commit.as_ref()?, shown(dirty)))
    };
    let list = |label, names: &[String]| said(label, names.first().map(|_| names.join(", ")), "");
    dotted([
        source.path.clone(),
        list("", &source.each(|origin| Some(origin.tool.clone()))),
        list("", &source.devices),
        list("timer ", &source.timers),
        list("driver ", &source.each(|origin| origin.driver.clone())),
        list("commit ", &source.each(commit)),
    ])
}

/// The cells under [`HEADINGS`].
pub(crate) fn cells(Row { change, .. }: &Row) -> [String; 5] {
    let regression = change.regression.then(|| "REGRESSION".into());
    [
        change.old.to_string(),
        change.new.to_string(),
        change.fraction_text(),
        change.interval_text(),
        regression.unwrap_or_else(|| change.verdict.to_string()),
    ]
}

/// Which time of its case a row is about.
pub(crate) fn which_time(row: &Row) -> String {
    if row.calmest {
        "calm".into()
    } else {
        shown(row.kind)
    }
}
