//! A thread for each cell, with strides and ranges as arguments.
//!
//! Up to three loops lie along the grid's axes. Cells are numbered along one axis instead if there are
//! more, if threads work together on a reduction, or if they lie in several blocks, as those near a border do.
//! So are the columns of an ordered sweep, each of which has one thread.

use kernroof_ir::LoopId;

use super::launch::{Grid, open_kernel};
use super::partials;
use crate::expression::{Dialect, Generated, Printer};
use crate::indexing;
use crate::plain::PlainCell;
use crate::shell::{Block, Mapped, Shell};
use crate::writer::{Writer, emit};

/// Those of a block.
pub(super) const THREADS: u32 = 256;

const UNALIGNED: &str = "\
    template <class T> __device__ T read_bytes(const char* from) {
        T value;
        memcpy(&value, from, sizeof value);
        return value;
    }
    template <class T> __device__ void write_bytes(char* to, T value) {
    #ifdef __CUDA_ARCH__
        // CUDA 13.0 rounds a float16 to an integer in place of storing its low byte, unless that has moved.
        if constexpr (sizeof value == 2) {
            unsigned swapped;
            asm(\"prmt.b32 %0, %1, 0, 0x4401;\" : \"=r\"(swapped) : \"r\"((unsigned)value));
            to[0] = swapped >> 8, to[1] = swapped;
            return;
        }
    #endif
        memcpy(to, &value, sizeof value);
    }";

/// Generates the cells of `blocks`, whose cells or whole columns must be independent. No block is empty.
pub fn generate_shell(shell: Shell, blocks: &[Block]) -> (Generated, Grid) {
    shell.with_constants(|shell| {
        let printer = Printer::new(Dialect::Cuda, shell.sweep);
        let mut writer = printer.start("the cells near a border");
        Shell::prelude(&mut writer, Dialect::Cuda);
        let (layout_words, mut grid) = open_numbered(&mut writer, printer, blocks, &[]);
        grid.blocks[1] = shell.sweep.problems.map_or(1, |all| all.count.into());
        let layout_words = [shell.sweep.steps(), &layout_words].concat();
        let mapped = shell.map(&mut writer);
        cell(&mut writer, printer, &mapped);
        (printer.finish(writer, layout_words), grid)
    })
}

/// Opens the kernel as far as the scope of a cell, and gives its layout words. The caller passes those
/// of `later` after them.
pub(crate) fn open(writer: &mut Writer, printer: Printer, later: &[&str]) -> (Vec<i64>, Grid) {
    let (sweep, counts) = (printer.sweep, printer.sweep.counts());
    if sweep.reduces() || sweep.column.is_some() || counts.len() > 3 {
        let all = counts.iter().map(|&count| 0..count).collect();
        return open_numbered(writer, printer, &[all], later);
    }
    let (layout_words, grid) = (
        open_generic(writer, printer, Vec::new(), later),
        grid(&counts),
    );
    for (depth, &LoopId(at)) in sweep.order.iter().enumerate() {
        let axis = counts.len() - 1 - depth;
        let name = ["x", "y", "z"][axis];
        let first = format!("(long long)blockIdx.{name} * blockDim.{name} + threadIdx.{name}");
        let step = format!("(long long)gridDim.{name} * blockDim.{name}");
        let is_covered =
            i64::from(grid.blocks[axis]) * i64::from(grid.threads[axis]) >= counts[depth];
        // A loop costs registers, so there is one only where the grid is too small.
        if is_covered {
            emit!(writer, "const long long n{at} = {first};");
            emit!(writer, "if (n{at} < count{at}) {{");
        } else {
            emit!(
                writer,
                "#pragma unroll 1
                 for (long long n{at} = {first}; n{at} < count{at}; n{at} += {step}) {{"
            );
        }
        writer.line(&indexing::counter(LoopId(at), &format!("n{at}")));
    }
    (layout_words, grid)
}

/// The same for the cells of `blocks`, which are numbered block after block.
fn open_numbered(
    writer: &mut Writer,
    printer: Printer,
    blocks: &[Block],
    later: &[&str],
) -> (Vec<i64>, Grid) {
    let (order, mut words, mut cells) = (&printer.sweep.order, Vec::new(), 0);
    let column = printer.sweep.column.map(|column| column.along);
    let numbered = Vec::from_iter(order.iter().filter(|&&along| Some(along) != column));
    for (block, ranges) in blocks.iter().enumerate() {
        words.push((format!("before{block}"), cells));
        let mut own = 1;
        for (LoopId(at), range) in
            (order.iter().zip(ranges)).filter(|(at, _)| numbered.contains(at))
        {
            own *= range.end - range.start;
            words.push((format!("begin{block}_{at}"), range.start));
            words.push((format!("length{block}_{at}"), range.end - range.start));
        }
        cells += own;
    }
    words.push(("cells".to_owned(), cells));
    let layout_words = open_generic(writer, printer, words, later);
    // Dividing 64 bits takes several times as long.
    let number = if cells < 1 << 32 {
        "unsigned"
    } else {
        "long long"
    };
    let of_own_block = |name: &str, suffix: &str| {
        (1..blocks.len()).fold(format!("{name}0{suffix}"), |earlier, block| {
            format!("thread >= before{block} ? {name}{block}{suffix} : {earlier}")
        })
    };
    let before = of_own_block("before", "");
    emit!(
        writer,
        "const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
         if (thread < cells) {{
             {number} rest = thread - ({before});"
    );
    for (depth, &&LoopId(at)) in numbered.iter().enumerate().rev() {
        let [begin, length] = ["begin", "length"].map(|name| of_own_block(name, &format!("_{at}")));
        if depth == 0 {
            emit!(writer, "const long long n{at} = ({begin}) + rest;");
        } else {
            emit!(
                writer,
                "const {number} length{at} = {length};
                 const long long n{at} = ({begin}) + rest % length{at};
                 rest /= length{at};"
            );
        }
        writer.line(&indexing::counter(LoopId(at), &format!("n{at}")));
    }
    if let Some(along @ LoopId(at)) = column {
        emit!(
            writer,
            "for (long long n{at} = 0; n{at} < count{at}; ++n{at}) {{"
        );
        writer.line(&indexing::counter(along, &format!("n{at}")));
    }
    let blocks = (cells as u64).div_ceil(THREADS.into());
    (layout_words, Grid::linear(blocks as i64, THREADS.into()))
}

/// The same as [`open_with_words`], with what reductions need around it.
fn open_generic(
    writer: &mut Writer,
    printer: Printer,
    own: Vec<(String, i64)>,
    later: &[&str],
) -> Vec<i64> {
    partials::prelude(writer, printer);
    let partials = printer.sweep.reduces().then_some("partials");
    let later = Vec::from_iter(later.iter().copied().chain(partials));
    let layout_words = open_with_words(writer, printer, own, &later);
    partials::open(writer, printer);
    layout_words
}

/// Opens a kernel whose words are the layout's, its `own`, and those that come `later`.
pub(super) fn open_with_words(
    writer: &mut Writer,
    printer: Printer,
    own: Vec<(String, i64)>,
    later: &[&str],
) -> Vec<i64> {
    if !printer.sweep.is_aligned() {
        writer.lines(UNALIGNED);
    }
    let known = indexing::layout_words(printer.sweep).into_iter().chain(own);
    let (mut names, layout_words): (Vec<_>, _) = known.unzip();
    names.extend(later.iter().map(|&name| name.into()));
    open_kernel(writer, printer, &THREADS.to_string(), names.len());
    for (at, name) in names.iter().enumerate() {
        emit!(writer, "const long long {name} = layout.words[{at}];");
    }
    printer.invariants(writer, false);
    layout_words
}

/// Writes one cell, in a scope that has the counters, and so ends the kernel.
pub(super) fn cell(writer: &mut Writer, printer: Printer, mapped: &Mapped) {
    let sweep = printer.sweep;
    // Memory that two arrays see as different types must not be reordered by type.
    let mut overlaps = sweep.arrays().flat_map(|array| sweep.overlapping(array));
    let mut hooks = PlainCell {
        printer,
        address: &|at| mapped.address(sweep, at),
        is_volatile: !sweep.vectorisable && overlaps.next().is_some(),
        take_terms: partials::take_cell,
    };
    printer.walk(writer, &mut hooks);
    partials::close(writer, printer);
}

pub(super) fn grid(counts: &[i64]) -> Grid {
    const MAX_THREADS: [u64; 3] = [128, 256, 64];
    const MAX_BLOCKS: [u64; 3] = [i32::MAX as u64, 65535, 65535];
    let mut grid = Grid {
        blocks: [1; 3],
        threads: [1; 3],
    };
    let mut room = u64::from(THREADS);
    for (axis, &count) in counts.iter().rev().take(3).enumerate() {
        let count = count.max(1) as u64;
        let threads = count.next_power_of_two().min(room).min(MAX_THREADS[axis]);
        room /= threads;
        grid.threads[axis] = threads as u32;
        grid.blocks[axis] = count.div_ceil(threads).min(MAX_BLOCKS[axis]) as u32;
    }
    grid
}
