//! Contexts, and making one current for a while.
//!
//! This crate creates no context of its own and destroys none. It leaves each thread's current
//! context as it found it, since other libraries take their current device from there.

use std::marker::PhantomData;

use crate::Result;
use crate::driver::{Handle, call};

/// A borrowed CUDA context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    pub(crate) handle: Handle,
}

/// Keeps a context current on this thread, and restores the previous one when dropped.
#[derive(Debug)]
#[must_use = "the context is current only while the guard lives"]
pub struct ContextGuard {
    pushed: bool,
    tied_to_thread: PhantomData<*const ()>,
}

impl Context {
    /// This thread's current context.
    #[inline]
    pub fn current() -> Result<Option<Self>> {
        let mut handle = 0;
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(cuCtxGetCurrent(&mut handle)) }?;
        Ok((handle != 0).then_some(Self { handle }))
    }

    /// Makes this context current. If it is already, that costs one query.
    #[inline]
    pub fn enter(self) -> Result<ContextGuard> {
        let pushed = Self::current()? != Some(self);
        if pushed {
            // SAFETY: the handle came from the driver.
            unsafe { call!(cuCtxPushCurrent_v2(self.handle)) }?;
        }
        Ok(ContextGuard {
            pushed,
            tied_to_thread: PhantomData,
        })
    }

    /// Waits for the work on every stream of this context.
    pub fn synchronize(self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the call takes no arguments.
        unsafe { call!(cuCtxSynchronize()) }
    }

    /// Tells a profiler that was started with `--profile-from-start off` to record, or to stop.
    pub fn set_profiling(self, on: bool) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: neither call takes arguments.
        unsafe {
            if on {
                call!(cuProfilerStart())
            } else {
                call!(cuProfilerStop())
            }
        }
    }
}

impl Drop for ContextGuard {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            let mut popped = 0;
            // SAFETY: the pointer is to a live handle, and this is the thread that pushed.
            let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut popped)) };
        }
    }
}
