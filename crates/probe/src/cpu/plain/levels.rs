//! Plain loops on data in each level: mixes of streams, blends with other work, and capacities.
//!
//! A blend is a copy with about as much arithmetic, L1 loads or L2 loads beside it, and each part is
//! also timed alone. The last cache's effective capacity is the size at which a copy has slowed half
//! way to memory's rate. In memory, a copy that prefetches and streams is blended too.

use std::time::Instant;

use kernroof_machine::{Blend, ColumnWalks, Mix, NearWork, PlainLevel};
use kernroof_toolchain::{CCompiler, SharedLibrary};
use kernroof_units::{Bytes, Cycles, Seconds};

use super::columns::Columns;
use super::compile::compile;
use super::samples::{Depth, Samples};
use super::shapes::{BLENDED, Case, MIXES, Shape, shapes, source};
use crate::cpu::working_sets::WorkingSets;
use crate::cpu::workspace::{GRANULE, Workspace};
use crate::error::Result;

type Function = unsafe extern "C" fn(*mut u8, i64, i64, i64, *const u8, i64);

const LINE: usize = 64;
const PAGE: usize = 4096;
/// The sizes at which a cache is tried, as shares of its own.
const FILLINGS: [f64; 6] = [0.125, 0.25, 0.5, 0.75, 1.0, 1.5];

struct Level {
    number: Option<u8>,
    working_set: usize,
    /// Its size with those further in, which a victim cache adds to its own.
    capacity: usize,
    blends: Vec<BlendCases>,
}

#[derive(Clone, Copy)]
struct BlendCases {
    work: NearWork,
    /// The loop on nearer data.
    near: Case,
    /// The copy alone on the level's data.
    far: Case,
    /// The same loop as `near` on that.
    together: Case,
}

pub(super) struct Levels {
    levels: Vec<Level>,
    /// The working set of the last.
    memory: usize,
    depth: Depth,
    functions: Vec<(Shape, Function)>,
    workspace: Workspace,
    near: Workspace,
    columns: Columns,
    _library: SharedLibrary,
}

impl Levels {
    pub fn new(
        compiler: &CCompiler,
        width: usize,
        sets: &WorkingSets,
        depth: Depth,
    ) -> Result<Self> {
        let (shapes, library) = (shapes(), compile(compiler, &source(), width)?);
        // SAFETY: this is the signature in `STREAMS`, and the library is kept.
        let load = |(at, &shape)| Ok((shape, unsafe { library.symbol(&format!("loop{at}")) }?));
        let functions = shapes.iter().enumerate().map(load).collect::<Result<_>>()?;

        let caches = (sets.caches.iter())
            .map(|cache| (Some(cache.level), cache.working_set, cache.capacity));
        let level = |(number, working_set, capacity)| Level {
            number,
            working_set,
            capacity,
            blends: Vec::new(),
        };
        let largest_cache = sets.caches.iter().map(|cache| cache.working_set).max();
        Ok(Self {
            levels: caches.chain([(None, sets.memory, 0)]).map(level).collect(),
            memory: sets.memory,
            depth,
            functions,
            workspace: Workspace::new(sets.memory, 0)?,
            near: Workspace::new(largest_cache.unwrap_or(0), 1)?,
            columns: Columns::new(&library, sets.memory)?,
            _library: library,
        })
    }

    /// A round of memory's cases is long, and a brief probe has only one. So the cases of the first two
    /// caches, on which every prediction rests, also run between them.
    pub fn sample(&mut self, samples: &mut Samples) {
        let mut inner = Vec::new();
        for at in 0..self.levels.len() {
            let bytes = self.levels[at].working_set;
            let mixes = MIXES.map(|mix| Shape::of(mix).on(bytes));
            self.take_between(&mixes, &inner, samples);
            if self.levels[at].blends.is_empty() {
                self.levels[at].blends = self.choose_blends(at, samples);
            }
            let blends = self.levels[at].blends.iter();
            let cases = blends.flat_map(|cases| [cases.near, cases.far, cases.together]);
            let cases = Vec::from_iter(cases.chain(self.fillings(at)));
            self.take_between(&cases, &inner, samples);
            if at < 2 && bytes < self.memory {
                inner.extend(mixes.into_iter().chain(cases));
            }
        }
        // SAFETY: the library is kept.
        unsafe { self.columns.sample(&mut self.workspace, samples) };
    }

