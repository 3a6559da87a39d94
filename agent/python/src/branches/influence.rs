//! Whether a clock or a counter can decide when a loop ends. Names stand in for data flow, so this
//! errs towards yes.

use std::collections::BTreeSet;

use crate::source::scopes;
use crate::source::statements::Statement;
use crate::source::tokens::Token;

const CLOCKS: [&str; 5] = ["Wtime", "monotonic", "now", "perf_counter", "time"];
const MAX_PASSES: usize = 16;

struct Influence<'a> {
    affected: BTreeSet<&'a str>,
    counts_clocks: bool,
}

/// The variables that a loop's clocks set. None if they can end it, so that it may run for a set time.
pub fn timers<'a>(repeated: &Statement<'a>) -> Option<BTreeSet<&'a str>> {
    let mut influence = Influence {
        affected: BTreeSet::new(),
        counts_clocks: true,
    };
    (!influence.reaches_exit(repeated)).then_some(influence.affected)
}

pub fn ends_by_counter<'a>(repeated: &Statement<'a>, counters: &[&Statement<'a>]) -> bool {
    let targets = counters
        .iter()
        .flat_map(|it| names(scopes::assigned(&it.tokens)));
    let (affected, counts_clocks) = (targets.collect(), false);
    Influence {
        affected,
        counts_clocks,
    }
    .reaches_exit(repeated)
}

/// Without those of functions and modules, and of communicators, which carry no data.
fn names<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    let is_variable = |&at: &usize| {
        let text = tokens[at].text;
        tokens[at].is_name()
            && !matches!(text, "MPI" | "comm" | "np" | "self" | "time")
            && (tokens.get(at + 1)).is_none_or(|it| it.text != "(")
    };
    (0..tokens.len())
        .filter(is_variable)
        .map(|at| tokens[at].text)
}

impl<'a> Influence<'a> {
    fn reaches_exit(&mut self, repeated: &Statement<'a>) -> bool {
        for _ in 0..MAX_PASSES {
            let known = self.affected.len();
            if self.is_affected(repeated) || self.leaves(&repeated.body, false) {
                return true;
            }
            if self.affected.len() == known {
                return false;
            }
        }
        true
    }

    fn is_affected(&self, statement: &Statement<'a>) -> bool {
        let reads_clock = |pair: &[Token]| CLOCKS.contains(&pair[0].text) && pair[1].text == "(";
        (self.counts_clocks && statement.tokens.windows(2).any(reads_clock))
            || names(&statement.tokens).any(|it| self.affected.contains(it))
    }

    /// Whether an affected condition leads out of the loop. Notes what the statements affect.
    fn leaves(&mut self, block: &[Statement<'a>], mut is_controlled: bool) -> bool {
        let mut was_affected = false;
        for statement in block.iter().filter(|it| !it.is_definition()) {
            let keyword = statement.keyword();
            was_affected = is_controlled
                || self.is_affected(statement)
                || (was_affected && matches!(keyword, "elif" | "else"));
            if !statement.body.is_empty() {
                if self.leaves(&statement.body, was_affected) {
                    return true;
                }
                let mut inner = statement.walk(&|_| true).into_iter();
                is_controlled |= was_affected && inner.any(|it| it.keyword() == "continue");
            } else if matches!(keyword, "break" | "return" | "raise" | "sys" | "exit") {
                if is_controlled {
                    return true;
                }
            } else if was_affected && keyword != "print" {
                let targets = scopes::assigned(&statement.tokens);
                let changed = if targets.is_empty() {
                    &statement.tokens
                } else {
                    targets
                };
                self.affected.extend(names(changed));
            }
        }
        false
    }
}
