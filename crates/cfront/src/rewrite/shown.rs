//! A nest as it stands in the user's file, whose place a new text may take only if that loses nothing.

use std::ops::RangeInclusive;

use super::parts::{Part, parse, spelled_as};
use crate::text::{File, Token, end_of, lex, lines, spelled};

/// The first words of pragmas that are about the loop after them.
const OF_LOOPS: [&str; 11] = [
    "omp", "acc", "GCC", "clang", "ivdep", "simd", "unroll", "nounroll", "vector", "novector",
    "loop",
];

pub struct Shown {
    /// With the user's macros.
    pub parts: Vec<Part>,
    /// With those of its OpenMP pragmas.
    pub lines: RangeInclusive<usize>,
}

/// For the `parts` of the nest that `first` starts. None if it has a directive, a string, or a macro that
/// hides a statement or its shape, or if a pragma before it cannot be carried over.
pub fn shown(file: &File, first: &Token, parts: &[Part]) -> Option<Shown> {
    let text = &file.parts[file.part_of(first.at)];
    let tokens = lex(&text.text, text.start).ok()?;
    let (before, rest) = tokens.split_at(tokens.partition_point(|token| token.at < first.at));
    let own = rest.get(..end_of(rest, 0))?;
    if own
        .iter()
        .any(|token| token.is_any(&["#", "\"\"", "_Pragma"]))
    {
        return None;
    }
    let is_of_loop = |line: &String| OF_LOOPS.contains(&line.split(' ').next().unwrap_or(line));
    let pragma = |line: &[Token]| match line {
        [_, word, rest @ ..] if word.is("pragma") => Some(spelled(rest)).filter(is_of_loop),
        _ => None,
    };
    let mut directives = Vec::from_iter(lines(before));
    directives.drain(
        ..directives
            .iter()
            .rposition(|line| !line[0].is("#"))
            .map_or(0, |at| at + 1),
    );
    let start = directives.iter().position(|line| pragma(line).is_some());
    let carried = &directives[start.unwrap_or(directives.len())..];
    let compiled = first.pragmas().iter().filter(|line| is_of_loop(line));
    let are_carried = compiled.clone().all(|line| line.starts_with("omp "))
        && (carried.iter().map(|line| pragma(line))).eq(compiled.cloned().map(Some));
    let start = carried.first().map_or(first.at, |line| line[0].at);
    Some(Shown {
        parts: spelled_as(parts, &parse(own)?).filter(|_| are_carried)?,
        lines: file.line(start)..=file.line(own.last()?.at),
    })
}
