//! Decides how each load of a phase gets what it is owed, and adds the phases that pay it.
//!
//! The order is: sums over idle loops and inlined stencils, which still find the adjoints of the phase's
//! stores; its own cells, which clear those; and then what collects from these cells.

use super::{Cell, Derivation, Owed, store};
use crate::adjoint::cells::{Cells, Cuboid, is_separable};
use crate::adjoint::collect::{Collection, Frame, Stencil};
use crate::adjoint::inline::Inline;
use crate::adjoint::lists::by_scatter;
use crate::adjoint::reverse::{Term, add_terms, copy};
use crate::adjoint::{AdjointError, Phase, Role};
use crate::{Access, Affine, ArrayId, Border, Builder, Instruction, LoopId, ValueId};

/// How the loads of a phase get what they are owed.
#[derive(Default)]
struct Debts {
    /// From their own cell, as no other has their element.
    direct: Vec<Owed>,
    /// By a sum over the loops that do not move them.
    summed: Vec<Owed>,
    stencils: Vec<Stencil>,
}

impl Debts {
    /// Spares an array for each factor that only the cell's own element collects.
    fn pay_centres_directly(&mut self, cell: &Cell) {
        let body = &cell.phase.nest.body;
        for stencil in &mut self.stencils {
            let (centre, mut others) = (&stencil.centre, self.direct.iter());
            if !body.writes(centre.array)
                && !body.has_sites()
                && cell.phase.borders.is_empty()
                && others.all(|(other, _)| other.array != centre.array)
            {
                let terms = stencil.take_centre();
                (self.direct).extend((!terms.is_empty()).then(|| (stencil.centre.clone(), terms)));
            }
        }
    }
}

