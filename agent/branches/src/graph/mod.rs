//! The flow graph of one function.

pub mod influence;
pub mod names;
pub mod search;

use std::ops::{Range, RangeInclusive};

/// The function begins at the first node.
#[derive(Default)]
pub struct FlowGraph {
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub kind: NodeKind,
    pub next: Vec<usize>,
    pub exit: Option<Exit>,
    /// Where an exception goes that is thrown here, or in a function that is called here.
    pub handler: Option<usize>,
    /// Those of its statement, in a graph from source.
    pub lines: RangeInclusive<u32>,
    /// Its instructions, in a graph from machine code.
    pub code: Range<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Return,
    Throw,
}

pub enum NodeKind {
    Join,
    Statement(Statement),
    Call(Call),
    /// A branch in the source.
    Test(Test),
    /// A branch in machine code.
    Jump {
        compare: u64,
        counts_to_constant: bool,
    },
    /// The top of a loop in the source.
    LoopHead {
        counters: Vec<String>,
    },
}

/// It follows the calls that it makes.
pub struct Statement {
    pub operands: Vec<Operand>,
    /// The variable that it has MPI reduce into.
    pub reduced_into: Option<String>,
    pub has_calls: bool,
    /// It is one call whose name could be that of a macro, which may hide a branch.
    pub may_be_macro: bool,
}

pub struct Call {
    /// As [`names::plain`] gives it. Empty if it is unknown.
    pub name: String,
    /// In machine code, the address of a callee in the same binary.
    pub target: Option<u64>,
    /// In Fortran, the first line of the construct or procedure around it.
    pub construct: Option<u32>,
}

#[derive(Clone, Default)]
pub struct Test {
    /// None if it has side effects, or is no expression.
    pub condition: Option<String>,
    /// It chooses among cases by its value, and is not just true or false.
    pub is_selector: bool,
    pub operands: Vec<Operand>,
    /// For a loop that only counts, all that its number of rounds depends on.
    pub bounds: Option<Vec<Operand>>,
}

/// What may be a variable, or a part of one.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub text: String,
    /// The operands in its brackets, which count if it turns out to be a call.
    pub inner: Vec<Operand>,
}

impl Node {
    pub fn new(kind: NodeKind) -> Self {
        Self {
            kind,
            next: Vec::new(),
            exit: None,
            handler: None,
            lines: 0..=0,
            code: 0..0,
        }
    }

    pub fn call(&self) -> Option<&Call> {
        match &self.kind {
            NodeKind::Call(call) => Some(call),
            _ => None,
        }
    }

    pub fn test(&self) -> Option<&Test> {
        match &self.kind {
            NodeKind::Test(test) => Some(test),
            _ => None,
        }
    }

    pub fn statement(&self) -> Option<&Statement> {
        match &self.kind {
            NodeKind::Statement(statement) => Some(statement),
            _ => None,
        }
    }
}

impl FlowGraph {
    /// The indexes of the nodes that are wanted.
    pub fn select(&self, is_wanted: impl Fn(&Node) -> bool) -> Vec<usize> {
        Vec::from_iter((0..self.nodes.len()).filter(|&index| is_wanted(&self.nodes[index])))
    }

    pub fn successors(&self) -> Vec<Vec<usize>> {
        self.nodes.iter().map(|node| node.next.clone()).collect()
    }
}
