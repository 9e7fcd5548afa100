//! The arrays and scalars of one copy of the loops.
//!
//! Each array starts a cache line, at its own place within a page, so that no two meet in a cache's
//! sets by an accident of allocation. Huge pages are asked for, as the probe does.

use std::ffi::c_void;
use std::io::{self, Read, Write};
use std::ops::Range;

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
/// The room for a scalar, which may be complex.
const SLOT: usize = 16;

pub(super) type Entry = unsafe extern "C" fn(*const *mut c_void, *const *mut c_void);

/// The bytes of each array in one block of memory, and the size of the block.
pub(super) fn lay_out(outline: &Outline) -> (Vec<Range<usize>>, usize) {
    let skew = (PAGE / outline.arrays.len().max(1) / LINE).max(1) * LINE;
    let (mut places, mut end) = (Vec::new(), 0_usize);
    for (number, array) in outline.arrays.iter().enumerate() {
        let lengths = array.shape.iter().map(|&length| length.max(0) as usize);
        let page = end.checked_next_multiple_of(PAGE).unwrap_or(end);
        let start = page.saturating_add(number * skew % PAGE);
        end = start.saturating_add(lengths.fold(array.element_size, usize::saturating_mul));
        places.push(start..end);
    }
    (places, end)
}

/// What the loops work on.
#[derive(Debug)]
pub struct Data {
    unit: AsWritten,
    /// The arrays, and then the scalars.
    memory: Mapping,
    arrays: Vec<Range<usize>>,
    scalars: Vec<usize>,
    /// Where the scalars start that the loops write, with the bytes that each call starts from.
    results: Vec<(usize, [u8; SLOT])>,
    /// The addresses of the arrays, and then those of the scalars.
    addresses: Vec<usize>,
    values: Values,
}

impl Data {
    /// With `values`, first touched in slabs by so many threads. Not for use within a thread's share.
    pub fn new(loops: &Loops, values: Values, threads: usize) -> Result<Self, Error> {
        let mut data = Self::blank(loops)?;
        data.fill(values, threads);
        Ok(data)
    }

    /// With no page touched.
    pub(super) fn blank(loops: &Loops) -> Result<Self, Error> {
        let unit = loops.as_written();
        let (arrays, end) = lay_out(loops.outline());
        let slot = |number: usize| {
            end.div_ceil(SLOT)
                .saturating_add(number)
                .saturating_mul(SLOT)
        };
        let (count, size) = (unit.scalars.len(), slot(unit.scalars.len()));
        let bytes = Bytes(size as f64);
        let memory = Mapping::huge(size).map_err(|reason| Error::Allocation { bytes, reason })?;
        let scalars = Vec::from_iter((0..count).map(slot));
        let starts = arrays.iter().map(|bytes| &bytes.start).chain(&scalars);
        let base = memory.start().expose_provenance();
        Ok(Self {
            addresses: starts.map(|start| base + start).collect(),
            unit,
            memory,
            arrays,
            scalars,
            results: Vec::new(),
            values: Values::default(),
        })
    }

    /// Hands the arrays and scalars to another process, which [`Self::receive`]s them.
    pub(super) fn send(self, output: &mut impl Write) -> io::Result<()> {
        self.memory.drain_into(output)
    }

    /// Takes them from data of the same loops, which was filled with `values`.
    pub(super) fn receive(&mut self, values: Values, input: &mut impl Read) -> io::Result<()> {
        self.values = values;
        input.read_exact(&mut self.memory)
    }

    /// The bytes of an array, by its number in the outline.
    pub fn array(&self, array: usize) -> &[u8] {
        &self.memory[self.arrays[array].clone()]
    }

    /// Where an array lies. It may be written through this while `self` is not otherwise used.
    pub fn address(&self, array: usize) -> u64 {
        self.addresses[array] as u64
    }

    /// A scalar, or its real part, by its number in [`AsWritten::scalars`].
    pub fn scalar(&self, scalar: usize) -> Constant {
        let bytes = &self.memory[self.scalars[scalar]..];
        Constant::read(self.unit.scalars[scalar].ty, bytes)
    }

    /// What the arrays and scalars are.
    pub fn unit(&self) -> &AsWritten {
        &self.unit
    }

