//! JUnit's XML, which test dashboards read. Each finding is a test that fails.

use std::collections::BTreeMap;

use askama::Template;
use whyhang_model::printable;

use super::results::{Standing, results};
use super::text;
use crate::report::Report;

#[derive(Template)]
#[template(path = "junit.xml")]
struct Document {
    cases: Vec<TestCase>,
    headline: String,
}

struct TestCase {
    name: String,
    rule: String,
    /// The name of the element that says why it has not passed.
    element: &'static str,
    summary: String,
    details: String,
    file: Option<(String, u32)>,
}

impl Document {
    fn count(&self, element: &str) -> usize {
        self.cases.iter().filter(|it| it.element == element).count()
    }

    /// Then there is one test that passes, since some readers take a file without any for an error.
    fn has_passed(&self) -> bool {
        self.count("failure") + self.count("error") == 0
    }

    fn total(&self) -> usize {
        self.cases.len() + usize::from(self.has_passed())
    }
}

pub fn render(report: &Report) -> String {
    let mut counts = BTreeMap::<String, u32>::new();
    let cases = results(report).into_iter().map(|result| {
        let first = result.places.first();
        let mut name =
            result.rule.clone() + &first.map_or(String::new(), |it| format!(" at {}", it.name()));
        // Dashboards keep one test of each name.
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            name += &format!(" ({count})");
        }
        let places = result
            .places
            .iter()
            .map(|it| format!("{}: {}", it.name(), it.words));
        let lines = [result.summary.clone()]
            .into_iter()
            .chain(places)
            .chain(result.details);
        TestCase {
            name: xml_text(&name),
            element: match result.standing {
                Standing::Failure => "failure",
                Standing::Incomplete => "error",
                Standing::Remark | Standing::Suppressed(_) => "skipped",
            },
            summary: xml_text(&match result.standing {
                Standing::Suppressed(rule) => format!("Suppressed by `{rule}`."),
                _ => result.summary,
            }),
            details: Vec::from_iter(lines.map(|line| xml_text(&line))).join("\n"),
            file: first
                .and_then(|it| it.source)
                .map(|it| (xml_text(&it.path), it.line)),
            rule: result.rule,
        }
    });
    let document = Document {
        cases: cases.collect(),
        headline: xml_text(&text::headline(report).0),
    };
    document.to_string() + "\n"
}

/// XML has no way to write some characters. The template escapes those that it would obey.
fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
