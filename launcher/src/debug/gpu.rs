//! The commands about GPUs.

use anyhow::{Result, bail};
use whyhang_aggregator::wording::refusals;
use whyhang_model::debug::gpu::{Listing, Question};
use whyhang_model::debug::{Action, Fact};

use super::command::{Command, Lock};
use super::parse::{first_word, numbers};
use super::session::Session;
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

impl Session {
    /// The setting holds for all ranks, whatever the focus.
    pub fn check_lock(&mut self, lock: Option<Lock>) -> Result<()> {
        if lock.is_some_and(|lock| lock != Lock::Off) {
            for (fact, ranks) in self.ask(&self.living(), &Action::Gpu(Question::CanLock)).0 {
                if let Fact::Refused(why) = fact {
                    bail!("[{ranks}] {}", refusals::refusal(&why));
                }
            }
        }
        Ok(())
    }
}
