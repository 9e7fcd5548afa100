//! Has the user's compiler preprocess copies of the user's files.
//!
//! A copy has the same lines, with a few words put in. So `-D` replaces a `#define`, which a
//! compiler's own `-D` does not, and a header that is missing is only noted. A size that decides no
//! `#if` stays a name, and gets its value afterwards: one run of the compiler serves all its values.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use kernroof_toolchain::CCompiler;

use super::dialects::plain_c;
use super::file::File;
use super::flags::{Flags, Options};
use super::lexer::Token;
use super::output::{MISSING, Preprocessed, copy_name};
use super::sources::{Header, Names, OF_FLAGS, Sources, directives};
use crate::error::{Position, Reason, Result};
use crate::limits;

/// Outputs that are kept.
const REMEMBERED: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose<'a> {
    Reading,
    /// A size that a macro pastes to another token may come out wrong.
    Sketch,
    /// These directives stand for each missing header.
    Guess(&'a str),
}

#[derive(Debug)]
pub struct Preprocessor {
    pub sources: Sources,
    pub names: Names,
    pub options: Options,
    pub flags: Flags,
    outputs: Mutex<HashMap<Run, Arc<Preprocessed>>>,
}

/// What one run of the compiler depends on.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Run {
    /// Each with its text. The user's files can neither define nor undefine them.
    macros: BTreeMap<String, String>,
    /// Sizes that must be no macros.
    variables: Vec<String>,
    guess: String,
}

impl Preprocessor {
    pub fn new(file: File, options: &Options) -> Result<Self> {
        let flags = Flags::new(file.name.as_ref(), options);
        let sources = Sources::new(file, &flags)?;
        Ok(Self {
            names: Names::of(&sources),
            sources,
            options: options.clone(),
            flags,
            outputs: Mutex::default(),
        })
    }

    /// `sizes` replace a `#define` of the same name, and `#if` sees them.
    pub fn run(&self, sizes: &BTreeMap<String, i64>, purpose: Purpose) -> Preprocessed {
        let (names, mut run, mut later) = (&self.names, Run::default(), HashMap::new());
        let may_paste = purpose != Purpose::Sketch && names.mentioned.contains("##");
        for (name, &value) in sizes {
            let is_defined = names.defined.contains(name.as_str());
            if names.evaluated.contains(name.as_str()) || (is_defined && may_paste) {
                run.macros.insert(name.clone(), literal(value));
            } else if is_defined || names.tested.contains(name.as_str()) {
                run.macros.insert(name.clone(), name.clone());
                later.extend(is_defined.then(|| (name.as_str(), literal(value))));
            } else if names.mentioned.contains(name.as_str()) {
                run.variables.push(name.clone());
            }
        }
        run.macros.extend(self.options.macros.iter().cloned());
        if let Purpose::Guess(directives) = purpose {
            run.guess = directives.to_owned();
        }
        let output = self.remembered(run);
        Preprocessed {
            tokens: with_values(&output.tokens, &later),
            missing: output.missing.clone(),
            reached: output.reached.clone(),
            failure: output.failure.clone(),
            library: output.library.clone(),
            origins: output.origins.clone(),
            ..*output
        }
    }

    /// A reason for bad syntax.
    pub fn macro_for_variable(&self) -> Option<Reason> {
        let own = self.options.macros.iter().map(|(name, _)| name);
        let is_variable = |name: &&String| self.names.declared.contains(name.as_str());
        let name = own.chain(&self.flags.defined).find(is_variable)?;
        Some(Reason::MacroForVariable(name.clone()))
    }

    fn remembered(&self, run: Run) -> Arc<Preprocessed> {
        let mut outputs = self.outputs.lock().unwrap_or_else(PoisonError::into_inner);
        if outputs.len() > REMEMBERED {
            outputs.clear();
        }
        let output = outputs.entry(run).or_insert_with_key(|run| {
            let mut output = Preprocessed::empty(&self.sources);
            output.failure = self.fill(&mut output, run).err();
            output.tokens = plain_c(&output.tokens);
            output.into()
        });
        output.clone()
    }

    fn fill(&self, output: &mut Preprocessed, run: &Run) -> Result<()> {
        if !self.needs_compiler() {
            output.take_as_written(&self.sources.tokens[0]);
            return Ok(());
        }
        let (copies, flags) = (self.copies(run), self.compiler_flags());
        let refuse = |why: String| Reason::Preprocessor(why).at(Position(0));
        let compiler = match &self.options.compiler {
            None => CCompiler::find().map_err(|error| error.to_string()),
            Some(command) => CCompiler::from_command(command).map_err(|_| {
                format!(
                    "the compiler {command:?} cannot be run; name a gcc or clang, or leave out -C"
                )
            }),
        };
        let done =
            (compiler.map_err(refuse)?).preprocess(&copies, &flags, limits::PREPROCESSED_BYTES);
        let done = done.map_err(|error| refuse(error.to_string()))?;
        output.take(&done, &self.sources, &self.names)
    }

    /// A bare fragment needs none.
    fn needs_compiler(&self) -> bool {
        let mut lines = self.sources.tokens.iter().flat_map(|own| directives(own));
        let is_builtin = |name: &Arc<str>| name.starts_with("__") || &**name == "_Pragma";
        lines.any(|line| !line.name.is("pragma"))
            || self.names.mentioned.iter().any(is_builtin)
            || !(self.options.macros.is_empty() && self.standard_macros().is_empty())
    }

    fn compiler_flags(&self) -> Vec<String> {
        let mut flags = self.flags.speed.clone();
        // They would only bring in more of the system's headers.
        flags.retain(|flag| !flag.starts_with("-O"));
        let own = Path::new(&self.sources.file.name).with_file_name(".");
        flags.extend(["-fopenmp", "-Ulinux", "-Uunix", "-iquote"].map(String::from));
        flags.push(own.to_string_lossy().into_owned());
        let folders = self.flags.folders.iter();
        flags.extend(folders.map(|folder| format!("-I{}", Path::new(".").join(folder).display())));
        flags
    }

