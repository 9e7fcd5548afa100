//! A nest as a tree of loop headers and the statements between them, which a rewrite rearranges.

use crate::error::Position;
use crate::text::{Token, closing, end_of, lex, spelled};

/// A header or a statement: as it is compiled, and as the user has spelled it.
#[derive(Clone)]
pub struct Piece {
    pub texts: [String; 2],
    pub at: Position,
    pub pragmas: Vec<String>,
}

#[derive(Clone)]
pub enum Part {
    Plain(Piece),
    Loop(Piece, Vec<Part>),
}

pub fn words(text: &str) -> Vec<Token> {
    lex(text, 0).unwrap_or_default()
}

/// With the spaces that they had.
pub fn spaced(tokens: &[Token]) -> String {
    let word = |token: &Token| [if token.follows_space { " " } else { "" }, &token.text].concat();
    String::from_iter(tokens.iter().map(word)).trim().into()
}

impl Piece {
    fn of(tokens: &[Token]) -> Self {
        let pragmas = tokens.iter().flat_map(Token::pragmas);
        Self {
            texts: [spelled(tokens), spaced(tokens)],
            at: tokens[0].at,
            pragmas: (pragmas.filter(|line| line.starts_with("omp ")).cloned()).collect(),
        }
    }

    /// With what `change` makes of each text, given its number.
    pub fn with(&self, change: impl Fn(usize, &str) -> Option<String>) -> Option<Self> {
        let texts = [change(0, &self.texts[0])?, change(1, &self.texts[1])?];
        Some(Self {
            texts,
            ..self.clone()
        })
    }

    pub fn mentions(&self, name: &str) -> usize {
        let all = words(&self.texts[0]);
        all.iter().filter(|word| word.is(name)).count()
    }

    /// The counter of a header, or the variable that a statement sets.
    pub fn assigned(&self) -> Option<String> {
        let all = words(self.texts[0].split_once(" = ")?.0);
        let (name, before) = all.split_last()?;
        let is_through_pointer = match before {
            [only] => only.is("*"),
            [.., last] => last.is_any(&[".", "->"]),
            [] => false,
        };
        (name.is_name() && !is_through_pointer).then(|| name.text.to_string())
    }

    /// Whether it is a declaration without a value.
    pub fn only_declares(&self) -> bool {
        let all = words(&self.texts[0]);
        let is_of_list = |word: &Token| word.is_word() || word.is_any(&[",", ";", "*"]);
        all.len() > 2 && all.iter().all(is_of_list)
    }

    fn tokens(&self) -> Vec<Token> {
        let mut all = words(&self.texts[0]);
        all.iter_mut().for_each(|token| token.at = self.at);
        if let (Some(first), [_, ..]) = (all.first_mut(), &self.pragmas[..]) {
            first.pragmas = Some(self.pragmas.clone().into());
        }
        all
    }
}

pub fn parse(mut tokens: &[Token]) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    while !tokens.is_empty() {
        let statement;
        (statement, tokens) = tokens.split_at_checked(end_of(tokens, 0))?;
        if statement[0].is("for") {
            let (header, body) = statement.split_at(closing(statement, 1)? + 1);
            let body = match body {
                [open, inside @ .., _] if open.is("{") => inside,
                _ => body,
            };
            parts.push(Part::Loop(Piece::of(header), parse(body)?));
        } else if statement.len() > 1 {
            parts.push(Part::Plain(Piece::of(statement)));
        }
    }
    Some(parts)
}

/// `parts` in the spelling of `original`, if macros hide nothing of their shape.
pub fn spelled_as(parts: &[Part], original: &[Part]) -> Option<Vec<Part>> {
    let shown = |own: &Piece, other: &Piece| {
        let texts = [own.texts[0].clone(), other.texts[1].clone()];
        (own.assigned() == other.assigned()).then(|| Piece {
            texts,
            ..own.clone()
        })
    };
    let both = |pair| match pair {
        (Part::Plain(own), Part::Plain(other)) => shown(&own, &other).map(Part::Plain),
        (Part::Loop(own, body), Part::Loop(other, inside)) => Some(Part::Loop(
            shown(&own, &other)?,
            spelled_as(&body, &inside)?,
        )),
        _ => None,
    };
    let pairs = parts.iter().cloned().zip(original.iter().cloned());
    (parts.len() == original.len()).then(|| pairs.map(both).collect())?
}

/// All headers and statements, in order.
pub fn pieces(parts: &mut [Part]) -> Vec<&mut Piece> {
    let mut all = Vec::new();
    for part in parts {
        match part {
            Part::Plain(piece) => all.push(piece),
            Part::Loop(header, body) => all.extend([header].into_iter().chain(pieces(body))),
        }
    }
    all
}

/// As one block, which opens `at`.
pub fn block(parts: &[Part], at: Position) -> Vec<Token> {
    let mut all = vec![Token::new("{", at)];
    for part in parts {
        match part {
            Part::Plain(piece) => all.extend(piece.tokens()),
            Part::Loop(header, body) => {
                all.extend([header.tokens(), block(body, header.at)].concat());
            }
        }
    }
    all.push(Token::new("}", all[all.len() - 1].at));
    all
}

/// As lines for the user's file.
pub fn lines(parts: &[Part]) -> Vec<String> {
    let mut all = Vec::new();
    for part in parts {
        match part {
            Part::Plain(piece) => all.push(piece.texts[1].clone()),
            Part::Loop(header, body) => {
                let tidy = |line: &String| line.replace(" ( ", "(").replace(" )", ")");
                all.extend((header.pragmas.iter()).map(|line| format!("#pragma {}", tidy(line))));
                let is_block = body.len() != 1;
                all.push(header.texts[1].clone() + if is_block { " {" } else { "" });
                all.extend(lines(body).iter().map(|line| format!("    {line}")));
                all.extend(is_block.then(|| "}".into()));
            }
        }
    }
    all
}
