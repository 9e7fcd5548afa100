//! What the models expect of a kernel as kernroof runs it, and of the changes that could be advised.

use kernroof_codegen::Sweep;
use kernroof_ir::{Layout, Variable};
use kernroof_machine::{Machine, Processor};
use kernroof_model::cpu::{self, Caveat, Change, Hierarchy, Predictor};
use kernroof_model::gpu::{self, Device, Launch};
use kernroof_results::finding::Part;
use kernroof_runtime::{Arguments, Executable, Target, inspect};
use kernroof_timing::Cache;
use kernroof_units::{Bytes, Cycles, Seconds};

use crate::model::as_run;

/// Why there is no prediction, in words.
pub(super) type Reason = Box<dyn std::error::Error + Send + Sync>;

/// The model's view of one call.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Predicted {
    pub time: Seconds,
    /// What each resource would take alone, the longest first.
    pub parts: Vec<Part>,
    /// For a call on a CPU, the time if one of its cores did all the work.
    pub on_one_core: Seconds,
    /// For a call on a CPU, the time if memory kept up with all of its cores.
    pub short_of_memory: Seconds,
    /// What a call on a CPU moves to and from memory.
    pub memory_bytes: Bytes,
    /// What takes the most time in the longest nest, in words.
    pub limit: Option<String>,
    /// Whether a loop leaps through memory, and so waits for longer than the model knows.
    pub leaps: bool,
    /// If the time is that of a fused step: the time of a plain one.
    pub plain_step: Option<Seconds>,
    /// The gain if all arrays were dense in one order of axes.
    pub if_dense: Option<f64>,
    /// The gain if divisions, roots and calls cost no more than an addition.
    pub if_simple: Option<f64>,
    /// What the CPU model advises, of the things that kernroof does not do itself.
    pub advice: Vec<cpu::Advice>,
}

impl Predicted {
    /// The call on `machine`, which has the details of a probe.
    pub fn of(
        executable: &Executable,
        arguments: &Arguments,
        (machine, cache): (&Machine, Cache),
        interrupted: &dyn Fn() -> bool,
    ) -> Result<Self, Reason> {
        let predict = |arguments: &Arguments| -> Result<Self, Reason> {
            let nests = match machine.processor {
                Processor::Gpu { .. } => {
                    let device = Device::of(machine)?;
                    inspect::sweeps(executable, arguments, Target::Gpu, |nest, sweep| {
                        let schedule = inspect::gpu_schedule(executable, arguments, (nest, sweep));
                        Ok(on_gpu(
                            sweep,
                            launch(sweep, schedule, &device, cache),
                            &device,
                        ))
                    })?
                }
                Processor::Cpu { .. } => {
                    let hierarchy = Hierarchy::from_probe(machine)?;
                    inspect::sweeps(executable, arguments, Target::Cpu, |nest, sweep| {
                        let run = inspect::cpu_run(executable, arguments, (nest, sweep));
                        on_cpu(sweep, &run, (machine, &hierarchy, cache), interrupted)
                    })?
                }
            };
            nests
                .into_iter()
                .try_fold(Self::default(), |all, next| Ok(all.then(next?)))
        };
        let mut predicted = predict(arguments)?;
        let dense = dense_arguments(executable, arguments).and_then(|dense| predict(&dense).ok());
        predicted.if_dense = dense.map(|dense| predicted.time / dense.time);
        Ok(predicted)
    }

    /// With another nest after it. Gains are relative to the sum.
    fn then(mut self, next: Self) -> Self {
        let time = self.time + next.time;
        let simple = |stage: &Self| stage.time / stage.if_simple.unwrap_or(1.0);
        let if_simple =
            (self.if_simple.or(next.if_simple)).map(|_| time / (simple(&self) + simple(&next)));
        for part in next.parts {
            match self.parts.iter_mut().find(|known| known.name == part.name) {
                Some(same) => same.time_s = same.time_s + part.time_s,
                None => self.parts.push(part),
            }
        }
        self.parts.sort_by(|a, b| b.time_s.0.total_cmp(&a.time_s.0));
        Self {
            advice: if self.time.0 > 0.0 {
                Vec::new()
            } else {
                next.advice
            },
            limit: if next.time > self.time {
                next.limit
            } else {
                self.limit
            },
            on_one_core: self.on_one_core + next.on_one_core,
            short_of_memory: self.short_of_memory + next.short_of_memory,
            memory_bytes: self.memory_bytes + next.memory_bytes,
            leaps: self.leaps || next.leaps,
            time,
            if_simple,
            ..self
        }
    }
}

/// `schedule` as the compiler leaves it.
pub(crate) fn launch(
    sweep: &Sweep,
    schedule: kernroof_codegen::gpu::Schedule,
    device: &Device,
    cache: Cache,
) -> Launch {
    let (schedule, registers) = inspect::compiled(sweep, schedule, device.compute_capability);
    Launch {
        schedule,
        registers,
        is_cold: cache == Cache::Cold,
    }
}

