//! Vectors with streaming stores, which send whole lines to memory without reading them first.
//! They exist on x86 only. A line that is only partly written gets ordinary stores.

use kernroof_ir::Access;

use super::components::Component;
use super::lanes::Lanes;
use super::row::Row;
use super::schedule::{LINE_BYTES, Vectors};
use super::strands::Strand;
use crate::indexing;
use crate::sweep::Sweep;
use crate::writer::{Writer, emit};

/// The longest run of one output that is staged: long enough for memory to see it as sequential.
const RUN_BYTES: i64 = 1024 + 2 * LINE_BYTES;

/// That of every output.
fn element_size(lanes: Lanes) -> i64 {
    lanes.printer.sweep.size(lanes.printer.sweep.anchor())
}

/// The width of a streaming store. A wider one could not take its data from the stores before it.
fn piece_bytes(lanes: Lanes) -> i64 {
    (lanes.vectors.lanes * element_size(lanes)).max(16)
}

pub(super) fn prelude(writer: &mut Writer, lanes: Lanes) {
    let bytes = piece_bytes(lanes);
    let inline = "static inline __attribute__((always_inline))";
    emit!(
        writer,
        r#"
        typedef long long piece __attribute__((vector_size({bytes}), aligned(1)));
        {inline} void stream_piece(char* to, piece from) {{
            __asm__("vmovntdq %1, %0" : "=m"(*(piece*)to) : "v"(from));
        }}
        {inline} void stream_line(char* to, const void* from) {{"#
    );
    for piece in 0..LINE_BYTES / bytes {
        let at = piece * bytes;
        emit!(
            writer,
            "stream_piece(to + {at}, ((const piece*)from)[{piece}]);"
        );
    }
    writer.close(1);
    writer.line("static inline void store_part(char* to, const char* from, long long bytes) {");
    for power in (element_size(lanes).ilog2()..LINE_BYTES.ilog2()).rev() {
        let part = 1 << power;
        let copy = format!("__builtin_memcpy(to, from, {part}), to += {part}, from += {part}");
        emit!(writer, "if (bytes & {part}) {copy};");
    }
    emit!(
        writer,
        "}}
         static inline void stream_run(char* to, const char* from, long long bytes) {{
             long long at = -(unsigned long long)to % {LINE_BYTES};
             store_part(to, from, at = at < bytes ? at : bytes);
             for (; at + {LINE_BYTES} <= bytes; at += {LINE_BYTES}) stream_line(to + at, from + at);
             store_part(to + at, from + at, bytes - at);
         }}"
    );
}

/// The bytes from cell to cell in every output.
fn pitch(lanes: Lanes) -> i64 {
    let sweep = lanes.printer.sweep;
    sweep.pitch(sweep.anchor()).expect("outputs have no gaps")
}

/// The stores, of which components that lie side by side have only their first.
fn first_stores<'a>(sweep: &Sweep<'a>, strand: &Strand) -> Vec<&'a Access> {
    let mut stores = strand.stores(sweep);
    stores.retain(|store| Component::in_row(sweep, store).is_none_or(|own| own.number == 0));
    stores
}

/// The address of each output in the cell `x`, with its number.
fn outputs(row: &Row, x: &str) -> Vec<(usize, String)> {
    let stores = first_stores(row.sweep, &row.strand).into_iter();
    stores
        .map(|store| row.pointer(store, x))
        .enumerate()
        .collect()
}

/// Each pass gathers a line or two of every output, and streams them.
///
/// Large arrays tend to start at the same offset in a page. A load of a left neighbour then looks
/// to the processor as if it depended on the line just streamed, and waits. So the middle of a row holds
/// its results back for one pass, unless they are too many for the registers.
pub(super) fn by_lines(writer: &mut Writer, lanes: Lanes, strand: Strand) {
    let (group, size) = (lanes.vectors.group, element_size(lanes));
    let row = &Row::open(writer, lanes, strand);
    let (count, pieces) = (row.stores().count(), LINE_BYTES / piece_bytes(lanes));
    let parts = Some(row.parts()).filter(|parts| parts * lanes.vectors.lanes % group == 0);
    let parts = parts.filter(|&parts| parts > 1 || row.is_short());
    prefetch_ends(writer, row);
    emit!(
        writer,
        "piece lines[{count}][{pieces}] __attribute__((aligned({LINE_BYTES})));"
    );
    if let Some(parts) = parts {
        emit!(writer, "piece held[{count}][{parts}] = {{0}};");
        emit!(writer, "long long held_x = -1;");
    }
    let release = |writer: &mut Writer| {
        parts
            .into_iter()
            .for_each(|parts| release(writer, row, parts))
    };
    row.open_pieces(writer, group, group);
    if let Some(parts) = parts {
        middle(writer, row, parts);
    }
    row.place_group(writer, "from");
    compute_line(writer, row, |output| format!("(char*)lines[{output}]"));
    release(writer);
    writer.line("const long long cells = (to < width ? to : width) - from;");
    emit!(writer, "if (cells == {group}) {{");
    for (output, to) in outputs(row, "x") {
        emit!(writer, "stream_line({to}, lines[{output}]);");
    }
    emit!(writer, "}} else {{");
    for (output, to) in outputs(row, "from") {
        let part = format!("(char*)lines[{output}] + {size} * (from - x)");
        emit!(writer, "store_part({to}, {part}, {size} * cells);");
    }
    writer.close(2);
    release(writer);
}

