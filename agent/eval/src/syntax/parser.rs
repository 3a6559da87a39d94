//! Operators, by precedence. One parser serves both families, which differ in a few signs.

use whyhang_model::debug::EvalError;

use super::tokens::{self, Token};
use super::{BinaryOp, Literal, Node, Parsed, TypeName, UnaryOp, syntax_error};
use crate::error::Result;

/// These keep the tree shallow enough for the stack.
const MAX_TOKENS: usize = 500;
const MAX_NESTING: usize = 64;

/// From the loosest to the tightest.
const LEVELS: [&[(&str, BinaryOp)]; 13] = [
    &[
        (".eqv.", BinaryOp::Equivalent),
        (".neqv.", BinaryOp::Inequivalent),
    ],
    &[("||", BinaryOp::Or)],
    &[("&&", BinaryOp::And)],
    &[("|", BinaryOp::BitOr)],
    &[("^", BinaryOp::BitXor)],
    &[("&", BinaryOp::BitAnd)],
    &[("==", BinaryOp::Equal), ("!=", BinaryOp::Unequal)],
    &[
        ("<", BinaryOp::Less),
        (">", BinaryOp::Greater),
        ("<=", BinaryOp::AtMost),
        (">=", BinaryOp::AtLeast),
    ],
    &[("<<", BinaryOp::ShiftLeft), (">>", BinaryOp::ShiftRight)],
    &[("@", BinaryOp::Repeat)],
    &[("+", BinaryOp::Add), ("-", BinaryOp::Subtract)],
    &[
        ("*", BinaryOp::Multiply),
        ("/", BinaryOp::Divide),
        ("%", BinaryOp::Remainder),
    ],
    &[("**", BinaryOp::Power)],
];
/// What `.not.` applies to.
const BELOW_AND: usize = 3;
/// What a sign applies to.
const POWERS: usize = 12;

pub struct Parser<'a> {
    pub text: &'a str,
    pub tokens: Vec<(usize, Token)>,
    pub next: usize,
    pub is_fortran: bool,
    /// Names that are known to be types.
    pub types: &'a [String],
    pub ambiguous_names: Vec<String>,
    depth: usize,
}

/// None unless all of the text may be a type's name.
pub fn parse_type(text: &str) -> Option<TypeName> {
    let mut parser = Parser::new(text, false, &[]).ok()?;
    parser.type_name().filter(|_| parser.peek().is_none())
}

pub fn parse(text: &str, is_fortran: bool, types: &[String]) -> Result<Parsed> {
    let mut parser = Parser::new(text, is_fortran, types)?;
    let tree = parser.expression()?;
    match parser.peek() {
        None => Ok(Parsed {
            tree,
            ambiguous_names: parser.ambiguous_names,
        }),
        Some(_) => parser.stuck(),
    }
}

