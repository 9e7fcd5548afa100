//! Cuts all that the core of a pass leaves out, or gets wrong, into patches that fit shared memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use kernroof_ir::ArrayId;

use super::cuboid::{Cuboid, Offsets, Position};
use super::passes::Passes;
use super::patch::{Entries, Patch};
use super::step::Cells;
use super::table::Work;
use super::tiles::Tiles;
use crate::gpu::{Grid, partials};
use crate::sweep::divide_up;

/// Those of `Patch` in the generated code.
const PATCH_WORDS: usize = 5;
/// An estimate follows both halves of a box this often, and then lets one stand for both.
const EXACT_HALVINGS: u32 = 3;
/// It follows so many of the tiles that patches take over.
const SAMPLED_TILES: usize = 4;
/// Its multiples have fractions that spread evenly.
const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
/// Short rows waste sectors, as a halo of about so many cells would.
const ROW_WASTE: i64 = 12;

/// The parameters of a pass's patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Patching {
    /// Those of a block; a multiple of 32.
    pub threads: i64,
    /// The most shared memory of one.
    pub bytes: i64,
}

/// The patches of a pass, as their code reads them.
pub struct Patches {
    /// Where each lies and has its orders, and then those.
    pub table: Vec<i32>,
    /// Where that goes on with a flag for each tile of the core, in bytes, if they take any over.
    pub flags: Option<u64>,
    /// A block for each.
    pub grid: Grid,
    /// The shared memory of the largest.
    pub shared_bytes: i64,
}

struct Cutter<'a, 'b> {
    passes: &'a Passes,
    depth: u64,
    stored: Vec<ArrayId>,
    reach: Offsets,
    patching: Patching,
    exact_halvings: u32,
    /// No patch is longer, by axis.
    shape: [i64; 3],
    /// A sample has the patch that starts here.
    corner: Option<Position>,
    /// From zero to one.
    dice: f64,
    /// Takes a patch, and how many it stands for.
    take: &'b mut dyn FnMut(Patch, f64),
}

impl Passes {
    /// Those of `depth` steps around this `core`. `None` if a cell depends on more than fits.
    pub fn patches(&self, depth: u64, core: Option<Tiles>, patching: Patching) -> Option<Patches> {
        let (mut patches, mut orders, mut shared_bytes) = (Vec::new(), Vec::new(), 0);
        let mut known = HashMap::new();
        let taken = self.cut(depth, core, patching, u32::MAX, &mut |patch, _| {
            let words = patch.encode(patching.threads);
            let length = words.len() / 4;
            let begin = *known.entry(words).or_insert_with_key(|words| {
                orders.extend(words);
                orders.len() / 4 - length
            });
            patches.push((begin, length, patch.origin()));
            shared_bytes = shared_bytes.max(patch.bytes());
        })?;
        // The slowest start first, so that none is left to run alone at the end.
        patches.sort_by_key(|&(_, length, _)| Reverse(length.ilog2()));
        let header = (PATCH_WORDS * patches.len()).div_ceil(4);
        i32::try_from(4 * header + orders.len()).ok()?;
        let mut table = Vec::from_iter(patches.iter().flat_map(|&(begin, length, [z, y, x])| {
            [(header + begin) as i64, length as i64, z, y, x].map(|word| word as i32)
        }));
        table.resize(4 * header, 0);
        table.append(&mut orders);
        let flags = (!taken.is_empty()).then_some(4 * table.len() as u64);
        let tiles = flags.and(core).map_or(0, Tiles::count);
        table.extend((0..tiles).map(|tile| i32::from(taken.contains_key(&tile))));
        Some(Patches {
            table,
            flags,
            grid: Grid::linear(patches.len() as i64, patching.threads),
            shared_bytes,
        })
    }

    /// Theirs, from a sample.
    pub fn work(&self, depth: u64, core: Option<Tiles>, patching: Patching) -> Option<Work> {
        let mut work = Work::default();
        self.cut(
            depth,
            core,
            patching,
            EXACT_HALVINGS,
            &mut |patch, times| {
                patch.add_work(patching.threads, times, &mut work);
            },
        )?;
        Some(work)
    }

