//! Saving what a library has gathered in somebody else's process: now and then, and before that ends.
//!
//! A thread does the saving. The exit handler and those of fatal signals only ask it to, and wait for a
//! while, so they do nothing that a handler may not. Signals that the program handles are left to it,
//! also if its handler came later and calls the one that it found.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow};

const POLL: Duration = Duration::from_millis(10);
const PATIENCE_AT_A_SIGNAL: Duration = Duration::from_secs(5);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(60);
/// A program cannot go on after these.
const FAULTS: [c_int; 5] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
];
const REQUESTS: [c_int; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGPIPE];
const DONE: u8 = u8::MAX;

/// Why it is time to save.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaveFor {
    /// The process may be killed without warning.
    Safety,
    /// A signal is about to end it. The thread that got it keeps any locks that it had.
    Signal,
    /// It is exiting.
    Exit,
}

static REQUEST: AtomicU8 = AtomicU8::new(SaveFor::Safety as u8);
/// A forked child has the handlers, but not the thread.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Calls `save` from a thread of its own, again after the time that it returns, and a last time when the
/// process ends. A process can have one such thread.
pub fn keep_saving(mut save: impl FnMut(SaveFor) -> Duration + Send + 'static) -> io::Result<()> {
    let work = move || {
        let mut due = Instant::now();
        loop {
            let request = REQUEST.load(Ordering::Acquire);
            if let Some(&last) = [SaveFor::Signal, SaveFor::Exit]
                .iter()
                .find(|&&last| last as u8 == request)
            {
                save(last);
                return REQUEST.store(DONE, Ordering::Release);
            }
            if Instant::now() >= due {
                due = Instant::now() + save(SaveFor::Safety);
            }
            std::thread::sleep(POLL);
        }
    };
    // The thread inherits the mask, and so takes none of the program's signals.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let started = std::thread::Builder::new()
        .name("kernroof".into())
        .spawn(work);
    mask.thread_set_mask()?;
    started?;
    OWNER.store(std::process::id(), Ordering::Relaxed);
    // SAFETY: the handlers do only what a handler may.
    unsafe {
        libc::atexit(at_exit);
        for signal in FAULTS.into_iter().chain(REQUESTS) {
            if handler_of(signal) == Some(libc::SIG_DFL) {
                libc::signal(signal, own_handler());
            }
        }
    }
    Ok(())
}

fn own_handler() -> libc::sighandler_t {
    at_signal as extern "C" fn(c_int) as libc::sighandler_t
}

fn handler_of(signal: c_int) -> Option<libc::sighandler_t> {
    // SAFETY: zeros are a valid action, and a handler may make the call, which changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (libc::sigaction(signal, std::ptr::null(), &mut action) == 0).then_some(action.sa_sigaction)
    }
}

fn ask(reason: SaveFor, patience: Duration) {
    if OWNER.load(Ordering::Relaxed) == std::process::id() {
        _ = REQUEST.compare_exchange(
            SaveFor::Safety as u8,
            reason as u8,
            Ordering::AcqRel,
            Ordering::Relaxed,
        );
        let since = Instant::now();
        while REQUEST.load(Ordering::Acquire) != DONE && since.elapsed() < patience {
            std::thread::sleep(POLL / 10);
        }
    }
}

extern "C" fn at_exit() {
    ask(SaveFor::Exit, PATIENCE_AT_EXIT);
}

extern "C" fn at_signal(signal: c_int) {
    // The program's own handler has called this one, where it would have found none to call.
    if REQUESTS.contains(&signal) && handler_of(signal) != Some(own_handler()) {
        return;
    }
    ask(SaveFor::Signal, PATIENCE_AT_A_SIGNAL);
    // SAFETY: a handler may make both calls. The signal arrives again when this one returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
