//! Flow graphs from source text. Text that is not understood gives none.

mod builder;
mod c;
mod expressions;
mod fortran;
mod preprocessor;
mod tokens;

use std::collections::BTreeSet;
use std::path::Path;

use self::tokens::{Language, Token};
use crate::graph::FlowGraph;

pub enum SourceFile {
    C(Vec<Token>),
    Fortran(Vec<Vec<Token>>),
}

impl SourceFile {
    /// None for another language.
    pub fn new(path: &str, text: &str, lines_with_code: &BTreeSet<u32>) -> Option<Self> {
        let text = preprocessor::compiled(text, lines_with_code);
        let extension = Path::new(path).extension()?.to_str()?.to_ascii_lowercase();
        Some(match extension.as_str() {
            "f" | "for" | "ftn" | "f77" => Self::Fortran(fortran::statements(&text, true)),
            "f90" | "f95" | "f03" | "f08" | "f18" => {
                Self::Fortran(fortran::statements(&text, false))
            }
            "c" | "h" | "cc" | "hh" | "cpp" | "hpp" | "cxx" | "hxx" | "c++" | "tcc" | "tpp"
            | "ipp" | "cu" | "cuh" | "hip" => Self::C(tokens::split(&text, 1, Language::C)),
            _ => return None,
        })
    }

    /// The graph of the function called `name` that holds `line`.
    pub fn graph(&self, line: u32, name: &str) -> Option<FlowGraph> {
        // Compilers do not agree on a name for a lambda, but all make it a call operator.
        let may_be_lambda = name.contains("operator()");
        match self {
            Self::C(tokens) => (may_be_lambda
                .then(|| c::graph(tokens, line, true))
                .flatten())
            .or_else(|| c::graph(tokens, line, false)),
            Self::Fortran(statements) => fortran::graph(statements, line),
        }
    }
}

/// The node of a graph from source at which `line` calls the function with the plain name `callee`.
pub fn call_node(graph: &FlowGraph, line: u32, callee: &str) -> Option<usize> {
    let named = graph.select(|node| node.call().is_some_and(|call| call.name == callee));
    let node = |index: &usize| &graph.nodes[*index];
    let on_line = named.iter().rfind(|it| node(it).lines.contains(&line));
    // gfortran gives some calls the line of the construct around them.
    let construct = |index: &usize| node(index).call()?.construct;
    let within = Vec::from_iter(named.iter().filter(|it| construct(it) == Some(line)));
    let misplaced = match (&named[..], &within[..]) {
        (_, &[only]) => Some(only),
        ([only], _) => Some(only).filter(|only| construct(only).is_some()),
        _ => None,
    };
    // Macros, operators and pointers hide the name.
    let statements = graph.select(|it| it.statement().is_some() && it.lines.contains(&line));
    let has_calls = |index: &&usize| node(index).statement().is_some_and(|it| it.has_calls);
    let statement = statements.iter().max_by_key(has_calls);
    on_line.or(misplaced).or(statement).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_cut_off_or_nested_without_end_does_no_harm() {
        let c = "int f(é) { a: for (int i = 0; i < n; i++) switch (x) { case 1: if (a && g('}')) \
            goto a; else do { try { throw R\"x(\")x\"; } catch (...) {} } while (0); } /* */ }";
        let fortran = "subroutine s\n10 a: do 20, i = 1, n\nif (x.and.1.e0) go to (10), k\n\
            select case (k)\ncase default\ncall f &\n&(1)\nend select\n20 continue\nend";
        for (path, text) in [("a.c", c), ("a.f90", fortran)] {
            let graph = |text: &str| SourceFile::new(path, text, &BTreeSet::new())?.graph(1, "");
            assert!(graph(text).is_some(), "{path}");
            for (at, _) in text.char_indices() {
                graph(&text[..at]);
                graph(&text[at..]);
            }
        }
        let deep = format!("f() {}{}", "{".repeat(10_000), "}".repeat(10_000));
        let file = SourceFile::new("a.c", &deep, &BTreeSet::new()).unwrap();
        assert!(file.graph(1, "").is_none());
    }
}
