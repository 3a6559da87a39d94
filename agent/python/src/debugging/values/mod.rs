//! The values of expressions in a Python frame. They are read from outside, so nothing runs in the
//! rank, and what would take the program's own code to tell is refused.

mod arrays;
mod children;
mod data;
mod evaluation;
mod operators;
mod promotion;
mod repr;
mod syntax;
mod variables;
mod views;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::Value;
use whyhang_model::debug::inspection::{Inspection, MAX_CHILDREN, Variable};
use whyhang_model::debug::{EvalError, Fact, PythonError};
use whyhang_target::memory::{Backed, Copies};

use self::children::Child;
use self::data::{Datum, Heap, Result};
use self::evaluation::Evaluator;
use self::repr::Style;
use self::syntax::Node;
use super::program::{PythonProgram, ScriptFrame};
use crate::scalars::ScalarReader;

const DEFAULT_ELEMENTS: u32 = 200;
const MAX_DEPTH: usize = 5;
/// That of each variable in a list of them.
const LISTED_DEPTH: usize = 3;
/// An editor lists all variables at each stop, so only arrays of up to so many elements are read then.
const LISTED_SUMMARY_LIMIT: u64 = 1 << 17;

/// It may begin with a format such as `/x`.
pub struct ScriptExpression {
    /// A text that subscripts can be appended to.
    name: String,
    format: Option<char>,
    tree: Node,
}

/// One frame, in which expressions are evaluated.
pub struct Scope<'a> {
    pub python: &'a PythonProgram,
    pub space: &'a AddressSpace,
    pub frame: &'a ScriptFrame,
    /// From `set print elements`.
    pub elements: Option<u32>,
}

impl ScriptExpression {
    pub fn parse(text: &str) -> Result<Self> {
        let (format, text) = match text.trim().strip_prefix('/') {
            Some(rest) => rest.split_at(
                rest.find(|it: char| !it.is_ascii_alphanumeric())
                    .unwrap_or(rest.len()),
            ),
            None => ("", text),
        };
        if format.len() > 1 || !"xzotducas".contains(format) {
            return Err(EvalError::UnknownFormat(format.to_owned()));
        }
        let (tree, text) = (syntax::parse(text)?, text.trim());
        let name = match tree {
            Node::Name(_) | Node::Attribute(..) | Node::Item(..) | Node::Call(..) => {
                text.to_owned()
            }
            _ => format!("({text})"),
        };
        let format = format.chars().next();
        Ok(Self { name, format, tree })
    }
}

