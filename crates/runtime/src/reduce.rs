//! Takes the partial results of a CPU's blocks to the results of reductions, in an order that is fixed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kernroof_ir::{Array, Body, Constant, Layout, Reduce, Reduction};

use crate::arguments::Words;
use crate::blocks::Blocks;
use crate::error::ArgumentError;
use crate::threads;

/// An array of one element has any rank for a caller, and rank zero for a kernel.
pub(crate) fn result_layout(array: &Array, layout: Layout) -> Result<Layout, ArgumentError> {
    if layout.shape.iter().any(|&size| size != 1) {
        let (name, shape) = (array.name.clone(), layout.shape);
        return Err(ArgumentError::ResultShape { name, shape });
    }
    Ok(Layout {
        address: layout.address,
        ..Layout::default()
    })
}

/// One reduction into each result of `body`.
pub(crate) fn results(body: &Body) -> Vec<Reduce> {
    let mut results = Vec::from_iter(body.reductions());
    results.sort_by_key(|reduction| reduction.result);
    results.dedup_by_key(|reduction| reduction.result);
    results
}

/// Results of their own for each of some parts of the work, which may run at once.
pub(crate) struct Partials<'a> {
    results: &'a [Reduce],
    /// By part and result.
    bits: Vec<AtomicU64>,
}

impl<'a> Partials<'a> {
    pub fn new(results: &'a [Reduce], parts: usize) -> Self {
        let identity = |result: &Reduce| AtomicU64::new(result.kind.identity(result.ty).bits());
        let bits = (0..parts)
            .flat_map(|_| results.iter().map(identity))
            .collect();
        Self { results, bits }
    }

    /// Those that have results of their own. Without reductions, one stands for all.
    pub fn parts(&self) -> usize {
        self.bits.len().checked_div(self.results.len()).unwrap_or(1)
    }

    /// `words` with the results of `part` in place of the call's.
    pub fn words_of(&self, part: usize, words: &Words) -> Words {
        let mut words = words.clone();
        for (reduce, own) in self
            .results
            .iter()
            .zip(&self.bits[part * self.results.len()..])
        {
            words[reduce.result.0] = own.as_ptr() as u64;
        }
        words
    }

    /// Combines those of all parts into the results that `words` has.
    ///
    /// # Safety
    /// The results' words are the addresses of live elements that nothing else uses.
    pub unsafe fn fold_into(&self, words: &Words) {
        for (at, &reduce) in self.results.iter().enumerate() {
            let Reduce { kind, ty, .. } = reduce;
            let own = self.bits[at..].iter().step_by(self.results.len());
            let own = Vec::from_iter(own.map(|bits| Constant::from_bits(ty, bits.load(Relaxed))));
            // SAFETY: the caller's promise.
            unsafe { combine_into(reduce, words[reduce.result.0], kind.fold(ty, &own)) };
        }
    }
}

/// A sum or product of floats over each row, in each of some steps. Tiles that keep rows whole give the
/// same totals, in whatever order and on whichever threads they run.
pub(crate) struct RowTotals {
    pub reduce: Reduce,
    identity: u64,
    rows: usize,
    /// By step and row.
    bits: Vec<AtomicU64>,
}

impl RowTotals {
    pub fn new(reduce: Reduce, rows: usize, steps: usize) -> Self {
        Self {
            reduce,
            identity: reduce.kind.identity(reduce.ty).bits(),
            rows,
            bits: (0..rows * steps).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// Makes one neutral, and gives its address.
    pub fn start(&self, step: usize, row: usize) -> u64 {
        let total = &self.bits[step * self.rows + row];
        total.store(self.identity, Relaxed);
        total.as_ptr() as u64
    }

    /// That of all rows, for each step.
    pub fn of_steps(&self, threads: usize) -> Vec<Constant> {
        let steps = Vec::from_iter(
            self.bits
                .chunks(self.rows)
                .map(|rows| (rows, OnceLock::new())),
        );
        let shares = threads.min(steps.len());
        threads::run(shares, &|share| {
            for (rows, total) in steps.iter().skip(share).step_by(shares) {
                total.get_or_init(|| self.fold(rows));
            }
        });
        let totals = steps
            .into_iter()
            .filter_map(|(_, total)| total.into_inner());
        Vec::from_iter(totals.map(|total| Constant::from_float(self.reduce.ty, total)))
    }

    /// As a balanced tree in float64, which takes far less time than one of [`Constant`]s.
    fn fold(&self, rows: &[AtomicU64]) -> f64 {
        if let [only] = rows {
            return Constant::from_bits(self.reduce.ty, only.load(Relaxed)).to_float();
        }
        let (low, high) = rows.split_at(rows.len() / 2);
        match self.reduce.kind {
            Reduction::Product => self.fold(low) * self.fold(high),
            _ => self.fold(low) + self.fold(high),
        }
    }
}

/// # Safety
/// `result` is the address of a live element that nothing else uses.
pub(crate) unsafe fn combine_into(Reduce { kind, ty, .. }: Reduce, result: u64, total: Constant) {
    // SAFETY: the caller's promise.
    let result = unsafe { std::slice::from_raw_parts_mut(result as *mut u8, ty.size()) };
    kind.combine(Constant::read(ty, result), total)
        .write(result);
}

/// Has `run` run each block, with `words` in which each result is one of the block's own.
///
/// # Safety
/// As for [`Partials::fold_into`].
pub(crate) unsafe fn run_blocks(
    results: &[Reduce],
    words: &Words,
    blocks: &Blocks,
    run: impl Fn(&[u64], &[i64]) + Sync,
) {
    if results.is_empty() || blocks.count() == 1 {
        return blocks.for_each(|block| run(words, block));
    }
    let partials = Partials::new(results, blocks.count());
    blocks.for_each_numbered(|number, block| run(&partials.words_of(number, words), block));
    // SAFETY: the caller's promise.
    unsafe { partials.fold_into(words) }
}
