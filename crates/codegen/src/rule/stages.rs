//! The rule of a step that has several sweeps over the same cells, and swaps no arrays.

use kernroof_ir::{ArrayId, Border, Layout, Op};

use super::{Level, Rule};
use crate::sweep::Sweep;

impl<'a> Rule<'a> {
    /// The body of `sweep` is those of the stages, one after the other, which have these `ends`. In
    /// each, cells are independent and load before they store. The `borders` are by loop.
    ///
    /// `None` if arrays that change overlap, or are read otherwise than they are written, or if a step
    /// leaves nothing for the next.
    pub fn of_stages(sweep: &'a Sweep<'a>, ends: &[usize], borders: &[Border]) -> Option<Self> {
        let mut rule = Self::without_levels(sweep, &[], borders).filter(|_| !sweep.reduces())?;
        let mut start = 0;
        for &end in ends {
            let mut level = Level {
                values: start..end,
                ..Level::default()
            };
            for (_, instruction) in sweep.body().iter().take(end).skip(start) {
                match &instruction.op {
                    Op::Load(access) => _ = level.reads.insert(access, rule.resolve(access)?),
                    Op::Store(access, value) => {
                        (level.writes).push((rule.resolve_store(access)?.field, *value));
                    }
                    _ => {}
                }
            }
            rule.levels.push(level);
            start = end;
        }
        rule.connect_levels();
        (!rule.in_place.is_empty() && rule.has_separate_fields()).then_some(rule)
    }

    /// Makes each read find the last level that has written its field.
    fn connect_levels(&mut self) {
        let stages = self.stages();
        for time in 1..=stages {
            let mut reads = std::mem::take(&mut self.levels[time as usize - 1].reads);
            for read in reads.values_mut() {
                let wrote = |back: &i64| self.level(time - back).computes(read.field);
                read.back = (1..=stages).find(wrote).unwrap_or(0);
                if read.back >= time {
                    self.in_place.push(self.fields[read.field].array);
                }
            }
            self.levels[time as usize - 1].reads = reads;
        }
        self.in_place.sort();
        self.in_place.dedup();
    }

    /// Whether the arrays that change are touched only as written fields that share no element.
    fn has_separate_fields(&self) -> bool {
        let fields = || self.fields.iter().enumerate();
        let mut written = fields().filter(|&(at, _)| self.changes(at));
        written.all(|(_, field)| {
            let mut siblings = fields().filter(|(_, other)| other.array == field.array);
            siblings.all(|(at, other)| self.changes(at) && other.strides == field.strides)
                && self.sweep.overlapping(field.array).next().is_none()
                && is_nested(self.sweep.placement.layout(field.array))
        })
    }

    /// The arrays that a step updates from what the one before has left in them. A fused pass writes
    /// each to a second array. It never stores the others that stages write.
    pub fn in_place(&self) -> &[ArrayId] {
        &self.in_place
    }
}

/// Whether each axis steps over all those of shorter strides, so that no two indices meet.
fn is_nested(layout: &Layout) -> bool {
    let strides = layout.strides.iter().map(|stride| stride.abs());
    let mut axes = Vec::from_iter(strides.zip(layout.shape.iter().copied()));
    axes.retain(|&(_, length)| length > 1);
    axes.sort_unstable();
    let past = |inner: i64, (stride, length): (i64, i64)| {
        (stride > inner).then(|| inner + stride * (length - 1))
    };
    axes.into_iter().try_fold(0, past).is_some()
}
