//! The values that each integer of a body can have, whatever the arguments are.
//!
//! Counters count as any `int64`, since a schedule may compute cells beyond the sweep and throw
//! them away.

use crate::{Binary, Body, Comparison, Constant, Instruction, Interval, Op, Type, ValueId};

/// `smaller + gap <= larger`.
#[derive(Clone, Copy)]
struct Order {
    smaller: ValueId,
    gap: i128,
    larger: ValueId,
}

impl Body {
    /// By value. Those of floats mean nothing.
    pub(crate) fn intervals(&self) -> Vec<Interval> {
        let mut known: Vec<Interval> = Vec::with_capacity(self.len());
        for (_, instruction) in self.iter() {
            known.push(match instruction.op {
                Op::Select(condition, a, b) if instruction.ty.is_integer() => {
                    let order = self.order(condition);
                    let opposite = order.map(|order| Order {
                        smaller: order.larger,
                        gap: 1 - order.gap,
                        larger: order.smaller,
                    });
                    let sides = [(order, a), (opposite, b)]
                        .map(|(order, side)| self.interval_if(order, side, &known));
                    let both = sides.into_iter().flatten().reduce(Interval::hull);
                    both.unwrap_or(Interval::of_type(instruction.ty))
                }
                _ => self.interval(instruction, &|operand| known[operand.0]),
            });
        }
        known
    }

    /// That of `value` where an order holds, as in one side of a minimum. `None` if it never does.
    fn interval_if(
        &self,
        order: Option<Order>,
        value: ValueId,
        known: &[Interval],
    ) -> Option<Interval> {
        let narrowed = |value: ValueId| {
            let mut own = known[value.0];
            if let Some(order) = order.filter(|order| order.smaller == value) {
                own.high = own.high.min(known[order.larger.0].high - order.gap);
            }
            if let Some(order) = order.filter(|order| order.larger == value) {
                own.low = own.low.max(known[order.smaller.0].low + order.gap);
            }
            own
        };
        let can_hold = order.is_none_or(
            |Order {
                 smaller,
                 gap,
                 larger,
             }| { known[smaller.0].low + gap <= known[larger.0].high },
        );
        can_hold.then(|| narrowed(value).meet(self.interval(&self[value], &narrowed)))
    }

    /// The order of two integers that holds exactly if `condition` does.
    fn order(&self, condition: ValueId) -> Option<Order> {
        let (smaller, gap, larger) = match self[condition].op {
            Op::Compare(Comparison::Less, a, b) => (a, 1, b),
            Op::Compare(Comparison::LessOrEqual, a, b) => (a, 0, b),
            // `Builder::modulo` asks `a != 0 & (a < 0 ^ false)` for a positive divisor.
            Op::Binary(Binary::And, differs, signs) => {
                let Op::Binary(Binary::Xor, less, flip) = self[signs].op else {
                    return None;
                };
                let Op::Compare(Comparison::Less, a, b) = self[less].op else {
                    return None;
                };
                (self[differs].op == Op::Compare(Comparison::NotEqual, a, b)
                    && matches!(self[flip].op, Op::Constant(flip) if flip.bits() == 0))
                .then_some((a, 1, b))?
            }
            _ => return None,
        };
        self[smaller].ty.is_integer().then_some(Order {
            smaller,
            gap,
            larger,
        })
    }

    /// A result that may wrap around can be anything of its type.
    fn interval(&self, instruction: &Instruction, of: &impl Fn(ValueId) -> Interval) -> Interval {
        if !instruction.ty.is_integer() {
            return Interval::of_type(Type::Int64);
        }
        let point = |value: &Constant| Interval::point(value.to_integer());
        let exact = match instruction.op {
            Op::Constant(constant) => Some(point(&constant)),
            Op::Lookup(ref table, _) => table.iter().map(point).reduce(Interval::hull),
            Op::Convert(a) if self[a].ty.is_integer() => Some(of(a)),
            Op::Binary(op, a, b) => binary(op, of(a), of(b)),
            _ => None,
        };
        let any = Interval::of_type(instruction.ty);
        let fitting = exact.filter(|&exact| exact.outside(any).is_none());
        fitting.unwrap_or(any)
    }
}

/// In exact arithmetic.
fn binary(op: Binary, a: Interval, b: Interval) -> Option<Interval> {
    match op {
        Binary::Add => Some(a.corners(b, i128::saturating_add)),
        Binary::Subtract => Some(a.corners(b, i128::saturating_sub)),
        Binary::Multiply => Some(a.times(b)),
        Binary::Remainder if b.low > 0 => Some(a.remainder(b)),
        Binary::And => {
            let masks = [a, b].into_iter().filter(|mask| mask.low >= 0);
            let high = masks.map(|mask| mask.high).min()?;
            Some(Interval { low: 0, high })
        }
        _ => None,
    }
}
