//! The loops as kernroof compiles them, on the CPU and on the first GPU.

use std::ops::ControlFlow;

use kernroof_cfront::Compiled;
use kernroof_cuda::{Device, DeviceBuffer, Stream};
use kernroof_host::System;
use kernroof_ir::{ArrayId, Constant, Kernel, Layout, LoopId, Placement, Program, Rotation};
use kernroof_results::finding::Finding;
use kernroof_runtime::{Arguments, Executable, Gpu, Place};
use kernroof_timing::Cache;

use super::agreement::{Tolerance, compare_with};
use super::kept::{faster, in_place_of_kernel};
use super::reductions::reduce;
use super::request::Request;
use super::rescale::whole_run;
use super::written::Written;
use crate::analysis::driver::analyze;
use crate::analysis::error::Error;
use crate::as_written::{self, Data, RunOptions};
use crate::c_advice::Reason;

/// One device's outcome.
pub struct Version {
    /// `CPU` or `GPU`.
    pub place: &'static str,
    /// Or why there is none.
    pub outcome: Result<Finding, String>,
}

/// Each is made when it is asked for. The GPU's is there only if there is a GPU.
pub fn versions<'a>(
    request: &'a Request,
    compiled: &'a Compiled,
    written: &'a Written,
) -> impl Iterator<Item = Version> + 'a {
    let has_gpu = || Device::count().is_ok_and(|count| count > 0);
    let places = ["CPU", "GPU"]
        .into_iter()
        .filter(move |&place| place == "CPU" || has_gpu());
    let (mut compiled, text) = (compiled.clone(), request.loops.as_written().text);
    let is_reduced = |name: &str| {
        let clauses = text.split(" reduction(").skip(1);
        let mut names = clauses.filter_map(|clause| clause.split([':', ')']).nth(1));
        request.build.may_reorder() || names.any(|own| own == name)
    };
    let tolerance = if reduce(&mut compiled, is_reduced) {
        Tolerance::of_sums(written.finding.flops.unwrap_or_default().0)
    } else {
        Tolerance::USUAL
    };
    places.map(move |place| {
        let timed = |place| time(request, &compiled, written, place, tolerance);
        let outcome = Order::of(&compiled).and_then(|order| match (place, order.through) {
            ("GPU", Some(through)) => Err(depend(through).into()),
            ("GPU", None) => first_gpu().and_then(timed),
            (_, Some(through)) if order.share > 0.5 => {
                let why = depend(through) + ", and a kernel would take them one by one";
                Ok(in_place_of_kernel(&compiled, written, &why, None))
            }
            _ => timed(Place::Host).map(|kernel| faster(kernel, &compiled, written)),
        });
        Version {
            place,
            outcome: outcome.map_err(|reason| reason.to_string()),
        }
    })
}

/// The cells of a kernel that have to run one after the other.
struct Order<'a> {
    /// The first array that makes them.
    through: Option<&'a str>,
    share: f64,
}

impl<'a> Order<'a> {
    fn of(
        Compiled {
            kernel, layouts, ..
        }: &'a Compiled,
    ) -> Result<Self, Reason> {
        let zeros = kernel
            .scalars
            .iter()
            .map(|scalar| Constant::from_integer(scalar.ty, 0));
        let (scalars, mut through) = (Vec::from_iter(zeros), None);
        let (mut ordered, mut all) = (0.0, 0.0);
        for nest in &kernel.nests {
            let placement = Placement::new(kernel, nest, layouts, &scalars)?;
            all += placement.cells() as f64;
            let found = placement.dependences()?;
            let is_one_column =
                |along: LoopId| placement.ranges()[along.0].count as u64 == placement.cells();
            if let Some(ArrayId(array)) = found.ordered_by
                && found.column.is_none_or(is_one_column)
            {
                ordered += placement.cells() as f64;
                through = through.or(Some(kernel.arrays[array].name.as_str()));
            }
        }
        let share = ordered / all;
        Ok(Self { through, share })
    }
}

