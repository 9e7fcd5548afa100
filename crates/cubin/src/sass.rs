//! As much of an instruction as says what it does, what it waits for, and which loops it is in.
//!
//! NVIDIA does not publish the encoding. The tests hold this against `nvdisasm`, from Turing to Blackwell.
//! An instruction has 128 bits. The lowest nine are its opcode. One of varying latency raises one of six
//! scoreboards until its result is there, and each instruction has a mask of those that it waits for.

use std::collections::BTreeMap;

/// The size of each.
pub const INSTRUCTION_BYTES: usize = 16;
const SCOREBOARDS: u8 = 6;
const BRANCH: u32 = 0x147;
/// From this architecture on, the low bits of a branch's distance are apart from the others.
const HOPPER: u32 = 90;

/// A class of opcodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Opcode {
    /// Adds or multiplies in 32 or 16 bits.
    Float,
    /// Adds, multiplies or compares.
    Float64,
    /// Converts to or from another floating-point type.
    Float64Conversion,
    /// Such as a reciprocal or a power of two.
    SpecialFunction,
    /// It may also be from an address of any kind, or to shared memory.
    GlobalLoad,
    /// It may also be to an address of any kind.
    GlobalStore,
    /// Loads or stores shared memory.
    Shared,
    /// Loads or stores local memory.
    Local,
    /// In any memory.
    Atomic,
    /// Among the warps of a block.
    Barrier,
    /// Does nothing, and mostly pads the end.
    Padding,
    /// All else.
    #[default]
    Other,
}

/// One instruction of a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instruction {
    /// What it does.
    pub opcode: Opcode,
    /// Whether the compiler marks it as the spill or refill of a register.
    pub is_spill: bool,
    /// The number of loops around it.
    pub depth: u8,
    /// Masks of scoreboards.
    raises: u8,
    waits_for: u8,
}

fn field(word: u128, first: u32, bits: u32) -> u32 {
    (word >> first) as u32 & ((1 << bits) - 1)
}

fn opcode(word: u128) -> Opcode {
    match field(word, 0, 9) {
        0x020 | 0x021 | 0x023 | 0x030..=0x032 => Opcode::Float,
        0x028..=0x02b => Opcode::Float64,
        0x110 => Opcode::Float64Conversion,
        0x108 => Opcode::SpecialFunction,
        0x180 | 0x181 | 0x1ae => Opcode::GlobalLoad,
        0x185 | 0x186 => Opcode::GlobalStore,
        0x184 | 0x188 => Opcode::Shared,
        0x183 | 0x187 => Opcode::Local,
        0x18a..=0x18e | 0x1a2 | 0x1a3 | 0x1a6 | 0x1a8 | 0x1a9 => Opcode::Atomic,
        0x11d => Opcode::Barrier,
        0x118 => Opcode::Padding,
        _ => Opcode::Other,
    }
}

/// In instructions, from the one after the branch.
fn branch_distance(word: u128, architecture: u32) -> Option<isize> {
    // Bits 34 to 81, with their sign.
    let high = (word << 46) as i128 >> 80;
    let words = if architecture >= HOPPER {
        high << 8 | i128::from(field(word, 16, 8))
    } else {
        high
    };
    (field(word, 0, 9) == BRANCH).then_some(words as isize / 4)
}

pub(crate) fn decode(code: &[u8], architecture: u32) -> Vec<Instruction> {
    let words = code.as_chunks().0.iter().copied().map(u128::from_le_bytes);
    let mask = |scoreboard: u32| (1 << scoreboard) & ((1 << SCOREBOARDS) - 1);
    let mut instructions = Vec::from_iter(words.clone().map(|word| Instruction {
        opcode: opcode(word),
        // One is for its result, and one for the registers that it has yet to read.
        raises: mask(field(word, 110, 3)) | mask(field(word, 113, 3)),
        waits_for: field(word, 116, SCOREBOARDS.into()) as u8,
        ..Instruction::default()
    }));
    // A loop reaches from the target of backward branches to the last of them.
    let loops = words.enumerate().filter_map(|(at, word)| {
        let target = (at + 1).checked_add_signed(branch_distance(word, architecture)?)?;
        (target < at).then_some((target, at))
    });
    for (first, last) in BTreeMap::from_iter(loops) {
        for instruction in &mut instructions[first..=last] {
            instruction.depth = instruction.depth.saturating_add(1);
        }
    }
    instructions
}

/// The place of the nearest instruction that the one `at` waits for, among those that `is_meant`.
///
/// The search goes backwards, and then from the end, where a loop may have left it.
pub fn awaited(
    instructions: &[Instruction],
    at: usize,
    is_meant: impl Fn(Opcode) -> bool,
) -> Option<usize> {
    let waiting = instructions.get(at)?;
    let mut open = waiting.waits_for;
    let later = instructions[at..]
        .iter()
        .take_while(|later| later.depth > 0);
    for earlier in (0..at).rev().chain((at..at + later.count()).rev()) {
        let instruction = &instructions[earlier];
        if instruction.raises & open != 0 && is_meant(instruction.opcode) {
            return Some(earlier);
        }
        // What was waited for on the way has arrived.
        if earlier < at && instruction.depth >= waiting.depth {
            open &= !instruction.waits_for;
        }
        if open == 0 {
            break;
        }
    }
    None
}
