//! Predictions for a stencil kernel.

use kernroof_codegen::Sweep;
use kernroof_ir::outline::Outline;
use kernroof_ir::{Constant, Extent, Kernel, Layout, Nest, Placement};
use kernroof_machine::Topology;
use kernroof_model::cpu::Hierarchy;
use kernroof_model::in_core::analytic;
use kernroof_results::prediction::{Model, Prediction};
use kernroof_runtime::{ArgumentError, Arguments, Executable, Place, Target, inspect};

use super::error::Error;
use super::machine::Machine;
use super::options::Options;
use super::study::Study;
use super::{as_run, gpu};

/// Predicts one call, on `target` or else where the arrays are. A machine with only a GPU stands for
/// that too. No array is read. On this computer's CPU the call has the runtime's blocks, stores and
/// threads. On another CPU those are not known, and it is a plain sweep.
pub fn of_kernel(
    executable: &Executable,
    arguments: &Arguments,
    target: Option<Target>,
    machine: &Machine,
    options: &Options,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Prediction, Error> {
    if options.wants(&[Model::Benchmark]) {
        return Err(Error::NeedsSource("the Benchmark model"));
    }
    let kernel = executable.kernel();
    let (layouts, scalars) = (&arguments.layouts, &arguments.scalars);
    let has_rank = |(array, layout): (&kernroof_ir::Array, &Layout)| {
        [layout.shape.len(), layout.strides.len()] == [array.shape.len(); 2]
    };
    if (layouts.len(), scalars.len()) != (kernel.arrays.len(), kernel.scalars.len())
        || !kernel.arrays.iter().zip(layouts).all(has_rank)
    {
        let axes = kernel
            .arrays
            .iter()
            .map(|array| format!("{:?} with {} axes", array.name, array.shape.len()));
        let axes = Vec::from_iter(axes).join(", ");
        return Err(Error::Arguments(format!("the kernel takes {axes}")));
    }
    let refuse = |error: &dyn ToString| Error::Arguments(error.to_string());
    let modelled = |nest: &Nest| {
        if nest.body.reduces_along_axes() {
            nest.terms()
        } else {
            nest.clone()
        }
    };
    let (nests, mut placed) = (
        Vec::from_iter(kernel.nests.iter().map(modelled)),
        Vec::new(),
    );
    for nest in &nests {
        if nest.body.is_indirect() {
            let consequence = "its traffic can only be counted in a call, and not predicted";
            return Err(refuse(&ArgumentError::Indirect(consequence)));
        }
        let placement =
            Placement::new(kernel, nest, layouts, scalars).map_err(|error| refuse(&error))?;
        let dependences = placement.dependences().map_err(|error| refuse(&error))?;
        placed.push((placement, dependences));
    }
    let sweeps = Vec::from_iter(
        placed
            .iter()
            .map(|(placement, dependences)| Sweep::new(placement, dependences)),
    );
    let plain = sweeps
        .iter()
        .map(|sweep| sweep.placement().outline(sweep.order()));
    let outline = joined(kernel, plain);
    let is_gpu = match target {
        Some(target) => target == Target::Gpu,
        None => matches!(arguments.place, Place::Gpu(_)) || !machine.has_cpu(),
    };
    if is_gpu {
        return gpu::predict(kernel, arguments, &outline, 1, machine, options);
    }
    let machine = machine.cpu()?;
    if machine.overlap.is_some()
        && machine.name == Topology::detect().name
        && let Some(prediction) = as_it_runs(executable, arguments, machine, options, interrupted)?
    {
        return Ok(prediction);
    }
    let in_core = (options.needs_compiler()).then(|| analytic(&outline, &machine.instructions));
    Study::new(&outline, machine, options, interrupted)?.predict(in_core.as_deref(), interrupted)
}

/// `None` if the call could not run, as without a compiler.
fn as_it_runs(
    executable: &Executable,
    arguments: &Arguments,
    machine: &Hierarchy,
    options: &Options,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Option<Prediction>, Error> {
    let nests = inspect::sweeps(executable, arguments, Target::Cpu, |nest, sweep| {
        let run = inspect::cpu_run(executable, arguments, (nest, sweep));
        let core = as_run::in_core(sweep, &run, machine).ok()?;
        Some((as_run::outline(sweep, &run), core, run))
    });
    let Some(nests) = nests.ok().and_then(Option::<Vec<_>>::from_iter) else {
        return Ok(None);
    };
    let mut options = options.clone();
    let threads = nests
        .iter()
        .map(|(_, _, run)| run.threads)
        .max()
        .unwrap_or(1);
    options.cores = (options.cores).or(Some(threads.min(machine.cores.clone()?)));
    let streams = nests.iter().any(|(_, _, run)| run.streams);
    options.streaming_stores |= streams;
    let machine = &as_run::machine(machine, streams);
    let outline = joined(
        executable.kernel(),
        nests.iter().map(|(outline, _, _)| outline.clone()),
    );
    options.is_as_run = true;
    let in_core = Vec::from_iter(nests.into_iter().flat_map(|(_, core, _)| core));
    let in_core = options.needs_compiler().then_some(&in_core[..]);
    let study = Study::new(&outline, machine, &options, interrupted)?;
    study.predict(in_core, interrupted).map(Some)
}

/// The nests one after the other.
fn joined(kernel: &Kernel, nests: impl Iterator<Item = Outline>) -> Outline {
    let mut whole = Outline {
        name: kernel.name.clone(),
        arrays: Vec::new(),
        body: Vec::new(),
    };
    for nest in nests {
        whole.arrays = nest.arrays;
        whole.body.extend(nest.body);
    }
    whole
}

/// Arguments that exist only for a prediction: dense arrays whose free axes have `shape`. `orders`
/// gives each array's axes from the slowest to the fastest.
pub fn arguments_of_shape(
    kernel: &Kernel,
    shape: &[i64],
    orders: &[Vec<usize>],
    scalars: Vec<Constant>,
) -> Result<Arguments, Error> {
    let (mut layouts, mut free) = (Vec::new(), 4096_u64);
    for (at, array) in kernel.arrays.iter().enumerate() {
        let axes = array
            .shape
            .iter()
            .filter(|extent| !matches!(extent, Extent::Fixed(_)))
            .count();
        let refuse = || Error::Shape {
            field: array.name.clone(),
            shape: shape.into(),
            axes,
        };
        let length = |(axis, extent): (usize, &Extent)| match *extent {
            Extent::Fixed(length) => Some(length),
            Extent::Part(_, span) => span.cells(*shape.get(axis)?),
            Extent::Scaled(scaled) => Some(scaled.length(*shape.get(scaled.axis)?)),
            _ => shape
                .get(axis)
                .copied()
                .filter(|&length| length > 0 && axes == shape.len()),
        };
        let lengths: Option<Vec<_>> = array.shape.iter().enumerate().map(length).collect();
        let (lengths, size) = (lengths.ok_or_else(refuse)?, array.element.size());
        if lengths.iter().map(|&length| length as f64).product::<f64>() > 2_f64.powi(50) {
            return Err(Error::Arguments(format!(
                "the shape {shape:?} has more than 2^50 cells"
            )));
        }
        // Axes that the order leaves out, which are components, run fastest.
        let mut order = orders.get(at).cloned().unwrap_or_default();
        order.extend(0..lengths.len());
        let is_first =
            |&(at, axis): &(usize, &usize)| *axis < lengths.len() && !order[..at].contains(axis);
        let order = Vec::from_iter(
            order
                .iter()
                .enumerate()
                .filter(is_first)
                .map(|(_, axis)| *axis),
        );
        let mut layout = Layout::dense(free, &lengths, size, &order);
        if let Some(strides) = &array.strides {
            layout.strides = strides.iter().map(|stride| stride * size as i64).collect();
        }
        free = layout.addresses(size).end.next_multiple_of(256);
        layouts.push(layout);
    }
    Ok(Arguments {
        layouts,
        scalars,
        place: Place::Host,
    })
}
