//! The files of samples beside a JSON file: little-endian float32 with no header.
//!
//! The times of `out.json` are `out.json-bin/N.bin`, and the clock rates `out.json-freqs-bin/N.bin`.
//! They are written before the JSON file that names them.

use std::path::Path;

use kernroof_host::{Files, Kind};
use kernroof_results::suite::{Samples as Holds, Summary};

use crate::Error;
use crate::record::Samples;

/// They have no header to tell them by, but their folder is named after the JSON file.
const KIND: Kind = Kind {
    name: "a file of samples",
    recognises: |file| file.length() % 4 == 0,
};

struct SampleFile {
    holds: Holds,
    phase: &'static str,
    count: usize,
}

/// Relative to the folder of the JSON file.
fn name(json: &Path, holds: Holds, state: usize) -> String {
    let json = json.file_name().unwrap_or_default().to_string_lossy();
    format!("{json}-{}/{state}.bin", holds.folder())
}

/// The files of each finished state, in the order run.
#[derive(Default)]
pub(super) struct SampleFiles(Vec<Vec<SampleFile>>);

impl SampleFiles {
    /// Those that name the files of the state with this number.
    pub(super) fn summaries(&self, state: usize, json: &Path) -> impl Iterator<Item = Summary> {
        let files = self.0.get(state).into_iter().flatten();
        files.map(move |file| {
            Summary::of_file(
                file.holds,
                file.phase,
                name(json, file.holds, state),
                file.count,
            )
        })
    }

    /// Writes the next state's samples beside each of the JSON files.
    pub(super) fn add(&mut self, samples: Option<Samples>, jsons: &[&Path]) -> Result<(), Error> {
        let number = self.0.len();
        self.0.push(Vec::new());
        let Some(Samples {
            phase,
            times,
            rates,
        }) = samples.filter(|_| !jsons.is_empty())
        else {
            return Ok(());
        };
        let times = Vec::from_iter(times.iter().map(|time| time.0 as f32));
        let rates = Vec::from_iter(rates.iter().map(|rate| rate.0 as f32));
        for (holds, values) in [(Holds::Times, times), (Holds::Frequencies, rates)] {
            if values.is_empty() {
                continue;
            }
            let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
            for json in jsons {
                let path = json.with_file_name(name(json, holds, number));
                let mut files = Files::default().making_folders();
                files.output("--jsonbin", &path, KIND)?.write(&bytes)?;
            }
            let count = values.len();
            self.0[number].push(SampleFile {
                holds,
                phase,
                count,
            });
        }
        Ok(())
    }
}
