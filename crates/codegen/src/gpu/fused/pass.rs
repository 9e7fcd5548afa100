//! A rule with a pipeline that suits it.

use kernroof_ir::ArrayId;

use super::flow::Flow;
use super::ghosts::Ghosts;
use super::pipeline::{Demand, Pipeline};
use super::tiling::Tiling;
use crate::gpu::launch::Grid;
use crate::rule::Rule;
use crate::sweep::divide_up;

/// A rule with a pipeline that suits it.
pub struct Pass<'a> {
    /// What a step does.
    pub rule: &'a Rule<'a>,
    pub(super) pipeline: Pipeline,
    /// How the cells are cut into tiles.
    pub tiling: Tiling,
    pub(super) flow: Flow,
    pub(super) ghosts: Ghosts,
}

impl<'a> Pass<'a> {
    /// `None` if the parameters are not valid, or leave nothing of a tile.
    pub fn new(rule: &'a Rule<'a>, pipeline: Pipeline) -> Option<Self> {
        let (lanes, rows, threads) = (pipeline.lanes, pipeline.rows, pipeline.threads);
        let is_power = |count: i64, most| (1..=most).contains(&count) && count.count_ones() == 1;
        let longest_cycle = rule.cycles.iter().map(Vec::len).max().unwrap_or(2) as i64;
        let is_valid = is_power(lanes, 16)
            && lanes * rows <= 32
            && is_power(pipeline.across, 32)
            && (longest_cycle - 1..=64).contains(&pipeline.depth)
            && (1..=if rule.loops[1].is_some() { 16 } else { 1 }).contains(&rows)
            && ((pipeline.across, threads) == (32, 32) || rule.loops[1].is_some())
            && (32..=1024).contains(&threads)
            && threads % 32 == 0
            && (1..=32).contains(&pipeline.resident_blocks)
            && (pipeline.queued == 0 || is_power(pipeline.queued, 4))
            && (0..=64).contains(&pipeline.prefetch);
        let tiling = is_valid.then(|| Tiling::new(rule, pipeline))??;
        let flow = Flow::new(rule, pipeline);
        Some(Self {
            rule,
            pipeline,
            ghosts: Ghosts::new(rule, pipeline, &tiling, &flow),
            tiling,
            flow,
        })
    }

    /// The planes that a tile passes beside those that it stores.
    pub fn extra_planes(&self) -> i64 {
        self.flow.lead_in + self.flow.lag(self.flow.last)
    }

    /// What a model needs to know.
    pub fn demand(&self) -> Demand {
        let [_, rows, columns] = self.ghosts.layers.map(|own| own.width);
        Demand {
            ghost_words: self.ghosts.words(),
            ghost_loads: self.ghosts.stages.len() as i64
                * self.pipeline.rows
                * (columns + rows.min(1)),
            shared_bytes: self.ghosts.shared_bytes,
            ..self.flow.demand(self.rule, self.pipeline, &self.tiling)
        }
    }

    /// The launch in which each tile stores up to `planes` planes.
    pub fn grid(&self, planes: i64) -> Grid {
        let [along_y, along_x] = self.tiling.tiles;
        let blocks = divide_up(self.rule.counts[0], planes) * along_y * along_x;
        Grid::linear(blocks, self.pipeline.threads)
    }

    /// The words after the arrays and scalars. A pass reads the arrays of each cycle but the last,
    /// which gets the newest step. The steps before that go to `older`, by the array that would read
    /// them next. `ghosts` tells whose ghost cells each array stands for.
    ///
    /// A core takes only the `planes`, the other copy of each array that is kept, and the address of
    /// its tiles' [flags](crate::gpu::staged::Patches::flags) or zero.
    pub fn words(
        cycles: &[Vec<ArrayId>],
        planes: i64,
        ghosts: impl Fn(ArrayId) -> u64,
        older: impl Fn(ArrayId) -> u64,
    ) -> Vec<i64> {
        let mut words = vec![planes];
        for cycle in cycles {
            words.extend(cycle.iter().map(|&array| ghosts(array) as i64));
            words.extend(
                cycle[..cycle.len() - 2]
                    .iter()
                    .map(|&array| older(array) as i64),
            );
        }
        words
    }
}
