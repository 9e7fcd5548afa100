//! Reads loops from C source: for the models, for running them as written, and for compiling them.
//!
//! `text` preprocesses a file and parses the function that matters. `read` runs that function once
//! with symbolic counters, which gives a `program` and, through `prove`, a proof that it is safe.
//! From the program come the `outline` and the `kernel`; `emit` writes the C that runs it.

mod emit;
mod error;
mod kernel;
pub mod limits;
mod notes;
mod outline;
mod program;
mod prove;
mod read;
mod results;
mod spelling;
mod text;
mod unit;
mod unroll;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use kernroof_ir::outline::Outline;

pub use error::{Error, Reason};
pub use kernel::Compiled;
pub use spelling::{c_literal, c_type};
pub use unit::{ArrayArgument, AsWritten, ScalarArgument};

use error::within;
use limits::with_deep_stack;
use program::Program;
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
        let text = File::decode(bytes).map_err(|it| File::new(name, String::new()).error(it))?;
        let file = File::new(name, text);
        Ok(Self {
            tokens: text::lex(&file.text).map_err(|it| file.error(it))?,
            file: file.into(),
            function: function.map(str::to_owned),
            sizes: OnceLock::new(),
        })
    }

    /// The names that need a `-D`, in alphabetical order.
    pub fn sizes(&self) -> &[String] {
        self.sizes.get_or_init(
            || match self.with(&BTreeMap::new()).map_err(|it| *it.reason) {
                Err(Reason::MissingSizes(names)) => names,
                _ => Vec::new(),
            },
        )
    }

    /// The loops for these sizes, which also replace `#define`s and the initialisers of scalars.
    pub fn with(&self, sizes: &BTreeMap<String, i64>) -> Result<Loops, Error> {
        with_deep_stack(|| self.read(sizes)).map_err(|it| self.file.error(it))
    }

    fn read(&self, sizes: &BTreeMap<String, i64>) -> error::Result<Loops> {
        let (path, function) = (Path::new(&self.file.name), self.function.as_deref());
        let preprocess = |reversed| text::preprocess(&self.tokens, path, sizes, reversed);
        let file = preprocess(None)?;
        let choice = text::choose(&file, function, sizes)?;
        let loops = self.chosen(&file, choice.clone(), sizes)?;
        for (number, refusal) in file.undecided.iter().enumerate() {
            within(
                number,
                limits::UNDECIDED,
                "#if lines that a missing header may decide",
                refusal.at,
            )?;
            // What ends in an `#error` is not what the header does.
            let Ok(other) = preprocess(Some(number)) else {
                continue;
            };
            let is_same = text::choose(&other, function, sizes).is_ok_and(|changed| {
                changed.has_code_of(&choice)
                    || self
                        .chosen(&other, changed, sizes)
                        .is_ok_and(|other| other.do_what(&loops))
            });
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
    ) -> error::Result<Loops> {
        let syntax = Syntax::parse(std::mem::take(&mut choice.tokens))?;
        let reading = read::read(&syntax, sizes)?;
        let results = results::results(&reading.program);
        let stem = Path::new(&self.file.name).file_stem();
        let stem = stem.map_or(String::new(), |it| it.to_string_lossy().into_owned());
        let name = choice
            .function
            .clone()
            .filter(|it| it != "main")
            .unwrap_or(stem);
        Ok(Loops {
            outline: outline::outline(name, &self.file, &reading.program),
            as_written: emit::as_written(&self.file, &syntax, &reading, &results)?,
            notes: notes::notes(&self.file, (file, sizes), &choice, &reading),
            open_names: file
                .mentioned
                .iter()
                .filter(|&name| !sizes.contains_key(&**name))
                .cloned()
                .collect(),
            danger: reading.shapes.danger.map(|it| self.file.error(it)),
            program: reading.program.into(),
            results,
            file: self.file.clone(),
        })
    }
}

/// Loops whose sizes are known.
#[derive(Clone)]
pub struct Loops {
    file: Arc<File>,
    program: Arc<Program>,
    results: BTreeSet<usize>,
    outline: Outline,
    as_written: AsWritten,
    notes: Vec<String>,
    /// Those of the file and its headers that no `-D` has given.
    open_names: HashSet<Arc<str>>,
    danger: Option<Error>,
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

    /// C that runs them, soundly if [`Self::check_bounds`] says so. A division by data may still trap.
    pub fn as_written(&self) -> AsWritten {
        self.as_written.clone()
    }

    /// Proves that every access stays inside its array, and that every loop ends. Without that,
    /// a time would mean nothing, and a kernel would not be safe.
    pub fn check_bounds(&self) -> Result<(), Error> {
        self.danger.clone().map_or(Ok(()), Err)
    }

    /// A kernel with the same meaning, or why kernroof cannot compile these loops.
    pub fn kernel(&self) -> Result<Compiled, Error> {
        self.check_bounds()?;
        let lower = || kernel::lower(&self.outline.name, &self.program, &self.results);
        with_deep_stack(lower).map_err(|it| self.file.error(it))
    }
}

impl fmt::Debug for Loops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outline.fmt(f)
    }
}
