//! The work of single calls, for the timer.
//!
//! Sections of a trace are delimited by *marks*: calls of a driver function that nobody else has a
//! use for, which CUPTI records like any other. `sections` says what is made of them.

use std::env;
use std::time::Instant;

use super::attachment::{Attachment, ignore};
use super::library::Cupti;
use super::operation::Operation;
use super::sections::{self, History, Mark, Role};
use super::{buffers, records};
use crate::driver::driver;
use crate::eviction::launch_nothing;
use crate::{Context, Error, Result};

/// Several, so that one is free of the costs of a first call and of interruptions.
const CALIBRATION_MARKS: usize = 4;

/// A recording of the work that all threads give to all GPUs. One can exist at a time.
pub struct Trace {
    cupti: &'static Cupti,
    context: Context,
    /// Taken at the end, to be dropped while the context is current.
    attachment: Option<Attachment>,
    started: Instant,
    marks: Vec<Mark>,
    history: Option<History>,
}

impl Trace {
    /// Attaches CUPTI, unless it has a client already. `context` is any that is in use.
    pub fn start(context: Context) -> Result<Self> {
        Self::start_if(context, false)
    }

    /// Like `start`, for a caller who knows that the present subscriber, if any, is not
    /// recording. CUPTI is then left attached for it, and it has to register its buffers again
    /// before it next records, as torch.profiler does.
    pub fn start_beside_idle_subscriber(context: Context) -> Result<Self> {
        // NVIDIA's tools get into a process through this variable, and they are never idle.
        Self::start_if(context, env::var_os("CUDA_INJECTION64_PATH").is_none())
    }

    /// Starts a section: work that any thread launches from now on belongs to it.
    pub fn open_section(&mut self) -> Result<()> {
        self.mark(Role::Open)
    }

    /// Ends the section.
    pub fn close_section(&mut self) -> Result<()> {
        self.mark(Role::Close)
    }

    /// The work of each section closed since the last call. That work must have finished.
    pub fn take_sections(&mut self) -> Result<Vec<Vec<Operation>>> {
        (0..CALIBRATION_MARKS).try_for_each(|_| self.mark(Role::Calibration))?;
        self.cupti.flush()?;
        let (marks, records) = (std::mem::take(&mut self.marks), buffers::take_records());
        if self.cupti.take_dropped_count() > 0 {
            return Err(Error::TraceIncomplete {
                what: "records were dropped",
            });
        }
        sections::split(&marks, records, &mut self.history)
    }

    fn start_if(context: Context, may_borrow: bool) -> Result<Self> {
        let _current = context.enter()?;
        let mut attachment = Attachment::new(ignore, may_borrow)?;
        attachment.record(&[&records::CALLS[..], &records::WORK].concat())?;
        let mut trace = Self {
            cupti: attachment.cupti,
            context,
            attachment: Some(attachment),
            started: Instant::now(),
            marks: Vec::new(),
            history: None,
        };
        // This fixes the origin of time.
        trace.take_sections()?;
        trace.prove().map(|()| trace)
    }

    /// Under WSL2, or on a GPU that is newer than CUPTI, calls are recorded and their work is not.
    /// Every call would then seem to have none.
    fn prove(&mut self) -> Result<()> {
        self.open_section()?;
        launch_nothing()?;
        self.context.synchronize()?;
        self.close_section()?;
        let sections = self.take_sections()?;
        if sections.iter().all(Vec::is_empty) {
            return Err(Error::NoGpuRecords);
        }
        Ok(())
    }

    fn mark(&mut self, role: Role) -> Result<()> {
        let (driver, _current) = (driver()?, self.context.enter()?);
        let mut unused = 0;
        let before = self.started.elapsed().into();
        // SAFETY: the pointer is to a live integer. Only the record of the call matters.
        unsafe { (driver.cuCtxGetSharedMemConfig)(&mut unused) };
        let after = self.started.elapsed().into();
        self.marks.push(Mark {
            role,
            before,
            after,
        });
        Ok(())
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let _current = self.context.enter();
        self.attachment = None;
    }
}
