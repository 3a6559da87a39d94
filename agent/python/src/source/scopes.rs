//! The function that a line belongs to, and the names that are its own.

use std::collections::BTreeSet;

use super::statements::Statement;
use super::tokens::{self, Token};

pub const MODULE: &str = "<module>";

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub body: &'a [Statement<'a>],
    /// Where its code object may begin: at its `def`, or at a decorator above that.
    pub first_lines: (u32, u32),
    /// The outermost function around it, which may be itself.
    outermost: Option<&'a Statement<'a>>,
}

impl<'a> Scope<'a> {
    /// `function` is a code object's name, which may be qualified.
    pub fn find(module: &'a [Statement<'a>], function: &str, line: u32) -> Option<Self> {
        let name = function.rsplit('.').next()?;
        let (mut body, mut outermost) = (module, None);
        let mut found = (name == MODULE).then_some(Self {
            body,
            first_lines: (0, u32::MAX),
            outermost,
        });
        while let Some(at) = body.iter().rposition(|it| it.line() <= line) {
            let (statement, above) = (&body[at], body[..at].iter().rev());
            let first = above.take_while(|it| it.keyword() == "@").last();
            body = &statement.body;
            outermost = outermost.or((statement.keyword() == "def").then_some(statement));
            if statement.is_definition() && statement.tokens.get(1)?.text == name {
                found = Some(Self {
                    body,
                    first_lines: (first.unwrap_or(statement).line(), statement.line()),
                    outermost,
                });
            }
        }
        found
    }

    /// Names that may be variables of the function, or of one around it. All others are global.
    pub fn local_names(&self) -> BTreeSet<&'a str> {
        let statements = self.outermost.iter().flat_map(|it| it.walk(&|_| true));
        let mut bound = BTreeSet::new();
        for statement in statements {
            let tokens = &statement.tokens[..];
            let targets = match statement.keyword() {
                "def" | "class" | "import" | "from" | "case" | "with" | "except" => tokens,
                "for" => statement.iteration().unwrap_or_default().0,
                _ => assigned(tokens),
            };
            let named = tokens.windows(2).filter(|pair| pair[1].text == ":=");
            bound.extend(plain_names(targets).chain(named.map(|pair| pair[0].text)));
        }
        bound
    }
}

/// What stands before a statement's last `=`, or before its `+=` or the like.
pub fn assigned<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    let last = (tokens.iter()).rposition(|token| token.depth == 0 && token.is_assignment());
    &tokens[..last.unwrap_or(0)]
}

/// Names without an attribute or a subscript, that are no attribute themselves.
pub fn plain_names<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    let is_plain = |&at: &usize| {
        tokens[at].is_name()
            && tokens[..at].last().is_none_or(|it| it.text != ".")
            && (tokens.get(at + 1)).is_none_or(|it| !matches!(it.text, "." | "["))
    };
    (0..tokens.len()).filter(is_plain).map(|at| tokens[at].text)
}

/// The variables of the comprehensions and lambdas in an expression.
pub fn inner_names<'a>(tokens: &[Token<'a>]) -> BTreeSet<&'a str> {
    let lists = tokens.iter().enumerate().filter_map(|(at, token)| {
        let end = match token.text {
            "for" => "in",
            "lambda" => ":",
            _ => return None,
        };
        Some(&tokens[at..at + tokens::find(&tokens[at..], end)?])
    });
    lists.flat_map(plain_names).collect()
}
