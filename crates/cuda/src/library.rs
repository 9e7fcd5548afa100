//! Opening NVIDIA's shared libraries and binding their functions.
//!
//! A library that was opened is never closed: they all keep threads, hooks or exit handlers, and
//! the bound function pointers can then be used for the rest of the process.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fmt;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix;

use crate::{Error, Result};

/// A release of CUDA, such as 13.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The number before the point.
    pub major: u32,
    /// The number after it.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Which copy of a library is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibraryInfo {
    /// The file that was loaded.
    pub path: PathBuf,
    /// The CUDA release that it belongs to; for the driver, the newest that it supports.
    pub version: Version,
}

pub(crate) struct Library(ManuallyDrop<unix::Library>);

impl Library {
    /// Loads a file, or a bare name through the loader's path. The error is the loader's.
    pub(crate) fn open(name: &Path) -> std::result::Result<Self, String> {
        Self::open_with(name, 0)
    }

    /// The copy of `soname` that this process has loaded already.
    pub(crate) fn already_loaded(soname: &str) -> Option<Self> {
        Self::open_with(Path::new(soname), libc::RTLD_NOLOAD).ok()
    }

    fn open_with(name: &Path, flags: c_int) -> std::result::Result<Self, String> {
        // SAFETY: only NVIDIA's libraries are opened, whose initialisers have no preconditions.
        unsafe { unix::Library::open(Some(name), unix::RTLD_LAZY | unix::RTLD_LOCAL | flags) }
            .map(|library| Self(ManuallyDrop::new(library)))
            .map_err(|error| match std::error::Error::source(&error) {
                Some(cause) => cause.to_string(),
                None => error.to_string(),
            })
    }

    /// # Safety
    /// `T` is the function pointer type that the library declares for `name`.
    pub(crate) unsafe fn function<T: Copy>(&self, name: &'static str) -> Result<T> {
        // SAFETY: the caller vouches for the type, and the library stays loaded for good.
        unsafe { self.0.get::<T>(name) }
            .map(|symbol| *symbol)
            .map_err(|_| Error::SymbolMissing { name })
    }
}

/// The file from which the code at `address` was loaded.
pub(crate) fn file_of(address: *const c_void) -> PathBuf {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: dladdr takes any address, zeros are a valid Dl_info, and a name that it returns is
    // a C string that lives as long as the library.
    unsafe {
        libc::dladdr(address, info.as_mut_ptr());
        match info.assume_init().dli_fname {
            name if name.is_null() => PathBuf::new(),
            name => OsStr::from_bytes(CStr::from_ptr(name).to_bytes()).into(),
        }
    }
}

/// # Safety
/// `pointer` is null or points to a C string.
pub(crate) unsafe fn text_at(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return "unknown".into();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }
        .to_string_lossy()
        .into_owned()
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
