//! Opening NVIDIA's shared libraries and binding their functions.
//!
//! A library that was opened is never closed: they all keep threads, hooks or exit handlers, and
//! the bound function pointers can then be used for the rest of the process.

use std::ffi::{CStr, c_char};
use std::io;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use crate::{Error, Result, Version};

/// Which copy of a library is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibraryInfo {
    /// The file that was loaded.
    pub path: PathBuf,
    /// The CUDA release that it belongs to; for the driver, the newest that it supports.
    pub version: Version,
}

pub(crate) struct Library(ManuallyDrop<kernroof_host::Library>);

impl Library {
    /// Loads a file, or a bare name through the loader's path.
    pub(crate) fn open(name: impl AsRef<Path>) -> io::Result<Self> {
        // SAFETY: only NVIDIA's libraries are opened, whose initialisers have no preconditions.
        let library = unsafe { kernroof_host::Library::open(name.as_ref()) }?;
        Ok(Self(ManuallyDrop::new(library)))
    }

    /// The copy of `soname` that this process has loaded already.
    pub(crate) fn already_loaded(soname: &str) -> Option<Self> {
        let library = kernroof_host::Library::already_loaded(soname)?;
        Some(Self(ManuallyDrop::new(library)))
    }

    /// # Safety
    /// `T` is the function pointer type that the library declares for `name`.
    pub(crate) unsafe fn function<T: Copy>(&self, name: &'static str) -> Result<T> {
        // SAFETY: the caller vouches for the type, and the library stays loaded for good.
        unsafe { self.0.symbol(name) }.ok_or(Error::SymbolMissing { name })
    }
}

/// # Safety
/// `pointer` is null or points to a C string.
pub(crate) unsafe fn text_at(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return "unknown".into();
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(pointer) };
    // A kernel's name is read at each launch, and the strict check is many times as fast.
    (text.to_str()).map_or_else(|_| text.to_string_lossy().into_owned(), String::from)
}

/// The text in `buffer`, up to its first NUL.
pub(crate) fn text_in(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

/// Declares a table of C functions that return a status, and `bind` to fill it from a library.
macro_rules! functions {
    ($table:ident { $(fn $name:ident($($parameter:ty),* $(,)?);)* }) => {
        #[allow(non_snake_case, reason = "the names are those of NVIDIA's headers")]
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($parameter),*) -> std::ffi::c_int,)*
        }

        impl $table {
            fn bind(library: &$crate::library::Library) -> $crate::Result<Self> {
                Ok(Self {
                    // SAFETY: each signature is the one in the headers of CUDA 12 and 13.
                    $($name: unsafe { library.function(stringify!($name)) }?,)*
                })
            }
        }
    };
}
pub(crate) use functions;
