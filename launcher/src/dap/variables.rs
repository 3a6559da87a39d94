//! The tree of variables: scopes, members, elements, and the ranks that differ.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use whyhang_aggregator::answers;
use whyhang_analysis::wording::english;
use whyhang_model::debug::inspection::{Children, Inspection, MAX_CHILDREN};
use whyhang_model::debug::{Action, Fact, Facts};
use whyhang_model::{RankSet, printable};

use super::adapter::Adapter;
use super::handles::Handles;
use super::merging::{self, Merged};
use super::notices::{first_refusal, plain};
use super::threads::Place;

/// One response lists no more. A last entry leads to the rest.
const MAX_LISTED: u64 = MAX_CHILDREN as u64;

#[derive(Default)]
pub struct Variables {
    nodes: Handles<Node>,
    /// The place and the expression of each child that was listed, by its parent and its name.
    listed: HashMap<(u64, String), (Place, String)>,
}

#[derive(Clone)]
struct Node {
    place: Place,
    kind: NodeKind,
    /// How many children come before its first.
    skipped: u64,
}

#[derive(Clone)]
enum NodeKind {
    Locals,
    /// Each single rank, with its own locals.
    Ranks,
    /// The members or elements.
    Parts(Rc<Merged>),
    /// The groups of ranks that have different values.
    Groups(Rc<Merged>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScopesArguments {
    frame_id: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VariablesArguments {
    variables_reference: u64,
    filter: Option<String>,
    start: Option<u64>,
    count: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetVariableArguments {
    variables_reference: u64,
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetExpressionArguments {
    expression: String,
    value: String,
    frame_id: Option<u64>,
}

impl Node {
    /// How many children it has, and whether the editor should fetch them in pages.
    fn size(&self) -> (u64, bool) {
        const PAGE: u64 = 100;
        let many = |count: u64| (count, count > PAGE);
        match &self.kind {
            NodeKind::Locals => (u64::MAX, false),
            NodeKind::Ranks => many(self.place.ranks.len()),
            NodeKind::Groups(merged) => many(merged.groups.len() as u64),
            NodeKind::Parts(merged) => match merged.variable().children {
                Children::Elements(count) => (count, true),
                Children::Members(count) => (count.into(), false),
                Children::None => (0, false),
            },
        }
    }

    /// The value whose groups of ranks it offers beside its parts.
    fn differing(&self) -> Option<&Rc<Merged>> {
        match &self.kind {
            NodeKind::Parts(merged) if merged.groups.len() > 1 && self.skipped == 0 => Some(merged),
            _ => None,
        }
    }
}

impl Variables {
    pub fn forget(&mut self) {
        self.nodes.forget();
        self.listed.clear();
    }

    pub fn child(&self, parent: u64, name: &str) -> Result<(Place, String)> {
        let found = self.listed.get(&(parent, name.to_owned())).cloned();
        found.with_context(|| format!("`{name}` is no variable of this stop."))
    }

    /// An entry that expands.
    fn folder(&mut self, name: &str, value: &str, node: Node) -> Value {
        let (count, is_paged) = node.size();
        let indexed = (is_paged && node.skipped == 0).then(|| count.min(i32::MAX as u64));
        let named = (indexed.and(node.differing())).map(|_| 1);
        json!({"name": name, "value": value, "indexedVariables": indexed, "namedVariables": named,
            "variablesReference": self.nodes.add(node)})
    }

    fn entry(&mut self, merged: Merged, place: &Place) -> Value {
        let (name, value) = (printable(&merged.name), merged.text(&place.ranks));
        let variable = merged.variable().clone();
        let place = Place {
            ranks: merged.ranks(),
            frame: place.frame,
        };
        let kind = match (variable.children, merged.groups.len()) {
            (Children::None, 1) => None,
            (Children::None, _) => Some(NodeKind::Groups(merged.into())),
            _ => Some(NodeKind::Parts(merged.into())),
        };
        let mut entry = match kind {
            Some(kind) => self.folder(
                &name,
                &value,
                Node {
                    place,
                    kind,
                    skipped: 0,
                },
            ),
            None => json!({"name": name, "value": value, "variablesReference": 0}),
        };
        let known = |text: String| Some(text).filter(|text| !text.is_empty());
        entry["type"] = json!(known(printable(&variable.type_name)));
        entry["evaluateName"] = json!(known(variable.expression));
        entry
    }

    fn child_entry(&mut self, parent: u64, merged: Merged, place: &Place) -> Value {
        let own = Place {
            ranks: merged.ranks(),
            frame: place.frame,
        };
        let target = (own, merged.variable().expression.clone());
        self.listed
            .entry((parent, printable(&merged.name)))
            .or_insert(target);
        self.entry(merged, place)
    }
}

impl Adapter {
    pub fn ask_at(&mut self, place: &Place, action: Action) -> Facts {
        let action = match place.frame {
            Some(frame) => Action::InFrame(frame, action.into()),
            None => action,
        };
        self.session.ask(&place.ranks, &action)
    }

    /// Fails if all ranks refuse.
    fn inspect(&mut self, place: &Place, inspection: Inspection) -> Result<Facts> {
        let facts = self.ask_at(place, Action::Inspect(inspection));
        match first_refusal(&facts) {
            Some(why) if facts.0.keys().all(|it| matches!(it, Fact::Refused(_))) => bail!(why),
            _ => Ok(facts),
        }
    }

    pub fn scopes(&mut self, arguments: ScopesArguments) -> Result<Value> {
        let place = self.place(Some(arguments.frame_id))?;
        let has_several = place.ranks.len() > 1;
        let mut scope = |name, kind, is_expensive: bool| {
            let (place, skipped) = (place.clone(), 0);
            let mut scope = self.variables.folder(
                name,
                "",
                Node {
                    place,
                    kind,
                    skipped,
                },
            );
            (scope["value"], scope["expensive"]) = (Value::Null, json!(is_expensive));
            scope
        };
        let mut scopes = vec![scope("Locals", NodeKind::Locals, false)];
        scopes[0]["presentationHint"] = json!("locals");
        scopes.extend(has_several.then(|| scope("Ranks", NodeKind::Ranks, true)));
        Ok(json!({"scopes": scopes}))
    }

    pub fn list_variables(&mut self, arguments: VariablesArguments) -> Result<Value> {
        self.check_stopped()?;
        let id = arguments.variables_reference;
        let node = (self.variables.nodes.get(id).cloned()).with_context(|| {
            format!("This stop has no variable {id}. Ask for the scopes again.")
        })?;
        let ((size, is_paged), filter) = (node.size(), arguments.filter.as_deref());
        let start = node.skipped.saturating_add(arguments.start.unwrap_or(0));
        let count = arguments.count.filter(|&count| count > 0);
        let end = start.saturating_add(count.unwrap_or(u64::MAX));
        let (mut entries, limit) = (Vec::new(), start.saturating_add(MAX_LISTED));
        if filter != Some(if is_paged { "named" } else { "indexed" }) && start < size {
            entries = self.children(id, &node, start..end.min(size).min(limit))?;
            if limit < end.min(size) && entries.len() as u64 == MAX_LISTED {
                let rest = Node {
                    skipped: limit,
                    ..node.clone()
                };
                entries.push(self.variables.folder("[more]", "", rest));
            }
        }
        let has_room = filter == Some("named") || (filter.is_none() && end > size);
        if let Some(merged) = node.differing().filter(|_| has_room) {
            let count = english::count(merged.groups.len() as u64, "group");
            let groups = Node {
                kind: NodeKind::Groups(Rc::clone(merged)),
                ..node
            };
            entries.push(self.variables.folder("[by rank]", &count, groups));
        }
        Ok(json!({"variables": entries}))
    }

    fn children(&mut self, id: u64, node: &Node, range: Range<u64>) -> Result<Vec<Value>> {
        let (place, count) = (&node.place, (range.end - range.start) as usize);
        let (skipped, frame) = (range.start as usize, place.frame);
        let merged = match &node.kind {
            NodeKind::Locals => {
                let mut all = merging::merge(self.inspect(place, Inspection::Arguments)?);
                all.extend(merging::merge(self.inspect(place, Inspection::Locals)?));
                all.into_iter().skip(skipped).take(count).collect()
            }
            NodeKind::Parts(parent) => {
                let expression = parent.variable().expression.clone();
                let (start, count) = (range.start, count as u32);
                let ranks = parent.ranks_with_children();
                let children = Inspection::Children {
                    expression,
                    start,
                    count,
                };
                merging::merge(self.inspect(&Place { ranks, frame }, children)?)
            }
            NodeKind::Ranks => {
                let ranks = place.ranks.iter().skip(skipped).take(count);
                let entries = ranks.map(RankSet::from).map(|ranks| {
                    let (name, kind) = (english::ranks(&ranks), NodeKind::Locals);
                    let place = Place { ranks, frame };
                    self.variables.folder(
                        &name,
                        "",
                        Node {
                            place,
                            kind,
                            skipped: 0,
                        },
                    )
                });
                return Ok(entries.collect());
            }
            NodeKind::Groups(parent) => {
                let entries = parent.groups.iter().skip(skipped).take(count).map(|group| {
                    let (name, groups) = (english::ranks(&group.ranks), vec![group.clone()]);
                    let ranks = group.ranks.clone();
                    let merged = Merged { name, groups };
                    self.variables
                        .child_entry(id, merged, &Place { ranks, frame })
                });
                return Ok(entries.map(without_expression).collect());
            }
        };
        // An editor would evaluate or assign an expression in all ranks of the frame.
        let is_whole = self.threads.has_group(&place.ranks);
        let entries = merged
            .into_iter()
            .map(|it| self.variables.child_entry(id, it, place));
        Ok(entries
            .map(|it| if is_whole { it } else { without_expression(it) })
            .collect())
    }

    /// As an entry without a name.
    pub fn value_of(&mut self, place: &Place, expression: &str) -> Result<Value> {
        let facts = self.inspect(place, Inspection::Variable(expression.to_owned()))?;
        let merged = merging::merge(facts.clone()).into_iter().next();
        let mut merged = merged.context("No rank in focus is left. Try `focus all`.")?;
        merged.add_refusals(&facts);
        let mut entry = without_expression(self.variables.entry(merged, place));
        entry["name"] = Value::Null;
        Ok(entry)
    }

    pub fn set_variable(&mut self, arguments: SetVariableArguments) -> Result<Value> {
        self.check_stopped()?;
        let (place, target) =
            (self.variables).child(arguments.variables_reference, &arguments.name)?;
        ensure!(!target.is_empty(), "This value cannot be changed.");
        self.assign(&place, &target, &arguments.value)
    }

    pub fn set_expression(&mut self, arguments: SetExpressionArguments) -> Result<Value> {
        let place = self.place(arguments.frame_id)?;
        self.assign(&place, &arguments.expression, &arguments.value)
    }

    fn assign(&mut self, place: &Place, target: &str, value: &str) -> Result<Value> {
        let action = Action::Assign(format!("{target} = {value}"));
        let facts = self.ask_at(place, action.clone());
        if first_refusal(&facts).is_some() {
            bail!("{}", plain(&answers::answer(&action, &facts)).trim_end());
        }
        self.value_of(place, target)
    }
}

fn without_expression(mut entry: Value) -> Value {
    entry["evaluateName"] = Value::Null;
    entry
}
