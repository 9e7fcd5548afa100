//! A sweep whose reads wrap around its ends, or stop there.
//!
//! The usual schedule runs the *inner* cells, whose reads reach no border. The rest is the *shell*,
//! which runs with mapped subscripts: in one more launch, or one more loop nest. The shell is the
//! whole sweep if cells must run in order, or if a second launch would cost more than it saves.

mod host;

use std::sync::Arc;

use kernroof_codegen::{Shell, Sweep};
use kernroof_ir::{Border, Bordered, Dependences, Kernel, LoopId, Nest, Race, Variable};

use self::host::HostShell;
use crate::executable::{Occasion, Step};
use crate::{ArgumentError, Arguments, Error, Executable, Place, Target, gpu};

impl Executable {
    /// The same kernel with other borders: one for all spatial axes of its arrays, or one for each.
    /// Reads beyond the cells that it updates then wrap around or stop at the last of those, in every
    /// array. Ghost cells on such axes are neither read nor written, and need not exist.
    pub fn with_borders(&self, borders: &[Border]) -> Result<Arc<Self>, ArgumentError> {
        self.bordered.get_or_make(borders.into(), || {
            let mut it = Self::new(self.kernel().clone(), self.options);
            it.borders = by_loop(self.kernel(), borders)?;
            Ok(Arc::new(it))
        })
    }

    /// The border of each spatial axis; none if all are fixed.
    pub fn borders(&self) -> Vec<Border> {
        let loops = self.kernel().nests.first().and_then(loops_by_axis);
        let border = |it: &LoopId| self.borders.get(it.0).copied();
        loops.iter().flatten().filter_map(border).collect()
    }
}

/// Empty if all are fixed.
fn by_loop(kernel: &Kernel, borders: &[Border]) -> Result<Vec<Border>, ArgumentError> {
    let axes = kernel.nests.first().map_or(0, |it| it.loops.len());
    if borders.len() != 1 && borders.len() != axes {
        let found = borders.len();
        return Err(ArgumentError::BorderCount { axes, found });
    }
    if borders.iter().all(|&it| it == Border::Fixed) {
        return Ok(Vec::new());
    }
    let [nest] = &kernel.nests[..] else {
        return Err(ArgumentError::NoGrid);
    };
    if nest.body.is_indirect() {
        return Err(ArgumentError::Indirect(
            "borders cannot apply to it; leave them out",
        ));
    }
    let mut by_loop = vec![borders[0]; axes];
    if borders.len() > 1 {
        let loops = loops_by_axis(nest).ok_or(ArgumentError::NoGrid)?;
        (loops.iter().zip(borders)).for_each(|(it, &border)| by_loop[it.0] = border);
    }
    Ok(by_loop)
}

/// The loop along each spatial axis, going by the first access that all of them move.
pub(crate) fn loops_by_axis(nest: &Nest) -> Option<Vec<LoopId>> {
    let stores = nest.body.stores().map(|it| it.0);
    stores.chain(nest.body.loads()).find_map(|access| {
        let terms = access.subscripts.iter().flat_map(|it| it.terms());
        let loops = Vec::from_iter(terms.filter_map(|term| match term.0 {
            Variable::Counter(it) => Some(it),
            _ => None,
        }));
        let has_all = (0..nest.loops.len()).all(|it| loops.contains(&LoopId(it)));
        (has_all && loops.len() == nest.loops.len()).then_some(loops)
    })
}

