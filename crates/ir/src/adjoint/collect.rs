//! Turns what cells owe their neighbours into what each collects from them.
//!
//! A cell at `i` that read `a[i + d]` owes to the adjoint there. So the element `m` collects from the cells
//! `m - d`. The arrays that it reads have zeros around the cells, so that it need not ask which exist.

use super::cells::{Cells, Cuboid};
use super::reverse::{Term, add_terms, copy};
use super::{Phase, Role, Step};
use crate::lattice::combinations;
use crate::{
    Access, Affine, ArrayId, Binary, Border, Builder, Constant, Layout, LoopId, Op, Type, Variable,
};

/// Rows start at a multiple of so many cells, as those of the fields mostly do.
const ROW_CELLS: i64 = 8;

/// The shape of arrays that have an element for each cell of a phase.
pub(super) struct Frame {
    name: String,
    /// By axis: its loop, and the cell of its first element.
    axes: Vec<(LoopId, i64)>,
    shape: Vec<i64>,
    /// The axes, slowest first.
    order: Vec<usize>,
}

impl Frame {
    /// With so many further elements at both ends of each loop. It lies as the phase's first field does.
    pub fn new(step: &Step, phase: &Phase, margins: &[i64]) -> Self {
        let (body, hull) = (&phase.nest.body, Cells::of(&phase.nest).hull());
        let mut moves = Vec::<(LoopId, i64)>::new();
        for access in body.stores().map(|(own, _)| own).chain(body.loads()) {
            let axes = access
                .subscripts
                .iter()
                .zip(&step.layouts[access.array.0].strides);
            let own =
                axes.filter_map(|(own, stride)| Some((own.counters().next()?.0, stride.abs())));
            let own = Vec::from_iter(own);
            if own.len() > moves.len() && super::cells::is_separable(access) {
                moves = own;
            }
        }
        for along in (0..hull.0.len()).map(LoopId) {
            if moves.iter().all(|own| own.0 != along) {
                moves.push((along, i64::MAX));
            }
        }
        let mut order = Vec::from_iter(0..moves.len());
        order.sort_by_key(|&axis| std::cmp::Reverse(moves[axis].1));
        let (mut axes, mut shape) = (Vec::new(), Vec::new());
        for (axis, &(along, _)) in moves.iter().enumerate() {
            let (span, margin) = (&hull.0[along.0], margins[along.0]);
            let unit = if order.last() == Some(&axis) {
                ROW_CELLS
            } else {
                1
            };
            // A border maps subscripts, so they must be the counter's own.
            let first = match phase.border(along) {
                Border::Fixed => (span.start - margin).div_euclid(unit) * unit,
                _ => 0,
            };
            axes.push((along, first));
            shape.push((span.end + margin - first + unit - 1) / unit * unit);
        }
        let name = phase.name.clone();
        Self {
            name,
            axes,
            shape,
            order,
        }
    }

    pub fn layout(&self, element: Type) -> Layout {
        Layout::dense(0, &self.shape, element.size(), &self.order)
    }

    pub fn add(&self, step: &mut Step, element: Type, role: Role) -> ArrayId {
        let layout = self.layout(element);
        step.add(
            &format!("the values of {}", self.name),
            element,
            layout,
            role,
        )
    }

    /// The cell's own element.
    pub fn cell(&self, array: ArrayId) -> Access {
        self.element(array, |along| Variable::Counter(along).into())
    }

    /// That of the cell with these counters.
    fn element(&self, array: ArrayId, cell: impl Fn(LoopId) -> Affine) -> Access {
        let subscript = |&(along, first): &(LoopId, i64)| cell(along).shifted(-first);
        let subscripts = self.axes.iter().map(subscript).collect();
        Access { array, subscripts }
    }
}

/// Loads of one array that differ only in their offsets.
pub(super) struct Stencil {
    /// The forward element of the collecting cell.
    pub centre: Access,
    /// With the distance from the cell to its load, by loop.
    pub terms: Vec<(Vec<i64>, Term)>,
    /// A coefficient of the collecting cell, which multiplies all terms.
    scale: Option<Access>,
}

