//! From a kernel's instructions, and what inspections found of them, to each line's share of each symptom.
//!
//! A warp is sampled where it waits, which is after the access that it waits for. Its scoreboards lead
//! back to that. Without counts, an instruction weighs by the loops around it.

use std::collections::BTreeMap;

use kernroof_cubin::{Function, INSTRUCTION_BYTES, Instruction, Opcode, Place, awaited};
use kernroof_cuda::{Tallies, Tally};
use kernroof_results::code::{Code, Compiled, Line, Symptom};
use serde::{Deserialize, Serialize};

use super::language::{how_to_get_lines, is_a_toolkits, language};

const LANES: u64 = 32;
/// A loop is taken to go round so often.
const TURNS: f64 = 16.0;
const DEEPEST: u8 = 4;
/// Smaller shares are left out.
const NOTICEABLE: f64 = 0.005;
/// Fewer samples say nothing.
const FEWEST_SAMPLES: u64 = 100;

/// The code of a kernel, as the process that launched it knows it. It lacks all text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Found {
    pub code: Code,
    /// The sizes of the sources when they were compiled, where those were noted.
    pub sizes: BTreeMap<String, u64>,
    /// The line at which the kernel is declared.
    pub declaration: Option<Line>,
    /// Whether other code has been launched with the same name and shape.
    pub has_namesake: bool,
}

/// What the inspections of a kernel gave.
#[derive(Default)]
pub struct Inspected {
    pub samples: Tallies,
    pub counts: Tallies,
}

impl Inspected {
    pub fn is_sampled(&self) -> bool {
        self.samples.values().map(samples).sum::<u64>() >= FEWEST_SAMPLES
    }

    pub fn is_counted(&self) -> bool {
        self.counts.values().any(|tally| tally.executed > 0)
    }
}

/// So much of a symptom belongs to the instruction at a place.
struct Amount {
    symptom: Symptom,
    at: usize,
    amount: f64,
}

fn samples(tally: &Tally) -> u64 {
    let waits = tally.memory_waits + tally.short_waits + tally.barrier_waits + tally.store_waits;
    waits + tally.other_samples
}

impl Found {
    pub fn of(symbol: &str, function: &Function, inspected: &Inspected) -> Self {
        let (language, table) = (language(symbol, Some(function)), &function.lines);
        let (is_counted, is_sampled) = (inspected.is_counted(), inspected.is_sampled());
        let instructions = &function.instructions[..];
        let mut amounts = if is_counted {
            counted(instructions, &inspected.counts)
        } else {
            weighed(instructions)
        };
        if is_sampled {
            amounts.retain(|amount| amount.symptom != Symptom::Latency);
            amounts.extend(sampled(instructions, &inspected.samples));
        }
        let lines = lines(function, &amounts);
        let hint = how_to_get_lines(language).filter(|_| table.files.is_empty());
        let sized = table.files.iter().filter(|file| file.bytes > 0);
        Self {
            code: Code {
                language,
                compiled: Some(compiled(function)),
                is_counted,
                is_sampled,
                is_passed_over: false,
                lines,
                listings: Vec::new(),
                hint: hint.map(String::from),
            },
            sizes: sized.map(|file| (file.path.clone(), file.bytes)).collect(),
            declaration: table.declaration().map(|place| line_at(function, place)),
            has_namesake: false,
        }
    }
}

fn weight(instruction: &Instruction) -> f64 {
    let is_padding = instruction.opcode == Opcode::Padding;
    f64::from(!is_padding) * TURNS.powi(instruction.depth.min(DEEPEST).into())
}

fn compiled(function: &Function) -> Compiled {
    let all = || function.instructions.iter();
    let having = |opcode| all().filter(move |one| one.opcode == opcode);
    let whole = all().map(weight).sum::<f64>().max(1.0);
    let share = |opcode| {
        having(opcode)
            .map(weight)
            .fold(0.0, |sum, one| sum + one / whole)
    };
    Compiled {
        instructions: (all().count() - having(Opcode::Padding).count()) as u32,
        float64_instructions: having(Opcode::Float64).count() as u32,
        float64_share: share(Opcode::Float64),
        float64_conversions: having(Opcode::Float64Conversion).count() as u32,
        local_instructions: having(Opcode::Local).count() as u32,
        local_share: share(Opcode::Local),
        spill_instructions: all().filter(|one| one.is_spill).count() as u32,
        local_bytes: function.local_bytes,
    }
}

/// What it adds to each time that it runs.
fn symptoms(opcode: Opcode) -> &'static [Symptom] {
    use Symptom::*;
    match opcode {
        Opcode::Float => &[Instructions, Arithmetic],
        Opcode::Float64 => &[Instructions, Arithmetic, Float64],
        Opcode::Float64Conversion => &[Instructions, Float64],
        Opcode::SpecialFunction => &[Instructions, SpecialFunctions],
        Opcode::GlobalLoad => &[Instructions, Loads, Latency],
        Opcode::Local => &[Instructions, Spills],
        Opcode::Atomic => &[Instructions, Atomics],
        _ => &[Instructions],
    }
}

fn weighed(instructions: &[Instruction]) -> Vec<Amount> {
    let each = instructions
        .iter()
        .enumerate()
        .flat_map(|(at, instruction)| {
            let amount = weight(instruction);
            (symptoms(instruction.opcode).iter()).map(move |&symptom| Amount {
                symptom,
                at,
                amount,
            })
        });
    each.collect()
}

