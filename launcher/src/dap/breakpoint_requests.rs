//! The requests that set breakpoints, and the editor's notation for hit counts and log messages.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use whyhang_analysis::wording::english;
use whyhang_model::debug::{Catch, ExceptionEvent, LocationSpec, LogPart, Trigger};

use super::adapter::Adapter;
use super::breakpoints::{List, Wanted};
use super::editor::own_path;
use crate::repl;

const FILTERS: [(&str, &str, Catch); 2] = [
    (
        "throw",
        "C++: any throw",
        Catch::Exception(ExceptionEvent::Throw, None),
    ),
    ("nan", "Invalid floating-point operation (NaN)", Catch::Nan),
];

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    condition: Option<String>,
    hit_condition: Option<String>,
    log_message: Option<String>,
}

#[derive(Deserialize)]
pub struct LineArguments {
    source: Source,
    breakpoints: Option<Vec<LineBreakpoint>>,
    lines: Option<Vec<u32>>,
}

#[derive(Deserialize)]
struct Source {
    path: Option<String>,
    name: Option<String>,
}

#[derive(Deserialize)]
struct LineBreakpoint {
    line: u32,
    #[serde(flatten)]
    options: Options,
}

#[derive(Deserialize)]
pub struct Several<T> {
    breakpoints: Vec<T>,
}

#[derive(Deserialize)]
pub struct FunctionBreakpoint {
    name: String,
    #[serde(flatten)]
    options: Options,
}