    /// What the data was filled with.
    pub fn values(&self) -> Values {
        self.values
    }

    pub(super) fn fill(&mut self, values: Values, threads: usize) {
        self.values = values;
        self.results.clear();
        for (scalar, &start) in self.unit.scalars.iter().zip(&self.scalars) {
            let (mut slot, [real, imaginary]) = ([0; SLOT], values.of_scalar(scalar));
            real.write(&mut slot);
            imaginary.write(&mut slot[scalar.ty.size()..]);
            self.memory[start..][..SLOT].copy_from_slice(&slot);
            self.results
                .extend(scalar.is_result.then_some((start, slot)));
        }
        (0..self.arrays.len()).for_each(|number| self.fill_array(number, threads));
    }

    /// Gives the arrays that the loops write their first values again.
    pub(super) fn restore(&mut self) {
        for number in 0..self.arrays.len() {
            if self.unit.arrays[number].is_written {
                self.fill_array(number, 1);
            }
        }
    }

    fn fill_array(&mut self, number: usize, threads: usize) {
        let array = &self.unit.arrays[number];
        let (ty, size) = (array.element, array.element.size());
        let (address, count) = (self.addresses[number], self.arrays[number].len() / size);
        let border = |thread: usize| (count as u128 * thread as u128 / threads as u128) as usize;
        let indices = array
            .index_range
            .as_ref()
            .map(|range| index_cycle(ty, range));
        let period = indices.map_or(PERIOD, |(_, cycle)| cycle);
        let value = |at: u64| match indices {
            Some((lowest, cycle)) => Constant::from_integer(ty, lowest + i128::from(at % cycle)),
            None => self.values.element(ty, number, at),
        };
        threads::run(threads, &|thread| {
            let (first, end) = (border(thread), border(thread + 1));
            let start = std::ptr::with_exposed_provenance_mut::<u8>(address + first * size);
            // SAFETY: the slabs are disjoint parts of the array, and `self` is borrowed exclusively.
            let slab = unsafe { std::slice::from_raw_parts_mut(start, (end - first) * size) };
            repeat(slab, size, period, |at| value(first as u64 + at));
        });
        for member in &array.members {
            let structs = self.memory[self.arrays[number].clone()].chunks_mut(member.stride);
            for (at, bytes) in (0..).zip(structs) {
                (self.values.of_member(member, number, at)).write(&mut bytes[member.offset..]);
            }
        }
    }

    /// Calls the loops' entry. Sums start afresh.
    ///
    /// # Safety
    /// `entry` is that of the loops that this was made for, and their bounds have been proved.
    pub(super) unsafe fn pass_to(&mut self, entry: Entry) {
        for (start, first) in &self.results {
            self.memory[*start..][..SLOT].copy_from_slice(first);
        }
        let (arrays, scalars) = self.addresses.split_at(self.arrays.len());
        // SAFETY: the caller's promise.
        unsafe { entry(arrays.as_ptr().cast(), scalars.as_ptr().cast()) }
    }

    /// The largest size of the binary exponent of what the loops wrote, as a share of the type's range:
    /// 1 or more where a number is not normal. It looks at about `most` numbers of each array.
    pub(super) fn drift(&self, most: usize) -> f64 {
        let arrays = self.unit.arrays.iter().enumerate();
        let written = arrays.filter(|(_, array)| array.is_written);
        let elements = written.flat_map(|(number, array)| {
            let all = self.array(number).chunks(array.element.size());
            let stride = (all.len() / most) | 1;
            all.step_by(stride)
                .map(|bytes| Constant::read(array.element, bytes))
        });
        let results = (0..self.scalars.len()).filter(|&number| self.unit.scalars[number].is_result);
        let numbers = elements.chain(results.map(|number| self.scalar(number)));
        numbers.map(exponent_share).fold(0.0, f64::max)
    }
}

/// Zero and integers are harmless.
fn exponent_share(number: Constant) -> f64 {
    let (magnitude, bits) = match number.ty() {
        Type::Float64 => (number.bits() << 1, 11),
        Type::Float32 => (number.bits() << 33, 8),
        _ => return 0.0,
    };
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
        number(at).write(place);
    }
    while done < bytes.len() {
        let more = done.min(bytes.len() - done);
        bytes.copy_within(..more, done);
        done += more;
    }
}
