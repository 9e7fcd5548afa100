//! The stencil front end: assignments between fields, as a computer algebra system writes them.
//!
//! A [`Stencil`] is untyped and has no order of operations: its sums and products have any number
//! of operands. [`Stencil::lower`] decides both, once, for every back end.

mod arithmetic;
mod axis_results;
mod comparisons;
mod description;
mod error;
mod fractions;
mod indices;
mod inference;
mod limits;
mod lower;
mod parameters;
mod phases;
mod places;
mod planes;
mod reciprocals;
mod regions;
mod remainder;
mod results;
mod shapes;
mod signature;
mod signs;
mod stages;
mod state;
mod typing;
mod validate;

pub use description::{
    Assignment, Field, FieldAccess, Function, Node, NodeId, Role, Sampling, Slice, Space, Stencil,
    Symbol,
};
pub use error::StencilError;
pub use reciprocals::Reciprocals;

use crate::{Kernel, Nest};

/// Lowering recurses over expressions, so it gets a stack that holds [`validate::MAX_DEPTH`].
const STACK_BYTES: usize = 256 << 20;

impl Stencil {
    /// Checks the stencil and turns it into a kernel, which has one nest unless it writes a finer field.
    pub fn lower(&self) -> Result<Kernel, StencilError> {
        self.lowered(false).map(|(kernel, _)| kernel)
    }

    /// [`Self::lower`], but a divisor that all cells share becomes one reciprocal inside sums. If there
    /// is a test, arguments that fail it need the kernel of [`Self::lower`], which takes the same ones.
    pub fn lower_with_reciprocals(&self) -> Result<(Kernel, Option<Reciprocals>), StencilError> {
        self.lowered(true)
    }

    fn lowered(&self, reciprocals: bool) -> Result<(Kernel, Option<Reciprocals>), StencilError> {
        let depth = validate::validate(self)?;
        shapes::validate(self)?;
        if depth < 64 {
            return self.lower_validated(reciprocals);
        }
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            let thread = thread.spawn_scoped(scope, || self.lower_validated(reciprocals));
            let outcome = thread.map_err(|_| StencilError::TooDeep { depth })?.join();
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn lower_validated(
        &self,
        reciprocals: bool,
    ) -> Result<(Kernel, Option<Reciprocals>), StencilError> {
        let signature = signature::Signature::of(self)?;
        let (cells, loops) = phases::nests(self, &signature, reciprocals)?;
        let nests = loops.into_iter().zip(cells.bodies);
        let nests = Vec::from_iter(nests.map(|(loops, body)| Nest { loops, body }));
        for nest in &nests {
            axis_results::check(self, nest, &signature.arrays)?;
            if !self.skip_independence_check {
                stages::check(nest, &signature.arrays)?;
            }
        }
        let kernel = Kernel {
            name: self.name.clone(),
            arrays: signature.arrays,
            scalars: cells.scalars,
            nests,
        };
        Ok((kernel, cells.reciprocals))
    }
}
