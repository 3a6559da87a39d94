//! `dump`: numbers and arrays as NumPy's `.npy` files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use whyhang::session::debugger::DebugSession;
use whyhang_analysis::wording::english;
use whyhang_model::debug::array::{
    ArrayData, ArrayPart, ArrayShape, ElementClass, ElementType, Notation,
};
use whyhang_model::debug::{Fact, Facts};
use whyhang_model::{Rank, RankSet};

use super::parse::first_word;
use super::plot::{fetch, split_file};

const MAX_FILES: u64 = 4096;
/// The format pads its header to a multiple of this.
const ALIGNMENT: usize = 64;

/// gdb's `dump [binary] value FILE EXPR` is taken too.
pub fn parse(mut text: &str) -> Option<(String, PathBuf)> {
    let rest = text.strip_prefix("binary ").unwrap_or(text).trim_start();
    if let ("value", rest) = first_word(rest)
        && split_file(rest, &["npy"]).1.is_some()
    {
        text = rest;
    }
    let (expression, path) = split_file(text, &["npy"]);
    Some((expression.to_owned(), path?)).filter(|_| !expression.is_empty())
}

pub fn dump(session: &mut DebugSession, expression: &str, path: &Path) -> Result<()> {
    let facts = session.query(&fetch(expression, ArrayPart::Shape))?;
    let shapes = arrays(&facts)?;
    let ranks = RankSet::from_iter(shapes.keys().copied());
    let is_single = ranks.len() == 1;
    if !is_single && shapes.values().all(|(shape, _)| shape.axes.is_empty()) {
        return dump_numbers(session, expression, path);
    }
    ensure!(
        ranks.len() <= MAX_FILES,
        "That would make more than {} files. Use `focus` to choose ranks.",
        english::number(MAX_FILES)
    );
    let name = |rank: &dyn std::fmt::Display| match is_single {
        true => path.to_owned(),
        false => path.with_extension(format!("{rank}.npy")),
    };
    for (&rank, (shape, _)) in &shapes {
        write_file(&name(&rank), |file| {
            copy_array(session, rank, expression, shape, file)
        })?;
    }
    let kinds = shapes
        .values()
        .map(|it| describe(it.0.element, &counts(it.0)));
    let kind = match &Vec::from_iter(BTreeSet::from_iter(kinds))[..] {
        [only] => only.clone(),
        _ => "their shapes or types differ".to_owned(),
    };
    let (name, ranks) = (name(&"RANK"), english::ranks(&ranks));
    session.say(&format!("Wrote {} for {ranks}: {kind}.", name.display()));
    Ok(())
}

/// A dump that lacked some ranks would look whole, so all must have answered.
fn arrays(facts: &Facts) -> Result<BTreeMap<Rank, (&ArrayShape, &ArrayData)>> {
    let mut all = BTreeMap::new();
    for (fact, ranks) in &facts.0 {
        let Fact::Array(shape, data) = fact else {
            bail!("The ranks above could not do that. `focus` leaves them out.");
        };
        all.extend(ranks.iter().map(|rank| (rank, (shape, data))));
    }
    Ok(all)
}

/// One vector, in the order of the ranks.
fn dump_numbers(session: &mut DebugSession, expression: &str, path: &Path) -> Result<()> {
    let facts = session.query(&fetch(expression, ArrayPart::Elements(0)))?;
    let (all, mut bytes, mut common) = (arrays(&facts)?, Vec::new(), None);
    for (shape, data) in all.values() {
        let element = *common.get_or_insert(shape.element);
        match data {
            ArrayData::Elements(own) if shape.element == element && shape.count() == 1 => {
                bytes.extend(own)
            }
            _ => bail!("The ranks' values differ in type. Convert them to one type."),
        }
    }
    let (element, count) = (common.context("No rank has answered.")?, [all.len() as u64]);
    write_file(path, |file| {
        Ok(file.write_all(&[header(element, &count, false), bytes].concat())?)
    })?;
    session.say(&format!(
        "Wrote {}, with one element for each of {}: {}.",
        path.display(),
        english::ranks(&all.into_keys().collect()),
        describe(element, &count)
    ));
    Ok(())
}

fn copy_array(
    session: &mut DebugSession,
    rank: Rank,
    expression: &str,
    shape: &ArrayShape,
    file: &mut File,
) -> Result<()> {
    let is_fortran = shape.notation == Notation::Fortran;
    file.write_all(&header(shape.element, &counts(shape), is_fortran))?;
    let (mut done, size) = (0, usize::from(shape.element.size).max(1));
    while done < shape.count() {
        session.take_signals()?;
        ensure!(!session.was_interrupted, "Interrupted.");
        let action = fetch(expression, ArrayPart::Elements(done));
        match session.query_ranks(&rank.into(), &action)?.0.pop_first() {
            Some((Fact::Array(own, ArrayData::Elements(bytes)), _))
                if own == *shape && bytes.len() >= size =>
            {
                file.write_all(&bytes)?;
                done += (bytes.len() / size) as u64;
            }
            _ => bail!("The array has changed, or rank {rank} has gone. Try again."),
        }
    }
    Ok(())
}

/// A file that is not whole is removed.
fn write_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let name = path.display();
    let mut file =
        File::create(path).with_context(|| format!("Cannot write {name}; check the path"))?;
    write(&mut file).map_err(|error| {
        if path.symlink_metadata().is_ok_and(|it| it.is_file()) {
            let _ = std::fs::remove_file(path);
        }
        error.context(format!("{name} was not written"))
    })
}

fn counts(shape: &ArrayShape) -> Vec<u64> {
    shape.axes.iter().map(|axis| axis.count).collect()
}

fn tuple(counts: &[u64]) -> String {
    match counts {
        [only] => format!("({only},)"),
        _ => format!(
            "({})",
            Vec::from_iter(counts.iter().map(u64::to_string)).join(", ")
        ),
    }
}

/// NumPy's letter and name for it.
fn kind(class: ElementClass) -> (char, &'static str) {
    match class {
        ElementClass::Boolean => ('b', "bool"),
        ElementClass::Signed => ('i', "int"),
        ElementClass::Unsigned => ('u', "uint"),
        ElementClass::Real => ('f', "float"),
        ElementClass::Complex => ('c', "complex"),
    }
}

fn describe(ElementType { class, size }: ElementType, counts: &[u64]) -> String {
    let bits = (class != ElementClass::Boolean).then(|| (8 * u32::from(size)).to_string());
    format!(
        "{}{}, shape {}",
        kind(class).1,
        bits.unwrap_or_default(),
        tuple(counts)
    )
}

/// That of version 1.0 of the format.
fn header(ElementType { class, size }: ElementType, counts: &[u64], is_fortran: bool) -> Vec<u8> {
    const START: &[u8] = b"\x93NUMPY\x01\x00";
    let text = format!(
        "{{'descr': '<{}{size}', 'fortran_order': {}, 'shape': {}, }}",
        kind(class).0,
        if is_fortran { "True" } else { "False" },
        tuple(counts)
    );
    let before = START.len() + size_of::<u16>();
    let length = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let text = format!("{text:0$}\n", length - 1);
    [START, &(length as u16).to_le_bytes(), text.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gdbs_words_may_come_first_and_may_be_variables() {
        for text in [
            "u.npy value",
            "value u.npy",
            "value u.npy value",
            "binary value u.npy value",
        ] {
            assert_eq!(
                parse(text),
                Some(("value".into(), "u.npy".into())),
                "{text}"
            );
        }
        assert_eq!(parse("u.bin u"), None);
    }
}
