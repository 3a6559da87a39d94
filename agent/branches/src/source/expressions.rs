//! The operands and calls of an expression, as far as its text shows them.

use super::tokens::{Language, Token, bracketed, pieces, text_of};
use crate::graph::{Operand, names};

const MAX_NESTING: usize = 16;
/// Longer statements are tables of data.
const MAX_TOKENS: usize = 2048;

const ASSIGNMENTS: &str = "= += -= *= /= %= |= &= ^= ++ --";
/// Those that whyhang works out itself.
const METHODS: &str = "size length empty front back at";
/// For these, a reader wants to see the arguments and not the result.
const ARITHMETIC: &str = "abs ceiling dble floor ieee_is_nan int isnan max min mod real sqrt";

pub fn operands(tokens: &[Token], language: Language) -> Vec<Operand> {
    operands_within(&tokens[..tokens.len().min(MAX_TOKENS)], language, 0)
}

/// The receive buffer of a reduction, unless that is its send buffer too.
pub fn reduced_into(tokens: &[Token], language: Language) -> Option<String> {
    const CALLS: [&str; 4] = [
        "mpi_allreduce",
        "mpi_iallreduce",
        "mpi_reduce",
        "mpi_ireduce",
    ];
    let is_call = |token: &Token| CALLS.iter().any(|it| token.text.eq_ignore_ascii_case(it));
    let at = tokens.iter().position(is_call)?;
    let arguments = pieces(bracketed(&tokens[at + 1..])?.0, ",");
    let is_in_place = text_of(arguments.first()?).eq_ignore_ascii_case("mpi_in_place");
    let result = operands(arguments.get(1)?, language).into_iter().next();
    result.filter(|_| !is_in_place).map(|it| it.text)
}

fn operands_within(tokens: &[Token], language: Language, depth: usize) -> Vec<Operand> {
    let (mut found, mut at) = (Vec::new(), 0);
    while at < tokens.len() && depth < MAX_NESTING {
        let before = |back: usize| tokens.get(at.checked_sub(back)?);
        let member = if language == Language::C { ". ->" } else { "%" };
        if !tokens[at].is_name() || before(1).is_some_and(|token| token.is_in(member)) {
            at += 1;
            continue;
        }
        let is_dereferenced = before(1).is_some_and(|token| token.is("*"))
            && before(2).is_none_or(|token| token.is_in("( ! && || == != < > <= >= + - ,"));
        let (start, mut inner, mut is_call) = (at, Vec::new(), false);
        at += 1;
        loop {
            match &tokens[at..] {
                [link, name, ..] if (link.is_in(member) || link.is("::")) && name.is_name() => {
                    at += 2;
                }
                [open, ..] if open.is_in("( [") => {
                    let Some((inside, _)) = bracketed(&tokens[at..]) else {
                        break;
                    };
                    let (name, is_first) = (&tokens[at - 1], at == start + 1);
                    is_call |= match language {
                        Language::C => open.is("(") && (is_first || !name.is_in(METHODS)),
                        Language::Fortran => is_first && name.is_in(ARITHMETIC),
                    };
                    inner.extend(operands_within(inside, language, depth + 1));
                    at += inside.len() + 2;
                }
                _ => break,
            }
        }
        let start = start - usize::from(is_dereferenced && language == Language::C);
        let text = text_of(&tokens[start..at]);
        match is_call {
            true => found.extend(inner),
            false => found.push(Operand { text, inner }),
        }
    }
    found
}

