//! The branch in Python's code that decided a divergence, and the variables that go with it.

mod calls;
mod choice;
mod graph;
mod influence;
mod sends;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use whyhang_debuginfo::symbols::excerpts;
use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_model::{
    Branch, CallPath, CodeAddress, Divergence, SourceLine, Symbols, Variable, VariableRole,
};

use self::calls::{Call, Function};
use self::choice::Choice;
use self::graph::{Graph, Libraries, Loop, TestKind};
use super::source::expression::{Expression, Usage};
use super::source::statements::{self, Statement};
use super::source::{scopes, tokens};

const MAX_BRANCHES: usize = 6;
/// Of one condition, or of one loop's body.
const MAX_VARIABLES: usize = 24;
/// Around one branch.
const MAX_LOOPS: usize = 8;

#[derive(Default)]
pub struct PythonBranches {
    /// The likeliest first.
    pub branches: Vec<Branch>,
    /// The text of the branches' and the variables' lines.
    pub excerpts: Symbols,
    pub(super) variables: Vec<WantedVariable>,
}

pub(super) struct WantedVariable {
    pub variable: Variable,
    pub expression: Expression,
    pub usage: Usage,
    /// Where its function's code object may begin.
    pub first_lines: RangeInclusive<u32>,
    /// The names that may be its function's own, and so end with its frame.
    pub local_names: Arc<BTreeSet<String>>,
}

impl PythonBranches {
    /// `frame` gives the Python frame that an address stands for, and `read` the text of the one
    /// file that some frames are in.
    pub(super) fn find(
        divergence: &Divergence,
        frame: impl Fn(&CodeAddress) -> Option<ScriptLine>,
        read: impl Fn(Vec<ScriptLine>) -> Option<String>,
    ) -> Option<Self> {
        let paths: Vec<&CallPath> = match divergence {
            Divergence::Paths {
                last_common,
                odd,
                usual,
            } => [odd, usual].into_iter().chain(last_common).collect(),
            Divergence::Loop { calls } => calls.iter().collect(),
        };
        let frames = paths
            .iter()
            .map(|it| Vec::from_iter(it.0.iter().map(&frame)));
        let frames = Vec::from_iter(frames);
        let mut lines = BTreeMap::<&str, Vec<_>>::new();
        for line in frames.iter().flatten().flatten() {
            lines.entry(&line.path).or_default().push(line.clone());
        }
        let texts = (lines.into_iter()).filter_map(|(path, lines)| Some((path, read(lines)?)));
        let texts = BTreeMap::from_iter(texts);
        let files = (texts.iter()).filter_map(|(path, it)| Some((*path, statements::parse(it)?)));
        let files = BTreeMap::from_iter(files);
        let mut outermost = Vec::new();
        for (path, frames) in paths.iter().zip(&frames) {
            calls::add_path(&mut outermost, (path, frames), &files);
        }

        let mut found = Self::default();
        match divergence {
            Divergence::Paths { last_common, .. } => {
                // mpi4py calls `MPI_Finalize` when the program has ended.
                let in_python = |at: usize| frames[at].iter().any(Option::is_some);
                let ends = [0, 1].map(|at| in_python(at).then_some(paths[at]));
                let awaits_message =
                    last_common.is_none() && sends::is_receive(&outermost, paths[1]);
                if awaits_message {
                    sends::add_all(&mut outermost, &files);
                }
                // A library's tests count only if the program has none.
                [Libraries::Opaque, Libraries::Read]
                    .into_iter()
                    .filter_map(|libraries| Graph::new(&outermost, libraries))
                    .find(|graph| {
                        let mut choices = graph.parting(last_common.as_ref(), ends);
                        // Ranks that have parted may still have made a call alike.
                        if choices.is_empty() {
                            choices = graph.parting(None, ends);
                        }
                        if awaits_message {
                            choices = sends::with_guards(graph, ends, choices);
                        }
                        found.add_branches(&choices, graph);
                        !choices.is_empty()
                    })?;
            }
            Divergence::Loop { calls } => {
                let graph = Graph::new(&outermost, Libraries::Read)?;
                let repeated = graph.loop_of(calls)?;
                let Some(timers) = repeated
                    .statement
                    .map_or(Some(BTreeSet::new()), influence::timers)
                else {
                    return Some(found);
                };
                found.add_branches(&graph.exits(repeated), &graph);
                // Its conditions will change, though their own variables do not count.
                if repeated
                    .statement
                    .is_some_and(|it| influence::ends_by_counter(it, &counting(it)))
                {
                    found
                        .variables
                        .retain(|it| it.variable.role != VariableRole::Condition);
                }
                found.add_body(repeated);
                found.add_counters(repeated.nodes.start, &graph);
                // They advance, and differ among ranks, however stuck the loop is.
                found
                    .variables
                    .retain(|it| !timers.contains(&*it.variable.name));
            }
        }
        for (path, text) in &texts {
            let variables = found.variables.iter().map(|it| &it.variable.line);
            let lines = found.branches.iter().map(|it| &it.line).chain(variables);
            let lines = lines.filter(|it| it.path == *path).map(|it| it.line);
            (found.excerpts).merge(excerpts::excerpt(path, text, lines.collect()));
        }
        Some(found)
    }

