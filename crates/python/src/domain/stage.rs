//! A kernel on the arrays of a data handling.

use std::collections::HashMap;

use kernroof_ir::domain::{BlockStencil, Cells, Contact, Domain, DomainError, GridKernel};
use kernroof_ir::{ArrayId, Border};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict};

use super::Grid;
use crate::compiled::Compiled;
use crate::errors::from_runtime;
use crate::kernel::{BoundKernel, Kernel};
use crate::keywords::Keywords;
use crate::options::{is_one_border, read_borders, read_swap};
use crate::scalars;

/// A field, an offset, the number of a component, and whether that element is written.
pub type NamedContact = (String, Vec<i64>, i64, bool);

/// A kernel on arrays of these `shapes`, which are those of the whole domain, with `ghost` layers.
#[pyclass(module = "kernroof._native", frozen)]
pub struct Stage {
    kernel: Py<Kernel>,
    pub(super) domain: Domain,
    /// Without any scalar.
    pub(super) known: GridKernel,
    /// The kernel for this rank's arrays, without and with coordinates that wrap around.
    blocks: [PyOnceLock<(BlockStencil, Py<Kernel>)>; 2],
}

/// A rank's part of a call: the halos that it reads, and the kernel bound to each box of its cells.
#[pyclass(module = "kernroof._native", frozen, get_all)]
pub struct Share {
    halos: Vec<String>,
    depths: Vec<i64>,
    whole: Vec<Py<BoundKernel>>,
    core: Vec<Py<BoundKernel>>,
    rim: Vec<Py<BoundKernel>>,
}

#[pymethods]
impl Stage {
    #[new]
    fn new(
        kernel: Py<Kernel>,
        grid: Grid,
        shapes: HashMap<String, Vec<i64>>,
        ghost: i64,
    ) -> PyResult<Self> {
        let lowered = kernel.get().executable.program().kernel.clone();
        let known = GridKernel {
            stencil: kernel.get().stencil.clone(),
            shapes: lowered
                .arrays
                .iter()
                .map(|array| shapes.get(&array.name).map(|shape| array.seen_shape(shape)))
                .collect(),
            scalars: vec![None; lowered.scalars.len()],
            kernel: lowered,
            ghost,
        };
        let stage = Self {
            kernel,
            domain: grid.into(),
            known,
            blocks: [PyOnceLock::new(), PyOnceLock::new()],
        };
        if stage.domain.is_split() {
            stage.checked(stage.known.check_fields(&stage.domain))?;
        }
        Ok(stage)
    }

    /// The fields that have the shape of the grid.
    #[getter]
    fn fields(&self) -> Vec<String> {
        self.names(self.known.grid_fields())
    }

    /// The parameters that choose cells.
    #[getter]
    fn deciding(&self) -> Vec<&str> {
        let deciding = self.known.deciding_scalars().into_iter();
        deciding
            .map(|scalar| self.known.kernel.scalars[scalar.0].name.as_str())
            .collect()
    }

    /// By the name of each result: the kind of its reduction, and the term that changes nothing.
    #[getter]
    fn reductions(&self, py: Python<'_>) -> PyResult<Vec<(&str, &'static str, Py<PyAny>)>> {
        let kernel = &self.known.kernel;
        let reductions = kernel.nests[0].body.reductions().map(|reduce| {
            let name = kernel.arrays[reduce.result.0].name.as_str();
            Ok((
                name,
                reduce.kind.name(),
                scalars::number(py, reduce.kind.identity(reduce.ty))?,
            ))
        });
        reductions.collect()
    }

    /// This rank's part of a call with these scalars.
    fn share(&self, arguments: &Bound<'_, PyDict>) -> PyResult<Share> {
        let (py, known) = (arguments.py(), self.with_scalars(arguments)?);
        let share = self.checked(known.reach().and_then(|reach| reach.share(&self.domain)))?;
        let bound = |boxes: &[Cells]| -> PyResult<_> {
            boxes
                .iter()
                .map(|cells| self.on_cells(py, cells, false))
                .collect()
        };
        Ok(Share {
            halos: self.names(share.exchange.fields),
            depths: share.exchange.depths,
            whole: bound(share.whole.as_slice())?,
            core: bound(share.core.as_slice())?,
            rim: bound(&share.rim)?,
        })
    }

    /// What each cell of a sweep with these scalars touches.
    fn contacts(&self, arguments: &Bound<'_, PyDict>) -> PyResult<Vec<NamedContact>> {
        let known = self.with_scalars(arguments)?;
        Ok(self.named(&self.checked(known.reach())?.contacts))
    }

