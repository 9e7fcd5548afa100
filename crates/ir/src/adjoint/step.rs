//! A step on arrays of known shapes, whose bounds and offsets are therefore numbers.

use super::AdjointError;
use super::cells::{Cells, Cuboid};
use crate::{
    Access, Affine, Array, ArrayId, Body, Border, Bordered, Builder, Constant, Kernel, Layout,
    Loop, LoopId, Meaning, Nest, Op, Placement, Program, Range, ScalarId, Type, ValueId, Variable,
};

/// Arrays are given addresses this far apart, so that none overlaps another.
const SPACING: u64 = 1 << 46;

/// One nest of a step.
#[derive(Clone, Debug, PartialEq)]
pub struct Phase {
    /// That of its kernel.
    pub name: String,
    /// Its loops have constant bounds.
    pub nest: Nest,
    /// By loop. There are none if all are fixed.
    pub borders: Vec<Border>,
    /// Whether its lists are checked only when they are new.
    pub trusts_lists: bool,
}

/// What an array is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The step's own.
    Primal,
    /// The gradient by that one.
    Adjoint(ArrayId),
    /// Values of one step, for the way back.
    Tape,
    /// What cells have for their neighbours. It must start as zeros.
    Spread,
    /// What each cell has added up of a sum over cells and steps. It must start as zeros.
    Total,
}

/// Phases that run in order.
#[derive(Clone, Debug)]
pub struct Step {
    /// The arrays and scalars. It has no nests.
    pub kernel: Kernel,
    /// By array: its shape, and the order of its axes in memory.
    pub layouts: Vec<Layout>,
    /// By array.
    pub roles: Vec<Role>,
    /// The work.
    pub phases: Vec<Phase>,
    /// Those of the first step.
    scalars: Vec<Constant>,
    /// By scalar.
    varying: Vec<bool>,
    /// Those that have another value in each step.
    counters: Vec<ScalarId>,
    /// By scalar, the array without axes that holds it.
    holders: Vec<Option<ArrayId>>,
    /// Arrays of one element, each with the result whose memory it is.
    pub aliases: Vec<[ArrayId; 2]>,
    /// For each array of the program, the cell of its first element.
    origins: Vec<Vec<i64>>,
}

impl Step {
    /// One without phases, for the arrays and scalars of a `program`.
    pub fn new(program: &Program, layouts: &[Layout], scalars: &[Constant]) -> Self {
        let declared = &program.kernel;
        let holder = |scalar: &crate::Scalar| match scalar.meaning {
            Meaning::Reduced(result) => Some(result),
            _ => None,
        };
        let mut step = Self {
            kernel: Kernel {
                name: declared.name.clone(),
                arrays: Vec::new(),
                scalars: declared.scalars.clone(),
                nests: Vec::new(),
            },
            layouts: Vec::new(),
            roles: Vec::new(),
            phases: Vec::new(),
            scalars: scalars.to_vec(),
            varying: Vec::from_iter((0..scalars.len()).map(|at| program.varies(ScalarId(at)))),
            counters: Vec::from_iter((0..scalars.len()).map(ScalarId).filter(|&own| {
                declared.scalars[own.0].meaning == Meaning::Counter && !program.has_series(own)
            })),
            holders: declared.scalars.iter().map(holder).collect(),
            aliases: Vec::new(),
            origins: Vec::new(),
        };
        for (array, layout) in declared.arrays.iter().zip(layouts) {
            let ArrayId(at) = step.add(&array.name, array.element, layout.clone(), Role::Primal);
            step.kernel.arrays[at].member.clone_from(&array.member);
            step.kernel.arrays[at].is_complex = array.is_complex;
        }
        let origins = declared.arrays.iter().map(|array| {
            let origin = |axis| step.settled(&array.origin(axis)).constant();
            (0..array.shape.len()).map(origin).collect()
        });
        step.origins = origins.collect();
        step
    }

    /// Makes the phases that are added from now on read the scalars of this name from a new array without axes.
    pub fn hold(&mut self, name: &str, element: Type) -> ArrayId {
        let array = self.add(name, element, Layout::default(), Role::Primal);
        for (at, scalar) in self.kernel.scalars.iter().enumerate() {
            if scalar.name == name {
                (self.holders[at], self.varying[at]) = (Some(array), true);
            }
        }
        array
    }

    /// Whether a scalar has no one value that is known beforehand.
    pub fn varies(&self, scalar: ScalarId) -> bool {
        self.varying[scalar.0]
    }

    /// Whether `op` gives the step's number.
    pub(super) fn counts(&self, op: &Op) -> bool {
        matches!(op, Op::Variable(Variable::Scalar(scalar)) if self.counters.contains(scalar))
    }

