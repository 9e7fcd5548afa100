//! The loops with a piece of advice followed.
//!
//! A change is made to the tokens, which are then read like any others. So what is predicted and timed
//! is what the user is shown, and `legal` proves from both readings that it computes the same.

mod legal;
mod moves;
mod parts;
mod shown;

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use crate::Loops;
use crate::limits::with_deep_stack;
use crate::read::{Finding, Note, keeper};
use crate::results::inputs;
use crate::routine::{Access, Expression, Loop, Place, Statement, Uses, variables};
use crate::text::{CHOSEN, FIRST_PASS, Token, end_of, last_opening};
use legal::{Claim, handed_on, read_after};
use moves::{Header, made_innermost, replace_scalar, take_destination};
use parts::{Part, parse, pieces, words};
use shown::Shown;

/// An array that stands in for a scalar lies on the user's stack.
const LONGEST_TEMPORARY: i64 = 1 << 16;

/// Loops that compute the same as others, if their arrays do not overlap.
#[derive(Clone, Debug)]
pub struct Rewritten {
    /// All of them.
    pub loops: Loops,
    /// The lines of the user's file that have changed.
    pub lines: RangeInclusive<usize>,
    /// What takes the place of the nest on them. None if that would lose a directive or a macro.
    pub code: Option<String>,
    /// The sums whose terms come in another order, and so round differently.
    pub reordered_sums: BTreeSet<String>,
}

impl Loops {
    /// With the loops over `counters` made the innermost, the last of them last, in the nest whose
    /// loop over `outer` starts on `line`. None if that may change a result.
    pub fn interchanged(&self, line: usize, outer: &str, counters: &[String]) -> Option<Rewritten> {
        with_deep_stack(|| Nest::find(self, line, outer)?.interchanged(counters))
    }

    /// With the loop over `inner` of that nest cut into blocks of `size`, and the loop over those
    /// outside. None if that may change a result.
    pub fn blocked(&self, line: usize, outer: &str, inner: &str, size: u64) -> Option<Rewritten> {
        with_deep_stack(|| {
            let nest = Nest::find(self, line, outer)?;
            let blocks = self.unused_name(inner.repeat(2));
            let parts = moves::blocked(nest.parts.clone(), inner, &blocks, size)?;
            nest.replaced_by(&parts, false)
        })
    }

    /// Whether C lets two of their arrays overlap.
    pub fn may_overlap(&self) -> bool {
        let mut arrays = self
            .reading
            .routine
            .arrays
            .iter()
            .zip(&self.reading.pointers);
        self.outline.arrays.len() > 1
            && arrays.any(|(array, declared)| array.public.is_some() && !declared.is_restricted)
    }

    /// With `restrict` on the parameters that may overlap an array that is written, and their names.
    pub fn restricted(&self) -> Option<(Self, Vec<String>)> {
        let (routine, parameters) = (&self.reading.routine, self.parameters()?);
        let used = routine
            .arrays
            .iter()
            .zip(&self.reading.pointers)
            .enumerate();
        let used = Vec::from_iter(used.filter(|(_, (array, _))| array.public.is_some()));
        if used.len() < 2 || used.iter().all(|(_, (array, _))| !array.is_written) {
            return None;
        }
        let (mut tokens, mut names) = (self.tokens.to_vec(), Vec::new());
        for at in parameters.rev() {
            let is_open = used.iter().any(|&(number, (array, declared))| {
                let moves =
                    |finding: &Finding| matches!(*finding, Finding::Repoints(own) if own == number);
                tokens[at].is(&array.name)
                    && !declared.is_restricted
                    && !self.reading.log.iter().any(moves)
            });
            if is_open {
                names.insert(0, tokens[at].text.to_string());
                let place = if tokens[at + 1].is("[") { at + 2 } else { at };
                tokens.insert(place, Token::new("restrict", tokens[at].at));
            }
        }
        names.first()?;
        Some((with_deep_stack(|| self.with_tokens(tokens))?, names))
    }

