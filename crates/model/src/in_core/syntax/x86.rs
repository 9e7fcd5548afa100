//! x86-64 in AT&T syntax: the destination comes last.

use super::starts_with_any;
use crate::in_core::instruction::{
    Access, Flow, Instruction, Kind, Linear, Register, number, split_operands,
};

const FLAGS: &str = "flags";

enum Operand {
    /// With its size in bytes.
    Register(Register, usize),
    Memory(Linear),
    Immediate(i64),
}

pub(in crate::in_core) fn parse(mnemonic: &str, operands: &str) -> Instruction {
    let target = operands.trim().trim_start_matches('*');
    let control = |kind, flow| Instruction {
        kind,
        flow,
        ..Instruction::default()
    };
    match mnemonic {
        "ret" | "retq" | "ud2" => control(Kind::Branch, Flow::Leave),
        "call" | "callq" => {
            let name = target.split(['@', '(']).next().unwrap_or_default();
            Instruction {
                reads: vec!["v0".into()],
                writes: vec!["v0".into(), "ax".into()],
                ..control(Kind::Call(name.into()), Flow::Next)
            }
        }
        "jmp" | "jmpq" => control(Kind::Branch, Flow::Jump(target.into())),
        _ if mnemonic.starts_with('j') => control(Kind::Branch, Flow::Branch(target.into())),
        _ => compute(mnemonic, operands),
    }
}

fn compute(mnemonic: &str, text: &str) -> Instruction {
    let operands = Vec::from_iter(split_operands(text).into_iter().filter_map(operand));
    let sizes = operands.iter().filter_map(|operand| match operand {
        Operand::Register(name, bytes) => Some((name.starts_with('v'), *bytes)),
        _ => None,
    });
    let (is_vector, widest) = sizes.max().unwrap_or((false, 8));
    let name = if is_vector {
        mnemonic.strip_prefix('v').unwrap_or(mnemonic)
    } else {
        mnemonic
    };
    let has_memory = operands
        .iter()
        .any(|operand| matches!(operand, Operand::Memory(_)));
    let (element, bytes) = if is_vector {
        lanes(name, widest)
    } else {
        (widest, widest)
    };
    let mut parsed = Instruction {
        kind: if is_vector {
            vector_kind(name, has_memory, operands.len())
        } else {
            integer_kind(name)
        },
        bytes,
        element,
        sets: (!is_vector).then(|| linear(name, &operands)).flatten(),
        ..Instruction::default()
    };
    // Their other operands and their results are in fixed registers.
    let is_long =
        !is_vector && operands.len() == 1 && starts_with_any(name, &["idiv", "div", "imul", "mul"]);
    if is_long {
        parsed.reads.push("ax".into());
        parsed
            .reads
            .extend(name.contains("div").then(|| "dx".into()));
        parsed.writes.extend(["ax".into(), "dx".into()]);
    } else if ["cltd", "cqto"].contains(&name) {
        parsed.reads.push("ax".into());
        parsed.writes.push("dx".into());
    }
    let only_compares =
        starts_with_any(name, &["comis", "ucomis", "test", "ptest", "kortest", "bt"])
            || (!is_vector && name.starts_with("cmp"))
            || starts_with_any(name, &["push", "prefetch", "nop"]);
    let merges = text.contains("{%k") && !text.contains("{z}");
    let reads_destination = if only_compares || merges {
        true
    } else if is_vector && mnemonic.starts_with('v') {
        starts_with_any(name, &["fm", "fnm", "permt", "permi2"])
    } else if is_vector {
        !starts_with_any(name, &["mov", "cvt", "sqrt", "pshuf", "pmov"])
    } else {
        !starts_with_any(name, &["mov", "lea", "set", "pop", "kmov"]) && operands.len() < 3
    };
    for (at, operand) in operands.iter().enumerate() {
        let is_last = at + 1 == operands.len();
        let (reads, writes) = (
            !is_last || reads_destination,
            is_last && !only_compares && !is_long,
        );
        match operand {
            Operand::Register(register, _) => {
                parsed.reads.extend(reads.then(|| register.clone()));
                parsed.writes.extend(writes.then(|| register.clone()));
            }
            Operand::Memory(address) if starts_with_any(name, &["lea", "nop", "prefetch"]) => {
                parsed
                    .reads
                    .extend(address.terms.iter().map(|(base, _)| base.clone()));
            }
            Operand::Memory(address) => {
                let bytes = if text.contains("{1to") {
                    element
                } else {
                    memory_bytes(name, bytes, element)
                };
                let is_loaded = reads && !(is_vector && is_last);
                let directions = [is_loaded.then_some(false), writes.then_some(true)];
                parsed
                    .accesses
                    .extend(directions.into_iter().flatten().map(|is_store| Access {
                        address: address.clone(),
                        bytes,
                        is_store,
                    }));
            }
            Operand::Immediate(_) => {}
        }
    }
    if let Some(mask) = text.split_once("{%k").and_then(|(_, rest)| rest.get(..1)) {
        parsed.reads.push(format!("k{mask}"));
    }
    let clears = starts_with_any(name, &["xor", "pxor", "kxnor"]) && !has_memory;
    if clears && parsed.reads.len() == 2 && parsed.reads[0] == parsed.reads[1] {
        (parsed.kind, parsed.reads) = (Kind::Move, Vec::new());
    }
    // gcc merges a scalar into a copy of itself, which is a plain move.
    if name.starts_with("movs") && parsed.reads.len() == 2 && parsed.reads[0] == parsed.reads[1] {
        parsed.kind = Kind::Logic;
    }
    if starts_with_any(name, &["cmov", "set", "adc", "sbb"]) {
        parsed.reads.push(FLAGS.into());
    }
    if only_compares
        || (parsed.kind == Kind::Integer && !starts_with_any(name, &["lea", "cmov", "set"]))
    {
        parsed.writes.push(FLAGS.into());
    }
    parsed
}

