//! Running code that may crash or never end, in a copy of this process.
//!
//! The copy writes to a pipe, and changes nothing else of this process. It is killed when it is
//! dropped or this process ends, however that happens. It ignores Ctrl-C, which is this process's to
//! judge. A thread of its own starts it and waits for it: the copy has only that thread, and so none
//! of the caller's thread-local state, such as an OpenMP team whose threads it would wait for in vain.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread::{self, ScopedJoinHandle};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

/// As much as a generous `ulimit -s` gives a program. Only what is touched takes room.
const STACK_BYTES: usize = 64 << 20;
/// How often the reader wakes to ask about Ctrl-C.
const PATIENCE_MS: u16 = 100;

/// How the copy ended before its output did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Crash {
    #[error("arithmetic exception")]
    Arithmetic,
    #[error("illegal instruction")]
    Instruction,
    #[error("bad access to memory")]
    Memory,
    #[error("killed")]
    Killed,
    #[error("aborted")]
    Other,
}

/// The output of the copy. Reading fails with an error that holds a [`Crash`] if there is no more, and
/// with [`io::ErrorKind::ConnectionAborted`] upon Ctrl-C.
pub struct Fork<'a> {
    id: Pid,
    pipe: PipeReader,
    /// It gives the signal that ended the copy.
    keeper: Option<ScopedJoinHandle<'a, Option<Signal>>>,
    interrupted: &'a mut dyn FnMut() -> bool,
}

impl Fork<'_> {
    /// Runs `work` in the copy and `read` here. The copy is gone when this returns.
    ///
    /// `work` may allocate and start threads, but takes no lock that another thread may hold now.
    pub fn run<T>(
        work: impl FnOnce(&mut PipeWriter) -> io::Result<()> + Send,
        interrupted: &mut dyn FnMut() -> bool,
        read: impl FnOnce(&mut Fork) -> io::Result<T>,
    ) -> io::Result<T> {
        let (pipe, output) = io::pipe()?;
        let (tell, told) = mpsc::channel();
        let keep = move || {
            let started = start(work, output);
            let id = started.as_ref().ok().copied();
            _ = tell.send(started);
            wait_for(id?)
        };
        thread::scope(|scope| {
            let keeper = thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, keep)?;
            let id = told.recv().map_err(io::Error::other)??;
            read(&mut Fork {
                id,
                pipe,
                keeper: Some(keeper),
                interrupted,
            })
        })
    }

    fn has_ended(&self) -> bool {
        self.keeper
            .as_ref()
            .is_none_or(ScopedJoinHandle::is_finished)
    }

    fn is_readable(&self, milliseconds: u16) -> bool {
        let wanted = PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN);
        poll(&mut [wanted], milliseconds) == Ok(1)
    }

    fn ending(&mut self) -> io::Error {
        let signal = self.keeper.take().and_then(|keeper| keeper.join().ok()?);
        io::Error::other(match signal {
            Some(Signal::SIGFPE) => Crash::Arithmetic,
            Some(Signal::SIGILL) => Crash::Instruction,
            Some(Signal::SIGSEGV | Signal::SIGBUS) => Crash::Memory,
            Some(Signal::SIGKILL | Signal::SIGTERM) => Crash::Killed,
            _ => Crash::Other,
        })
    }
}

impl Read for Fork<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            if (self.interrupted)() {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            // The pipe may not close with the copy, since other threads' copies inherit it.
            let had_ended = self.has_ended();
            if self.is_readable(if had_ended { 0 } else { PATIENCE_MS }) {
                return match self.pipe.read(bytes)? {
                    0 if !bytes.is_empty() => Err(self.ending()),
                    count => Ok(count),
                };
            }
            if had_ended {
                return Err(self.ending());
            }
        }
    }
}

impl Drop for Fork<'_> {
    fn drop(&mut self) {
        if !self.has_ended() {
            _ = kill(self.id, Signal::SIGKILL);
        }
    }
}

fn start(
    work: impl FnOnce(&mut PipeWriter) -> io::Result<()>,
    mut output: PipeWriter,
) -> io::Result<Pid> {
    let parent = std::process::id();
    // SAFETY: the C library keeps its allocator usable in the copy, which never returns from here.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(child);
    }
    set_signals();
    // The parent may have died before it could take the copy along.
    if std::os::unix::process::parent_id() == parent {
        _ = catch_unwind(AssertUnwindSafe(|| work(&mut output)));
    }
    // SAFETY: it runs none of the exit handlers, which are the parent's.
    unsafe { libc::_exit(0) }
}

/// The parent's handlers, such as an interpreter's, have no business in the copy.
fn set_signals() {
    use Signal::*;
    _ = set_pdeathsig(SIGKILL);
    _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: no handler is installed.
    unsafe {
        _ = signal(SIGINT, SigHandler::SigIgn);
        for fatal in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTERM] {
            _ = signal(fatal, SigHandler::SigDfl);
        }
    }
}

/// The signal that ended it. Where SIGCHLD is ignored, the wait is the same but tells nothing.
fn wait_for(id: Pid) -> Option<Signal> {
    loop {
        match waitpid(id, None) {
            Err(Errno::EINTR) => {}
            Ok(WaitStatus::Signaled(_, signal, _)) => return Some(signal),
            _ => return None,
        }
    }
}

/// Has every later copy of this process start with `handler`, whoever forks it.
///
/// # Safety
/// It does only what a signal handler may.
pub unsafe fn after_each_fork(handler: unsafe extern "C" fn()) {
    // SAFETY: the caller's promise.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Has the thread that forks call `before`, and then `after` in both processes. That is how a lock is
/// kept from being copied while another thread holds it.
pub fn around_each_fork(before: extern "C" fn(), after: extern "C" fn()) {
    // SAFETY: safe functions can be called at any time.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::Write;
    use std::path::Path;

    use super::*;

    fn read_number(fork: &mut Fork) -> io::Result<u32> {
        let mut bytes = [0; 4];
        fork.read_exact(&mut bytes)
            .map(|()| u32::from_ne_bytes(bytes))
    }

    #[test]
    fn a_crash_is_named_and_changes_nothing_here() {
        let mut number = 1;
        let crash = |_: &mut PipeWriter| {
            number = 2;
            std::process::abort()
        };
        let error = Fork::run(crash, &mut || false, read_number).unwrap_err();
        assert_eq!((error.to_string().as_str(), number), ("aborted", 1));
    }

    #[test]
    fn an_interrupt_ends_a_copy_that_would_never_end() {
        let endless = |output: &mut PipeWriter| {
            output.write_all(&std::process::id().to_ne_bytes())?;
            loop {
                thread::park();
            }
        };
        let id = Cell::new(0);
        let read = |fork: &mut Fork| {
            id.set(read_number(fork)?);
            assert!(Path::new(&format!("/proc/{}", id.get())).exists());
            read_number(fork)
        };
        let error = Fork::run(endless, &mut || id.get() != 0, read).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionAborted);
        assert!(!Path::new(&format!("/proc/{}", id.get())).exists());
    }
}
