//! The loops as they are written: their time, their roof and what the model expects.

use kernroof_cfront::Compiled;
use kernroof_ir::outline::{Node, Outline};
use kernroof_ir::{Constant, Placement};
use kernroof_machine::{Layout, Machine, Topology};
use kernroof_model::cpu::{self, Caveat, Hierarchy, Prediction, Predictor, Reordering};
use kernroof_probe::{Reuse, probe_cpu};
use kernroof_timing::Cache;
use kernroof_units::{Bytes, Flops, Seconds};

use super::super::roof::bounds;
use super::super::work::Work;
use super::super::{Limiter, choose};
use super::{Reason, Request};
use crate::as_written::{self, InCoreOptions, Run, RunOptions, in_core};

/// Several calls are made.
const LONGEST_CALL: Seconds = Seconds(60.0);

/// The measured loops.
pub struct Written {
    pub(super) name: String,
    pub(super) device: String,
    pub(super) arrays: String,
    pub(super) cores: usize,
    pub(super) cache: Cache,
    pub(super) run: Run,
    pub(super) prediction: Prediction,
    pub(super) flops: Flops,
    pub(super) roof: Roof,
    /// A modelled roof does without them.
    pub(super) ceilings: Option<Machine>,
    pub(super) source: String,
    /// What was chosen, left out or changed.
    pub(super) notes: Vec<String>,
    pub(super) warnings: Vec<String>,
}

pub(super) struct Roof {
    pub time: Seconds,
    /// `memory`, a cache such as `L2`, or `compute`.
    pub limiter: String,
    pub bytes: Bytes,
    /// Whether the bytes are the least that any schedule moves, and not the model's traffic.
    pub is_counted: bool,
}

impl Written {
    /// Predicts first, so that loops which would run for hours are refused.
    pub fn of(request: &Request, compiled: Option<&Compiled>) -> Result<Self, Reason> {
        let Request {
            loops,
            build,
            options,
            machine,
            interrupted,
        } = *request;
        let (outline, text, machine) = (loops.outline(), loops.as_written().text, machine.cpu()?);
        let reorderings = as_written::reorderings(&text, outline, build, machine)?;
        let outline = &Reordering::applied(&reorderings, outline);
        let cache = options.cache.unwrap_or(Cache::Warm);
        let usable = Layout::detect(&Topology::detect())
            .cpus
            .len()
            .min(kernroof_runtime::threads::available());
        let cores = if as_written::is_parallel(&text) {
            usable
        } else {
            1
        };
        let core = in_core(&text, outline, build, machine, &InCoreOptions::default())?;
        let settings = cpu::Options {
            cores,
            cold: cache == Cache::Cold,
            advice: true,
            ..cpu::Options::default()
        };
        let predict = |predictor| {
            let settings = cpu::Options {
                predictor,
                ..settings
            };
            cpu::predict(outline, machine, &core, &settings, &mut || interrupted())
        };
        let mut prediction = predict(Predictor::LayersAndMargins)?;
        if prediction
            .traffic
            .caveats
            .iter()
            .any(Caveat::needs_simulator)
        {
            prediction = predict(Predictor::Simulator)?;
        }
        if prediction.traffic.passes() == 0.0 {
            return Err("with these sizes the loops make no pass: give larger ones".into());
        }
        if prediction.time > LONGEST_CALL {
            let time = prediction.time;
            return Err(format!("one run of these loops would take about {time}: give smaller sizes or fewer time steps, or use kernroof model").into());
        }
        let mut timing = RunOptions {
            cores,
            ..RunOptions::default()
        };
        timing.timing.cache = Some(cache);
        let run = as_written::run(loops, build, &timing, &mut || interrupted())?;

        let device = Topology::detect().name;
        let traffic = &prediction.traffic;
        let flops = traffic
            .loops
            .iter()
            .map(|it| it.passes * (it.float32_flops + it.float64_flops));
        // The counted roof takes a sweep for each time step.
        let merges = |node: &Node| matches!(node, Node::Loop(repeat) if repeat.together > 1);
        let compiled = compiled.filter(|it| it.calls == 1 || !outline.body.iter().any(merges));
        let (roof, ceilings) = match (compiled, ceilings(request, &device, cores)) {
            (Some(compiled), ceilings) => {
                let ceilings = ceilings?;
                (counted_roof(compiled, &ceilings, cache)?, Some(ceilings))
            }
            (None, ceilings) => (modelled_roof(&prediction, machine, cores)?, ceilings.ok()),
        };
        let mut warnings = [&build.notes[..], &run.warnings].concat();
        let caveats = traffic
            .caveats
            .iter()
            .filter(|caveat| !matches!(caveat, Caveat::Disagreement { .. }));
        warnings.extend(caveats.map(ToString::to_string));
        warnings.extend(run.measurement.warnings.iter().map(ToString::to_string));
        warnings.extend(request.machine.warning_if_elsewhere());
        if roof.time / run.measurement.median > 1.0 + super::super::CEILING_ERROR {
            warnings.push("the loops beat their roof: the compiler may have left work out, or the ceilings are too low".into());
        }
        Ok(Self {
            name: outline.name.clone(),
            arrays: describe_arrays(outline),
            flops: Flops(flops.sum()),
            device,
            cores,
            cache,
            run,
            prediction,
            roof,
            ceilings,
            source: text,
            notes: loops
                .notes()
                .iter()
                .cloned()
                .chain(reorderings.iter().map(ToString::to_string))
                .collect(),
            warnings,
        })
    }

