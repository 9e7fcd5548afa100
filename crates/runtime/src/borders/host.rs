//! The shell on a CPU.
//!
//! The ends of rows lie a cache line or more apart, so each would cost a trip to memory. They run
//! right after a few rows of inner cells instead, which have just brought those lines in.

use kernroof_codegen::{Block, Shell, Sweep};
use smallvec::SmallVec;

use crate::backends::Backends;
use crate::blocks::Blocks;
use crate::stage::StageCall;
use crate::sweep::PlannedSweep;
use crate::{Error, Target, cpu, threads};

/// The least rows between two visits to their ends, as each visit waits for streaming stores.
const PIECE_ROWS: i64 = 64;

/// For each loop, outermost first: the first pass, and the one after the last.
type Passes = SmallVec<[i64; 8]>;

pub(crate) struct HostShell {
    code: cpu::Code,
    /// Those that run after all inner cells.
    blocks: Vec<Block>,
    pub threads: usize,
    /// The depth of the loop that threads must not share.
    column: Option<usize>,
    ends: Option<RowEnds>,
    /// With reductions, in place of `blocks`: the first passes of each, and its fixed parts.
    reduced: Vec<(Vec<i64>, Blocks)>,
}

/// Where the inner cells lie among all.
struct RowEnds {
    inner: Block,
    row: i64,
}

impl HostShell {
    /// `inner` is what `margins` leave of the sweep.
    pub fn new(
        backends: Backends,
        shell: Shell,
        margins: &[[i64; 2]],
        inner: StageCall,
    ) -> Result<Self, Error> {
        let (sweep, cells) = (shell.sweep, shell.inner(margins));
        let walk = |sweep: &Sweep| {
            let steps = sweep.placement().ranges().iter().map(|range| range.step);
            (sweep.order().to_vec(), Vec::from_iter(steps))
        };
        let (outer, row) = (cells.len() - 1, sweep.counts()[cells.len() - 1]);
        let has_ends = outer > 0
            && !sweep.reduces()
            && cells[outer] != (0..row)
            && cells.iter().all(|passes| !passes.is_empty())
            && inner.with_sweep(Target::Cpu, |inner| Ok(walk(inner) == walk(sweep)))?;
        let mut blocks = shell.blocks(margins);
        blocks.retain(|block| !has_ends || block[..outer] != cells[..outer]);
        let threads = cpu::threads_for(sweep, backends.options.threads);
        let fixed = |block: Block| {
            let counts = Vec::from_iter(block.iter().map(|passes| passes.end - passes.start));
            let origin = Vec::from_iter(block.iter().map(|passes| passes.start));
            (origin, Blocks::fixed(sweep, &counts, &counts, threads))
        };
        let reduced = Vec::from_iter(blocks.extract_if(.., |_| sweep.reduces()).map(fixed));
        Ok(Self {
            reduced,
            code: backends.cpu.compile_shell(shell)?,
            blocks,
            threads,
            column: sweep.column_depth(),
            ends: has_ends.then_some(RowEnds { inner: cells, row }),
        })
    }

    /// Runs the inner cells, and the shell.
    ///
    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    pub unsafe fn run(
        &self,
        backends: Backends,
        inner: &PlannedSweep,
        call: StageCall,
    ) -> Result<(), Error> {
        let words = self.code.words(call.arguments);
        // SAFETY: the caller's promise; cells or columns are independent unless they are one block on one thread.
        let shell = |block: &[i64]| unsafe { self.code.run_words(&words, block) };
        if let (Some(ends), PlannedSweep::Cpu(sweep)) = (&self.ends, inner) {
            sweep.run_by(backends.cpu, call, |code, blocks| {
                let words = code.words(call.arguments);
                // SAFETY: the caller's promise.
                let vectors = |block: &[i64]| unsafe { code.run_words(&words, block) };
                blocks.for_each(|block| ends.run(block, vectors, shell));
            })?;
        } else {
            // SAFETY: the caller's promise.
            unsafe { inner.run(backends, call) }?;
        }
        for (origin, blocks) in &self.reduced {
            // SAFETY: the caller's promise.
            unsafe { self.code.run_from(origin, call.arguments, blocks) };
        }
        let shares = if self.blocks.is_empty() {
            0
        } else {
            self.threads
        };
        threads::run(shares, &|thread| {
            (self.blocks.iter())
                .for_each(|block| shell(&share(block, self.column, thread as i64, shares as i64)));
        });
        Ok(())
    }
}

impl RowEnds {
    /// Runs a block of inner cells in pieces, each followed by the ends of its rows.
    fn run(&self, block: &[i64], vectors: impl Fn(&[i64]), shell: impl Fn(&[i64])) {
        let (last, inner) = (block.len() - 2, &self.inner[self.inner.len() - 1]);
        let across: i64 = block[2..last]
            .chunks(2)
            .map(|ends| ends[1] - ends[0])
            .product();
        let length = (PIECE_ROWS / across.max(1)).max(1);
        let ends = [
            (block[last] == 0).then_some([0, inner.start]),
            (block[last + 1] == inner.end - inner.start).then_some([inner.end, self.row]),
        ];
        for first in (block[0]..block[1]).step_by(length as usize) {
            let mut piece = Passes::from_slice(block);
            piece[..2].copy_from_slice(&[first, block[1].min(first + length)]);
            vectors(&piece);
            for (at, pass) in piece.iter_mut().enumerate() {
                *pass += self.inner[at / 2].start;
            }
            for end in ends.iter().flatten() {
                piece[last..].copy_from_slice(end);
                shell(&piece);
            }
        }
    }
}

/// A thread's part of a block, cut along the outermost loop that is long enough, as the inner cells are.
fn share(block: &Block, column: Option<usize>, thread: i64, threads: i64) -> Passes {
    let loops = || (0..block.len()).filter(|&at| Some(at) != column);
    let cut = loops().find(|&at| block[at].end - block[at].start >= threads);
    let cut = cut.or(loops().next());
    let ends = block.iter().enumerate().flat_map(|(at, range)| {
        let part = |thread| range.start + (range.end - range.start) * thread / threads;
        if Some(at) == cut {
            [part(thread), part(thread + 1)]
        } else {
            [range.start, range.end]
        }
    });
    ends.collect()
}