    /// Gives the tiles of the core that the patches take over.
    fn cut(
        &self,
        depth: u64,
        core: Option<Tiles>,
        mut patching: Patching,
        exact_halvings: u32,
        take: &mut dyn FnMut(Patch, f64),
    ) -> Option<BTreeMap<usize, Cuboid>> {
        let stages = self.step.stages.iter();
        let totals: i64 = stages.map(|own| partials::shared_bytes(&own.body)).sum();
        patching.bytes -= totals;
        let mut cutter = Cutter {
            passes: self,
            depth,
            stored: self.stored(depth),
            reach: self.reach(depth),
            patching,
            exact_halvings,
            shape: [0; 3],
            corner: None,
            dice: 0.0,
            take,
        };
        let entries = Entries::from_iter(self.stages().map(|(stage, _)| match &stage.cells {
            Cells::Listed(entries) => entries.clone(),
            Cells::Swept { .. } => Vec::new(),
        }));
        let bounds = self.facts.iter().map(|facts| facts.bounds);
        let mut rest = Cuboid::around(bounds.chain(self.written.iter().flatten().copied()))?;
        let Some(tiles @ Tiles { cells: core, .. }) = core else {
            // It has the most stages, and a small grid waits for its slowest patch.
            cutter.corner = Some(rest.first());
            return cutter
                .cut_evenly(&[rest], &entries)
                .map(|()| BTreeMap::new());
        };
        for axis in self.step.along() {
            let ([first, end], [low, high]) = (rest.0[axis], core.0[axis]);
            for side in [[first, low], [high, end]] {
                if let Some(slab) = rest.with(axis, side) {
                    cutter.cut_evenly(&[slab], &entries)?;
                }
            }
            rest.0[axis] = [low, high];
        }
        let islands = self.islands(depth, core);
        if totals == 0 {
            cutter.shape = core.lengths();
            return cutter
                .cut(&islands, &entries, 1.0, 0)
                .map(|()| BTreeMap::new());
        }
        let taken = tiles.around(&islands);
        cutter.cut_evenly(&Vec::from_iter(taken.values().copied()), &entries)?;
        Some(taken)
    }

    /// The boxes in the core where the other stages have an effect. They may overlap.
    fn islands(&self, depth: u64, core: Cuboid) -> Vec<Cuboid> {
        let mut islands = Vec::new();
        for (at, (stage, facts)) in self.stages().enumerate() {
            let cells = match &stage.cells {
                _ if facts.is_regular => continue,
                Cells::Swept { .. } => vec![facts.bounds],
                Cells::Listed(entries) => entries.iter().map(|&(at, _)| Cuboid::cell(at)).collect(),
            };
            let influence = self.influence(at, depth);
            for felt in cells.into_iter().map(|cells| cells.grown(influence)) {
                if self.step.rings == [None; 3] {
                    islands.extend(felt.and(core));
                } else {
                    islands.extend(self.step.images(felt, core).iter().map(|&(cells, _)| cells));
                }
            }
        }
        islands
    }
}

