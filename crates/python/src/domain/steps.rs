//! The steps of a program on ranks: what most of them can leave out, and how many follow one exchange.

use std::collections::HashMap;

use kernroof_ir::domain::{Contact, DeepPass, Patterns};
use kernroof_ir::shortcut::{Element, Entry, PlacedStep, Region, Survey};
use kernroof_ir::{ArrayId, Constant, Kernel, Layout, Program, ScalarId, Series};
use kernroof_runtime::{ArgumentError, LONG_RUN};
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::Grid;
use super::stage::NamedContact;
use crate::errors::from_runtime;
use crate::linked::Linked;
use crate::scalars;

/// What a lean step makes of one stage.
#[pyclass(module = "kernroof._native", frozen, get_all)]
#[derive(Clone)]
pub struct Edit {
    is_dropped: bool,
    unwritten: Vec<String>,
    /// The axes that get a periodic border.
    wrapped: Vec<usize>,
}

/// How the middle of a run differs from its real steps.
#[pyclass(module = "kernroof._native", frozen, get_all)]
pub struct Shortcut {
    edits: Vec<Edit>,
    opening: u64,
    closing: u64,
}

/// The data handling's `Known`: some entries of a list.
#[derive(FromPyObject)]
pub struct Known<'py> {
    /// By kind of entry.
    patterns: Vec<Vec<NamedContact>>,
    /// By entry and axis, as indices into the whole arrays.
    indices: PyReadonlyArray2<'py, i64>,
    kinds: PyReadonlyArray1<'py, i64>,
    is_skipped: PyReadonlyArray1<'py, bool>,
    /// The start and stop on each axis of all that further entries touch, if there are any.
    elsewhere: Option<Vec<(i64, i64)>>,
}

/// A program on the whole domain, whose arrays have these `shapes`.
#[pyclass(module = "kernroof._native", frozen)]
pub struct WholeStep {
    program: Program,
    layouts: Vec<Layout>,
    scalars: Vec<Constant>,
    temporaries: Vec<ArrayId>,
}

#[pymethods]
impl WholeStep {
    /// The steps of a run that is worth every shortcut.
    #[classattr]
    const LONG_RUN: u64 = LONG_RUN;

    /// `series` names the scalars that have one. It checks the temporaries.
    #[new]
    fn new(
        linked: &Linked,
        shapes: HashMap<String, Vec<i64>>,
        arguments: &Bound<'_, PyDict>,
        series: Vec<String>,
    ) -> PyResult<Self> {
        let settings = linked.steps(0, &HashMap::new())?;
        let mut program = (linked.linked.whole().program().clone()).with_rotation(settings.swap);
        let (choosing, mut values) = (program.kernel.index_scalars(), Vec::new());
        for (at, scalar) in program.kernel.scalars.iter().enumerate() {
            values.push(match arguments.get_item(&scalar.name)? {
                Some(value) if choosing.contains(&ScalarId(at)) => scalars::read(scalar, &value)?,
                _ => Constant::from_integer(scalar.ty, 0),
            });
            if series.contains(&scalar.name) {
                let (scalar, values) = (ScalarId(at), [].into());
                program.series.push(Series { scalar, values });
            }
        }
        let layouts = layouts(&program.kernel, &shapes);
        (program.check_temporaries(&settings.temporaries, &layouts, &values))
            .map_err(|cause| from_runtime(arguments.py(), ArgumentError::from(cause)))?;
        Ok(Self {
            program,
            layouts,
            scalars: values,
            temporaries: settings.temporaries,
        })
    }

