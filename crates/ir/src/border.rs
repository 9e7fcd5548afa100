//! What a read finds beyond the ends of a loop.

use std::fmt;
use std::ops::Range;

use crate::{
    Access, Affine, Array, Binary, Body, Builder, Comparison, Constant, Kernel, Loop, Nest, Op,
    Placement, Type, ValueId, Variable,
};

/// What an access finds beyond the ends of a loop. The examples continue the cells `a b c`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Border {
    /// The ghost cells of the array that it reads.
    #[default]
    Fixed,
    /// The cells at the loop's other end: `a b c | a b c`.
    Periodic,
    /// The cell at that end: `a b c | c c c`.
    ZeroGradient,
    /// The image in the last cell's outer face: `a b c | c b a`.
    Reflect,
    /// The image in the last cell's centre: `a b c | b a b`.
    Mirror,
    /// A real number, as the array would hold it. In a corner, that of the later axis holds.
    Constant(Constant),
}

/// Where a border leads the read of one cell, along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Detour {
    /// That of the cell, from the first on.
    pub position: i64,
    /// From there to what it finds.
    pub offset: i64,
}

impl Border {
    /// The cell that a read at `index` loads, if the border lies around `cells`. Beyond a constant
    /// border that is the nearest one, whose value is then replaced.
    pub fn source(self, index: i128, cells: Range<i128>) -> i128 {
        let (count, distance) = (cells.end - cells.start, index - cells.start);
        let folded = |period: i128, last: i128| {
            let phase = distance.rem_euclid(period);
            cells.start + phase.min(last - phase)
        };
        match self {
            Self::Fixed => index,
            Self::Periodic => cells.start + distance.rem_euclid(count),
            Self::ZeroGradient | Self::Constant(_) => index.clamp(cells.start, cells.end - 1),
            Self::Reflect => folded(2 * count, 2 * count - 1),
            Self::Mirror => folded((2 * count - 2).max(1), 2 * count - 2),
        }
    }

    /// Whether reads stay at their own end of the cells.
    pub fn is_closed(self) -> bool {
        !matches!(self, Self::Fixed | Self::Periodic)
    }

    /// The lowest and the highest offset at which reads from `low` to `high` can land, unless they wrap.
    pub fn landings(self, [low, high]: [i64; 2]) -> [i64; 2] {
        match self {
            Self::Fixed | Self::Periodic => [low, high],
            Self::ZeroGradient | Self::Constant(_) => [low.min(0), high.max(0)],
            Self::Reflect | Self::Mirror => [low.min(-high), high.max(-low)],
        }
    }

    /// Those of a read at `offset` that are led to a nearby cell, on an axis of `count` cells.
    pub fn detours(self, offset: i64, count: i64) -> impl Iterator<Item = Detour> {
        let positions = match offset {
            _ if !self.is_closed() || matches!(self, Self::Constant(_)) => 0..0,
            ..0 => 0..count.min(-offset),
            _ => (count - offset).max(0)..count,
        };
        positions.map(move |position| Detour {
            position,
            offset: self.source((position + offset).into(), 0..count.into()) as i64 - position,
        })
    }

    /// What a `load` of the `kernel` finds beyond it, if it is constant.
    pub fn value_for(self, kernel: &Kernel, load: &Access) -> Option<Constant> {
        let (Self::Constant(value), array) = (self, &kernel.arrays[load.array.0]) else {
            return None;
        };
        let is_imaginary = array.is_complex && load.subscripts.last() == Some(&1.into());
        Some(if is_imaginary {
            Constant::from_integer(array.element, 0)
        } else {
            value.convert(array.element)
        })
    }

    /// Whether an `array` can hold what a read finds beyond it. Floats are rounded.
    pub(crate) fn suits(self, array: &Array) -> bool {
        let Self::Constant(value) = self else {
            return true;
        };
        let is_whole = value.to_float().fract() == 0.0;
        let held = value.convert(array.element).to_integer();
        array.element.is_float() || (is_whole && held == value.to_integer())
    }
}

/// Its name for users.
impl fmt::Display for Border {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fixed => "fixed",
            Self::Periodic => "periodic",
            Self::ZeroGradient => "zero_gradient",
            Self::Reflect => "reflect",
            Self::Mirror => "mirror",
            Self::Constant(value) => return write!(f, "constant {value}"),
        })
    }
}

