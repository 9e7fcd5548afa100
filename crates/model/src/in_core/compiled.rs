//! The compiled loop that does the work of an innermost loop of the source.
//!
//! A compiler makes several from one: a vector body, remainders, and a scalar copy for arrays that
//! overlap. Source lines tell whose they are. The hot one is that which does the most passes at once.

use std::cmp::{Ordering, Reverse};

use super::dependences::movements;
use super::instruction::{Access, Instruction, Kind};
use super::listing::AssemblyLoop;
use super::ways::{self, Way};
use super::{Listing, Site};

const REPLACEMENTS: [&str; 3] = ["memcpy", "memmove", "memset"];

/// What a user says in place of the automatic choices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// The number of a loop in [`Listing::overview`].
    pub block: Option<usize>,
    /// The bytes by which the loop's pointers move in a pass.
    pub increment: Option<u64>,
}

/// A choice that does not fit the assembly.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the assembly has no loop {block}: give --asm-block one of these numbers\n{overview}")]
pub struct ChoiceError {
    block: usize,
    overview: String,
}

/// A source loop and its hot compiled loop.
#[derive(Debug)]
pub struct Compiled<'a> {
    pub(super) site: &'a Site<'a>,
    pub(super) code: &'a AssemblyLoop,
    /// How many passes of the source loop one pass does.
    pub(super) along: f64,
    /// For how many passes of the loops around it.
    pub(crate) across: f64,
    /// The widest loop that takes the passes which are left over, with its `along`.
    pub(super) remainder: Option<(&'a AssemblyLoop, f64)>,
    /// Where counters decide its branches: the ways through it that run, the most frequent first.
    pub(super) ways: Vec<Way>,
}

impl Listing {
    /// The hot loop of each of `sites`, or none where the compiler left no loop.
    pub fn hot_loops<'a>(&'a self, sites: &'a [Site<'a>]) -> Vec<Option<Compiled<'a>>> {
        self.loops_of(sites, Choice::default())
    }

    /// The same, where a chosen block stands for the site that it belongs to.
    pub fn chosen_loops<'a>(
        &'a self,
        sites: &'a [Site<'a>],
        choice: Choice,
    ) -> Result<Vec<Option<Compiled<'a>>>, ChoiceError> {
        if let Some(block) = choice.block.filter(|&block| block >= self.loops.len()) {
            let overview = self.overview();
            return Err(ChoiceError { block, overview });
        }
        Ok(self.loops_of(sites, choice))
    }

    fn loops_of<'a>(&'a self, sites: &'a [Site<'a>], choice: Choice) -> Vec<Option<Compiled<'a>>> {
        let owners = Vec::from_iter(self.loops.iter().map(|code| owner(code, sites)));
        let hot = |(at, site): (usize, &'a Site<'a>)| {
            let own = (0..owners.len()).filter(|&block| owners[block] == Some(at));
            let mut all =
                Vec::from_iter(own.map(|block| Compiled::new(site, &self.loops[block], None)));
            all.sort_by(|a, b| b.merit().partial_cmp(&a.merit()).unwrap_or(Ordering::Equal));
            let code = match choice.block {
                Some(block) if owners[block].unwrap_or(0) == at => &self.loops[block],
                _ => all.first()?.code,
            };
            let mut hot = Compiled::new(site, code, choice.increment);
            let narrower = all.iter().find(|other| other.along < hot.along);
            hot.remainder = narrower.map(|other| (other.code, other.passes()));
            if site.branches() {
                hot.ways = ways::taken(code, hot.source_work());
            }
            Some(hot)
        };
        sites.iter().enumerate().map(hot).collect()
    }

    /// The function that the compiler calls in place of a loop that copies or fills, if any.
    pub fn replacement(&self) -> Option<&str> {
        let texts = self
            .instructions
            .iter()
            .map(|instruction| &instruction.text);
        let mut names = texts.filter_map(|text| text.split_whitespace().nth(1)?.split('@').next());
        names.find(|name| REPLACEMENTS.contains(name))
    }

    /// A line for each loop, with its number.
    pub fn overview(&self) -> String {
        let describe = |(at, code): (usize, &AssemblyLoop)| {
            let lines = || code.body.iter().filter_map(|instruction| instruction.line);
            let place = match (lines().min(), lines().max()) {
                (Some(first), Some(last)) => format!(", from lines {first} to {last}"),
                _ => String::new(),
            };
            let widest = code
                .body
                .iter()
                .map(|instruction| instruction.bytes)
                .max()
                .unwrap_or(0);
            let step = increment(code).map_or("unknown".into(), |bytes| format!("{bytes} B"));
            let (label, count) = (&code.label, code.body.len());
            format!(
                "  {at}: {label}, {count} instructions of up to {widest} B, pointer increment {step}{place}"
            )
        };
        Vec::from_iter(self.loops.iter().enumerate().map(describe)).join("\n")
    }
}

