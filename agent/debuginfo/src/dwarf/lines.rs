//! The line table of a unit.

use std::path::{Component, PathBuf};

use whyhang_model::SourceLine;

use super::{Unit, covered, text};

#[derive(Clone, Copy)]
pub struct RawLine {
    pub file: u64,
    pub line: u64,
}

/// The position of each of the sorted `addresses`, from one pass over the line program.
pub fn rows(unit: Unit, addresses: &[u64]) -> Vec<Option<RawLine>> {
    let mut found = vec![None; addresses.len()];
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
        return found;
    };
    let (mut previous, mut discarded) = (None, false);
    while let Ok(Some((_, row))) = rows.next_row() {
        let end = row.address();
        match previous {
            None => discarded = end == 0,
            Some((begin, position)) if !discarded => {
                for slot in &mut found[covered(addresses, gimli::Range { begin, end })] {
                    slot.get_or_insert(position);
                }
            }
            Some(_) => {}
        }
        let (file, line) = (row.file_index(), row.line().map_or(0, u64::from));
        previous = (!row.end_sequence()).then_some((end, RawLine { file, line }));
    }
    found
}

pub fn source_line(unit: Unit, position: RawLine) -> Option<SourceLine> {
    // Line 0 marks code that belongs to no line.
    let line = u32::try_from(position.line).ok().filter(|&line| line > 0)?;
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(position.file)?;
    let folder = (file.directory(header)).filter(|_| file.directory_index() != 0);
    let parts = [
        unit.comp_dir,
        folder.and_then(|folder| unit.attr_string(folder).ok()),
        Some(unit.attr_string(file.path_name()).ok()?),
    ];
    let joined: PathBuf = parts.into_iter().flatten().map(text).collect();
    let parts = joined.components().filter(|&c| c != Component::CurDir);
    let path = parts.collect::<PathBuf>().to_string_lossy().into_owned();
    Some(SourceLine { path, line })
}