impl Body {
    /// The body for code that loads from each border's [source](Border::source): a load beyond a constant
    /// border is followed by the choice of that constant. The `borders` are those of the `loops`.
    pub fn with_constant_borders(
        &self,
        kernel: &Kernel,
        loops: &[Loop],
        borders: &[Border],
    ) -> Self {
        if !(borders.iter()).any(|border| matches!(border, Border::Constant(_))) {
            return self.clone();
        }
        let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
        for (_, instruction) in self.iter() {
            let op = instruction.op.map_operands(|operand| renamed[operand.0]);
            let mut value = builder.add(op, instruction.ty);
            if let Op::Load(load) = &instruction.op {
                for subscript in load.subscripts.iter().filter(|own| own.has_offset()) {
                    if let Some((along, _)) = subscript.counters().next()
                        && let Some(border) = borders.get(along.0)
                        && let Some(beyond) = border.value_for(kernel, load)
                    {
                        let is_inside = builder.is_within(kernel, subscript, &loops[along.0]);
                        let beyond = builder.constant(beyond);
                        value = builder.select(is_inside, value, beyond);
                    }
                }
            }
            renamed.push(value);
        }
        builder.finish()
    }
}

impl Placement<'_> {
    /// The nest for code whose loads may leave their arrays, and find anything there. A load beside a closed
    /// border is followed by those that can stand in for it, and the choice among them. The `borders`
    /// are by loop, and none wraps. `None` if that makes more than `most` instructions.
    pub fn with_detours(&self, borders: &[Border], most: usize) -> Option<Nest> {
        let Nest { loops, body } = self.nest();
        let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
        for (_, instruction) in body
            .with_constant_borders(self.kernel(), loops, borders)
            .iter()
        {
            let value = match instruction.op.map_operands(|operand| renamed[operand.0]) {
                Op::Load(load) => self.load_by_detours(&mut builder, borders, &load, 0),
                op => builder.add(op, instruction.ty),
            };
            (value.0 < most).then_some(())?;
            renamed.push(value);
        }
        Some(Nest {
            loops: loops.clone(),
            body: builder.finish(),
        })
    }

    /// What a `load` finds, if borders lead it to other cells on the axes from `axis` on.
    fn load_by_detours(
        &self,
        builder: &mut Builder,
        borders: &[Border],
        load: &Access,
        axis: usize,
    ) -> ValueId {
        let Some(subscript) = load.subscripts.get(axis) else {
            return builder.add(
                Op::Load(load.clone()),
                self.kernel().arrays[load.array.0].element,
            );
        };
        let mut value = self.load_by_detours(builder, borders, load, axis + 1);
        let Some((along, _)) = subscript.counters().next() else {
            return value;
        };
        let (range, offset) = (
            self.ranges()[along.0].rising(),
            self.evaluate(subscript, |_| 0) as i64,
        );
        for detour in borders[along.0].detours(offset, range.count) {
            let mut other = load.clone();
            other.subscripts[axis] =
                subscript.with_constant(subscript.constant() + detour.offset - offset);
            let other = self.load_by_detours(builder, borders, &other, axis + 1);
            let counter = builder.add(Op::Variable(Variable::Counter(along)), Type::Int64);
            let position = builder.integer(Type::Int64, (range.first + detour.position).into());
            let is_led = builder.compare(Comparison::Equal, counter, position);
            value = builder.select(is_led, other, value);
        }
        value
    }
}

impl Affine {
    /// Whether it is more than one variable.
    fn has_offset(&self) -> bool {
        self.terms().len() > 1 || self.constant() != 0
    }
}

impl Builder {
    fn is_within(&mut self, kernel: &Kernel, index: &Affine, along: &Loop) -> ValueId {
        let [start, index, stop] =
            [&along.start, index, &along.stop].map(|own| self.affine(kernel, own, &[]));
        let has_started = self.compare(Comparison::LessOrEqual, start, index);
        let goes_on = self.compare(Comparison::Less, index, stop);
        self.binary(Binary::And, has_started, goes_on)
    }
}
