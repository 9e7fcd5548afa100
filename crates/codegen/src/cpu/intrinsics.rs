//! Operations on vectors that are one instruction on x86, and that GNU C has no operator for.

use kernroof_ir::{Binary, Body, Instruction, Op, Type, Unary, ValueId};

use crate::expression::precision;
use crate::writer::{Writer, emit, list};

/// A C type of vectors.
pub(super) struct VectorType {
    pub name: String,
    pub element: Type,
    pub lanes: i64,
}

/// The function for `op`, if it takes one. Its name in C has the vector's after it.
pub(super) fn function_name(op: &Op) -> Option<&'static str> {
    match op {
        Op::MultiplyAdd(..) => Some("fma"),
        Op::Unary(Unary::Sqrt, _) => Some("sqrt"),
        Op::Unary(Unary::Floor, _) => Some("floor"),
        Op::Unary(Unary::Ceil, _) => Some("ceil"),
        _ => None,
    }
}

/// The values whose low halves `instruction` multiplies, if it does.
///
/// Random number generators are made of such products, and x86 has one instruction for them. gcc does
/// not see when it may use it, and takes a whole 64-bit product, which is several times slower.
pub(super) fn multiplied_halves(body: &Body, instruction: &Instruction) -> Option<[ValueId; 2]> {
    let bits = |value: ValueId| match body[value].op {
        Op::Constant(constant) => Some(constant.bits()),
        _ => None,
    };
    let half = |value: ValueId| match body[value].op {
        Op::Binary(Binary::And, whole, mask) if bits(mask) == Some(u32::MAX.into()) => {
            // Only the invariants that a vector operation uses directly have a vector.
            Some(if body[value].varies { whole } else { value })
        }
        _ => (bits(value)? <= u32::MAX.into()).then_some(value),
    };
    match instruction.op {
        Op::Binary(Binary::Multiply, a, b) if instruction.ty == Type::UInt64 => {
            Some([half(a)?, half(b)?])
        }
        _ => None,
    }
}

impl VectorType {
    pub fn bytes(&self) -> i64 {
        self.lanes * self.element.size() as i64
    }

    /// The macro that tells of an instruction, which narrow vectors have with `feature`, and the
    /// constraint for its registers.
    fn on_x86(&self, feature: &'static str) -> (&'static str, &'static str) {
        match self.bytes() {
            64 => ("__AVX512F__", "v"),
            _ => (feature, "x"),
        }
    }

