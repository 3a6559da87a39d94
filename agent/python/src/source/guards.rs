//! Conditions within a statement that decide whether one of its calls is made: conditional
//! expressions, `and`, `or` and comprehensions.

use super::tokens::{self, Token};

/// A statement that is longer is data.
const MAX_TOKENS: usize = 4096;

pub struct Guard<'a> {
    pub condition: &'a [Token<'a>],
    /// The condition is what a comprehension goes through.
    pub is_iterable: bool,
}

/// Innermost first. Without a `callee`, the call is one into a library.
pub fn around_call<'a>(tokens: &'a [Token<'a>], callee: Option<&str>) -> Vec<Guard<'a>> {
    let Some(call) = find_call(tokens, callee).filter(|_| tokens.len() <= MAX_TOKENS) else {
        return Vec::new();
    };
    let levels = (0..=tokens[call].depth).rev();
    let guards = levels.flat_map(|depth| at_depth(tokens, call, depth));
    guards.filter(|it| !it.condition.is_empty()).collect()
}

/// Whether one of the calls among `tokens` has the callee's name. None if there is no call.
pub fn fit(tokens: &[Token], callee: Option<&str>) -> Option<bool> {
    find_call(tokens, callee).map(|at| is_wanted(&tokens[at], callee))
}

fn find_call(tokens: &[Token], callee: Option<&str>) -> Option<usize> {
    let is_call = |&at: &usize| tokens[at + 1].text == "(" && tokens[at].is_name();
    let calls = || (0..tokens.len().saturating_sub(1)).filter(is_call);
    let outermost = || calls().rev().min_by_key(|&at| tokens[at].depth);
    (calls().find(|&at| is_wanted(&tokens[at], callee))).or_else(outermost)
}

fn is_wanted(name: &Token, callee: Option<&str>) -> bool {
    callee.map_or_else(|| is_mpi_method(name.text), |callee| callee == name.text)
}

fn is_mpi_method(name: &str) -> bool {
    const WORDS: [&str; 10] = [
        "barrier", "bcast", "reduce", "gather", "scatter", "alltoall", "scan", "send", "recv",
        "wait",
    ];
    let lower = name.to_lowercase();
    WORDS.iter().any(|word| lower.contains(word))
}

/// Those in the expression with `depth` open brackets that holds the token at `call`.
fn at_depth<'a>(tokens: &'a [Token<'a>], call: usize, depth: u32) -> Vec<Guard<'a>> {
    let is_at = |token: &Token, texts: &[&str]| token.depth == depth && texts.contains(&token.text);
    let is_start = |token: &Token| {
        token.depth < depth
            || is_at(token, &[",", ":", "return", "assert", "yield"])
            || (token.depth == depth && token.is_assignment())
    };
    let start = (tokens[..call].iter().rposition(is_start)).map_or(0, |at| at + 1);
    let before = &tokens[start..call];
    let end = tokens[call..].iter().position(|token| token.depth < depth);
    let group = &tokens[call..end.map_or(tokens.len(), |length| call + length)];
    let until = |tokens: &'a [Token<'a>], ends: &[&str]| {
        &tokens[..(tokens.iter().position(|it| is_at(it, ends))).unwrap_or(tokens.len())]
    };
    let after = |tokens: &'a [Token<'a>], word: &str| {
        let at = tokens.iter().position(|it| is_at(it, &[word]))?;
        Some(until(&tokens[at + 1..], &["else", "for", "if", ","]))
    };
    let last = |words: &[&str]| before.iter().rposition(|it| is_at(it, words));

    let mut conditions = Vec::new();
    let clause = last(&["if", "else", "in"]).map_or(0, |at| at + 1);
    conditions.extend(last(&["and", "or"]).and_then(|at| before.get(clause..at)));
    if let Some(at) = last(&["if"]).filter(|&at| Some(at) < last(&["else"])) {
        conditions.extend(after(&before[at..], "if"));
    }
    // A call in the condition itself is followed by the `else`, and by no `if` before that.
    conditions.extend(after(until(group, &[",", "else", "for"]), "if"));
    let clauses = (group.iter().position(|it| is_at(it, &["for"]))).map(|at| &group[at..]);
    conditions.extend(clauses.and_then(|clauses| after(clauses, "if")));
    let iterable = clauses.and_then(|it| after(&it[tokens::find(it, "in")?..], "in"));
    let conditions = conditions.into_iter().map(|tokens| (tokens, false));
    let all = conditions.chain(iterable.map(|tokens| (tokens, true)));
    all.map(|(condition, is_iterable)| Guard {
        condition,
        is_iterable,
    })
    .collect()
}
