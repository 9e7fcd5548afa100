//! Cuts a function down to the loop that `--line` names, and to what comes before it.
//!
//! The loops and branches around it give way to their first pass, so that the loop stands directly in
//! the function, and its caller has to give what those would have.

use std::ops::Range;

use super::file::File;
use super::lexer::{Token, closing, is, last_opening};
use crate::error::{Position, Reason, Result, listed, within};
use crate::limits;

/// The pragma that tells the reader which loop that is.
pub const CHOSEN: &str = "kernroof chosen";
/// That of a chosen loop which may do otherwise in later passes of the loops around it.
pub const FIRST_PASS: &str = "kernroof first pass";

/// `tokens` end in the function.
pub fn only_loop_at(tokens: &[Token], line: usize, file: &File) -> Result<Vec<Token>> {
    let (body, span) = (
        last_opening(tokens).unwrap_or(0),
        file.parts[0].span_of(line),
    );
    let loops = loops(tokens, body)?;
    let Some(chosen) = loop_at(tokens, &loops, &span) else {
        let is_own = |at: &Position| file.part_of(*at) == 0;
        let starts = loops.iter().map(|own| tokens[own.start].at).filter(is_own);
        let mut lines = Vec::from_iter(starts.map(|at| file.line(at)));
        lines.sort_by_key(|own| own.abs_diff(line));
        lines.dedup();
        let choices = match &lines[..] {
            [] => "leave out --line".to_owned(),
            _ => format!("the nearest start at {}", listed(lines)),
        };
        return Err(Reason::NoSuchLine { line, choices }.at(span.start));
    };
    let mut kept = tokens[..=body].to_vec();
    kept.extend(before(tokens, body, chosen.start));
    let mut first = tokens[chosen.start].clone();
    let mut pragmas = [first.pragmas(), &[CHOSEN.to_owned()]].concat();
    let around = loops
        .iter()
        .filter(|own| own.contains(&(chosen.start - 1)) && own.end >= chosen.end);
    let mut starts = around.map(|own| &tokens[own.start..chosen.end]);
    pragmas.extend(
        starts
            .any(may_differ_by_pass)
            .then(|| FIRST_PASS.to_owned()),
    );
    first.pragmas = Some(pragmas.into());
    kept.push(first);
    kept.extend_from_slice(&tokens[chosen.start + 1..chosen.end]);
    kept.extend(tokens.last().cloned());
    Ok(kept)
}

/// Whether anything but the header names the counter, in these first tokens of a loop.
fn may_differ_by_pass(tokens: &[Token]) -> bool {
    let (header, body) = tokens.split_at(closing(tokens, 1).unwrap_or(0));
    let mut counters = header.windows(2).filter(|pair| pair[1].is("=")).peekable();
    counters.peek().is_none()
        || counters.any(|pair| body.iter().any(|token| token.text == pair[0].text))
}

/// Each comes before those inside it.
fn loops(tokens: &[Token], body: usize) -> Result<Vec<Range<usize>>> {
    let (mut loops, mut tails) = (Vec::new(), Vec::new());
    for start in (body..tokens.len()).filter(|&at| tokens[at].is_any(&["for", "while", "do"])) {
        within(
            loops.len() + tails.len(),
            limits::BRANCHES,
            "loops",
            tokens[start].at,
        )?;
        let end = end_of(tokens, start);
        if is(tokens, start, &["do"]) {
            tails.push(end_of(tokens, start + 1));
        }
        let runs_once = is(tokens, start, &["do"])
            && is(tokens, end - 4, &["("])
            && is(tokens, end - 3, &["0"]);
        loops.extend((!runs_once && !tails.contains(&start)).then_some(start..end));
    }
    Ok(loops)
}

/// The one that starts in the line or after its pragma, or else the nest that is around it alone.
fn loop_at<'a>(
    tokens: &[Token],
    loops: &'a [Range<usize>],
    line: &Range<Position>,
) -> Option<&'a Range<usize>> {
    let starts_here = |own: &&Range<usize>| {
        let (before, first) = (&tokens[own.start - 1], &tokens[own.start]);
        let has_pragma =
            !first.pragmas().is_empty() && before.at < line.start && line.start < first.at;
        line.contains(&first.at) || has_pragma
    };
    let is_around = |own: &&Range<usize>| {
        tokens[own.start].at < line.start && line.start <= tokens[own.end - 1].at
    };
    let around = Vec::from_iter(loops.iter().filter(is_around));
    let is_alone = |outer: &&&Range<usize>| {
        let mut inside = loops.iter().filter(|own| outer.contains(&own.start));
        inside.all(|own| around.contains(&own))
    };
    let nest = around.iter().find(is_alone).or(around.last());
    loops.iter().find(starts_here).or(nest.copied())
}

/// The statements that run before `target` in the one that starts `at`, without what is around them.
fn before(tokens: &[Token], mut at: usize, target: usize) -> Vec<Token> {
    let mut kept = Vec::new();
    while at < target {
        let end = end_of(tokens, at);
        if end <= target {
            let is_label = tokens[at].is_any(&["case", "default"]);
            kept.extend_from_slice(&tokens[at..if is_label { at } else { end }]);
            at = end;
        } else if tokens[at].is("for") {
            let header = &tokens[at + 2..];
            let semicolon = header.iter().position(|token| token.is(";"));
            kept.extend_from_slice(&header[..semicolon.map_or(0, |end| end + 1)]);
            at = inner(tokens, at).unwrap_or(target);
        } else if tokens[at].is("if") {
            let first = inner(tokens, at).unwrap_or(target);
            let end = end_of(tokens, first);
            at = if end <= target { end + 1 } else { first };
        } else {
            at = inner(tokens, at).unwrap_or(at + 1);
        }
    }
    kept
}

/// Where the statement starts that a loop, a branch or a label has.
fn inner(tokens: &[Token], at: usize) -> Option<usize> {
    let colon = || Some(at + tokens[at..].iter().position(|token| token.is(":"))?);
    let last = match &*tokens.get(at)?.text {
        "for" | "while" | "if" | "switch" => closing(tokens, at + 1)?,
        "do" => at,
        "case" => colon()?,
        _ => Some(at + 1).filter(|&next| is(tokens, next, &[":"]))?,
    };
    Some(last + 1)
}

/// Where the statement ends that starts here.
pub fn end_of(tokens: &[Token], mut at: usize) -> usize {
    let after = |at: usize| closing(tokens, at).map_or(tokens.len(), |end| end + 1);
    let after_semicolon = |at| {
        let mut parts =
            std::iter::successors(Some(at), |&at| (at < tokens.len()).then(|| after(at)));
        parts
            .find(|&at| is(tokens, at, &[";"]))
            .map_or(tokens.len(), |end| end + 1)
    };
    let mut open = Vec::new();
    loop {
        while let Some(next) = inner(tokens, at) {
            open.push(at);
            at = next;
        }
        at = if is(tokens, at, &["{"]) {
            after(at)
        } else {
            after_semicolon(at)
        };
        loop {
            match open.pop() {
                None => return at,
                Some(start) if is(tokens, start, &["do"]) => at = after_semicolon(at),
                Some(start) if is(tokens, start, &["if"]) && is(tokens, at, &["else"]) => break,
                Some(_) => {}
            }
        }
        at += 1;
    }
}
