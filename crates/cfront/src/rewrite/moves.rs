//! The changes to a nest's text. None of them looks at dependences, which `legal` does afterwards.

use std::collections::BTreeSet;

use super::parts::{Part, Piece, pieces, spaced, words};
use crate::text::spelled;

/// Makes each loop over `counter` the innermost: it is distributed over its statements, and changes
/// places with the loops among them. `indices` are the variables that only name a subscript or a
/// row. They are computed again wherever they are needed.
pub fn made_innermost(parts: &[Part], counter: &str, indices: &BTreeSet<String>) -> Vec<Part> {
    let change = |part: &Part| match part {
        Part::Loop(header, body) if header.assigned().as_deref() == Some(counter) => {
            let sinking = Sinking {
                header,
                counter,
                indices,
            };
            sinking.below(body, Vec::new())
        }
        Part::Loop(header, body) => {
            let body = made_innermost(body, counter, indices);
            vec![Part::Loop(header.clone(), body)]
        }
        Part::Plain(_) => vec![part.clone()],
    };
    parts.iter().flat_map(change).collect()
}

struct Sinking<'a> {
    header: &'a Piece,
    counter: &'a str,
    indices: &'a BTreeSet<String>,
}

impl Sinking<'_> {
    /// `known` are the statements that have set an index so far.
    fn below(&self, body: &[Part], mut known: Vec<Part>) -> Vec<Part> {
        let mut all = Vec::new();
        for run in body.chunk_by(|a, b| matches!([a, b], [Part::Plain(_), Part::Plain(_)])) {
            let indices = known.iter().filter_map(|part| self.index_set_by(part));
            let mut moving = indices.chain([self.counter.to_owned()]);
            if let [Part::Loop(inner, body)] = run
                && moving.all(|name| inner.mentions(&name) == 0)
            {
                all.push(Part::Loop(inner.clone(), self.below(body, known.clone())));
                continue;
            }
            let declares = |part: &Part| matches!(part, Part::Plain(own) if own.only_declares());
            let (declarations, run): (Vec<_>, Vec<_>) = run.iter().cloned().partition(declares);
            all.extend(declarations);
            all.extend(self.around([&known[..], &run].concat()));
            known.extend((run.into_iter()).filter(|part| self.index_set_by(part).is_some()));
        }
        all
    }

    fn index_set_by(&self, part: &Part) -> Option<String> {
        let Part::Plain(piece) = part else {
            return None;
        };
        let is_index = |name: &String| self.indices.contains(name) && piece.mentions(name) == 1;
        piece.assigned().filter(is_index)
    }

    /// A copy of the loop, without the indices that it does not need. It stands on the line of its
    /// work, by which its instructions are found.
    fn around(&self, statements: Vec<Part>) -> Option<Part> {
        let (mut body, mut header) = (Vec::new(), self.header.clone());
        for part in statements.into_iter().rev() {
            let index = self.index_set_by(&part);
            let (Part::Plain(piece) | Part::Loop(piece, _)) = &part;
            if index.is_none() {
                header.at = piece.at;
            }
            let later = pieces(&mut body);
            if index.is_none_or(|name| later.iter().any(|piece| piece.mentions(&name) > 0)) {
                body.insert(0, part);
            }
        }
        (!body.is_empty()).then_some(Part::Loop(header, body))
    }
}

/// Puts an element, in both spellings, in the place of a scalar. A declaration becomes an assignment.
pub fn replace_scalar(parts: &mut [Part], name: &str, element: &[String; 2]) -> Option<()> {
    for piece in pieces(parts) {
        if piece.mentions(name) == 0 || piece.only_declares() {
            continue;
        }
        *piece = piece.with(|side, text| {
            let mut all = words(text);
            let first = all.iter().position(|word| word.is(name))?;
            if all[..first].iter().all(|word| word.is_word()) {
                all.drain(..first);
            }
            for at in 0..all.len() {
                if all[at].is(name) && (at == 0 || !all[at - 1].is_any(&[".", "->"])) {
                    all[at].text = element[side].as_str().into();
                }
            }
            Some(spaced(&all))
        })?;
        piece.texts[0] = spelled(&words(&piece.texts[0]));
    }
    Some(())
}

/// Takes `element = name;` from the end of a loop's `body`, and gives the element.
pub fn take_destination(body: &mut Vec<Part>, name: &str) -> Option<[String; 2]> {
    let Part::Plain(last) = body.last()? else {
        return None;
    };
    let element = last.with(|_, text| {
        let (element, value) = text.split_once('=')?;
        let element = element.trim();
        let is_copy = value.trim_end_matches(';').trim() == name && element.ends_with(']');
        is_copy.then(|| element.to_owned())
    })?;
    body.pop();
    Some(element.texts)
}

/// `for (DECLARED = first; counter < end; step)`.
pub struct Header<'a> {
    declared: &'a str,
    first: &'a str,
    pub end: String,
    step: &'a str,
}

impl<'a> Header<'a> {
    pub fn of(text: &'a str, counter: &str) -> Option<Self> {
        let inside = text.split_once('(')?.1.strip_suffix(')')?;
        let [start, test, step] = Vec::from_iter(inside.split(';').map(str::trim))[..] else {
            return None;
        };
        let (declared, first) = start.split_once('=')?;
        let bound = test.strip_prefix(counter)?.trim_start().strip_prefix('<')?;
        let mut end = bound.trim_start_matches('=').trim().to_owned();
        if end
            .replace("->", "")
            .contains(|letter| "<>&|^?,".contains(letter))
        {
            return None;
        }
        end.extend(bound.starts_with('=').then_some(" + 1"));
        Some(Self {
            declared: declared.trim(),
            first: first.trim(),
            end,
            step,
        })
    }
}

/// Cuts the loop over `counter` into blocks, with a loop over `blocks` around all `parts`.
pub fn blocked(mut parts: Vec<Part>, counter: &str, blocks: &str, size: u64) -> Option<Vec<Part>> {
    let mut all = pieces(&mut parts);
    let at = all.first()?.at;
    let is_cut = |piece: &&mut &mut Piece| piece.assigned().as_deref() == Some(counter);
    let cut = all.iter_mut().find(is_cut)?;
    let around = cut.with(|_, text| {
        let Header { first, end, .. } = Header::of(text, counter)?;
        Some(format!(
            "for (int {blocks} = {first}; {blocks} < {end}; {blocks} += {size})"
        ))
    })?;
    **cut = cut.with(|_, text| {
        let Header {
            declared,
            end,
            step,
            ..
        } = Header::of(text, counter)?;
        let end = format!("({blocks} + {size} < {end} ? {blocks} + {size} : {end})");
        Some(format!(
            "for ({declared} = {blocks}; {counter} < {end}; {step})"
        ))
    })?;
    let pragmas = Vec::new();
    let around = Piece {
        at,
        pragmas,
        ..around
    };
    Some(vec![Part::Loop(around, parts)])
}