/// The bytes of a lane and of the whole operation, from the suffix.
fn lanes(name: &str, register: usize) -> (usize, usize) {
    let is_integer = name.starts_with('p') && !name.starts_with("perm");
    match name.trim_end_matches(['x', 'y', 'l']) {
        _ if name.starts_with("broadcast") => (if name.ends_with("ss") { 4 } else { 8 }, register),
        "movq" => (8, 8),
        "movd" => (4, 4),
        stem if !is_integer
            && (stem.ends_with("sd") || stem.ends_with("sdq") || stem.contains("sd2")) =>
        {
            (8, 8)
        }
        stem if !is_integer
            && (stem.ends_with("ss") || stem.ends_with("ssq") || stem.contains("ss2")) =>
        {
            (4, 4)
        }
        stem if stem.ends_with("ps") || (stem.ends_with('d') && !stem.ends_with("pd")) => {
            (4, register)
        }
        _ => (8, register),
    }
}

fn memory_bytes(name: &str, bytes: usize, element: usize) -> usize {
    match name {
        _ if ["128", "x2", "32x4"]
            .iter()
            .any(|suffix| name.ends_with(suffix)) =>
        {
            16
        }
        _ if ["64x4", "32x8"].iter().any(|suffix| name.ends_with(suffix)) => 32,
        _ if starts_with_any(name, &["movhp", "movlp"]) => 8,
        "movddup" if bytes == 16 => 8,
        "cvtps2pd" | "cvtdq2pd" | "pmovsxdq" | "pmovzxdq" => bytes / 2,
        "cvtss2sd" | "insertps" | "extractps" => 4,
        _ if ["broadcast", "gather", "scatter", "pinsr", "pextr"]
            .iter()
            .any(|part| name.contains(part)) =>
        {
            element
        }
        _ => bytes,
    }
}

fn vector_kind(name: &str, has_memory: bool, operands: usize) -> Kind {
    let is = |prefixes: &[&str]| starts_with_any(name, prefixes);
    match () {
        () if name.contains("gather") || name.contains("scatter") => Kind::Gather,
        () if is(&["fmadd", "fmsub", "fnmadd", "fnmsub"]) => Kind::MultiplyAdd,
        () if is(&["add", "sub", "hadd"]) => Kind::Add,
        () if is(&["mul"]) => Kind::Multiply,
        () if is(&["div"]) => Kind::Divide,
        () if is(&["sqrt"]) => Kind::Root,
        () if is(&["min", "max", "cmp", "comi", "ucomi"]) => Kind::Compare,
        () if is(&["cvt", "round", "rndscale", "rcp", "rsqrt", "pmul"]) => Kind::Convert,
        () if has_memory && is(&["broadcast", "pbroadcast", "movddup", "extract"]) => Kind::Move,
        () if is(&[
            "perm",
            "insert",
            "extract",
            "align",
            "broadcast",
            "pbroadcast",
            "pmov",
        ]) =>
        {
            Kind::Shuffle
        }
        () if is(&["shuff", "shufi", "pinsr", "pextr", "compress", "expand"]) => Kind::Shuffle,
        () if is(&["mov", "maskmov", "lddqu"]) && operands < 3 => Kind::Move,
        () => Kind::Logic,
    }
}

