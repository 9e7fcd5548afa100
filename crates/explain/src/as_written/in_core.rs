//! The in-core figures of C text: compile it, find its hot loops, and price them.
//!
//! Costs that were measured on the core come before llvm-mca's tables, which know nothing of loads
//! across two lines and lag behind new processors. llvm-mca's figures then stand beside them.

use std::str::FromStr;

use kernroof_ir::outline::Outline;
use kernroof_model::cpu::{Hierarchy, Reordering};
use kernroof_model::in_core::{Choice, Compiled, InCore, Listing, McaReport, Site, sample_loads};
use kernroof_toolchain::{Cache, Mca};

use super::{Build, Error};

/// Which compiled loop to analyse. It is read from `auto`, `manual` or a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AsmBlock {
    /// The hot one.
    #[default]
    Auto,
    /// None: the loops are listed.
    Manual,
    /// That with this number in the list.
    Number(usize),
}

/// Where the times come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tool {
    /// Measured costs if the machine has them, else llvm-mca if it is installed, else assumed costs.
    #[default]
    Auto,
    /// llvm-mca, which has to be installed.
    Mca,
    /// The analytic bound. llvm-mca is not started.
    Analytic,
}

/// What a user can say about the analysis.
#[derive(Clone, Copy, Debug, Default)]
pub struct InCoreOptions {
    /// `--asm-block`.
    pub block: AsmBlock,
    /// `--pointer-increment`, in bytes.
    pub increment: Option<u64>,
    /// `--incore-model`.
    pub tool: Tool,
}

impl FromStr for AsmBlock {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "manual" => Ok(Self::Manual),
            number => (number.parse().map(Self::Number))
                .map_err(|_| "give auto, manual or a loop's number".into()),
        }
    }
}

fn listing(
    text: &str,
    build: &Build,
    machine: &Hierarchy,
    cache: &Cache,
) -> Result<Listing, Error> {
    let assembly = build
        .compiler
        .assembly(text, &build.flags_for(text, 1), cache)?;
    let widest = machine.instructions.width(usize::MAX);
    Ok(Listing::parse(
        &assembly,
        widest.map_or(16, |width| width.bytes),
    ))
}

/// How the compiler changes the order of the loops of `outline`, whose C is `text`.
pub fn reorderings(
    text: &str,
    outline: &Outline,
    build: &Build,
    machine: &Hierarchy,
) -> Result<Vec<Reordering>, Error> {
    let listing = listing(text, build, machine, &Cache::open())?;
    Ok(Reordering::all_in(&listing, outline, machine.line))
}

/// The figures for each innermost loop of `outline`, whose C is `text`, in the order of the source.
pub fn in_core(
    text: &str,
    outline: &Outline,
    build: &Build,
    machine: &Hierarchy,
    options: &InCoreOptions,
) -> Result<Vec<InCore>, Error> {
    let (cache, costs, sites) = (Cache::open(), &machine.instructions, Site::all(outline));
    let listing = listing(text, build, machine, &cache)?;
    let block = match options.block {
        AsmBlock::Auto => None,
        AsmBlock::Manual => return Err(Error::ChooseBlock(listing.overview())),
        AsmBlock::Number(number) => Some(number),
    };
    let increment = options.increment;
    let loops = listing.chosen_loops(&sites, Choice { block, increment })?;
    let mca = match options.tool {
        Tool::Auto => Mca::find(&cache).ok(),
        Tool::Mca => Some(Mca::find(&cache)?),
        Tool::Analytic => None,
    };
    let simulator = mca.map(|mca| Simulator::new(mca, machine, build, listing.is_arm()));
    let is_measured = machine.overlap.is_some();
    let source = if is_measured { "measured" } else { "assumed" };
    let figures = |(site, compiled): (&Site, Option<Compiled>)| {
        let Some(compiled) = compiled else {
            let mut bound = site.analytic(costs);
            bound.method += &match listing.replacement() {
                Some(function) => {
                    format!(", since the compiler calls {function} in place of a loop")
                }
                None => ", since the compiler left no loop".into(),
            };
            return Ok(bound);
        };
        let mut bound = compiled.bound(costs);
        bound.method += &format!(", with {source} costs");
        match simulator
            .as_ref()
            .map(|simulator| simulator.run(&compiled, &cache))
        {
            Some(Ok(simulated)) if is_measured && options.tool == Tool::Auto => {
                bound.simulation = Some(Box::new(simulated));
            }
            Some(Ok(simulated)) => return Ok(simulated),
            Some(Err(error)) if options.tool == Tool::Mca => return Err(error.into()),
            Some(Err(error)) => bound.method += &format!(", since {error}"),
            None => {}
        }
        Ok(bound)
    };
    sites.iter().zip(loops).map(figures).collect()
}

