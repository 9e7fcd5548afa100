//! 64-bit Arm with Neon or SVE: the destination comes first.

use super::starts_with_any;
use crate::in_core::instruction::{
    Access, Flow, Instruction, Kind, Linear, Register, number, split_operands,
};

const CONDITIONS: [&str; 16] = [
    "eq", "ne", "cs", "hs", "cc", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le",
];

/// A register with the bytes that are used of it, and those of each lane.
struct Named(Register, usize, usize);

/// Scalable vectors have `vector_bytes`.
pub(in crate::in_core) fn parse(name: &str, text: &str, vector_bytes: usize) -> Instruction {
    let mut instruction = parse_shortest(name, text);
    let mut words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
    if words.any(|word| {
        word.strip_prefix('z')
            .is_some_and(|number| number.parse::<u8>().is_ok())
    }) {
        let sizes = instruction
            .accesses
            .iter_mut()
            .map(|access| &mut access.bytes);
        for bytes in sizes
            .chain([&mut instruction.bytes])
            .filter(|bytes| **bytes >= 16)
        {
            *bytes *= (vector_bytes / 16).max(1);
        }
    }
    instruction
}

/// With scalable vectors of 16 bytes.
fn parse_shortest(name: &str, text: &str) -> Instruction {
    let operands = split_operands(text);
    let target = operands.last().copied().unwrap_or_default().to_owned();
    let is_conditional = starts_with_any(name, &["b.", "cbz", "cbnz", "tbz", "tbnz"])
        || (name.strip_prefix('b')).is_some_and(|suffix| CONDITIONS.contains(&suffix));
    let (kind, flow) = match name {
        "ret" | "br" | "brk" => (Kind::Branch, Flow::Leave),
        "b" => (Kind::Branch, Flow::Jump(target)),
        "bl" | "blr" => (Kind::Call(target), Flow::Next),
        _ if is_conditional => (Kind::Branch, Flow::Branch(target)),
        _ => {
            return match operands.iter().position(|operand| operand.starts_with('[')) {
                Some(at) => access(name, &operands, at),
                None => compute(name, &operands),
            };
        }
    };
    let result = Vec::from_iter(matches!(kind, Kind::Call(_)).then(|| "v0".to_owned()));
    Instruction {
        reads: result.clone(),
        writes: result,
        kind,
        flow,
        ..Instruction::default()
    }
}

fn access(name: &str, operands: &[&str], at: usize) -> Instruction {
    let is_store = name.starts_with("st");
    let data = Vec::from_iter(operands[..at].iter().flat_map(|operand| registers(operand)));
    let data = Vec::from_iter(
        data.into_iter()
            .filter(|register| !register.0.starts_with('p')),
    );
    let parts = split_operands(operands[at].trim_matches(['[', ']', '!']));
    let base =
        (parts.first().and_then(|part| register(part))).map_or_else(String::new, |base| base.0);
    let address = offset(
        Linear::of(&base, 1, 0),
        parts.get(1..).unwrap_or_default(),
        1,
    );
    let stepped = if operands[at].ends_with('!') {
        Some(address.clone())
    } else {
        (operands.len() > at + 1).then(|| offset(address.clone(), &operands[at + 1..], 1))
    };
    let mut parsed = Instruction {
        kind: Kind::Move,
        ..Instruction::default()
    };
    let mut place = address;
    for Named(register, bytes, element) in data {
        (parsed.bytes, parsed.element) = (bytes, element);
        parsed.accesses.push(Access {
            address: place.clone(),
            bytes: if name.ends_with("1r") { element } else { bytes },
            is_store,
        });
        place.constant = place.constant.wrapping_add(bytes as i64);
        if is_store {
            parsed.reads.push(register)
        } else {
            parsed.writes.push(register)
        }
    }
    parsed.sets = stepped.map(|value| (base, value));
    parsed
}

/// `start` plus `sign` times an immediate, or a register with any shift.
fn offset(start: Linear, parts: &[&str], sign: i64) -> Linear {
    let shift = parts
        .get(1)
        .and_then(|part| number(part.split_whitespace().nth(1)?));
    let factor = sign << shift.unwrap_or(0).clamp(0, 32);
    match parts.first().map(|part| (register(part), number(part))) {
        Some((Some(Named(name, ..)), _)) => start.plus(&name, factor),
        Some((_, Some(constant))) => Linear {
            constant: start.constant.wrapping_add(constant.wrapping_mul(factor)),
            ..start
        },
        _ => start,
    }
}

