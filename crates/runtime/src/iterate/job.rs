//! A kernel with the arguments of its next step, and the rule that it follows.

use kernroof_codegen::{Rule, Shell, Sweep};
use kernroof_ir::{Border, Stepping};

use crate::{Arguments, Error, Executable, Target};

#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub executable: &'a Executable,
    pub arguments: &'a Arguments,
    pub stepping: &'a Stepping,
}

impl Job<'_> {
    /// Calls `then` with the job's rule, if it is one, and its shell, if it has borders.
    pub fn with_rule<T>(
        self,
        then: impl FnOnce(&Rule, Option<Shell>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let Some(occasion) = self
            .executable
            .occasions(self.arguments)
            .next()
            .filter(|it| !it.nest.body.is_indirect() && !self.counts())
        else {
            return Ok(None);
        };
        let ruled = |sweep: &Sweep, shell: Option<Shell>| {
            let rule = Rule::new(sweep, self.stepping);
            rule.map(|it| then(&it, shell)).transpose()
        };
        let borders = &self.stepping.borders;
        if borders.iter().all(|&it| it == Border::Fixed) {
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
