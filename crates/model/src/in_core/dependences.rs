//! What one pass of a compiled loop hands to the next: how far its addresses move, and the longest
//! chain of results.
//!
//! Both come from running a few passes on symbols. An address is a constant plus multiples of values
//! that the loop does not know, so a load finds an earlier store exactly when both are equal.

use std::collections::{BTreeMap, HashMap};

use kernroof_units::Cycles;

use super::demand::Prices;
use super::instruction::{Access, Instruction, Linear, Register};

/// Enough for chains that span several passes to settle.
const PASSES: usize = 48;
const LOAD_LATENCY: Cycles = Cycles(5.0);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Value {
    constant: i64,
    unknowns: BTreeMap<String, i64>,
}

#[derive(Default)]
struct Registers {
    values: HashMap<Register, Value>,
    results: usize,
}

impl Registers {
    fn evaluate(&self, linear: &Linear) -> Value {
        let mut sum = Value {
            constant: linear.constant,
            ..Value::default()
        };
        for (register, factor) in &linear.terms {
            let value = self.values.get(register).cloned();
            let value = value.unwrap_or_else(|| unknown(register.clone()));
            sum.constant = (sum.constant).wrapping_add(value.constant.wrapping_mul(*factor));
            for (name, multiple) in value.unknowns {
                let total = sum.unknowns.entry(name).or_default();
                *total = total.wrapping_add(multiple.wrapping_mul(*factor));
            }
        }
        sum
    }

    fn run(&mut self, instruction: &Instruction) {
        let set = (instruction.sets.as_ref()).map(|(to, value)| (to.clone(), self.evaluate(value)));
        // A pointer that was spilled is the same each time that it is loaded.
        let reloaded = match &instruction.accesses[..] {
            [only] if instruction.reads.is_empty() => Some(self.evaluate(&only.address)),
            _ => None,
        };
        for register in &instruction.writes {
            self.results += 1;
            let name = match &reloaded {
                Some(address) if address.unknowns.keys().all(|name| name.len() < 8) => {
                    format!("{address:?}")
                }
                _ => format!("result {}", self.results),
            };
            self.values.insert(register.clone(), unknown(name));
        }
        self.values.extend(set);
    }
}

fn unknown(name: String) -> Value {
    Value {
        constant: 0,
        unknowns: [(name, 1)].into(),
    }
}

/// Each access, and the bytes by which it moves in a pass if that is a constant.
pub(super) fn movements(body: &[Instruction]) -> Vec<(&Access, Option<i64>)> {
    let mut registers = Registers::default();
    let mut pass = || {
        let mut addresses = Vec::new();
        for instruction in body {
            for access in &instruction.accesses {
                addresses.push((access, registers.evaluate(&access.address)));
            }
            registers.run(instruction);
        }
        addresses
    };
    let [_, earlier, later] = [pass(), pass(), pass()];
    let movement = |((access, a), (_, b)): ((_, Value), (_, Value))| {
        let bytes = b.constant.wrapping_sub(a.constant);
        (access, (a.unknowns == b.unknowns).then_some(bytes))
    };
    earlier.into_iter().zip(later).map(movement).collect()
}

/// The time that each pass adds to the longest chain through registers and memory.
pub(super) fn carried_latency(body: &[Instruction], prices: Prices) -> Cycles {
    let mut registers = Registers::default();
    let mut ready = HashMap::<&str, Cycles>::new();
    let mut stored = HashMap::<Value, Cycles>::new();
    let (mut latest, mut halfway) = (Cycles(0.0), Cycles(0.0));
    for pass in 0..PASSES {
        if pass == PASSES / 2 {
            halfway = latest;
        }
        for next in body {
            let when =
                |register: &Register| ready.get(register.as_str()).copied().unwrap_or_default();
            let mut start = next.reads.iter().map(when).fold(Cycles(0.0), Cycles::max);
            for load in next.accesses.iter().filter(|access| !access.is_store) {
                let terms = load.address.terms.iter();
                start = terms.fold(start, |start, (base, _)| {
                    start.max(when(base) + LOAD_LATENCY)
                });
                if let Some(&time) = stored.get(&registers.evaluate(&load.address)) {
                    start = start.max(time + prices.0.forwarding);
                }
            }
            let end = start + prices.of(&next.kind, next.bytes, next.element).latency;
            for store in next.accesses.iter().filter(|access| access.is_store) {
                stored.insert(registers.evaluate(&store.address), end);
            }
            ready.extend(next.writes.iter().map(|register| (register.as_str(), end)));
            latest = latest.max(end);
            registers.run(next);
        }
    }
    (latest - halfway) / (PASSES / 2) as f64
}
