//! A program as a function, for arrays of known shapes. Python has chosen the names, and brings all memory.

mod xla;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernroof_ir::{Array, ArrayId, Constant, Extent, Kernel, Layout, Type};
use kernroof_runtime::{
    self as runtime, Constants, Definition, Executable, Held, Operands, Options, Target,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::Call;
use crate::compiled::Compiled;
use crate::errors::{from_runtime, wrong_type};
use crate::keywords::Keywords;
use crate::linked::{Linked, Values};
use crate::scalars;

/// The name and dtype, and for a series the first index and the length.
type HeldScalar = (String, String, Option<(u64, u64)>);

/// Between two looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Function>()?;
    module.add_function(wrap_pyfunction!(xla::xla_handler, module)?)?;
    module.add_function(wrap_pyfunction!(free_host_memory, module)?)
}

/// The bytes that this process can still have, if the system says.
#[pyfunction]
fn free_host_memory() -> Option<usize> {
    kernroof_host::System::this().free_memory()
}

/// The package's `Request`.
#[derive(FromPyObject)]
struct Request<'py> {
    steps: u64,
    /// By name: the shape, and the strides in elements.
    forms: HashMap<String, (Vec<i64>, Vec<i64>)>,
    scalars: Bound<'py, PyDict>,
    series: Values<'py>,
    held: Vec<HeldScalar>,
    /// The names of arrays of one element, each with that of the result which it is.
    aliases: Vec<[String; 2]>,
    constants: Bound<'py, PyDict>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    wanted: Vec<String>,
    memory: u64,
    is_memory_strict: bool,
    on_gpu: bool,
}

/// Takes its arrays in lists. The last two of each way are bytes: those that are saved, and those to work in.
#[pyclass(module = "kernroof._native", frozen)]
pub struct Function {
    function: Arc<runtime::Function>,
    forward: Signature,
    backward: Signature,
    /// Those on a GPU are used where they are.
    _constants: Py<PyDict>,
}

/// Reads a list of arrays as a call does its keywords.
struct Signature {
    /// It has those arrays, and does nothing.
    kernel: Compiled,
    /// In the order of the list. The members of a struct have one.
    names: Vec<String>,
}

impl Signature {
    fn new(py: Python<'_>, arrays: Vec<Array>) -> PyResult<Self> {
        let mut names = Vec::from_iter(arrays.iter().map(|array| array.name.clone()));
        names.dedup();
        let kernel = Kernel {
            name: String::new(),
            arrays,
            scalars: Vec::new(),
            nests: Vec::new(),
        };
        let kernel = Compiled::of_linked(py, &Executable::new(kernel, Options::default()).into())?;
        Ok(Self { kernel, names })
    }
}

