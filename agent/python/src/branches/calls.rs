//! Call paths as one tree of Python functions.

use std::collections::BTreeMap;

use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_model::CallPath;

use crate::source::guards;
use crate::source::scopes::Scope;
use crate::source::statements::Statement;

/// One function, as it is called from one place.
pub struct Function<'a> {
    pub path: &'a str,
    pub name: &'a str,
    pub scope: Scope<'a>,
    pub calls: Vec<Call<'a>>,
}

pub struct Call<'a> {
    pub line: u32,
    pub callee: Callee<'a>,
}

pub enum Callee<'a> {
    Function {
        function: Function<'a>,
        /// Code that was not read lies between, and may call it any number of times.
        is_indirect: bool,
    },
    /// The end of the paths that are equal to this one.
    Mpi(&'a CallPath),
}

/// Adds a path to the calls that are made from outside Python. `frames` has None for a native one.
/// A path without a Python function is left out.
pub fn add_path<'a>(
    mut calls: &mut Vec<Call<'a>>,
    (path, frames): (&'a CallPath, &'a [Option<ScriptLine>]),
    files: &'a BTreeMap<&str, Vec<Statement<'a>>>,
) {
    let (mut line, mut is_indirect) = (0, false);
    for frame in frames {
        // A comprehension is part of its statement, also where it has a frame.
        if (frame.iter()).any(|it| it.function.ends_with("comp>")) {
            continue;
        }
        let found = frame.as_ref().and_then(|frame| {
            let scope = Scope::find(files.get(&*frame.path)?, &frame.function, frame.number)?;
            Some((frame, scope))
        });
        let Some((frame, scope)) = found else {
            is_indirect = line != 0;
            continue;
        };
        let known = calls.iter().position(|call| {
            let function = call.function().filter(|_| call.line == line);
            function.is_some_and(|it| std::ptr::eq(it.scope.body, scope.body))
        });
        if known.is_none() {
            let function = Function {
                path: &frame.path,
                name: &frame.function,
                scope,
                calls: Vec::new(),
            };
            let callee = Callee::Function {
                function,
                is_indirect,
            };
            calls.push(Call { line, callee });
        }
        let at = known.unwrap_or(calls.len() - 1);
        let Callee::Function { function, .. } = &mut calls[at].callee else {
            return;
        };
        (calls, line, is_indirect) = (&mut function.calls, frame.number, false);
    }
    let is_known = |call: &Call| matches!(call.callee, Callee::Mpi(known) if known == path);
    if line != 0 && !calls.iter().any(is_known) {
        let callee = Callee::Mpi(path);
        calls.push(Call { line, callee });
    }
}

impl<'a> Function<'a> {
    pub fn calls_in(&self, statement: &Statement) -> Vec<&Call<'a>> {
        let is_made_there = |call: &&Call| {
            // A line such as `if first: comm.Barrier()` has several statements.
            let all = self.scope.body.iter();
            let all = all.flat_map(|it| it.walk(&|it| !it.is_definition()));
            let on_line = all.filter(|it| it.has_line(call.line));
            let best = on_line.max_by_key(|it| guards::fit(&it.tokens, call.callee_name()));
            best.is_some_and(|it| std::ptr::eq(it, statement))
        };
        let calls = self.calls.iter().filter(|it| statement.has_line(it.line));
        calls.filter(is_made_there).collect()
    }
}

impl<'a> Call<'a> {
    pub fn callee_name(&self) -> Option<&'a str> {
        self.function()?.name.rsplit('.').next()
    }

    pub fn is_exit(&self) -> bool {
        self.callee_name() == Some("__exit__")
    }

    pub fn function(&self) -> Option<&Function<'a>> {
        match &self.callee {
            Callee::Function { function, .. } => Some(function),
            Callee::Mpi(_) => None,
        }
    }
}
