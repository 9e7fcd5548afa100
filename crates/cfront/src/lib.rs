//! Reads loops from C source: for the models, for running them as written, and for compiling them.
//!
//! `text` preprocesses a file and parses the function that matters. `read` runs that function once
//! with symbolic counters, which gives a `routine` and, through `prove`, a proof that C defines it.
//! From the routine come the `outline` and the `kernel`; `emit` writes the C that runs it.

mod emit;
mod error;
mod kernel;
pub mod limits;
mod notes;
mod outline;
mod prove;
mod read;
mod results;
mod routine;
mod spelling;
mod text;
mod unit;
mod unroll;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use kernroof_ir::outline::Outline;

pub use error::Error;
pub use kernel::Compiled;
pub use spelling::{c_literal, c_type};
pub use unit::{ArrayArgument, AsWritten, ScalarArgument};

use error::{Reason, within};
use limits::with_deep_stack;
use routine::Routine;
use text::{Choice, File, Preprocessed, Syntax, Token};

/// A C file: whole functions, or bare declarations and loops.
#[derive(Clone, Debug)]
pub struct Source {
    file: Arc<File>,
    tokens: Vec<Token>,
    function: Option<String>,
    sizes: OnceLock<Vec<String>>,
}

impl Source {
    /// Reads a file's bytes. `name` is its path, beside which headers are sought. As `#if` can
    /// depend on the sizes, most refusals come from [`Self::with`].
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        Self::parse_function(name, bytes, None)
    }

    /// The same, taking the loops from the function that `--function` names.
    pub fn parse_function(name: &str, bytes: &[u8], function: Option<&str>) -> Result<Self, Error> {
        let unread = File::new(name, String::new());
        let text = File::decode(bytes).map_err(|refusal| unread.error(refusal))?;
        let file = File::new(name, text);
        Ok(Self {
            tokens: text::lex(&file.text).map_err(|refusal| file.error(refusal))?,
            file: file.into(),
            function: function.map(str::to_owned),
            sizes: OnceLock::new(),
        })
    }

    /// The names that need a `-D`, in alphabetical order.
    pub fn sizes(&self) -> &[String] {
        let missing = || match self.with(&BTreeMap::new()).map_err(|error| *error.reason) {
            Err(Reason::MissingSizes(names)) => names,
            _ => Vec::new(),
        };
        self.sizes.get_or_init(missing)
    }

    /// The loops for these sizes, which also replace `#define`s and the initialisers of scalars.
    pub fn with(&self, sizes: &BTreeMap<String, i64>) -> Result<Loops, Error> {
        with_deep_stack(|| self.read(sizes)).map_err(|refusal| self.file.error(refusal))
    }

    /// The outline of [`Self::with`], for trying many sizes of loops that have been read once. It takes
    /// little effort over proofs, so an array whose length is not declared may come out longer.
    pub fn sketch(&self, sizes: &BTreeMap<String, i64>) -> Option<Outline> {
        with_deep_stack(|| {
            let file =
                text::preprocess(&self.tokens, Path::new(&self.file.name), sizes, None).ok()?;
            let choice = text::choose(&file, self.function.as_deref(), sizes).ok()?;
            let loops = self.chosen(&file, choice, sizes, limits::SKETCHING).ok()?;
            Some(loops.outline)
        })
    }

    fn read(&self, sizes: &BTreeMap<String, i64>) -> error::Result<Loops> {
        let (path, function) = (Path::new(&self.file.name), self.function.as_deref());
        let preprocess = |reversed| text::preprocess(&self.tokens, path, sizes, reversed);
        let file = preprocess(None)?;
        let choice = text::choose(&file, function, sizes)?;
        let loops = self.chosen(&file, choice.clone(), sizes, limits::PROVING)?;
        for (number, refusal) in file.undecided.iter().enumerate() {
            let what = "#if lines that a missing header may decide";
            within(number, limits::UNDECIDED, what, refusal.at)?;
            // What ends in an `#error` is not what the header does.
            let Ok(other) = preprocess(Some(number)) else {
                continue;
            };
            let does_same = |changed| {
                let read = self.chosen(&other, changed, sizes, limits::PROVING);
                read.is_ok_and(|other| other.do_what(&loops))
            };
            let changed = text::choose(&other, function, sizes);
            let is_same = changed.is_ok_and(|code| code.has_code_of(&choice) || does_same(code));
            if !is_same {
                return Err(refusal.clone());
            }
        }
        Ok(loops)
    }

    fn chosen(
        &self,
        file: &Preprocessed,
        mut choice: Choice,
        sizes: &BTreeMap<String, i64>,
        proving: usize,
    ) -> error::Result<Loops> {
        let syntax = Syntax::parse(std::mem::take(&mut choice.tokens))?;
        let mut reading = read::read(&syntax, sizes, proving)?;
        unroll::unroll(&mut reading.routine.body);
        results::remove_unread_integers(&mut reading.routine);
        let results = results::results(&reading.routine);
        let stem = Path::new(&self.file.name).file_stem().unwrap_or_default();
        let function = choice.function.clone().filter(|name| name != "main");
        let name = function.unwrap_or_else(|| stem.to_string_lossy().into_owned());
        let mut open_names = file.mentioned.clone();
        let unknown = Vec::from_iter(
            sizes
                .keys()
                .filter(|name| !open_names.remove(name.as_str())),
        );
        Ok(Loops {
            outline: outline::outline(name, &self.file, &reading.routine),
            as_written: emit::as_written(&self.file, &syntax, &reading, &results)?,
            notes: notes::notes(&self.file, &choice, &reading, &unknown),
            open_names,
            undefined: reading.undefined.map(|refusal| self.file.error(refusal)),
            routine: reading.routine.into(),
            results,
            file: self.file.clone(),
        })
    }
}

/// Loops whose sizes are known.
#[derive(Clone)]
pub struct Loops {
    file: Arc<File>,
    routine: Arc<Routine>,
    results: BTreeSet<usize>,
    outline: Outline,
    as_written: AsWritten,
    notes: Vec<String>,
    /// Those of the file and its headers that no `-D` has given.
    open_names: HashSet<Arc<str>>,
    undefined: Option<Error>,
}

impl Loops {
    /// Whether both make the same accesses and operations, shared among threads alike.
    fn do_what(&self, other: &Self) -> bool {
        let pragmas = |loops: &Self| loops.as_written.text.matches("#pragma omp").count();
        self.outline == other.outline && pragmas(self) == pragmas(other)
    }

    /// What they touch and compute. The arrays that they use come in the order of declaration.
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// What the user should be told: which function was taken, and what was left out or assumed.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether defining this macro may change them. Their C has been preprocessed without it.
    pub fn may_depend_on(&self, name: &str) -> bool {
        self.open_names.contains(name)
    }

    /// C that runs them. A division by data may trap, whatever [`Self::check_bounds`] says.
    pub fn as_written(&self) -> AsWritten {
        self.as_written.clone()
    }

    /// Proves that every access stays inside its array, and that every loop makes the passes that
    /// the outline has. Without that, a time would mean nothing, and a kernel would compute otherwise.
    pub fn check_bounds(&self) -> Result<(), Error> {
        self.undefined.clone().map_or(Ok(()), Err)
    }

    /// A kernel with the same meaning, or why kernroof cannot compile these loops.
    pub fn kernel(&self) -> Result<Compiled, Error> {
        self.check_bounds()?;
        let lower = || kernel::lower(&self.outline.name, &self.routine, &self.results);
        with_deep_stack(lower).map_err(|refusal| self.file.error(refusal))
    }
}

impl fmt::Debug for Loops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outline.fmt(f)
    }
}
