//! What the code of a GPU kernel shows: its language, its instructions, and the lines where it loses time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Code {
    pub language: Language,
    /// `None` if its machine code was not seen.
    pub compiled: Option<Compiled>,
    /// Whether each instruction was counted in a launch. If not, the shares are of the instructions in
    /// the code, with more weight for those in loops.
    pub is_counted: bool,
    /// Whether the lines have shares of `time`.
    pub is_sampled: bool,
    /// Whether the time for inspections had run out when its turn came.
    pub is_passed_over: bool,
    /// Those with a noticeable share of anything, by file and number.
    pub lines: Vec<Line>,
    /// The text around those.
    pub listings: Vec<Listing>,
    /// How to get the lines or their text, if they are missing.
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    #[default]
    CudaC,
    Triton,
    Numba,
    /// A library or a compiler made it, so its user cannot change it.
    Library,
}

/// What the machine code holds, whether or not it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compiled {
    pub instructions: u32,
    /// Additions, multiplications and comparisons.
    pub float64_instructions: u32,
    /// Their share of all instructions, with more weight for those in loops.
    pub float64_share: f64,
    /// Those between float64 and float32. A kernel with float64 data needs none.
    pub float64_conversions: u32,
    /// Loads and stores of local memory.
    pub local_instructions: u32,
    /// Their share of all instructions, with more weight for those in loops.
    pub local_share: f64,
    /// Those of them that the compiler marks as spills. The others are for arrays and calls.
    pub spill_instructions: u32,
    /// The local memory of each thread.
    pub local_bytes: u32,
}

/// What a line can have a share of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    /// The samples of all warps. A wait for memory belongs to the access that is waited for.
    Time,
    /// The instructions of whole warps.
    Instructions,
    /// The sectors of global memory beyond those that the bytes need.
    Uncoalesced,
    /// The wavefronts of shared memory beyond those that the bytes need.
    BankConflicts,
    /// Accesses to local memory.
    Spills,
    Atomics,
    /// The lanes that an instruction leaves idle.
    Divergence,
    Float64,
    /// The waits for global memory.
    Latency,
    /// The waits at barriers.
    Barriers,
    /// All sectors that are loaded from global memory.
    Loads,
    /// Floating-point additions and multiplications outside the tensor cores.
    Arithmetic,
    /// The instructions of the special-function unit.
    SpecialFunctions,
}

/// A line of the user's. It holds what was inlined there from a toolkit's own functions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    pub file: String,
    pub line: u32,
    /// Its text, without the indentation.
    pub code: Option<String>,
    /// Its part of all that the kernel has of each.
    pub shares: BTreeMap<Symptom, f64>,
}

/// Consecutive lines of a source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub file: String,
    pub first_line: u32,
    pub text: Vec<String>,
}

prints_as_in_json!(Language, Symptom);

impl Line {
    pub fn share(&self, symptom: Symptom) -> f64 {
        self.shares.get(&symptom).copied().unwrap_or(0.0)
    }
}

impl Code {
    /// The line with the most of `symptom`, if any has some.
    pub fn line_of(&self, symptom: Symptom) -> Option<&Line> {
        let lines = self.lines.iter().filter(|line| line.share(symptom) > 0.0);
        lines.min_by(|a, b| b.share(symptom).total_cmp(&a.share(symptom)))
    }
}
