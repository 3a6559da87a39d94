//! Carrying out typed lines. It knows no terminal: all output goes to the session's listener.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use whyhang::session::debugger::{DebugSession, SignalRequest};

use super::parse::{self, Line};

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
}

impl Interpreter {
    pub fn execute(&mut self, session: &mut DebugSession, line: &str) -> Result<Flow> {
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
            Line::Source(path) => return self.source(session, &path),
            Line::Quit => return Ok(Flow::Quit),
        }
        Ok(Flow::GoOn)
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
            result = (self.execute(session, line)).with_context(|| format!("{name}:{number}"));
            if !matches!(result, Ok(Flow::GoOn)) {
                break;
            }
        }
        self.depth -= 1;
        result
    }
}
