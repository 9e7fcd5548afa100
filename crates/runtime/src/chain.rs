//! The stages of a step as one body, which a GPU's pipeline takes level by level.

use kernroof_codegen::{Rule, Sweep};
use kernroof_ir::{ArrayId, Body, Border, Dependences, Kernel, Nest, Placement, Range};

use crate::part::LinkedPart;
use crate::stage::StageCall;
use crate::{Arguments, Error, Executable};

/// Sweeps over the same cells and with the same borders, which follow a [`Rule`].
pub(crate) struct Chain {
    /// The loops, with no body.
    cells: Nest,
    /// The loops with the bodies of all stages.
    dependences: Dependences,
    /// Where each of those ends.
    ends: Vec<usize>,
    borders: Vec<Border>,
    /// See [`Rule::in_place`].
    pub in_place: Vec<ArrayId>,
}

/// A sweep of independent cells that load before they store.
struct Link {
    nest: Nest,
    ranges: Vec<Range>,
    borders: Vec<Border>,
}

impl Chain {
    /// Of the `calls` of the `parts` of `kernel`. `None` if they are no chain.
    pub fn of(
        kernel: &Kernel,
        arguments: &Arguments,
        parts: &[LinkedPart],
        calls: &[(&Executable, Arguments)],
    ) -> Result<Option<Self>, Error> {
        let mut links = Vec::new();
        for (part, (executable, own)) in parts.iter().zip(calls) {
            for call in executable.stage_calls(own) {
                let Some(link) = Link::of(call, part)? else {
                    return Ok(None);
                };
                links.push(link);
            }
        }
        let Some(mut chain) = Self::join(&links) else {
            return Ok(None);
        };
        let in_place = chain.with_rule(kernel, arguments, |rule| rule.in_place().to_vec());
        Ok(in_place.map(|in_place| {
            chain.in_place = in_place;
            chain
        }))
    }

    fn join(links: &[Link]) -> Option<Self> {
        let first = links.first()?;
        let cells = Nest {
            loops: first.nest.loops.clone(),
            body: Body::default(),
        };
        let (mut whole, mut ends) = (cells.clone(), Vec::new());
        for link in links {
            (link.ranges == first.ranges && link.borders == first.borders).then_some(())?;
            whole.body.append(&link.nest.body);
            ends.push(whole.body.len());
        }
        Some(Self {
            cells,
            dependences: Dependences {
                ordered_by: None,
                reordered: Some(whole),
            },
            ends,
            borders: first.borders.clone(),
            in_place: Vec::new(),
        })
    }

    /// Calls `then` with its rule, on the arguments that it was made for.
    pub fn with_rule<T>(
        &self,
        kernel: &Kernel,
        arguments: &Arguments,
        then: impl FnOnce(&Rule) -> T,
    ) -> Option<T> {
        let (layouts, scalars) = (&arguments.layouts, &arguments.scalars);
        let placement = Placement::new(kernel, &self.cells, layouts, scalars).ok()?;
        let sweep = Sweep::new(&placement, &self.dependences);
        Rule::of_stages(&sweep, &self.ends, &self.borders).map(|rule| then(&rule))
    }
}

impl Link {
    fn of(call: StageCall, part: &LinkedPart) -> Result<Option<Self>, Error> {
        if call.nest.body.is_indirect() {
            return Ok(None);
        }
        let mut borders = call.borders.to_vec();
        borders.resize(call.nest.loops.len(), Border::Fixed);
        let link = call.with_inner_sweep(|sweep, shell| {
            let wraps_in_order = shell.is_some_and(|(shell, _)| !shell.sweep.is_independent());
            Ok((sweep.is_vectorisable() && !wraps_in_order).then(|| Self {
                nest: (sweep.placement().nest()).renumbered(&part.arrays, &part.scalars),
                ranges: sweep.placement().ranges().to_vec(),
                borders,
            }))
        })?;
        Ok(link.flatten())
    }
}
