//! Checks a call's schedules against the interpreter, on a miniature filled with random data.

use kernroof_codegen::Sweep;
use kernroof_ir::{Border, Constant, Layout, Program, Tolerances, Type};

use crate::blocks::Blocks;
use crate::borders::BorderedSweep;
use crate::buffer::Buffer;
use crate::miniature::Miniature;
use crate::plan::PlannedStage;
use crate::stage::StageCall;
use crate::sweep::PlannedSweep;
use crate::{ArgumentError, Arguments, Error, Executable, Place};

const MAX_BYTES: u64 = 512 << 20;

/// What comparing with the interpreter showed.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Every bit is the same, with all NaNs counted as one.
    Identical,
    /// It differs only as much as a GPU's maths library, or the order of a reduction, explains.
    Close {
        /// Relative to the element, or absolute where that is below one.
        largest_error: f64,
    },
    /// The first element that is wrong, in words.
    Different(String),
    /// Why there was no comparison.
    Unchecked(String),
}

impl Executable {
    /// Runs the schedules that `arguments` get on a small grid. Their arrays are not touched.
    #[doc(hidden)]
    pub fn verify(&self, arguments: &Arguments) -> Result<Verdict, Error> {
        let target = arguments.place.target();
        let mut verdict = Verdict::Unchecked("the sweep has no cells".to_owned());
        let plan = self.plan(arguments)?;
        if let Some((executable, own)) = self.single.as_ref().map(|own| own.typical(arguments)) {
            return executable.verify(&own);
        }
        for (planned, call) in plan.stages.iter().zip(self.stage_calls(arguments)) {
            if let PlannedStage::Indirect(_) = planned {
                return Ok(Verdict::Unchecked("its indices depend on data".to_owned()));
            }
            if let PlannedStage::Bordered(_) = planned {
                verdict = self.verify_borders(call)?;
            } else if let PlannedStage::AlongAxes(_) = planned {
                verdict = self.verify_along_axes(call)?;
            }
            let (planned, call) = (planned.inner(), planned.inner_call(call));
            if matches!(planned, PlannedSweep::Nothing) || matches!(verdict, Verdict::Different(_))
            {
                continue;
            }
            let miniature = call.with_sweep(target, |sweep| {
                Ok(Miniature::of(sweep, call.nest, arguments)?)
            })?;
            if miniature.bytes > MAX_BYTES {
                return Ok(too_large());
            }
            let mut trial = MiniatureRun::new(&miniature, &[], arguments)?;
            let verdicts = match (planned, arguments.place) {
                (PlannedSweep::Gpu(planned), Place::Gpu(gpu)) => {
                    vec![trial.run(|sweep, arguments| {
                        let _context = gpu.context.enter()?;
                        // SAFETY: the arguments lie in the trial's buffer, and the code is for them.
                        unsafe {
                            self.gpu
                                .compile(sweep, planned.schedule(), gpu.device)?
                                .run(arguments, gpu)
                        }
                    })?]
                }
                (PlannedSweep::Cpu(planned), _) => (planned.schedules())
                    .map(|schedule| {
                        trial.run(|sweep, arguments| {
                            let (counts, narrowest) = (sweep.counts(), schedule.narrowest_block());
                            let blocks = Blocks::of(sweep, &counts, narrowest, planned.threads());
                            // SAFETY: as above.
                            unsafe { self.cpu.compile(sweep, schedule)?.run(arguments, &blocks) };
                            Ok(())
                        })
                    })
                    .collect::<Result<_, _>>()?,
                _ => Vec::new(),
            };
            for next in verdicts {
                verdict = match (verdict, next) {
                    (_, wrong @ Verdict::Different(_)) => return Ok(wrong),
                    (close @ Verdict::Close { .. }, Verdict::Identical) => close,
                    (_, next) => next,
                };
            }
        }
        Ok(verdict)
    }

    fn verify_along_axes(&self, call: StageCall) -> Result<Verdict, Error> {
        let arguments = call.arguments;
        let miniature = call.with_sweep(arguments.place.target(), |terms| {
            Ok(Miniature::of(terms, call.nest, arguments)?)
        })?;
        if miniature.bytes > MAX_BYTES {
            return Ok(too_large());
        }
        MiniatureRun::new(&miniature, &[], arguments)?.run_stage(|small| {
            // SAFETY: the arguments lie in the trial's buffer, and the plan is for them.
            unsafe { PlannedStage::new(self.backends(), small)?.run(self.backends(), small) }
        })
    }

    /// Runs a whole nest under its borders on a small grid.
    fn verify_borders(&self, call: StageCall) -> Result<Verdict, Error> {
        let (arguments, centred) = (call.arguments, call.centred()?);
        let miniature = call.with_shell(arguments.place.target(), |shell, _| {
            let has_cells = shell.sweep.placement().cells() > 0;
            Ok(has_cells
                .then(|| Miniature::of(shell.sweep, &centred, arguments))
                .transpose()?)
        })?;
        let Some(mut miniature) = miniature else {
            return Ok(Verdict::Unchecked("the sweep has no cells".to_owned()));
        };
        if miniature.bytes > MAX_BYTES {
            return Ok(too_large());
        }
        // The arrays are cut to the centred nest, which touches the same elements.
        miniature.kernel.nests[0].body.clone_from(&call.nest.body);
        MiniatureRun::new(&miniature, call.borders, arguments)?.run_stage(|small| {
            // SAFETY: the arguments lie in the trial's buffer, and the plan is for them.
            unsafe { BorderedSweep::new(self.backends(), small)?.run(self.backends(), small) }
        })
    }
}

