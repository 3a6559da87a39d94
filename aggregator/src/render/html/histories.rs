//! The groups' recent collective calls, side by side.

use super::PageBuilder;
use super::sets::Ranks;
use super::words::{name, sentence};
use crate::render::histories::{JsonHistories, Row};

pub struct Table {
    pub title: String,
    pub groups: Vec<Ranks>,
    pub rows: Vec<Row>,
    pub left_out: Option<String>,
}

impl PageBuilder<'_, '_> {
    pub fn histories(&mut self, tables: &[JsonHistories]) -> Vec<Table> {
        Vec::from_iter(tables.iter().map(|table| {
            let mut rows = table.rows();
            for text in rows.iter_mut().flat_map(|row| &mut row.cells).flatten() {
                *text = name(text);
            }
            Table {
                title: sentence(&table.title()),
                groups: Vec::from_iter(table.groups.iter().map(|it| self.sets.add(&it.ranks))),
                rows,
                left_out: table.note(),
            }
        }))
    }
}
