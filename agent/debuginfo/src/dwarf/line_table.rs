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
    /// None where a run of code ends.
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

/// The paths of a unit's files, by their numbers.
pub(super) fn paths(unit: Unit) -> Vec<Option<String>> {
    let program = unit.line_program.as_ref();
    let count = program.map_or(0, |program| program.header().file_names().len() as u64);
    let path = |file| Some(lines::source_line(unit, RawLine { file, line: 1 })?.path);
    (0..=count).map(path).collect()
}

impl LineTable {
    pub(super) fn read(unit: Unit) -> Self {
        let paths = paths(unit);
        let mut firsts = std::collections::HashMap::new();
        let first = |(path, number)| *firsts.entry(path).or_insert(number);
        let mut table = Self {
            first_numbers: paths.iter().zip(0..).map(first).collect(),
            ..Self::default()
        };
        table.paths = paths;
        let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
            return table;
        };
        let (mut runs, mut run) = (Vec::new(), Vec::<LineRow>::new());
        let mut has_parts = false;
        while let Ok(Some((_, entry))) = rows.next_row() {
            let line = table.line(RawLine {
                file: entry.file_index(),
                line: entry.line().map_or(0, u64::from),
            });
            let row = LineRow {
                address: entry.address(),
                line: line.filter(|_| !entry.end_sequence()),
                starts_statement: entry.is_stmt(),
                ends_prologue: entry.prologue_end(),
            };
            let is_same = run.last().is_some_and(|last| last.line == row.line);
            has_parts = (is_same && has_parts) || entry.discriminator() != 0;
            if entry.end_sequence() {
                run.push(row);
                runs.push(std::mem::take(&mut run));
            // The parts of a line count as one, and code without a line goes with what precedes it.
            } else if row.line.is_some()
                && (row.ends_prologue || !(is_same && has_parts))
                && !hides_statement(&run, &row)
            {
                run.push(row);
            }
        }
        // The linker moves the code that it discards to address 0.
        runs.retain(|run| run[0].address != 0 && run.is_sorted_by_key(|row| row.address));
        runs.sort_by_key(|run| run[0].address);
        table.rows = runs.concat();
        table
    }

    pub(super) fn line(&self, position: RawLine) -> Option<FileLine> {
        Some(FileLine {
            file: *self.first_numbers.get(position.file as usize)?,
            number: position.line.try_into().ok().filter(|&line| line > 0)?,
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
fn hides_statement(run: &[LineRow], row: &LineRow) -> bool {
    let file = |row: &LineRow| row.line.map(|line| line.file);
    let mut together = run.iter().rev().take_while(|it| it.address == row.address);
    !row.starts_statement
        && run.last().is_some_and(|last| file(last) != file(row))
        && together.any(|it| it.starts_statement)
}
