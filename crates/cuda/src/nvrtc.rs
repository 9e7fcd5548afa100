//! NVRTC, which compiles CUDA C and needs neither a GPU nor a driver.
//!
//! The output is a cubin, because a driver refuses PTX from any newer NVRTC but runs every cubin
//! of its own major release. PTX is the last resort, for a device newer than NVRTC.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use kernroof_host::file_of;

use crate::driver::Handle;
use crate::library::{Library, LibraryInfo, functions, text_at, text_in};
use crate::search::{MAJORS, find};
use crate::sync::get_or_make;
use crate::{Error, Result, Version};

/// From this release on, NVRTC keeps its results in the driver's cache. That is turned off: it
/// makes a compilation call into the driver, and a hit would skip ptxas and so its report.
const FIRST_WITH_CACHE: Version = Version {
    major: 12,
    minor: 9,
};

functions!(Functions {
    fn nvrtcVersion(*mut u32, *mut u32);
    fn nvrtcGetNumSupportedArchs(*mut u32);
    fn nvrtcGetSupportedArchs(*mut u32);
    fn nvrtcCreateProgram(
        *mut Handle, *const c_char, *const c_char,
        c_int, *const *const c_char, *const *const c_char,
    );
    fn nvrtcDestroyProgram(*mut Handle);
    fn nvrtcCompileProgram(Handle, c_int, *const *const c_char);
    fn nvrtcGetProgramLogSize(Handle, *mut usize);
    fn nvrtcGetProgramLog(Handle, *mut c_char);
    fn nvrtcGetCUBINSize(Handle, *mut usize);
    fn nvrtcGetCUBIN(Handle, *mut c_char);
    fn nvrtcGetPTXSize(Handle, *mut usize);
    fn nvrtcGetPTX(Handle, *mut c_char);
});

/// A loaded copy of NVRTC. Any number of threads may compile at once.
pub struct Nvrtc {
    functions: Functions,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
    info: LibraryInfo,
    /// Compute capabilities, as ten times the major number plus the minor.
    architectures: Vec<u32>,
}

/// What NVRTC made of a source text.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The code, for [`Module::load`](crate::Module::load).
    pub image: Vec<u8>,
    /// Warnings, and whatever the options asked ptxas to report.
    pub log: String,
}

#[derive(Debug, PartialEq)]
enum Output {
    Cubin(u32),
    Ptx(u32),
}

/// The capabilities of Tegra chips, which share cubins with no other.
const TEGRA: [u32; 7] = [53, 62, 72, 87, 88, 101, 110];

fn choose_output(known: &[u32], (major, minor): (u32, u32)) -> Option<Output> {
    let wanted = major.saturating_mul(10).saturating_add(minor);
    if known.contains(&wanted) {
        return Some(Output::Cubin(wanted));
    }
    let is_earlier = |known: &&u32| **known < wanted && !TEGRA.contains(known);
    match *known.iter().filter(is_earlier).max()? {
        // A cubin also runs on the later minor revisions of its architecture.
        newest if newest / 10 == major && !TEGRA.contains(&wanted) => Some(Output::Cubin(newest)),
        newest => Some(Output::Ptx(newest)),
    }
}

