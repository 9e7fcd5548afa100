//! Finds the slowest dependence from one pass of a loop to a later one.

use kernroof_ir::OperationCounts;
use kernroof_ir::outline::{Atom, Chain};

use super::flow::{Cell, Flow, Kind, add_flops};

/// Pairs of a load and a store, or scalars, that are looked at; and steps over all of them.
const MAX_PAIRS: usize = 1 << 20;
const MAX_VISITS: usize = 1 << 24;

/// A value that enters a pass, and the value that replaces it.
struct Carried<'a> {
    name: &'a str,
    from: usize,
    to: usize,
    distance: u64,
    in_memory: bool,
}

/// Rough cycles, only to tell which of two paths is longer.
fn latency(kind: Kind) -> u64 {
    match kind {
        Kind::Leaf => 0,
        Kind::Pass | Kind::Other | Kind::Order => 1,
        Kind::Add | Kind::Subtract | Kind::Multiply | Kind::MultiplyAdd => 4,
        Kind::Divide | Kind::Root => 16,
        Kind::Call => 40,
    }
}

impl Flow<'_> {
    pub fn chain(&self) -> Option<Chain> {
        self.around?;
        let scalars = self.entering.iter().filter_map(|(variable, &from)| {
            Some(Carried {
                name: &self.program.variables[*variable].name,
                from,
                to: *self.current.get(variable)?,
                distance: 1,
                in_memory: false,
            })
        });
        let pairs = self
            .stored
            .iter()
            .flat_map(|store| self.loaded.iter().map(move |load| (store, load)));
        let elements = pairs
            .take(MAX_PAIRS)
            .filter_map(|((store, &to), (load, &from))| {
                Some(Carried {
                    name: &self.program.arrays[store.0].name,
                    from,
                    to,
                    distance: self.distance(*store, *load)?,
                    in_memory: true,
                })
            });
        let candidates = scalars
            .chain(elements)
            .take(MAX_VISITS / self.steps.len().max(1));
        let chains = candidates.filter_map(|it| self.follow(&it));
        chains.max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1)
    }

    /// How many passes after the store the load reads the same element.
    fn distance(&self, store: Cell, load: Cell) -> Option<u64> {
        let (depth, around) = self.around.filter(|_| store.0 == load.0)?;
        let (counter, mut passes) = (Atom::Counter(depth), None);
        for (stored, loaded) in store.1.iter().zip(load.1) {
            let ahead = stored.plus(-1, loaded)?.as_constant()?;
            if stored.without(&counter).uses_counter(depth) {
                return None;
            }
            match stored.coefficient(&counter).checked_mul(around.step)? {
                0 if ahead == 0 => {}
                0 => return None,
                stride
                    if ahead % stride == 0
                        && *passes.get_or_insert(ahead / stride) == ahead / stride => {}
                _ => return None,
            }
        }
        let passes = passes.unwrap_or(1);
        let happens = passes > 0 && around.passes().is_none_or(|all| passes < all);
        happens.then_some(passes as u64)
    }

    /// The longest path between the two values, with its cycles for each pass.
    fn follow(&self, carried: &Carried) -> Option<(f64, Chain)> {
        // For each step that depends on the carried value: the cycles to it, and the step before.
        let mut paths = vec![None; self.steps.len()];
        paths[carried.from] = Some((0, carried.from));
        for (at, step) in self.steps.iter().enumerate().skip(carried.from + 1) {
            let before = step
                .operands
                .iter()
                .filter_map(|&it| Some((paths[it]?.0, it)))
                .max();
            paths[at] = before.map(|(cycles, it)| (cycles + latency(step.kind), it));
        }
        let (cycles, _) = paths[carried.to]?;
        let (mut operations, mut at) = (OperationCounts::default(), carried.to);
        while at != carried.from {
            let step = &self.steps[at];
            step.count(&mut operations);
            let flops = match step.kind {
                Kind::Leaf | Kind::Order | Kind::Pass | Kind::Other => 0,
                Kind::MultiplyAdd => 2,
                _ => 1,
            };
            add_flops(&mut operations, step.ty, flops);
            at = paths[at]?.1;
        }
        (operations.loads, operations.stores) =
            (carried.in_memory.into(), carried.in_memory.into());
        let depends = Vec::from_iter(paths.iter().map(Option::is_some));
        let chain = Chain {
            through: carried.name.to_owned(),
            operations,
            distance: carried.distance,
            is_reduction: self.is_reduction(carried, &depends),
        };
        Some((
            (cycles + u64::from(carried.in_memory)) as f64 / carried.distance as f64,
            chain,
        ))
    }

    /// Whether all that depends on the value is one associative operation, and no partial result
    /// is stored elsewhere.
    fn is_reduction(&self, carried: &Carried, depends: &[bool]) -> bool {
        let (Some((depth, _)), mut kinds) = (self.around, Vec::new()) else {
            return false;
        };
        for step in (0..self.steps.len())
            .filter(|&it| depends[it])
            .map(|it| &self.steps[it])
        {
            let uses = Vec::from_iter(step.operands.iter().map(|&it| depends[it]));
            kinds.push(match (step.kind, &uses[..]) {
                (Kind::Leaf | Kind::Pass, _) => continue,
                (Kind::Add, [true, false] | [false, true])
                | (Kind::Subtract, [true, false])
                | (Kind::MultiplyAdd, [false, false, true]) => Kind::Add,
                (Kind::Multiply | Kind::Order, [true, false] | [false, true]) => step.kind,
                _ => return false,
            });
        }
        let mut partial = self.stored.iter().filter(|it| depends[*it.1]);
        let stays =
            |cell: &Cell| carried.in_memory && !cell.1.iter().any(|it| it.uses_counter(depth));
        !kinds.is_empty() && kinds.iter().all(|it| *it == kinds[0]) && partial.all(|it| stays(it.0))
    }
}
