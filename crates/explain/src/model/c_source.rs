//! Predictions for loops in C.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use kernroof_cfront::{Loops, Options as SourceOptions, Source};
use kernroof_ir::Constant;
use kernroof_ir::outline::{Node, Outline};
use kernroof_model::cpu::{Hierarchy, Reordering};
use kernroof_model::in_core::{InCore, analytic};
use kernroof_results::prediction::{Advice, Benchmark, Model, Prediction};
use kernroof_runtime::{Arguments, Place};
use kernroof_units::Seconds;

use super::error::Error;
use super::machine::Machine;
use super::options::Options;
use super::study::Study;
use super::{gpu, limits};
use crate::as_written::{self, Build, RunOptions, Tool, Values};
use crate::c_advice::{Draft, Forecast, LEAST_GAIN, Reason, Variant, Verdict, advise};

/// A benchmark makes several runs.
const LONGEST_RUN: Seconds = Seconds(60.0);

/// Loops in C, whose sizes may still be open.
#[derive(Clone, Debug)]
pub struct CSource {
    source: Source,
}

impl CSource {
    /// Reads a file.
    pub fn read(path: &Path, options: &SourceOptions) -> Result<Self, Error> {
        let bytes = crate::machine::read_bounded(path);
        let bytes = bytes.map_err(|reason| Error::Unreadable(path.into(), reason))?;
        Self::parse(&path.to_string_lossy(), &bytes, options)
    }

    /// Reads a file's contents. `name` is for reports.
    pub fn parse(name: &str, bytes: &[u8], options: &SourceOptions) -> Result<Self, Error> {
        Ok(Self {
            source: Source::parse_with(name, bytes, options)?,
        })
    }

    /// The names that need a value.
    pub fn sizes(&self) -> &[String] {
        self.source.sizes()
    }

    /// Finds the mistakes in the sizes, which takes no machine.
    #[doc(hidden)]
    pub fn check(&self, sizes: &BTreeMap<String, i64>) -> Result<(), Error> {
        Ok(self.source.with(sizes).map(drop)?)
    }

    /// Predicts the loops at these sizes. `interrupted` is asked now and then.
    pub fn model(
        &self,
        sizes: &BTreeMap<String, i64>,
        machine: &Machine,
        options: &Options,
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Prediction, Error> {
        let loops = &self.source.with(sizes)?;
        let mut prediction = if machine.has_cpu() {
            let on_cpu = OnCpu {
                loops,
                machine: machine.cpu()?,
                options,
            };
            on_cpu.predict(&self.source, sizes, machine, interrupted)?
        } else {
            on_gpu(loops, machine, options)?
        };
        prediction.constants = sizes.clone();
        prediction.warnings.splice(..0, loops.notes().to_vec());
        Ok(prediction)
    }
}

struct OnCpu<'a> {
    loops: &'a Loops,
    machine: &'a Hierarchy,
    options: &'a Options,
}

