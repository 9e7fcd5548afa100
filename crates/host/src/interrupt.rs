//! Ctrl-C, for a process that has no interpreter to take note of it.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::libc;

static WAS_PRESSED: AtomicBool = AtomicBool::new(false);

extern "C" fn take_note(_: libc::c_int) {
    WAS_PRESSED.store(true, Ordering::Relaxed);
}

/// Whether Ctrl-C was pressed. Until the first question it ends the process, so a job that never
/// asks can still be stopped. Where it is ignored, as in a shell's background job, it stays so.
pub fn is_interrupted() -> bool {
    static LISTEN: Once = Once::new();
    LISTEN.call_once(|| {
        let handler = take_note as extern "C" fn(libc::c_int) as libc::sighandler_t;
        // SAFETY: the handler only stores to an atomic.
        unsafe {
            if libc::signal(libc::SIGINT, handler) == libc::SIG_IGN {
                libc::signal(libc::SIGINT, libc::SIG_IGN);
            }
        }
    });
    WAS_PRESSED.load(Ordering::Relaxed)
}
