//! Keeps the compiler from leaving out work that only the user's own program needs.
//!
//! A call or a test that is left out could have read and changed any array, and read the scalars
//! that it names. An empty `asm` statement tells the compiler the same, and takes no time.

use lang_c::span::Span;

use super::{Finding, Meaning, Note, Reader};
use crate::program::{Statement, Uses, arrays};

/// A statement that needs all memory and the value of `operand`.
pub fn keeper(operand: &str) -> String {
    format!("__asm__ __volatile__ (\"\" : : \"g\"({operand}) : \"memory\"); ")
}

impl Reader<'_> {
    /// Statements with the effect that the code at `span` has on the compiler.
    pub(super) fn keepers(&mut self, span: Span) -> String {
        let words = self.syntax.tokens(span).iter().map(|token| &*token.text);
        self.keepers_of(words)
    }

    fn keepers_of<'n>(&mut self, names: impl Iterator<Item = &'n str>) -> String {
        let mut text = keeper("0");
        for name in std::collections::BTreeSet::from_iter(names) {
            let Some(binding) = self.find(name).cloned() else {
                continue;
            };
            let operands = match binding.meaning {
                Meaning::Variable(variable) if self.variables[variable].ty.is_complex => {
                    vec![format!("__real__ {name}"), format!("__imag__ {name}")]
                }
                Meaning::Variable(_) | Meaning::Elements { .. } => vec![name.to_owned()],
                _ => continue,
            };
            // The text declares only what the loops use, and none of it for a called function.
            self.steps += self.log.len() / 64;
            let is_declared = binding.outer.is_none_or(|own| {
                let uses = |finding: &Finding| matches!(finding, Finding::Uses { outer, .. } if *outer == own);
                self.frame.calls == 0 && self.log.iter().any(uses)
            });
            if is_declared {
                text.extend(operands.iter().map(|operand| keeper(operand)));
            }
        }
        self.log.push(Finding::Keeps);
        text
    }

    /// Puts a block with the effect of a statement in its place.
    pub(super) fn replace_statement(&mut self, span: Span) {
        let keepers = self.keepers(span);
        self.edit(span, &format!("{{ {keepers}}}"));
    }

    /// The same for an expression, which gets the `value`.
    pub(super) fn replace_expression(&mut self, span: Span, value: u8) {
        let keepers = self.keepers(span);
        self.edit(span, &format!("({{ {keepers}{value}; }})"));
    }

    /// If the loop that was just read only repeats its `body`, and a pass may overwrite what the
    /// one before has made, a compiler can leave passes out that every figure counts.
    pub(super) fn keep_passes_apart<'n>(
        &mut self,
        body: Span,
        assigned: impl Iterator<Item = &'n str>,
    ) {
        let (Some(Statement::Loop(made)), depth) = (self.block.last(), self.context.levels.len())
        else {
            return;
        };
        let uses = Uses::of(&made.body);
        let places = uses.reads.iter().chain(&uses.writes);
        let mut terms = Vec::from_iter(places.flat_map(|place| place.terms()));
        for statement in &made.body {
            statement.visit(&mut |inner| {
                if let Statement::Loop(inner) = inner {
                    terms.extend([&inner.first, &inner.last]);
                }
            });
        }
        let (read, written, at) = (arrays(&uses.reads), arrays(&uses.writes), made.at);
        let builds_on_last =
            !made.swaps.is_empty() || (!written.is_empty() && written.is_subset(&read));
        if builds_on_last || terms.iter().any(|term| term.uses_counter(depth)) {
            return;
        }
        let keepers = self.keepers_of(assigned.filter(|_| written.is_empty()));
        let before = self.syntax.range(body).start - 1;
        let token = &self.syntax.tokens[before].text;
        let text = format!("{token} if (({{ {keepers}0; }})) {{}} else");
        self.log.push(Finding::Edit(before..before + 1, text));
        self.log.push(Finding::Note(Note::KeptApart, at));
    }
}
