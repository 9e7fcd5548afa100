//! Loading compiled C into this process.
//!
//! The loader gets a private copy of bytes that were already checked, never a file in the cache.
//! So a cache entry may be evicted, replaced or truncated while its code runs, and the cache may
//! be on a file system that is mounted `noexec`.
//!
//! The loader takes two libraries with one name to be the same, and would hand back the wrong
//! code. So no name is used twice in a process.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::{Error, Result};

/// Loaded machine code, unloaded when dropped.
#[derive(Debug)]
pub struct SharedLibrary(Library);

impl SharedLibrary {
    /// The address of a function or variable, as a `T`.
    ///
    /// # Safety
    /// `T` is a pointer or `extern "C"` function pointer that matches the C definition, and the
    /// result is not used once the library has been dropped.
    pub unsafe fn symbol<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get::<T>(name) }
            .map(|symbol| *symbol)
            .map_err(|_| Error::NoSuchSymbol { name: name.into() })
    }

    /// Loads what [`crate::CCompiler::library`] gives.
    pub fn load(image: &[u8]) -> Result<Self> {
        // Debuggers cope better with a file. Memory serves where the temporary folder is noexec.
        Self::load_from_file(image)
            .or_else(|first| Self::load_from_memory(image).map_err(|_| first))
            .map_err(|error| Error::Load {
                reason: error.to_string(),
            })
    }

    fn load_from_file(image: &[u8]) -> io::Result<Self> {
        kernroof_host::clear_litter(&std::env::temp_dir());
        let mut file = tempfile::Builder::new()
            .prefix(&format!(
                "{}{}-",
                kernroof_host::scratch_prefix(),
                serial_number()
            ))
            .suffix(".so")
            .tempfile()?;
        file.write_all(image)?;
        Self::open(file.path())
    }

    fn load_from_memory(image: &[u8]) -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"kernroof".as_ptr(), libc::MFD_CLOEXEC) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let mut file = unsafe { File::from_raw_fd(descriptor) };
        file.write_all(image)?;
        // Descriptors are reused, so the serial number is spelled out in steps that lead nowhere.
        let detour = format!("{:b}", serial_number())
            .replace('0', "/")
            .replace('1', "./");
        let path = format!("/proc/self/fd/{detour}{}", file.as_raw_fd());
        Self::open(Path::new(&path))
    }

    fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: the file is the compiler's complete output, linked without start-up code.
        unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }
            .map(Self)
            .map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                io::Error::other(cause.to_string())
            })
    }
}

fn serial_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CCompiler, Cache};

    #[test]
    fn libraries_loaded_from_memory_are_not_mistaken_for_each_other() {
        let compiler = CCompiler::find().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let libraries = [1, 2, 3].map(|number| {
            let source = format!("int number(void) {{ return {number}; }}");
            let image = compiler
                .build(
                    &source,
                    &crate::c_compiler::flags(),
                    &[],
                    &Cache::at(&folder),
                )
                .unwrap();
            SharedLibrary::load_from_memory(&image).unwrap()
        });
        let numbers = libraries.each_ref().map(|library| {
            // SAFETY: this is the function's type, and the library is alive.
            unsafe { library.symbol::<extern "C" fn() -> i32>("number") }.unwrap()()
        });
        assert_eq!(numbers, [1, 2, 3]);
    }
}
