//! The machine file: devices as JSON text, with the number of the format.
//!
//! A machine that was read has only positive, finite figures, so that it can be divided by.

use kernroof_units::BytesPerSecond;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Machine;

const FORMAT: u32 = 1;

/// Text that does not describe a machine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum FormatError {
    #[error(
        "this is no machine file, or a damaged one ({0}): write one with kernroof probe --json"
    )]
    Damaged(#[from] serde_json::Error),

    #[error(
        "this is kerncraft's YAML, which only kernroof model reads: write a machine file with \
         kernroof probe --json"
    )]
    Kerncraft,

    #[error(
        "the machine description has format {found}, and this kernroof reads format {FORMAT}: \
         measure the machine again"
    )]
    OtherFormat { found: u32 },

    #[error(
        "the machine description holds a size, rate or time that is not positive: measure the \
         machine again"
    )]
    NotPositive,

    #[error("the machine file describes no device: write it again with kernroof probe --json")]
    Empty,

    #[error("memory_bytes_per_s differs from the memory's copy_bytes_per_s: give both one value")]
    TwoCopyRates,
}

#[derive(Serialize, Deserialize)]
struct File<M> {
    format: u32,
    results: Vec<Entry<M>>,
}

#[derive(Serialize, Deserialize)]
struct Entry<M> {
    /// The one figure that most readers want. It repeats the memory's copy rate.
    memory_bytes_per_s: BytesPerSecond,
    #[serde(flatten)]
    machine: M,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

/// The machine file for these devices.
pub fn to_json(machines: &[Machine]) -> String {
    let entries = machines.iter().map(|machine| Entry {
        memory_bytes_per_s: machine.memory.copy,
        machine,
    });
    let file = File {
        format: FORMAT,
        results: entries.collect(),
    };
    serde_json::to_string_pretty(&file).expect("every key is a string") + "\n"
}

/// Reads what [`to_json`] wrote: one device or more.
pub fn from_json(text: &str) -> Result<Vec<Machine>, FormatError> {
    let Header { format } = serde_json::from_str(text).map_err(|error| {
        if text
            .lines()
            .any(|line| line.starts_with("memory hierarchy:"))
        {
            return FormatError::Kerncraft;
        }
        error.into()
    })?;
    if format != FORMAT {
        return Err(FormatError::OtherFormat { found: format });
    }
    let file: File<Machine> = serde_json::from_str(text)?;
    if file.results.is_empty() {
        return Err(FormatError::Empty);
    }
    let checked = |entry: Entry<Machine>| {
        if !entry.machine.is_plausible() {
            Err(FormatError::NotPositive)
        } else if entry.memory_bytes_per_s != entry.machine.memory.copy {
            Err(FormatError::TwoCopyRates)
        } else {
            Ok(entry.machine)
        }
    };
    file.results.into_iter().map(checked).collect()
}

impl Machine {
    /// Whether every size, rate and time is positive and finite.
    pub fn is_plausible(&self) -> bool {
        // JSON has no number that is not finite, so a machine with one does not come back the same.
        serde_json::to_value(self).is_ok_and(|json| {
            is_positive("", &json) && Self::deserialize(&json).is_ok_and(|copy| copy == *self)
        })
    }
}

/// Whether that holds for all the figures in the `value` of `key`.
fn is_positive(key: &str, value: &Value) -> bool {
    match (key, value) {
        (_, Value::Object(members)) => members.iter().all(|(key, value)| is_positive(key, value)),
        ("widths" | "levels" | "mixes", Value::Array(items)) if items.is_empty() => false,
        (_, Value::Array(items)) => items.iter().all(|item| is_positive(key, item)),
        // A core may hide nothing of a chain, and a driver may state no clock.
        ("window" | "nominal_clock_hz", number) => number.as_f64() >= Some(0.0),
        ("threads" | "bytes" | "vector_bytes", number) => number.as_f64() > Some(0.0),
        // The other integers are names or counts, which may be 0.
        (_, other) => !other.is_f64() || other.as_f64() > Some(0.0),
    }
}

#[cfg(test)]
mod tests {
    use kernroof_units::Bytes;

