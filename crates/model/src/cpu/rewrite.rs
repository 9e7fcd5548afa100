//! Changes to an outline: those that advice proposes, and those that options stand for.
//!
//! Loops are numbered from 0 in the order of the source.

use std::borrow::Cow;

use kernroof_ir::outline::{
    Block, Compound, Guard, Node, Occasional, Outline, Repeat, Term, Touch,
};

use super::Options;
use super::nest::{Nest, bounds_use, guard_uses};
use crate::loops::{counter, range};

/// A loop and its depth.
fn find<'a>(body: &'a [Node], number: &mut usize, depth: usize) -> Option<(&'a Repeat, usize)> {
    body.iter().find_map(|node| match node {
        Node::Loop(repeat) if *number == 0 => Some((repeat, depth)),
        Node::Loop(repeat) => {
            *number -= 1;
            find(&repeat.body, number, depth + 1)
        }
        Node::Block(_) => None,
    })
}

fn find_mut<'a>(body: &'a mut [Node], number: &mut usize) -> Option<&'a mut Repeat> {
    body.iter_mut().find_map(|node| match (node, *number) {
        (Node::Loop(repeat), 0) => Some(repeat),
        (Node::Loop(repeat), _) => {
            *number -= 1;
            find_mut(&mut repeat.body, number)
        }
        (Node::Block(_), _) => None,
    })
}

fn changed(outline: &Outline, mut number: usize, change: impl FnOnce(&mut Repeat)) -> Outline {
    let mut outline = outline.clone();
    find_mut(&mut outline.body, &mut number).map(change);
    outline
}

fn each_block(body: &mut [Node], visit: &mut impl FnMut(&mut Block)) {
    for node in body {
        match node {
            Node::Loop(repeat) => each_block(&mut repeat.body, visit),
            Node::Block(block) => visit(block),
        }
    }
}

/// The passes of a loop whose bounds are numbers.
fn fixed_trips(repeat: &Repeat, depth: usize) -> Option<u64> {
    (!(0..depth).any(|outer| bounds_use(repeat, outer))).then(|| range(repeat, &[]).1)
}

/// The perfect nest with fixed bounds from a loop down to a block, with each loop's passes.
pub(super) fn band(outline: &Outline, mut number: usize) -> Option<Vec<(&Repeat, u64)>> {
    let (mut repeat, depth) = find(&outline.body, &mut number, 0)?;
    let mut band = Vec::new();
    loop {
        if (depth..depth + band.len()).any(|outer| guard_uses(repeat.guard.as_ref(), outer)) {
            return None;
        }
        band.push((repeat, fixed_trips(repeat, depth + band.len())?));
        match &repeat.body[..] {
            [Node::Loop(inner)] => repeat = inner,
            [Node::Block(_)] => return Some(band),
            _ => return None,
        }
    }
}

/// Whether the loops of a band can run in any order: no pass reads or writes an element that
/// another has written, except to update the very same one.
pub(super) fn is_permutable(outline: &Outline, mut number: usize) -> bool {
    let (Some(band), Some((_, depth))) =
        (band(outline, number), find(&outline.body, &mut number, 0))
    else {
        return false;
    };
    let Some(Node::Block(block)) = band.last().and_then(|(repeat, _)| repeat.body.first()) else {
        return false;
    };
    let is_alone = |store: &Touch| {
        let mut same_array = block
            .touches
            .iter()
            .filter(|touch| touch.array == store.array);
        // Loops that leave the element where it is must keep their order among themselves.
        let still = (depth..depth + band.len()).filter(|&at| !follows(store, at));
        still.count() <= 1
            && same_array
                .all(|touch| touch.subscripts == store.subscripts || are_apart(touch, store))
    };
    // A loop that moves no access counts time steps, between which arrays may trade places.
    block.touches.iter().any(|touch| follows(touch, depth))
        && (block.chain.as_ref()).is_none_or(|chain| chain.is_reduction)
        && block
            .touches
            .iter()
            .filter(|touch| touch.is_store)
            .all(is_alone)
}

/// Whether the loop at `depth` moves `touch`.
fn follows(touch: &Touch, depth: usize) -> bool {
    (touch.subscripts.iter()).any(|index| index.uses_counter(depth))
}

/// Whether two touches differ in a constant subscript.
fn are_apart(a: &Touch, b: &Touch) -> bool {
    let is_number = |term: &Term| term.as_constant().is_some();
    (a.subscripts.iter().zip(&b.subscripts)).any(|(a, b)| is_number(a) && is_number(b) && a != b)
}

