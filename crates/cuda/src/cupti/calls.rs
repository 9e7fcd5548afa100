//! The driver's calls that give a GPU work, as CUPTI's callbacks describe them.
//!
//! Each function has several callback ids, and each release adds more. So they are told by name.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr;

use super::library::Cupti;
use super::operation::{Resources, Shape, Work};
use super::origins::Aside;
use crate::driver::{Handle, driver};
use crate::library::text_at;
use crate::{Context, Result};

/// `CUPTI_CB_DOMAIN_DRIVER_API`.
pub(super) const DRIVER_CALLS: c_int = 1;
/// `CUPTI_CB_DOMAIN_RESOURCE`, and some of its events.
pub(super) const RESOURCES: c_int = 3;
pub(super) const CONTEXT_ENDING: u32 = 2;
pub(super) const MODULE_ENDING: u32 = 7;
pub(super) const MODULE_USED: u32 = 8;
pub(super) const NODE_CREATED: u32 = 13;
pub(super) const NODE_CLONED: u32 = 20;
/// CUDA 13 has about 800.
const MOST_IDS: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    /// Its parameters are the function, and then a [`Shape`].
    Launch,
    /// Its first parameter points to a [`Shape`].
    ConfiguredLaunch,
    Graph,
    Transfer,
    /// It needs a capture to be left alone, and is not work itself.
    BeginCapture,
    EndCapture,
    /// The program asks for the time between two events.
    ElapsedTime,
    /// Its second parameter has the flags.
    NewEvent,
    /// The thread waits for a GPU.
    Wait,
}

impl Call {
    fn named(name: &str) -> Option<Self> {
        Some(match name.split('_').next()? {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Self::Launch,
            "cuLaunchKernelEx" => Self::ConfiguredLaunch,
            "cuEventElapsedTime" => Self::ElapsedTime,
            "cuEventCreate" => Self::NewEvent,
            "cuCtxSynchronize" | "cuStreamSynchronize" | "cuEventSynchronize" => Self::Wait,
            "cuGraphLaunch" => Self::Graph,
            "cuStreamBeginRecaptureToGraph" => Self::BeginCapture,
            name if name.starts_with("cuStreamBeginCapture") => Self::BeginCapture,
            name if name.starts_with("cuStreamEndCapture") => Self::EndCapture,
            name if name.starts_with("cuMemcpy") || name.starts_with("cuMemset") => Self::Transfer,
            _ => return None,
        })
    }
}

/// `CUpti_CallbackData`.
#[repr(C)]
pub(super) struct Description {
    site: c_int,
    function: *const c_char,
    parameters: *const c_void,
    result: *const c_int,
    symbol: *const c_char,
    context: Handle,
    context_id: u32,
    scratch: *mut u64,
    /// The serial number of the call, which its work carries too.
    pub correlation: u32,
}

impl Description {
    pub fn is_entry(&self) -> bool {
        self.site == 0
    }

    pub fn context(&self) -> Option<Context> {
        let handle = self.context;
        (handle != 0).then_some(Context { handle })
    }

    /// # Safety
    /// This is CUPTI's description of the exit from a call.
    pub unsafe fn has_succeeded(&self) -> bool {
        // SAFETY: the caller's promise; every call of the driver returns a status.
        unsafe { self.result.as_ref() }.is_none_or(|&status| status == 0)
    }

    /// The handle of the graph that is launched.
    ///
    /// # Safety
    /// This is CUPTI's description of `call`.
    pub unsafe fn graph(&self, call: Call) -> Option<u64> {
        // SAFETY: the caller's promise. It is the first parameter.
        (call == Call::Graph).then(|| unsafe { self.parameters.cast::<u64>().as_ref().copied() })?
    }

    /// What the call says about those that follow.
    ///
    /// # Safety
    /// This is CUPTI's description of `call`.
    pub unsafe fn aside(&self, call: Call) -> Option<Aside> {
        const DISABLE_TIMING: c_uint = 2;
        // SAFETY: the caller's promise, and it is read only for a new event.
        let flags = || unsafe {
            self.parameters
                .byte_add(size_of::<Handle>())
                .cast::<c_uint>()
                .read()
        };
        match call {
            Call::NewEvent if flags() & DISABLE_TIMING == 0 => Some(Aside::NewTimer),
            Call::Wait => Some(Aside::Wait),
            Call::BeginCapture => Some(Aside::Capture),
            _ => None,
        }
    }

    /// What the driver says of the kernel, whose context is current. That can take milliseconds.
    ///
    /// # Safety
    /// This is CUPTI's description of `call`, which is a launch.
    pub unsafe fn resources(&self, call: Call) -> Option<Resources> {
        const SHARED_BYTES: c_int = 1;
        const REGISTERS: c_int = 4;
        let (driver, place) = (driver().ok()?, usize::from(call == Call::ConfiguredLaunch));
        // SAFETY: the caller's promise. The handle is a function's or a kernel's, and the driver refuses
        // one that is given for the other.
        let attribute = |name| unsafe {
            let handle = self.parameters.cast::<Handle>().add(place).read();
            let (mut value, mut device) = (0, 0);
            let is_known = (driver.cuFuncGetAttribute)(&mut value, name, handle) == 0
                || (driver.cuCtxGetDevice)(&mut device) == 0
                    && (driver.cuKernelGetAttribute)(&mut value, name, handle, device) == 0;
            is_known.then_some(value)
        };
        Some(Resources {
            registers: attribute(REGISTERS)?.try_into().ok()?,
            static_shared_bytes: attribute(SHARED_BYTES)?.try_into().ok()?,
        })
    }

