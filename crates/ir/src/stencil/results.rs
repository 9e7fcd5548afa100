//! The symbols that reductions assign to. Each becomes an array of rank zero, after the fields.

use super::{Node, Stencil, StencilError};
use crate::{Array, ArrayId, Type};

/// Each takes some kilobytes of a thread's stack.
pub(super) const MAX_REDUCTIONS: usize = 64;

/// Appends the results to `arrays`, and gives the array of each symbol that is one.
pub(super) fn declare(
    stencil: &Stencil,
    default: Type,
    arrays: &mut Vec<Array>,
) -> Result<Vec<Option<ArrayId>>, StencilError> {
    let (mut kinds, mut count) = (vec![None; stencil.symbols.len()], 0);
    for assignment in &stencil.assignments {
        if let Node::Reduction(kind, symbol) = stencil.nodes[assignment.target] {
            count += 1;
            if *kinds[symbol].get_or_insert(kind) != kind {
                let name = stencil.symbols[symbol].name.clone();
                return Err(StencilError::MixedReductions(name));
            }
        }
    }
    if count > MAX_REDUCTIONS {
        return Err(StencilError::TooManyReductions(count));
    }
    for node in &stencil.nodes {
        if let Node::Symbol(symbol) = *node
            && kinds[symbol].is_some()
        {
            let name = stencil.symbols[symbol].name.clone();
            return Err(StencilError::ResultInUse(name));
        }
    }
    let results = kinds.into_iter().enumerate().map(|(at, kind)| {
        let symbol = &stencil.symbols[at];
        let (name, element) = (symbol.name.clone(), symbol.dtype.unwrap_or(default));
        match kind {
            None => Ok(None),
            Some(_) if element == Type::Bool => Err(StencilError::BooleanResult(name)),
            Some(_) if element.is_half() => Err(StencilError::HalfResult(name)),
            Some(_) => {
                let part = stencil.part_of(at);
                arrays.push(Array {
                    name,
                    member: part.map(|part| part.name().to_owned()),
                    element,
                    is_complex: part.is_some(),
                    shape: Vec::new(),
                    strides: None,
                });
                Ok(Some(ArrayId(arrays.len() - 1)))
            }
        }
    });
    results.collect()
}
