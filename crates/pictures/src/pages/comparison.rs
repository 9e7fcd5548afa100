//! The page of `kernroof compare`: each change with its interval, the regressions first.

use serde_json::Value;

use super::warnings;
use crate::chart::{Axis, Entry, Mark, Row, Rows, Rule, Style, Unit};
use crate::page::{Block, Page, Section};
use crate::read::{Lenient, distinct};
use crate::words::{cell, change, counted, dotted, percent, time};

/// Each with its mark, and whether that is hollow.
const VERDICTS: [(&str, Style, bool); 5] = [
    ("regression", Style(1), false),
    ("slower", Style(3), false),
    ("faster", Style(2), false),
    ("cannot tell", Style::GREY, true),
    ("same", Style(0), true),
];

/// Cases that stayed the same fill a chart only up to this many rows.
const MOST_ROWS: usize = 30;

struct Case<'a> {
    name: String,
    verdict: &'a str,
    change: Option<f64>,
    interval: Option<[f64; 2]>,
    times: [f64; 2],
}

pub(super) fn page(document: &Value) -> Page {
    let cases = cases(document["results"].items());
    let side = |key: &str| {
        let devices = Vec::from_iter(document[key]["devices"].items().iter().map(Value::text));
        let path = document[key]["path"].as_str()?;
        Some(format!(
            "{key}: {}",
            dotted([Some(path), Some(&devices.join(", "))])
        ))
    };
    let sides = Vec::from_iter(["old", "new"].into_iter().filter_map(side)).join("; ");
    let count = |verdict| cases.iter().filter(|it| it.verdict == verdict).count();
    // As the command counts them: a regression is also slower.
    let counts = [
        ("slower", count("slower") + count("regression")),
        ("faster", count("faster")),
        ("same", count("same")),
        ("cannot tell", count("cannot tell")),
        ("unmatched", document["unmatched"].items().len()),
    ];
    let mut blocks = vec![Block::Facts(
        counts.map(|it| (it.0, it.1.to_string())).into(),
    )];
    blocks.extend(warnings(document));
    if !cases.is_empty() {
        let (drawn, others) = cases.split_at(
            (cases.len() - count("same"))
                .max(MOST_ROWS)
                .min(cases.len()),
        );
        blocks.push(changes(drawn, document["threshold"].number(), others.len()));
        blocks.push(times(drawn, others.len()));
    }
    blocks.extend([table(&cases), unmatched(document["unmatched"].items())]);
    let failures = document["unmatched"]
        .items()
        .iter()
        .filter(|case| case["failed"] == true)
        .count();
    Page {
        title: match count("regression") {
            count if failures > 0 => format!(
                "{}, {}",
                counted(failures as f64, "new failure"),
                counted(count as f64, "regression")
            ),
            0 if cases.is_empty() => "Nothing to compare".into(),
            0 => "No regression".into(),
            count => counted(count as f64, "regression"),
        },
        sections: vec![Section::new("", &sides, blocks)],
        subtitle: sides,
    }
}

/// By verdict, and then by the size of the change.
fn cases(results: &[Value]) -> Vec<Case<'_>> {
    let has_kinds = distinct(results.iter().map(|it| it["kind"].text())).len() > 1;
    let mut cases = Vec::from_iter(results.iter().map(|it| Case {
        name: match has_kinds {
            _ if it["calmest"] == true => format!("{} (calmest samples)", it["name"].text()),
            true => format!("{} ({})", it["name"].text(), it["kind"].text()),
            false => it["name"].text().into(),
        },
        verdict: if it["regression"] == true {
            "regression"
        } else {
            it["verdict"].text()
        },
        change: it["change"].number(),
        interval: it["interval"].numbers().try_into().ok(),
        times: ["old_s", "new_s"].map(|key| it[key].number().unwrap_or_default()),
    }));
    let rank = |case: &Case| {
        VERDICTS
            .iter()
            .position(|it| it.0 == case.verdict)
            .unwrap_or(0)
    };
    let size = |case: &Case| case.change.unwrap_or_default().abs();
    cases.sort_by(|a, b| rank(a).cmp(&rank(b)).then(size(b).total_cmp(&size(a))));
    cases
}

