//! Runs a sweep on the CPU.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use kernroof_codegen::cpu::{Cpu, Schedule, generate, generate_shell};
use kernroof_codegen::{Program, Shell, Sweep};
use kernroof_ir::Reduce;
use kernroof_toolchain::{Error::Compilation, SharedLibrary, compile_c};

use crate::arguments::Words;
use crate::blocks::Blocks;
use crate::contest::Contest;
use crate::executable::Occasion;
use crate::memo::Memo;
use crate::{Arguments, Error, Target, reduce, threads};

/// The least work, in estimated nanoseconds, that is worth handing to another thread.
pub(crate) const SHARE_NANOSECONDS: u64 = 8_000;

type Entry = unsafe extern "C" fn(words: *const u64, block: *const i64);

/// One kernel's compiled functions, by their source.
pub(crate) struct Backend(Memo<String, (Entry, Arc<SharedLibrary>)>);

/// A compiled function with its arguments for one layout.
pub(crate) struct Code {
    entry: Entry,
    /// Plain, unless it is a sweep's vectors.
    schedule: Schedule,
    layout_words: Vec<i64>,
    results: Vec<Reduce>,
    _library: Arc<SharedLibrary>,
}

impl Backend {
    pub fn new() -> Self {
        Self(Memo::new(256))
    }

    /// A compiler that fails on vectors gets the plain schedule, which runs the same blocks.
    pub fn compile(&self, sweep: &Sweep, schedule: Schedule) -> Result<Code, Error> {
        match self.load(generate(sweep, schedule)) {
            Err(Error::Toolchain(Compilation { .. })) if schedule != Schedule::Plain => {
                self.compile(sweep, Schedule::Plain)
            }
            code => Ok(Code { schedule, ..code? }.reducing(sweep)),
        }
    }

    /// Code for any block of a sweep, whose reads obey the borders.
    pub fn compile_shell(&self, shell: Shell) -> Result<Code, Error> {
        Ok(self.load(generate_shell(shell))?.reducing(shell.sweep))
    }

    pub fn load(&self, program: Program) -> Result<Code, Error> {
        let (entry, _library) = self.0.get_or_make(program.source.clone(), || {
            let library = compile_c(&program.source)?;
            // SAFETY: this is the type of every generated CPU function.
            let entry = unsafe { library.symbol::<Entry>(&program.entry)? };
            Ok::<_, Error>((entry, Arc::new(library)))
        })?;
        Ok(Code {
            entry,
            schedule: Schedule::Plain,
            layout_words: program.layout_words,
            results: Vec::new(),
            _library,
        })
    }
}

impl Code {
    /// The code of `sweep`, whose blocks each get results of their own.
    pub fn reducing(self, sweep: &Sweep) -> Self {
        let results = reduce::results(&sweep.placement().nest().body);
        Self { results, ..self }
    }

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
                passes.iter_mut().for_each(|it| *it += first);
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
        unsafe { (self.entry)(words.as_ptr(), block.as_ptr()) }
    }
}

/// One nest, planned. Each pairing of a schedule with a blocking is a contestant.
pub(crate) struct Step {
    /// Each is compiled when it is first tried.
    schedules: Vec<(Schedule, OnceLock<Code>)>,
    blockings: Vec<Blocks>,
    contest: Option<Contest>,
    brief: bool,
}

impl Step {
    pub fn new(
        backend: &Backend,
        sweep: &Sweep,
        most_threads: Option<usize>,
    ) -> Result<Self, Error> {
        let (schedules, threads) = candidates(sweep, most_threads);
        let narrowest = schedules.iter().map(|it| it.narrowest_block()).max();
        let blocks = |shape: Vec<i64>| match sweep.reduces() {
            true => Blocks::fixed(sweep, &sweep.counts(), &shape, threads),
            false => Blocks::new(&sweep.counts(), &shape, narrowest.unwrap_or(1), threads),
        };
        let blockings: Vec<_> = this_cpu()
            .block_shapes(sweep)
            .into_iter()
            .map(blocks)
            .collect();
        let schedules: Vec<_> = schedules
            .into_iter()
            .map(|it| (it, OnceLock::new()))
            .collect();
        _ = schedules[0].1.set(backend.compile(sweep, schedules[0].0)?);
        let contestants = schedules.len() * blockings.len();
        Ok(Self {
            contest: (contestants > 1).then(|| Contest::new(contestants)),
            brief: contestants == 1 && nanoseconds(sweep) < SHARE_NANOSECONDS,
            schedules,
            blockings,
        })
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    pub unsafe fn run(&self, backend: &Backend, occasion: Occasion) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        self.run_by(backend, occasion, |code, blocks| unsafe {
            code.run(occasion.arguments, blocks)
        })
    }

