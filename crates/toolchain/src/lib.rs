//! Turns C and CUDA C text into code that can run, through a cache on disk.
//!
//! Both compilers are told to keep the source's arithmetic exactly: no contraction, no
//! reassociation, no flushing to zero. The cache only ever saves time: when it is damaged, full or
//! out of reach, the answer is the same.

mod bounded_file;
mod c_compiler;
mod cache;
mod cubin;
mod error;
mod mca;
mod programs;
mod shared_library;

pub use bounded_file::read_at_most;
pub use c_compiler::{CCompiler, Preprocessing, compile_c};
pub use cache::{Cache, Key, cache_directory};
pub use cubin::{Cubin, compile_cuda, load_cuda};
pub use error::{Error, Result};
pub use mca::Mca;
pub use shared_library::SharedLibrary;
