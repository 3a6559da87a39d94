//! `set logging`: a copy of the commands and their answers in a file.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;

use anstream::adapter::strip_str;
use anyhow::{Context, Result};
use whyhang::session::debugger::DebugSession;

use super::parse::{self, first_word};

const DEFAULT_FILE: &str = "whyhang.txt";
const USAGE: &str =
    "Write it as: set logging enabled on|off, file FILE, overwrite on|off or redirect on|off";

#[derive(Debug, PartialEq)]
pub enum LoggingCommand {
    /// With the file that older gdbs take there.
    Enable(bool, Option<PathBuf>),
    File(PathBuf),
    Overwrite(bool),
    Redirect(bool),
    Show,
}

#[derive(Default)]
pub struct Logging {
    path: Option<PathBuf>,
    overwrites: bool,
    redirects: bool,
    /// The session's listener shares it, from the first log on.
    log: Option<Rc<RefCell<Option<Log>>>>,
}

struct Log {
    file: File,
    /// The answers go nowhere else.
    is_exclusive: bool,
    error: Option<std::io::Error>,
}

impl Log {
    fn write(&mut self, text: &str) {
        let written = self.file.write_all(strip_str(text).to_string().as_bytes());
        self.error = self.error.take().or(written.err());
    }
}

pub fn parse(text: &str) -> Result<LoggingCommand, String> {
    let switch = |word: &str| match word.to_lowercase().as_str() {
        "" | "on" | "1" | "yes" => Ok(true),
        "off" | "0" | "no" => Ok(false),
        _ => Err(USAGE.to_owned()),
    };
    let (name, rest) = first_word(text);
    let path = (!rest.is_empty()).then(|| parse::path(rest));
    Ok(match (name.to_lowercase().as_str(), path) {
        ("enabled" | "enable", _) => LoggingCommand::Enable(switch(rest)?, None),
        ("on", path) => LoggingCommand::Enable(true, path),
        ("off", None) => LoggingCommand::Enable(false, None),
        ("file", Some(path)) => LoggingCommand::File(path),
        ("overwrite", _) => LoggingCommand::Overwrite(switch(rest)?),
        ("redirect", _) => LoggingCommand::Redirect(switch(rest)?),
        _ => return Err(USAGE.to_owned()),
    })
}

impl Logging {
    pub fn execute(&mut self, session: &mut DebugSession, command: LoggingCommand) -> Result<()> {
        match command {
            LoggingCommand::Enable(true, path) => {
                self.path = path.or(self.path.take());
                return self.open(session);
            }
            LoggingCommand::Enable(false, _) => {
                if self.log.as_ref().and_then(|it| it.take()).is_some() {
                    session.say("Done logging.");
                }
                return Ok(());
            }
            LoggingCommand::Show => {
                let word = |is_on| if is_on { "on" } else { "off" };
                session.say(&format!(
                    "logging enabled: {}\nlogging file: {}\nlogging overwrite: {}\nlogging redirect: {}",
                    word(self.is_on()),
                    self.path().display(),
                    word(self.overwrites),
                    word(self.redirects)
                ));
                return Ok(());
            }
            LoggingCommand::File(path) => self.path = Some(path),
            LoggingCommand::Overwrite(is_on) => self.overwrites = is_on,
            LoggingCommand::Redirect(is_on) => self.redirects = is_on,
        }
        if self.is_on() {
            session.say("That holds from the next `set logging enabled on`.");
        }
        Ok(())
    }

    fn path(&self) -> PathBuf {
        self.path.clone().unwrap_or(DEFAULT_FILE.into())
    }

    fn is_on(&self) -> bool {
        self.log.as_ref().is_some_and(|it| it.borrow().is_some())
    }

    fn open(&mut self, session: &mut DebugSession) -> Result<()> {
        let (path, mut options) = (self.path(), File::options());
        options.create(true).write(true);
        options.append(!self.overwrites).truncate(self.overwrites);
        let file = options.open(&path).with_context(|| {
            format!(
                "Cannot write {}; `set logging file` names another",
                path.display()
            )
        })?;
        let verb = if self.redirects {
            "Redirecting"
        } else {
            "Copying"
        };
        session.say(&format!("{verb} output to {}.", path.display()));
        let shared = self.log.get_or_insert_with(|| {
            let shared = Rc::<RefCell<Option<Log>>>::default();
            let own = Rc::clone(&shared);
            session.intercept(move |notice| {
                own.borrow_mut().as_mut().is_none_or(|log| {
                    log.write(&super::text(notice));
                    !log.is_exclusive || log.error.is_some()
                })
            });
            shared
        });
        shared.replace(Some(Log {
            file,
            is_exclusive: self.redirects,
            error: None,
        }));
        Ok(())
    }

    /// For what does not pass the listener: a typed line or an error. A log that cannot be
    /// written ends here.
    pub fn note(&self, session: &mut DebugSession, line: &str) {
        let failure = self.log.as_ref().and_then(|shared| {
            let mut log = shared.borrow_mut();
            log.as_mut()?
                .write(&(whyhang_model::printable(line) + "\n"));
            log.take_if(|it| it.error.is_some())?.error
        });
        if let Some(error) = failure {
            session.say(&format!(
                "The log cannot be written ({error}), so logging is off. `set logging file` names another."
            ));
        }
    }
}
