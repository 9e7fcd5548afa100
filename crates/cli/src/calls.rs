//! The distinct kernel calls of a script, in bounded memory.
//!
//! Two calls are the same case if they do the same work: one kernel on one device, on arrays of the
//! same shapes, strides and aliasing, over the same cells. Addresses and other scalars may differ,
//! so a time loop that swaps its arrays is one case.

use std::sync::Arc;

use kernroof_ir::{Layout, Rotation};
use kernroof_runtime::{Arguments, Executable};

use super::swaps::Swaps;

/// Each case keeps its arrays alive, and takes up to a few seconds to analyse.
pub(super) const MOST_CASES: usize = 32;

/// Counts calls by case, and keeps a `T` for the first call of each.
pub struct CallLog<T> {
    pub(super) cases: Vec<Case<T>>,
    /// Calls of the cases for which there was no room.
    pub(super) overflow: u64,
    /// The case of the last call.
    last: Option<usize>,
}

pub(super) struct Case<T> {
    pub executable: Arc<Executable>,
    arguments: Arguments,
    pub calls: u64,
    /// For calls of `iterate`: their swap, and the most steps that one took.
    pub iterate: Option<(Rotation, u64)>,
    pub swaps: Swaps,
    pub first_call: T,
}

impl<T> Default for CallLog<T> {
    fn default() -> Self {
        Self {
            cases: Vec::new(),
            overflow: 0,
            last: None,
        }
    }
}

impl<T> CallLog<T> {
    /// Counts a call, which may be one of `iterate` with a swap and a number of steps. `keep` is called
    /// if it is the first of its case, and there is room.
    pub fn record(
        &mut self,
        executable: &Arc<Executable>,
        arguments: &Arguments,
        iterate: Option<(Rotation, u64)>,
        keep: impl FnOnce() -> T,
    ) {
        let swap = iterate.as_ref().map(|(swap, _)| swap);
        let is_same = |case: &Case<T>| {
            case.iterate.as_ref().map(|(own, _)| own) == swap && case.covers(executable, arguments)
        };
        let at = self
            .cases
            .iter()
            .position(is_same)
            .unwrap_or(self.cases.len());
        let follows = self.last.replace(at) == Some(at);
        if at >= MOST_CASES {
            self.overflow += 1;
            return;
        }
        if at == self.cases.len() {
            self.cases.push(Case {
                executable: Arc::clone(executable),
                arguments: arguments.clone(),
                calls: 0,
                iterate: iterate.clone(),
                swaps: Swaps::default(),
                first_call: keep(),
            });
        }
        let case = &mut self.cases[at];
        case.calls += 1;
        match case.iterate.as_mut().zip(iterate) {
            Some(((_, most), (_, steps))) => *most = steps.max(*most),
            None => case.swaps.record(arguments, follows),
        }
    }
}

impl<T> Case<T> {
    fn covers(&self, executable: &Arc<Executable>, arguments: &Arguments) -> bool {
        let (first, later) = (&self.arguments, arguments);
        let same_view = |(a, b): (&Layout, &Layout)| a.shape == b.shape && a.strides == b.strides;
        let same_cells = || {
            let deciding = executable.kernel().index_scalars();
            deciding
                .iter()
                .all(|scalar| first.scalars[scalar.0] == later.scalars[scalar.0])
        };
        first.place.device() == later.place.device()
            && first.layouts.iter().zip(&later.layouts).all(same_view)
            && self.executable.borders() == executable.borders()
            && aliases(&first.layouts).eq(aliases(&later.layouts))
            && (Arc::ptr_eq(&self.executable, executable) || self.is_twin_of(executable, later))
            && (first.scalars == later.scalars || same_cells())
    }

    /// A script may create the same kernel anew for every call.
    fn is_twin_of(&self, executable: &Executable, arguments: &Arguments) -> bool {
        let threads = |twin: &Executable, arguments| {
            twin.describe(arguments)
                .ok()
                .map(|described| described.threads)
        };
        self.executable.kernel() == executable.kernel()
            && threads(&self.executable, &self.arguments) == threads(executable, arguments)
    }
}

/// For each array, the first one at the same address.
fn aliases(layouts: &[Layout]) -> impl Iterator<Item = Option<usize>> {
    let first_at = |address| layouts.iter().position(|layout| layout.address == address);
    layouts.iter().map(move |layout| first_at(layout.address))
}
