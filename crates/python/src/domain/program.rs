//! The time step of `run_steps`: boundaries, a border rule, a sweep and a swap.

use std::sync::Arc;

use kernroof_ir::domain::{DomainError, GridKernel};
use kernroof_ir::{self as ir, Border, BorderRule};
use kernroof_runtime::counters;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use super::stage::Stage;
use crate::errors::from_runtime;
use crate::kernel::{BoundKernel, Kernel};
use crate::options::{read_borders, read_swap};

/// `steps` steps of a sweep. Each of the `boundaries` is the name of an array with its kernels.
#[pyclass(module = "kernroof._native", frozen)]
pub struct Program {
    stage: Py<Stage>,
    /// With the scalars of this run.
    pub(super) known: GridKernel,
    /// The sweep alone, as fused steps take it.
    sweep: ir::Program,
    /// The whole step.
    pub(super) step: ir::Program,
    /// By axis.
    pub(super) borders: Vec<Border>,
    /// For each of the boundaries, whether it follows the sweep, as it is meant for new values.
    #[pyo3(get)]
    follows: Vec<bool>,
    /// The parameters that rise by one in each step.
    #[pyo3(get)]
    counters: Vec<String>,
}

/// Steps that follow one exchange of deep halos.
#[pyclass(module = "kernroof._native", frozen, get_all)]
pub struct DeepPass {
    steps: u64,
    halos: Vec<String>,
    depths: Vec<i64>,
    /// On this rank's cells, if it has any.
    kernel: Option<Py<BoundKernel>>,
    borders: Vec<&'static str>,
}

#[pymethods]
impl Program {
    #[new]
    fn new(
        stage: Py<Stage>,
        steps: u64,
        arguments: &Bound<'_, PyDict>,
        swap: Option<&Bound<'_, PyAny>>,
        borders: Option<&Bound<'_, PyAny>>,
        boundaries: Vec<(String, Vec<Py<Kernel>>)>,
    ) -> PyResult<Self> {
        let (own, raise) = (stage.get(), |error| from_runtime(arguments.py(), error));
        let (executable, known) = (&own.kernel.get().executable, own.with_scalars(arguments)?);
        let (cycles, _) = swap.map(read_swap).transpose()?.unwrap_or_default();
        let sweep = executable
            .program()
            .clone()
            .with_rotation(executable.swap(&cycles).map_err(raise)?);
        let borders = match borders {
            None => own.domain.borders(Border::Fixed),
            Some(name) if name.is_instance_of::<PyString>() => {
                own.domain.borders(read_borders(name)?[0])
            }
            Some(names) => read_borders(names)?,
        };
        own.checked(own.domain.check_borders(&borders))?;
        if borders.contains(&Border::Periodic) && known.shapes.iter().any(Option::is_some) {
            own.checked(
                known
                    .reach()
                    .and_then(|reach| reach.check_wrapping(&own.domain)),
            )?;
        }
        if sweep.rotation.is_empty() {
            executable.check_in_place(steps).map_err(raise)?;
        }
        let is_new = |name: &String| {
            (sweep.rotation.arrays())
                .any(|at| sweep.kernel.arrays[at].name == *name && executable.written()[at])
        };
        let follows = Vec::from_iter(boundaries.iter().map(|(field, _)| is_new(field)));
        let step = if boundaries.is_empty() {
            sweep.clone()
        } else {
            whole_step(
                with_border_rule(&sweep, &known, &borders),
                &boundaries,
                &follows,
            )?
        };
        let counters = counters(&step, steps).map_err(raise)?.into_iter();
        let counters = counters
            .map(|at| step.kernel.scalars[at].name.clone())
            .collect();
        Ok(Self {
            stage,
            known,
            sweep,
            step,
            borders,
            follows,
            counters,
        })
    }

    /// The border of each axis.
    #[getter(borders)]
    fn border_names(&self) -> Vec<&'static str> {
        self.borders.iter().map(|border| border.name()).collect()
    }

    /// Whether a step with boundaries fills the ghost layers of periodic axes before its sweep.
    #[getter]
    fn fills_ghost_layers(&self) -> bool {
        (self.step.stages.iter()).any(|stage| matches!(stage, ir::Stage::BorderRule(_)))
    }

    /// The names that take turns, as `iterate` takes them.
    #[getter]
    fn cycles(&self) -> Vec<Vec<&str>> {
        self.sweep.rotation.names(&self.sweep.kernel)
    }

    /// The steps after which every name has its own array again.
    #[getter]
    fn period(&self) -> u64 {
        self.sweep.rotation.period()
    }

    /// The pairs of names to swap, one after the other, to leave the arrays where `steps` steps do.
    fn swaps(&self, steps: u64) -> Vec<Vec<String>> {
        let pairs = self.sweep.rotation.swaps(steps);
        pairs.map(|pair| self.stage.get().names(pair)).collect()
    }

    /// How this rank takes `steps` steps of the sweep alone.
    fn deep_pass(&self, py: Python<'_>, steps: u64) -> PyResult<DeepPass> {
        let stage = self.stage.get();
        let counts = |name: &&str| self.counters.iter().any(|counter| counter == name);
        if let Some(name) = stage.deciding().into_iter().find(counts) {
            return stage.checked(Err(DomainError::CounterChoosesCells(name.to_owned())));
        }
        let reach = stage.checked(self.known.reach())?;
        let pass =
            stage.checked(reach.deep_pass(&self.sweep, &self.borders, &stage.domain, steps))?;
        let wraps = pass.borders != self.borders;
        Ok(DeepPass {
            steps: pass.steps,
            halos: stage.names(pass.exchange.fields),
            depths: pass.exchange.depths,
            kernel: pass
                .cells
                .map(|cells| stage.on_cells(py, &cells, wraps))
                .transpose()?,
            borders: pass.borders.iter().map(|border| border.name()).collect(),
        })
    }
}

/// A clamped border needs the sweep's own borders, which then serve the periodic axes as well.
fn with_border_rule(sweep: &ir::Program, known: &GridKernel, borders: &[Border]) -> ir::Program {
    let mut program = sweep.clone();
    if borders.contains(&Border::Periodic) && !borders.contains(&Border::ZeroGradient) {
        let (fields, ghost, borders) =
            (known.grid_fields().collect(), known.ghost, borders.to_vec());
        let rule = BorderRule {
            fields,
            ghost,
            borders,
            fills_walls: false,
        };
        program.stages.insert(0, ir::Stage::BorderRule(rule));
    }
    program
}

fn whole_step(
    sweep: ir::Program,
    boundaries: &[(String, Vec<Py<Kernel>>)],
    follows: &[bool],
) -> PyResult<ir::Program> {
    let [mut parts, mut after] = [Vec::new(), Vec::new()];
    for ((_, kernels), &follows) in boundaries.iter().zip(follows) {
        for kernel in kernels.iter().map(Py::get) {
            // Each has a list of its own, though all have one name for it.
            let mut part = kernel.executable.program().clone();
            let arrays = Arc::make_mut(&mut part.kernel).arrays.iter_mut();
            for (list, _) in arrays
                .zip(&kernel.stencil.fields)
                .filter(|(_, field)| field.role == ir::stencil::Role::List)
            {
                list.name = format!("links {}", parts.len() + after.len());
            }
            if follows { &mut after } else { &mut parts }.push(part);
        }
    }
    let name = sweep.kernel.name.clone();
    parts.push(sweep);
    parts.append(&mut after);
    ir::Program::link(&name, &parts).map_err(|cause| PyValueError::new_err(cause.to_string()))
}
