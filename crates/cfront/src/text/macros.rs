//! Macros and their expansion.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::lexer::{Token, lex, spelled};
use crate::error::{Position, Reason, Result, within};
use crate::limits;

struct Macro {
    /// `__VA_ARGS__` stands for `...`.
    parameters: Option<Vec<Arc<str>>>,
    body: Vec<Token>,
}

#[derive(Default)]
pub struct Macros {
    defined: HashMap<Arc<str>, Arc<Macro>>,
    /// Those whose expansions are being read.
    active: HashSet<Arc<str>>,
    handled: usize,
}

enum Pending {
    Token(Token),
    EndOf(Arc<str>),
}

impl Macros {
    /// Takes what follows `#define`.
    pub fn define(&mut self, line: &[Token], at: Position) -> Result<()> {
        let malformed = || Reason::Syntax("expected #define NAME or NAME(...)".into()).at(at);
        let split = line.split_first().filter(|(name, _)| name.is_word());
        let (name, mut body) = split.ok_or_else(malformed)?;
        let mut parameters = None;
        if body
            .first()
            .is_some_and(|next| next.is("(") && !next.follows_space)
        {
            let end = body.iter().position(|token| token.is(")"));
            let end = end.ok_or_else(malformed)?;
            within(end / 2, 256, "parameters of a macro", at)?;
            let names = body[1..end].iter().filter(|token| !token.is(","));
            parameters = Some(Vec::from_iter(names.map(|name| match &*name.text {
                "..." => "__VA_ARGS__".into(),
                _ => name.text.clone(),
            })));
            body = &body[end + 1..];
        }
        let body = body.to_vec();
        (self.defined).insert(name.text.clone(), Arc::new(Macro { parameters, body }));
        Ok(())
    }

    pub fn undefine(&mut self, name: &str) {
        self.defined.remove(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.defined.contains_key(name)
    }

    pub fn expand(&mut self, tokens: &[Token]) -> Result<Vec<Token>> {
        self.expand_nested(tokens, 0)
    }

    fn charge(&mut self, tokens: usize, at: Position) -> Result<()> {
        self.handled += tokens;
        let what = "tokens in the expansion of macros";
        within(self.handled, limits::EXPANDED_TOKENS, what, at)
    }

    fn expand_nested(&mut self, tokens: &[Token], depth: usize) -> Result<Vec<Token>> {
        let mut pending = Vec::from_iter(tokens.iter().rev().cloned().map(Pending::Token));
        let mut done = Vec::new();
        while let Some(mut token) = self.next(&mut pending) {
            self.charge(1, token.at)?;
            let found = self.defined.get(&token.text).filter(|_| !token.is_final);
            let Some(found) = found.cloned() else {
                done.push(token);
                continue;
            };
            let arguments = match &found.parameters {
                None => Some(Vec::new()),
                Some(parameters) => self.arguments(&token, parameters, &mut pending)?,
            };
            let Some(arguments) = arguments else {
                done.push(token);
                continue;
            };
            within(depth, limits::NESTING, "nested macro calls", token.at)?;
            let mut expansion = self.substitute(&found, &arguments, token.at, depth)?;
            if let Some(first) = expansion.first_mut() {
                first.pragmas = token.pragmas.take();
            }
            self.active.insert(token.text.clone());
            pending.push(Pending::EndOf(token.text));
            pending.extend(expansion.into_iter().rev().map(Pending::Token));
        }
        Ok(done)
    }

    fn next(&mut self, pending: &mut Vec<Pending>) -> Option<Token> {
        loop {
            match pending.pop()? {
                Pending::EndOf(name) => _ = self.active.remove(&name),
                Pending::Token(mut token) => {
                    token.is_final |= self.active.contains(&token.text);
                    return Some(token);
                }
            }
        }
    }

    /// Takes the arguments of a call, if one follows.
    fn arguments(
        &mut self,
        name: &Token,
        parameters: &[Arc<str>],
        pending: &mut Vec<Pending>,
    ) -> Result<Option<Vec<Vec<Token>>>> {
        let next = self.next(pending);
        if !next.as_ref().is_some_and(|token| token.is("(")) {
            pending.extend(next.map(Pending::Token));
            return Ok(None);
        }
        let refuse = |why: String| Reason::Syntax(format!("'{}' {why}", name.text)).at(name.at);
        let is_variadic = parameters
            .last()
            .is_some_and(|last| &**last == "__VA_ARGS__");
        let (mut arguments, mut current, mut depth) = (Vec::new(), Vec::new(), 0);
        loop {
            let token = self.next(pending);
            let token = token.ok_or_else(|| refuse("has no closing )".into()))?;
            self.charge(1, token.at)?;
            let takes_rest = is_variadic && arguments.len() + 1 == parameters.len();
            depth += isize::from(token.is("(")) - isize::from(token.is(")"));
            match depth {
                -1 => break,
                0 if token.is(",") && !takes_rest => arguments.push(std::mem::take(&mut current)),
                _ => current.push(token),
            }
        }
        if !(parameters.is_empty() && current.is_empty()) {
            arguments.push(current);
        }
        if is_variadic && arguments.len() + 1 == parameters.len() {
            arguments.push(Vec::new());
        }
        if arguments.len() != parameters.len() {
            return Err(refuse(format!("takes {} arguments", parameters.len())));
        }
        Ok(Some(arguments))
    }

    fn substitute(
        &mut self,
        found: &Macro,
        arguments: &[Vec<Token>],
        at: Position,
        depth: usize,
    ) -> Result<Vec<Token>> {
        let parameters = found.parameters.as_deref().unwrap_or_default();
        let mut expanded = vec![None; arguments.len()];
        let mut result = Vec::<Token>::new();
        let mut left_is_empty = true;
        for (index, token) in found.body.iter().enumerate() {
            let neighbour = |offset, text| {
                let token = found.body.get(index.wrapping_add_signed(offset));
                token.is_some_and(|near| near.is(text))
            };
            if token.is_any(&["#", "##"]) {
                continue;
            }
            let is_pasted = neighbour(-1, "##");
            let mut part = match parameters.iter().position(|name| *name == token.text) {
                Some(number) if neighbour(-1, "#") => {
                    self.charge(arguments[number].len(), at)?;
                    vec![Token {
                        content: Some(spelled(&arguments[number]).into()),
                        ..Token::new("\"\"", at)
                    }]
                }
                None => vec![Token {
                    at,
                    ..token.clone()
                }],
                Some(number) if is_pasted || neighbour(1, "##") => arguments[number].clone(),
                Some(number) => {
                    if expanded[number].is_none() {
                        expanded[number] = Some(self.expand_nested(&arguments[number], depth + 1)?);
                    }
                    expanded[number].clone().unwrap_or_default()
                }
            };
            self.charge(part.len() + 1, at)?;
            if is_pasted
                && !left_is_empty
                && !part.is_empty()
                && let Some(left) = result.pop()
            {
                let pasted = lex(&format!("{}{}", left.text, part[0].text));
                let pasted = pasted.map_err(|refusal| refusal.reason.at(at))?;
                part.splice(..1, pasted.iter().map(|word| Token::new(&word.text, at)));
            }
            left_is_empty = part.is_empty() && (left_is_empty || !is_pasted);
            result.append(&mut part);
        }
        Ok(result)
    }
}
