//! The source lines of a difference.

use whyhang_analysis::histories::{Blame, Change};
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_model::RankSet;

use super::{Words, subject};
use crate::findings::Mention;

impl<'a> Words<'a, '_> {
    /// The line of the call that it is about, and the other lines of the two calls.
    pub fn lines(&self) -> (Vec<Mention<'a>>, Vec<Mention<'a>>) {
        let difference = self.difference;
        let Some(subject) = subject(difference) else {
            return Default::default();
        };
        let mention = |frame: Option<ShownFrame<'a>>, ranks: &RankSet, verb| {
            let frame = frame?;
            Some(Mention {
                ranks: ranks.clone(),
                line: frame.source?,
                function: frame.function,
                verb,
            })
        };
        let is_own = (difference.odd_call()).is_some_and(|call| std::ptr::eq(call, subject));
        let (counterpart, callers, others) = match is_own {
            true => (difference.usual_call(), &difference.odd, &difference.usual),
            false => (difference.odd_call(), &difference.usual, &difference.odd),
        };
        let (side, verb) = match difference.change {
            _ if difference.blame == Blame::Unknown => (callers, "made the call"),
            Change::Skipped { .. } => (&difference.odd, "skipped the call"),
            Change::Added { .. } => (callers, "made the extra call"),
            Change::FewerRounds(_) => (&difference.odd, "made fewer calls"),
            Change::MoreRounds(_) => (callers, "made more calls"),
            _ => (callers, "made the call"),
        };
        let named = self.named(subject);
        let other = (counterpart.and_then(|call| self.named(call).site))
            .filter(|site| Some(site) != named.site.as_ref());
        let mentions = [
            mention(named.wrapper, &callers.ranks, "made the MPI call"),
            mention(other, &others.ranks, "made the other call"),
        ];
        let origin = mention(named.site, &side.ranks, verb);
        (
            Vec::from_iter(origin),
            mentions.into_iter().flatten().collect(),
        )
    }
}
