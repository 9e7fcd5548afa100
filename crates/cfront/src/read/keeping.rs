//! Keeps the compiler from leaving out work that only the user's own program needs.
//!
//! A call or a test that is left out could have read and changed any array, and read the scalars
//! that it names. An empty `asm` statement tells the compiler the same, and takes no time.

use std::collections::BTreeSet;

use lang_c::span::Span;

use super::changes::Changes;
use super::findings::{Finding, Note};
use super::names::Meaning;
use super::reader::Reader;
use crate::routine::{Loop, Place, Uses, arrays};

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
        for name in BTreeSet::from_iter(names) {
            let Some(binding) = self.find(name).cloned() else {
                continue;
            };
            let operands = match binding.meaning {
                Meaning::Variable(variable) if self.variables[variable].ty.is_complex => {
                    vec![format!("__real__ {name}"), format!("__imag__ {name}")]
                }
                Meaning::Variable(_) | Meaning::Table(_) => vec![name.to_owned()],
                Meaning::Pointer(object) if self.pointers[object].ty.axes.is_empty() => {
                    vec![format!("&{name}")]
                }
                _ => continue,
            };
            // The text declares only what the loops use, and none of it for a called function.
            self.work += self.log.len() / 64;
            let is_declared = |outer| self.frame.calls == 0 && self.is_used(outer, 0);
            if binding.outer.is_none_or(is_declared) {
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

    /// If a loop only repeats its `body`, and a pass may overwrite what the one before has made, a
    /// compiler can leave passes out that every figure counts. Its findings start at `logged`.
    pub(super) fn keep_passes_apart(
        &mut self,
        made: &Loop,
        body: Span,
        changes: &Changes,
        logged: usize,
    ) {
        let uses = Uses::of(&made.body);
        let bounds = uses
            .loops
            .iter()
            .flat_map(|inner| [&inner.first, &inner.last]);
        let mut terms = uses
            .places()
            .into_iter()
            .flat_map(Place::terms)
            .chain(bounds);
        let moves = terms.any(|term| term.uses_counter(self.context.levels.len()));
        let (read, written) = (arrays(&uses.reads), arrays(&uses.writes));
        let builds_on_last =
            !made.swaps.is_empty() || (!written.is_empty() && written.is_subset(&read));
        let mut findings = self.log[logged..].iter();
        if moves || builds_on_last || findings.any(|finding| matches!(finding, Finding::Keeps)) {
            return;
        }
        let keepers = self.keepers_of(changes.names.keys().copied().filter(|_| written.is_empty()));
        let before = self.syntax.range(body).start - 1;
        let token = &self.syntax.tokens[before].text;
        let text = format!("{token} if (({{ {keepers}0; }})) {{}} else");
        self.log.push(Finding::Edit(before..before + 1, text));
        self.log.push(Finding::Note(Note::KeptApart, made.at));
    }
}
