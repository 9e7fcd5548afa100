//! The files of samples beside a JSON file: little-endian float32 with no header.
//!
//! The times of `out.json` are `out.json-bin/N.bin`, and the clock rates `out.json-freqs-bin/N.bin`.
//! They are written before the JSON file that names them.

use std::path::Path;

use kernroof_host::{Files, Kind};

use crate::Error;
use crate::record::Samples;

/// They have no header to tell them by, but their folder is named after the JSON file.
const KIND: Kind = Kind {
    name: "a file of samples",
    recognises: |file| file.length() % 4 == 0,
};

/// One file, as a state's summary names it.
pub(super) struct SampleFile {
    pub(super) tag: String,
    pub(super) heading: &'static str,
    pub(super) hint: &'static str,
    pub(super) count: usize,
    /// Follows the JSON file's name.
    suffix: String,
}

impl SampleFile {
    /// Relative to the folder of the JSON file.
    pub(super) fn name(&self, json: &Path) -> String {
        let name = json.file_name().unwrap_or_default().to_string_lossy();
        format!("{name}{}", self.suffix)
    }
}

/// The files of each finished state, in the order run.
#[derive(Default)]
pub(super) struct SampleFiles(Vec<Vec<SampleFile>>);

impl SampleFiles {
    pub(super) fn of_state(&self, number: usize) -> &[SampleFile] {
        self.0.get(number).map_or(&[], Vec::as_slice)
    }

    /// Writes the next state's samples beside each of the JSON files.
    pub(super) fn add(&mut self, samples: Option<Samples>, jsons: &[&Path]) -> Result<(), Error> {
        let number = self.0.len();
        self.0.push(Vec::new());
        let Some(samples) = samples.filter(|_| !jsons.is_empty()) else {
            return Ok(());
        };
        let times = Vec::from_iter(samples.times.iter().map(|time| time.0 as f32));
        let rates = Vec::from_iter(samples.rates.iter().map(|rate| rate.0 as f32));
        for (values, folder, key, heading, hint) in [
            (
                times,
                "bin",
                "times",
                "Sample Times File",
                "file/sample_times",
            ),
            (
                rates,
                "freqs-bin",
                "freqs",
                "Sample Frequencies File",
                "file/sample_freqs",
            ),
        ] {
            if values.is_empty() {
                continue;
            }
            let file = SampleFile {
                tag: format!("nv/json/{folder}:{}/sample_{key}", samples.phase),
                heading,
                hint,
                count: values.len(),
                suffix: format!("-{folder}/{number}.bin"),
            };
            let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
            for json in jsons {
                let path = json.with_file_name(file.name(json));
                let mut files = Files::default().making_folders();
                files.output("--jsonbin", &path, KIND)?.write(&bytes)?;
            }
            self.0[number].push(file);
        }
        Ok(())
    }
}