impl Occasion<'_> {
    /// The nest without the offsets that `borders` map. It touches the same elements.
    pub fn centred(self, borders: &[Border]) -> Result<Nest, ArgumentError> {
        let Arguments {
            layouts, scalars, ..
        } = self.arguments;
        Ok(
            Bordered::new(self.kernel, self.nest, layouts, scalars, borders)?
                .centred()
                .clone(),
        )
    }

    /// Checks bounds and dependences under `borders`, which are by loop. Calls `then` with the sweep
    /// and, by loop, the cells at each end that read across a border.
    pub fn with_shell<T>(
        self,
        borders: &[Border],
        target: Target,
        then: impl FnOnce(Shell, &[[i64; 2]]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Arguments {
            layouts, scalars, ..
        } = self.arguments;
        let bordered = Bordered::new(self.kernel, self.nest, layouts, scalars, borders)
            .map_err(ArgumentError::from)?;
        let placement = bordered.placement().map_err(ArgumentError::from)?;
        let race = |race: Race| ArgumentError::from(race);
        let ordered_by = bordered.ordered_by(&placement).map_err(race)?;
        if let (Some(array), Target::Gpu) = (ordered_by, target) {
            let field = self.kernel.arrays[array.0].name.clone();
            return Err(ArgumentError::OrderDependent { field }.into());
        }
        let dependences = Dependences {
            ordered_by,
            reordered: None,
        };
        let sweep = &Sweep::new(&placement.with_nest(self.nest), &dependences);
        then(Shell { sweep, borders }, bordered.margins())
    }
}

/// One nest under borders, planned.
pub(crate) struct Split {
    pub inner: Step,
    /// The nest with only the inner cells.
    pub inner_nest: Nest,
    pub shell: Rim,
}

/// The shell, compiled.
pub(crate) enum Rim {
    Nothing,
    Cpu(HostShell),
    Gpu(gpu::Launch),
}

impl Split {
    pub fn new(executable: &Executable, occasion: Occasion) -> Result<Self, Error> {
        let place = occasion.arguments.place;
        occasion.with_shell(&executable.borders, place.target(), |shell, margins| {
            let (sweep, mut margins) = (shell.sweep, margins.to_vec());
            let crosses = margins.iter().any(|it| *it != [0; 2]);
            let is_small = place != Place::Host && kernroof_schedule::GpuSweep { sweep }.is_small();
            if crosses && (is_small || !sweep.is_independent()) {
                let outermost = sweep.order()[0];
                margins[outermost.0] = [sweep.counts()[0]; 2];
            }
            let mut inner_nest = occasion.nest.clone();
            for (it, [below, above]) in inner_nest.loops.iter_mut().zip(&margins) {
                it.start = it.start.with_constant(it.start.constant() + below);
                it.stop = it.stop.with_constant(it.stop.constant() - above);
            }
            let inner_occasion = Occasion {
                nest: &inner_nest,
                ..occasion
            };
            let inner = executable.step(inner_occasion)?;
            let blocks = shell.blocks(&margins);
            let shell = match place {
                _ if blocks.is_empty() => Rim::Nothing,
                Place::Host => {
                    Rim::Cpu(HostShell::new(executable, shell, &margins, inner_occasion)?)
                }
                Place::Gpu(gpu) => {
                    let _context = gpu.context.enter()?;
                    Rim::Gpu(executable.gpu.compile_shell(shell, &blocks, gpu.device)?)
                }
            };
            Ok(Self {
                inner,
                inner_nest,
                shell,
            })
        })
    }

    /// # Safety
    /// As for [`Executable::run_plan`].
    pub unsafe fn run(&self, executable: &Executable, occasion: Occasion) -> Result<(), Error> {
        let inner = Occasion {
            nest: &self.inner_nest,
            ..occasion
        };
        // SAFETY: the caller's promise.
        unsafe {
            if let Rim::Cpu(shell) = &self.shell {
                return shell.run(executable, &self.inner, inner);
            }
            self.inner.run(executable, inner)?;
            if let (Rim::Gpu(launch), Place::Gpu(gpu)) = (&self.shell, occasion.arguments.place) {
                let _context = gpu.context.enter()?;
                launch.run(occasion.arguments, gpu)?;
            }
        }
        Ok(())
    }

    /// The threads that run the shell.
    pub fn threads(&self) -> usize {
        match &self.shell {
            Rim::Cpu(it) => it.threads,
            _ => 1,
        }
    }
}
