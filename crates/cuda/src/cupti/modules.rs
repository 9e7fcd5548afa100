//! The modules that kernels are launched from.
//!
//! CUPTI can show the module during each launch, also one that was loaded before it was attached. That
//! delays the launch by 2 µs, so it is asked to only while the program launches something new.

use std::collections::HashSet;
use std::ffi::c_void;

/// After so many launches of known things, modules are no longer shown.
const PATIENCE: u32 = 256;
const MOST_KNOWN: usize = 1 << 16;

/// The code that kernels are launched from.
#[derive(Clone, Copy, Debug)]
pub struct ModuleImage<'a> {
    /// CUPTI's number for it.
    pub id: u32,
    /// Its cubin.
    pub image: &'a [u8],
}

impl ModuleImage<'_> {
    /// # Safety
    /// `description` is CUPTI's `CUpti_ResourceData` for a module, and lives as long as the result.
    pub(super) unsafe fn described(description: *const c_void) -> Option<Self> {
        /// `CUpti_ModuleResourceData`.
        #[repr(C)]
        struct Data {
            id: u32,
            bytes: usize,
            image: *const u8,
        }
        // SAFETY: the caller's promise. Its third word points to the data, which have their length.
        unsafe {
            let data = description.cast::<*const Data>().add(2).read().as_ref()?;
            (!data.image.is_null()).then(|| Self {
                id: data.id,
                image: std::slice::from_raw_parts(data.image, data.bytes),
            })
        }
    }
}

/// Whether modules are shown. At first they are.
#[derive(Default)]
pub(super) struct Showing {
    /// The fingerprints of launches.
    known: HashSet<u64>,
    /// The launches since one whose module mattered.
    repeats: u32,
}

impl Showing {
    /// Says whether to show them from this launch on, if that changes.
    pub fn before_launch(&mut self, fingerprint: u64, is_inspected: bool) -> Option<bool> {
        if self.known.len() == MOST_KNOWN {
            self.forget();
        }
        let was_on = self.repeats < PATIENCE;
        let matters = self.known.insert(fingerprint) || is_inspected;
        self.repeats = if matters {
            0
        } else {
            PATIENCE.min(self.repeats + 1)
        };
        Some(self.repeats < PATIENCE).filter(|&is_on| is_on != was_on)
    }

    /// A new module's kernels may get the handles of old ones.
    pub fn forget(&mut self) {
        self.known.clear();
    }
}
