//! Building a flow graph statement by statement, for either language.

use std::collections::HashMap;
use std::mem::take;
use std::ops::RangeInclusive;

use super::expressions;
use super::tokens::{Language, Token, text_of};
use crate::graph::{Call, Exit, FlowGraph, Node, NodeKind, Statement, Test, names};

pub struct Builder {
    language: Language,
    nodes: Vec<Node>,
    /// The nodes that lead to the next one to be added.
    pub open: Vec<usize>,
    /// The lines of the statement at hand.
    pub lines: RangeInclusive<u32>,
    /// Those around it, the innermost last.
    pub constructs: Vec<Construct>,
    pub handler: Option<usize>,
    /// In Fortran, the first line of the procedure.
    pub first_line: Option<u32>,
    labels: HashMap<String, usize>,
    gotos: Vec<(usize, String)>,
}

pub struct Construct {
    pub kind: ConstructKind,
    /// Fortran's `exit` and `cycle` may give it.
    pub name: Option<String>,
    line: u32,
    has_counter: bool,
    /// The nodes that lead past its end.
    pub leaving: Vec<usize>,
    /// The nodes that lead to the end of a loop's round, or to the next arm of an `if` or `switch`.
    pub pending: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConstructKind {
    /// With the node at its top.
    Loop(usize),
    /// With the node of its test.
    Switch(usize),
    Block,
}

impl Builder {
    pub fn new(language: Language) -> Self {
        Self {
            language,
            nodes: vec![Node::new(NodeKind::Join)],
            open: vec![0],
            lines: 0..=0,
            constructs: Vec::new(),
            handler: None,
            first_line: None,
            labels: HashMap::new(),
            gotos: Vec::new(),
        }
    }

    /// None if a construct is still open, or a label is missing.
    pub fn finish(mut self) -> Option<FlowGraph> {
        self.exit(Exit::Return);
        for (from, label) in self.gotos {
            self.nodes[from].next.push(*self.labels.get(&label)?);
        }
        (self.constructs.is_empty()).then_some(FlowGraph { nodes: self.nodes })
    }

    /// The following nodes belong to the statement with these tokens.
    pub fn stand_at(&mut self, tokens: &[Token]) {
        if let Some((first, last)) = tokens.first().zip(tokens.last()) {
            self.lines = first.line..=last.line;
        }
    }

    pub fn add(&mut self, kind: NodeKind) -> usize {
        let index = self.nodes.len();
        self.nodes.push(Node {
            lines: self.lines.clone(),
            handler: self.handler,
            ..Node::new(kind)
        });
        self.go_to(index);
        self.open = vec![index];
        index
    }

    pub fn go_to(&mut self, node: usize) {
        for from in take(&mut self.open) {
            self.nodes[from].next.push(node);
        }
    }

    pub fn exit(&mut self, exit: Exit) {
        let node = self.add(NodeKind::Join);
        self.nodes[node].exit = Some(exit);
        self.open.clear();
    }

    pub fn label(&mut self, label: &str) {
        let node = self.add(NodeKind::Join);
        self.labels.insert(label.to_owned(), node);
    }

    /// The open nodes may go there, and stay open.
    pub fn may_go_to(&mut self, label: &str) {
        let from = self.open.iter();
        self.gotos
            .extend(from.map(|&from| (from, label.to_owned())));
    }

    pub fn call(&mut self, name: &str) {
        let name = names::plain(name);
        let ends_program = names::ends_program(&name);
        let around = self.constructs.last().map(|construct| construct.line);
        self.add(NodeKind::Call(Call {
            name,
            target: None,
            construct: self.first_line.map(|first| around.unwrap_or(first)),
        }));
        if ends_program {
            self.open.clear();
        }
    }

    /// Says whether there are any.
    pub fn calls(&mut self, tokens: &[Token]) -> bool {
        let calls = expressions::calls(tokens);
        for &at in &calls {
            // `ready && exchange()` holds a branch.
            let guard = tokens[..at].iter().rposition(|it| it.is_in("&& || ?"));
            let guard = guard.map(|end| {
                let operands = expressions::operands(&tokens[..end], self.language);
                self.add(NodeKind::Test(Test {
                    operands,
                    ..Test::default()
                }))
            });
            self.call(&tokens[at].text);
            self.open.extend(guard);
        }
        !calls.is_empty()
    }

