//! One call of a kernel: its keywords resolved, its arrays read and its streams ordered.
//!
//! The work goes on the stream that the destination's library is using. If another array's library
//! is using a different one, the two are joined before and after. A caller who passes `stream=`
//! does the ordering, apart from streams that an array itself says it is waiting for.

use std::sync::Arc;

use kernroof_cuda::Stream;
use kernroof_runtime::{Arguments, Error, Executable, Place};
use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use smallvec::SmallVec;

use crate::arrays::{self, Loan, Ordering};
use crate::errors::{class_of, from_cuda, from_runtime};
use crate::kernel::{BoundKernel, Kernel};
use crate::options::read_borders;
use crate::{scalars, slips, streams};

/// A checked call. It keeps its arrays alive.
pub struct Call<'py> {
    kernel: Bound<'py, Kernel>,
    /// The kernel with the call's borders, if it names any, and with true quotients if it needs them.
    variant: Option<Arc<Executable>>,
    arguments: Arguments,
    /// The arrays whose owners allow no writing.
    pub read_only: SmallVec<[usize; 4]>,
    joins: Joins,
    /// PyTorch's tensors, with their places among the arrays.
    tensors: SmallVec<[(usize, Bound<'py, PyAny>); 4]>,
    _loans: SmallVec<[Loan<'py>; 4]>,
}

/// How a launch is ordered with the other streams that its arrays belong to.
#[derive(Default)]
struct Joins {
    others: SmallVec<[Stream; 2]>,
    /// An array's library could reuse its memory on a stream that it does not reveal.
    finish: bool,
}

/// Keyword arguments, over those of a bound kernel.
#[derive(Clone, Copy)]
pub struct Keywords<'a, 'py> {
    pub given: Option<&'a Bound<'py, PyDict>>,
    pub fixed: Option<&'a Bound<'py, PyDict>>,
}

/// The keyword of one parameter.
pub struct Keyword {
    name: Py<PyString>,
    /// Python normalises identifiers, so a call that says `ϕ=` passes `φ`.
    normalised: Option<Py<PyString>>,
}

impl Keyword {
    /// The keywords of a kernel's parameters. No name stands in for one of the others.
    pub fn of_all(py: Python<'_>, names: &[&str]) -> PyResult<Vec<Self>> {
        let keyword = |&name: &&str| {
            let mut normalised = None;
            if !name.is_ascii() {
                let normal: String = py
                    .import("unicodedata")?
                    .call_method1("normalize", ("NFKC", name))?
                    .extract()?;
                normalised = (!names.contains(&normal.as_str()))
                    .then(|| PyString::intern(py, &normal).unbind());
            }
            let name = PyString::intern(py, name).unbind();
            Ok(Self { name, normalised })
        };
        names.iter().map(keyword).collect()
    }

    /// Its value among `keywords`.
    pub fn find<'py>(&self, keywords: &Bound<'py, PyDict>) -> PyResult<Option<Bound<'py, PyAny>>> {
        match (keywords.get_item(&self.name)?, &self.normalised) {
            (None, Some(normalised)) => keywords.get_item(normalised),
            (value, _) => Ok(value),
        }
    }

    pub fn is_normalised_as(&self, key: &Bound<'_, PyAny>) -> bool {
        (self.normalised.as_ref()).is_some_and(|name| key.eq(name).unwrap_or(false))
    }
}

impl<'a, 'py> Keywords<'a, 'py> {
    /// Only those of a bound kernel.
    pub fn fixed(fixed: &'a Bound<'py, PyDict>) -> Self {
        Self {
            given: None,
            fixed: Some(fixed),
        }
    }

