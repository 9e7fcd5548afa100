//! The fewest bytes that a sweep or a step must move: each element that it touches, counted once.

use std::collections::{BTreeMap, BTreeSet};

use crate::lattice::gcd;
use crate::{Access, Affine, Layout, LoopId, Placement, Variable};

/// Distinct bytes touched by a sweep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Bytes read, without those that an earlier cell has written.
    pub loaded: u64,
    /// Bytes written.
    pub stored: u64,
    /// Bytes read, written or both: what a cache must hold.
    pub resident: u64,
}

/// The half-open range of positions on each axis.
type Block = Vec<(i128, i128)>;

impl Placement<'_> {
    /// Counts the distinct bytes. It is exact where each subscript follows one counter or flattens
    /// several, and arrays are either the same view or share nothing. Arrays that are accessed indirectly
    /// are left out.
    pub fn footprint(&self) -> Footprint {
        let body = &self.nest().body;
        let distinct = |accesses: &mut dyn Iterator<Item = &Access>| {
            let mut elements = Elements::default();
            elements.add(self, accesses);
            elements.bytes()
        };
        let mut loaded = Elements::default();
        loaded.add_inputs(self);
        Footprint {
            loaded: loaded.bytes(),
            stored: distinct(&mut body.stores().map(|(store, _)| store)),
            resident: distinct(&mut body.accesses()),
        }
    }

    /// If `load` finds what an earlier pass of one loop has stored: that loop, and how many passes earlier.
    pub fn lag_behind_store(&self, load: &Access) -> Option<(LoopId, i64)> {
        let lag = |(store, _): (&Access, _)| {
            (store.array == load.array).then_some(())?;
            let axes = store.subscripts.iter().zip(&load.subscripts);
            let [(written, read)] = Vec::from_iter(axes.filter(|(a, b)| a != b))[..] else {
                return None;
            };
            let (along, slope) = written.counters().next()?;
            let moved = (load.subscripts.iter())
                .filter(|own| own.coefficient(Variable::Counter(along)) != 0);
            let ahead = written.plus(-1, read)?.as_constant()?;
            let pace = slope.checked_mul(self.ranges()[along.0].step)?;
            (moved.count() == 1 && ahead % pace == 0 && ahead / pace > 0)
                .then_some((along, ahead / pace))
        };
        let lags = self.nest().body.stores().filter_map(lag);
        lags.min_by_key(|&(_, passes)| passes)
    }
}

impl Footprint {
    /// Of a step that runs the `sweeps` in one pass. What it writes before it reads is neither loaded
    /// nor stored, unless the array is among the `turning` ones, which the next step reads.
    pub fn of_step(sweeps: &[Placement], turning: &[&Layout]) -> Self {
        let (mut touched, mut written) = (Elements::default(), Elements::default());
        let (mut loaded, mut passing) = (0, 0);
        for sweep in sweeps {
            let body = &sweep.nest().body;
            let stores = || body.stores().map(|(store, _)| store);
            let stays = |store: &&Access| !turning.contains(&sweep.layout(store.array));
            let before = touched.bytes();
            touched.add_inputs(sweep);
            loaded += touched.bytes() - before;
            passing += touched.new_bytes(sweep, stores().filter(stays));
            touched.add(sweep, stores());
            written.add(sweep, stores());
        }
        Self {
            loaded,
            stored: written.bytes().saturating_sub(passing),
            resident: touched.bytes() - passing,
        }
    }
}

/// A set of elements of some arrays.
#[derive(Default)]
struct Elements<'a>(Vec<View<'a>>);

/// Those in the arrays of one layout.
struct View<'a> {
    layout: &'a Layout,
    size: usize,
    /// By the step and the offset on each axis: strided accesses share elements only if these agree.
    lattices: BTreeMap<Vec<(i128, i128)>, BTreeSet<Block>>,
}