    use super::*;

    const TEXT: &str = r#"{
        "format": 1, "results": [{"memory_bytes_per_s": 1.5e10,
        "device": "Example", "processor": {"kind": "cpu", "threads": 4},
        "caches": [{
            "level": 1, "capacity_bytes": 32768, "working_set_bytes": 16384,
            "read_bytes_per_s": 8e10, "write_bytes_per_s": 4e10,
            "copy_bytes_per_s": 7e10, "update_bytes_per_s": 7.5e10
        }],
        "memory": {
            "working_set_bytes": 1e9, "read_bytes_per_s": 2e10, "write_bytes_per_s": 1e10,
            "copy_bytes_per_s": 1.5e10, "update_bytes_per_s": 3e10
        },
        "flops_per_s": {"float32": 2e11, "float64": 1e11}, "overhead_s": 1e-7, "doubt": null
    }]}"#;

    #[test]
    fn a_machine_survives_being_written_and_read() {
        let machines = from_json(TEXT).unwrap();
        assert_eq!(machines[0].caches[0].bandwidths.copy, BytesPerSecond(7e10));
        assert_eq!(from_json(&to_json(&machines)).unwrap(), machines);
    }

    #[test]
    fn text_that_is_cut_short_of_another_format_or_implausible_is_refused() {
        let read = |text: &str| from_json(text).unwrap_err();
        assert!(matches!(
            read(r#"{"format": 1, "results": []}"#),
            FormatError::Empty
        ));
        assert!(matches!(
            read(&TEXT.replacen("1.5e10", "2e10", 1)),
            FormatError::TwoCopyRates
        ));
        assert!(matches!(read(&TEXT[..200]), FormatError::Damaged(_)));
        assert!(matches!(
            read(r#"{"format": 2}"#),
            FormatError::OtherFormat { found: 2 }
        ));
        assert!(matches!(
            read(&TEXT.replace("1.5e10", "0")),
            FormatError::NotPositive
        ));
    }

    #[test]
    fn a_figure_deep_in_the_details_has_to_be_positive_and_finite() {
        let with = |name, change: &dyn Fn(&mut crate::Details)| {
            let mut machine = crate::shipped(name).unwrap();
            change(machine.details.as_mut().unwrap());
            machine.is_plausible()
        };
        for figure in [1.0, 0.0, -1.0, f64::NAN, f64::INFINITY] {
            let optional = with("h100", &|details| {
                details.gpu.as_mut().unwrap().l1_read = Some(BytesPerSecond(figure));
            });
            let listed = with("epyc-zen5", &|details| {
                let core = details.cpu.as_mut().unwrap().core.as_mut().unwrap();
                core.instructions.widths[1].root[1].latency.0 = figure;
            });
            assert_eq!([optional, listed], [figure == 1.0; 2], "{figure}");
        }
        assert!(!with("epyc-zen5", &|details| {
            let core = details.cpu.as_mut().unwrap().core.as_mut().unwrap();
            core.levels.clear();
        }));
    }

    #[test]
    fn two_measurements_give_the_best_of_each_ceiling_that_compares() {
        let mut machine = from_json(TEXT).unwrap().remove(0);
        let mut earlier = machine.clone();
        earlier.caches[0].bandwidths.read = BytesPerSecond(9e10);
        earlier.caches[0].bandwidths.write = BytesPerSecond(1e10);
        earlier.memory.working_set = Bytes(1e8);
        earlier.memory.read = BytesPerSecond(5e10);
        machine.keep_best_of(&earlier);
        assert_eq!(machine.caches[0].bandwidths.read, BytesPerSecond(9e10));
        assert_eq!(machine.caches[0].bandwidths.write, BytesPerSecond(4e10));
        assert_eq!(machine.memory.read, BytesPerSecond(2e10));
    }
}