    /// Adds a phase whose bounds may have variables.
    pub fn push(&mut self, mut phase: Phase) -> Result<(), AdjointError> {
        for along in &mut phase.nest.loops {
            (along.start, along.stop) = (self.settled(&along.start), self.settled(&along.stop));
            for &(variable, _) in along.start.terms().iter().chain(along.stop.terms()) {
                if let Variable::Scalar(ScalarId(at)) = variable {
                    let (kernel, scalar) = (phase.name, self.kernel.scalars[at].name.clone());
                    return Err(AdjointError::MovingCells { kernel, scalar });
                }
            }
        }
        let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
        for (_, instruction) in phase.nest.body.iter() {
            let op = instruction.op.map_operands(|operand| renamed[operand.0]);
            renamed.push(self.settled_op(&mut builder, op, instruction.ty));
        }
        phase.nest.body = builder.finish();
        let body = &phase.nest.body;
        let is_read = |result| body.loads().any(|load| load.array == result);
        if let Some(reduce) = body.reductions().find(|reduce| is_read(reduce.result)) {
            let (kernel, result) = (phase.name, self.name_of(reduce.result));
            return Err(AdjointError::OwnResult { kernel, result });
        }
        if self.bordered(&phase)?.placement()?.cells() > 0 {
            self.phases.push(phase);
        }
        Ok(())
    }

    fn settled_op(&self, builder: &mut Builder, mut op: Op, ty: Type) -> ValueId {
        match &mut op {
            Op::Load(access) | Op::Store(access, _) => {
                if let Some(&[_, result]) = self.aliases.iter().find(|own| own[0] == access.array) {
                    *access = Access::whole(result);
                }
                (access.subscripts.iter_mut()).for_each(|own| *own = self.settled(own));
            }
            &mut Op::Variable(Variable::Extent(array, axis)) => {
                return builder.integer(ty, self.layouts[array.0].shape[axis].into());
            }
            &mut Op::Variable(Variable::Scalar(ScalarId(at))) => match self.holders[at] {
                Some(_) if self.kernel.scalars[at].meaning == Meaning::Excess => {
                    return builder.integer(ty, 0);
                }
                Some(array) => {
                    let held = self.load(builder, Access::whole(array));
                    return builder.convert(held, ty);
                }
                None => {}
            },
            _ => {}
        }
        builder.add(op, ty)
    }

    /// With numbers for all but counters and the scalars that vary.
    fn settled(&self, affine: &Affine) -> Affine {
        affine.substituted(|variable| match variable {
            Variable::Extent(array, axis) => self.layouts[array.0].shape[axis].into(),
            Variable::Scalar(ScalarId(at)) if !self.varying[at] => {
                Range::bound(self.scalars[at].to_integer()).into()
            }
            _ => variable.into(),
        })
    }

    /// The cells that the first phase to touch `array` writes without reading any.
    pub fn written_first(&self, array: ArrayId) -> Option<Cuboid> {
        let touches = |op: &Op| op.array() == Some(array) || op.target() == Some(array);
        let mut phases = self.phases.iter();
        let first = phases.find(|own| own.nest.body.iter().any(|(_, own)| touches(&own.op)))?;
        let (cells, mut cuboids) = (Cells::of(&first.nest), Vec::new());
        for (_, instruction) in first.nest.body.iter().filter(|(_, own)| touches(&own.op)) {
            let Op::Store(access, _) = &instruction.op else {
                return None;
            };
            cuboids.push(cells.filled_by(access)?);
        }
        Cuboid::tiled_by(&cuboids)
    }

    /// Some `phases` as a program of their own, which has some `further` arrays, with the places of its
    /// arrays and scalars among the step's. Both rise.
    pub fn program(
        &self,
        phases: &[Phase],
        further: &[ArrayId],
    ) -> (Program, Vec<ArrayId>, Vec<ScalarId>) {
        let bodies = || phases.iter().map(|phase| &phase.nest.body);
        let ops = || bodies().flat_map(|body| body.iter().map(|(_, own)| &own.op));
        let mut arrays = Vec::from_iter(ops().filter_map(|op| op.array().or(op.target())));
        arrays.extend(further);
        let subscripts = bodies()
            .flat_map(Body::accesses)
            .flat_map(|own| &own.subscripts);
        let variables = subscripts.flat_map(Affine::terms).map(|term| term.0);
        let variables = variables.chain(ops().filter_map(|op| match op {
            Op::Variable(variable) => Some(*variable),
            _ => None,
        }));
        let mut scalars = Vec::from_iter(variables.filter_map(|variable| match variable {
            Variable::Scalar(scalar) => Some(scalar),
            _ => None,
        }));
        fn places<T: Ord>(used: &mut Vec<T>, all: usize, id: fn(usize) -> T) -> Vec<T> {
            used.sort_unstable();
            used.dedup();
            Vec::from_iter((0..all).map(|at| id(used.binary_search(&id(at)).unwrap_or(0))))
        }
        let new_arrays = places(&mut arrays, self.layouts.len(), ArrayId);
        let new_scalars = places(&mut scalars, self.scalars.len(), ScalarId);
        let nest = |phase: &Phase| phase.nest.renumbered(&new_arrays, &new_scalars);
        let mut program = Program::of(Kernel {
            name: (phases
                .iter()
                .map(|phase| &phase.name)
                .min_by_key(|name| name.len()))
            .unwrap_or(&self.kernel.name)
            .clone(),
            arrays: Vec::from_iter(arrays.iter().map(|at| self.kernel.arrays[at.0].clone())),
            scalars: Vec::from_iter(scalars.iter().map(|at| self.kernel.scalars[at.0].clone())),
            nests: phases.iter().map(nest).collect(),
        });
        for (stage, phase) in program.stages.iter_mut().zip(phases) {
            stage.set_borders(&phase.borders);
        }
        (program, arrays, scalars)
    }