    /// Has `work` run the code and blocks whose turn it is.
    pub fn run_by(
        &self,
        backend: &Backend,
        occasion: Occasion,
        work: impl FnOnce(&Code, &Blocks),
    ) -> Result<(), Error> {
        let choice = self.contest.as_ref().map_or(0, Contest::next);
        let ((schedule, slot), blocks) = self.contestant(choice);
        let code = match slot.get() {
            Some(code) => code,
            None => {
                let code =
                    occasion.with_sweep(Target::Cpu, |sweep| backend.compile(sweep, *schedule))?;
                slot.get_or_init(|| code)
            }
        };
        let timing = self.contest.as_ref().map(|it| (it, Instant::now()));
        work(code, blocks);
        if let Some((contest, start)) = timing {
            contest.record(choice, start.elapsed());
        }
        Ok(())
    }

    fn contestant(&self, number: usize) -> (&(Schedule, OnceLock<Code>), &Blocks) {
        let blockings = self.blockings.len();
        (
            &self.schedules[number / blockings],
            &self.blockings[number % blockings],
        )
    }

    /// The schedule that has been fastest.
    pub fn schedule(&self) -> Schedule {
        self.leader().0
    }

    /// That schedule with its blocks.
    pub fn leader(&self) -> (Schedule, &Blocks) {
        let ((wanted, code), blocks) =
            self.contestant(self.contest.as_ref().map_or(0, Contest::leader));
        (code.get().map_or(*wanted, |code| code.schedule), blocks)
    }

    pub fn schedules(&self) -> impl Iterator<Item = Schedule> {
        self.schedules.iter().map(|it| it.0)
    }

    pub fn threads(&self) -> usize {
        self.blockings[0].threads()
    }

    pub fn is_brief(&self) -> bool {
        self.brief
    }

    pub fn is_settled(&self) -> bool {
        self.contest.as_ref().is_none_or(Contest::is_settled)
    }
}

/// The schedules to try, and the threads to run them on.
pub(crate) fn candidates(sweep: &Sweep, most_threads: Option<usize>) -> (Vec<Schedule>, usize) {
    let threads = threads_for(sweep, most_threads);
    (Schedule::candidates(sweep, this_cpu(), threads), threads)
}

/// The threads that a sweep has work for.
pub(crate) fn threads_for(sweep: &Sweep, most_threads: Option<usize>) -> usize {
    match sweep.is_independent() {
        true => threads_for_work(nanoseconds(sweep), most_threads),
        false => 1,
    }
}

/// The threads that so much independent work is worth.
pub(crate) fn threads_for_work(nanoseconds: u64, most_threads: Option<usize>) -> usize {
    match nanoseconds / SHARE_NANOSECONDS {
        shares @ 2.. => {
            let most = most_threads.unwrap_or_else(threads::available);
            most.clamp(1, threads::MAX_THREADS).min(shares as usize)
        }
        _ => 1,
    }
}

/// A rough time on one core, with the data in its cache.
pub(crate) fn nanoseconds(sweep: &Sweep) -> u64 {
    let counts = sweep.placement().nest().body.operation_counts();
    let vector_work = counts.loads
        + 2 * counts.stores
        + counts.others
        + counts.float32_flops / 4
        + counts.float64_flops / 2
        + 8 * (counts.divisions + counts.square_roots);
    let picoseconds = 50 * vector_work + 10_000 * counts.calls;
    sweep.placement().cells().saturating_mul(picoseconds) / 1000
}

pub(crate) fn this_cpu() -> Cpu {
    static CPU: OnceLock<Cpu> = OnceLock::new();
    *CPU.get_or_init(|| Cpu {
        vector_bytes: vector_bytes(),
        core_cache_bytes: second_level_cache().unwrap_or(512 << 10),
    })
}

fn vector_bytes() -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vl") {
        return 64;
    } else if is_x86_feature_detected!("avx2") {
        return 32;
    }
    16
}

fn second_level_cache() -> Option<u64> {
    let caches = kernroof_host::DataCache::of_cpu(0);
    let second = caches.iter().find(|cache| cache.design.level == 2)?;
    // Larger ones are shared by several cores.
    Some((second.design.size_bytes as u64).clamp(256 << 10, 2 << 20))
}