/// The lines at the ends of a row are only partly written, so they have to be read. A row's first is mostly
/// the last of the one before, except in a tile.
fn prefetch_ends(writer: &mut Writer, row: &Row) {
    let (sweep, in_tile) = (row.sweep, row.packing.next_row());
    for store in first_stores(sweep, &row.strand) {
        let ahead = match in_tile {
            Some(along) => format!(" + 2 * ({})", indexing::step(store, along)),
            None if row.vectors.planes > 1 => {
                format!(
                    " + 2 * ({})",
                    indexing::step(store, sweep.order[sweep.order.len() - 2])
                )
            }
            None => String::new(),
        };
        for end in in_tile.map(|_| "0").into_iter().chain(["width"]) {
            emit!(
                writer,
                "__builtin_prefetch({}{ahead}, 1);",
                row.pointer(store, end)
            );
        }
    }
}

/// The passes of so many `parts` that fill whole lines. The last one's results stay held.
fn middle(writer: &mut Writer, row: &Row, parts: i64) {
    let (group, cells) = (row.vectors.group, parts * row.vectors.lanes);
    emit!(
        writer,
        "if (to - from == {group} && from <= width - {cells}) {{
             #pragma GCC unroll 1"
    );
    row.open_passes(writer, parts, &format!("width - {cells}"));
    row.compute_parts(writer, "x", parts, &[]);
    row.keep_terms(writer, "x", parts);
    release(writer, row, parts);
    for part in 0..parts {
        for (output, (.., vector)) in row.stores_in(part).enumerate() {
            emit!(writer, "held[{output}][{part}] = (piece){vector};");
        }
    }
    emit!(
        writer,
        "held_x = x;
         }}
         if (from == width) break;
         to = from + {group};
         }}"
    );
}

/// Streams what is held.
fn release(writer: &mut Writer, row: &Row, parts: i64) {
    emit!(writer, "if (held_x >= 0) {{");
    for (output, (store, ..)) in row.stores().enumerate() {
        for part in 0..parts {
            let to = row.pointer(store, &row.cell("held_x", part));
            emit!(writer, "stream_piece({to}, held[{output}][{part}]);");
        }
    }
    emit!(writer, "held_x = -1;");
    writer.close(1);
}

/// Gathers a long run of every output, and streams one output's run at a time while the next runs
/// are computed. Outputs then need not be aligned alike, and those a power of two apart do not
/// evict each other's half-written lines.
pub(super) fn by_runs(writer: &mut Writer, lanes: Lanes, strand: Strand) {
    let (group, size) = (lanes.vectors.group, pitch(lanes));
    let count = first_stores(lanes.printer.sweep, &strand).len();
    let (margin, groups) = (group * size, (RUN_BYTES / (group * size)).max(1));
    // A group that is moved back inside the row lands in the margin before the run.
    emit!(
        writer,
        "char runs[2][{count}][{margin} * (1 + {groups} + 1)] __attribute__((aligned({LINE_BYTES})));
         char* targets[{count}];
         long long side = 0, sent = {count}, run_bytes = 0;"
    );
    let send = format!("stream_run(targets[sent], runs[!side][sent] + {margin}, run_bytes)");
    let depth = writer.depth();
    let row = Row::open(writer, lanes, strand);
    if !row.packing.is_empty() {
        prefetch_ends(writer, &row);
    }
    row.open_pieces(writer, groups * group, group);
    writer.line("const long long cells = (to < width ? to : width) - from;");
    for (_, end) in outputs(&row, "(from + cells)") {
        emit!(writer, "__builtin_prefetch({end} - 1, 1);");
    }
    emit!(
        writer,
        "for (long long done = 0; done < cells; done += {group}) {{"
    );
    row.place_group(writer, "from + done");
    emit!(
        writer,
        "char* const lines = runs[side][0] + {margin} + {size} * (x - from);"
    );
    compute_line(writer, &row, |output| {
        format!("lines + {output} * sizeof runs[0][0]")
    });
    let is_due = format!("(sent + 1) * cells <= (done + {group}) * {count}");
    emit!(writer, "for (; sent < {count} && {is_due}; ++sent) {send};");
    writer.close(1);
    for (output, to) in outputs(&row, "from") {
        emit!(writer, "targets[{output}] = {to};");
    }
    emit!(
        writer,
        "side = !side, sent = 0, run_bytes = {size} * cells;"
    );
    writer.close_to(depth);
    emit!(writer, "for (; sent < {count}; ++sent) {send};");
}

/// Computes the group of cells at `x` into each output's `buffer`.
fn compute_line(writer: &mut Writer, row: &Row, buffer: impl Fn(usize) -> String) {
    let Vectors { group, lanes, .. } = row.vectors;
    let parts = row.parts().min(group / lanes);
    let (unrolled, cells) = (if row.is_short() { 4 } else { 1 }, parts * lanes);
    row.prefetch(writer, group);
    emit!(
        writer,
        "#pragma GCC unroll {unrolled}
         for (long long part = 0; part < {group}; part += {cells}) {{"
    );
    let stores = first_stores(row.sweep, &row.strand);
    row.compute_and_store(writer, "(x + part)", parts, &|store, part| {
        let output = stores.iter().take_while(|&&own| own != store).count();
        let cell = row.cell("part", part);
        format!("{} + {} * {cell}", buffer(output), pitch(row.lanes))
    });
    row.keep_terms(writer, "x + part", parts);
    writer.close(1);
}

/// Streaming stores are not ordered with the store that tells other threads that they are done.
pub(super) fn fence(writer: &mut Writer) {
    emit!(writer, "__asm__ volatile(\"sfence\" ::: \"memory\");");
}
