//! Reads loops from C source: for the models, for running them as written, and for compiling them.
//!
//! `text` has the compiler preprocess a file, and parses the function that matters. `read` runs that
//! once with symbolic counters, which gives a `routine` and, through `prove`, a proof that C defines it.
//! From the routine come the `outline` and the `kernel`; `emit` writes the C that runs it.

mod emit;
mod error;
mod kernel;
pub mod limits;
mod nests;
mod notes;
mod outline;
mod prove;
mod read;
mod results;
mod rewrite;
mod routine;
mod spelling;
mod text;
mod unit;
mod unroll;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use kernroof_ir::outline::Outline;

pub use error::Error;
pub use kernel::Compiled;
pub use nests::Nest;
pub use rewrite::Rewritten;
pub use spelling::{c_literal, c_type};
pub use text::{Options, Reliance};
pub use unit::{ArrayArgument, ArrayMember, AsWritten, RowStarts, ScalarArgument};

use error::{Position, Reason, Refusal, listed};
use limits::with_deep_stack;
use read::Reading;
use routine::Uses;
use text::{Choice, File, Language, Preprocessed, Preprocessor, Purpose, Syntax, Token};

/// A C file: whole functions, or bare declarations and loops.
#[derive(Clone, Debug)]
pub struct Source {
    preprocessor: Arc<Preprocessor>,
    sizes: OnceLock<Vec<String>>,
}