impl Nvrtc {
    /// The preferred copy, loaded on first use. A failed search is repeated at the next call.
    pub fn get() -> Result<&'static Self> {
        static PREFERRED: OnceLock<Nvrtc> = OnceLock::new();
        Self::load_once(&PREFERRED, &MAJORS)
    }

    /// The preferred copy, or CUDA 12's for a device that CUDA 13 has dropped.
    pub fn for_device(compute_capability: (u32, u32)) -> Result<&'static Self> {
        static OLDER: OnceLock<Nvrtc> = OnceLock::new();
        let preferred = Self::get()?;
        match preferred.output_for(compute_capability) {
            Ok(_) => Ok(preferred),
            Err(too_old) => Self::load_once(&OLDER, &[12]).map_err(|_| too_old),
        }
    }

    /// Its file and version.
    pub fn library(&self) -> &LibraryInfo {
        &self.info
    }

    /// Compiles `source` for a device. `options` must not name an architecture.
    pub fn compile(
        &self,
        source: &str,
        compute_capability: (u32, u32),
        options: &[&str],
    ) -> Result<Compiled> {
        let output = self.output_for(compute_capability)?;
        let architecture = match output {
            Output::Cubin(number) => format!("--gpu-architecture=sm_{number}"),
            Output::Ptx(number) => format!("--gpu-architecture=compute_{number}"),
        };
        let no_cache = (self.info.version >= FIRST_WITH_CACHE).then_some("--no-cache");
        let options = (options.iter().copied().chain(no_cache))
            .chain([architecture.as_str()])
            .map(|option| c_string(option, "a compiler option"))
            .collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

        let functions = &self.functions;
        let program = Program::new(self, source)?;
        // SAFETY: the program is alive, and the list holds that many C strings.
        let status = unsafe {
            (functions.nvrtcCompileProgram)(program.handle, options.len() as _, options.as_ptr())
        };
        let log = program.read(
            functions.nvrtcGetProgramLogSize,
            functions.nvrtcGetProgramLog,
        )?;
        let log = text_in(&log);
        self.check(status, &log)?;
        let image = match output {
            Output::Cubin(_) => program.read(functions.nvrtcGetCUBINSize, functions.nvrtcGetCUBIN),
            Output::Ptx(_) => program.read(functions.nvrtcGetPTXSize, functions.nvrtcGetPTX),
        }?;
        Ok(Compiled { image, log })
    }

    fn load_once(slot: &'static OnceLock<Self>, majors: &[u32]) -> Result<&'static Self> {
        get_or_make(slot, || find("NVRTC", "libnvrtc", majors, Self::bind))
    }

    fn bind(library: &Library, _major: u32) -> Result<Self> {
        let functions = Functions::bind(library)?;
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the pointers are to live integers, and the list has the length that NVRTC gave.
        let architectures = unsafe {
            (functions.nvrtcVersion)(&mut major, &mut minor);
            (functions.nvrtcGetNumSupportedArchs)(&mut count);
            let mut list = vec![0u32; count as usize];
            (functions.nvrtcGetSupportedArchs)(list.as_mut_ptr());
            list
        };
        let version = Version { major, minor };
        let path = file_of(functions.nvrtcVersion as *const c_void);
        // NVRTC opens its builtins by bare name, and the CUDA 13.0 wheel has no run path that
        // leads to them. Where they are not beside it, the loader's path may still have them.
        let _ = Library::open(path.with_file_name(format!("libnvrtc-builtins.so.{version}")));
        Ok(Self {
            functions,
            // SAFETY: the field's type is the header's signature.
            describe: unsafe { library.function("nvrtcGetErrorString") }?,
            info: LibraryInfo { path, version },
            architectures,
        })
    }

    fn output_for(&self, compute_capability: (u32, u32)) -> Result<Output> {
        choose_output(&self.architectures, compute_capability).ok_or(Error::DeviceTooOld {
            nvrtc: self.info.version,
            compute_capability,
        })
    }

    fn check(&self, status: c_int, log: &str) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        Err(Error::Compilation {
            // SAFETY: nvrtcGetErrorString returns a static C string for any number.
            status: unsafe { text_at((self.describe)(status)) },
            log: log.trim_end().into(),
        })
    }
}

fn c_string(text: &str, what: &'static str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::NulCharacter { what })
}

struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

impl<'a> Program<'a> {
    fn new(nvrtc: &'a Nvrtc, source: &str) -> Result<Self> {
        let source = c_string(source, "the CUDA source")?;
        let (create, name) = (nvrtc.functions.nvrtcCreateProgram, c"kernel.cu".as_ptr());
        let mut handle = 0;
        // SAFETY: both texts are C strings, which NVRTC copies, and there are no headers.
        let status = unsafe { create(&mut handle, source.as_ptr(), name, 0, null(), null()) };
        nvrtc.check(status, "")?;
        Ok(Self { nvrtc, handle })
    }

    /// One of the program's results, by the pair of functions that give its size and contents.
    fn read(
        &self,
        size: unsafe extern "C" fn(Handle, *mut usize) -> c_int,
        contents: unsafe extern "C" fn(Handle, *mut c_char) -> c_int,
    ) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is alive, and the pointer is to a live integer.
        let status = unsafe { size(self.handle, &mut length) };
        self.nvrtc.check(status, "")?;
        let mut bytes = vec![0u8; length];
        if length > 0 {
            // SAFETY: the buffer has the size that NVRTC asked for.
            let status = unsafe { contents(self.handle, bytes.as_mut_ptr().cast()) };
            self.nvrtc.check(status, "")?;
        }
        Ok(bytes)
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is owned.
        unsafe { (self.nvrtc.functions.nvrtcDestroyProgram)(&mut self.handle) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_is_only_for_an_architecture_that_nvrtc_does_not_know() {
        let known = [75, 80, 86, 90];
        assert_eq!(choose_output(&known, (8, 6)), Some(Output::Cubin(86)));
        assert_eq!(choose_output(&known, (8, 9)), Some(Output::Cubin(86)));
        assert_eq!(choose_output(&known, (12, 0)), Some(Output::Ptx(90)));
        assert_eq!(choose_output(&known, (7, 0)), None);
    }

    #[test]
    fn tegra_chips_share_cubins_with_no_other() {
        let known = [80, 86, 87, 100, 101, 120];
        assert_eq!(choose_output(&known, (10, 3)), Some(Output::Cubin(100)));
        assert_eq!(choose_output(&known, (8, 9)), Some(Output::Cubin(86)));
        assert_eq!(choose_output(&known, (8, 7)), Some(Output::Cubin(87)));
        assert_eq!(choose_output(&known[..2], (8, 7)), Some(Output::Ptx(86)));
        assert_eq!(choose_output(&known, (11, 0)), Some(Output::Ptx(100)));
    }
}
