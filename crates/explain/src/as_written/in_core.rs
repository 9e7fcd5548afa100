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
    let loops = listing.hot_loops(
        &sites,
        Choice {
            block,
            increment: options.increment,
        },
    )?;
    let mca = match options.tool {
        Tool::Auto => Mca::find(&cache).ok(),
        Tool::Mca => Some(Mca::find(&cache)?),
        Tool::Analytic => None,
    };
    let is_measured = machine.overlap.is_some();
    let source = if is_measured { "measured" } else { "assumed" };
    let filed_ports = machine
        .mca
        .as_ref()
        .map_or(&[][..], |it| &it.non_overlapping_ports);
    let figures = |(site, compiled): (&Site, Option<Compiled>)| {
        let Some(compiled) = compiled else {
            let reason = match listing.replacement() {
                Some(function) => format!("the compiler calls {function} in place of a loop"),
                None => "the compiler left no loop".into(),
            };
            let it = site.analytic(costs);
            return Ok(InCore {
                method: format!("{}, since {reason}", it.method),
                ..it
            });
        };
        let mut bound = compiled.bound(costs);
        bound.method += &format!(", with {source} costs");
        let Some(mca) = &mca else { return Ok(bound) };
        let models = models(mca, machine, build, listing.is_arm());
        match (
            simulate(mca, &models, &compiled, listing.is_arm(), &cache),
            options.tool,
        ) {
            (Ok(found), tool) => {
                // A file's list may be for another model, or for another version's names.
                let fits = found
                    .load_ports
                    .iter()
                    .all(|port| filed_ports.contains(port));
                let ports = if fits { filed_ports } else { &found.load_ports };
                let simulated = compiled.simulated(&found.report, &found.method, ports, costs);
                Ok(match is_measured && tool == Tool::Auto {
                    true => InCore {
                        simulation: Some(Box::new(simulated)),
                        ..bound
                    },
                    false => simulated,
                })
            }
            (Err(error), Tool::Mca) => Err(error.into()),
            (Err(error), _) => Ok(InCore {
                method: format!("{}, since {error}", bound.method),
                ..bound
            }),
        }
    };
    sites.iter().zip(loops).map(figures).collect()
}

/// LLVM's names for the processor: its own if that is known, and then ever less similar ones.
fn models(
    mca: &Mca,
    machine: &Hierarchy,
    build: &Build,
    is_arm: bool,
) -> (Option<String>, Vec<&'static str>) {
    let mut flags = machine
        .mca
        .iter()
        .flat_map(|it| it.flags.split_whitespace());
    let filed = flags.find_map(|it| it.trim_start_matches('-').strip_prefix("mcpu="));
    let is_host = machine.name == kernroof_machine::Topology::detect().name;
    // A cross compiler may be for another architecture than the file's.
    let names_arm = |it: &str| {
        ["neoverse", "cortex", "a64fx", "thunder", "tsv", "apple"]
            .iter()
            .any(|name| it.starts_with(name))
    };
    let own = filed
        .filter(|it| names_arm(it) == is_arm)
        .or(build.named_processor())
        .or(mca.host_model().filter(|_| is_host));
    let is_amd = own.map_or(machine.name.contains("AMD"), |it| it.starts_with("znver"));
    let amd = ["znver5", "znver4", "znver3", "znver2"];
    let intel = ["sapphirerapids", "icelake-server", "skylake-avx512"];
    let similar = match (is_arm, is_amd) {
        (true, _) => vec![
            "neoverse-v2",
            "neoverse-n2",
            "neoverse-n1",
            "a64fx",
            "cortex-a57",
        ],
        (false, true) => [&amd[..], &intel].concat(),
        (false, false) => intel.into(),
    };
    (own.map(String::from), similar)
}

struct Simulation {
    report: McaReport,
    /// The model in words.
    method: String,
    load_ports: Vec<String>,
}

/// The report of the first model that knows every instruction.
fn simulate(
    mca: &Mca,
    (own, similar): &(Option<String>, Vec<&str>),
    compiled: &Compiled,
    is_arm: bool,
    cache: &Cache,
) -> kernroof_toolchain::Result<Simulation> {
    let (text, triple) = (
        compiled.text_without_calls(),
        if is_arm { "aarch64" } else { "x86_64" },
    );
    let mut first_error = None;
    for model in own.as_deref().into_iter().chain(similar.iter().copied()) {
        let run = |text: &str| {
            mca.simulate(text, triple, model, cache)
                .map(|printed| McaReport::parse(&printed))
        };
        match run(&text) {
            Ok(Some(report)) => {
                let [integer, vector] = sample_loads(is_arm).map(run);
                let load_ports = integer?.zip(vector?).map(|(a, b)| a.ports_shared_with(&b));
                let aside = if own.as_deref() == Some(model) {
                    ""
                } else {
                    ", the nearest model that it has"
                };
                return Ok(Simulation {
                    report,
                    method: format!("llvm-mca {} for {model}{aside}", mca.version()),
                    load_ports: load_ports.unwrap_or_default(),
                });
            }
            other => first_error = first_error.or(other.err()),
        }
    }
    Err(
        first_error.unwrap_or_else(|| kernroof_toolchain::Error::Mca {
            command: mca.program().display().to_string(),
            reason: "it printed no report".into(),
        }),
    )
}
