//! The flow graph of the functions on some call paths, with each callee in place of its call.
//!
//! It is built from the end, so each part is given the nodes that follow it. The nodes of a
//! statement are thus neighbours, and a range stands for a loop with all that it calls.

use std::ops::Range;

use whyhang_debuginfo::binary::role;
use whyhang_model::{CallPath, ModuleRole};

use super::calls::{Call, Callee, Function};
use crate::source::guards;
use crate::source::scopes::MODULE;
use crate::source::statements::Statement;
use crate::source::tokens::{self, Token};

const MAX_NODES: usize = 1 << 17;
/// Of blocks and calls together.
const MAX_DEPTH: usize = 200;
/// The program has run to its end, or has called `exit`.
pub const END: usize = 0;
/// An exception that nothing catches, or an abort.
const FAILURE: usize = 1;

#[derive(Default)]
pub struct Graph<'a> {
    pub nodes: Vec<Node<'a>>,
    pub entry: usize,
    /// Inner ones come before those around them.
    pub loops: Vec<Loop<'a>>,
    /// The body of each `try`, and the node that picks its handler.
    pub handlers: Vec<(Range<usize>, usize)>,
    depth: usize,
    libraries: Libraries,
}

/// How the functions of installed packages are added.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Libraries {
    #[default]
    Read,
    /// Each makes its calls in any order, and has no tests.
    Opaque,
}

#[derive(Default)]
pub struct Node<'a> {
    pub next: Vec<usize>,
    pub test: Option<Test<'a>>,
    pub mpi_call: Option<&'a CallPath>,
}

#[derive(Clone, Copy)]
pub struct Test<'a> {
    pub function: &'a Function<'a>,
    pub line: u32,
    pub tokens: &'a [Token<'a>],
    pub kind: TestKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TestKind {
    Truth,
    /// Whether an iterable has a further item.
    Iteration,
    /// The subject of a `match`.
    Subject,
    Handler,
}

pub struct Loop<'a> {
    pub function: &'a Function<'a>,
    /// None for a comprehension.
    pub statement: Option<&'a Statement<'a>>,
    /// The first is its head.
    pub nodes: Range<usize>,
}

/// The function that is being added, and where its jumps lead.
#[derive(Clone, Copy)]
struct Context<'a> {
    function: &'a Function<'a>,
    on_break: usize,
    on_continue: usize,
    on_return: usize,
    on_raise: usize,
}

