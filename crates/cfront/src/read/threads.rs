//! OpenMP's pragmas on loops.
//!
//! A pragma is written anew, with all that the loop assigns made private or reduced. So no race on
//! a counter changes which elements are touched, and no clause names what has been left out.

use std::collections::BTreeSet;
use std::num::NonZeroU16;

use lang_c::span::Span;

use super::changes::Changes;
use super::ctype::Axis;
use super::findings::{Finding, Note};
use super::names::Meaning;
use super::reader::Reader;
use crate::error::{Reason, Result};

const REDUCTIONS: [&str; 10] = ["+", "-", "*", "min", "max", "&", "|", "^", "&&", "||"];

/// The words inside each `name ( ... )`.
fn clauses<'a>(words: &'a [&'a str], name: &'a str) -> impl Iterator<Item = &'a [&'a str]> {
    let starts = (0..words.len()).filter(move |&at| words[at..].starts_with(&[name, "("]));
    starts.filter_map(|at| words[at + 2..].split(|&word| word == ")").next())
}

/// The clauses that say which thread makes which pass.
fn distribution(words: &[&str]) -> String {
    let mut text = String::new();
    if let Some([count @ ("2" | "3" | "4")]) = clauses(words, "collapse").next() {
        text += &format!(" collapse({count})");
    }
    let schedule = clauses(words, "schedule").next();
    if let Some([kind @ ("static" | "dynamic" | "guided"), rest @ ..]) = schedule {
        text += &match rest {
            [_, chunk] if chunk.parse::<NonZeroU16>().is_ok() => {
                format!(" schedule({kind}, {chunk})")
            }
            _ => format!(" schedule({kind})"),
        };
    }
    text
}

impl Reader<'_> {
    /// Gives whether the loop gets a pragma. It `is_plain` if only its counter moves by a step, and
    /// no pointers trade arrays. Its findings start at `logged`.
    pub(super) fn share(
        &mut self,
        span: Span,
        changes: &Changes,
        is_plain: bool,
        logged: usize,
    ) -> Result<bool> {
        let first = self.syntax.range(span).start;
        let token = &self.syntax.tokens[first];
        let pragma = token
            .pragmas()
            .iter()
            .rfind(|line| line.starts_with("omp "));
        let words = Vec::from_iter(pragma.iter().flat_map(|line| line.split(' ')));
        let directive = match (words.contains(&"for"), words.contains(&"simd")) {
            _ if !token.is("for") => return Ok(false),
            (true, true) => "omp parallel for simd",
            (true, false) => "omp parallel for",
            (false, true) => "omp simd",
            (false, false) => return Ok(false),
        };
        self.check_no_waiting(span)?;
        let is_table = |name: &&str| matches!(self.meaning(name), Some(Meaning::Table(_)));
        let is_array = |name: &&str| match self.meaning(name) {
            Some(&Meaning::Pointer(own)) => {
                matches!(self.pointers[own].ty.axes[..], [Axis::Array(_), ..])
            }
            _ => false,
        };
        let own_arrays = clauses(&words, "private").flatten().any(is_array);
        if !is_plain || own_arrays || changes.subscripted.iter().any(is_table) {
            self.note(Note::NoThreads, span);
            return Ok(false);
        }
        let mut pairs = self.syntax.tokens(span).windows(2);
        let counter = pairs.find_map(|pair| pair[1].is("=").then_some(&*pair[0].text));
        let private = clauses(&words, "private").flatten();
        let addressed = private.filter(|name| changes.addressed.contains(name));
        let assigned = BTreeSet::from_iter(changes.names.keys().chain(addressed));
        let assigned = assigned.into_iter().filter(|&&name| Some(name) != counter);
        let data =
            String::from_iter(assigned.filter_map(|name| self.data_clause(name, &words, logged)));
        let text = format!("{directive}{data}{}", distribution(&words));
        self.log.push(Finding::Pragma(first, text));
        Ok(true)
    }

    fn check_no_waiting(&self, span: Span) -> Result<()> {
        const WAITS: [&str; 3] = ["omp atomic", "omp critical", "omp ordered"];
        let waits = |line: &String| WAITS.iter().any(|start| line.starts_with(start));
        let mut tokens = self.syntax.tokens(span).iter();
        let what = "a statement for which threads wait for each other";
        let fix = "use a reduction clause, or take the loop's pragma away";
        match tokens.find(|token| token.pragmas().iter().any(waits)) {
            Some(token) => Err(Reason::Unsupported { what, fix }.at(token.at)),
            None => Ok(()),
        }
    }

    /// For a name that the loop assigns, if the text declares it outside the loop.
    fn data_clause(&self, name: &str, words: &[&str], logged: usize) -> Option<String> {
        let binding = self.find(name)?;
        let mut reductions = clauses(words, "reduction");
        let reduction = reductions.find(|clause| clause.len() > 2 && clause[2..].contains(&name));
        match (&binding.meaning, reduction) {
            _ if binding
                .outer
                .is_some_and(|outer| !self.is_used(outer, logged)) =>
            {
                None
            }
            (Meaning::Variable(_), Some([operator, ..])) if REDUCTIONS.contains(operator) => {
                Some(format!(" reduction({operator}:{name})"))
            }
            (&Meaning::Pointer(object), _) if self.pointers[object].ty.axes.is_empty() => {
                Some(format!(" firstprivate({name})"))
            }
            (Meaning::Variable(_) | Meaning::Undeclared(_) | Meaning::Pointer(_), _) => {
                Some(format!(" private({name})"))
            }
            _ => None,
        }
    }
}
