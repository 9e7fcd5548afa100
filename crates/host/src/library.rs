//! Loading machine code into this process.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::scratch::{clear_abandoned, scratch_prefix};

/// A shared library, which is unloaded when dropped. Errors are the loader's.
#[derive(Debug)]
pub struct Library(unix::Library);

impl Library {
    /// Loads a file, or a bare name through the loader's path.
    ///
    /// # Safety
    /// Its initialisers have no preconditions.
    pub unsafe fn open(name: &Path) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::open_with(name, RTLD_LAZY) }
    }

    /// The copy of `soname` that this process has loaded already.
    pub fn already_loaded(soname: &str) -> Option<Self> {
        // SAFETY: nothing is loaded, so nothing is initialised.
        unsafe { Self::open_with(Path::new(soname), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
    }

    /// Loads a private copy of the bytes of a library.
    ///
    /// # Safety
    /// They are complete, and its initialisers have no preconditions.
    pub unsafe fn from_image(image: &[u8]) -> io::Result<Self> {
        // The loader takes two libraries with one name to be the same, so no name is used twice.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        let open = |path: &Path| unsafe { Self::open_with(path, RTLD_NOW) };
        // Debuggers cope better with a file. Memory serves where the temporary folder is noexec.
        with_file(image, serial, open)
            .or_else(|first| with_memory(image, serial, open).map_err(|_| first))
    }

    unsafe fn open_with(name: &Path, flags: c_int) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        let library = unsafe { unix::Library::open(Some(name), flags | RTLD_LOCAL) };
        library.map(Self).map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            io::Error::other(cause.to_string())
        })
    }

    /// The address of a function or variable, as a `T`.
    ///
    /// # Safety
    /// `T` is a pointer or `extern "C"` function pointer that matches the definition, and the
    /// result is not used once the library has been dropped.
    pub unsafe fn symbol<T: Copy>(&self, name: &str) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get::<T>(name) }.ok().map(|symbol| *symbol)
    }
}

/// The file from which the code at `address` was loaded.
#[allow(clippy::not_unsafe_ptr_arg_deref, reason = "it is only looked up")]
pub fn file_of(address: *const c_void) -> PathBuf {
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

fn with_file<T>(image: &[u8], serial: u64, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    clear_abandoned(&std::env::temp_dir());
    let mut file = tempfile::Builder::new()
        .prefix(&format!("{}{serial}-", scratch_prefix()))
        .suffix(".so")
        .tempfile()?;
    file.write_all(image)?;
    open(file.path())
}

fn with_memory<T>(
    image: &[u8],
    serial: u64,
    open: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let mut file = File::from(memfd_create("kernroof", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(image)?;
    // Descriptors are reused, so the serial number is spelled out in steps that lead nowhere.
    let detour = format!("{serial:b}").replace('0', "/").replace('1', "./");
    open(format!("/proc/self/fd/{detour}{}", file.as_raw_fd()).as_ref())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    #[test]
    fn libraries_loaded_from_memory_are_not_mistaken_for_each_other() {
        let folder = tempfile::tempdir().unwrap();
        let libraries = [1, 2, 3].map(|number| {
            let source = format!("int number(void) {{ return {number}; }}");
            fs::write(folder.path().join("a.c"), source).unwrap();
            let mut compiler = Command::new("cc");
            compiler.args(["-shared", "-fPIC", "-nostdlib", "a.c"]);
            assert!(compiler.current_dir(&folder).status().unwrap().success());
            let image = fs::read(folder.path().join("a.out")).unwrap();
            // SAFETY: it has no initialisers.
            with_memory(&image, 1000 + number, |path| unsafe { Library::open(path) }).unwrap()
        });
        let numbers = libraries.each_ref().map(|library| {
            // SAFETY: this is the function's type, and the library is alive.
            unsafe { library.symbol::<extern "C" fn() -> i32>("number") }.unwrap()()
        });
        assert_eq!(numbers, [1, 2, 3]);
    }
}
