//! C text to running code, with the system's real compiler.

use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};

use kernroof_toolchain::{CCompiler, Cache, Error, SharedLibrary};
use tempfile::{TempDir, tempdir};

const MULTIPLY_ADD: &str = "double f(double a, double b, double c) { return a * b + c; }";

fn call(library: &SharedLibrary, a: f64, b: f64, c: f64) -> f64 {
    // SAFETY: every source in this file defines f with this type.
    unsafe { library.symbol::<extern "C" fn(f64, f64, f64) -> f64>("f") }.unwrap()(a, b, c)
}

fn compile(extra_flags: &str, source: &str) -> Result<SharedLibrary, Error> {
    let command = format!("{} {extra_flags}", CCompiler::find()?.command());
    CCompiler::from_command(&command)?.compile(source, &Cache::at(tempdir().unwrap()))
}

/// The system's compiler behind a wrapper that counts its runs, with a cache of its own.
struct Counted {
    folder: TempDir,
    compiler: CCompiler,
}

impl Counted {
    fn new() -> Self {
        let folder = tempdir().unwrap();
        let script = folder.path().join("count runs.sh");
        fs::write(&script, "printf x >> \"$0.log\"\nexec \"$@\"\n").unwrap();
        let real = CCompiler::find().unwrap();
        let command = format!("sh '{}' {}", script.display(), real.command());
        let compiler = CCompiler::from_command(&command).unwrap();
        Self { folder, compiler }
    }

    fn cache_folder(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    fn compile(&self, source: &str) -> SharedLibrary {
        let cache = Cache::at(self.cache_folder());
        self.compiler.compile(source, &cache).unwrap()
    }

    fn runs(&self) -> usize {
        let log = self.folder.path().join("count runs.sh.log");
        fs::read(log).unwrap().len()
    }
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files_below(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn a_miss_runs_the_compiler_once_and_a_hit_not_at_all() {
    let counted = Counted::new();
    for _ in 0..2 {
        assert_eq!(call(&counted.compile(MULTIPLY_ADD), 2.0, 3.0, 4.0), 10.0);
        assert_eq!(counted.runs(), 1);
    }
    let other = counted.compile(&MULTIPLY_ADD.replace('+', "-"));
    assert_eq!(call(&other, 2.0, 3.0, 4.0), 2.0);
}

#[test]
fn a_truncated_entry_heals_and_does_not_disturb_loaded_code() {
    let counted = Counted::new();
    counted.compile(MULTIPLY_ADD);
    let loaded_from_cache = counted.compile(MULTIPLY_ADD);
    let [entry] = &files_below(&counted.cache_folder())[..] else {
        panic!("the cache should hold one file");
    };
    let file = fs::File::options().write(true).open(entry).unwrap();
    file.set_len(1000).unwrap();

    assert_eq!(call(&loaded_from_cache, 2.0, 3.0, 4.0), 10.0);
    for _ in 0..2 {
        assert_eq!(call(&counted.compile(MULTIPLY_ADD), 2.0, 3.0, 4.0), 10.0);
        assert_eq!(counted.runs(), 2);
    }
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_time() {
    let counted = Counted::new();
    fs::write(counted.cache_folder(), "a file in the folder's place").unwrap();
    assert!(Cache::at(counted.cache_folder()).check_writable().is_err());
    assert_eq!(call(&counted.compile(MULTIPLY_ADD), 2.0, 3.0, 4.0), 10.0);
}

#[test]
fn fast_math_in_the_command_changes_neither_results_nor_the_processors_mode() {
    for flags in ["", "-ffast-math", "-Ofast -ffp-contract=fast"] {
        let (a, b) = (1.0 + f64::EPSILON, 1.0 - f64::EPSILON);
        let product = compile(flags, MULTIPLY_ADD).unwrap();
        assert_eq!(call(&product, a, b, -1.0), 0.0, "contracted with {flags}");

        let source = "double f(double a, double b, double c) { return (a + b) - b + (c != c); }";
        let sum = compile(flags, source).unwrap();
        assert_eq!(call(&sum, 0.5, 1e30, f64::NAN), 1.0, "with {flags}");

        let subnormal = black_box(f64::MIN_POSITIVE) / black_box(2.0);
        assert_ne!(subnormal.to_bits(), 0, "flushed to zero with {flags}");
    }
}

#[test]
fn flags_meant_for_another_project_do_no_harm() {
    let source = format!("// A comment.\nstatic int unused;\n{MULTIPLY_ADD}");
    for flags in ["-Wall -Werror", "-std=c89", "-fvisibility=hidden", "-xc++"] {
        let library = compile(flags, &source).unwrap();
        assert_eq!(call(&library, 2.0, 3.0, 4.0), 10.0, "with {flags}");
    }
}

#[test]
fn the_code_may_call_libm_and_libc() {
    let source = "double f(double a, double b, double c) {
        char bytes[64];
        __builtin_memset(bytes, 1, (int)c);
        return __builtin_pow(a, b) + __builtin_tgamma(c) + bytes[(int)a];
    }";
    assert_eq!(call(&compile("", source).unwrap(), 2.0, 10.0, 4.0), 1031.0);
}

#[test]
fn errors_name_their_cause() {
    let message = |source| compile("", source).unwrap_err().to_string();
    assert!(message("int x = undeclared;").contains("undeclared"));
    assert!(message("int nowhere(void); int f(void) { return nowhere(); }").contains("nowhere"));

    let library = compile("", MULTIPLY_ADD).unwrap();
    // SAFETY: the lookup fails, so there is nothing to misuse.
    let absent = unsafe { library.symbol::<*const u8>("g") };
    assert_eq!(absent, Err(Error::NoSuchSymbol { name: "g".into() }));
}

#[test]
fn a_command_that_is_no_compiler_is_named() {
    for command in ["no-such-compiler", "gcc 'unclosed", "", "true"] {
        let outcome = CCompiler::from_command(command)
            .and_then(|compiler| compiler.compile(MULTIPLY_ADD, &Cache::at(tempdir().unwrap())));
        assert!(
            matches!(outcome, Err(Error::BadCompiler { command: named, .. }) if named == command),
            "{command}"
        );
    }
}

#[test]
fn the_compiler_tells_its_version() {
    let version = CCompiler::find().unwrap().version().unwrap();
    assert!(version.contains(|c: char| c.is_ascii_digit()), "{version}");
}
