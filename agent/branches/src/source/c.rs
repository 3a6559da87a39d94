//! The flow graph of a function in C or C++. Only statements are parsed, and types are not known.

use std::mem::{replace, take};

use super::builder::{Builder, ConstructKind};
use super::expressions;
use super::tokens::{Language, Token, bracketed, pieces, position};
use crate::graph::{Exit, FlowGraph, NodeKind, Test};

const MAX_NESTING: usize = 128;
/// Of those that begin between a line and the start of its own.
const MAX_LAMBDAS: usize = 64;

/// They end a macro that has no semicolon.
const KEYWORDS: &str = "break case continue do else for goto if return switch try while";

/// The graph of the function, or else of the innermost lambda, whose body holds `line`.
pub fn graph(file: &[Token], line: u32, is_lambda: bool) -> Option<FlowGraph> {
    let body = match is_lambda {
        true => lambda_body(file, line)?,
        false => function_body(file, line)?,
    };
    let mut parser = Parser {
        builder: Builder::new(Language::C),
        depth: 0,
    };
    parser.statements(body)?;
    parser.builder.finish()
}

/// What the braces at the start of `tokens` enclose, if `line` is among theirs.
fn braces_around(tokens: &[Token], line: u32) -> Option<&[Token]> {
    tokens.first().filter(|open| open.line <= line)?;
    let (inside, _) = bracketed(tokens)?;
    (tokens[inside.len() + 1].line >= line).then_some(inside)
}

fn lambda_body(file: &[Token], line: u32) -> Option<&[Token]> {
    let before = file.partition_point(|token| token.line <= line);
    let lambdas = (0..before).filter(|&at| expressions::opens_lambda(file, at));
    (lambdas.rev().take(MAX_LAMBDAS)).find_map(|at| braces_around(&file[at..], line))
}

fn function_body(mut tokens: &[Token], line: u32) -> Option<&[Token]> {
    let mut levels = 0..MAX_NESTING;
    loop {
        let (header, rest) = tokens.split_at(position(tokens, |token| token.is_in("; {"))?);
        let has = |list| header.iter().any(|token| token.is_in(list));
        let holds_functions = has("namespace") || (has("class struct union extern") && !has("("));
        tokens = match braces_around(rest, line) {
            Some(inside) if holds_functions => levels.next().map(|_| inside)?,
            Some(inside) => return Some(inside),
            None if rest[0].is(";") => &rest[1..],
            None => bracketed(rest)?.1,
        };
    }
}

struct Parser {
    builder: Builder,
    depth: usize,
}

/// The methods take the tokens from a statement's start on, and give those that follow it.
impl Parser {
    fn statements(&mut self, mut tokens: &[Token]) -> Option<()> {
        while !tokens.is_empty() {
            tokens = self.statement(tokens)?;
        }
        Some(())
    }