    fn get(self, name: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
        for keywords in [self.given, self.fixed].into_iter().flatten() {
            if let Some(value) = keywords.get_item(name)? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// An option that is not `None`. It yields to a parameter of the same name.
    pub fn option(self, kernel: &Kernel, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(keywords) = self.given.or(self.fixed) else {
            return Ok(None);
        };
        let value = self.get(&PyString::new(keywords.py(), name))?;
        Ok(value.filter(|it| !it.is_none() && !kernel.has_parameter(name)))
    }

    /// Their number, with those that are overridden.
    fn count(self) -> usize {
        [self.given, self.fixed]
            .iter()
            .flatten()
            .map(|it| it.len())
            .sum()
    }

    pub fn require(self, keyword: &Keyword, kernel: &Kernel) -> PyResult<Bound<'py, PyAny>> {
        for keywords in [self.given, self.fixed].into_iter().flatten() {
            if let Some(value) = keyword.find(keywords)? {
                return Ok(value);
            }
        }
        Err(PyKeyError::new_err(format!(
            "missing argument '{}': the kernel takes {}, as keywords",
            keyword.name,
            kernel.parameter_names().join(", ")
        )))
    }

    /// All of them in a new dictionary, with each parameter of `kernel` under its own name.
    pub fn merged(self, kernel: &Bound<'py, Kernel>) -> PyResult<Bound<'py, PyDict>> {
        let (merged, kernel) = (PyDict::new(kernel.py()), kernel.get());
        for keywords in [self.fixed, self.given].into_iter().flatten() {
            merged.update(keywords.as_mapping())?;
        }
        for keyword in kernel.keywords.iter().filter(|it| it.normalised.is_some()) {
            if let Ok(value) = self.require(keyword, kernel) {
                merged.set_item(&keyword.name, value)?;
            }
        }
        Ok(merged)
    }
}

impl<'py> Call<'py> {
    /// A call of a [`Kernel`] or a [`BoundKernel`].
    pub fn new(callable: &Bound<'py, PyAny>, given: Option<&Bound<'py, PyDict>>) -> PyResult<Self> {
        let (kernel, fixed) = unbind(callable)?;
        let fixed = fixed.as_ref();
        Self::of(&kernel, Keywords { given, fixed })
    }

    pub fn of(kernel: &Bound<'py, Kernel>, keywords: Keywords<'_, 'py>) -> PyResult<Self> {
        let (py, own) = (kernel.py(), kernel.get());
        let declared = own.executable.kernel();
        let (array_names, scalar_names) = own.keywords.split_at(declared.arrays.len());
        let mut scalars = Vec::with_capacity(scalar_names.len());
        for (name, scalar) in scalar_names.iter().zip(&declared.scalars) {
            scalars.push(scalars::read(scalar, &keywords.require(name, own)?)?);
        }
        let mut tensors = SmallVec::new();
        let mut reader = arrays::Reader::default();
        let (mut found, mut loans) = (SmallVec::<[_; 4]>::new(), SmallVec::new());
        let (mut owners, mut read_only) = (SmallVec::<[_; 4]>::new(), SmallVec::new());
        for (name, array) in array_names.iter().zip(&declared.arrays) {
            let object = keywords.require(name, own)?;
            let view = match &array.member {
                Some(member) => reader.read_member(&array.name, member, object)?,
                None => reader.read(&array.name, object)?,
            };
            if let Place::Gpu(gpu) = view.array.place {
                owners.push((gpu.stream, view.ordering));
            }
            if !view.array.writable {
                read_only.push(found.len());
            }
            tensors.extend(view.tensor.map(|tensor| (found.len(), tensor)));
            found.push(view.array);
            loans.push(view.loan);
        }
        let mut arguments = own
            .executable
            .arguments(found, scalars)
            .map_err(|it| from_runtime(py, it))?;

        let mut variant = own.with_true_quotients_for(&arguments);
        if keywords.count() > own.parameters {
            slips::refuse(own, keywords)?;
            if let Some(borders) = keywords.option(own, "borders")? {
                let plain = variant.as_ref().unwrap_or(&own.executable);
                let bordered = plain.with_borders(&read_borders(&borders)?);
                variant = Some(bordered.map_err(|error| from_runtime(py, error))?);
            }
        }

        let mut joins = Joins::default();
        if let Place::Gpu(gpu) = &mut arguments.place {
            let named = if own.takes_stream {
                keywords.get(intern!(py, "stream"))?
            } else {
                None
            };
            let named = named
                .filter(|it| !it.is_none())
                .map(|it| streams::read(&it))
                .transpose()?;
            gpu.stream = named.unwrap_or(gpu.stream);
            for (stream, ordering) in owners {
                joins.finish |= ordering == Ordering::Hidden;
                let joined = named.is_none() || ordering != Ordering::Current;
                if joined && stream != gpu.stream && !joins.others.contains(&stream) {
                    joins.others.push(stream);
                }
            }
        }
        Ok(Self {
            kernel: kernel.clone(),
            variant,
            tensors,
            arguments,
            read_only,
            joins,
            _loans: loans,
        })
    }

    pub fn executable(&self) -> &Arc<Executable> {
        self.variant
            .as_ref()
            .unwrap_or(&self.kernel.get().executable)
    }

    pub fn arguments(&self) -> &Arguments {
        &self.arguments
    }

    /// Makes the call's stream wait for the work that produces its arrays.
    pub fn wait_for_producers(&self) -> PyResult<()> {
        self.joins.enter(self.arguments.place).map_err(from_cuda)
    }

    /// Tells the libraries that keep track of it which of their arrays change.
    pub fn note_writes(&self, changes: impl Fn(usize) -> bool) -> PyResult<()> {
        let mut changed = self.tensors.iter().filter(|(at, _)| changes(*at));
        changed.try_for_each(|(_, tensor)| arrays::note_write(tensor))
    }

    pub fn run(&self) -> PyResult<()> {
        self.note_writes(|at| self.executable().written()[at])?;
        let (py, executable, arguments, joins) = (
            self.kernel.py(),
            self.executable(),
            &self.arguments,
            &self.joins,
        );
        let known = executable.known_plan(arguments);
        let brief =
            arguments.place == Place::Host && known.as_ref().is_some_and(|plan| plan.is_brief());
        let run = || {
            let plan = known.map_or_else(|| executable.plan(arguments), Ok)?;
            joins.enter(arguments.place)?;
            // SAFETY: the loans keep the arrays alive during the call. On a GPU their libraries
            // free them in the order of a stream that is joined with this one, or the call waits.
            unsafe { executable.run_plan(&plan, arguments)? };
            Ok::<_, Error>(joins.leave(arguments.place)?)
        };
        // Letting go of the interpreter would take longer than a brief call does.
        let outcome = if brief { run() } else { py.detach(run) };
        outcome.map_err(|error| failure(py, error))
    }

    /// Does other work with the arguments, without the interpreter and with the streams joined.
    pub fn detached<T: Send>(
        &self,
        work: impl FnOnce(&Executable, &Arguments) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let (executable, arguments, joins) = (self.executable(), &self.arguments, &self.joins);
        let outcome = self.kernel.py().detach(|| {
            joins.enter(arguments.place)?;
            let outcome = work(executable, arguments);
            let left = joins.leave(arguments.place);
            outcome.and_then(|it| Ok(left.map(|()| it)?))
        });
        outcome.map_err(|error| failure(self.kernel.py(), error))
    }
}

/// The kernel of a [`Kernel`] or a [`BoundKernel`], and the latter's fixed arguments.
pub fn unbind<'py>(
    callable: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, Kernel>, Option<Bound<'py, PyDict>>)> {
    let py = callable.py();
    if let Ok(bound) = callable.cast::<BoundKernel>() {
        let BoundKernel { kernel, fixed, .. } = bound.get();
        return Ok((kernel.bind(py).clone(), Some(fixed.bind(py).clone())));
    }
    let kernel = callable.cast::<Kernel>().map_err(|_| {
        PyTypeError::new_err(format!(
            "expected a compiled kernel, but got {}",
            class_of(callable)
        ))
    })?;
    Ok((kernel.clone(), None))
}

fn failure(py: Python<'_>, error: Error) -> PyErr {
    // Ctrl-C also kills the compiler, whose failure is then not the news.
    (py.check_signals().err()).unwrap_or_else(|| from_runtime(py, error))
}

impl Joins {
    fn enter(&self, place: Place) -> kernroof_cuda::Result<()> {
        if let (Place::Gpu(gpu), false) = (place, self.others.is_empty()) {
            let _context = gpu.context.enter()?;
            self.others
                .iter()
                .try_for_each(|&other| gpu.stream.wait_for(other))?;
        }
        Ok(())
    }

    fn leave(&self, place: Place) -> kernroof_cuda::Result<()> {
        if let (Place::Gpu(gpu), true) = (place, self.finish || !self.others.is_empty()) {
            let _context = gpu.context.enter()?;
            self.others
                .iter()
                .try_for_each(|other| other.wait_for(gpu.stream))?;
            if self.finish {
                gpu.stream.synchronize()?;
            }
        }
        Ok(())
    }
}