    pub(super) fn add(&mut self, name: &str, element: Type, layout: Layout, role: Role) -> ArrayId {
        let at = self.layouts.len();
        (self.kernel.arrays).push(Array::plain(name, element, layout.shape.len()));
        let address = (at as u64 + 1) * SPACING;
        self.layouts.push(Layout { address, ..layout });
        self.roles.push(role);
        ArrayId(at)
    }

    /// A dense one that lies as `like` does.
    pub(super) fn add_like(&mut self, like: ArrayId, element: Type, role: Role) -> ArrayId {
        let kind = match role {
            Role::Tape => "tape",
            _ => "gradient",
        };
        let layout = self.layouts[like.0].packed(element.size());
        let name = format!("the {kind} of {}", self.name_of(like));
        let new = self.add(&name, element, layout, role);
        // A constant border gives the parts of a complex number different values.
        self.kernel.arrays[new.0].is_complex = self.kernel.arrays[like.0].is_complex;
        new
    }

    pub(super) fn name_of(&self, array: ArrayId) -> String {
        self.kernel.arrays[array.0].name.clone()
    }

    pub(super) fn element(&self, array: ArrayId) -> Type {
        self.kernel.arrays[array.0].element
    }

    pub(super) fn origin(&self, array: ArrayId, axis: usize) -> i64 {
        self.origins.get(array.0).map_or(0, |own| own[axis])
    }

    pub(super) fn load(&self, builder: &mut Builder, access: Access) -> ValueId {
        let ty = self.element(access.array);
        builder.add(Op::Load(access), ty)
    }

    pub(super) fn bordered(&self, phase: &Phase) -> Result<Bordered<'_>, AdjointError> {
        let (layouts, scalars) = (&self.layouts, &self.scalars);
        Ok(Bordered::new(
            &self.kernel,
            &phase.nest,
            layouts,
            scalars,
            &phase.borders,
        )?)
    }

    /// Whether the cells of a `phase` depend on each other, and then the one loop along which they do, if any.
    pub(super) fn order_of(&self, phase: &Phase) -> Result<Option<Option<LoopId>>, AdjointError> {
        if phase.nest.body.reduces_along_axes() {
            return Ok(None);
        }
        let bordered = self.bordered(phase)?;
        let placement: Placement = bordered.placement()?;
        let dependences = bordered.dependences(&placement)?;
        Ok(dependences.ordered_by.map(|_| dependences.column))
    }
}

impl Phase {
    /// One that belongs to the way back through this, on other cells.
    pub(super) fn derived(&self, loops: Vec<Loop>, builder: Builder, borders: Vec<Border>) -> Self {
        let is_bordered = borders.iter().any(|&border| border != Border::Fixed);
        Self {
            name: format!("gradient of {}", self.name),
            nest: Nest {
                loops,
                body: builder.finish(),
            },
            borders: if is_bordered { borders } else { Vec::new() },
            trusts_lists: self.trusts_lists,
        }
    }

    pub(super) fn border(&self, along: LoopId) -> Border {
        self.borders.get(along.0).copied().unwrap_or_default()
    }
}

impl Access {
    /// The only element of an array without axes.
    pub(super) fn whole(array: ArrayId) -> Self {
        let subscripts = Vec::new();
        Self { array, subscripts }
    }

    /// That of the cell which lies so far before, by loop.
    pub(super) fn moved_back(&self, distances: &[i64]) -> Self {
        let moved = |subscript: &Affine| {
            let way = (subscript.counters()).map(|(along, slope)| slope * distances[along.0]);
            subscript.shifted(-way.sum::<i64>())
        };
        let subscripts = self.subscripts.iter().map(moved).collect();
        Self {
            array: self.array,
            subscripts,
        }
    }

    /// The same element of another array.
    pub(super) fn of(&self, array: ArrayId) -> Self {
        let subscripts = self.subscripts.clone();
        Self { array, subscripts }
    }
}