/// llvm-mca, set up for one processor.
struct Simulator<'a> {
    mca: Mca,
    machine: &'a Hierarchy,
    is_arm: bool,
    /// LLVM's name for the processor, if that is known.
    own_model: Option<String>,
}

impl<'a> Simulator<'a> {
    fn new(mca: Mca, machine: &'a Hierarchy, build: &Build, is_arm: bool) -> Self {
        const OF_ARM: [&str; 6] = ["neoverse", "cortex", "a64fx", "thunder", "tsv", "apple"];
        let mut flags = machine
            .mca
            .iter()
            .flat_map(|filed| filed.flags.split_whitespace());
        let filed = flags.find_map(|flag| flag.trim_start_matches('-').strip_prefix("mcpu="));
        // A cross compiler may be for another architecture than the file's.
        let fits = |model: &&str| OF_ARM.iter().any(|start| model.starts_with(start)) == is_arm;
        let is_host = machine.name == kernroof_host::Topology::detect().name;
        let of_host = mca.host_model().filter(|_| is_host);
        let own = filed.filter(fits).or(build.named_processor()).or(of_host);
        Self {
            own_model: own.map(String::from),
            mca,
            machine,
            is_arm,
        }
    }

    /// The processor's own model, and then ever less similar ones.
    fn models(&self) -> impl Iterator<Item = &str> {
        let own = self.own_model.as_deref();
        let is_amd = own.map_or(self.machine.name.contains("AMD"), |model| {
            model.starts_with("znver")
        });
        let similar = if self.is_arm {
            "neoverse-v2 neoverse-n2 neoverse-n1 a64fx cortex-a57"
        } else if is_amd {
            "znver5 znver4 znver3 znver2 sapphirerapids icelake-server skylake-avx512"
        } else {
            "sapphirerapids icelake-server skylake-avx512"
        };
        own.into_iter().chain(similar.split(' '))
    }

    /// The figures of the first model that knows every instruction.
    fn run(&self, compiled: &Compiled, cache: &Cache) -> kernroof_toolchain::Result<InCore> {
        let triple = if self.is_arm { "aarch64" } else { "x86_64" };
        let mut first_error = None;
        for model in self.models() {
            let simulate = |text: &str| {
                let printed = self.mca.simulate(text, triple, model, cache);
                printed.map(|printed| McaReport::parse(&printed))
            };
            match simulate(&compiled.text_without_calls()) {
                Ok(Some(report)) => {
                    let [integer, vector] = sample_loads(self.is_arm).map(simulate);
                    let shared = integer?.zip(vector?).map(|(a, b)| a.ports_shared_with(&b));
                    let ports = self.load_ports(shared.unwrap_or_default());
                    let mut method = format!("llvm-mca {} for {model}", self.mca.version());
                    if self.own_model.as_deref() != Some(model) {
                        method += ", the nearest model that it has";
                    }
                    let costs = &self.machine.instructions;
                    return Ok(compiled.simulated(&report, &method, &ports, costs));
                }
                other => first_error = first_error.or(other.err()),
            }
        }
        let command = self.mca.program().display().to_string();
        let reason = "it printed no report".into();
        Err(first_error.unwrap_or(kernroof_toolchain::Error::Mca { command, reason }))
    }

    /// The machine file's list, unless that is for another model or another version's names.
    fn load_ports(&self, found: Vec<String>) -> Vec<String> {
        match self
            .machine
            .mca
            .as_ref()
            .map(|filed| &filed.non_overlapping_ports)
        {
            Some(filed) if found.iter().all(|port| filed.contains(port)) => filed.clone(),
            _ => found,
        }
    }
}
