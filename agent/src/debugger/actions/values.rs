//! Printing and assigning values in the selected frame.

use whyhang_eval::{Expression, FrameContext, Listed, PendingWrite, TypeDetail, Variables};
use whyhang_model::debug::inspection::{FrameId, Inspection};
use whyhang_model::debug::{EvalError, Fact, FrameChoice, Refusal};
use whyhang_model::{Number, Value};
use whyhang_target::arch::debugging;

use super::threads;
use crate::debugger::rank::TracedRank;

fn evaluate<T>(
    rank: &TracedRank,
    work: impl FnOnce(&FrameContext) -> Result<T, EvalError>,
) -> Result<T, Refusal> {
    let (frames, number) = rank.selected_frame()?;
    Ok(frames.evaluate(number, work)?)
}

/// The facts for a list of named values.
pub fn listed(values: impl IntoIterator<Item = (impl Into<String>, Value)>) -> Vec<Fact> {
    let named = values.into_iter().map(|(name, value)| (name.into(), value));
    let fact = |((name, value), order)| Fact::Value { order, name, value };
    named.zip(0..).map(fact).collect()
}

pub fn print(rank: &TracedRank, text: &str) -> Result<Fact, Refusal> {
    let mut convenience = convenience_variables(rank).into_iter();
    let value = match convenience.find(|it| it.0 == text.trim()) {
        Some((_, value)) => rank.run.check_held().map(|()| value)?,
        None => evaluate(rank, |context| Expression::parse(text)?.value(context))?,
    };
    let (order, name) = (0, String::new());
    Ok(Fact::Value { order, name, value })
}

pub fn inspect(rank: &mut TracedRank, inspection: &Inspection) -> Result<Vec<Fact>, Refusal> {
    let mut examined = rank.examined;
    let facts = evaluate(rank, |context| {
        let variables = |which| whyhang_eval::listed_variables(which, context).map(structured);
        let unnamed = |value| listed([("", value)]);
        let type_text = |text, detail| whyhang_eval::type_text(text, detail, context).map(unnamed);
        match inspection {
            Inspection::Variable(text) => {
                Ok(structured(vec![whyhang_eval::variable(text, context)?]))
            }
            Inspection::Locals => variables(Variables::Locals),
            Inspection::Arguments => variables(Variables::Arguments),
            Inspection::Children {
                expression,
                start,
                count,
            } => whyhang_eval::children(expression, *start, *count, context).map(structured),
            Inspection::Array(text, part) => {
                Ok(vec![Expression::parse(text)?.array(part, context)?])
            }
            Inspection::TypeName(text) => type_text(text, TypeDetail::Name),
            Inspection::TypeDefinition(text) => type_text(text, TypeDetail::Definition),
            Inspection::Memory(text) => {
                whyhang_eval::examine(text, &mut examined, context).map(unnamed)
            }
        }
    });
    rank.examined = examined;
    facts
}

fn structured(all: Vec<Listed>) -> Vec<Fact> {
    let fact = |(order, variable, value)| Fact::Variable {
        order,
        variable,
        value,
    };
    match all.is_empty() {
        true => vec![Fact::Done],
        false => all.into_iter().map(fact).collect(),
    }
}

/// Selects a frame for as long as `work` takes.
pub fn in_frame<T>(
    rank: &mut TracedRank,
    id: FrameId,
    work: impl FnOnce(&mut TracedRank) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let before = rank.selection.clone();
    let wave = rank.waves.selected();
    let result = threads::select_thread(rank, id.thread)
        .and_then(|_| threads::select_frame(rank, FrameChoice::Number(id.frame)))
        .and_then(|_| work(rank));
    rank.waves.select(wave, &mut rank.selection);
    rank.selection = before;
    result
}

pub fn holds(rank: &TracedRank, text: &str) -> Result<bool, Refusal> {
    evaluate(rank, |context| Expression::parse(text)?.holds(context))
}

pub fn assign(rank: &TracedRank, text: &str) -> Result<(), Refusal> {
    for write in evaluate(rank, |context| Expression::parse(text)?.assignment(context))? {
        let written = match write {
            PendingWrite::Memory { address, bytes } => rank.patches.write(address, &bytes).ok(),
            PendingWrite::Register { number, bytes } => {
                debugging::write_register(rank.selection.thread, number, &bytes)
            }
        };
        written.ok_or(Refusal::NotWritable)?;
    }
    Ok(())
}

pub fn variables(rank: &TracedRank, which: Variables) -> Result<Vec<Fact>, Refusal> {
    let all = evaluate(rank, |context| whyhang_eval::variables(which, context))?;
    Ok(match all.is_empty() {
        true => vec![Fact::Done],
        false => listed(all),
    })
}

/// If `begun` ends in a part of a member's name, the members with all that stands before them.
pub fn variable_names(rank: &TracedRank, begun: &str) -> Result<Vec<String>, Refusal> {
    let before = begun.trim_end_matches(|it: char| it.is_alphanumeric() || it == '_');
    let mut signs = [".", "->", "%"].into_iter();
    let Some(whole) = signs.find_map(|sign| before.strip_suffix(sign)) else {
        return evaluate(rank, whyhang_eval::variable_names);
    };
    let names = evaluate(rank, |context| whyhang_eval::member_names(whole, context))?;
    Ok(names.iter().map(|name| format!("{before}{name}")).collect())
}

/// These need no frame, and so can be read in a wave too.
pub fn convenience_variables(rank: &TracedRank) -> [(&'static str, Value); 3] {
    let of_host = rank
        .run
        .threads
        .get(rank.selection.thread)
        .map(|it| it.number);
    let thread = rank.waves.selected_number().or(of_host);
    let text = |text| Value {
        text,
        ..Value::default()
    };
    let integer = |number: u32| Value {
        number: Some(Number::Integer(number.into())),
        ..text(number.to_string())
    };
    let wave = (rank.waves.selected_id()).map(|id| format!("\"{}\"", id.position()));
    [
        ("$rank", integer(rank.program.process.rank.0)),
        ("$_thread", integer(thread.unwrap_or(0))),
        ("$_wave_id", text(wave.unwrap_or("void".to_owned()))),
    ]
}
