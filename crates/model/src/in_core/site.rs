//! An innermost loop in its nest: how long it runs, and how its accesses lie in their lines.

use kernroof_ir::OperationCounts;
use kernroof_ir::outline::{Block, Chain, Node, Outline, Repeat, Touch};

use crate::loops::{counters, offset};

const LINE_BYTES: i64 = 64;
/// How many runs of a loop stand for all.
const SAMPLES: u64 = 128;

/// An innermost loop.
#[derive(Clone, Debug)]
pub struct Site<'a> {
    outline: &'a Outline,
    /// The loop.
    pub repeat: &'a Repeat,
    /// Some that stand for all.
    runs: Vec<Run>,
    depth: usize,
}

#[derive(Clone, Debug)]
struct Run {
    /// At the first pass.
    counters: Vec<i64>,
    passes: u64,
}

impl<'a> Site<'a> {
    /// The innermost loops of `outline`, in the order of the source.
    pub fn all(outline: &'a Outline) -> Vec<Self> {
        let mut sites = Vec::new();
        collect(outline, &outline.body, &mut Vec::new(), &mut sites);
        sites
    }

    fn blocks(&self) -> impl Iterator<Item = &'a Block> + use<'a> {
        self.repeat.body.iter().filter_map(|node| match node {
            Node::Block(block) => Some(block),
            Node::Loop(_) => None,
        })
    }

    pub(super) fn touches(&self) -> impl Iterator<Item = &'a Touch> + use<'a> {
        self.blocks().flat_map(|block| &block.touches)
    }

    fn loads(&self) -> impl Iterator<Item = &'a Touch> + use<'a> {
        self.touches().filter(|touch| !touch.is_store)
    }

    pub(super) fn stores(&self) -> impl Iterator<Item = &'a Touch> + use<'a> {
        self.touches().filter(|touch| touch.is_store)
    }

    /// For a mean pass.
    pub(super) fn count(&self, which: impl Fn(&OperationCounts) -> u64) -> f64 {
        self.blocks().map(|block| block.mean(&which)).sum()
    }

    /// For all sides of its branches together.
    pub(super) fn count_all(&self, which: impl Fn(&OperationCounts) -> u64) -> f64 {
        let parts = self.blocks().flat_map(|block| &block.occasional);
        let occasional: u64 = parts.map(|part| which(&part.operations)).sum();
        let usual: u64 = self.blocks().map(|block| which(&block.operations)).sum();
        (usual + occasional) as f64
    }

    /// Whether counters decide what a pass does.
    pub(super) fn branches(&self) -> bool {
        self.blocks().any(|block| !block.occasional.is_empty())
    }

