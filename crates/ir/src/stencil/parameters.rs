//! Parameters without a declared type, where the default float type would round them too early.
//!
//! Such a parameter is read again from the caller's value, as a further scalar of the same name.

use super::state::Lowering;
use super::{Node, NodeId};
use crate::{Body, Meaning, Op, Scalar, ScalarId, Type, ValueId, Variable};

impl Lowering<'_> {
    /// The float parameter without a declared type that `node` is, or is another name for.
    pub fn untyped_parameter(&mut self, node: NodeId) -> Option<ScalarId> {
        match self.stencil.nodes[node] {
            Node::Symbol(symbol) => self.symbol(symbol).ok()?.untyped_parameter,
            _ => None,
        }
    }

    /// What `meaning` takes from the caller's value for `parameter`, as a `ty`.
    pub fn reread(&mut self, parameter: ScalarId, ty: Type, meaning: Meaning) -> ValueId {
        let name = self.scalars[parameter.0].name.clone();
        let scalar = Scalar { name, ty, meaning };
        let known = self.scalars.iter().position(|known| *known == scalar);
        let id = ScalarId(known.unwrap_or(self.scalars.len()));
        self.scalars.extend(known.is_none().then_some(scalar));
        self.builder.add(Op::Variable(Variable::Scalar(id)), ty)
    }
}

/// The first `declared` of `scalars`, and those of the others that the `bodies` read, which it renumbers.
pub(super) fn in_use(scalars: &[Scalar], declared: usize, bodies: &mut [Body]) -> Vec<Scalar> {
    let mut kept = Vec::from_iter(0..declared);
    for instruction in bodies.iter_mut().flat_map(|body| &mut body.0) {
        if let Op::Variable(Variable::Scalar(id)) = &mut instruction.op {
            let known = kept.iter().position(|&own| own == id.0);
            kept.extend(known.is_none().then_some(id.0));
            *id = ScalarId(known.unwrap_or(kept.len() - 1));
        }
    }
    kept.into_iter().map(|at| scalars[at].clone()).collect()
}