impl Derivation<'_> {
    pub(super) fn pay(
        &mut self,
        mut cell: Cell,
        spent: &[Access],
        owed: Vec<Owed>,
        at: usize,
    ) -> Result<(), AdjointError> {
        let mut debts = self.sort(&cell, owed)?;
        // What the phase reads of adjoints is no longer only zeros to be assigned.
        for (_, Instruction { op, .. }) in cell.phase.nest.body.iter() {
            for array in op
                .target()
                .into_iter()
                .chain(op.site().map(|site| site.array))
            {
                self.untouched
                    .retain(|own, _| Some(*own) != self.adjoints[array.0]);
            }
        }
        let totals = self.totals(&mut cell, &mut debts.summed);
        if !cell.is_sequential && cell.phase.borders.is_empty() {
            let (spreading, summed) = (&cell.builder, std::mem::take(&mut debts.summed));
            self.sum(&cell, summed, |_, builder, terms| {
                let copied = terms.iter().map(|term| term.copied(spreading, builder));
                let copied = Vec::from_iter(copied);
                add_terms(builder, None, copied)
            });
        }
        let stays_apart = is_bulky(&cell.cells) && !self.question.may_fuse;
        if (self.question.is_single || stays_apart) && !cell.is_sequential {
            debts
                .stencils
                .retain(|stencil| !self.inline(&cell, stencil));
        }

        debts.pay_centres_directly(&cell);
        for stencil in &mut debts.stencils {
            stencil.take_out_scale(&self.step, cell.phase, &cell.builder);
        }

        let mut stores = self.own_stores(&mut cell, spent, debts.direct, at);
        stores.extend(totals);
        let (frame, holders) = self.spread(&cell, &debts.stencils, &debts.summed);
        stores.extend(
            holders
                .iter()
                .map(|&(factor, array)| (frame.cell(array), factor)),
        );
        let spreading = cell.builder.clone();
        let mut builder = std::mem::take(&mut cell.builder);
        store(&mut builder, stores);
        let is_list = cell.loops.len() == 1 && cell.phase.trusts_lists;
        for builder in if is_list {
            by_scatter(builder)
        } else {
            vec![builder]
        } {
            self.push((cell.phase).derived(
                cell.loops.clone(),
                builder,
                cell.phase.borders.clone(),
            ));
        }

        let holder = |factor| {
            holders
                .iter()
                .find(|own| own.0 == factor)
                .map_or(ArrayId(0), |own| own.1)
        };
        self.sum(&cell, debts.summed, |step, builder, terms| {
            let terms = Vec::from_iter(terms.iter().map(|term| Term {
                weight: copy(&spreading, term.weight, builder, Builder::add),
                factor: step.load(builder, frame.cell(holder(term.factor))),
            }));
            add_terms(builder, None, terms)
        });
        let all = debts
            .stencils
            .iter()
            .flat_map(|own| own.collections(cell.phase, &frame, holder));
        self.collect(cell.phase, &spreading, all.collect());
        Ok(())
    }

    fn sort(&self, cell: &Cell, owed: Vec<Owed>) -> Result<Debts, AdjointError> {
        let (phase, cells, mut debts) = (cell.phase, &cell.cells, Debts::default());
        let names = |load: &Access| (phase.name.clone(), self.step.name_of(load.array));
        let stores = Vec::from_iter(phase.nest.body.stores().map(|(own, _)| own));
        let is_bordered = |own: &Affine| {
            own.counters()
                .any(|(along, _)| phase.border(along) != Border::Fixed)
        };
        let crosses = |load: &Access| {
            (load.subscripts.iter())
                .any(|own| is_bordered(own) && (own.constant() != 0 || own.terms().len() > 1))
        };
        let mut written = phase
            .nest
            .body
            .loads()
            .filter(|own| phase.nest.body.writes(own.array));
        if let Some(load) = written
            .find(|&own| cell.is_sequential && crosses(own) && self.adjoints[own.array.0].is_some())
        {
            let ((kernel, array), doing) = (names(load), "writes it in the order of its cells");
            return Err(AdjointError::AcrossBorder {
                kernel,
                array,
                doing,
            });
        }
        for (load, terms) in &owed {
            let others = owed
                .iter()
                .map(|(other, _)| other)
                .chain(stores.iter().copied());
            let is_alone = || {
                others.filter(|&other| other != load).all(|other| {
                    !crosses(other) && cells.keep_apart(load, other) || other.array != load.array
                })
            };
            let is_summed = !cells.idle_loops(load).is_empty();
            let is_gathered = phase
                .nest
                .body
                .touches()
                .iter()
                .any(|own| own.array == load.array);
            if stores.contains(&load) {
                debts.direct.push((load.clone(), terms.clone()));
            } else if !is_separable(load) {
                let (kernel, array) = names(load);
                return Err(AdjointError::Subscript { kernel, array });
            } else if load
                .subscripts
                .iter()
                .any(|own| own.terms().len() > 1 && is_bordered(own))
            {
                let ((kernel, array), doing) =
                    (names(load), "changes its offset from step to step");
                return Err(AdjointError::AcrossBorder {
                    kernel,
                    array,
                    doing,
                });
            } else if is_summed && crosses(load) {
                let ((kernel, array), doing) = (names(load), "has more axes than that");
                return Err(AdjointError::AcrossBorder {
                    kernel,
                    array,
                    doing,
                });
            } else if is_summed {
                debts.summed.push((load.clone(), terms.clone()));
            } else if !crosses(load) && !is_gathered && is_alone() {
                debts.direct.push((load.clone(), terms.clone()));
            } else {
                Stencil::join(&mut debts.stencils, &self.step, cells.0.len(), load, terms);
            }
        }
        Ok(debts)
    }

    /// The new value of each adjoint element that belongs to the cell alone.
    fn own_stores(
        &mut self,
        cell: &mut Cell,
        spent: &[Access],
        direct: Vec<Owed>,
        at: usize,
    ) -> Vec<(Access, ValueId)> {
        let mut stores = Vec::<(Access, ValueId)>::new();
        for (load, terms) in direct {
            let target = self.target(&load);
            let start = match stores.iter().position(|own| own.0 == target) {
                Some(earlier) => Some(stores.remove(earlier).1),
                None if spent.contains(&target) => None,
                None => self.old(&mut cell.builder, &cell.cells, &target),
            };
            stores.push((target, add_terms(&mut cell.builder, start, terms)));
        }
        for target in spent {
            // Nothing reads the adjoint of values that depend on nothing that is wanted.
            let matters = matches!(self.step.roles[target.array.0], Role::Adjoint(own) if self.activity.varied[at][own.0]);
            if matters && stores.iter().all(|own| own.0 != *target) {
                stores.push((
                    target.clone(),
                    cell.builder.integer(self.step.element(target.array), 0),
                ));
            }
        }
        stores
    }

    /// An array for each factor that others collect or sum.
    fn spread(
        &mut self,
        cell: &Cell,
        stencils: &[Stencil],
        summed: &[Owed],
    ) -> (Frame, Vec<(ValueId, ArrayId)>) {
        let margin = |along: usize| {
            let widths = stencils
                .iter()
                .map(|own| own.distances(along))
                .map(|[low, high]| high - low);
            widths.fold(0, i64::max) * i64::from(cell.phase.border(LoopId(along)) == Border::Fixed)
        };
        let margins = Vec::from_iter((0..cell.loops.len()).map(margin));
        let frame = Frame::new(&self.step, cell.phase, &margins);
        let collected = stencils
            .iter()
            .flat_map(|own| own.terms.iter().map(|(_, term)| term));
        let mut holders = Vec::<(ValueId, ArrayId)>::new();
        for &Term { factor, .. } in collected.chain(summed.iter().flat_map(|(_, terms)| terms)) {
            if holders.iter().all(|own| own.0 != factor) {
                let ty = cell.builder.get(factor).ty;
                let (loops, element) = (cell.cells.rising_loops(), frame.cell(ArrayId(0)));
                let key = (loops, frame.layout(ty), element, holders.len(), ty);
                let known = self
                    .spreads
                    .iter()
                    .find(|own| own.0 == key)
                    .map(|own| own.1);
                let array = known.unwrap_or_else(|| frame.add(&mut self.step, ty, Role::Spread));
                self.spreads.push((key, array));
                holders.push((factor, array));
            }
        }
        (frame, holders)
    }

    /// Adds the phases of a `stencil` that needs nothing to be spread, and says whether it is one.
    fn inline(&mut self, cell: &Cell, stencil: &Stencil) -> bool {
        let (step, phase) = (&self.step.clone(), cell.phase);
        let inline = Inline {
            step,
            phase,
            stencil,
            spreading: &cell.builder,
        };
        let suits = inline.suits();
        for part in inline.parts().iter().filter(|_| suits) {
            let (mut builder, target) = (Builder::default(), self.target(&stencil.centre));
            let start = self.old(&mut builder, &Cells::of_loops(&part.loops()), &target);
            let total = inline.total(&mut builder, part, start);
            let total =
                total.unwrap_or_else(|| builder.integer(self.step.element(target.array), 0));
            store(&mut builder, [(target, total)]);
            let derived = phase.derived(part.loops(), builder, phase.borders.clone());
            self.push(Phase {
                trusts_lists: true,
                ..derived
            });
        }
        suits
    }

    /// Those on the same cells share a phase, unless their elements meet.
    fn collect(&mut self, phase: &Phase, spreading: &Builder, mut all: Vec<Collection>) {
        while let Some(first) = all.first() {
            let (loops, borders) = (first.cells.loops(), first.borders.clone());
            let (cells, mut targets) = (Cells::of_loops(&loops), Vec::<Access>::new());
            let together = Vec::from_iter(all.extract_if(.., |own| {
                let fits = own.cells.loops() == loops
                    && own.borders == borders
                    && targets
                        .iter()
                        .all(|other| cells.keep_apart(other, &own.target));
                targets.extend(fits.then(|| own.target.clone()));
                fits
            }));
            let (mut builder, mut stores) = (Builder::default(), Vec::new());
            for own in together {
                let target = self.target(&own.target);
                let start = self.old(&mut builder, &cells, &target);
                stores.push((
                    target,
                    own.total(&self.step, spreading, &mut builder, start),
                ));
            }
            store(&mut builder, stores);
            self.push(phase.derived(loops, builder, borders));
        }
    }

    /// What a `target` holds, unless it is known to be zero in all these `cells`, which then assign it.
    fn old(&mut self, builder: &mut Builder, cells: &Cells, target: &Access) -> Option<ValueId> {
        let (array, filled) = (target.array, cells.filled_by(target));
        if let (Some(assigned), Some(filled)) = (self.untouched.get_mut(&array), filled)
            && !assigned.iter().any(|other| other.meets(&filled))
        {
            assigned.push(filled);
            let all: i64 = self.step.layouts[array.0].shape.iter().product();
            if assigned.iter().map(Cuboid::volume).sum::<i64>() == all {
                self.assigned.push(array);
            }
            return None;
        }
        self.untouched.remove(&array);
        Some(self.step.load(builder, target.clone()))
    }
}

/// Whether a pass over them costs more than the launches for the slabs around them, in every step.
fn is_bulky(cells: &Cells) -> bool {
    const LEAST_CELLS: i64 = 1 << 22;
    const LEAST_WIDTH: i64 = 64;
    let hull = cells.hull();
    hull.volume() >= LEAST_CELLS && hull.0.iter().all(|own| own.end - own.start >= LEAST_WIDTH)
}

impl Term {
    fn copied(self, from: &Builder, to: &mut Builder) -> Self {
        let [weight, factor] =
            [self.weight, self.factor].map(|own| copy(from, own, to, Builder::add));
        Self { weight, factor }
    }
}
