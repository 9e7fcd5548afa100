//! Vectors with streaming stores, which send whole lines to memory without reading them first.
//! They exist on x86 only. A line that is only partly written gets ordinary stores.

use super::lanes::Lanes;
use super::row::Row;
use super::schedule::{LINE_BYTES, Vectors};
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
    emit!(
        writer,
        "\ntypedef long long piece __attribute__((vector_size({bytes}), aligned(1)));
         static inline __attribute__((always_inline)) void stream_line(char* to, const void* from) {{"
    );
    for piece in 0..LINE_BYTES / bytes {
        let to = format!("*(piece*)(to + {})", piece * bytes);
        let operands = format!(r#""=m"({to}) : "v"(((const piece*)from)[{piece}])"#);
        emit!(writer, r#"__asm__("vmovntdq %1, %0" : {operands});"#);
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

/// The address of each output in the cell `x`, with its number.
fn outputs(row: &Row, x: &str) -> Vec<(usize, String)> {
    let pointers = row.stores().map(|(access, ..)| row.pointer(access, x));
    pointers.enumerate().collect()
}

/// Each pass gathers one line of every output, and streams them.
///
/// Large arrays tend to start at the same offset in a page. A load of a left neighbour then looks
/// to the processor as if it depended on the line just streamed, and waits. So a short body holds
/// each line back for one pass; a long one would lose more by copying its many lines.
pub(super) fn by_lines(writer: &mut Writer, lanes: Lanes) {
    let (row, group, size) = (
        Row::open(writer, lanes),
        lanes.vectors.group,
        element_size(lanes),
    );
    let (count, pieces) = (row.stores().count(), LINE_BYTES / piece_bytes(lanes));
    let stream = |writer: &mut Writer, lines: &str, x: &str| {
        for (output, to) in outputs(&row, x) {
            emit!(writer, "stream_line({to}, {lines}[{output}]);");
        }
    };
    let release = |writer: &mut Writer| {
        if row.is_short() {
            emit!(writer, "if (held_x >= 0) {{");
            stream(writer, "held", "held_x");
            emit!(writer, "held_x = -1;");
            writer.close(1);
        }
    };
    // The row's last line is only partly written, so it has to be read.
    for (_, end) in outputs(&row, "width") {
        emit!(writer, "__builtin_prefetch({end}, 1);");
    }
    emit!(
        writer,
        "piece lines[{count}][{pieces}] __attribute__((aligned({LINE_BYTES})));"
    );
    if row.is_short() {
        emit!(writer, "piece held[{count}][{pieces}] = {{0}};");
        emit!(writer, "long long held_x = -1;");
    }
    row.open_pieces(writer, group, group);
    row.place_group(writer, "from");
    compute_line(writer, &row, |output| format!("(char*)lines[{output}]"));
    release(writer);
    writer.line("const long long cells = (to < width ? to : width) - from;");
    emit!(writer, "if (cells == {group}) {{");
    if row.is_short() {
        for at in 0..count as i64 * pieces {
            let place = format!("[{}][{}]", at / pieces, at % pieces);
            emit!(writer, "held{place} = lines{place};");
        }
        emit!(writer, "held_x = x;");
    } else {
        stream(writer, "lines", "x");
    }
    emit!(writer, "}} else {{");
    for (output, to) in outputs(&row, "from") {
        let part = format!("(char*)lines[{output}] + {size} * (from - x)");
        emit!(writer, "store_part({to}, {part}, {size} * cells);");
    }
    writer.close(2);
    release(writer);
    writer.close_to(1);
    fence(writer);
}

/// Gathers a long run of every output, and streams one output's run at a time while the next runs
/// are computed. Outputs then need not be aligned alike, and those a power of two apart do not
/// evict each other's half-written lines.
pub(super) fn by_runs(writer: &mut Writer, lanes: Lanes) {
    let (group, size) = (lanes.vectors.group, element_size(lanes));
    let count = lanes.printer.body.stores().count();
    // A group that is moved back inside the row lands in the line before the run.
    emit!(
        writer,
        "char runs[2][{count}][{LINE_BYTES} + {RUN_BYTES} + {LINE_BYTES}] __attribute__((aligned({LINE_BYTES})));
         char* targets[{count}];
         long long side = 0, sent = {count}, run_bytes = 0;"
    );
    let send = format!("stream_run(targets[sent], runs[!side][sent] + {LINE_BYTES}, run_bytes)");
    let row = Row::open(writer, lanes);
    row.open_pieces(writer, RUN_BYTES / size, group);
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
        "char* const lines = runs[side][0] + {LINE_BYTES} + {size} * (x - from);"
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
    writer.close_to(1);
    emit!(writer, "for (; sent < {count}; ++sent) {send};");
    fence(writer);
}

/// Computes the line of cells at `x` into each output's `buffer`.
fn compute_line(writer: &mut Writer, row: &Row, buffer: impl Fn(usize) -> String) {
    let Vectors { group, lanes, .. } = row.vectors;
    let unrolled = if row.is_short() { 4 } else { 1 };
    row.prefetch(writer);
    emit!(
        writer,
        "#pragma GCC unroll {unrolled}
         for (long long part = 0; part < {group}; part += {lanes}) {{"
    );
    row.compute(writer, "(x + part)");
    row.keep_terms(writer, "x + part");
    for (output, (_, ty, value)) in row.stores().enumerate() {
        let (vector, start, size) = (row.lanes.stored_vector(ty), buffer(output), ty.size());
        emit!(writer, "*({vector}*)({start} + {size} * part) = {value};");
    }
    writer.close(1);
}

/// Streaming stores are not ordered with the store that tells other threads that they are done.
fn fence(writer: &mut Writer) {
    emit!(writer, "__asm__ volatile(\"sfence\" ::: \"memory\");");
}
