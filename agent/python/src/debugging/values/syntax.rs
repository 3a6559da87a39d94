//! The expressions that are typed at the prompt. Unlike the parser for findings, which passes over
//! what it does not know, this one refuses it.

use whyhang_model::debug::EvalError;

use crate::source::tokens::{self, Token};

const MAX_TOKENS: usize = 500;
const MAX_DEPTH: usize = 64;
/// From the loosest to the tightest. `not`, the comparisons, the signs and `**` have their own rules.
const LEVELS: [&[&str]; 10] = [
    &["or"],
    &["and"],
    &[],
    &[
        "<", ">", "<=", ">=", "==", "!=", "is not", "is", "not in", "in",
    ],
    &["|"],
    &["^"],
    &["&"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "//", "%", "@"],
];
const NOT: usize = 2;
const COMPARISON: usize = 3;

type Result<T> = std::result::Result<T, EvalError>;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Imaginary(f64),
    Text(String),
    Ellipsis,
    /// `$rank`
    Rank,
    Name(String),
    Attribute(Box<Self>, String),
    Item(Box<Self>, Box<Self>),
    Slice([Option<Box<Self>>; 3]),
    Call(Box<Self>, Vec<Self>),
    Tuple(Vec<Self>),
    List(Vec<Self>),
    Unary(&'static str, Box<Self>),
    Binary(&'static str, Box<Self>, Box<Self>),
    /// `a < b <= c`
    Comparison(Box<Self>, Vec<(&'static str, Self)>),
    /// The condition, and the values if it holds and if not.
    Choice(Box<[Self; 3]>),
}

struct Parser<'a> {
    words: &'a [&'a str],
    depth: usize,
}

pub fn parse(text: &str) -> Result<Node> {
    whole(&words(text)?)
}

/// The sides of `a = b`. `a += b` is read as `a = a + b`.
pub fn parse_assignment(text: &str) -> Result<(Node, Node)> {
    let words = words(text)?;
    let is_sign = |&text: &&str| {
        Token {
            text,
            line: 0,
            depth: 0,
        }
        .is_assignment()
    };
    let at = words
        .iter()
        .position(is_sign)
        .ok_or(EvalError::NotAnAssignment)?;
    let (left, right) = (whole(&words[..at])?, whole(&words[at + 1..])?);
    let operator = words[at].trim_end_matches('=');
    let known = LEVELS
        .iter()
        .copied()
        .flatten()
        .chain(&["**"])
        .find(|it| **it == operator);
    Ok(match known {
        Some(operator) => (
            left.clone(),
            Node::Binary(operator, left.into(), right.into()),
        ),
        None => (left, right),
    })
}

/// C's `&&`, `||` and `!` are taken too, since those who know gdb type them.
fn words(text: &str) -> Result<Vec<&str>> {
    let lines = tokens::logical_lines(text).ok_or(EvalError::UnexpectedEnd)?;
    let mut words = Vec::new();
    for token in lines.iter().flat_map(|it| &it.tokens) {
        let joined = match (words.last(), token.text) {
            (Some(&"&"), "&") => "and",
            (Some(&"|"), "|") => "or",
            (Some(&"is"), "not") => "is not",
            (Some(&"not"), "in") => "not in",
            (_, text) => {
                words.push(if text == "!" { "not" } else { text });
                continue;
            }
        };
        words.pop();
        words.push(joined);
    }
    match words.len() > MAX_TOKENS {
        true => Err(EvalError::TooManyTokens { limit: MAX_TOKENS }),
        false => Ok(words),
    }
}

fn whole(words: &[&str]) -> Result<Node> {
    let mut parser = Parser { words, depth: 0 };
    Ok(grouped(parser.list("", Parser::expression)?))
}

/// A comma makes a tuple.
fn grouped((mut items, has_comma): (Vec<Node>, bool)) -> Node {
    items.pop_if(|_| !has_comma).unwrap_or(Node::Tuple(items))
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        self.words.first().unwrap_or(&"")
    }

    /// An empty word is the end.
    fn eat(&mut self, word: &str) -> bool {
        let is_there = self.peek() == word;
        if is_there {
            self.words.split_off_first();
        }
        is_there
    }

    fn eat_any(&mut self, words: &[&'static str]) -> Option<&'static str> {
        words.iter().copied().find(|word| self.eat(word))
    }

    fn unexpected(&self) -> EvalError {
        match self.words {
            [] => EvalError::UnexpectedEnd,
            rest => EvalError::SyntaxError {
                near: rest.join(" "),
            },
        }
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        self.eat(word)
            .then_some(())
            .ok_or_else(|| self.unexpected())
    }

    fn nested(&mut self, part: impl FnOnce(&mut Self) -> Result<Node>) -> Result<Node> {
        if self.depth == MAX_DEPTH {
            return Err(EvalError::NestedTooDeeply { limit: MAX_DEPTH });
        }
        self.depth += 1;
        let node = part(self);
        self.depth -= 1;
        node
    }

    /// The items up to and with `end`, and whether there was a comma.
    fn list(
        &mut self,
        end: &str,
        item: fn(&mut Self) -> Result<Node>,
    ) -> Result<(Vec<Node>, bool)> {
        let (mut items, mut has_comma) = (Vec::new(), false);
        while (end.is_empty() && items.is_empty()) || !self.eat(end) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(end)?;
                break;
            }
            has_comma = true;
        }
        Ok((items, has_comma))
    }

    fn expression(&mut self) -> Result<Node> {
        self.nested(|parser| {
            let value = parser.binary(0)?;
            if !parser.eat("if") {
                return Ok(value);
            }
            let condition = parser.binary(0)?;
            parser.expect("else")?;
            Ok(Node::Choice(
                [condition, value, parser.expression()?].into(),
            ))
        })
    }

    /// With the operators of this level and of the tighter ones.
    fn binary(&mut self, least: usize) -> Result<Node> {
        let mut left = match least <= NOT && self.eat("not") {
            true => Node::Unary("not", self.nested(|it| it.binary(NOT))?.into()),
            false => self.unary()?,
        };
        // Each operator makes the tree one deeper.
        for _ in 0..MAX_DEPTH {
            let Some(level) = (least..LEVELS.len()).find(|&it| LEVELS[it].contains(&self.peek()))
            else {
                return Ok(left);
            };
            let mut chain = Vec::new();
            while (level == COMPARISON || chain.is_empty())
                && let Some(operator) = self.eat_any(LEVELS[level])
            {
                chain.push((operator, self.nested(|it| it.binary(level + 1))?));
            }
            left = match chain.pop_if(|_| level != COMPARISON) {
                Some((operator, right)) => Node::Binary(operator, left.into(), right.into()),
                None => Node::Comparison(left.into(), chain),
            };
        }
        Err(EvalError::NestedTooDeeply { limit: MAX_DEPTH })
    }

    fn unary(&mut self) -> Result<Node> {
        if let Some(sign) = self.eat_any(&["-", "+", "~"]) {
            return Ok(Node::Unary(sign, self.nested(Self::unary)?.into()));
        }
        let base = self.postfix()?;
        Ok(match self.eat("**") {
            true => Node::Binary("**", base.into(), self.nested(Self::unary)?.into()),
            false => base,
        })
    }

    fn postfix(&mut self) -> Result<Node> {
        let mut value = self.atom()?;
        for _ in 0..MAX_DEPTH {
            value = match self.eat_any(&[".", "[", "("]) {
                Some(".") => Node::Attribute(value.into(), self.name()?),
                Some("[") => Node::Item(
                    value.into(),
                    grouped(self.list("]", Self::subscript)?).into(),
                ),
                Some(_) => Node::Call(value.into(), self.list(")", Self::expression)?.0),
                None => return Ok(value),
            };
        }
        Err(EvalError::NestedTooDeeply { limit: MAX_DEPTH })
    }

    fn subscript(&mut self) -> Result<Node> {
        if let Some(rest) = self.words.strip_prefix(&[".", ".", "."]) {
            self.words = rest;
            return Ok(Node::Ellipsis);
        }
        let mut parts = [None, None, None];
        for index in 0..parts.len() {
            if !matches!(self.peek(), ":" | "," | "]") {
                parts[index] = Some(Box::new(self.expression()?));
            }
            if index == 0 && self.peek() != ":" {
                return parts[0]
                    .take()
                    .map(|it| *it)
                    .ok_or_else(|| self.unexpected());
            } else if index == 2 || !self.eat(":") {
                break;
            }
        }
        Ok(Node::Slice(parts))
    }

    fn name(&mut self) -> Result<String> {
        let text = self.peek();
        let is_name = Token {
            text,
            line: 0,
            depth: 0,
        }
        .is_name();
        (is_name && self.eat(text))
            .then(|| text.to_owned())
            .ok_or_else(|| self.unexpected())
    }

    fn atom(&mut self) -> Result<Node> {
        if let Some(rest) = self.words.strip_prefix(&["$", "rank"]) {
            self.words = rest;
            return Ok(Node::Rank);
        } else if let Some(literal) = literal(self.peek()) {
            self.words.split_off_first();
            return Ok(literal);
        }
        Ok(match self.eat_any(&["(", "["]) {
            Some("(") => grouped(self.list(")", Self::expression)?),
            Some(_) => Node::List(self.list("]", Self::expression)?.0),
            None => Node::Name(self.name()?),
        })
    }
}

