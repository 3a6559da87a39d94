//! `plot`, and the file names that it and `dump` take.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use whyhang::session::debugger::DebugSession;
use whyhang::session::debugger::command::Notice;
use whyhang_aggregator::plots::{self, Figure, Medium};
use whyhang_model::debug::array::ArrayPart;
use whyhang_model::debug::inspection::Inspection;
use whyhang_model::debug::{Action, Fact};

use super::parse;

/// Splits off a first or last word that has one of these extensions. A `>` may come before it.
pub fn split_file<'a>(text: &'a str, extensions: &[&str]) -> (&'a str, Option<PathBuf>) {
    let is_file = |word: &str| {
        extensions
            .iter()
            .any(|it| has_extension(&parse::path(word), it))
    };
    let is_quote = |it: &char| "'\"".contains(*it);
    let last_start = match text.chars().next_back().filter(is_quote) {
        Some(quote) => text[..text.len() - 1].rfind(quote),
        None => text.rfind([' ', '\t', '>']).map(|at| at + 1),
    };
    let first_end = match text.chars().next().filter(is_quote) {
        Some(quote) => text[1..].find(quote).map(|at| at + 2),
        None => text.find([' ', '\t']),
    };
    let as_last = last_start.map(|at| text.split_at(at));
    let as_first = first_end.map(|at| (&text[at..], &text[..at]));
    for (rest, word) in as_last.into_iter().chain(as_first) {
        let rest = rest.trim();
        let rest = rest.strip_suffix(" to").unwrap_or(rest);
        // In `plot a + b.png` and `plot p->b.png`, the last word belongs to the expression.
        if is_file(word) && !rest.trim_end_matches('>').ends_with(['+', '-', '*', '/']) {
            let rest = rest.trim_end_matches(['>', ',']).trim();
            return (rest, Some(parse::path(word)));
        }
    }
    (text, None)
}

fn has_extension(path: &Path, extension: &str) -> bool {
    (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

pub fn fetch(expression: &str, part: ArrayPart) -> Action {
    Action::Inspect(Inspection::Array(expression.to_owned(), part))
}

pub fn plot(session: &mut DebugSession, expression: &str, path: Option<&Path>) -> Result<()> {
    let medium = path.map_or(Medium::Terminal, |_| Medium::File);
    let shapes = session.query(&fetch(expression, ArrayPart::Shape))?;
    let grid = ArrayPart::Grid(plots::grid_limits(&shapes, medium)?);
    let ranks = shapes.ranks_with(|it| matches!(it, Fact::Array(..)));
    let facts = session.query_ranks(&ranks, &fetch(expression, grid))?;
    let figure = Figure::new(expression, &facts, medium)?;
    let Some(path) = path else {
        session.notify(Notice::Styled(&figure.text()));
        return Ok(());
    };
    let bytes = match has_extension(path, "svg") {
        true => figure.svg().into_bytes(),
        false => figure.png(),
    };
    let name = path.display();
    std::fs::write(path, bytes).with_context(|| format!("Cannot write {name}; check the path"))?;
    session.say(&format!("Wrote {name}."));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_may_come_first_or_last() {
        let split = |text| split_file(text, &["png"]);
        for (text, file) in [
            ("u(:, 1) a.png", "a.png"),
            ("u(:, 1) > out/a.PNG", "out/a.PNG"),
            ("u(:, 1)>a.png", "a.png"),
            ("u(:, 1) to 'my a.png'", "my a.png"),
            ("\"my a.png\" u(:, 1)", "my a.png"),
            ("a.png  u(:, 1)", "a.png"),
        ] {
            assert_eq!(split(text), ("u(:, 1)", Some(file.into())), "{text}");
        }
        for text in ["b.png", "a + b.png", "p->b.png", "u > 0", "'", "é\""] {
            assert_eq!(split(text), (text, None));
        }
    }
}