    fn statement<'a>(&mut self, tokens: &'a [Token]) -> Option<&'a [Token]> {
        self.depth += 1;
        let tokens = self.labels(tokens).filter(|_| self.depth < MAX_NESTING)?;
        let rest = match tokens.first().map_or("", |first| &first.text) {
            "" => tokens,
            "{" => {
                let (inside, rest) = bracketed(tokens)?;
                self.statements(inside)?;
                rest
            }
            "if" => self.conditional(tokens)?,
            "while" => self.while_loop(tokens)?,
            "do" => self.do_loop(tokens)?,
            "for" => self.for_loop(tokens)?,
            "switch" => {
                let (selector, body) = self.header(tokens)?;
                self.builder.begin_switch(selector);
                self.body(body)?
            }
            "try" => self.try_block(&tokens[1..])?,
            // A macro such as `FOR_EACH(cell) {`.
            _ if (tokens.get(1).is_some_and(|it| it.is("(")) && tokens[0].is_name())
                && bracketed(&tokens[1..])?
                    .1
                    .first()
                    .is_some_and(|it| it.is("{")) =>
            {
                self.while_loop(tokens)?
            }
            _ => self.simple(tokens)?,
        };
        self.depth -= 1;
        Some(rest)
    }

    /// Attributes are passed over too.
    fn labels<'a>(&mut self, mut tokens: &'a [Token]) -> Option<&'a [Token]> {
        loop {
            tokens = match tokens {
                [first, ..] if matches!(&*first.text, "case" | "default") => {
                    self.builder.case(first.is("default"))?;
                    &tokens[position(tokens, |token| token.is(":"))? + 1..]
                }
                [name, colon, rest @ ..] if name.is_name() && colon.is(":") => {
                    self.builder.label(&name.text);
                    rest
                }
                [first, second, ..] if first.is("[") && second.is("[") => bracketed(tokens)?.1,
                _ => return Some(tokens),
            }
        }
    }

    /// What the parentheses after a keyword enclose, and what follows them.
    fn header<'a>(&mut self, tokens: &'a [Token]) -> Option<(&'a [Token], &'a [Token])> {
        let open = tokens.iter().take(3).position(|token| token.is("("))?;
        let (inside, rest) = bracketed(&tokens[open..])?;
        self.builder.stand_at(&tokens[..tokens.len() - rest.len()]);
        Some((inside, rest))
    }

    /// Ends the innermost construct with it.
    fn body<'a>(&mut self, tokens: &'a [Token]) -> Option<&'a [Token]> {
        let rest = self.statement(tokens)?;
        self.builder.end()?;
        Some(rest)
    }

    fn simple<'a>(&mut self, tokens: &'a [Token]) -> Option<&'a [Token]> {
        let is_end = |token: &Token| {
            let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword == token.text);
            token.is(";") || (is_keyword && !std::ptr::eq(token, &tokens[0]))
        };
        let (own, rest) = tokens.split_at(position(tokens, is_end).unwrap_or(tokens.len()));
        let builder = &mut self.builder;
        builder.stand_at(own);
        match own.first().map_or("", |first| &first.text) {
            "" => {}
            "else" => return None,
            "break" => builder.leave(|it| it.kind != ConstructKind::Block)?,
            "continue" => builder.skip_round(|it| it.head().is_some())?,
            "goto" => {
                builder.may_go_to(&own.get(1)?.text);
                builder.open.clear();
            }
            "return" | "PetscFunctionReturn" => {
                builder.evaluate(&own[1..]);
                builder.exit(Exit::Return);
            }
            "throw" | "BOOST_THROW_EXCEPTION" => {
                builder.evaluate(&own[1..]);
                builder.exit(Exit::Throw);
            }
            _ => builder.evaluate(own),
        }
        Some(after(rest, ";").unwrap_or(rest))
    }

    fn conditional<'a>(&mut self, mut tokens: &'a [Token]) -> Option<&'a [Token]> {
        let mut leaving = Vec::new();
        loop {
            let (header, body) = self.header(tokens)?;
            let mut parts = pieces(header, ";");
            let condition = parts.pop()?;
            parts.iter().for_each(|part| self.builder.evaluate(part));
            let test = self.builder.test_of(condition);
            let otherwise = self.builder.branch(condition, test);
            tokens = self.statement(body)?;
            leaving.extend(replace(&mut self.builder.open, otherwise));
            match after(tokens, "else") {
                Some(next) if after(next, "if").is_some() => tokens = next,
                Some(next) => {
                    tokens = self.statement(next)?;
                    break;
                }
                None => break,
            }
        }
        self.builder.open.extend(leaving);
        Some(tokens)
    }

    fn while_loop<'a>(&mut self, tokens: &'a [Token]) -> Option<&'a [Token]> {
        let (condition, body) = self.header(tokens)?;
        self.builder.begin_loop();
        (self.builder).go_on_if(condition, self.builder.test_of(condition))?;
        self.body(body)
    }

    fn do_loop<'a>(&mut self, tokens: &'a [Token]) -> Option<&'a [Token]> {
        self.builder.stand_at(&tokens[..1]);
        self.builder.begin_loop();
        let rest = self.statement(&tokens[1..])?;
        self.builder.end_round()?;
        let (condition, rest) = self.header(rest)?;
        (self.builder).go_on_if(condition, self.builder.test_of(condition))?;
        self.builder.end()?;
        after(rest, ";")
    }

    fn for_loop<'a>(&mut self, tokens: &'a [Token]) -> Option<&'a [Token]> {
        let (header, body) = self.header(tokens)?;
        let lines = self.builder.lines.clone();
        let [start, condition, step] = pieces(header, ";")[..] else {
            let range = &header[position(header, |token| token.is(":"))? + 1..];
            self.builder.evaluate(range);
            self.builder.begin_loop();
            self.builder.go_on_if(range, range_test(range))?;
            return self.body(body);
        };
        self.builder.evaluate(start);
        self.builder.begin_loop();
        let counters = Vec::from_iter(pieces(step, ",").into_iter().filter_map(counter_of));
        (counters.iter()).for_each(|counter| self.builder.count_with(counter.clone(), true));
        let mut test = self.builder.test_of(condition);
        let first = pieces(start, ",")[0];
        let first_value = position(first, |token| token.is("=")).map(|at| &first[at + 1..]);
        let others = [first_value.unwrap_or_default(), step];
        let operands = others.map(|it| expressions::operands(it, Language::C));
        test.operands.extend(operands.concat());
        if let ([counter], Some(first_value)) = (&counters[..], first_value)
            && !expressions::changes(extent(body), counter)
        {
            let bounds = test.operands.iter().filter(|it| it.text != *counter);
            let results = [first_value, condition, step].map(expressions::results);
            test.bounds = Some(bounds.cloned().chain(results.concat()).collect());
        }
        self.builder.go_on_if(condition, test)?;
        let rest = self.statement(body)?;
        self.builder.end_round()?;
        self.builder.lines = lines;
        self.builder.calls(step);
        self.builder.end()?;
        Some(rest)
    }

    fn try_block<'a>(&mut self, tokens: &'a [Token]) -> Option<&'a [Token]> {
        let before = take(&mut self.builder.open);
        let handler = self.builder.add(NodeKind::Join);
        self.builder.open = before;
        let outer = self.builder.handler.replace(handler);
        let mut rest = self.statement(tokens)?;
        self.builder.handler = outer;
        while after(rest, "catch").is_some() {
            let leaving = replace(&mut self.builder.open, vec![handler]);
            let (_, body) = self.header(rest)?;
            rest = self.statement(body)?;
            self.builder.open.extend(leaving);
        }
        Some(rest)
    }
}

fn after<'a>(tokens: &'a [Token], first: &str) -> Option<&'a [Token]> {
    (tokens.first()?.text == first).then(|| &tokens[1..])
}

/// The tokens of the statement at the start of `tokens`, or more.
fn extent(tokens: &[Token]) -> &[Token] {
    let simple = || &tokens[..position(tokens, |token| token.is(";")).unwrap_or(tokens.len())];
    bracketed(tokens).map_or_else(simple, |(inside, _)| inside)
}

fn counter_of(step: &[Token]) -> Option<String> {
    expressions::incremented(step).or_else(|| match step {
        [name, change, ..] if change.is_in("+= -= *= =") => Some(name.text.clone()),
        _ => None,
    })
}

/// That of `for (item : range)`.
fn range_test(range: &[Token]) -> Test {
    Test {
        operands: expressions::operands(range, Language::C),
        ..Test::default()
    }
}
