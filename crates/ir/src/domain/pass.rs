//! Stages that a rank takes after one exchange of deep halos.
//!
//! The rank computes its halos too. Each stage *spoils* their outermost layers, for which it lacks a
//! neighbour or finds a spoilt one. A pass has as many steps as leave the rank's own cells unspoilt.

use super::reach::{Contact, Reach};
use super::{Cells, Domain, DomainError, combinations, grown};
use crate::{Border, Range};

/// Steps that follow one exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeepPass {
    /// Their number. It is zero if the halos do not hold even one.
    pub steps: u64,
    /// By axis, the layers that they need, or that one step would.
    pub depths: Vec<i64>,
}

/// What the cells of one stage touch: one list of contacts for a sweep, and one for each kind of entry.
pub type Patterns = Vec<Vec<Contact>>;

/// How many layers are spoilt below and above a block, along one axis.
type Spoilt = [i64; 2];

impl DeepPass {
    /// Up to `most` steps of the `stages`, in halos of at most `room` layers. After each, a field gets
    /// the array of its entry of `sources`.
    pub fn new(
        stages: &[Patterns],
        sources: &[usize],
        domain: &Domain,
        room: i64,
        most: u64,
    ) -> Self {
        let mut spoilt = vec![vec![Spoilt::default(); sources.len()]; domain.axes.len()];
        let mut pass = Self {
            steps: 0,
            depths: vec![0; domain.axes.len()],
        };
        while pass.steps < most {
            let mut depths = pass.depths.clone();
            for (axis, by_field) in spoilt.iter_mut().enumerate() {
                for patterns in stages.iter().filter(|_| domain.axes[axis].is_split()) {
                    depths[axis] = depths[axis].max(spoil(by_field, patterns, axis));
                }
                *by_field = sources.iter().map(|&source| by_field[source]).collect();
            }
            let fits = depths.iter().all(|&depth| depth <= room);
            if fits || pass.steps == 0 {
                pass.depths = depths;
            }
            if !fits {
                break;
            }
            pass.steps += 1;
        }
        pass
    }
}

/// Lets a stage spoil the fields that it writes, and gives the most layers in which it goes wrong.
fn spoil(by_field: &mut [Spoilt], patterns: &Patterns, axis: usize) -> i64 {
    let (before, mut most) = (by_field.to_vec(), 0);
    for contacts in patterns {
        let writes = contacts.iter().filter(|contact| contact.is_write);
        let mut targets = Vec::from_iter(writes.map(|own| (Some(own.field), own.offset[axis])));
        if targets.is_empty() {
            targets.push((None, 0));
        }
        for (field, target) in targets {
            let distances = contacts.iter().map(|own| (own.offset[axis] - target).abs());
            let mut layers = [distances.fold(target.abs(), i64::max); 2];
            for read in contacts.iter().filter(|contact| !contact.is_write) {
                let ([below, above], ahead) = (before[read.field.0], read.offset[axis] - target);
                layers[0] = layers[0].max(below + (-ahead).max(0));
                layers[1] = layers[1].max(above + ahead.max(0));
            }
            most = most.max(layers[0]).max(layers[1]);
            if let Some(field) = field {
                by_field[field.0] = [0, 1].map(|side| by_field[field.0][side].max(layers[side]));
            }
        }
    }
    most
}

impl Reach<'_> {
    /// The boxes that this rank sweeps under `borders`, with halos of these `depths`. There is at least
    /// one, which may be empty. Where the domain wraps between ranks, the halos take the place of a
    /// periodic border, and of the ghost cells.
    pub fn deep_cells(
        &self,
        domain: &Domain,
        borders: &[Border],
        depths: &[i64],
    ) -> Result<Vec<Cells>, DomainError> {
        self.checked_exchange(domain, borders)?;
        let along = |axis| self.deep_ranges(domain, axis, borders[axis], depths[axis]);
        let ranges: Result<Vec<_>, _> = (0..domain.axes.len()).map(along).collect();
        let mut boxes = combinations(ranges?);
        boxes.retain(|cells| cells.iter().all(|range| range.count > 0));
        if boxes.is_empty() {
            let nothing =
                |axis: &super::Axis| Range::up_to(axis.owned(0).start, axis.owned(0).start, 1);
            boxes.push(domain.axes.iter().map(nothing).collect());
        }
        Ok(boxes)
    }

    fn deep_ranges(
        &self,
        domain: &Domain,
        at: usize,
        border: Border,
        depth: i64,
    ) -> Result<Vec<Range>, DomainError> {
        let (axis, cells, ghost) = (&domain.axes[at], self.cells[at], self.known.ghost);
        if !axis.is_split() || cells.count == 0 {
            return Ok(vec![cells]);
        }
        let (reach, length) = (self.along(at), axis.length());
        let is_inner = cells == Range::up_to(0, length, 1);
        let keeps_inside = cells.first >= reach && cells.last() + reach < length;
        let window = grown(axis.owned(0), depth - reach);
        match (if reach == 0 { Border::Fixed } else { border }, axis.border) {
            (Border::Fixed, Border::Fixed) => {
                Ok(vec![cells.within(&grown(axis.owned(ghost), depth - reach))])
            }
            (own, _) if own.is_closed() && self.known.body().reduces() => {
                Err(DomainError::ClosedReduction { border, axis: at })
            }
            // The outermost layers get the border too, in place of being left out.
            (own, Border::Fixed) if own.is_closed() => {
                Ok(vec![cells.within(&grown(axis.owned(ghost), depth))])
            }
            (own, Border::Periodic) if is_inner && (own == Border::Periodic || reach == 0) => {
                Ok(vec![Range::up_to(window.start, window.end, 1)])
            }
            (Border::Fixed, Border::Periodic) if keeps_inside => {
                let turns = window.start.div_euclid(length)..=window.end.div_euclid(length);
                let image = |turn: i64| Range {
                    first: cells.first + turn * length,
                    ..cells
                };
                Ok(turns.map(|turn| image(turn).within(&window)).collect())
            }
            _ => Err(DomainError::Unwrapped { axis: at, ghost }),
        }
    }
}
