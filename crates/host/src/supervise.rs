//! Waiting for a process that stands in for this one.
//!
//! Signals that somebody sends to this process go on to it. Those of the terminal reach it by themselves.
//! Either way this process stays, to report on it.
//!
//! A signal to a whole group or job must not arrive twice, but looks like any other. So the process has a
//! [`Witness`] beside it, which gets those too.

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl::{set_name, set_pdeathsig};
use nix::sys::signal::Signal::{
    SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
};
use nix::sys::signal::{
    SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, kill, sigaction,
};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};

const PASSED_ON: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// A sender that goes through the processes of a job has reached them all in this time.
const SAME_SENDING: Duration = Duration::from_millis(100);

static STAND_IN: AtomicI32 = AtomicI32::new(0);
/// The socket to the witness, or -1.
static WITNESS: AtomicI32 = AtomicI32::new(-1);

extern "C" fn pass_on(signal: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    let (stand_in, errno) = (STAND_IN.load(Ordering::Relaxed), Errno::last_raw());
    // SAFETY: the kernel passes the details, and these are plain system calls.
    unsafe {
        let was_for_all = Witness::has_got(signal).unwrap_or((*details).si_code == libc::SI_KERNEL);
        if !was_for_all || libc::getpgid(stand_in) != libc::getpgrp() {
            libc::kill(stand_in, signal);
        }
    }
    Errno::set_raw(errno);
}

/// An idle fork of this process, which says whether it has got a signal too.
struct Witness {
    id: Pid,
    _socket: UnixStream,
}

/// A signal that is sent by name, as by `pkill`, has to reach the witness only if it reaches the stand-in.
#[derive(PartialEq)]
enum Naming {
    LikeThisProcess,
    Apart,
}

impl Witness {
    fn start(naming: Naming) -> io::Result<Self> {
        let command_line = own_command_line().unwrap_or_default();
        let (ours, theirs) = UnixStream::pair()?;
        let mask = SigSet::from_iter(PASSED_ON).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: the fork only makes system calls, and never returns from here.
        let id = match unsafe { fork() } {
            Ok(ForkResult::Parent { child }) => Ok(child),
            Ok(ForkResult::Child) => {
                drop(ours);
                if naming == Naming::Apart {
                    _ = set_name(c"witness");
                    // SAFETY: these bytes are this process's own, and it never reads them again.
                    command_line.for_each(|at| unsafe { (at as *mut u8).write(0) });
                }
                Self::answer(theirs);
                exit_at_once(0)
            }
            Err(error) => Err(error),
        };
        mask.thread_set_mask()?;
        let id = id?;
        WITNESS.store(ours.as_raw_fd(), Ordering::Relaxed);
        Ok(Self { id, _socket: ours })
    }

    fn answer(mut socket: UnixStream) {
        let patience = libc::timespec {
            tv_sec: 0,
            tv_nsec: SAME_SENDING.subsec_nanos().into(),
        };
        let (mut question, mut latest) = ([0], None::<(Signal, Instant)>);
        while socket.read_exact(&mut question).is_ok()
            && let Ok(signal) = Signal::try_from(c_int::from(question[0]))
        {
            // `timeout` sends one to its child, and another to the group.
            let is_echo =
                latest.is_some_and(|(last, at)| last == signal && at.elapsed() < SAME_SENDING);
            let wanted = SigSet::from(signal);
            // SAFETY: the set and the time are alive, and no details are asked for.
            let has_got =
                unsafe { libc::sigtimedwait(wanted.as_ref(), std::ptr::null_mut(), &patience) } > 0;
            if has_got {
                latest = Some((signal, Instant::now()));
            }
            _ = socket.write_all(&[u8::from(has_got || is_echo)]);
        }
    }

    /// `None` if there is no witness. A signal handler may call it.
    fn has_got(signal: c_int) -> Option<bool> {
        let (socket, mut byte) = (WITNESS.load(Ordering::Relaxed), signal as u8);
        let buffer = (&raw mut byte).cast();
        // SAFETY: the buffer holds one byte.
        let has_answered = unsafe {
            libc::send(socket, buffer, 1, libc::MSG_NOSIGNAL) == 1
                && libc::recv(socket, buffer, 1, 0) == 1
        };
        has_answered.then_some(byte != 0)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        WITNESS.store(-1, Ordering::Relaxed);
        _ = kill(self.id, SIGKILL);
        _ = waitpid(self.id, None);
    }
}

/// The addresses of what `ps` shows.
fn own_command_line() -> Option<Range<usize>> {
    /// `arg_start` and `arg_end`, among the fields after the name.
    const PLACE: usize = 45;
    let status = std::fs::read_to_string("/proc/self/stat").ok()?;
    let mut fields = status.rsplit_once(')')?.1.split_whitespace().skip(PLACE);
    Some(fields.next()?.parse().ok()?..fields.next()?.parse().ok()?)
}

/// Whether this process can be forked with nothing lost, and its copy be waited for.
pub fn can_supervise_a_fork() -> bool {
    let threads = std::fs::read_dir("/proc/self/task").map(Iterator::count);
    threads.is_ok_and(|threads| threads == 1) && crate::child::children_are_left_to_their_owner()
}

/// Has this process killed if its parent is.
pub fn end_with_parent() {
    _ = set_pdeathsig(SIGKILL);
}

/// Ends this process at once, with none of its exit handlers.
pub fn exit_at_once(status: i32) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Runs `command` to its end, with this process's input and output.
pub fn run_supervised(command: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: no handler is installed, and the hook only makes a system call.
    unsafe {
        sigaction(
            SIGCHLD,
            &SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty()),
        )?;
        command.pre_exec(|| Ok(set_pdeathsig(SIGKILL)?));
    }
    let _witness = Witness::start(Naming::Apart);
    wait_for(command.spawn()?.id())
}

/// Waits for the end of a fork of this process.
pub fn supervise(child: u32) -> io::Result<ExitStatus> {
    let _witness = Witness::start(Naming::LikeThisProcess);
    wait_for(child)
}

fn wait_for(child: u32) -> io::Result<ExitStatus> {
    STAND_IN.store(child as i32, Ordering::Relaxed);
    let relay = SigAction::new(
        SigHandler::SigAction(pass_on),
        SaFlags::SA_RESTART,
        SigSet::from_iter(PASSED_ON),
    );
    // SAFETY: the handler does only what a handler may.
    let earlier = PASSED_ON.map(|signal| (signal, unsafe { sigaction(signal, &relay) }));
    let mut status = 0;
    let ending = loop {
        // SAFETY: the pointer is to a live integer.
        if unsafe { libc::waitpid(child as i32, &mut status, 0) } >= 0 {
            break Ok(ExitStatus::from_raw(status));
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            break Err(error);
        }
    };
    for (signal, action) in earlier {
        // SAFETY: it was the action before.
        _ = action.map(|action| unsafe { sigaction(signal, &action) });
    }
    ending
}
