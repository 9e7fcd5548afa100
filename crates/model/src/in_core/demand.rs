//! The analytic bound: each unit of the core is busy for the sum of its instructions' intervals, and
//! the busiest unit or the longest chain sets the time.

use std::collections::HashMap;

use kernroof_ir::OperationCounts;
use kernroof_ir::outline::{Chain, Guard, Outline};
use kernroof_machine::{Cost, InstructionCosts, WidthCosts};
use kernroof_units::Cycles;

use super::instruction::Kind;
use super::{InCore, Site, assumed_costs};

/// For a function of the maths library that was not measured.
const ASSUMED_CALL: Cycles = Cycles(40.0);
/// For one that only compares or rounds: the call, the return and a few instructions.
const ASSUMED_SHORT_CALL: Cycles = Cycles(6.0);
const SHORT_CALLS: [&str; 8] = [
    "fmin",
    "fmax",
    "fdim",
    "floor",
    "ceil",
    "trunc",
    "rint",
    "nearbyint",
];
/// An integer division.
const INTEGER_DIVISION: Cost = Cost {
    latency: Cycles(18.0),
    interval: Cycles(8.0),
};
const LINE_BYTES: f64 = 64.0;

/// The figures of each innermost loop of `outline` from its operation counts, for a compiler that
/// uses the widest vectors wherever no chain or call forbids it.
pub fn analytic(outline: &Outline, costs: &InstructionCosts) -> Vec<InCore> {
    let sites = Site::all(outline);
    sites.iter().map(|site| site.analytic(costs)).collect()
}

type Count = fn(&OperationCounts) -> u64;

/// The kind of instruction for each count of the source's operations.
fn kinds(others: Kind) -> [(Kind, Count); 7] {
    [
        (Kind::Add, |counts| counts.additions),
        (Kind::Multiply, |counts| counts.multiplications),
        (Kind::MultiplyAdd, |counts| counts.multiply_adds),
        (Kind::Divide, |counts| counts.divisions),
        (Kind::Root, |counts| counts.square_roots),
        (Kind::Call(String::new()), |counts| counts.calls),
        (others, |counts| counts.others),
    ]
}

/// The costs of one machine, by instruction.
#[derive(Clone, Copy)]
pub(super) struct Prices<'a>(pub &'a InstructionCosts);

impl Prices<'_> {
    pub fn width(self, bytes: usize) -> WidthCosts {
        (self.0.width(bytes).copied()).unwrap_or_else(|| assumed_costs(1.0, 1.0, 0.0).widths[0])
    }

    /// How many of the machine's widest vectors make one of so many bytes.
    fn pieces(self, bytes: usize) -> f64 {
        bytes.div_ceil(self.width(bytes).bytes.max(1)).max(1) as f64
    }

    pub fn of(self, kind: &Kind, bytes: usize, element: usize) -> Cost {
        let (width, precision) = (self.width(bytes), usize::from(element > 4));
        let simple = |latency| Cost {
            latency: Cycles(latency),
            interval: Cycles(0.0),
        };
        match kind {
            Kind::Add => width.add,
            Kind::Multiply => width.multiply,
            Kind::MultiplyAdd => width.multiply_add,
            Kind::Divide => width.divide[precision],
            Kind::Root => width.root[precision],
            Kind::Shuffle | Kind::Gather => width.shuffle,
            Kind::Convert => Cost {
                latency: width.multiply.latency,
                interval: width.shuffle.interval,
            },
            Kind::Compare => width.add,
            Kind::Logic | Kind::Integer => simple(1.0),
            Kind::IntegerMultiply => simple(3.0),
            Kind::IntegerDivide => INTEGER_DIVISION,
            Kind::Move | Kind::Branch => simple(0.0),
            Kind::Call(name) => {
                let known = self.0.calls.iter().find(|call| call.name == *name);
                let assumed = if SHORT_CALLS.iter().any(|short| name.starts_with(short)) {
                    ASSUMED_SHORT_CALL
                } else {
                    ASSUMED_CALL
                };
                let interval = known.map_or(assumed, |call| call.interval);
                Cost {
                    latency: interval,
                    interval,
                }
            }
        }
    }

    /// The latency that `chain` adds to each pass, if it is computed as it is written.
    pub fn chain(self, chain: &Chain) -> Cycles {
        let element = if chain.operations.float64_flops > 0 {
            8
        } else {
            4
        };
        let parts = kinds(Kind::Integer).map(|(kind, count)| (kind, count(&chain.operations)));
        let latency =
            |(kind, count): &(Kind, u64)| self.of(kind, 8, element).latency * *count as f64;
        parts.iter().map(latency).sum::<Cycles>() / chain.distance.max(1) as f64
    }
}

/// How long each unit is busy.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    issue: Cycles,
    branches: Cycles,
    adders: Cycles,
    multipliers: Cycles,
    /// All the vector units, which some kinds of instruction share.
    arithmetic: Cycles,
    shuffles: Cycles,
    divider: Cycles,
    calls: Cycles,
    loads: Cycles,
    stores: Cycles,
    /// The ports that loads and stores share.
    accesses: Cycles,
    /// The time that unaligned vectors add to the loads and stores.
    splits: Cycles,
}

impl Demand {
    pub fn issue(&mut self, prices: Prices, count: f64) {
        self.issue = self.issue + prices.0.issue * count;
    }

    /// Going back to a loop's head.
    pub fn repeat(&mut self, prices: Prices, count: f64) {
        self.branches = self.branches + prices.0.pass * count;
    }

