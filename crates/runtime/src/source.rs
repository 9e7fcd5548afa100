//! Shows a kernel's code, without a compiler or a GPU.

use kernroof_codegen::{Sweep, cpu as c, gpu as cuda, indirect};
use kernroof_ir::{Array, Constant, Extent, Kernel, Layout};

use crate::stage::StageCall;
use crate::sweep::PlannedSweep;
use crate::{ArgumentError, Arguments, Error, Executable, Place, Target, along_axes};

impl Executable {
    /// The code for `target`, for arrays like those of `arguments`, wherever they are. If there have
    /// been such calls, it is the code that the next one will run.
    pub fn source(&self, target: Target, arguments: &Arguments) -> Result<String, Error> {
        self.check_signature(arguments)?;
        arguments.check_layouts(self.kernel())?;
        if let Some((executable, own)) = self.single.as_ref().map(|own| own.typical(arguments)) {
            return executable.source(target, &own);
        }
        let plan = self.known_plan(arguments);
        let sources = self.stage_calls(arguments).enumerate().map(|(at, call)| {
            let planned = plan.as_ref().filter(|_| call.borders.is_empty());
            let planned = planned.map(|plan| plan.stages[at].inner());
            let usual_on_gpu = |sweep: &Sweep| self.backends().gpu_schedule(sweep, arguments);
            let source = |call| self.source_of(call, target, planned, usual_on_gpu);
            match (source(call), &plan) {
                // Under borders, an array needs no ghost cells.
                (Err(Error::Argument(ArgumentError::Bounds(_))), Some(plan)) => {
                    source(plan.stages[at].inner_call(call))
                }
                (outcome, _) => outcome,
            }
        });
        sources.collect()
    }

    /// The code for `target` that serves small dense arrays of any shape.
    pub fn generic_source(&self, target: Target) -> Result<String, Error> {
        let arguments = typical_arguments(self.kernel());
        let source =
            |call: StageCall| self.source_of(call, target, None, |_| cuda::Schedule::Plain);
        let sources = self.stage_calls(&arguments).map(|call| match source(call) {
            // The made-up arguments do not fit, but a sweep without cells fits any.
            Err(Error::Argument(ArgumentError::Bounds(_) | ArgumentError::Race(_))) => {
                let mut empty = call.nest.clone();
                for along in &mut empty.loops {
                    along.stop = along.start.clone();
                }
                source(call.with_nest(&empty))
            }
            outcome => outcome,
        });
        sources.collect()
    }

    /// The code of the schedule that is `planned` for `target`, or else of the usual one.
    fn source_of(
        &self,
        call: StageCall,
        target: Target,
        planned: Option<&PlannedSweep>,
        usual_on_gpu: impl Fn(&Sweep) -> cuda::Schedule,
    ) -> Result<String, Error> {
        if call.nest.body.is_indirect() {
            return indirect_source(call, target);
        } else if call.nest.body.reduces_along_axes() {
            return Ok(along_axes::source(call, target)?);
        }
        call.with_sweep(target, |sweep| {
            let code = match (target, planned) {
                (Target::Cpu, Some(PlannedSweep::Cpu(own))) => c::generate(sweep, own.schedule()),
                (Target::Cpu, _) => c::generate(
                    sweep,
                    self.backends().cpu_variants(sweep, call.arguments)[0].code,
                ),
                (Target::Gpu, Some(PlannedSweep::Gpu(own))) => {
                    cuda::generate(sweep, own.schedule()).0
                }
                (Target::Gpu, _) => cuda::generate(sweep, usual_on_gpu(sweep)).0,
            };
            Ok(code.source)
        })
    }
}

fn indirect_source(call: StageCall, target: Target) -> Result<String, Error> {
    call.with_indirect_sweep(target, |sweep, _| {
        Ok(match target {
            Target::Cpu => indirect::for_cpu(sweep).source,
            Target::Gpu => indirect::for_gpu(sweep).0.source,
        })
    })
}

/// Separate dense arrays, with the loops' axes in the loops' order.
fn typical_arguments(kernel: &Kernel) -> Arguments {
    let layout = |(at, array): (usize, &Array)| {
        let length = |extent, axis: usize| {
            let whole = |extent| match extent {
                Extent::Fixed(length) => length,
                _ => 48,
            };
            match extent {
                Extent::Like(other) => whole(kernel.arrays[other.0].shape[axis]),
                Extent::Part(other, span) => {
                    (span.cells(whole(kernel.arrays[other.0].shape[axis]))).unwrap_or(1)
                }
                Extent::Scaled(scaled) => {
                    let other = kernel.arrays[scaled.array.0].shape[scaled.axis];
                    scaled.length(whole(other)).max(0)
                }
                _ => whole(extent),
            }
        };
        let shape: Vec<_> = array
            .shape
            .iter()
            .zip(0..)
            .map(|(&extent, axis)| length(extent, axis))
            .collect();
        let mut accesses = kernel.nests.iter().flat_map(|nest| nest.body.accesses());
        let mut order: Vec<_> = (0..shape.len()).collect();
        if let Some(access) = accesses.find(|access| access.array.0 == at) {
            order.sort_by_key(|&axis| access.subscripts[axis].terms().first().map(|term| term.0));
        }
        let mut layout = Layout::dense((at as u64) << 44, &shape, array.element.size(), &order);
        if let Some(strides) = &array.strides {
            let size = array.element.size() as i64;
            layout.strides = strides
                .iter()
                .map(|stride| stride.saturating_mul(size))
                .collect();
        }
        layout
    };
    Arguments {
        layouts: kernel.arrays.iter().enumerate().map(layout).collect(),
        scalars: kernel
            .scalars
            .iter()
            .map(|scalar| Constant::from_integer(scalar.ty, 1))
            .collect(),
        place: Place::Host,
    }
}
