//! The threads that CPU kernels run on.
//!
//! Share `i` of a job always runs on thread `i`, and share 0 on the caller, so memory that one job
//! touches first is near the thread that uses it in the next. Workers spin briefly after a job, as
//! the next sweep of a simulation follows within microseconds, and then sleep. A forked child has
//! none of its parent's threads, and starts a pool of its own.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use kernroof_host::Affinity;

/// The most threads that a kernel can be given.
pub const MAX_THREADS: usize = 4096;

/// Several times what waking a sleeping thread costs.
const SPIN_TIME: Duration = Duration::from_micros(200);

static SHARE: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The threads that a kernel uses by default: the cores that affinity and cgroups allow, or
/// `OMP_NUM_THREADS` if that is fewer. Where that is not set, the limit is the process's share.
pub fn available() -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    match std::env::var("OMP_NUM_THREADS") {
        Ok(setting) => limited(cores, &setting),
        Err(_) => cores.min(SHARE.load(Ordering::Relaxed)),
    }
}

/// Tells [`available`] how many cores fall to this process, which has them in common with others.
pub fn set_share(cores: usize) {
    SHARE.store(cores.max(1), Ordering::Relaxed);
}

fn limited(cores: usize, setting: &str) -> usize {
    // OpenMP allows a list, with a count for each level of nesting.
    match setting.split(',').next().map(|count| count.trim().parse()) {
        Some(Ok(count @ 1..)) => cores.min(count),
        _ => cores,
    }
}

/// How many of `shares` shares [`run`] runs at the same time, so that they may wait for each other.
pub(crate) fn at_once(shares: usize) -> usize {
    match shares.min(MAX_THREADS) {
        ..=1 => 1,
        shares => shares.min(Pool::get().with_workers(shares - 1).len() + 1),
    }
}

/// Calls `work(0)` to `work(shares - 1)`, each on its own thread, and waits for them all. Jobs
/// from several threads take turns. `work` must not call this function.
pub fn run(shares: usize, work: &(dyn Fn(usize) + Sync)) {
    if shares <= 1 {
        return (0..shares).for_each(work);
    }
    let workers = Pool::get().with_workers(shares - 1);
    let helpers = &workers[..workers.len().min(shares - 1)];
    let job = Job {
        work,
        mode: FloatMode::current(),
        unfinished: AtomicUsize::new(helpers.len()),
        caller: thread::current(),
        callers_cpu: Affinity::cpu_in_use(),
        panic: Mutex::new(None),
    };
    for worker in helpers {
        worker.inbox.store(
            std::ptr::from_ref(&job).cast_mut().cast(),
            Ordering::Release,
        );
        worker.thread.unpark();
    }
    // If the system refused to start some threads, their shares fall to the caller.
    for share in std::iter::once(0).chain(helpers.len() + 1..shares) {
        job.run_share(share);
    }
    wait_until(|| job.unfinished.load(Ordering::Acquire) == 0);
    if let Some(panic) = job
        .panic
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner)
    {
        resume_unwind(panic);
    }
}

/// Does `work` that waits for a compiler for all `items`, on several threads. The error is that of the
/// first item that has one.
pub(crate) fn side_by_side<T: Sync, R, E: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, E> + Sync,
) -> Result<(), E> {
    let (next, errors) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
    let take_turns = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for at in numbers.take_while(|&at| at < items.len()) {
            if let Err(error) = work(&items[at]) {
                next.store(items.len(), Ordering::Relaxed);
                errors
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .insert(at, error);
            }
        }
    };
    if items.len() > 1 {
        thread::scope(|scope| {
            for _ in 1..items.len().min(available()) {
                // If the system refuses a thread, the others do more.
                _ = thread::Builder::new().spawn_scoped(scope, take_turns);
            }
            take_turns();
        });
    } else {
        take_turns();
    }
    let mut errors = errors.into_inner().unwrap_or_else(PoisonError::into_inner);
    errors.pop_first().map_or(Ok(()), |(_, error)| Err(error))
}

/// A thread's `fenv_t`, with room to spare. Loading a library that was linked with `-ffast-math`
/// makes only the loading thread flush subnormal numbers to zero. Workers therefore take the caller's
/// mode, or a cell's value would depend on the thread that computed it.
#[repr(C)]
struct FloatMode([u64; 8]);

unsafe extern "C" {
    fn fegetenv(mode: *mut FloatMode) -> c_int;
    fn fesetenv(mode: *const FloatMode) -> c_int;
}

impl FloatMode {
    fn current() -> Self {
        let mut mode = Self([0; 8]);
        // SAFETY: it is larger than a `fenv_t`, and aligned for one.
        unsafe { fegetenv(&mut mode) };
        mode
    }

    fn adopt(&self) {
        // SAFETY: `fegetenv` filled it, on the thread that would otherwise do the same work.
        unsafe { fesetenv(self) };
    }
}

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    mode: FloatMode,
    unfinished: AtomicUsize,
    caller: Thread,
    callers_cpu: Option<usize>,
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
}

