//! Prints operations on vectors of cells.
//!
//! All vectors of a kernel have the same number of lanes, whatever their type. A vector of `bool`
//! is a mask: integers as wide as the widest value, with all bits set for true. What has no vector
//! form is done lane by lane with the scalar expression, so there is one definition of it.

use std::collections::BTreeSet;

use kernroof_ir::{Binary, Constant, Instruction, Op, Type, Unary, ValueId};

use super::{Vectors, halves};
use crate::expression::{Printer, binary_operator, c_type, comparison_operator};
use crate::writer::{Writer, emit};

#[derive(Clone, Copy)]
pub(super) struct Lanes<'a> {
    printer: Printer<'a>,
    count: i64,
    mask: Type,
    shuffles: bool,
}

/// The signed integer type as wide as `ty`.
pub(super) fn bits_of(ty: Type) -> Type {
    match ty.size() {
        1 => Type::Int8,
        2 => Type::Int16,
        4 => Type::Int32,
        _ => Type::Int64,
    }
}

impl<'a> Lanes<'a> {
    pub fn new(printer: Printer<'a>, vectors: Vectors) -> Self {
        let varying = printer.body.iter().filter(|it| it.1.varies);
        let mask = varying
            .map(|it| bits_of(it.1.ty))
            .fold(Type::Int32, Type::max);
        Self {
            printer,
            count: vectors.lanes,
            mask,
            shuffles: vectors.windows,
        }
    }

    /// The C type of a vector of values.
    pub fn vector(&self, ty: Type) -> String {
        format!(
            "{}x{}",
            if ty == Type::Bool { self.mask } else { ty },
            self.count
        )
    }

    /// The C type of a vector of elements in memory, at any alignment.
    pub fn stored_vector(&self, ty: Type) -> String {
        format!("{ty}x{}_elements", self.count)
    }

    /// Declares the vector types and functions.
    pub fn prelude(&self, writer: &mut Writer) {
        let body = self.printer.body;
        let types = body
            .iter()
            .flat_map(|(_, it)| [it.ty, bits_of(it.ty)])
            .chain([self.mask]);
        for ty in types
            .filter(|&ty| ty != Type::Bool)
            .collect::<BTreeSet<_>>()
        {
            let (name, bytes) = (self.vector(ty), self.bytes(ty));
            emit!(
                writer,
                "typedef {} {name} __attribute__((vector_size({bytes})));",
                c_type(ty)
            );
        }
        let elements = self.printer.kernel.arrays.iter().map(|array| array.element);
        for ty in elements.collect::<BTreeSet<_>>() {
            let (name, bytes) = (self.stored_vector(ty), self.bytes(ty));
            emit!(
                writer,
                "typedef {} {name} __attribute__((vector_size({bytes}), aligned(1)));",
                c_type(ty)
            );
        }
        if (body.iter()).any(|(_, instruction)| converts(instruction)) {
            self.define_convert(writer);
        }
        if self.shuffles {
            let head = "#define SHUFFLE(a, b, mask, ...)";
            emit!(writer, "#ifdef __clang__");
            emit!(writer, "{head} __builtin_shufflevector(a, b, __VA_ARGS__)");
            emit!(writer, "#else");
            emit!(
                writer,
                "{head} __builtin_shuffle(a, b, (mask){{__VA_ARGS__}})"
            );
            emit!(writer, "#endif");
        }
        let functions = body.iter().filter(|it| it.1.varies);
        let functions = functions.filter_map(|(_, it)| Some((function_name(&it.op)?, it.ty)));
        for (name, ty) in functions.collect::<BTreeSet<_>>() {
            self.function(writer, name, ty);
        }
        if (body.iter()).any(|(_, it)| it.varies && halves::factors(body, it).is_some()) {
            halves::define(writer, &self.vector(Type::UInt64), self.bytes(Type::UInt64));
        }
    }

