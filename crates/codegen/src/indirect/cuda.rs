//! An indirect nest on a GPU.

use super::cell::{Cell, address};
use super::{DIGESTS, Errand};
use crate::expression::Dialect;
use crate::gpu::{self, partials};
use crate::writer::emit;
use crate::{Program, Sweep};

/// CUDA C with a thread for each cell.
pub fn for_gpu(sweep: &Sweep) -> (Program, gpu::Grid) {
    let mut cell = Cell::new(sweep, Dialect::Cuda, partials::take_cell);
    let (printer, writer) = (cell.printer, &mut cell.writer);
    emit!(
        writer,
        "// One store, so that the words of two threads do not mix."
    );
    emit!(
        writer,
        "struct alignas(16) Report {{ long long place, index; }};"
    );
    emit!(
        writer,
        "__device__ void report(long long notes, long long place, long long index) {{"
    );
    emit!(writer, "*(Report*)notes = Report{{place, index}};");
    writer.close(1);
    let more = Errand::NAMES.map(|it| (it.to_owned(), 0)).into();
    let (mut layout_words, grid) = gpu::open_plain(writer, sweep, printer, more);
    layout_words.truncate(layout_words.len() - Errand::NAMES.len());
    cell.open(&format!(
        "atomicAdd((unsigned long long*)notes + 2 + cell % {DIGESTS}, digest);"
    ));
    cell.work(&|at| address(sweep, at));
    cell.close();
    cell.end_survey();
    partials::close(&mut cell.writer, printer);
    (cell.finish(layout_words), grid)
}
