//! The rows of a profile, as its text and its page both show them.

use kernroof_results::finding::{Finding, KernelTimer, Whole};
use kernroof_results::launches::{Origin, Stretch};
use kernroof_results::places::Places;
use kernroof_results::rows::{By, Portion, Row};

use crate::lists::grouped;
use crate::table::Table;
use crate::words::{percent, said, separated, shown};

/// With the row for the rest.
const MOST_ROWS: usize = 20;
/// A long list leaves out the rows below this share.
const NOTICEABLE: f64 = 0.01;
/// Where no row stands out, there are still so many.
const FEWEST_ROWS: usize = 8;

/// The rows that matter, and one for the others if there are any.
pub(crate) fn abridged<'r, 'a>(rows: &'r [Row<'a>]) -> (&'r [Row<'a>], Option<Row<'a>>) {
    if rows.len() <= MOST_ROWS {
        return (rows, None);
    }
    let noticeable = rows.iter().take_while(|row| row.share >= NOTICEABLE);
    let (longest, rest) = rows.split_at(noticeable.count().clamp(FEWEST_ROWS, MOST_ROWS - 1));
    let rest = Row::merged(format!("{} others", rest.len()), rest);
    (longest, Some(rest))
}

/// What a row is of.
pub(crate) fn noun(by: By) -> &'static str {
    match by {
        By::Origin | By::Op => "operator",
        By::Line => "line",
        By::Module => "module",
        By::Range => "range",
        By::Kernel => "kernel",
    }
}

/// A number of launches, which is a mean over calls.
pub(crate) fn rounded(count: f64) -> String {
    ((100.0 * count).round() / 100.0 + 0.0).to_string()
}

/// Such as `1 launch`.
pub(crate) fn launches(count: f64) -> String {
    let count = rounded(count);
    let plural = if count == "1" { "" } else { "es" };
    format!("{count} launch{plural}")
}

/// A tilde marks an estimate.
pub(crate) fn of_roof(row: &Row) -> String {
    let tilde = if row.is_estimated { "~" } else { "" };
    said(tilde, row.fraction_of_roof.map(percent), "")
}

pub(crate) fn limiter(row: &Row) -> String {
    let kernel = row.only_part().and_then(Finding::kernel);
    let is_nominal = kernel.is_some_and(|kernel| kernel.is_nominal);
    said("", row.limiter, if is_nominal { ", nominal" } else { "" })
}

pub(crate) fn saving(row: &Row) -> String {
    shown(Some(row.saving_s).filter(|saving| saving.0 > 0.0))
}

pub(crate) fn is_timed_by_counters(part: &Finding) -> bool {
    (part.kernel()).is_some_and(|kernel| kernel.timer == KernelTimer::Counters)
}

/// Where most of a row's time came from, and how many other origins it has.
pub(crate) fn main_origin(row: &Row, places: &Places) -> String {
    let name = |portion: &&Portion| {
        let operator = portion.origin.and_then(Origin::operator);
        let line = portion.origin.and_then(|origin| places.line(origin));
        separated(
            [
                shown(operator.map(|_| portion.directed_operator())),
                shown(line),
            ],
            " at ",
        )
    };
    let mut origins = grouped(&row.portions, name);
    origins.retain(|(name, _)| !name.is_empty());
    let time = |portions: &[&Portion]| portions.iter().map(|portion| portion.time.0).sum::<f64>();
    origins.sort_by(|(_, a), (_, b)| time(b).total_cmp(&time(a)));
    let others = origins.len().checked_sub(1).filter(|&count| count > 0);
    shown(origins.first().map(|(name, _)| name)) + &said(" +", others, "")
}

/// Such as `120 launches, GPU busy for 3.10 ms`.
pub(crate) fn stretch(stretch: Stretch) -> String {
    let launches = launches(stretch.launches as f64);
    format!("{launches}, GPU busy for {}", stretch.time_s)
}

/// A row for each process, if there are several.
pub(crate) fn processes(whole: &Whole) -> Option<Table> {
    let all = Some(&whole.processes).filter(|all| all.len() > 1)?;
    let headings = [
        "rank",
        "pid",
        "GPU",
        "launches",
        "busy",
        "idle",
        "communication",
        "command",
    ];
    let rows = all.iter().map(|process| {
        let ending = process.is_cut_short.then_some("(cut short)");
        vec![
            shown(process.rank),
            process.pid.to_string(),
            separated(process.gpus.iter().map(u32::to_string), ","),
            rounded(process.launches),
            process.time_s.to_string(),
            shown(process.idle_s),
            shown(process.communication_s),
            separated([shown(ending), cut(&process.command)], " "),
        ]
    });
    Some(Table::new(&headings, rows))
}

/// The start of a line of code or a command.
pub(crate) fn cut(text: &str) -> String {
    const LONGEST: usize = 56;
    if text.chars().count() <= LONGEST {
        return text.into();
    }
    text.chars().take(LONGEST - 1).chain(['…']).collect()
}

/// A row's figures in a line, for under the mouse.
pub(crate) fn details(row: &Row) -> String {
    let roof = row.fraction_of_roof.map(|_| of_roof(row));
    let parts = [
        row.time_s.to_string(),
        format!("{} of all", percent(row.share)),
        launches(row.launches),
        said("", roof, " of its roof") + &said(" (", row.limiter, ")"),
    ];
    separated(parts, ", ")
}
