//! The log that `WHYHANG_LOG` asks for. Agents send their lines to the launcher, which prints them.

use std::io;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    /// Set if it is an agent's.
    pub host: Option<String>,
    pub level: LogLevel,
    /// The module, the message and its fields.
    pub text: String,
}

type Sink = Box<dyn Fn(LogLine) + Send + Sync>;

static LOG: OnceLock<(LogLevel, Sink)> = OnceLock::new();

/// Hands `sink` this process's `tracing` events up to `level`. Only the first call has an effect.
pub fn start(level: LogLevel, sink: impl Fn(LogLine) + Send + Sync + 'static) {
    if LOG.set((level, Box::new(sink))).is_ok() {
        let format = tracing_subscriber::fmt().without_time().with_level(false);
        let _ = (format.with_max_level(Level::from(level)))
            .with_writer(Lines)
            .try_init();
    }
}

/// None if there is no log.
pub fn level() -> Option<LogLevel> {
    Some(LOG.get()?.0)
}

/// Adds a line to this process's log, if it has one.
pub fn write(line: LogLine) {
    if let Some((_, sink)) = LOG.get() {
        sink(line);
    }
}

impl From<LogLevel> for Level {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::ERROR,
            LogLevel::Warn => Self::WARN,
            LogLevel::Info => Self::INFO,
            LogLevel::Debug => Self::DEBUG,
            LogLevel::Trace => Self::TRACE,
        }
    }
}

impl From<Level> for LogLevel {
    fn from(level: Level) -> Self {
        match level {
            Level::ERROR => Self::Error,
            Level::WARN => Self::Warn,
            Level::INFO => Self::Info,
            Level::DEBUG => Self::Debug,
            Level::TRACE => Self::Trace,
        }
    }
}

struct Lines;

/// The formatter writes each event in one piece.
struct LineWriter(LogLevel);

impl MakeWriter<'_> for Lines {
    type Writer = LineWriter;

    fn make_writer(&self) -> LineWriter {
        LineWriter(LogLevel::Error)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> LineWriter {
        LineWriter((*event.level()).into())
    }
}

impl io::Write for LineWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write(LogLine {
            host: None,
            level: self.0,
            text: String::from_utf8_lossy(bytes).trim().to_owned(),
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