/// The site that a loop belongs to.
fn owner(code: &AssemblyLoop, sites: &[Site]) -> Option<usize> {
    // This is a loop around one that the compiler replaced.
    let mut callees = code.body.iter().filter_map(Instruction::callee);
    if callees.any(|callee| REPLACEMENTS.contains(&callee)) {
        return None;
    }
    let starts = || sites.iter().filter_map(|site| site.repeat.line);
    let lines = code.body.iter().filter_map(|instruction| instruction.line);
    let started = Vec::from_iter(lines.map(|line| starts().filter(|&start| start <= line).max()));
    let votes = |site: &Site| {
        started
            .iter()
            .filter(|&&start| start == site.repeat.line)
            .count()
    };
    // Loops that start on one line are told apart by their work.
    let most = sites.iter().map(votes).max()?;
    let leaders = (0..sites.len()).filter(|&at| votes(&sites[at]) == most);
    leaders.min_by_key(|&at| (1e3 * mismatch(&sites[at], code)) as i64)
}

/// The smallest constant movement of an address.
fn increment(code: &AssemblyLoop) -> Option<u64> {
    let smallest = |instructions| {
        let steps = movements(instructions)
            .into_iter()
            .filter_map(|(_, step)| step);
        steps.map(i64::unsigned_abs).filter(|&step| step > 0).min()
    };
    smallest(&code.round).or_else(|| smallest(&code.body))
}

fn flops(code: &AssemblyLoop) -> f64 {
    code.body.iter().map(Instruction::flops).sum::<usize>() as f64
}

fn additions(code: &AssemblyLoop) -> f64 {
    let adds = |own: &&Instruction| matches!(own.kind, Kind::Add | Kind::MultiplyAdd);
    code.body
        .iter()
        .filter(adds)
        .map(Instruction::lanes)
        .sum::<usize>() as f64
}

/// As instructions count them: a complex product has six, and what never changes has none.
fn source_flops(site: &Site) -> f64 {
    site.count_all(|counts| {
        counts.additions
            + counts.multiplications
            + 2 * counts.multiply_adds
            + counts.divisions
            + counts.square_roots
    })
}

/// How far the arithmetic and the stores of `code` are from those of `site`.
fn mismatch(site: &Site, code: &AssemblyLoop) -> f64 {
    let passes = Compiled::new(site, code, None).passes();
    let distance = |a: f64, b: f64| (a - b).abs() / (a + b).max(1.0);
    let [stored, source_stored] = stored_bytes(site, code);
    distance(flops(code), passes * source_flops(site)) + distance(stored, passes * source_stored)
}

/// What a pass of each stores at addresses that move.
fn stored_bytes(site: &Site, code: &AssemblyLoop) -> [f64; 2] {
    let accesses = movements(&code.body).into_iter();
    let stores = accesses.filter(|(access, moves)| access.is_store && *moves != Some(0));
    let compiled: usize = stores.map(|(store, _)| store.bytes).sum();
    let stores = site.stores().filter(|store| site.stride(store) != Some(0));
    let source: usize = stores.map(|store| site.element_size(store)).sum();
    [compiled as f64, source as f64]
}

/// Whether `code` stores vectors where `site` goes down columns, so that their lanes are passes of the
/// loop around it.
fn has_vectors_of_columns(site: &Site, code: &AssemblyLoop) -> bool {
    let accesses = movements(&code.body).into_iter();
    let stores = accesses.filter(|(access, moves)| access.is_store && *moves != Some(0));
    let widest = stores.map(|(store, _)| store.bytes).fold(0, usize::max);
    let is_within_a_row = |store| {
        let leaps = |stride: i64| stride.unsigned_abs() > 64;
        widest > site.element_size(store) && site.stride(store).is_some_and(leaps)
    };
    // A loop with a constant step may be a copy for rows of one element, which never runs.
    let steps_by_rows = site.is_nested() && increment(code).is_none();
    steps_by_rows && site.stores().count() == 1 && site.stores().all(is_within_a_row)
}