impl Scope<'_> {
    fn with<T>(&self, work: impl FnOnce(&Evaluator) -> T) -> T {
        let nothing = Copies::default();
        let pages = Backed::new(&nothing, &self.space.memory);
        let (objects, space) = (self.python.interpreter.objects(&pages), self.space);
        work(&Evaluator {
            heap: Heap {
                reader: ScalarReader { objects, space },
            },
            frame: &self.frame.raw,
            rank: self.python.process.rank.0,
            size: self.python.size,
        })
    }

    fn style(&self, depth: usize, format: Option<char>) -> Style {
        let elements = u64::from(self.elements.unwrap_or(DEFAULT_ELEMENTS)).min(data::MAX_ITEMS);
        Style {
            elements,
            depth,
            format,
            summary_limit: u64::MAX,
        }
    }

    pub fn value(&self, expression: &ScriptExpression) -> Result<Value> {
        let style = self.style(MAX_DEPTH, expression.format);
        self.with(|it| {
            Ok(repr::value(
                &it.heap,
                &it.evaluate(&expression.tree)?,
                &expression.name,
                style,
            ))
        })
    }

    /// Of an object that no expression names.
    pub fn value_of(&self, object: u64) -> Value {
        let style = self.style(MAX_DEPTH, None);
        self.with(|it| repr::value(&it.heap, &Datum::Object(object), "", style))
    }

    pub fn holds(&self, condition: &ScriptExpression) -> Result<bool> {
        self.with(|it| it.heap.truth(&it.evaluate(&condition.tree)?))
    }

    /// The frame's arguments, or else its other variables.
    pub fn variables(&self, are_arguments: bool) -> Result<Vec<(String, Value)>> {
        let style = self.style(LISTED_DEPTH, None);
        self.with(|it| {
            let all = it
                .heap
                .variables(it.frame)?
                .into_iter()
                .nth((!are_arguments).into());
            let shown = |(name, datum): (String, Datum)| {
                let value = repr::value(&it.heap, &datum, &name, style);
                (name, value)
            };
            Ok(all.into_iter().flatten().map(shown).collect())
        })
    }

    /// What may complete `prefix`: the names in the frame, or the attributes after a dot.
    pub fn completions(&self, prefix: &str) -> Result<Vec<String>> {
        self.with(|it| match prefix.rsplit_once('.') {
            Some((owner, _)) => {
                let members = it.heap.members(&it.evaluate(&syntax::parse(owner)?)?);
                Ok(members
                    .iter()
                    .map(|(name, _)| format!("{owner}.{name}"))
                    .collect())
            }
            None => it.heap.names(it.frame),
        })
    }

    /// For `u[3] = 1`: where to write, and what.
    pub fn assignment(&self, text: &str) -> Result<(u64, Vec<u8>)> {
        let (Node::Item(of, index), right) = syntax::parse_assignment(text)? else {
            return Err(EvalError::Python(PythonError::NotAssignable));
        };
        self.with(|it| {
            let array = it.evaluate(&of)?;
            // `bytes` cannot change, and other objects may share one.
            let (Datum::View(view), false) = (
                it.heap.resolve(&array)?,
                it.heap.type_name(&array) == "bytes",
            ) else {
                return Err(EvalError::Python(PythonError::NotAssignable));
            };
            let (place, value) = (view.part(&it.subscripts(&index)?)?, it.resolved(&right)?);
            let address = place.address().filter(|_| place.dimensions.is_empty());
            let (item, _) = value.item().ok_or_else(|| it.heap.unfit("=", &[&value]))?;
            let mut bytes = Vec::new();
            arrays::encode(item, place.element, &mut bytes);
            Ok((
                address.ok_or(EvalError::Python(PythonError::NotAssignable))?,
                bytes,
            ))
        })
    }

    pub fn inspect(&self, inspection: &Inspection) -> Result<Vec<Fact>> {
        self.with(|it| {
            let heap = &it.heap;
            let evaluate = |text: &str| -> Result<(Datum, String)> {
                let expression = ScriptExpression::parse(text)?;
                Ok((it.evaluate(&expression.tree)?, expression.name))
            };
            let named = |(name, datum): (String, Datum)| Child {
                expression: name.clone(),
                name,
                datum,
            };
            let (children, first) = match inspection {
                Inspection::Variable(text) => {
                    let ((datum, expression), name) = (evaluate(text)?, text.trim().to_owned());
                    (
                        vec![Child {
                            name,
                            expression,
                            datum,
                        }],
                        0,
                    )
                }
                Inspection::Locals | Inspection::Arguments => {
                    let all = heap
                        .variables(it.frame)?
                        .into_iter()
                        .nth((*inspection == Inspection::Locals).into());
                    (all.into_iter().flatten().map(named).collect(), 0)
                }
                &Inspection::Children {
                    ref expression,
                    start,
                    count,
                } => {
                    let ((datum, name), count) = (evaluate(expression)?, count.min(MAX_CHILDREN));
                    (
                        heap.children(&datum, &name, start, start.saturating_add(count.into()))?,
                        start,
                    )
                }
                Inspection::Array(text, part) => {
                    return Ok(vec![
                        heap.array(&evaluate(text)?.0)?.fetch(heap.memory(), part)?,
                    ]);
                }
                Inspection::TypeName(text) | Inspection::TypeDefinition(text) => {
                    let (datum, _) = evaluate(text)?;
                    let mut lines = vec![format!("type = {}", heap.description(&datum))];
                    if matches!(inspection, Inspection::TypeDefinition(_)) {
                        let member = |(name, object)| {
                            format!("    {name}: {}", heap.description(&Datum::Object(object)))
                        };
                        lines.extend(heap.members(&datum).into_iter().map(member));
                    }
                    let value = Value {
                        text: lines.join("\n"),
                        ..Value::default()
                    };
                    return Ok(vec![Fact::Value {
                        order: 0,
                        name: String::new(),
                        value,
                    }]);
                }
                Inspection::Memory(..) => return Err(EvalError::ComputedHasNoAddress),
            };
            let summary_limit = match inspection {
                Inspection::Variable(_) => u64::MAX,
                _ => LISTED_SUMMARY_LIMIT,
            };
            let facts = Vec::from_iter(
                children
                    .into_iter()
                    .zip(first..)
                    .map(|(child, order)| fact(heap, child, order, summary_limit)),
            );
            Ok(if facts.is_empty() {
                vec![Fact::Done]
            } else {
                facts
            })
        })
    }
}

fn fact(
    heap: &Heap,
    Child {
        name,
        expression,
        datum,
    }: Child,
    order: u64,
    summary_limit: u64,
) -> Fact {
    let children = match expression.is_empty() {
        true => Default::default(),
        false => heap.count_children(&datum),
    };
    let elements = if let Ok(Datum::Text(..)) = heap.resolve(&datum) {
        DEFAULT_ELEMENTS.into()
    } else {
        Style::BRIEF.elements
    };
    Fact::Variable {
        order,
        value: repr::value(
            heap,
            &datum,
            &expression,
            Style {
                elements,
                summary_limit,
                ..Style::BRIEF
            },
        ),
        variable: Variable {
            name,
            expression,
            type_name: heap.description(&datum),
            children,
        },
    }
}
