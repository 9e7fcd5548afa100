//! Matrix products, convolutions and attention.

use kernroof_units::{Bytes, Flops};

use super::accesses::{Accesses, bytes};
use super::call::{Call, Kernel};
use crate::operator::{Tensor, Value, tensors};
use crate::source::{Estimate, Product, Unit};

/// Kernels that prepare a product's operands, or finish its result.
const HELPERS: [&str; 19] = [
    "splitKreduce",
    "splitkreduce",
    "split_k_kernel",
    "ReduceSplitK",
    "reduce_wgrad",
    "init_device_workspace",
    "scalePackedTensor",
    "scaleTensor",
    "setTensor",
    "convertTensor",
    "tensorTransform",
    "AddPadding",
    "omputeOffsets",
    "dot_do_o",
    "convert_dq",
    "clear_dkvaccum",
    "fmha_reduce",
    "splitkv_combine",
    "reduction_kernel",
];
/// Each block of these moves 32 channels of 32 pixels of one image.
const TRANSPOSES: [&str; 2] = ["nchwToNhwc", "nhwcToNchw"];
const TILE: u64 = 32;
/// The tensor cores load so many bytes of a pixel at once.
const ALIGNMENT: u64 = 16;
/// These take fewer operations than the definition.
const SHORTCUTS: [&str; 3] = ["winograd", "fft", "flip_filter"];
const WITHOUT_TENSOR_CORES: [&str; 10] = [
    "sgemm",
    "dgemm",
    "ffma",
    "dfma",
    "simt",
    "gemv",
    "scudnn",
    "_engine",
    "conv_depthwise",
    "grouped_direct",
];

/// What one kernel has to do.
pub(super) struct Part<'a> {
    moved: Estimate,
    flops: f64,
    operand: &'a Tensor,
}

/// In the order of their kernels. `None` for any other operator.
pub(super) fn parts<'a>(call: &'a Call) -> Option<Vec<Part<'a>>> {
    let name = call.name();
    let (operand, flops) = match name {
        "cudnn_convolution" | "_conv_depthwise2d" | "cudnn_convolution_relu" => {
            return forward_convolution(call).map(|part| vec![part]);
        }
        "cudnn_convolution_transpose" => {
            (call.input(0)?, convolution(call.input(0)?, call.input(1)?)?)
        }
        "convolution_backward" => return gradients_of_convolution(call),
        _ if name.contains("attention") => attention(call)?,
        _ => product(call)?,
    };
    let whole = || Accesses::of(call.operator, call.outputs).estimate();
    Some(vec![Part {
        moved: with_sums_of_attention(call).unwrap_or_else(whole),
        flops,
        operand,
    }])
}

/// Each part needs a kernel of its own, beside the helpers.
pub(super) fn share(call: &Call, parts: &[Part]) -> Option<Vec<Option<Estimate>>> {
    let is_main = |kernel: &Kernel| !kernel.is_any(&HELPERS) && !kernel.is_any(&TRANSPOSES);
    let mains = Vec::from_iter(call.kernels.iter().filter(|kernel| is_main(kernel)));
    let is_known = mains.len() == parts.len() && !mains.iter().any(|main| main.is_any(&SHORTCUTS));
    let mut parts = parts.iter().filter(|_| is_known);
    let estimate = |kernel: &Kernel| {
        if !is_main(kernel) {
            return of_transpose(call, kernel).or_else(|| of_gradient_pass(call, kernel));
        }
        let part = parts.next()?;
        let product = Product {
            flops: Flops(part.flops),
            unit: unit(part.operand, kernel)?,
        };
        Some(Estimate {
            product: Some(product),
            ..part.moved
        })
    };
    Some(call.kernels.iter().map(estimate).collect())
}

/// Where the name does not tell, the faster unit keeps the roof a bound.
fn unit(operand: &Tensor, kernel: &Kernel) -> Option<Unit> {
    let is_plain = kernel.is_any(&WITHOUT_TENSOR_CORES) && !kernel.is_any(&["tensorop", "tf32"]);
    Some(match operand.dtype.name {
        "float32" if is_plain => Unit::Float32,
        "float32" => Unit::Tf32,
        "float64" if is_plain => Unit::Float64,
        "float64" => Unit::Fp64,
        "bfloat16" => Unit::Bf16,
        "float16" => Unit::Fp16,
        "float8_e5m2" | "float8_e4m3fn" => Unit::Fp8,
        "int8" => Unit::Int8,
        _ => return None,
    })
}