fn operator(sign: &str) -> Option<(usize, BinaryOp)> {
    let in_level = |level: &[(&str, BinaryOp)]| Some(level.iter().find(|(own, _)| *own == sign)?.1);
    (LEVELS.iter().enumerate()).find_map(|(index, level)| Some((index, in_level(level)?)))
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, is_fortran: bool, types: &'a [String]) -> Result<Self> {
        let tokens = tokens::split(text, is_fortran)?;
        if tokens.len() > MAX_TOKENS {
            return Err(EvalError::TooManyTokens { limit: MAX_TOKENS });
        }
        Ok(Self {
            text,
            tokens,
            next: 0,
            is_fortran,
            types,
            ambiguous_names: Vec::new(),
            depth: 0,
        })
    }

    pub fn peek(&self) -> Option<&Token> {
        self.tokens.get(self.next).map(|(_, token)| token)
    }

    pub fn sign(&self) -> &'static str {
        match self.peek() {
            Some(Token::Sign(sign)) => sign,
            _ => "",
        }
    }

    pub fn take(&mut self, sign: &str) -> bool {
        let is_next = self.sign() == sign;
        self.next += usize::from(is_next);
        is_next
    }

    pub fn take_word(&mut self, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
        let Some(Token::Word(word)) = self.peek() else {
            return None;
        };
        let word = Some(word.clone()).filter(|word| is_wanted(word))?;
        self.next += 1;
        Some(word)
    }

    pub fn position(&self) -> usize {
        self.tokens
            .get(self.next)
            .map_or(self.text.len(), |(at, _)| *at)
    }

    pub fn stuck<T>(&self) -> Result<T> {
        syntax_error(&self.text[self.position()..])
    }

    pub fn expect(&mut self, sign: &str) -> Result<()> {
        if self.take(sign) {
            Ok(())
        } else {
            self.stuck()
        }
    }

    pub fn expression(&mut self) -> Result<Node> {
        let left = self.binary(0)?;
        if self.take("?") {
            let first = self.expression()?;
            self.expect(":")?;
            return Ok(Node::Choice([left, first, self.expression()?].into()));
        }
        let combined = match self.sign() {
            "=" => None,
            "++" | "--" => {
                let step = if self.take("++") {
                    1
                } else {
                    -i128::from(self.take("--"))
                };
                let step = Node::Literal(Literal::Integer {
                    value: step,
                    size: 4,
                    is_signed: true,
                });
                return Ok(Node::Assign(Some(BinaryOp::Add), left.into(), step.into()));
            }
            sign => match sign.strip_suffix('=').and_then(operator) {
                Some((_, operator)) => Some(operator),
                None => return Ok(left),
            },
        };
        self.next += 1;
        Ok(Node::Assign(
            combined,
            left.into(),
            self.expression()?.into(),
        ))
    }

    fn binary(&mut self, loosest: usize) -> Result<Node> {
        let mut left = self.unary()?;
        while let Some((level, operator)) = operator(self.sign()).filter(|(l, _)| *l >= loosest) {
            self.next += 1;
            let right = self.binary(level + usize::from(operator != BinaryOp::Power))?;
            left = Node::Binary(operator, left.into(), right.into());
        }
        Ok(left)
    }

    pub fn unary(&mut self) -> Result<Node> {
        if self.depth >= MAX_NESTING {
            return Err(EvalError::NestedTooDeeply { limit: MAX_NESTING });
        }
        self.depth += 1;
        let node = self.prefixed();
        self.depth -= 1;
        node
    }

    fn prefixed(&mut self) -> Result<Node> {
        let (operator, level) = match self.sign() {
            "+" => (UnaryOp::Plus, POWERS),
            "-" => (UnaryOp::Minus, POWERS),
            "!" => (UnaryOp::Not, POWERS),
            ".not." => (UnaryOp::Not, BELOW_AND),
            "~" => (UnaryOp::Complement, POWERS),
            "*" => (UnaryOp::Contents, POWERS),
            "&" => (UnaryOp::Address, POWERS),
            _ => {
                let first = match self.cast()? {
                    Some(cast) => cast,
                    None => self.primary()?,
                };
                return self.postfixed(first);
            }
        };
        self.next += 1;
        Ok(Node::Unary(operator, self.binary(level)?.into()))
    }

    fn postfixed(&mut self, mut node: Node) -> Result<Node> {
        loop {
            node = if self.take("[") {
                let subscript = self.subscript()?;
                self.expect("]")?;
                Node::Index(node.into(), subscript.into())
            } else if self.take("(") {
                Node::Call(node.into(), self.arguments()?)
            } else if self.take("->") || self.take(".") || (self.is_fortran && self.take("%")) {
                let name = self.take_word(|_| true);
                Node::Member(node.into(), name.map_or_else(|| self.stuck(), Ok)?)
            } else {
                return Ok(node);
            };
        }
    }

    fn arguments(&mut self) -> Result<Vec<Node>> {
        let mut arguments = Vec::new();
        while !self.take(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.subscript()?);
        }
        Ok(arguments)
    }

    fn subscript(&mut self) -> Result<Node> {
        let part = |parser: &mut Self| match parser.sign() {
            ":" | "::" | "," | ")" | "]" => Ok(None),
            _ => parser.expression().map(Some),
        };
        let first = part(self)?;
        if self.take("::") {
            return Ok(Node::Range([first, None, Some(self.expression()?)].into()));
        } else if !self.take(":") {
            return first.map_or_else(|| self.stuck(), Ok);
        }
        let last = part(self)?;
        let step = self.take(":").then(|| self.expression()).transpose()?;
        Ok(Node::Range([first, last, step].into()))
    }

    fn primary(&mut self) -> Result<Node> {
        if self.take("(") {
            let inner = self.expression()?;
            let is_complex = self.is_fortran && self.take(",");
            let node = match is_complex {
                true => Node::Call(
                    Node::Name("cmplx".into()).into(),
                    vec![inner, self.expression()?],
                ),
                false => inner,
            };
            return self.expect(")").map(|()| node);
        }
        let node = match self.peek() {
            Some(Token::Literal(literal)) => Node::Literal(literal.clone()),
            Some(Token::Dollar(name)) => Node::Dollar(name.clone()),
            _ => {
                return self
                    .name()
                    .map_or_else(|| self.stuck(), |name| Ok(Node::Name(name)));
            }
        };
        self.next += 1;
        Ok(node)
    }

    /// With its scopes, and the template arguments of those.
    pub fn name(&mut self) -> Option<String> {
        let mut name = String::from(if self.take("::") { "::" } else { "" });
        loop {
            name += &self.take_word(|_| true)?;
            let end = self.next;
            let arguments = self.template_arguments().unwrap_or_default();
            if !self.take("::") || !matches!(self.peek(), Some(Token::Word(_))) {
                self.next = end;
                return Some(name);
            }
            name = name + &arguments + "::";
        }
    }
}
