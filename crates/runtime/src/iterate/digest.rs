//! A 64-bit digest of an array's bits, with all NaNs counted as one.
//!
//! It is computed where the array lies, so comparing two results takes neither a second copy nor a
//! transfer. Each element adds a one-to-one function of its bits, so a single wrong bit always shows.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kernroof_cuda::{Function, Module};
use kernroof_ir::Type;
use kernroof_toolchain::compile_cuda;

use crate::buffer::Buffer;
use crate::memo::Memo;
use crate::{Error, Gpu, Place, threads};

const SOURCE: &str = r#"
typedef unsigned long long word;
extern "C" __global__ void digest(const unsigned char* from, word count, word size, word magnitude,
                                  word infinity, word* total) {
    word sum = 0;
    for (word at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
        word bits = size == 8 ? ((const word*)from)[at] : size == 4 ? ((const unsigned*)from)[at] : from[at];
        bits = ((bits & magnitude) > infinity ? magnitude : bits) + at * 0x9e3779b97f4a7c15ull;
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
        bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
        sum += bits ^ bits >> 31;
    }
    atomicAdd(total, sum);
}
"#;

/// How memory is read.
#[derive(Clone, Copy)]
struct Elements {
    start: u64,
    count: u64,
    size: u64,
    /// The bits of a float without its sign, and the largest of those that is a number.
    magnitude: u64,
    infinity: u64,
}

/// The digest of these addresses, once the place's stream has finished.
///
/// # Safety
/// They can be read.
pub(super) unsafe fn digest(place: Place, span: Range<u64>, ty: Type) -> Result<u64, Error> {
    let is_whole = (span.start | span.end).is_multiple_of(ty.size() as u64);
    let (size, magnitude, infinity) = match ty {
        Type::Float32 if is_whole => (4, u64::from(u32::MAX >> 1), f32::INFINITY.to_bits().into()),
        Type::Float64 if is_whole => (8, u64::MAX >> 1, f64::INFINITY.to_bits()),
        _ => (1, 0, 0),
    };
    let (start, count) = (span.start, (span.end - span.start) / size);
    let elements = Elements {
        start,
        count,
        size,
        magnitude,
        infinity,
    };
    // SAFETY: the caller's promise.
    unsafe {
        match place {
            Place::Host => Ok(on_host(elements)),
            Place::Gpu(gpu) => on_gpu(elements, gpu),
        }
    }
}

unsafe fn on_host(it: Elements) -> u64 {
    let (total, shares) = (
        AtomicU64::new(0),
        threads::available().min(1 + (it.count >> 16) as usize),
    );
    threads::run(shares, &|share| {
        let [first, end] = [share, share + 1].map(|end| it.count * end as u64 / shares as u64);
        let term = |at: u64| {
            let address = it.start + at * it.size;
            // SAFETY: the caller's promise, and the address is aligned to the size.
            let bits = unsafe {
                match it.size {
                    8 => *(address as *const u64),
                    4 => (*(address as *const u32)).into(),
                    _ => (*(address as *const u8)).into(),
                }
            };
            let bits = if bits & it.magnitude > it.infinity {
                it.magnitude
            } else {
                bits
            };
            // The finaliser of SplitMix64.
            let bits = bits.wrapping_add(at.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            bits ^ bits >> 31
        };
        total.fetch_add((first..end).map(term).fold(0, u64::wrapping_add), Relaxed);
    });
    total.into_inner()
}

unsafe fn on_gpu(it: Elements, gpu: Gpu) -> Result<u64, Error> {
    static FUNCTIONS: std::sync::LazyLock<Memo<(u32, u32), Function>> =
        std::sync::LazyLock::new(|| Memo::new(16));
    let (_context, capability) = (gpu.context.enter()?, gpu.device.compute_capability()?);
    let function = FUNCTIONS.get_or_make(capability, || {
        Ok::<_, Error>(Module::load(&compile_cuda(SOURCE, capability)?.bytes)?.function("digest")?)
    })?;
    let total = Buffer::new(Place::Gpu(gpu), 8, 0)?;
    let mut words = [
        it.start,
        it.count,
        it.size,
        it.magnitude,
        it.infinity,
        total.address(),
    ];
    let mut pointers = words
        .each_mut()
        .map(|it| std::ptr::from_mut(it).cast::<c_void>());
    // SAFETY: the caller's promise; these are the kernel's parameters, and it writes only the total.
    unsafe {
        kernroof_cuda::fill(total.address(), 0, 8, gpu.stream)?;
        function.launch_sharing([1024, 1, 1], [256, 1, 1], 0, gpu.stream, &mut pointers)?;
    }
    Ok((total.read()?.iter()).fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tells_values_apart(place: Place) {
        let of = |values: &[f32], place| {
            let bytes = Vec::from_iter(values.iter().flat_map(|it| it.to_ne_bytes()));
            let mut buffer = Buffer::new(place, bytes.len(), 0).unwrap();
            buffer.write(&bytes).unwrap();
            let span = buffer.address()..buffer.address() + bytes.len() as u64;
            // SAFETY: the span is the buffer.
            unsafe { digest(place, span, Type::Float32) }.unwrap()
        };
        let usual = of(&[0.0, 1.0, f32::NAN], place);
        assert_eq!(usual, of(&[0.0, 1.0, -f32::NAN], place));
        assert_ne!(usual, of(&[-0.0, 1.0, f32::NAN], place));
        assert_ne!(usual, of(&[1.0, 0.0, f32::NAN], place));
        assert_ne!(usual, of(&[0.0, 1.0, f32::INFINITY], place));
    }

    #[test]
    fn any_changed_bit_or_exchange_shows_but_no_nan_payload() {
        tells_values_apart(Place::Host);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn any_changed_bit_or_exchange_shows_but_no_nan_payload_needing_gpu() {
        tells_values_apart(Place::Gpu(crate::tests::first_gpu()));
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn the_gpu_code_compiles_needing_nvrtc() {
        assert_eq!(
            compile_cuda(SOURCE, (9, 0))
                .unwrap()
                .spilled_bytes
                .unwrap_or(0),
            0
        );
    }
}
