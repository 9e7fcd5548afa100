//! Prints operations on vectors of cells.
//!
//! All vectors of a kernel have the same number of lanes, whatever their type. A vector of `bool`
//! is a mask: integers as wide as the widest value, with all bits set for true. What has no vector
//! form is done lane by lane with the scalar expression, so there is one definition of it.

use std::collections::BTreeSet;

use kernroof_ir::{Binary, Constant, Instruction, Op, Type, Unary, ValueId};

use super::function::element_types;
use super::halves;
use super::intrinsics::{VectorType, function_name, multiplied_halves};
use super::schedule::Vectors;
use crate::expression::{Printer, binary_operator, c_type, comparison_operator};
use crate::halves::Conversion;
use crate::writer::{Writer, emit, list, plus};

const SHUFFLE: &str = "\
    #ifdef __clang__
    #define SHUFFLE(a, b, mask, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
    #else
    #define SHUFFLE(a, b, mask, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
    #endif";

#[derive(Clone, Copy)]
pub(super) struct Lanes<'a> {
    pub printer: Printer<'a>,
    pub vectors: Vectors,
    mask: Type,
    /// Which of the vectors in a pass its values are for.
    part: i64,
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
        let widths = printer.sweep.varying().map(|(_, value)| bits_of(value.ty));
        Self {
            printer,
            vectors,
            mask: widths.fold(Type::Int32, Type::max),
            part: 0,
        }
    }

    pub fn in_part(self, part: i64) -> Self {
        Self { part, ..self }
    }

    /// Those of a vector of the widest values.
    pub fn widest_bytes(&self) -> i64 {
        self.vector_type(self.mask).bytes()
    }

    /// The C type of a vector of values.
    pub fn vector(&self, ty: Type) -> String {
        let ty = if ty == Type::Bool { self.mask } else { ty };
        format!("{ty}x{}", self.vectors.lanes)
    }

    /// The same, for operations that need more than its name.
    pub fn vector_type(&self, element: Type) -> VectorType {
        VectorType {
            name: self.vector(element),
            element,
            lanes: self.vectors.lanes,
        }
    }

    /// The C type of a vector of elements in memory, at any alignment.
    pub fn stored_vector(&self, ty: Type) -> String {
        format!("{ty}x{}_elements", self.vectors.lanes)
    }

    /// Declares the vector types and functions.
    pub fn prelude(&self, writer: &mut Writer) {
        let Printer { sweep, body, .. } = self.printer;
        let types = body
            .iter()
            .flat_map(|(_, value)| [value.ty, bits_of(value.ty)]);
        let types = BTreeSet::from_iter(types.chain([self.mask]).filter(|&ty| ty != Type::Bool));
        let of_values = types.into_iter().map(|ty| (ty, self.vector(ty), ""));
        let elements = element_types(self.printer).into_iter();
        let in_memory = elements.map(|ty| (ty, self.stored_vector(ty), ", aligned(1)"));
        for (ty, name, alignment) in of_values.chain(in_memory) {
            let attributes = format!("vector_size({}){alignment}", self.vector_type(ty).bytes());
            emit!(
                writer,
                "typedef {} {name} __attribute__(({attributes}));",
                c_type(ty)
            );
        }
        let varying = || sweep.varying().map(|(_, instruction)| instruction);
        if varying().any(converts) {
            // gcc has the builtin from release 9 on.
            let each_lane = self.each_lane();
            emit!(
                writer,
                "#if defined(__clang__) || __GNUC__ >= 9
                 #define CONVERT(a, type) __builtin_convertvector(a, type)
                 #else
                 #define CONVERT(a, type) ({{ __auto_type from_ = a; type to_ = {{0}}; {each_lane} to_[l] = from_[l]; to_; }})
                 #endif"
            );
        }
        if self.vectors.windows || !sweep.is_dense() || sweep.column.is_some() {
            writer.lines(SHUFFLE);
        }
        self.vector_type(self.mask).define_once(writer);
        let functions = varying().filter_map(|call| Some((function_name(&call.op)?, call.ty)));
        for (name, ty) in BTreeSet::from_iter(functions) {
            self.vector_type(ty).define_function(writer, name);
        }
        for conversion in BTreeSet::from_iter(varying().filter_map(|own| Conversion::of(body, own)))
        {
            let [from, to] = [conversion.from, conversion.to].map(|ty| self.vector_type(ty));
            halves::define(writer, conversion, &from, &to);
        }
        if varying().any(|product| multiplied_halves(body, product).is_some()) {
            self.vector_type(Type::UInt64)
                .define_multiply_halves(writer);
        }
    }

    /// The head of a loop over the lanes `l`.
    pub fn each_lane(&self) -> String {
        format!("for (int l = 0; l < {}; ++l)", self.vectors.lanes)
    }

    /// A list in braces with `value` for each lane.
    pub fn copies(&self, value: &str) -> String {
        format!("{{{}}}", list(vec![value; self.vectors.lanes as usize]))
    }

    /// Copies each value that is the same in every cell, and that a vector operation uses, to all lanes.
    pub fn broadcasts(&self, writer: &mut Writer) {
        let Printer { sweep, body, .. } = self.printer;
        let used = sweep.varying().flat_map(|(_, user)| user.op.operands());
        for value in BTreeSet::from_iter(used.filter(|&value| !body[value].varies)) {
            let sign = if body[value].ty == Type::Bool {
                "-"
            } else {
                ""
            };
            let scalar = format!("{sign}{}", self.printer.name(value, ""));
            self.define(writer, value, &self.copies(&scalar));
        }
    }

    /// The vector that holds `value`.
    pub fn name(&self, value: ValueId) -> String {
        if self.printer.body[value].varies {
            self.printer.name(value, &self.suffix())
        } else {
            format!("all{}", value.0)
        }
    }

    fn suffix(&self) -> String {
        match self.part {
            0 => String::new(),
            part => format!("_{part}"),
        }
    }

    /// `value` as it is stored in memory.
    pub fn stored(&self, value: ValueId) -> String {
        let name = self.name(value);
        match self.printer.body[value].ty {
            Type::Bool => convert(&format!("-{name}"), &self.stored_vector(Type::Bool)),
            _ => name,
        }
    }

    /// The elements of type `ty` at `pointer`.
    pub fn elements(&self, ty: Type, pointer: &str) -> String {
        format!("*(const {}*)({pointer})", self.stored_vector(ty))
    }

    /// Defines `value` from the elements at `pointer`.
    pub fn load(&self, writer: &mut Writer, value: ValueId, pointer: &str) {
        let ty = self.printer.body[value].ty;
        let mut loaded = self.elements(ty, pointer);
        if ty == Type::Bool {
            loaded = convert(&format!("{loaded} != 0"), &self.vector(ty));
        }
        self.define(writer, value, &loaded);
    }

    /// The same for a value that has several uses.
    pub fn load_once(&self, writer: &mut Writer, value: ValueId, pointer: &str) {
        let ty = self.printer.body[value].ty;
        if !ty.is_float() || self.vector_type(ty).bytes() < 16 {
            return self.load(writer, value, pointer);
        }
        let (vector, elements) = (self.vector(ty), self.elements(ty, pointer));
        self.define(writer, value, &format!("ONCE({vector}, {elements})"));
    }

    /// Defines `value` from every other element at `pointer`. Nothing beyond the last of them is read.
    pub fn load_every_other(&self, writer: &mut Writer, value: ValueId, pointer: &str, size: i64) {
        let (ty, lanes) = (self.printer.body[value].ty, self.vectors.lanes);
        let [low, high] = [0, lanes - 1].map(|first| {
            let elements = self.elements(ty, &plus(pointer, first * size));
            format!("({}){elements}", self.vector(ty))
        });
        // They lie in the even lanes of one and the odd lanes of the other, so one permutation does.
        let (mask, mixed) = (
            self.vector(bits_of(ty)),
            format!("mixed_{}", self.name(value)),
        );
        let blend = list((0..lanes).map(|lane| lane + lane % 2 * lanes));
        let order = list((0..lanes).map(|lane| 2 * lane % lanes + 2 * lane / lanes));
        let vector = self.vector(ty);
        emit!(
            writer,
            "const {vector} {mixed} = SHUFFLE({low}, {high}, {mask}, {blend});"
        );
        self.define(
            writer,
            value,
            &format!("SHUFFLE({mixed}, {mixed}, {mask}, {order})"),
        );
    }

    /// Stores the lanes of two vectors in turns, from `pointer` on.
    pub fn store_in_turns(&self, writer: &mut Writer, ty: Type, [a, b]: [&str; 2], pointer: &str) {
        let (lanes, vector, mask) = (self.vectors.lanes, self.vector(ty), self.bits(ty));
        for first in [0, lanes] {
            let order = list((first..first + lanes).map(|at| at / 2 + at % 2 * lanes));
            let (stored, to) = (
                self.stored_vector(ty),
                plus(pointer, first * ty.size() as i64),
            );
            emit!(
                writer,
                "*({stored}*)({to}) = SHUFFLE(({vector}){a}, ({vector}){b}, {mask}, {order});"
            );
        }
    }

    /// Defines `value` from an expression for its lane `l`.
    pub fn define_by_lane(&self, writer: &mut Writer, value: ValueId, lane: &str) {
        let (Instruction { op, ty, .. }, name) = (&self.printer.body[value], self.name(value));
        let statement = match op {
            _ if *ty == Type::Bool => format!("{name}[l] = -({lane} != 0);"),
            // gcc 12 makes a comparison of `1 / x` or `x / x`, and then a vector of -1 for true.
            Op::Binary(Binary::Divide | Binary::Remainder, ..) => format!(
                r#"{{ __auto_type lane = {lane}; __asm__("" : "+r"(lane)); {name}[l] = lane; }}"#
            ),
            _ => format!("{name}[l] = {lane};"),
        };
        emit!(writer, "{} {name} = {{0}};", self.vector(*ty));
        self.for_each_lane(writer, &statement);
    }

    /// Unrolls a statement about the lane `l`.
    pub fn for_each_lane(&self, writer: &mut Writer, statement: &str) {
        emit!(writer, "#pragma GCC unroll 16");
        emit!(writer, "{} {statement}", self.each_lane());
    }

    /// The vector of `ty` in which each lane holds its number.
    pub fn numbers(&self, ty: Type) -> String {
        format!("({}){{{}}}", self.vector(ty), list(0..self.vectors.lanes))
    }

    /// The vector that starts `lanes` lanes into `low`, and goes on in `high`.
    pub fn shifted(&self, ty: Type, low: &str, high: &str, lanes: i64) -> String {
        let (mask, places) = (
            self.vector(bits_of(ty)),
            list(lanes..lanes + self.vectors.lanes),
        );
        format!("SHUFFLE({low}, {high}, {mask}, {places})")
    }

    /// Defines `value` as `text`.
    pub fn define(&self, writer: &mut Writer, value: ValueId, text: &str) {
        let vector = self.vector(self.printer.body[value].ty);
        emit!(writer, "const {vector} {} = {text};", self.name(value));
    }

    /// Defines `value`, which is computed from other values.
    pub fn compute(&self, writer: &mut Writer, value: ValueId) {
        let instruction = &self.printer.body[value];
        if let Some(text) = self.expression(instruction) {
            return self.define(writer, value, &text);
        }
        let by_lane = (self.printer).expression(value, &(self.suffix() + "[l]"));
        let Some(shuffle) = self.shuffled_table(instruction) else {
            return self.define_by_lane(writer, value, &by_lane);
        };
        // clang shuffles only by constants.
        writer.line("#ifdef __clang__");
        self.define_by_lane(writer, value, &by_lane);
        writer.line("#else");
        self.define(writer, value, &shuffle);
        writer.line("#endif");
    }

    /// A look-up in a table that fits two registers.
    fn shuffled_table(&self, Instruction { op, ty, .. }: &Instruction) -> Option<String> {
        let (Op::Lookup(table, index), lanes) = (op, self.vectors.lanes as usize) else {
            return None;
        };
        let vectors = list(table.chunks(lanes).map(|entries| {
            let entries = list(entries.iter().map(|&entry| self.printer.literal(entry)));
            format!("({}){{{entries}}}", self.vector(*ty))
        }));
        let places = convert(&self.name(*index), &self.bits(*ty));
        (table.len() <= 2 * lanes && *ty != Type::Bool)
            .then(|| format!("__builtin_shuffle({vectors}, {places})"))
    }

    fn expression(&self, instruction: &Instruction) -> Option<String> {
        let Instruction { op, ty, .. } = instruction;
        let name = |value: &ValueId| self.name(*value);
        if let Some([a, b]) = multiplied_halves(self.printer.body, instruction) {
            return Some(format!("multiply_halves({}, {})", name(&a), name(&b)));
        }
        if let Some(conversion) = Conversion::of(self.printer.body, instruction) {
            let operand = list(op.operands().iter().map(name));
            return Some(format!("{}_lanes({operand})", conversion.function()));
        }
        let (vector, bits) = (self.vector(*ty), self.bits(*ty));
        if let Some(function) = function_name(op) {
            let operands = list(op.operands().iter().map(name));
            return Some(format!("{function}_{vector}({operands})"));
        }
        Some(match op {
            Op::Unary(Unary::Negate, a) => format!("-{}", name(a)),
            Op::Unary(Unary::Not, a) => format!("~{}", name(a)),
            Op::Unary(Unary::Abs, a) => {
                let magnitude = *bits_of(*ty).integer_range().end();
                format!("({vector})(({bits}){} & {magnitude:#x})", name(a))
            }
            Op::Binary(Binary::Divide | Binary::Remainder, _, b)
                if ty.is_integer() && !self.is_safe_divisor(*b) =>
            {
                return None;
            }
            Op::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRight), a, b) => {
                let count = format!("({} & {})", name(b), ty.bits() - 1);
                format!("{} {} {count}", name(a), binary_operator(*op))
            }
            Op::Binary(op, a, b) => format!("{} {} {}", name(a), binary_operator(*op), name(b)),
            Op::Compare(op, a, b) => {
                let test = format!("{} {} {}", name(a), comparison_operator(*op), name(b));
                self.mask_as(&test, self.printer.body[*a].ty, *ty)
            }
            Op::Select(condition, a, b) => {
                let mask = self.mask_as(&name(condition), Type::Bool, *ty);
                self.select(*ty, &mask, &name(a), &name(b))
            }
            Op::Convert(a) if ty.is_integer() && self.printer.body[*a].ty.is_float() => {
                self.saturate(&name(a), self.printer.body[*a].ty, *ty)
            }
            // gcc converts narrow integers lane by lane, but widens a list of them at once.
            Op::Convert(a)
                if self.printer.body[*a].ty.is_integer()
                    && self.printer.body[*a].ty.size() < 4
                    && ty.size() >= 4 =>
            {
                let lanes =
                    list((0..self.vectors.lanes).map(|lane| format!("{}[{lane}]", name(a))));
                let words = format!(
                    "int __attribute__((vector_size({})))",
                    4 * self.vectors.lanes
                );
                convert(&format!("(({words}){{{lanes}}})"), &vector)
            }
            Op::Convert(a) if ty.is_float() || self.printer.body[*a].ty.is_integer() => {
                convert(&name(a), &vector)
            }
            _ => return None,
        })
    }

    /// The lanes of `a` where `mask` is set, and else those of `b`.
    pub fn select(&self, ty: Type, mask: &str, a: &str, b: &str) -> String {
        let (vector, bits) = (self.vector(ty), self.bits(ty));
        format!("({vector})((({bits}){a} & {mask}) | (({bits}){b} & ~{mask}))")
    }

    /// The signed integers that are as wide as the lanes of `ty`.
    pub fn bits(&self, ty: Type) -> String {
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
        let below = limit(format!("{a} <= {floor}"), low);
        let above = limit(format!("{a} >= {ceiling}"), high);
        format!("{} | {below} | {above}", convert(&fitting, &vector))
    }

    fn is_safe_divisor(&self, value: ValueId) -> bool {
        matches!(self.printer.body[value].op, Op::Constant(divisor) if divisor.to_integer() > 0)
    }
}

fn converts(Instruction { op, ty, .. }: &Instruction) -> bool {
    *ty == Type::Bool || matches!(op, Op::Convert(_) | Op::Select(..) | Op::Lookup(..))
}

fn convert(vector: &str, ty: &str) -> String {
    format!("CONVERT({vector}, {ty})")
}