impl OnCpu<'_> {
    fn predict(
        &self,
        source: &Source,
        sizes: &BTreeMap<String, i64>,
        described: &Machine,
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Prediction, Error> {
        let Self {
            loops,
            machine,
            options,
        } = *self;
        let reorderings = self.reorderings().unwrap_or_default();
        let mut notes = Vec::from_iter(reorderings.iter().map(ToString::to_string));
        let outline = Reordering::applied(&reorderings, loops.outline());
        let study = Study::new(&outline, machine, options, interrupted)?;
        let in_core = (options.needs_compiler()).then(|| self.in_core(&outline, &mut notes));
        let (in_core, compiler) = in_core.transpose()?.unzip();
        let mut prediction = study.predict(in_core.as_deref(), interrupted)?;
        prediction.constants = sizes.clone();
        prediction.warnings.splice(..0, notes);
        for core in prediction.in_core.iter_mut().flatten() {
            core.compiler = compiler.clone().flatten();
            (core.llvm_mca.iter_mut()).for_each(|other| other.compiler = core.compiler.clone());
        }
        // Without a compiler, the model's own advice stays.
        if let Some(Ok(advice)) = prediction.ecm.as_ref().map(|_| self.advice(interrupted)) {
            prediction.advice = advice;
        }
        if interrupted() {
            return Err(Error::Interrupted);
        }
        if !options.skips_limits && options.wants(&[Model::LayerConditions]) {
            limits::find_sizes(&mut prediction, &study, source, &reorderings, interrupted)?;
        }
        let mut values = Values::default();
        if options.wants(&[Model::Benchmark]) {
            values = self.add_benchmark(&mut prediction, interrupted)?;
            prediction.warnings.extend(described.warning_if_elsewhere());
        }
        if let Some((program, likwid)) = &options.standalone {
            let (build, cores) = (self.build()?, options.cores());
            let source = as_written::standalone(loops, &build, values, cores, *likwid, program)?;
            prediction.standalone = Some([program, &source].map(|path| path.display().to_string()));
        }
        Ok(prediction)
    }

    fn build(&self) -> Result<Build, as_written::Error> {
        let (compiler, flags) = (&self.options.compiler, &self.options.compiler_flags);
        // A machine file that lists flags is for another computer than the project's build.
        let listed = &self.machine.compilers;
        let recorded = self.loops.recorded_flags().filter(|_| listed.is_empty());
        Build::choose(compiler.as_deref(), flags.as_deref().or(recorded), listed)
    }

    fn advice(&self, interrupted: &mut dyn FnMut() -> bool) -> Result<Vec<Advice>, Reason> {
        let interrupted = RefCell::new(interrupted);
        let forecast = Forecast {
            machine: self.machine,
            options: self.options.for_cpu(),
            interrupted: &|| interrupted.borrow_mut()(),
        };
        let written = forecast.variant(self.loops.clone(), self.build()?, None)?;
        let mut by_model = |before: &Variant, after: &Draft| {
            if before.prediction.time / after.variant.prediction.time >= LEAST_GAIN {
                Ok(Verdict::Accepted(None))
            } else {
                Ok(Verdict::NoGain)
            }
        };
        Ok(advise(&forecast, &written, &mut by_model)?.advice)
    }

    /// A compiler that fails is reported by the in-core analysis.
    fn reorderings(&self) -> Option<Vec<Reordering>> {
        let build = self.options.needs_compiler().then(|| self.build().ok())??;
        let text = self.loops.as_written().text;
        as_written::reorderings(&text, self.loops.outline(), &build, self.machine).ok()
    }

    /// Each loop's time in the core, and the compiler's command. Where nobody asked for a compiler and
    /// none works, the operation counts still give a bound.
    fn in_core(
        &self,
        outline: &Outline,
        notes: &mut Vec<String>,
    ) -> Result<(Vec<InCore>, Option<String>), Error> {
        let Self {
            loops,
            machine,
            options,
        } = *self;
        let (text, mut command) = (loops.as_written().text, None);
        let compiled = self.build().and_then(|build| {
            notes.extend(build.notes.iter().cloned());
            command = Some(build.command());
            as_written::in_core(&text, outline, &build, machine, &options.in_core)
        });
        let is_chosen = options.compiler.is_some() || options.compiler_flags.is_some();
        match compiled {
            Err(as_written::Error::Toolchain(error))
                if !is_chosen && options.in_core.tool != Tool::Mca =>
            {
                notes.push(format!(
                    "the time in the core is a bound from operation counts, since {error}"
                ));
                Ok((analytic(loops.outline(), &machine.instructions), command))
            }
            compiled => Ok((compiled?, command)),
        }
    }

    /// Times the loops, and gives the values that they began with.
    fn add_benchmark(
        &self,
        prediction: &mut Prediction,
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Values, Error> {
        if let Some(time) = prediction.time_s.filter(|&time| time > LONGEST_RUN) {
            return Err(Error::TooLong(time));
        }
        let mut options = RunOptions {
            cores: self.options.cores(),
            ..RunOptions::default()
        };
        options.timing.samples = self.options.samples;
        if self.options.cold {
            options.timing.cache = Some(kernroof_timing::Cache::Cold);
        }
        let run = as_written::run(self.loops, &self.build()?, &options, interrupted)?;
        let time = run.measurement.median / run.copies as f64;
        prediction.benchmark = Some(Benchmark {
            time_s: Some(time),
            cycles: prediction.cycles_per_line(time),
            samples: run.measurement.samples.len(),
            counters: run.counters.iter().flatten().cloned().collect(),
            no_counters: run.counters.err(),
            method: run.method,
        });
        prediction.warnings.extend(run.warnings);
        Ok(run.data.values())
    }
}

/// The loops as kernroof would compile them.
fn on_gpu(loops: &Loops, machine: &Machine, options: &Options) -> Result<Prediction, Error> {
    let (compiled, outline) = (loops.kernel()?, loops.outline());
    // No model looks at a scalar that the source leaves open.
    let scalars = compiled.kernel.scalars.iter().zip(&compiled.scalars);
    let scalars =
        scalars.map(|(scalar, value)| value.unwrap_or(Constant::from_integer(scalar.ty, 1)));
    let arguments = Arguments {
        layouts: compiled.layouts.clone(),
        scalars: scalars.collect(),
        place: Place::Host,
    };
    let prediction = gpu::predict(
        &compiled.kernel,
        &arguments,
        outline,
        compiled.calls,
        machine,
        options,
    );
    prediction.map_err(|error| match (error, chain(&outline.body)) {
        (Error::Arguments(_), Some(through)) => Error::InOrder(through.into()),
        (error, _) => error,
    })
}

/// What carries a value from one iteration to the next, if anything does.
fn chain(body: &[Node]) -> Option<&str> {
    body.iter().find_map(|node| match node {
        Node::Loop(repeat) => chain(&repeat.body),
        Node::Block(block) => Some(&block.chain.as_ref()?.through),
    })
}
