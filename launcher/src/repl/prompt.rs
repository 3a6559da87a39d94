//! Reading commands, on a thread of its own, so that links and signals are served meanwhile.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::thread;

use anyhow::{Context as _, Result};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::Validator;
use rustyline::{CompletionType, Config, Context, Editor, Helper};
use whyhang_model::debug::NameKind;

use super::parse::first_word;
use super::values;
use super::words::{self, COMMANDS, TOPICS, Word};

const MAX_LINE_BYTES: usize = 1 << 20;
const HISTORY_LINES: usize = 1000;

pub enum Input {
    Line(String),
    Interrupt,
    End,
    /// The job's names that begin so are wanted, and the line goes on.
    Completion(NameKind, String, Sender<Vec<String>>),
}

pub struct Prompt {
    pub inputs: Receiver<Input>,
    texts: Sender<String>,
    /// The terminal as it was, for when whyhang ends in the middle of a line.
    terminal: Option<Termios>,
}

impl Prompt {
    pub fn open() -> Result<Self> {
        let ((texts, wanted), (outbox, inputs)) = (unbounded::<String>(), unbounded());
        let terminal = tcgetattr(io::stdin()).ok();
        let read = move || match io::stdin().is_terminal() {
            true => edit_lines(&wanted, &outbox),
            false => read_lines(&wanted, &outbox),
        };
        (thread::Builder::new().spawn(read)).context("cannot start a thread; check `ulimit -u`")?;
        Ok(Self {
            inputs,
            texts,
            terminal,
        })
    }

    pub fn is_interactive(&self) -> bool {
        self.terminal.is_some()
    }

    /// Nothing is read unless it is asked for, so that gdb can have the input in between.
    pub fn ask(&self, text: String) {
        let _ = self.texts.send(text);
    }
}

impl Drop for Prompt {
    fn drop(&mut self) {
        if let Some(terminal) = &self.terminal {
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, terminal);
        }
    }
}

fn read_lines(wanted: &Receiver<String>, outbox: &Sender<Input>) -> Option<()> {
    let input = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    #[allow(clippy::unbuffered_bytes, reason = "what follows a line may be gdb's")]
    let mut bytes = input.bytes().map_while(Result::ok).peekable();
    for _ in wanted {
        bytes.peek()?;
        let line = bytes
            .by_ref()
            .take(MAX_LINE_BYTES)
            .take_while(|&byte| byte != b'\n');
        let line = String::from_utf8_lossy(&Vec::from_iter(line)).into_owned();
        outbox.send(Input::Line(line)).ok()?;
    }
    None
}

fn edit_lines(wanted: &Receiver<String>, outbox: &Sender<Input>) -> Option<()> {
    let config = Config::builder().max_history_size(HISTORY_LINES).ok()?;
    let config = config
        .completion_type(CompletionType::List)
        .bracketed_paste(false);
    let mut editor =
        Editor::<_, FileHistory>::with_config(config.auto_add_history(true).build()).ok()?;
    editor.set_helper(Some(Names(outbox.clone())));
    // Without a history, the prompt still works.
    let folder =
        whyhang_target::cache::cache_folder().filter(|folder| fs::create_dir_all(folder).is_ok());
    let history = folder.map(|folder| folder.join("history"));
    let _ = history.as_ref().map(|file| editor.load_history(file));
    for text in wanted {
        let input = match editor.readline(&text) {
            Ok(line) => Input::Line(line),
            Err(ReadlineError::Interrupted) => Input::Interrupt,
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                Input::Line(char::REPLACEMENT_CHARACTER.into())
            }
            Err(_) => Input::End,
        };
        let _ = history.as_ref().map(|file| editor.append_history(file));
        outbox.send(input).ok()?;
    }
    None
}

struct Names(Sender<Input>);

impl Completer for Names {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        end: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let line = &line[..end];
        let before = line.trim_end_matches(|it: char| it.is_alphanumeric() || "_:.-".contains(it));
        // A member's name needs all that it is a member of.
        let (head, operand) = line.split_at(values::operand_start(line));
        let is_member = operand.contains(['.', '%', '>']) && !head.trim().is_empty();
        let before = if is_member { head } else { before };
        let begun = &line[before.len()..];
        let among = |words: &[Word]| Vec::from_iter(words.iter().map(|it| it.name.to_owned()));
        // A member or a subscript may follow a variable, so it gets no space.
        let is_operand = Cell::new(false);
        let of_job = |kind| {
            is_operand.set(kind == NameKind::Variable);
            let (sender, names) = bounded(1);
            let _ = self
                .0
                .send(Input::Completion(kind, begun.to_owned(), sender));
            names.recv().unwrap_or_default()
        };
        let (command, rest) = first_word(before.trim());
        let mut names = match words::find(COMMANDS, command, "command").map(|word| word.name) {
            _ if command.is_empty() => among(COMMANDS),
            Ok("help") => among(COMMANDS),
            Ok("info") => among(TOPICS),
            Ok("focus") if rest.is_empty() => ["all", "where", "culprits"].map(String::from).into(),
            Ok("save") if rest.is_empty() => vec!["breakpoints".to_owned()],
            Ok("focus" | "display" | "plot" | "dump" | "condition") => of_job(NameKind::Variable),
            Ok("set" | "show") if rest.is_empty() => {
                ["var", "logging", "print elements", "scheduler-locking"]
                    .map(String::from)
                    .into()
            }
            Ok("break" | "tbreak" | "clear" | "list") if rest.is_empty() => {
                of_job(NameKind::Function)
            }
            Ok("ptype" | "whatis" | "x" | "rwatch" | "awatch") => of_job(NameKind::Variable),
            Ok("print" | "watch" | "set" | "break" | "tbreak") => of_job(NameKind::Variable),
            _ => Vec::new(),
        };
        names.retain(|name| name.starts_with(begun));
        if let [only] = &mut names[..]
            && !is_operand.get()
        {
            only.push(' ');
        }
        Ok((before.len(), names))
    }
}

impl Hinter for Names {
    type Hint = String;
}
impl Highlighter for Names {}
impl Validator for Names {}
impl Helper for Names {}
