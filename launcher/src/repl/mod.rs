//! The debugger's prompt, and scripts of its commands. A [`DebugSession`] does the work.

mod breakpoint_commands;
mod displays;
mod dump;
mod gpu;
mod interpreter;
mod logging;
mod parse;
mod plot;
mod prompt;
mod save;
mod stops;
mod values;
mod words;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anstream::AutoStream;
use anyhow::{Context, Result};
use crossbeam_channel::select;
use whyhang::session::debugger::DebugSession;
use whyhang::session::debugger::SignalRequest;
use whyhang::session::debugger::command::Command;
use whyhang::session::debugger::command::Notice;
use whyhang::session::debugger::command::View;
use whyhang_aggregator::{Detail, Report, answers};
use whyhang_model::debug::inspection::Inspection;
use whyhang_model::debug::{Action, Fact};
use whyhang_model::{RankSet, printable};

pub use self::interpreter::{Flow, Interpreter};
use self::parse::Line;
pub use self::parse::location;
use self::prompt::{Input, Prompt};

/// How often the agents' links are served while the user thinks.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What the command line has the debugger do before its prompt.
pub enum StartupStep {
    Command(String),
    Script(PathBuf),
}

pub fn run(session: &mut DebugSession, steps: &[StartupStep], is_batch: bool) -> Result<Flow> {
    let mut interpreter = Interpreter::default();
    session.report_changes();
    for step in steps {
        let result = match step {
            StartupStep::Command(line) => {
                (interpreter.execute(session, line)).with_context(|| format!("`{line}` failed"))
            }
            StartupStep::Script(path) => interpreter.source(session, path),
        };
        match result {
            Ok(Flow::Quit) => return Ok(Flow::Quit),
            Err(error) if is_batch || session.last_signal.is_some() => return Err(error),
            Err(error) => complain(&error),
            Ok(Flow::GoOn) => {}
        }
    }
    if is_batch {
        return interpreter.end_of_input().map(|()| Flow::GoOn);
    }
    let (prompt, mut again) = (Prompt::open()?, String::new());
    while let Some(mut line) = next_line(session, &prompt, &mut interpreter) {
        if line.trim().is_empty() && prompt.is_interactive() {
            line = std::mem::take(&mut again);
        }
        again = match parse::parse(&line) {
            _ if interpreter.is_collecting() => String::new(),
            Ok(Line::Command(Command::Resume(..) | Command::Act(Action::Frame(_)))) => line.clone(),
            Ok(Line::Command(Command::Act(Action::Inspect(Inspection::Memory(_))))) => {
                "x".to_owned()
            }
            Ok(Line::Command(Command::ListMore | Command::Act(Action::List(..)))) => {
                "list".to_owned()
            }
            _ => String::new(),
        };
        match interpreter.execute(session, &line) {
            Ok(Flow::Quit) => return Ok(Flow::Quit),
            _ if session.last_signal.is_some() => break,
            Err(error) => complain(&error),
            Ok(Flow::GoOn) => {}
        }
    }
    Ok(Flow::GoOn)
}

/// None at the end of the input, and when whyhang is told to end.
fn next_line(
    session: &mut DebugSession,
    prompt: &Prompt,
    interpreter: &mut Interpreter,
) -> Option<String> {
    let arrivals = session.signals.arrivals.clone();
    prompt.ask(match interpreter.is_collecting() {
        true => ">".to_owned(),
        false => prompt_text(session),
    });
    loop {
        let input = select! {
            recv(prompt.inputs) -> input => Some(input.ok()?),
            recv(arrivals) -> number => match session.receive_signal(number.ok()?) {
                Some(SignalRequest::End) => return None,
                Some(SignalRequest::Interrupt) => {
                    session.ask(&session.focused(), &Action::Interrupt);
                    None
                }
                None => None,
            },
            default(POLL_INTERVAL) => None,
        };
        session.catch_up();
        match input {
            Some(Input::Line(line)) => return Some(line),
            Some(Input::Interrupt | Input::End) if interpreter.is_collecting() => {
                let _ = interpreter.end_of_input().inspect_err(complain);
                prompt.ask(prompt_text(session));
            }
            Some(Input::Interrupt) => {
                session.ask(&(&session.focused() & &session.running), &Action::Interrupt);
                session.report_changes();
                prompt.ask(prompt_text(session));
            }
            Some(Input::End) => return None,
            Some(Input::Completion(kind, begun, names)) => {
                let one = RankSet::from_iter(session.focused().first());
                let facts = session.ask(&one, &Action::Names(kind, begun)).0.into_keys();
                let found = facts.filter_map(|fact| match fact {
                    Fact::Name(name) => Some(printable(&name)),
                    _ => None,
                });
                let _ = names.send(found.collect());
            }
            None => {}
        }
    }
}

fn prompt_text(session: &DebugSession) -> String {
    let focus = session.whole_focus();
    let (stopped, all) = ((&focus & &session.held).len(), focus.len());
    format!(
        "(whyhang [{}] {stopped}/{all} stopped) ",
        answers::short_set(&focus)
    )
}

pub fn show(notice: Notice) {
    // The job must be let go properly even if nobody reads this any more.
    let _ = AutoStream::auto(io::stdout().lock()).write_all(text(notice).as_bytes());
}

/// Whole lines, with ANSI styles.
pub fn text(notice: Notice) -> String {
    match notice {
        Notice::Changes(facts) => answers::news(facts),
        Notice::Logged(messages) => answers::logged(messages),
        Notice::Answer(action, facts) => answers::answer(action, facts),
        Notice::Message(text) => text.lines().map(|line| printable(line) + "\n").collect(),
        Notice::Styled(text) => text.to_owned(),
        Notice::Blocked(ranks, snapshot) => {
            Report::new(snapshot, Detail::Program).waits_text(ranks)
        }
        Notice::Snapshot(view, snapshot) => {
            let is_full = view == View::Stacks { is_full: true };
            let report = Report::new(
                snapshot,
                if is_full {
                    Detail::Full
                } else {
                    Detail::Program
                },
            );
            match view {
                View::Stacks { .. } => report.stacks_text(),
                View::Queues => report.queues_text(),
                View::Diagnosis => report.text(),
            }
        }
    }
}

fn complain(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "{}", printable(&format!("{error:#}")));
}