/// `None` unless it is a matrix product.
pub(super) fn left_factor<'a>(call: &'a Call) -> Option<&'a Tensor> {
    match call.name() {
        "mm" | "bmm" | "mv" | "_scaled_mm" | "_int_mm" => call.input(0),
        "addmm" | "baddbmm" | "addmv" | "_addmm_activation" => call.input(1),
        _ => None,
    }
}

/// Each element of the result is a sum along the last axis of the left factor.
fn product<'a>(call: &'a Call) -> Option<(&'a Tensor, f64)> {
    let left = left_factor(call)?;
    let terms = *left.shape.last()? as f64;
    Some((left, 2.0 * call.output(0)?.elements() * terms))
}

/// Each element of `filtered` meets one filter, whatever the strides and groups.
fn convolution(filtered: &Tensor, weight: &Tensor) -> Option<f64> {
    Some(2.0 * filtered.elements() * weight.elements() / *weight.shape.first()? as f64)
}

/// Windows that are smaller than their stride skip pixels, and a copy for the tensor cores has its
/// channels padded.
fn under_windows(call: &Call, image: &Tensor, weight: &Tensor, filtered: &Tensor) -> Bytes {
    let pixels = |tensor: &Tensor| tensor.shape.iter().skip(2).product::<i64>() as f64;
    let covered = (pixels(filtered) * pixels(weight) / pixels(image)).min(1.0);
    let pixel = image
        .shape
        .get(1)
        .map_or(1, |&channels| channels.max(1) as u64)
        * u64::from(image.dtype.size);
    let padding = if call.kernels.iter().any(rearranges_an_operand) {
        pixel.next_multiple_of(ALIGNMENT) as f64 / pixel as f64
    } else {
        1.0
    };
    image.bytes() * covered * padding
}

pub(super) fn rearranges_an_operand(kernel: &Kernel) -> bool {
    kernel.is_any(&["nchwToNhwc", "AddPadding"])
}

fn forward_convolution<'a>(call: &'a Call) -> Option<Part<'a>> {
    let (image, weight, result) = (call.input(0)?, call.input(1)?, call.output(0)?);
    let read = under_windows(call, image, weight, result) + weight.bytes();
    Some(Part {
        moved: Estimate::moving(read, result.bytes()),
        flops: convolution(result, weight)?,
        operand: image,
    })
}

fn gradients_of_convolution<'a>(call: &'a Call) -> Option<Vec<Part<'a>>> {
    let (gradient, input, weight) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let is_transposed = call.operator.arguments.get(7) == Some(&Value::Flag(true));
    let flops = convolution(if is_transposed { input } else { gradient }, weight)?;
    let of_input = if is_transposed {
        input.bytes()
    } else {
        under_windows(call, input, weight, gradient)
    };
    let part = |(position, other): (usize, Bytes)| {
        let moved = Estimate::moving(gradient.bytes() + other, call.output(position)?.bytes());
        Some(Part {
            moved,
            flops,
            operand: gradient,
        })
    };
    Some(
        [(0, weight.bytes()), (1, of_input)]
            .into_iter()
            .filter_map(part)
            .collect(),
    )
}

