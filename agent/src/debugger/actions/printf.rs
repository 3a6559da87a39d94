//! `printf`, in the selected frame.

use whyhang_debugger::breakpoints::message;
use whyhang_model::debug::{Action, Fact, LogPart, Refusal};

use crate::debugger::rank::TracedRank;

pub fn format(rank: &mut TracedRank, parts: &[LogPart]) -> Result<Fact, Refusal> {
    let mut all = Vec::new();
    for part in parts {
        if let LogPart::Value(text, _) = part
            && let Some(Fact::Value { value, .. }) =
                super::perform(rank, &Action::Print(text.clone()))?.pop()
        {
            all.push(Ok(value));
        }
    }
    let message = message::format(parts, all.into_iter());
    Ok(Fact::Logged { order: 0, message })
}
