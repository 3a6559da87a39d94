//! From a typed line to a command.

use std::path::PathBuf;

use whyhang::session::debugger::command::Command;
use whyhang::session::debugger::command::Lock;
use whyhang::session::debugger::command::View;
use whyhang_model::debug::gpu::Listing;
use whyhang_model::debug::inspection::Inspection;
use whyhang_model::debug::{
    Action, Amendment, FrameChoice, LocationSpec, ResumeKind, RunTo, Trigger,
};
use whyhang_model::{Rank, RankSet};

use super::displays::DisplayCommand;
use super::logging::{self, LoggingCommand};
use super::values;
use super::words::{self, COMMANDS, TOPICS};
use super::{dump, gpu, plot, stops};

const MAX_NUMBERS: u32 = 100_000;
/// Scripts that were written for gdb begin with these. The prompt behaves so anyway.
const IDLE_SETTINGS: [&str; 5] = ["confirm", "pagination", "width", "height", "breakpoint"];

#[derive(Debug, PartialEq)]
pub enum Line {
    Blank,
    Command(Command),
    /// It begins a list for these breakpoints.
    Commands(Vec<u32>),
    End,
    Display(DisplayCommand),
    Logging(LoggingCommand),
    SaveBreakpoints(PathBuf),
    Plot(String, Option<PathBuf>),
    Dump(String, PathBuf),
    Print(String),
    Source(PathBuf),
    Quit,
}

impl Line {
    pub fn resumes(&self) -> bool {
        use Command::{Resume, Run, RunTo, Start};
        matches!(self, Self::Command(Resume(..) | RunTo(..) | Run | Start))
    }
}

