//! The source locations that users type, in the host's code, in kernels and in Python, and `list`.

use std::rc::Rc;

use whyhang_debugger::source::{self, ResolvedLocation};
use whyhang_model::debug::{Fact, LocationRefusal, LocationSpec, Refusal, Site};

use super::python;
use crate::debugger::rank::TracedRank;

const LISTED_LINES: u32 = 10;
const MAX_LISTED_LINES: u32 = 10_000;

/// Fills in what `spec` leaves to the selected frame.
pub fn complete(rank: &mut TracedRank, spec: &LocationSpec) -> Result<LocationSpec, Refusal> {
    let line = match spec {
        LocationSpec::Here => None,
        LocationSpec::Line { file: None, line } => Some(*line),
        _ => return Ok(spec.clone()),
    };
    let here = (selected_site(rank)?.source).ok_or(LocationRefusal::FrameHasNoLine)?;
    Ok(LocationSpec::Line {
        file: Some(here.path),
        line: line.unwrap_or(here.line),
    })
}

fn selected_site(rank: &mut TracedRank) -> Result<Site, Refusal> {
    if rank.waves.selected().is_some() {
        let (mut frames, number) =
            (rank.waves).selected_frame(&rank.run, &rank.selection, &rank.program.sources)?;
        return Ok(frames.remove(number).site);
    }
    let (frames, number) = rank.selected_frame()?;
    Ok(frames.site(number))
}

/// Those in kernels come first.
pub fn locate_anywhere(rank: &mut TracedRank, spec: &LocationSpec) -> Vec<ResolvedLocation> {
    let in_kernels = rank.program.sources.locate_in(&rank.waves.code(), spec);
    [in_kernels, rank.program.locate(spec)].concat()
}

/// The `lines` from the first to the last, or else those around `spec`.
pub fn list(
    rank: &mut TracedRank,
    spec: &LocationSpec,
    lines: Option<(u32, u32)>,
) -> Result<Fact, Refusal> {
    let spec = complete(rank, spec)?;
    let (path, text, middle) = source_at(rank, &spec)?;
    let start = middle.saturating_sub(LISTED_LINES / 2).max(1);
    let (first, last) = lines.unwrap_or((start, start.saturating_add(LISTED_LINES - 1)));
    let count = last.saturating_sub(first).min(MAX_LISTED_LINES) + 1;
    let Some(rest @ [_, ..]) = text.get(first.saturating_sub(1) as usize..) else {
        let lines = text.len();
        return Err(LocationRefusal::PastEndOfFile { path, lines }.into());
    };
    Ok(Fact::Source {
        first: first.max(1),
        lines: rest.iter().take(count as usize).cloned().collect(),
        path,
    })
}

/// The path and the lines of the file that `spec` lies in, and its line there.
fn source_at(
    rank: &mut TracedRank,
    spec: &LocationSpec,
) -> Result<(String, Rc<[String]>, u32), LocationRefusal> {
    if let Some(found) = python::source_at(rank, spec) {
        return Ok(found);
    }
    let found = match spec {
        LocationSpec::Line {
            file: Some(file),
            line,
        } => {
            let own = source::host_source_file(&rank.program.space, file);
            let found = own.or_else(|| source::source_file(rank.waves.code(), file));
            found.map(|(binary, path)| (binary, path, *line))
        }
        _ => locate_anywhere(rank, spec)
            .into_iter()
            .find_map(|location| {
                let source = rank.program.sources.site_of(&location).source?;
                Some((location.place.binary, source.path, source.line))
            }),
    };
    let (binary, path, line) = found.ok_or_else(|| match source::is_python(spec) {
        true => LocationRefusal::UnknownPythonSource(spec.clone()),
        false => LocationRefusal::UnknownSource(spec.clone()),
    })?;
    match rank.program.sources.files.file(&binary, &path) {
        Some(text) => Ok((path, text, line)),
        None => Err(LocationRefusal::UnreadableSource { path }),
    }
}