    /// The tokens of the function's parameters.
    fn parameters(&self) -> Option<Range<usize>> {
        let end = self.reading.body.start;
        Some(last_opening(&self.tokens[..end])?..end)
    }

    fn unused_name(&self, mut name: String) -> String {
        while self.tokens.iter().any(|token| token.is(&name)) {
            name.push('_');
        }
        name
    }
}

/// A loop whose statements can be moved.
struct Nest<'a> {
    loops: &'a Loops,
    outer: &'a Loop,
    tokens: Range<usize>,
    parts: Vec<Part>,
    lines: RangeInclusive<usize>,
    /// Whether the parts have all that the user has written there.
    is_shown: bool,
}

impl<'a> Nest<'a> {
    fn find(loops: &'a Loops, line: usize, counter: &str) -> Option<Self> {
        let (all, file) = (Uses::of(&loops.reading.routine.body).loops, &loops.file);
        let is_named = |own: &&Loop| own.counter == counter && file.line(own.at) == line;
        let outer = all.into_iter().find(is_named)?;
        let is_start = |at: &usize| loops.tokens[*at].at == outer.at && loops.tokens[*at].is("for");
        // The loops of one macro have one place.
        let [start] = Vec::from_iter((0..loops.tokens.len()).filter(is_start))[..] else {
            return None;
        };
        let tokens = start..end_of(&loops.tokens, start);
        let own = &loops.tokens[tokens.clone()];
        let places = outer.at..=own.last()?.at;
        let function = loops.tokens[loops.reading.body.start].at..=loops.tokens.last()?.at;
        let departs = |finding: &Finding| match finding {
            Finding::Note(note, at) => *note != Note::OnlyThisNest && places.contains(at),
            // No proof sees it, but it would move too. The nest may call any other function.
            Finding::SwitchedOff(at) => places.contains(at) || !function.contains(at),
            _ => false,
        };
        let jumps = |token: &Token| token.is_any(&["break", "continue", "goto", "return"]);
        let is_movable = loops.undefined.is_none()
            && !loops.reading.log.iter().any(departs)
            && !own.iter().any(jumps)
            && !loops
                .tokens
                .iter()
                .any(|token| token.has_pragma(FIRST_PASS))
            && file.is_cited(outer.at)
            && is_plain(outer);
        let parts = parse(own).filter(|_| is_movable)?;
        let shown = shown::shown(file, &own[0], &parts);
        let is_shown = shown.is_some();
        let lines = line..=file.line(*places.end());
        let Shown { parts, lines } = shown.unwrap_or(Shown { parts, lines });
        Some(Self {
            loops,
            outer,
            tokens,
            parts,
            lines,
            is_shown,
        })
    }

    fn interchanged(mut self, counters: &[String]) -> Option<Rewritten> {
        let scalars = match counters {
            [only] if *only == self.outer.counter => self.private_scalars()?,
            _ => Vec::new(),
        };
        if scalars.is_empty() {
            return self.reordered(counters);
        }
        let (declarations, tokens) = self.expand(&scalars)?;
        let expanded = self.loops.with_tokens(tokens)?;
        let line = self.loops.file.line(self.outer.at);
        let mut nest = Nest::find(&expanded, line, &self.outer.counter)?;
        self.is_expanded_in(&nest, &scalars).then_some(())?;
        (nest.parts, nest.lines, nest.is_shown) = (self.parts, self.lines, self.is_shown);
        let mut rewritten = nest.reordered(counters)?;
        rewritten.code = rewritten.code.map(|code| declarations + &code);
        Some(rewritten)
    }

    fn names(&self, variables: BTreeSet<usize>) -> Vec<String> {
        let all = &self.loops.reading.routine.variables;
        Vec::from_iter(variables.into_iter().map(|own| all[own].name.clone()))
    }

