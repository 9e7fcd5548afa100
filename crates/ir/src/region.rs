//! Arrays that cover only a region of the grid, as the state of an absorbing layer does.
//!
//! Their subscripts are ordinary affine ones: the cell's index less the region's start. So only the
//! checks of shapes and borders, and the messages, know of regions.

use std::fmt;

use serde::Deserialize;

use crate::{Access, Affine, Array, Border, BorderError, Extent, Kernel, LoopId, Nest, Variable};

/// `start:stop` on one axis of the grid. Negative bounds count from the end, as in Python.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    /// The first cell.
    pub start: i64,
    /// The cell after the last, unless the span reaches the end.
    pub stop: Option<i64>,
    /// The cells that the axis must have below it and above it.
    #[serde(skip)]
    pub clearance: [i64; 2],
}

impl Span {
    /// Its first cell and the one after its last, on an axis of this `length`.
    pub fn bounds(self, length: &Affine) -> [Affine; 2] {
        let place = |bound: i64| match bound {
            ..0 => length.with_constant(length.constant() + bound),
            _ => bound.into(),
        };
        [
            place(self.start),
            self.stop.map_or_else(|| length.clone(), place),
        ]
    }

    /// The number of its cells on an axis of this `length`, unless it does not fit there.
    pub fn cells(self, length: i64) -> Option<i64> {
        let [start, stop] = self.bounds(&length.into()).map(|bound| bound.constant());
        let [below, above] = self.clearance;
        (below <= start && start <= stop && above <= length - stop).then_some(stop - start)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.start != 0 {
            write!(f, "{}", self.start)?;
        }
        write!(f, ":")?;
        self.stop.map_or(Ok(()), |stop| write!(f, "{stop}"))
    }
}

/// As in `[-22:, :]`.
pub(crate) fn text(region: &[Span]) -> String {
    let spans = Vec::from_iter(region.iter().map(Span::to_string));
    format!("[{}]", spans.join(", "))
}

impl Array {
    /// The region that it covers, as in `[-22:, :]`, if that is declared.
    pub fn region(&self) -> Option<String> {
        let span = |extent: &Extent| match *extent {
            Extent::Part(_, span) => Some(span),
            _ => None,
        };
        let spans = Vec::from_iter(self.shape.iter().filter_map(span));
        (!spans.is_empty()).then(|| text(&spans))
    }

    /// The grid's index of its first element along `axis`.
    pub fn origin(&self, axis: usize) -> Affine {
        let Extent::Part(grid, span) = self.shape[axis] else {
            return Affine::default();
        };
        let [start, _] = span.bounds(&Variable::Extent(grid, axis).into());
        start
    }

    /// Whether its region leaves out some of `axis`, or it has other cells along it than the grid.
    pub(crate) fn is_cut(&self, axis: usize) -> bool {
        match self.shape[axis] {
            Extent::Part(_, span) => span != Span::default(),
            Extent::Scaled(scaled) => (scaled.times, scaled.plus) != (1, 0),
            _ => false,
        }
    }

    /// Refuses a border along an axis that [is cut](Self::is_cut).
    pub(crate) fn no_border(&self, axis: usize) -> BorderError {
        let array = self.name.clone();
        match self.region() {
            Some(region) => BorderError::Region {
                array,
                region,
                axis,
            },
            None => BorderError::OtherCells { array, axis },
        }
    }
}

impl Kernel {
    /// Fixes the borders of the loops that a region cuts short, since its ends are not the grid's, and
    /// all those of a reduction along axes.
    /// That changes nothing for a `nest` that reads no neighbours along them, and others are refused.
    pub fn fix_borders_at_regions(
        &self,
        nest: &Nest,
        by_loop: &mut [Border],
    ) -> Result<(), BorderError> {
        if let Some(result) = nest.body.axis_results().next() {
            for (along, border) in (0..).map(LoopId).zip(by_loop.iter_mut()) {
                let leaves_cell = |other| self.leaves_cell(other, Variable::Counter(along));
                if std::mem::take(border) != Border::Fixed && nest.body.loads().any(leaves_cell) {
                    let result = self.arrays[result.array.0].name.clone();
                    return Err(BorderError::AxisReduction(result));
                }
            }
        }
        for access in nest.body.accesses() {
            let array = &self.arrays[access.array.0];
            for (axis, subscript) in access.subscripts.iter().enumerate() {
                for (along, _) in subscript.counters().filter(|_| array.is_cut(axis)) {
                    let border = std::mem::take(&mut by_loop[along.0]);
                    let leaves_cell = |other| self.leaves_cell(other, Variable::Counter(along));
                    if border != Border::Fixed && nest.body.accesses().any(leaves_cell) {
                        return Err(array.no_border(axis));
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether a subscript follows `counter`, but to another cell than the counter's own.
    fn leaves_cell(&self, access: &Access, counter: Variable) -> bool {
        let array = &self.arrays[access.array.0];
        (access.subscripts.iter().enumerate()).any(|(axis, subscript)| {
            subscript.coefficient(counter) != 0
                && subscript.plus(1, &array.origin(axis)) != Some(counter.into())
        })
    }
}
