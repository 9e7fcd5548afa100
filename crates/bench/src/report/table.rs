//! A table whose columns appear in the order first seen, as those of NVBench do.

#[derive(Default)]
pub(super) struct Table {
    /// Two columns may share a heading, so each also has a key.
    keys: Vec<String>,
    pub(super) headings: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn start_row(&mut self) {
        self.rows.push(Vec::new());
    }

    /// Fills a cell of the latest row.
    pub(super) fn set(&mut self, key: &str, heading: &str, cell: String) {
        let column = self
            .keys
            .iter()
            .position(|it| it == key)
            .unwrap_or_else(|| {
                self.keys.push(key.into());
                self.headings.push(heading.into());
                self.keys.len() - 1
            });
        if let Some(row) = self.rows.last_mut() {
            row.resize(self.keys.len(), String::new());
            row[column] = cell;
        }
    }

    /// Each has a cell for every column.
    pub(super) fn rows(&self) -> impl Iterator<Item = Vec<&str>> {
        self.rows.iter().map(|row| {
            let cell = |column| row.get(column).map_or("", String::as_str);
            (0..self.keys.len()).map(cell).collect()
        })
    }
}