fn integer_kind(name: &str) -> Kind {
    match () {
        () if starts_with_any(name, &["imul", "mul"]) => Kind::IntegerMultiply,
        () if starts_with_any(name, &["idiv", "div"]) => Kind::IntegerDivide,
        () if starts_with_any(name, &["mov", "kmov", "nop", "vzero", "prefetch"]) => Kind::Move,
        () => Kind::Integer,
    }
}

/// The new value of the destination, for the instructions that step through arrays.
fn linear(name: &str, operands: &[Operand]) -> Option<(Register, Linear)> {
    use Operand::{Immediate, Memory, Register};
    let Some(Register(to, _)) = operands.last() else {
        return None;
    };
    let stem = name.get(..3)?;
    let value = match (stem, &operands[..operands.len() - 1]) {
        ("add", [Immediate(step)]) => Linear::of(to, 1, *step),
        ("sub", [Immediate(step)]) => Linear::of(to, 1, step.wrapping_neg()),
        ("add", [Register(from, _)]) => Linear::of(to, 1, 0).plus(from, 1),
        ("sub", [Register(from, _)]) => Linear::of(to, 1, 0).plus(from, -1),
        ("inc", []) => Linear::of(to, 1, 1),
        ("dec", []) => Linear::of(to, 1, -1),
        ("neg", []) => Linear::of(to, -1, 0),
        ("sal" | "shl", [Immediate(bits @ 0..32)]) => Linear::of(to, 1 << bits, 0),
        ("imu", [Immediate(factor), Register(from, _)]) => Linear::of(from, *factor, 0),
        ("mov", [Register(from, _)]) => Linear::of(from, 1, 0),
        ("lea", [Memory(address)]) => address.clone(),
        _ => return None,
    };
    Some((to.clone(), value))
}

fn operand(text: &str) -> Option<Operand> {
    let text = text.split('{').next()?.trim();
    if text.starts_with('$') {
        return Some(Operand::Immediate(number(text).unwrap_or(0)));
    }
    if let Some(name) = text.strip_prefix('%').filter(|name| !name.contains(':')) {
        let (name, bytes) = register(name);
        return Some(Operand::Register(name, bytes));
    }
    let (displacement, inside) = text.split_once('(')?;
    let mut parts = inside.trim_end_matches(')').split(',').map(str::trim);
    let mut address = Linear::default();
    match number(displacement) {
        Some(constant) => address.constant = constant,
        None if displacement.is_empty() => {}
        // A symbol acts as a register that never changes.
        None => address.terms.push((displacement.into(), 1)),
    }
    let (base, index, scale) = (parts.next(), parts.next(), parts.next().and_then(number));
    for (name, factor) in [(base, 1), (index, scale.unwrap_or(1))] {
        if let Some(name) = name.and_then(|name| name.strip_prefix('%')) {
            address.terms.push((register(name).0, factor));
        }
    }
    Some(Operand::Memory(address))
}

fn register(name: &str) -> (Register, usize) {
    for (prefix, bytes) in [("xmm", 16), ("ymm", 32), ("zmm", 64)] {
        if let Some(number) = name.strip_prefix(prefix) {
            return (format!("v{number}"), bytes);
        }
    }
    let (name, bytes) = match name.as_bytes() {
        [b'r', b'0'..=b'9', ..] => match name.trim_end_matches(['d', 'w', 'b']) {
            whole if whole == name => (name, 8),
            whole => (whole, 4),
        },
        [b'r', ..] => (&name[1..], 8),
        [b'e', ..] => (&name[1..], 4),
        [letter @ b'a'..=b'd', b'l' | b'h'] => return (format!("{}x", *letter as char), 1),
        [_, _, b'l'] => (&name[..2], 1),
        _ => (name, 2),
    };
    (name.into(), bytes)
}
