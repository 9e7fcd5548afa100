//! When each value of a level is computed.
//!
//! A value's *lead* is the number of rounds by which it comes before its cell's result. If the terms of
//! a box are added as their planes arrive, a thread holds a few partial sums for each cell, and not the
//! planes with all its neighbours' cells. The operations and their operands stay the same.

use std::collections::BTreeMap;
use std::ops::Range;

use kernroof_ir::{Body, Op, ValueId};

use crate::rule::{Level, Read};

/// Leads are kept as the bits of a word.
const LONGEST: i64 = 31;

pub(super) struct Leads {
    values: Range<usize>,
    /// For each of those, a bit for each lead at which the code defines it. Loads, and values that
    /// need none, are defined anew for each lead that uses them.
    defined: Vec<u32>,
    /// The values that wait for a later round, each with the leads of its last use and of itself.
    pub waiting: BTreeMap<ValueId, [i64; 2]>,
}

impl Leads {
    /// Each value comes as early as its reads allow, which are `ready` at some lead.
    pub fn new(body: &Body, level: &Level, ready: impl Fn(Read) -> i64) -> Self {
        let (values, start) = (level.values.clone(), level.values.start);
        let mut earliest: Vec<Option<i64>> = Vec::new();
        for value in values.clone().map(ValueId) {
            earliest.push(match &body[value].op {
                Op::Load(access) => Some(ready(level.reads[access]).min(LONGEST)),
                op if op.is_effect() => Some(0),
                op => (op
                    .operands()
                    .iter()
                    .filter_map(|own| earliest[own.0 - start]))
                .min(),
            });
        }
        let fixed = |value: ValueId| {
            earliest[value.0 - start].filter(|_| !matches!(body[value].op, Op::Load(_)))
        };
        let (mut defined, mut waiting) = (vec![0_u32; values.len()], BTreeMap::new());
        for value in values.clone().rev().map(ValueId) {
            let at = fixed(value).map_or(defined[value.0 - start], |lead| 1 << lead);
            defined[value.0 - start] = at;
            for operand in body[value].op.operands() {
                let used = i64::from(at.trailing_zeros());
                match fixed(operand) {
                    None => defined[operand.0 - start] |= at,
                    Some(lead) if lead > used => {
                        let [last, _] = waiting.entry(operand).or_insert([used, lead]);
                        *last = used.min(*last);
                    }
                    Some(_) => {}
                }
            }
        }
        Self {
            values,
            defined,
            waiting,
        }
    }

    /// Those that occur, from zero up.
    pub fn all(&self) -> impl Iterator<Item = i64> + use<> {
        bits(self.defined.iter().fold(1, |all, own| all | own))
    }

    pub fn defines(&self, value: ValueId, lead: i64) -> bool {
        self.values.contains(&value.0) && self.defined[value.0 - self.values.start] >> lead & 1 == 1
    }

    /// Each read of the level, with each lead at which it is made.
    pub fn reads(&self, body: &Body, level: &Level) -> Vec<(Read, i64)> {
        let mut reads = Vec::new();
        for (value, &at) in self.values.clone().map(ValueId).zip(&self.defined) {
            if let Op::Load(access) = &body[value].op {
                reads.extend(bits(at).map(|lead| (level.reads[access], lead)));
            }
        }
        reads
    }
}

fn bits(word: u32) -> impl Iterator<Item = i64> {
    (0..=LONGEST).filter(move |bit| word >> bit & 1 == 1)
}
