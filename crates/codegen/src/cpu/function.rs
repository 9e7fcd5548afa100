//! What every generated C function starts with.

use std::collections::BTreeSet;

use kernroof_ir::{LoopId, Op, Type};

use crate::expression::{Printer, c_type};
use crate::indexing::{self, Parameter};
use crate::names;
use crate::writer::{Writer, emit, list};

/// Opens the function, and gives its layout words. The caller passes those of `later` after them.
pub(crate) fn open(writer: &mut Writer, printer: Printer, later: &[&str]) -> Vec<i64> {
    let (sweep, entry) = (printer.sweep, names::entry(printer.kernel));
    emit!(
        writer,
        "\nvoid {entry}(const void* arguments, const long long* block) {{
             const long long* words = arguments;"
    );
    let (names, layout_words): (Vec<_>, _) = indexing::layout_words(sweep).into_iter().unzip();
    let mut parameters = indexing::data_parameters(sweep);
    parameters.extend(names.into_iter().map(|name| Parameter {
        ty: "long long".into(),
        name,
    }));
    for (at, Parameter { ty, name }) in parameters.iter().enumerate() {
        let ty = ty.trim_end_matches(" __restrict__");
        emit!(writer, "{ty} const {name} = *({ty} const*)(words + {at});");
    }
    for (name, at) in later.iter().zip(parameters.len()..) {
        emit!(writer, "const long long {name} = words[{at}];");
    }
    for (depth, LoopId(at)) in sweep.order.iter().enumerate() {
        let (begin, end) = (2 * depth, 2 * depth + 1);
        emit!(
            writer,
            "const long long begin{at} = block[{begin}], end{at} = block[{end}];"
        );
    }
    printer.invariants(writer, false);
    layout_words
}

pub(super) fn element_types(printer: Printer) -> BTreeSet<Type> {
    BTreeSet::from_iter(printer.kernel.arrays.iter().map(|array| array.element))
}

/// The element types, which need not be aligned, and the maths functions.
pub(crate) fn declarations(writer: &mut Writer, printer: Printer) {
    for ty in element_types(printer) {
        let own = c_type(ty);
        emit!(
            writer,
            "typedef {own} {ty}_element __attribute__((aligned(1)));"
        );
    }
    let mut functions = BTreeSet::new();
    for (_, call) in printer.body.iter() {
        if let Op::Call(math, _) = call.op {
            functions.insert((math.c_name(call.ty), c_type(call.ty), math.arity()));
        }
    }
    for (name, ty, arity) in functions {
        let parameters = list(vec![ty; arity]);
        emit!(writer, "{ty} {name}({parameters}) __attribute__((const));");
    }
}

pub(crate) fn open_loops(writer: &mut Writer, loops: &[LoopId]) {
    for &LoopId(at) in loops {
        let counter = indexing::counter(LoopId(at), &format!("n{at}"));
        emit!(
            writer,
            "for (long long n{at} = begin{at}; n{at} < end{at}; ++n{at}) {{
                 {counter}"
        );
    }
}