fn shorten(repeat: &mut Repeat, trips: u64) {
    repeat.last = counter(repeat, range(repeat, &[]).0, trips.max(1) - 1).into();
}

/// With only the first passes of a loop whose bounds are numbers.
pub(super) fn shortened(outline: &Outline, number: usize, trips: u64) -> Outline {
    changed(outline, number, |repeat| shorten(repeat, trips))
}

/// Gives the counters in every subscript and guard of `repeat` other depths.
fn move_counters(repeat: &mut Repeat, depth: &impl Fn(usize) -> usize) {
    each_block(&mut repeat.body, &mut |block| {
        for touch in &mut block.touches {
            let tested = touch
                .guard
                .iter_mut()
                .flat_map(|guard| guard.test.terms_mut());
            for term in touch.subscripts.iter_mut().chain(tested) {
                term.renumber(depth, &std::convert::identity);
            }
        }
    });
}

/// With loop `inner` of the band of `outer` cut into blocks, and the loop over them around `outer`.
pub fn blocked(outline: &Outline, outer: usize, inner: usize, size: u64) -> Option<Outline> {
    let whole = band(outline, outer)?.get(inner.checked_sub(outer)?)?.0;
    let depth = find(&outline.body, &mut { outer }, 0)?.1;
    let stride = whole
        .step
        .checked_mul(size.try_into().ok().filter(|&size| size > 0)?)?;
    let end = Term::counter(depth).offset(stride - whole.step)?;
    let last = if stride > 0 {
        Compound::Minimum(end, whole.last.clone()).term()?
    } else {
        Compound::Maximum(end, whole.last.clone()).term()?
    };
    let outline = changed(outline, inner, |repeat| {
        (repeat.first, repeat.last) = (Term::counter(depth), last);
    });
    Some(changed(&outline, outer, |repeat| {
        move_counters(repeat, &|own| own + usize::from(own >= depth));
        *repeat = Repeat {
            counter: format!("{0}{0}", whole.counter),
            line: None,
            first: whole.first.clone(),
            last: whole.last.clone(),
            step: stride,
            guard: repeat.guard.clone(),
            together: 1,
            body: vec![Node::Loop(repeat.clone())],
        };
    }))
}

/// With the two loops of one band changing places.
pub(super) fn interchanged(outline: &Outline, outer: usize, inner: usize) -> Option<Outline> {
    let band = band(outline, outer)?;
    let apart = inner.checked_sub(outer)?;
    let (first, second) = (band[0].0, band.get(apart)?.0);
    let depth = find(&outline.body, &mut { outer }, 0)?.1;
    let take_header = |repeat: &mut Repeat, from: &Repeat| {
        let body = std::mem::take(&mut repeat.body);
        *repeat = Repeat {
            body,
            together: 1,
            ..from.clone()
        };
    };
    let arrays = &outline.arrays;
    let outline = changed(outline, inner, |repeat| take_header(repeat, first));
    Some(changed(&outline, outer, |repeat| {
        take_header(repeat, second);
        // A chain through an array was one of the loop that is no longer innermost.
        each_block(&mut repeat.body, &mut |block| {
            block
                .chain
                .take_if(|chain| arrays.iter().any(|array| array.name == chain.through));
        });
        move_counters(repeat, &|own| match own {
            _ if own == depth => depth + apart,
            _ if own == depth + apart => depth,
            _ => own,
        });
    }))
}

/// With the statements around the only loop in `outer` moved into that, as a compiler does with
/// the start and the end of a sum before it interchanges the two. The sum then lives in memory.
pub(super) fn made_perfect(outline: &Outline, outer: usize) -> Outline {
    let depth = find(&outline.body, &mut { outer }, 0).map_or(0, |(_, depth)| depth);
    changed(outline, outer, |repeat| {
        let (mut loops, blocks): (Vec<_>, Vec<_>) =
            (repeat.body.iter().cloned()).partition(|node| matches!(node, Node::Loop(_)));
        let [Node::Loop(inner)] = &mut loops[..] else {
            return;
        };
        let (Some(trips @ 1..), [Node::Block(block)]) =
            (fixed_trips(inner, depth + 1), &mut inner.body[..])
        else {
            return;
        };
        for node in blocks {
            let Node::Block(beside) = node else { continue };
            block.chain = None;
            block.occasional.push(Occasional {
                share: 1.0 / trips as f64,
                operations: beside.operations,
            });
            for touch in beside.touches {
                let load = Touch {
                    is_store: false,
                    ..touch.clone()
                };
                for touch in [load, touch] {
                    if !block.touches.contains(&touch) {
                        block.touches.push(touch);
                    }
                }
            }
        }
        block.touches.sort_by_key(|touch| touch.is_store);
        repeat.body = loops;
    })
}