    /// `lists` has the entries of each stage that has any. `None` if the steps must all be real.
    fn shortcut(&self, lists: Vec<Option<Known<'_>>>, is_long: bool) -> PyResult<Option<Shortcut>> {
        let step = PlacedStep {
            program: &self.program,
            layouts: &self.layouts,
            scalars: &self.scalars,
            temporaries: &self.temporaries,
            is_split: true,
        };
        let mut survey = |stage: usize| {
            lists[stage]
                .as_ref()
                .map(|list| self.survey(list))
                .transpose()
        };
        let name = |array: &ArrayId| self.program.kernel.arrays[array.0].name.clone();
        Ok(step.shortcut(is_long, &mut survey)?.map(|found| {
            let edits = found.edits.iter().map(|edit| Edit {
                is_dropped: edit.is_dropped,
                unwritten: edit.unwritten.iter().map(name).collect(),
                wrapped: edit.wrapped.iter().map(|own| own.axis).collect(),
            });
            Shortcut {
                edits: edits.collect(),
                opening: found.opening,
                closing: found.closing,
            }
        }))
    }

    /// The steps, up to `most`, and the depths of a pass through stages that have these patterns.
    fn deep_pass(
        &self,
        stages: Vec<Vec<Vec<NamedContact>>>,
        grid: Grid,
        room: i64,
        most: u64,
    ) -> (u64, Vec<i64>) {
        let stages = Vec::from_iter(stages.iter().map(|patterns| self.numbered(patterns)));
        let sources = self.program.rotation.sources(self.layouts.len(), 1);
        let DeepPass { steps, depths } = DeepPass::new(&stages, &sources, &grid.into(), room, most);
        (steps, depths)
    }
}

impl WholeStep {
    fn numbered(&self, patterns: &[Vec<NamedContact>]) -> Patterns {
        let arrays = &self.program.kernel.arrays;
        let contact = |(name, offset, component, is_write): &NamedContact| {
            Some(Contact {
                field: ArrayId(arrays.iter().position(|array| array.name == *name)?),
                offset: offset.clone(),
                component: *component,
                is_write: *is_write,
            })
        };
        let pattern = |contacts: &Vec<NamedContact>| contacts.iter().filter_map(contact).collect();
        patterns.iter().map(pattern).collect()
    }

    fn survey(&self, list: &Known) -> PyResult<Survey> {
        let (patterns, mut survey) = (self.numbered(&list.patterns), Survey::default());
        let kinds = list
            .kinds
            .as_slice()?
            .iter()
            .zip(list.is_skipped.as_slice()?);
        for (cell, (&kind, &is_skipped)) in list.indices.as_array().rows().into_iter().zip(kinds) {
            let (mut reads, mut writes) = (Vec::new(), Vec::new());
            for contact in &patterns[kind as usize] {
                let lengths = &self.layouts[contact.field.0].shape[cell.len()..];
                let component = (0..lengths.len()).map(|axis| {
                    contact.component / lengths[axis + 1..].iter().product::<i64>() % lengths[axis]
                });
                let place = cell
                    .iter()
                    .zip(&contact.offset)
                    .map(|(index, by)| index + by);
                let element = Element::new(contact.field, place.chain(component));
                if contact.is_write {
                    &mut writes
                } else {
                    &mut reads
                }
                .push(element);
            }
            survey.entries.push(Entry {
                reads,
                writes,
                is_skipped,
            });
        }
        for read in patterns.iter().flatten().filter(|own| !own.is_write) {
            if let Some(cells) = &list.elsewhere {
                let components = self.layouts[read.field.0].shape[cells.len()..].iter();
                let cells = cells.iter().map(|&(start, stop)| start..stop);
                let axes = cells.chain(components.map(|&length| 0..length));
                survey.elsewhere.push(Region::new(read.field, axes));
            }
        }
        Ok(survey)
    }
}

/// Dense, and one after the other. An array whose shape does not fit its kernel is taken to be empty.
fn layouts(kernel: &Kernel, shapes: &HashMap<String, Vec<i64>>) -> Vec<Layout> {
    let (mut layouts, mut end) = (Vec::new(), 0);
    for array in &kernel.arrays {
        let (axes, size) = (array.shape.len(), array.element.size());
        let shape = shapes.get(&array.name).map(|shape| array.seen_shape(shape));
        let shape = shape.filter(|shape| shape.len() == axes);
        let layout = Layout::row_major(end, &shape.unwrap_or(vec![0; axes]), size);
        end = layout.addresses(size).end;
        layouts.push(layout);
    }
    layouts
}
