//! The cells near a border in one launch: a thread for each, numbered block after block.

use super::{Grid, PLAIN_THREADS, open_generic, plain_cell};
use crate::expression::{Dialect, Printer};
use crate::writer::{Writer, emit};
use crate::{Block, Program, Shell, Sweep, indexing, names};

/// Generates the cells of `blocks`, which must be independent. No block is empty.
pub fn generate_shell(shell: Shell, blocks: &[Block]) -> (Program, Grid) {
    let sweep = shell.sweep;
    let printer = Printer::new(Dialect::Cuda, sweep);
    let mut text = printer.start("the cells near a border");
    let writer = &mut text;
    Shell::prelude(writer, Dialect::Cuda);
    let (layout_words, grid) = open_numbered(writer, sweep, printer, blocks, Vec::new());
    let mapped = shell.map(writer);
    plain_cell(writer, sweep, printer, &mapped);
    let program = Program {
        source: text.finish(),
        entry: names::entry(printer.kernel),
        layout_words,
    };
    (program, grid)
}

/// Opens a kernel as far as the scope of a cell. The words of `more` follow the layout's.
pub(super) fn open_numbered(
    writer: &mut Writer,
    sweep: &Sweep,
    printer: Printer,
    blocks: &[Block],
    more: Vec<(String, i64)>,
) -> (Vec<i64>, Grid) {
    let (mut words, mut cells) = (Vec::new(), 0);
    for (at, block) in blocks.iter().enumerate() {
        words.push((format!("before{at}"), cells));
        for (it, range) in sweep.order.iter().zip(block) {
            words.push((format!("begin{at}_{}", it.0), range.start));
            words.push((format!("length{at}_{}", it.0), range.end - range.start));
        }
        cells += block.iter().map(|it| it.end - it.start).product::<i64>();
    }
    words.push(("cells".to_owned(), cells));
    words.extend(more);
    let layout_words = open_generic(writer, sweep, printer, words);
    emit!(
        writer,
        "const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;"
    );
    emit!(writer, "if (thread < cells) {{");
    // Dividing 64 bits takes several times as long.
    let number = if cells < 1 << 32 {
        "unsigned"
    } else {
        "long long"
    };
    let choose = |name: &dyn Fn(usize) -> String| {
        (1..blocks.len()).fold(name(0), |earlier, at| {
            format!("thread >= before{at} ? {} : {earlier}", name(at))
        })
    };
    let before = choose(&|at| format!("before{at}"));
    emit!(writer, "{number} rest = thread - ({before});");
    for (depth, &it) in sweep.order.iter().enumerate().rev() {
        let own = it.0;
        let [begin, length] =
            ["begin", "length"].map(|name| choose(&|at| format!("{name}{at}_{own}")));
        if depth == 0 {
            emit!(writer, "const long long n{own} = ({begin}) + rest;");
        } else {
            emit!(writer, "const {number} length{own} = {length};");
            emit!(
                writer,
                "const long long n{own} = ({begin}) + rest % length{own};"
            );
            emit!(writer, "rest /= length{own};");
        }
        writer.line(&indexing::counter(it, &format!("n{own}")));
    }
    // The driver refuses a count that is too large, so it must not wrap around to a small one.
    let blocks = (cells as u64).div_ceil(PLAIN_THREADS.into());
    let grid = Grid {
        blocks: [u32::try_from(blocks).unwrap_or(u32::MAX), 1, 1],
        threads: [PLAIN_THREADS, 1, 1],
    };
    (layout_words, grid)
}