    /// A statement or an expression that holds no other statement.
    pub fn evaluate(&mut self, tokens: &[Token]) {
        let has_calls = self.calls(tokens);
        let is_capitalised = |it: &Token| it.text.starts_with(|c: char| c.is_ascii_uppercase());
        self.add(NodeKind::Statement(Statement {
            operands: expressions::operands(tokens, self.language),
            reduced_into: expressions::reduced_into(tokens, self.language),
            has_calls,
            may_be_macro: self.language == Language::C
                && tokens.first().is_some_and(is_capitalised)
                && tokens.get(1).is_none_or(|second| second.is("(")),
        }));
        if let Some(variable) = expressions::incremented(tokens) {
            self.count_with(variable, false);
        }
    }

    /// The variable counts the rounds of the innermost loop, unless its header names another.
    pub fn count_with(&mut self, variable: String, is_in_header: bool) {
        let mut constructs = self.constructs.iter_mut().rev();
        if let Some((head, construct)) = constructs.find_map(|it| Some((it.head()?, it)))
            && (is_in_header || !construct.has_counter)
            && let NodeKind::LoopHead { counters } = &mut self.nodes[head].kind
        {
            construct.has_counter = is_in_header;
            counters.push(variable);
        }
    }

    pub fn test_of(&self, condition: &[Token]) -> Test {
        let is_pure = !expressions::has_side_effects(condition, self.language);
        Test {
            condition: is_pure.then(|| text_of(condition)),
            operands: expressions::operands(condition, self.language),
            ..Test::default()
        }
    }

    /// Goes on where the condition holds, and gives the nodes that go on where it does not.
    pub fn branch(&mut self, condition: &[Token], test: Test) -> Vec<usize> {
        match condition {
            [] => return Vec::new(),
            [only] if only.is_in("1 true .true.") => return Vec::new(),
            [only] if only.is_in("0 false .false.") => return take(&mut self.open),
            // gfortran gives calls the line of the construct around them, which then means nothing.
            _ if self.language == Language::Fortran => drop(self.calls(condition)),
            _ => self.evaluate(condition),
        }
        vec![self.add(NodeKind::Test(test))]
    }

    pub fn begin(&mut self, kind: ConstructKind) -> &mut Construct {
        let index = self.constructs.len();
        self.constructs.push(Construct {
            kind,
            name: None,
            line: *self.lines.start(),
            has_counter: false,
            leaving: Vec::new(),
            pending: Vec::new(),
        });
        &mut self.constructs[index]
    }

    pub fn begin_loop(&mut self) {
        let counters = Vec::new();
        let head = self.add(NodeKind::LoopHead { counters });
        self.begin(ConstructKind::Loop(head));
    }

    /// The innermost loop goes on only if the condition holds.
    pub fn go_on_if(&mut self, condition: &[Token], test: Test) -> Option<()> {
        let otherwise = self.branch(condition, test);
        self.constructs.last_mut()?.leaving.extend(otherwise);
        Some(())
    }

    /// Where `continue` leads.
    pub fn end_round(&mut self) -> Option<()> {
        self.open.append(&mut self.constructs.last_mut()?.pending);
        Some(())
    }

    pub fn begin_switch(&mut self, selector: &[Token]) {
        self.calls(selector);
        let test = self.add(NodeKind::Test(Test {
            is_selector: true,
            ..self.test_of(selector)
        }));
        let without_default = take(&mut self.open);
        self.begin(ConstructKind::Switch(test)).pending = without_default;
    }

    pub fn case(&mut self, is_default: bool) -> Option<()> {
        let (test, switch) = self
            .constructs
            .iter_mut()
            .rev()
            .find_map(|it| match it.kind {
                ConstructKind::Switch(test) => Some((test, it)),
                _ => None,
            })?;
        if is_default {
            switch.pending.clear();
        }
        self.open.push(test);
        self.add(NodeKind::Join);
        Some(())
    }

    pub fn end(&mut self) -> Option<()> {
        self.end_round()?;
        let construct = self.constructs.pop()?;
        if let Some(head) = construct.head() {
            self.go_to(head);
        }
        self.open.extend(construct.leaving);
        Some(())
    }

    /// `break` and `exit`.
    pub fn leave(&mut self, is_meant: impl Fn(&Construct) -> bool) -> Option<()> {
        let construct = self.constructs.iter_mut().rfind(|it| is_meant(it))?;
        construct.leaving.append(&mut self.open);
        Some(())
    }

    /// `continue` and `cycle`.
    pub fn skip_round(&mut self, is_meant: impl Fn(&Construct) -> bool) -> Option<()> {
        let construct = self.constructs.iter_mut().rfind(|it| is_meant(it))?;
        construct.pending.append(&mut self.open);
        Some(())
    }
}

impl Construct {
    /// None if it is no loop.
    pub fn head(&self) -> Option<usize> {
        match self.kind {
            ConstructKind::Loop(head) => Some(head),
            _ => None,
        }
    }
}
