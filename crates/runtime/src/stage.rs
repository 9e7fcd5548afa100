//! One stage of one call, and the checks from which its sweep follows when code is needed.

use kernroof_codegen::{Shell, Sweep};
use kernroof_ir::{Border, Bordered, Dependences, Kernel, Nest, Placement};

use crate::{ArgumentError, Arguments, Error, Target};

/// A stage's nest with the arguments of a call.
#[derive(Clone, Copy)]
pub(crate) struct StageCall<'a> {
    pub kernel: &'a Kernel,
    pub nest: &'a Nest,
    /// By loop; none if all are fixed.
    pub borders: &'a [Border],
    pub arguments: &'a Arguments,
}

impl<'a> StageCall<'a> {
    /// Another nest on the same arguments, which reads ghost cells wherever it leaves its range.
    pub fn with_nest(self, nest: &'a Nest) -> Self {
        Self {
            nest,
            borders: &[],
            ..self
        }
    }

    /// Checks bounds and dependences as if the borders were fixed, and calls `then` with the sweep. For
    /// a reduction along axes that is the sweep of its terms, which costs as much, and is not to be run.
    pub fn with_sweep<T>(
        self,
        target: Target,
        then: impl FnOnce(&Sweep) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.nest.body.is_indirect() {
            let consequence = "its traffic can only be counted in a call, and not predicted";
            return Err(ArgumentError::Indirect(consequence).into());
        }
        if self.nest.body.reduces_along_axes() {
            return self.with_nest(&self.nest.terms()).with_sweep(target, then);
        }
        let (placement, dependences) = self.checked(target)?;
        then(&Sweep::new(&placement, &dependences))
    }

    /// Checks bounds and dependences under the borders. Calls `then` with the sweep and, by loop, the
    /// cells at each end that read across a border.
    pub fn with_shell<T>(
        self,
        target: Target,
        then: impl FnOnce(Shell, &[[i64; 2]]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (bordered, borders) = (self.bordered()?, self.borders);
        let placement = bordered.placement().map_err(ArgumentError::from)?;
        let dependences = bordered
            .dependences(&placement)
            .map_err(ArgumentError::from)?;
        self.check_target(&dependences, target)?;
        let sweep = &Sweep::new(&placement.with_nest(self.nest), &dependences);
        then(Shell { sweep, borders }, bordered.margins())
    }

    /// Calls `then` with the CPU's sweep of the cells that reach no border and, if there are borders,
    /// with what [`Self::with_shell`] gives. `None` if the two would walk their loops differently, or
    /// if it reduces along axes.
    pub fn with_inner_sweep<T>(
        self,
        then: impl FnOnce(&Sweep, Option<(Shell, &[[i64; 2]])>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        if self.nest.body.reduces_along_axes() {
            return Ok(None);
        } else if self.borders.is_empty() {
            return self.with_sweep(Target::Cpu, |sweep| then(sweep, None).map(Some));
        }
        self.with_shell(Target::Cpu, |shell, margins| {
            // Independent cells stay so without the borders, and need no ghost cells for that.
            let placement = shell.sweep.placement();
            let Ok(dependences) = placement.dependences() else {
                return Ok(None);
            };
            let sweep = Sweep::new(placement, &dependences);
            if sweep.order() != shell.sweep.order() {
                return Ok(None);
            }
            then(&sweep, Some((shell, margins))).map(Some)
        })
    }

    /// Checks the bounds and dependences of the affine accesses.
    pub fn checked(self, target: Target) -> Result<(Placement<'a>, Dependences), ArgumentError> {
        let (layouts, scalars) = (&self.arguments.layouts, &self.arguments.scalars);
        let placement = Placement::new(self.kernel, self.nest, layouts, scalars)?;
        let dependences = placement.dependences()?;
        self.check_target(&dependences, target)?;
        Ok((placement, dependences))
    }

    /// Checks the bounds of a reduction along axes, and that its results share no memory.
    pub fn checked_along_axes(self) -> Result<Placement<'a>, ArgumentError> {
        let (layouts, scalars) = (&self.arguments.layouts, &self.arguments.scalars);
        let placement = Placement::new(self.kernel, self.nest, layouts, scalars)?;
        self.check_length(self.arguments.place.target())?;
        placement.check_axis_results()?;
        Ok(placement)
    }

    /// The nest without the offsets that the borders map. It touches the same elements.
    pub fn centred(self) -> Result<Nest, ArgumentError> {
        Ok(self.bordered()?.centred().clone())
    }

    fn bordered(self) -> Result<Bordered<'a>, ArgumentError> {
        let (layouts, scalars) = (&self.arguments.layouts, &self.arguments.scalars);
        Ok(Bordered::new(
            self.kernel,
            self.nest,
            layouts,
            scalars,
            self.borders,
        )?)
    }

    fn check_target(self, dependences: &Dependences, target: Target) -> Result<(), ArgumentError> {
        self.check_length(target)?;
        let needs_one_thread = target == Target::Gpu && dependences.column.is_none();
        let Some(array) = dependences.ordered_by.filter(|_| needs_one_thread) else {
            return Ok(());
        };
        let field = self.kernel.arrays[array.0].name.clone();
        Err(ArgumentError::OrderDependent { field })
    }

    /// Only a CPU's sweeps can run from a table. All other code is one function, on which a compiler's
    /// time grows with the square of its length.
    fn check_length(self, target: Target) -> Result<(), ArgumentError> {
        /// The worst take about a minute.
        const MOST_WEIGHT: usize = 32_768;
        let place = match target {
            Target::Gpu => "for a GPU",
            Target::Cpu if self.nest.body.is_indirect() => "with subscripts that depend on data",
            Target::Cpu if self.nest.body.reduces_along_axes() => "as a reduction along axes",
            Target::Cpu => return Ok(()),
        };
        let (weight, limit) = (self.nest.body.weight(), MOST_WEIGHT);
        if weight > limit {
            return Err(ArgumentError::TooLong {
                weight,
                limit,
                place,
            });
        }
        Ok(())
    }
}
