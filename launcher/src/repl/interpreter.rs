//! Carrying out typed lines. It knows no terminal: all output goes to the session's listener.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use whyhang::session::debugger::DebugSession;
use whyhang::session::debugger::command::Command;
use whyhang::session::debugger::stops::breakpoint_of;
use whyhang_model::RankSet;
use whyhang_model::debug::Action;

use super::breakpoint_commands::{self, Draft};
use super::displays::Displays;
use super::logging::Logging;
use super::parse::{self, Line};
use super::{dump, plot, save};

const MAX_SCRIPT_BYTES: u64 = 16 << 20;
const MAX_SCRIPT_DEPTH: usize = 16;

/// What follows a line.
#[derive(PartialEq)]
pub enum Flow {
    GoOn,
    Quit,
}

#[derive(Default)]
pub struct Interpreter {
    /// How many scripts are being run, one inside the other.
    depth: usize,
    displays: Displays,
    logging: Logging,
    draft: Option<Draft>,
    /// A breakpoint's commands are being run.
    is_at_breakpoint: bool,
}

impl Interpreter {
    /// `text` may have several lines.
    pub fn execute(&mut self, session: &mut DebugSession, text: &str) -> Result<Flow> {
        for line in text.trim_end().split('\n') {
            session.take_signals()?;
            session.was_interrupted = false;
            let result = self.execute_line(session, line);
            if let Err(error) = &result {
                self.logging.note(session, &format!("{error:#}"));
            }
            if result? == Flow::Quit {
                return Ok(Flow::Quit);
            }
        }
        Ok(Flow::GoOn)
    }

    /// Whether lines are being collected for `commands`, up to `end`.
    pub fn is_collecting(&self) -> bool {
        self.draft.is_some()
    }

    /// Drops those lines, and fails if there were any.
    pub fn end_of_input(&mut self) -> Result<()> {
        ensure!(
            self.draft.take().is_none(),
            "`commands` lacks its `end`, so the list is dropped."
        );
        Ok(())
    }