#[pymethods]
impl Function {
    #[new]
    fn new(py: Python<'_>, linked: &Linked, request: Request<'_>) -> PyResult<Self> {
        let arrays = declared_arrays(py, linked.linked.whole().kernel(), &request)?;
        let named = |names: &[String]| {
            let arrays = &arrays;
            let members = names
                .iter()
                .flat_map(|name| (0..arrays.len()).filter(move |&at| arrays[at].name == *name));
            Vec::from_iter(members.map(ArrayId))
        };
        let of = |ids: &[ArrayId], kind: &str| {
            let renamed = |at: &ArrayId| Array {
                name: format!("{kind}{}", arrays[at.0].name),
                ..arrays[at.0].clone()
            };
            Vec::from_iter(ids.iter().map(renamed))
        };
        let (inputs, outputs, wanted) = (
            named(&request.inputs),
            named(&request.outputs),
            named(&request.wanted),
        );
        let constant = named(&request.constants.keys().extract::<Vec<String>>()?);
        let kernel = linked.linked.whole().kernel();
        let mut forms = Vec::from_iter(kernel.arrays.iter().map(|array| form(array, &request)));

        let (signature, mut constants) =
            (Signature::new(py, of(&constant, ""))?, Constants::default());
        let call = Call::of(py, &signature.kernel, Keywords::fixed(&request.constants))?;
        for (&array, layout) in constant.iter().zip(&call.arguments().layouts) {
            forms[array.0] = layout.packed(arrays[array.0].element.size());
            // SAFETY: the call keeps the array alive, and then this function does. Its stage has waited for it.
            unsafe {
                constants.add(
                    array,
                    &arrays[array.0],
                    layout.clone(),
                    call.arguments().place,
                )
            };
        }
        let held = |((name, _, steps), array): (&HeldScalar, &Array)| Held {
            name: name.clone(),
            element: array.element,
            steps: steps.map(|(first, length)| first..length),
        };
        let scalar = |scalar: &kernroof_ir::Scalar| match request.scalars.get_item(&scalar.name)? {
            Some(value) => scalars::read(scalar, &value),
            None => Ok(Constant::from_integer(scalar.ty, 1)),
        };
        let aliases = request
            .aliases
            .iter()
            .filter_map(|pair| named(pair).try_into().ok());
        let definition = Definition {
            forms,
            scalars: kernel.scalars.iter().map(scalar).collect::<PyResult<_>>()?,
            held: request
                .held
                .iter()
                .zip(&arrays[kernel.arrays.len()..])
                .map(held)
                .collect(),
            aliases: aliases.collect(),
            given: [&inputs[..], &constant].concat(),
            outputs: outputs.clone(),
            wanted: wanted.clone(),
            settings: linked.steps(request.steps, &request.series)?,
            memory: request.memory,
            is_memory_strict: request.is_memory_strict,
            target: if request.on_gpu {
                Target::Gpu
            } else {
                Target::Cpu
            },
        };
        let function = runtime::Function::new(&linked.derivations, definition, constants);
        let bytes = ["saved bytes", "working bytes"].map(|name| Array::plain(name, Type::UInt8, 1));
        let forward = [&of(&inputs, "")[..], &of(&outputs, "the output "), &bytes];
        let backward = [
            &of(&inputs, "")[..],
            &of(&outputs, "the gradient of the output "),
            &of(&wanted, "the gradient of "),
            &bytes,
        ];
        Ok(Self {
            function: function.map_err(|error| from_runtime(py, error))?.into(),
            forward: Signature::new(py, forward.concat())?,
            backward: Signature::new(py, backward.concat())?,
            _constants: request.constants.clone().unbind(),
        })
    }

    /// The bytes that are saved, and those to work in on the way there and on the way back.
    #[getter]
    fn sizes(&self) -> (u64, u64, u64) {
        let sizes = self.function.sizes();
        (sizes.saved, sizes.forward, sizes.backward)
    }

    /// Takes the inputs, and the arrays to write the outputs to.
    fn forward(&self, py: Python<'_>, arrays: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
        self.run(py, &self.forward, arrays, Way::Forward)
    }

    /// Takes the inputs, the gradients of the outputs, and the arrays to write the wanted gradients to.
    fn backward(&self, py: Python<'_>, arrays: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
        self.run(py, &self.backward, arrays, Way::Backward)
    }

    /// The attributes by which XLA's handler finds both ways, for the rest of the process.
    fn register_with_xla(slf: &Bound<'_, Self>) -> PyResult<[u64; 2]> {
        std::mem::forget(slf.clone().unbind());
        let random = slf
            .py()
            .import("secrets")?
            .call_method1("randbits", (62,))?;
        Ok(xla::register(&slf.get().function, random.extract()?))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Forward,
    Backward,
}

impl Way {
    /// Those of its operands, before the bytes.
    fn arrays(self, function: &runtime::Function) -> [Vec<ArrayId>; 3] {
        let Definition {
            outputs, wanted, ..
        } = function.definition();
        let gradients = if self == Self::Backward {
            wanted.clone()
        } else {
            Vec::new()
        };
        [function.inputs().collect(), outputs.clone(), gradients]
    }

