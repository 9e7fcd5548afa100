//! Says which loops were taken, and where the model departs from the source.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::printable;
use crate::read::{Finding, Note, Reading};
use crate::text::{Choice, File};

/// `unknown` has the names of `-D` that the file lacks.
pub fn notes(file: &File, choice: &Choice, reading: &Reading, unknown: &[&String]) -> Vec<String> {
    let mut notes = Vec::new();
    if let (Some(function), [_, ..]) = (&choice.function, &choice.others[..]) {
        let others = listed(choice.others.iter().cloned());
        notes.push(format!(
            "Took the loops of {function}(); --function chooses another: {others}."
        ));
    }
    notes.extend(about_lines(file, &reading.log));
    for (array, declared) in reading.routine.arrays.iter().zip(&reading.pointers) {
        if let (name, [length], true) = (&array.name, &array.shape[..], array.is_guessed)
            && declared.ty.axes[0].length().is_none()
        {
            notes.push(format!("{name} is taken to have {length} elements, one for each index; declare it as {name}[SIZE] to change that."));
        }
    }
    let no_effect = |name| format!("-D {name} has no effect: the file has no such name.");
    notes.extend(unknown.iter().map(|name| no_effect(printable(name))));
    notes
}

/// One for each kind of note. What comes before the nest that is taken from `main` needs none.
fn about_lines(file: &File, log: &[Finding]) -> Vec<String> {
    let mut lines = BTreeMap::<Note, BTreeSet<usize>>::new();
    for finding in log {
        if let Finding::Note(note, at) = *finding {
            lines.entry(note).or_default().insert(file.line(at));
        }
    }
    let first = lines.get(&Note::OnlyThisNest).and_then(BTreeSet::first);
    let about = |(&note, lines): (_, &BTreeSet<_>)| {
        let lines = Vec::from_iter(lines.range(first.unwrap_or(&0)..).map(usize::to_string));
        match &lines[..] {
            [] => None,
            [line] => Some(wording(note, &format!("line {line}"))),
            _ => Some(wording(
                note,
                &format!("lines {}", listed(lines.into_iter())),
            )),
        }
    };
    lines.iter().filter_map(about).collect()
}

fn wording(note: Note, lines: &str) -> String {
    match note {
        Note::OnlyThisNest => format!("Of main(), only the nest at {lines} is taken."),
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

fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let more = (items.len() > SHOWN).then(|| "...".to_owned());
    Vec::from_iter(items.take(SHOWN).chain(more)).join(", ")
}
