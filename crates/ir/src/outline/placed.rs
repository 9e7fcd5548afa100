//! The outline of a kernel on given arrays.

use super::{Block, Node, Outline, Repeat, Storage, Term, Touch};
use crate::{Access, Affine, ArrayId, LoopId, Placement, Variable};

impl Placement<'_> {
    /// The nest with its loops in `order`, outermost first.
    pub fn outline(&self, order: &[LoopId]) -> Outline {
        let kernel = self.kernel();
        let storage = |(at, array): (usize, &crate::Array)| {
            let layout = self.layout(ArrayId(at));
            Storage {
                name: array.name.clone(),
                element: array.element.to_string(),
                element_size: array.element.size(),
                shape: layout.shape.clone(),
                strides: layout.strides.clone(),
                address: Some(layout.address),
            }
        };
        let enclose = |body: Node, along: &LoopId| {
            let range = self.ranges()[along.0];
            Node::Loop(Repeat {
                counter: format!("i{}", along.0),
                line: None,
                first: range.first.into(),
                last: range.last().into(),
                step: range.step,
                body: vec![body],
                guard: None,
                together: 1,
            })
        };
        Outline {
            name: kernel.name.clone(),
            arrays: kernel.arrays.iter().enumerate().map(storage).collect(),
            body: vec![(order.iter().rev()).fold(Node::Block(self.block(order)), enclose)],
        }
    }

    fn block(&self, order: &[LoopId]) -> Block {
        let body = &self.nest().body;
        let index = |affine: &Affine| {
            let slope = |&along: &LoopId| affine.coefficient(Variable::Counter(along));
            let constant = self.evaluate(affine, |_| 0) as i64;
            Term::linear(constant, order.iter().map(slope))
        };
        let touch = |access: &Access, is_store| Touch {
            array: access.array.0,
            subscripts: access.subscripts.iter().map(index).collect(),
            is_store,
            is_conditional: false,
            guard: None,
        };
        let loads = body.inputs().map(|load| touch(load, false));
        let mut touches = Vec::new();
        for touch in loads.chain(body.stores().map(|(store, _)| touch(store, true))) {
            if !touches.contains(&touch) {
                touches.push(touch);
            }
        }
        Block {
            touches,
            operations: body.operation_counts(),
            ..Block::default()
        }
    }
}
