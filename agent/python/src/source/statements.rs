//! The tree of a file's statements.

use std::iter::Peekable;
use std::vec;

use super::tokens::{self, LogicalLine, Token};

/// CPython's own limit.
const MAX_NESTING: usize = 100;
const COMPOUND: [&str; 13] = [
    "if", "elif", "else", "for", "while", "try", "except", "finally", "with", "def", "class",
    "match", "case",
];

/// A simple statement, or one clause of a compound one.
pub struct Statement<'a> {
    /// Never empty. Of a clause, its header without `async` and the colon.
    pub tokens: Vec<Token<'a>>,
    pub body: Vec<Statement<'a>>,
}

impl<'a> Statement<'a> {
    /// Its first token, but for `match` and `case` where they are ordinary names.
    pub fn keyword(&self) -> &'a str {
        match self.tokens[0].text {
            "match" | "case" if self.body.is_empty() => "",
            text => text,
        }
    }

    pub fn after_keyword(&self) -> &[Token<'a>] {
        &self.tokens[1..]
    }

    pub fn line(&self) -> u32 {
        self.tokens[0].line
    }

    /// Its body does not count.
    pub fn has_line(&self, line: u32) -> bool {
        (self.tokens.last()).is_some_and(|last| (self.line()..=last.line).contains(&line))
    }

    pub fn is_definition(&self) -> bool {
        matches!(self.keyword(), "def" | "class")
    }

    /// The targets and the iterable of a `for`.
    pub fn iteration(&self) -> Option<(&[Token<'a>], &[Token<'a>])> {
        let at = tokens::find(&self.tokens, "in").filter(|_| self.keyword() == "for")?;
        Some((&self.tokens[1..at], &self.tokens[at + 1..]))
    }

    /// Itself and all within it. The bodies of the statements that `enters` refuses are left out.
    pub fn walk(&self, enters: &impl Fn(&Self) -> bool) -> Vec<&Self> {
        let inner = self.body.iter().flat_map(|it| match enters(it) {
            true => it.walk(enters),
            false => vec![it],
        });
        std::iter::once(self).chain(inner).collect()
    }
}

pub fn parse(source: &str) -> Option<Vec<Statement<'_>>> {
    block(
        &mut tokens::logical_lines(source)?.into_iter().peekable(),
        0,
        0,
    )
}

fn block<'a>(
    lines: &mut Peekable<vec::IntoIter<LogicalLine<'a>>>,
    least_indent: usize,
    nesting: usize,
) -> Option<Vec<Statement<'a>>> {
    (nesting <= MAX_NESTING).then_some(())?;
    let mut statements = Vec::new();
    while let Some(line) = lines.next_if(|line| line.indent >= least_indent) {
        let tokens = &line.tokens[usize::from(line.tokens[0].text == "async")..];
        let Some(colon) = header_end(tokens) else {
            statements.extend(simple(tokens));
            continue;
        };
        let mut body = Vec::from_iter(simple(&tokens[colon + 1..]));
        if body.is_empty() {
            body = block(lines, line.indent + 1, nesting + 1)?;
        }
        let tokens = tokens[..colon].to_vec();
        statements.push(Statement { tokens, body });
    }
    Some(statements)
}

fn header_end(tokens: &[Token]) -> Option<usize> {
    let first = tokens.first().filter(|it| COMPOUND.contains(&it.text))?;
    let colon = tokens::find(tokens, ":")?;
    // `match: int = 0` is an assignment.
    (colon > 1 || !first.is_name()).then_some(colon)
}

fn simple<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = Statement<'a>> {
    let parts = tokens.split(|token| token.text == ";");
    parts.filter(|it| !it.is_empty()).map(|tokens| Statement {
        tokens: tokens.to_vec(),
        body: Vec::new(),
    })
}
