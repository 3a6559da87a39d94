//! `whyhang debug`: the prompt, and scripts of its commands. [`session`] does the work.

mod gpu;
mod parse;
mod prompt;
mod words;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anstream::AutoStream;
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ArgMatches;
use crossbeam_channel::select;
use whyhang_aggregator::{Detail, Report, answers};
use whyhang_model::debug::{Action, Fact};
use whyhang_model::{RankSet, printable};
use whyhang_protocol::JobChoice;

use self::parse::Line;
use self::prompt::{Input, Prompt};
use crate::COULD_NOT_WORK;
use crate::commands::cli;
use crate::commands::debug::options::{Debug, Step};
use crate::session::collect::Collector;
use crate::session::debugger::Session;
use crate::session::debugger::command::{Command, Notice, View};
use crate::session::debugger::waiting::Wish;
use crate::session::job::signals;
use crate::session::job::signals::Signals;
use crate::session::run;

const MAX_SCRIPT_BYTES: u64 = 16 << 20;
const MAX_SCRIPT_DEPTH: usize = 16;
/// After that, the agents let their ranks go of themselves, as for a killed whyhang.
const ENDING_LIMIT: Duration = Duration::from_secs(4);
/// How often the agents' links are served while the user thinks.
const TICK: Duration = Duration::from_millis(250);

/// What follows a line.
#[derive(PartialEq)]
enum Flow {
    GoOn,
    Quit,
}

pub fn debug(options: &Debug, matches: &ArgMatches) -> Result<ExitCode> {
    let steps = options.steps(matches);
    // A wrong path should not cost a job's start.
    for step in &steps {
        if let Step::Script(path) = step
            && !path.exists()
        {
            bail!(
                "there is no file {}; check the path after -x",
                path.display()
            );
        }
    }
    let mut as_run = cli::Run::with_defaults(&options.command, &options.hosts);
    as_run.look.queue_library.clone_from(&options.queue_library);
    let mut signals = Signals::intercept()?;
    let enforced = signals.enforce_endings(ENDING_LIMIT)?;
    let collector = match options.command.is_empty() {
        true => Collector::for_joining(&options.hosts),
        false => Collector::for_run(&options.hosts),
    };
    let mut session = Session::new(collector, signals, as_run.look.plan(), Box::new(show));
    let started = match options.command.is_empty() {
        true => session.attach(
            options.attach.map_or(JobChoice::Only, JobChoice::Of),
            options.slurm.as_ref(),
        ),
        false => session.launch(&as_run, options.batch),
    };
    let result = started.and_then(|()| converse(&mut session, &steps, options.batch));
    if let Err(error) = result
        .as_ref()
        .map(drop)
        .or_else(|error| session.last_signal.map(drop).ok_or(error))
    {
        crate::complain(error);
    }
    let is_quit = matches!(result, Ok(Flow::Quit));
    if is_quit && session.launched.is_some() && !session.living().is_empty() {
        session.kill();
    }
    session.detach();
    session.tell_news();
    drop(enforced);
    let status = leave(session, &as_run)?;
    Ok(if result.is_ok() {
        status
    } else {
        ExitCode::from(COULD_NOT_WORK)
    })
}

/// A job that was started here is seen to its end, as under `run`.
fn leave(session: Session, options: &cli::Run) -> Result<ExitCode> {
    let Session {
        collector,
        signals,
        launched,
        last_signal,
        ..
    } = session;
    let launched = launched.and_then(|it| Some((it.job?, it.ending, it.run)));
    match (last_signal, launched) {
        (Some(signal), _) => {
            drop(collector);
            signals::die_by(signal);
            Ok(ExitCode::from(COULD_NOT_WORK))
        }
        (_, Some((job, None, name))) => run::take_over(options, collector, name, job, &signals),
        (_, Some((_, Some(ending), _))) => {
            drop(collector);
            Ok(ending.imitate())
        }
        (None, None) => Ok(ExitCode::SUCCESS),
    }
}

fn converse(session: &mut Session, steps: &[Step], is_batch: bool) -> Result<Flow> {
    session.tell_news();
    for step in steps {
        let result = match step {
            Step::Command(line) => {
                obey(session, line, 0).with_context(|| format!("`{line}` failed"))
            }
            Step::Script(path) => obey_script(session, path, 0),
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
        match obey(session, &line, 0) {
            Ok(Flow::Quit) => return Ok(Flow::Quit),
            _ if session.last_signal.is_some() => break,
            Err(error) => complain(&error),
            Ok(Flow::GoOn) => {}
        }
    }
    Ok(Flow::GoOn)
}

/// None at the end of the input, and when whyhang is told to end.
fn next_line(session: &mut Session, prompt: &Prompt) -> Option<String> {
    let arrivals = session.signals.arrivals.clone();
    prompt.ask(prompt_text(session));
    loop {
        let input = select! {
            recv(prompt.inputs) -> input => Some(input.ok()?),
            recv(arrivals) -> number => match session.receive(number.ok()?) {
                Some(Wish::End) => return None,
                Some(Wish::Interrupt) => {
                    session.ask(&session.focused(), &Action::Interrupt);
                    None
                }
                None => None,
            },
            default(TICK) => None,
        };
        session.collector.fleet.catch_up();
        session.note_changes();
        match input {
            Some(Input::Line(line)) => return Some(line),
            Some(Input::End) => return None,
            Some(Input::Interrupt) => {
                session.ask(&(&session.focused() & &session.running), &Action::Interrupt);
                session.tell_news();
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

fn prompt_text(session: &Session) -> String {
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

fn obey(session: &mut Session, line: &str, depth: usize) -> Result<Flow> {
    // A long script must not keep a signal waiting.
    for number in Vec::from_iter(session.signals.arrivals.try_iter()) {
        ensure!(session.receive(number) != Some(Wish::End), "Told to end.");
    }
    match parse::parse(line).map_err(|why| anyhow!(why))? {
        Line::Blank => session.tell_news(),
        Line::Command(command) => session.execute(&command)?,
        Line::Print(text) => session.say(&text),
        Line::Source(path) => return obey_script(session, &path, depth + 1),
        Line::Quit => return Ok(Flow::Quit),
    }
    Ok(Flow::GoOn)
}

fn obey_script(session: &mut Session, path: &Path, depth: usize) -> Result<Flow> {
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
        if obey(session, line, depth).with_context(|| format!("{name}:{number}"))? == Flow::Quit {
            return Ok(Flow::Quit);
        }
    }
    Ok(Flow::GoOn)
}

fn show(notice: Notice) {
    let text = match notice {
        Notice::News(facts) => answers::news(facts),
        Notice::Answer(action, facts) => answers::answer(action, facts),
        Notice::Message(text) => text.lines().map(|line| printable(line) + "\n").collect(),
        Notice::Blocked(ranks, snapshot) => {
            Report::new(snapshot, Detail::Program).waits_text(ranks)
        }
        Notice::Look(view, snapshot) => {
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
