//! Streams and events.

use std::ffi::c_uint;

use kernroof_units::Seconds;

use crate::Result;
use crate::driver::{Handle, call};

const STREAM_LEGACY: Handle = 1;
const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;

/// A borrowed stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(Handle);

impl Stream {
    /// The legacy default stream of whichever context is current.
    pub const DEFAULT: Self = Self(0);

    /// Borrows a `CUstream` or `cudaStream_t`.
    ///
    /// # Safety
    /// `handle` is 0, 1 (the legacy default stream), 2 (the per-thread default stream) or a
    /// stream that outlives every use of the result.
    pub const unsafe fn from_raw(handle: usize) -> Self {
        Self(handle)
    }

    /// The `CUstream`.
    pub const fn raw(self) -> usize {
        self.0
    }

    /// Waits for the work on this stream.
    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the stream is alive, as `from_raw` demands.
        unsafe { call!(cuStreamSynchronize(self.0)) }
    }

    /// Makes later work on this stream wait for what `other` holds now, without blocking the
    /// host. `other` must belong to the current context.
    pub fn wait_for(self, other: Stream) -> Result<()> {
        if self == other || self.0.max(other.0) <= STREAM_LEGACY {
            return Ok(());
        }
        let event = Event::with_flags(EVENT_DISABLE_TIMING)?;
        event.record(other)?;
        self.wait_until(&event)
    }

    /// Makes later work on this stream wait for `event`, without blocking the host.
    pub(crate) fn wait_until(self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive, and an event may be destroyed while a wait is pending.
        unsafe { call!(cuStreamWaitEvent(self.0, event.0, 0)) }
    }
}

/// A stream of one's own.
#[derive(Debug)]
pub struct OwnedStream(Handle);

impl OwnedStream {
    /// Creates one in the current context, which does not synchronise with the default stream.
    pub fn new() -> Result<Self> {
        Self::with_flags(STREAM_NON_BLOCKING)
    }

    /// Creates one that takes turns with the default stream, as `cudaStreamCreate` does.
    pub fn blocking() -> Result<Self> {
        Self::with_flags(0)
    }

    fn with_flags(flags: c_uint) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(cuStreamCreate(&mut handle, flags)) }?;
        Ok(Self(handle))
    }

    /// The `CUstream`, for [`Stream::from_raw`].
    pub fn raw(&self) -> usize {
        self.0
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: the handle is owned, and the driver lets pending work finish first.
        let _ = unsafe { call!(cuStreamDestroy_v2(self.0)) };
    }
}

/// A point in a stream at which the device notes the time.
#[derive(Debug)]
pub struct Event(Handle);

impl Event {
    /// Creates one in the current context.
    pub fn new() -> Result<Self> {
        Self::with_flags(0)
    }

    fn with_flags(flags: c_uint) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(cuEventCreate(&mut handle, flags)) }?;
        Ok(Self(handle))
    }

    /// Places the event behind the work that `stream` holds now.
    pub fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { call!(cuEventRecord(self.0, stream.0)) }
    }

    /// Waits until the device has reached the event.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is owned.
        unsafe { call!(cuEventSynchronize(self.0)) }
    }

    /// The device's time from `start` to this event. It must have reached both.
    pub fn since(&self, start: &Event) -> Result<Seconds> {
        let mut milliseconds = 0.0;
        // SAFETY: both handles are owned, and the pointer is to a live float.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, start.0, self.0)) }?;
        Ok(Seconds(1e-3 * f64::from(milliseconds)))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is owned, and the driver defers the release of a pending event.
        let _ = unsafe { call!(cuEventDestroy_v2(self.0)) };
    }
}
