//! Says which loops were taken, and where the model departs from the source.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Position, listed, printable};
use crate::outline::undecided_flops;
use crate::read::{Finding, Note, Provided, Reading};
use crate::text::{Choice, File};
use crate::unit::RowStarts;

/// `unknown` has the names of `-D` that the file lacks.
pub fn notes(file: &File, choice: &Choice, reading: &Reading, unknown: &[&String]) -> Vec<String> {
    let mut notes = Vec::new();
    if let (Some(function), [_, ..], false) =
        (&choice.function, &choice.others[..], choice.is_by_line)
    {
        let others = listed(&choice.others);
        notes.push(format!(
            "Took the loops of {function}(); --function chooses another: {others}."
        ));
    }
    let of_header = |name| format!("The lines that are cited are those of {}.", printable(name));
    notes.extend(file.cited_header().map(of_header));
    notes.extend(about_lines(file, &reading.log, choice));
    let is_sparse = reading
        .routine
        .arrays
        .iter()
        .any(|own| own.row_starts.is_some());
    let each = if is_sparse { "row" } else { "index" };
    for (array, declared) in reading.routine.arrays.iter().zip(&reading.pointers) {
        if let (name, [length], true) = (&array.name, &array.shape[..], array.is_guessed)
            && declared.ty.axes[0].length().is_none()
        {
            notes.push(format!("{name} is taken to have {length} elements, one for each {each}; declare it as {name}[SIZE] to change that."));
        }
        notes.extend(array.row_starts.map(|RowStarts { rows, entries, .. }| {
            let name = &array.name;
            format!("{name} is taken to share {entries} non-zeros evenly among {rows} rows.")
        }));
    }
    notes.extend(sizes_from(file, reading));
    notes.extend(undecided_flops(&reading.routine.body).map(|at| {
        let line = printable(&file.place(at));
        format!("The FLOPs are an upper bound: data decide a branch at line {line}, and both sides count.")
    }));
    let no_effect = |name| format!("-D {name} has no effect: the file has no such name.");
    notes.extend(unknown.iter().map(|name| no_effect(printable(name))));
    notes
}

/// The integers that the loops use, and that get their values elsewhere in the file.
fn sizes_from(file: &File, reading: &Reading) -> Option<String> {
    let used = reading.log.iter().filter_map(|finding| match *finding {
        Finding::Uses { outer, .. } => Some(outer),
        _ => None,
    });
    let size = |outer: usize| {
        let Provided::Scalar(variable) = reading.outer[outer].provided else {
            return None;
        };
        let own = &reading.routine.variables[variable];
        let (value, line) = (own.value?, printable(&file.place(own.fixed_at?)));
        (!own.ty.is_float()).then(|| format!("{} = {value} (line {line})", own.name))
    };
    let sizes = Vec::from_iter(BTreeSet::from_iter(used).into_iter().filter_map(size)).join(", ");
    (!sizes.is_empty()).then(|| format!("Sizes from the file: {sizes}; -D gives others."))
}

/// One for each kind of note. What comes before the one nest that is taken needs none.
fn about_lines(file: &File, log: &[Finding], choice: &Choice) -> Vec<String> {
    let is_nest = |finding: &Finding| matches!(finding, Finding::Note(Note::OnlyThisNest, _));
    let mut places = BTreeMap::<Note, BTreeSet<Position>>::new();
    for finding in &log[log.iter().position(is_nest).unwrap_or(0)..] {
        if let Finding::Note(note, at) = *finding {
            places.entry(note).or_default().insert(at);
        }
    }
    let about = |(&note, places): (_, &BTreeSet<_>)| {
        let mut lines = Vec::from_iter(places.iter().map(|&at| printable(&file.place(at))));
        lines.dedup();
        let word = if lines.len() == 1 { "line" } else { "lines" };
        wording(note, &format!("{word} {}", listed(lines)), choice)
    };
    places.iter().map(about).collect()
}

fn wording(note: Note, lines: &str, choice: &Choice) -> String {
    match note {
        Note::OnlyThisNest if choice.is_by_line => {
            format!("Only the loop at {lines} is taken, as it first runs.")
        }
        Note::OnlyThisNest => {
            format!("Of main(), only the nest at {lines} is taken; --line chooses another.")
        }
        Note::LeftOut => format!("Left out, as it is no arithmetic on arrays: {lines}."),
        Note::NoEarlyExit => format!(
            "The early exit at {lines} is ignored, since it depends on data: the loop makes all its passes."
        ),
        Note::KeptApart => format!(
            "The passes of the loop at {lines} are kept apart, so that the compiler leaves none out."
        ),
        Note::NoThreads => {
            format!("The OpenMP pragma at {lines} is left out: the passes are not independent.")
        }
        Note::OnePass => format!("The loop at {lines} has no count, so one pass is taken."),
    }
}
