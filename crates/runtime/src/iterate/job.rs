//! A program with the arguments of its next step, and the rule that it follows.

use kernroof_codegen::{Rule, Shell, Sweep};
use kernroof_ir::{Program, Rotation};

use crate::{Arguments, Error, Executable, Target, indirect};

#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub executable: &'a Executable,
    pub arguments: &'a Arguments,
    pub rotation: &'a Rotation,
}

impl<'a> Job<'a> {
    pub fn new(
        executable: &'a Executable,
        arguments: &'a Arguments,
        rotation: &'a Rotation,
    ) -> Self {
        Self {
            executable,
            arguments,
            rotation,
        }
    }

    pub fn program(self) -> Program {
        let call = self.executable.program().clone();
        call.with_rotation(self.rotation.clone())
    }

    /// Calls `then` with the job's rule, if it is one, and its shell, if it has borders.
    pub fn with_rule<T>(
        self,
        then: impl FnOnce(&Rule, Option<Shell>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let program = &self.program();
        let first = self.executable.stage_calls(self.arguments).next();
        let Some(mut call) = first.filter(|_| !program.counts()) else {
            return Ok(None);
        };
        let clamped;
        if call.nest.body.is_indirect() {
            // One survey serves many steps only if they leave its indices alone.
            let steering = call.nest.body.steering_arrays();
            let turns =
                (self.rotation.cycles().iter().flatten()).any(|array| steering.contains(array));
            let Some(nest) =
                indirect::clamped(call.nest, self.executable.options).filter(|_| !turns)
            else {
                return Ok(None);
            };
            clamped = nest;
            call.nest = &clamped;
        }
        let ruled = |sweep: &Sweep, shell: Option<Shell>| {
            let rule = Rule::new(sweep, program);
            rule.map(|rule| then(&rule, shell)).transpose()
        };
        if call.borders.is_empty() {
            return call.with_sweep(Target::Cpu, |sweep| ruled(sweep, None));
        }
        call.with_shell(Target::Cpu, |shell, _| {
            // A rule reads nothing that it writes, so its dependences need no borders, and no ghost cells.
            let placement = shell.sweep.placement();
            let Ok(dependences) = placement.dependences() else {
                return Ok(None);
            };
            let sweep = Sweep::new(placement, &dependences);
            if sweep.order() != shell.sweep.order() {
                return Ok(None);
            }
            ruled(&sweep, Some(shell))
        })
    }
}
