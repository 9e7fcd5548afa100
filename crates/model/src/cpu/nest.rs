//! An outline laid flat: its blocks with the loops around them, and its arrays at addresses.
//!
//! Results are given for each *stage*, an innermost loop. A block outside any innermost loop counts
//! toward the next stage beside it, or else the one before.

use kernroof_ir::outline::{Block, Guard, Node, Outline, Repeat, Term, Touch};

use super::error::Error;
use crate::loops::{counter, counters, offset, range};

/// A loop with its number in the order of the source.
#[derive(Clone, Copy)]
pub(super) struct Numbered<'a> {
    pub number: usize,
    pub repeat: &'a Repeat,
}

/// A block where it stands.
pub(super) struct Site<'a> {
    pub block: &'a Block,
    /// Outermost first.
    pub loops: Vec<Numbered<'a>>,
    pub stage: usize,
    /// Whether its loop is the stage's.
    pub is_inner: bool,
    /// How often it runs.
    pub passes: f64,
}

/// An innermost loop.
pub(super) struct Stage<'a> {
    /// Itself last.
    pub loops: Vec<Numbered<'a>>,
    pub passes: f64,
}

pub(super) struct Nest<'a> {
    pub outline: &'a Outline,
    pub sites: Vec<Site<'a>>,
    pub stages: Vec<Stage<'a>>,
    /// All loops, by number.
    pub loops: Vec<&'a Repeat>,
    /// Of each array's first element.
    pub addresses: Vec<u64>,
}

impl<'a> Nest<'a> {
    pub fn new(outline: &'a Outline, line: usize) -> Result<Self, Error> {
        let mut nest = Self {
            outline,
            sites: Vec::new(),
            stages: Vec::new(),
            loops: Vec::new(),
            addresses: addresses(outline, line)?,
        };
        nest.visit(&outline.body, &mut Vec::new());
        if nest.stages.iter().any(|stage| stage.passes > 0.0) {
            Ok(nest)
        } else {
            Err(Error::NoIterations)
        }
    }

    fn visit(&mut self, body: &'a [Node], loops: &mut Vec<Numbered<'a>>) {
        let last_loop = body.iter().rposition(|node| matches!(node, Node::Loop(_)));
        let guard = loops.last().and_then(|own| own.repeat.guard.as_ref());
        let passes = passes(loops, &mut Vec::new(), MOST_SAMPLES) * Guard::share_of(guard);
        let is_inner = last_loop.is_none() && !loops.is_empty();
        if is_inner {
            let loops = loops.clone();
            self.stages.push(Stage { loops, passes });
        }
        for (at, node) in body.iter().enumerate() {
            match node {
                Node::Block(block) => self.sites.push(Site {
                    block,
                    loops: loops.clone(),
                    stage: if last_loop > Some(at) {
                        self.stages.len()
                    } else {
                        self.stages.len().saturating_sub(1)
                    },
                    is_inner,
                    passes,
                }),
                Node::Loop(repeat) => {
                    let number = self.loops.len();
                    loops.push(Numbered { number, repeat });
                    self.loops.push(repeat);
                    self.visit(&repeat.body, loops);
                    loops.pop();
                }
            }
        }
    }

    /// The blocks of a stage's own loop.
    pub fn inner_sites(&self, stage: usize) -> impl Iterator<Item = &Site<'a>> {
        (self.sites.iter()).filter(move |site| site.stage == stage && site.is_inner)
    }

    /// Where `touch` lands, taking whatever is read from memory for zero.
    pub fn address(&self, touch: &Touch, counters: &[i64]) -> u64 {
        let offset = offset(&self.outline.arrays[touch.array], touch, counters, 0);
        self.addresses[touch.array].wrapping_add_signed(offset)
    }

    /// Those of all blocks.
    pub fn touches(&self) -> impl Iterator<Item = &'a Touch> {
        self.sites.iter().flat_map(|site| &site.block.touches)
    }

    /// The bytes from one pass of loop `depth` to the next, around the middle of the nest.
    pub fn stride(&self, site: &Site, touch: &Touch, depth: usize) -> i64 {
        let mut counters = middle(&site.loops);
        let here = self.address(touch, &counters);
        counters[depth] = counters[depth].wrapping_add(site.loops[depth].repeat.step);
        self.address(touch, &counters).wrapping_sub(here) as i64
    }
}