    /// The suffix of instructions on floats.
    fn packed(&self) -> &'static str {
        if self.element == Type::Float32 {
            "ps"
        } else {
            "pd"
        }
    }

    /// Defines a [`function_name`], which is a loop over the lanes elsewhere.
    pub fn define_function(&self, writer: &mut Writer, name: &str) {
        let (vector, lanes, packed) = (&self.name, self.lanes, self.packed());
        let (feature, r) = self.on_x86("__FMA__");
        let assembly =
            |text: String| format!(r#"__asm__("{text} %1, %0" : "={r}"(a) : "{r}"(a));"#);
        let round = if self.bytes() == 64 {
            "vrndscale"
        } else {
            "vround"
        };
        let native = match (name, self.bytes()) {
            ("fma", 64) => format!("a = __builtin_ia32_vfmadd{packed}512_mask(a, b, c, -1, 4);"),
            ("fma", 32) => format!("a = __builtin_ia32_vfmadd{packed}256(a, b, c);"),
            ("fma", _) => format!("a = __builtin_ia32_vfmadd{packed}(a, b, c);"),
            ("sqrt", _) => assembly(format!("vsqrt{packed}")),
            // Rounds down or up without raising the inexact flag. Only 16 registers have vround.
            ("floor", _) => assembly(format!("{round}{packed} $9,")),
            _ => assembly(format!("{round}{packed} $10,")),
        };
        let operands = &["a", "b", "c"][..if name == "fma" { 3 } else { 1 }];
        let parameters = list(operands.iter().map(|operand| format!("{vector} {operand}")));
        let in_lane = list(operands.iter().map(|operand| format!("{operand}[l]")));
        let (operands, precision) = (list(operands), precision(self.element));
        emit!(
            writer,
            "\nstatic inline {vector} {name}_{vector}({parameters}) {{
             #if defined(__clang__) && __clang_major__ >= 17
                 a = __builtin_elementwise_{name}({operands});"
        );
        if self.bytes() >= 16 {
            emit!(writer, "#elif defined({feature})\n{native}");
        }
        emit!(
            writer,
            "#else
                 for (int l = 0; l < {lanes}; ++l) a[l] = __builtin_{name}{precision}({in_lane});
             #endif
                 return a;
             }}"
        );
    }

    /// Defines `multiply_halves`, for what [`multiplied_halves`] finds.
    pub fn define_multiply_halves(&self, writer: &mut Writer) {
        let (vector, (feature, r)) = (&self.name, self.on_x86("__AVX2__"));
        emit!(
            writer,
            r#"
            static inline {vector} multiply_halves({vector} a, {vector} b) {{
            #if defined({feature}) && !defined(__clang__)
                __asm__("vpmuludq %2, %1, %0" : "={r}"(a) : "{r}"(a), "{r}"(b));
                return a;
            #else
                return (a & 0xffffffff) * (b & 0xffffffff);
            #endif
            }}"#
        );
    }

    /// Defines `ONCE`, for loads of vectors up to this wide that have several uses. gcc would otherwise
    /// repeat one in each.
    pub fn define_once(&self, writer: &mut Writer) {
        let (feature, r) = self.on_x86("__AVX__");
        emit!(
            writer,
            r#"#if defined({feature}) && !defined(__clang__)
               #define ONCE(type, load) ({{ type a_ = load; __asm__("" : "+{r}"(a_)); a_; }})
               #else
               #define ONCE(type, load) (load)
               #endif"#
        );
    }

    /// Defines `load_pieces` and `store_pieces`, for a vector of `count` pieces of 16 bytes.
    pub fn define_pieces(&self, writer: &mut Writer, count: i64) {
        let (vector, (feature, r)) = (&self.name, self.on_x86("__AVX__"));
        let kind = if self.bytes() == 64 { "f32x4" } else { "f128" };
        let piece = |start, at| format!("*(char (*)[16])({start} + {at} * apart)");
        let mut load = format!(
            r#"__asm__("vmovups %1, %x0" : "={r}"(a) : "m"({}));"#,
            piece("from", 0)
        );
        let mut store = format!(
            r#"__asm__("vmovups %x1, %0" : "=m"({}) : "{r}"(a));"#,
            piece("to", 0)
        );
        for at in 1..count {
            let (from, to) = (piece("from", at), piece("to", at));
            load += &format!(
                r#"
                __asm__("vinsert{kind} ${at}, %2, %1, %0" : "={r}"(a) : "{r}"(a), "m"({from}));"#
            );
            store += &format!(
                r#"
                __asm__("vextract{kind} ${at}, %1, %0" : "=m"({to}) : "{r}"(a));"#
            );
        }
        let (inline, each) = (
            "static inline __attribute__((always_inline))",
            format!("for (int n = 0; n < {count}; ++n)"),
        );
        emit!(
            writer,
            "\n{inline} {vector} load_pieces_{vector}(const char* from, long long apart) {{
                 {vector} a;
             #ifdef {feature}
                 {load}
             #else
                 {each} __builtin_memcpy((char*)&a + 16 * n, from + n * apart, 16);
             #endif
                 return a;
             }}

             {inline} void store_pieces_{vector}(char* to, long long apart, {vector} a) {{
             #ifdef {feature}
                 {store}
             #else
                 {each} __builtin_memcpy(to + n * apart, (char*)&a + 16 * n, 16);
             #endif
             }}"
        );
    }

    /// Returns the minimum of the floats `a` and `b`, or with a `sign` their maximum, in half the time
    /// of portable code: x86's minimum gives its second operand where neither is less.
    pub fn return_extreme(&self, writer: &mut Writer, sign: &str, bits: &str) {
        let (vector, packed, (feature, r)) = (&self.name, self.packed(), self.on_x86("__AVX__"));
        emit!(
            writer,
            r#"#ifdef {feature}
               {vector} first, second;
               __asm__("vmin{packed} %2, %1, %0" : "={r}"(first) : "{r}"({sign}a), "{r}"({sign}b));
               __asm__("vmin{packed} %2, %1, %0" : "={r}"(second) : "{r}"({sign}b), "{r}"({sign}a));
               return {sign}({vector})(({bits})first | ({bits})second);
               #endif"#
        );
    }
}
