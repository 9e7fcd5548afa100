//! Converts floats of 16 bits, without any header or type of a compiler's own.
//!
//! Code holds them as unsigned integers, so every schedule moves them as it does those.

use kernroof_ir::{Body, Instruction, Op, Type};

use crate::writer::{Writer, emit};

/// A conversion to or from a float of 16 bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Conversion {
    pub from: Type,
    pub to: Type,
}

impl Conversion {
    /// The one that an instruction of `body` makes.
    pub fn of(body: &Body, instruction: &Instruction) -> Option<Self> {
        let Op::Convert(operand) = instruction.op else {
            return None;
        };
        let (from, to) = (body[operand].ty, instruction.ty);
        (from.is_half() || to.is_half()).then_some(Self { from, to })
    }

    /// The function that makes it for one value.
    pub fn function(self) -> String {
        format!("{}_of_{}", self.to, self.from)
    }
}

/// Defines the functions if `body` needs any. They are declared `inline`, and take `memcpy` with a prefix.
pub(crate) fn prelude(writer: &mut Writer, body: &Body, inline: &str, builtin: &str) {
    if body
        .iter()
        .any(|(_, own)| Conversion::of(body, own).is_some())
    {
        emit!(
            writer,
            "#define INLINE __attribute__((unused)) {inline}\n#define COPY {builtin}memcpy"
        );
        writer.lines(include_str!("halves.h"));
    }
}
