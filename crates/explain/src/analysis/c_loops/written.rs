//! The loops as they are written: their time, their roof and what the model expects.

use kernroof_cfront::Compiled;
use kernroof_ir::outline::{Node, Outline};
use kernroof_ir::{Constant, Placement};
use kernroof_machine::{Layout, Machine, Topology};
use kernroof_model::cpu::{self, Caveat, Hierarchy, Prediction};
use kernroof_results::finding::{AsWritten, BytesAre, Finding, Part, Predicted, Subject, Warning};
use kernroof_results::roof::{Bound, Limiter};
use kernroof_timing::Cache;
use kernroof_units::text::joined;
use kernroof_units::{Bytes, Flops, Seconds};

use super::nests;
use super::request::Request;
use super::trials::{Improved, Trials};
use crate::as_written::{self, Data, Run, RunOptions};
use crate::c_advice::{Forecast, Reason, Variant, advise};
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
    /// The same finding for the loops that follow the advice which kernroof may take upon itself, and
    /// the difference of their result.
    pub(super) improved: Option<(Finding, f64)>,
}

struct Roof {
    bounds: Vec<Bound>,
    bytes: Bytes,
    bytes_are: BytesAre,
    /// If they are counted: those of each nest of the kernel.
    by_nest: Option<Vec<Bytes>>,
    /// If they are modelled: the share of each innermost loop.
    by_loop: Vec<f64>,
    /// A modelled roof does without them.
    ceilings: Option<Machine>,
}

impl Written {
    /// Predicts first, so that loops which would run for hours are refused.
    pub fn of(request: &Request, compiled: Option<&Compiled>) -> Result<Self, Reason> {
        let Request { loops, build, .. } = *request;
        let (text, device) = (loops.as_written().text, Topology::detect().name);
        let (cores, cache) = (
            cores_for(&text),
            request.options.cache.unwrap_or(Cache::Warm),
        );
        let forecast = Forecast {
            machine: request.machine.cpu()?,
            options: cpu::Options {
                cores,
                cold: cache == Cache::Cold,
                ..cpu::Options::default()
            },
            interrupted: request.interrupted,
        };
        let written = forecast.variant(loops.clone(), build.clone(), None)?;
        let Variant {
            outline,
            prediction,
            reorderings,
            ..
        } = &written;
        check_length(prediction)?;
        let mut options = RunOptions {
            cores,
            times_nests: cache == Cache::Warm,
            ..RunOptions::default()
        };
        options.timing.cache = Some(cache);
        let run = as_written::run(loops, build, &options, &mut || (request.interrupted)())?;
        let mut trials = Trials {
            request,
            options,
            expected: &run.data,
            time: run.measurement.median,
            improved: None,
        };
        let advised = advise(&forecast, &written, &mut |before, after| {
            trials.judge(before, after)
        })?;
        // The counted roof takes a sweep for each time step.
        let merges = |node: &Node| matches!(node, Node::Loop(repeat) if repeat.together > 1);
        let compiled =
            compiled.filter(|compiled| compiled.calls == 1 || !outline.body.iter().any(merges));
        let ceilings = ceilings::of_cpu(request.options.machines.as_deref(), &device, cores);
        let roof = match compiled {
            Some(compiled) => counted_roof(compiled, ceilings?, cache)?,
            None => modelled_roof(prediction, forecast.machine, cores, ceilings.ok())?,
        };
        let flops = (prediction.traffic.loops.iter())
            .map(|inner| inner.passes * (inner.float32_flops + inner.float64_flops));
        let finding = Finding {
            name: format!("{} as written", outline.name),
            device,
            bytes: Some(roof.bytes),
            flops: Some(Flops(flops.sum())),
            prediction: Some(predicted(prediction, forecast.worst_time(&written)?)),
            verdict: format!("Limited by {}.", prediction.limiter),
            advice: advised.advice.iter().map(|own| own.text.clone()).collect(),
            method: run.method.clone(),
            threads: Some(cores),
            machine: roof.ceilings,
            source: Some(text),
            ..Finding::timed(&run.measurement, 1.0)
        };
        let mut finding = finding.under(roof.bounds);
        let by_nest = roof.by_nest.filter(|all| all.len() == loops.nests().len());
        let by_loop = modelled_roof(prediction, forecast.machine, cores, None);
        let by_loop = by_loop.map(|modelled| modelled.by_loop).unwrap_or_default();
        let bytes = |nest: usize, stages: &[usize]| match &by_nest {
            Some(counted) => counted[nest],
            None => {
                roof.bytes
                    * stages
                        .iter()
                        .filter_map(|&stage| by_loop.get(stage))
                        .sum::<f64>()
            }
        };
        finding.subject = Subject::AsWritten(AsWritten {
            bytes_are: roof.bytes_are,
            arrays: describe_arrays(outline),
            nests: nests::rows(&written, &finding, &run.nests, bytes),
            changes: advised.advice,
            ..AsWritten::default()
        });
        let notes = reorderings.iter().map(ToString::to_string);
        let notes = (loops.notes().iter().cloned()).chain(notes.chain(advised.notes));
        let doubts = doubts(request, &run, prediction, &finding).into_iter();
        finding
            .warnings
            .extend(notes.map(|note| Warning::new(Warning::NOTE, note)));
        finding
            .warnings
            .extend(doubts.map(|doubt| Warning::new("as_written", doubt)));
        Ok(Self {
            improved: (trials.improved).map(|own| (improved(&finding, &own), own.difference)),
            finding,
            data: run.data,
        })
    }
}

