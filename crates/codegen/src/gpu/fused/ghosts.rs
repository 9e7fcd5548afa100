//! The ghost cells of fixed borders, which each step reads from the array that plain stepping would.
//!
//! A tile computes them like any others, and then overwrites them. Those along y and x are a plane's
//! *frame*. All threads of a block fetch it together, as far ahead as their other cells, into a ring in shared memory that
//! serves all steps. So a ghost cell costs one instruction, and no register. The few planes of ghost cells
//! at the ends of z are loaded when they are needed.

use std::collections::{BTreeMap, BTreeSet};

use kernroof_ir::{ArrayId, Border};

use super::flow::{Flow, Stage};
use super::pipeline::Pipeline;
use super::tiling::Tiling;
use crate::gpu::schedule::VECTOR_BYTES;
use crate::rule::Rule;
use crate::sweep::divide_up;

/// The ghost cells along one axis that are read.
#[derive(Clone, Copy, Default)]
pub(super) struct Layers {
    pub below: i64,
    pub above: i64,
    /// The most of them in one tile. The two sides share their places, unless a tile can reach both.
    pub width: i64,
}

/// The frames of one field in one array.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    /// The planes by which the first stage that needs it runs behind the loop's counter.
    pub behind: i64,
    /// A power of two.
    pub planes: i64,
    /// In shared memory.
    pub offset: i64,
}

#[derive(Default)]
pub(super) struct Ghosts {
    /// Along z, y and x.
    pub layers: [Layers; 3],
    /// Those that have any.
    pub stages: Vec<Stage>,
    /// The cells of a frame that each thread fetches.
    pub share: i64,
    /// By field and array.
    pub rings: BTreeMap<(usize, ArrayId), Ring>,
    /// Where they end, behind what each thread has there.
    pub shared_bytes: i64,
}

impl Layers {
    fn new(rule: &Rule, axis: usize, tile: i64) -> Self {
        if rule.core.is_some() || rule.borders[axis] != Border::Fixed {
            return Self::default();
        }
        let [below, above] = rule.halo(axis, 1);
        let reaches_both = tile > rule.counts[axis];
        Self {
            below,
            above,
            width: if reaches_both {
                below + above
            } else {
                below.max(above)
            },
        }
    }

    /// The position of each on an axis of `count` cells, with its place in a frame.
    pub fn places(self, count: i64) -> impl Iterator<Item = (i64, i64)> {
        let after = (count..count + self.above).zip(self.width - self.above..);
        (-self.below..0).zip(0..).chain(after)
    }
}

impl Ghosts {
    pub fn new(rule: &Rule, pipeline: Pipeline, tiling: &Tiling, flow: &Flow) -> Self {
        let [height, width] = tiling.size;
        let layers =
            [(0, 1), (1, height), (2, width)].map(|(axis, tile)| Layers::new(rule, axis, tile));
        let mut stages = Vec::from_iter(flow.ages.keys().map(|&(stage, _)| stage));
        stages.dedup();
        let has_any = layers.iter().any(|own| own.width > 0);
        stages.retain(|stage| has_any && stage.time < flow.last && rule.changes(stage.field));
        let cells = layers[1].width * width + layers[2].width * height;
        let mut ghosts = Self {
            layers,
            stages,
            share: divide_up(cells, pipeline.threads),
            rings: BTreeMap::new(),
            shared_bytes: flow.thread_bytes * pipeline.threads,
        };
        if cells > 0 {
            ghosts.add_rings(rule, pipeline, flow);
        }
        ghosts
    }

    fn add_rings(&mut self, rule: &Rule, pipeline: Pipeline, flow: &Flow) {
        let mut spans = BTreeMap::new();
        for &stage in &self.stages {
            let (key, behind) = ((stage.field, stage.array(rule)), flow.behind(stage));
            let [first, last] = spans.entry(key).or_insert([behind; 2]);
            (*first, *last) = (behind.min(*first), behind.max(*last));
        }
        for (key @ (field, _), [behind, last]) in spans {
            let in_flight = pipeline.copies_ahead() + 1;
            let planes = ((last - behind + 1 + in_flight) as u64).next_power_of_two() as i64;
            let offset = divide_up(self.shared_bytes, VECTOR_BYTES) * VECTOR_BYTES;
            let frame = self.share * pipeline.threads * rule.fields[field].ty.size() as i64;
            self.rings.insert(
                key,
                Ring {
                    behind,
                    planes,
                    offset,
                },
            );
            self.shared_bytes = offset + planes * frame;
        }
    }

    /// The 32-bit words in which a thread holds where its share of the frames lies.
    pub fn words(&self) -> i64 {
        let fields = BTreeSet::from_iter(self.rings.keys().map(|&(field, _)| field));
        2 * self.share * fields.len() as i64
    }
}
