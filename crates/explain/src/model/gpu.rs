//! Predictions for a kernel on a GPU, under the schedule that kernroof gives it.

use std::collections::BTreeMap;

use kernroof_ir::outline::Outline;
use kernroof_model::gpu::{self, Device, Prediction, Resource, Traffic};
use kernroof_runtime::inspect;
use kernroof_timing::Cache;
use kernroof_units::text::printable;
use kernroof_units::{Seconds, with_prefix};
use serde_json::json;

use super::inspection::Inspection;
use super::{Error, Link, Machine, Options, Report};
use crate::analysis::prediction::launch;
use crate::{Arguments, Executable, Kernel, Target};

const LINE_BYTES: f64 = 128.0;

/// What a C source adds to its kernel.
pub(super) struct Origin {
    pub constants: BTreeMap<String, i64>,
    /// The passes of a time loop around the nests.
    pub calls: u64,
    /// What was chosen or left out of it.
    pub notes: Vec<String>,
}

/// One nest's launch.
struct Launched {
    schedule: String,
    is_compiled: bool,
    cells: f64,
    flops: f64,
    prediction: Prediction,
}

pub(super) fn report(
    (kernel, arguments): (&Kernel, &Arguments),
    (outline, origin): (&Outline, &Origin),
    machine: &Machine,
    options: &Options,
) -> Result<Report, Error> {
    let described = machine.gpus.first().ok_or(Error::NoSuchDevice("GPU"))?;
    let device = Device::of(described).map_err(|it| Error::Model(it.to_string()))?;
    let cache = if options.cold {
        Cache::Cold
    } else {
        Cache::Warm
    };
    let executable = Executable::new(kernel.clone(), Default::default());
    let launches = inspect::sweeps(&executable, arguments, Target::Gpu, |nest, sweep| {
        let schedule = inspect::gpu_schedule(&executable, arguments, (nest, sweep));
        let (launch, placement) = (launch(sweep, schedule, &device, cache), sweep.placement());
        let counts = placement.nest().body.operation_counts();
        Launched {
            schedule: launch.schedule.to_string(),
            is_compiled: launch.registers.is_some(),
            cells: placement.cells() as f64,
            flops: (counts.float32_flops + counts.float64_flops) as f64,
            prediction: gpu::predict(sweep, launch, &device),
        }
    });
    let launches = launches.map_err(|it| Error::Arguments(it.to_string()))?;
    let longest = launches
        .iter()
        .max_by(|a, b| a.prediction.time.0.total_cmp(&b.prediction.time.0));
    let limiter = longest
        .ok_or_else(|| Error::Arguments("the loops have no iteration".into()))?
        .prediction
        .limiter();

    let total =
        |of: &dyn Fn(&Launched) -> f64| launches.iter().map(of).sum::<f64>() * origin.calls as f64;
    let (time, cells) = (
        Seconds(total(&|it| it.prediction.time.0)),
        total(&|it| it.cells),
    );
    let flops = total(&|it| it.flops * it.cells) / cells;
    let per_line = LINE_BYTES
        / kernel
            .arrays
            .iter()
            .map(|it| it.element.size())
            .max()
            .unwrap_or(8) as f64;
    let link = |name: &str, resource, traffic: fn(&Prediction) -> Traffic| Link {
        name: name.into(),
        loaded_lines: total(&|it| traffic(&it.prediction).loaded.0) / LINE_BYTES * per_line / cells,
        stored_lines: total(&|it| traffic(&it.prediction).stored.0) / LINE_BYTES * per_line / cells,
        cycles: Some(
            device
                .cycles(Seconds(total(&|it| it.prediction.busy_time(resource).0)))
                .0
                * per_line
                / cells,
        ),
    };
    let links = vec![
        link("L1-L2", Resource::L2, |it| it.l2),
        link("L2-MEM", Resource::Memory, |it| it.memory),
    ];

    let mut warnings = origin.notes.clone();
    if launches.iter().any(|it| !it.is_compiled) {
        warnings.push("registers are estimated, since NVRTC is missing: install kernroof's extra cu12 or cu13".to_owned());
    }
    if !options.models.is_empty() || options.predictor.is_some() || options.cores() != 1 {
        warnings.push(
            "a GPU has one model, so the choice of models, predictor and cores is ignored"
                .to_owned(),
        );
    }
    let rate = with_prefix(cells / time.0, " iterations/s").replace("  ", " ");
    let sizes = Vec::from_iter(
        origin
            .constants
            .iter()
            .map(|it| format!("{}={}", it.0, it.1)),
    );
    let sizes = sizes.join(" ") + if sizes.is_empty() { "" } else { " · " };
    let mut text = format!(
        "{} · {} · {sizes}{cache} cache · modelled\n",
        printable(&outline.name),
        printable(&device.name)
    );
    launches.iter().for_each(|it| text += &it.table());
    text += &format!("\n  time      {time}, {rate}; limited by {limiter}");

    let inspection = Inspection::of(outline);
    let launches = launches
        .iter()
        .map(|it| json!({ "schedule": it.schedule, "prediction": it.prediction }));
    let json = json!({
        "name": outline.name,
        "device": device.name,
        "constants": origin.constants,
        "iterations": cells,
        "iterations_per_line": per_line,
        "flops_per_iteration": flops,
        "arrays": inspection.arrays,
        "loops": inspection.loops,
        "reads": inspection.reads,
        "writes": inspection.writes,
        "operations": inspection.operations,
        "links": links,
        "launches": Vec::from_iter(launches),
        "machine": kernroof_machine::Machine { details: None, ..described.clone() },
        "time_s": time,
        "limiter": limiter,
        "advice": [],
        "warnings": warnings,
    });
    let figures = [
        ("time", time.to_string()),
        ("rate", rate),
        ("limiter", limiter.to_string()),
    ];
    let sizes = origin.constants.iter();
    let sizes = sizes.map(|(name, size)| (name.as_str(), size.to_string()));
    Ok(Report {
        time: Some(time),
        row: (sizes.chain(figures).map(|it| (it.0.to_owned(), it.1))).collect(),
        links,
        warnings,
        text,
        json,
    })
}

impl Launched {
    fn table(&self) -> String {
        let it = &self.prediction;
        let both =
            |traffic: Traffic| format!("{} read, {} written", traffic.loaded, traffic.stored);
        let line = |&(resource, busy): &(Resource, Seconds)| {
            let what = match resource {
                Resource::Memory => both(it.memory),
                Resource::L2 => both(it.l2),
                Resource::L1 => format!("{} in passes of a line", it.l1),
                Resource::Instructions => format!(
                    "{} issued by warps",
                    with_prefix(it.instructions, "").trim_end()
                ),
                Resource::Latency => format!(
                    "{:.0}% occupancy, with {} registers",
                    100.0 * it.occupancy,
                    it.registers
                ),
                Resource::Launch => "the kernel and its blocks".into(),
            };
            format!("  {resource:<14}{busy:>8}   {what}\n")
        };
        format!(
            "\n  {}\n{}",
            self.schedule,
            String::from_iter(it.busy.iter().map(line))
        )
    }
}
