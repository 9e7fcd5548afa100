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
use pyo3::types::{PyDict, PyList, PyString};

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
    /// Those of a batch, or else 0.
    problems: i64,
}

/// Takes its arrays in lists. The last two of each way are bytes: those that are saved, and those to work in.
///
/// Reading an array takes about as long as a launch. So the arrays to write to and the bytes may come as
/// `addresses`, if the package has made them in their forms, on the device and the stream of the first input.
#[pyclass(module = "kernroof._native", frozen)]
pub struct Function {
    function: Arc<runtime::Function>,
    /// By way, for all of its arrays.
    whole: [Signature; 2],
    /// By way, for the inputs and the gradients of the outputs.
    read: [Signature; 2],
    /// Those on a GPU are used where they are.
    _constants: Py<PyDict>,
}

/// Reads a list of arrays as a call does its keywords.
struct Signature {
    /// It has those arrays, and does nothing.
    kernel: Compiled,
    /// In the order of the list. The members of a struct have one.
    names: Vec<Py<PyString>>,
}

impl Signature {
    fn new(py: Python<'_>, arrays: Vec<Array>) -> PyResult<Self> {
        let members = arrays.chunk_by(|a, b| a.name == b.name);
        let names = Vec::from_iter(members.map(|own| PyString::intern(py, &own[0].name).unbind()));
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
            let mut layout = layout.clone();
            if request.problems > 0 && layout.shape.len() < arrays[array.0].shape.len() {
                // The problems share it.
                layout.shape.insert(0, request.problems);
                layout.strides.insert(0, 0);
            }
            forms[array.0] = layout.packed(arrays[array.0].element.size());
            // SAFETY: the call keeps the array alive, and then this function does. Its stage has waited for it.
            unsafe { constants.add(array, &arrays[array.0], layout, call.arguments().place) };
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
        let (inputs, seeds) = (of(&inputs, ""), of(&outputs, "the gradient of the output "));
        let (outputs, gradients) = (of(&outputs, "the output "), of(&wanted, "the gradient of "));
        let signature = |parts: &[&[Array]]| Signature::new(py, parts.concat());
        Ok(Self {
            function: function.map_err(|error| from_runtime(py, error))?.into(),
            whole: [
                signature(&[&inputs, &outputs, &bytes])?,
                signature(&[&inputs, &seeds, &gradients, &bytes])?,
            ],
            read: [signature(&[&inputs])?, signature(&[&inputs, &seeds])?],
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
    #[pyo3(signature = (arrays, addresses=None))]
    fn forward(
        &self,
        py: Python<'_>,
        arrays: &Bound<'_, PyList>,
        addresses: Option<Vec<u64>>,
    ) -> PyResult<()> {
        self.run(py, Way::Forward, arrays, addresses)
    }

    /// Takes the inputs, the gradients of the outputs, and the arrays to write the wanted gradients to.
    #[pyo3(signature = (arrays, addresses=None))]
    fn backward(
        &self,
        py: Python<'_>,
        arrays: &Bound<'_, PyList>,
        addresses: Option<Vec<u64>>,
    ) -> PyResult<()> {
        self.run(py, Way::Backward, arrays, addresses)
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

    /// The bytes that are saved, and those to work in.
    fn bytes(self, function: &runtime::Function) -> [i64; 2] {
        let sizes = function.sizes();
        match self {
            Self::Forward => [sizes.saved as i64, sizes.forward as i64],
            Self::Backward => [sizes.saved as i64, sizes.backward as i64],
        }
    }

    /// The layouts of the arrays that it writes to, and of the bytes, if they lie at these `addresses`.
    fn made(self, function: &runtime::Function, addresses: &[u64]) -> impl Iterator<Item = Layout> {
        let written = match self {
            Self::Forward => &function.definition().outputs,
            Self::Backward => &function.definition().wanted,
        };
        let forms = written.iter().map(|&array| function.form(array).0.clone());
        let bytes = (self.bytes(function)).map(|length| Layout::row_major(0, &[length], 1));
        (forms.chain(bytes).zip(addresses)).map(|(form, &address)| Layout { address, ..form })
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
        let (arrays, bytes) = (self.arrays(function), self.bytes(function));
        let shapes = (arrays.iter().flatten()).map(|&array| &function.form(array).0.shape[..]);
        let found = layouts.iter().map(|own| &own.shape[..]);
        let (Some((layouts, [saved, work])), true) = (
            layouts.split_last_chunk(),
            found.eq(shapes.chain(bytes.chunks(1))),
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
        way: Way,
        arrays: &Bound<'_, PyList>,
        addresses: Option<Vec<u64>>,
    ) -> PyResult<()> {
        let signature = match addresses {
            None => &self.whole[way as usize],
            Some(_) if arrays.is_empty() => {
                return Err(PyValueError::new_err(
                    "the function reads none of its tensors; pass one for a field",
                ));
            }
            Some(_) => &self.read[way as usize],
        };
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
        let made = way.made(&self.function, addresses.as_deref().unwrap_or_default());
        let layouts = Vec::from_iter(call.arguments().layouts.iter().cloned().chain(made));
        // SAFETY: the call has checked the types and the device, and keeps the arrays alive. The package
        // does so for those at the addresses.
        let outcome = call.detached(|_, given| unsafe {
            way.go(&self.function, &layouts, given.place, &mut progress)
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
