//! The arrays and scalars of one copy of the loops.
//!
//! Each array starts a cache line, at its own place within a page, so that no two meet in a cache's
//! sets by an accident of allocation. Huge pages are asked for, as the probe does.

use std::ffi::c_void;
use std::io::{self, Read, Write};

use kernroof_cfront::{AsWritten, Loops};
use kernroof_host::Mapping;
use kernroof_ir::outline::Outline;
use kernroof_ir::{Constant, Type};
use kernroof_runtime::threads;
use kernroof_units::Bytes;

use super::values::{PERIOD, index_cycle};
use super::{Error, Values};

const LINE: usize = 64;
const PAGE: usize = 4096;

/// Where each array starts in one block of memory and how long it is, and the size of the block.
pub(super) fn lay_out(outline: &Outline) -> (Vec<(usize, usize)>, usize) {
    let skew = (PAGE / outline.arrays.len().max(1) / LINE).max(1) * LINE;
    let (mut places, mut end) = (Vec::new(), 0_usize);
    for (at, array) in outline.arrays.iter().enumerate() {
        let lengths = array.shape.iter().map(|&it| it.max(0) as usize);
        let bytes = lengths.fold(array.element_size, usize::saturating_mul);
        let start = end
            .checked_next_multiple_of(PAGE)
            .unwrap_or(end)
            .saturating_add(at * skew % PAGE);
        places.push((start, bytes));
        end = start.saturating_add(bytes);
    }
    (places, end)
}

/// What the loops work on.
#[derive(Debug)]
pub struct Data {
    unit: AsWritten,
    memory: Mapping,
    /// In `memory`.
    places: Vec<(usize, usize)>,
    /// Room for a complex number each.
    scalars: Vec<[u64; 2]>,
    /// The scalars that the loops write, with the values that each call starts from.
    results: Vec<(usize, [u64; 2])>,
    /// The addresses of the arrays and of the scalars.
    arguments: [Vec<usize>; 2],
    values: Values,
}

impl Data {
    /// With `values`, first touched in slabs by so many threads. Not for use within a thread's share.
    pub fn new(loops: &Loops, values: Values, threads: usize) -> Result<Self, Error> {
        let mut data = Self::blank(loops, values)?;
        data.fill(values, threads, true);
        Ok(data)
    }

    /// With no page touched.
    pub(super) fn blank(loops: &Loops, values: Values) -> Result<Self, Error> {
        let (unit, (places, size)) = (loops.as_written(), lay_out(loops.outline()));
        let bytes = Bytes(size as f64);
        let memory = Mapping::huge(size).map_err(|reason| Error::Allocation { bytes, reason })?;
        let mut scalars = vec![[0; 2]; unit.scalars.len()];
        let start = memory.start().expose_provenance();
        let arguments = [
            places.iter().map(|it| start + it.0).collect(),
            (scalars
                .iter_mut()
                .map(|it| it.as_mut_ptr().expose_provenance()))
            .collect(),
        ];
        Ok(Self {
            unit,
            memory,
            places,
            scalars,
            results: Vec::new(),
            arguments,
            values,
        })
    }

    /// Hands the arrays and scalars to another process, which [`Self::receive`]s them.
    pub(super) fn send(self, output: &mut impl Write) -> io::Result<()> {
        for word in self.scalars.as_flattened() {
            output.write_all(&word.to_ne_bytes())?;
        }
        self.memory.drain_into(output)
    }

    /// Takes them from data of the same loops, which was filled with `values`.
    pub(super) fn receive(&mut self, values: Values, input: &mut impl Read) -> io::Result<()> {
        self.values = values;
        for word in self.scalars.as_flattened_mut() {
            let mut bytes = [0; 8];
            input.read_exact(&mut bytes)?;
            *word = u64::from_ne_bytes(bytes);
        }
        input.read_exact(&mut self.memory)
    }

    /// The bytes of an array, by its number in the outline.
    pub fn array(&self, array: usize) -> &[u8] {
        let (start, bytes) = self.places[array];
        &self.memory[start..start + bytes]
    }

    /// Where an array lies. It may be written through this while `self` is not otherwise used.
    pub fn address(&self, array: usize) -> u64 {
        self.arguments[0][array] as u64
    }

    /// A scalar, or its real part, by its number in [`AsWritten::scalars`].
    pub fn scalar(&self, scalar: usize) -> Constant {
        let ty = self.unit.scalars[scalar].ty;
        read(ty, &self.scalars[scalar][0].to_ne_bytes()[..ty.size()])
    }

    /// What the data was filled with.
    pub fn values(&self) -> Values {
        self.values
    }

    /// Gives all that the loops write its first value again.
    pub(super) fn restore(&mut self) {
        self.fill(self.values, 1, false);
    }

