//! A sweep whose reads wrap around its ends, stop there or turn back.
//!
//! The usual schedule runs the *inner* cells, whose reads reach no border. The rest is the *shell*,
//! which runs with mapped subscripts: in one more launch, or one more loop nest. The shell is the
//! whole sweep if that would change the order of cells that need one, or if a second launch would cost more than it saves.
//! On a GPU that includes short rows, whose tiles choose among their loads at the borders.

mod host;

use kernroof_codegen::gpu::Schedule;
use kernroof_codegen::{Shell, Sweep};
use kernroof_ir::{Affine, Border, Kernel, LoopId, Nest};

use self::host::HostShell;
use crate::backends::Backends;
use crate::stage::StageCall;
use crate::sweep::{Description, PlannedSweep};
use crate::{ArgumentError, Error, Gpu, Place, gpu};

/// The borders of the axes in the order of the loops. Empty if all are fixed.
pub(crate) fn by_loop(kernel: &Kernel, borders: &[Border]) -> Result<Vec<Border>, ArgumentError> {
    let axes = kernel.nests.first().map_or(0, |nest| nest.loops.len());
    if borders.len() != 1 && borders.len() != axes {
        let found = borders.len();
        return Err(ArgumentError::BorderCount { axes, found });
    }
    if borders.iter().all(|&border| border == Border::Fixed) {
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
        (loops.iter().zip(borders)).for_each(|(along, &border)| by_loop[along.0] = border);
    }
    kernel.fix_borders_at_regions(nest, &mut by_loop)?;
    if by_loop.iter().all(|&border| border == Border::Fixed) {
        by_loop.clear();
    }
    Ok(by_loop)
}

/// The loop along each spatial axis, going by the first access that all of them move.
pub(crate) fn loops_by_axis(nest: &Nest) -> Option<Vec<LoopId>> {
    let stores = nest.body.stores().map(|(store, _)| store);
    stores.chain(nest.body.loads()).find_map(|access| {
        let counters = access.subscripts.iter().flat_map(Affine::counters);
        let loops = Vec::from_iter(counters.map(|(along, _)| along));
        let has_all = (0..nest.loops.len()).all(|along| loops.contains(&LoopId(along)));
        (has_all && loops.len() == nest.loops.len()).then_some(loops)
    })
}

/// One nest under borders, planned.
pub(crate) struct BorderedSweep {
    pub inner: PlannedSweep,
    /// The nest with only the inner cells.
    pub inner_nest: Nest,
    shell: ShellCode,
}

/// The shell, compiled.
enum ShellCode {
    Nothing,
    Cpu(HostShell),
    Gpu(gpu::Launch),
}

/// One launch for all cells, if tiles suit them.
fn tiles_across(backends: Backends, shell: Shell, gpu: Gpu) -> Result<Option<gpu::Launch>, Error> {
    let compile = |sweep: &Sweep, schedule| {
        let _context = gpu.context.enter()?;
        let launch = || backends.gpu.compile(sweep, schedule, gpu.device);
        backends.gpu.takes_layout().then(launch).transpose()
    };
    Schedule::across_borders(shell, compile).unwrap_or(Ok(None))
}

impl BorderedSweep {
    pub fn new(backends: Backends, call: StageCall) -> Result<Self, Error> {
        let place = call.arguments.place;
        call.with_shell(place.target(), |shell, margins| {
            let (sweep, mut margins) = (shell.sweep, margins.to_vec());
            let crosses = margins.iter().any(|margin| *margin != [0; 2]);
            let is_small = place != Place::Host && kernroof_schedule::GpuSweep { sweep }.is_small();
            let keeps_columns = |depth: usize| margins[sweep.order()[depth].0] == [0; 2];
            let can_split =
                sweep.is_independent() || sweep.column_depth().is_some_and(keeps_columns);
            let tiles = match place {
                Place::Gpu(gpu) if crosses && !is_small => tiles_across(backends, shell, gpu)?,
                _ => None,
            };
            if crosses && (is_small || !can_split || tiles.is_some()) {
                let outermost = sweep.order()[0];
                margins[outermost.0] = [sweep.counts()[0]; 2];
            }
            let mut inner_nest = call.nest.clone();
            for (along, [below, above]) in inner_nest.loops.iter_mut().zip(&margins) {
                along.start = along.start.with_constant(along.start.constant() + below);
                along.stop = along.stop.with_constant(along.stop.constant() - above);
            }
            let inner_call = call.with_nest(&inner_nest);
            let inner = PlannedSweep::new(backends, inner_call)?;
            let blocks = shell.blocks(&margins);
            let shell = match (place, tiles) {
                _ if blocks.is_empty() => ShellCode::Nothing,
                (_, Some(tiles)) => ShellCode::Gpu(tiles),
                (Place::Host, _) => {
                    ShellCode::Cpu(HostShell::new(backends, shell, &margins, inner_call)?)
                }
                (Place::Gpu(gpu), _) => {
                    let _context = gpu.context.enter()?;
                    ShellCode::Gpu(backends.gpu.compile_shell(shell, &blocks, gpu.device)?)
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
    /// As for [`crate::Executable::run_plan`].
    pub unsafe fn run(&self, backends: Backends, call: StageCall) -> Result<(), Error> {
        let inner = call.with_nest(&self.inner_nest);
        // SAFETY: the caller's promise.
        unsafe {
            if let ShellCode::Cpu(shell) = &self.shell {
                return shell.run(backends, &self.inner, inner);
            }
            self.inner.run(backends, inner)?;
            if let (ShellCode::Gpu(launch), Place::Gpu(gpu)) = (&self.shell, call.arguments.place) {
                let _context = gpu.context.enter()?;
                launch.run(call.arguments, gpu)?;
            }
        }
        Ok(())
    }

    pub fn describe(&self) -> Description {
        let Description { threads, schedule } = self.inner.describe();
        let schedule = match (&self.inner, &self.shell) {
            (_, ShellCode::Nothing) => schedule,
            (PlannedSweep::Nothing, ShellCode::Gpu(tiles)) if tiles.schedule != Schedule::Plain => {
                format!("{}, across the borders", tiles.schedule)
            }
            (PlannedSweep::Nothing, _) => "cell by cell, across the borders".to_owned(),
            _ => format!("{schedule}; then the cells near a border"),
        };
        let threads = threads.max(self.threads());
        Description { threads, schedule }
    }

    /// The threads that run the shell.
    pub fn threads(&self) -> usize {
        match &self.shell {
            ShellCode::Cpu(shell) => shell.threads,
            _ => 1,
        }
    }
}
