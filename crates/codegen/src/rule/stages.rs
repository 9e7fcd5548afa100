//! The rule of a pass's core: a level for each stage of each step, far from any border that does not wrap.

use kernroof_ir::{Access, ArrayId, Border, Op, Rotation};

use super::{Level, Rule};
use crate::sweep::Sweep;

/// What the rule of a core stores.
pub(crate) struct Results {
    /// The fields.
    pub fields: Vec<usize>,
    /// The arrays whose other copies the code is given.
    pub arrays: Vec<ArrayId>,
    /// Those that trade their memory from pass to pass.
    pub cycles: Vec<Vec<ArrayId>>,
}

/// What a core knows of its arrays.
pub(crate) struct Arrays<'a> {
    /// Those whose results go to other copies.
    pub kept: &'a [ArrayId],
    pub rotation: &'a Rotation,
    /// For each that lies on the grid, the position of its first element.
    pub origins: &'a [Option<[i64; 3]>],
}

impl<'a> Rule<'a> {
    /// The body of `sweep` is those of the levels, one after the other, which have these `ends`. In
    /// each, cells are independent and load before they store. It stores the `results`. The `borders` are by loop.
    pub(crate) fn of_core(
        sweep: &'a Sweep<'a>,
        ends: &[usize],
        results: &[Access],
        arrays: Arrays<'a>,
        borders: &[Border],
    ) -> Option<Self> {
        let (mut rule, mut start) = (Self::without_levels(sweep, &[], borders)?, 0);
        rule.origins = arrays.origins;
        for &end in ends {
            let mut level = Level {
                values: start..end,
                ..Level::default()
            };
            for (_, instruction) in sweep.body().iter().take(end).skip(start) {
                match &instruction.op {
                    Op::Load(access) => {
                        let mut read = rule.resolve(access)?;
                        let mut earlier = rule.levels.iter().rev();
                        let writer = earlier.position(|level| level.computes(read.field));
                        read.back = writer.map_or(0, |between| between as i64 + 1);
                        level.reads.insert(access, read);
                    }
                    Op::Store(access, value) => {
                        (level.writes).push((rule.resolve_store(access)?.field, *value));
                    }
                    _ => {}
                }
            }
            rule.levels.push(level);
            start = end;
        }
        let fields = results.iter().map(|own| Some(rule.resolve(own)?.field));
        let mut fields: Vec<_> = fields.collect::<Option<_>>()?;
        fields.sort_unstable();
        fields.dedup();
        rule.core = Some(Results {
            fields,
            arrays: arrays.kept.to_vec(),
            cycles: arrays.rotation.cycles().to_vec(),
        });
        (!results.is_empty()).then_some(rule)
    }

    /// Whether it is that of a pass's core.
    pub fn is_core(&self) -> bool {
        self.core.is_some()
    }

    /// By loop, how far below and above a cell lie the values that it needs.
    pub(crate) fn halo_by_loop(&self) -> [[i64; 2]; 3] {
        let mut halo = [[0; 2]; 3];
        for (axis, along) in self.loops.iter().enumerate() {
            if let Some(along) = along {
                halo[along.0] = self.halo(axis, 1);
            }
        }
        halo
    }
}
