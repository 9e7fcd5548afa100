//! A routine as the models see it.

mod branches;
mod chain;
mod flow;
mod share;
mod undecided;

use kernroof_ir::Layout;
use kernroof_ir::outline::{Condition, Node, Outline, Repeat, Storage};

use crate::routine::{Array, Loop, Routine, Statement};
use crate::text::File;
use branches::{Guarded, flatten, guard, renumbered};
use flow::Flow;
use share::share;
pub use undecided::undecided_flops;

pub fn outline(name: String, file: &File, routine: &Routine) -> Outline {
    let used = routine.arrays.iter().filter(|array| array.public.is_some());
    Outline {
        name,
        arrays: used.map(storage).collect(),
        body: nodes(file, routine, &routine.body, &[], &true.into()),
    }
}

fn storage(array: &Array) -> Storage {
    let size = array.element.size();
    let complex = array
        .element
        .is_complex
        .then(|| format!("complex{}", 8 * size));
    let is_mixed = array.leaves.iter().any(|leaf| leaf.ty != array.element);
    let mixed = is_mixed.then(|| "struct".to_owned());
    Storage {
        name: array.name.clone(),
        element: (complex.or(mixed)).unwrap_or_else(|| array.element.part.to_string()),
        element_size: size,
        shape: array.shape.clone(),
        strides: Layout::row_major(0, &array.shape, size).strides,
        address: None,
    }
}

/// The loops `around` run only if `given` holds.
fn nodes(
    file: &File,
    routine: &Routine,
    body: &[Statement],
    around: &[&Loop],
    given: &Condition,
) -> Vec<Node> {
    let node = |run: &[Guarded]| {
        let Statement::Loop(inner) = run[0].statement else {
            let flow = Flow::of(routine, run, around);
            let mut block = flow.block(&|when| share(around, given, when));
            block.chain = flow.chain();
            let is_setup = around.is_empty() && block.touches.is_empty();
            return (!is_setup && block != Default::default()).then_some(Node::Block(block));
        };
        let loops = [around, &[inner]].concat();
        let when = Condition::all([given.clone(), run[0].when.clone()]);
        let share = Some(share(&loops, &true.into(), &when)).filter(|&share| share > 0.0)?;
        Some(Node::Loop(Repeat {
            counter: inner.counter.clone(),
            line: Some(file.line(inner.at)),
            first: renumbered(routine, &inner.first),
            last: renumbered(routine, &inner.last),
            step: inner.step,
            body: nodes(file, routine, &inner.body, &loops, &when),
            guard: guard(routine, &when, share),
            together: 1,
        }))
    };
    let is_loop = |guarded: &Guarded| matches!(guarded.statement, Statement::Loop(_));
    let statements = flatten(body, &true.into());
    let runs = statements.chunk_by(|a, b| !is_loop(a) && !is_loop(b));
    runs.filter_map(node).collect()
}
