//! The page of `kernroof compare`: each change with its interval, the regressions first.

use kernroof_results::comparison::{Change, Comparison, Source, Unmatched, Verdict};

use crate::chart::{Axis, Entry, Mark, Row, Rows, Rule, Style, Unit};
use crate::lists::distinct;
use crate::page::{Block, Page, Section};
use crate::words::{cell, change, counted, dotted, percent, said, separated, shown};

/// Cases that stayed the same fill a chart only up to this many rows.
const MOST_ROWS: usize = 30;

/// How a verdict is drawn.
#[derive(Clone, Copy)]
struct Marker {
    rank: usize,
    name: &'static str,
    style: Style,
    is_hollow: bool,
}

impl Marker {
    fn of(change: &Change) -> Self {
        let (rank, name, style, is_hollow) = match change.verdict {
            _ if change.regression => (0, "regression", Style(1), false),
            Verdict::Slower => (1, "slower", Style(3), false),
            Verdict::Faster => (2, "faster", Style(2), false),
            Verdict::CannotTell => (3, "cannot tell", Style::GREY, true),
            Verdict::Same => (4, "same", Style(0), true),
        };
        Self {
            rank,
            name,
            style,
            is_hollow,
        }
    }
}

struct Case {
    name: String,
    marker: Marker,
    change: Change,
}

pub(super) fn page(comparison: &Comparison) -> Page {
    let cases = cases(comparison);
    let count = |verdict| comparison.count(verdict).to_string();
    let mut blocks = vec![Block::Facts(vec![
        ("slower", count(Verdict::Slower)),
        ("faster", count(Verdict::Faster)),
        ("same", count(Verdict::Same)),
        ("cannot tell", count(Verdict::CannotTell)),
        ("unmatched", comparison.unmatched.len().to_string()),
    ])];
    blocks.extend(comparison.warnings.iter().cloned().map(Block::Warning));
    if !cases.is_empty() {
        let changed = cases.len() - comparison.count(Verdict::Same);
        let (drawn, others) = cases.split_at(changed.max(MOST_ROWS).min(cases.len()));
        blocks.push(changes(drawn, comparison.threshold, others.len()));
        blocks.push(times(drawn, others.len()));
    }
    blocks.extend([table(&cases), unmatched(&comparison.unmatched)]);
    let side = |name: &str, source: &Source| {
        let text = dotted([&source.path, &source.devices.join(", ")]);
        said(name, Some(text).filter(|text| !text.is_empty()), "")
    };
    let sides = separated(
        [
            side("old: ", &comparison.old),
            side("new: ", &comparison.new),
        ],
        "; ",
    );
    let regressions = counted(comparison.regressions(), "regression");
    Page {
        title: match (comparison.failures(), comparison.regressions()) {
            (0, 0) if cases.is_empty() => "Nothing to compare".into(),
            (0, 0) => "No regression".into(),
            (0, _) => regressions,
            (failures, _) => format!("{}, {regressions}", counted(failures, "new failure")),
        },
        sections: vec![Section::new("", &sides, blocks)],
        subtitle: sides,
    }
}

/// By verdict, and then by the size of the change.
fn cases(Comparison { results, .. }: &Comparison) -> Vec<Case> {
    let has_kinds = distinct(results.iter().map(|row| row.kind)).len() > 1;
    let mut cases = Vec::from_iter(results.iter().map(|row| Case {
        name: if row.calmest {
            format!("{} (calmest samples)", row.name)
        } else {
            row.name.clone() + &said(" (", row.kind.filter(|_| has_kinds), ")")
        },
        marker: Marker::of(&row.change),
        change: row.change,
    }));
    let size = |case: &Case| case.change.fraction.unwrap_or_default().abs();
    cases.sort_by(|a, b| (a.marker.rank.cmp(&b.marker.rank)).then(size(b).total_cmp(&size(a))));
    cases
}

fn rest(count: usize) -> Option<Entry> {
    (count > 0).then(|| Entry::Words(format!("Not drawn: {count} more that stayed the same")))
}

fn changes(cases: &[Case], threshold: Option<f64>, left_out: usize) -> Block {
    // An interval from a few noisy samples can be wider than all changes together.
    let fractions = cases.iter().filter_map(|case| case.change.fraction);
    let largest = fractions.chain(threshold).map(f64::abs).fold(0.0, f64::max);
    let reach = (2.0 * largest).max(0.5);
    let row = |case: &Case| {
        let (
            Change {
                fraction, interval, ..
            },
            marker,
        ) = (case.change, case.marker);
        let span = interval.map(|ends| Mark::span(ends.into(), (-1.0, reach)));
        let dot = fraction.map(|at| Mark::Dot(at, marker.style, marker.is_hollow));
        let beyond = interval.map(|(_, high)| high).filter(|&high| high > reach);
        let figure = dotted([
            cell(fraction, change),
            said("up to ", beyond.map(change), ""),
        ]);
        Row::new(&case.name, figure, span.into_iter().chain(dot).collect())
    };
    let axis = Axis::linear("Change of the time", Unit::Change).including([-0.01, 0.01]);
    let mut chart = Rows::new(axis, cases.iter().map(row).collect());
    chart.rules.push(Rule::new(0.0, "no change"));
    if let Some(at) = threshold.filter(|&at| at > 0.0) {
        chart
            .rules
            .push(Rule::new(at, format!("threshold {}", percent(at))));
    }
    let alike = cases.chunk_by(|a, b| a.marker.rank == b.marker.rank);
    let markers = alike.map(|alike| alike[0].marker);
    let markers = markers.map(|marker| Entry::marker(marker.name, marker.style, marker.is_hollow));
    chart.legend = markers.chain(rest(left_out)).collect();
    let caption = "Slower is to the right. The intervals hold together with 95% confidence, \
         if the times vary between runs no more than was allowed for.";
    Block::figure("changes", "Changes", caption, chart)
}

fn times(cases: &[Case], left_out: usize) -> Block {
    let row = |case: &Case| {
        let Change { old, new, .. } = case.change;
        let marks = vec![
            Mark::Dot(old.0, Style(0), true),
            Mark::Dot(new.0, Style(1), false),
        ];
        Row::new(&case.name, format!("{old} to {new}"), marks)
    };
    let all = cases
        .iter()
        .flat_map(|case| [case.change.old.0, case.change.new.0]);
    let axis = Axis::suiting("Time", Unit::Si("s"), &Vec::from_iter(all));
    let mut chart = Rows::new(axis, cases.iter().map(row).collect());
    chart.legend = vec![
        Entry::marker("old", Style(0), true),
        Entry::marker("new", Style(1), false),
    ];
    chart.legend.extend(rest(left_out));
    Block::figure("times", "Old and new times", "", chart)
}

fn table(cases: &[Case]) -> Block {
    let row = |case: &Case| {
        let ends = |(low, high)| format!("{} to {}", change(low), change(high));
        vec![
            case.name.clone(),
            case.change.old.to_string(),
            case.change.new.to_string(),
            cell(case.change.fraction, change),
            shown(case.change.interval.map(ends)),
            case.marker.name.into(),
        ]
    };
    let headings = ["Case", "Old", "New", "Change", "Interval", "Verdict"];
    Block::table(&headings, cases.iter().map(row))
}

fn unmatched(cases: &[Unmatched]) -> Block {
    let row = |case: &Unmatched| {
        vec![
            case.name.clone(),
            shown(case.only_in),
            shown(case.reason.as_ref()),
        ]
    };
    Block::table(
        &["Not compared", "Only in", "Reason"],
        cases.iter().map(row),
    )
}
