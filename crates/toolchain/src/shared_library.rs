//! Compiled C in this process.
//!
//! The loader gets a private copy of bytes that were already checked, never a file in the cache.
//! So a cache entry may be evicted, replaced or truncated while its code runs, and the cache may
//! be on a file system that is mounted `noexec`.

use kernroof_host::Library;

use crate::{Error, Result};

/// Loaded machine code, unloaded when dropped.
#[derive(Debug)]
pub struct SharedLibrary(Library);

impl SharedLibrary {
    /// The address of a function or variable, as a `T`.
    ///
    /// # Safety
    /// As for [`Library::symbol`].
    pub unsafe fn symbol<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller's promise.
        unsafe { self.0.symbol(name) }.ok_or_else(|| Error::NoSuchSymbol { name: name.into() })
    }

    /// Loads what [`crate::CCompiler::library`] gives.
    pub fn load(image: &[u8]) -> Result<Self> {
        // SAFETY: it is the compiler's complete output, linked without start-up code.
        let library = unsafe { Library::from_image(image) };
        library.map(Self).map_err(|error| Error::Load {
            reason: error.to_string(),
        })
    }
}
