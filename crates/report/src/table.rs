//! Tables, and their layout as plain text and as Markdown.

use comfy_table::presets::{ASCII_MARKDOWN, NOTHING};
use comfy_table::{Cell, CellAlignment, ColumnConstraint, Width};
use kernroof_units::text::printable;

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// Where a column of plain text has its cells, and the width that it has at least.
#[derive(Clone, Copy)]
pub(crate) enum Align {
    Left(usize),
    Right(usize),
}

/// A cell that names its column. Two columns may share a heading, so each also has a key.
pub(crate) struct Keyed {
    pub key: String,
    pub heading: String,
    pub text: String,
}

impl Keyed {
    pub fn new(key: &str, heading: &str, text: String) -> Self {
        let (key, heading) = (key.into(), heading.into());
        Self { key, heading, text }
    }
}

impl Table {
    pub fn new<H: ToString>(headings: &[H], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            headings: headings.iter().map(H::to_string).collect(),
            rows: rows.into_iter().collect(),
        }
    }

    /// Columns appear in the order first seen, as those of NVBench do.
    pub fn of_keyed(rows: impl IntoIterator<Item = Vec<Keyed>>) -> Self {
        let (mut table, mut keys) = (Self::default(), Vec::new());
        for cells in rows {
            let mut row = Vec::new();
            for Keyed { key, heading, text } in cells {
                let column = keys.iter().position(|known| *known == key);
                let column = column.unwrap_or_else(|| {
                    keys.push(key);
                    table.headings.push(heading);
                    keys.len() - 1
                });
                row.resize(keys.len(), String::new());
                row[column] = text;
            }
            table.rows.push(row);
        }
        (table.rows.iter_mut()).for_each(|row| row.resize(keys.len(), String::new()));
        table
    }

    /// The headings and each row, with two spaces between columns. `align` is asked for each column.
    pub fn lines(&self, align: impl Fn(usize) -> Align) -> Vec<String> {
        let mut table = comfy_table::Table::new();
        let all = [&self.headings].into_iter().chain(&self.rows);
        table.load_style(NOTHING);
        table.add_rows(all.map(|row| row.iter().map(|cell| printable(cell))));
        for (at, column) in table.column_iter_mut().enumerate() {
            let (alignment, least) = match align(at) {
                Align::Left(least) => (CellAlignment::Left, least),
                Align::Right(least) => (CellAlignment::Right, least),
            };
            let least = Width::Fixed(u16::try_from(least + 2).unwrap_or(u16::MAX));
            column.set_padding((0, 2)).set_cell_alignment(alignment);
            column.set_constraint(ColumnConstraint::LowerBoundary(least));
        }
        table.lines().map(|line| line.trim_end().into()).collect()
    }

    /// The same, as part of a report.
    pub fn indented(&self, align: impl Fn(usize) -> Align) -> Vec<String> {
        (self.lines(align).iter().map(|line| format!("  {line}"))).collect()
    }

    /// Its cells are Markdown already.
    pub fn markdown(&self) -> String {
        let mut table = comfy_table::Table::new();
        let centred = |heading| Cell::new(heading).set_alignment(CellAlignment::Center);
        table.load_style(ASCII_MARKDOWN);
        table.set_header(self.headings.iter().map(centred));
        table.add_rows(&self.rows);
        (table.column_iter_mut())
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        format!("{table}\n")
    }
}
