//! An indirect nest on a GPU.

use super::cell::{Cell, DIGESTS, GuardWords, address};
use crate::expression::{Dialect, Generated};
use crate::gpu::{Grid, partials, plain};
use crate::sweep::Sweep;

const REPORT: &str = "\
    // One store, so that the words of two threads do not mix.
    struct alignas(16) Report { long long place, index; };
    __device__ void report(long long notes, long long place, long long index) {
        *(Report*)notes = Report{place, index};
    }";

/// CUDA C with a thread for each cell.
pub fn for_gpu(sweep: &Sweep) -> (Generated, Grid) {
    let mut cell = Cell::new(sweep, Dialect::Cuda, partials::take_cell);
    let printer = cell.printer;
    cell.writer.lines(REPORT);
    let (layout_words, grid) = plain::open(&mut cell.writer, printer, &GuardWords::NAMES);
    let digests = format!("(unsigned long long*)notes + 2 + cell % {DIGESTS}");
    cell.open(&format!("atomicAdd({digests}, digest);"));
    cell.work(&|at| address(sweep, at));
    cell.close();
    cell.end_survey();
    partials::close(&mut cell.writer, printer);
    (printer.finish(cell.writer, layout_words), grid)
}
