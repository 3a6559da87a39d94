//! A unit's whole line table, for breakpoints and stepping.

use whyhang_model::SourceLine;

use super::Unit;
use super::lines::{self, RawLine};

/// A line of one of the table's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileLine {
    file: u32,
    pub number: u32,
}

#[derive(Clone, Copy)]
pub struct LineRow {
    pub address: u64,
    /// None where a sequence ends.
    pub line: Option<FileLine>,
    pub starts_statement: bool,
    pub ends_prologue: bool,
}

#[derive(Default)]
pub struct LineTable {
    /// By the unit's own numbers, of which several may mean one file.
    paths: Vec<Option<String>>,
    first_numbers: Vec<u32>,
    /// In the order of their addresses.
    rows: Vec<LineRow>,
}

impl LineTable {
    pub(super) fn read(unit: Unit) -> Self {
        let paths = lines::file_paths(unit);
        let mut firsts = std::collections::HashMap::new();
        let first = |(path, number)| *firsts.entry(path).or_insert(number);
        let mut table = Self {
            first_numbers: paths.iter().zip(0..).map(first).collect(),
            ..Self::default()
        };
        table.paths = paths;
        let (mut sequences, mut sequence) = (Vec::new(), Vec::<LineRow>::new());
        let mut has_parts = false;
        lines::for_each_row(unit, |entry| {
            let line = table.line(RawLine::of(entry));
            let row = LineRow {
                address: entry.address(),
                line: line.filter(|_| !entry.end_sequence()),
                starts_statement: entry.is_stmt(),
                ends_prologue: entry.prologue_end(),
            };
            let is_same = sequence.last().is_some_and(|last| last.line == row.line);
            has_parts = (is_same && has_parts) || entry.discriminator() != 0;
            if entry.end_sequence() {
                sequence.push(row);
                sequences.push(std::mem::take(&mut sequence));
            // The parts of a line count as one. Code without a line goes with what precedes it.
            } else if row.line.is_some()
                && (row.ends_prologue || !(is_same && has_parts))
                && !hides_statement(&sequence, &row)
            {
                sequence.push(row);
            }
        });
        sequences.retain(|sequence| sequence.is_sorted_by_key(|row| row.address));
        sequences.sort_by_key(|sequence| sequence[0].address);
        table.rows = sequences.concat();
        table
    }

    pub(super) fn line(&self, raw: RawLine) -> Option<FileLine> {
        Some(FileLine {
            file: *self.first_numbers.get(raw.file as usize)?,
            number: raw.number()?,
        })
    }

    pub fn path(&self, line: FileLine) -> &str {
        self.paths[line.file as usize].as_deref().unwrap_or("")
    }

    pub fn source(&self, line: FileLine) -> SourceLine {
        SourceLine {
            path: self.path(line).to_owned(),
            line: line.number,
        }
    }

    pub fn rows(&self) -> &[LineRow] {
        &self.rows
    }

    /// The rows after the last one that starts at or before `address`.
    pub fn after(&self, address: u64) -> &[LineRow] {
        &self.rows[self.rows.partition_point(|row| row.address <= address)..]
    }

    /// The row that holds `address`. Of several that start together, the last statement counts.
    pub fn at(&self, address: u64) -> Option<LineRow> {
        let before = &self.rows[..self.rows.len() - self.after(address).len()];
        let last = before.last().filter(|last| last.line.is_some())?;
        let mut together = (before.iter().rev())
            .take_while(|row| row.address == last.address && row.line.is_some());
        Some(*together.find(|row| row.starts_statement).unwrap_or(last))
    }
}

impl FileLine {
    pub fn is_in_file_of(self, other: Self) -> bool {
        self.file == other.file
    }
}

/// Whether `row` is a mere piece of another file's line, where a statement begins.
fn hides_statement(sequence: &[LineRow], row: &LineRow) -> bool {
    let file = |row: &LineRow| row.line.map(|line| line.file);
    let mut together = sequence
        .iter()
        .rev()
        .take_while(|it| it.address == row.address);
    !row.starts_statement
        && sequence.last().is_some_and(|last| file(last) != file(row))
        && together.any(|it| it.starts_statement)
}
