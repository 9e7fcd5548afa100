//! Vectors for a pass of a reduction along axes. They lie along the reduced loop, or across it.

mod across;
mod along;
mod rows;

use kernroof_ir::{BoundsError, LoopId, Placement};

use self::rows::Rows;
use super::lanes::Lanes;
use super::schedule::{Cpu, Vectors};
use super::{function, reading};
use crate::axis_passes::{AxisPass, AxisPasses, Terms};
use crate::expression::{Dialect, Generated, Printer};
use crate::reduce::{define_functions, identity};
use crate::writer::emit;

/// Chunks are short enough to give threads work, and long enough to leave few partials.
const CHUNK_ALONG: i64 = 1024;
const CHUNK_ACROSS: i64 = 512;

/// The function of one pass. Its blocks count chunks along the reduced loop.
pub struct CpuPass {
    /// It takes a block, as a sweep's does.
    pub code: Generated,
    /// The passes or chunks of each loop, outermost first.
    pub counts: Vec<i64>,
    /// The fewest that a block should have of the innermost.
    pub narrowest: i64,
}

/// Generates a placed nest that reduces along axes, and has cells.
pub fn axis_passes(placement: &Placement, cpu: Cpu) -> Result<AxisPasses<CpuPass>, BoundsError> {
    let chunk = |terms: &Terms| {
        let lanes = Vectors::simplest(terms.sweep, cpu).lanes;
        if vector_loop(terms, lanes) == terms.along {
            terms.whole_chunk().clamp(lanes, CHUNK_ALONG)
        } else {
            terms.whole_chunk().min(CHUNK_ACROSS)
        }
    };
    AxisPasses::new(placement, chunk, |pass| generate(pass, cpu))
}

/// The innermost loop that fills a vector, if any does.
fn vector_loop(terms: &Terms, lanes: i64) -> LoopId {
    let loops = terms.sweep.order.iter().copied();
    (loops.max_by_key(|&own| terms.count(own).min(lanes))).unwrap_or(terms.along)
}

fn generate(pass: &AxisPass, cpu: Cpu) -> CpuPass {
    let (sweep, along) = (pass.terms.sweep, pass.terms.along);
    let printer = Printer::new(Dialect::C, sweep);
    let vectors = Vectors {
        windows: true,
        ..Vectors::simplest(sweep, cpu)
    };
    let (lanes, inner) = (
        Lanes::new(printer, vectors),
        vector_loop(&pass.terms, vectors.lanes),
    );
    let mut text = printer.start(format!("chunks of {} terms, pair by pair", pass.chunk));
    let writer = &mut text;
    function::declarations(writer, printer);
    define_functions(writer, printer);
    lanes.prelude(writer);
    reading::prelude(writer, lanes);
    let (names, own_words): (Vec<_>, Vec<_>) = pass.words().into_iter().unzip();
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let layout_words = [function::open(writer, printer, &names), own_words].concat();
    lanes.broadcasts(writer);
    let rows = Rows { pass, lanes, inner };
    for (at, reduce) in rows.reductions() {
        let copies = lanes.copies(&identity(printer, reduce));
        emit!(
            writer,
            "const {} neutral{at} = {copies};",
            lanes.vector(reduce.ty)
        );
    }
    if inner == along {
        rows.along(writer);
    } else {
        rows.across(writer);
    }
    let is_cut_in_cells = inner != along && sweep.order.last() == Some(&inner);
    CpuPass {
        code: printer.finish(text, layout_words),
        counts: pass.counts(),
        narrowest: if is_cut_in_cells {
            16 * vectors.lanes
        } else {
            1
        },
    }
}
