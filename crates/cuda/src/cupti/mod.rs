//! The GPU's own record of what it ran and when, through CUPTI's activity interface.
//!
//! CUPTI serves one client at a time, and slows every launch while it is attached. So a [`Trace`]
//! subscribes, which fails if there is another client, and detaches CUPTI when it is dropped.
//!
//! Sections of a trace are delimited by *marks*: calls of a driver function that nobody else has a
//! use for, which CUPTI records like any other. `sections` says what is made of them.

mod buffers;
mod records;
mod sections;

use std::env;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use self::sections::{Anchor, Mark, Role};
use crate::driver::{Handle, driver, is_forked};
use crate::library::{Library, LibraryInfo, Version, file_of, functions, text_at};
use crate::search::{MAJORS, find};
use crate::{Context, Error, Result};

const MULTIPLE_SUBSCRIBERS: c_int = 39;
const FLUSH_FORCED: u32 = 1;
/// Before this release, attaching again after a detach crashes programs that use CUDA graphs.
const FIRST_SAFE_TO_DETACH: Version = Version {
    major: 12,
    minor: 6,
};
/// Several, so that one is free of the costs of a first call and of interruptions.
const CALIBRATION_MARKS: usize = 4;

type Callback = extern "C" fn(*mut c_void, c_int, u32, *const c_void);

functions!(Functions {
    fn cuptiGetVersion(*mut u32);
    fn cuptiGetResultString(c_int, *mut *const c_char);
    fn cuptiSubscribe(*mut Handle, Callback, *mut c_void);
    fn cuptiUnsubscribe(Handle);
    fn cuptiFinalize();
    fn cuptiActivityRegisterCallbacks(buffers::Requested, buffers::Completed);
    fn cuptiActivityEnable(u32);
    fn cuptiActivityDisable(u32);
    fn cuptiActivityFlushAll(u32);
    fn cuptiActivityGetNextRecord(*mut u8, usize, *mut *const u8);
    fn cuptiActivityGetNumDroppedRecords(Handle, u32, *mut usize);
});

struct Cupti {
    functions: Functions,
    info: LibraryInfo,
}

static LOADED: OnceLock<Cupti> = OnceLock::new();
static TRACING: AtomicBool = AtomicBool::new(false);

/// CUPTI's file and version. Loads it, but does not attach it.
pub fn cupti_library() -> Result<LibraryInfo> {
    Ok(Cupti::get()?.info.clone())
}

impl Cupti {
    fn get() -> Result<&'static Self> {
        if let Some(cupti) = LOADED.get() {
            return Ok(cupti);
        }
        let cupti = find("CUPTI", "libcupti", &MAJORS, Self::bind)?;
        Ok(LOADED.get_or_init(|| cupti))
    }

    fn bind(library: &Library, major: u32) -> Result<Self> {
        let functions = Functions::bind(library)?;
        let mut number = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { (functions.cuptiGetVersion)(&mut number) };
        // CUDA 12 counts revisions of the interface; CUDA 13 spells out the release.
        let minor = match number {
            ..=19 => 0,
            20..=27 => number - 18,
            28..10_000 => 9,
            _ => number / 100 % 100,
        };
        let info = LibraryInfo {
            path: file_of(functions.cuptiGetVersion as *const c_void),
            version: Version { major, minor },
        };
        Ok(Self { functions, info })
    }

    fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            MULTIPLE_SUBSCRIBERS => Err(Error::CuptiTaken),
            code => {
                let mut name = ptr::null();
                // SAFETY: the function stores null or a static C string.
                let name = unsafe {
                    (self.functions.cuptiGetResultString)(code, &mut name);
                    text_at(name)
                };
                Err(Error::Cupti { call, name })
            }
        }
    }
}

/// What an [`Operation`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationKind {
    /// A kernel, also one in a graph.
    Kernel,
    /// A copy to, from or within a device.
    Copy,
    /// A memset.
    Fill,
}

/// Something that a GPU ran.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    /// Kernel, copy or fill.
    pub kind: OperationKind,
    /// A kernel's symbol, or a description such as `copy host to device`.
    pub name: String,
    /// The number of the GPU that ran it.
    pub device: u32,
    /// When it started, counted from the start of the trace.
    pub start: Seconds,
    /// When it ended.
    pub end: Seconds,
    /// A kernel's blocks; zeros for the other kinds.
    pub grid: [u32; 3],
    /// What a copy or fill wrote; zero for a kernel.
    pub bytes: u64,
}