    pub(super) fn fill(&mut self, values: Values, threads: usize, all: bool) {
        self.values = values;
        self.results.clear();
        for (at, scalar) in self.unit.scalars.iter().enumerate() {
            let value = scalar.value.unwrap_or_else(|| values.scalar(scalar.ty));
            let (mut bytes, size) = ([0; 16], scalar.ty.size());
            let parts = if scalar.is_complex && scalar.value.is_none() {
                2
            } else {
                1
            };
            bytes
                .chunks_mut(size)
                .take(parts)
                .for_each(|part| write(value, part));
            let word = |at: usize| u64::from_ne_bytes(std::array::from_fn(|byte| bytes[at + byte]));
            self.scalars[at] = [word(0), word(8)];
            self.results
                .extend(scalar.is_result.then_some((at, self.scalars[at])));
        }
        for (number, array) in self
            .unit
            .arrays
            .iter()
            .enumerate()
            .filter(|it| all || it.1.is_written)
        {
            let (ty, size) = (array.element, array.element.size());
            let (start, count) = (self.arguments[0][number], self.places[number].1 / size);
            threads::run(threads, &|thread| {
                let [first, end] = [thread, thread + 1]
                    .map(|it| (count as u128 * it as u128 / threads as u128) as usize);
                let start = std::ptr::with_exposed_provenance_mut::<u8>(start + first * size);
                // SAFETY: the slabs are disjoint parts of the array, and `self` is borrowed exclusively.
                let slab = unsafe { std::slice::from_raw_parts_mut(start, (end - first) * size) };
                match &array.index_range {
                    Some(range) => {
                        let (lowest, cycle) = index_cycle(ty, range);
                        let index =
                            |at| Constant::from_integer(ty, lowest + i128::from(at % cycle));
                        repeat(slab, size, cycle, |at| index(first as u64 + at));
                    }
                    None => repeat(slab, size, PERIOD, |at| {
                        values.element(ty, number, first as u64 + at)
                    }),
                }
            });
        }
    }

    /// Calls the loops' entry. Sums start afresh.
    ///
    /// # Safety
    /// `entry` is that of the loops that this was made for, and their bounds have been proved.
    pub(super) unsafe fn pass_to(&mut self, entry: Entry) {
        for &(at, value) in &self.results {
            self.scalars[at] = value;
        }
        let [arrays, scalars] = self.arguments.each_ref().map(|it| it.as_ptr().cast());
        // SAFETY: the caller's promise.
        unsafe { entry(arrays, scalars) }
    }

    /// The largest size of the binary exponent of what the loops wrote, as a share of the type's range:
    /// 1 or more where a number is not normal. It looks at about `most` numbers of each array.
    pub(super) fn drift(&self, most: usize) -> f64 {
        let share = |ty: Type, bytes: &[u8]| match (ty, bytes.try_into(), bytes.try_into()) {
            (Type::Float64, Ok(bytes), _) => exponent_share(u64::from_ne_bytes(bytes) << 1, 11),
            (Type::Float32, _, Ok(bytes)) => {
                exponent_share(u64::from(u32::from_ne_bytes(bytes)) << 33, 8)
            }
            _ => 0.0,
        };
        let mut largest = 0.0_f64;
        for (number, array) in self
            .unit
            .arrays
            .iter()
            .enumerate()
            .filter(|it| it.1.is_written)
        {
            let numbers = self.array(number).chunks(array.element.size());
            let step = (numbers.len() / most) | 1;
            largest = (numbers.step_by(step))
                .fold(largest, |most, it| most.max(share(array.element, it)));
        }
        let result = |&(at, _): &(usize, _)| {
            let ty = self.unit.scalars[at].ty;
            share(ty, &self.scalars[at][0].to_ne_bytes()[..ty.size()])
        };
        self.results.iter().map(result).fold(largest, f64::max)
    }
}

pub(super) type Entry = unsafe extern "C" fn(*const *mut c_void, *const *mut c_void);

/// For a number without its sign, in the highest bits, with so many bits of exponent. Zero is harmless.
fn exponent_share(magnitude: u64, bits: u32) -> f64 {
    let (exponent, bias) = ((magnitude >> (64 - bits)) as i64, (1 << (bits - 1)) - 1);
    match (magnitude, exponent) {
        (0, _) => 0.0,
        (_, 0) => 1.0,
        _ => (exponent - bias).abs() as f64 / (bias + 1) as f64,
    }
}

/// Fills `bytes` with numbers of `size` that recur after `period`.
fn repeat(bytes: &mut [u8], size: usize, period: u64, number: impl Fn(u64) -> Constant) {
    let mut done = bytes.len().min((period as usize).saturating_mul(size));
    for (at, place) in (0..).zip(bytes[..done].chunks_mut(size)) {
        write(number(at), place);
    }
    while done < bytes.len() {
        let more = done.min(bytes.len() - done);
        bytes.copy_within(..more, done);
        done += more;
    }
}

fn write(value: Constant, place: &mut [u8]) {
    place.copy_from_slice(&value.bits().to_le_bytes()[..place.len()]);
}

fn read(ty: Type, bytes: &[u8]) -> Constant {
    Constant::from_bits(
        ty,
        bytes
            .iter()
            .rev()
            .fold(0, |bits, &it| bits << 8 | u64::from(it)),
    )
}
