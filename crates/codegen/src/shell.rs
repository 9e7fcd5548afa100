//! The cells near a border, whose reads wrap around, stop or turn back at the end of the sweep.
//!
//! The code is the plain schedule with mapped subscripts, and is right for any cell. It is slow only
//! next to a vector schedule, which is left the cells that reach no border.

use std::collections::BTreeMap;
use std::ops::Range;

use kernroof_ir::{Affine, Border, LoopId, Nest, ValueId, Variable};

use crate::expression::Dialect;
use crate::sweep::Sweep;
use crate::writer::{Writer, emit, linear};
use crate::{indexing, names};

/// Passes of each loop, outermost first.
pub type Block = Vec<Range<i64>>;

/// A sweep under borders. Along a loop whose border is not fixed, it moves by one, its stores have
/// no offset, and each subscript is the counter plus an offset.
#[derive(Clone, Copy)]
pub struct Shell<'a> {
    /// All cells, and not only those near a border.
    pub sweep: &'a Sweep<'a>,
    /// By [`LoopId`].
    pub borders: &'a [Border],
}

/// The name of each subscript that a border changes.
pub(crate) struct Mapped<'a>(BTreeMap<&'a Affine, String>);

impl<'a> Shell<'a> {
    /// The cells that lie beyond `margins` from the ends of each loop. The margins are by [`LoopId`],
    /// below and above.
    pub fn inner(&self, margins: &[[i64; 2]]) -> Block {
        let passes = |counter: &LoopId| {
            let (range, mut margin) =
                (self.sweep.placement.ranges()[counter.0], margins[counter.0]);
            if range.step < 0 {
                margin.reverse();
            }
            let start = margin[0].min(range.count);
            start..(range.count - margin[1]).max(start)
        };
        self.sweep.order.iter().map(passes).collect()
    }

    /// All other cells, as blocks that do not overlap.
    pub fn blocks(&self, margins: &[[i64; 2]]) -> Vec<Block> {
        let mut rest = Block::from_iter(self.sweep.counts().iter().map(|&count| 0..count));
        let mut blocks = Vec::new();
        for (depth, inner) in self.inner(margins).into_iter().enumerate() {
            for side in [0..inner.start, inner.end..rest[depth].end] {
                rest[depth] = side;
                blocks.push(rest.clone());
            }
            rest[depth] = inner;
        }
        blocks.retain(|block| block.iter().all(|passes| !passes.is_empty()));
        blocks
    }

    /// Calls `then` with the shell whose body chooses the values of constant borders itself.
    pub(crate) fn with_constants<T>(&self, then: impl FnOnce(Shell) -> T) -> T {
        let (placement, borders) = (&self.sweep.placement, self.borders);
        let Nest { loops, body } = placement.nest();
        let nest = Nest {
            loops: loops.clone(),
            body: body.with_constant_borders(placement.kernel(), loops, borders),
        };
        let sweep = &Sweep {
            placement: placement.with_nest(&nest),
            ..self.sweep.clone()
        };
        then(Shell { sweep, borders })
    }

    /// The mapping of a subscript across a `border`, unless that is fixed. Only one that `is_far` can
    /// reach the end of the cells' image too.
    pub(crate) fn mapping(border: Border, is_far: bool) -> Option<&'static str> {
        Some(match (border, is_far) {
            (Border::Fixed, _) => return None,
            (Border::Periodic, false) => "wrapped",
            (Border::Periodic, true) => "wrapped_often",
            (Border::ZeroGradient | Border::Constant(_), _) => "clamped",
            (Border::Reflect, false) => "reflected",
            (Border::Reflect, true) => "reflected_often",
            (Border::Mirror, false) => "mirrored",
            (Border::Mirror, true) => "mirrored_often",
        })
    }

    /// Defines the mappings of a subscript.
    pub(crate) fn prelude(writer: &mut Writer, dialect: Dialect) {
        let (inline, parameters) = (
            dialect.inline(),
            "long long index, long long low, long long count",
        );
        emit!(
            writer,
            "{inline} long long wrapped({parameters}) {{
                 return index + (index < low ? count : 0) - (index < low + count ? 0 : count);
             }}
             {inline} long long wrapped_often({parameters}) {{
                 return low + ((index - low) % count + count) % count;
             }}
             {inline} long long clamped({parameters}) {{
                 return index < low ? low : index < low + count ? index : low + count - 1;
             }}
             {inline} long long reflected({parameters}) {{
                 return index < low ? 2 * low - 1 - index : index < low + count ? index : 2 * (low + count) - 1 - index;
             }}
             {inline} long long reflected_often({parameters}) {{
                 return reflected(wrapped_often(index, low, 2 * count), low, count);
             }}
             {inline} long long mirrored({parameters}) {{
                 return 2 * clamped(index, low, count) - index;
             }}
             {inline} long long mirrored_often({parameters}) {{
                 return count > 1 ? mirrored(wrapped_often(index, low, 2 * count - 2), low, count) : low;
             }}"
        );
    }

    /// Defines the mapped subscripts, in a scope that has the counters.
    pub(crate) fn map(&self, writer: &mut Writer) -> Mapped<'a> {
        let (placement, mut mapped) = (&self.sweep.placement, BTreeMap::new());
        for subscript in self.sweep.body().loads().flat_map(|load| &load.subscripts) {
            let moves = |at: &usize| subscript.coefficient(Variable::Counter(LoopId(*at))) != 0;
            let is_centre = subscript.terms().len() == 1 && subscript.constant() == 0;
            let Some(at) = (0..self.borders.len()).find(moves).filter(|_| !is_centre) else {
                continue;
            };
            let offset = placement.evaluate(subscript, |_| 0);
            let is_far = offset.abs() >= placement.ranges()[at].count.into();
            let Some(function) = Self::mapping(self.borders[at], is_far) else {
                continue;
            };
            let name = format!("mapped{}", mapped.len());
            mapped.entry(subscript).or_insert_with(|| {
                let terms = subscript.terms().iter().map(|&(variable, factor)| {
                    let name = names::variable(placement.kernel(), variable);
                    (format!("(long long){name}"), factor)
                });
                let index = linear(terms, subscript.constant());
                let low = match placement.ranges()[at].step {
                    ..0 => format!("first{at} - count{at} + 1"),
                    _ => format!("first{at}"),
                };
                let call = format!("{function}({index}, {low}, count{at})");
                emit!(writer, "const long long {name} = {call};");
                name
            });
        }
        Mapped(mapped)
    }
}

impl Mapped<'_> {
    /// Maps nothing.
    pub fn none() -> Self {
        Self(BTreeMap::new())
    }

    /// The names of the subscripts.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.values()
    }

    /// That of a mapped `subscript` among the names.
    pub fn position(&self, subscript: &Affine) -> Option<usize> {
        self.0.keys().position(|&own| own == subscript)
    }

    /// As [`indexing::address`], for the load or store `at`.
    pub fn address(&self, sweep: &Sweep, at: ValueId) -> String {
        let op = &sweep.body()[at].op;
        let access = op.access().expect("it loads or stores");
        let (mut rest, mut text) = (access.clone(), String::new());
        for (axis, subscript) in rest.subscripts.iter_mut().enumerate() {
            if let Some(name) = self.0.get(subscript) {
                text += &format!(" + {name} * stride{}_{axis}", access.array.0);
                *subscript = 0.into();
            }
        }
        indexing::address(sweep, &rest) + &text
    }
}
