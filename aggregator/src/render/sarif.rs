//! SARIF 2.1.0, which code review tools and editors read.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use whyhang_model::printable;

use super::json::to_text;
use super::results::{ListedResult, Place, Standing, results};
use crate::report::Report;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'+');
const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const MAX_RELATED_PLACES: usize = 100;

pub fn render(report: &Report) -> String {
    let results = results(report);
    let rules = Vec::from_iter(BTreeSet::from_iter(results.iter().map(|it| &*it.rule)));
    let descriptors = rules.iter().map(|rule| {
        json!({ "id": rule, "shortDescription": { "text": format!("MPI: {}", rule.replace('-', " ")) } })
    });
    let gaps = report.gaps().map(|(gap, ranks)| {
        let who = whyhang_analysis::wording::english::ranks_or_job(ranks);
        json!({ "level": "warning", "message": message(&format!("{who}: {}. {}", gap.why, gap.remedy)) })
    });
    let results_as_json = results.iter().map(|it| result(report, it, &rules));
    to_text(&json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "whyhang",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(descriptors),
            } },
            "invocations": [{
                "executionSuccessful": results.iter().all(|it| it.standing != Standing::Incomplete),
                "toolExecutionNotifications": Vec::from_iter(gaps),
            }],
            "results": Vec::from_iter(results_as_json),
            "properties": { "verdict": report.verdict() },
        }],
    }))
}

fn result(report: &Report, result: &ListedResult, rules: &[&str]) -> Value {
    let words = Vec::from_iter(
        [&result.summary]
            .into_iter()
            .chain(&result.details)
            .map(String::as_str),
    );
    let first = result
        .places
        .iter()
        .position(|it| it.source.is_some())
        .unwrap_or(0);
    let others = result
        .places
        .iter()
        .enumerate()
        .filter(|&(index, _)| index != first);
    let related = others.take(MAX_RELATED_PLACES).map(|(index, place)| {
        let mut location = location(report, place);
        location["id"] = json!(index);
        location
    });
    // Some readers refuse a file in which a result has no location.
    let whole_project = || json!({ "physicalLocation": { "artifactLocation": { "uri": "." } } });
    let mut value = json!({
        "ruleId": result.rule,
        "ruleIndex": rules.partition_point(|&rule| rule < &*result.rule),
        "level": match result.standing {
            Standing::Failure | Standing::Incomplete => "error",
            Standing::Remark | Standing::Suppressed(_) => "note",
        },
        "message": message(&words.join(" ")),
        "locations": [result.places.get(first).map_or_else(whole_project, |it| location(report, it))],
        "relatedLocations": Vec::from_iter(related),
        "suppressions": [],
    });
    if let Standing::Suppressed(rule) = &result.standing {
        value["suppressions"] = json!([{ "kind": "external", "justification": rule }]);
    }
    value
}

/// Brackets would make a link, and braces a placeholder.
fn message(text: &str) -> Value {
    let escapes = [
        ("\\", "\\\\"),
        ("[", "\\["),
        ("]", "\\]"),
        ("{", "{{"),
        ("}", "}}"),
    ];
    let text = (escapes.iter()).fold(printable(text), |text, (from, to)| text.replace(from, to));
    json!({ "text": text })
}

fn location(report: &Report, place: &Place) -> Value {
    let path = place
        .source
        .map(|it| &*it.path)
        .or(place.module)
        .unwrap_or(".");
    let mut value = json!({
        "message": message(&place.words),
        "physicalLocation": { "artifactLocation": { "uri": uri(path) } },
    });
    if let Some(source) = place.source.filter(|it| it.line > 0) {
        value["physicalLocation"]["region"] = json!({ "startLine": source.line });
        if let Some(text) = report.snapshot.symbols.excerpts.get(source) {
            value["physicalLocation"]["region"]["snippet"] = json!({ "text": text });
        }
    }
    if let Some(function) = place.function {
        value["logicalLocations"] = json!([{ "fullyQualifiedName": function, "kind": "function" }]);
    }
    value
}

/// A compiler records `build/../src/a.c` as it was given, and readers compare paths as text.
fn uri(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/').filter(|it| !["", "."].contains(it)) {
        match segment == ".." && segments.last().is_some_and(|&last| last != "..") {
            true => drop(segments.pop()),
            false => segments.push(segment),
        }
    }
    let escaped = utf8_percent_encode(&segments.join("/"), RESERVED).to_string();
    match path.starts_with('/') {
        true => format!("file:///{escaped}"),
        false if escaped.is_empty() => ".".to_owned(),
        false => escaped,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_become_plain_uris() {
        assert_eq!(uri("/a b/build/../src/./ü.c"), "file:///a%20b/src/%C3%BC.c");
        assert_eq!(uri("../../c:d.py"), "../../c%3Ad.py");
    }
}
