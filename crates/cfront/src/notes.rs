//! Says which loops were taken, and where the model departs from the source.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Position, listed, printable};
use crate::outline::undecided_flops;
use crate::read::{Finding, Note, Provided, Reading};
use crate::routine::Uses;
use crate::text::{Choice, File, Fixed, Origin, Token};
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
    notes.extend(origins(file, reading));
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

/// The report has the lines that `--line` and a new nest refer to. This says what they are made from.
fn origins(file: &File, reading: &Reading) -> Option<String> {
    let loops = Uses::of(&reading.routine.body).loops;
    let starts = loops
        .iter()
        .map(|own| own.at)
        .filter(|&at| file.is_cited(at));
    let origin = |at| {
        let Origin { name, line } = file.origin(at)?;
        Some(format!(
            "line {} is {}:{line}",
            file.line(at),
            printable(&name)
        ))
    };
    let mut all = Vec::from_iter(BTreeSet::from_iter(starts).into_iter().filter_map(origin));
    all.dedup();
    (!all.is_empty()).then(|| format!("By the #line directives, {}.", all.join(", ")))
}

/// Why the file's own values for these sizes do not count.
pub fn open_globals(file: &File, tokens: &[Token], sizes: &[String]) -> Vec<String> {
    let roots = sizes
        .iter()
        .filter_map(|size| size.split(['.', '[', '-']).next());
    let why = |name: &str| {
        let own = tokens
            .iter()
            .rfind(|own| own.is(name) && own.fixed.is_open())?;
        Some(match own.fixed {
            Fixed::Changed(at) => format!("{name} may be changed at line {}.", file.place(at)),
            _ => {
                format!("Another file may assign {name}; if none does, declare it static or const.")
            }
        })
    };
    BTreeSet::from_iter(roots)
        .into_iter()
        .filter_map(why)
        .collect()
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