    /// The definitions of those that the files use and leave to others.
    fn standard_macros(&self) -> String {
        let names = &self.names;
        let is_left = |name: &str| {
            let own = [&names.defined, &names.tested, &names.declared];
            let is_own = !name.starts_with('_') && own.iter().any(|some| some.contains(name));
            names.mentioned.contains(name) && !is_own
        };
        let used = definitions(include_str!("standard.h")).filter(|(name, _)| is_left(name));
        let mut text = String::from_iter(used.flat_map(|(_, line)| [line, "\n"]));
        if is_left("complex") && !names.mentioned.contains("typedef") {
            text += "#define complex _Complex\n#define I 1.0fi\n";
        }
        text
    }

    /// Names and texts. The first includes the rest.
    fn copies(&self, run: &Run) -> Vec<(String, String)> {
        let define = |(name, text)| format!("#undef {name}\n#define {name} {text}\n");
        let macros = String::from_iter(run.macros.iter().map(define));
        let [of_flags, own] = [OF_FLAGS, 0].map(copy_name);
        let standard = self.standard_macros();
        let start = format!("{standard}{macros}#include \"{of_flags}\"\n#include \"{own}\"\n");
        let mut copies = vec![
            ("start.c".to_owned(), start),
            (copy_name("after"), after_a_foreign_header(run) + &macros),
            (copy_name("guess"), run.guess.clone()),
            (copy_name("nothing"), String::new()),
        ];
        let mut insertions = self.insertions(run);
        for (at, header) in &self.sources.includes {
            let name = match header {
                Header::Own(part) => copy_name(part),
                Header::Skipped => copy_name("nothing"),
                Header::Sought { spelling, beside } => {
                    let text = search(spelling, *beside);
                    let known = copies.iter().position(|(_, other)| *other == text);
                    let name = copy_name(format!("search-{}", known.unwrap_or(copies.len())));
                    copies.extend(known.is_none().then(|| (name.clone(), text)));
                    name
                }
            };
            // A compiler passes over what follows the name.
            insertions.insert(*at, format!(" \"{name}\" "));
        }
        for (number, part) in self.sources.file.parts.iter().enumerate() {
            let mut text = part.text.clone() + "\n";
            let span = Position(part.start)..Position(part.start + part.text.len());
            for (at, words) in insertions.range(span).rev() {
                text.insert_str(at.0 - part.start, words);
            }
            copies.push((copy_name(number), text));
        }
        copies
    }

    /// What takes the effect from directives that would undo a `-D`. One that renumbers the lines
    /// becomes a pragma, which comes out if it counts.
    fn insertions(&self, run: &Run) -> BTreeMap<Position, String> {
        let lines = self.sources.tokens.iter().flat_map(|own| directives(own));
        let insertions = lines.filter_map(|line| match (&*line.name.text, line.rest) {
            ("define" | "undef", [name, ..]) if run.macros.contains_key(&*name.text) => {
                Some((name.at, "kernroof_replaced_"))
            }
            ("line", _) => Some((line.name.at, "pragma kernroof ")),
            (word, _) if word.starts_with(char::is_numeric) => {
                Some((line.name.at, "pragma kernroof line "))
            }
            _ => None,
        });
        insertions.map(|(at, words)| (at, words.into())).collect()
    }
}

/// Each line with its macro's name.
fn definitions(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| {
        let name = line.strip_prefix("#define ")?.split([' ', '(']).next()?;
        Some((name, line))
    })
}

/// A header that includes another if the compiler finds it.
fn search(spelling: &str, beside: Option<usize>) -> String {
    let otherwise = match beside {
        Some(part) => format!("#include \"{}\"", copy_name(part)),
        None => {
            let name = spelling.replace(['<', '>', '"', '\\'], "");
            format!("{MISSING} \"{name}\"\n#include \"{}\"", copy_name("guess"))
        }
    };
    let after = copy_name("after");
    format!(
        "#if __has_include({spelling})\n#include {spelling}\n#include \"{after}\"\n\
         #else\n{otherwise}\n#endif\n"
    )
}

fn after_a_foreign_header(run: &Run) -> String {
    let of_system = include_str!("standard.h").split("\n\n").take(1);
    let replace = |(name, line)| format!("#ifdef {name}\n#undef {name}\n{line}\n#endif\n");
    let refuse = |name| {
        let why = "is the system's, or is named by a macro";
        format!("#ifdef {name}\n#error -D cannot replace {name}, whose header {why}\n#endif\n")
    };
    let replaced = of_system.flat_map(definitions).map(replace);
    replaced.chain(run.variables.iter().map(refuse)).collect()
}

fn literal(value: i64) -> String {
    match value {
        0.. => value.to_string(),
        _ => format!("( - {} )", value.unsigned_abs()),
    }
}

fn with_values(tokens: &[Token], values: &HashMap<&str, String>) -> Vec<Token> {
    let in_pragma = |line: &String| {
        let words = line
            .split(' ')
            .map(|word| values.get(word).map_or(word, String::as_str));
        Vec::from_iter(words).join(" ")
    };
    let mut done = Vec::with_capacity(tokens.len());
    for token in tokens {
        match (values.get(&*token.text), &token.pragmas) {
            (Some(value), _) => done.extend(Token::words(value, token.at)),
            (None, Some(lines)) => done.push(Token {
                pragmas: Some(lines.iter().map(in_pragma).collect()),
                ..token.clone()
            }),
            (None, None) => done.push(token.clone()),
        }
    }
    done
}
