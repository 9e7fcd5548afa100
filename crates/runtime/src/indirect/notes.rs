//! What generated code reports of its guards, and what that means to a user.

use kernroof_ir::{ArrayId, Guard, Limit, LoopId, Meaning, Placement, Range, ScalarId, Touch};
use smallvec::SmallVec;

use crate::arguments::Arguments;
use crate::borders::loops_by_axis;
use crate::error::{ArgumentError, tuple};
use crate::stage::StageCall;

/// The addresses of the arrays that steer a call, and the values of the scalars that do, but for
/// counters of steps.
pub(super) type Source = SmallVec<[u64; 8]>;

/// What the notes and the trace of generated code refer to.
pub(super) struct Shape {
    /// Outermost first.
    pub loops: Vec<(LoopId, Range)>,
    pub cells: u64,
    guards: Vec<Guard>,
    pub touches: Vec<Touch>,
    /// What subscripts are computed from.
    arrays: Vec<ArrayId>,
    scalars: Vec<ScalarId>,
}

/// A failed guard, as generated code reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fault {
    place: u64,
    pub index: i64,
}

impl Fault {
    pub fn of(notes: &[u64]) -> Option<Self> {
        Some(Self {
            place: notes[0].checked_sub(1)?,
            index: notes[1] as i64,
        })
    }
}

impl Shape {
    pub fn of(placement: &Placement, order: &[LoopId]) -> Self {
        let body = &placement.nest().body;
        let scalars = body.steering_scalars();
        // A survey in every step would make a GPU wait, and the guards hold without one.
        let declared = &placement.kernel().scalars;
        let scalars = scalars.filter(|scalar| declared[scalar.0].meaning != Meaning::Counter);
        Self {
            loops: Vec::from_iter(
                order
                    .iter()
                    .map(|&counter| (counter, placement.ranges()[counter.0])),
            ),
            cells: placement.cells(),
            guards: body.guards(),
            touches: body.touches(),
            arrays: body.steering_arrays(),
            scalars: scalars.collect(),
        }
    }

    pub fn scatters(&self) -> bool {
        self.touches.iter().any(|touch| touch.is_store)
    }

    pub fn source(&self, arguments: &Arguments) -> Source {
        let Self {
            arrays, scalars, ..
        } = self;
        let addresses = arrays
            .iter()
            .map(|array| arguments.layouts[array.0].address);
        addresses
            .chain(
                scalars
                    .iter()
                    .map(|scalar| arguments.scalars[scalar.0].bits()),
            )
            .collect()
    }

    /// Those of the cell of this number, by loop.
    pub fn counters(&self, mut cell: u64) -> Vec<i64> {
        let mut counters = vec![0; self.loops.len()];
        for &(LoopId(at), range) in self.loops.iter().rev() {
            counters[at] = range.first + (cell % range.count as u64) as i64 * range.step;
            cell /= range.count as u64;
        }
        counters
    }

    /// That cell, as its user knows it.
    pub fn name(&self, cell: u64, call: StageCall) -> String {
        let counters = self.counters(cell);
        match (&counters[..], loops_by_axis(call.nest)) {
            ([entry], _) => format!("entry {entry}"),
            (_, Some(axes)) => format!(
                "cell {}",
                tuple(&Vec::from_iter(axes.iter().map(|axis| counters[axis.0])))
            ),
            (_, None) => format!("cell {} (slowest axis first)", tuple(&counters)),
        }
    }

    pub fn explain(&self, Fault { place, index }: Fault, call: StageCall) -> ArgumentError {
        let guards = self.guards.len() as u64;
        let cell = self.name(place / guards, call);
        match self.guards[(place % guards) as usize].limit {
            Limit::Table(length) => ArgumentError::OutsideTable {
                cell,
                index,
                length,
            },
            Limit::Axis(array, axis) => ArgumentError::OutsideArray {
                cell,
                field: call.kernel.arrays[array.0].name.clone(),
                axis,
                index,
                shape: call.arguments.layouts[array.0].shape.clone(),
            },
        }
    }
}
