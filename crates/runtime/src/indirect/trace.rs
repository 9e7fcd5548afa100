//! Questions about the addresses that a survey has written down.

use kernroof_ir::{ArrayId, Touch};

use crate::stage::StageCall;

/// For each cell, the byte offset of each touch.
pub(super) struct Trace<'a> {
    call: StageCall<'a>,
    touches: &'a [Touch],
    bytes: Vec<u8>,
}

/// One cell writes an element that another touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Meeting {
    pub array: ArrayId,
    pub writer: u64,
    pub other: u64,
}

/// The distinct elements of an array that is accessed indirectly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scattered {
    /// The array.
    pub array: ArrayId,
    /// Those that are read.
    pub loaded: u64,
    /// Those that are written.
    pub stored: u64,
    /// Those that are read, written or both.
    pub resident: u64,
}

pub(super) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word))
}

impl<'a> Trace<'a> {
    pub fn new(call: StageCall<'a>, touches: &'a [Touch], bytes: Vec<u8>) -> Self {
        Self {
            call,
            touches,
            bytes,
        }
    }

    pub fn meeting(&self) -> Option<Meeting> {
        self.arrays().into_iter().find_map(|array| {
            let mut written = self.room_for(array, &[true]);
            // A cell may touch what it writes itself, so it is looked at before it is noted.
            let twice = self.cells().find_map(|cell| {
                let stores = || self.offsets(cell, array, true);
                let taken = stores().find(|&offset| written.contains(offset));
                stores().for_each(|offset| written.insert(offset));
                Some((cell, taken?))
            });
            let writes =
                |cell, offset| self.offsets(cell, array, true).any(|other| other == offset);
            let (other, offset) = twice.or_else(|| {
                self.cells().find_map(|cell| {
                    let is_foreign =
                        |&offset: &i64| written.contains(offset) && !writes(cell, offset);
                    Some((cell, self.offsets(cell, array, false).find(is_foreign)?))
                })
            })?;
            let writer = self.cells().find(|&cell| writes(cell, offset))?;
            Some(Meeting {
                array,
                writer,
                other,
            })
        })
    }

    /// For each cell, the first turn after those of all earlier cells that it meets.
    pub fn turns(&self) -> Vec<usize> {
        let mut written = self.arrays();
        written.retain(|&array| self.call.nest.body.writes(array));
        let mut next = rustc_hash::FxHashMap::<(ArrayId, i64), usize>::default();
        let turn = |cell| {
            let elements = written.iter().flat_map(|&array| {
                let offsets = [false, true].map(|stores| self.offsets(cell, array, stores));
                offsets
                    .into_iter()
                    .flatten()
                    .map(move |offset| (array, offset))
            });
            let elements = Vec::from_iter(elements);
            let turn = elements
                .iter()
                .filter_map(|own| next.get(own).copied())
                .fold(0, usize::max);
            next.extend(elements.into_iter().map(|element| (element, turn + 1)));
            turn
        };
        self.cells().map(turn).collect()
    }

    /// The byte offset of each touch, cell by cell.
    pub fn all_offsets(&self) -> Vec<i64> {
        words(&self.bytes).map(|word| word as i64).collect()
    }

    pub fn scattered(&self) -> Vec<Scattered> {
        let count = |array, kinds: &[bool]| {
            let mut elements = self.room_for(array, kinds);
            for &stores in kinds {
                let offsets = self
                    .cells()
                    .flat_map(|cell| self.offsets(cell, array, stores));
                offsets.for_each(|offset| elements.insert(offset));
            }
            let ones = elements.bits.iter().map(|word| word.count_ones());
            ones.map(u64::from).sum()
        };
        let counts = |array| Scattered {
            array,
            loaded: count(array, &[false]),
            stored: count(array, &[true]),
            resident: count(array, &[false, true]),
        };
        self.arrays().into_iter().map(counts).collect()
    }

    /// An empty set that can take the stores or loads of `array`, by their `kinds`.
    fn room_for(&self, array: ArrayId, kinds: &[bool]) -> Elements {
        let size = self.call.kernel.arrays[array.0].element.size();
        let of_kind =
            |&stores| (self.cells()).flat_map(move |cell| self.offsets(cell, array, stores));
        let offsets = kinds.iter().flat_map(of_kind).map(|offset| [offset; 2]);
        let ends = offsets.reduce(|[a, b], [c, d]| [a.min(c), b.max(d)]);
        let [start, last] = ends.unwrap_or_default();
        Elements {
            bits: vec![0; (last - start) as usize / size / 64 + 1],
            start,
            shift: size.ilog2(),
        }
    }

    fn cells(&self) -> std::ops::Range<u64> {
        0..(self.bytes.len() / 8 / self.touches.len()) as u64
    }

    fn arrays(&self) -> Vec<ArrayId> {
        let mut arrays = Vec::from_iter(self.touches.iter().map(|touch| touch.array));
        arrays.sort_unstable();
        arrays.dedup();
        arrays
    }

    /// A cell's stores or else its loads of `array`.
    fn offsets(&self, cell: u64, array: ArrayId, stores: bool) -> impl Iterator<Item = i64> {
        let own = words(&self.bytes[8 * cell as usize * self.touches.len()..]);
        let touches = self.touches.iter().zip(own);
        let wanted =
            touches.filter(move |(touch, _)| (touch.array, touch.is_store) == (array, stores));
        wanted.map(|(_, offset)| offset as i64)
    }
}

/// A set of one array's elements, by their offsets. Pages that stay zero take no memory.
struct Elements {
    bits: Vec<u64>,
    start: i64,
    shift: u32,
}

impl Elements {
    fn contains(&self, offset: i64) -> bool {
        let number = (offset - self.start) as usize >> self.shift;
        (self.bits.get(number / 64)).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    fn insert(&mut self, offset: i64) {
        let number = (offset - self.start) as usize >> self.shift;
        self.bits[number / 64] |= 1 << (number % 64);
    }
}
