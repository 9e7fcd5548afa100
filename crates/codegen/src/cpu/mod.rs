//! C for the system's compiler, with GNU vector extensions.
//!
//! The function is `void entry(const void* words, const long long* block)`. It runs one block of
//! cells: for each loop, outermost first, `block` holds the first pass and the one after the last.
//! Threads and cache blocking are a matter of which blocks the caller hands out. Reductions are
//! combined into their results at the end of the block.

mod axis_pass;
mod cached;
mod candidates;
mod columns;
mod components;
mod diamonds;
pub(crate) mod function;
mod halves;
mod intrinsics;
mod lanes;
mod orders;
mod pack;
mod packing;
mod reading;
mod row;
mod schedule;
mod strands;
mod streaming;
mod table;
pub(crate) mod terms;
mod transposes;
mod vector;
mod windows;

pub use axis_pass::{CpuPass, axis_passes};
pub use candidates::FEW_PLANES;
pub use diamonds::{Axis, Diamonds, Tiling, Visit};
pub use schedule::{Cpu, Schedule, Vectors};
pub use table::generate_table;
pub use terms::{NARROWEST_REDUCED_BLOCK, WITHOUT_FOLDS};

use std::collections::BTreeSet;

use self::components::Pieces;
use self::lanes::Lanes;
use self::schedule::Stores;
use crate::carried::Carried;
use crate::expression::{Dialect, Generated, Printer};
use crate::plain::PlainCell;
use crate::shell::{Mapped, Shell};
use crate::sweep::Sweep;
use crate::writer::Writer;

/// Generates `sweep` by a schedule that [`Schedule::candidates`] gave for it.
pub fn generate(sweep: &Sweep, schedule: Schedule) -> Generated {
    let printer = Printer::new(Dialect::C, sweep);
    let vectors = match schedule {
        Schedule::Plain => return plain(printer, None),
        Schedule::Columns(vectors) => return by_columns(printer, vectors),
        Schedule::Vectors(vectors) => vectors,
    };
    let (mut text, lanes) = (start(printer, schedule), Lanes::new(printer, vectors));
    let writer = &mut text;
    lanes.prelude(writer);
    Pieces::prelude(writer, lanes);
    if sweep.only_reduces() {
        reading::prelude(writer, lanes);
    } else if schedule.streams() {
        streaming::prelude(writer, lanes);
    }
    let layout_words = function::open(writer, printer, &[]);
    terms::open(writer, printer);
    lanes.broadcasts(writer);
    for strand in vectors.strands(sweep) {
        writer.line("{");
        match vectors.stores {
            _ if sweep.only_reduces() => reading::loops(writer, lanes, strand),
            Stores::Cached => cached::loops(writer, lanes, strand),
            Stores::StreamedLines => streaming::by_lines(writer, lanes, strand),
            Stores::StreamedRuns => streaming::by_runs(writer, lanes, strand),
        }
        writer.close_to(1);
    }
    if schedule.streams() {
        streaming::fence(writer);
    }
    terms::close(writer, printer);
    printer.finish(text, layout_words)
}

/// Generates the plain schedule with subscripts that obey the borders. It runs any block.
pub fn generate_shell(shell: Shell) -> Generated {
    shell.with_constants(|shell| plain(Printer::new(Dialect::C, shell.sweep), Some(shell)))
}

fn start(printer: Printer, schedule: Schedule) -> Writer {
    let mut writer = printer.start(schedule);
    function::declarations(&mut writer, printer);
    terms::prelude(&mut writer, printer);
    writer
}

fn by_columns(printer: Printer, vectors: Vectors) -> Generated {
    // A smaller copy of a sweep may have lost its dependences, or its columns.
    let carried = Carried::of(printer.sweep);
    let Some((across, carried)) =
        carried.and_then(|own| Some((own.lane_loop(vectors.lanes)?, own)))
    else {
        return plain(printer, None);
    };
    let (mut text, lanes) = (
        start(printer, Schedule::Columns(vectors)),
        Lanes::new(printer, vectors),
    );
    let writer = &mut text;
    lanes.prelude(writer);
    for ty in BTreeSet::from_iter(carried.tracks.iter().map(|track| track.ty)) {
        transposes::define(writer, lanes, ty);
    }
    let layout_words = function::open(writer, printer, &[]);
    lanes.broadcasts(writer);
    columns::loops(writer, lanes, &carried, across);
    printer.finish(text, layout_words)
}

fn plain(printer: Printer, shell: Option<Shell>) -> Generated {
    if printer.sweep.is_long() {
        return generate_table(printer.sweep, shell);
    }
    let mut text = start(printer, Schedule::Plain);
    let writer = &mut text;
    if shell.is_some() {
        Shell::prelude(writer, Dialect::C);
    }
    let layout_words = function::open(writer, printer, &[]);
    terms::open(writer, printer);
    function::open_loops(writer, &printer.sweep.order);
    let mapped = shell.map_or(Mapped::none(), |shell| shell.map(writer));
    let mut cell = PlainCell {
        printer,
        address: &|at| mapped.address(printer.sweep, at),
        is_volatile: false,
        take_terms: terms::take_cell,
    };
    printer.walk(writer, &mut cell);
    terms::close(writer, printer);
    printer.finish(text, layout_words)
}
