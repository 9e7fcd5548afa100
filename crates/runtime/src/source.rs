//! Shows a kernel's code, without a compiler or a GPU.

use kernroof_codegen::{Sweep, cpu as c, gpu as cuda, indirect};
use kernroof_ir::{Array, Constant, Extent, Kernel, Layout};

use crate::executable::{Occasion, Step};
use crate::{ArgumentError, Arguments, Error, Executable, Place, Target};

impl Executable {
    /// The code for `target`, for arrays like those of `arguments`, wherever they are. If there have
    /// been such calls, it is the code that the next one will run.
    pub fn source(&self, target: Target, arguments: &Arguments) -> Result<String, Error> {
        self.check_signature(arguments)?;
        arguments.check_layouts(self.kernel())?;
        let plan = self.known_plan(arguments);
        let sources = self
            .occasions(arguments)
            .enumerate()
            .map(|(nest, occasion)| {
                if occasion.nest.body.is_indirect() {
                    return indirect_source(occasion, target);
                }
                occasion.with_sweep(target, |sweep| {
                    let planned = plan.as_ref().map(|plan| &plan.steps[nest]);
                    Ok(match (target, planned) {
                        (Target::Cpu, Some(Step::Cpu(step))) => {
                            c::generate(sweep, step.schedule()).source
                        }
                        (Target::Gpu, Some(Step::Gpu(step))) => {
                            cuda::generate(sweep, step.schedule()).0.source
                        }
                        (Target::Cpu, _) => self.first_c(sweep, arguments),
                        (Target::Gpu, _) => {
                            let schedule = self.gpu_schedule(sweep, arguments);
                            cuda::generate(sweep, schedule).0.source
                        }
                    })
                })
            });
        sources.collect()
    }

    /// The code for `target` that serves small dense arrays of any shape.
    pub fn generic_source(&self, target: Target) -> Result<String, Error> {
        let arguments = typical_arguments(self.kernel());
        let source = |sweep: &Sweep| match target {
            Target::Cpu => Ok(self.first_c(sweep, &arguments)),
            Target::Gpu => Ok(cuda::generate(sweep, cuda::Schedule::Plain).0.source),
        };
        let generate = |occasion: Occasion| match occasion.nest.body.is_indirect() {
            true => indirect_source(occasion, target),
            false => occasion.with_sweep(target, source),
        };
        let sources = self.occasions(&arguments).map(|occasion| {
            match generate(occasion) {
                // The made-up arguments do not fit, but a sweep without cells fits any.
                Err(Error::Argument(ArgumentError::Bounds(_) | ArgumentError::Race(_))) => {
                    let mut nest = occasion.nest.clone();
                    nest.loops
                        .iter_mut()
                        .for_each(|it| it.stop = it.start.clone());
                    generate(Occasion {
                        nest: &nest,
                        ..occasion
                    })
                }
                source => source,
            }
        });
        sources.collect()
    }

    /// The C that a first call runs.
    fn first_c(&self, sweep: &Sweep, arguments: &Arguments) -> String {
        c::generate(sweep, self.cpu_variants(sweep, arguments)[0].code).source
    }
}

fn indirect_source(occasion: Occasion, target: Target) -> Result<String, Error> {
    occasion.with_indirect_sweep(target, |sweep, _| {
        Ok(match target {
            Target::Cpu => indirect::for_cpu(sweep).source,
            Target::Gpu => indirect::for_gpu(sweep).0.source,
        })
    })
}

/// Separate dense arrays, with the loops' axes in the loops' order.
fn typical_arguments(kernel: &Kernel) -> Arguments {
    let layout = |(at, array): (usize, &Array)| {
        let length = |mut extent, axis: usize| {
            if let Extent::Like(other) = extent {
                extent = kernel.arrays[other.0].shape[axis];
            }
            if let Extent::Fixed(length) = extent {
                length
            } else {
                48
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
            .map(|it| Constant::from_integer(it.ty, 1))
            .collect(),
        place: Place::Host,
    }
}
