//! Runs a sweep on the CPU.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use kernroof_codegen::cpu::{Schedule, generate, generate_shell};
use kernroof_codegen::{Generated, Shell, Sweep};
use kernroof_ir::Reduce;
use kernroof_schedule::{OnlineTuner, Variant, parallel_shares, shares};
use kernroof_toolchain::{Error::Compilation, SharedLibrary, compile_c};

use crate::arguments::Words;
use crate::blocks::Blocks;
use crate::memo::{Memo, get_or_make};
use crate::stage::StageCall;
use crate::{Arguments, Error, Target, reduce, threads};

/// Less work than this is over within microseconds, on one thread.
pub(crate) const BRIEF_SHARES: usize = 2;

/// More than generated code keeps on the stack. A thread with less left gets another for the call.
const STACK_BYTES: usize = 1536 << 10;

type Entry = unsafe extern "C" fn(words: *const u64, block: *const i64);

/// One kernel's compiled functions, by their source.
pub(crate) struct Backend(Memo<String, (Entry, Arc<SharedLibrary>)>);

/// A compiled function with its arguments for one layout.
pub(crate) struct Code {
    entry: Entry,
    /// Plain, unless it is a sweep's vectors.
    pub schedule: Schedule,
    layout_words: Vec<i64>,
    /// One reduction into each.
    pub results: Vec<Reduce>,
    pub source: Arc<str>,
    _library: Arc<SharedLibrary>,
}

impl Backend {
    pub fn new() -> Self {
        Self(Memo::new(256))
    }

    /// A compiler that fails on vectors gets the plain schedule, which runs the same blocks.
    pub fn compile(&self, sweep: &Sweep, schedule: Schedule) -> Result<Code, Error> {
        match self.load(sweep, generate(sweep, schedule)) {
            Err(Error::Toolchain(Compilation { .. })) if schedule != Schedule::Plain => {
                self.compile(sweep, Schedule::Plain)
            }
            code => Ok(Code { schedule, ..code? }),
        }
    }

    /// Code for any block of a sweep, whose reads obey the borders.
    pub fn compile_shell(&self, shell: Shell) -> Result<Code, Error> {
        self.load(shell.sweep, generate_shell(shell))
    }

    /// Compiles any code for `sweep`.
    pub fn load(&self, sweep: &Sweep, code: Generated) -> Result<Code, Error> {
        let results = reduce::results(sweep.body());
        Ok(Code {
            results,
            ..self.load_alone(code)?
        })
    }

    /// Compiles code whose blocks share no result.
    pub fn load_alone(&self, code: Generated) -> Result<Code, Error> {
        let (entry, _library) = self.0.get_or_make(code.source.clone(), || {
            let library = compile_c(&code.source)?;
            // SAFETY: this is the type of every generated CPU function.
            let entry = unsafe { library.symbol::<Entry>(&code.entry)? };
            Ok::<_, Error>((entry, Arc::new(library)))
        })?;
        Ok(Code {
            entry,
            schedule: Schedule::Plain,
            layout_words: code.layout_words,
            results: Vec::new(),
            source: code.source.into(),
            _library,
        })
    }
}

impl Code {
    /// # Safety
    /// As for [`crate::Executable::run`]; the code and the blocks are for these arguments.
    pub unsafe fn run(&self, arguments: &Arguments, blocks: &Blocks) {
        // SAFETY: the caller's promise.
        unsafe { self.run_from(&[], arguments, blocks) }
    }

    /// [`Self::run`] for blocks whose passes are counted from `origin`.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn run_from(&self, origin: &[i64], arguments: &Arguments, blocks: &Blocks) {
        let words = arguments.words(&self.layout_words);
        let run = |words: &[u64], block: &[i64]| {
            let mut block = smallvec::SmallVec::<[i64; 8]>::from_slice(block);
            for (passes, first) in block.chunks_mut(2).zip(origin) {
                passes.iter_mut().for_each(|pass| *pass += first);
            }
            // SAFETY: the placement is in bounds, and blocks that run at once are independent.
            unsafe { self.run_words(words, &block) }
        };
        // SAFETY: the caller's promise.
        unsafe { reduce::run_blocks(&self.results, &words, blocks, run) }
    }

    /// What the function is called with. The arrays' addresses come first.
    pub fn words(&self, arguments: &Arguments) -> Words {
        arguments.words(&self.layout_words)
    }

    /// Runs one block on this thread: for each loop, outermost first, the first pass and the one after
    /// the last.
    ///
    /// # Safety
    /// As for [`Self::run`], with the [`Self::words`] of its arguments.
    pub unsafe fn run_words(&self, words: &[u64], block: &[i64]) {
        // SAFETY: the caller's promise.
        let run = || unsafe { (self.entry)(words.as_ptr(), block.as_ptr()) };
        stacker::maybe_grow(STACK_BYTES, 2 * STACK_BYTES, run);
    }
}

