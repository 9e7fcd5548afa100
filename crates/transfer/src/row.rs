//! The CSV file of a sweep.

use std::io::{self, Write};

use kernroof_results::copies::CopySample as Row;
use kernroof_units::text::inert;

/// Writes rows as CSV, each at once, so that a run that is cut short keeps what it measured.
#[derive(Debug)]
pub struct CsvWriter<W: Write>(csv::Writer<W>);

impl<W: Write> CsvWriter<W> {
    /// The heading is written with the first row.
    pub fn new(output: W) -> Self {
        Self(csv::Writer::from_writer(output))
    }

    /// Writes and flushes one row.
    pub fn write(&mut self, row: &Row) -> io::Result<()> {
        let mut row = row.clone();
        for name in [&mut row.hostname, &mut row.device_codename] {
            *name = inert(name);
        }
        self.0.serialize(row)?;
        self.0.flush()
    }
}
