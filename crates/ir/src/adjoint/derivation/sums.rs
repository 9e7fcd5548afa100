//! Pays the loads that many cells share, such as a scalar's or a profile's.
//!
//! A sum over cells would end a pass. So where steps may be fused, each cell keeps a *total* of its own terms
//! through all steps, and those are summed once, at the close.

use super::{Cell, Derivation, Owed, store};
use crate::adjoint::collect::Frame;
use crate::adjoint::reverse::{Term, add_terms};
use crate::adjoint::{Role, Step};
use crate::{Access, Affine, Builder, Op, Reduction, ValueId};

/// A total that would start this near to the grid's start covers that too, as a pass needs of its largest arrays.
const NEAR_CELLS: i64 = 8;
/// More arrays for one phase would take longer than its sums in every step.
const MOST_TOTALS: usize = 4;

impl Derivation<'_> {
    /// Takes those of the `summed` loads that get a total, and gives the new value of each.
    pub(super) fn totals(
        &mut self,
        cell: &mut Cell,
        summed: &mut Vec<Owed>,
    ) -> Vec<(Access, ValueId)> {
        let gains = self.question.may_fuse && summed.len() <= MOST_TOTALS;
        let is_steady = |(load, _): &mut Owed| {
            gains
                && self.is_steady[load.array.0]
                && !load.subscripts.iter().any(Affine::has_other_variables)
        };
        let starts = cell.cells.hull().0.into_iter().map(|span| span.start);
        let margins = Vec::from_iter(
            starts.map(|start| start * i64::from((0..=NEAR_CELLS).contains(&start))),
        );
        let (frame, mut stores) = (Frame::new(&self.step, cell.phase, &margins), Vec::new());
        for (load, terms) in Vec::from_iter(summed.extract_if(.., is_steady)) {
            let ty = self.step.element(self.target(&load).array);
            let total = frame.cell(frame.add(&mut self.step, ty, Role::Total));
            let old = self.step.load(&mut cell.builder, total.clone());
            let before = self.backward.len();
            self.sum(cell, vec![(load, Vec::new())], |step, builder, _| {
                step.load(builder, total.clone())
            });
            self.closing.extend(self.backward.drain(before..));
            stores.push((total, add_terms(&mut cell.builder, Some(old), terms)));
        }
        stores
    }

    /// Adds phases that sum each load's `term` over its idle loops.
    pub(super) fn sum(
        &mut self,
        cell: &Cell,
        mut summed: Vec<Owed>,
        term: impl Fn(&Step, &mut Builder, &[Term]) -> ValueId,
    ) {
        while let Some((first, _)) = summed.first() {
            let (idle, mut loads) = (cell.cells.idle_loops(first), Vec::<Access>::new());
            let together = Vec::from_iter(summed.extract_if(.., |(load, _)| {
                let fits = cell.cells.idle_loops(load) == idle
                    && loads.iter().all(|own| cell.cells.keep_apart(own, load));
                loads.extend(fits.then(|| load.clone()));
                fits
            }));
            let mut builder = Builder::default();
            for (load, terms) in together {
                let (target, term) = (self.target(&load), term(&self.step, &mut builder, &terms));
                self.untouched.remove(&target.array);
                let old = self.step.load(&mut builder, target.clone());
                let ty = builder.get(old).ty;
                let new = builder.add(Op::Combine(Reduction::Sum, old, term), ty);
                store(&mut builder, [(target, new)]);
            }
            self.push(
                cell.phase
                    .derived(cell.cells.rising_loops(), builder, Vec::new()),
            );
        }
    }
}