#[derive(Deserialize)]
pub struct FilterArguments {
    filters: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataArguments {
    variables_reference: Option<u64>,
    name: String,
    frame_id: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataBreakpoint {
    data_id: String,
    access_type: Option<String>,
    #[serde(flatten)]
    options: Options,
}

pub fn exception_filters() -> Value {
    json!(FILTERS.map(|(filter, label, _)| json!({"filter": filter, "label": label})))
}

impl Adapter {
    pub fn set_line_breakpoints(&mut self, arguments: LineArguments) -> Result<Value> {
        let Source { path, name } = arguments.source;
        let path = own_path(&path.or(name).context("Give the `path` of the source.")?);
        let bare = |line| LineBreakpoint {
            line,
            options: Options::default(),
        };
        let lines = arguments.lines.into_iter().flatten();
        let all = arguments
            .breakpoints
            .unwrap_or_else(|| lines.map(bare).collect());
        let wanted = Vec::from_iter(all.into_iter().map(|it| {
            let (file, line) = (Some(path.clone()), self.editor.own_line(it.line));
            it.options
                .with(Trigger::Reach(LocationSpec::Line { file, line }))
        }));
        Ok(self.replace_breakpoints(List::Lines(path), wanted))
    }

    pub fn set_function_breakpoints(&mut self, all: Several<FunctionBreakpoint>) -> Value {
        let wanted = all.breakpoints.into_iter().map(|it| {
            let spec = repl::location(it.name.trim()).map_err(anyhow::Error::msg)?;
            it.options.with(Trigger::Reach(spec))
        });
        self.replace_breakpoints(List::Functions, wanted.collect())
    }

    pub fn set_catchpoints(&mut self, arguments: FilterArguments) -> Value {
        let wanted = arguments.filters.iter().map(|name| {
            let found = FILTERS.into_iter().find(|it| it.0 == name);
            let (.., catch) = found.with_context(|| format!("There is no filter `{name}`."))?;
            Options::default().with(Trigger::Catch(catch))
        });
        self.replace_breakpoints(List::Exceptions, wanted.collect())
    }

    pub fn describe_watchpoint(&mut self, arguments: DataArguments) -> Result<Value> {
        let (place, expression) = match arguments.variables_reference.filter(|&it| it > 0) {
            Some(parent) => self.variables.child(parent, &arguments.name)?,
            None => (self.place(arguments.frame_id)?, arguments.name),
        };
        if expression.is_empty() {
            return Ok(json!({"dataId": null, "description": "This value has no address."}));
        }
        let description = format!("{expression} in {}", english::ranks(&place.ranks));
        let all = &mut self.breakpoints.watchable;
        all.push((place, expression));
        Ok(
            json!({"dataId": (all.len() - 1).to_string(), "description": description,
            "accessTypes": ["write", "read", "readWrite"], "canPersist": false}),
        )
    }

    pub fn set_watchpoints(&mut self, all: Several<DataBreakpoint>) -> Value {
        let wanted = Vec::from_iter(all.breakpoints.into_iter().map(|it| {
            let index = it.data_id.parse::<usize>().ok();
            let found = index.and_then(|index| self.breakpoints.watchable.get(index));
            let (place, text) = found.cloned().context("Choose the variable again.")?;
            let mut wanted = it.options.with(match it.access_type.as_deref() {
                Some("read") => Trigger::Read(text),
                Some("readWrite") => Trigger::Access(text),
                _ => Trigger::Change(text),
            })?;
            wanted.place = Some(place);
            Ok(wanted)
        }));
        self.replace_breakpoints(List::Data, wanted)
    }
}

impl Options {
    fn with(self, trigger: Trigger) -> Result<Wanted> {
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let hits = given(self.hit_condition).map(|text| hit_count(&text));
        let (ignore_count, is_temporary) = hits.transpose()?.unwrap_or_default();
        let message = given(self.log_message);
        ensure!(
            !is_temporary || message.is_none(),
            "A log point cannot end after one hit. Write its hit count like 5 or >5."
        );
        Ok(Wanted {
            trigger,
            condition: given(self.condition),
            is_temporary,
            ignore_count,
            log: message.map(|text| log_parts(&text)).transpose()?,
            place: None,
        })
    }
}

/// How many hits pass, and whether only the one after them stops.
fn hit_count(text: &str) -> Result<(u32, bool)> {
    let number = text.trim().trim_start_matches(['>', '=']);
    let relation = &text.trim()[..text.trim().len() - number.len()];
    match (relation, number.trim().parse::<u32>()) {
        (">", Ok(count)) => Ok((count, false)),
        ("" | ">=", Ok(count)) => Ok((count.saturating_sub(1), false)),
        ("=" | "==", Ok(count @ 1..)) => Ok((count - 1, true)),
        _ => bail!("Write the hit count like 5, >5 or ==5."),
    }
}

/// Expressions stand in braces. A doubled brace stands for itself.
fn log_parts(mut rest: &str) -> Result<Vec<LogPart>> {
    let (mut parts, mut text) = (Vec::new(), String::new());
    while let Some(at) = rest.find(['{', '}']) {
        let (brace, after) = rest[at..].split_at(1);
        text += &rest[..at];
        if brace == "}" || after.starts_with('{') {
            text += brace;
            rest = after.strip_prefix(brace).unwrap_or(after);
            continue;
        }
        let advice = "Close each { of the message with a }, or write {{ for a plain one.";
        let (expression, after) = after.split_once('}').context(advice)?;
        parts.push(LogPart::Text(std::mem::take(&mut text)));
        parts.push(LogPart::Value(expression.trim().to_owned(), None));
        rest = after;
    }
    parts.push(LogPart::Text(text + rest + "\n"));
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hit_count_names_the_first_hit_that_stops() {
        let counts = ["3", " >= 3", ">2", "==3", "0"].map(|text| hit_count(text).unwrap());
        assert_eq!(
            counts,
            [(2, false), (2, false), (2, false), (2, true), (0, false)]
        );
        assert!(
            ["%2", "=>3", "==0", "x"]
                .iter()
                .all(|text| hit_count(text).is_err())
        );
    }

    #[test]
    fn braces_hold_expressions_unless_they_are_doubled() {
        let typed = |text| LogPart::as_typed(&log_parts(text).unwrap());
        assert_eq!(typed("{{i}} = { a[i] }é"), r#""{i} = %Vé\n", a[i]"#);
        assert!(log_parts("{i").is_err());
    }
}