/// The indexes of the names that are called, in the order of the calls. Those in the body of a
/// lambda are left out.
pub fn calls(tokens: &[Token]) -> Vec<usize> {
    let tokens = &tokens[..tokens.len().min(MAX_TOKENS)];
    let (mut calls, mut open, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(token) = tokens.get(at) {
        if token.is("(") {
            open.push(callee(&tokens[..at]));
        } else if token.is(")") {
            calls.extend(open.pop().flatten());
        } else if opens_lambda(tokens, at) {
            at += bracketed(&tokens[at..]).map_or(0, |(body, _)| body.len());
        }
        at += 1;
    }
    calls
}

/// For each call in C whose result is not known, an operand that is no constant and has no value.
pub fn results(tokens: &[Token]) -> Vec<Operand> {
    let names = calls(tokens).into_iter().map(|at| &tokens[at]);
    let result = |name: &Token| Operand {
        text: format!("{}()", name.text),
        inner: Vec::new(),
    };
    Vec::from_iter(names.filter(|name| !name.is_in(METHODS)).map(result))
}

/// The name at the end of `tokens`, before any template arguments.
fn callee(tokens: &[Token]) -> Option<usize> {
    let mut depth = 0;
    let mut backwards = tokens.iter().enumerate().rev().take(MAX_NESTING * 4);
    let (at, name) = backwards.find(|(_, token)| {
        depth += i32::from(token.is(">")) - i32::from(token.is("<"));
        depth == 0 && !token.is("<")
    })?;
    name.is_name().then_some(at)
}

/// Whether the body of a lambda begins at `at`.
pub fn opens_lambda(tokens: &[Token], at: usize) -> bool {
    if !tokens[at].is("{") {
        return false;
    }
    // Between the captures and the body lie only parameters, specifiers and a type.
    let mut depth = 0;
    let mut backwards = tokens[..at].iter().rev().take(MAX_NESTING * 8);
    let stop = backwards.find(|token| {
        depth += i32::from(token.is(")")) - i32::from(token.is("("));
        depth < 0 || (depth == 0 && token.is_in("] ; { } = , if for while switch else do"))
    });
    stop.is_some_and(|token| token.is("]"))
}

pub fn has_side_effects(tokens: &[Token], language: Language) -> bool {
    language == Language::C && tokens.iter().any(|token| token.is_in(ASSIGNMENTS))
}

/// Whether C code may change the variable `name`.
pub fn changes(tokens: &[Token], name: &str) -> bool {
    let mut uses = (0..tokens.len()).filter(|&at| tokens[at].text == name);
    uses.any(|at| match &tokens[..at] {
        // A collective's first argument is only sent, or becomes the same in all ranks.
        [.., call, open, last] if last.is("&") && open.is("(") => {
            !names::is_collective(&names::plain(&call.text))
        }
        [.., last] if last.is_in("++ -- &") => true,
        _ => tokens.get(at + 1).is_some_and(|it| it.is_in(ASSIGNMENTS)),
    })
}

/// The variable to which a statement such as `n++` or `n = n + 1` adds one.
pub fn incremented(tokens: &[Token]) -> Option<String> {
    let is_one = |token: &Token| token.is("1");
    let variable = match tokens {
        [step, variable @ ..] | [variable @ .., step] if step.is_in("++ --") => variable,
        [variable @ .., step, one] if step.is_in("+= -=") && is_one(one) => variable,
        [both @ .., step, one] if step.is_in("+ -") && is_one(one) => {
            let (left, right) = both.split_at(both.len() / 2);
            let is_same = |(a, b): (&Token, &Token)| a.is(&b.text);
            let (assignment, right) = right.split_first()?;
            (assignment.is("=") && left.iter().zip(right).all(is_same)).then_some(left)?
        }
        _ => return None,
    };
    let is_part = |token: &Token| token.is_name() || token.is_in(". -> %");
    (!variable.is_empty() && variable.iter().all(is_part)).then(|| text_of(variable))
}

#[cfg(test)]
mod tests {
    use super::super::tokens::split;
    use super::*;

    #[test]
    fn operands_are_whole_and_are_no_calls() {
        for (language, text, expected) in [
            (Language::C, "grid->n * dt > 1e-3f", "grid->n|dt"),
            (Language::C, "!cells.size() || *done", "cells.size()|*done"),
            (Language::C, "std::fabs(a[i].x) < m.norm(k)", "a[i].x|k"),
            (Language::C, "n % size /* m */ == f(\"s)\").x", "n|size"),
            (
                Language::Fortran,
                "abs(s%dt)>1.d0.and.n(i).eq.1",
                "s%dt|n(i)",
            ),
        ] {
            let found = operands(&split(text, 1, language), language);
            let texts = Vec::from_iter(found.into_iter().map(|operand| operand.text));
            assert_eq!(texts.join("|"), expected);
        }
    }
}
