//! The commands about GPUs.

use whyhang::session::debugger::command::Command;
use whyhang_model::debug::Action;
use whyhang_model::debug::gpu::{Listing, Question};

use super::parse::{first_word, numbers};
use super::words::{self, SETTINGS};

fn ask(question: Question) -> Command {
    Command::Act(Action::Gpu(question))
}

pub fn info(listing: Listing, ids: &str) -> Result<Command, String> {
    let usage = || format!("Write it as: info {} [ID]...", listing.noun());
    let wanted = (ids.to_owned(), numbers(ids).ok_or_else(usage)?);
    Ok(ask(Question::List(
        listing,
        Some(wanted).filter(|_| !ids.is_empty()),
    )))
}

pub fn queue(text: &str) -> Option<Command> {
    let (verb, pattern) = first_word(text);
    (verb.eq_ignore_ascii_case("find") && !pattern.is_empty())
        .then(|| ask(Question::FindQueue(pattern.to_owned())))
}

pub fn show(setting: &str) -> Result<Command, String> {
    Ok(match words::find(SETTINGS, setting, "setting")?.name {
        "architecture" => ask(Question::Architecture),
        "convenience" => ask(Question::Convenience),
        _ => Command::Locking(None),
    })
}
