//! Makes plain C of what compilers accept beside it, and names the languages that cannot be read.

use std::collections::HashSet;
use std::path::Path;

use super::items::split;
use super::lexer::{Token, closing, is};
use crate::error::{Reason, Refusal, Result};

/// Marks a declaration whose attribute changes its type.
const VECTOR: &str = "__vector";
/// The pragma of a token beside which the layout of a struct may be changed.
pub const LAYOUT: &str = "kernroof layout";

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cpp,
    Cuda,
    Fortran,
    Python,
}

impl Language {
    pub fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_ascii_lowercase().to_str()? {
            "c" | "h" | "i" => Self::C,
            "cc" | "cpp" | "cxx" | "c++" | "hh" | "hpp" | "hxx" | "ii" => Self::Cpp,
            "cu" | "cuh" => Self::Cuda,
            "f" | "for" | "ftn" | "fpp" | "f77" | "f90" | "f95" | "f03" | "f08" => Self::Fortran,
            "py" | "ipynb" => Self::Python,
            _ => return None,
        })
    }

    /// Why such a file is not read at all. Its loops may have been chosen by the user.
    pub fn refusal(self, is_chosen: bool) -> Option<Reason> {
        match self {
            Self::Fortran => Some(Reason::Fortran),
            Self::Python => Some(Reason::Python),
            Self::Cuda if !is_chosen => Some(Reason::Cuda),
            _ => None,
        }
    }

    /// The language, if that is what these tokens are refused for.
    pub fn cause_of(self, refusal: &Refusal, tokens: &[Token]) -> Option<Reason> {
        let has_scope = (tokens.windows(2)).any(|pair| pair.iter().all(|token| token.is(":")));
        let has_class = tokens.iter().any(|token| token.is("class"));
        let is_cpp = match *refusal.reason {
            Reason::Syntax(_) => self != Self::C || has_scope,
            Reason::NoLoop(_) => self != Self::C && (has_scope || has_class),
            _ => false,
        };
        is_cpp.then_some(Reason::Cpp)
    }
}

/// Refuses what would parse, or nearly, and be taken for something else.
pub fn check_words(tokens: &[Token]) -> Result<()> {
    let mut functions = HashSet::new();
    let items = split(tokens)?;
    let mut items = items.iter();
    if let Some(second) =
        items.find(|item| item.function.is_some_and(|name| !functions.insert(name)))
    {
        return Err(Reason::Cpp.at(second.tokens[0].at));
    }
    for token in tokens {
        let is_vector = ["__m128", "__m256", "__m512"].map(|start| token.text.starts_with(start));
        if token.is_any(&["__global__", "__device__"]) {
            return Err(Reason::Cuda.at(token.at));
        } else if token.is(VECTOR) || is_vector.contains(&true) {
            let (what, fix) = (
                "a vector type",
                "choose the plain loops, with --function or -D",
            );
            return Err(Reason::Unsupported { what, fix }.at(token.at));
        }
    }
    Ok(())
}

/// Without attributes, namespaces and `extern "C"`, and with a prototype for each function.
pub fn plain_c(tokens: &[Token]) -> Vec<Token> {
    let (mut plain, mut at, mut depth, mut wrappers) = (Vec::<Token>::new(), 0, 0, 0);
    while let Some(token) = tokens.get(at) {
        let next_is = |ahead: usize, text| is(tokens, at + ahead, &[text]);
        let is_outside = depth == 0;
        if token.is_any(&["__attribute__", "__attribute"]) && next_is(1, "(") {
            let end = closing(tokens, at + 1).unwrap_or(at + 1);
            if tokens[at..end].iter().any(changes_type) {
                let last = plain
                    .iter()
                    .rposition(|own| own.is_any(&[";", "{", "}", "typedef"]));
                plain.insert(
                    last.map_or(0, |last| last + 1),
                    Token::new(VECTOR, token.at),
                );
            }
            let moves = |own: &Token| ["packed", "aligned"].contains(&own.text.trim_matches('_'));
            if let Some(last) = plain
                .last_mut()
                .filter(|_| tokens[at..end].iter().any(moves))
            {
                mark_layout(last);
            }
            at = end + 1;
        } else if is_outside && token.is("namespace") && (next_is(1, "{") || next_is(2, "{")) {
            (at, wrappers) = (at + 2 + usize::from(!next_is(1, "{")), wrappers + 1);
        } else if is_outside && token.is("extern") && next_is(1, "\"\"") {
            let opens = usize::from(next_is(2, "{"));
            (at, wrappers) = (at + 2 + opens, wrappers + opens);
        } else if is_outside && token.is("}") && wrappers > 0 {
            (at, wrappers) = (at + 1, wrappers - 1);
        } else if let Some((head, length)) = is_outside.then(|| head(&tokens[at..])).flatten() {
            let has_no_type = (plain.last()).is_none_or(|last| last.is_any(&[";", "}", "static"]));
            plain.extend(has_no_type.then(|| Token::new("int", token.at)));
            plain.extend(head);
            at += length;
        } else {
            plain.push(token.clone());
            (at, depth) = (at + 1, depth + token.nesting());
        }
    }
    let mut is_packing = false;
    for token in &mut plain {
        for line in token
            .pragmas()
            .iter()
            .filter(|line| line.starts_with("pack "))
        {
            is_packing = !line.contains("pop") && line != "pack ( )";
        }
        if is_packing && token.is("struct") {
            mark_layout(token);
        }
    }
    plain
}

fn mark_layout(token: &mut Token) {
    token.pragmas = Some([token.pragmas(), &[LAYOUT.to_owned()]].concat().into());
}

fn changes_type(word: &Token) -> bool {
    ["vector_size", "ext_vector_type", "mode"].contains(&word.text.trim_matches('_'))
}

/// The name of a function that is defined here, and how many tokens that has taken. It comes with the
/// parameters if they are declared in the old way: `f(n, a) double *a;` becomes `f(int n, double *a)`.
fn head(tokens: &[Token]) -> Option<(Vec<Token>, usize)> {
    const LONGEST: usize = 1000;
    let tokens = &tokens[..tokens.len().min(LONGEST)];
    (tokens[0].is_name() && tokens.get(1)?.is("(")).then_some(())?;
    let end = closing(tokens, 1)?;
    let is_name = |token: &Token| token.is_name() || token.is(",");
    if tokens.get(end + 1)?.is("{") {
        return Some((tokens[..1].to_vec(), 1));
    }
    let names = Vec::from_iter(tokens[2..end].iter().step_by(2));
    (tokens[2..end].iter().all(is_name) && tokens[end + 1].is_word()).then_some(())?;
    let length = tokens.iter().position(|token| token.is("{"))?;
    let is_parameter = |token: &Token| names.iter().any(|name| name.text == token.text);
    let mut parameters = Vec::from_iter(
        names
            .iter()
            .map(|&name| vec![Token::new("int", name.at), name.clone()]),
    );
    for declaration in tokens[end + 1..length]
        .split_last()?
        .1
        .split(|token| token.is(";"))
    {
        let starts = |token: &Token| token.is_any(&["*", "("]) || is_parameter(token);
        let (ty, declarators) = declaration.split_at(declaration.iter().position(starts)?);
        for declarator in declarators.split(|token| token.is(",")) {
            let own = declarator.iter().find(|token| is_parameter(token))?;
            parameters[names.iter().position(|name| name.text == own.text)?] =
                [ty, declarator].concat();
        }
    }
    let comma = Token::new(",", tokens[0].at);
    let head = [&tokens[..2], &parameters.join(&comma), &tokens[end..=end]].concat();
    tokens[length - 1].is(";").then_some((head, length))
}