fn depend(through: &str) -> String {
    format!("the iterations depend on each other through {through}")
}

fn first_gpu() -> Result<Place, Reason> {
    let device = Device::get(0)?;
    let (context, stream) = (device.primary_context()?, Stream::DEFAULT);
    Ok(Place::Gpu(Gpu {
        device,
        context,
        stream,
    }))
}

fn time(
    request: &Request,
    compiled: &Compiled,
    written: &Written,
    place: Place,
    tolerance: Tolerance,
) -> Result<Finding, Reason> {
    let bytes: usize = sizes(compiled).sum();
    if System::this()
        .free_memory()
        .is_some_and(|free| bytes as f64 * 2.2 > free as f64)
    {
        return Err(
            "checking and timing it takes two more copies of the arrays, and memory is too small"
                .into(),
        );
    }
    let mut options = request.options.clone();
    // A run of steps is timed in warm caches only.
    let rule = as_one_rule(compiled).filter(|_| options.cache != Some(Cache::Cold));
    options.iterate = (rule.as_ref()).map(|(program, steps)| (program.rotation.clone(), *steps));
    let (program, steps) = rule.unwrap_or_else(|| (compiled.program(), compiled.calls));
    let executable = Executable::new(Kernel::clone(&program.kernel), Default::default());
    let mut memory = Memory::new(request, compiled, written, place)?;
    // SAFETY: `memory` owns the arrays, and nothing else runs on them.
    let mut finding = unsafe {
        analyze(
            &executable,
            &memory.arguments,
            &options,
            request.interrupted,
        )
    }?;
    // Fused steps may leave scratch in the array that the next one writes, so the last runs alone.
    let fused = options.iterate.map_or(0, |_| steps - 1);
    memory.run(&executable, &program.rotation, [fused, steps], request)?;
    let agreement = match memory.compare(compiled, &written.data, tolerance) {
        // Rounding can grow without bound, or flip a branch. Without fused operations there is none.
        Err(_) => {
            let mut once = RunOptions::default();
            (once.timing.samples, once.values) = (Some(1), Some(written.data.values()));
            let strict =
                as_written::run(request.loops, &request.build.strict(), &once, &mut || {
                    (request.interrupted)()
                })?;
            memory.compare(compiled, &strict.data, tolerance)
        }
        close => close,
    };
    finding.name = format!("{} by kernroof", request.loops.outline().name);
    if matches!(place, Place::Gpu(_)) {
        finding.method += "; copies to and from the GPU are not timed";
    }
    Ok(whole_run(
        finding,
        steps,
        compiled.calls,
        &written.finding,
        agreement,
    ))
}

/// The time loop as steps of one sweep, if it only repeats that on arrays that take turns.
fn as_one_rule(compiled: &Compiled) -> Option<(Program, u64)> {
    let (folded, repeats) = compiled.program().folded();
    let is_rule = folded.stages.len() == 1 && !folded.rotation.is_empty() && compiled.calls > 1;
    is_rule.then(|| (folded, compiled.calls.saturating_mul(repeats)))
}

/// The bytes of each array.
fn sizes(compiled: &Compiled) -> impl Iterator<Item = usize> {
    let arrays = compiled.layouts.iter().zip(&compiled.kernel.arrays);
    arrays.map(|(layout, array)| layout.span(array.element.size()).end as usize)
}

/// A kernel's arrays, with the values that the loops as written began with.
struct Memory {
    data: Data,
    /// The arrays of one element.
    cells: Vec<u64>,
    /// The same arrays on the host, whatever the place.
    host: Vec<(u64, usize)>,
    _buffers: Vec<DeviceBuffer>,
    arguments: Arguments,
}