impl<'a> Compiled<'a> {
    fn new(site: &'a Site<'a>, code: &'a AssemblyLoop, given: Option<u64>) -> Self {
        let strides = site.touches().filter_map(|touch| site.stride(touch));
        let stride = strides
            .map(i64::unsigned_abs)
            .filter(|&stride| stride > 0)
            .min();
        let ratio = |a: f64, b: f64| (a > 0.0 && b > 0.0).then(|| a / b);
        let by_pointers = ratio(
            given.or(increment(code)).unwrap_or(0) as f64,
            stride.unwrap_or(0) as f64,
        );
        let by_flops = ratio(flops(code), source_flops(site));
        let [stored, source_stored] = stored_bytes(site, code);
        let by_stores = ratio(stored, source_stored);
        let whole = |count: &f64| given.is_some() || (*count >= 1.0 && count.fract() == 0.0);
        // Where a short loop is unrolled completely, the pointers move as the loop around it does.
        let unrolled =
            by_flops.filter(|&count| given.is_none() && site.is_nested() && count == site.length());
        let along = (unrolled
            .or(by_pointers)
            .filter(whole)
            .or(has_vectors_of_columns(site, code).then_some(1.0))
            .or(by_stores.filter(whole)))
        .or(by_flops.map(f64::round).filter(whole))
        .unwrap_or(1.0);
        // Unroll-and-jam does several passes of an outer loop at once. Shared terms may save a little.
        // A factor that is the same in each pass is multiplied once, which leaves the additions to count.
        let source_additions = site.count_all(|counts| counts.additions + counts.multiply_adds);
        let by_work = by_flops
            .map(|count| count.max(ratio(additions(code), source_additions).unwrap_or(0.0)));
        let across = by_work.or(by_stores).map_or(1.0, |count| count / along);
        let is_jammed = site.is_nested() && given.is_none() && across > 1.7;
        Self {
            site,
            code,
            along,
            across: if is_jammed { across.round() } else { 1.0 },
            remainder: None,
            ways: Vec::new(),
        }
    }

    /// The hot loop has the most. A body for more passes than the loop has never runs.
    fn merit(&self) -> impl PartialOrd {
        let fits = self.along <= self.site.length() || self.is_outer();
        let runs = fits && !self.site.forbids_vectors(self.stored_lanes());
        let brevity = Reverse(self.code.body.len());
        // Where the source's loop has no passes, the one around it may only store the initial sums.
        let computes = flops(self.code) > 0.0 || source_flops(self.site) == 0.0;
        (runs, self.does_its_work(), computes, self.passes(), brevity)
    }

    /// What the source asks of one pass.
    fn source_work(&self) -> f64 {
        ways::source_work(self.site) * self.passes()
    }

    /// Whether it is a loop around the source's, which the compiler unrolled completely.
    pub(crate) fn is_outer(&self) -> bool {
        let last_branch = self.code.body.iter().rfind(|own| own.kind == Kind::Branch);
        let lines = last_branch.and_then(|branch| branch.line.zip(self.site.repeat.line));
        let left_over = |passes: u64| self.passes() % passes.max(1) as f64;
        let holds_whole_runs = self.site.mean(left_over) == 0.0;
        self.site.is_nested() && holds_whole_runs && lines.is_some_and(|(own, inner)| own < inner)
    }

    /// Whether each address that moves by a constant does so as one of the source's does.
    pub(crate) fn moves_as_written(&self) -> bool {
        let has_source = |access: &Access, bytes: i64| {
            let moves = |touch| {
                self.site
                    .stride(touch)
                    .map(|stride| stride as f64 * self.along)
            };
            (self.site.touches()).any(|touch| {
                touch.is_store == access.is_store && moves(touch) == Some(bytes as f64)
            })
        };
        let mut accesses = movements(&self.code.round).into_iter();
        accesses.all(|(access, bytes)| {
            bytes.is_none_or(|bytes| bytes == 0 || has_source(access, bytes))
        })
    }

    /// It does not if it only tests whether to enter the source's loop, or if it is a copy for the
    /// passes that take a branch's light side. A compiler may save much of straight code, though.
    pub(crate) fn does_its_work(&self) -> bool {
        let share = if self.site.branches() { 0.8 } else { 0.1 };
        self.code.body.iter().map(ways::work).sum::<f64>() >= share * self.source_work()
    }

    /// The consecutive passes whose results one store writes.
    fn stored_lanes(&self) -> usize {
        let elements = self
            .site
            .stores()
            .map(|store| self.site.element_size(store));
        let accesses = self.code.body.iter().flat_map(|own| &own.accesses);
        let stores = accesses.filter(|access| access.is_store);
        let lanes =
            stores.map(|store| store.bytes).fold(0, usize::max) / elements.fold(1, usize::max);
        lanes.min(self.along as usize)
    }

    /// The instructions of a usual pass.
    pub(super) fn usual(&self) -> &[Instruction] {
        self.ways.first().map_or(&self.code.body, |way| &way.code)
    }

    /// How many passes of the source one pass does.
    pub fn passes(&self) -> f64 {
        self.along * self.across
    }

    /// The loop's instructions.
    pub fn text(&self) -> String {
        self.code.text()
    }

    /// Those that llvm-mca can simulate: it cannot see into a call.
    pub fn text_without_calls(&self) -> String {
        let kept = self
            .usual()
            .iter()
            .filter(|instruction| instruction.callee().is_none());
        String::from_iter(kept.map(|instruction| instruction.text.clone() + "\n"))
    }

    pub(super) fn shape(&self) -> String {
        let (count, passes) = (self.usual().len(), self.passes());
        let plural = if passes == 1.0 { "" } else { "s" };
        format!("{count} instructions for {passes} iteration{plural}")
    }
}
