//! The loops as they are written: their time, their roof and what the model expects.

use kernroof_cfront::Compiled;
use kernroof_ir::outline::{Node, Outline};
use kernroof_ir::{Constant, Placement};
use kernroof_machine::{Layout, Machine, Topology};
use kernroof_model::cpu::{self, Caveat, Hierarchy, Prediction, Predictor, Reordering};
use kernroof_results::finding::{AsWritten, BytesAre, Finding, Part, Predicted, Subject, Warning};
use kernroof_results::roof::{Bound, Limiter};
use kernroof_timing::Cache;
use kernroof_units::text::joined;
use kernroof_units::{Bytes, Flops, Seconds};

use super::request::{Reason, Request};
use crate::as_written::{self, Data, InCoreOptions, Run, RunOptions, in_core};
use crate::ceilings;
use crate::roof::{CEILING_ERROR, bounds_of_work, longest_first, scaled};
use crate::work::Work;

/// Several calls are made.
const LONGEST_CALL: Seconds = Seconds(60.0);

/// The measured loops.
pub struct Written {
    /// Its figures are for one whole run of the loops. Its notes come before its other warnings.
    pub finding: Finding,
    /// As that run leaves it.
    pub(super) data: Data,
}

struct Roof {
    bounds: Vec<Bound>,
    bytes: Bytes,
    bytes_are: BytesAre,
    /// A modelled roof does without them.
    ceilings: Option<Machine>,
}

impl Written {
    /// Predicts first, so that loops which would run for hours are refused.
    pub fn of(request: &Request, compiled: Option<&Compiled>) -> Result<Self, Reason> {
        let Request { loops, build, .. } = *request;
        let (text, device) = (loops.as_written().text, Topology::detect().name);
        let reorderings =
            as_written::reorderings(&text, loops.outline(), build, request.machine.cpu()?)?;
        let outline = Reordering::applied(&reorderings, loops.outline());
        let (cores, cache) = (
            cores_for(&text),
            request.options.cache.unwrap_or(Cache::Warm),
        );
        let prediction = predict(request, &text, &outline, cores, cache)?;
        let run = time(request, cores, cache)?;
        // The counted roof takes a sweep for each time step.
        let merges = |node: &Node| matches!(node, Node::Loop(repeat) if repeat.together > 1);
        let compiled =
            compiled.filter(|compiled| compiled.calls == 1 || !outline.body.iter().any(merges));
        let ceilings = ceilings::of_cpu(request.options.machines.as_deref(), &device, cores);
        let roof = match compiled {
            Some(compiled) => counted_roof(compiled, ceilings?, cache)?,
            None => modelled_roof(&prediction, request.machine.cpu()?, cores, ceilings.ok())?,
        };
        let flops = (prediction.traffic.loops.iter())
            .map(|inner| inner.passes * (inner.float32_flops + inner.float64_flops));
        let finding = Finding {
            name: format!("{} as written", outline.name),
            device,
            bytes: Some(roof.bytes),
            flops: Some(Flops(flops.sum())),
            subject: Subject::AsWritten(AsWritten {
                bytes_are: roof.bytes_are,
                arrays: describe_arrays(&outline),
                ..AsWritten::default()
            }),
            prediction: Some(predicted(&prediction)),
            verdict: format!("Limited by {}.", prediction.limiter),
            advice: prediction.advice.iter().map(ToString::to_string).collect(),
            method: run.method.clone(),
            threads: Some(cores),
            machine: roof.ceilings,
            source: Some(text),
            ..Finding::timed(&run.measurement, 1.0)
        };
        let mut finding = finding.under(roof.bounds);
        let notes =
            (loops.notes().iter().cloned()).chain(reorderings.iter().map(ToString::to_string));
        let doubts = doubts(request, &run, &prediction, &finding).into_iter();
        finding
            .warnings
            .extend(notes.map(|note| Warning::new(Warning::NOTE, note)));
        finding
            .warnings
            .extend(doubts.map(|doubt| Warning::new("as_written", doubt)));
        let data = run.data;
        Ok(Self { finding, data })
    }
}

fn cores_for(text: &str) -> usize {
    if !as_written::is_parallel(text) {
        return 1;
    }
    let cpus = Layout::detect(&Topology::detect()).cpus;
    cpus.len().min(kernroof_runtime::threads::available())
}

fn predict(
    request: &Request,
    text: &str,
    outline: &Outline,
    cores: usize,
    cache: Cache,
) -> Result<Prediction, Reason> {
    let machine = request.machine.cpu()?;
    let core = in_core(
        text,
        outline,
        request.build,
        machine,
        &InCoreOptions::default(),
    )?;
    let predict = |predictor| {
        let settings = cpu::Options {
            cores,
            cold: cache == Cache::Cold,
            advice: true,
            predictor,
            ..cpu::Options::default()
        };
        cpu::predict(outline, machine, &core, &settings, &mut || {
            (request.interrupted)()
        })
    };
    let mut prediction = predict(Predictor::LayersAndMargins)?;
    let caveats = &prediction.traffic.caveats;
    if caveats.iter().any(Caveat::needs_simulator) {
        prediction = predict(Predictor::Simulator)?;
    }
    if prediction.traffic.passes() == 0.0 {
        return Err("with these sizes the loops make no pass: give larger ones".into());
    }
    if prediction.time > LONGEST_CALL {
        let time = prediction.time;
        return Err(format!("one run of these loops would take about {time}: give smaller sizes or fewer time steps, or use kernroof model").into());
    }
    Ok(prediction)
}

