//! Reading a variable in the frame of the call that it belongs to.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind::Frame;
use whyhang_eval::{Expression, FrameContext, Meaning, Occurrence};
use whyhang_model::{Rank, Reading, SourceFrame, SourceLine, Trust, Variable, VariableRole};
use whyhang_target::memory::Memory;

use crate::code::Code;
use crate::graph::Operand;
use crate::paths::{Function, is_programs};

/// Longer texts are no names that a reader would recognise.
const MAX_OPERAND_BYTES: usize = 80;
const MAX_CONDITION_BYTES: usize = 1000;

/// A variable of the program, and how to read it in any rank.
pub struct Probe {
    pub variable: Variable,
    expression: Expression,
    /// Only whether it is zero matters.
    pub(crate) is_truth: bool,
    occurrence: Occurrence,
    /// The file of its function.
    path: String,
    called_at: Option<SourceLine>,
}

/// One sample of one thread.
pub struct ThreadView<'a> {
    rank: Rank,
    space: &'a AddressSpace,
    memory: &'a dyn Memory,
    stack: &'a [Frame],
    /// The program's own, innermost first.
    functions: Vec<StackFunction>,
}

struct StackFunction {
    frame: usize,
    inlined_below: usize,
    source: SourceFrame,
}

/// One line of one function, as a place for names.
pub struct Scope<'a> {
    pub space: &'a AddressSpace,
    pub function: &'a Function,
    pub line: &'a SourceLine,
}

impl Scope<'_> {
    fn occurrence(&self) -> Occurrence {
        Occurrence {
            place: self.function.place.clone(),
            inlined_below: self.function.inlined_below,
            line: self.line.line,
        }
    }

    pub fn meaning(&self, text: &str) -> Meaning {
        let meaning = |it: Expression| it.meaning(self.space, &self.occurrence());
        Expression::parse(text).map_or(Meaning::Unknown, meaning)
    }

    pub fn is_constant(&self, operand: &Operand) -> bool {
        match self.meaning(&operand.text) {
            Meaning::Constant | Meaning::FixedVariable => true,
            Meaning::Variable => false,
            // A macro, by its looks. Fortran's names have any case.
            Meaning::Unknown => {
                !(self.line.path.rsplit('.').next()).is_some_and(|it| it.starts_with(['f', 'F']))
                    && !(operand.text).contains(|c: char| c.is_lowercase() || c == '(')
            }
        }
    }

    /// None unless `text` has a variable in it, and nothing but variables and constants.
    pub fn probe(&self, text: &str, role: VariableRole) -> Option<Probe> {
        let limit = match role {
            VariableRole::Condition => MAX_CONDITION_BYTES,
            _ => MAX_OPERAND_BYTES,
        };
        let expression = Expression::parse(text)
            .ok()
            .filter(|_| text.len() <= limit)?;
        let meaning = expression.meaning(self.space, &self.occurrence());
        matches!(meaning, Meaning::Variable | Meaning::FixedVariable).then(|| Probe {
            variable: Variable {
                line: self.line.clone(),
                function: self.function.frame.function.clone(),
                name: text.to_owned(),
                role,
            },
            expression,
            is_truth: false,
            occurrence: self.occurrence(),
            path: self.line.path.clone(),
            called_at: self.function.called_at.clone(),
        })
    }

    /// Adds those of `operands` that are variables and are new, until there are `limit`.
    pub fn add_probes(
        &self,
        probes: &mut Vec<Probe>,
        operands: &[Operand],
        role: VariableRole,
        limit: usize,
    ) {
        for operand in operands {
            let is_known = (probes.iter()).any(|it| it.variable.name == operand.text);
            if probes.len() < limit && !is_known {
                match self.probe(&operand.text, role) {
                    Some(probe) => probes.push(probe),
                    None => self.add_probes(probes, &operand.inner, role, limit),
                }
            }
        }
    }
}

impl<'a> ThreadView<'a> {
    /// `stack` is innermost first, and `memory` has the copy that it was unwound from.
    pub fn new(
        code: &Code,
        rank: Rank,
        space: &'a AddressSpace,
        memory: &'a dyn Memory,
        stack: &'a [Frame],
    ) -> Self {
        let mut functions = Vec::new();
        for (frame, place) in stack.iter().map(|frame| &frame.place).enumerate() {
            let frames = place.as_ref().filter(|it| is_programs(it));
            let frames = frames
                .map(|place| code.frames_near(place))
                .unwrap_or_default();
            let inlined = frames.into_iter().rev().enumerate();
            functions.extend(inlined.map(|(inlined_below, source)| StackFunction {
                frame,
                inlined_below,
                source,
            }));
        }
        Self {
            rank,
            space,
            memory,
            stack,
            functions,
        }
    }

    /// The same function, called from the same line. It may be a later call than the one meant.
    fn function_of(&self, probe: &Probe) -> Option<&StackFunction> {
        let is_meant = |&(index, it): &(usize, &StackFunction)| {
            let mut callers = self.functions[index + 1..].iter();
            let called_at = callers.find_map(|caller| caller.source.source.as_ref());
            let path = it.source.source.as_ref().map(|line| &line.path);
            it.source.function == probe.variable.function
                && path == Some(&probe.path)
                && (probe.called_at.is_none() || probe.called_at.as_ref() == called_at)
        };
        let (_, found) = self.functions.iter().enumerate().find(is_meant)?;
        let has_left = matches!(
            self.stack[found.frame].trust,
            Trust::TailCall | Trust::Callee
        );
        (!has_left).then_some(found)
    }
}

impl Probe {
    /// None if it is no scalar and has no length.
    pub fn read(&self, thread: &ThreadView) -> Option<Reading> {
        let frame = thread.function_of(self).map(|function| {
            let context = FrameContext {
                print_elements: None,
                rank: thread.rank,
                space: thread.space,
                frames: thread.stack,
                frame: function.frame,
                inlined_below: function.inlined_below,
                extra_registers: None,
            };
            (
                context,
                function.source.source.as_ref().map_or(0, |it| it.line),
            )
        });
        let frame = frame.as_ref().map(|(context, line)| (context, *line));
        let reading =
            (self.expression).reading(thread.space, thread.memory, &self.occurrence, frame)?;
        Some(match reading {
            _ if !self.is_truth || !reading.is_known() => reading,
            Reading::Bool(_) => reading,
            Reading::Signed(0) | Reading::Unsigned(0) | Reading::Null => Reading::Bool(false),
            Reading::Single(bits) => Reading::Bool(f32::from_bits(bits) != 0.0),
            Reading::Double(bits) => Reading::Bool(f64::from_bits(bits) != 0.0),
            _ => Reading::Bool(true),
        })
    }
}
