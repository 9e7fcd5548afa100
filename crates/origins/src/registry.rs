//! The numbers of launches, in bounded memory, and what they stand for.
//!
//! A kernel of one of PyTorch's own operators is numbered with the one that the same call launched
//! before it. So the number of a call's last kernel leads to all of them, among which the operator's
//! work is shared.

use std::cell::OnceCell;
use std::hash::Hash;

use kernroof_cuda::{OriginId, RangeName, Shape, Work};
use kernroof_results::launches::Origin;
use rustc_hash::FxHashMap;

use crate::cache::Cache;
use crate::estimate::{Accesses, Call, Kernel, Shares};
use crate::gpu::Gpu;
use crate::inductor;
use crate::operator::{Operator, Value, tensors};
use crate::python::{self, Place};
use crate::ranges;
use crate::source::{Fusion, Source, Sources};

/// Beyond this, as where each step has new shapes, further numbers know no shapes and no kernels.
const MOST_DETAILED: usize = 1 << 16;
const MOST_NUMBERS: usize = 2 * MOST_DETAILED;
/// Of an operator with lists of tensors, the first are shown.
const MOST_SHAPES: usize = 8;

/// What a thread knows besides its operator.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Context {
    pub place: Place,
    pub is_backward: bool,
    pub ranges: Vec<RangeName>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Launch {
    context: usize,
    operator: Option<usize>,
    kernel: Option<(usize, Shape)>,
    previous: Option<OriginId>,
}

/// A call that has ended.
#[derive(Clone)]
struct Completed {
    is_fusible: bool,
    /// These two are as they were in the latest call.
    shares: Shares,
    fusion: Option<Fusion>,
}

/// Numbers for values, from 0.
#[derive(Clone)]
struct Numbered<T> {
    numbers: FxHashMap<T, usize>,
    values: Vec<T>,
}

#[derive(Clone, Default)]
pub(crate) struct Registry {
    contexts: Numbered<Context>,
    operators: Numbered<Operator>,
    symbols: Numbered<String>,
    launches: Numbered<Launch>,
    /// By their last launch.
    completed: FxHashMap<OriginId, Completed>,
    /// That of the first call stands for all.
    gpu: OnceCell<Option<Gpu>>,
    pub cache: Cache,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self {
            numbers: FxHashMap::default(),
            values: Vec::new(),
        }
    }
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn number(&mut self, value: &T, may_add: bool) -> Option<usize> {
        let known = self.numbers.get(value).copied();
        known.or_else(|| {
            may_add.then_some(())?;
            self.numbers.insert(value.clone(), self.values.len());
            self.values.push(value.clone());
            Some(self.values.len() - 1)
        })
    }
}

fn id_of(position: usize) -> OriginId {
    OriginId(position as u32 + 1)
}

impl Registry {
    pub fn number(
        &mut self,
        context: Context,
        operator: Option<&Operator>,
        kernel: Option<&Work>,
        previous: Option<OriginId>,
    ) -> OriginId {
        let mut number = |operator: Option<&Operator>, kernel: Option<&Work>, previous, most| {
            let may_add = self.launches.values.len() < most;
            let launch = Launch {
                context: self.contexts.number(&context, may_add)?,
                operator: match operator {
                    Some(operator) => Some(self.operators.number(operator, may_add)?),
                    None => None,
                },
                kernel: match kernel {
                    Some(work) => Some((self.symbols.number(&work.name, may_add)?, work.shape)),
                    None => None,
                },
                previous,
            };
            self.launches.number(&launch, may_add)
        };
        let found = number(operator, kernel, previous, MOST_DETAILED).or_else(|| {
            let bare = operator.map(|operator| Operator {
                name: operator.name.clone(),
                arguments: Vec::new(),
            });
            number(bare.as_ref(), None, None, MOST_NUMBERS)
        });
        found.map_or(OriginId::UNKNOWN, id_of)
    }

    /// Notes the end of the call whose last launch was `last`. If it could be fused, returns whether
    /// that is by an optimiser's option.
    pub fn complete(
        &mut self,
        last: OriginId,
        outputs: &[Value],
        accesses: &Accesses,
        has_launching_callee: bool,
    ) -> Option<bool> {
        let (place, gpu) = (
            self.contexts.values[self.launch(last)?.context].place,
            self.gpu(),
        );
        if !self.completed.contains_key(&last) {
            let call = self.call(last, outputs, has_launching_callee)?;
            let completed = Completed {
                is_fusible: place.generated.is_none() && call.is_fusible(place.is_optimizer),
                shares: call.shares(gpu),
                fusion: None,
            };
            self.completed.insert(last, completed);
        }
        let completed = self.completed.get_mut(&last)?;
        if let Some(gpu) = gpu {
            self.cache.run(gpu, accesses, &mut completed.shares);
        }
        completed.is_fusible.then_some(place.is_optimizer)
    }

    /// Notes the end of a call that only copied.
    pub fn complete_copy(&mut self, accesses: &Accesses) {
        if let Some(gpu) = self.gpu() {
            self.cache.copy(gpu, accesses);
        }
    }

    fn gpu(&self) -> Option<Gpu> {
        *self.gpu.get_or_init(Gpu::current)
    }

