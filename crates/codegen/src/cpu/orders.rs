//! A body as a list of orders on numbered slots, each of which holds one value for a run of cells.
//!
//! A value is computed just before its first use, and its slot is free again after its last. So a long
//! sum needs few slots, and they stay in the first-level cache.

use kernroof_ir::{Body, Op, ValueId};

/// The instructions in the order in which they run.
pub(super) struct Orders {
    pub sequence: Vec<ValueId>,
    /// By value. No instruction shares its slot with an operand, and the terms of reductions keep theirs.
    pub slot_of: Vec<usize>,
    pub slots: usize,
}

impl Orders {
    /// If the body `is_in_place`, no load moves past a store.
    pub fn new(body: &Body, is_in_place: bool) -> Self {
        let sequence = sequence(body, is_in_place);
        let mut uses = vec![0_usize; body.len()];
        for (_, instruction) in body.iter() {
            (instruction.op.operands().iter()).for_each(|operand| uses[operand.0] += 1);
        }
        let (mut slot_of, mut free, mut slots) = (vec![0; body.len()], Vec::new(), 0);
        for &value in &sequence {
            let op = &body[value].op;
            if !op.is_effect() {
                slot_of[value.0] = free.pop().unwrap_or(slots);
                slots = slots.max(slot_of[value.0] + 1);
            }
            for operand in op.operands() {
                uses[operand.0] -= 1;
                free.extend((uses[operand.0] == 0).then_some(slot_of[operand.0]));
            }
        }
        Self {
            sequence,
            slot_of,
            slots,
        }
    }
}

/// All but the reductions, with the deepest operand of each first.
fn sequence(body: &Body, is_in_place: bool) -> Vec<ValueId> {
    let mut depths = Vec::<usize>::with_capacity(body.len());
    for (_, instruction) in body.iter() {
        let operands = instruction.op.operands().into_iter();
        depths.push(1 + operands.map(|own| depths[own.0]).max().unwrap_or(0));
    }
    let (mut sequence, mut is_placed) = (Vec::new(), vec![false; body.len()]);
    let mut place = |root: ValueId| {
        let mut pending = vec![root];
        while let Some(&value) = pending.last() {
            let operands = body[value].op.operands().into_iter();
            let missing = operands.filter(|operand| !is_placed[operand.0]);
            if let Some(deepest) = missing.max_by_key(|operand| depths[operand.0]) {
                pending.push(deepest);
                continue;
            }
            pending.pop();
            if !std::mem::replace(&mut is_placed[value.0], true) {
                sequence.push(value);
            }
        }
    };
    let mut earlier_loads = Vec::new();
    for (value, instruction) in body.iter() {
        match instruction.op {
            Op::Load(_) if is_in_place => earlier_loads.push(value),
            Op::Reduce(_, _, term) => place(term),
            Op::Store(_, stored) => {
                place(stored);
                earlier_loads.drain(..).for_each(&mut place);
                place(value);
            }
            _ => {}
        }
    }
    sequence
}
