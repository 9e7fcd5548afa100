//! A program with the arguments of its next step, and the rule that it follows.

use kernroof_codegen::{Rule, Shell, Sweep};
use kernroof_ir::{Program, Rotation};

use crate::{Arguments, Error, Executable, Target};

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

    pub fn program(self) -> Program<'a> {
        Program {
            rotation: self.rotation,
            ..self.executable.program()
        }
    }

    /// Calls `then` with the job's rule, if it is one, and its shell, if it has borders.
    pub fn with_rule<T>(
        self,
        then: impl FnOnce(&Rule, Option<Shell>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let Some(mut occasion) = self
            .executable
            .occasions(self.arguments)
            .next()
            .filter(|_| !self.program().counts())
        else {
            return Ok(None);
        };
        let clamped;
        if occasion.nest.body.is_indirect() {
            // One survey serves many steps only if they leave its indices alone.
            let steering = occasion.nest.body.steering_arrays();
            let turns =
                (self.rotation.cycles().iter().flatten()).any(|array| steering.contains(array));
            let Some(nest) = self.executable.clamped(occasion.nest).filter(|_| !turns) else {
                return Ok(None);
            };
            clamped = nest;
            occasion.nest = &clamped;
        }
        let ruled = |sweep: &Sweep, shell: Option<Shell>| {
            let rule = Rule::new(sweep, self.program());
            rule.map(|it| then(&it, shell)).transpose()
        };
        let borders = self.program().borders;
        if borders.is_empty() {
            return occasion.with_sweep(Target::Cpu, |sweep| ruled(sweep, None));
        }
        occasion.with_shell(borders, Target::Cpu, |shell, _| {
            // A rule reads nothing that it writes, so its dependences need no borders, and no ghost cells.
            let placement = shell.sweep.placement();
            let Ok(dependences) = placement.dependences() else {
                return Ok(None);
            };
            let sweep = Sweep::new(placement, &dependences);
            match sweep.order() == shell.sweep.order() {
                true => ruled(&sweep, Some(shell)),
                false => Ok(None),
            }
        })
    }
}
