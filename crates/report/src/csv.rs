//! Results as CSV, in which no cell is a formula.

use kernroof_results::suite::{Coordinate, Hint, State, Suite, Value};
use kernroof_units::text::inert;

use crate::table::{Keyed, Table};
use crate::words::shown;

/// All states in one table, with NVBench's columns and unrounded numbers.
pub fn suite(suite: &Suite) -> String {
    let table = Table::of_keyed(suite.benchmarks.iter().flat_map(|benchmark| {
        (benchmark.located_states())
            .map(|(state, coordinates)| row(suite, &benchmark.name, state, &coordinates))
    }));
    let mut writer = csv::Writer::from_writer(Vec::new());
    let headings = table.rows.first().map(|_| &table.headings);
    for row in headings.into_iter().chain(&table.rows) {
        (writer.write_record(row)).expect("the rows are equally long, and go to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into()
}

fn row(suite: &Suite, benchmark: &str, state: &State, coordinates: &[Coordinate]) -> Vec<Keyed> {
    let (mut row, gpu) = (Vec::new(), suite.gpu(state));
    let mut set = |key: &str, heading: &str, text| row.push(Keyed::new(key, &inert(heading), text));
    set("benchmark", "Benchmark", inert(benchmark));
    set("device", "Device", shown(gpu.map(|gpu| gpu.id)));
    set(
        "device name",
        "Device Name",
        shown(gpu.map(|gpu| inert(&gpu.name))),
    );
    for Coordinate {
        axis,
        is_power_of_two,
        value,
        input,
    } in coordinates
    {
        if *is_power_of_two {
            set(
                &format!("exponent {axis}"),
                &format!("{axis} (pow2)"),
                format!("2^{input}"),
            );
        }
        set(&format!("axis {axis}"), axis, cell(value));
    }
    let skipped = if state.is_skipped { "Yes" } else { "No" };
    set("skipped", "Skipped", skipped.into());
    for (summary, heading, value) in state.shown() {
        let unit = match summary.hint {
            Some(Hint::Duration) => " (sec)",
            Some(Hint::ItemRate) => " (elem/sec)",
            Some(Hint::Bytes) => " (bytes)",
            Some(Hint::ByteRate) => " (bytes/sec)",
            _ => "",
        };
        set(&summary.tag, &format!("{heading}{unit}"), cell(value));
    }
    row
}

fn cell(value: &Value) -> String {
    match value {
        Value::Text(text) => inert(text),
        number => number.to_string(),
    }
}
