//! A compilation into the disk cache that may outlast the call that started it.
//!
//! The calling thread keeps it, and waits for it when it ends. On the main thread that comes before the
//! process's exit handlers, which take NVRTC apart.

use std::cell::Cell;
use std::thread::JoinHandle;

use kernroof_toolchain::compile_cuda;

thread_local! {
    static KEPT: Cell<Option<Compilation>> = const { Cell::new(None) };
}

/// Dropping it waits for its end.
pub(super) struct Compilation {
    thread: Option<JoinHandle<()>>,
    /// A forked copy of this process has no such thread to wait for.
    process: u32,
}

impl Compilation {
    /// It keeps no error, and does nothing without a thread: whoever needs the code compiles it again.
    pub fn start(source: String, compute_capability: (u32, u32)) -> Self {
        let compile = move || drop(compile_cuda(&source, compute_capability));
        Self {
            thread: std::thread::Builder::new().spawn(compile).ok(),
            process: std::process::id(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Leaves it running.
    pub fn keep(self) {
        _ = KEPT.try_with(|kept| kept.set(Some(self)));
    }

    /// The one that this thread has left running last.
    pub fn kept() -> Option<Self> {
        KEPT.try_with(Cell::take).ok().flatten()
    }
}

impl Drop for Compilation {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) if self.process == std::process::id() => drop(thread.join()),
            thread => std::mem::forget(thread),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_thread_ends_only_after_the_compilation_that_it_has_kept() {
        let (tell, told) = mpsc::channel();
        let compile = move || {
            std::thread::sleep(Duration::from_millis(50));
            tell.send(()).unwrap();
        };
        let compilation = Compilation {
            thread: Some(std::thread::spawn(compile)),
            process: std::process::id(),
        };
        std::thread::spawn(|| compilation.keep()).join().unwrap();
        assert_eq!(told.try_recv(), Ok(()));
    }
}
