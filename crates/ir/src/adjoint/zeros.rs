//! Finds the forms whose derivative at zero the chain rule would miss. Fields at rest are all zeros.

use crate::{Binary, Body, Comparison, Op, ValueId};

/// No power or product of squares has more.
const MOST_FACTORS: usize = 64;

/// Whether a `root` that has no share owes nothing to its `square`, even where that is zero.
pub(super) fn is_tame(body: &Body, root: ValueId, square: ValueId) -> bool {
    is_half_power(body, root, square) || is_norm(body, square)
}

/// Whether the `root` only multiplies multiples of its `square`.
fn is_half_power(body: &Body, root: ValueId, square: ValueId) -> bool {
    body.iter().all(|(_, own)| match own.op {
        _ if !own.op.operands().contains(&root) => true,
        Op::MultiplyAdd(.., added) if added == root => false,
        Op::Binary(Binary::Multiply, a, b) | Op::MultiplyAdd(a, b, _) => {
            factors(body, a, b).contains(&square)
        }
        _ => false,
    })
}

/// Whether it is a sum of squares with positive weights, whose root has a bounded slope.
fn is_norm(body: &Body, square: ValueId) -> bool {
    let mut is_squares = Vec::<bool>::new();
    for (_, own) in body.iter().take(square.0 + 1) {
        let is_square = |a, b| {
            let mut all = factors(body, a, b);
            all.retain(|own| !is_squares[own.0]);
            all.sort_unstable();
            all.chunks(2).all(|pair| pair.get(1) == Some(&pair[0]))
        };
        is_squares.push(match own.op {
            Op::Constant(number) => number.to_float() >= 0.0,
            Op::Binary(Binary::Add, a, b) => is_squares[a.0] && is_squares[b.0],
            Op::Binary(Binary::Multiply, a, b) => is_square(a, b),
            Op::MultiplyAdd(a, b, added) => is_square(a, b) && is_squares[added.0],
            _ => false,
        });
    }
    is_squares[square.0]
}

fn factors(body: &Body, a: ValueId, b: ValueId) -> Vec<ValueId> {
    let (mut all, mut at) = (vec![a, b], 0);
    while at < all.len() && all.len() < MOST_FACTORS {
        if let Op::Binary(Binary::Multiply, a, b) = body[all[at]].op {
            all[at] = a;
            all.push(b);
        } else {
            at += 1;
        }
    }
    all
}

/// Whether it is what [`crate::Builder::sign`] gives, which hands on a zero but is flat.
pub(super) fn is_sign(body: &Body, value: ValueId) -> bool {
    let choice = |value: ValueId| match body[value].op {
        Op::Select(test, then, otherwise) => match (&body[test].op, &body[then].op) {
            (&Op::Compare(Comparison::Less, a, b), Op::Constant(_)) => Some((a, b, otherwise)),
            _ => None,
        },
        _ => None,
    };
    choice(value).is_some_and(|(a, zero, otherwise)| {
        matches!(body[zero].op, Op::Constant(_)) && choice(otherwise) == Some((zero, a, a))
    })
}
