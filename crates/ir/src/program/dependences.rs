//! Which stages must wait for which, within a step and from one step to the later ones.
//!
//! It is judged from subscripts, for fields that have an array each, so it holds for all shapes.
//! Whether the cells of one stage depend on each other is [`crate::Placement::dependences`].

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::{Access, Affine, ArrayId, Op, Program, Stage, Variable};

/// Why two stages cannot change places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    /// The later one reads what the earlier one writes.
    Flow,
    /// The later one writes what the earlier one reads.
    Anti,
    /// Both write.
    Output,
}

/// Two stages may touch the same element, and one of them writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependence {
    /// The stage that runs first, as an index into the program's.
    pub earlier: usize,
    /// The stage that runs `steps` steps after it. It is a later one if those are none.
    pub later: usize,
    /// At most the length of the field's cycle, after which the dependence repeats.
    pub steps: u64,
    /// What they do with the element.
    pub hazard: Hazard,
    /// The field under which the later stage finds the memory.
    pub field: ArrayId,
    /// For each axis of the field: where the earlier stage's cell lies from the later one's, before
    /// borders map it. `None` unless both subscripts are their cell's own plus a constant.
    pub distance: Vec<Option<RangeInclusive<i64>>>,
}

/// One way in which a stage touches a field.
struct Use<'a> {
    field: ArrayId,
    is_write: bool,
    /// `None` if the element depends on data, is the result of a reduction, or is one of a halo.
    access: Option<&'a Access>,
}

impl Program {
    /// All of them, also those that follow from others.
    pub fn dependences(&self) -> Vec<Dependence> {
        let uses = Vec::from_iter(self.stages.iter().map(|stage| self.uses(stage)));
        let mut found = Vec::new();
        for field in (0..self.kernel.arrays.len()).map(ArrayId) {
            let cycle = self
                .rotation
                .cycles()
                .iter()
                .find(|cycle| cycle.contains(&field));
            for steps in 0..=cycle.map_or(1, Vec::len) as u64 {
                let source =
                    ArrayId(self.rotation.sources(self.kernel.arrays.len(), steps)[field.0]);
                for (later, second) in uses.iter().enumerate() {
                    let before = if steps == 0 { &uses[..later] } else { &uses };
                    for (earlier, first) in before.iter().enumerate() {
                        let hazards = self.hazards([first, second], [source, field]);
                        found.extend(hazards.into_iter().map(|(hazard, distance)| Dependence {
                            earlier,
                            later,
                            steps,
                            hazard,
                            field,
                            distance,
                        }));
                    }
                }
            }
        }
        found
    }

    /// The fields in which one step hands values that it has computed to a later one.
    pub fn carried(&self) -> Vec<ArrayId> {
        let mut carried = Vec::new();
        for flow in self
            .dependences()
            .iter()
            .filter(|each| each.hazard == Hazard::Flow)
        {
            let holder =
                |steps| self.rotation.sources(self.kernel.arrays.len(), steps)[flow.field.0];
            carried.extend((0..flow.steps).map(holder).map(ArrayId));
        }
        carried.sort_unstable();
        carried.dedup();
        carried
    }

    /// Between two stages, each of which knows the same memory as its one of `fields`.
    fn hazards(
        &self,
        [first, second]: [&[Use]; 2],
        fields: [ArrayId; 2],
    ) -> BTreeMap<Hazard, Vec<Option<RangeInclusive<i64>>>> {
        let (mut hazards, rank) = (BTreeMap::new(), self.kernel.arrays[fields[1].0].shape.len());
        for a in first.iter().filter(|a| a.field == fields[0]) {
            for b in second.iter().filter(|b| b.field == fields[1]) {
                let hazard = match (a.is_write, b.is_write) {
                    (true, false) => Hazard::Flow,
                    (false, true) => Hazard::Anti,
                    (true, true) => Hazard::Output,
                    (false, false) => continue,
                };
                let pair = |axis: usize| {
                    Some([a.access?, b.access?].map(|access| &access.subscripts[axis]))
                };
                if (0..rank).filter_map(pair).any(are_other_components) {
                    continue;
                }
                let own = Vec::from_iter((0..rank).map(|axis| distance(pair(axis)?)));
                let all = hazards.entry(hazard).or_insert_with(|| own.clone());
                for (all, own) in all.iter_mut().zip(own) {
                    *all = (all.take().zip(own))
                        .map(|(a, b)| *a.start().min(b.start())..=*a.end().max(b.end()));
                }
            }
        }
        hazards
    }

    fn uses(&self, stage: &Stage) -> Vec<Use<'_>> {
        let updates = |&field: &ArrayId| {
            [false, true].map(|is_write| Use {
                field,
                is_write,
                access: None,
            })
        };
        let body = match stage {
            Stage::BorderRule(rule) => return rule.fields.iter().flat_map(updates).collect(),
            Stage::Exchange(halos) => return halos.fields.iter().flat_map(updates).collect(),
            Stage::Sweep { nest, .. } | Stage::List { nest } | Stage::Reduction { nest, .. } => {
                &self.kernel.nests[*nest].body
            }
        };
        let mut uses = Vec::new();
        for op in body.iter().map(|(_, instruction)| &instruction.op) {
            if let Op::Reduce(_, result, _) = op {
                uses.extend(updates(result));
            } else if let Some(field) = self.kernel.result_read_by(op) {
                uses.push(Use {
                    field,
                    is_write: false,
                    access: None,
                });
            } else if let Some(field) = op.array() {
                uses.push(Use {
                    field,
                    is_write: op.is_effect(),
                    access: op.access(),
                });
            }
        }
        uses
    }
}

fn are_other_components([a, b]: [&Affine; 2]) -> bool {
    matches!((a.as_constant(), b.as_constant()), (Some(a), Some(b)) if a != b)
}

fn distance([earlier, later]: [&Affine; 2]) -> Option<RangeInclusive<i64>> {
    let offset = |subscript: &Affine| {
        matches!(subscript.terms(), [(Variable::Counter(_), 1)]).then(|| subscript.constant())
    };
    let distance = offset(later)?.checked_sub(offset(earlier)?)?;
    Some(distance..=distance)
}
