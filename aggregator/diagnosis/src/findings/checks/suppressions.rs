//! The rules by which a user silences known faults, one on each line: `leak: libpetsc*`.

use regex_lite::{Regex, RegexBuilder};
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_model::Suppression;

use crate::findings::{CallEnd, FindingKind};

const MAX_RULES: usize = 2000;
const MAX_PATTERN_BYTES: usize = 1000;
const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];

/// The error names the line, and says what to write.
pub fn parse(text: &str) -> Result<Vec<Suppression>, String> {
    let text = text.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(|line| {
        // A C++ lambda's name may have a `#` in it.
        let comment = line
            .match_indices('#')
            .find(|&(at, _)| !line[..at].ends_with(|c: char| !c.is_whitespace()));
        line[..comment.map_or(line.len(), |(at, _)| at)].trim_matches(is_blank)
    });
    let rules = lines.zip(1..).filter(|(line, _)| !line.is_empty());
    let rules =
        rules.map(|(line, number)| rule(line).map_err(|why| format!("line {number} {why}")));
    match rules.collect::<Result<Vec<_>, _>>()? {
        rules if rules.len() > MAX_RULES => Err(format!(
            "it has more than {MAX_RULES} rules; join some with `*`"
        )),
        rules => Ok(rules),
    }
}

/// With the marks that editors leave unseen, and DOS's end of a file.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || ['\u{feff}', '\u{200b}', '\u{1a}'].contains(&character)
}

fn rule(line: &str) -> Result<Suppression, String> {
    let unquoted = |text: &str| {
        text.trim_matches(is_blank)
            .trim_matches(QUOTES)
            .trim_matches(is_blank)
            .to_owned()
    };
    let kinds = Vec::from_iter(FindingKind::OF_CHECKS.iter().map(|kind| kind.name()));
    let splits = [line.split_once(':'), line.split_once(char::is_whitespace)];
    let known = splits.into_iter().flatten().find_map(|(kind, pattern)| {
        let kind = unquoted(kind).to_lowercase().replace(['_', ' '], "-");
        (kind == "*" || kinds.contains(&kind)).then_some((kind, unquoted(pattern)))
    });
    match known {
        Some((_, pattern)) if pattern.is_empty() => {
            Err("has no pattern; give a function, file, FILE:LINE or library after the colon, or `*` for all".into())
        }
        Some((_, pattern)) if pattern.len() > MAX_PATTERN_BYTES || pattern.contains(char::is_control) => {
            Err(format!("has a pattern with a control character, or of more than {MAX_PATTERN_BYTES} bytes; shorten it with `*`"))
        }
        Some((kind, pattern)) => Ok(Suppression { kind: Some(kind).filter(|it| it != "*"), pattern }),
        None => Err(format!(
            "does not begin with a kind and a colon: {:?}. Write it like `leak: libpetsc*` or `*: solver.c:42`. The kinds are {}",
            String::from_iter(line.chars().take(80)),
            kinds.join(", ")
        )),
    }
}

/// `leak: libpetsc*`
pub fn text(rule: &Suppression) -> String {
    format!("{}: {}", rule.kind.as_deref().unwrap_or("*"), rule.pattern)
}

pub(super) struct Matcher<'a>(Vec<CompiledRule<'a>>);

struct CompiledRule<'a> {
    rule: &'a Suppression,
    pattern: Regex,
    is_used: bool,
}

impl<'a> Matcher<'a> {
    pub fn new(rules: &'a [Suppression]) -> Self {
        let rules = rules
            .iter()
            .filter(|it| it.pattern.len() <= MAX_PATTERN_BYTES);
        Self(Vec::from_iter(rules.take(10 * MAX_RULES).filter_map(
            |rule| {
                let pattern = rule.pattern.trim_start_matches("./").trim_end_matches("()");
                let parts = Vec::from_iter(pattern.split('*').map(regex_lite::escape));
                // It may leave out folders and scopes in front, and a library's version behind.
                let pattern = format!(r"(^|/|::|\.){}(\.so)?(\.[0-9.]+)?$", parts.join(".*"));
                let pattern = RegexBuilder::new(&pattern)
                    .case_insensitive(true)
                    .build()
                    .ok()?;
                Some(CompiledRule {
                    rule,
                    pattern,
                    is_used: false,
                })
            },
        )))
    }

    /// The first rule that names any frame of these calls.
    pub fn find(&mut self, kind: FindingKind, calls: &[CallEnd]) -> Option<&'a Suppression> {
        if self.0.is_empty() {
            return None;
        }
        let frames = calls.iter().flat_map(|call| &call.position.path);
        let names = Vec::from_iter(
            frames
                .flat_map(names)
                .chain(calls.iter().map(|it| it.call_name().to_owned())),
        );
        let (kind, mut first) = (kind.name(), None);
        for compiled in &mut self.0 {
            if compiled.rule.kind.as_ref().is_none_or(|own| *own == kind)
                && names.iter().any(|name| compiled.pattern.is_match(name))
            {
                compiled.is_used = true;
                first = first.or(Some(compiled.rule));
            }
        }
        first
    }

    pub fn unused(&self) -> Vec<&'a Suppression> {
        Vec::from_iter(self.0.iter().filter(|it| !it.is_used).map(|it| it.rule))
    }
}

fn names(frame: &ShownFrame) -> impl Iterator<Item = String> {
    let lines = (frame.source.into_iter())
        .flat_map(|it| [it.path.clone(), format!("{}:{}", it.path, it.line)]);
    [frame.function, frame.module]
        .into_iter()
        .flatten()
        .map(str::to_owned)
        .chain(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(file: &str) -> Vec<String> {
        Vec::from_iter(parse(file).unwrap().iter().map(text))
    }

    #[test]
    fn rules_are_read_as_people_type_them() {
        for file in [
            "buffered-send: a.c:7\n*: Grid::{lambda#1}\n",
            "# known\r\n\r\n  Buffered_Send : \"a.c:7\"  # why\r\n*:Grid::{lambda#1}",
            "\u{feff}buffered send:\u{a0}“a.c:7”\r*\tGrid::{lambda#1}\r\u{1a}",
            "BUFFERED-SEND a.c:7\n* Grid::{lambda#1}",
        ] {
            assert_eq!(
                rules(file),
                ["buffered-send: a.c:7", "*: Grid::{lambda#1}"],
                "{file:?}"
            );
        }
    }

    #[test]
    fn a_wrong_rule_is_refused_with_its_line() {
        for (line, words) in [
            ("a.c:7", "type-mismatch"),
            ("leaks: a", "\"leaks: a\""),
            ("leak:", "no pattern"),
        ] {
            let error = parse(&format!("\r\nleak: a\r\n{line}\r\n")).unwrap_err();
            assert!(
                error.starts_with("line 3 ") && error.contains(words),
                "{error}"
            );
        }
    }
}
