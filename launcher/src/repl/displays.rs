//! The expressions that are shown at every stop.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use whyhang::session::debugger::DebugSession;
use whyhang::session::debugger::command::Notice;
use whyhang_analysis::wording::refusals;
use whyhang_model::debug::{Action, Amendment, EvalError, Fact, Facts, PythonError, Refusal};
use whyhang_model::{RankSet, Value};

#[derive(Debug, PartialEq)]
pub enum DisplayCommand {
    /// With its format, as `print` takes it.
    Add(String),
    Show,
    List,
    /// No numbers mean all.
    Amend(Vec<u32>, Amendment),
}

#[derive(Default)]
pub struct Displays {
    /// Each with whether it is enabled.
    all: BTreeMap<u32, (String, bool)>,
    last_number: u32,
}

impl Displays {
    pub fn execute(&mut self, session: &mut DebugSession, command: DisplayCommand) -> Result<()> {
        let held = &session.focused() & &session.held;
        match command {
            DisplayCommand::Add(text) => {
                let number = self.last_number + 1;
                if held.is_empty() {
                    session.say(&format!("Display {number} will be shown at the next stop."));
                } else {
                    let facts = session.ask(&held, &Action::Print(text.clone()));
                    let refusals = Vec::from_iter(facts.0.keys().filter_map(refusal));
                    if let Some(why) = refusals.first()
                        && refusals.len() == facts.0.len()
                        && !refusals.iter().any(|it| may_pass(it))
                    {
                        bail!(refusals::refusal(why));
                    }
                    show(session, number, &text, facts);
                }
                self.all.insert(number, (text, true));
                self.last_number = number;
            }
            DisplayCommand::Show => self.show(session, &held),
            DisplayCommand::List if self.all.is_empty() => {
                session.say("There are no auto-display expressions now.")
            }
            DisplayCommand::List => {
                let rows = self.all.iter().map(|(number, (text, is_on))| {
                    let number = format!("{number}:");
                    format!("\n{number:<4} {}  {text}", if *is_on { 'y' } else { 'n' })
                });
                session.say(&format!(
                    "Auto-display expressions now in effect:\nNum Enb Expression{}",
                    String::from_iter(rows)
                ));
            }
            DisplayCommand::Amend(numbers, how) => {
                if let Some(number) = numbers.iter().find(|it| !self.all.contains_key(it)) {
                    bail!("There is no display {number}. `info display` lists them.");
                }
                self.all.retain(|number, (_, is_enabled)| {
                    match how {
                        _ if !numbers.is_empty() && !numbers.contains(number) => {}
                        Amendment::Enable(is_on) => *is_enabled = is_on,
                        _ => return false,
                    }
                    true
                });
            }
        }
        Ok(())
    }

    /// As in gdb, an expression is left out where its names are not in scope.
    pub fn show(&self, session: &mut DebugSession, ranks: &RankSet) {
        for (&number, (text, _)) in self.all.iter().filter(|it| it.1.1 && !ranks.is_empty()) {
            let mut facts = session.ask(ranks, &Action::Print(text.clone()));
            (facts.0).retain(|fact, _| !refusal(fact).is_some_and(is_out_of_scope));
            show(session, number, text, facts);
        }
    }
}

fn show(session: &mut DebugSession, number: u32, text: &str, facts: Facts) {
    let mut named = Facts::default();
    for (fact, ranks) in facts.0 {
        let value = match fact {
            Fact::Value { value, .. } => value,
            Fact::Refused(why) => Value {
                text: format!("<error: {}>", refusals::refusal(&why)),
                ..Value::default()
            },
            _ => continue,
        };
        let (order, name) = (0, format!("{number}: {text}"));
        named.add(Fact::Value { order, name, value }, &ranks);
    }
    session.notify(Notice::Answer(&Action::Print(text.to_owned()), &named));
}

fn refusal(fact: &Fact) -> Option<&Refusal> {
    match fact {
        Fact::Refused(why) => Some(why),
        _ => None,
    }
}

fn is_out_of_scope(why: &Refusal) -> bool {
    use EvalError::{FunctionNotOnStack, NoDebugInfo, UnknownSymbol};
    matches!(
        why,
        Refusal::Eval(UnknownSymbol { .. } | NoDebugInfo | FunctionNotOnStack { .. })
            | Refusal::Eval(EvalError::Python(
                PythonError::UnknownName(_) | PythonError::Unassigned(_)
            ))
    )
}

/// Whether the expression is right, and may have a value at a later stop.
fn may_pass(why: &Refusal) -> bool {
    matches!(
        why,
        Refusal::Eval(
            EvalError::Absent(_)
                | EvalError::Unreadable(_)
                | EvalError::Python(PythonError::Unassigned(_))
        )
    )
}