    /// Takes the `cases`, with all of `inner` after every other one in memory.
    fn take_between(&mut self, cases: &[Case], inner: &[Case], samples: &mut Samples) {
        for (at, &case) in cases.iter().enumerate() {
            self.take(case, samples);
            if case.bytes >= self.memory && at % 2 == 1 {
                inner.iter().for_each(|&case| self.take(case, samples));
            }
        }
    }

    /// For each kind of work, the amount that takes about as long as the level's own transfers.
    fn choose_blends(&mut self, at: usize, samples: &mut Samples) -> Vec<BlendCases> {
        if at == 0 {
            // The innermost level has no transfers.
            return Vec::new();
        }
        let (innermost, bytes) = (self.levels[0].working_set, self.levels[at].working_set);
        let copy = Shape::of(BLENDED);
        let mut kinds = vec![
            (NearWork::Arithmetic, 0, copy),
            (NearWork::Loads, innermost / 2, copy),
        ];
        kinds.extend((at > 1).then(|| (NearWork::Transfers, self.levels[1].working_set, copy)));
        if self.levels[at].number.is_none() {
            self.take(copy.streamed().on(bytes), samples);
            kinds.push((NearWork::Loads, 0, copy.streamed()));
        }
        let choose = |(work, near_bytes, copy): (NearWork, usize, Shape)| {
            let (far, is_streamed) = (copy.on(bytes), copy.is_streamed);
            let far_time = samples.typical(&far.name()).unwrap_or_default();
            let tried = copy.blends(work).map(|shape| {
                // The loop has to be long enough to go through all that is near.
                let near = Case {
                    near_bytes,
                    ..shape.cached().on((innermost / 2).max(near_bytes))
                };
                self.take(near, samples);
                let ratio = samples.typical(&near.name()).unwrap_or(far_time) / far_time;
                (ratio.ln().abs(), near)
            });
            let (_, near) =
                (tried.into_iter()).min_by(|(one, _), (other, _)| one.total_cmp(other))?;
            let shape = Shape {
                is_streamed,
                ..near.shape
            };
            Some(BlendCases {
                work,
                near,
                far,
                together: Case {
                    shape,
                    bytes,
                    near_bytes,
                },
            })
        };
        kinds.into_iter().filter_map(choose).collect()
    }

    /// Copies of ever more data. Only the last cache is shared with work that cannot be seen.
    fn fillings(&self, at: usize) -> Vec<Case> {
        let (level, memory) = (&self.levels[at], self.memory);
        let sizes = FILLINGS.map(|share| (share * level.capacity as f64) as usize);
        let is_last = at > 0 && at + 2 == self.levels.len();
        let is_tried = |&size: &usize| is_last && size > level.working_set && size < memory;
        let step = if self.depth == Depth::Brief { 2 } else { 1 };
        let sizes = sizes.into_iter().step_by(step).filter(is_tried);
        sizes.map(|size| Shape::of(BLENDED).on(size)).collect()
    }