fn rest(count: usize) -> Option<Entry> {
    (count > 0).then(|| Entry::Words(format!("Not drawn: {count} more that stayed the same")))
}

fn changes(cases: &[Case], threshold: Option<f64>, left_out: usize) -> Block {
    // An interval from a few noisy samples can be wider than all changes together.
    let largest = cases
        .iter()
        .filter_map(|it| it.change)
        .chain(threshold)
        .fold(0.0, |a, b| b.abs().max(a));
    let reach = (2.0 * largest).max(0.5);
    let row = |case: &Case| {
        let (_, style, is_hollow) = *VERDICTS
            .iter()
            .find(|it| it.0 == case.verdict)
            .unwrap_or(&VERDICTS[3]);
        let marks = [
            case.interval.map(|it| Mark::span(it, (-1.0, reach))),
            case.change.map(|it| Mark::Dot(it, style, is_hollow)),
        ];
        let wide = case
            .interval
            .filter(|it| it[1] > reach)
            .map(|it| format!("up to {}", change(it[1])));
        let figure = dotted([case.change.map(change), wide]);
        Row::new(&case.name, figure, marks.into_iter().flatten().collect())
    };
    let axis = Axis::linear("Change of the time", Unit::Change).including([-0.01, 0.01]);
    let mut chart = Rows::new(axis, cases.iter().map(row).collect());
    let rule = |at, label: String| Rule {
        at,
        tip: label.clone(),
        label,
    };
    chart.rules.push(rule(0.0, "no change".into()));
    chart.rules.extend(
        threshold
            .filter(|&it| it > 0.0)
            .map(|it| rule(it, format!("threshold {}", percent(it)))),
    );
    let seen = VERDICTS
        .iter()
        .filter(|it| cases.iter().any(|case| case.verdict == it.0));
    chart.legend = seen
        .map(|it| Entry::marker(it.0, it.1, it.2))
        .chain(rest(left_out))
        .collect();
    let caption = "Slower is to the right. The intervals hold together with 95% confidence, \
         if the times vary between runs no more than was allowed for.";
    Block::figure("changes", "Changes", caption, chart)
}

fn times(cases: &[Case], left_out: usize) -> Block {
    let row = |it: &Case| {
        let [old, new] = it.times;
        let marks = vec![
            Mark::Dot(old, Style(0), true),
            Mark::Dot(new, Style(1), false),
        ];
        Row::new(&it.name, format!("{} to {}", time(old), time(new)), marks)
    };
    let all = Vec::from_iter(cases.iter().flat_map(|it| it.times));
    let mut chart = Rows::new(
        Axis::suiting("Time", Unit::Si("s"), &all),
        cases.iter().map(row).collect(),
    );
    chart.legend = vec![
        Entry::marker("old", Style(0), true),
        Entry::marker("new", Style(1), false),
    ];
    chart.legend.extend(rest(left_out));
    Block::figure("times", "Old and new times", "", chart)
}

fn table(cases: &[Case]) -> Block {
    let row = |it: &Case| {
        let interval = it.interval.map(|ends| ends.map(change).join(" to "));
        let [old, new] = it.times.map(time);
        vec![
            it.name.clone(),
            old,
            new,
            cell(it.change, change),
            interval.unwrap_or_default(),
            it.verdict.into(),
        ]
    };
    Block::table(
        &["Case", "Old", "New", "Change", "Interval", "Verdict"],
        cases.iter().map(row),
    )
}

fn unmatched(cases: &[Value]) -> Block {
    let row = |it: &Value| {
        ["name", "only_in", "reason"]
            .map(|key| it[key].text().to_owned())
            .into()
    };
    Block::table(
        &["Not compared", "Only in", "Reason"],
        cases.iter().map(row),
    )
}
