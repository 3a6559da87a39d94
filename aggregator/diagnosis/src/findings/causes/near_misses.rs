//! A receive and a message that differ in one field.

use whyhang_model::{Peer, Rank, RankSet, Tag};

use super::{Cause, CauseFinder};
use crate::findings::FindingKind;
use whyhang_analysis::waits::graph::Need;
use whyhang_analysis::waits::graph::NeedKind;
use whyhang_analysis::waits::graph::Sites;
use whyhang_analysis::waits::graph::UnmatchedMessage;
use whyhang_analysis::wording::english;

impl CauseFinder<'_> {
    /// Only a message of one of `senders` counts: one from a rank further back is just early.
    pub(super) fn near_miss(&self, receivers: &RankSet, senders: &RankSet) -> Option<Cause> {
        self.waits.unmatched().first()?;
        let receivers = &(receivers - &self.pickling);
        let misses = self
            .waits
            .waiters
            .needs_of(receivers)
            .filter(|(_, call, need)| !call.is_on_window() && !need.is_vague)
            .filter_map(|(rank, _, need)| {
                let NeedKind::Receive { from, tag, .. } = need.kind else {
                    return None;
                };
                let peers = match from {
                    Peer::Rank(from) => self.unmatched().from.get(&from),
                    _ => None,
                };
                let candidates = self
                    .unmatched()
                    .to
                    .get(&rank)
                    .into_iter()
                    .chain(peers)
                    .flatten();
                let near = candidates
                    .filter(|message| senders.contains(message.from))
                    .filter_map(|message| {
                        let is_elsewhere = need.object != message.object
                            && !self.waits.may_be_aliases(need.object, message.object);
                        let differences = [
                            tag != Tag::Any && tag != Tag::Value(message.tag),
                            is_elsewhere,
                            message.to != rank,
                            from != Peer::Any && from != Peer::Rank(message.from),
                        ];
                        let field = differences.iter().position(|&differs| differs)?;
                        (!differences[field + 1..].contains(&true))
                            .then_some((field, rank, need, *message))
                    });
                near.min_by_key(|miss| miss.0)
            });
        let misses: Vec<_> = misses.collect();
        let &(field, rank, need, message) = misses.iter().min_by_key(|miss| miss.0)?;
        let alike = || misses.iter().filter(|miss| miss.0 == field);
        let culprits: RankSet = alike()
            .flat_map(|&(_, rank, _, message)| [rank, message.from])
            .collect();
        let mut summary = self.describe_miss(field, rank, need, message);
        if let more @ 2.. = alike().count() as u64 {
            summary += &format!(" (one of {} such receives)", english::number(more));
        }
        let mut sites = Sites::new();
        for (site, sender) in
            alike().filter_map(|&(.., message)| Some((message.site?, message.from)))
        {
            sites.entry(site).or_default().insert(sender);
        }
        Some(Cause {
            witnesses: alike().map(|miss| miss.1).collect(),
            sites: (sites, "sent it"),
            ..Cause::new(
                FindingKind::NearMiss,
                culprits,
                summary,
                format!(
                    "Make the send on rank {} and the receive on rank {rank} agree in tag, communicator and peer.",
                    message.from
                ),
            )
        })
    }

    fn describe_miss(
        &self,
        field: usize,
        rank: Rank,
        need: &Need,
        message: &UnmatchedMessage,
    ) -> String {
        let NeedKind::Receive { from, tag, .. } = need.kind else {
            return String::new();
        };
        let wanted = format!(
            "rank {rank} waits for {} from {}",
            english::tag(tag),
            english::peer(from)
        );
        let (sender, on) = (message.from, self.waits.name(need.object));
        match field {
            0 => format!(
                "{wanted}, but rank {sender} sent tag {}: the tag differs",
                message.tag
            ),
            1 => format!(
                "{wanted} on {on}, but rank {sender} sent it on {}: the communicator differs",
                self.waits.name(message.object)
            ),
            2 => format!(
                "{wanted}, but rank {sender} sent it to rank {}: the peer differs",
                message.to
            ),
            _ => format!("{wanted}, but it was rank {sender} that sent it: the peer differs"),
        }
    }
}
