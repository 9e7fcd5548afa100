//! Compiled GPU code, and launching its kernels.
//!
//! A module belongs to no context: the driver copies it into one at the first launch there.
//!
//! Dropping a module makes no driver call. A drop can come at any moment (with launches in
//! flight, during a stream capture, in a forked child, at exit) and unloading is safe at none of
//! them. The module is retired instead, and a later load unloads the oldest of the retired, after
//! waiting for the device.

use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};

use crate::driver::{Handle, NOT_FOUND, call, driver, is_forked};
use crate::sync::{get_or_make, lock};
use crate::{Context, Device, Error, Result, Stream};

const ATTRIBUTE_MAX_DYNAMIC_SHARED_BYTES: c_int = 8;

/// At some tens of kilobytes each, this many cost little, and the wait for the device is rare.
const MOST_RETIRED: usize = 256;

static RETIRED: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

#[derive(Debug)]
struct Loaded(Handle);

impl Drop for Loaded {
    fn drop(&mut self) {
        // In a forked child the lock may be held by a thread that no longer exists.
        if !is_forked() {
            lock(&RETIRED).push(self.0);
        }
    }
}

fn unload_oldest_retired() -> Result<()> {
    let oldest: Vec<Handle> = {
        let mut retired = lock(&RETIRED);
        if retired.len() < MOST_RETIRED {
            return Ok(());
        }
        let surplus = retired.len() - MOST_RETIRED / 2;
        retired.drain(..surplus).collect()
    };
    for context in Context::in_use()? {
        context.synchronize()?;
    }
    for handle in oldest {
        // SAFETY: no `Function` refers to the library any more, and its launches have finished.
        unsafe { call!(cuLibraryUnload(handle)) }?;
    }
    Ok(())
}

/// Loaded GPU code.
#[derive(Clone, Debug)]
pub struct Module(Arc<Loaded>);

impl Module {
    /// Loads a cubin, or PTX text.
    pub fn load(cubin: &[u8]) -> Result<Self> {
        if !is_complete(cubin) {
            return Err(Error::DamagedImage);
        }
        driver()?;
        unload_oldest_retired()?;
        // The driver takes no length. It wants a cubin aligned, and PTX to end in a NUL.
        let mut words = vec![0u64; cubin.len() / 8 + 1];
        for (word, chunk) in words.iter_mut().zip(cubin.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            *word = u64::from_ne_bytes(bytes);
        }
        let mut handle = 0;
        // SAFETY: the image is whole, the driver copies it, and both option lists are empty.
        unsafe {
            call!(cuLibraryLoadData(
                &mut handle,
                words.as_ptr().cast(),
                null_mut(),
                null_mut(),
                0,
                null_mut(),
                null_mut(),
                0,
            ))
        }?;
        Ok(Self(Arc::new(Loaded(handle))))
    }

    /// The kernel with this symbol name.
    pub fn function(&self, name: &str) -> Result<Function> {
        let what = "the kernel's name";
        let symbol = CString::new(name).map_err(|_| Error::NulCharacter { what })?;
        let mut handle = 0;
        // SAFETY: the library is loaded, and both pointers are live.
        match unsafe { call!(cuLibraryGetKernel(&mut handle, self.0.0, symbol.as_ptr())) } {
            Err(Error::Driver { code, .. }) if code == NOT_FOUND => {
                Err(Error::NoSuchFunction { name: name.into() })
            }
            outcome => outcome.map(|()| Function {
                handle,
                _module: self.clone(),
            }),
        }
    }
}

/// One of this crate's own kernels. They are written in PTX, so that they need no NVRTC.
pub(crate) struct OwnKernel {
    name: &'static str,
    ptx: &'static str,
    loaded: OnceLock<Function>,
}

impl OwnKernel {
    pub const fn new(name: &'static str, ptx: &'static str) -> Self {
        let loaded = OnceLock::new();
        Self { name, ptx, loaded }
    }

    pub fn get(&self) -> Result<&Function> {
        let load = || Module::load(self.ptx.as_bytes())?.function(self.name);
        get_or_make(&self.loaded, load)
    }
}

/// Whether `image` is text, or an ELF file that reaches to the end of both its header tables.
fn is_complete(image: &[u8]) -> bool {
    if !image.starts_with(b"\x7fELF") {
        return !image.is_empty() && str::from_utf8(image).is_ok();
    }
    let field = |offset: usize, bytes: usize| {
        let digits = image[offset..offset + bytes].iter().rev();
        digits.fold(0, |value, &byte| value << 8 | u128::from(byte))
    };
    let table_fits = |start, entry_size, entries| {
        field(start, 8) + field(entry_size, 2) * field(entries, 2) <= image.len() as u128
    };
    image.len() >= 64 && table_fits(0x20, 0x36, 0x38) && table_fits(0x28, 0x3a, 0x3c)
}

/// A kernel. It keeps its module loaded.
#[derive(Clone, Debug)]
pub struct Function {
    handle: Handle,
    _module: Module,
}

impl Function {
    /// Queues a launch on `stream`; the default streams are those of the current context.
    ///
    /// # Safety
    /// `arguments` has the bits of each parameter of the kernel, none of which is wider than a word,
    /// and the memory that the kernel uses stays valid until it has run.
    pub unsafe fn launch<const N: usize>(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        stream: Stream,
        arguments: [u64; N],
    ) -> Result<()> {
        // A GPU is little-endian, so a narrower parameter is the start of its word.
        let mut words = arguments.map(u64::to_le);
        let mut pointers = words.each_mut().map(|word| std::ptr::from_mut(word).cast());
        // SAFETY: the caller's promise.
        unsafe { self.launch_sharing(grid, block, 0, stream, &mut pointers) }
    }

    /// Lets launches on `device` have so much dynamic shared memory.
    pub fn allow_shared_bytes(&self, bytes: u32, device: Device) -> Result<()> {
        let (attribute, device) = (ATTRIBUTE_MAX_DYNAMIC_SHARED_BYTES, device.handle()?);
        let (bytes, kernel) = (bytes as c_int, self.handle);
        // SAFETY: the kernel is loaded.
        unsafe { call!(cuKernelSetAttribute(attribute, bytes, kernel, device)) }
    }

    /// [`Self::launch`] with dynamic shared memory for each block, and parameters of any size.
    ///
    /// # Safety
    /// As for that, but `arguments` points to the value of each parameter.
    #[inline]
    pub unsafe fn launch_sharing(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        stream: Stream,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let arguments = match arguments {
            [] => null_mut(),
            some => some.as_mut_ptr(),
        };
        // SAFETY: the caller's promise. The driver takes a CUkernel in place of a CUfunction.
        unsafe {
            call!(cuLaunchKernel(
                self.handle,
                grid[0],
                grid[1],
                grid[2],
                block[0],
                block[1],
                block[2],
                shared_bytes,
                stream.raw(),
                arguments,
                null_mut(),
            ))
        }
    }
}
