//! Finds the slowest dependence from one pass of a loop to a later one.

use kernroof_ir::OperationCounts;
use kernroof_ir::outline::Chain;

use super::flow::{Cell, Flow, Kind, add_flops};

/// Pairs of a load and a store, or scalars, that are looked at; and operations over all of them.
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
                name: &self.routine.variables[*variable].name,
                from,
                to: *self.current.get(variable)?,
                distance: 1,
                in_memory: false,
            })
        });
        let with_loads = |store| self.loaded.iter().map(move |load| (store, load));
        let pairs = self.stored.iter().flat_map(with_loads).take(MAX_PAIRS);
        let elements = pairs.filter_map(|((store, &to), (load, &from))| {
            Some(Carried {
                name: &self.routine.arrays[store.array].name,
                from,
                to,
                distance: self.distance(*store, *load)?,
                in_memory: true,
            })
        });
        let most = MAX_VISITS / self.operations.len().max(1);
        let candidates = scalars.chain(elements).take(most);
        let chains = candidates.filter_map(|carried| self.follow(&carried));
        let (_, slowest) = chains.max_by(|(a, _), (b, _)| a.total_cmp(b))?;
        Some(slowest)
    }

    /// How many passes after the store the load reads the same element.
    fn distance(&self, store: Cell, load: Cell) -> Option<u64> {
        let (depth, around) = self.around.filter(|_| store.array == load.array)?;
        let mut passes = None;
        for (stored, loaded) in store.subscripts.iter().zip(load.subscripts) {
            let ahead = stored.plus(-1, loaded)?.as_constant()?;
            match stored.slope(depth)?.checked_mul(around.step)? {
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
        // For each operation that depends on the carried value: the cycles to it.
        let mut cycles = vec![None; self.operations.len()];
        cycles[carried.from] = Some(0);
        for (at, operation) in self.operations.iter().enumerate().skip(carried.from + 1) {
            let before = operation.operands.iter().filter_map(|&a| cycles[a]).max();
            cycles[at] = before.map(|before| before + latency(operation.kind));
        }
        let in_memory = u64::from(carried.in_memory);
        let each_pass = (cycles[carried.to]? + in_memory) as f64 / carried.distance as f64;
        let (mut counts, mut at) = (OperationCounts::default(), carried.to);
        while at != carried.from {
            let operation = &self.operations[at];
            operation.count(&mut counts);
            let flops = match operation.kind {
                Kind::Leaf | Kind::Order | Kind::Pass | Kind::Other => 0,
                Kind::MultiplyAdd => 2,
                _ => 1,
            };
            add_flops(&mut counts, operation.ty, flops);
            at = *operation.operands.iter().max_by_key(|&&a| (cycles[a], a))?;
        }
        (counts.loads, counts.stores) = (in_memory, in_memory);
        let chain = Chain {
            through: carried.name.to_owned(),
            operations: counts,
            distance: carried.distance,
            is_reduction: self.is_reduction(carried, &|value| cycles[value].is_some()),
        };
        Some((each_pass, chain))
    }

    /// Whether all that depends on the value is one associative operation, and no partial result
    /// is stored elsewhere.
    fn is_reduction(&self, carried: &Carried, depends: &dyn Fn(usize) -> bool) -> bool {
        let (Some((depth, _)), mut kinds) = (self.around, Vec::new()) else {
            return false;
        };
        let operations = self.operations.iter().enumerate();
        for (_, operation) in operations.filter(|&(at, _)| depends(at)) {
            let uses = Vec::from_iter(operation.operands.iter().copied().map(depends));
            kinds.push(match (operation.kind, &uses[..]) {
                (Kind::Leaf | Kind::Pass, _) => continue,
                (Kind::Add, [true, false] | [false, true])
                | (Kind::Subtract, [true, false])
                | (Kind::MultiplyAdd, [false, false, true]) => Kind::Add,
                (Kind::Multiply | Kind::Order, [true, false] | [false, true]) => operation.kind,
                _ => return false,
            });
        }
        kinds.dedup();
        let moves = |cell: &Cell| cell.subscripts.iter().any(|term| term.uses_counter(depth));
        let mut partial = self.stored.iter().filter(|&(_, &value)| depends(value));
        kinds.len() == 1 && partial.all(|(cell, _)| carried.in_memory && !moves(cell))
    }
}