pub fn parse(line: &str) -> Result<Line, String> {
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.is_empty() || line.starts_with('#') {
        return Ok(Line::Blank);
    }
    let (typed, rest) = first_word(line);
    let word = words::find(
        COMMANDS,
        if typed.is_empty() { line } else { typed },
        "command",
    )?;
    let usage = || {
        format!("Write it as: {} {}", word.name, word.usage)
            .trim()
            .to_owned()
    };
    let text = || {
        Some(rest.to_owned())
            .filter(|it| !it.is_empty())
            .ok_or_else(usage)
    };
    let number = || {
        (!rest.is_empty())
            .then(|| rest.parse::<u32>())
            .transpose()
            .map_err(|_| usage())
    };
    let count = || Ok::<_, String>(number()?.unwrap_or(1).min(i32::MAX as u32));
    let amend = |how| Ok::<_, String>(Action::Amend(numbers(rest).ok_or_else(usage)?, how));
    if let Some(line) = own_line(word.name, rest) {
        return line.map_err(|why| why.unwrap_or_else(usage));
    }
    if word.usage.is_empty() && !rest.is_empty() {
        return Err(format!(
            "`{}` takes no argument. `focus` chooses the ranks.",
            word.name
        ));
    }
    let act = Command::Act;
    Ok(Line::Command(match word.name {
        "focus" if rest.is_empty() => Command::ShowFocus,
        "focus" => match (
            first_word(rest).0.to_lowercase().as_str(),
            first_word(rest).1,
        ) {
            ("where" | "if", "") => return Err(usage()),
            ("where" | "if", condition) => Command::FocusWhere(condition.to_owned()),
            ("culprits" | "culprit", "") => Command::FocusCulprits,
            _ => Command::Focus(focus(rest)?),
        },
        "thread" => act(Action::Thread(number()?)),
        "frame" => act(Action::Frame(
            number()?.map_or(FrameChoice::Outward(0), FrameChoice::Number),
        )),
        "up" => act(Action::Frame(FrameChoice::Outward(count()? as i32))),
        "down" => act(Action::Frame(FrameChoice::Outward(-(count()? as i32)))),
        "break" | "tbreak" | "watch" | "rwatch" | "awatch" | "catch" | "tcatch" => {
            let (what, condition) = split_condition(rest);
            Command::Set {
                trigger: match word.name {
                    "break" | "tbreak" => Trigger::Reach(location(what)?),
                    _ if what.is_empty() => return Err(usage()),
                    "watch" => Trigger::Change(without_flag(what).to_owned()),
                    "rwatch" => Trigger::Read(without_flag(what).to_owned()),
                    "awatch" => Trigger::Access(without_flag(what).to_owned()),
                    _ => Trigger::Catch(stops::catch(first_word(what))?),
                },
                condition: condition.map(str::to_owned),
                is_temporary: matches!(word.name, "tbreak" | "tcatch"),
                ignore_count: 0,
                log: None,
            }
        }
        "printf" => {
            let format = rest.strip_prefix('"').ok_or_else(usage)?;
            act(Action::Format(stops::message(format, &usage())?))
        }
        "dprintf" => {
            let (place, parts) = stops::dprintf(rest)?;
            Command::Set {
                trigger: Trigger::Reach(location(place)?),
                condition: None,
                is_temporary: false,
                ignore_count: 0,
                log: Some(parts),
            }
        }
        "ignore" => {
            let (number, count) = first_word(rest);
            let (number, count) =
                (number.parse().ok().zip(count.parse().ok())).ok_or_else(usage)?;
            act(Action::Amend(vec![number], Amendment::Ignore(count)))
        }
        "condition" => {
            let (number, text) = first_word(rest);
            let text = Some(text.to_owned()).filter(|text| !text.is_empty());
            act(Action::Amend(
                vec![number.parse().map_err(|_| usage())?],
                Amendment::Condition(text),
            ))
        }
        "delete" => act(amend(Amendment::Delete)?),
        "disable" => act(amend(Amendment::Enable(false))?),
        "enable" => act(amend(Amendment::Enable(true))?),
        "clear" => act(Action::Clear(location(rest)?)),
        "run" => Command::Run,
        "start" => Command::Start,
        "continue" => Command::Resume(ResumeKind::Continue, 1),
        "next" => Command::Resume(ResumeKind::Next, count()?),
        "step" => Command::Resume(ResumeKind::Step, count()?),
        "stepi" => Command::Resume(ResumeKind::Instruction, count()?),
        "finish" => Command::Resume(ResumeKind::Finish, 1),
        "until" if rest.is_empty() => Command::Resume(ResumeKind::Until, 1),
        "until" => Command::RunTo(location(rest)?, RunTo::Until),
        "advance" => Command::RunTo(location(&text()?)?, RunTo::Advance),
        "interrupt" => act(Action::Interrupt),
        "print" => act(Action::Print(text()?)),
        "ptype" => act(Action::Inspect(Inspection::TypeDefinition(text()?))),
        "whatis" => act(Action::Inspect(Inspection::TypeName(text()?))),
        "x" => act(Action::Inspect(Inspection::Memory(rest.to_owned()))),
        "set" if values::after_print(rest).is_some() => {
            return values::print_setting(first_word(rest).1);
        }
        "show" if values::after_print(rest).is_some() => Command::ShowPrintElements,
        "set" => match setting(rest).ok_or_else(usage)? {
            Some(command) => command,
            None => return Ok(Line::Blank),
        },
        "list" => list(rest)?,
        "backtrace" => match rest.trim_start_matches('-').to_lowercase().as_str() {
            how @ ("" | "full") => Command::Show(View::Stacks {
                is_full: how == "full",
            }),
            _ => return Err(usage()),
        },
        "queues" => Command::Show(View::Queues),
        "why" => Command::Show(View::Diagnosis),
        "info" => info(rest)?,
        "show" => gpu::show(rest)?,
        "queue" if rest.is_empty() => Command::Show(View::Queues),
        "queue" => gpu::queue(rest).ok_or_else(usage)?,
        "gdb" => {
            let (rank, arguments) = first_word(rest);
            let parts = rank.parse().ok().zip(shlex::split(arguments));
            let (rank, arguments) = parts.ok_or_else(usage)?;
            Command::Gdb(Rank(rank), arguments)
        }
        "detach" => Command::Detach,
        "kill" => Command::Kill,
        "quit" => return Ok(Line::Quit),
        "source" => return Ok(Line::Source(path(&text()?))),
        "echo" => {
            return Ok(Line::Print(
                rest.trim_end_matches("\\n").replace("\\n", "\n"),
            ));
        }
        "help" => return words::help(rest).map(Line::Print),
        _ => return Err(usage()),
    }))
}