impl Job<'_> {
    fn run_share(&self, share: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.work)(share))) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }
}

struct Pool {
    process: u32,
    workers: Mutex<Vec<Worker>>,
}

impl Pool {
    /// Starts workers until there are `count`, or the system refuses.
    fn with_workers(&self, count: usize) -> MutexGuard<'_, Vec<Worker>> {
        let mut workers = self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        while workers.len() < count
            && let Some(worker) = Worker::start(workers.len() + 1)
        {
            workers.push(worker);
        }
        workers
    }

    /// This process's pool. One inherited through `fork` may be locked, and is left alone.
    fn get() -> &'static Self {
        static POOL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());
        let process = std::process::id();
        loop {
            let current = POOL.load(Ordering::Acquire);
            // SAFETY: pools are leaked, so a pointer to one stays valid.
            if let Some(pool) = unsafe { current.as_ref() }.filter(|pool| pool.process == process) {
                return pool;
            }
            let workers = Mutex::default();
            let fresh = Box::into_raw(Box::new(Self { process, workers }));
            _ = POOL.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}

struct Worker {
    /// The [`Job`] to take part in, or null.
    inbox: Arc<AtomicPtr<()>>,
    thread: Thread,
}

impl Worker {
    fn start(share: usize) -> Option<Self> {
        let inbox = Arc::new(AtomicPtr::<()>::default());
        let own_inbox = Arc::clone(&inbox);
        let builder = thread::Builder::new().name(format!("kernroof-{share}"));
        let handle = builder.spawn(move || Self::serve(share, &own_inbox)).ok()?;
        let thread = handle.thread().clone();
        Some(Self { inbox, thread })
    }

    fn serve(share: usize, inbox: &AtomicPtr<()>) {
        loop {
            wait_until(|| !inbox.load(Ordering::Relaxed).is_null());
            let job = inbox.swap(std::ptr::null_mut(), Ordering::Acquire);
            // SAFETY: `run` keeps the job alive until `unfinished` is zero, and the decrement below
            // is this thread's last use of it.
            let job = unsafe { &*job.cast::<Job>() };
            // Beside other programs, Linux may wake it on the caller's core and leave it there.
            if let Some(cpu) = job
                .callers_cpu
                .filter(|&cpu| Affinity::cpu_in_use() == Some(cpu))
            {
                _ = Affinity::leave(cpu);
            }
            job.mode.adopt();
            job.run_share(share);
            let caller = job.caller.clone();
            if job.unfinished.fetch_sub(1, Ordering::AcqRel) == 1 {
                caller.unpark();
            }
        }
    }
}

/// Whoever makes `ready` true must unpark this thread afterwards.
fn wait_until(ready: impl Fn() -> bool) {
    let start = Instant::now();
    while start.elapsed() < SPIN_TIME {
        for _ in 0..64 {
            if ready() {
                return;
            }
            std::hint::spin_loop();
        }
        // On a crowded machine, the thread that is waited for may need this core.
        thread::yield_now();
    }
    while !ready() {
        thread::park();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_share_runs_once_and_all_at_the_same_time() {
        for shares in [0, 1, 2, 5, 3] {
            let barrier = std::sync::Barrier::new(shares);
            let seen = Mutex::new(Vec::new());
            run(shares, &|share| {
                barrier.wait();
                seen.lock().unwrap().push(share);
            });
            let mut seen = seen.into_inner().unwrap();
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(0..shares));
        }
    }

    #[test]
    fn a_panic_in_a_worker_reaches_the_caller_and_spares_the_pool() {
        assert!(catch_unwind(|| run(2, &|share| assert_eq!(share, 0))).is_err());
        let count = AtomicUsize::new(0);
        run(2, &|_| _ = count.fetch_add(1, Ordering::Relaxed));
        assert_eq!(count.into_inner(), 2);
    }

    #[test]
    fn work_side_by_side_is_done_once_and_fails_with_the_first_error() {
        let (items, sum) = (Vec::from_iter(1..=20), AtomicUsize::new(0));
        let add = |&item: &usize| Ok::<_, usize>(sum.fetch_add(item, Ordering::Relaxed));
        assert_eq!((side_by_side(&items, add), sum.into_inner()), (Ok(()), 210));
        let check = |&item: &usize| if item < 7 { Ok(()) } else { Err(item) };
        assert_eq!(side_by_side(&items, check), Err(7));
    }

    #[test]
    fn omp_num_threads_only_lowers_the_count() {
        let cases = [
            ("3", 3),
            (" 2,4", 2),
            ("64", 8),
            ("0", 8),
            ("many", 8),
            ("", 8),
        ];
        for (setting, expected) in cases {
            assert_eq!(limited(8, setting), expected, "{setting}");
        }
    }
}
