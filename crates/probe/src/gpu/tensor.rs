//! The rates of the tensor cores, on a large matrix product through cuBLASLt.
//!
//! These products run into the power limit, and random operands draw more than constant ones. So
//! the operands are random, a burst is timed after a rest, and the sustained rate only after the
//! clock has had time to fall.

use std::time::Duration;

use kernroof_cuda::{DeviceBuffer, MatrixFormat, MatrixProduct, Stream, copy_on_device};
use kernroof_machine::TensorRate;
use kernroof_units::{Flops, Seconds};

use super::bench::Bench;
use crate::error::{Error, Result, check_result};
use crate::survey::Survey;

const ORDER: usize = 8192;
/// The operands repeat after this many elements. It is prime, so that no two rows are alike.
const PERIOD: usize = 65521;
/// The power limit acts within about a second, and then makes the clock swing.
const WARM_UP: Seconds = Seconds(1.0);
const SAMPLE: Seconds = Seconds(0.5);
const BURSTS: usize = 8;
const REST: Duration = Duration::from_millis(30);

/// A binary floating-point format, by the number of bits in each part.
#[derive(Clone, Copy)]
struct Encoding {
    exponent: u32,
    fraction: u32,
}

const SINGLE: Encoding = Encoding::new(8, 23);
const HALF: Encoding = Encoding::new(5, 10);
const BRAIN: Encoding = Encoding::new(8, 7);
const E4M3: Encoding = Encoding::new(4, 3);

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub name: &'static str,
    kind: MatrixFormat,
    operand: Encoding,
    result: Encoding,
}

/// The formats that a GPU's tensor cores have.
pub(super) fn formats(capability: (u32, u32)) -> Vec<Format> {
    let all = [
        ((8, 0), "tf32", MatrixFormat::Tf32, SINGLE, SINGLE),
        ((7, 0), "fp16", MatrixFormat::Fp16, HALF, HALF),
        ((8, 0), "bf16", MatrixFormat::Bf16, BRAIN, BRAIN),
        ((8, 9), "fp8", MatrixFormat::Fp8, E4M3, BRAIN),
    ];
    let present = all.into_iter().filter(|&(oldest, ..)| oldest <= capability);
    present
        .map(|(_, name, kind, operand, result)| Format {
            name,
            kind,
            operand,
            result,
        })
        .collect()
}

impl Format {
    pub fn bytes(self) -> usize {
        self.operand.bytes()
    }
}

impl Encoding {
    const fn new(exponent: u32, fraction: u32) -> Self {
        Self { exponent, fraction }
    }

    fn bytes(self) -> usize {
        (1 + self.exponent + self.fraction) as usize / 8
    }

    fn bias(self) -> u32 {
        (1 << (self.exponent - 1)) - 1
    }

    /// A number of either sign, from 1/8 to 2 in size.
    fn random(self, random: &mut fastrand::Rng) -> u32 {
        let sign_and_exponent = random.u32(..2) << self.exponent | (self.bias() - random.u32(..4));
        sign_and_exponent << self.fraction | random.u32(..1 << self.fraction)
    }

    /// Exact for normal numbers. The others come out as tiny or huge, which serves a comparison.
    fn value(self, bits: u32) -> f64 {
        let is_negative = bits >> (self.exponent + self.fraction) & 1 == 1;
        let sign = if is_negative { -1.0 } else { 1.0 };
        let exponent =
            (bits >> self.fraction & ((1 << self.exponent) - 1)) as i32 - self.bias() as i32;
        let fraction = f64::from(bits & ((1 << self.fraction) - 1)) / f64::from(1 << self.fraction);
        sign * (1.0 + fraction) * 2f64.powi(exponent)
    }
}

