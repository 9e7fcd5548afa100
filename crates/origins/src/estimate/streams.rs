//! Operators that only move data: elementwise ones, reductions, normalisations, copies, gathers and
//! those on lists of tensors.

use kernroof_units::Bytes;

use super::accesses::{Accesses, bytes};
use super::call::{Call, Kernel};
use crate::operator::{SECTOR, Tensor, Value, tensors};
use crate::source::Estimate;

/// Kernels that pass once over all of their operator's tensors.
const PASSES: [&str; 22] = [
    "elementwise",
    "reduce_kernel",
    "CatArrayBatchedCopy",
    "SoftMax",
    "softmax_warp",
    "fused_dropout_kernel",
    "layer_norm_kernel",
    "LayerNormForward",
    "layer_norm_grad_input",
    "batch_norm_transform_input",
    "batch_norm_backward_elemt",
    "batch_norm_backward_kernel",
    "bn_fw_",
    "bn_bw_",
    "batchnorm_fwtr",
    "batchnorm_bwtr",
    "max_pool",
    "avg_pool",
    "average_pool",
    "upsample_",
    "triu_tril_kernel",
    "tensor_kernel_scan",
];
/// Kernels of normalisations that read their inputs, for a few sums.
const SUMS: [&str; 7] = [
    "collect_statistics",
    "RowwiseMoments",
    "batch_norm_backward_reduce",
    "GammaBetaBackward",
    "ComputeInternalGradients",
    "ComputePartGradGammaBeta",
    "BatchNormalizationStats",
];
const GATHERS: [&str; 4] = ["index_select", "index", "gather", "take"];
const SCATTERS: [&str; 7] = [
    "index_copy",
    "index_put",
    "_index_put_impl",
    "index_add",
    "scatter",
    "scatter_add",
    "scatter_reduce",
];
/// These touch a part of their tensors that depends on the data.
const SELECTIVE: [&str; 8] = [
    "embedding",
    "masked_s",
    "index_fill",
    "nonzero",
    "sort",
    "topk",
    "unique",
    "repeat_interleave",
];
const ON_LISTS: &str = "multi_tensor_apply_kernel";
/// The elements that each of its blocks takes, all of one tensor.
const CHUNK: i64 = 65536;

pub(super) fn is_on_lists(call: &Call) -> bool {
    call.kernels.iter().any(|kernel| kernel.is_any(&[ON_LISTS]))
}

pub(super) fn is_indexed(name: &str) -> bool {
    GATHERS.contains(&name) || SCATTERS.contains(&name) || name.starts_with("nll_loss")
}

pub(super) fn estimates(call: &Call) -> Option<Vec<Option<Estimate>>> {
    let (name, accesses) = (call.name(), Accesses::of(call.operator, call.outputs));
    if is_on_lists(call) {
        by_chunks(call, accesses.estimate())
    } else if is_indexed(name) {
        let is_alone = call.kernels.len() == 1;
        is_alone.then(|| vec![indexed(call, &accesses)])
    } else if name.contains("_norm") && !name.starts_with("linalg") {
        Some(of_normalisation(call, &accesses))
    } else if call.has_launching_callee || SELECTIVE.iter().any(|part| name.contains(part)) {
        None
    } else {
        by_blocks(call, of_pass(call, accesses))
    }
}

fn of_pass(call: &Call, mut accesses: Accesses) -> Estimate {
    // Their second tensor only gives the shape of the result.
    if call.name().contains("pool") && call.name().contains("backward") && accesses.read.len() > 1 {
        accesses.read.remove(1);
    }
    accesses.estimate()
}

fn scaled(whole: Estimate, share: f64) -> Estimate {
    Estimate::moving(whole.read * share, whole.written * share)
}

/// Tensors that 32 bits cannot index take several launches of one kernel.
fn by_blocks(call: &Call, whole: Estimate) -> Option<Vec<Option<Estimate>>> {
    let first = call.kernels.first().filter(|first| first.is_any(&PASSES))?;
    let is_split = call.kernels.len() == 1 || first.is_any(&["elementwise", "reduce_kernel"]);
    let is_one = call
        .kernels
        .iter()
        .all(|other| other.symbol == first.symbol);
    let blocks = |kernel: &Kernel| kernel.shape.blocks() as f64;
    let all: f64 = call.kernels.iter().map(blocks).sum();
    let part = |kernel| Some(scaled(whole, blocks(kernel) / all));
    (is_split && is_one).then(|| call.kernels.iter().map(part).collect())
}

