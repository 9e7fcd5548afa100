//! All states in one table, with NVBench's columns and unrounded numbers.

use kernroof_host::Kind;
use kernroof_units::text::inert;

use super::table::Table;
use crate::summary::Hint;
use crate::worklist::Worklist;
use crate::{State, Value};

pub(super) const KIND: Kind = Kind {
    name: "a CSV file of a suite",
    recognises: |file| file.head().starts_with("Benchmark,Device,Device Name,"),
};

pub(super) fn document(worklist: &Worklist) -> String {
    let mut table = Table::default();
    for state in worklist.groups.iter().flat_map(|group| &group.states) {
        add_row(&mut table, state);
    }
    if table.headings.is_empty() {
        return String::new();
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    let headings = Vec::from_iter(table.headings.iter().map(String::as_str));
    for row in [headings].into_iter().chain(table.rows()) {
        (writer.write_record(row)).expect("the rows are equally long, and go to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into()
}

fn add_row(table: &mut Table, state: &State) {
    table.start_row();
    let mut set = |key: &str, heading: &str, cell| table.set(key, &inert(heading), cell);
    let gpu = state.gpu.as_ref();
    let (id, name) = gpu.map(|it| (it.id.to_string(), inert(&it.name))).unzip();
    set("benchmark", "Benchmark", inert(&state.benchmark));
    set("device", "Device", id.unwrap_or_default());
    set("device name", "Device Name", name.unwrap_or_default());
    for coordinate in &state.coordinates {
        let axis = &coordinate.axis;
        if coordinate.is_power_of_two {
            let heading = format!("{axis} (pow2)");
            set(&format!("exponent {axis}"), &heading, coordinate.label());
        }
        set(&format!("axis {axis}"), axis, cell(&coordinate.value));
    }
    let skipped = state.skip_reason().map_or("No", |_| "Yes");
    set("skipped", "Skipped", skipped.into());
    for summary in state.summaries.iter().filter(|it| !it.is_hidden) {
        let unit = match summary.hint {
            Some(Hint::Duration) => " (sec)",
            Some(Hint::ItemRate) => " (elem/sec)",
            Some(Hint::Bytes) => " (bytes)",
            Some(Hint::ByteRate) => " (bytes/sec)",
            _ => "",
        };
        let heading = format!("{}{unit}", summary.name);
        set(&summary.tag, &heading, cell(&summary.value));
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Text(text) => inert(text),
        number => number.to_string(),
    }
}
