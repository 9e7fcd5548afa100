//! Vectors across the reduced loop, each of whose lanes has a total of its own. A stack holds the branches
//! of the tree that wait for their neighbours.

use kernroof_ir::LoopId;

use super::rows::{BUFFER_BYTES, Rows};
use crate::cpu::reading::combine_vectors;
use crate::indexing;
use crate::writer::{Writer, emit, list};

/// A body of more than this weight takes one row at a time.
const LIGHT_BODY: usize = 400;

/// The rows that are read at once, since a core reads several streams faster than one.
#[derive(Clone, Copy)]
struct Group {
    /// Equal parts of the chunk, each with a stack of its own.
    parts: i64,
    /// The neighbours in each.
    rows: i64,
}

impl Rows<'_> {
    fn group(&self) -> Group {
        let (terms, chunk) = (self.pass.terms, self.pass.chunk);
        let stride = |load| terms.sweep.placement.address(load).strides[terms.along.0].abs();
        // Prefetchers take rows that lie close together for one stream.
        let are_close = (terms.sweep.body().loads()).all(|load| stride(load) <= BUFFER_BYTES);
        let (parts, rows) = if terms.sweep.body().weight() > LIGHT_BODY {
            (1, 1)
        } else if are_close && chunk > 16 && 4 * terms.count(terms.along) > 3 * chunk {
            (2, 1)
        } else {
            (1, chunk.min(4))
        };
        Group { parts, rows }
    }

    pub fn across(&self, writer: &mut Writer) {
        let (lanes, printer, along) = (self.lanes, self.lanes.printer, self.pass.terms.along);
        let (LoopId(inner), slots, width) = (self.inner, self.slots(), lanes.vectors.lanes);
        let group @ Group { parts, rows } = self.group();
        let part = self.pass.chunk / parts;
        let levels = (part / rows).ilog2() + 1;
        for (at, reduce) in self.reductions() {
            // The spare slot spreads the levels over the cache's sets.
            emit!(
                writer,
                "{} levels{at}[{levels}][{slots} + 1][{parts}];",
                lanes.vector(reduce.ty)
            );
        }
        // Short rows that follow each other in memory share the stack.
        let mut outer = printer.sweep.order.clone();
        outer.retain(|&own| own != self.inner);
        let middle = outer.pop_if(|own| *own != along);
        self.open_chunks(writer, &outer);
        if let Some(LoopId(at)) = middle {
            emit!(
                writer,
                "const long long vectors = (end{inner} - begin{inner} + {width} - 1) / {width};
                 const long long rows = vectors < {slots} ? {slots} / vectors : 1;
                 for (long long slab = begin{at}; slab < end{at}; slab += rows) {{
                     const long long slab_end = slab + rows < end{at} ? slab + rows : end{at};"
            );
        }
        let open_rows = |writer: &mut Writer| {
            emit!(writer, "long long slot = 0;");
            if let Some(own @ LoopId(at)) = middle {
                emit!(
                    writer,
                    "for (long long n{at} = slab; n{at} < slab_end; ++n{at}) {{"
                );
                writer.line(&indexing::counter(own, &format!("n{at}")));
            }
        };
        let cells = slots * width;
        emit!(
            writer,
            "for (long long from = begin{inner}; from < end{inner}; from += {cells}) {{
                 const long long to = from + {cells} < end{inner} ? from + {cells} : end{inner};
                 const long long groups = ((length < {part} ? length : {part}) + {rows} - 1) / {rows};"
        );
        let depth = writer.depth();
        emit!(
            writer,
            "for (long long group = 0; group < groups; ++group) {{"
        );
        emit!(writer, "const int waiting = __builtin_ctzll(~group);");
        open_rows(writer);
        self.each_vector(writer, ["from", "to"], |writer, is_short| {
            self.push_group(writer, group, is_short);
        });
        writer.close_to(depth);
        open_rows(writer);
        emit!(
            writer,
            "for (long long x = from; x < to; x += {width}, ++slot) {{"
        );
        self.store_stack(writer, levels, parts);
    }

    /// Combines a group of rows with the branches that wait for it, and lets that wait in turn.
    fn push_group(&self, writer: &mut Writer, Group { parts, rows }: Group, is_short: bool) {
        let (lanes, length) = (self.lanes, self.pass.chunk / parts);
        for (at, reduce) in self.reductions() {
            emit!(
                writer,
                "{} terms{at}[{}];",
                lanes.vector(reduce.ty),
                parts * rows
            );
        }
        emit!(
            writer,
            "#pragma GCC unroll 4
             for (int row = 0; row < {}; ++row) {{
                 const long long at = row / {rows} * {length} + group * {rows} + row % {rows};",
            parts * rows
        );
        let pass = "(start + (at < length ? at : 0))";
        writer.line(&indexing::counter(self.pass.terms.along, pass));
        self.compute(writer, is_short);
        for (at, reduce) in self.reductions() {
            let term = lanes.name(reduce.term);
            emit!(
                writer,
                "terms{at}[row] = at < length ? {term} : neutral{at};"
            );
        }
        writer.close(1);
        for (at, reduce) in self.reductions() {
            let (vector, name) = (lanes.vector(reduce.ty), combine_vectors(reduce));
            for part in 0..parts {
                let own = (0..rows).map(|row| format!("terms{at}[{}]", part * rows + row));
                emit!(
                    writer,
                    "{vector} total{at}_{part} = {};",
                    tree(&name, own.collect())
                );
            }
        }
        emit!(writer, "for (int level = 0; level < waiting; ++level) {{");
        self.take_level(writer, parts);
        writer.close(1);
        for (at, _) in self.reductions() {
            for part in 0..parts {
                emit!(
                    writer,
                    "levels{at}[waiting][slot][{part}] = total{at}_{part};"
                );
            }
        }
    }

    fn take_level(&self, writer: &mut Writer, parts: i64) {
        for (at, reduce) in self.reductions() {
            for part in 0..parts {
                let (total, name) = (format!("total{at}_{part}"), combine_vectors(reduce));
                emit!(
                    writer,
                    "{total} = {name}(levels{at}[level][slot][{part}], {total});"
                );
            }
        }
    }

    /// Combines the branches that are left on the stacks for the vector at `x`, and stores its lanes.
    fn store_stack(&self, writer: &mut Writer, levels: u32, parts: i64) {
        let (lanes, LoopId(inner)) = (self.lanes, self.inner);
        let totals = |at: usize| (0..parts).map(move |part| format!("total{at}_{part}"));
        for (at, reduce) in self.reductions() {
            let neutral = totals(at).map(|total| format!("{total} = neutral{at}"));
            emit!(writer, "{} {};", lanes.vector(reduce.ty), list(neutral));
        }
        emit!(
            writer,
            "for (int level = 0; level < {levels}; ++level) {{\nif (groups >> level & 1) {{"
        );
        self.take_level(writer, parts);
        writer.close(2);
        for (at, reduce) in self.reductions() {
            let total = tree(&combine_vectors(reduce), totals(at).collect());
            emit!(
                writer,
                "const {} total{at} = {total};",
                lanes.vector(reduce.ty)
            );
        }
        emit!(
            writer,
            "for (int l = 0; l < {} && x + l < to; ++l) {{
                 const long long n{inner} = x + l;",
            lanes.vectors.lanes
        );
        for (at, reduce) in self.reductions() {
            let address = self.pass.target(lanes.printer, at, reduce);
            self.store(writer, reduce, &address, &format!("total{at}[l]"));
        }
    }
}

/// Pairs `branches`, whose number is a power of two, by the function of this `name`.
fn tree(name: &str, mut branches: Vec<String>) -> String {
    while branches.len() > 1 {
        branches = Vec::from_iter(
            branches
                .chunks(2)
                .map(|two| format!("{name}({})", list(two))),
        );
    }
    branches.concat()
}
