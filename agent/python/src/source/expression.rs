//! Expressions, and the variables in them.

use std::collections::BTreeSet;

use super::scopes;
use super::tokens::Token;

/// This also bounds the depth of an expression.
const MAX_TOKENS: usize = 200;
/// From the loosest to the tightest.
const BINARY: [&[&str]; 7] = [
    &["if", "else", "for", ":=", "=", ":"],
    &["or"],
    &["and"],
    &["<", ">", "<=", ">=", "==", "!=", "is", "in", "not"],
    &["|", "^", "&", "<<", ">>"],
    &["+", "-"],
    &["*", "/", "//", "%", "@", "**"],
];
const COMPARISON: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Name(String),
    Attribute(Box<Self>, String),
    Item(Box<Self>, Box<Self>),
    Length(Box<Self>),
    /// A number, a string with its quotes, `None`, `True` or `False`.
    Literal(String),
    /// `not`, `-` or `abs`.
    Unary(&'static str, Box<Self>),
    Binary(&'static str, Box<Self>, Box<Self>),
    /// Its value cannot be told from these parts.
    Other(Vec<Self>),
}

/// What an expression does with an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    /// It asks whether it is true, or is `None`.
    Tested,
    Number,
    Other,
}

impl Expression {
    pub fn parse(tokens: &[Token]) -> Self {
        if tokens.len() > MAX_TOKENS {
            return Self::Other(Vec::new());
        }
        let hidden = scopes::inner_names(tokens);
        Self::group(Parser { tokens, hidden }.list())
    }

    fn group(mut parts: Vec<Self>) -> Self {
        match parts.len() {
            1 => parts.remove(0),
            _ => Self::Other(parts),
        }
    }

    /// Its text, if it names a variable, a part of one, or the length of either.
    pub fn as_variable(&self) -> Option<String> {
        Some(match self {
            Self::Name(name) => name.clone(),
            Self::Attribute(object, name) => format!("{}.{name}", object.as_variable()?),
            Self::Length(object) => format!("len({})", object.as_variable()?),
            Self::Item(object, index) => {
                let index = match &**index {
                    Self::Literal(text) => text.clone(),
                    other => other.as_variable()?,
                };
                format!("{}[{index}]", object.as_variable()?)
            }
            _ => return None,
        })
    }

    /// The variables in it, in order.
    pub fn operands(&self, usage: Usage) -> Vec<(&Self, Usage)> {
        let (parts, usage) = match self {
            Self::Item(_, index) if self.as_variable().is_some() => {
                return [vec![(self, usage)], index.operands(Usage::Other)].concat();
            }
            _ if self.as_variable().is_some() => return vec![(self, usage)],
            Self::Name(_) | Self::Literal(_) => return Vec::new(),
            Self::Unary("not", part) => (vec![&**part], Usage::Tested),
            Self::Unary(_, part) => (vec![&**part], Usage::Number),
            Self::Binary(operator, left, right) => {
                let usage = match *operator {
                    "and" | "or" | "is" | "is not" => Usage::Tested,
                    "in" | "not" => Usage::Other,
                    _ => Usage::Number,
                };
                (vec![&**left, &**right], usage)
            }
            Self::Attribute(part, _) | Self::Length(part) => (vec![&**part], Usage::Other),
            Self::Item(object, index) => (vec![&**object, &**index], Usage::Other),
            Self::Other(parts) => (Vec::from_iter(parts), Usage::Other),
        };
        parts.iter().flat_map(|it| it.operands(usage)).collect()
    }
}

/// It takes any tokens, and passes over what it does not know.
struct Parser<'a> {
    tokens: &'a [Token<'a>],
    /// Names that do not mean the frame's variables here.
    hidden: BTreeSet<&'a str>,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        self.tokens.first().map_or("", |token| token.text)
    }

    fn next(&mut self) -> Option<&'a Token<'a>> {
        self.tokens.split_off_first()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.peek() == text && self.next().is_some()
    }

    fn is_at_end(&self) -> bool {
        matches!(self.peek(), "" | ")" | "]" | "}")
    }

    /// Up to and with the closing bracket.
    fn list(&mut self) -> Vec<Expression> {
        let mut parts = Vec::new();
        while !self.is_at_end() {
            // The name of a keyword argument is no variable.
            if matches!(self.tokens, [name, sign, ..] if sign.text == "=" && name.depth > 0) {
                self.tokens = &self.tokens[2..];
            }
            parts.push(self.binary(0));
            if self.eat(",") && self.is_at_end() {
                parts.push(Expression::Other(Vec::new()));
            }
        }
        self.next();
        parts
    }

    fn binary(&mut self, least_level: usize) -> Expression {
        let mut left = self.unary();
        let mut is_chain = false;
        while let Some((level, mut operator)) = self.operator().filter(|it| it.0 >= least_level) {
            self.next();
            if (operator == "is" && self.eat("not")) || (operator == "not" && self.eat("in")) {
                operator = if operator == "is" { "is not" } else { "in" };
            }
            let right = self.binary(level + 1);
            left = match level == 0 || (level == COMPARISON && is_chain) {
                true => Expression::Other(vec![left, right]),
                false => Expression::Binary(operator, left.into(), right.into()),
            };
            is_chain = level == COMPARISON;
        }
        left
    }

    fn operator(&self) -> Option<(usize, &'static str)> {
        let mut levels = BINARY.iter().enumerate();
        levels.find_map(|(level, all)| Some((level, *all.iter().find(|it| **it == self.peek())?)))
    }

    fn unary(&mut self) -> Expression {
        if self.eat("not") {
            return Expression::Unary("not", self.binary(COMPARISON).into());
        }
        if self.eat("-") {
            return match self.unary() {
                Expression::Literal(text) => Expression::Literal(format!("-{text}")),
                other => Expression::Unary("-", other.into()),
            };
        }
        let mut value = self.atom();
        loop {
            value = if self.eat(".") {
                let name = self.next().map_or("", |token| token.text);
                Expression::Attribute(value.into(), name.to_owned())
            } else if self.eat("[") {
                Expression::Item(value.into(), Expression::group(self.list()).into())
            } else if self.eat("(") {
                call(value, self.list())
            } else {
                return value;
            };
        }
    }

    fn atom(&mut self) -> Expression {
        let unknown = Expression::Other(Vec::new());
        let Some(token) = (!self.is_at_end()).then(|| self.next()).flatten() else {
            return unknown;
        };
        let is_literal = |c: char| c.is_ascii_digit() || "\"'".contains(c);
        match token.text {
            "(" => Expression::group(self.list()),
            "[" | "{" => Expression::Other(self.list()),
            name if self.hidden.contains(name) => unknown,
            name if token.is_name() => Expression::Name(name.to_owned()),
            text @ ("None" | "True" | "False") => Expression::Literal(text.to_owned()),
            text if text.contains(is_literal) => Expression::Literal(text.to_owned()),
            _ => Expression::Other(vec![self.unary()]),
        }
    }
}

fn call(function: Expression, mut arguments: Vec<Expression>) -> Expression {
    match (function, arguments.len()) {
        (Expression::Name(name), 1) if name == "len" => {
            Expression::Length(arguments.remove(0).into())
        }
        (Expression::Name(name), 1) if name == "abs" => {
            Expression::Unary("abs", arguments.remove(0).into())
        }
        _ => Expression::Other(arguments),
    }
}