    fn add_branches(&mut self, choices: &[Choice], graph: &Graph) {
        for Choice { node, test, kind } in choices {
            let line = test.function.line(test.line);
            if self.branches.len() == MAX_BRANCHES || self.branches.iter().any(|it| it.line == line)
            {
                continue;
            }
            self.branches.push(Branch {
                line,
                function: Some(test.function.name.to_owned()),
                kind: *kind,
            });
            let (place, whole) = ((test.function, test.line), Expression::parse(test.tokens));
            let usage = match test.kind {
                TestKind::Truth => Usage::Tested,
                _ => Usage::Other,
            };
            if test.kind == TestKind::Truth {
                self.add(place, VariableRole::Condition, vec![(&whole, usage)]);
            }
            self.add(place, VariableRole::Operand, whole.operands(usage));
            self.add_counters(*node, graph);
        }
    }

    /// The targets of each `for` around a node, and what each `while` counts up or down.
    fn add_counters(&mut self, node: usize, graph: &Graph) {
        let loops = graph.loops_around(node).take(MAX_LOOPS);
        for (function, statement) in loops.filter_map(|it| Some((it.function, it.statement?))) {
            let counters: Vec<_> = match statement.iteration() {
                Some((targets, _)) => vec![Expression::parse(targets)],
                None => counting(statement)
                    .into_iter()
                    .filter_map(counted)
                    .collect(),
            };
            let counters = counters.iter().flat_map(|it| it.operands(Usage::Number));
            let place = (function, statement.line());
            self.add(place, VariableRole::LoopCounter, counters.collect());
        }
    }

    fn add_body(&mut self, repeated: &Loop) {
        let Some(statement) = repeated.statement else {
            return;
        };
        let place = (repeated.function, statement.line());
        // The exit at the head of a `for` comes nearer with each value of its targets.
        if let Some((targets, _)) = statement.iteration() {
            let targets = Expression::parse(targets);
            let targets = targets.operands(Usage::Other).into_iter();
            let targets = Vec::from_iter(targets.map(|(it, _)| (it, Usage::Tested)));
            self.add(place, VariableRole::Operand, targets.clone());
            self.add(place, VariableRole::LoopCounter, targets);
        }
        let body = statement.walk(&|it| !it.is_definition());
        let parts = body.iter().skip(1).map(|it| Expression::parse(&it.tokens));
        let parts = Vec::from_iter(parts);
        let used = parts.iter().flat_map(|it| it.operands(Usage::Other));
        let used = used.map(|(variable, _)| (variable, Usage::Number));
        self.add(place, VariableRole::InLoop, used.collect());
        let calls = body.iter().flat_map(|it| repeated.function.calls_in(it));
        for callee in calls.filter_map(Call::function) {
            self.add_arguments(callee, place);
        }
    }

    /// What a function that a loop calls passes on towards MPI. `head` is that loop's.
    fn add_arguments(&mut self, function: &Function, head: (&Function, u32)) {
        // A variable's line says in which file its function is.
        if function.path != head.0.path {
            return;
        }
        let all = function.scope.body.iter();
        for statement in all.flat_map(|it| it.walk(&|it| !it.is_definition())) {
            for call in function.calls_in(statement) {
                let whole = Expression::parse(&statement.tokens);
                let used = whole.operands(Usage::Other).into_iter();
                let used = used.map(|(variable, _)| (variable, Usage::Number));
                self.add((function, head.1), VariableRole::InLoop, used.collect());
                (call.function().iter()).for_each(|callee| self.add_arguments(callee, head));
            }
        }
    }

    fn add(
        &mut self,
        (function, line): (&Function, u32),
        role: VariableRole,
        expressions: Vec<(&Expression, Usage)>,
    ) {
        let local_names = function.scope.local_names().into_iter().map(str::to_owned);
        let local_names = Arc::new(BTreeSet::from_iter(local_names));
        let most = self.variables.len() + MAX_VARIABLES;
        for (expression, usage) in expressions {
            let variable = Variable {
                line: function.line(line),
                function: Some(function.name.to_owned()),
                name: expression.as_variable().unwrap_or_default(),
                role,
            };
            let is_known = self.variables.iter().any(|it| it.variable == variable);
            if !is_known && self.variables.len() < most {
                self.variables.push(WantedVariable {
                    variable,
                    expression: expression.clone(),
                    usage,
                    first_lines: function.scope.first_lines.0..=function.scope.first_lines.1,
                    local_names: Arc::clone(&local_names),
                });
            }
        }
    }
}

/// The statements that count the rounds of a `while`.
fn counting<'s, 'a>(repeated: &'s Statement<'a>) -> Vec<&'s Statement<'a>> {
    let is_loop = |it: &Statement| matches!(it.keyword(), "for" | "while");
    let mut own = repeated.walk(&|it| !it.is_definition() && !is_loop(it));
    own.retain(|it| counted(it).is_some());
    own
}

/// The `n` of `n += 1`, `t -= dt` or `n = n + 1`.
fn counted(statement: &Statement) -> Option<Expression> {
    let target = scopes::assigned(&statement.tokens);
    let (sign, value) = statement.tokens[target.len()..].split_first()?;
    let target = Expression::parse(target);
    let counts = match sign.text {
        "+=" | "-=" => true,
        "=" => tokens::find(value, "+").is_some_and(|at| Expression::parse(&value[..at]) == target),
        _ => false,
    };
    counts.then_some(target)
}

impl Function<'_> {
    fn line(&self, line: u32) -> SourceLine {
        SourceLine {
            path: self.path.to_owned(),
            line,
        }
    }
}