/// Forward there are two products, and backward five. A causal mask leaves a triangle of each.
fn attention<'a>(call: &'a Call) -> Option<(&'a Tensor, f64)> {
    // The positions of the query and of the mask's switch, and the axis of the sequence.
    let (first, mask, axis) = match call.name() {
        "_flash_attention_forward" => (0, 8, 1),
        "_flash_attention_backward" => (1, 11, 1),
        "_efficient_attention_forward" => (0, 9, 1),
        "_efficient_attention_backward" => (1, 14, 1),
        "_cudnn_attention_forward" => (0, 10, 2),
        "_cudnn_attention_backward" => (1, 14, 2),
        "_scaled_dot_product_cudnn_attention" => (0, 6, 2),
        "_scaled_dot_product_cudnn_attention_backward" => (1, 14, 2),
        _ => return None,
    };
    let [query, key, value] = [0, 1, 2].map(|at| call.input(first + at));
    let (query, key, value) = (query?, key?, value?);
    // Sequences of several lengths come with their offsets, which are data.
    let has_offsets = tensors(&call.operator.arguments)
        .any(|tensor| tensor.dtype.name == "int32" && tensor.distinct > 0);
    let mut options = call.operator.arguments.iter().skip(mask + 1);
    let has_window = options.any(|option| matches!(option, Value::Integer(0..)));
    if has_offsets || has_window || [query, key, value].iter().any(|one| one.shape.len() != 4) {
        return None;
    }
    let (queries, keys) = (query.shape[axis] as f64, key.shape[axis] as f64);
    let shorter = queries.min(keys);
    let triangle = shorter * (shorter + 1.0) / 2.0;
    let from_bottom_right = triangle + shorter * (keys - shorter);
    let pairs = match call.operator.arguments.get(mask)? {
        Value::Flag(false) | Value::Integer(0) => queries * keys,
        Value::Flag(true) if call.name().contains("flash") => from_bottom_right,
        Value::Integer(2) => from_bottom_right,
        Value::Flag(true) | Value::Integer(1) => triangle + keys * (queries - shorter),
        _ => return None,
    };
    let (depth, width) = (query.shape[3] as f64, value.shape[3] as f64);
    let heads = query.elements() / (queries * depth);
    let terms = match first {
        0 => depth + width,
        _ => 3.0 * depth + 2.0 * width,
    };
    Some((query, 2.0 * heads * pairs * terms)).filter(|(_, flops)| flops.is_finite())
}

/// Its grid tells which tensor it moves.
fn of_transpose(call: &Call, kernel: &Kernel) -> Option<Estimate> {
    kernel.is_any(&TRANSPOSES).then_some(())?;
    let fits = |tensor: &&Tensor| {
        let [images, channels, pixels @ ..] = &tensor.shape[..] else {
            return false;
        };
        let pixels = pixels.iter().product::<i64>() as u64;
        let grid = [
            pixels.div_ceil(TILE),
            (*channels as u64).div_ceil(TILE),
            *images as u64,
        ];
        kernel.shape.grid.map(u64::from) == grid
    };
    let mut all = tensors(&call.operator.arguments).chain(tensors(call.outputs));
    let moved: Bytes = all.find(fits)?.bytes();
    Some(Estimate::moving(moved, moved))
}

/// Attention adds up the query's gradient in float32, and has gradients of keys and values for each head
/// of the query. Its main kernel leaves the forward result to a helper.
fn with_sums_of_attention(call: &Call) -> Option<Estimate> {
    let has_sums = |kernel: &Kernel| kernel.is_any(&["convert_dq"]);
    call.kernels.iter().any(has_sums).then_some(())?;
    let [gradient, query, key, value] = [0, 1, 2, 3].map(|position| call.input(position));
    let (sum, pairs) = (Bytes(4.0 * query?.elements()), bytes([key?, value?]));
    Some(Estimate::moving(
        bytes([gradient?, query?]) + pairs + sum,
        sum + pairs * heads_of_a_key(call)?,
    ))
}

/// In the backward pass of attention.
fn heads_of_a_key(call: &Call) -> Option<f64> {
    let axis = if call.name().contains("cudnn") { 1 } else { 2 };
    let heads = |position| Some(*call.input(position)?.shape.get(axis)? as f64);
    Some(heads(1)? / heads(2)?)
}

/// One helper clears the sum while it reads the result and its gradient, another rounds it, and a third
/// adds up the heads that share a key.
fn of_gradient_pass(call: &Call, kernel: &Kernel) -> Option<Estimate> {
    let (gradient, query, key) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let sum = Bytes(4.0 * query.elements());
    if kernel.is_any(&["dot_do_o"]) {
        Some(Estimate::moving(gradient.bytes() * 2.0, sum))
    } else if kernel.is_any(&["convert_dq"]) {
        Some(Estimate::moving(sum, query.bytes()))
    } else if kernel.is_any(&["fmha_reduce_head"]) {
        let read = key.bytes() * heads_of_a_key(call)?;
        Some(Estimate::moving(read, key.bytes()))
    } else {
        None
    }
}
