//! Aligned columns.

use unicode_width::UnicodeWidthStr;

use crate::output::printable;

pub struct Table<const COLUMNS: usize> {
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(headings: [&str; COLUMNS]) -> Self {
        Self { rows: vec![headings.map(String::from)] }
    }

    pub fn push(&mut self, cells: [&str; COLUMNS]) {
        self.rows.push(cells.map(printable));
    }

    pub fn render(&self) -> String {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            self.rows.iter().map(|row| row[column].width()).max().unwrap_or_default()
        });
        let lines = self.rows.iter().map(|row| {
            let padded = |(cell, width): (&String, usize)| {
                format!("{cell}{}", " ".repeat(width - cell.width() + 2))
            };
            row.iter().zip(widths).map(padded).collect::<String>().trim_end().to_owned()
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}
