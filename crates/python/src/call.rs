//! One call of a kernel: its keywords resolved, its arrays read and its streams ordered.
//!
//! The work goes on the stream that the destination's library is using. If another array's library
//! is using a different one, the two are joined before and after. A caller who passes `stream=`
//! does the ordering, apart from streams that an array itself says it is waiting for.

use std::sync::Arc;

use kernroof_cuda::Stream;
use kernroof_runtime::{Arguments, Error, Executable, Place};
use pyo3::intern;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::arrays::{self, Loan, Ordering};
use crate::batch::Batched;
use crate::compiled::Compiled;
use crate::errors::{from_cuda, from_runtime};
use crate::keywords::Keywords;
use crate::options::read_borders;
use crate::{scalars, streams};

/// A checked call. It keeps its arrays alive.
pub struct Call<'a, 'py> {
    pub py: Python<'py>,
    kernel: &'a Compiled,
    /// The kernel with the call's borders and batch, if it names any, and with true quotients if it needs them.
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

impl<'a, 'py> Call<'a, 'py> {
    pub fn of(
        py: Python<'py>,
        kernel: &'a Compiled,
        keywords: Keywords<'_, 'py>,
    ) -> PyResult<Self> {
        let parameters = &kernel.parameters;
        let has_options = keywords.count() > parameters.names.len();
        let batched = has_options.then(|| Batched::of(py, kernel, keywords));
        let batched = batched.transpose()?.flatten();
        let executable = (batched.as_ref()).map_or(&kernel.executable, |own| &own.part.executable);
        let declared = executable.kernel();
        // A batch has some scalars among its arrays.
        let require = |at: usize, name: &str| match batched {
            Some(_) => keywords.require_named(name, parameters),
            None => keywords.require(at, parameters),
        };
        let scalars = scalars::read_all(declared, require)?;
        let mut tensors = SmallVec::new();
        let mut reader = arrays::Reader::default();
        let (mut found, mut loans) = (SmallVec::<[_; 4]>::new(), SmallVec::new());
        let (mut owners, mut read_only) = (SmallVec::<[_; 4]>::new(), SmallVec::new());
        for (at, array) in declared.arrays.iter().enumerate() {
            let object = require(at, &array.name)?;
            let view = match &array.member {
                _ if array.is_complex => reader.read_complex(array, object)?,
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
        let arguments = executable.arguments(found, scalars);
        let mut arguments = arguments.map_err(|error| from_runtime(py, error))?;

        if has_options {
            keywords.refuse_slips(parameters)?;
        }
        let variant = match batched {
            Some(batched) => {
                let part = batched.finish(py, &mut arguments)?;
                Some(part.executable_for(&arguments).clone())
            }
            None => {
                let mut variant = kernel.with_true_quotients_for(&arguments);
                if has_options && let Some(borders) = keywords.option(parameters, "borders")? {
                    let plain = variant.as_ref().unwrap_or(&kernel.executable);
                    let bordered = plain.with_borders(&read_borders(&borders)?);
                    variant = Some(bordered.map_err(|error| from_runtime(py, error))?);
                }
                variant
            }
        };

        let mut joins = Joins::default();
        if let Place::Gpu(gpu) = &mut arguments.place {
            let named = keywords
                .get(intern!(py, "stream"))?
                .filter(|_| parameters.takes_stream);
            let named = named.as_ref().map(streams::read).transpose()?;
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
            py,
            kernel,
            variant,
            tensors,
            arguments,
            read_only,
            joins,
            _loans: loans,
        })
    }

    pub fn executable(&self) -> &Arc<Executable> {
        self.variant.as_ref().unwrap_or(&self.kernel.executable)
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
        let (py, executable, arguments, joins) =
            (self.py, self.executable(), &self.arguments, &self.joins);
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
        let outcome = self.py.detach(|| {
            joins.enter(arguments.place)?;
            let outcome = work(executable, arguments);
            let left = joins.leave(arguments.place);
            outcome.and_then(|result| Ok(left.map(|()| result)?))
        });
        outcome.map_err(|error| failure(self.py, error))
    }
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
