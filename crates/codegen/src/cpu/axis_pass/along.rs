//! Vectors along the reduced loop. The terms of some chunks go to a buffer, whose neighbours are then
//! paired until one value is left of each chunk.

use kernroof_ir::Reduce;

use super::rows::Rows;
use crate::cpu::components::PIECE_BYTES;
use crate::cpu::lanes::bits_of;
use crate::cpu::reading::combine_vectors;
use crate::expression::c_type;
use crate::indexing;
use crate::writer::{Writer, emit, list};

/// Far enough ahead that memory is kept busy while the buffer is emptied.
const PREFETCH_BYTES: i64 = 4096;

impl Rows<'_> {
    pub fn along(&self, writer: &mut Writer) {
        let (lanes, printer, width) = (self.lanes, self.lanes.printer, self.lanes.vectors.lanes);
        let each = self.pass.chunk / width;
        // Short chunks share the buffer, so that their totals fill vectors.
        let is_short = 4 * each < self.slots();
        let most = if is_short { self.slots() / each } else { 1 };
        for (at, reduce) in self.reductions() {
            let (vector, slots) = (lanes.vector(reduce.ty), most * each + width);
            emit!(
                writer,
                "{vector} terms{at}[{slots}];\nchar* places{at}[{most}];"
            );
        }
        emit!(writer, "long long chunks = 0, slot = 0;");
        self.open_chunks(writer, &printer.sweep.order);
        self.each_vector(writer, ["start", "start + length"], |writer, is_short| {
            for load in printer.sweep.leading_loads() {
                let address = indexing::address(printer.sweep, load);
                emit!(writer, "__builtin_prefetch({address} + {PREFETCH_BYTES});");
            }
            self.compute(writer, is_short);
            for (at, Reduce { ty, term, .. }) in self.reductions() {
                let mut term = lanes.name(term);
                if is_short {
                    let (numbers, integer) = (lanes.numbers(bits_of(ty)), c_type(bits_of(ty)));
                    let is_inside = format!("({})({numbers} < ({integer})rest)", lanes.bits(ty));
                    term = lanes.select(ty, &is_inside, &term, &format!("neutral{at}"));
                }
                emit!(writer, "terms{at}[slot] = {term};");
            }
        });
        self.pad(writer, each);
        for (at, reduce) in self.reductions() {
            emit!(
                writer,
                "places{at}[chunks] = {};",
                self.pass.target(printer, at, reduce)
            );
        }
        emit!(writer, "if (++chunks == {most}) {{");
        self.empty_buffer(writer);
        writer.close_to(1);
        self.empty_buffer(writer);
    }

    /// Fills the buffer with neutral terms, up to a multiple of so many `vectors`.
    fn pad(&self, writer: &mut Writer, vectors: i64) {
        emit!(writer, "for (; slot % {vectors}; ++slot) {{");
        for (at, _) in self.reductions() {
            emit!(writer, "terms{at}[slot] = neutral{at};");
        }
        writer.close(1);
    }

    /// Replaces each run of so many `vectors` in the buffer by one, whose lanes have so many terms each.
    fn shrink(&self, writer: &mut Writer, vectors: i64) {
        let (lanes, width) = (self.lanes, self.lanes.vectors.lanes);
        self.pad(writer, vectors);
        emit!(
            writer,
            "slot /= {vectors};\nfor (long long run = 0; run < slot; ++run) {{"
        );
        for (at, reduce) in self.reductions() {
            // Shuffles are cheap only within a piece, or of whole pieces. After as many vectors as there
            // are lanes, those leave the totals in order too.
            let piece = (PIECE_BYTES / reduce.ty.size() as i64).min(width);
            let piece = if vectors == width { piece } else { width };
            let mut values = Vec::from_iter(
                (0..vectors).map(|own| format!("terms{at}[{vectors} * run + {own}]")),
            );
            for level in 0..vectors.ilog2() {
                let within = (1 << level) < piece;
                let [unit, span] = if within { [1, piece] } else { [piece, width] };
                let mut pair = |(number, two): (usize, &[String])| {
                    let [even, odd] = [0, 1].map(|first| {
                        let order = list(every_other(first, unit, span, width));
                        format!("SHUFFLE({}, {}, {order})", list(two), lanes.bits(reduce.ty))
                    });
                    let (name, vector) = (
                        format!("pairs{at}_{level}_{number}"),
                        lanes.vector(reduce.ty),
                    );
                    emit!(
                        writer,
                        "const {vector} {name} = {}({even}, {odd});",
                        combine_vectors(reduce)
                    );
                    name
                };
                values = values.chunks(2).enumerate().map(&mut pair).collect();
            }
            emit!(writer, "terms{at}[run] = {};", values[0]);
        }
        writer.close(1);
    }

    fn empty_buffer(&self, writer: &mut Writer) {
        let (width, mut terms) = (self.lanes.vectors.lanes, self.pass.chunk);
        while terms > 1 {
            let vectors = if terms >= width { width } else { 2 };
            self.shrink(writer, vectors);
            terms /= vectors;
        }
        emit!(writer, "for (unsigned at = 0; at < chunks; ++at) {{");
        for (at, reduce) in self.reductions() {
            let total = format!("terms{at}[at / {width}][at % {width}]");
            self.store(writer, reduce, &format!("places{at}[at]"), &total);
        }
        writer.close(1);
        emit!(writer, "chunks = slot = 0;");
    }
}

/// The lanes of two vectors of this `width` that make up every other `unit` of them, from the `first` on.
/// Each `span` of the result takes them from that span of one vector, and then of the other.
fn every_other(first: i64, unit: i64, span: i64, width: i64) -> impl Iterator<Item = i64> {
    (0..width).map(move |lane| {
        let (start, within) = (lane - lane % span, lane % span);
        let source = (2 * (within / unit) + first) * unit + within % unit;
        source / span * width + start + source % span
    })
}