impl<'a> Graph<'a> {
    /// `outermost` are the calls that are made from outside Python.
    pub fn new(outermost: &'a [Call<'a>], libraries: Libraries) -> Option<Self> {
        let mut graph = Self {
            libraries,
            ..Self::default()
        };
        graph.nodes.resize_with(FAILURE + 1, Node::default);
        graph.entry = graph.add(Vec::new())?;
        for function in outermost.iter().filter_map(Call::function) {
            let is_program = function.name == MODULE;
            let next = if is_program { END } else { graph.entry };
            let entry = graph.function(function, next, FAILURE)?;
            graph.nodes[graph.entry].next.push(entry);
        }
        Some(graph)
    }

    fn add(&mut self, next: Vec<usize>) -> Option<usize> {
        self.nodes.push(Node {
            next,
            ..Node::default()
        });
        Some(self.nodes.len() - 1).filter(|&index| index < MAX_NODES)
    }

    fn function(&mut self, function: &'a Function, next: usize, on_raise: usize) -> Option<usize> {
        let context = Context {
            function,
            on_break: next,
            on_continue: next,
            on_return: next,
            on_raise,
        };
        let is_library = role::of_script(function.path) != ModuleRole::Program;
        match is_library && self.libraries == Libraries::Opaque {
            true => self.any_calls(next, context),
            false => self.block(function.scope.body, next, context),
        }
    }

    fn any_calls(&mut self, next: usize, at: Context<'a>) -> Option<usize> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        let entry = self.add(Vec::new())?;
        let after = self.add(vec![entry, next])?;
        for call in &at.function.calls {
            let call = self.guarded_call(call, &[], after, at)?;
            self.nodes[entry].next.push(call);
        }
        self.depth -= 1;
        Some(entry)
    }

    fn block(&mut self, all: &'a [Statement], mut next: usize, at: Context<'a>) -> Option<usize> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        let is_later_clause =
            |it: &Statement| matches!(it.keyword(), "elif" | "else" | "except" | "finally");
        for clauses in all.chunk_by(|_, it| is_later_clause(it)).rev() {
            let first = &clauses[0];
            next = match first.keyword() {
                "if" => self.conditional(clauses, next, at)?,
                "for" | "while" => self.repetition(clauses, next, at)?,
                "try" => self.attempt(clauses, next, at)?,
                "match" => self.cases(first, next, at)?,
                "assert" => self.test(first, TestKind::Truth, vec![next, at.on_raise], at)?,
                keyword => {
                    let next = match keyword {
                        "with" => {
                            let exits = self.exit_calls(first, next, at)?;
                            self.block(&first.body, exits, at)?
                        }
                        "break" => at.on_break,
                        "continue" => at.on_continue,
                        "return" => at.on_return,
                        _ => ending(first).unwrap_or(match keyword {
                            "raise" => at.on_raise,
                            _ => next,
                        }),
                    };
                    self.calls(first, next, at)?
                }
            };
        }
        self.depth -= 1;
        Some(next)
    }

    /// A statement's own calls, and then its choice among `next`.
    fn test(
        &mut self,
        statement: &'a Statement,
        kind: TestKind,
        next: Vec<usize>,
        at: Context<'a>,
    ) -> Option<usize> {
        let node = self.add(next)?;
        self.nodes[node].test = Some(at.test(statement.line(), statement.after_keyword(), kind));
        self.calls(statement, node, at)
    }

    fn conditional(&mut self, all: &'a [Statement], next: usize, at: Context<'a>) -> Option<usize> {
        all.iter().try_rfold(next, |otherwise, clause| {
            let body = self.block(&clause.body, next, at)?;
            match clause.keyword() {
                "else" => Some(body),
                _ => self.test(clause, TestKind::Truth, vec![body, otherwise], at),
            }
        })
    }

    fn cases(&mut self, statement: &'a Statement, next: usize, at: Context<'a>) -> Option<usize> {
        let (mut entries, mut otherwise) = (vec![next], next);
        for case in statement.body.iter().rev() {
            let mut entry = self.block(&case.body, next, at)?;
            if let Some(guard) = tokens::find(&case.tokens, "if") {
                entry = self.add(vec![entry, otherwise])?;
                let test = at.test(case.line(), &case.tokens[guard + 1..], TestKind::Truth);
                self.nodes[entry].test = Some(test);
            } else if matches!(case.after_keyword(), [any] if any.is_name()) {
                entries.clear();
            }
            entries.push(entry);
            otherwise = self.add(vec![entry, otherwise])?;
        }
        self.test(statement, TestKind::Subject, entries, at)
    }

    fn repetition(&mut self, all: &'a [Statement], next: usize, at: Context<'a>) -> Option<usize> {
        let statement = &all[0];
        let done = self.block(all.get(1).map_or(&[], |it| &it.body), next, at)?;
        let head = self.add(Vec::new())?;
        let inside = Context {
            on_break: next,
            on_continue: head,
            ..at
        };
        let body = self.block(&statement.body, head, inside)?;
        self.nodes[head].next = match (statement.iteration(), statement.after_keyword()) {
            (Some((_, iterable)), _) if is_endless(iterable) => vec![body],
            (Some((_, iterable)), _) => {
                let test = at.test(statement.line(), iterable, TestKind::Iteration);
                self.nodes[head].test = Some(test);
                vec![body, done]
            }
            (_, [always]) if matches!(always.text, "True" | "1") => vec![body],
            _ => vec![self.test(statement, TestKind::Truth, vec![body, done], at)?],
        };
        self.loops.push(Loop {
            function: at.function,
            statement: Some(statement),
            nodes: head..self.nodes.len(),
        });
        match statement.keyword() {
            "for" => self.calls(statement, head, at),
            _ => Some(head),
        }
    }

    fn attempt(&mut self, all: &'a [Statement], next: usize, at: Context<'a>) -> Option<usize> {
        // This bounds the copies of nested `finally` blocks, which may add no node themselves.
        self.add(Vec::new())?;
        let clauses = |keyword| all.iter().filter(move |it| it.keyword() == keyword);
        let body_of = |keyword| clauses(keyword).next().map_or(&[][..], |it| &it.body);
        // Each way out has its own copy of the `finally` block, as it has in bytecode.
        let mut through = |next| self.block(body_of("finally"), next, at);
        let next = through(next)?;
        let mut inside = Context {
            on_break: through(at.on_break)?,
            on_continue: through(at.on_continue)?,
            on_return: through(at.on_return)?,
            on_raise: through(at.on_raise)?,
            ..at
        };
        let done = self.block(body_of("else"), next, inside)?;
        let Some(first) = clauses("except").next() else {
            return self.block(body_of("try"), done, inside);
        };
        let handlers = clauses("except").map(|it| self.block(&it.body, next, inside));
        let handlers = handlers.collect::<Option<_>>()?;
        inside.on_raise = self.add(handlers)?;
        self.nodes[inside.on_raise].test = Some(at.test(first.line(), &[], TestKind::Handler));
        let body = self.block(body_of("try"), done, inside)?;
        let entry = self.add(vec![body])?;
        (self.handlers).push((inside.on_raise + 1..entry + 1, inside.on_raise));
        Some(entry)
    }

    /// They have the line of their `with`, but come after its body.
    fn exit_calls(&mut self, with: &'a Statement, next: usize, at: Context<'a>) -> Option<usize> {
        let mut exits = at
            .function
            .calls_in(with)
            .into_iter()
            .filter(|it| it.is_exit());
        exits.try_fold(next, |next, call| self.guarded_call(call, &[], next, at))
    }

    /// The calls of the paths that a statement makes. Their order is not known.
    fn calls(&mut self, statement: &'a Statement, next: usize, at: Context<'a>) -> Option<usize> {
        let mut calls = at.function.calls_in(statement);
        calls.retain(|call| statement.keyword() != "with" || !call.is_exit());
        let tokens = match statement.keyword() {
            "if" | "elif" | "while" | "with" | "match" => statement.after_keyword(),
            _ => (statement.iteration()).map_or(&statement.tokens[..], |it| it.1),
        };
        let Some(first) = calls.first() else {
            return Some(next);
        };
        if calls.len() == 1 {
            return self.guarded_call(first, tokens, next, at);
        }
        let (entry, after) = (self.add(Vec::new())?, self.add(vec![next])?);
        for call in calls {
            let call = self.guarded_call(call, tokens, after, at)?;
            self.nodes[entry].next.push(call);
        }
        // Of `a() if c else b()`, only one is made.
        let guard = self.nodes[entry].next.iter().find_map(|&it| {
            let test = self.nodes[it]
                .test
                .filter(|_| self.nodes[it].next.contains(&after));
            test.filter(|_| tokens.iter().any(|token| token.text == "else"))
        });
        if guard.is_some() {
            for call in self.nodes[entry].next.clone() {
                self.nodes[call].next.retain(|&it| it != after);
            }
            self.nodes[entry].test = guard;
        } else {
            self.nodes[after].next.push(entry);
        }
        Some(entry)
    }

    fn guarded_call(
        &mut self,
        call: &'a Call,
        tokens: &'a [Token],
        next: usize,
        at: Context<'a>,
    ) -> Option<usize> {
        let guards = guards::around_call(tokens, call.callee_name());
        let after = self.add(vec![next])?;
        let mut entry = match &call.callee {
            Callee::Function {
                function,
                is_indirect,
            } => {
                let entry = self.function(function, after, at.on_raise)?;
                self.nodes[after].next.extend(is_indirect.then_some(entry));
                self.add(vec![entry])?
            }
            Callee::Mpi(path) => {
                let node = self.add(vec![after])?;
                self.nodes[node].mpi_call = Some(path);
                node
            }
        };
        let repeats = guards.iter().any(|guard| guard.is_iterable);
        for guard in guards {
            let (line, tokens) = (guard.condition[0].line, guard.condition);
            if guard.is_iterable && self.nodes[after].test.is_none() {
                self.nodes[after].next.push(entry);
                self.nodes[after].test = Some(at.test(line, tokens, TestKind::Iteration));
                self.loops.push(Loop {
                    function: at.function,
                    statement: None,
                    nodes: after..self.nodes.len(),
                });
                entry = after;
            } else if !guard.is_iterable {
                entry = self.add(vec![entry, if repeats { after } else { next }])?;
                self.nodes[entry].test = Some(at.test(line, tokens, TestKind::Truth));
            }
        }
        Some(entry)
    }
}

impl<'a> Context<'a> {
    fn test(self, line: u32, tokens: &'a [Token], kind: TestKind) -> Test<'a> {
        Test {
            function: self.function,
            line,
            tokens,
            kind,
        }
    }
}

fn is_endless(iterable: &[Token]) -> bool {
    let texts = Vec::from_iter(iterable.iter().take(4).map(|token| token.text));
    matches!(
        texts[..],
        ["itertools", ".", "count", "("] | ["count", "(", ..]
    )
}

/// Where a statement leads that ends the program.
fn ending(statement: &Statement) -> Option<usize> {
    let texts = Vec::from_iter(statement.tokens.iter().take(4).map(|token| token.text));
    match texts[..] {
        ["sys", ".", "exit", "("] | ["exit" | "quit", "(", ..] => Some(END),
        ["raise", "SystemExit", ..] => Some(END),
        [_, ".", "Abort" | "_exit", "("] => Some(FAILURE),
        _ => None,
    }
}