    /// # Safety
    /// The `layouts` are those of live arrays at this `place`, of the types of its operands and bytes.
    unsafe fn go(
        self,
        function: &runtime::Function,
        layouts: &[Layout],
        place: runtime::Place,
        progress: &mut dyn FnMut() -> ControlFlow<()>,
    ) -> Result<(), runtime::Error> {
        let (arrays, sizes) = (self.arrays(function), function.sizes());
        let work = if self == Self::Forward {
            sizes.forward
        } else {
            sizes.backward
        };
        let shapes = arrays
            .iter()
            .flatten()
            .map(|&array| function.form(array).0.shape.clone());
        let shapes =
            Vec::from_iter(shapes.chain([sizes.saved, work].map(|bytes| vec![bytes as i64])));
        let (Some((layouts, [saved, work])), true) = (
            layouts.split_last_chunk(),
            layouts.iter().map(|own| &own.shape).eq(&shapes),
        ) else {
            return Err(runtime::ArgumentError::OtherShapes.into());
        };
        let (inputs, others) = layouts.split_at(arrays[0].len());
        let (outputs, gradients) = others.split_at(arrays[1].len());
        let operands = &Operands {
            inputs,
            outputs,
            gradients,
            saved: saved.address,
            work: work.address,
            place,
        };
        // SAFETY: the caller's promise, and the shapes are right.
        unsafe {
            match self {
                Self::Forward => function.forward(operands, progress),
                Self::Backward => function.backward(operands, progress),
            }
        }
    }
}

impl Function {
    fn run(
        &self,
        py: Python<'_>,
        signature: &Signature,
        arrays: Vec<Bound<'_, PyAny>>,
        way: Way,
    ) -> PyResult<()> {
        let keywords = PyDict::new(py);
        for (name, array) in signature.names.iter().zip(arrays) {
            keywords.set_item(name, array)?;
        }
        let (mut looked, mut interruption) = (Instant::now(), None);
        let mut progress = || {
            if looked.elapsed() > SIGNAL_INTERVAL {
                (looked, interruption) = (
                    Instant::now(),
                    Python::attach(|py| py.check_signals().err()),
                );
            }
            interruption
                .as_ref()
                .map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        };
        let call = Call::of(py, &signature.kernel, Keywords::fixed(&keywords))?;
        // SAFETY: the call has checked the types and the device, and keeps the arrays alive.
        let outcome = call.detached(|_, given| unsafe {
            way.go(&self.function, &given.layouts, given.place, &mut progress)
        });
        interruption.map_or(outcome, Err)
    }
}

/// Those of the `kernel` with no demand on their shapes, and then those that hold scalars.
fn declared_arrays(py: Python<'_>, kernel: &Kernel, request: &Request) -> PyResult<Vec<Array>> {
    let mut arrays = kernel.arrays.clone();
    for (at, array) in arrays.iter_mut().enumerate() {
        if array.member.is_some()
            && (kernel.writes(ArrayId(at)) || request.wanted.contains(&array.name))
        {
            return Err(PyValueError::new_err(format!(
                "'{}' is a struct or a complex result, which a function can only read; use a field or a result for each part",
                array.name
            )));
        }
        array.shape.fill(Extent::Any);
        array.strides = None;
    }
    for (name, dtype, steps) in &request.held {
        let element = serde_json::from_value(dtype.as_str().into()).map_err(|_| {
            wrong_type(
                py,
                format!("scalar '{name}' expected a real number, but got an array of {dtype}"),
            )
        })?;
        arrays.push(Array::plain(name, element, steps.is_some().into()));
    }
    Ok(arrays)
}

fn form(array: &Array, request: &Request) -> Layout {
    let given = request
        .forms
        .get(&array.name)
        .filter(|_| !array.shape.is_empty());
    let (mut shape, mut strides) = given.cloned().unwrap_or_default();
    if array.is_complex && given.is_some() {
        strides = strides.iter().map(|stride| 2 * stride).chain([1]).collect();
        shape.push(2);
    }
    let strides = strides
        .iter()
        .map(|stride| stride * array.element.size() as i64)
        .collect();
    Layout {
        address: 0,
        shape,
        strides,
    }
}
