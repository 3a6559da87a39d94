//! The debugger's prompt, and scripts of its commands. A [`DebugSession`] does the work.

mod gpu;
mod parse;
mod prompt;
mod words;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anstream::AutoStream;
use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::select;
use whyhang::session::debugger::DebugSession;
use whyhang::session::debugger::SignalRequest;
use whyhang::session::debugger::command::Command;
use whyhang::session::debugger::command::Notice;
use whyhang::session::debugger::command::View;
use whyhang_aggregator::{Detail, Report, answers};
use whyhang_model::debug::{Action, Fact};
use whyhang_model::{RankSet, printable};

use self::parse::Line;
use self::prompt::{Input, Prompt};

const MAX_SCRIPT_BYTES: u64 = 16 << 20;
const MAX_SCRIPT_DEPTH: usize = 16;
/// How often the agents' links are served while the user thinks.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What follows a line.
#[derive(PartialEq)]
pub enum Flow {
    GoOn,
    Quit,
}

/// What the command line has the debugger do before its prompt.
pub enum StartupStep {
    Command(String),
    Script(PathBuf),
}

pub fn run(session: &mut DebugSession, steps: &[StartupStep], is_batch: bool) -> Result<Flow> {
    session.report_changes();
    for step in steps {
        let result = match step {
            StartupStep::Command(line) => {
                execute_line(session, line, 0).with_context(|| format!("`{line}` failed"))
            }
            StartupStep::Script(path) => execute_script(session, path, 0),
        };
        match result {
            Ok(Flow::Quit) => return Ok(Flow::Quit),
            Err(error) if is_batch || session.last_signal.is_some() => return Err(error),
            Err(error) => complain(&error),
            Ok(Flow::GoOn) => {}
        }
    }
    if is_batch {
        return Ok(Flow::GoOn);
    }
    let (prompt, mut again) = (Prompt::open()?, String::new());
    while let Some(mut line) = next_line(session, &prompt) {
        if line.trim().is_empty() && prompt.is_interactive() {
            line = std::mem::take(&mut again);
        }
        again = match parse::parse(&line) {
            Ok(Line::Command(Command::Resume(..) | Command::Act(Action::Frame(_)))) => line.clone(),
            Ok(Line::Command(Command::ListMore | Command::Act(Action::List(..)))) => {
                "list".to_owned()
            }
            _ => String::new(),
        };
        match execute_line(session, &line, 0) {
            Ok(Flow::Quit) => return Ok(Flow::Quit),
            _ if session.last_signal.is_some() => break,
            Err(error) => complain(&error),
            Ok(Flow::GoOn) => {}
        }
    }
    Ok(Flow::GoOn)
}

/// None at the end of the input, and when whyhang is told to end.
fn next_line(session: &mut DebugSession, prompt: &Prompt) -> Option<String> {
    let arrivals = session.signals.arrivals.clone();
    prompt.ask(prompt_text(session));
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
            Some(Input::End) => return None,
            Some(Input::Interrupt) => {
                session.ask(&(&session.focused() & &session.running), &Action::Interrupt);
                session.report_changes();
                prompt.ask(prompt_text(session));
            }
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
    let focus = session
        .focus
        .clone()
        .unwrap_or(RankSet::from(0..session.size));
    let (stopped, all) = ((&focus & &session.held).len(), focus.len());
    format!(
        "(whyhang [{}] {stopped}/{all} stopped) ",
        answers::short_set(&focus)
    )
}

fn execute_line(session: &mut DebugSession, line: &str, depth: usize) -> Result<Flow> {
    // A long script must not keep a signal waiting.
    for number in Vec::from_iter(session.signals.arrivals.try_iter()) {
        ensure!(
            session.receive_signal(number) != Some(SignalRequest::End),
            "Told to end."
        );
    }
    match parse::parse(line).map_err(|why| anyhow!(why))? {
        Line::Blank => session.report_changes(),
        Line::Command(command) => session.execute(&command)?,
        Line::Print(text) => session.say(&text),
        Line::Source(path) => return execute_script(session, &path, depth + 1),
        Line::Quit => return Ok(Flow::Quit),
    }
    Ok(Flow::GoOn)
}

fn execute_script(session: &mut DebugSession, path: &Path, depth: usize) -> Result<Flow> {
    let (name, mut bytes) = (path.display(), Vec::new());
    ensure!(
        depth <= MAX_SCRIPT_DEPTH,
        "Scripts are nested too deep. See whether {name} names itself."
    );
    (File::open(path).and_then(|file| file.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut bytes)))
        .with_context(|| format!("Cannot read {name}; check the path"))?;
    ensure!(
        bytes.len() as u64 <= MAX_SCRIPT_BYTES,
        "{name} is larger than 16 MiB. Is it a script?"
    );
    for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
        if execute_line(session, line, depth).with_context(|| format!("{name}:{number}"))?
            == Flow::Quit
        {
            return Ok(Flow::Quit);
        }
    }
    Ok(Flow::GoOn)
}

pub fn show(notice: Notice) {
    let text = match notice {
        Notice::Changes(facts) => answers::news(facts),
        Notice::Answer(action, facts) => answers::answer(action, facts),
        Notice::Message(text) => text.lines().map(|line| printable(line) + "\n").collect(),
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
    };
    // The job must be let go properly even if nobody reads this any more.
    let _ = AutoStream::auto(io::stdout().lock()).write_all(text.as_bytes());
}

fn complain(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "{}", printable(&format!("{error:#}")));
}