    pub(super) fn chain(&self) -> Option<&'a Chain> {
        self.blocks().find_map(|block| block.chain.as_ref())
    }

    pub(super) fn is_nested(&self) -> bool {
        self.depth > 0
    }

    pub(super) fn element_size(&self, touch: &Touch) -> usize {
        self.outline.arrays[touch.array].element_size
    }

    /// Where `touch` is at these counters, if that does not depend on what memory holds.
    fn address(&self, touch: &Touch, counters: &[i64]) -> Option<i64> {
        let array = &self.outline.arrays[touch.array];
        let [first, second] = [0, 1].map(|loaded| offset(array, touch, counters, loaded));
        (first == second).then(|| first.wrapping_add_unsigned(array.address.unwrap_or(0)))
    }

    /// The bytes by which `touch` moves from pass to pass, if that is always the same.
    pub(super) fn stride(&self, touch: &Touch) -> Option<i64> {
        let mut counters = self.runs.first()?.counters.clone();
        let mut next = || {
            let address = self.address(touch, &counters);
            counters[self.depth] = counters[self.depth].wrapping_add(self.repeat.step);
            address
        };
        let [a, b, c] = [next()?, next()?, next()?];
        (b.wrapping_sub(a) == c.wrapping_sub(b)).then_some(b.wrapping_sub(a))
    }

    /// The share of consecutive loads, or stores, that are not aligned as vectors of `bytes`.
    /// An array with no address starts a line.
    pub(super) fn unaligned_share(&self, is_store: bool, bytes: usize) -> f64 {
        let (mut unaligned, mut all) = (0_u32, 0_u32);
        for touch in self.touches().filter(|touch| touch.is_store == is_store) {
            let size = self.element_size(touch) as i64;
            let Some(stride) = self.stride(touch).filter(|&stride| stride != 0) else {
                continue;
            };
            // Going down, a vector ends with the first element.
            let edge = if stride < 0 { size } else { 0 };
            for Run { counters, .. } in &self.runs {
                let address = self.address(touch, counters).unwrap_or(0);
                let period = (bytes as i64).clamp(1, LINE_BYTES);
                let is_vector = bytes as i64 > size;
                unaligned += u32::from(is_vector && address.wrapping_add(edge) % period != 0);
                all += 1;
            }
        }
        f64::from(unaligned) / f64::from(all.max(1))
    }

    /// Whether a pass mostly reads what one of the `lanes` before it has stored. A compiler that
    /// cannot tell makes a vector loop behind a test, which then fails.
    pub(super) fn forbids_vectors(&self, lanes: usize) -> bool {
        let is_short = |chain: &Chain| {
            chain.operations.loads > 0 && !chain.is_reduction && chain.distance < lanes as u64
        };
        let sweeps_over = |store: &Touch, load: &Touch| {
            let Some(stride) = self.stride(store).filter(|&stride| stride != 0) else {
                return false;
            };
            let meets = |Run { counters, passes }: &&Run| {
                let [fixed, start] = [load, store].map(|touch| self.address(touch, counters));
                fixed.zip(start).is_some_and(|(fixed, start)| {
                    let ahead = fixed.wrapping_sub(start);
                    ahead % stride == 0 && (0..*passes as i64).contains(&(ahead / stride))
                })
            };
            2 * self.runs.iter().filter(meets).count() > self.runs.len()
        };
        let mut fixed = self.loads().filter(|load| self.stride(load) == Some(0));
        let is_overwritten = |load: &Touch| {
            (self.stores()).any(|store| store.array == load.array && sweeps_over(store, load))
        };
        lanes > 1 && (self.chain().is_some_and(is_short) || fixed.any(is_overwritten))
    }

    /// The mean of some function of the number of passes in a run.
    pub(super) fn mean(&self, of: impl Fn(u64) -> f64) -> f64 {
        self.runs.iter().map(|run| of(run.passes)).sum::<f64>() / self.runs.len().max(1) as f64
    }

    /// The mean number of passes in a run.
    pub(crate) fn length(&self) -> f64 {
        self.mean(|passes| passes as f64).max(1.0)
    }
}

fn collect<'a>(
    outline: &'a Outline,
    body: &'a [Node],
    nest: &mut Vec<&'a Repeat>,
    sites: &mut Vec<Site<'a>>,
) {
    for node in body {
        let Node::Loop(repeat) = node else { continue };
        nest.push(repeat);
        if repeat.body.iter().any(|node| matches!(node, Node::Loop(_))) {
            collect(outline, &repeat.body, nest, sites)
        } else {
            sites.push(Site {
                outline,
                repeat,
                runs: (0..SAMPLES)
                    .map(|sample| sample_run(nest, sample))
                    .collect(),
                depth: nest.len() - 1,
            })
        }
        nest.pop();
    }
}

/// A run of the last loop of `nest`. Consecutive samples take scattered passes of the outer loops.
fn sample_run(nest: &[&Repeat], sample: u64) -> Run {
    let (mut scatter, mut passes) = (sample, 0);
    let counters = counters(nest.iter().copied(), |depth, trips| {
        scatter = (scatter ^ (scatter >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ 0x5555;
        passes = trips;
        let is_outer = depth + 1 < nest.len();
        (scatter >> 20) % if is_outer { trips.max(1) } else { 1 }
    });
    Run { counters, passes }
}
