//! Says which loops were taken, and where the model departs from the source.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::printable;
use crate::read::{Finding, Note, Reading};
use crate::text::{Choice, File, Preprocessed};

pub fn notes(
    file: &File,
    (text, given): (&Preprocessed, &BTreeMap<String, i64>),
    choice: &Choice,
    reading: &Reading,
) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(function) = choice
        .function
        .as_ref()
        .filter(|_| !choice.others.is_empty())
    {
        let others = listed(choice.others.iter().cloned());
        notes.push(format!(
            "Took the loops of {function}(); --function chooses another: {others}."
        ));
    }
    let mut lines = BTreeMap::<Note, BTreeSet<usize>>::new();
    for finding in &reading.log {
        if let Finding::Note(note, at) = finding {
            lines.entry(*note).or_default().insert(file.line(*at));
        }
    }
    if lines.contains_key(&Note::OnlyThisNest) {
        let first = lines[&Note::OnlyThisNest].first().copied();
        lines
            .values_mut()
            .for_each(|it| it.retain(|&line| Some(line) >= first));
    }
    for (note, lines) in lines.into_iter().filter(|it| !it.1.is_empty()) {
        let plural = if lines.len() > 1 { "s" } else { "" };
        let lines = format!(
            "line{plural} {}",
            listed(lines.iter().map(usize::to_string))
        );
        notes.push(match note {
            Note::OnlyThisNest => format!("Of main(), only the nest at {lines} is taken."),
            Note::LeftOut => format!("Left out, as it is no arithmetic on arrays: {lines}."),
            Note::NoEarlyExit => {
                format!("The early exit at {lines} is ignored, since it depends on data: the loop makes all its passes.")
            }
            Note::KeptApart => {
                format!("The passes of the loop at {lines} are kept apart, so that the compiler leaves none out.")
            }
            Note::NoThreads => {
                format!("The OpenMP pragma at {lines} is left out: the passes are not independent.")
            }
            Note::OnePass => format!("The loop at {lines} has no count, so one pass is taken."),
        });
    }
    for (&array, shape) in &reading.shapes.shapes {
        let declared = &reading.pointers[array];
        if reading.shapes.guessed.contains(&array)
            && shape.len() == 1
            && declared.ty.axes[0].extent().is_none()
        {
            let (name, length) = (&declared.name, shape[0]);
            notes.push(format!("{name} is taken to have {length} elements, one for each index; declare it as {name}[SIZE] to change that."));
        }
    }
    for name in given
        .keys()
        .filter(|name| !text.mentioned.contains(name.as_str()))
    {
        notes.push(format!(
            "-D {} has no effect: the file has no such name.",
            printable(name)
        ));
    }
    notes
}

fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let more = (items.len() > SHOWN).then(|| "...".to_owned());
    Vec::from_iter(items.take(SHOWN).chain(more)).join(", ")
}