impl Bench<'_> {
    pub fn matrix_products(&self, format: Format, survey: &mut Survey) -> Result<TensorRate> {
        let product = MatrixProduct::new(format.kind, ORDER)?;
        let mut random = fastrand::Rng::with_seed(1);
        let elements = Vec::from_iter((0..PERIOD).map(|_| format.operand.random(&mut random)));
        let operands = tiled(&elements, format.bytes(), 2 * ORDER * ORDER)?;
        let result = DeviceBuffer::allocate(ORDER * ORDER * format.result.bytes())?;
        let (a, b) = (
            operands.address(),
            operands.address() + operands.bytes() as u64 / 2,
        );
        let time = |algorithm, count| {
            // SAFETY: each of the three is a whole matrix of its format, and freeing waits for work.
            let queue = |_| unsafe { product.queue(algorithm, a, b, result.address()) };
            let total = self.time(count, |count| Ok((0..count).try_for_each(queue)?))?;
            Ok::<_, Error>(total / f64::from(count))
        };

        // The library may offer an algorithm that it then refuses.
        let trials =
            (0..product.algorithms()).map(|algorithm| Ok((time(algorithm, 4)?, algorithm)));
        let faster = |a: Result<(Seconds, usize)>, b| match (a, b) {
            (Ok(a), Ok(b)) if b < a => Ok(b),
            (Err(_), Ok(b)) => Ok(b),
            (a, _) => a,
        };
        let (once, algorithm) = trials.reduce(faster).unwrap_or(Err(Error::StoppedClock))?;
        let mut burst = once;
        for _ in 0..BURSTS {
            std::thread::sleep(REST);
            burst = burst.min(time(algorithm, 2)?);
        }
        let count = |span: Seconds| (span / once).clamp(1.0, 2000.0) as u32;
        result.fill(0, Stream::DEFAULT)?;
        time(algorithm, count(WARM_UP))?;
        let [once] = survey.best(|| Ok([time(algorithm, count(SAMPLE))?]))?;
        check(format, &elements, &result)?;
        let work = Flops(2.0 * (ORDER as f64).powi(3));
        Ok(TensorRate {
            format: format.name.into(),
            rate: work / once,
            burst: Some(work / burst.min(once)),
            nominal: None,
        })
    }
}

/// `count` elements of `size` bytes on the device: `elements` again and again.
fn tiled(elements: &[u32], size: usize, count: usize) -> Result<DeviceBuffer> {
    let buffer = DeviceBuffer::allocate(count * size)?;
    let bytes = Vec::from_iter(
        elements
            .iter()
            .flat_map(|element| element.to_le_bytes().into_iter().take(size)),
    );
    let (start, mut filled) = (buffer.address(), bytes.len().min(buffer.bytes()));
    buffer.write(&bytes[..filled])?;
    while filled < buffer.bytes() {
        let length = filled.min(buffer.bytes() - filled);
        // SAFETY: the source lies before the destination, and both in the buffer.
        unsafe { copy_on_device(start + filled as u64, start, length, Stream::DEFAULT) }?;
        filled += length;
    }
    Ok(buffer)
}

/// Compares some entries of the result with the host's.
fn check(format: Format, elements: &[u32], result: &DeviceBuffer) -> Result<()> {
    let operand = |at: usize| format.operand.value(elements[at % PERIOD]);
    for (row, column) in [(0, 0), (1, 2), (ORDER / 2, 77), (ORDER - 1, ORDER - 1)] {
        let term = |k| operand(row * ORDER + k) * operand((ORDER + column) * ORDER + k);
        let expected: f64 = (0..ORDER).map(term).sum();
        let typical = (0..ORDER).map(|k| term(k).powi(2)).sum::<f64>().sqrt();
        let (mut bits, size) = ([0; 4], format.result.bytes());
        result.read((column * ORDER + row) * size, &mut bits[..size])?;
        let (found, name) = (format.result.value(u32::from_le_bytes(bits)), format.name);
        let kernel = format!("{name} product ({found} for {expected} at {row}, {column})");
        check_result(
            (found - expected).abs() <= 0.03 * (typical + expected.abs()),
            &kernel,
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_mean_what_the_formats_say() {
        assert_eq!(SINGLE.value((-0.3f32).to_bits()), f64::from(-0.3f32));
        assert_eq!(
            [HALF.value(0x7bff), BRAIN.value(0xc040), E4M3.value(0x7e)],
            [65504.0, -3.0, 448.0]
        );
    }

    #[test]
    fn random_operands_are_normal_numbers_near_one() {
        let mut random = fastrand::Rng::with_seed(2);
        for encoding in [SINGLE, HALF, BRAIN, E4M3].repeat(100) {
            let bits = encoding.random(&mut random);
            assert_eq!(u64::from(bits) >> (8 * encoding.bytes()), 0);
            assert!((0.125..2.0).contains(&encoding.value(bits).abs()));
        }
    }
}
