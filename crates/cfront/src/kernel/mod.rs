//! Lowers a routine to a [`Kernel`], whose nests are perfect and rectangular.
//!
//! A scalar that outlives a cell, such as a sum, becomes an array of one element, which makes its
//! nest run in order. Which scalars those are is found by lowering until no new one is loaded.

mod affine;
mod cell;
mod nest;

use std::collections::{BTreeMap, BTreeSet};

use kernroof_ir::{
    Array, ArrayId, Constant, Extent, Kernel, Layout, Nest, Placement, Program, Rotation, Scalar,
    Type,
};

pub(crate) use cell::operate;

use crate::error::{Position, Reason, Result};
use crate::routine::{Expression, Loop, Place, Routine, Statement, Uses, arrays, variables};

const MAX_NESTS: usize = 64;

/// A kernel, and how to call it so that it does what the loops do.
#[derive(Clone, Debug, PartialEq)]
pub struct Compiled {
    /// Its arrays are the outline's, and then one of one element for each scalar that it assigns
    /// and needs again. Those and its scalars are named as in [`crate::AsWritten::scalars`].
    pub kernel: Kernel,
    /// Dense, and one after the other from address zero.
    pub layouts: Vec<Layout>,
    /// For each scalar, its value if the source fixes it. Else the caller's is needed.
    pub scalars: Vec<Option<Constant>>,
    /// The same for the first value of each array of one element.
    pub cells: Vec<Option<Constant>>,
    /// How often to call it: the passes of a time loop around its nests.
    pub calls: u64,
    /// The arrays that the time loop's pointers trade.
    pub rotation: Rotation,
}

impl Compiled {
    /// The loops are [`Self::calls`] steps of it.
    pub fn program(&self) -> Program {
        Program::of(self.kernel.clone()).with_rotation(self.rotation.clone())
    }
}

fn refuse<T>(why: &'static str, at: Position) -> Result<T> {
    Err(Reason::NotCompiled(why).at(at))
}

#[derive(Clone)]
struct LoweredNest {
    nest: Nest,
    at: Position,
    /// Whether the order of its cells has been changed.
    is_reordered: bool,
}

/// What the lowering of all nests shares.
struct Lowering<'a> {
    routine: &'a Routine,
    /// How often each variable is assigned, if at all.
    assignments: BTreeMap<usize, usize>,
    /// Those that are set once, outside the nests, from scalars that never change.
    derived: BTreeMap<usize, &'a Expression>,
    scalars: Vec<usize>,
    cells: Vec<usize>,
    first_cell: usize,
    nests: Vec<LoweredNest>,
    /// Whether loops that count down are turned round.
    ascends: bool,
    work: usize,
}

pub(crate) fn lower(name: &str, routine: &Routine, results: &BTreeSet<usize>) -> Result<Compiled> {
    // Steps are fused only along rising loops, which will do wherever cells are independent.
    lower_as(name, routine, results, true).or_else(|_| lower_as(name, routine, results, false))
}

fn lower_as(
    name: &str,
    routine: &Routine,
    results: &BTreeSet<usize>,
    ascends: bool,
) -> Result<Compiled> {
    let mut assignments = BTreeMap::new();
    for variable in Uses::of(&routine.body)
        .writes
        .iter()
        .flat_map(|place| place.variables())
    {
        *assignments.entry(variable).or_default() += 1;
    }
    let mut lowering = Lowering {
        routine,
        assignments,
        derived: BTreeMap::new(),
        scalars: Vec::new(),
        cells: results.iter().copied().collect(),
        first_cell: routine
            .arrays
            .iter()
            .filter_map(|array| array.public)
            .count(),
        nests: Vec::new(),
        ascends,
        work: 0,
    };
    loop {
        let time_loop = lowering.all()?;
        let (known, bodies) = (
            lowering.first_cell + lowering.cells.len(),
            lowering.nests.iter().map(|lowered| &lowered.nest.body),
        );
        let loaded = bodies
            .flat_map(|body| body.loads())
            .filter_map(|load| load.array.0.checked_sub(known));
        match BTreeSet::from_iter(loaded) {
            more if more.is_empty() => return lowering.finish(name, time_loop),
            more => lowering.cells.extend(more),
        }
    }
}

fn is_time_loop(outer: &Loop) -> bool {
    outer.body.iter().any(Statement::has_loop)
        && !Uses::of(&outer.body)
            .terms
            .iter()
            .any(|term| term.uses_counter(0))
}

