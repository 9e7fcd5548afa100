//! What one rank does of a sweep, so that the result is that of one process.
//!
//! Bounds and dependences are judged on the whole domain, since a rank's arrays may reach beyond it,
//! and its cells may be independent where all are not.

use super::reach::{Contact, Reach};
use super::{Domain, DomainError};
use crate::{
    Access, Affine, ArrayId, Body, Border, Bordered, Constant, Exchange, Instruction, Layout, Loop,
    LoopId, Nest, Op, Range, Type, ValueId, Variable,
};

/// The cells that a sweep visits along each axis, from the lowest on.
pub type Cells = Vec<Range>;

/// A rank's part of one sweep. It computes the core while the halos travel, and then the rim.
pub struct Share {
    /// What must arrive first.
    pub exchange: Exchange,
    /// All its cells, if it has any.
    pub whole: Option<Cells>,
    /// Those that need nothing from the exchange.
    pub core: Option<Cells>,
    /// The others.
    pub rim: Vec<Cells>,
}

impl Reach<'_> {
    /// A border wraps around the cells that a sweep updates, so checks that those are the domain's.
    pub fn check_wrapping(&self, domain: &Domain) -> Result<(), DomainError> {
        for (at, (axis, &cells)) in domain.axes.iter().zip(&self.cells).enumerate() {
            let wraps = axis.border == Border::Periodic && self.along(at) > 0;
            if wraps && cells != Range::up_to(0, axis.length(), 1) {
                return Err(DomainError::Unwrapped {
                    axis: at,
                    ghost: self.known.ghost,
                });
            }
        }
        Ok(())
    }

    /// This rank's part of a call.
    pub fn share(&self, domain: &Domain) -> Result<Share, DomainError> {
        let (exchange, ghost) = (self.checked_exchange(domain, &[])?, self.known.ghost);
        let owned = self.cells.iter().zip(&domain.axes);
        let whole = Cells::from_iter(owned.map(|(cells, axis)| cells.within(&axis.owned(ghost))));
        let (mut core, mut rim) = (whole.clone(), Vec::new());
        for (at, (axis, &depth)) in domain.axes.iter().zip(&exchange.depths).enumerate() {
            let (block, all) = (axis.owned(0), axis.whole(ghost));
            let has_neighbour = |is_end: bool| !is_end || axis.wraps_between_ranks();
            let start = if has_neighbour(block.start == 0) {
                block.start + depth
            } else {
                all.start
            };
            let end = if has_neighbour(block.end == axis.length()) {
                block.end - depth
            } else {
                all.end
            };
            let end = end.max(start);
            for side in [all.start..start, end..all.end] {
                core[at] = whole[at].within(&side);
                rim.extend(if_any(core.clone()));
            }
            core[at] = whole[at].within(&(start..end));
        }
        Ok(Share {
            exchange,
            whole: if_any(whole),
            core: if_any(core),
            rim,
        })
    }

    /// How far it reaches along an axis.
    pub(super) fn along(&self, axis: usize) -> i64 {
        self.contacts
            .iter()
            .map(|contact| contact.offset[axis].abs())
            .fold(0, i64::max)
    }

    /// Checks that ranks can share the sweep under `borders`, and gives the halos that it reads.
    pub(super) fn checked_exchange(
        &self,
        domain: &Domain,
        borders: &[Border],
    ) -> Result<Exchange, DomainError> {
        let crosses = |contact: &&Contact| {
            (contact.offset.iter().zip(&domain.axes)).any(|(&by, axis)| by != 0 && axis.is_split())
        };
        let crossing = || self.contacts.iter().filter(crosses);
        if let Some(write) = crossing().find(|contact| contact.is_write) {
            let (field, offset) = (self.known.name(write.field), write.offset.clone());
            return Err(DomainError::WritesHalo { field, offset });
        }
        let axes = domain.axes.iter().enumerate();
        let depths =
            Vec::from_iter(axes.map(|(at, axis)| self.along(at) * i64::from(axis.is_split())));
        let deepest = depths.iter().copied().fold(0, i64::max);
        if deepest > domain.halo.max(self.known.ghost) {
            return Err(DomainError::ShallowHalo(deepest));
        }
        self.check_on_whole_arrays(domain, borders)?;
        let mut fields = Vec::from_iter(crossing().map(|contact| contact.field));
        fields.dedup();
        Ok(Exchange { fields, depths })
    }

    fn check_on_whole_arrays(
        &self,
        domain: &Domain,
        borders: &[Border],
    ) -> Result<(), DomainError> {
        let (kernel, nest, layouts) = (
            &self.known.kernel,
            self.contacts_as_nest(),
            self.whole_layouts(),
        );
        let bordered = Bordered::new(kernel, &nest, &layouts, &[], borders)?;
        let placement = (bordered.placement()).map_err(|outside| DomainError::Outside {
            field: outside.array,
            axis: outside.axis,
        })?;
        let dependences = bordered.dependences(&placement);
        let dependences = dependences.expect("whole arrays are dense, and lie apart");
        let Some(field) = dependences.ordered_by.map(|field| self.known.name(field)) else {
            return Ok(());
        };
        match dependences.column {
            None => Err(DomainError::Ordered(field)),
            Some(LoopId(axis)) if domain.axes[axis].is_split() => {
                Err(DomainError::SplitColumns { field, axis })
            }
            Some(_) => Ok(()),
        }
    }

    /// With a loop for each axis, and one axis for all components.
    fn contacts_as_nest(&self) -> Nest {
        let ghost = self.known.ghost;
        let along = |cells: &Range| Loop {
            start: (cells.first + ghost).into(),
            stop: (cells.last() + 1 + ghost).into(),
            step: cells.step,
        };
        let touch = |contact: &Contact| {
            let near =
                |(axis, &by)| Affine::from(Variable::Counter(LoopId(axis))).with_constant(by);
            let subscripts = contact
                .offset
                .iter()
                .enumerate()
                .map(near)
                .chain([contact.component.into()]);
            let access = Access {
                array: contact.field,
                subscripts: subscripts.collect(),
            };
            if contact.is_write {
                Op::Store(access, ValueId(0))
            } else {
                Op::Load(access)
            }
        };
        let ops = [Op::Constant(Constant::from(false))]
            .into_iter()
            .chain(self.contacts.iter().map(touch));
        Nest {
            loops: self.cells.iter().map(along).collect(),
            body: Body(
                ops.map(|op| Instruction {
                    op,
                    ty: Type::Bool,
                    varies: true,
                })
                .collect(),
            ),
        }
    }

    /// Those that [`Self::contacts_as_nest`] runs on, one after the other.
    fn whole_layouts(&self) -> Vec<Layout> {
        let (known, mut end) = (self.known, 0);
        let mut layouts = vec![Layout::default(); known.shapes.len()];
        for ArrayId(field) in known.grid_fields() {
            let (spatial, components) = known.shapes[field]
                .as_deref()
                .unwrap_or_default()
                .split_at(self.cells.len());
            let size = known.kernel.arrays[field].element.size();
            layouts[field] = Layout::row_major(
                end,
                &[spatial, &[components.iter().product()]].concat(),
                size,
            );
            end = layouts[field].addresses(size).end;
        }
        layouts
    }
}

fn if_any(cells: Cells) -> Option<Cells> {
    cells.iter().all(|range| range.count > 0).then_some(cells)
}
