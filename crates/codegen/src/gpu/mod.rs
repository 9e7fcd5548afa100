//! CUDA C for NVRTC. Each array and scalar is a parameter; the layout words, if any, are one more.

pub mod fused;
mod geometry;
mod mapping;
mod packs;
pub mod partials;
mod schedule;
mod shell;
mod tiled;

pub use mapping::{Mapping, Transfer};
pub use schedule::{Schedule, Tile};
pub use shell::generate_shell;

use crate::expression::{Dialect, Printer};
use crate::indexing::{self, Parameter};
use crate::plain::PlainCell;
use crate::shell::Mapped;
use crate::writer::{Writer, emit};
use crate::{Program, Sweep, names};

/// The threads in a block of the plain schedule.
const PLAIN_THREADS: u32 = 256;

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Blocks along x, y and z.
    pub blocks: [u32; 3],
    /// Threads in a block along x, y and z.
    pub threads: [u32; 3],
}

/// Generates `sweep`, whose cells must be independent, by a schedule that suits it.
pub fn generate(sweep: &Sweep, schedule: Schedule) -> (Program, Grid) {
    let printer = Printer::new(Dialect::Cuda, sweep);
    let mut writer = printer.start(schedule);
    let (layout_words, grid) = match schedule {
        Schedule::Plain => plain(&mut writer, sweep, printer),
        Schedule::Tiled(tile) => (Vec::new(), tiled::kernel(&mut writer, sweep, printer, tile)),
    };
    let (source, entry) = (writer.finish(), names::entry(printer.kernel));
    (
        Program {
            source,
            entry,
            layout_words,
        },
        grid,
    )
}

fn open_kernel(writer: &mut Writer, sweep: &Sweep, threads: &str, parameters: &[Parameter]) {
    let entry = names::entry(sweep.placement.kernel());
    emit!(
        writer,
        "\nextern \"C\" __global__ void __launch_bounds__({threads}) {entry}("
    );
    for (at, Parameter { ty, name }) in parameters.iter().enumerate() {
        emit!(
            writer,
            "    {ty} {name}{}",
            if at + 1 < parameters.len() { "," } else { "" }
        );
    }
    emit!(writer, ") {{");
}

/// Opens a kernel whose strides and ranges are arguments, and gives their words. `more` follow them.
fn open_generic(
    writer: &mut Writer,
    sweep: &Sweep,
    printer: Printer,
    mut more: Vec<(String, i64)>,
) -> Vec<i64> {
    if sweep.reduces() {
        partials::prelude(writer, printer);
        more.push(("partials".to_owned(), 0));
    }
    let aligned = sweep.is_aligned();
    if !aligned {
        emit!(
            writer,
            "template <class T> __device__ T read_bytes(const char* from) {{"
        );
        emit!(writer, "T value;");
        emit!(writer, "memcpy(&value, from, sizeof value);");
        emit!(writer, "return value;");
        writer.close(1);
        emit!(
            writer,
            "template <class T> __device__ void write_bytes(char* to, T value) {{"
        );
        emit!(writer, "memcpy(to, &value, sizeof value);");
        writer.close(1);
    }
    // One parameter for all layout words, as the driver takes time to copy each one.
    let (mut parameters, mut layout_words) = indexing::parameters(sweep);
    for (name, word) in more {
        let ty = "long long".to_owned();
        parameters.push(Parameter { ty, name });
        layout_words.push(word);
    }
    let unpacked = parameters.split_off(parameters.len() - layout_words.len());
    emit!(
        writer,
        "struct Layout {{ long long words[{}]; }};",
        layout_words.len()
    );
    parameters.push(Parameter {
        ty: "const Layout".to_owned(),
        name: "layout".to_owned(),
    });
    open_kernel(writer, sweep, &PLAIN_THREADS.to_string(), &parameters);
    for (at, Parameter { ty, name }) in unpacked.iter().enumerate() {
        emit!(writer, "const {ty} {name} = layout.words[{at}];");
    }
    printer.invariants(writer, |variable| names::variable(printer.kernel, variable));
    partials::open(writer, printer);
    layout_words.truncate(layout_words.len() - usize::from(sweep.reduces()));
    layout_words
}

