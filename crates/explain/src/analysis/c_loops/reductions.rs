//! Turns the sums of a kernel into reductions, where C lets their terms come in any order.
//!
//! The reader keeps such a scalar in an array of one element, which makes its nest run in order.

use kernroof_cfront::Compiled;
use kernroof_ir::{
    Access, ArrayId, Binary, Body, Builder, Comparison, Layout, Op, Reduction, Unary, ValueId,
};

/// Gives whether a sum or product of floats has become a reduction. `may_reorder` is asked with the
/// name of each scalar of floats.
pub(super) fn reduce(compiled: &mut Compiled, may_reorder: impl Fn(&str) -> bool) -> bool {
    let (kernel, mut rounds) = (&mut compiled.kernel, false);
    for cell in kernel.arrays.len() - compiled.cells.len()..kernel.arrays.len() {
        let (array, ty) = (&mut kernel.arrays[cell], ArrayId(cell));
        if array.element.is_float() && !may_reorder(&array.name) {
            continue;
        }
        let mut bodies = Vec::from_iter(
            kernel
                .nests
                .iter()
                .map(|nest| with_rank_zero(&nest.body, ty)),
        );
        let mut is_reduced = false;
        for body in &mut bodies {
            if let Some(new) = reduced(body, ty) {
                (*body, is_reduced) = (new, true);
            }
        }
        if is_reduced {
            rounds |= array.element.is_float();
            array.shape.clear();
            let layout = &mut compiled.layouts[cell];
            *layout = Layout::row_major(layout.address, &[], array.element.size());
            (kernel.nests.iter_mut().zip(bodies)).for_each(|(nest, body)| nest.body = body);
        }
    }
    rounds
}

/// A copy in which `change` adds what stands for each instruction, and is given the values so far.
fn rebuilt(
    body: &Body,
    mut change: impl FnMut(&mut Builder, &Op, &[ValueId]) -> Option<ValueId>,
) -> Body {
    let (mut builder, mut values) = (Builder::default(), Vec::<ValueId>::new());
    for (_, instruction) in body.iter() {
        let op = instruction.op.map_operands(|operand| values[operand.0]);
        let value = change(&mut builder, &op, &values);
        values.push(value.unwrap_or_else(|| builder.add(op, instruction.ty)));
    }
    builder.finish()
}

fn with_rank_zero(body: &Body, array: ArrayId) -> Body {
    let subscripts = Vec::new();
    let whole = Access { array, subscripts };
    rebuilt(body, |builder, op, values| {
        let op = match op {
            Op::Load(access) if access.array == array => Op::Load(whole.clone()),
            Op::Store(access, value) if access.array == array => Op::Store(whole.clone(), *value),
            _ => return None,
        };
        Some(builder.add(op, body[ValueId(values.len())].ty))
    })
}

/// If each cell only combines a term with the `result`.
fn reduced(body: &Body, result: ArrayId) -> Option<Body> {
    let mut kind = None;
    let new = rebuilt(body, |builder, op, _| match *op {
        Op::Store(ref access, value) if access.array == result => {
            let ty = builder.get(value).ty;
            let (found, term) = term(builder, value, result)?;
            kind = found;
            Some(builder.add(Op::Reduce(found?, result, term?), ty))
        }
        _ => None,
    });
    let is_alone = new.accesses().all(|access| access.array != result);
    (kind.is_some() && is_alone).then_some(new)
}

/// How `value` combines the `result` so far with a term, and that term. There is neither if it is that
/// result itself. A term that also reads the result is found out later.
fn term(
    builder: &mut Builder,
    value: ValueId,
    result: ArrayId,
) -> Option<(Option<Reduction>, Option<ValueId>)> {
    let is_result = |builder: &Builder, value| matches!(&builder.get(value).op, Op::Load(access) if access.array == result);
    let (op, ty) = (builder.get(value).op.clone(), builder.get(value).ty);
    match op {
        _ if is_result(builder, value) => Some((None, None)),
        Op::Binary(operator @ (Binary::Add | Binary::Subtract | Binary::Multiply), a, b) => {
            let commutes = operator != Binary::Subtract;
            let ((kind, earlier), mut own) = match term(builder, a, result) {
                Some(found) => (found, b),
                None => (term(builder, b, result).filter(|_| commutes)?, a),
            };
            if !commutes {
                own = builder.unary(Unary::Negate, own);
            }
            let (wanted, operator) = match operator {
                Binary::Multiply => (Reduction::Product, operator),
                _ => (Reduction::Sum, Binary::Add),
            };
            let own = earlier.map_or(own, |earlier| builder.binary(operator, earlier, own));
            (kind.unwrap_or(wanted) == wanted).then_some((Some(wanted), Some(own)))
        }
        Op::Select(condition, a, b) => {
            if let Some(found) = extreme(builder, condition, [a, b], result) {
                return Some(found);
            }
            let ((one, a), (other, b)) = (term(builder, a, result)?, term(builder, b, result)?);
            let kind = one
                .or(other)
                .filter(|&kind| other.unwrap_or(kind) == kind)?;
            let nothing = builder.constant(kind.identity(ty));
            let [a, b] = [a, b].map(|term| term.unwrap_or(nothing));
            Some((Some(kind), Some(builder.select(condition, a, b))))
        }
        _ => None,
    }
}

/// For a choice of the smaller or the larger of the `result` and a term.
fn extreme(
    builder: &Builder,
    condition: ValueId,
    sides: [ValueId; 2],
    result: ArrayId,
) -> Option<(Option<Reduction>, Option<ValueId>)> {
    let test = match builder.get(condition).op {
        // `fmin` and `fmax` also pass over a NaN.
        Op::Binary(Binary::Or, test, other)
            if builder.get(other).op == Op::Compare(Comparison::NotEqual, sides[1], sides[1]) =>
        {
            test
        }
        _ => condition,
    };
    let Op::Compare(Comparison::Less | Comparison::LessOrEqual, low, high) = builder.get(test).op
    else {
        return None;
    };
    let kind = match sides {
        _ if sides == [low, high] => Reduction::Min,
        _ if sides == [high, low] => Reduction::Max,
        _ => return None,
    };
    let is_result = |&side: &ValueId| matches!(&builder.get(side).op, Op::Load(access) if access.array == result);
    let own = sides.iter().position(is_result)?;
    Some((Some(kind), Some(sides[1 - own])))
}
