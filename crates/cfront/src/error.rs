//! Refusals: a reason, and the place in the source that it is about.

use std::fmt;

/// A byte offset into the decoded file and its headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub usize);

/// Why some C is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Reason {
    #[error("{}", missing(.0))]
    MissingSizes(Vec<String>),
    #[error("-D {name} {value} does not fit '{name}', whose type is {ty}")]
    SizeOutOfRange {
        name: String,
        value: i64,
        ty: &'static str,
    },
    #[error("more than {limit} {what}, which is the limit")]
    TooLarge { what: &'static str, limit: usize },
    #[error("this is not a text file; expected C source")]
    NotText,
    #[error("{0}")]
    Syntax(String),
    #[error("there is no loop in {0}")]
    NoLoop(&'static str),
    #[error("there is no function '{name}' with a loop; {choices}")]
    NoSuchFunction { name: String, choices: String },
    #[error("'{0}' is not declared; declare it in this file or in a header")]
    Undeclared(String),
    #[error(
        "the type '{0}' is not known; add a typedef or #define for it to this file or to a header"
    )]
    UnknownType(String),
    #[error(
        "what '{0}' does is not known; define it in this file, or keep to the functions of math.h"
    )]
    UnknownCall(String),
    #[error(
        "{header} was not found, and the loops depend on whether it defines {name}; give its \
         folder with -I, or give -D {name} VALUE, or write #undef {name} before this line"
    )]
    MissingHeader { header: String, name: String },
    #[error("{0}")]
    Preprocessor(String),
    #[error(
        "{0} is a variable, which a macro would replace; give -D {0} VALUE, with a whole number"
    )]
    MacroForVariable(String),
    #[error("there is no loop at line {line}; {choices}")]
    NoSuchLine { line: usize, choices: String },
    #[error(
        "this is Fortran, and kernroof reads C; write the loops in C, with the subscripts of each \
         array in reverse order"
    )]
    Fortran,
    #[error(
        "this is Python, and loops are read from C; kernroof analyze runs a script, and in Python \
         kernroof.model(kernel, shape=...) predicts a stencil without running it"
    )]
    Python,
    #[error(
        "this is CUDA, and kernroof reads C for a CPU; build the program, and run kernroof analyze \
         ./PROGRAM to have its kernels measured. --function takes a function of plain C from it"
    )]
    Cuda,
    #[error(
        "this is C++, of which kernroof reads only what is also C; move the loops into a function \
         that takes pointers and sizes, and name it with --function"
    )]
    Cpp,
    #[error("void or a pointer to it cannot be modelled; give it its elements' type")]
    Untyped,
    #[error("this jump cannot be followed; {0}")]
    Jump(&'static str),
    #[error("{what} cannot be modelled; {fix}")]
    Unsupported {
        what: &'static str,
        fix: &'static str,
    },
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the number of passes of this loop is not known: {0}")]
    NotCounted(&'static str),
    #[error(
        "this {0} cannot be followed; build it from loop counters, sizes and elements of integer \
         arrays, with + - * / % min and max"
    )]
    NotFollowed(&'static str),
    #[error("this length is {0} with these sizes; expected at least 1")]
    EmptyAxis(i64),
    #[error("the number of bytes of this array is {0} with these sizes; expected at most 2^56")]
    LargeArray(i128),
    #[error(
        "the number of elements of this table or local array is {0} with these sizes; expected at \
         most 1024; declare it at the top of the function, without values"
    )]
    LargeTable(i64),
    #[error("this pointer's type differs from that of the array '{0}', in its elements or rows")]
    PointerType(String),
    #[error("{0} can reach index {1}")]
    OutOfBounds(String, String),
    #[error("{0} can reach {1}, which does not fit its type, {2}; use long")]
    Overflow(&'static str, i128, &'static str),
    /// C may leave what the loops do undefined.
    #[error("{0}")]
    Undefined(&'static str),
    #[error("{0}")]
    NotCompiled(&'static str),
}

fn missing(names: &[String]) -> String {
    let flag = |name: &String| {
        let is_plain = |letter: char| letter.is_alphanumeric() || "_.".contains(letter);
        let quote = if name.chars().all(is_plain) { "" } else { "'" };
        format!("-D {quote}{name}{quote} VALUE")
    };
    let flags = Vec::from_iter(names.iter().map(flag)).join(" ");
    let mut text = match names {
        [name] => format!("the size {name} has no value; add {flags}"),
        _ => format!("the sizes {} have no values; add {flags}", names.join(", ")),
    };
    if names.len() > 4 {
        text += " (-D . VALUE sets all that get no value of their own)";
    }
    if names.iter().any(|name| name == "nnz") {
        text += " (nnz is the number of non-zeros of the sparse matrix)";
    }
    if names.iter().any(|name| name.contains("[]")) {
        text += " (a name with [] sets every element)";
    }
    text
}

impl Reason {
    /// Whether the stand-in for a missing size may have caused it.
    pub(crate) fn depends_on_sizes(&self) -> bool {
        use Reason::{EmptyAxis, LargeTable, PointerType};
        matches!(self, EmptyAxis(_) | LargeTable(_) | PointerType(_))
    }

    pub(crate) fn at(self, at: Position) -> Refusal {
        let reason = Box::new(self);
        Refusal { reason, at }
    }
}

/// An [`Error`] that has not looked up its line yet.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub reason: Box<Reason>,
    pub at: Position,
}

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

pub(crate) fn within(count: usize, limit: usize, what: &'static str, at: Position) -> Result<()> {
    if count > limit {
        return Err(Reason::TooLarge { what, limit }.at(at));
    }
    Ok(())
}

/// A refusal. It prints as a compiler's does: file, line and reason, then the line with a caret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub(crate) file: String,
    pub(crate) line: usize,
    pub(crate) column: usize,
    pub(crate) text: String,
    /// The file and the line that a `#line` directive gives it, as `parser.y:12`.
    pub(crate) origin: Option<Box<str>>,
    pub(crate) reason: Box<Reason>,
    /// Further lines: the function that was being read, and what else may be the cause.
    pub(crate) context: Vec<String>,
}

impl Error {
    /// The line of the file that was read, from 1.
    pub fn line(&self) -> usize {
        self.line
    }
}

/// With a space for all that a terminal would act on, so that columns keep their places.
pub(crate) fn printable(text: &str) -> String {
    text.replace(kernroof_units::text::steers, " ")
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 120;
        let Self { line, column, .. } = self;
        let (file, reason) = (printable(&self.file), printable(&self.reason.to_string()));
        match &self.origin {
            None => write!(f, "{file}:{line}:{column}: {reason}")?,
            Some(origin) => {
                write!(f, "{}:{column}: {reason}", printable(origin))?;
                write!(f, "\n  In {file}, which is made from that:")?;
            }
        }
        if !self.text.trim().is_empty() {
            let skipped = column.saturating_sub(SHOWN * 3 / 4);
            let text = String::from_iter(self.text.chars().skip(skipped).take(SHOWN));
            let (margin, caret) = (line.to_string().len(), column - skipped);
            write!(f, "\n  {line} | {}", printable(&text).trim_end())?;
            write!(f, "\n  {:margin$} | {:>caret$}", "", "^")?;
        }
        (self.context.iter()).try_for_each(|line| write!(f, "\n  {}", printable(line)))
    }
}

impl std::error::Error for Error {}

/// The first few, with commas between them.
pub(crate) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter().map(|item| item.to_string());
    let mut shown = Vec::from_iter(items.by_ref().take(SHOWN));
    shown.extend(items.next().map(|_| "and more".to_owned()));
    shown.join(", ")
}