/// Those that are of an instruction, with its place.
fn placed<'a>(
    instructions: &[Instruction],
    tallies: &'a Tallies,
) -> impl Iterator<Item = (usize, &'a Tally)> + use<'a> {
    let all = tallies.range(..(instructions.len() * INSTRUCTION_BYTES) as u64);
    all.map(|(&offset, tally)| (offset as usize / INSTRUCTION_BYTES, tally))
}

fn counted(instructions: &[Instruction], tallies: &Tallies) -> Vec<Amount> {
    let mut amounts = Vec::new();
    for (at, tally) in placed(instructions, tallies) {
        let mut add = |symptom, amount: u64| {
            amounts.push(Amount {
                symptom,
                at,
                amount: amount as f64,
            });
        };
        for &symptom in symptoms(instructions[at].opcode) {
            match symptom {
                Symptom::Loads => add(symptom, tally.sectors),
                Symptom::Atomics => add(symptom, tally.lanes),
                _ => add(symptom, tally.executed),
            }
        }
        add(
            Symptom::Uncoalesced,
            tally.sectors.saturating_sub(tally.needed_sectors),
        );
        add(
            Symptom::BankConflicts,
            tally.wavefronts.saturating_sub(tally.needed_wavefronts),
        );
        // An instruction that no lane carries out is a branch not taken.
        if tally.lanes >= tally.executed {
            add(
                Symptom::Divergence,
                (LANES * tally.executed).saturating_sub(tally.lanes),
            );
        }
    }
    amounts
}

fn sampled(instructions: &[Instruction], tallies: &Tallies) -> Vec<Amount> {
    use Opcode::{Atomic, Barrier, GlobalLoad, GlobalStore, Local};
    let mut amounts = Vec::new();
    for (at, tally) in placed(instructions, tallies) {
        let mut add = |symptom, source: Option<usize>, amount: u64| {
            let at = source.unwrap_or(at);
            amounts.push(Amount {
                symptom,
                at,
                amount: amount as f64,
            });
        };
        let latest = |opcodes: &[Opcode]| {
            (instructions[..at].iter()).rposition(|earlier| opcodes.contains(&earlier.opcode))
        };
        let is_memory = |opcode| matches!(opcode, GlobalLoad | GlobalStore | Local | Atomic);
        add(Symptom::Time, None, tally.other_samples);
        if tally.memory_waits > 0 {
            let access = awaited(instructions, at, is_memory);
            add(Symptom::Time, access, tally.memory_waits);
            add(Symptom::Latency, access, tally.memory_waits);
        }
        if tally.short_waits > 0 {
            let source = awaited(instructions, at, |opcode| !is_memory(opcode));
            add(Symptom::Time, source, tally.short_waits);
        }
        if tally.barrier_waits > 0 {
            add(Symptom::Time, latest(&[Barrier]), tally.barrier_waits);
            add(Symptom::Barriers, latest(&[Barrier]), tally.barrier_waits);
        }
        if tally.store_waits > 0 {
            add(
                Symptom::Time,
                latest(&[GlobalStore, Atomic]),
                tally.store_waits,
            );
        }
    }
    amounts
}

/// The innermost line of the user's for each instruction. Triton does not say where it inlined a
/// function of its own, so that goes with the instruction before. A spill has no line to speak of, and
/// goes with the instruction that it makes room for.
fn own_places(function: &Function) -> Vec<Option<Place>> {
    let table = &function.lines;
    let home = table.declaration().map(|place| place.file);
    let files = table.files.iter().enumerate();
    let is_own =
        Vec::from_iter(files.map(|(at, file)| Some(at) == home || !is_a_toolkits(&file.path)));
    let mut latest = None;
    let mut places = Vec::from_iter((0..function.instructions.len()).map(|at| {
        latest = table.places(at).find(|place| is_own[place.file]).or(latest);
        latest
    }));
    for next in (1..places.len()).rev() {
        if function.instructions[next - 1].is_spill {
            places[next - 1] = places[next];
        }
    }
    places
}

fn line_at(function: &Function, place: Place) -> Line {
    Line {
        file: function.lines.files[place.file].path.clone(),
        line: place.line,
        ..Line::default()
    }
}

fn lines(function: &Function, amounts: &[Amount]) -> Vec<Line> {
    let places = own_places(function);
    let mut totals = BTreeMap::<Symptom, f64>::new();
    let mut sums = BTreeMap::<Place, BTreeMap<Symptom, f64>>::new();
    for &Amount {
        symptom,
        at,
        amount,
    } in amounts.iter().filter(|one| one.amount > 0.0)
    {
        *totals.entry(symptom).or_default() += amount;
        if let Some(place) = places[at] {
            *sums.entry(place).or_default().entry(symptom).or_default() += amount;
        }
    }
    let lines = sums.into_iter().map(|(place, mut shares)| {
        (shares.iter_mut()).for_each(|(symptom, share)| *share /= totals[symptom]);
        shares.retain(|_, share| *share >= NOTICEABLE);
        Line {
            shares,
            ..line_at(function, place)
        }
    });
    lines.filter(|line| !line.shares.is_empty()).collect()
}