    pub fn operate(
        &mut self,
        prices: Prices,
        kind: &Kind,
        bytes: usize,
        element: usize,
        count: f64,
    ) {
        let count = count * prices.pieces(bytes);
        let time = prices.of(kind, bytes, element).interval * count;
        let shared = prices.width(bytes).arithmetic * count;
        let (unit, shared) = match kind {
            Kind::Add | Kind::Compare => (&mut self.adders, shared),
            Kind::Multiply | Kind::MultiplyAdd => (&mut self.multipliers, shared),
            Kind::Shuffle | Kind::Gather | Kind::Convert | Kind::Logic => {
                (&mut self.shuffles, shared)
            }
            Kind::Divide | Kind::Root | Kind::IntegerDivide => (&mut self.divider, Cycles(0.0)),
            Kind::Call(_) => (&mut self.calls, Cycles(0.0)),
            Kind::Integer | Kind::IntegerMultiply | Kind::Move | Kind::Branch => return,
        };
        *unit = *unit + time;
        self.arithmetic = self.arithmetic + shared;
    }

    /// `unaligned` is the share of these accesses that is not aligned.
    pub fn access(
        &mut self,
        prices: Prices,
        is_store: bool,
        bytes: usize,
        unaligned: f64,
        count: f64,
    ) {
        let (width, count) = (prices.width(bytes), count * prices.pieces(bytes));
        let crossing = (bytes as f64 / LINE_BYTES).min(1.0);
        let (unit, aligned, extra) = if is_store {
            let extra = width.unaligned_store - width.store;
            (&mut self.stores, width.store, extra)
        } else {
            let extra = (width.split_load - width.load) * crossing;
            (&mut self.loads, width.load, extra)
        };
        let extra = extra.max(Cycles(0.0)) * unaligned * count;
        *unit = *unit + aligned * count + extra;
        let parts = 1.0 + unaligned * crossing;
        self.accesses = self.accesses + width.access * parts * count;
        self.splits = self.splits + extra;
    }

    /// The figures for one pass of the source, if this is the demand of `passes`.
    pub fn in_core(&self, passes: f64, latency: Cycles, method: String) -> InCore {
        let units = [
            ("the maths library", self.calls),
            ("division and roots", self.divider),
            ("multiplication", self.multipliers),
            ("addition", self.adders),
            ("shuffles and conversions", self.shuffles),
            ("the vector units", self.arithmetic),
            ("instruction issue", self.issue.max(self.branches)),
            ("loads", self.loads),
            ("stores", self.stores),
            ("loads and stores", self.accesses),
        ]
        .map(|(name, time)| (name, time / passes));
        let busiest = |units: &[(&'static str, Cycles)]| {
            (units.iter().copied()).fold(
                ("nothing", Cycles(0.0)),
                |a, b| if b.1 > a.1 { b } else { a },
            )
        };
        let (computing, moving) = (busiest(&units[..7]), busiest(&units[7..]));
        let limit = match busiest(&[("a dependency chain", latency), computing, moving]) {
            (name, time) if name == moving.0 && self.splits / passes > time * 0.25 => {
                format!("{name}, of vectors that are not aligned")
            }
            (name, _) => name.into(),
        };
        let busy = units.into_iter().filter(|(_, time)| time.0 > 0.0);
        InCore {
            overlapping: computing.1.max(latency),
            non_overlapping: moving.1,
            latency,
            ports: busy.map(|(name, time)| (name.into(), time)).collect(),
            limit,
            method,
            assembly: None,
            simulation: None,
        }
    }
}

impl Site<'_> {
    /// See [`analytic`].
    pub fn analytic(&self, costs: &InstructionCosts) -> InCore {
        let prices = Prices(costs);
        let sizes = self.touches().map(|touch| self.element_size(touch));
        let element = if self.count(|counts| counts.float64_flops) > 0.0 {
            8
        } else if self.count(|counts| counts.float32_flops) > 0.0 {
            4
        } else {
            sizes.max().unwrap_or(8)
        };
        let widest = prices.width(usize::MAX).bytes / element.max(1);
        let lanes = match self.chain() {
            _ if self.count(|counts| counts.calls) > 0.0 => 1,
            Some(chain) if chain.distance < widest as u64 => 1,
            _ => widest.max(1),
        };
        let mut demand = Demand::default();
        for (kind, count) in kinds(Kind::Logic) {
            let count = self.count(count);
            demand.operate(prices, &kind, lanes * element, element, count);
            demand.issue(prices, count);
        }
        let mut shares = HashMap::new();
        for touch in self.touches() {
            let size = self.element_size(touch);
            let (bytes, count) = match self.stride(touch) {
                Some(0) => continue,
                Some(stride) if stride.unsigned_abs() == size as u64 => (lanes * size, 1.0),
                _ => (size, lanes as f64),
            };
            let count = count * Guard::share_of(touch.guard.as_ref());
            let unaligned = *(shares.entry((touch.is_store, bytes)))
                .or_insert_with(|| self.unaligned_share(touch.is_store, bytes));
            demand.access(prices, touch.is_store, bytes, unaligned, count);
            demand.issue(prices, count);
        }
        // The loop's own step and branch.
        demand.issue(prices, 2.0);
        demand.repeat(prices, 1.0);
        let latency = self
            .chain()
            .map(|chain| prices.chain(chain))
            .unwrap_or_default();
        let method = match lanes {
            1 => "an analytic bound from operation counts, for scalar code".into(),
            _ => format!("an analytic bound from operation counts, for vectors of {lanes}"),
        };
        demand.in_core(lanes as f64, latency, method)
    }
}