/// The lines that the interpreter carries out itself. An error without words asks for the usage.
fn own_line(command: &str, rest: &str) -> Option<Result<Line, Option<String>>> {
    let (topic, after) = first_word(rest);
    let is_topic =
        |name: &str, least: usize| topic.len() >= least && name.starts_with(&topic.to_lowercase());
    let amend = |text, how| Some(Line::Display(DisplayCommand::Amend(numbers(text)?, how)));
    let line = match command {
        "run" | "start" if !rest.is_empty() => {
            return Some(Err(Some(format!(
                "`{command}` takes no arguments: the job keeps the command line that whyhang was given."
            ))));
        }
        "commands" => numbers(rest).map(Line::Commands),
        "end" => rest.is_empty().then_some(Line::End),
        "display" if rest.is_empty() => Some(Line::Display(DisplayCommand::Show)),
        "display" => Some(Line::Display(DisplayCommand::Add(rest.to_owned()))),
        "undisplay" => amend(rest, Amendment::Delete),
        "delete" if is_topic("display", 1) => amend(after, Amendment::Delete),
        "enable" | "disable" if is_topic("display", 2) => {
            amend(after, Amendment::Enable(command == "enable"))
        }
        "info" if words::find(TOPICS, topic, "topic").is_ok_and(|it| it.name == "display") => {
            Some(Line::Display(DisplayCommand::List))
        }
        "set" if is_topic("logging", 7) && !after.starts_with(['=', '.', '%', '[', '(', '-']) => {
            return Some(logging::parse(after).map(Line::Logging).map_err(Some));
        }
        "show" if is_topic("logging", 1) => Some(Line::Logging(LoggingCommand::Show)),
        "save" => (is_topic("breakpoints", 1) && !after.is_empty())
            .then(|| Line::SaveBreakpoints(path(after))),
        "plot" => match plot::split_file(rest, &["png", "svg"]) {
            ("", _) => None,
            (expression, file) => Some(Line::Plot(expression.to_owned(), file)),
        },
        "dump" => dump::parse(rest).map(|(expression, file)| Line::Dump(expression, file)),
        _ => return None,
    };
    Some(line.ok_or(None))
}

/// A file's name may be quoted, and may begin with `~/`.
pub fn path(text: &str) -> PathBuf {
    let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let text = unquoted('"').or(unquoted('\'')).unwrap_or(text);
    match text.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => text.into(),
    }
}

/// `p/x` and `p*a` need no space.
pub fn first_word(text: &str) -> (&str, &str) {
    let is_own =
        |(at, it): &(usize, char)| it.is_alphanumeric() || *it == '_' || (*it == '-' && *at > 2);
    let end = text.char_indices().find(|it| !is_own(it));
    let (word, rest) = text.split_at(end.map_or(text.len(), |(at, _)| at));
    (word, rest.trim())
}

fn without_flag(text: &str) -> &str {
    let flags = ["-l ", "-location "].into_iter();
    (flags.filter_map(|flag| text.strip_prefix(flag)).next()).map_or(text, str::trim)
}

fn focus(text: &str) -> Result<Option<RankSet>, String> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(None);
    }
    // As `print` shows sets, and with spaces in place of commas.
    let words = Vec::from_iter(text.trim_matches(['[', ']']).split_whitespace());
    let set = words.join(",").replace(",-", "-").replace("-,", "-");
    match set.parse::<RankSet>() {
        Ok(ranks) if ranks.is_empty() => Err("Name at least one rank, as in 0-5,7.".to_owned()),
        Ok(ranks) => Ok(Some(ranks)),
        Err(error) => Err(format!("{error}.")),
    }
}

pub fn numbers(text: &str) -> Option<Vec<u32>> {
    let text = text.strip_prefix("breakpoints").unwrap_or(text);
    let mut all = Vec::new();
    for item in text.split([' ', '\t', ',']).filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last && last <= MAX_NUMBERS).then(|| all.extend(first..=last))?;
    }
    Some(all)
}

fn split_condition(text: &str) -> (&str, Option<&str>) {
    let stands_alone = |&at: &usize| {
        let (before, after) = (&text[..at], &text[at + 2..]);
        (at == 0 || before.ends_with(char::is_whitespace))
            && (after.is_empty() || after.starts_with([' ', '\t', '(']))
    };
    let lower = text.to_ascii_lowercase();
    match lower.match_indices("if").map(|it| it.0).find(stands_alone) {
        Some(at) => (text[..at].trim(), Some(text[at + 2..].trim())),
        None => (text, None),
    }
}

pub fn location(text: &str) -> Result<LocationSpec, String> {
    let unquoted = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
    let is_single = |&at: &usize| !text[..at].ends_with(':') && !text[at + 1..].starts_with(':');
    let (file, rest) = match text.match_indices(':').map(|it| it.0).find(is_single) {
        Some(at) => (Some(unquoted(&text[..at])), unquoted(&text[at + 1..])),
        None => (None, unquoted(text)),
    };
    let is_name = rest.starts_with(|it: char| it.is_alphabetic() || "_:(~".contains(it))
        && (!rest.contains(' ') || rest.contains(['(', '<']) || rest.contains("operator"));
    match rest.parse() {
        _ if text.is_empty() => Ok(LocationSpec::Here),
        Ok(line @ 1..) if file.as_deref() != Some("") => Ok(LocationSpec::Line { file, line }),
        Err(_) if is_name => Ok(LocationSpec::Function { file, name: rest }),
        _ => Err(format!(
            "`{text}` is no place. Give a function, FILE:LINE or a line."
        )),
    }
}

