//! The loops of the vector schedule.
//!
//! A row is cut into groups at the places where the first store is aligned. The pieces at its ends
//! are shorter than a group, but are computed as whole groups moved inside the row, so the body
//! appears once and never reads a cell outside the row. Each pass is *responsible* for the cells
//! `from..to`; it may store its other cells too only if a second store of them changes nothing.

use kernroof_ir::{Access, LoopId, Op, Type, Variable};

use super::lanes::Lanes;
use super::schedule::LINE_BYTES;
use super::{Stores, Vectors, open_loops};
use crate::expression::Printer;
use crate::writer::{Writer, emit, linear};
use crate::{Sweep, indexing};

/// Far enough ahead to cover the latency of memory at full rate.
const PREFETCH_BYTES: i64 = 4096;

pub(super) fn loops(writer: &mut Writer, sweep: &Sweep, printer: Printer, vectors: Vectors) {
    let (&inner, outer) = sweep
        .order
        .split_last()
        .expect("a vectorisable sweep has a loop");
    let lanes = Lanes::new(printer, vectors);
    let mut row = Row {
        sweep,
        printer,
        lanes,
        vectors,
        inner,
        starts: Vec::new(),
    };
    lanes.broadcasts(writer);
    emit!(
        writer,
        "const long long width = end{0} - begin{0};",
        inner.0
    );
    open_loops(writer, outer);
    writer.line(&indexing::counter(inner, &format!("begin{}", inner.0)));
    row.define_pointers(writer);
    row.open_groups(writer);
    match vectors.stores {
        Stores::Cached => row.cached_group(writer),
        Stores::Streaming => row.streaming_group(writer),
    }
    writer.close(sweep.order.len());
    if vectors.stores == Stores::Streaming {
        emit!(writer, "__asm__ volatile(\"sfence\" ::: \"memory\");");
    }
}

struct Row<'a> {
    sweep: &'a Sweep<'a>,
    printer: Printer<'a>,
    lanes: Lanes<'a>,
    vectors: Vectors,
    inner: LoopId,
    /// The accesses that have a pointer to the start of their row.
    starts: Vec<Access>,
}

