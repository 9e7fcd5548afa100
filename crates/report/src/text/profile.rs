//! A profile: the finding on the whole, with a table of where its time goes.

use kernroof_results::finding::{Finding, Whole};
use kernroof_results::profile::Profile;
use kernroof_results::rows::{By, Row};
use kernroof_units::{Flops, with_prefix};

use super::finding::{conclusions, figures, line};
use super::hot_lines::hot_lines;
use super::paragraphs::paragraphs;
use crate::profile_rows::{
    abridged, cut, is_timed_by_counters, launches, limiter, main_origin, noun, of_roof, processes,
    rounded, saving, stretch,
};
use crate::table::{Align, Table};
use crate::words::{counted, device, dotted, percent, said, shown};

/// The report on the GPU work of a call or a program. Without `by`, its rows are the usual ones.
pub fn profile(profile: &Profile, by: Option<By>) -> String {
    let whole = profile.whole.whole();
    let calls = whole.and_then(|whole| whole.calls);
    let calls = said(
        "; the call was run ",
        calls.map(|count| counted(count, "time")),
        "",
    );
    let ranks = whole.and_then(processes);
    paragraphs([
        vec![headline(profile)],
        [
            steady_step(whole),
            figures(&profile.whole, profile.has_estimated_roof()),
        ]
        .concat(),
        ranks.map_or_else(Vec::new, |table| laid_out(table, 1)),
        table(profile, by.unwrap_or_else(|| profile.usual_grouping())),
        hot_lines(profile),
        conclusions(&profile.whole),
        vec![format!("  method  {}{calls}", profile.whole.method)],
    ])
}

/// The table of that report, alone.
pub fn rows(profile: &Profile, by: By) -> String {
    table(profile, by).join("\n")
}

fn headline(Profile { whole, kernels }: &Profile) -> String {
    let others = whole.whole().map(|whole| whole.devices.saturating_sub(1));
    let others = others
        .filter(|&count| count > 0)
        .map(|count| counted(count, "more GPU"));
    let devices = device(&whole.device, whole.threads) + &said(" and ", others, "");
    let processes = whole.whole().map(|whole| whole.processes.len());
    let all = kernels.iter().filter_map(Finding::launches);
    let launches = launches(all.map(|all| all.launches).sum());
    let work = format!("{}, {launches}", counted(kernels.len(), "kernel"));
    dotted([
        whole.name.clone(),
        devices,
        said("", processes.filter(|&count| count > 1), " processes"),
        shown(kernels.first().map(|_| work)),
    ])
}

fn steady_step(whole: Option<&Whole>) -> Vec<String> {
    let Some(step) = whole.and_then(|whole| whole.step) else {
        return Vec::new();
    };
    let left_out = [
        ("start", step.startup, "before the first step"),
        ("other", step.other, "outside the steps"),
    ];
    let left_out = (left_out.into_iter()).filter(|(_, part, _)| part.launches > 0);
    let left_out = left_out.map(|(label, part, when)| {
        let note = format!("{when}: {}", stretch(part));
        line(label, part.elapsed_s.unwrap_or(part.time_s), note)
    });
    let repeats = counted(step.repeats, "time");
    let note = format!("repeated {repeats}; all below is for one step");
    left_out
        .chain([line("step", step.period_s, note)])
        .collect()
}

/// A cell, with its heading.
type Cell = (&'static str, String);

fn figures_of(row: &Row, part: Option<&Finding>) -> Vec<Cell> {
    let kernel = part.and_then(Finding::kernel);
    let count = |flops: Flops| with_prefix(flops.0, "").trim().to_owned();
    let tensor = kernel.and_then(|kernel| kernel.tensor_flops);
    let plain = part.and_then(|part| Some(part.flops? - tensor.unwrap_or_default()));
    // An estimate has only the operations of a product.
    let plain = plain.filter(|flops| flops.0 > 0.0 || !row.is_estimated);
    let star = shown(part.filter(|part| is_timed_by_counters(part)).map(|_| "*"));
    let tilde = shown(row.is_estimated.then_some("~"));
    let tensor = tensor.filter(|flops| flops.0 > 0.0);
    let occupancy = kernel.and_then(|kernel| kernel.occupancy);
    vec![
        ("share", percent(row.share)),
        ("time", row.time_s.to_string()),
        ("launches", rounded(row.launches)),
        ("each", said(&star, part.map(|part| part.time_s), "")),
        ("DRAM", said(&tilde, part.and_then(|part| part.bytes), "")),
        ("L2", shown(kernel.and_then(|kernel| kernel.l2_bytes))),
        ("FLOP", said(&tilde, plain.map(count), "")),
        ("tensor", said(&tilde, tensor.map(count), "")),
        ("occupancy", shown(occupancy.map(percent))),
        ("of roof", of_roof(row)),
        ("limiter", limiter(row)),
        ("to save", saving(row)),
    ]
}

/// The longest first. Figures of one launch are there if each row is of one kernel.
fn table(profile: &Profile, by: By) -> Vec<String> {
    let (all, places) = (profile.rows(by), profile.places());
    let (longest, rest) = abridged(&all);
    let has_kernels = matches!(by, By::Origin | By::Kernel)
        && longest.iter().all(|row| row.only_part().is_some());
    let names = |row: &Row| -> [Cell; 2] {
        let name = (noun(by), row.name.clone());
        match by {
            By::Origin => [("line", shown(row.place.as_ref())), name],
            By::Kernel if row.only_part().is_none() => [("from", String::new()), name],
            By::Kernel => [("from", main_origin(row, &places)), name],
            _ => [name, ("code", shown(row.code.map(cut)))],
        }
    };
    let cells = Vec::from_iter(longest.iter().chain(&rest).map(|row| {
        let part = row.only_part().filter(|_| has_kernels);
        [figures_of(row, part), names(row).into()].concat()
    }));
    let Some(first) = cells.first() else {
        return Vec::new();
    };
    let headings = Vec::from_iter(first.iter().map(|(heading, _)| *heading));
    let texts = (cells.into_iter()).map(|row| row.into_iter().map(|(_, text)| text).collect());
    let mut lines = laid_out(Table::new(&headings, texts), 2);

    let mut parts = longest.iter().filter_map(Row::only_part);
    if has_kernels && parts.any(is_timed_by_counters) {
        let note = "timed by the profiler, which adds a few µs, for want of another such launch";
        lines.push(format!("  * {note}"));
    }
    if by == By::Range && !profile.knows(by) {
        let note = "Push ranges with NVTX, and run the program under the command kernroof analyze.";
        lines.push(format!("  {note}"));
    }
    if all.iter().any(|row| row.is_estimated) {
        lines.push("  ~ estimated from operators' shapes and types, and not counted".into());
    }
    lines
}

/// Figures, and then so many columns of `names`. Empty columns are left out.
fn laid_out(table: Table, names: usize) -> Vec<String> {
    let figures = table.headings.len() - names;
    let is_used = |&at: &usize| table.rows.iter().any(|row| !row[at].is_empty());
    let used = Vec::from_iter((0..table.headings.len()).filter(is_used));
    let cell = |row: &[String], at: usize| match row[at].as_str() {
        "" if at < figures => "-".into(),
        text => text.to_owned(),
    };
    let cells = |row: &Vec<String>| Vec::from_iter(used.iter().map(|&at| cell(row, at)));
    Table::new(&cells(&table.headings), table.rows.iter().map(cells)).indented(|column| {
        if used[column] < figures {
            Align::Right(0)
        } else {
            Align::Left(0)
        }
    })
}