fn time(request: &Request, cores: usize, cache: Cache) -> Result<Run, as_written::Error> {
    let mut options = RunOptions {
        cores,
        ..RunOptions::default()
    };
    options.timing.cache = Some(cache);
    as_written::run(request.loops, request.build, &options, &mut || {
        (request.interrupted)()
    })
}

fn predicted(prediction: &Prediction) -> Predicted {
    let parts = prediction.parts.iter().cloned();
    let mut parts = Vec::from_iter(parts.map(|(name, time_s)| Part { name, time_s }));
    parts.sort_by(|a, b| b.time_s.0.total_cmp(&a.time_s.0));
    Predicted {
        time_s: prediction.time,
        parts,
        worst_time_s: prediction.worst_time,
        plain_step_s: None,
    }
}

fn doubts(request: &Request, run: &Run, prediction: &Prediction, finding: &Finding) -> Vec<String> {
    let mut doubts = [&request.build.notes[..], &run.warnings].concat();
    let caveats = prediction.traffic.caveats.iter();
    let caveats = caveats.filter(|caveat| !matches!(caveat, Caveat::Disagreement { .. }));
    doubts.extend(caveats.map(ToString::to_string));
    doubts.extend(run.measurement.warnings.iter().map(ToString::to_string));
    doubts.extend(request.machine.warning_if_elsewhere());
    if finding.fraction_of_roof > Some(1.0 + CEILING_ERROR) {
        doubts.push("the loops beat their roof: the compiler may have left work out, or the ceilings are too low".into());
    }
    doubts
}

/// The same roof as kernroof's versions have, for the cores that the loops use.
fn counted_roof(compiled: &Compiled, ceilings: Machine, cache: Cache) -> Result<Roof, Reason> {
    let (kernel, calls) = (&compiled.kernel, compiled.calls as f64);
    let scalars =
        Vec::from_iter((kernel.scalars.iter()).map(|scalar| Constant::from_integer(scalar.ty, 0)));
    let sweeps =
        (kernel.nests.iter()).map(|nest| Placement::new(kernel, nest, &compiled.layouts, &scalars));
    let work = Work::of(&sweeps.collect::<Result<Vec<_>, _>>()?);
    let mut bounds = bounds_of_work(&ceilings, &work, cache);
    bounds.retain(|bound| bound.limiter != Limiter::Overhead);
    Ok(Roof {
        bounds: bounds.iter().map(|&bound| scaled(bound, calls)).collect(),
        bytes: work.bytes() * calls,
        bytes_are: BytesAre::Counted,
        ceilings: Some(ceilings),
    })
}

/// The Roofline model's, for the traffic that the loops cause as they are.
fn modelled_roof(
    prediction: &Prediction,
    machine: &Hierarchy,
    cores: usize,
    ceilings: Option<Machine>,
) -> Result<Roof, Reason> {
    // The core, then each level from L1 outward.
    let mut sums = vec![(Seconds(0.0), Bytes(0.0)); machine.links.len() + 2];
    for inner in &prediction.traffic.loops {
        for ((time, bytes), pass) in sums
            .iter_mut()
            .zip(cpu::roofline(inner, None, machine, cores)?)
        {
            (*time, *bytes) = (
                *time + pass.time * inner.passes,
                *bytes + pass.bytes * inner.passes,
            );
        }
    }
    let bounds = sums
        .iter()
        .enumerate()
        .rev()
        .filter_map(|(level, &(time_s, bytes))| {
            let (limiter, bytes) = match level {
                0 => (Limiter::Compute, None),
                // What moves between L1 and the registers is no bound, as a compiler can keep values in those.
                1 => return None,
                _ if level + 1 == sums.len() => (Limiter::Memory, Some(bytes)),
                _ => (Limiter::Cache(level as u8), Some(bytes)),
            };
            Some(Bound {
                limiter,
                time_s,
                bytes,
            })
        });
    let bounds = Vec::from_iter(bounds);
    let outermost = (bounds.iter().filter_map(|bound| bound.bytes)).find(|bytes| bytes.0 > 0.0);
    let bounds = longest_first(bounds);
    Ok(Roof {
        bytes: bounds[0].bytes.or(outermost).unwrap_or_default(),
        bounds,
        bytes_are: BytesAre::Modelled,
        ceilings,
    })
}

/// The types, and the shape of the largest array.
fn describe_arrays(Outline { arrays, .. }: &Outline) -> String {
    let types = std::collections::BTreeSet::from_iter(arrays.iter().map(|array| &array.element));
    match (arrays.iter()).max_by_key(|array| array.shape.iter().product::<i64>()) {
        Some(largest) => format!(
            "{} {}",
            joined(&Vec::from_iter(types), "/"),
            joined(&largest.shape, "×")
        ),
        None => "no arrays".into(),
    }
}
