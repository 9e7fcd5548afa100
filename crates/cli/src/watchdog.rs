//! Ctrl-C while the user's own loops run.
//!
//! The command asks about Ctrl-C between calls, but one call of C loops can take a minute. So the
//! handler that is there already hears of the signal first, and if the command has not stopped soon
//! after, the process ends. Results have to be saved before each long call.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{mem, ptr, thread};

use super::Status;

/// The command has between one and two of these to stop in its own way.
const GRACE: Duration = Duration::from_secs(1);

static IS_SIGNALLED: AtomicBool = AtomicBool::new(false);
/// The handler that is replaced, or 0 if there is no watchdog.
static EARLIER: AtomicUsize = AtomicUsize::new(0);

/// It watches until it is dropped.
pub(super) struct Watchdog {
    earlier: libc::sigaction,
    _hangs_up: Sender<()>,
}

extern "C" fn on_signal(number: libc::c_int) {
    IS_SIGNALLED.store(true, Ordering::SeqCst);
    // SAFETY: `start` stores only a handler with this signature, and 0 is `None`.
    let earlier: Option<extern "C" fn(libc::c_int)> =
        unsafe { mem::transmute(EARLIER.load(Ordering::SeqCst)) };
    earlier.inspect(|handler| handler(number));
}

impl Watchdog {
    /// `None` where Ctrl-C ends the process anyway, is ignored, or has a watchdog.
    pub fn start() -> Option<Self> {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
        let earlier = unsafe {
            let mut earlier: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGINT, ptr::null(), &mut earlier);
            earlier
        };
        let handler = earlier.sa_sigaction;
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&handler)
            || earlier.sa_flags & libc::SA_SIGINFO != 0
            || (EARLIER.compare_exchange(0, handler, Ordering::SeqCst, Ordering::SeqCst)).is_err()
        {
            return None;
        }
        IS_SIGNALLED.store(false, Ordering::SeqCst);
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let mut is_overdue = false;
            while receiver.recv_timeout(GRACE) == Err(RecvTimeoutError::Timeout) {
                if is_overdue {
                    _ = writeln!(std::io::stderr(), "error: interrupted");
                    // SAFETY: it ends the process, and runs no handlers that the loops could upset.
                    unsafe { libc::_exit(Status::Interrupted as libc::c_int) }
                }
                is_overdue = IS_SIGNALLED.load(Ordering::SeqCst);
            }
        });
        let mut own = earlier;
        own.sa_sigaction = on_signal as extern "C" fn(libc::c_int) as usize;
        // SAFETY: `on_signal` uses only atomics and another signal handler.
        unsafe { libc::sigaction(libc::SIGINT, &own, ptr::null_mut()) };
        Some(Self {
            earlier,
            _hangs_up: sender,
        })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // SAFETY: it puts back what `start` found.
        unsafe { libc::sigaction(libc::SIGINT, &self.earlier, ptr::null_mut()) };
        EARLIER.store(0, Ordering::SeqCst);
    }
}