/// The values of one loop that collect alike.
#[derive(Clone)]
enum Stretch {
    Cells(std::ops::Range<i64>, Border),
    /// A place beyond a border, and the cell that a read finds there.
    Image {
        place: i64,
        source: i64,
    },
}

/// A nest that collects for one element, before it has been put beside others.
pub(super) struct Collection {
    pub cells: Cuboid,
    pub borders: Vec<Border>,
    /// The forward element.
    pub target: Access,
    /// Each weight, with the element that holds its factor.
    terms: Vec<(crate::ValueId, Access)>,
    scale: Option<Access>,
}

impl Stencil {
    /// Adds the `terms` of a forward load to the one of `all` that it belongs to.
    pub fn join(all: &mut Vec<Self>, step: &Step, loops: usize, load: &Access, terms: &[Term]) {
        let (mut centre, mut distances) = (load.clone(), vec![0; loops]);
        for (axis, subscript) in centre.subscripts.iter_mut().enumerate() {
            let Some((along, slope)) = subscript.counters().next() else {
                continue;
            };
            let offset = subscript.constant() + step.origin(load.array, axis);
            distances[along.0] = offset.div_euclid(slope);
            *subscript = subscript.shifted(-slope * distances[along.0]);
        }
        let terms = terms.iter().map(|&term| (distances.clone(), term));
        match all.iter_mut().find(|own| own.centre == centre) {
            Some(own) => own.terms.extend(terms),
            None => all.push(Self {
                centre,
                terms: terms.collect(),
                scale: None,
            }),
        }
    }

    /// Takes out the terms at the centre whose factors no other term has, unless no other is left.
    pub fn take_centre(&mut self) -> Vec<Term> {
        let is_far = |distances: &[i64]| distances.iter().any(|&own| own != 0);
        let far = self.terms.iter().filter(|(distances, _)| is_far(distances));
        let far = Vec::from_iter(far.map(|(_, term)| term.factor));
        let is_taken = |(_, term): &mut (_, Term)| !far.is_empty() && !far.contains(&term.factor);
        Vec::from_iter(self.terms.extract_if(.., is_taken).map(|(_, term)| term))
    }

    /// Takes out of its factors a coefficient that each load has at its own offset, as in a difference of
    /// fluxes, so that they may share an array. It lies along one loop, whose cells leave no element unread.
    pub fn take_out_scale(
        &mut self,
        step: &Step,
        phase: &Phase,
        spreading: &Builder,
    ) -> Option<()> {
        let cells = Cells::of(&phase.nest);
        let widths = (0..cells.0.len()).map(|along| (along, self.distances(along)));
        let [(along, [least, most])] =
            Vec::from_iter(widths.filter(|(_, ends)| *ends != [0; 2]))[..]
        else {
            return None;
        };
        (phase.borders.is_empty() && !cells.have_gaps() && cells.0[along].count > most - least)
            .then_some(())?;
        let split = |(distances, term): &(Vec<i64>, Term)| {
            let Op::Binary(Binary::Multiply, a, b) = spreading.get(term.factor).op else {
                return None;
            };
            [[a, b], [b, a]]
                .into_iter()
                .find_map(|[rest, scale]| match &spreading.get(scale).op {
                    Op::Load(own) if step.roles[own.array.0] == Role::Primal => {
                        Some((rest, own.moved_back(distances)))
                    }
                    _ => None,
                })
        };
        let (factors, mut scales): (Vec<_>, Vec<_>) =
            self.terms.iter().map(split).collect::<Option<_>>()?;
        scales.dedup();
        let [scale] = <[Access; 1]>::try_from(scales).ok()?;
        for ((_, term), factor) in self.terms.iter_mut().zip(factors) {
            term.factor = factor;
        }
        self.scale = Some(scale);
        Some(())
    }

