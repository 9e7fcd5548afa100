//! OpenMP's pragmas on loops.
//!
//! A pragma is written anew, with all that the loop assigns made private or reduced. So no race on
//! a counter can undo the proof of the bounds, and no clause names what has been left out.

use std::collections::HashSet;

use lang_c::span::Span;

use super::changes::Changes;
use super::{Finding, Meaning, Note, Reader};
use crate::error::{Result, unsupported};

const REDUCTIONS: [&str; 10] = ["+", "-", "*", "min", "max", "&", "|", "^", "&&", "||"];

/// The words inside each `name ( ... )`.
fn clauses<'a>(words: &'a [&'a str], name: &'a str) -> impl Iterator<Item = &'a [&'a str]> {
    let starts = (0..words.len()).filter(move |&at| words[at..].starts_with(&[name, "("]));
    starts.filter_map(|at| words[at + 2..].split(|it| *it == ")").next())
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
        let mut pragmas = token.pragmas.iter().flat_map(|it| it.iter());
        let words = pragmas
            .rfind(|it| it.starts_with("omp "))
            .map(|it| Vec::from_iter(it.split(' ')));
        let words = words.filter(|_| token.is("for")).unwrap_or_default();
        let mut text = match (words.contains(&"for"), words.contains(&"simd")) {
            (true, true) => "omp parallel for simd",
            (true, false) => "omp parallel for",
            (false, true) => "omp simd",
            (false, false) => return Ok(false),
        }
        .to_owned();
        let waits = |pragma: &String| {
            ["omp atomic", "omp critical", "omp ordered"]
                .iter()
                .any(|start| pragma.starts_with(start))
        };
        let mut tokens = self.syntax.tokens(span).iter();
        if let Some(token) = tokens.find(|token| {
            token
                .pragmas
                .as_ref()
                .is_some_and(|all| all.iter().any(waits))
        }) {
            let fix = "use a reduction clause, or take the loop's pragma away";
            return unsupported(
                "a statement for which threads wait for each other",
                fix,
                token.at,
            );
        }
        let used =
            HashSet::<usize>::from_iter(self.log[logged..].iter().filter_map(|it| match it {
                Finding::Uses { outer, .. } => Some(*outer),
                _ => None,
            }));
        let counter = self
            .syntax
            .tokens(span)
            .windows(2)
            .find(|it| it[1].is("="))
            .map(|it| &*it[0].text);
        for &name in changes.names.keys().filter(|&&it| Some(it) != counter) {
            let binding = self
                .find(name)
                .filter(|it| it.outer.is_none_or(|it| used.contains(&it)));
            let reduction =
                clauses(&words, "reduction").find(|it| it.len() > 2 && it[2..].contains(&name));
            match (binding.map(|it| &it.meaning), reduction.map(|it| it[0])) {
                (Some(Meaning::Variable(_)), Some(operator)) if REDUCTIONS.contains(&operator) => {
                    text += &format!(" reduction({operator}:{name})");
                }
                (Some(Meaning::Variable(_) | Meaning::Undeclared(_) | Meaning::Pointer(_)), _) => {
                    text += &format!(" private({name})");
                }
                _ => {}
            }
        }
        let is_shared_table = |it: &&str| {
            matches!(
                self.find(it).map(|it| &it.meaning),
                Some(Meaning::Elements { .. })
            )
        };
        if !is_plain || changes.subscripted.iter().any(is_shared_table) {
            self.note(Note::NoThreads, span);
            return Ok(false);
        }
        if let Some([count @ ("2" | "3" | "4")]) = clauses(&words, "collapse").next() {
            text += &format!(" collapse({count})");
        }
        if let Some([kind @ ("static" | "dynamic" | "guided"), rest @ ..]) =
            clauses(&words, "schedule").next()
        {
            let chunk = rest
                .get(1)
                .filter(|it| rest.len() == 2 && it.parse::<std::num::NonZeroU16>().is_ok());
            text += &format!(
                " schedule({kind}{})",
                chunk.map_or(String::new(), |it| format!(", {it}"))
            );
        }
        self.log.push(Finding::Pragma(first, text));
        Ok(true)
    }
}
