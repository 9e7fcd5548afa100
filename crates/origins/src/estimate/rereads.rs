//! What a kernel has to fetch more than once, because L2 does not keep it from one use to the next.

use kernroof_units::Bytes;

use super::call::{Call, Kernel};
use super::products::left_factor;
use crate::gpu::Gpu;
use crate::source::Estimate;

/// The elements of a product's result that one multiprocessor has room for.
const TILE: f64 = 128.0 * 256.0;

/// Kernels in which each block takes sums over its part before it can write any of it.
struct Looping {
    /// As it is mangled. Other variants hold their part on the chip.
    name: &'static str,
    passes: f64,
    /// So many of the first arguments are read in each pass.
    tensors: usize,
}

#[rustfmt::skip]
const LOOPING: [Looping; 5] = [
    Looping { name: "cunn_SoftMaxForwardI", passes: 3.0, tensors: 1 },
    Looping { name: "cunn_SoftMaxBackwardI", passes: 2.0, tensors: 1 },
    Looping { name: "batch_norm_backward_kernel", passes: 2.0, tensors: 2 },
    Looping { name: "bn_fw_tr_1C11_kernel", passes: 2.0, tensors: 1 },
    Looping { name: "bn_bw_1C11_kernel", passes: 2.0, tensors: 2 },
];

pub(super) fn of(call: &Call, kernel: &Kernel, once: &Estimate, gpu: Gpu) -> Option<Bytes> {
    if once.product.is_some() {
        of_product(call, gpu)
    } else {
        of_passes(call, kernel, once, gpu)
    }
}

/// Between two uses of an element, all resident blocks make one pass.
fn of_passes(call: &Call, kernel: &Kernel, once: &Estimate, gpu: Gpu) -> Option<Bytes> {
    let looping = LOOPING.iter().find(|known| kernel.is_any(&[known.name]))?;
    let repeated = (0..looping.tensors).map(|position| Some(call.input(position)?.bytes()));
    let again = repeated.sum::<Option<Bytes>>()? * (looping.passes - 1.0);
    let pass = (once.read + again + once.written) / looping.passes;
    Some(again * (1.0 - gpu.surviving(pass * gpu.resident(kernel.shape))))
}

/// The tiles that are worked on at once are a wave, which is as near to a square as the result allows.
/// Waves go along its long side in bands. Each needs the band's panel of the short factor, and each band
/// needs all of the long one.
fn of_product(call: &Call, gpu: Gpu) -> Option<Bytes> {
    let (left, result) = (left_factor(call)?, call.output(0)?);
    let &[.., rows, columns] = &result.shape[..] else {
        return None;
    };
    let (long, short) = (rows.max(columns) as f64, rows.min(columns) as f64);
    let area = gpu.multiprocessors * TILE;
    (long * short > area).then_some(())?;
    let width = short.min(area.sqrt());
    let line = Bytes(*left.shape.last()? as f64 * f64::from(left.dtype.size));
    // Of a part of the result that is so long.
    let missed = |length: f64| {
        let written = Bytes(length * width * f64::from(result.dtype.size));
        1.0 - gpu.surviving(line * (length + width) + written)
    };
    let (waves, bands) = (long * width / area, short / width);
    let lines =
        short * (waves - 1.0).max(0.0) * missed(area / width) + long * (bands - 1.0) * missed(long);
    Some(line * lines * (result.elements() / (long * short)))
}
