//! `commands`: the lines that run when ranks stop at a breakpoint.

use anyhow::{Result, anyhow, bail, ensure};
use whyhang::session::debugger::DebugSession;
use whyhang::session::debugger::command::Command;
use whyhang::session::debugger::stops::BreakpointCommands;
use whyhang_model::debug::ResumeKind;

use super::parse::{self, Line};

const MAX_LINES: usize = 10_000;

/// A list that is being typed.
pub struct Draft {
    numbers: Vec<u32>,
    commands: BreakpointCommands,
    has_resumed: bool,
}

impl Draft {
    /// No numbers mean the latest breakpoint.
    pub fn begin(session: &DebugSession, mut numbers: Vec<u32>) -> Result<Self> {
        if numbers.is_empty() {
            numbers.push(session.last_breakpoint());
        }
        ensure!(
            numbers != [0],
            "There is no breakpoint yet. `break` sets one."
        );
        if let Some(number) = numbers.iter().find(|&&it| !session.has_breakpoint(it)) {
            bail!("There is no breakpoint {number}. `info break` lists them.");
        }
        Ok(Self {
            numbers,
            commands: BreakpointCommands::default(),
            has_resumed: false,
        })
    }

    /// Says whether the line has ended the list, which then holds.
    pub fn add(&mut self, session: &mut DebugSession, text: &str) -> Result<bool> {
        let commands = &mut self.commands;
        if commands.lines.is_empty() && text.trim().eq_ignore_ascii_case("silent") {
            commands.is_silent = true;
            return Ok(false);
        }
        match parse::parse(&text.replace("$bpnum", "1")).map_err(|why| anyhow!(why))? {
            Line::Blank => {}
            Line::End => {
                for &number in &self.numbers {
                    match commands.is_silent || !commands.lines.is_empty() {
                        true => session.commands.insert(number, commands.clone()),
                        false => session.commands.remove(&number),
                    };
                }
                return Ok(true);
            }
            Line::Commands(_) => bail!("One list cannot hold another. Type `end` first."),
            _ if commands.lines.len() >= MAX_LINES => bail!("The list is too long. Type `end`."),
            line => {
                commands.continues |= !self.has_resumed && is_continue(&line);
                self.has_resumed |= line.resumes();
                commands.lines.push(text.trim().to_owned());
            }
        }
        Ok(false)
    }
}

pub fn is_continue(line: &Line) -> bool {
    matches!(
        line,
        Line::Command(Command::Resume(ResumeKind::Continue, _))
    )
}

/// As they are typed, from `silent` on and without `end`.
pub fn indented(commands: &BreakpointCommands) -> String {
    let lines = commands.lines.iter().map(String::as_str);
    let lines = commands
        .is_silent
        .then_some("silent")
        .into_iter()
        .chain(lines);
    lines.map(|line| format!("  {line}\n")).collect()
}

/// They follow the table of breakpoints.
pub fn list(session: &mut DebugSession) {
    for (number, commands) in session.commands.clone() {
        if session.has_breakpoint(number) {
            let lines = indented(&commands);
            session.say(&format!("Commands of breakpoint {number}:\n{lines}"));
        }
    }
}
