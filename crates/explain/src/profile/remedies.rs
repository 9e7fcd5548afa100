//! What the author of a program can change, and the time that each change would save.
//!
//! "About" is a prediction of the time afterwards, and "up to" a limit.

use std::collections::BTreeMap;
use std::path::Path;

use kernroof_cuda::{Arithmetic, Route};
use kernroof_machine::Machine;
use kernroof_origins::{Fusion, Unit};
use kernroof_results::launches::Origin;
use kernroof_results::roof::Limiter;
use kernroof_units::text::counted;
use kernroof_units::{Bytes, Seconds};

use super::entry::Entry;
use super::whole::Whole;
use crate::roof::{Traffic, bounds, rate_of};

/// Fused kernels and library products reach about this share of their roofs,
const REACHED: f64 = 0.85;
/// and take at least so many times as long as an empty kernel.
const SHORTEST: f64 = 2.5;
/// Python and PyTorch take up to about this long for an operator, all of which a graph saves.
const LONGEST_OPERATOR: Seconds = Seconds(60e-6);
/// These copy a number to the host, and wait for it.
const WAITING: [&str; 2] = ["aten::_local_scalar_dense", "aten::nonzero"];
/// The precision of matrix products leaves convolutions and attention as they are.
const MATRIX_PRODUCTS: [&str; 5] = [
    "aten::mm",
    "aten::bmm",
    "aten::addmm",
    "aten::baddbmm",
    "aten::_addmm_activation",
];

/// Something to try.
pub(super) struct Advice {
    pub saving: Seconds,
    /// It continues "save".
    pub text: String,
}

impl Advice {
    pub fn up_to(saving: Seconds, how: &str) -> Self {
        let text = format!("up to {saving} {how}");
        Self { saving, text }
    }

    pub fn about(saving: Seconds, how: &str) -> Self {
        let text = format!("about {saving} {how}");
        Self { saving, text }
    }
}

pub(super) fn remedies(whole: &Whole) -> Vec<Advice> {
    let mut all = idling(whole);
    if let Some(machine) = &whole.device().machine {
        all.extend(compiling(whole, machine));
        all.extend(fused_optimizer(whole, machine));
        all.extend(tensor_cores(whole, machine));
    }
    all
}

/// Such as ` at train.py:31`: the line that has most of `weight`.
fn place<'a>(origins: impl Iterator<Item = &'a Origin>, weight: fn(&Origin) -> f64) -> String {
    let mut lines = BTreeMap::<_, f64>::new();
    for origin in origins {
        if let Some(line) = origin.file.as_deref().zip(origin.line) {
            *lines.entry(line).or_default() += weight(origin);
        }
    }
    let heaviest = lines.iter().max_by(|(_, a), (_, b)| a.total_cmp(b));
    heaviest.map_or_else(String::new, |(&(file, line), _)| {
        let name = Path::new(file).file_name().unwrap_or_default().display();
        let others = match lines.len() - 1 {
            0 => String::new(),
            count => format!(" and {}", counted(count, "other line")),
        };
        format!(" at {name}:{line}{others}")
    })
}

fn origins<'a>(entries: impl Iterator<Item = &'a Entry>) -> impl Iterator<Item = &'a Origin> {
    entries
        .flat_map(|entry| &entry.sourced)
        .map(|sourced| &sourced.origin)
}

/// All chains of operators of one kind, and what they would be as a kernel each.
struct Chains {
    launches: f64,
    kernels: f64,
    saving: Seconds,
    place: String,
}

impl Chains {
    fn of(whole: &Whole, machine: &Machine, is_optimizer: bool) -> Option<Self> {
        let all = whole.entries.iter().flat_map(|entry| &entry.sourced);
        let parts = all.filter_map(|sourced| Some((&sourced.origin, sourced.fusion?)));
        let parts = Vec::from_iter(parts.filter(|(_, fusion)| fusion.is_optimizer == is_optimizer));
        let sum = |amount: fn(&Fusion) -> f64| -> f64 {
            (parts
                .iter()
                .map(|(origin, fusion)| origin.launches * amount(fusion)))
            .sum()
        };
        let (launches, kernels) = (sum(|_| 1.0), sum(|fusion| fusion.launches).max(1.0));
        let half = Bytes(sum(|fusion| fusion.bytes.0).max(0.0) / 2.0);
        let moving = Traffic::new(Limiter::Memory, half, half).time(machine)?;
        let fused = moving / REACHED + machine.overhead * SHORTEST * kernels;
        let now: Seconds = parts.iter().map(|(origin, _)| origin.time_s).sum();
        // A filter hides the rest of each chain.
        (launches.round() > kernels.round() && !whole.is_filtered()).then(|| Self {
            launches,
            kernels,
            saving: now - fused,
            place: place(parts.iter().map(|&(origin, _)| origin), |origin| {
                origin.time_s.0
            }),
        })
    }
}

fn compiling(whole: &Whole, machine: &Machine) -> Option<Advice> {
    let chains = Chains::of(whole, machine, false)?;
    let how = format!(
        "with torch.compile, or by fusing by hand. The {:.0} launches of elementwise operators and \
         reductions{} could be {:.0}.",
        chains.launches, chains.place, chains.kernels
    );
    Some(Advice::about(chains.saving, &how))
}