fn on_gpu(sweep: &Sweep, launch: Launch, device: &Device) -> Predicted {
    let prediction = gpu::predict(sweep, launch, device);
    let is_slow = !gpu::slow_operations(sweep.placement().kernel()).is_empty();
    let simple = is_slow.then(|| gpu::predict(sweep, launch, &device.without_slow_operations()));
    let part = |&(resource, time_s): &(gpu::Resource, _)| Part {
        name: resource.to_string(),
        time_s,
    };
    Predicted {
        time: prediction.time,
        parts: prediction.busy.iter().map(part).collect(),
        limit: prediction
            .busy
            .first()
            .map(|(resource, _)| resource.to_string()),
        if_simple: simple.map(|simple| prediction.time / simple.time),
        ..Predicted::default()
    }
}

fn on_cpu(
    sweep: &Sweep,
    run: &inspect::CpuRun,
    (machine, hierarchy, cache): (&Machine, &Hierarchy, Cache),
    interrupted: &dyn Fn() -> bool,
) -> Result<Predicted, Reason> {
    let hierarchy = &as_run::machine(hierarchy, run.streams);
    let outline = as_run::outline(sweep, run);
    let core = as_run::in_core(sweep, run, hierarchy)?;
    let options = cpu::Options {
        cores: run.threads,
        predictor: Predictor::LayersAndMargins,
        streaming_stores: run.streams,
        cold: cache == Cache::Cold,
        ..cpu::Options::default()
    };
    let prediction = cpu::predict(&outline, hierarchy, &core, &options, &mut || interrupted())?;
    let (overhead, limit) = (machine.overhead, limit(&prediction, hierarchy, run.threads));
    let time_if = |of: &dyn Fn(&cpu::Ecm) -> Cycles| {
        prediction.time * (prediction.per_line(of) / prediction.per_line(|ecm| ecm.on(run.threads)))
    };
    let on_one_core = time_if(&cpu::Ecm::single);
    let short_of_memory = time_if(&|ecm| ecm.short_of_memory(run.threads)) + overhead;
    let (traffic, last) = (&prediction.traffic, hierarchy.links.len() - 1);
    let lines = traffic.mean(|stage| traffic.loops[stage].flows[last].lines()) * traffic.passes();
    let parts = prediction
        .parts
        .into_iter()
        .chain([("overhead".into(), overhead)]);
    let mut advice = prediction.advice;
    let division = advice
        .iter()
        .find(|advice| matches!(advice.change, Change::Division { .. }));
    let if_simple = division.map(|advice| advice.gain);
    advice.retain(|advice| {
        let is_division = matches!(advice.change, Change::Division { .. });
        as_run::is_left_to_user(&advice.change, run.threads) && !is_division
    });
    Ok(Predicted {
        time: prediction.time + overhead,
        parts: parts.map(|(name, time_s)| Part { name, time_s }).collect(),
        on_one_core,
        short_of_memory,
        memory_bytes: Bytes(lines * hierarchy.line as f64),
        limit: Some(limit),
        leaps: prediction.traffic.caveats.contains(&Caveat::Leaps),
        plain_step: None,
        if_dense: None,
        if_simple,
        advice,
    })
}

/// The core's busiest unit or the busiest link, whichever takes longer.
fn limit(prediction: &cpu::Prediction, machine: &Hierarchy, threads: usize) -> String {
    let ecm = &prediction.loops[prediction.slowest_loop(threads)];
    if ecm.is_held_by_leaps() {
        return cpu::Limiter::Leaps.to_string();
    }
    let time = |&link: &usize| ecm.on_link(link, threads).0;
    let busiest = (0..ecm.transfers.len()).max_by(|a, b| time(a).total_cmp(&time(b)));
    match busiest.filter(|link| time(link) > ecm.by_level[0].0 / threads as f64) {
        Some(link) => {
            let outer = machine.caches.get(link + 1);
            let outer = outer.map_or("memory", |cache| &cache.name);
            format!(
                "transfers between {} and {outer}",
                machine.caches[link].name
            )
        }
        None => format!("the core ({})", ecm.in_core.limit),
    }
}

/// The same shapes, with components outermost and the other axes in the order of the loops. `None`
/// if the sweeps are dense as they are.
fn dense_arguments(executable: &Executable, arguments: &Arguments) -> Option<Arguments> {
    let kernel = executable.kernel();
    let found = inspect::sweeps(executable, arguments, Target::Cpu, |_, sweep| {
        let layout = |(at, layout): (usize, &Layout)| {
            let mut order = Vec::from_iter(0..layout.shape.len());
            let mut accesses = sweep.placement().nest().body.accesses();
            if let Some(access) = accesses.find(|access| access.array.0 == at) {
                let moves = |axis: usize, &counter| {
                    access.subscripts[axis].coefficient(Variable::Counter(counter)) != 0
                };
                order.sort_by_key(|&axis| {
                    sweep
                        .order()
                        .iter()
                        .position(|counter| moves(axis, counter))
                });
            }
            let size = kernel.arrays[at].element.size();
            Layout::dense((at as u64 + 1) << 44, &layout.shape, size, &order)
        };
        (!sweep.is_dense()).then(|| arguments.layouts.iter().enumerate().map(layout).collect())
    });
    let layouts = found.ok()?.into_iter().flatten().next()?;
    Some(Arguments {
        layouts,
        ..arguments.clone()
    })
}
