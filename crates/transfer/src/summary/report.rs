//! The summary as a person reads it.

use std::fmt;

use super::{Pinning, Rates, Summary};
use crate::error::size;
use crate::{Engine, MemoryType};

const HEADING: &str =
    "  memory             to device     to host   both ways  of link   latency  half rate at";

pub(super) fn name(kind: MemoryType, engine: Engine) -> String {
    match engine {
        Engine::CopyEngine => kind.to_string(),
        Engine::Kernel => format!("{kind} by kernel"),
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} · ", self.device)?;
        if let (Some(link), Some(nominal)) = (&self.link, self.nominal) {
            write!(f, "{link}, nominal {nominal} each way · ")?;
        }
        let (size, node) = (size(self.bytes), self.memory_node);
        write!(f, "node {node} · {size} · data verified\n\n{HEADING}")?;
        for line in &self.rates {
            self.write_line(f, line)?;
        }
        if self.rates.iter().any(|it| !it.transfers_overlap) {
            write!(f, "\n  * The two directions did not overlap.")?;
        }
        writeln!(f)?;
        if let Some(pinning) = self.pinning {
            write_advice(f, pinning, &size)?;
        }
        match self.load_latency {
            Some(time) => write!(
                f,
                "\n  A kernel waits {time} for a load from pinned memory."
            ),
            None => Ok(()),
        }
    }
}

impl Summary {
    fn write_line(&self, f: &mut fmt::Formatter<'_>, line: &Rates) -> fmt::Result {
        let share = line.best_over_link().zip(self.nominal);
        write!(
            f,
            "\n  {:16}{:>12}{:>12}{:>12}{}{:>8}{:>10}{:>14}",
            name(line.mem_type, line.engine),
            line.to_device,
            line.to_host,
            line.both_ways,
            if line.transfers_overlap { ' ' } else { '*' },
            share.map_or("-".into(), |(best, nominal)| {
                format!("{:.0}%", 100.0 * (best / nominal))
            }),
            line.latency,
            size(line.half_rate_bytes),
        )
    }
}

fn write_advice(f: &mut fmt::Formatter<'_>, pinning: Pinning, size: &str) -> fmt::Result {
    let Pinning { pin, speedup, .. } = pinning;
    write!(
        f,
        "\n  Pinned, a copy to the device is {speedup:.1}× as fast as from System memory.\
         \n  Pinning {size} takes {pin}, and "
    )?;
    match pinning.pays_after_copies {
        Some(0 | 1) => write!(f, "has paid for itself with the first copy."),
        Some(copies) => write!(f, "has paid for itself after {copies} copies."),
        None => write!(f, "does not pay here."),
    }
}
