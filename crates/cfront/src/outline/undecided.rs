//! Finds arithmetic that data decide on, which the outline counts as if it were always done.

use kernroof_ir::{Binary, Type};

use super::branches::condition;
use super::flow::classify;
use crate::error::Position;
use crate::routine::{Expression, Operator, Statement};

/// The first statement in a loop that has any.
pub fn undecided_flops(body: &[Statement]) -> Option<Position> {
    let in_loop = |statement: &Statement| match statement {
        Statement::Loop(inner) => first_in(&inner.body, false),
        Statement::Branch { sides, .. } => sides.iter().find_map(|side| undecided_flops(side)),
        Statement::Assign(..) => None,
    };
    body.iter().find_map(in_loop)
}

fn first_in(body: &[Statement], is_undecided: bool) -> Option<Position> {
    body.iter().find_map(|statement| match statement {
        Statement::Assign(_, value, at) => has_any(value, is_undecided).then_some(*at),
        Statement::Loop(inner) => first_in(&inner.body, is_undecided),
        Statement::Branch {
            condition: test,
            sides,
            at,
            ..
        } => {
            let in_side =
                |side: &Vec<_>| first_in(side, is_undecided || !condition(test).is_known());
            (has_any(test, is_undecided).then_some(*at)).or_else(|| sides.iter().find_map(in_side))
        }
    })
}

fn has_any(expression: &Expression, is_undecided: bool) -> bool {
    let Expression::Operation(operator, ty, operands) = expression else {
        return false;
    };
    let is_logical = matches!(operator, Operator::Binary(Binary::And | Binary::Or));
    let branches = *operator == Operator::Select || (is_logical && ty.part == Type::Bool);
    let in_rest = is_undecided || (branches && !condition(&operands[0]).is_known());
    let mut numbered = operands.iter().enumerate();
    (is_undecided && ty.is_float() && classify(*operator, operands).1 > 0)
        || numbered.any(|(at, own)| has_any(own, if at == 0 { is_undecided } else { in_rest }))
}
