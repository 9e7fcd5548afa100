//! Predictions for a kernel on a GPU, under the schedule that kernroof gives it.

use kernroof_ir::Kernel;
use kernroof_ir::outline::Outline;
use kernroof_model::gpu::{self, Device, Resource, Traffic};
use kernroof_results::prediction::{self as result, Launch, Link, OnGpu, Prediction};
use kernroof_runtime::{Arguments, Executable, Target, inspect};
use kernroof_timing::Cache;
use kernroof_units::Seconds;

use super::error::Error;
use super::machine::Machine;
use super::nests;
use super::options::Options;
use crate::analysis::prediction::launch;

const LINE_BYTES: f64 = 128.0;

/// One nest's launch.
struct Launched {
    schedule: String,
    is_compiled: bool,
    cells: f64,
    flops: f64,
    prediction: gpu::Prediction,
}

/// `calls` are the passes of a time loop around the nests.
pub(super) fn predict(
    kernel: &Kernel,
    arguments: &Arguments,
    outline: &Outline,
    calls: u64,
    machine: &Machine,
    options: &Options,
) -> Result<Prediction, Error> {
    let described = machine.gpus.first().ok_or(Error::NoSuchDevice("GPU"))?;
    let device = Device::of(described).map_err(|why| Error::Model(why.to_string()))?;
    let launches = launches(kernel, arguments, &device, options)?;
    let all = launches.iter().map(|launched| &launched.prediction);
    let longest = all.max_by(|a, b| a.time.0.total_cmp(&b.time.0));
    let longest = longest.ok_or_else(|| Error::Arguments("the loops have no iteration".into()))?;

    let total = |of: &dyn Fn(&Launched) -> f64| launches.iter().map(of).sum::<f64>() * calls as f64;
    let cells = total(&|nest| nest.cells);
    let widest = kernel.arrays.iter().map(|array| array.element.size()).max();
    let per_line = LINE_BYTES / widest.unwrap_or(8) as f64;
    let link = |name: &str, resource, traffic: fn(&gpu::Prediction) -> Traffic| {
        let busy = Seconds(total(&|nest| nest.prediction.busy_time(resource).0));
        let lines = |bytes: f64| bytes / LINE_BYTES * per_line / cells;
        Link {
            name: name.into(),
            loaded_lines: lines(total(&|nest| traffic(&nest.prediction).loaded.0)),
            stored_lines: lines(total(&|nest| traffic(&nest.prediction).stored.0)),
            cycles: Some(device.cycles(busy).0 * per_line / cells),
            ..Link::default()
        }
    };
    Ok(Prediction {
        name: outline.name.clone(),
        device: device.name.clone(),
        cold: options.cold,
        time_s: Some(Seconds(total(&|nest| nest.prediction.time.0))),
        limiter: Some(longest.limiter().to_string()),
        warnings: warnings(&launches, options),
        iterations: cells,
        iterations_per_line: per_line,
        flops_per_iteration: total(&|nest| nest.flops * nest.cells) / cells,
        nests: nests::describe(outline),
        links: vec![
            link("L1-L2", Resource::L2, |of| of.l2),
            link("L2-MEM", Resource::Memory, |of| of.memory),
        ],
        launches: launches.iter().map(Launched::result).collect(),
        machine: Some(kernroof_machine::Machine {
            details: None,
            ..described.clone()
        }),
        ..Prediction::default()
    })
}

fn launches(
    kernel: &Kernel,
    arguments: &Arguments,
    device: &Device,
    options: &Options,
) -> Result<Vec<Launched>, Error> {
    let cache = if options.cold {
        Cache::Cold
    } else {
        Cache::Warm
    };
    let executable = Executable::new(kernel.clone(), Default::default());
    let launches = inspect::sweeps(&executable, arguments, Target::Gpu, |nest, sweep| {
        let schedule = inspect::gpu_schedule(&executable, arguments, (nest, sweep));
        let (launch, placement) = (launch(sweep, schedule, device, cache), sweep.placement());
        let counts = placement.nest().body.operation_counts();
        Launched {
            schedule: launch.schedule.to_string(),
            is_compiled: launch.registers.is_some(),
            cells: placement.cells() as f64,
            flops: (counts.float32_flops + counts.float64_flops) as f64,
            prediction: gpu::predict(sweep, launch, device),
        }
    });
    launches.map_err(|why| Error::Arguments(why.to_string()))
}

fn warnings(launches: &[Launched], options: &Options) -> Vec<String> {
    let is_estimated = launches.iter().any(|nest| !nest.is_compiled);
    let has_choices =
        !options.models.is_empty() || options.predictor.is_some() || options.cores() != 1;
    let warnings = [
        is_estimated.then_some("registers are estimated, since NVRTC is missing: install kernroof's extra cu12 or cu13"),
        has_choices.then_some("a GPU has one model, so the choice of models, predictor and cores is ignored"),
    ];
    warnings.into_iter().flatten().map(String::from).collect()
}

impl Launched {
    fn result(&self) -> Launch {
        let traffic = |Traffic { loaded, stored }| result::Traffic {
            loaded_bytes: loaded,
            stored_bytes: stored,
        };
        let (predicted, schedule) = (&self.prediction, self.schedule.clone());
        let busy = (predicted.busy.iter()).map(|(resource, time)| (resource.to_string(), *time));
        let prediction = OnGpu {
            time_s: predicted.time,
            busy_s: busy.collect(),
            memory: traffic(predicted.memory),
            l2: traffic(predicted.l2),
            l1_bytes: predicted.l1,
            instructions: predicted.instructions,
            registers: predicted.registers,
            occupancy: predicted.occupancy,
        };
        Launch {
            schedule,
            prediction,
        }
    }
}
