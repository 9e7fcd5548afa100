//! What a stack says: the innermost line that is not a framework's own, and the path of the module.

use std::cell::RefCell;
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex};

use kernroof_host::lock;
use rustc_hash::FxHashMap;

use super::frames::{Frame, Object, type_of};
use super::interpreter::{Gil, Interpreter, forget_refusals};

/// A program that makes ever new code or modules has no places after so many.
const MOST_NAMES: usize = 1 << 16;
const FRAMEWORKS: [&str; 15] = [
    "cuda",
    "cupy",
    "cupy_backends",
    "cupyx",
    "functorch",
    "jax",
    "jaxlib",
    "kernroof",
    "numba",
    "numba_cuda",
    "numpy",
    "pycuda",
    "torch",
    "triton",
    "warp",
];
/// The package that Inductor loads its code into.
const GENERATED: &str = "torch._inductor.runtime.compile_tasks";
const HAVE_FUSED_STEPS: [&str; 3] = ["torch.optim.adam", "torch.optim.adamw", "torch.optim.sgd"];
/// The functions that time candidates, by a part of their module's name and of their own.
const TUNERS: [(&str, &str); 4] = [
    ("autotun", "bench"),
    ("autotun", "profile"),
    ("torch._inductor.", "bench"),
    ("jax._src.compiler", "compile"),
];
/// Of the names in angle brackets, these are of code that was typed in.
const TYPED_IN: [&str; 4] = ["<stdin", "<ipython-input", "<python-input", "<timed"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instruction {
    code: Object,
    offset: c_int,
}

/// The numbers that stand for a stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub instruction: Option<Instruction>,
    pub module: Option<usize>,
    /// The innermost code that Inductor wrote.
    pub generated: Option<Object>,
    /// Whether it is in the step of an optimiser that takes `fused=True`.
    pub is_optimizer: bool,
    /// Whether an autotuner is timing its candidates.
    pub is_trial: bool,
}

/// A place in words.
#[derive(Default)]
pub(crate) struct Location {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    pub module: Option<String>,
    pub generated_file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    User,
    Framework,
    /// Its first argument is the module that is being called.
    ModuleCall,
    Generated,
    Optimizer,
    Tuner,
}

struct Code {
    file: String,
    function: String,
    role: Role,
}

/// Modules are not kept alive, so an address alone may come to mean another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Callee {
    caller: Option<usize>,
    object: Object,
    class: Object,
}

#[derive(Default)]
struct Names {
    codes: FxHashMap<Object, Code>,
    modules: FxHashMap<Callee, usize>,
    paths: Vec<String>,
    /// A process saves its trace after its interpreter has ended.
    lines: FxHashMap<Instruction, Option<u32>>,
}

/// Nothing waits for the GIL with this lock.
static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

/// That of this thread. It is empty without Python, and if something new could not be named.
pub(crate) fn here() -> Place {
    let of_frames = |frames: &RefCell<Vec<Frame>>| {
        let (interpreter, mut frames) = (Interpreter::get()?, frames.try_borrow_mut().ok()?);
        frames.clear();
        interpreter.read_frames(&mut frames);
        let mut names = lock(&NAMES);
        let known = names.place(&frames, None);
        if known.is_some() || names.codes.len() + names.paths.len() > MOST_NAMES {
            return known;
        }
        drop(names);
        let copy = frames.clone();
        interpreter.with_gil(move |gil| {
            lock(&NAMES).place(&copy, Some(gil));
        });
        // An interpreter that has ended meanwhile has freed the frames.
        Interpreter::get()?;
        lock(&NAMES).place(&frames, None)
    };
    FRAMES
        .try_with(of_frames)
        .ok()
        .flatten()
        .unwrap_or_default()
}

/// Whether the process runs Python, and this thread does not.
pub(crate) fn is_foreign_thread() -> bool {
    Interpreter::get().is_some_and(|interpreter| {
        let mut frames = Vec::new();
        interpreter.read_frames(&mut frames);
        frames.is_empty()
    })
}

pub(crate) fn locate(place: Place) -> Location {
    let names = lock(&NAMES);
    let code = (place.instruction).and_then(|instruction| names.codes.get(&instruction.code));
    let generated = place.generated.and_then(|code| names.codes.get(&code));
    Location {
        file: code.map(|code| code.file.clone()),
        line: place.instruction.and_then(|at| *names.lines.get(&at)?),
        function: code.map(|code| code.function.clone()),
        module: place.module.and_then(|at| names.paths.get(at).cloned()),
        generated_file: generated.map(|code| code.file.clone()),
    }
}

/// Earlier places lose their meaning.
pub(crate) fn forget_modules() {
    let mut names = lock(&NAMES);
    names.modules.clear();
    names.paths.clear();
    forget_refusals();
}