impl<'a> Cutter<'a, '_> {
    /// Covers boxes with the largest equal patches that fit in the middle of the largest. Those that
    /// do not fit elsewhere are halved.
    fn cut_evenly(&mut self, boxes: &[Cuboid], entries: &Entries) -> Option<()> {
        let Some(&all) = boxes.iter().max_by_key(|cells| cells.volume()) else {
            return Some(());
        };
        let (lengths, no_entries) = (all.lengths(), vec![Vec::new(); entries.len()]);
        let (mut shape, mut growing) = ([1; 3], vec![0, 1, 2]);
        loop {
            growing.retain(|&axis| shape[axis] < lengths[axis]);
            let slack = |axis: usize| self.slack(axis, shape[axis]);
            let Some(&axis) = growing
                .iter()
                .min_by(|&&a, &&b| slack(a).total_cmp(&slack(b)))
            else {
                break;
            };
            let (mut larger, parts) = (shape, divide_up(lengths[axis], shape[axis]));
            let fewer = if shape[axis] < 8 {
                parts / 2
            } else {
                parts * 5 / 6
            };
            larger[axis] = divide_up(lengths[axis], fewer).max(shape[axis] + 1);
            let middle = Cuboid(std::array::from_fn(|axis| {
                let first = all.first()[axis] + (lengths[axis] - larger[axis]) / 2;
                [first, first + larger[axis]]
            }));
            match self.fitting(middle, &no_entries) {
                Ok(_) => shape = larger,
                Err(_) => growing.retain(|&own| own != axis),
            }
        }
        self.shape = shape;
        let is_sample = self.exact_halvings < u32::MAX;
        let alike = if is_sample {
            boxes.len().div_ceil(SAMPLED_TILES)
        } else {
            1
        };
        (boxes.chunks(alike)).try_for_each(|own| self.cut(&own[..1], entries, own.len() as f64, 0))
    }

    /// The patch of the `own` cells, or else the axes on which it can help to cut them.
    fn fitting(&self, own: Cuboid, entries: &Entries) -> Result<Patch<'a>, Vec<usize>> {
        let ([z, y, x], lengths) = (self.passes.step.along(), own.lengths());
        if lengths[y] * lengths[x] > self.patching.threads {
            return Err(vec![y, x]);
        }
        let patch = Patch::new(self.passes, self.depth, &self.stored, own, entries);
        if patch.columns() > self.patching.threads {
            Err(vec![y, x])
        } else if patch.bytes() > self.patching.bytes {
            Err(vec![z, y, x])
        } else {
            Ok(patch)
        }
    }

    /// Covers the `targets`, which stand for so many `times` themselves, with patches that do not overlap.
    fn cut(
        &mut self,
        targets: &[Cuboid],
        entries: &Entries,
        times: f64,
        halvings: u32,
    ) -> Option<()> {
        let Some(own) = Cuboid::around(targets.iter().copied()) else {
            return Some(());
        };
        let entries = &self.near(own, entries);
        let lengths = own.lengths();
        let parts = |axis: usize| divide_up(lengths[axis], self.shape[axis]);
        let (axis, parts) = match (0..3).max_by_key(|&axis| parts(axis)) {
            Some(axis) if parts(axis) > 1 => (axis, parts(axis)),
            _ => match self.fitting(own, entries) {
                Ok(patch) => {
                    if !patch.orders.is_empty() {
                        (self.take)(patch, times);
                    }
                    return Some(());
                }
                Err(axes) => {
                    let slack = |axis: usize| self.slack(axis, lengths[axis]);
                    let axes = axes.into_iter().filter(|&axis| lengths[axis] > 1);
                    (axes.max_by(|&a, &b| slack(a).total_cmp(&slack(b)))?, 2)
                }
            },
        };
        let [first, end] = own.0[axis];
        let middle = first + lengths[axis] * (parts / 2) / parts;
        let halves = [
            own.with(axis, [first, middle])?,
            own.with(axis, [middle, end])?,
        ];
        let within = |half| Vec::from_iter(targets.iter().filter_map(|cells| cells.and(half)));
        let halves = halves.map(within);
        if halvings < self.exact_halvings {
            return (halves.iter())
                .try_for_each(|half| self.cut(half, entries, times, halvings + 1));
        }
        let [low, high] = (halves.each_ref())
            .map(|half| half.iter().map(|cells| cells.volume() as f64).sum::<f64>());
        // Each half is drawn by its share, so that the sample has its part of the corners.
        self.dice = (self.dice + GOLDEN_RATIO).fract();
        let is_high = self.dice * (low + high) >= low && self.corner != Some(own.first());
        let times = times * (low + high) / if is_high { high } else { low };
        self.cut(&halves[usize::from(is_high)], entries, times, halvings + 1)
    }

    /// Those that can have an effect on the `own` cells.
    fn near(&self, own: Cuboid, entries: &Entries) -> Entries {
        let (near, rings) = (own.grown(self.reach), self.passes.step.rings);
        let is_near = |position: &[i64; 3]| {
            (0..3).all(|axis| {
                let ([first, end], at) = (near.0[axis], position[axis]);
                let distance = rings[axis].map_or(at - first, |[low, high]| {
                    (at - first).rem_euclid(high - low)
                });
                (0..end - first).contains(&distance)
            })
        };
        let of_stage = |all: &Vec<_>| all.iter().copied().filter(|(at, _)| is_near(at)).collect();
        entries.iter().map(of_stage).collect()
    }

    /// A patch's `length` along an axis, beside what it loads and computes in vain there.
    fn slack(&self, axis: usize, length: i64) -> f64 {
        let ([below, above], x) = (self.reach[axis], self.passes.step.along()[2]);
        length as f64 / (above - below + if axis == x { ROW_WASTE } else { 1 }) as f64
    }
}