fn compute(name: &str, operands: &[&str]) -> Instruction {
    let named = Vec::from_iter(operands.iter().flat_map(|operand| registers(operand)));
    let Some(Named(first, bytes, element)) = named.first() else {
        return Instruction::default();
    };
    let is = |prefixes: &[&str]| starts_with_any(name, prefixes);
    let kind = match () {
        () if is(&["fmla", "fmls", "fmad", "fmsub", "fmsb", "fnm"]) && name != "fnmul" => {
            Kind::MultiplyAdd
        }
        () if is(&["fadd", "fsub", "fabd"]) => Kind::Add,
        () if is(&["fmul", "fnmul"]) => Kind::Multiply,
        () if is(&["fdiv"]) => Kind::Divide,
        () if is(&["fsqrt"]) => Kind::Root,
        () if is(&["fcm", "fmax", "fmin"]) => Kind::Compare,
        () if is(&["fcvt", "scvtf", "ucvtf", "frint"]) => Kind::Convert,
        () if is(&["dup", "ins", "zip", "uzp", "trn", "ext", "tbl", "rev"]) => Kind::Shuffle,
        () if is(&["mov", "fmov"]) => Kind::Move,
        () if first.starts_with('v') => Kind::Logic,
        () if is(&["mul", "madd", "msub", "smadd", "smull", "umull"]) => Kind::IntegerMultiply,
        () if is(&["sdiv", "udiv"]) => Kind::IntegerDivide,
        () => Kind::Integer,
    };
    let compares = is(&["cmp", "cmn", "tst", "fcmp", "ccmp"]);
    let accumulates = is(&["fmla", "fmls", "mla", "ins", "bsl", "bit", "bif", "movk"]);
    let read = named.iter().skip(usize::from(!compares && !accumulates));
    let source = operands.get(1).and_then(|operand| register(operand));
    let value = source
        .filter(|_| first.starts_with('x'))
        .and_then(|Named(from, ..)| {
            let same = Linear::of(&from, 1, 0);
            match name {
                "add" | "adds" => Some(offset(same, &operands[2..], 1)),
                "sub" | "subs" => Some(offset(same, &operands[2..], -1)),
                "lsl" => Some(Linear::of(
                    &from,
                    1 << number(operands.get(2)?)?.clamp(0, 32),
                    0,
                )),
                "mov" | "sxtw" | "uxtw" => Some(same),
                _ => None,
            }
        });
    Instruction {
        kind,
        bytes: *bytes,
        element: *element,
        reads: read.map(|register| register.0.clone()).collect(),
        writes: Vec::from_iter((!compares).then(|| first.clone())),
        sets: value.map(|value| (first.clone(), value)),
        ..Instruction::default()
    }
}

/// A register, or those of a list such as `{v0.2d, v1.2d}` or `{v0.2d - v3.2d}`.
fn registers(text: &str) -> Vec<Named> {
    let list = text
        .trim_start_matches('{')
        .split('}')
        .next()
        .unwrap_or_default();
    let index = |register: &Named| register.0[1..].parse::<usize>().ok();
    let ends = list
        .split_once('-')
        .and_then(|(a, b)| Some((register(a)?, register(b)?)));
    match ends.and_then(|(a, b)| Some((index(&a)?, index(&b)?.min(31), a))) {
        Some((first, last, like)) => {
            Vec::from_iter((first..=last).map(|number| Named(format!("v{number}"), like.1, like.2)))
        }
        None => list.split(',').filter_map(register).collect(),
    }
}

fn register(text: &str) -> Option<Named> {
    let text = text.trim();
    if text == "sp" {
        return Some(Named(text.into(), 8, 8));
    }
    let (name, arrangement) = text.split_once('.').unwrap_or((text, ""));
    let (letter, index) = name.split_at_checked(1)?;
    let index: u8 = index.split('/').next()?.parse().ok()?;
    let size = |letter: &str| {
        ["b", "h", "s", "d", "q"]
            .iter()
            .position(|known| *known == letter)
            .map(|power| 1 << power)
    };
    let (class, bytes, element) = match letter {
        "x" => ('x', 8, 8),
        "w" => ('x', 4, 4),
        "p" => ('p', 2, 2),
        "z" => ('v', 16, size(arrangement).unwrap_or(8)),
        "v" => {
            let shape = arrangement.split('[').next()?;
            let (lanes, letter) = shape.split_at_checked(shape.len().checked_sub(1)?)?;
            (
                'v',
                usize::from(lanes.parse::<u8>().unwrap_or(1)) * size(letter)?,
                size(letter)?,
            )
        }
        _ => ('v', size(letter)?, size(letter)?),
    };
    Some(Named(format!("{class}{index}"), bytes, element))
}