/// Each launch takes the next chunks of the lists, one for each block.
fn by_chunks(call: &Call, whole: Estimate) -> Option<Vec<Option<Estimate>>> {
    let list = call.operator.arguments.first()?.tensors();
    let all: f64 = list.iter().map(Tensor::elements).sum();
    let mut chunks = list.iter().flat_map(|tensor| {
        let elements = tensor.elements() as i64;
        let starts = (0..elements).step_by(CHUNK as usize);
        starts.map(move |start| (elements - start).min(CHUNK) as f64)
    });
    let mut estimates = Vec::new();
    for kernel in &call.kernels {
        let mut estimate = None;
        if kernel.is_any(&[ON_LISTS]) {
            let elements = (0..kernel.shape.blocks()).map(|_| chunks.next());
            estimate = Some(scaled(whole, elements.sum::<Option<f64>>()? / all));
        }
        estimates.push(estimate);
    }
    chunks.next().is_none().then_some(estimates)
}

/// Only the chosen elements move, beside the indices.
fn indexed(call: &Call, accesses: &Accesses) -> Option<Estimate> {
    let (name, table) = (call.name(), call.input(0)?);
    let others = || tensors(&call.operator.arguments[1..]).filter(|tensor| !tensor.is_repeat);
    let (read, written) = if GATHERS.contains(&name) {
        let (result, indices) = (call.output(0)?, others().filter(|index| is_index(index)));
        let is_read = |index: &&Tensor| index.identity() != result.identity();
        let indices = bytes(indices.filter(is_read));
        (result.bytes().min(table.bytes()) + indices, result.bytes())
    } else if SCATTERS.contains(&name) {
        let mut indices = Vec::from_iter(others());
        let values = (indices.pop()).filter(|values| values.dtype == table.dtype)?;
        let elements = scattered(name, table, &indices, values)?;
        let changed = Bytes(elements * f64::from(table.dtype.size));
        let read = bytes(indices) + values.bytes().min(changed);
        let changed = changed.min(table.bytes());
        if is_accumulating(call) {
            (read + changed, changed)
        } else {
            (read, changed)
        }
    } else {
        let targets = accesses.read.iter().find(|tensor| is_index(tensor))?;
        let chosen = Bytes(SECTOR as f64 * targets.elements());
        if name.ends_with("backward") {
            (targets.bytes(), chosen.min(call.output(0)?.bytes()))
        } else {
            (targets.bytes() + chosen.min(table.bytes()), Bytes(0.0))
        }
    };
    Some(Estimate::moving(read, written))
}

/// How many elements are stored. `None` where a mask chooses them, or the values are broadcast.
fn scattered(name: &str, table: &Tensor, indices: &[&Tensor], values: &Tensor) -> Option<f64> {
    indices.iter().all(|index| is_index(index)).then_some(())?;
    let widest = indices.iter().max_by_key(|index| index.shape.len())?;
    if name.starts_with("scatter") {
        return Some(widest.elements());
    }
    let is_whole = values.shape.len() + indices.len() == table.shape.len() + widest.shape.len()
        && values.elements() >= widest.elements();
    (is_whole || !name.contains("index_put")).then(|| values.elements())
}

fn is_accumulating(call: &Call) -> bool {
    let (name, flag) = (call.name(), call.operator.arguments.get(3));
    name.ends_with("_add") || name.ends_with("_reduce") || flag == Some(&Value::Flag(true))
}

fn is_index(tensor: &Tensor) -> bool {
    matches!(tensor.dtype.name, "int64" | "int32")
}

/// Some kernels add up, one passes over everything, and those in between work on the few sums.
fn of_normalisation(call: &Call, accesses: &Accesses) -> Vec<Option<Estimate>> {
    let whole = accesses.estimate();
    let is_pass = |kernel: &Kernel| kernel.is_any(&PASSES) && !kernel.is_any(&SUMS);
    let passes = call.kernels.iter().filter(|kernel| is_pass(kernel));
    let widest = passes.map(|kernel| kernel.shape.blocks()).max();
    let estimate = |kernel: &Kernel| {
        if kernel.is_any(&SUMS) {
            let written = Bytes(0.0);
            Some(Estimate { written, ..whole })
        } else {
            (is_pass(kernel) && Some(kernel.shape.blocks()) == widest).then_some(whole)
        }
    };
    call.kernels.iter().map(estimate).collect()
}
