//! Cheaper steps for the middle of a run, whose ends leave every array with the bits of the real ones.
//!
//! A *lean* step leaves out work that no later step needs: outputs that start afresh and that nothing
//! reads (`unread`), periodic copies for which borders can stand in (`wraps`), and lists that change
//! nothing that a sweep sees (`idle`). What those would have written is then *stale*. Nothing that
//! matters may read it, and some *closing* steps with all stages must renew it (`stale`). Real *opening*
//! steps give the arrays what the lean ones rely on. What cannot be proved is left as it is.
//!
//! The order in which a stage sums floats follows from its borders and from all that it touches. So a
//! stage is edited only if such a sum is unread, or [watched](PlacedStep::watched_sums).

mod idle;
mod region;
mod stale;
mod touched;
mod unread;
mod wraps;

pub use self::region::{Element, Region};
use self::touched::Touched;
pub use self::touched::{Entry, Survey};
pub use self::wraps::WrappedLoop;
use crate::{ArrayId, Border, Constant, Layout, Meaning, Program};

/// A program with arguments on which its stages can run.
#[derive(Clone, Copy)]
pub struct PlacedStep<'a> {
    /// With the rotation and the series of the run.
    pub program: &'a Program,
    /// Those of the first step.
    pub layouts: &'a [Layout],
    /// Likewise.
    pub scalars: &'a [Constant],
    /// The arrays of which a step reads only what it has written. A result among them is reset by a
    /// stage that stores to its memory under another name.
    pub temporaries: &'a [ArrayId],
    /// Ranks take the lean steps, and may skip entries of lists in them.
    pub is_split: bool,
}

/// How the middle of a run differs from its real steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortcut {
    /// By stage.
    pub edits: Vec<Edit>,
    /// The real steps before the first lean one.
    pub opening: u64,
    /// The steps after the last lean one. They have all stages and outputs, under the lean borders.
    pub closing: u64,
    /// Whether a real step must follow those, since they round an unread result in another way.
    pub needs_real_end: bool,
}

/// What a lean step makes of one stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Edit {
    /// It is left out.
    pub is_dropped: bool,
    /// The arrays that it no longer stores to, or reduces into.
    pub unwritten: Vec<ArrayId>,
    /// The loops that get a periodic border.
    pub wrapped: Vec<WrappedLoop>,
}

impl Edit {
    /// What a closing step makes of the stage.
    pub fn closing(&self) -> Self {
        Self {
            wrapped: self.wrapped.clone(),
            ..Self::default()
        }
    }

    /// The new borders of so many `loops`, which had these. There are none if all are fixed.
    pub fn borders(&self, old: &[Border], loops: usize) -> Vec<Border> {
        wraps::with_wrapped(old, loops, &self.wrapped)
    }
}

impl Shortcut {
    /// Whether lean steps differ from real ones at all.
    pub fn saves_work(&self) -> bool {
        self.edits.iter().any(|edit| *edit != Edit::default())
    }

    fn none(stages: usize) -> Self {
        Self {
            edits: vec![Edit::default(); stages],
            opening: 0,
            closing: 0,
            needs_real_end: false,
        }
    }
}

/// Tells what the list of a stage touches, if it can.
pub type Surveyor<'a, E> = &'a mut dyn FnMut(usize) -> Result<Option<Survey>, E>;

