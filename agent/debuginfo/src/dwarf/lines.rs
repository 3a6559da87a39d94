//! The reader of line programs. A sample looks up a few addresses in one pass and keeps nothing;
//! the debugger builds a `LineTable` from the same rows.

use std::path::{Component, PathBuf};

use whyhang_model::SourceLine;

use super::{Unit, covered, text};

/// A file and a line as DWARF numbers them.
#[derive(Clone, Copy)]
pub struct RawLine {
    pub file: u64,
    pub line: u64,
}

impl RawLine {
    pub fn of(row: &gimli::LineRow) -> Self {
        Self {
            file: row.file_index(),
            line: row.line().map_or(0, u64::from),
        }
    }

    /// Line 0 marks code that belongs to no line.
    pub fn number(self) -> Option<u32> {
        u32::try_from(self.line).ok().filter(|&line| line > 0)
    }
}

/// Visits the rows of a unit's line program, up to the first malformed one.
pub fn for_each_row(unit: Unit, mut visit: impl FnMut(&gimli::LineRow)) {
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
        return;
    };
    let (mut starts_sequence, mut is_discarded) = (true, false);
    while let Ok(Some((_, row))) = rows.next_row() {
        if starts_sequence {
            is_discarded = super::is_discarded(row.address());
        }
        starts_sequence = row.end_sequence();
        if !is_discarded {
            visit(row);
        }
    }
}

/// The line of each of the sorted `addresses`.
pub fn lines_at(unit: Unit, addresses: &[u64]) -> Vec<Option<RawLine>> {
    let (mut found, mut previous) = (vec![None; addresses.len()], None);
    for_each_row(unit, |row| {
        let end = row.address();
        if let Some((begin, line)) = previous {
            for slot in &mut found[covered(addresses, gimli::Range { begin, end })] {
                slot.get_or_insert(line);
            }
        }
        previous = (!row.end_sequence()).then_some((end, RawLine::of(row)));
    });
    found
}

pub fn source_line(unit: Unit, raw: RawLine) -> Option<SourceLine> {
    let line = raw.number()?;
    let path = file_path(unit, raw.file)?;
    Some(SourceLine { path, line })
}

/// The paths of a unit's files, by their numbers.
pub fn file_paths(unit: Unit) -> Vec<Option<String>> {
    let program = unit.line_program.as_ref();
    let count = program.map_or(0, |program| program.header().file_names().len() as u64);
    (0..=count).map(|file| file_path(unit, file)).collect()
}

fn file_path(unit: Unit, file: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(file)?;
    let folder = (file.directory(header)).filter(|_| file.directory_index() != 0);
    let parts = [
        unit.comp_dir,
        folder.and_then(|folder| unit.attr_string(folder).ok()),
        Some(unit.attr_string(file.path_name()).ok()?),
    ];
    let joined: PathBuf = parts.into_iter().flatten().map(text).collect();
    let parts = joined.components().filter(|&c| c != Component::CurDir);
    Some(parts.collect::<PathBuf>().to_string_lossy().into_owned())
}
