//! Finds the shorter step in one that repeats itself on other arrays, as `b = f(a); a = f(b)` does.

use super::{Program, Rotation, Stage};
use crate::rewrite::Renaming;
use crate::{Array, ArrayId, Kernel, Nest, ScalarId};

impl Program {
    /// The program with the fewest stages of which so many steps leave every array as one of these does.
    pub fn folded(&self) -> (Self, u64) {
        let stages = self.stages.len();
        let lengths = (1..stages).filter(|&length| stages.is_multiple_of(length));
        let mut shorter =
            lengths.filter_map(|length| Some((self.first(length)?, (stages / length) as u64)));
        shorter.next().unwrap_or_else(|| (self.clone(), 1))
    }

    /// The first `length` stages, if a rotation turns them into each further run of as many.
    fn first(&self, length: usize) -> Option<Self> {
        let is_plain = |stage| matches!(stage, &Stage::Sweep { .. }) && stage.borders().is_empty();
        if self.counts() || !self.stages.iter().all(is_plain) {
            return None;
        }
        let nests = Vec::from_iter(self.nests().map(|(nest, _)| nest.clone()));
        let kernel = Kernel {
            nests: nests[..length].to_vec(),
            ..Kernel::clone(&self.kernel)
        };
        let rotation = self.likely_rotation(&kernel, &nests)?;
        let (fields, repeats) = (kernel.arrays.len(), (nests.len() / length) as u64);
        let repeated = (0..repeats).flat_map(|steps| {
            let renaming = Renaming {
                arrays: Vec::from_iter(rotation.sources(fields, steps).into_iter().map(ArrayId)),
                scalars: (0..kernel.scalars.len()).map(ScalarId).collect(),
            };
            kernel.nests.iter().map(move |nest| renaming.nest(nest))
        });
        let is_same_step = repeated.eq(nests)
            && rotation.sources(fields, repeats) == self.rotation.sources(fields, 1);
        is_same_step.then(|| Self::of(kernel).with_rotation(rotation))
    }

    /// Gives each field the one that stands in its place in the next run of `shorter`'s nests.
    fn likely_rotation(&self, shorter: &Kernel, nests: &[Nest]) -> Option<Rotation> {
        let (fields, length) = (&shorter.arrays, shorter.nests.len());
        let touched =
            |nest: &Nest| Vec::from_iter(nest.body.accesses().map(|access| access.array.0));
        let mut sources = Vec::from_iter(0..fields.len());
        for (at, nest) in nests.iter().enumerate() {
            let (steps, next) = ((at + length) / nests.len(), (at + length) % nests.len());
            let holders = self.rotation.sources(fields.len(), steps as u64);
            for (field, follower) in touched(nest).into_iter().zip(touched(&nests[next])) {
                sources[field] = holders[follower];
            }
        }
        let is_alike = |(field, &source): (&Array, &usize)| {
            field.element == fields[source].element && field.shape == fields[source].shape
        };
        Rotation::from_sources(shorter, &sources)
            .filter(|_| fields.iter().zip(&sources).all(is_alike))
    }
}