    /// The kernel bound to each box that this rank sweeps, in a pass with halos of these `depths`.
    fn deep_share(
        &self,
        arguments: &Bound<'_, PyDict>,
        borders: &Bound<'_, PyAny>,
        depths: Vec<i64>,
    ) -> PyResult<Vec<Py<BoundKernel>>> {
        let (known, borders) = (self.with_scalars(arguments)?, read_borders(borders)?);
        let boxes =
            (known.reach()).and_then(|reach| reach.deep_cells(&self.domain, &borders, &depths));
        let bound = |cells| self.on_cells(arguments.py(), cells, true);
        self.checked(boxes)?.iter().map(bound).collect()
    }

    /// The kernel of an index list whose entries count from the start of this rank's arrays. If it
    /// `wraps`, they may lie beyond a periodic end.
    fn on_block(&self, py: Python<'_>, wraps: bool) -> PyResult<Py<BoundKernel>> {
        self.on_cells(py, &Cells::new(), wraps)
    }

    /// Checks `steps` steps of this kernel alone, and gives the border of each axis. One name in
    /// `borders` is for those that are not periodic.
    fn borders_of_steps(
        &self,
        steps: u64,
        arguments: &Bound<'_, PyDict>,
        swap: Option<&Bound<'_, PyAny>>,
        borders: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Vec<String>> {
        let known = self.with_scalars(arguments)?;
        let borders = match borders {
            None => self.domain.borders(Border::Fixed),
            Some(one) if is_one_border(one) => self.domain.borders(read_borders(one)?[0]),
            Some(names) => read_borders(names)?,
        };
        self.checked(self.domain.check_borders(&borders))?;
        let (cycles, _) = swap.map(read_swap).transpose()?.unwrap_or_default();
        let executable = &self.kernel.get().executable;
        let raise = |error| from_runtime(arguments.py(), error);
        let is_in_place = executable.swap(&cycles).map_err(raise)?.is_empty();
        if borders.contains(&Border::Periodic) && known.shapes.iter().any(Option::is_some) {
            self.checked((known.reach()).and_then(|reach| reach.check_wrapping(&self.domain)))?;
        }
        if is_in_place {
            executable.check_in_place(steps).map_err(raise)?;
        }
        Ok(borders.iter().map(Border::to_string).collect())
    }
}

impl Stage {
    fn on_cells(&self, py: Python<'_>, cells: &Cells, wraps: bool) -> PyResult<Py<BoundKernel>> {
        let (block, kernel) = self.blocks[usize::from(wraps)].get_or_try_init(py, || {
            let block =
                BlockStencil::new(&self.known.stencil, &self.domain, self.known.ghost, wraps);
            let kernel = Kernel(Compiled::of(
                py,
                block.stencil.clone(),
                self.kernel.get().options,
            )?);
            PyResult::Ok((block, Py::new(py, kernel)?))
        })?;
        let fixed = block.arguments(cells).into_py_dict(py)?;
        Py::new(
            py,
            BoundKernel::new(kernel.bind(py), Keywords::fixed(&fixed))?,
        )
    }

    fn with_scalars(&self, arguments: &Bound<'_, PyDict>) -> PyResult<GridKernel> {
        let (mut known, parameters) = (self.known.clone(), &self.kernel.get().parameters);
        for scalar in known.deciding_scalars() {
            let value =
                Keywords::fixed(arguments).require(known.shapes.len() + scalar.0, parameters)?;
            known.scalars[scalar.0] = Some(scalars::read(&known.kernel.scalars[scalar.0], &value)?);
        }
        Ok(known)
    }

    pub(super) fn named(&self, contacts: &[Contact]) -> Vec<NamedContact> {
        let named = |own: &Contact| {
            let name = self.known.kernel.arrays[own.field.0].name.clone();
            (name, own.offset.clone(), own.component, own.is_write)
        };
        contacts.iter().map(named).collect()
    }

    /// The members of a struct have one.
    pub(super) fn names(&self, arrays: impl IntoIterator<Item = ArrayId>) -> Vec<String> {
        let name = |array: ArrayId| self.known.kernel.arrays[array.0].name.clone();
        let mut names = Vec::from_iter(arrays.into_iter().map(name));
        names.dedup();
        names
    }

    pub(super) fn checked<T>(&self, outcome: Result<T, DomainError>) -> PyResult<T> {
        let name = &self.known.kernel.name;
        outcome.map_err(|cause| PyValueError::new_err(format!("cannot run '{name}': {cause}")))
    }
}
