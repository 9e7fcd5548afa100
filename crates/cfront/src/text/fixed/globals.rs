//! The variables outside the functions, and who may change them.
//!
//! Another file may assign any that is not `static`, unless this one is the whole program.

use std::collections::{HashMap, HashSet};

use super::{Found, Function, Values, sure};
use crate::text::items::Item;
use crate::text::lexer::{Fixed, Token, is};
use crate::text::operands::{after_subscripts, is_change};

/// The declarations of one name.
#[derive(Default)]
pub struct Global {
    pub places: Vec<usize>,
    /// Whether other files can neither name nor change it.
    is_private: bool,
    is_type: bool,
}

pub fn declared<'a>(items: &[Item<'a>]) -> HashMap<&'a str, Global> {
    let mut globals = HashMap::<_, Global>::new();
    for item in items.iter().filter(|item| item.function.is_none()) {
        let (mut depth, mut in_value, mut words) = (0, false, HashSet::new());
        let mut is_tag = false;
        for (at, pair) in item.range().zip(item.tokens.windows(2)) {
            depth += pair[0].nesting();
            if depth != 0 {
                continue;
            }
            in_value = pair[0].is("=") || (in_value && !pair[0].is(","));
            words.extend((!in_value).then_some(&*pair[0].text));
            if !in_value && !is_tag && pair[0].is_name() && pair[1].is_any(&[";", ",", "=", "["]) {
                let own = globals.entry(&*pair[0].text).or_default();
                let is_constant = words.contains("const") && !words.contains("*");
                own.places.push(at);
                own.is_type |= words.contains("typedef");
                own.is_private |= own.is_type || is_constant || words.contains("static");
            }
            is_tag = pair[0].is_any(&["struct", "union", "enum"]);
        }
    }
    globals
}

impl Values<'_> {
    /// Finds out whether the file is a whole program: it has `main`, and all that it calls is its own
    /// or of the system's `library`.
    pub fn linked_with(mut self, library: &HashSet<String>) -> Self {
        const NEVER_OPENED: [&str; 5] = ["omp_", "acc_", "MPI_", "cblas_", "_mm"];
        let own = HashSet::<_>::from_iter(self.functions.iter().map(|function| function.name));
        let is_foreign = |(&name, places): (&&str, &Vec<usize>)| {
            let is_known = own.contains(name)
                || library.contains(name)
                || NEVER_OPENED.iter().any(|start| name.starts_with(start))
                || self.globals.get(name).is_some_and(|global| global.is_type);
            !is_known
                && places.iter().any(|&at| self.is(at + 1, &["("]))
                && places.iter().any(|&at| self.function_at(at).is_some())
        };
        self.is_whole_program = own.contains("main") && !self.places.iter().any(is_foreign);
        self
    }

    /// Whether another file may assign the global of this name.
    pub(super) fn is_shared(&self, name: &str) -> bool {
        !self.is_whole_program && self.globals.get(name).is_some_and(|own| !own.is_private)
    }

    /// The value of a global at the place `now`. What its `reader` assigns itself is left to that.
    pub(super) fn global(
        &self,
        name: &str,
        now: usize,
        reader: Option<&Function>,
        depth: usize,
    ) -> Option<Found> {
        let mut changes = self.changes(name, None)?;
        if reader.is_some_and(|own| changes.iter().any(|at| own.tokens.contains(at))) {
            return None;
        }
        let clears = |&at: &usize| {
            self.function_at(at).is_none()
                && self.is(at + 2, &["0"])
                && self.is(at + 3, &[";", ","])
        };
        if changes.len() > 1 {
            changes.retain(|at| !clears(at));
        }
        let mut found = self.assigned(&changes, depth)?;
        found.is_sure &= !self.is_shared(name) && changes.iter().any(|&at| self.has_run(at, now));
        Some(found)
    }

    /// What is known, when `reader` starts, of the global that `declarator` starts with.
    pub(super) fn at_start(&self, declarator: &[Token], reader: &Function) -> Fixed {
        let name = &*declarator[0].text;
        let Some(global) = self.globals.get(name) else {
            return Fixed::No;
        };
        let (end, axes) = after_subscripts(declarator, 0);
        let is_initialized = is(declarator, end, &["="]);
        if axes > 0 && !is_initialized {
            return Fixed::No;
        }
        let found = self.global(name, reader.tokens.start, Some(reader), 0);
        if let Some(fixed) = sure(found) {
            return fixed;
        }
        let may_change = |at: usize| {
            let (end, subscripts) = after_subscripts(self.tokens, at);
            // An array that is handed on may be changed through the pointer.
            let is_handed_on = subscripts < axes && !self.is_measured(at);
            (is_handed_on || is_change(self.tokens, end - 1))
                && !self.is_member(at)
                && self.declaration(at).is_none()
        };
        let others = self.places(name).iter().copied();
        let mut others = others.filter(|at| !global.places.contains(at));
        match others.find(|at| !reader.tokens.contains(at) && may_change(*at)) {
            Some(at) if found.is_none() || !self.is_shared(name) => {
                Fixed::Changed(self.tokens[at].at)
            }
            _ if self.is_shared(name) && (is_initialized || found.is_some()) => Fixed::Shared,
            _ => Fixed::No,
        }
    }
}
