//! The user's own files: the one that is given, and the headers that it may lead to.
//!
//! No directive is carried out here, so all of this holds for both sides of each `#if`.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernroof_toolchain::read_at_most;

use super::file::File;
use super::flags::Flags;
use super::lexer::{OF_TYPES, Token, closing, is, lex};
use crate::error::{Position, Result, within};
use crate::limits;

/// Headers that only declare what cannot be read, and define no macro of the user's.
const NEVER_OPENED: &str =
    "omp openacc mpi likwid likwid-marker papi cblas windows arm_neon arm_sve";

/// What an `#include` leads to.
#[derive(Clone, Debug, PartialEq)]
pub enum Header {
    /// A part of the file.
    Own(usize),
    /// The compiler seeks it by what follows `#include`. Otherwise it may be a part `beside` the file.
    Sought {
        spelling: String,
        beside: Option<usize>,
    },
    Skipped,
}

/// The part that has the directives of the flags.
pub const OF_FLAGS: usize = 1;

#[derive(Debug)]
pub struct Sources {
    pub file: File,
    /// Those of each part.
    pub tokens: Vec<Vec<Token>>,
    /// Each with the place of what follows `#include`.
    pub includes: Vec<(Position, Header)>,
    numbers: HashMap<PathBuf, usize>,
}

/// The words of a line that starts with `#`.
pub struct Directive<'a> {
    pub name: &'a Token,
    pub rest: &'a [Token],
}

impl Directive<'_> {
    pub fn is_test(&self) -> bool {
        (self.name).is_any(&["if", "elif", "ifdef", "ifndef", "elifdef", "elifndef"])
    }
}

pub fn lines(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    tokens.chunk_by(|_, next| !next.starts_line)
}

pub fn directives(tokens: &[Token]) -> impl Iterator<Item = Directive<'_>> {
    lines(tokens).filter_map(|line| match line {
        [hash, name, rest @ ..] if hash.is("#") => Some(Directive { name, rest }),
        _ => None,
    })
}

impl Sources {
    pub fn new(mut file: File, flags: &Flags) -> Result<Self> {
        file.add(
            "the compiler's flags",
            flags.directives.clone(),
            Position(0),
        );
        let own = Path::new(&file.name).canonicalize().ok();
        let mut sources = Self {
            tokens: vec![lex(&file.parts[0].text, 0)?],
            includes: Vec::new(),
            numbers: own.map(|path| (path, 0)).into_iter().collect(),
            file,
        };
        sources.find_headers(0, flags);
        let mut count = 0;
        while let Some(part) = sources.file.parts.get(sources.tokens.len()) {
            // The compiler says what is wrong with a header, if it ever reads it.
            let tokens = lex(&part.text, part.start).unwrap_or_default();
            count += tokens.len();
            within(count, limits::TOKENS, "tokens in headers", part.included_at)?;
            sources.tokens.push(tokens);
            sources.find_headers(sources.tokens.len() - 1, flags);
        }
        Ok(sources)
    }

    fn find_headers(&mut self, part: usize, flags: &Flags) {
        let includes = directives(&self.tokens[part]).filter(|line| line.name.is("include"));
        let names = includes.filter_map(|line| Some((line.rest.first()?.at, joined(line.rest))));
        for (at, spelling) in Vec::from_iter(names) {
            let header = self.header(&spelling, at, flags);
            self.includes.push((at, header));
        }
    }

    /// One in quotes is sought as by a compiler, and then beside the file that is given.
    fn header(&mut self, spelling: &str, at: Position, flags: &Flags) -> Header {
        let is_quoted = spelling.starts_with('"');
        let name =
            (spelling.strip_prefix(['"', '<'])).and_then(|rest| rest.split(['"', '>']).next());
        let Some(name) = name else {
            let (spelling, beside) = (spelling.to_owned(), None);
            return Header::Sought { spelling, beside };
        };
        let folder_of = |part: usize| {
            let path = Path::new(&self.file.parts[part].name);
            path.parent().unwrap_or(path).to_owned()
        };
        let is_of_flags = self.file.part_of(at) == OF_FLAGS;
        let near = [
            if is_of_flags {
                0
            } else {
                self.file.part_of(at)
            },
            0,
        ]
        .map(folder_of);
        // A compiler takes these for the system's, whatever its flags say.
        let of_user = (flags.folders.iter()).filter(|&folder| folder != Path::new("/usr/include"));
        let (first, last) = near.split_at(1);
        let quoted = |folders| <[PathBuf]>::iter(folders).filter(|_| is_quoted);
        let folders = quoted(first).chain(of_user).chain(quoted(last));
        if let Some(part) = self.load(name, folders, at) {
            return Header::Own(part);
        }
        let is_skipped = match name.strip_suffix(".h") {
            Some(stem) => {
                stem.ends_with("intrin") || NEVER_OPENED.split(' ').any(|own| own == stem)
            }
            // Those of C++.
            None => !is_quoted && !name.contains(['.', '/']),
        };
        if is_skipped {
            return Header::Skipped;
        }
        // Its macros stand for one of several functions, and so cannot be read.
        let name = if name == "tgmath.h" { "math.h" } else { name };
        Header::Sought {
            spelling: format!("<{name}>"),
            beside: self.load(name, near.iter(), at),
        }
    }