    /// What tells the kernel and its shape, or the graph, from others. `None` if it launches nothing.
    ///
    /// # Safety
    /// This is CUPTI's description of `call`.
    pub unsafe fn fingerprint(&self, call: Call, work: Option<&Work>) -> Option<u64> {
        let place = match call {
            Call::Launch | Call::Graph => 0,
            Call::ConfiguredLaunch => 1,
            _ => return None,
        };
        // SAFETY: the caller's promise. That parameter is the handle of what is launched.
        let handle = unsafe { self.parameters.cast::<Handle>().add(place).read() };
        let (symbol, shape) = work.map(|work| (self.symbol, work.shape)).unzip();
        Some(BuildHasherDefault::<DefaultHasher>::new().hash_one((handle, symbol, shape)))
    }

    /// A kernel with its symbol and shape.
    ///
    /// # Safety
    /// This is CUPTI's description of `call`.
    pub unsafe fn launch(&self, call: Call) -> Option<Work> {
        type Numbers = [c_uint; 7];
        // SAFETY: the caller's promise. Both kinds of launch list the same seven numbers.
        unsafe {
            let numbers = match call {
                Call::Launch => self.parameters.byte_add(size_of::<Handle>()).cast(),
                Call::ConfiguredLaunch => self.parameters.cast::<*const Numbers>().read(),
                _ => return None,
            };
            let [x, y, z, block @ .., shared_bytes] = *numbers.as_ref()?;
            let shape = Shape {
                grid: [x, y, z],
                block,
                shared_bytes,
            };
            (!self.symbol.is_null()).then(|| Work {
                name: text_at(self.symbol),
                shape,
                ..Work::default()
            })
        }
    }
}

impl Cupti {
    /// What each callback id is, if it matters.
    pub(super) fn calls(&self) -> Vec<Option<Call>> {
        let call = |id| {
            let mut name = ptr::null();
            // SAFETY: the function stores a static C string, or fails for an id that it lacks.
            unsafe {
                (self.functions.cuptiGetCallbackName)(DRIVER_CALLS, id, &mut name);
                Call::named(&text_at(name))
            }
        };
        (0..MOST_IDS).map(call).collect()
    }

    /// The ids of the graph node that an event is about, and of the node that it is a copy of.
    ///
    /// # Safety
    /// `description` is CUPTI's `CUpti_ResourceData` for that event.
    pub(super) unsafe fn nodes(&self, event: u32, description: *const c_void) -> [Option<u64>; 2] {
        // SAFETY: the caller's promise. Its third word points to a `CUpti_GraphData`.
        let graph = unsafe {
            description
                .cast::<*const [Handle; 4]>()
                .add(2)
                .read()
                .as_ref()
        };
        let [_, _, node, original] = graph.copied().unwrap_or_default();
        [node, if event == NODE_CLONED { original } else { 0 }].map(|node| {
            let mut id = 0;
            // SAFETY: the node is live, and the pointer is to a live integer.
            (node != 0 && unsafe { (self.functions.cuptiGetGraphNodeId)(node, &mut id) } == 0)
                .then_some(id)
        })
    }

    /// The number that records give to the GPU of `context`.
    pub(super) fn device_of(&self, context: Context) -> Result<u32> {
        let mut device = 0;
        // SAFETY: the context is live, and the pointer is to a live integer.
        let status = unsafe { (self.functions.cuptiGetDeviceId)(context.handle, &mut device) };
        self.check("cuptiGetDeviceId", status).map(|()| device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_capture_of_cuda_13_5_begins_and_ends() {
        for (name, call) in [
            ("cuStreamBeginCaptureToGraph_ptsz", Some(Call::BeginCapture)),
            ("cuStreamBeginCaptureToCig", Some(Call::BeginCapture)),
            (
                "cuStreamBeginRecaptureToGraph_ptsz",
                Some(Call::BeginCapture),
            ),
            ("cuStreamEndCaptureToCig_ptsz", Some(Call::EndCapture)),
            ("cuStreamGetCaptureInfo_v3", None),
        ] {
            assert_eq!(Call::named(name), call, "{name}");
        }
    }

    #[test]
    #[ignore = "needs CUPTI: 13.0, or any with a driver"]
    fn nvidias_library_names_the_calls_of_its_header_needing_cupti() {
        let cupti = Cupti::get().unwrap();
        let calls = cupti.calls();
        let ids = |call| Vec::from_iter((0..calls.len()).filter(|&id| calls[id] == Some(call)));
        assert_eq!(ids(Call::Launch), [307, 442, 477, 478]);
        assert_eq!(ids(Call::ConfiguredLaunch), [652, 653]);
        assert_eq!(ids(Call::Graph), [514, 515]);
        assert!(ids(Call::BeginCapture).len() >= 4 && ids(Call::EndCapture).len() >= 2);
        assert!(ids(Call::Transfer).len() > 80);
    }
}