    pub fn source(&mut self, session: &mut DebugSession, path: &Path) -> Result<Flow> {
        let (name, mut bytes) = (path.display(), Vec::new());
        ensure!(
            self.depth < MAX_SCRIPT_DEPTH,
            "Scripts are nested too deep. See whether {name} names itself."
        );
        (File::open(path).and_then(|file| file.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut bytes)))
            .with_context(|| format!("Cannot read {name}; check the path"))?;
        ensure!(
            bytes.len() as u64 <= MAX_SCRIPT_BYTES,
            "{name} is larger than 16 MiB. Is it a script?"
        );
        self.depth += 1;
        let mut result = Ok(Flow::GoOn);
        for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
            result = (self.execute_line(session, line)).with_context(|| format!("{name}:{number}"));
            if !matches!(result, Ok(Flow::GoOn)) {
                break;
            }
        }
        self.depth -= 1;
        let ending = self.end_of_input().with_context(|| name.to_string());
        result.and_then(|flow| ending.map(|()| flow))
    }

    fn execute_line(&mut self, session: &mut DebugSession, text: &str) -> Result<Flow> {
        // A long script must not keep a signal waiting.
        session.take_signals()?;
        if !text.trim().is_empty() {
            self.logging.note(session, &format!("+{}", text.trim()));
        }
        if let Some(draft) = &mut self.draft {
            if draft.add(session, text)? {
                self.draft = None;
            }
            return Ok(Flow::GoOn);
        }
        while session.has_open_wait() {
            session.complete_wait()?;
            if self.react(session, true)? == Flow::Quit {
                return Ok(Flow::Quit);
            }
        }
        // Ranks that were left running may have stopped meanwhile.
        if self.react(session, false)? == Flow::Quit {
            return Ok(Flow::Quit);
        }
        let line = parse_in(session, text)?;
        let resumes = line.resumes();
        match self.perform(session, line)? {
            Flow::GoOn if self.draft.is_none() => self.react(session, resumes),
            flow => Ok(flow),
        }
    }

    fn perform(&mut self, session: &mut DebugSession, line: Line) -> Result<Flow> {
        match line {
            Line::Blank => session.report_changes(),
            Line::Command(command) => {
                session.execute(&command)?;
                if command == Command::Act(Action::Breakpoints) {
                    breakpoint_commands::list(session);
                }
            }
            Line::Commands(numbers) => self.draft = Some(Draft::begin(session, numbers)?),
            Line::End => bail!("`end` closes a list that `commands` has begun, and there is none."),
            Line::Display(command) => self.displays.execute(session, command)?,
            Line::Logging(command) => self.logging.execute(session, command)?,
            Line::SaveBreakpoints(path) => save::breakpoints(session, &path)?,
            Line::Plot(expression, path) => plot::plot(session, &expression, path.as_deref())?,
            Line::Dump(expression, path) => dump::dump(session, &expression, &path)?,
            Line::Print(text) => session.say(&text),
            Line::Source(path) => return self.source(session, &path),
            Line::Quit => return Ok(Flow::Quit),
        }
        Ok(Flow::GoOn)
    }

    /// Shows the displays and runs the breakpoints' commands, for the stops since the last time.
    /// With `waits`, it waits for ranks that those commands continue, as the latest resume did.
    pub fn react(&mut self, session: &mut DebugSession, waits: bool) -> Result<Flow> {
        if self.is_at_breakpoint {
            return Ok(Flow::GoOn);
        }
        let mut awaited = session.awaited.clone();
        loop {
            let (stops, mut hits) = (session.take_stops(), BTreeMap::<u32, RankSet>::new());
            let is_told = |it: &_| !session.commands_at(it).is_some_and(|it| it.is_silent);
            let told = &stops.ranks_with(is_told) & &session.focused();
            self.displays.show(session, &told);
            for (stop, ranks) in &stops.0 {
                if let Some(number) = session.commands_at(stop).and(breakpoint_of(stop)) {
                    *hits.entry(number).or_default() |= ranks;
                }
            }
            if hits.is_empty() {
                return Ok(Flow::GoOn);
            }
            let mut is_cut_short = false;
            for (number, ranks) in hits {
                let commands = session.commands[&number].clone();
                is_cut_short |= commands.continues;
                awaited |= &ranks;
                let focus = session.focus.replace(ranks);
                self.is_at_breakpoint = true;
                let result = self.run_commands(session, &commands.lines);
                (session.focus, self.is_at_breakpoint) = (focus, false);
                if result.with_context(|| format!("A command of breakpoint {number} failed"))?
                    == Flow::Quit
                {
                    return Ok(Flow::Quit);
                }
            }
            match (waits, is_cut_short) {
                (true, true) => session.wait_again(&awaited)?,
                (true, false) => {}
                (false, _) => return Ok(Flow::GoOn),
            }
        }
    }

    /// As in gdb, the first command that resumes the ranks is the last to run.
    fn run_commands(&mut self, session: &mut DebugSession, lines: &[String]) -> Result<Flow> {
        for text in lines {
            session.take_signals()?;
            match parse_in(session, text)? {
                line if line.resumes() && session.was_interrupted => {
                    session.say("Interrupted: the breakpoint's commands do not resume its ranks.");
                    break;
                }
                line if breakpoint_commands::is_continue(&line) => {
                    return session.pass_on().map(|()| Flow::GoOn);
                }
                line if line.resumes() => return self.perform(session, line),
                line => {
                    if self.perform(session, line)? == Flow::Quit {
                        return Ok(Flow::Quit);
                    }
                }
            }
        }
        Ok(Flow::GoOn)
    }
}

fn parse_in(session: &DebugSession, text: &str) -> Result<Line> {
    let text = text.replace("$bpnum", &session.last_breakpoint().to_string());
    parse::parse(&text).map_err(|why| anyhow!(why))
}
