//! What a missing header might define, so that the caller can see whether that matters.

use std::collections::{BTreeSet, HashSet};

use super::lexer::{Token, is, spelled};
use super::output::Preprocessed;
use super::sources::{Directive, Sources, directives, parameters_of};
use crate::error::{Reason, Refusal, Result, within};
use crate::limits;

/// Any value serves that is no special case of arithmetic.
const ANY_VALUE: u64 = 3;

pub struct Guess {
    pub directives: String,
    /// In case it changes the loops.
    pub refusal: Refusal,
}

/// The names of each `#if`, alone and together, with the values that its numbers suggest.
pub fn guesses(sources: &Sources, file: &Preprocessed) -> Result<Vec<Guess>> {
    let (mut guesses, mut known) = (Vec::new(), HashSet::new());
    let Some(header) = file.missing.first() else {
        return Ok(guesses);
    };
    for &part in &file.reached {
        let lines = Vec::from_iter(directives(&sources.tokens[part]));
        for (number, line) in lines.iter().enumerate().filter(|(_, line)| line.is_test()) {
            let guard = lines
                .get(number + 1)
                .and_then(|next| guard_in(next, number == 0));
            let names = open_names(line.rest, guard);
            let numbers = line
                .rest
                .iter()
                .filter_map(|token| token.text.parse::<u32>().ok());
            let values = numbers.flat_map(|number| [number.into(), u64::from(number) + 1]);
            for value in BTreeSet::from_iter(values.chain([ANY_VALUE])) {
                let define = |name| format!("#ifndef {name}\n#define {name} {value}\n#endif\n");
                for some in names.chunks(1).chain(names.chunks(names.len().max(1))) {
                    let directives = String::from_iter(some.iter().map(define));
                    let (header, name) = (header.clone(), some[0].to_owned());
                    let refusal = Reason::MissingHeader { header, name }.at(line.name.at);
                    if known.insert(directives.clone()) {
                        guesses.push(Guess {
                            directives,
                            refusal,
                        });
                    }
                    let what = "guesses at what a missing header defines";
                    within(guesses.len(), limits::GUESSES, what, line.name.at)?;
                }
            }
        }
    }
    Ok(guesses)
}

/// Those with an underscore are the compiler's, and those with arguments have no value.
fn open_names<'a>(test: &'a [Token], guard: Option<&str>) -> Vec<&'a str> {
    let words = (0..test.len()).filter(|&at| test[at].is_word() && !is(test, at + 1, &["("]));
    let is_open =
        |name: &&str| !name.starts_with('_') && *name != "defined" && Some(*name) != guard;
    words.map(|at| &*test[at].text).filter(is_open).collect()
}

/// The name that `line` defines, if it is that of an include guard or of a stand-in for a function.
/// Whether a header has defined that before changes nothing.
fn guard_in<'a>(line: &Directive<'a>, starts_header: bool) -> Option<&'a str> {
    let (name, body) = line.rest.split_first().filter(|_| line.name.is("define"))?;
    let is_one = starts_header && spelled(body) == "1";
    (body.is_empty() || is_one || !parameters_of(body).is_empty()).then_some(&name.text)
}