fn fused_optimizer(whole: &Whole, machine: &Machine) -> Option<Advice> {
    let chains = Chains::of(whole, machine, true)?;
    let how = format!(
        "by making the optimiser with fused=True. Its step{} takes {:.0} launches, and needs one pass.",
        chains.place, chains.launches
    );
    Some(Advice::about(chains.saving, &how))
}

fn tensor_cores(whole: &Whole, machine: &Machine) -> Option<Advice> {
    let tf32 = Arithmetic::Tensor("tf32");
    rate_of(machine, tf32)?;
    let product_on = |entry: &Entry, unit| {
        let op = entry.sourced.first()?.origin.op.as_deref()?;
        let product = entry.estimate?.product?;
        (MATRIX_PRODUCTS.contains(&op) && product.unit == unit).then_some(product)
    };
    // Where it is allowed already, the library had its reasons to do without.
    let uses_tf32 = |entry: &Entry| {
        product_on(entry, Unit::Tf32).is_some() && entry.limiter() == Some(Limiter::Tensor)
    };
    if whole.entries.iter().any(uses_tf32) {
        return None;
    }
    let saving = |entry: &Entry| {
        let (work, product) = (entry.estimate?, product_on(entry, Unit::Float32)?);
        let traffic = Traffic::new(Limiter::Memory, work.read, work.written);
        let roof = *bounds(machine, &[traffic], &[(tf32, product.flops)]).first()?;
        let after = roof.time_s / REACHED + machine.overhead * SHORTEST;
        // The tensor cores do nothing for one that waits for memory.
        (entry.limiter() == Some(Limiter::Compute)).then(|| entry.total - after * entry.launches)
    };
    let gaining = whole.entries.iter().filter(|entry| saving(entry).is_some());
    let how = format!(
        "by torch.set_float32_matmul_precision(\"high\"), which rounds factors to TF32, and more by \
         autocast to bfloat16. The float32 products{} use no tensor cores.",
        place(origins(gaining), |origin| origin.time_s.0)
    );
    Some(Advice::about(
        whole.entries.iter().filter_map(saving).sum(),
        &how,
    ))
}

fn idling(whole: &Whole) -> Vec<Advice> {
    let Some(usage) = whole.usage() else {
        return Vec::new();
    };
    let idle = usage.launching + usage.waiting;
    // The host cannot wait for longer than the GPU works.
    let awaited = usage.busy - after_last_wait(whole);
    let mut all = Vec::from_iter(waiting_calls(whole).map(|calls| {
        let how = format!(
            "by not waiting for the GPU: {calls}. Keep the values there, or read them less often."
        );
        Advice::up_to(idle.min(awaited), &how)
    }));
    if !all.is_empty() && idle <= awaited {
        return all;
    }
    let is_eager = |entry: &Entry| {
        let mut ops = origins(std::iter::once(entry)).filter_map(|origin| origin.op.as_deref());
        ops.any(|op| op.starts_with("aten::"))
    };
    let is_torch = whole.share_of(is_eager) >= 0.5;
    let launching = if is_torch && idle / whole.launches() <= LONGEST_OPERATOR {
        idle
    } else {
        usage.launching
    };
    let graph = if is_torch {
        "between launches. Replay them as a CUDA graph: torch.cuda.graph, or \
         torch.compile(mode=\"reduce-overhead\")."
    } else {
        "between launches. Replay them as a CUDA graph, or fuse small kernels."
    };
    let waiting = if whole.may_have_startup() {
        "on the host. If that is starting up and compiling, leave it out with --nvtx or --launch-skip."
    } else {
        "on the host. Profile its code, and look for calls that wait for the GPU."
    };
    all.push(Advice::up_to(launching, graph));
    all.push(Advice::up_to(idle - launching, waiting));
    all
}

/// The work of a call that follows its last copy to the host. In a program, the next step waits for that.
fn after_last_wait(whole: &Whole) -> Seconds {
    let copies = (whole.entries.iter()).filter(|entry| entry.work.route == Route::ToHost);
    let starts = copies
        .flat_map(|entry| &entry.spans)
        .map(|span| span.start_s);
    let Some(last) = (starts.reduce(Seconds::max)).filter(|_| whole.measurement().is_some()) else {
        return Seconds(0.0);
    };
    let spans = whole.entries.iter().flat_map(|entry| &entry.spans);
    let later = spans.filter(|span| span.start_s > last);
    later.map(|span| span.time_s).sum()
}

/// Such as `the host reads from it in 12 calls at train.py:31`.
fn waiting_calls(whole: &Whole) -> Option<String> {
    let copies = (whole.entries.iter()).filter(|entry| entry.crosses_link());
    let waits = |entry: &Entry, origin: &Origin| match origin.op.as_deref() {
        Some(op) if WAITING.contains(&op) => true,
        _ => entry.work.is_pageable && entry.work.route == Route::ToHost,
    };
    let waiting = Vec::from_iter(copies.flat_map(|entry| {
        let all = origins(std::iter::once(entry));
        all.filter(move |origin| waits(entry, origin) && origin.line.is_some())
    }));
    let calls: f64 = waiting.iter().map(|origin| origin.launches).sum();
    let place = place(waiting.into_iter(), |origin| origin.launches);
    (calls >= 0.5).then(|| {
        format!(
            "the host reads from it in {}{place}",
            counted(calls.round() as u64, "call")
        )
    })
}
