//! Finds the file that an `#include` names. The system's headers are never opened.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::file::File;
use super::lexer::{Token, lex};
use crate::error::{Position, Reason, Result};
use crate::limits;

/// Headers of C, POSIX and common runtimes, none of which defines a macro of the user's.
const OF_THE_SYSTEM: &str = "assert complex ctype errno fenv float inttypes iso646 limits locale \
    math setjmp signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn \
    string tgmath threads time uchar wchar wctype alloca dirent dlfcn fcntl getopt libgen malloc \
    memory pthread sched semaphore strings unistd windows omp openacc mpi likwid likwid-marker \
    papi cblas arm_neon arm_sve";

/// How the names start of the macros that those headers define, as far as code tests for them.
const MACROS: [(&str, &str); 8] = [
    ("float.h", "FLT_ DBL_ LDBL_"),
    ("limits.h", "INT_M UINT_M LONG_M ULONG_M LLONG_M CHAR_BIT"),
    (
        "math.h",
        "M_PI M_E M_LN M_SQRT INFINITY HUGE_VAL NAN FP_FAST_",
    ),
    ("stdbool.h", "bool true false"),
    ("stddef.h", "NULL"),
    ("stdint.h", "INT32_M INT64_M UINT32_M UINT64_M SIZE_MAX"),
    ("stdio.h", "NULL"),
    ("stdlib.h", "NULL RAND_MAX"),
];

/// How the names start of the macros that depend on the compiler, its flags and the processor.
const OF_THE_BUILD: &str = "__AVX __SSE __SSSE __FMA __ARM_ __x86_64 __aarch64 __clang __FAST_MATH";

/// Whether `name` starts with one of the words of `starts`.
pub fn is_among(name: &str, starts: &str) -> bool {
    (starts.split_whitespace()).any(|start| name.starts_with(start))
}

pub fn depends_on_the_build(name: &str) -> bool {
    is_among(name, OF_THE_BUILD)
}

pub enum Header {
    Found(PathBuf),
    /// With the starts of its macros' names.
    OfTheSystem(&'static str),
    /// With its name.
    Missing(String),
}

impl Header {
    /// `name` is what follows `#include`. It is sought in each of `folders`.
    pub fn find(name: &[Token], folders: &[&Path]) -> Self {
        let is_bracketed = name.first().is_some_and(|token| token.is("<"));
        let parts = name.iter().skip(is_bracketed.into());
        let parts = parts.take_while(|token| !token.is_any(&[">", ")"]));
        let name =
            String::from_iter(parts.map(|token| token.content.as_deref().unwrap_or(&token.text)));
        let is_of_the_system = match name.strip_suffix(".h") {
            Some(stem) => {
                OF_THE_SYSTEM.split(' ').any(|known| known == stem)
                    || stem.starts_with("sys/")
                    || stem.ends_with("intrin")
            }
            // Those of C++.
            None => is_bracketed && !name.contains(['.', '/']),
        };
        let mut paths = folders.iter().map(|folder| folder.join(&name));
        match paths.find(|path| path.is_file()) {
            Some(path) if !(is_bracketed && is_of_the_system) => Self::Found(path),
            _ if is_of_the_system => {
                let known = MACROS.iter().find(|(header, _)| *header == name);
                Self::OfTheSystem(known.map_or("", |(_, starts)| starts))
            }
            _ => Self::Missing(name),
        }
    }
}

/// The tokens of a header, which all have the place of its `#include`.
pub fn tokens_of(path: &Path, at: Position) -> Result<Vec<Token>> {
    let mut bytes = Vec::new();
    let most = limits::FILE_BYTES as u64 + 1;
    let read = std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes));
    let tokens = read
        .map_err(|error| Reason::Syntax(error.to_string()).at(at))
        .and_then(|_| lex(&File::decode(&bytes)?));
    let in_header = |reason: &Reason| Reason::Syntax(format!("in {}: {reason}", path.display()));
    let tokens = tokens.map_err(|refusal| in_header(&refusal.reason).at(at))?;
    Ok(Vec::from_iter(
        tokens.into_iter().map(|token| Token { at, ..token }),
    ))
}