/// A recording of the work that all threads give to all GPUs. One can exist at a time.
pub struct Trace {
    cupti: &'static Cupti,
    context: Context,
    /// `None` while CUPTI is borrowed from an idle subscriber.
    subscriber: Option<Handle>,
    /// The kinds of record that this trace turned on.
    enabled: Vec<u32>,
    /// Whether this trace has been let in, and so has anything to undo.
    attached: bool,
    started: Instant,
    marks: Vec<Mark>,
    origin: Option<Anchor>,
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
        // SAFETY: the call takes no pointers.
        let status = unsafe { (self.cupti.functions.cuptiActivityFlushAll)(FLUSH_FORCED) };
        self.cupti.check("cuptiActivityFlushAll", status)?;
        let (marks, records) = (std::mem::take(&mut self.marks), buffers::take_records());
        if self.take_dropped_count() > 0 {
            return Err(Error::TraceIncomplete {
                what: "records were dropped",
            });
        }
        sections::split(&marks, records, &mut self.origin)
    }

    fn start_if(context: Context, may_borrow: bool) -> Result<Self> {
        driver()?;
        let cupti = Cupti::get()?;
        if TRACING.swap(true, Ordering::Acquire) {
            return Err(Error::CuptiTaken);
        }
        // From here on, dropping the trace undoes whichever steps were taken.
        let mut trace = Self {
            cupti,
            context,
            subscriber: None,
            enabled: Vec::new(),
            attached: false,
            started: Instant::now(),
            marks: Vec::new(),
            origin: None,
        };
        let _current = context.enter()?;
        match trace.subscribe() {
            // Whatever CUPTI still holds for the subscriber goes to it, not to this trace.
            Err(Error::CuptiTaken) if may_borrow => trace.flush_quietly(),
            outcome => outcome?,
        }
        trace.attached = true;
        trace.enable()?;
        trace.take_dropped_count();
        // This fixes the origin of time, and shows at once whether records arrive.
        trace.take_sections()?;
        Ok(trace)
    }

    fn subscribe(&mut self) -> Result<()> {
        extern "C" fn ignore(_: *mut c_void, _: c_int, _: u32, _: *const c_void) {}

        let mut handle = 0;
        // SAFETY: the pointer is to a live handle, and the callback does nothing.
        let status =
            unsafe { (self.cupti.functions.cuptiSubscribe)(&mut handle, ignore, ptr::null_mut()) };
        self.cupti.check("cuptiSubscribe", status)?;
        self.subscriber = Some(handle);
        Ok(())
    }

    fn enable(&mut self) -> Result<()> {
        let functions = &self.cupti.functions;
        // SAFETY: both callbacks are static, and may be called from any thread at any time.
        let status = unsafe {
            (functions.cuptiActivityRegisterCallbacks)(buffers::requested, buffers::completed)
        };
        self.cupti.check("cuptiActivityRegisterCallbacks", status)?;
        for kind in records::KINDS {
            // SAFETY: the call takes no pointers.
            let status = unsafe { (functions.cuptiActivityEnable)(kind) };
            self.cupti.check("cuptiActivityEnable", status)?;
            self.enabled.push(kind);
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

    fn take_dropped_count(&self) -> usize {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer; no context means the global queue.
        unsafe { (self.cupti.functions.cuptiActivityGetNumDroppedRecords)(0, 0, &mut count) };
        count
    }

    fn flush_quietly(&self) {
        // SAFETY: the call takes no pointers. With no buffers registered it only reports an error.
        unsafe { (self.cupti.functions.cuptiActivityFlushAll)(FLUSH_FORCED) };
    }

    /// Takes every step even if one fails: there is no better way left to let go of CUPTI.
    fn detach(&mut self) {
        let functions = &self.cupti.functions;
        for context in Context::in_use().unwrap_or_default() {
            let _ = context.synchronize();
        }
        let _current = self.context.enter();
        for &kind in &self.enabled {
            // SAFETY: the call takes no pointers.
            unsafe { (functions.cuptiActivityDisable)(kind) };
        }
        self.flush_quietly();
        buffers::take_records();
        let Some(subscriber) = self.subscriber else {
            return;
        };
        // SAFETY: the subscription is this trace's own. The devices are idle and the buffers
        // flushed, which is what cuptiFinalize asks for.
        unsafe {
            (functions.cuptiUnsubscribe)(subscriber);
            if self.cupti.info.version >= FIRST_SAFE_TO_DETACH {
                (functions.cuptiFinalize)();
            }
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if self.attached && !is_forked() {
            self.detach();
        }
        TRACING.store(false, Ordering::Release);
    }
}
