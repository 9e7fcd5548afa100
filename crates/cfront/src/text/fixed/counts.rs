//! Numbers that a file gives by counting: the length of an array, and an enumerator without a value.

use super::{Found, Values};
use crate::text::lexer::{Token, closing};
use crate::text::operands::{after_subscripts, declared_type, is_inside, opening};

impl<'a> Values<'a> {
    /// The value of the enumerator that is named here.
    pub(super) fn enumerator(&self, at: usize, depth: usize) -> Option<Found> {
        let name = &*self.tokens[at].text;
        let is_entry = |&own: &usize| {
            self.is(own.wrapping_sub(1), &["{", ","])
                && self.effort.spend(16)
                && is_inside(self.tokens, own, "enum")
        };
        let entries = self.places(name).iter().copied().filter(is_entry);
        let [entry] = Vec::from_iter(entries)[..] else {
            return None;
        };
        let home = self.function_at(entry);
        if self.globals.contains_key(name) || home.is_some_and(|own| !own.tokens.contains(&at)) {
            return None;
        }
        let mut earlier = self.list(opening(self.tokens, entry)?);
        earlier.retain(|&own| own <= entry);
        let given = |own: usize| self.given(own);
        let has_value = |&own: &usize| given(own).is_some() || self.is(own + 1, &["="]);
        let (counted, first) = match earlier.iter().rposition(has_value) {
            None => (earlier.len() - 1, self.written(0, entry)),
            Some(last) => {
                let own = earlier[last];
                let first = given(own).or_else(|| self.number(own + 2, depth))?;
                (earlier.len() - 1 - last, first)
            }
        };
        let value = first.value.checked_add(counted as i64)?;
        Some(Found { value, ..first })
    }

    /// For `sizeof a / sizeof a[0]` and its like, which start here: the length, and where they end.
    pub(super) fn length(&self, at: usize, depth: usize) -> Option<(Found, usize)> {
        let (array, slash) = self.measured(at)?;
        let (element, end) = self.measured(slash + 1)?;
        let binds_tighter = self.is(at.wrapping_sub(1), &["/", "%", "~", "!", "sizeof"]);
        let [name] = array[..] else { return None };
        (self.is(slash, &["/"]) && !binds_tighter).then_some(())?;
        let declaration = self.array((at..slash).find(|&own| self.is(own, &[name]))?)?;
        let (equals, axes) = after_subscripts(self.tokens, declaration);
        let mut ty = Vec::from_iter(declared_type(self.tokens, declaration).unwrap_or_default());
        ty.retain(|word| !word.is_any(&["static", "extern", "const"]));
        let is_of_type = axes == 1 && ty.iter().map(|word| &*word.text).eq(element.clone());
        (is_of_type || element == [name, "[", "0", "]"] || element == ["*", name]).then_some(())?;
        if !self.is(declaration + 2, &["]"]) {
            return Some((self.number(declaration + 2, depth)?, end));
        }
        // Without braces of their own, several values may make one element.
        let is_keyword = |word: &&Token| !word.is_name();
        let has_numbers = axes == 1 && !ty.is_empty() && ty.iter().all(is_keyword);
        let is_element =
            |&own: &usize| self.is(own, &["{"]) || (has_numbers && !self.is(own, &["[", "\"\""]));
        let values = self.list(equals + 1);
        let is_whole = values.last().is_some_and(|&last| {
            let after = last + self.expression(last).len();
            self.is(after, &["}", ","])
        });
        (self.is(equals + 1, &["{"]) && is_whole && values.iter().all(is_element))
            .then(|| (self.written(values.len() as i64, declaration), end))
    }

    /// Whether the name at this place is the operand of a `sizeof`.
    pub(super) fn is_measured(&self, at: usize) -> bool {
        let mut before = self.tokens[..at].iter();
        let first = before.rfind(|token| !token.is_any(&["(", "*"]));
        first.is_some_and(|word| word.is("sizeof"))
    }

    /// The operand of the `sizeof` at this place, without parentheses, and where it ends.
    fn measured(&self, at: usize) -> Option<(Vec<&'a str>, usize)> {
        self.is(at, &["sizeof"]).then_some(())?;
        let first = at + 1 + usize::from(self.is(at + 1, &["*"]));
        let (end, _) = after_subscripts(self.tokens, closing(self.tokens, first)?);
        let words = self.tokens.get(at + 1..end)?.iter();
        let words = words.filter(|word| !word.is_any(&["(", ")"]));
        (!self.is(end, &[".", "->"])).then(|| (words.map(|word| &*word.text).collect(), end))
    }

    /// Where the name at this place is declared, if that is sure, and makes it an array.
    fn array(&self, at: usize) -> Option<usize> {
        let (name, local) = (&*self.tokens[at].text, self.declaration(at));
        let start = self.function_at(at).map_or(at, |own| own.tokens.start);
        // `declaration` misses pointers, and what follows braces.
        let may_declare = |&own: &usize| {
            let follows = |texts| self.is(own - 1, texts);
            let is_operand = self.is_measured(own) || self.is(own.wrapping_sub(2), &["]", ")"]);
            (local.map_or(start, |own| own + 1).max(1)..at).contains(&own)
                && ((follows(&["*", "restrict"]) && !is_operand)
                    || (follows(&[","]) && self.is(own + 1, &["["]))
                    || (follows(&["}"]) && is_inside(self.tokens, own - 1, "struct")))
        };
        let is_array = |&own: &usize| self.is(own + 1, &["["]);
        let is_in_body = |&own: &usize| self.tokens[start..own].iter().any(|token| token.is("{"));
        match local {
            _ if self.places(name).iter().any(may_declare) => None,
            Some(_) => local.filter(is_array).filter(is_in_body),
            None => self
                .globals
                .get(name)?
                .places
                .iter()
                .copied()
                .rfind(is_array),
        }
    }
}
