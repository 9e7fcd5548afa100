//! A 64-bit digest of an array's bits, with all NaNs counted as one.
//!
//! It is computed where the array lies, so comparing two results takes neither a second copy nor a
//! transfer. Each element adds a one-to-one function of its bits, so a single wrong bit always shows.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use kernroof_ir::{
    Access, Array, ArrayId, Binary, Builder, Comparison, Extent, Kernel, Layout, Loop, LoopId,
    Nest, Op, Reduction, Type, Variable,
};

use crate::buffer::Buffer;
use crate::memo::Memo;
use crate::{Arguments, Error, Executable, Options, Place};

/// The digest of these addresses, once the place's stream has finished.
///
/// # Safety
/// They can be read.
#[doc(hidden)]
pub unsafe fn digest(place: Place, span: Range<u64>, ty: Type) -> Result<u64, Error> {
    static KERNELS: LazyLock<Memo<Type, Arc<Executable>>> = LazyLock::new(|| Memo::new(5));
    let is_whole = (span.start | span.end).is_multiple_of(ty.size() as u64);
    let ty = if ty.is_float() && is_whole {
        ty
    } else {
        Type::UInt8
    };
    let make = || Ok::<_, Infallible>(Executable::new(kernel(ty), Options::default()).into());
    let Ok(executable) = KERNELS.get_or_make(ty, make);
    let (total, count) = (
        Buffer::new(place, 8, 0)?,
        (span.end - span.start) / ty.size() as u64,
    );
    if let Place::Gpu(gpu) = place {
        let _context = gpu.context.enter()?;
        // SAFETY: that is the buffer's length. The host's is zero already.
        unsafe { kernroof_cuda::fill(total.address(), 0, 8, gpu.stream) }?;
    }
    let arguments = Arguments {
        layouts: vec![
            Layout::row_major(span.start, &[count as i64], ty.size()),
            Layout::row_major(total.address(), &[], 8),
        ],
        scalars: Vec::new(),
        place,
    };
    // SAFETY: the caller's promise, and the kernel writes only the total.
    unsafe { executable.run(&arguments) }?;
    Ok((total.read()?.iter()).fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// Sums a hash of each element's bits and place.
fn kernel(ty: Type) -> Kernel {
    // The bits of a float without its sign, and the largest of those that is a number.
    let (element, magnitude, infinity) = match ty {
        Type::Float16 => (Type::UInt16, 0x7fff, 0x7c00),
        Type::BFloat16 => (Type::UInt16, 0x7fff, 0x7f80),
        Type::Float32 => (
            Type::UInt32,
            u64::from(u32::MAX >> 1),
            f32::INFINITY.to_bits().into(),
        ),
        Type::Float64 => (Type::UInt64, u64::MAX >> 1, f64::INFINITY.to_bits()),
        _ => (ty, 0, 0),
    };
    let (mut body, word, counter) = (
        Builder::default(),
        Type::UInt64,
        Variable::Counter(LoopId(0)),
    );
    let [magnitude, infinity, golden] =
        [magnitude, infinity, 0x9e37_79b9_7f4a_7c15].map(|bits| body.integer(word, bits.into()));
    let (array, subscripts) = (ArrayId(0), vec![counter.into()]);
    let loaded = body.add(Op::Load(Access { array, subscripts }), element);
    let at = body.add(Op::Variable(counter), Type::Int64);
    let [bits, at] = [loaded, at].map(|value| body.convert(value, word));
    let unsigned = body.binary(Binary::And, bits, magnitude);
    let is_nan = body.compare(Comparison::Less, infinity, unsigned);
    let bits = body.select(is_nan, magnitude, bits);
    let salt = body.binary(Binary::Multiply, at, golden);
    let mut hash = body.binary(Binary::Add, bits, salt);
    // The finaliser of SplitMix64.
    for round in [
        [30, 0xbf58_476d_1ce4_e5b9],
        [27, 0x94d0_49bb_1331_11eb],
        [31, 1],
    ] {
        let [count, factor] = round.map(|number| body.integer(word, number));
        let high = body.binary(Binary::ShiftRight, hash, count);
        let mixed = body.binary(Binary::Xor, hash, high);
        hash = body.binary(Binary::Multiply, mixed, factor);
    }
    body.add(Op::Reduce(Reduction::Sum, ArrayId(1), hash), word);
    let parameter = |name: &str, element, shape| Array {
        name: name.into(),
        member: None,
        is_complex: false,
        element,
        shape,
        strides: None,
    };
    let all = Loop {
        start: 0.into(),
        stop: Variable::Extent(array, 0).into(),
        step: 1,
    };
    Kernel {
        name: "digest".into(),
        arrays: vec![
            parameter("bits", element, vec![Extent::Any]),
            parameter("total", word, Vec::new()),
        ],
        scalars: Vec::new(),
        nests: vec![Nest {
            loops: vec![all],
            body: body.finish(),
        }],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tells_values_apart(place: Place) {
        let of = |values: &[f32], place| {
            let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_ne_bytes()));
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
    fn a_long_array_has_the_sum_of_splitmix_over_its_elements() {
        let values = Vec::from_iter((0..1000).map(|at| f64::from(at).sin()));
        let hash = |(value, at): (&f64, u64)| {
            let bits = (value.to_bits()).wrapping_add(at.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            bits ^ bits >> 31
        };
        let expected = values.iter().zip(0..).map(hash).fold(0, u64::wrapping_add);
        let start = values.as_ptr() as u64;
        // SAFETY: the span is the vector.
        let found = unsafe { digest(Place::Host, start..start + 8000, Type::Float64) };
        assert_eq!(found.unwrap(), expected.swap_bytes());
    }
}