fn list(text: &str) -> Result<Command, String> {
    let range = text.rsplit_once(',').and_then(|(first, last)| {
        let (first, last) = (
            location(first.trim()).ok()?,
            last.trim().parse::<u32>().ok()?,
        );
        matches!(first, LocationSpec::Line { .. }).then_some((first, last))
    });
    match range {
        Some((first @ LocationSpec::Line { line, .. }, last)) if line <= last => {
            Ok(Command::list(first, Some((line, last))))
        }
        Some(_) => Err("Give the first line before the last.".to_owned()),
        None if text.is_empty() => Ok(Command::ListMore),
        None => Ok(Command::list(location(text)?, None)),
    }
}

fn setting(text: &str) -> Option<Option<Command>> {
    let (name, rest) = first_word(text);
    let assign = |text: &str| {
        text.contains('=')
            .then(|| Command::Act(Action::Assign(text.to_owned())))
    };
    Some(Some(
        match (name.to_lowercase().as_str(), rest.to_lowercase().as_str()) {
            ("var" | "variable", _) => assign(rest)?,
            ("scheduler-locking", "on") => Command::Locking(Some(Lock::On)),
            ("scheduler-locking", "off") => Command::Locking(Some(Lock::Off)),
            ("scheduler-locking", "step") => Command::Locking(Some(Lock::Step)),
            (name, rest) if IDLE_SETTINGS.contains(&name) && !rest.contains('=') => {
                return Some(None);
            }
            _ => assign(text)?,
        },
    ))
}

fn info(text: &str) -> Result<Command, String> {
    let (topic, rest) = first_word(text);
    let topic = words::find(TOPICS, topic, "topic of `info`")?;
    if topic.usage.is_empty() && !rest.is_empty() {
        return Err(format!("`info {}` takes no argument.", topic.name));
    }
    Ok(Command::Act(match topic.name {
        "breakpoints" => Action::Breakpoints,
        "locals" => Action::Locals,
        "args" => Action::Arguments,
        "threads" => Action::Threads,
        "agents" => return gpu::info(Listing::Agents, rest),
        "queues" => return gpu::info(Listing::Queues, rest),
        "dispatches" => return gpu::info(Listing::Dispatches, rest),
        _ => Action::Processes,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_as_people_type_them_mean_the_same() {
        for (clean, typed) in [
            (
                "break solver.c:141 if i == 3",
                "\u{feff} B  solver.c : 141  IF i == 3\r",
            ),
            ("focus 0-3,7", "focus [0 - 3, 7]"),
            ("focus 0-3,7", "FOCUS 7 0-3"),
            ("print /x i", "p/x i"),
            ("print -i", "p-i"),
            ("print i", "pri i"),
            ("info breakpoints", "i b"),
            ("info breakpoints", "info break"),
            ("delete 1 2 3", "del 1-3"),
            ("set var i = 1", "set i = 1"),
            ("", "set pagination off"),
            ("undisplay 1 2", "delete display 1-2"),
            ("display /x i", "disp/x i"),
            ("info display", "i displ"),
            ("set logging enabled on", "set logging ON"),
            ("set var logging = 1", "set logging = 1"),
            ("save breakpoints a b", "save b 'a b'"),
            ("focus where (i > 1)", "focus WHERE(i > 1)"),
        ] {
            assert_eq!(parse(typed), Ok(parse(clean).unwrap()), "{typed}");
        }
    }

    #[test]
    fn scopes_are_no_files_and_names_with_if_in_them_no_conditions() {
        let function = |file: Option<&str>, name: &str| LocationSpec::Function {
            file: file.map(String::from),
            name: name.to_owned(),
        };
        assert_eq!(location("halo::swap"), Ok(function(None, "halo::swap")));
        assert_eq!(
            location("a.cpp:halo::swap"),
            Ok(function(Some("a.cpp"), "halo::swap"))
        );
        assert_eq!(
            split_condition("verify if(if_x)"),
            ("verify", Some("(if_x)"))
        );
    }

    #[test]
    fn nonsense_is_refused() {
        for line in [
            "focus 3-1",
            "focus ,",
            "focus x",
            "focus where",
            "run 5",
            "plot",
            "dump u",
            "save breakpoints",
            "set logging maybe",
            "break a.c:0",
            "break :3",
            "break a.c:",
            "next x",
            "delete 1-4000000000",
            "print",
            "frobnicate",
            "de",
            "info",
            "gdb",
            "list 9,3",
            "é",
            "?",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
