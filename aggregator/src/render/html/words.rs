//! Text on its way to the page. A target's words pass through [`name`], [`function`] or
//! [`sentence`], and the template escapes what HTML would obey.

use whyhang_analysis::messages::fold::Peers;
use whyhang_analysis::messages::words::Predicate;
use whyhang_model::{RankSet, printable};

use crate::render::page::short_name;

const MAX_NAME: usize = 200;
const MAX_SENTENCE: usize = 1500;

/// What is said of some ranks, without them as its subject.
pub struct Statement {
    pub words: String,
    /// The same of a single one, up to the peer if that depends on the rank.
    pub of_one: String,
    /// How far that peer is from the rank, and the words after it.
    pub peer: Option<(i64, String)>,
}

impl Statement {
    pub fn new(ranks: &RankSet, predicate: impl Fn(&RankSet) -> Predicate) -> Self {
        let one = predicate(&ranks.first().map(RankSet::from).unwrap_or_default());
        let (of_one, peer) = match one.peers {
            Some(Peers::Offset(offset)) => (one.before, Some((offset, sentence(&one.after)))),
            _ => (one.to_string(), None),
        };
        Self {
            words: sentence(&predicate(ranks).to_string()),
            of_one: sentence(&of_one),
            peer,
        }
    }
}

pub fn name(text: &str) -> String {
    clip(text, MAX_NAME)
}

pub fn function(text: &str) -> String {
    name(&short_name(text))
}

pub fn sentence(text: &str) -> String {
    clip(text, MAX_SENTENCE)
}

pub fn left_out(what: &str) -> String {
    format!("Left out: {what}. The JSON report has all.")
}

/// Each stretch of prose, with the code that follows it between backticks. A lone backtick stays.
pub fn code_spans(mut text: &str) -> Vec<(&str, &str)> {
    let mut spans = Vec::new();
    while let Some((prose, rest)) = text.split_once('`')
        && let Some((code, rest)) = rest.split_once('`')
    {
        spans.push((prose, code));
        text = rest;
    }
    spans.push((text, ""));
    spans
}

fn clip(text: &str, length: usize) -> String {
    let text = printable(text);
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backticks_mark_code_only_in_pairs() {
        assert_eq!(
            code_spans("`a` calls `b c` in d`e"),
            [("", "a"), (" calls ", "b c"), (" in d`e", "")]
        );
    }
}
