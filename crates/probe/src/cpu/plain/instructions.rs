//! The latency and the interval of each kind of instruction, at each width.
//!
//! Loads and stores are timed aligned, across two lines and mixed. Besides, there are the delay from
//! a store to a load, the no-ops that are issued in a cycle, and the window: how far one chain of
//! multiplications runs beside the next.

use kernroof_machine::{CallCost, Cost, InstructionCosts, WidthCosts};
use kernroof_toolchain::{CCompiler, SharedLibrary};
use kernroof_units::{Cycles, Seconds};

use super::compile::{SOURCES, compile};
use super::samples::Samples;
use crate::error::Result;

type Function = unsafe extern "C" fn(i64, *mut u8);

/// `EACH` in the source.
const PER_STEP: f64 = 12.0;
/// Those of `restarts`.
const STEPS_PER_CHAIN: f64 = 32.0;
const OPERATIONS: [&str; 8] = [
    "add", "multiply", "fused", "shuffle", "divide32", "divide64", "root32", "root64",
];
const INTERVALS: [&str; 6] = [
    "arithmetic",
    "load",
    "split_load",
    "store",
    "unaligned_store",
    "access",
];
/// Each in both precisions, on arguments from 1 to 2.
const CALLS: [&str; 14] = [
    "exp", "log", "sin", "cos", "tan", "tanh", "atan", "erf", "cbrt", "pow", "atan2", "hypot",
    "fmin", "fmax",
];

/// More than the eight steps of twelve lines that the loops go through.
#[repr(align(4096))]
struct Data([u8; 8192]);

pub(super) struct Instructions {
    widths: Vec<usize>,
    functions: Vec<(String, Function)>,
    _libraries: Vec<SharedLibrary>,
}

fn calls() -> impl Iterator<Item = String> {
    CALLS
        .iter()
        .flat_map(|name| [name.to_string(), format!("{name}f")])
}

impl Instructions {
    pub fn compile(compiler: &CCompiler, widths: impl Iterator<Item = usize>) -> Result<Self> {
        let (mut found, mut functions, mut libraries) = (Vec::new(), Vec::new(), Vec::new());
        for width in widths {
            let library = compile(compiler, SOURCES[0], width)?;
            let timed = OPERATIONS
                .iter()
                .flat_map(|name| [format!("{name}_latency"), format!("{name}_interval")]);
            let names = (timed
                .chain(INTERVALS.map(String::from))
                .map(|name| format!("{name}_{width}")))
            .chain(["clock_cycle", "issue", "forwarding", "restarts"].map(String::from))
            .chain(calls().map(|name| format!("call_{name}")));
            let before = functions.len();
            for name in names {
                // SAFETY: all have this signature, and the library is kept. The CPU may lack a width.
                if let Ok(function) = unsafe { library.symbol(&name) } {
                    functions.push((name, function));
                }
            }
            found.extend((functions.len() > before).then_some(width));
            libraries.push(library);
        }
        Ok(Self {
            widths: found,
            functions,
            _libraries: libraries,
        })
    }

    pub fn sample(&self, samples: &mut Samples) {
        let mut data = Data([0x3f; 8192]);
        for (name, function) in &self.functions {
            // SAFETY: the data is as large as any of the loops needs.
            samples.take(name, PER_STEP, |steps| unsafe {
                function(steps, data.0.as_mut_ptr())
            });
        }
    }

    pub fn cycle(samples: &Samples) -> Seconds {
        samples.typical("clock_cycle").unwrap_or_default()
    }

    pub fn costs(&self, cycles: &dyn Fn(&str) -> Option<Cycles>) -> InstructionCosts {
        let width = |&bytes: &usize| {
            let one = |name: &str| cycles(&format!("{name}_{bytes}"));
            let cost = |name: &str| {
                Some(Cost {
                    latency: one(&format!("{name}_latency"))?,
                    interval: one(&format!("{name}_interval"))?,
                })
            };
            let (add, multiply) = (cost("add")?, cost("multiply")?);
            let root = |name| {
                let Cost { latency, interval } = cost(name)?;
                let latency = (latency - multiply.latency).max(interval);
                Some(Cost { latency, interval })
            };
            Some(WidthCosts {
                bytes,
                load: one("load")?,
                split_load: one("split_load")?,
                store: one("store")?,
                unaligned_store: one("unaligned_store")?,
                access: one("access")?,
                arithmetic: one("arithmetic")?,
                add,
                multiply,
                multiply_add: cost("fused")?,
                // Scalars have none.
                shuffle: cost("shuffle").unwrap_or(add),
                divide: [cost("divide32")?, cost("divide64")?],
                root: [root("root32")?, root("root64")?],
            })
        };
        let call = |name: String| {
            let interval = cycles(&format!("call_{name}"))?;
            Some(CallCost { name, interval })
        };
        // The share of a chain's time that is hidden is the share of it that fits the window.
        let restarted = cycles("restarts").zip(cycles("multiply_latency_8"));
        let hidden = restarted.map_or(0.0, |(chain, link)| 1.0 - chain / (link * STEPS_PER_CHAIN));
        InstructionCosts {
            window: hidden.max(0.0) * STEPS_PER_CHAIN * PER_STEP,
            issue: cycles("issue").unwrap_or_default() / 4.0,
            pass: Cycles(1.0),
            forwarding: cycles("forwarding").unwrap_or_default(),
            widths: self.widths.iter().filter_map(width).collect(),
            calls: calls().filter_map(call).collect(),
        }
    }
}