    fn reordered(mut self, counters: &[String]) -> Option<Rewritten> {
        let kept = self.names(variables(&Uses::of(&self.outer.body).writes));
        let mut all = pieces(&mut self.parts);
        let mut indices = BTreeSet::from_iter(all.iter().filter_map(|piece| piece.assigned()));
        indices.retain(|name| !kept.contains(name));
        // Threads go on sharing the outermost loop.
        let mut pragmas = std::mem::take(&mut all[0].pragmas);
        let is_bound = |line: &String| line.contains("simd") || line.contains("collapse");
        if pragmas.iter().any(is_bound) || all.iter().any(|piece| !piece.pragmas.is_empty()) {
            return None;
        }
        let counter = &self.outer.counter;
        if all[0].texts[0].starts_with(&format!("for ( {counter} ")) {
            (pragmas.iter_mut()).for_each(|line| *line += &format!(" private ( {counter} )"));
        }
        let sink = |parts: Vec<_>, counter: &String| made_innermost(&parts, counter, &indices);
        let mut parts = counters.iter().fold(self.parts.clone(), sink);
        let is_shared = !pragmas.is_empty();
        match &mut parts[..] {
            [Part::Loop(header, _)] => header.pragmas = pragmas,
            _ if is_shared => return None,
            _ => {}
        }
        self.replaced_by(&parts, is_shared)
    }

    /// Those that each pass of the outer loop sets anew, and carries across a loop inside. None if one
    /// of them may be needed afterwards.
    fn private_scalars(&self) -> Option<Vec<usize>> {
        let (reading, tokens, body) = (&self.loops.reading, &self.loops.tokens, &self.outer.body);
        let uses = Uses::of(body);
        let private = &(&variables(&uses.writes) & &handed_on(body)) - &inputs(body);
        let later = read_after(&reading.routine.body, self.outer.at)?;
        let globals = &tokens[..self.loops.parameters()?.start];
        let names = self.names(variables(&uses.places()));
        let is_cut = |finding: &Finding| matches!(finding, Finding::Note(Note::OnlyThisNest, _));
        let is_whole =
            !reading.log.iter().any(is_cut) && !tokens.iter().any(|token| token.has_pragma(CHOSEN));
        let is_free = |number: &usize| {
            let variable = &reading.routine.variables[*number];
            let name = &variable.name;
            let is_needed = later.contains(number)
                || variable.is_returned
                || self.loops.as_written.text.contains(&keeper(name));
            let is_seen_elsewhere =
                globals.iter().any(|token| token.is(name)) || (variable.is_outer && !is_whole);
            let namesakes = names.iter().filter(|other| *other == name).count();
            !is_needed && !is_seen_elsewhere && namesakes == 1
        };
        (private.iter().all(is_free)).then(|| private.into_iter().collect())
    }

    /// Gives each pass its own copy of the `scalars`. Returns the declarations that the user needs for
    /// that, and all tokens.
    fn expand(&mut self, scalars: &[usize]) -> Option<(String, Vec<Token>)> {
        let (loops, counter) = (self.loops, &self.outer.counter);
        let (mut shown, mut declarations) = (String::new(), String::new());
        for &scalar in scalars {
            let variable = &loops.reading.routine.variables[scalar];
            let (destination, length) = (self.destination(scalar), self.highest_count());
            let [Part::Loop(header, body)] = &mut self.parts[..] else {
                return None;
            };
            if let Some(element) = destination.and_then(|_| take_destination(body, &variable.name))
            {
                replace_scalar(body, &variable.name, &element)?;
                continue;
            }
            // Threads would share an array of the whole function.
            let is_alone = !loops.as_written.text.contains("#pragma omp parallel");
            let length = length.filter(|&length| is_alone && length <= LONGEST_TEMPORARY)?;
            let array = loops.unused_name(format!("{}_{counter}", variable.name));
            let (element, ty) = (format!("{array}[{counter}]"), variable.ty.c_name());
            replace_scalar(body, &variable.name, &[element.clone(), element])?;
            let end = Header::of(&header.texts[1], counter)?.end;
            shown += &format!("{ty} {array}[{end}];\n");
            declarations += &format!("{ty} {array}[{length}];");
        }
        // The reader takes only the arrays at the top of a function for data.
        let mut top = loops.reading.body.start + 1;
        (top <= self.tokens.start).then_some(())?;
        while end_of(&loops.tokens, top) <= self.tokens.start {
            top = end_of(&loops.tokens, top);
        }
        let (mut tokens, at) = (self.tokens_with(&self.parts), loops.tokens[top].at);
        let declarations = words(&declarations).into_iter();
        tokens.splice(top..top, declarations.map(|token| Token { at, ..token }));
        Some((shown, tokens))
    }