impl PlacedStep<'_> {
    /// Lists and fields alone save little, so they are left out only if the run `is_long`. `None` if
    /// no closing steps make up for the entries that a survey calls skipped.
    pub fn shortcut<E>(self, is_long: bool, survey: Surveyor<E>) -> Result<Option<Shortcut>, E> {
        let (program, stages) = (self.program, self.program.stages.len());
        let choosing = program.kernel.index_scalars();
        if program.nests().count() != stages || choosing.iter().any(|&at| program.varies(at)) {
            return Ok(None);
        }
        let unread = unread::outputs(self);
        let Some(mut shortcut) = self.without_ghost_work(&unread, is_long, survey)? else {
            return Ok(None);
        };
        let is_result = |array: &ArrayId| program.kernel.arrays[array.0].shape.is_empty();
        if is_long || unread.iter().any(is_result) {
            for (edit, (nest, _)) in shortcut.edits.iter_mut().zip(program.nests()) {
                let mut targets = nest.body.iter().filter_map(|(_, each)| each.op.target());
                edit.is_dropped |= targets.all(|target| unread.contains(&target));
                edit.unwritten = unread.clone();
                edit.unwritten.retain(|&array| nest.body.writes(array));
            }
        }
        if shortcut.saves_work() {
            shortcut.closing = shortcut.closing.max(1);
        }
        let has_stages = shortcut.edits.iter().any(|edit| !edit.is_dropped);
        Ok(has_stages.then_some(shortcut))
    }

    /// The results of sums and products of floats that no stage reads, under any name. How those are
    /// rounded changes nothing else.
    pub fn watched_sums(self) -> Vec<ArrayId> {
        let kernel = &self.program.kernel;
        let is_watched = |&result: &ArrayId| {
            let is_alias = |other: ArrayId| other != result && self.overlap(result, other);
            let mut scalars = kernel.scalars.iter();
            scalars.all(|scalar| scalar.meaning != Meaning::Reduced(result))
                && !self.arrays().any(is_alias)
        };
        self.rounded_results().filter(is_watched).collect()
    }

    /// Those of sums and products of floats.
    fn rounded_results(self) -> impl Iterator<Item = ArrayId> {
        let nests = self.program.kernel.nests.iter();
        let reductions = nests.flat_map(|nest| nest.body.reductions());
        reductions.filter_map(|own| (!own.is_exact()).then_some(own.result))
    }

    /// Leaves out the periodic copies, the lists, both or neither.
    fn without_ghost_work<E>(
        self,
        unread: &[ArrayId],
        is_long: bool,
        survey: Surveyor<E>,
    ) -> Result<Option<Shortcut>, E> {
        let Some(mut stages) = Touched::all(self) else {
            return Ok(None);
        };
        // Surveys take long, and lists can only spoil a proof that holds without them.
        let may_wrap = wraps::as_borders(self, &stages, unread).is_some();
        let may_idle = is_long && idle::is_conceivable(self);
        let needs_surveys = may_wrap || may_idle || self.is_split;
        for (at, (stage, (nest, _))) in stages.iter_mut().zip(self.program.nests()).enumerate() {
            if nest.body.has_sites() {
                let found = if needs_surveys { survey(at)? } else { None };
                stage.add_sites(self, nest, found);
            }
        }
        let wrapped = may_wrap
            .then(|| wraps::as_borders(self, &stages, unread))
            .flatten();
        stages.iter_mut().for_each(|stage| stage.moves.clear());
        let unwrapped = (Shortcut::none(stages.len()), stages);
        Ok(wrapped
            .iter()
            .chain([&unwrapped])
            .find_map(|(base, stages)| {
                let without_lists =
                    may_idle.then(|| idle::without_lists(self, stages, base.clone()));
                let plain = || stale::closed(self, stages, base.clone(), &[]);
                without_lists.flatten().or_else(plain)
            }))
    }

    fn is_changing(self, array: ArrayId) -> bool {
        self.program.kernel.writes(array) || self.program.rotation.arrays().any(|at| at == array.0)
    }

    /// One of the arrays that it takes turns with, which stands for them all.
    fn family(self, array: ArrayId) -> ArrayId {
        let mut cycles = self.program.rotation.cycles().iter();
        cycles
            .find(|cycle| cycle.contains(&array))
            .map_or(array, |cycle| cycle[0])
    }

    fn overlap(self, a: ArrayId, b: ArrayId) -> bool {
        let size = |at: usize| self.program.kernel.arrays[at].element.size();
        let [a, b] = [a, b].map(|ArrayId(at)| self.layouts[at].addresses(size(at)));
        a.start < b.end && b.start < a.end
    }

    fn arrays(self) -> impl Iterator<Item = ArrayId> + Clone {
        (0..self.layouts.len()).map(ArrayId)
    }
}
