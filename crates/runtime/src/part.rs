//! A kernel as one stage of a longer step.
//!
//! It keeps its own plans, code and tunings. So it runs exactly as a call of it does.

use std::collections::HashMap;
use std::sync::Arc;

use kernroof_ir::stencil::Reciprocals;
use kernroof_ir::{ArrayId, Program, ScalarId};

use crate::{Arguments, Executable};

/// A kernel to link with others.
#[derive(Clone)]
pub struct Part {
    /// With its borders.
    pub executable: Arc<Executable>,
    /// When that may run, if not always, and the kernel that runs otherwise.
    pub true_quotients: Option<(Reciprocals, Arc<Executable>)>,
    /// The program's names for those of its parameters that do not keep their own.
    pub names: HashMap<String, String>,
}

/// A part, with the places of its arguments among the program's.
pub(crate) struct LinkedPart {
    pub part: Part,
    pub arrays: Vec<ArrayId>,
    pub scalars: Vec<ScalarId>,
}

impl Part {
    /// Its stages, under the program's names.
    pub(crate) fn renamed(&self) -> Program {
        let mut program = self.executable.program().clone();
        let kernel = Arc::make_mut(&mut program.kernel);
        let arrays = kernel.arrays.iter_mut().map(|array| &mut array.name);
        for name in arrays.chain(kernel.scalars.iter_mut().map(|scalar| &mut scalar.name)) {
            if let Some(new) = self.names.get(name) {
                name.clone_from(new);
            }
        }
        program
    }

    /// The kernel that a call with these arguments of its own runs.
    pub fn executable_for(&self, own: &Arguments) -> &Arc<Executable> {
        match &self.true_quotients {
            Some((test, exact)) if !test.suit(&own.layouts, &own.scalars) => exact,
            _ => &self.executable,
        }
    }
}

impl LinkedPart {
    /// Whether it divides by a scalar that changes from step to step of the `program`.
    pub fn has_changing_divisor(&self, program: &Program) -> bool {
        let tests = self.part.true_quotients.iter();
        (tests.flat_map(|(test, _)| test.scalars())).any(|own| program.varies(self.scalars[own.0]))
    }

    /// The kernel that it runs in a step with these arguments, and its own of them.
    pub fn call(&self, all: &Arguments) -> (&Executable, Arguments) {
        let own = self.arguments(all);
        (self.part.executable_for(&own), own)
    }

    /// Its own, of the program's.
    pub fn arguments(&self, all: &Arguments) -> Arguments {
        all.select(&self.arrays, &self.scalars)
    }
}