fn improved(written: &Finding, own: &Improved) -> Finding {
    let finding = Finding {
        device: written.device.clone(),
        bytes: written.bytes,
        flops: written.flops,
        prediction: Some(predicted(&own.variant.prediction, None)),
        method: written.method.clone(),
        threads: written.threads,
        machine: written.machine.clone(),
        source: Some(own.variant.loops.as_written().text),
        ..Finding::timed(&own.measurement, 1.0)
    };
    finding.under(written.bounds.clone())
}

fn cores_for(text: &str) -> usize {
    if !as_written::is_parallel(text) {
        return 1;
    }
    let cpus = Layout::detect(&Topology::detect()).cpus;
    cpus.len().min(kernroof_runtime::threads::available())
}

fn check_length(prediction: &Prediction) -> Result<(), Reason> {
    if prediction.traffic.passes() == 0.0 {
        return Err("with these sizes the loops make no pass: give larger ones".into());
    }
    if prediction.time > LONGEST_CALL {
        let time = prediction.time;
        return Err(format!("one run of these loops would take about {time}: give smaller sizes or fewer time steps, or use kernroof model").into());
    }
    Ok(())
}

fn predicted(prediction: &Prediction, worst_time_s: Option<Seconds>) -> Predicted {
    let parts = prediction.parts.iter().cloned();
    let mut parts = Vec::from_iter(parts.map(|(name, time_s)| Part { name, time_s }));
    parts.sort_by(|a, b| b.time_s.0.total_cmp(&a.time_s.0));
    Predicted {
        time_s: prediction.time,
        parts,
        worst_time_s,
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
    let sweeps = sweeps.collect::<Result<Vec<_>, _>>()?;
    let work = Work::of(&sweeps);
    // Statements between the nests have one cell.
    let parts = sweeps.chunks(1).map(Work::of).filter(|part| part.cells > 1);
    let mut bounds = bounds_of_work(&ceilings, &work, cache);
    bounds.retain(|bound| bound.limiter != Limiter::Overhead);
    Ok(Roof {
        bounds: bounds.iter().map(|&bound| scaled(bound, calls)).collect(),
        bytes: work.bytes() * calls,
        bytes_are: BytesAre::Counted,
        by_nest: Some(parts.map(|part| part.bytes() * calls).collect()),
        by_loop: Vec::new(),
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
    let mut by_loop = Vec::new();
    for inner in &prediction.traffic.loops {
        let levels = cpu::roofline(inner, None, machine, cores)?;
        for ((time, bytes), pass) in sums.iter_mut().zip(&levels) {
            (*time, *bytes) = (
                *time + pass.time * inner.passes,
                *bytes + pass.bytes * inner.passes,
            );
        }
        by_loop.push(Vec::from_iter(
            levels.iter().map(|pass| pass.bytes * inner.passes),
        ));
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
    let bytes = bounds[0].bytes.or(outermost).unwrap_or_default();
    let level = sums.iter().rposition(|&(_, own)| own == bytes).unwrap_or(0);
    Ok(Roof {
        bytes,
        by_nest: None,
        by_loop: by_loop
            .iter()
            .map(|levels| levels[level] / bytes.max(Bytes(1.0)))
            .collect(),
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