    /// Of one call.
    pub fn time(&self) -> Seconds {
        self.run.measurement.median
    }

    /// What was chosen, left out or changed.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// It follows the others.
    pub fn add_note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// What casts doubt on the figures.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

fn ceilings(request: &Request, device: &str, cores: usize) -> Result<Machine, Reason> {
    Ok(match &request.options.machines {
        Some(all) => choose(all, device, Some(cores))?.0,
        None => probe_cpu(cores, Reuse::Any)?,
    })
}

/// The same roof as kernroof's versions have, for the cores that the loops use.
fn counted_roof(compiled: &Compiled, ceilings: &Machine, cache: Cache) -> Result<Roof, Reason> {
    let Compiled {
        kernel,
        layouts,
        calls,
        ..
    } = compiled;
    let scalars = Vec::from_iter(
        kernel
            .scalars
            .iter()
            .map(|it| Constant::from_integer(it.ty, 0)),
    );
    let sweeps = kernel
        .nests
        .iter()
        .map(|nest| Placement::new(kernel, nest, layouts, &scalars));
    let work = Work::of(&sweeps.collect::<Result<Vec<_>, _>>()?);
    let roof = bounds(ceilings, &work, cache)
        .into_iter()
        .find(|it| it.limiter != Limiter::Overhead);
    let roof = roof.ok_or("the machine has no ceilings")?;
    Ok(Roof {
        time: roof.time * *calls as f64,
        limiter: roof.limiter.to_string(),
        bytes: work.bytes() * *calls as f64,
        is_counted: true,
    })
}

/// The Roofline model's, for the traffic that the loops cause as they are.
fn modelled_roof(
    prediction: &Prediction,
    machine: &Hierarchy,
    cores: usize,
) -> Result<Roof, Reason> {
    let mut roofs = Vec::<cpu::Roof>::new();
    for it in &prediction.traffic.loops {
        for (level, pass) in cpu::roofline(it, None, machine, cores)?
            .into_iter()
            .enumerate()
        {
            let (time, bytes) = (pass.time * it.passes, pass.bytes * it.passes);
            match roofs.get_mut(level) {
                Some(sum) => (sum.time, sum.bytes) = (sum.time + time, sum.bytes + bytes),
                None => roofs.push(cpu::Roof {
                    time,
                    bytes,
                    ..pass
                }),
            }
        }
    }
    // What moves between L1 and the registers is no bound, as a compiler can keep values in those.
    roofs.retain(|it| it.name != "L1");
    let slowest = roofs.iter().max_by(|a, b| a.time.0.total_cmp(&b.time.0));
    let slowest = slowest.ok_or("the machine has no ceilings")?;
    let outermost = roofs.iter().rfind(|it| it.bytes.0 > 0.0);
    Ok(Roof {
        time: slowest.time,
        limiter: match slowest.name.as_str() {
            "MEM" => Limiter::Memory.to_string(),
            _ if slowest.measured.is_none() => Limiter::Compute.to_string(),
            cache => cache.to_owned(),
        },
        bytes: slowest
            .measured
            .as_ref()
            .and(Some(slowest))
            .or(outermost)
            .map_or(Bytes(0.0), |it| it.bytes),
        is_counted: false,
    })
}

/// The types, and the shape of the largest array.
fn describe_arrays(outline: &Outline) -> String {
    let mut types = Vec::from_iter(outline.arrays.iter().map(|it| it.element.as_str()));
    types.sort_unstable();
    types.dedup();
    let largest = outline
        .arrays
        .iter()
        .max_by_key(|it| it.shape.iter().product::<i64>());
    let shape = largest.iter().flat_map(|it| &it.shape).map(i64::to_string);
    match largest {
        Some(_) => format!("{} {}", types.join("/"), Vec::from_iter(shape).join("×")),
        None => "no arrays".into(),
    }
}