/// Arrays that have no address lie one after the other by name, each starting a line.
fn addresses(outline: &Outline, line: usize) -> Result<Vec<u64>, Error> {
    let mut order = Vec::from_iter(0..outline.arrays.len());
    order.sort_by_key(|&array| &outline.arrays[array].name);
    let (mut addresses, mut free) = (vec![0; order.len()], 0_u64);
    for at in order {
        let array = &outline.arrays[at];
        let bytes = array_bytes(outline, at);
        if free as f64 + bytes > (1_u64 << 62) as f64 {
            return Err(Error::TooLarge(array.name.clone()));
        }
        addresses[at] = array.address.unwrap_or(free);
        free += (bytes as u64).next_multiple_of(line as u64);
    }
    Ok(addresses)
}

/// From an array's first byte to its last.
pub(super) fn array_bytes(outline: &Outline, array: usize) -> f64 {
    let array = &outline.arrays[array];
    let axes = array.shape.iter().zip(&array.strides);
    let reach = axes.map(|(&length, &stride)| (length.max(1) - 1) as f64 * (stride as f64).abs());
    reach.sum::<f64>() + array.element_size as f64
}

/// The counters with each loop half done.
pub(super) fn middle(loops: &[Numbered]) -> Vec<i64> {
    let repeats = loops.iter().map(|own| own.repeat);
    counters(repeats, |_, trips| trips.saturating_sub(1) / 2)
}

pub(super) fn bounds_use(repeat: &Repeat, depth: usize) -> bool {
    repeat.first.uses_counter(depth) || repeat.last.uses_counter(depth)
}

/// Whether a guard depends on the counter at `depth`.
pub(super) fn guard_uses(guard: Option<&Guard>, depth: usize) -> bool {
    let mut terms = guard.into_iter().flat_map(|guard| guard.test.terms());
    terms.any(|term| term.uses_counter(depth))
}

pub(super) fn is_indirect(index: &Term) -> bool {
    !index.loads().is_empty()
}

/// The points at which bounds are evaluated to count a block's passes.
const MOST_SAMPLES: f64 = 4096.0;

/// How often the body of `loops` runs, given the counters of the first few. Where bounds depend on
/// a long loop, that is summed by the trapezoid rule, which is exact for a triangle. Its last pass
/// is taken alone, since a last tile is shorter.
fn passes(loops: &[Numbered], counters: &mut Vec<i64>, samples: f64) -> f64 {
    let depth = counters.len();
    let Some(Numbered { repeat, .. }) = loops.get(depth) else {
        return 1.0;
    };
    let (first, trips) = range(repeat, counters);
    let matters = |depth: &usize| {
        loops[depth + 1..]
            .iter()
            .any(|inner| bounds_use(inner.repeat, *depth))
    };
    let varying = (depth..loops.len()).filter(matters).count();
    let points = samples.powf(1.0 / varying.max(1) as f64).min(256.0) as u64;
    let mut inside = |pass, samples| {
        counters.push(counter(repeat, first, pass));
        let inside = passes(loops, counters, samples);
        counters.pop();
        inside
    };
    if trips == 0 {
        return 0.0;
    } else if !matters(&depth) {
        return trips as f64 * inside(0, samples);
    } else if trips <= points {
        return (0..trips)
            .map(|pass| inside(pass, samples / trips as f64))
            .sum();
    } else if points < 3 {
        return trips as f64 * inside((trips - 1) / 2, samples);
    }
    let samples = samples / points as f64;
    let mut before = (0, inside(0, samples));
    let mut sum = before.1 / 2.0;
    for point in 1..points - 1 {
        let pass = (u128::from(trips - 2) * u128::from(point) / u128::from(points - 2)) as u64;
        let here = inside(pass, samples);
        sum += (before.1 + here) / 2.0 * (pass - before.0) as f64;
        before = (pass, here);
    }
    sum + before.1 / 2.0 + inside(trips - 1, samples)
}