    /// The least and the greatest distance.
    pub fn distances(&self, along: usize) -> [i64; 2] {
        let all = || self.terms.iter().map(|(distances, _)| distances[along]);
        [all().min().unwrap_or(0), all().max().unwrap_or(0)]
    }

    /// What collects for it. `holder` gives the array of the `frame` that has a factor.
    pub fn collections(
        &self,
        phase: &Phase,
        frame: &Frame,
        holder: impl Fn(crate::ValueId) -> ArrayId,
    ) -> Vec<Collection> {
        let hull = Cells::of(&phase.nest).hull();
        let choices =
            combinations((0..hull.0.len()).map(|along| self.stretches(phase, &hull, along)));
        let collection = |chosen: Vec<Stretch>| {
            let (mut cells, mut borders) = (Vec::new(), Vec::new());
            for stretch in &chosen {
                let (span, border) = match *stretch {
                    Stretch::Cells(ref span, border) => (span.clone(), border),
                    Stretch::Image { source, .. } => (source..source + 1, Border::Fixed),
                };
                cells.push(span);
                borders.push(border);
            }
            let term = |(distances, term): &(Vec<i64>, Term)| {
                let mut cell = Vec::new();
                for (along, (stretch, distance)) in chosen.iter().zip(distances).enumerate() {
                    let counter = Affine::from(Variable::Counter(LoopId(along)));
                    cell.push(match *stretch {
                        Stretch::Cells(..) => counter.shifted(-distance),
                        Stretch::Image { place, source } => {
                            hull.0[along].contains(&(place - distance)).then_some(())?;
                            counter.shifted(place - distance - source)
                        }
                    });
                }
                let factor = frame.element(holder(term.factor), |along| cell[along.0].clone());
                Some((term.weight, factor))
            };
            let terms = Vec::from_iter(self.terms.iter().filter_map(term));
            (!terms.is_empty()).then(|| Collection {
                cells: Cuboid(cells),
                borders,
                target: self.centre.clone(),
                scale: self.scale.clone(),
                terms,
            })
        };
        choices.into_iter().filter_map(collection).collect()
    }

    fn stretches(&self, phase: &Phase, hull: &Cuboid, along: usize) -> Vec<Stretch> {
        let (cells, [least, most]) = (hull.0[along].clone(), self.distances(along));
        let reached = cells.start + least..cells.end + most;
        let zeros = Border::Constant(Constant::from_float(Type::Float64, 0.0));
        match phase.border(LoopId(along)) {
            _ if [least, most] == [0; 2] => vec![Stretch::Cells(cells, Border::Fixed)],
            Border::Fixed => vec![Stretch::Cells(reached, Border::Fixed)],
            Border::Periodic => vec![Stretch::Cells(cells, Border::Periodic)],
            Border::Constant(_) => vec![Stretch::Cells(cells, zeros)],
            border => {
                let inside = cells.start.into()..cells.end.into();
                let image = |place: i64| Stretch::Image {
                    place,
                    source: border.source(place.into(), inside.clone()) as i64,
                };
                let images = reached.filter(|place| !cells.contains(place)).map(image);
                [Stretch::Cells(cells.clone(), zeros)]
                    .into_iter()
                    .chain(images)
                    .collect()
            }
        }
    }
}

impl Collection {
    /// Its sum after `start`. The weights are values of `spreading`.
    pub fn total(
        &self,
        step: &Step,
        spreading: &Builder,
        builder: &mut Builder,
        start: Option<crate::ValueId>,
    ) -> crate::ValueId {
        let terms = Vec::from_iter(self.terms.iter().map(|(weight, factor)| Term {
            weight: copy(spreading, *weight, builder, |to, op: Op, ty| to.add(op, ty)),
            factor: step.load(builder, factor.clone()),
        }));
        let Some(scale) = &self.scale else {
            return add_terms(builder, start, terms);
        };
        let (factor, weight) = (
            add_terms(builder, None, terms),
            step.load(builder, scale.clone()),
        );
        add_terms(builder, start, [Term { weight, factor }])
    }
}