    /// The element that a pass copies `scalar` to at its end, if nothing else touches that array.
    fn destination(&self, scalar: usize) -> Option<&'a Access> {
        let (routine, body) = (&self.loops.reading.routine, &self.outer.body);
        let Statement::Assign(Place::Memory(last), value, _) = body.last()? else {
            return None;
        };
        let is_copy = matches!(value, Expression::Read(Place::Variable(own)) if *own == scalar)
            && routine.arrays[last.array].element == routine.variables[scalar].ty;
        (is_copy && self.accesses(last.array).len() == 1).then_some(last)
    }

    fn accesses(&self, array: usize) -> Vec<&'a Access> {
        let places = Uses::of(&self.outer.body).places();
        let of_array = |place: &'a Place| match place {
            Place::Memory(access) if access.array == array => Some(access),
            _ => None,
        };
        places.into_iter().filter_map(of_array).collect()
    }

    /// Whether `other` has one element in the place of each of the `scalars`, and new arrays come last.
    fn is_expanded_in(&self, other: &Nest, scalars: &[usize]) -> bool {
        let left = other.names(variables(&Uses::of(&other.outer.body).places()));
        let stays_put = |last: &Access| {
            let all = other.accesses(last.array);
            !all.is_empty() && all.iter().all(|own| own.subscripts == last.subscripts)
        };
        let is_replaced = |&scalar: &usize| {
            !left.contains(&self.loops.reading.routine.variables[scalar].name)
                && self.destination(scalar).is_none_or(stays_put)
        };
        (other.loops.outline.arrays).starts_with(&self.loops.outline.arrays)
            && scalars.iter().all(is_replaced)
    }

    /// One more than the outer counter gets with all others at their highest. The proof of the bounds
    /// decides whether that is enough.
    fn highest_count(&self) -> Option<i64> {
        let all = legal::runs(&self.loops.reading.routine.body, &[]);
        let is_outer = |own: &&Loop| own.at == self.outer.at;
        let around = all.iter().find(|run| run.loops.iter().any(is_outer))?;
        let mut highest = Vec::new();
        for own in &around.loops[..=around.loops.iter().position(is_outer)?] {
            let ends = [&own.first, &own.last];
            highest.push(ends.map(|end| end.value(&highest)).into_iter().max()?);
        }
        highest.last()?.checked_add(1)
    }

    fn tokens_with(&self, parts: &[Part]) -> Vec<Token> {
        let mut tokens = self.loops.tokens.to_vec();
        let mut block = parts::block(parts, self.outer.at);
        if tokens[self.tokens.start].has_pragma(CHOSEN) {
            block[0].pragmas = Some([CHOSEN.to_owned()].into());
        }
        tokens.splice(self.tokens.clone(), block);
        tokens
    }

    fn replaced_by(&self, parts: &[Part], is_shared: bool) -> Option<Rewritten> {
        let loops = self.loops.with_tokens(self.tokens_with(parts))?;
        let claim = Claim {
            old: &self.loops.reading.routine,
            new: &loops.reading.routine,
            nest: self.outer,
            is_shared,
        };
        Some(Rewritten {
            reordered_sums: claim.prove()?,
            loops,
            lines: self.lines.clone(),
            code: self.is_shown.then(|| parts::lines(parts).join("\n")),
        })
    }
}

/// Whether no pointers trade arrays in it, and no branch holds a loop.
fn is_plain(outer: &Loop) -> bool {
    let is_movable = |statement: &Statement| match statement {
        Statement::Loop(inner) => is_plain(inner),
        other => !other.has_loop(),
    };
    outer.swaps.is_empty() && outer.body.iter().all(is_movable)
}