impl Source {
    /// Reads a file's bytes. `name` is its path, beside which headers are sought. As `#if` can
    /// depend on the sizes, most refusals come from [`Self::with`].
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        Self::parse_with(name, bytes, &Options::default())
    }

    /// The same with all options. A `compile_commands.json` near the file adds to them.
    pub fn parse_with(name: &str, bytes: &[u8], options: &Options) -> Result<Self, Error> {
        let unread = File::new(name, String::new());
        let text = File::decode(bytes).map_err(|refusal| unread.error(refusal))?;
        let file = File::new(name, text);
        let is_chosen = options.function.is_some() || options.line.is_some();
        if let Some(reason) = Language::of(name.as_ref()).and_then(|own| own.refusal(is_chosen)) {
            return Err(unread.error(reason.at(Position(0))));
        }
        let preprocessor = Preprocessor::new(file.clone(), options);
        Ok(Self {
            preprocessor: preprocessor.map_err(|refusal| file.error(refusal))?.into(),
            sizes: OnceLock::new(),
        })
    }

    /// Whether a file's name is that of source code in C, or in a language that is taken for it.
    pub fn is_named_like(path: &Path) -> bool {
        Language::of(path).is_some_and(|language| language != Language::Python)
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
        with_deep_stack(|| self.read(sizes))
    }

    /// The outline of [`Self::with`], for trying many sizes of loops that have been read once. It takes
    /// little effort over proofs, so an array whose length is not declared may come out longer.
    pub fn sketch(&self, sizes: &BTreeMap<String, i64>) -> Option<Outline> {
        with_deep_stack(|| {
            let file = self.preprocessor.run(sizes, Purpose::Sketch);
            let choice = self.choose(&file, sizes).ok()?;
            let loops = self.chosen(&file, choice, sizes, limits::SKETCHING).ok()?;
            Some(loops.outline)
        })
    }

    fn read(&self, sizes: &BTreeMap<String, i64>) -> Result<Loops, Error> {
        let file = self.preprocessor.run(sizes, Purpose::Reading);
        let choice = self.choose(&file, sizes);
        let choice = choice.map_err(|refusal| self.error(refusal, &file, None))?;
        let loops = self.chosen(&file, choice.clone(), sizes, limits::PROVING);
        let check = |loops| self.check_guesses(&file, &choice, loops, sizes);
        let mut loops =
            (loops.and_then(check)).map_err(|refusal| self.error(refusal, &file, Some(&choice)))?;
        loops.reliance = Reliance::of(&self.preprocessor.sources.tokens, &file.tokens);
        Ok(loops)
    }

    fn choose(&self, file: &Preprocessed, sizes: &BTreeMap<String, i64>) -> error::Result<Choice> {
        file.failure.clone().map_or(Ok(()), Err)?;
        let Preprocessor {
            sources, options, ..
        } = &*self.preprocessor;
        text::choose(&sources.file, file, options, sizes)
    }

    /// Refuses loops that would be others if a missing header defined what an `#if` asks for.
    fn check_guesses(
        &self,
        file: &Preprocessed,
        choice: &Choice,
        loops: Loops,
        sizes: &BTreeMap<String, i64>,
    ) -> error::Result<Loops> {
        for guess in text::guesses(&self.preprocessor.sources, file)? {
            let other = self
                .preprocessor
                .run(sizes, Purpose::Guess(&guess.directives));
            let does_same = |changed| {
                let read = self.chosen(&other, changed, sizes, limits::PROVING);
                read.is_ok_and(|other| other.do_what(&loops))
            };
            let is_same = |code: Choice| code.has_code_of(choice) || does_same(code);
            // What ends in an `#error` is not what the header does.
            if other.failure.is_none() && !self.choose(&other, sizes).is_ok_and(is_same) {
                return Err(guess.refusal);
            }
        }
        Ok(loops)
    }

    /// With the deeper cause in place of bad syntax, and with what the user can do about it.
    fn error(&self, mut refusal: Refusal, file: &Preprocessed, choice: Option<&Choice>) -> Error {
        let text = self.preprocessor.sources.file.with_origins(&file.origins);
        let language = Language::of(text.name.as_ref()).unwrap_or(Language::C);
        let tokens = choice.map_or(&file.tokens, |choice| &choice.tokens);
        let for_variable = (self.preprocessor.macro_for_variable())
            .filter(|_| matches!(*refusal.reason, Reason::Syntax(_)));
        if let Some(cause) = for_variable.or_else(|| language.cause_of(&refusal, tokens)) {
            *refusal.reason = cause;
        }
        let mut error = text.error(refusal);
        if let Reason::MissingSizes(sizes) = &*error.reason {
            error.context = notes::open_globals(&text, tokens, sizes);
        }
        if let Some(Choice {
            function: Some(function),
            others,
            ..
        }) = choice
        {
            let others = match &others[..] {
                [] => String::new(),
                _ => format!(", as in {}", listed(others)),
            };
            error.context.push(format!(
                "While reading {function}(); --function or --line chooses other loops{others}."
            ));
        }
        if !matches!(*error.reason, Reason::MissingHeader { .. }) {
            error.context.extend(self.about_headers(file));
        }
        error
    }

    fn about_headers(&self, file: &Preprocessed) -> impl Iterator<Item = String> {
        let missing = (!file.missing.is_empty()).then(|| {
            let headers = error::printable(&listed(&file.missing));
            format!("Not found, and left out: {headers}; -I gives the folder of a header.")
        });
        let recorded = self
            .preprocessor
            .flags
            .note
            .as_deref()
            .map(error::printable);
        missing.into_iter().chain(recorded)
    }

    fn chosen(
        &self,
        file: &Preprocessed,
        choice: Choice,
        sizes: &BTreeMap<String, i64>,
        proving: usize,
    ) -> error::Result<Loops> {
        text::check_words(&choice.tokens)?;
        let syntax = Syntax::parse(choice.tokens.clone())?;
        let reading = read::read(&syntax, sizes, proving)?;
        let taken = Uses::of(&reading.routine.body).loops;
        let text = self.preprocessor.sources.file.with_origins(&file.origins);
        let text = text.at_home_with(taken.iter().map(|own| own.at));
        let stem = Path::new(&text.name).file_stem().unwrap_or_default();
        let function = choice.function.clone().filter(|name| name != "main");
        let name = function.unwrap_or_else(|| stem.to_string_lossy().into_owned());
        let mut loops = Loops::of(name, &text.into(), syntax, reading, sizes)?;
        let is_mentioned = |word: &str| {
            word.chars().all(char::is_numeric) || self.preprocessor.names.mentioned.contains(word)
        };
        let is_known = |name: &str| {
            let mut words = name.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            words.all(is_mentioned)
                || (loops.reading.routine.variables.iter()).any(|own| own.name == name)
        };
        let unknown = Vec::from_iter(sizes.keys().filter(|name| !is_known(name)));
        loops.notes = notes::notes(&loops.file, &choice, &loops.reading, &unknown);
        loops.notes.extend(self.about_headers(file));
        loops.recorded_flags = self.preprocessor.flags.recorded.clone();
        let undefined = loops.reading.undefined.clone();
        loops.undefined = undefined.map(|refusal| self.error(refusal, file, Some(&choice)));
        Ok(loops)
    }
}

