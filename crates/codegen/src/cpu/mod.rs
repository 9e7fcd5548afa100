//! C for the system's compiler, with GNU vector extensions.
//!
//! The function is `void entry(const void* words, const long long* block)`. It runs one block of
//! cells: for each loop, outermost first, `block` holds the first pass and the one after the last.
//! Threads and cache blocking are a matter of which blocks the caller hands out. Reductions are
//! combined into their results at the end of the block.

mod cached;
mod diamonds;
mod halves;
mod lanes;
mod reading;
mod row;
mod schedule;
mod streaming;
pub(crate) mod terms;
mod windows;

use std::collections::BTreeSet;

use kernroof_ir::{LoopId, Op};

pub use diamonds::{Axis, Diamonds, Tiling};
use schedule::Stores;
pub use schedule::{Cpu, FEW_PLANES, Schedule, Vectors};

pub use terms::{NARROWEST_REDUCED_BLOCK, WITHOUT_FOLDS};

use crate::expression::{Dialect, Printer, c_type};
use crate::plain::PlainCell;
use crate::shell::Mapped;
use crate::writer::{Writer, emit};
use crate::{Program, Shell, Sweep, indexing, names};

/// Generates `sweep` by a schedule that [`Schedule::candidates`] gave for it.
pub fn generate(sweep: &Sweep, schedule: Schedule) -> Program {
    program(sweep, schedule, None)
}

/// Generates the plain schedule with subscripts that obey the borders. It runs any block.
pub fn generate_shell(shell: Shell) -> Program {
    program(shell.sweep, Schedule::Plain, Some(shell))
}

fn program(sweep: &Sweep, schedule: Schedule, shell: Option<Shell>) -> Program {
    let printer = Printer::new(Dialect::C, sweep);
    let entry = names::entry(printer.kernel);
    let mut writer = printer.start(schedule);
    declarations(&mut writer, printer);
    terms::prelude(&mut writer, printer);
    if shell.is_some() {
        Shell::prelude(&mut writer, Dialect::C);
    }
    if let Schedule::Vectors(vectors) = schedule {
        lanes::Lanes::new(printer, vectors).prelude(&mut writer);
        if sweep.only_reduces() {
            reading::prelude(&mut writer, printer, lanes::Lanes::new(printer, vectors));
        }
        if vectors.stores != Stores::Cached {
            streaming::prelude(&mut writer, sweep, vectors);
        }
    }
    let layout_words = open_function(&mut writer, sweep, printer, &[]);
    terms::open(&mut writer, printer);
    match schedule {
        Schedule::Plain => plain(&mut writer, sweep, printer, shell),
        Schedule::Vectors(vectors) => match vectors.stores {
            _ if sweep.only_reduces() => reading::loops(&mut writer, sweep, printer, vectors),
            Stores::Cached => cached::loops(&mut writer, sweep, printer, vectors),
            Stores::StreamedLines => streaming::by_lines(&mut writer, sweep, printer, vectors),
            Stores::StreamedRuns => streaming::by_runs(&mut writer, sweep, printer, vectors),
        },
    }
    terms::close(&mut writer, printer);
    Program {
        source: writer.finish(),
        entry,
        layout_words,
    }
}

/// Opens the function, and gives its layout words. The caller passes those of `more` after them.
pub(crate) fn open_function(
    writer: &mut Writer,
    sweep: &Sweep,
    printer: Printer,
    more: &[&str],
) -> Vec<i64> {
    let entry = names::entry(printer.kernel);
    emit!(
        writer,
        "\nvoid {entry}(const void* arguments, const long long* block) {{"
    );
    emit!(writer, "const long long* words = arguments;");
    let (parameters, layout_words) = indexing::parameters(sweep);
    for (at, parameter) in parameters.iter().enumerate() {
        let (ty, name) = (
            parameter.ty.trim_end_matches(" __restrict__"),
            &parameter.name,
        );
        emit!(writer, "{ty} const {name} = *({ty} const*)(words + {at});");
    }
    for (name, at) in more.iter().zip(parameters.len()..) {
        emit!(writer, "const long long {name} = words[{at}];");
    }
    for (depth, it) in sweep.order.iter().enumerate() {
        let (it, begin, end) = (it.0, 2 * depth, 2 * depth + 1);
        emit!(
            writer,
            "const long long begin{it} = block[{begin}], end{it} = block[{end}];"
        );
    }
    printer.invariants(writer, |variable| names::variable(printer.kernel, variable));
    layout_words
}

/// The element types, which need not be aligned, and the maths functions.
pub(crate) fn declarations(writer: &mut Writer, printer: Printer) {
    for ty in printer
        .kernel
        .arrays
        .iter()
        .map(|array| array.element)
        .collect::<BTreeSet<_>>()
    {
        emit!(
            writer,
            "typedef {} {ty}_element __attribute__((aligned(1)));",
            c_type(ty)
        );
    }
    let functions = printer.body.iter().filter_map(|(_, it)| match it.op {
        Op::Call(math, _) => Some((math.c_name(it.ty), c_type(it.ty), math.arity())),
        _ => None,
    });
    for (name, ty, arity) in functions.collect::<BTreeSet<_>>() {
        emit!(
            writer,
            "{ty} {name}({}) __attribute__((const));",
            vec![ty; arity].join(", ")
        );
    }
}

pub(crate) fn open_loops(writer: &mut Writer, loops: &[LoopId]) {
    for &it in loops {
        emit!(
            writer,
            "for (long long n{0} = begin{0}; n{0} < end{0}; ++n{0}) {{",
            it.0
        );
        writer.line(&indexing::counter(it, &format!("n{}", it.0)));
    }
}

fn plain(writer: &mut Writer, sweep: &Sweep, printer: Printer, shell: Option<Shell>) {
    open_loops(writer, &sweep.order);
    let mapped = shell.map_or(Mapped::none(), |it| it.map(writer));
    let mut cell = PlainCell {
        sweep,
        printer,
        address: &|at| mapped.address(sweep, at),
        is_volatile: false,
        take_terms: terms::take_cell,
    };
    printer.walk(writer, &mut cell);
}
