//! The tests around a send that a rank has left out, while another waits for its message.

use std::collections::BTreeMap;

use whyhang_model::CallPath;

use super::calls::{Call, Callee, Function};
use super::choice::Choice;
use super::graph::Graph;
use crate::source::scopes::Scope;
use crate::source::statements::Statement;

/// Stands for every send, since none of them has a recorded path.
static SEND: CallPath = CallPath(Vec::new());

/// How deep below a path's functions a send is looked for, and in how many functions.
const MAX_DEPTH: usize = 2;
const MAX_FUNCTIONS: usize = 256;

type Files<'a> = BTreeMap<&'a str, Vec<Statement<'a>>>;

fn statements<'a>(function: &Function<'a>) -> impl Iterator<Item = &'a Statement<'a>> + use<'a> {
    let outermost = function.scope.body.iter().filter(|it| !it.is_definition());
    outermost.flat_map(|it| it.walk(&|it| !it.is_definition()))
}

fn called<'a>(statement: &Statement<'a>) -> impl Iterator<Item = &'a str> {
    let calls = statement.tokens.windows(2).filter(|it| it[1].text == "(");
    calls.map(|it| it[0].text)
}

fn calls_one_of(statement: &Statement, methods: &str) -> bool {
    called(statement).any(|name| methods.split(' ').any(|it| it.eq_ignore_ascii_case(name)))
}

/// Whether the call at the end of `path` may wait for a message.
pub fn is_receive(calls: &[Call], path: &CallPath) -> bool {
    const METHODS: &str = "iprobe mprobe probe recv sendrecv test testall wait waitall waitany";
    calls.iter().filter_map(Call::function).any(|function| {
        let is_own = |it: &&Call| matches!(it.callee, Callee::Mpi(own) if own == path);
        let line = function.calls.iter().find(is_own).map(|it| it.line);
        let is_there = |it: &Statement| line.is_some_and(|line| it.has_line(line));
        statements(function).any(|it| is_there(it) && calls_one_of(it, METHODS))
            || is_receive(&function.calls, path)
    })
}

/// Adds the sends of these functions, and of those in the same file that they call.
pub fn add_all<'a>(calls: &mut [Call<'a>], files: &'a Files<'a>) {
    let mut search = Search {
        files,
        budget: MAX_FUNCTIONS,
    };
    search.in_callees(calls);
}

struct Search<'a> {
    files: &'a Files<'a>,
    budget: usize,
}

impl<'a> Search<'a> {
    fn in_callees(&mut self, calls: &mut [Call<'a>]) {
        for call in calls {
            if let Callee::Function { function, .. } = &mut call.callee {
                self.in_callees(&mut function.calls);
                self.in_function(function, MAX_DEPTH);
            }
        }
    }

    fn in_function(&mut self, function: &mut Function<'a>, depth: usize) {
        for statement in statements(function) {
            let line = statement.line();
            if function.calls.iter().any(|it| statement.has_line(it.line)) {
                continue;
            }
            let callee = match calls_one_of(statement, "bsend isend issend send sendrecv ssend") {
                true => Some(Callee::Mpi(&SEND)),
                false => called(statement).find_map(|name| self.sender(function.path, name, depth)),
            };
            function
                .calls
                .extend(callee.map(|callee| Call { line, callee }));
        }
    }

    /// The function with this name, if it sends.
    fn sender(&mut self, path: &'a str, name: &'a str, depth: usize) -> Option<Callee<'a>> {
        let (depth, module) = (depth.checked_sub(1)?, self.files.get(path)?);
        let outer = module.iter().flat_map(|it| match it.keyword() {
            "class" => &it.body[..],
            _ => std::slice::from_ref(it),
        });
        let mut functions = outer.filter(|it| it.keyword() == "def");
        let found =
            functions.find(|it| it.after_keyword().first().is_some_and(|it| it.text == name))?;
        self.budget = self.budget.checked_sub(1)?;
        let mut function = Function {
            path,
            name,
            scope: Scope::find(module, name, found.line())?,
            calls: Vec::new(),
        };
        self.in_function(&mut function, depth);
        let is_indirect = false;
        (!function.calls.is_empty()).then_some(Callee::Function {
            function,
            is_indirect,
        })
    }
}

/// The sender did not have to come to the receiver's call, but to a send. `to_receive` are the tests
/// between their two calls.
pub fn with_guards<'a>(
    graph: &Graph<'a>,
    [sender, receiver]: [Option<&CallPath>; 2],
    to_receive: Vec<Choice<'a>>,
) -> Vec<Choice<'a>> {
    let mut all = graph.parting(None, [sender, Some(&SEND)]);
    if all.is_empty() {
        return to_receive;
    }
    let nodes = |all: &[Choice]| Vec::from_iter(all.iter().map(|it| it.node));
    let (of_sends, of_receive) = (nodes(&all), nodes(&to_receive));
    all.extend(to_receive);
    // Which ranks send and which receive is the program's plan, as in `if rank == 0`.
    let between = nodes(&graph.parting(None, [receiver, Some(&SEND)]));
    let gives_roles = |it: &Choice| it.test.tests_place() && between.contains(&it.node);
    let is_weak = |it: &Choice| gives_roles(it) || !it.test.is_condition();
    if (all.iter()).any(|it| !is_weak(it) && !of_receive.contains(&it.node)) {
        all.retain(|it| !gives_roles(it));
    }
    all.sort_by_key(|it| {
        (
            is_weak(it),
            !of_sends.contains(&it.node),
            !of_receive.contains(&it.node),
        )
    });
    all
}