/// With so many passes of a loop made in one sweep.
pub(super) fn merged(outline: &Outline, number: usize, passes: u64) -> Outline {
    changed(outline, number, |repeat| repeat.together = passes)
}

/// Keeps one pass of each sweep that several make together.
fn keep_sweeps(body: &mut [Node]) {
    for node in body {
        if let Node::Loop(repeat) = node {
            repeat.step = repeat.step.saturating_mul(repeat.together as i64);
            keep_sweeps(&mut repeat.body);
        }
    }
}

/// What one of `cores` cores runs: the first part of each outermost loop that moves through the
/// data. A loop that other bounds depend on is left whole, unless it is over tiles.
pub(super) fn share_of_one(outline: &Outline, cores: usize) -> Cow<'_, Outline> {
    fn moves(body: &[Node], depth: usize) -> bool {
        body.iter().any(|node| match node {
            Node::Loop(inner) => bounds_use(inner, depth) || moves(&inner.body, depth),
            Node::Block(block) => block.touches.iter().any(|touch| follows(touch, depth)),
        })
    }
    fn is_slanted(body: &[Node], depth: usize) -> bool {
        body.iter().any(|node| {
            matches!(node, Node::Loop(inner) if is_slanted(&inner.body, depth)
                || inner.first.uses_counter(depth) != inner.last.uses_counter(depth))
        })
    }
    fn cut(body: &mut [Node], depth: usize, cores: u64) {
        for node in body {
            let Node::Loop(repeat) = node else { continue };
            if !moves(&repeat.body, depth) {
                cut(&mut repeat.body, depth + 1, cores);
            } else if !is_slanted(&repeat.body, depth)
                && let Some(trips @ 1..) = fixed_trips(repeat, depth)
            {
                shorten(repeat, trips.div_ceil(cores));
            }
        }
    }
    let mut outline = Cow::Borrowed(outline);
    if cores > 1 {
        cut(&mut outline.to_mut().body, 0, cores as u64);
    }
    outline
}

/// The arrays that can be written with streaming stores: nothing reads them, and innermost loops
/// fill their rows without a gap.
pub(super) fn streamable(nest: &Nest) -> Vec<usize> {
    let can_stream = |&array: &usize| {
        let size = nest.outline.arrays[array].element_size as u64;
        let mut is_written = false;
        for site in &nest.sites {
            let mut touches = Vec::from_iter(&site.block.touches);
            touches.retain(|touch| touch.array == array && !is_rare(touch));
            let fills = |touch: &&Touch| {
                let stride = nest
                    .stride(site, touch, site.loops.len() - 1)
                    .unsigned_abs();
                let is_straight = touch.subscripts.iter().all(Term::is_linear);
                is_straight
                    && !touch.is_conditional
                    && is_usual(touch)
                    && [size, size * touches.len() as u64].contains(&stride)
            };
            if touches.iter().any(|touch| !touch.is_store)
                || site.is_inner && !touches.iter().all(fills)
            {
                return false;
            }
            is_written |= site.is_inner && !touches.is_empty();
        }
        is_written
    };
    (0..nest.outline.arrays.len()).filter(can_stream).collect()
}

/// Whether it is left out only at margins, whose lines its neighbours load anyway.
fn is_usual(touch: &Touch) -> bool {
    Guard::share_of(touch.guard.as_ref()) >= 0.95
}

/// Whether it would add little traffic even if it took a line of its own each time.
fn is_rare(touch: &Touch) -> bool {
    Guard::share_of(touch.guard.as_ref()) < 0.005
}

/// The accesses that go through one core's caches, and the arrays whose stores do not.
pub(super) fn as_cached(outline: &Outline, options: &Options) -> (Outline, Vec<usize>) {
    let mut share = share_of_one(outline, options.cores).into_owned();
    let mut streamed = Vec::new();
    if options.streaming_stores {
        streamed = Nest::new(outline, 1).map_or(Vec::new(), |nest| streamable(&nest));
    }
    keep_sweeps(&mut share.body);
    each_block(&mut share.body, &mut |block| {
        block
            .touches
            .retain(|touch| !streamed.contains(&touch.array) && !is_rare(touch));
        for touch in block.touches.iter_mut().filter(|touch| is_usual(touch)) {
            touch.guard = None;
        }
    });
    (share, streamed)
}
