//! Vectors with streaming stores, which send whole lines to memory without reading them first.
//! They exist on x86 only. A line that is only partly written gets ordinary stores.

use super::Vectors;
use super::row::Row;
use super::schedule::LINE_BYTES;
use crate::Sweep;
use crate::expression::Printer;
use crate::writer::{Writer, emit};

/// The longest run of one output that is staged: long enough for memory to see it as sequential.
const RUN_BYTES: i64 = 1024 + 2 * LINE_BYTES;

pub(super) fn prelude(writer: &mut Writer, sweep: &Sweep, vectors: Vectors) {
    let size = sweep.size(sweep.anchor());
    // No wider than the stores that filled the line, or they could not be forwarded.
    let bytes = (vectors.lanes * size).max(16);
    emit!(
        writer,
        "\ntypedef long long piece __attribute__((vector_size({bytes}), aligned(1)));"
    );
    emit!(
        writer,
        "static inline __attribute__((always_inline)) void stream_line(char* to, const char* from) {{"
    );
    for at in (0..LINE_BYTES).step_by(bytes as usize) {
        emit!(
            writer,
            "__asm__(\"vmovntdq %1, %0\" : \"=m\"(*(piece*)(to + {at})) : \"v\"(*(piece*)(from + {at})));"
        );
    }
    writer.close(1);
    emit!(
        writer,
        "static inline void store_part(char* to, const char* from, long long bytes) {{"
    );
    for bytes in (size.ilog2()..LINE_BYTES.ilog2())
        .rev()
        .map(|power| 1 << power)
    {
        emit!(
            writer,
            "if (bytes & {bytes}) __builtin_memcpy(to, from, {bytes}), to += {bytes}, from += {bytes};"
        );
    }
    writer.close(1);
    emit!(
        writer,
        "static inline void stream_run(char* to, const char* from, long long bytes) {{"
    );
    emit!(
        writer,
        "long long at = -(unsigned long long)to % {LINE_BYTES};"
    );
    emit!(
        writer,
        "store_part(to, from, at = at < bytes ? at : bytes);"
    );
    emit!(
        writer,
        "for (; at + {LINE_BYTES} <= bytes; at += {LINE_BYTES}) stream_line(to + at, from + at);"
    );
    emit!(writer, "store_part(to + at, from + at, bytes - at);");
    writer.close(1);
}

/// Each pass gathers one line of every output, and streams them.
pub(super) fn by_lines(writer: &mut Writer, sweep: &Sweep, printer: Printer, vectors: Vectors) {
    let row = Row::open(writer, sweep, printer, vectors);
    let (group, size) = (vectors.group, sweep.size(sweep.anchor()));
    for (access, ..) in row.stores() {
        // The row's last line is only partly written, so it has to be read.
        emit!(
            writer,
            "__builtin_prefetch({}, 1);",
            row.pointer(access, "width")
        );
    }
    row.open_pieces(writer, group, group);
    row.place_group(writer, "from");
    emit!(
        writer,
        "char lines[{}][{LINE_BYTES}] __attribute__((aligned({LINE_BYTES})));",
        row.stores().count()
    );
    compute_line(writer, &row, |output| format!("lines[{output}]"));
    emit!(
        writer,
        "const long long cells = (to < width ? to : width) - from;"
    );
    emit!(writer, "if (cells == {group}) {{");
    for (output, (access, ..)) in row.stores().enumerate() {
        emit!(
            writer,
            "stream_line({}, lines[{output}]);",
            row.pointer(access, "x")
        );
    }
    emit!(writer, "}} else {{");
    for (output, (access, ..)) in row.stores().enumerate() {
        let to = row.pointer(access, "from");
        emit!(
            writer,
            "store_part({to}, lines[{output}] + {size} * (from - x), {size} * cells);"
        );
    }
    writer.close(sweep.order.len() + 1);
    fence(writer);
}

/// Gathers a long run of every output, and streams one output's run at a time while the next runs
/// are computed. Outputs then need not be aligned alike, and those a power of two apart do not
/// evict each other's half-written lines.
pub(super) fn by_runs(writer: &mut Writer, sweep: &Sweep, printer: Printer, vectors: Vectors) {
    let (group, size) = (vectors.group, sweep.size(sweep.anchor()));
    let outputs = printer.body.stores().count();
    // A group that is moved back inside the row lands in the line before the run.
    emit!(
        writer,
        "char runs[2][{outputs}][{LINE_BYTES} + {RUN_BYTES} + {LINE_BYTES}] __attribute__((aligned({LINE_BYTES})));"
    );
    emit!(writer, "char* targets[{outputs}];");
    emit!(
        writer,
        "long long side = 0, sent = {outputs}, run_bytes = 0;"
    );
    let send = format!("stream_run(targets[sent], runs[!side][sent] + {LINE_BYTES}, run_bytes)");
    let row = Row::open(writer, sweep, printer, vectors);
    row.open_pieces(writer, RUN_BYTES / size, group);
    emit!(
        writer,
        "const long long cells = (to < width ? to : width) - from;"
    );
    for (access, ..) in row.stores() {
        emit!(
            writer,
            "__builtin_prefetch({} - 1, 1);",
            row.pointer(access, "(from + cells)")
        );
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
    emit!(
        writer,
        "for (; sent < {outputs} && (sent + 1) * cells <= (done + {group}) * {outputs}; ++sent) {send};"
    );
    writer.close(1);
    for (output, (access, ..)) in row.stores().enumerate() {
        emit!(
            writer,
            "targets[{output}] = {};",
            row.pointer(access, "from")
        );
    }
    emit!(
        writer,
        "side = !side, sent = 0, run_bytes = {size} * cells;"
    );
    writer.close(sweep.order.len());
    emit!(writer, "for (; sent < {outputs}; ++sent) {send};");
    fence(writer);
}

/// Computes the line of cells at `x` into each output's `buffer`.
fn compute_line(writer: &mut Writer, row: &Row, buffer: impl Fn(usize) -> String) {
    let Vectors { group, lanes, .. } = row.vectors;
    row.prefetch(writer);
    emit!(
        writer,
        "#pragma GCC unroll {}",
        if row.is_short() { 4 } else { 1 }
    );
    emit!(
        writer,
        "for (long long part = 0; part < {group}; part += {lanes}) {{"
    );
    row.compute(writer, "(x + part)");
    for (output, (_, ty, value)) in row.stores().enumerate() {
        emit!(
            writer,
            "*({}*)({} + {} * part) = {value};",
            row.lanes.stored_vector(ty),
            buffer(output),
            ty.size()
        );
    }
    writer.close(1);
}

/// Streaming stores are not ordered with the store that tells other threads that they are done.
fn fence(writer: &mut Writer) {
    emit!(writer, "__asm__ volatile(\"sfence\" ::: \"memory\");");
}