    pub fn note_fusion(&mut self, last: OriginId, fusion: Option<Fusion>) {
        if let Some(completed) = self.completed.get_mut(&last) {
            completed.fusion = fusion;
        }
    }

    pub fn sources(&self) -> Sources {
        let mut files = Files::default();
        let launches = self.launches.values.iter().enumerate();
        let mut sources = Sources::from_iter(
            launches.map(|(position, launch)| (id_of(position), self.source(launch, &mut files))),
        );
        // A library that tries algorithms launches more in its first call, and the later ones count.
        let mut completed = Vec::from_iter(&self.completed);
        completed.sort_by_key(|&(last, _)| last);
        for (&last, completed) in completed {
            let ids = self.ids(last);
            let part = |whole: Fusion| Fusion {
                bytes: whole.bytes / ids.len() as f64,
                launches: whole.launches / ids.len() as f64,
                ..whole
            };
            for (id, &estimate) in ids.iter().zip(&completed.shares.estimates) {
                if let Some(source) = sources.get_mut(id) {
                    (source.estimate, source.fusion) = (estimate, completed.fusion.map(part));
                }
            }
        }
        sources
    }

    fn launch(&self, id: OriginId) -> Option<&Launch> {
        self.launches.values.get((id.0 as usize).checked_sub(1)?)
    }

    /// The numbers of a call's kernels.
    fn ids(&self, last: OriginId) -> Vec<OriginId> {
        let earlier = |id: &OriginId| self.launch(*id)?.previous;
        let mut ids = Vec::from_iter(std::iter::successors(Some(last), earlier));
        ids.reverse();
        ids
    }

    fn call<'a>(
        &'a self,
        last: OriginId,
        outputs: &'a [Value],
        has_launching_callee: bool,
    ) -> Option<Call<'a>> {
        let kernel = |id: &OriginId| {
            let (symbol, shape) = self.launch(*id)?.kernel?;
            let symbol = &self.symbols.values[symbol];
            Some(Kernel { symbol, shape })
        };
        Some(Call {
            operator: &self.operators.values[self.launch(last)?.operator?],
            outputs,
            kernels: self.ids(last).iter().map(kernel).collect::<Option<_>>()?,
            has_launching_callee,
        })
    }

    fn source(&self, launch: &Launch, files: &mut Files) -> Source {
        let context = &self.contexts.values[launch.context];
        let location = python::locate(context.place);
        let named = ranges::read(context.ranges.iter().map(|range| range.text()));
        let operator = launch.operator.map(|at| &self.operators.values[at]);
        let arguments = operator.map_or(&[][..], |operator| &operator.arguments);
        let shown = || tensors(arguments).take(MOST_SHAPES);
        let code = (location.file.as_ref().zip(location.line)).and_then(|(file, line)| {
            files
                .text(file)
                .lines()
                .nth((line as usize).checked_sub(1)?)
        });
        let origin = Origin {
            op: (operator.map(|operator| operator.name.clone())).or(named.op),
            shapes: shown().map(|tensor| tensor.shape.to_vec()).collect(),
            dtypes: shown().map(|tensor| tensor.dtype.name.into()).collect(),
            module: location.module.or(named.scope),
            code: code.map(|code| code.trim().into()),
            file: location.file,
            line: location.line,
            function: location.function,
            range: named.range,
            is_backward: context.is_backward || named.is_backward,
            ..Origin::default()
        };
        let mut source = Source {
            origin,
            ..Source::default()
        };
        if let (None, Some(file), Some((symbol, _))) =
            (operator, &location.generated_file, launch.kernel)
        {
            inductor::describe(files.text(file), &self.symbols.values[symbol], &mut source);
        }
        source
    }
}

/// Source files, each read once. One that cannot be read is empty.
#[derive(Default)]
struct Files(FxHashMap<String, String>);

impl Files {
    fn text(&mut self, path: &str) -> &str {
        let read = || {
            let is_file = std::path::Path::new(path).is_file();
            let bytes = is_file.then(|| std::fs::read(path).ok()).flatten();
            String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
        };
        self.0.entry(path.into()).or_insert_with(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::estimate::tests::{float32, operator};

    #[test]
    fn ever_new_shapes_keep_their_operator_in_bounded_memory() {
        let (mut registry, kernel) = (Registry::default(), Work::default());
        let mut number = |size: usize| {
            let context = Context {
                place: Place::default(),
                is_backward: false,
                ranges: Vec::new(),
            };
            let operator = operator("neg", [float32(&[size as i64])]);
            registry.number(context, Some(&operator), Some(&kernel), None)
        };
        let ids = Vec::from_iter((0..MOST_DETAILED + 100).map(&mut number));
        assert_eq!(
            (number(5), ids[MOST_DETAILED]),
            (ids[5], ids[MOST_DETAILED + 99])
        );
        let sources = registry.sources();
        assert_eq!(sources.len(), MOST_DETAILED + 1);
        assert_eq!(sources[&ids[5]].origin.shapes, [[5]]);
        let last = &sources[&ids[MOST_DETAILED]].origin;
        assert_eq!(
            (last.op.as_deref(), last.shapes.len()),
            (Some("aten::neg"), 0)
        );
    }
}
