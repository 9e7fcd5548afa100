//! Prints how two terms of a reduction are combined, in C and in CUDA C.

use std::collections::BTreeSet;

use kernroof_ir::{Body, Reduce, Reduction};

use crate::expression::{Printer, c_type, wrapping_type};
use crate::writer::{Writer, emit};

/// The function that combines two terms.
pub(crate) fn combine(reduce: Reduce) -> String {
    format!("{}_{}", reduce.kind.name(), reduce.ty)
}

pub(crate) fn identity(printer: Printer, reduce: Reduce) -> String {
    printer.literal(reduce.kind.identity(reduce.ty))
}

/// One reduction of each kind and type.
pub(crate) fn distinct(body: &Body) -> impl Iterator<Item = Reduce> {
    let mut seen = BTreeSet::new();
    (body.reductions()).filter(move |reduce| seen.insert((reduce.kind, reduce.ty)))
}

/// Defines each [`combine`].
pub(crate) fn define_functions(writer: &mut Writer, printer: Printer) {
    let (inline, builtin) = (printer.dialect.inline(), printer.dialect.builtin());
    for reduce in distinct(printer.body) {
        let (ty, unsigned, name) = (c_type(reduce.ty), wrapping_type(reduce.ty), combine(reduce));
        let (operator, sign) = match reduce.kind {
            Reduction::Sum => ("+", ""),
            Reduction::Product => ("*", ""),
            Reduction::Min => ("<", ""),
            Reduction::Max => (">", "-"),
        };
        let is_extreme = matches!(reduce.kind, Reduction::Min | Reduction::Max);
        let body = match (is_extreme, reduce.ty.is_float()) {
            (false, true) => format!("return a {operator} b;"),
            (false, false) => format!("return ({ty})(({unsigned})a {operator} ({unsigned})b);"),
            (true, false) => format!("return a {operator} b ? a : b;"),
            (true, true) => format!(
                "// The choices differ only for zeros and NaNs, where the bits of both give -0 or a NaN.
                 {ty} first = {sign}(a {operator} b ? a : b), second = {sign}(b {operator} a ? b : a);
                 {unsigned} bits, more;
                 {builtin}memcpy(&bits, &first, sizeof bits), {builtin}memcpy(&more, &second, sizeof more);
                 bits |= more;
                 {builtin}memcpy(&first, &bits, sizeof bits);
                 return {sign}first;"
            ),
        };
        emit!(
            writer,
            "\n{inline} {ty} {name}({ty} a, {ty} b) {{\n{body}\n}}"
        );
    }
}