    fn take(&mut self, case: Case, samples: &mut Samples) {
        let Case {
            shape,
            bytes,
            near_bytes,
        } = case;
        let Some(&(_, function)) = self.functions.iter().find(|&&(known, _)| known == shape) else {
            return;
        };
        let arrays = usize::from(shape.mix.iter().sum::<u8>());
        let length = (bytes / arrays / LINE).max(1) * LINE;
        // The arrays start at different places in a page, as those of a benchmark do.
        let gap = length.next_multiple_of(PAGE) + PAGE / arrays / LINE * LINE;
        let part = (near_bytes / usize::from(shape.near_loads).max(1)).max(LINE);
        let mask = (1 << part.ilog2()) - 1;
        let near_room = usize::from(shape.near_loads) * (mask + 1 + 3 * LINE);
        let near = self.near.whole(near_room.next_multiple_of(GRANULE));
        // Loops with many loads from L1 have them from neighbouring elements, so few are aligned.
        let shift = usize::from(near_bytes > 0 && near_bytes <= self.levels[0].working_set);
        let near = near[shift..].as_ptr().cast();
        let data: *mut u8 = self
            .workspace
            .whole((arrays * gap).next_multiple_of(GRANULE))
            .as_mut_ptr()
            .cast();
        // SAFETY: both borrows are of all that the loop touches from `start` to `start + bytes`.
        let run = |start: usize, bytes: usize, passes| unsafe {
            function(
                data.add(start),
                gap as i64,
                bytes as i64,
                passes,
                near,
                mask as i64,
            );
        };
        if bytes < self.memory {
            // A last cache takes some passes to prefer new data to old.
            run(0, length, 2);
            return samples.take(&case.name(), (length / LINE) as f64, |passes| {
                run(0, length, passes)
            });
        }
        // The first part replaces what the last loop left in the caches, and its write-backs.
        let lead = length / 2 / LINE * LINE;
        run(0, lead, 1);
        let start = Instant::now();
        run(lead, length - lead, 1);
        samples.add(
            &case.name(),
            Seconds::from(start.elapsed()) / ((length - lead) / LINE) as f64,
        );
    }

    pub fn column_walks(&self, cycles: &dyn Fn(&str) -> Option<Cycles>) -> Option<ColumnWalks> {
        self.columns.figures(cycles)
    }

    pub fn figures(&self, cycles: &dyn Fn(&str) -> Option<Cycles>) -> Vec<PlainLevel> {
        let time = |case: Case| cycles(&case.name()).unwrap_or_default();
        let alone = |level: &Level| time(Shape::of(BLENDED).on(level.working_set));
        let describe = |(at, level): (usize, &Level)| {
            let mix = |mix @ [read, updated, written]: [u8; 3]| Mix {
                read,
                written,
                updated,
                cycles: time(Shape::of(mix).on(level.working_set)),
            };
            let blend = |cases: &BlendCases| Blend {
                near_work: cases.work,
                near: time(cases.near),
                far: time(cases.far),
                together: time(cases.together),
            };
            let cases = [Shape::of(BLENDED).on(level.working_set)].into_iter();
            let point = |case: Case| (case.bytes as f64, time(case).0);
            let curve = Vec::from_iter(cases.chain(self.fillings(at)).map(point));
            let next = self.levels.get(at + 1);
            let (streamed, plain): (Vec<_>, Vec<_>) =
                (level.blends.iter()).partition(|cases| cases.far.shape.is_streamed);
            PlainLevel {
                level: level.number,
                working_set: Bytes(level.working_set as f64),
                effective_capacity: next
                    .and_then(|next| half_way(&curve, alone(next).0))
                    .map(Bytes),
                mixes: MIXES.map(mix).into(),
                blends: plain.into_iter().map(blend).collect(),
                streamed: streamed.into_iter().map(blend).next(),
            }
        };
        self.levels.iter().enumerate().map(describe).collect()
    }
}

/// The size at which the time is half way from that of the first size to `beyond`.
fn half_way(curve: &[(f64, f64)], beyond: f64) -> Option<f64> {
    let within = curve.first()?.1;
    let half = (within + beyond) / 2.0;
    // Where the two levels are about as fast, noise would decide.
    let pair = curve
        .windows(2)
        .find(|pair| beyond > 1.2 * within && pair[1].1 >= half)?;
    let [(small, fast), (large, slow)] = [pair[0], pair[1]];
    Some(small + (large - small) * (half - fast) / (slow - fast))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capacity_lies_where_half_of_the_slowdown_is_reached() {
        let curve = [
            (4.0, 2.0),
            (8.0, 2.0),
            (16.0, 3.0),
            (24.0, 5.0),
            (32.0, 6.0),
        ];
        assert_eq!(half_way(&curve, 6.0), Some(20.0));
        assert_eq!(half_way(&curve[..3], 6.0), None);
        assert_eq!(half_way(&curve, 2.1), None);
    }
}
