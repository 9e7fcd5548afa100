//! A sweep as this computer's CPU runs it: in the runtime's blocks, by the code that kernroof
//! generates. `kernroof.model` and the prediction in an analysis both start from here.

use kernroof_codegen::Sweep;
use kernroof_codegen::cpu::{Cpu, Schedule};
use kernroof_ir::outline::{Node, Outline, Repeat};
use kernroof_model::cpu::{self, Change, Hierarchy};
use kernroof_model::in_core::{InCore, analytic};
use kernroof_runtime::inspect::CpuRun;

use crate::as_written::{self, Build, InCoreOptions, Tool};

/// The loops of `sweep`, with those over its blocks around them.
pub(crate) fn outline(sweep: &Sweep, run: &CpuRun) -> Outline {
    // Each cut puts a loop over blocks in front of the others.
    let (mut outline, mut cuts) = (sweep.placement().outline(sweep.order()), 0);
    for (depth, (&size, count)) in run.block.iter().zip(sweep.counts()).enumerate().skip(1) {
        if size < count
            && let Some(cut) = cpu::blocked(&outline, cuts, cuts + depth, size as u64)
        {
            (outline, cuts) = (cut, cuts + 1);
        }
    }
    outline
}

/// Code that `streams` also prefetches, and so waits less for memory than a plain loop does.
pub(crate) fn machine(plain: &Hierarchy, streams: bool) -> Hierarchy {
    if streams {
        plain.with_prefetching()
    } else {
        plain.clone()
    }
}

/// The time in the core of the generated loop, for one cell.
pub(crate) fn in_core(
    sweep: &Sweep,
    run: &CpuRun,
    machine: &Hierarchy,
) -> Result<Vec<InCore>, as_written::Error> {
    if sweep.is_long() {
        // Its code is a table, and has no loop to read.
        return Ok(analytic(&outline(sweep, run), &machine.instructions));
    }
    let widest = machine.instructions.width(usize::MAX);
    let cpu = Cpu {
        vector_bytes: widest.map_or(16, |width| width.bytes),
        core_cache_bytes: 0,
    };
    let lanes = Schedule::lanes(sweep, cpu);
    let mut row = sweep.placement().outline(sweep.order());
    let width = run.block.last().copied().unwrap_or(1);
    let work = in_whole_vectors(&mut row, width, lanes).unwrap_or(1.0);
    let options = InCoreOptions {
        tool: Tool::Analytic,
        ..InCoreOptions::default()
    };
    let build = Build::choose(None, None, &[])?;
    let mut all = as_written::in_core(&run.source, &row, &build, machine, &options)?;
    for in_core in &mut all {
        let times = [
            &mut in_core.overlapping,
            &mut in_core.non_overlapping,
            &mut in_core.latency,
        ];
        for time in times
            .into_iter()
            .chain(in_core.ports.iter_mut().map(|port| &mut port.1))
        {
            *time = *time * work;
        }
    }
    Ok(all)
}

/// Generated code has no remainder loop: it cuts a row where the first store is aligned, and takes
/// the pieces at both ends as whole vectors. This leaves one such row in `outline`, of at most
/// `width` cells, and gives the cells that are computed for each one that counts.
fn in_whole_vectors(outline: &mut Outline, width: i64, lanes: i64) -> Option<f64> {
    let first = |repeat: &Repeat| repeat.first.value(&[]);
    let Node::Loop(repeat) = outline.body.first_mut().filter(|_| lanes > 1)? else {
        return None;
    };
    let (mut repeat, mut counters) = (repeat, Vec::new());
    while matches!(repeat.body[..], [Node::Loop(_)]) {
        counters.push(first(repeat));
        repeat.last = repeat.first.clone();
        let Node::Loop(inner) = &mut repeat.body[0] else {
            return None;
        };
        repeat = inner;
    }
    counters.push(first(repeat));
    let Node::Block(block) = repeat.body.first()? else {
        return None;
    };
    let store = block.touches.iter().find(|touch| touch.is_store)?;
    let array = &outline.arrays[store.array];
    let offset = |(index, stride): (&kernroof_ir::outline::Term, &i64)| {
        index.value(&counters).wrapping_mul(*stride)
    };
    let offsets = store.subscripts.iter().zip(&array.strides).map(offset);
    let address = offsets.fold(array.address? as i64, i64::wrapping_add);
    let before = (address / array.element_size as i64).rem_euclid(lanes);
    let passes = (repeat.last.value(&[]) - first(repeat)) / repeat.step + 1;
    let width = width.clamp(1, passes.max(1));
    let computed = (before + width + lanes - 1) / lanes * lanes;
    // The loop is unrolled by two, and an odd vector costs what the others do.
    let unrolled = (computed + 2 * lanes - 1) / (2 * lanes) * (2 * lanes);
    let start = first(repeat) - before * repeat.step;
    repeat.first = start.into();
    repeat.last = (start + (unrolled - 1) * repeat.step).into();
    Some(computed as f64 / width as f64)
}

/// Whether a change is the user's to make. The runtime chooses blocks, stores and the order of loops.
pub(crate) fn is_left_to_user(change: &Change, threads: usize) -> bool {
    match *change {
        Change::Chain { .. } | Change::Division { .. } => true,
        Change::Cores { enough } => enough < threads,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use kernroof_cfront::Source;

    use super::*;

    #[test]
    fn a_row_is_computed_in_whole_vectors_from_an_aligned_store() {
        let text = "double a[9][64], b[9][64];
            for (int j = 2; j < 9; j++) for (int i = 3; i < 63; i++) b[j][i] = a[j][i];";
        let source = Source::parse("rows.c", text.as_bytes()).unwrap();
        let loops = source.with(&Default::default()).unwrap();
        let row = |address, width| {
            let mut outline = loops.outline().clone();
            (outline.arrays.iter_mut()).for_each(|array| array.address = Some(address));
            let work = in_whole_vectors(&mut outline, width, 8).unwrap();
            let Node::Loop(outer) = &outline.body[0] else {
                unreachable!()
            };
            let Node::Loop(inner) = &outer.body[0] else {
                unreachable!()
            };
            let ends = [&inner.first, &inner.last].map(|end| end.value(&[]));
            (ends, work)
        };
        assert_eq!(row(0, 60), ([0, 63], 64.0 / 60.0));
        // Cell 3 is the last of its vector, and 59 more take eight.
        assert_eq!(row(32, 99), ([-4, 75], 72.0 / 60.0));
        assert_eq!(row(0, 20), ([0, 31], 24.0 / 20.0));
    }
}