impl Names {
    /// `frames` are those of a thread that waits for this. `None` if a name is new and there is no GIL.
    fn place(&mut self, frames: &[Frame], gil: Option<&Gil>) -> Option<Place> {
        let (mut place, mut caller) = (Place::default(), None);
        for frame in frames.iter().rev() {
            match self.role(frame, gil)? {
                Role::User => {
                    let (code, offset) = (frame.code, frame.offset);
                    place.instruction = Some(Instruction { code, offset });
                    // An optimiser may call the user's closure.
                    place.is_optimizer = false;
                }
                Role::ModuleCall => {
                    // SAFETY: that function keeps its `self`.
                    let object = unsafe { frame.first_argument() };
                    place.module = Some(self.module(object, place.module.zip(caller), gil)?);
                    caller = Some(object);
                }
                Role::Generated => place.generated = Some(frame.code),
                Role::Optimizer => place.is_optimizer = true,
                Role::Tuner => place.is_trial = true,
                Role::Framework => {}
            }
        }
        if let Some(at) = place.instruction {
            // SAFETY: the code of a place is kept alive.
            let line = || unsafe { Interpreter::get()?.line(at.code, at.offset) };
            self.lines.entry(at).or_insert_with(line);
        }
        Some(place)
    }

    fn role(&mut self, frame: &Frame, gil: Option<&Gil>) -> Option<Role> {
        if let Some(code) = self.codes.get(&frame.code) {
            return Some(code.role);
        }
        let gil = gil?;
        // SAFETY: the frame keeps its code and its globals.
        let (file, function, module) = unsafe {
            gil.keep(frame.code);
            (
                gil.text_of(frame.code, "co_filename").unwrap_or_default(),
                gil.text_of(frame.code, "co_name").unwrap_or_default(),
                gil.module_name(frame.globals).unwrap_or_default(),
            )
        };
        let role = role(&module, &file, &function, |name| gil.is_standard(name));
        let code = Code {
            file,
            function,
            role,
        };
        self.codes.insert(frame.code, code);
        Some(role)
    }

    /// The number of a module's path. `caller` has that of the one outside it, and its object.
    fn module(
        &mut self,
        object: Object,
        caller: Option<(usize, Object)>,
        gil: Option<&Gil>,
    ) -> Option<usize> {
        let callee = Callee {
            caller: caller.map(|(path, _)| path),
            object,
            // SAFETY: a frame keeps it.
            class: unsafe { type_of(object) },
        };
        if let Some(&path) = self.modules.get(&callee) {
            return Some(path);
        }
        let gil = gil?;
        // SAFETY: frames keep both objects.
        let path = unsafe {
            let class = gil.class_name(object);
            match caller {
                Some((path, parent)) if parent == object => self.paths[path].clone(),
                Some((path, parent)) => {
                    let name = gil.path(parent, object).unwrap_or(class);
                    format!("{}.{name}", self.paths[path])
                }
                None => class,
            }
        };
        // A module that is made anew for each call stays the same place.
        let number = (self.paths.iter().rposition(|known| *known == path)).unwrap_or_else(|| {
            self.paths.push(path);
            self.paths.len() - 1
        });
        if self.modules.len() > MOST_NAMES {
            self.modules.clear();
        }
        self.modules.insert(callee, number);
        Some(number)
    }
}

fn role(module: &str, file: &str, function: &str, is_standard: impl Fn(&str) -> bool) -> Role {
    let package = module.split('.').next().unwrap_or_default();
    let is_typed_in = module == "__main__" || TYPED_IN.iter().any(|name| file.starts_with(name));
    let is_tuner =
        |(within, named): &(&str, &str)| module.contains(within) && function.contains(named);
    if module == "torch.nn.modules.module" && function == "_wrapped_call_impl" {
        Role::ModuleCall
    } else if module.starts_with(GENERATED) && !file.starts_with('<') {
        Role::Generated
    } else if TUNERS.iter().any(is_tuner) {
        Role::Tuner
    } else if HAVE_FUSED_STEPS.contains(&module) {
        Role::Optimizer
    } else if FRAMEWORKS.contains(&package)
        || file.starts_with('<') && !is_typed_in
        || is_standard(package)
    {
        Role::Framework
    } else {
        Role::User
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_the_users_unless_a_framework_holds_it_or_wrote_it() {
        for (module, file, expected) in [
            ("__main__", "/home/torch/train.py", Role::User),
            ("__main__", "<string>", Role::User),
            ("transformers.models.llama", "llama.py", Role::User),
            ("torchvision.models.resnet", "resnet.py", Role::User),
            ("torch.nn.functional", "functional.py", Role::Framework),
            ("contextlib", "contextlib.py", Role::Framework),
            ("", "<string>", Role::Framework),
            ("", "<eval_with_key>.3", Role::Framework),
            (&format!("{GENERATED}.c4x"), "c4x.py", Role::Generated),
        ] {
            let found = role(module, file, "call", |name| name == "contextlib");
            assert_eq!(found, expected, "{module} in {file}");
        }
    }
}
