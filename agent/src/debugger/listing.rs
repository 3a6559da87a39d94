//! `list`: the source lines around a spot.

use std::rc::Rc;

use whyhang_eval::Outcome;
use whyhang_model::debug::{Fact, LocationSpec};

use super::places;
use super::rank::Traced;

const LISTED_LINES: u32 = 10;
const MAX_LISTED_LINES: u32 = 10_000;

impl Traced {
    pub fn list(&mut self, spot: &LocationSpec, lines: Option<(u32, u32)>) -> Outcome<Fact> {
        let spot = self.complete(spot)?;
        let (path, text, middle) = self.source_at(&spot)?;
        let start = middle.saturating_sub(LISTED_LINES / 2).max(1);
        let (first, last) = lines.unwrap_or((start, start.saturating_add(LISTED_LINES - 1)));
        let count = last.saturating_sub(first).min(MAX_LISTED_LINES) + 1;
        let rest = text
            .get(first.saturating_sub(1) as usize..)
            .filter(|rest| !rest.is_empty());
        let rest = rest.ok_or_else(|| format!("{path} has only {} lines.", text.len()))?;
        Ok(Fact::Source {
            first: first.max(1),
            lines: rest.iter().take(count as usize).cloned().collect(),
            path,
        })
    }

    /// The path and the lines of a spot's file, and the spot's line.
    fn source_at(&mut self, spot: &LocationSpec) -> Outcome<(String, Rc<[String]>, u32)> {
        let found = match spot {
            LocationSpec::Line {
                file: Some(file),
                line,
            } => {
                let own = places::source_file(&self.space, file);
                let found = own.or_else(|| self.kernel_source(file));
                if found.is_none()
                    && let Some((path, text)) = self.script_file(file)
                {
                    return Ok((path, text, *line));
                }
                found.map(|(binary, path)| (binary, path, *line))
            }
            _ => self.locate_anywhere(spot).into_iter().find_map(|located| {
                let source = self.atlas.site_of(&located).source?;
                Some((located.place.binary, source.path, source.line))
            }),
        };
        let (binary, path, line) = found.ok_or_else(|| unknown(spot))?;
        let text = self.atlas.sources.file(&binary, &path).ok_or_else(|| {
            format!(
                "{path} cannot be read, or has changed since the build. Restore it, or rebuild."
            )
        })?;
        Ok((path, text, line))
    }
}

fn unknown(spot: &LocationSpec) -> String {
    match super::scripts::is_python(spot) {
        true => format!("`{spot}` is in no unchanged file on this stack. `bt` names its files."),
        false => {
            format!("No loaded code has lines for `{spot}`. Check the name, and build with -g.")
        }
    }
}
