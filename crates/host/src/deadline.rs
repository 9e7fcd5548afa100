//! Waiting for a fork that may never end, and leaving nothing of it behind.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{Pid, setpgid};

const PATIENCE: Duration = Duration::from_millis(10);
/// To remove the lock files of a build that was under way.
const GRACE: Duration = Duration::from_secs(1);

/// Puts this process into a group of its own, so that whatever it starts can be ended with it. It also ends with
/// its parent.
pub fn lead_a_group() {
    _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
    crate::supervise::end_with_parent();
}

/// Waits for a child that [leads a group](lead_a_group), and then kills that group.
///
/// The result is `None` if the child had to be stopped, after `limit` or because `interrupted` said so.
pub fn wait_at_most(
    child: u32,
    limit: Duration,
    interrupted: &mut dyn FnMut() -> bool,
) -> io::Result<Option<ExitStatus>> {
    let child = Pid::from_raw(child as i32);
    let has_ended = ends_within(child, limit, interrupted)?;
    if !has_ended {
        _ = killpg(child, Signal::SIGINT);
        ends_within(child, GRACE, &mut || false)?;
    }
    // It has not been reaped, so its number is still its own.
    _ = killpg(child, Signal::SIGKILL);
    _ = kill(child, Signal::SIGKILL);
    let status = loop {
        match waitpid(child, None) {
            Ok(WaitStatus::Exited(_, code)) => break code << 8,
            Ok(WaitStatus::Signaled(_, signal, _)) => break signal as i32,
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    };
    Ok(has_ended.then(|| ExitStatus::from_raw(status)))
}

fn ends_within(
    child: Pid,
    limit: Duration,
    interrupted: &mut dyn FnMut() -> bool,
) -> io::Result<bool> {
    let start = Instant::now();
    let look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    while waitid(Id::Pid(child), look)? == WaitStatus::StillAlive {
        if start.elapsed() >= limit || interrupted() {
            return Ok(false);
        }
        sleep(PATIENCE);
    }
    Ok(true)
}