fn too_large() -> Verdict {
    Verdict::Unchecked("its cells lie too far apart for a small grid".to_owned())
}

/// A miniature with its input, and the interpreter's output.
pub(crate) struct MiniatureRun<'a> {
    miniature: &'a Miniature,
    borders: &'a [Border],
    input: Vec<u8>,
    expected: Vec<u8>,
    allowance: Tolerances,
    buffer: Buffer,
    arguments: Arguments,
}

impl<'a> MiniatureRun<'a> {
    /// Takes the scalars and the place from `like`.
    pub fn new(
        miniature: &'a Miniature,
        borders: &'a [Border],
        like: &Arguments,
    ) -> Result<Self, Error> {
        let input = random_input(miniature);
        let mut expected = input.clone();
        let allowance = Program::of(miniature.kernel.clone())
            .with_borders(borders)
            .interpret(&mut expected, &miniature.layouts, &like.scalars, 1)
            .map_err(ArgumentError::from)?;
        let buffer = Buffer::new(like.place, input.len(), 0)?;
        let moved = |layout: &Layout| Layout {
            address: layout.address + buffer.address(),
            ..layout.clone()
        };
        let arguments = Arguments {
            layouts: miniature.layouts.iter().map(moved).collect(),
            ..like.clone()
        };
        Ok(Self {
            miniature,
            borders,
            input,
            expected,
            allowance,
            buffer,
            arguments,
        })
    }

    pub fn run(
        &mut self,
        run: impl FnOnce(&Sweep, &Arguments) -> Result<(), Error>,
    ) -> Result<Verdict, Error> {
        let target = self.arguments.place.target();
        self.run_stage(|call| call.with_sweep(target, |sweep| run(sweep, call.arguments)))
    }

    pub fn run_stage(
        &mut self,
        run: impl FnOnce(StageCall) -> Result<(), Error>,
    ) -> Result<Verdict, Error> {
        self.buffer.write(&self.input)?;
        run(StageCall {
            kernel: &self.miniature.kernel,
            nest: &self.miniature.kernel.nests[0],
            borders: self.borders,
            arguments: &self.arguments,
        })?;
        Ok(self.compare(self.buffer.read()?))
    }

    fn compare(&self, mut found: Vec<u8>) -> Verdict {
        let kernel = &self.miniature.kernel;
        let inexact = self.arguments.place != Place::Host && kernel.calls_maths_library();
        let single = kernel.nests[0]
            .body
            .iter()
            .any(|(_, instruction)| instruction.ty == Type::Float32);
        let tolerance = if single { 1e-4 } else { 1e-11 };
        let (mut largest_error, mut changed, mut wrong) = (0f64, 0, Vec::new());
        for (number, (array, layout)) in kernel
            .arrays
            .iter()
            .zip(&self.miniature.layouts)
            .enumerate()
        {
            let own = self
                .allowance
                .iter()
                .filter(|(result, _)| result.0 == number);
            // A last bit of difference before the store can become one of the element's.
            let tolerance = match array.element {
                Type::Float16 => 1e-3,
                Type::BFloat16 => 8e-3,
                _ => tolerance,
            };
            // The maths library's error is in each term, and the allowance is in roundings of those.
            let allowance =
                own.map(|&(_, size)| size).sum::<f64>() * if inexact { 10.0 } else { 1.0 };
            for (index, at) in layout.elements() {
                let [before, expected, value] = [&self.input, &self.expected, &found]
                    .map(|memory| Constant::read(array.element, &memory[at..]));
                changed += usize::from(before != expected);
                let error = (value.to_float() - expected.to_float()).abs()
                    / expected.to_float().abs().max(1.0);
                if !value.same_as(expected) {
                    largest_error = largest_error.max(error);
                    let distance = (value.to_float() - expected.to_float()).abs();
                    let reordered =
                        allowance > 0.0 && (distance <= allowance || allowance.is_infinite());
                    if !(reordered || inexact && error <= tolerance) {
                        wrong.push((&array.name, index, value, expected));
                    }
                }
                let bytes = at..at + array.element.size();
                found[bytes.clone()].copy_from_slice(&self.expected[bytes]);
            }
        }
        // A last bit of a maths function can tip a comparison or a rounding in a rare cell.
        let allowed = if inexact { changed / 1000 } else { 0 };
        match wrong.first() {
            Some((name, index, value, expected)) if wrong.len() > allowed => {
                Verdict::Different(format!(
                    "'{name}' has {value} at {index:?}, where the interpreter gives {expected}"
                ))
            }
            _ if found != self.expected => {
                Verdict::Different("memory between the arrays' elements was written".to_owned())
            }
            _ if largest_error > 0.0 => Verdict::Close { largest_error },
            _ => Verdict::Identical,
        }
    }
}

/// Floats are positive in the first half of each array, where roots and logarithms are then real,
/// and of both signs in the second.
fn random_input(miniature: &Miniature) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut memory = vec![0; miniature.bytes as usize];
    // The elements do not depend on how much lies between them.
    random.fork().fill(&mut memory);
    for (array, layout) in miniature.kernel.arrays.iter().zip(&miniature.layouts) {
        for (index, at) in layout.elements() {
            let signed = index
                .first()
                .is_some_and(|first| 2 * first > layout.shape[0]);
            let value = match array.element {
                Type::Bool => random.bool().into(),
                ty if ty.is_integer() => {
                    Constant::from_integer(ty, random.i128(if signed { -100 } else { 0 }..100))
                }
                ty => Constant::from_float(
                    ty,
                    if signed {
                        2.0 * random.f64() - 1.0
                    } else {
                        random.f64()
                    },
                ),
            };
            value.write(&mut memory[at..]);
        }
    }
    memory
}