/// A thread for each cell, with the three innermost loops along the grid's axes.
fn plain(writer: &mut Writer, sweep: &Sweep, printer: Printer) -> (Vec<i64>, Grid) {
    let launch = open_plain(writer, sweep, printer, Vec::new());
    plain_cell(writer, sweep, printer, &Mapped::none());
    launch
}

/// Opens the plain schedule as far as the scope of a cell. The words of `more` follow the layout's.
pub(crate) fn open_plain(
    writer: &mut Writer,
    sweep: &Sweep,
    printer: Printer,
    more: Vec<(String, i64)>,
) -> (Vec<i64>, Grid) {
    if sweep.reduces() {
        // Its threads work together, which is simplest if they are numbered along one axis.
        let all = sweep.counts().iter().map(|&it| 0..it).collect();
        return shell::open_numbered(writer, sweep, printer, &[all], more);
    }
    let layout_words = open_generic(writer, sweep, printer, more);
    let (counts, grid) = (sweep.counts(), plain_grid(&sweep.counts()));
    for (depth, &it) in sweep.order.iter().enumerate() {
        let (axis, pass) = (counts.len() - 1 - depth, format!("n{}", it.0));
        let (first, step, covered) = match ["x", "y", "z"].get(axis) {
            Some(name) => (
                format!("(long long)blockIdx.{name} * blockDim.{name} + threadIdx.{name}"),
                format!("(long long)gridDim.{name} * blockDim.{name}"),
                i64::from(grid.blocks[axis]) * i64::from(grid.threads[axis]) >= counts[depth],
            ),
            None => ("0".to_owned(), "1".to_owned(), false),
        };
        // A loop costs registers, so there is one only where the grid is too small.
        if covered {
            emit!(writer, "const long long {pass} = {first};");
            emit!(writer, "if ({pass} < count{}) {{", it.0);
        } else {
            emit!(writer, "#pragma unroll 1");
            emit!(
                writer,
                "for (long long {pass} = {first}; {pass} < count{}; {pass} += {step}) {{",
                it.0
            );
        }
        writer.line(&indexing::counter(it, &pass));
    }
    (layout_words, grid)
}

/// Writes one cell, in a scope that has the counters, and so ends the kernel.
fn plain_cell(writer: &mut Writer, sweep: &Sweep, printer: Printer, mapped: &Mapped) {
    // Memory that two arrays see as different types must not be reordered by type.
    let overlaps = |a| {
        sweep
            .arrays()
            .any(|b| a != b && sweep.placement.spans_overlap(a, b))
    };
    let mut cell = PlainCell {
        sweep,
        printer,
        address: &|at| mapped.address(sweep, at),
        is_volatile: !sweep.vectorisable && sweep.arrays().any(overlaps),
        take_terms: partials::take_cell,
    };
    printer.walk(writer, &mut cell);
    partials::close(writer, printer);
}

fn plain_grid(counts: &[i64]) -> Grid {
    const MAX_THREADS: [u64; 3] = [128, 256, 64];
    const MAX_BLOCKS: [u64; 3] = [i32::MAX as u64, 65535, 65535];
    let mut grid = Grid {
        blocks: [1; 3],
        threads: [1; 3],
    };
    let mut room = u64::from(PLAIN_THREADS);
    for (axis, &count) in counts.iter().rev().take(3).enumerate() {
        let count = count.max(1) as u64;
        let threads = count.next_power_of_two().min(room).min(MAX_THREADS[axis]);
        room /= threads;
        grid.threads[axis] = threads as u32;
        grid.blocks[axis] = count.div_ceil(threads).min(MAX_BLOCKS[axis]) as u32;
    }
    grid
}
