//! Compiling plain loops as a user's would be.

use kernroof_toolchain::{CCompiler, Cache, SharedLibrary};

use crate::error::Result;

pub(crate) const SOURCES: [&str; 2] = [include_str!("instructions.c"), include_str!("streams.c")];

pub(super) fn compile(compiler: &CCompiler, source: &str, width: usize) -> Result<SharedLibrary> {
    const FLAGS: &str =
        "-O2 -ffp-contract=fast -fno-builtin -fno-strict-aliasing -fno-tree-vectorize";
    let mut flags = CCompiler::native_flags();
    flags.extend(FLAGS.split(' ').map(String::from));
    flags.push(format!("-DWIDTH={width}"));
    if cfg!(target_arch = "x86_64") && width == 64 {
        flags.push("-mprefer-vector-width=512".into());
    }
    Ok(compiler.compile_with(source, &flags, &Cache::open())?)
}

/// The bytes of the vectors that the compiler takes of its own accord.
pub(super) fn preferred_vector(compiler: &CCompiler) -> Result<usize> {
    let source = "void f(float *a, long n) { for (long i = 0; i < n; i++) a[i] += 1; }";
    let assembly = compiler.assembly(source, &CCompiler::native_flags(), &Cache::open())?;
    let named = [("%zmm", 64), ("%ymm", 32)]
        .into_iter()
        .find(|(register, _)| assembly.contains(register));
    Ok(named.map_or(16, |(_, bytes)| bytes))
}
