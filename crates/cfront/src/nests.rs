//! The nests that are timed apart: the outermost loops, or those inside a time loop.

use std::collections::BTreeSet;

use kernroof_ir::outline::Term;

use crate::error::Position;
use crate::read::{Finding, Reading};
use crate::routine::{Loop, Statement, Uses, arrays, variables};
use crate::text::{File, Syntax};

/// One of them. Those that start on one line count as one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nest {
    /// Where it starts.
    pub line: usize,
    /// Where it and each loop inside it start.
    pub lines: BTreeSet<usize>,
    /// The arrays that it writes, or else the scalars.
    pub writes: BTreeSet<String>,
    pub(crate) starts: BTreeSet<Position>,
}

/// In the order in which they first run.
pub fn nests(file: &File, syntax: &Syntax, reading: &Reading) -> Vec<Nest> {
    let shared = Vec::from_iter(reading.log.iter().filter_map(|finding| match finding {
        Finding::Pragma(token, _) => Some(syntax.tokens[*token].at),
        _ => None,
    }));
    let (routine, mut all) = (&reading.routine, Vec::<Nest>::new());
    for outer in outermost(&routine.body, 0, &shared) {
        let (line, uses) = (file.line(outer.at), Uses::of(&outer.body));
        let number = all.iter().position(|nest| nest.line == line);
        all.extend(number.is_none().then(Nest::default));
        let number = number.unwrap_or(all.len() - 1);
        let nest = &mut all[number];
        nest.line = line;
        nest.starts.insert(outer.at);
        (nest.lines).extend(
            uses.loops
                .iter()
                .chain([&outer])
                .map(|own| file.line(own.at)),
        );
        let (arrays, scalars) = (arrays(&uses.writes), variables(&uses.writes));
        (nest.writes).extend(arrays.iter().map(|&own| routine.arrays[own].name.clone()));
        let scalars = scalars.iter().map(|&own| &routine.variables[own]);
        let results = scalars.filter(|scalar| arrays.is_empty() && scalar.is_outer);
        (nest.writes).extend(results.map(|scalar| scalar.name.clone()));
    }
    all
}

fn outermost<'a>(body: &'a [Statement], depth: usize, shared: &[Position]) -> Vec<&'a Loop> {
    let is_alone = body.iter().filter(|own| own.has_loop()).count() == 1;
    let within = |statement: &'a Statement| match statement {
        Statement::Loop(outer) => {
            let inside = outermost(&outer.body, depth + 1, shared);
            let follows = |term: &Term| term.uses_counter(depth);
            // A time loop's nests write the same elements in each pass.
            let moves = |inner: &&Loop| {
                let stores = Uses::of(&inner.body).writes;
                stores.iter().flat_map(|place| place.terms()).any(follows)
            };
            let is_time_loop = !inside.iter().any(moves)
                && (is_alone || !Uses::of(&outer.body).terms.into_iter().any(follows));
            if inside.len() > 1 && is_time_loop && !shared.contains(&outer.at) {
                inside
            } else {
                vec![outer]
            }
        }
        Statement::Branch { sides, .. } => {
            let each = sides.iter().flat_map(|side| outermost(side, depth, shared));
            each.collect()
        }
        Statement::Assign(..) => Vec::new(),
    };
    body.iter().flat_map(within).collect()
}
