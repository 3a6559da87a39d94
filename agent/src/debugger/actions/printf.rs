//! `printf`, in the selected frame.

use whyhang_debugger::breakpoints::message;
use whyhang_model::debug::{Fact, LogPart, Refusal};

use super::values;
use crate::debugger::rank::TracedRank;

pub fn format(rank: &TracedRank, parts: &[LogPart]) -> Result<Fact, Refusal> {
    let mut all = Vec::new();
    for part in parts {
        if let LogPart::Value(text, _) = part
            && let Fact::Value { value, .. } = values::print(rank, text)?
        {
            all.push(Ok(value));
        }
    }
    let message = message::format(parts, all.into_iter());
    Ok(Fact::Logged { order: 0, message })
}