impl Memory {
    fn new(
        request: &Request,
        compiled: &Compiled,
        written: &Written,
        place: Place,
    ) -> Result<Self, Reason> {
        let (kernel, unit) = (&compiled.kernel, request.loops.as_written());
        let data = Data::new(request.loops, written.data.values(), 1)?;
        let value = |name: &str, ty, fixed: &Option<Constant>| {
            let stated =
                || Some(data.scalar(unit.scalars.iter().position(|scalar| scalar.name == name)?));
            fixed
                .or_else(stated)
                .map_or(Constant::from_integer(ty, 0), |value| value.convert(ty))
        };
        let scalars = kernel
            .scalars
            .iter()
            .zip(&compiled.scalars)
            .map(|(scalar, fixed)| value(&scalar.name, scalar.ty, fixed));
        let cells = kernel.arrays[unit.arrays.len()..]
            .iter()
            .zip(&compiled.cells);
        let mut cells = Vec::from_iter(
            cells.map(|(array, fixed)| value(&array.name, array.element, fixed).bits()),
        );
        let addresses = (0..unit.arrays.len()).map(|array| data.address(array));
        let addresses = addresses.chain(
            cells
                .iter_mut()
                .map(|cell| std::ptr::from_mut(cell).expose_provenance() as u64),
        );
        let host = Vec::from_iter(addresses.zip(sizes(compiled)));
        let (mut layouts, mut buffers) = (Vec::new(), Vec::new());
        for (layout, &(mut address, bytes)) in compiled.layouts.iter().zip(&host) {
            if let Place::Gpu(gpu) = place {
                let (_context, buffer) = (gpu.context.enter()?, DeviceBuffer::allocate(bytes)?);
                // SAFETY: the host's array and the buffer both have so many bytes.
                unsafe {
                    kernroof_cuda::upload(
                        buffer.address(),
                        std::slice::from_raw_parts(address as *const u8, bytes),
                    )
                }?;
                address = buffer.address();
                buffers.push(buffer);
            }
            layouts.push(Layout {
                address,
                ..layout.clone()
            });
        }
        let arguments = Arguments {
            layouts,
            scalars: scalars.collect(),
            place,
        };
        Ok(Self {
            data,
            cells,
            host,
            _buffers: buffers,
            arguments,
        })
    }

    /// Makes all `steps`, the first `fused` of them as `iterate` does, and leaves the results on the host.
    fn run(
        &mut self,
        executable: &Executable,
        rotation: &Rotation,
        [fused, steps]: [u64; 2],
        request: &Request,
    ) -> Result<(), Reason> {
        let mut arguments = self.arguments.clone();
        let mut taken = 0;
        if fused > 0 {
            let progress = |_| {
                if (request.interrupted)() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            };
            // SAFETY: `self` owns the arrays.
            taken = unsafe { executable.iterate(&arguments, rotation, fused, progress) }?;
            rotation.rotate(&mut arguments.layouts, taken);
        }
        for _ in taken..steps {
            if (request.interrupted)() {
                return Err(Error::Interrupted.into());
            }
            // SAFETY: `self` owns the arrays, and those that trade places have the same shape.
            unsafe { executable.run(&arguments) }?;
            rotation.rotate(&mut arguments.layouts, 1);
        }
        if let Place::Gpu(gpu) = arguments.place {
            let _context = gpu.context.enter()?;
            gpu.stream.synchronize()?;
            for (layout, &(address, bytes)) in self.arguments.layouts.iter().zip(&self.host) {
                // SAFETY: both have so many bytes, and `self` is borrowed exclusively.
                unsafe {
                    kernroof_cuda::download(
                        std::slice::from_raw_parts_mut(address as *mut u8, bytes),
                        layout.address,
                    )
                }?;
            }
        }
        Ok(())
    }

    fn compare(
        &self,
        compiled: &Compiled,
        expected: &Data,
        tolerance: Tolerance,
    ) -> Result<f64, String> {
        let cells = &compiled.kernel.arrays[expected.unit().arrays.len()..];
        let names = cells.iter().map(|array| array.name.as_str());
        compare_with(
            &self.data,
            names.zip(self.cells.iter().copied()),
            expected,
            tolerance,
        )
    }
}