    /// gcc has the builtin from release 9 on.
    fn define_convert(&self, writer: &mut Writer) {
        let (head, each_lane) = ("#define CONVERT(a, type)", self.each_lane());
        emit!(writer, "#if defined(__clang__) || __GNUC__ >= 9");
        emit!(writer, "{head} __builtin_convertvector(a, type)");
        emit!(writer, "#else");
        emit!(
            writer,
            "{head} ({{ __auto_type from_ = a; type to_ = {{0}}; \
             {each_lane} to_[l] = from_[l]; to_; }})"
        );
        emit!(writer, "#endif");
    }

    pub fn bytes(&self, ty: Type) -> i64 {
        self.count * ty.size() as i64
    }

    /// A function that is one instruction on x86, and a loop over the lanes elsewhere.
    fn function(&self, writer: &mut Writer, name: &str, ty: Type) {
        let (vector, bytes) = (self.vector(ty), self.bytes(ty));
        let (packed, precision) = if ty == Type::Float32 {
            ("ps", "f")
        } else {
            ("pd", "")
        };
        let operands: &[&str] = if name == "fma" {
            &["a", "b", "c"]
        } else {
            &["a"]
        };
        let list = |format: &dyn Fn(&str) -> String| {
            operands
                .iter()
                .map(|it| format(it))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let round = if bytes == 64 { "vrndscale" } else { "vround" };
        let assembly = |instruction: String| {
            format!("__asm__(\"{instruction} %1, %0\" : \"=v\"(a) : \"v\"(a));")
        };
        let native = match (name, bytes) {
            ("fma", 64) => format!("a = __builtin_ia32_vfmadd{packed}512_mask(a, b, c, -1, 4);"),
            ("fma", 32) => format!("a = __builtin_ia32_vfmadd{packed}256(a, b, c);"),
            ("fma", _) => format!("a = __builtin_ia32_vfmadd{packed}(a, b, c);"),
            ("sqrt", _) => assembly(format!("vsqrt{packed}")),
            // Rounds down or up without raising the inexact flag. Only 16 registers have vround.
            ("floor", _) => assembly(format!("{round}{packed} $9,")),
            _ => assembly(format!("{round}{packed} $10,")),
        };
        let native = if bytes < 64 {
            native.replace("v\"(", "x\"(")
        } else {
            native
        };
        emit!(
            writer,
            "\nstatic inline {vector} {name}_{vector}({}) {{",
            list(&|it| format!("{vector} {it}"))
        );
        emit!(writer, "#if defined(__clang__) && __clang_major__ >= 17");
        emit!(
            writer,
            "a = __builtin_elementwise_{name}({});",
            operands.join(", ")
        );
        if bytes >= 16 {
            emit!(
                writer,
                "#elif defined({})",
                if bytes == 64 {
                    "__AVX512F__"
                } else {
                    "__FMA__"
                }
            );
            writer.line(&native);
        }
        emit!(writer, "#else");
        emit!(
            writer,
            "{} a[l] = __builtin_{name}{precision}({});",
            self.each_lane(),
            list(&|it| format!("{it}[l]"))
        );
        emit!(writer, "#endif");
        emit!(writer, "return a;");
        writer.close(1);
    }

    /// The head of a loop over the lanes `l`.
    pub fn each_lane(&self) -> String {
        format!("for (int l = 0; l < {}; ++l)", self.count)
    }

    /// Copies each value that is the same in every cell, and that a vector operation uses, to all lanes.
    pub fn broadcasts(&self, writer: &mut Writer) {
        let body = self.printer.body;
        let used = body
            .iter()
            .filter(|it| it.1.varies)
            .flat_map(|it| it.1.op.operands());
        for value in used.filter(|&it| !body[it].varies).collect::<BTreeSet<_>>() {
            let ty = body[value].ty;
            let sign = if ty == Type::Bool { "-" } else { "" };
            let copies =
                vec![format!("{sign}{}", self.printer.name(value, "")); self.count as usize];
            emit!(
                writer,
                "const {} {} = {{{}}};",
                self.vector(ty),
                self.name(value),
                copies.join(", ")
            );
        }
    }

    /// The vector that holds `value`.
    fn name(&self, value: ValueId) -> String {
        let prefix = if self.printer.body[value].varies {
            "v"
        } else {
            "all"
        };
        format!("{prefix}{}", value.0)
    }

    /// `value` as it is stored in memory.
    pub fn stored(&self, value: ValueId) -> String {
        match self.printer.body[value].ty {
            Type::Bool => convert(
                &format!("-{}", self.name(value)),
                &self.stored_vector(Type::Bool),
            ),
            _ => self.name(value),
        }
    }

    /// Defines `value` from the elements at `pointer`.
    pub fn load(&self, writer: &mut Writer, value: ValueId, pointer: &str) {
        let ty = self.printer.body[value].ty;
        let elements = format!("*(const {}*)({pointer})", self.stored_vector(ty));
        match ty {
            Type::Bool => self.define(
                writer,
                value,
                &convert(&format!("{elements} != 0"), &self.vector(ty)),
            ),
            _ => self.define(writer, value, &elements),
        }
    }

    /// Defines `value` from an expression for its lane `l`.
    pub fn define_by_lane(&self, writer: &mut Writer, value: ValueId, lane: &str) {
        let (ty, name) = (self.printer.body[value].ty, self.name(value));
        let lane = if ty == Type::Bool {
            &format!("-({lane} != 0)")
        } else {
            lane
        };
        emit!(writer, "{} {name} = {{0}};", self.vector(ty));
        emit!(writer, "#pragma GCC unroll 16");
        if let Op::Binary(Binary::Divide | Binary::Remainder, ..) = self.printer.body[value].op {
            // gcc 12 makes a comparison of `1 / x` or `x / x`, and then a vector of -1 for true.
            let kept = format!("__auto_type lane = {lane}; __asm__(\"\" : \"+r\"(lane));");
            emit!(
                writer,
                "{} {{ {kept} {name}[l] = lane; }}",
                self.each_lane()
            );
        } else {
            emit!(writer, "{} {name}[l] = {lane};", self.each_lane());
        }
    }

    /// The vector of `ty` in which each lane holds its number.
    pub fn numbers(&self, ty: Type) -> String {
        let numbers = Vec::from_iter((0..self.count).map(|it| it.to_string()));
        format!("({}){{{}}}", self.vector(ty), numbers.join(", "))
    }

    /// The vector that starts `lanes` lanes into `low`, and goes on in `high`.
    pub fn shifted(&self, ty: Type, low: &str, high: &str, lanes: i64) -> String {
        let places = Vec::from_iter((lanes..lanes + self.count).map(|it| it.to_string()));
        let mask = self.vector(bits_of(ty));
        format!("SHUFFLE({low}, {high}, {mask}, {})", places.join(", "))
    }

    /// Defines `value` as `text`.
    pub fn define(&self, writer: &mut Writer, value: ValueId, text: &str) {
        emit!(
            writer,
            "const {} {} = {text};",
            self.vector(self.printer.body[value].ty),
            self.name(value)
        );
    }

    /// Defines `value`, which is computed from other values.
    pub fn compute(&self, writer: &mut Writer, value: ValueId) {
        match self.expression(&self.printer.body[value]) {
            Some(text) => self.define(writer, value, &text),
            None => self.define_by_lane(writer, value, &self.printer.expression(value, "[l]")),
        }
    }

    fn expression(&self, instruction: &Instruction) -> Option<String> {
        let Instruction { op, ty, .. } = instruction;
        let name = |value: &ValueId| self.name(*value);
        if let Some([a, b]) = halves::factors(self.printer.body, instruction) {
            return Some(format!("{}({}, {})", halves::FUNCTION, name(&a), name(&b)));
        }
        let vector = self.vector(*ty);
        let bits = self.bits(*ty);
        if let Some(function) = function_name(op) {
            let operands: Vec<_> = op.operands().iter().map(name).collect();
            return Some(format!("{function}_{vector}({})", operands.join(", ")));
        }
        Some(match op {
            Op::Unary(Unary::Negate, a) => format!("-{}", name(a)),
            Op::Unary(Unary::Not, a) => format!("~{}", name(a)),
            Op::Unary(Unary::Abs, a) => {
                format!(
                    "({vector})(({bits}){} & {:#x})",
                    name(a),
                    bits_of(*ty).integer_range().end()
                )
            }
            Op::Binary(Binary::Divide | Binary::Remainder, _, b)
                if ty.is_integer() && !self.is_safe_divisor(*b) =>
            {
                return None;
            }
            Op::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRight), a, b) => {
                format!(
                    "{} {} ({} & {})",
                    name(a),
                    binary_operator(*op),
                    name(b),
                    ty.bits() - 1
                )
            }
            Op::Binary(op, a, b) => format!("{} {} {}", name(a), binary_operator(*op), name(b)),
            Op::Compare(op, a, b) => self.mask_as(
                &format!("{} {} {}", name(a), comparison_operator(*op), name(b)),
                self.printer.body[*a].ty,
                *ty,
            ),
            Op::Select(condition, a, b) => {
                let mask = self.mask_as(&name(condition), Type::Bool, *ty);
                format!(
                    "({vector})((({bits}){} & {mask}) | (({bits}){} & ~{mask}))",
                    name(a),
                    name(b)
                )
            }
            Op::Convert(a) if ty.is_integer() && self.printer.body[*a].ty.is_float() => {
                self.saturate(&name(a), self.printer.body[*a].ty, *ty)
            }
            Op::Convert(a) if ty.is_float() || self.printer.body[*a].ty.is_integer() => {
                convert(&name(a), &vector)
            }
            _ => return None,
        })
    }

    /// The signed integers that are as wide as the lanes of `ty`.
    fn bits(&self, ty: Type) -> String {
        self.vector(if ty == Type::Bool { ty } else { bits_of(ty) })
    }

    /// A mask for the lanes of `from`, as one for those of `to`.
    fn mask_as(&self, mask: &str, from: Type, to: Type) -> String {
        let bits = self.bits(to);
        if self.bits(from) == bits {
            format!("({bits})({mask})")
        } else {
            convert(mask, &bits)
        }
    }

    /// Floats as integers: NaN is zero, and what does not fit is the nearest limit. Given the scalar
    /// expression for each lane, gcc 12 crashes with AVX-512.
    fn saturate(&self, a: &str, from: Type, to: Type) -> String {
        let (low, high) = to.integer_range().into_inner();
        let literal = |ty, value| self.printer.literal(Constant::from_integer(ty, value));
        let (floor, ceiling) = (literal(from, low), literal(from, high + 1));
        let (floats, bits, vector) = (self.vector(from), self.bits(from), self.vector(to));
        let fitting = format!("({floats})(({bits}){a} & ({a} > {floor}) & ({a} < {ceiling}))");
        let limit = |test: String, value| {
            let mask = self.mask_as(&test, from, to);
            format!("(({vector}){mask} & {})", literal(to, value))
        };
        format!(
            "{} | {} | {}",
            convert(&fitting, &vector),
            limit(format!("{a} <= {floor}"), low),
            limit(format!("{a} >= {ceiling}"), high)
        )
    }

    fn is_safe_divisor(&self, value: ValueId) -> bool {
        matches!(self.printer.body[value].op, Op::Constant(divisor) if divisor.to_integer() > 0)
    }
}

fn function_name(op: &Op) -> Option<&'static str> {
    match op {
        Op::MultiplyAdd(..) => Some("fma"),
        Op::Unary(Unary::Sqrt, _) => Some("sqrt"),
        Op::Unary(Unary::Floor, _) => Some("floor"),
        Op::Unary(Unary::Ceil, _) => Some("ceil"),
        _ => None,
    }
}

fn converts(instruction: &Instruction) -> bool {
    let Instruction { op, ty, varies } = instruction;
    *varies && (*ty == Type::Bool || matches!(op, Op::Convert(_) | Op::Select(..)))
}

fn convert(vector: &str, ty: &str) -> String {
    format!("CONVERT({vector}, {ty})")
}