    /// Gives the number of the part.
    fn load<'a>(
        &mut self,
        name: &str,
        folders: impl Iterator<Item = &'a PathBuf>,
        at: Position,
    ) -> Option<usize> {
        let mut paths = folders.map(|folder| folder.join(name));
        let path = paths.find(|path| path.is_file())?;
        let (identity, next) = (path.canonicalize().ok()?, self.file.parts.len());
        let number = *self.numbers.entry(identity).or_insert(next);
        if number == next {
            let bytes =
                read_at_most(&path, limits::FILE_BYTES as u64).map_err(|why| why.to_string());
            let text =
                bytes.and_then(|own| File::decode(&own).map_err(|why| why.reason.to_string()));
            let text =
                text.unwrap_or_else(|why| format!("#error this header cannot be read: {why}"));
            let leading = self.file.part_of(at);
            let included_at = match leading {
                0 => at,
                _ => self.file.parts[leading].included_at,
            };
            self.file.add(&path.to_string_lossy(), text, included_at);
        }
        Some(number)
    }
}

/// The tokens as they are written.
fn joined(tokens: &[Token]) -> String {
    let written = |token: &Token| {
        let space = if token.follows_space { " " } else { "" };
        match &token.content {
            Some(content) => format!("{space}\"{content}\""),
            None => format!("{space}{}", token.text),
        }
    };
    String::from_iter(tokens.iter().map(written)).trim().into()
}

/// What the files do with their names.
#[derive(Debug, Default)]
pub struct Names {
    pub mentioned: HashSet<Arc<str>>,
    /// Those of a `#define`.
    pub defined: HashSet<Arc<str>>,
    /// Those of an `#if` or `#undef`, and of the macros that it has.
    pub tested: HashSet<Arc<str>>,
    /// Those whose values may decide an `#if`.
    pub evaluated: HashSet<Arc<str>>,
    /// Those that are evidently variables, types or functions.
    pub declared: HashSet<Arc<str>>,
}

impl Names {
    pub fn of(sources: &Sources) -> Self {
        let (mut names, mut unread) = (Self::default(), Vec::new());
        let mut bodies = HashMap::<&str, Vec<&[Token]>>::new();
        for tokens in &sources.tokens {
            let words = tokens
                .iter()
                .filter(|token| token.is_word() || token.is("##"));
            (names.mentioned).extend(words.map(|word| word.text.clone()));
            let declared = (1..tokens.len()).filter(|&at| is_declared(tokens, at));
            (names.declared).extend(declared.map(|at| tokens[at].text.clone()));
            for line in directives(tokens) {
                match (&*line.name.text, line.rest) {
                    ("define", [name, body @ ..]) => {
                        names.defined.insert(name.text.clone());
                        bodies.entry(&name.text).or_default().push(body);
                    }
                    ("if" | "elif", test) => unread.push((test, &test[..0])),
                    (word, [name, ..]) if line.is_test() || word == "undef" => {
                        names.tested.insert(name.text.clone());
                    }
                    _ => {}
                }
            }
        }
        while let Some((test, parameters)) = unread.pop() {
            for (at, word) in test.iter().enumerate() {
                if !word.is_word() || parameters.iter().any(|own| own.text == word.text) {
                    continue;
                }
                names.tested.insert(word.text.clone());
                let is_only_asked_for = test[..at].iter().rfind(|before| !before.is("("));
                if !is_only_asked_for.is_some_and(|before| before.is("defined"))
                    && names.evaluated.insert(word.text.clone())
                {
                    let own = bodies.get(&*word.text).into_iter().flatten();
                    unread.extend(own.map(|body| (*body, parameters_of(body))));
                }
            }
        }
        names
    }
}

/// `body` follows the name in a `#define`.
pub fn parameters_of(body: &[Token]) -> &[Token] {
    let has_any = (body.first()).is_some_and(|next| next.is("(") && !next.follows_space);
    &body[..closing(body, 0).filter(|_| has_any).unwrap_or(0)]
}

fn is_declared(tokens: &[Token], at: usize) -> bool {
    let (before, near) = (&tokens[at - 1], &tokens[..tokens.len().min(at + 64)]);
    if !tokens[at].is_name() {
        false
    } else if is(tokens, at + 1, &["("]) {
        before.is_word() && closing(near, at + 1).is_some_and(|end| is(tokens, end + 1, &["{"]))
    } else {
        is(tokens, at + 1, &["=", "+=", "-=", "*="])
            || (before.is_any(&OF_TYPES) && is(tokens, at + 1, &[";", ",", ")", "["]))
    }
}