/// One nest, planned.
pub(crate) struct Stage {
    contenders: Vec<Contender>,
    tuner: Option<OnlineTuner>,
    brief: bool,
}

/// A [`Variant`] for one layout.
struct Contender {
    schedule: Schedule,
    blocks: Blocks,
    /// Compiled when it is first tried.
    code: OnceLock<Code>,
}

impl Stage {
    /// Calls will find the fastest of `variants`.
    pub fn new(backend: &Backend, sweep: &Sweep, variants: Vec<Variant>) -> Result<Self, Error> {
        let widths = variants
            .iter()
            .map(|variant| variant.code.narrowest_block());
        let narrowest = widths.fold(1, i64::max);
        let contenders = Vec::from_iter(variants.iter().map(|variant| Contender {
            schedule: variant.code,
            blocks: blocks(sweep, &variant.block, narrowest, variant.threads),
            code: OnceLock::new(),
        }));
        _ = (contenders[0].code).set(backend.compile(sweep, contenders[0].schedule)?);
        Ok(Self {
            tuner: (contenders.len() > 1).then(|| OnlineTuner::new(contenders.len())),
            brief: contenders.len() == 1 && shares(sweep) < BRIEF_SHARES,
            contenders,
        })
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    pub unsafe fn run(&self, backend: &Backend, call: StageCall) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        self.run_by(backend, call, |code, blocks| unsafe {
            code.run(call.arguments, blocks)
        })
    }

    /// Has `work` run the code and blocks whose turn it is.
    pub fn run_by(
        &self,
        backend: &Backend,
        call: StageCall,
        work: impl FnOnce(&Code, &Blocks),
    ) -> Result<(), Error> {
        let choice = self.tuner.as_ref().map_or(0, OnlineTuner::next);
        let next = &self.contenders[choice];
        let compile = |sweep: &Sweep| backend.compile(sweep, next.schedule);
        let code = get_or_make(&next.code, || call.with_sweep(Target::Cpu, compile))?;
        let timing = self.tuner.as_ref().map(|tuner| (tuner, Instant::now()));
        work(code, &next.blocks);
        if let Some((tuner, start)) = timing {
            tuner.record(choice, start.elapsed());
        }
        Ok(())
    }

    /// The schedule that has been fastest.
    pub fn schedule(&self) -> Schedule {
        self.leader().0
    }

    /// That schedule with its blocks.
    pub fn leader(&self) -> (Schedule, &Blocks) {
        let leader = &self.contenders[self.tuner.as_ref().map_or(0, OnlineTuner::leader)];
        let compiled = leader.code.get().map(|code| code.schedule);
        (compiled.unwrap_or(leader.schedule), &leader.blocks)
    }

    /// Each once.
    pub fn schedules(&self) -> impl Iterator<Item = Schedule> {
        let runs = self.contenders.chunk_by(|a, b| a.schedule == b.schedule);
        runs.map(|alike| alike[0].schedule)
    }

    pub fn threads(&self) -> usize {
        self.contenders[0].blocks.threads()
    }

    pub fn is_brief(&self) -> bool {
        self.brief
    }

    pub fn is_settled(&self) -> bool {
        self.tuner.as_ref().is_none_or(OnlineTuner::is_settled)
    }
}

/// Blocks of at most `shape`, with at least `narrowest` passes of the innermost loop.
pub(crate) fn blocks(sweep: &Sweep, shape: &[i64], narrowest: i64, threads: usize) -> Blocks {
    if sweep.reduces() {
        Blocks::fixed(sweep, &sweep.counts(), shape, threads)
    } else {
        Blocks::of(sweep, shape, narrowest, threads)
    }
}

/// The threads that a sweep has work for.
pub(crate) fn threads_for(sweep: &Sweep, limit: Option<usize>) -> usize {
    team(parallel_shares(sweep), limit)
}

/// The threads for so many [`shares`] of independent work.
pub(crate) fn team(shares: usize, limit: Option<usize>) -> usize {
    // Asking the system takes longer than a short sweep.
    match shares {
        2.. => shares.min(most_threads(limit)),
        _ => 1,
    }
}

pub(crate) fn most_threads(limit: Option<usize>) -> usize {
    (limit.unwrap_or_else(threads::available)).clamp(1, threads::MAX_THREADS)
}
