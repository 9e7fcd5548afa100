//! A machine as JSON text, with the number of its format.
//!
//! A machine that was read has only positive, finite figures, so that it can be divided by.

use serde::{Deserialize, Serialize};

use crate::Machine;

const FORMAT: u32 = 1;

/// Text that does not describe a machine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum FormatError {
    #[error("the machine description is damaged ({0}): measure the machine again")]
    Damaged(#[from] serde_json::Error),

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
}

#[derive(Serialize)]
struct File<'a> {
    format: u32,
    #[serde(flatten)]
    machine: &'a Machine,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

impl Machine {
    /// The description as indented JSON.
    pub fn to_json(&self) -> String {
        let file = File {
            format: FORMAT,
            machine: self,
        };
        serde_json::to_string_pretty(&file).expect("every key is a string")
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(text: &str) -> Result<Self, FormatError> {
        let Header { format } = serde_json::from_str(text)?;
        if format != FORMAT {
            return Err(FormatError::OtherFormat { found: format });
        }
        let machine: Self = serde_json::from_str(text)?;
        match machine.is_plausible() {
            true => Ok(machine),
            false => Err(FormatError::NotPositive),
        }
    }

    /// Whether every size, rate and time is positive and finite.
    pub fn is_plausible(&self) -> bool {
        let rates = self.levels().flat_map(|it| {
            let rates = [it.read, it.write, it.copy, it.update].map(|rate| rate.0);
            rates.into_iter().chain([it.working_set.0])
        });
        let capacities = self.caches.iter().map(|cache| cache.capacity.0);
        let others = [self.peaks.float32.0, self.peaks.float64.0, self.overhead.0];
        (rates.chain(capacities).chain(others)).all(|figure| figure.is_finite() && figure > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use kernroof_units::{Bytes, BytesPerSecond};

    use super::*;

    const TEXT: &str = r#"{
        "format": 1, "device": "Example", "processor": {"kind": "cpu", "threads": 4},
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
    }"#;

    #[test]
    fn a_machine_survives_being_written_and_read() {
        let machine = Machine::from_json(TEXT).unwrap();
        assert_eq!(machine.caches[0].bandwidths.copy, BytesPerSecond(7e10));
        assert_eq!(Machine::from_json(&machine.to_json()).unwrap(), machine);
    }

    #[test]
    fn text_that_is_cut_short_of_another_format_or_implausible_is_refused() {
        let read = |text: &str| Machine::from_json(text).unwrap_err();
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
    fn two_measurements_give_the_best_of_each_ceiling_that_compares() {
        let mut machine = Machine::from_json(TEXT).unwrap();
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
