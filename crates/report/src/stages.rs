//! The stages of a program and their passes, in the words that text and pages share.

use kernroof_results::run::{Iterate, Omission, Pass, Stage};
use kernroof_units::Bytes;

use crate::table::Table;
use crate::words::{counted, percent};

/// A longer table has only the stages that take longest.
const MOST_ROWS: usize = 24;

/// `None` unless it is the run of a program.
pub(crate) fn table(run: &Iterate) -> Option<Table> {
    let mut stages = Vec::from_iter(run.stages.iter().enumerate());
    stages.sort_by(|(_, a), (_, b)| b.share.total_cmp(&a.share));
    let rest = stages.split_off(stages.len().min(MOST_ROWS));
    stages.sort_by_key(|&(number, _)| number);
    let row = |(number, stage): (usize, &Stage)| {
        vec![
            number.to_string(),
            stage.name.clone(),
            stage.writes.join(", "),
            stage.cells.to_string(),
            stage.bytes.to_string(),
            stage.time_s.to_string(),
            percent(stage.share),
        ]
    };
    let headings = [
        "stage", "kernel", "writes", "cells", "moves", "alone", "share",
    ];
    let mut table = Table::new(&headings, stages.into_iter().map(row));
    if !rest.is_empty() {
        let mut row = vec![String::new(); headings.len()];
        row[1] = counted(rest.len(), "other");
        row[headings.len() - 1] = percent(rest.iter().map(|(_, stage)| stage.share).sum());
        table.rows.push(row);
    }
    (!run.stages.is_empty()).then_some(table)
}

/// What has become of all stages.
pub(crate) fn sentences(run: &Iterate) -> Vec<String> {
    let omissions = run.omissions.chunk_by(PartialEq::eq).map(omitted);
    passes(run).into_iter().chain(omissions).collect()
}

/// A sentence for omissions that are all alike.
fn omitted(alike: &[Omission]) -> String {
    let (
        Omission {
            name,
            stage,
            reason,
            ..
        },
        arrays,
    ) = (&alike[0], alike[0].unwritten.join(", "));
    let work = match (stage, alike.len()) {
        (Some(stage), _) => format!("what stage {stage} writes to {arrays}"),
        (None, 1) => format!("{name}, which writes {arrays}"),
        (None, count) => format!("{count} calls of {name}, which write {arrays}"),
    };
    format!("The middle of the run leaves out {work}: {reason}.")
}

/// A sentence for each pass. Stages that run apart for one reason share theirs.
fn passes(run: &Iterate) -> Vec<String> {
    let is_alone = |pass: &Pass| pass.stages.len() == 1 && pass.steps == 1;
    let are_alike = |a: &Pass, b: &Pass| is_alone(a) && is_alone(b) && a.reason == b.reason;
    let sentence = |alike: &[Pass]| {
        let mut stages = alike.iter().flat_map(|pass| &pass.stages);
        let (pass, first) = (&alike[0], stages.next()?);
        let steps = counted(pass.steps, "step");
        let finding = match (stages.last(), is_alone(pass)) {
            (None, true) => format!("Stage {first} is not fused"),
            (None, false) => format!("Stage {first} takes {steps} in a pass"),
            (Some(last), true) => format!("Stages {first} to {last} are not fused"),
            (Some(last), false) => format!("Stages {first} to {last} share a pass of {steps}"),
        };
        Some(match &pass.reason {
            Some(reason) => format!("{finding}: {reason}."),
            None => finding + ".",
        })
    };
    run.passes
        .chunk_by(are_alike)
        .filter_map(sentence)
        .collect()
}

/// What the floor stands for.
pub(crate) fn floor(run: &Iterate) -> Option<String> {
    let apart: Bytes = run.stages.iter().map(|stage| stage.bytes).sum();
    Some(format!(
        "{} if a step reads each field once and writes its state once; separate sweeps move {apart}",
        run.floor?.bytes
    ))
}