impl Row<'_> {
    /// Neighbours along a contiguous row share a pointer, as they lie at constant distances.
    fn start_of(&self, access: &Access) -> Access {
        let contiguous = self.sweep.is_contiguous(access);
        let subscripts = access.subscripts.iter().map(|subscript| {
            let moves = subscript.coefficient(Variable::Counter(self.inner)) != 0;
            if contiguous && moves {
                subscript.with_constant(0)
            } else {
                subscript.clone()
            }
        });
        Access {
            array: access.array,
            subscripts: subscripts.collect(),
        }
    }

    fn define_pointers(&mut self, writer: &mut Writer) {
        for access in self.printer.body.accesses() {
            let start = self.start_of(access);
            if self.starts.contains(&start) {
                continue;
            }
            let at = self.starts.len();
            emit!(
                writer,
                "char* const row{at} = (char*)({});",
                indexing::address(self.sweep, &start)
            );
            if !self.sweep.is_contiguous(access) {
                emit!(
                    writer,
                    "const long long pitch{at} = {};",
                    indexing::step(access, self.inner)
                );
            }
            self.starts.push(start);
        }
    }

    /// The address of `access` in the row's cell `x`.
    fn pointer(&self, access: &Access, x: &str) -> String {
        let start = self.start_of(access);
        let at = self
            .starts
            .iter()
            .position(|it| *it == start)
            .expect("every access has a row");
        if !self.sweep.is_contiguous(access) {
            return format!("row{at} + {x} * pitch{at}");
        }
        let distance = self
            .sweep
            .start(access)
            .wrapping_sub(self.sweep.start(&start)) as i64;
        linear(
            [
                (format!("row{at}").as_str(), 1),
                (x, self.sweep.size(access)),
            ],
            distance,
        )
    }

    fn stores(&self) -> impl Iterator<Item = (&Access, Type, String)> {
        let body = self.printer.body;
        body.stores()
            .map(|(access, value)| (access, body[value].ty, self.lanes.stored(value)))
    }

    fn open_groups(&self, writer: &mut Writer) {
        let (group, anchor) = (self.vectors.group, self.sweep.anchor());
        if self.vectors.stores == Stores::Streaming {
            // The row's last line is only partly written, so it has to be read.
            for (access, ..) in self.stores() {
                emit!(
                    writer,
                    "__builtin_prefetch({}, 1);",
                    self.pointer(access, "width")
                );
            }
        }
        if self.sweep.is_contiguous(anchor) {
            let (start, size) = (self.pointer(anchor, "0"), self.sweep.size(anchor));
            emit!(
                writer,
                "long long to = {group} - (unsigned long long)({start}) / {size} % {group};"
            );
        } else {
            emit!(writer, "long long to = {group};");
        }
        emit!(
            writer,
            "for (long long from = 0; from < width; from = to, to += {group}) {{"
        );
        emit!(
            writer,
            "const long long x = from < width - {group} ? from : width - {group};"
        );
        if self.vectors.prefetch {
            let stores = self
                .stores()
                .map(|it| it.0)
                .filter(|_| self.vectors.stores == Stores::Cached);
            let streams = self.sweep.leading_loads().into_iter().chain(stores);
            for access in streams.filter(|it| self.sweep.is_contiguous(it)) {
                emit!(
                    writer,
                    "__builtin_prefetch({} + {PREFETCH_BYTES});",
                    self.pointer(access, "x")
                );
            }
        }
    }

    /// Computes the vector of cells that starts at `x`.
    fn compute(&self, writer: &mut Writer, x: &str) {
        let lane = format!("({x} + l)");
        for (value, instruction) in self.printer.body.iter().filter(|it| it.1.varies) {
            match instruction.op {
                Op::Store(..) => {}
                Op::Variable(Variable::Counter(LoopId(it))) => {
                    let along = if it == self.inner.0 {
                        format!(" + {lane} * step{it}")
                    } else {
                        String::new()
                    };
                    self.lanes
                        .define_by_lane(writer, value, &format!("i{it}{along}"));
                }
                Op::Load(ref access) if self.sweep.is_contiguous(access) => {
                    self.lanes.load(writer, value, &self.pointer(access, x));
                }
                Op::Load(ref access) => {
                    let element = format!(
                        "*({}_element*)({})",
                        instruction.ty,
                        self.pointer(access, &lane)
                    );
                    self.lanes.define_by_lane(writer, value, &element);
                }
                _ => self.lanes.compute(writer, value),
            }
        }
    }

    fn cached_group(&self, writer: &mut Writer) {
        let lane_store = |access, ty: Type, value: &str| {
            format!(
                "*({ty}_element*)({}) = {value}[l];",
                self.pointer(access, "(x + l)")
            )
        };
        self.compute(writer, "x");
        let in_place = self.sweep.is_in_place();
        if in_place {
            emit!(writer, "if (to - x == {}) {{", self.vectors.group);
        }
        for (access, ty, value) in self.stores() {
            if self.sweep.is_contiguous(access) {
                emit!(
                    writer,
                    "*({}*)({}) = {value};",
                    self.lanes.stored_vector(ty),
                    self.pointer(access, "x")
                );
            } else {
                emit!(writer, "#pragma GCC unroll 16");
                emit!(
                    writer,
                    "{} {}",
                    self.lanes.each_lane(),
                    lane_store(access, ty, &value)
                );
            }
        }
        if in_place {
            emit!(writer, "}} else {{");
            emit!(
                writer,
                "for (long long l = from - x; l < (to < width ? to : width) - x; ++l) {{"
            );
            self.stores()
                .for_each(|(access, ty, value)| writer.line(&lane_store(access, ty, &value)));
            writer.close(2);
        }
    }

    /// Gathers a line of each output, so that the processor can send it to memory in one piece.
    fn streaming_group(&self, writer: &mut Writer) {
        let Vectors { group, lanes, .. } = self.vectors;
        let size = self.sweep.size(self.sweep.anchor());
        let outputs = self.stores().count();
        emit!(
            writer,
            "char lines[{outputs}][{LINE_BYTES}] __attribute__((aligned({LINE_BYTES})));"
        );
        // Unrolling a long body would only cost compile time.
        emit!(
            writer,
            "#pragma GCC unroll {}",
            if self.printer.body.len() < 100 { 4 } else { 1 }
        );
        emit!(
            writer,
            "for (long long part = 0; part < {group}; part += {lanes}) {{"
        );
        self.compute(writer, "(x + part)");
        for (at, (_, ty, value)) in self.stores().enumerate() {
            emit!(
                writer,
                "*({}*)(lines[{at}] + {size} * part) = {value};",
                self.lanes.stored_vector(ty)
            );
        }
        writer.close(1);
        emit!(
            writer,
            "long long cells = (to < width ? to : width) - from;"
        );
        emit!(writer, "if (cells == {group}) {{");
        // No wider than the stores that filled the line, or they could not be forwarded.
        let bytes = (lanes * size).max(16);
        emit!(
            writer,
            "typedef long long piece __attribute__((vector_size({bytes})));"
        );
        for (at, (access, ..)) in self.stores().enumerate() {
            for offset in (0..LINE_BYTES).step_by(bytes as usize) {
                let to = format!("*(piece*)({} + {offset})", self.pointer(access, "x"));
                let from = format!("*(piece*)(lines[{at}] + {offset})");
                emit!(
                    writer,
                    "__asm__(\"vmovntdq %1, %0\" : \"=m\"({to}) : \"v\"({from}));"
                );
            }
        }
        emit!(writer, "continue;");
        writer.close(1);
        emit!(writer, "long long at = from;");
        for cells in (0..group.ilog2()).rev().map(|power| 1 << power) {
            emit!(writer, "if (cells & {cells}) {{");
            for (line, (access, ..)) in self.stores().enumerate() {
                let (to, bytes) = (self.pointer(access, "at"), cells * size);
                emit!(
                    writer,
                    "__builtin_memcpy({to}, lines[{line}] + {size} * (at - x), {bytes});"
                );
            }
            emit!(writer, "at += {cells};");
            writer.close(1);
        }
    }
}