fn literal(word: &str) -> Option<Node> {
    match word {
        "None" => return Some(Node::None),
        "True" | "False" => return Some(Node::Bool(word == "True")),
        _ if word.ends_with(['"', '\'']) => return text(word).map(Node::Text),
        _ => word
            .trim_start_matches('.')
            .starts_with(|it: char| it.is_ascii_digit())
            .then_some(())?,
    }
    let word = word.replace('_', "").to_ascii_lowercase();
    let radix = [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)].into_iter();
    let mut integers = radix
        .filter_map(|(mark, radix)| i128::from_str_radix(word.strip_prefix(mark)?, radix).ok());
    let float = || match word.strip_suffix('j') {
        Some(digits) => digits.parse().ok().map(Node::Imaginary),
        None => word.parse().ok().map(Node::Float),
    };
    integers.next().map(Node::Int).or_else(float)
}

fn text(word: &str) -> Option<String> {
    let (is_raw, quoted) = (word.starts_with('r'), word.trim_start_matches('r'));
    let inner = quoted
        .strip_prefix(['"', '\''])?
        .strip_suffix(['"', '\''])?;
    let (mut text, mut rest) = (String::new(), inner);
    while let Some((before, after)) = rest.split_once('\\').filter(|_| !is_raw) {
        let coded = |digits| {
            let point = u32::from_str_radix(after.get(1..=digits)?, 16).ok()?;
            Some((char::from_u32(point)?, digits + 1))
        };
        let (character, length) = match after.chars().next()? {
            'n' => ('\n', 1),
            'r' => ('\r', 1),
            't' => ('\t', 1),
            'x' => coded(2)?,
            'u' => coded(4)?,
            own @ ('\\' | '"' | '\'') => (own, 1),
            _ => return None,
        };
        text.extend(before.chars().chain([character]));
        rest = &after[length..];
    }
    Some(text + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_bind_as_in_python() {
        for (plain, bracketed) in [
            ("-2 ** -x ** 2", "-(2 ** (-(x ** 2)))"),
            ("not a == b and c or d", "((not (a == b)) and c) or d"),
            ("a - b - c * d % e", "(a - b) - ((c * d) % e)"),
            ("a & 1 == b << 2", "(a & 1) == (b << 2)"),
            ("!a && b || c", "((not a) and b) or c"),
            ("a if b else c, d", "((a if b else c), d)"),
            ("u[1:, ::-1].T", "(u[1::, ::(-1)]).T"),
            ("0x10 + 1_0 + 'a\\x41'", "16 + 10 + \"aA\""),
        ] {
            assert_eq!(parse(plain), Ok(parse(bracketed).unwrap()), "{plain}");
        }
        assert_ne!(parse("a < b < c"), parse("(a < b) < c"));
        assert_eq!(
            parse_assignment("u[1] *= 2"),
            parse_assignment("u[1] = u[1] * 2")
        );
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        let deep = ["(".repeat(100), "1".into(), ")".repeat(100)].concat();
        let long = ["a"; 100].join("+");
        for text in [
            "",
            "a +",
            "a b",
            "f(axis=0)",
            "[x for x in a]",
            "a[",
            "$pc",
            "f'{a}'",
            "a.",
            "'\\x4'",
            &deep,
            &long,
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