/// Loops whose sizes are known.
#[derive(Clone)]
pub struct Loops {
    file: Arc<File>,
    tokens: Arc<[Token]>,
    sizes: BTreeMap<String, i64>,
    reading: Arc<Reading>,
    results: BTreeSet<usize>,
    outline: Outline,
    as_written: AsWritten,
    nests: Vec<Nest>,
    with_clocks: String,
    notes: Vec<String>,
    recorded_flags: Option<String>,
    reliance: Reliance,
    undefined: Option<Error>,
}

impl Loops {
    /// Those of the last function in `syntax`, without notes.
    fn of(
        name: String,
        file: &Arc<File>,
        syntax: Syntax,
        mut reading: Reading,
        sizes: &BTreeMap<String, i64>,
    ) -> error::Result<Self> {
        unroll::unroll(&mut reading.routine.body);
        results::remove_unread_integers(&mut reading.routine);
        let results = results::results(&reading.routine);
        let nests = nests::nests(file, &syntax, &reading);
        let emit = |clocked| emit::as_written(file, &syntax, &reading, &results, clocked);
        Ok(Self {
            outline: outline::outline(name, file, &reading.routine),
            as_written: emit(&[])?,
            with_clocks: emit(&nests)?.text,
            nests,
            notes: Vec::new(),
            recorded_flags: None,
            reliance: Reliance::default(),
            undefined: reading.undefined.clone().map(|refusal| file.error(refusal)),
            reading: reading.into(),
            results,
            tokens: syntax.tokens.into(),
            sizes: sizes.clone(),
            file: file.clone(),
        })
    }

    /// What other tokens make of the same sizes, if their bounds can be proved.
    fn with_tokens(&self, tokens: Vec<Token>) -> Option<Self> {
        let (name, syntax) = (self.outline.name.clone(), Syntax::parse(tokens).ok()?);
        let reading = read::read(&syntax, &self.sizes, limits::PROVING).ok()?;
        let mut loops = Self::of(name, &self.file, syntax, reading, &self.sizes).ok()?;
        loops.reliance = self.reliance;
        loops.undefined.is_none().then_some(loops)
    }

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

    /// The flags for speed that the project's `compile_commands.json` has for them, unless the
    /// options have some.
    pub fn recorded_flags(&self) -> Option<&str> {
        self.recorded_flags.as_deref()
    }

    /// What their whole file relies on, which a flag must not take away.
    pub fn reliance(&self) -> Reliance {
        self.reliance
    }

    /// C that runs them. A division by data may trap, whatever [`Self::check_bounds`] says.
    pub fn as_written(&self) -> AsWritten {
        self.as_written.clone()
    }

    /// The nests that can be timed apart, in the order in which they first run.
    pub fn nests(&self) -> &[Nest] {
        &self.nests
    }

    /// The text of [`Self::as_written`], with a clock around each of those.
    pub fn with_clocks(&self) -> &str {
        &self.with_clocks
    }

    /// Proves that every access stays inside its array, and that every loop makes the passes that
    /// the outline has. Without that, a time would mean nothing, and a kernel would compute otherwise.
    pub fn check_bounds(&self) -> Result<(), Error> {
        self.undefined.clone().map_or(Ok(()), Err)
    }

    /// A kernel with the same meaning, or why kernroof cannot compile these loops.
    pub fn kernel(&self) -> Result<Compiled, Error> {
        self.check_bounds()?;
        let lower = || kernel::lower(&self.outline.name, &self.reading.routine, &self.results);
        with_deep_stack(lower).map_err(|refusal| self.file.error(refusal))
    }
}

impl fmt::Debug for Loops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outline.fmt(f)
    }
}