impl<'a> Elements<'a> {
    fn add<'b>(&mut self, sweep: &Placement<'a>, accesses: impl Iterator<Item = &'b Access>) {
        let touches = sweep.nest().body.touches();
        let is_direct = |access: &&Access| touches.iter().all(|touch| touch.array != access.array);
        for access in accesses.filter(|access| sweep.cells() > 0 && is_direct(access)) {
            let layout = sweep.layout(access.array);
            let (mut lattice, mut block) = (Vec::new(), Block::new());
            for (subscript, &stride) in access.subscripts.iter().zip(&layout.strides) {
                let (mut rest, runs) = if stride == 0 {
                    (0, Vec::new())
                } else {
                    (sweep.extremes(subscript)[0], runs(sweep, subscript))
                };
                // Each run is an axis of its own. What the shortest step leaves tells lattices apart.
                let shortest = runs.first().copied().unwrap_or(Run { step: 1, count: 1 });
                for &Run { step, count } in runs.iter().skip(1).rev() {
                    lattice.push((step, 0));
                    block.push((rest / step, rest / step + count));
                    rest %= step;
                }
                let Run { step, count } = shortest;
                lattice.push((step, rest % step));
                block.push((rest / step, rest / step + count));
            }
            let view = self.view(layout, sweep.element_size(access.array));
            view.lattices.entry(lattice).or_default().insert(block);
        }
    }

    /// Adds those in which a sweep finds what was there before it.
    fn add_inputs(&mut self, sweep: &Placement<'a>) {
        let mut others = Vec::new();
        for load in sweep.nest().body.inputs() {
            match sweep.lag_behind_store(load) {
                Some((along, lag)) => self.add(&sweep.shortened(along, lag), [load].into_iter()),
                None => others.push(load),
            }
        }
        self.add(sweep, others.into_iter());
    }

    /// Adds them, and gives the bytes of those that it did not have.
    fn new_bytes<'b>(
        &mut self,
        sweep: &Placement<'a>,
        accesses: impl Iterator<Item = &'b Access>,
    ) -> u64 {
        let before = self.bytes();
        self.add(sweep, accesses);
        self.bytes() - before
    }

    fn view(&mut self, layout: &'a Layout, size: usize) -> &mut View<'a> {
        let known = self.0.iter().position(|view| view.layout == layout);
        let at = known.unwrap_or_else(|| {
            let lattices = BTreeMap::new();
            self.0.push(View {
                layout,
                size,
                lattices,
            });
            self.0.len() - 1
        });
        &mut self.0[at]
    }

    fn bytes(&self) -> u64 {
        self.0.iter().map(View::bytes).fold(0, u64::saturating_add)
    }
}

/// Positions at equal distances.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    step: i128,
    count: i128,
}

/// Those whose sums a subscript such as `j * n + i` takes, the shortest step first. Runs that meet or
/// overlap are joined.
fn runs(sweep: &Placement, subscript: &Affine) -> Vec<Run> {
    let of_counter = |(along, slope): (LoopId, i64)| {
        let range = sweep.ranges()[along.0];
        Run {
            step: (i128::from(slope) * i128::from(range.step)).abs(),
            count: range.count.into(),
        }
    };
    let (mut all, mut joined) = (
        Vec::from_iter(subscript.counters().map(of_counter)),
        Vec::<Run>::new(),
    );
    all.sort();
    for next in all {
        match joined.last_mut() {
            Some(last) if next.step <= last.step * last.count => {
                let reach = last.step * (last.count - 1) + next.step * (next.count - 1);
                if next.count > 1 {
                    last.step = gcd(last.step, next.step);
                }
                last.count = reach / last.step + 1;
            }
            _ => joined.push(next),
        }
    }
    joined
}

impl View<'_> {
    fn bytes(&self) -> u64 {
        let volume = |blocks: &BTreeSet<Block>| {
            union_volume(&Vec::from_iter(blocks.iter().map(Vec::as_slice)))
        };
        let count = self
            .lattices
            .values()
            .map(volume)
            .fold(0, u64::saturating_add);
        // The elements of a view may overlap, as those of a sliding window do.
        let span = self.layout.span(self.size);
        (count.saturating_mul(self.size as u64)).min(span.end.abs_diff(span.start))
    }
}

/// Cuts the first axis at every block's ends, and measures each slab by its cross-section.
fn union_volume(blocks: &[&[(i128, i128)]]) -> u64 {
    if blocks.first().is_none_or(|block| block.is_empty()) {
        return blocks.len().min(1) as u64;
    }
    let mut cuts: Vec<_> = blocks
        .iter()
        .flat_map(|block| [block[0].0, block[0].1])
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    let slabs = cuts.windows(2).map(|slab| {
        let covering = blocks
            .iter()
            .filter(|block| (block[0].0..block[0].1).contains(&slab[0]));
        let section: Vec<_> = covering.map(|block| &block[1..]).collect();
        union_volume(&section).saturating_mul((slab[1] - slab[0]) as u64)
    });
    slabs.fold(0, u64::saturating_add)
}
