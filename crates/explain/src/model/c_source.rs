//! Predictions for loops in C.

use std::collections::BTreeMap;
use std::path::Path;

use kernroof_cfront::{Loops, Source};
use kernroof_ir::outline::Node;
use kernroof_model::cpu::{Hierarchy, Reordering};
use kernroof_model::in_core::{InCore, analytic};
use kernroof_units::Seconds;

use super::study::{Measured, Study};
use super::{Error, Machine, Model, Options, Report, limits};
use crate::as_written::{self, Build, RunOptions, Tool, Values};

/// A benchmark makes several runs.
const LONGEST_RUN: Seconds = Seconds(60.0);

/// Loops in C, whose sizes may still be open.
#[derive(Clone, Debug)]
pub struct CSource {
    source: Source,
}

impl CSource {
    /// Reads a file. `function` chooses among several that have loops.
    pub fn read(path: &Path, function: Option<&str>) -> Result<Self, Error> {
        let bytes = crate::machine::read_bounded(path);
        let bytes = bytes.map_err(|it| Error::Unreadable(path.into(), it))?;
        Self::parse(&path.to_string_lossy(), &bytes, function)
    }

    /// Reads a file's contents. `name` is for reports.
    pub fn parse(name: &str, bytes: &[u8], function: Option<&str>) -> Result<Self, Error> {
        Ok(Self {
            source: Source::parse_function(name, bytes, function)?,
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
    ) -> Result<Report, Error> {
        let loops = self.source.with(sizes)?;
        Build::check_macros(options.compiler_flags.as_deref(), &loops)?;
        if !machine.has_cpu() {
            return on_gpu(&loops, sizes, machine, options);
        }
        let (described, machine) = (machine, machine.cpu()?);
        let mut notes = loops.notes().to_vec();

        let build = || {
            let (compiler, flags) = (
                options.compiler.as_deref(),
                options.compiler_flags.as_deref(),
            );
            Build::choose(compiler, flags, &machine.compilers)
        };
        // A compiler that fails is reported by the in-core analysis.
        let (text, mut reorderings) = (loops.as_written().text, Vec::new());
        if options.needs_compiler() {
            let found = build()
                .and_then(|build| as_written::reorderings(&text, loops.outline(), &build, machine));
            reorderings = found.unwrap_or_default();
        }
        notes.extend(reorderings.iter().map(ToString::to_string));
        let outline = Reordering::applied(&reorderings, loops.outline());
        let mut command = None;
        let mut in_core = || {
            let compiled = build().and_then(|build| {
                notes.extend(build.notes.iter().cloned());
                command = Some(build.command());
                as_written::in_core(&text, &outline, &build, machine, &options.in_core)
            });
            or_analytic(compiled, &loops, machine, options, &mut notes)
        };
        let mut study = Study::new(&outline, machine, options, &mut in_core, interrupted)?;
        study.constants = sizes.clone();
        study.compiler = command;
        study.notes.splice(0..0, notes);
        if options.limits && options.wants(&[Model::LayerConditions]) {
            limits::find_sizes(&mut study, &self.source, &reorderings, interrupted)?;
        }
        let mut values = Values::default();
        if options.wants(&[Model::Benchmark]) {
            if let Some(time) = study.time().filter(|&it| it > LONGEST_RUN) {
                return Err(Error::TooLong(time));
            }
            let mut run = RunOptions {
                cores: options.cores(),
                ..RunOptions::default()
            };
            run.timing.samples = options.samples;
            if options.cold {
                run.timing.cache = Some(kernroof_timing::Cache::Cold);
            }
            let run = as_written::run(&loops, &build()?, &run, interrupted)?;
            values = run.data.values();
            study.notes.extend(run.warnings.iter().cloned());
            study.notes.extend(described.warning_if_elsewhere());
            study.measured = Some(Measured::from(run));
        }
        if let Some((program, likwid)) = &options.standalone {
            let source = as_written::standalone(
                &loops,
                &build()?,
                values,
                options.cores(),
                *likwid,
                program,
            )?;
            study.standalone = Some([program.clone(), source]);
        }
        Ok(study.report())
    }
}

/// The loops as kernroof would compile them.
fn on_gpu(
    loops: &Loops,
    sizes: &BTreeMap<String, i64>,
    machine: &Machine,
    options: &Options,
) -> Result<Report, Error> {
    let compiled = loops.kernel()?;
    // No model looks at a scalar that the source leaves open.
    let scalars = compiled.kernel.scalars.iter().zip(&compiled.scalars);
    let arguments = crate::Arguments {
        layouts: compiled.layouts.clone(),
        scalars: Vec::from_iter(
            scalars.map(|(it, value)| value.unwrap_or(crate::Constant::from_integer(it.ty, 1))),
        ),
        place: crate::Place::Host,
    };
    let origin = super::gpu::Origin {
        constants: sizes.clone(),
        calls: compiled.calls,
        notes: loops.notes().to_vec(),
    };
    super::gpu::report(
        (&compiled.kernel, &arguments),
        (loops.outline(), &origin),
        machine,
        options,
    )
    .map_err(|error| match (error, chain(&loops.outline().body)) {
        (Error::Arguments(_), Some(through)) => Error::InOrder(through.into()),
        (error, _) => error,
    })
}

/// What carries a value from one iteration to the next, if anything does.
fn chain(body: &[Node]) -> Option<&str> {
    body.iter().find_map(|node| match node {
        Node::Loop(it) => chain(&it.body),
        Node::Block(it) => Some(&it.chain.as_ref()?.through),
    })
}

/// Where nobody asked for a compiler and none works, the operation counts still give a bound.
fn or_analytic(
    compiled: Result<Vec<InCore>, as_written::Error>,
    loops: &Loops,
    machine: &Hierarchy,
    options: &Options,
    notes: &mut Vec<String>,
) -> Result<Vec<InCore>, Error> {
    let is_chosen = options.compiler.is_some() || options.compiler_flags.is_some();
    match compiled {
        Err(as_written::Error::Toolchain(error))
            if !is_chosen && options.in_core.tool != Tool::Mca =>
        {
            notes.push(format!(
                "the time in the core is a bound from operation counts, since {error}"
            ));
            Ok(analytic(loops.outline(), &machine.instructions))
        }
        other => Ok(other?),
    }
}