impl<'a> Lowering<'a> {
    /// Makes the nests, and gives the loop that repeats them, if there is one.
    fn all(&mut self) -> Result<Option<&'a Loop>> {
        (self.nests, self.derived) = Default::default();
        let body = &self.routine.body;
        let at = body.iter().position(
            |statement| matches!(statement, Statement::Loop(outer) if is_time_loop(outer)),
        );
        let Some((at, Statement::Loop(time))) = at.map(|at| (at, &body[at])) else {
            return self.sequence(body, 0).map(|()| None);
        };
        self.sequence(&body[..at], 0)?;
        let before = self.nests.len();
        self.sequence(&time.body, 1)?;
        let inside = before..self.nests.len();
        self.sequence(&body[at + 1..], 0)?;
        if inside.len() == self.nests.len() {
            return Ok(Some(time));
        }
        let passes = time.passes().unwrap_or(i64::MAX) as usize;
        if !time.swaps.is_empty() || passes.saturating_mul(inside.len().max(1)) > MAX_NESTS {
            return refuse(
                "there is work both inside and outside this time loop",
                time.at,
            );
        }
        let step = self.nests[inside.clone()].to_vec();
        self.nests
            .splice(inside, std::iter::repeat_n(step, passes).flatten());
        Ok(None)
    }

    fn sequence(&mut self, statements: &'a [Statement], depth: usize) -> Result<()> {
        let is_loop = |statement: &Statement| matches!(statement, Statement::Loop(_));
        for run in statements.chunk_by(|a, b| !is_loop(a) && !is_loop(b)) {
            let lowered = self.nest(run, depth)?;
            self.nests
                .extend((!lowered.nest.body.is_empty()).then_some(lowered));
            run.iter().for_each(|statement| self.derive(statement));
        }
        Ok(())
    }

    fn derive(&mut self, statement: &'a Statement) {
        let Statement::Assign(Place::Variable(variable), value, _) = statement else {
            return;
        };
        let reads = Uses::of(std::slice::from_ref(statement)).reads;
        let is_fixed =
            |read: &usize| self.derived.contains_key(read) || !self.assignments.contains_key(read);
        if self.assignments[variable] == 1
            && arrays(&reads).is_empty()
            && variables(&reads).iter().all(is_fixed)
        {
            self.derived.insert(*variable, value);
        }
    }

    /// The array that holds a variable. One that has none yet gets a number beyond all arrays.
    fn cell(&self, variable: usize) -> ArrayId {
        let at = self.cells.iter().position(|&known| known == variable);
        ArrayId(self.first_cell + at.unwrap_or(self.cells.len() + variable))
    }

    fn finish(self, name: &str, time_loop: Option<&Loop>) -> Result<Compiled> {
        let Routine {
            arrays,
            variables,
            body,
        } = self.routine;
        if self.nests.is_empty() {
            return refuse("these loops compute nothing that is kept", body[0].at());
        }
        let used = arrays.iter().filter(|array| array.public.is_some());
        let cells = self.cells.iter().map(|&variable| {
            (
                &variables[variable].name,
                variables[variable].ty.part,
                &[1][..],
            )
        });
        let (mut declared, mut layouts, mut address) = (Vec::new(), Vec::new(), 0_u64);
        for (name, element, shape) in used
            .map(|array| (&array.name, array.element.part, &array.shape[..]))
            .chain(cells)
        {
            let layout = Layout::row_major(address, shape, element.size());
            address = layout.addresses(element.size()).end.saturating_add(63) / 64 * 64;
            layouts.push(layout);
            let (name, shape) = (
                name.clone(),
                shape.iter().copied().map(Extent::Fixed).collect(),
            );
            declared.push(Array {
                name,
                member: None,
                is_complex: false,
                element,
                shape,
                strides: None,
            });
        }
        let scalar = |&variable: &usize| Scalar {
            name: variables[variable].name.clone(),
            ty: variables[variable].ty.part,
            meaning: Default::default(),
        };
        let zero = |ty: Type| Constant::from_integer(ty, 0);
        let value = |&variable: &usize| {
            variables[variable]
                .value
                .or((!variables[variable].is_outer).then(|| zero(variables[variable].ty.part)))
        };
        let kernel = Kernel {
            name: name.to_owned(),
            arrays: declared,
            scalars: self.scalars.iter().map(scalar).collect(),
            nests: self
                .nests
                .iter()
                .map(|lowered| lowered.nest.clone())
                .collect(),
        };
        let scalars = Vec::from_iter(kernel.scalars.iter().map(|scalar| zero(scalar.ty)));
        for LoweredNest {
            nest,
            at,
            is_reordered,
        } in &self.nests
        {
            let Ok(placement) = Placement::new(&kernel, nest, &layouts, &scalars) else {
                return refuse(
                    "a branch in this nest keeps an access inside its array; give the edges loops of their own",
                    *at,
                );
            };
            if *is_reordered
                && !placement
                    .dependences()
                    .is_ok_and(|found| found.ordered_by.is_none())
            {
                return refuse(
                    "these tiles' iterations depend on each other, so they cannot be regrouped",
                    *at,
                );
            }
        }
        Ok(Compiled {
            rotation: self.rotation(time_loop, &kernel)?,
            calls: time_loop
                .and_then(Loop::passes)
                .map_or(1, |passes| passes as u64),
            scalars: self.scalars.iter().map(value).collect(),
            cells: self.cells.iter().map(value).collect(),
            kernel,
            layouts,
        })
    }

    fn rotation(&self, time_loop: Option<&Loop>, kernel: &Kernel) -> Result<Rotation> {
        let Some(time) = time_loop else {
            return Ok(Rotation::default());
        };
        let mut sources = Vec::from_iter(0..kernel.arrays.len());
        let public = |array: usize| self.routine.arrays[array].public.unwrap_or(0);
        for &(before, after) in &time.swaps {
            sources[public(before)] = public(after);
        }
        let is_agreed =
            |&(before, after): &(usize, usize)| sources[public(before)] == public(after);
        match Rotation::from_sources(kernel, &sources) {
            Some(rotation) if time.swaps.iter().all(is_agreed) => Ok(rotation),
            _ => refuse("this loop's pointers do more than trade arrays", time.at),
        }
    }
}
