//! A receive and a message that differ in one field.

use whyhang_model::{Peer, Rank, RankSet, Tag};

use super::{Cause, Causes};
use crate::findings::Kind;
use crate::waits::graph::Need;
use crate::waits::graph::Sites;
use crate::waits::graph::Stray;
use crate::waits::graph::What;
use crate::wording::english;

impl Causes<'_> {
    /// Only a message of one of `senders` counts: one from a rank further back is just early.
    pub(super) fn near_miss(&self, receivers: &RankSet, senders: &RankSet) -> Option<Cause> {
        self.model.strays.first()?;
        let receivers = &(receivers - &self.pickling);
        let misses = self
            .model
            .waiters
            .needs_of(receivers)
            .filter(|(_, call, _)| !call.is_on_window())
            .filter_map(|(rank, _, need)| {
                let What::Receive { from, tag, .. } = need.what else {
                    return None;
                };
                let peers = match from {
                    Peer::Rank(from) => self.strays_from.get(&from),
                    _ => None,
                };
                let candidates = self.strays_to.get(&rank).into_iter().chain(peers).flatten();
                let near = candidates
                    .filter(|stray| senders.contains(stray.from))
                    .filter_map(|stray| {
                        let differences = [
                            tag != Tag::Any && tag != Tag::Value(stray.tag),
                            need.object != stray.object,
                            stray.to != rank,
                            from != Peer::Any && from != Peer::Rank(stray.from),
                        ];
                        let field = differences.iter().position(|&differs| differs)?;
                        (!differences[field + 1..].contains(&true))
                            .then_some((field, rank, need, *stray))
                    });
                near.min_by_key(|miss| miss.0)
            });
        let misses: Vec<_> = misses.collect();
        let &(field, rank, need, stray) = misses.iter().min_by_key(|miss| miss.0)?;
        let alike = || misses.iter().filter(|miss| miss.0 == field);
        let culprits: RankSet = alike()
            .flat_map(|&(_, rank, _, stray)| [rank, stray.from])
            .collect();
        let mut summary = self.describe_miss(field, rank, need, stray);
        if let more @ 2.. = alike().count() as u64 {
            summary += &format!(" (one of {} such receives)", english::number(more));
        }
        let mut sites = Sites::new();
        for (site, sender) in alike().filter_map(|&(.., stray)| Some((stray.site?, stray.from))) {
            sites.entry(site).or_default().insert(sender);
        }
        Some(Cause {
            witnesses: alike().map(|miss| miss.1).collect(),
            sites: (sites, "sent it"),
            ..Cause::new(
                Kind::NearMiss,
                culprits,
                summary,
                "Make the send and the receive agree in tag, communicator and peer.",
            )
        })
    }

    fn describe_miss(&self, field: usize, rank: Rank, need: &Need, stray: &Stray) -> String {
        let What::Receive { from, tag, .. } = need.what else {
            return String::new();
        };
        let wanted = format!(
            "rank {rank} waits for {} from {}",
            english::tag(tag),
            english::peer(from)
        );
        let (sender, on) = (stray.from, self.model.name(need.object));
        match field {
            0 => format!(
                "{wanted}, but rank {sender} sent tag {}: the tag differs",
                stray.tag
            ),
            1 => format!(
                "{wanted} on {on}, but rank {sender} sent it on {}: the communicator differs",
                self.model.name(stray.object)
            ),
            2 => format!(
                "{wanted}, but rank {sender} sent it to rank {}: the peer differs",
                stray.to
            ),
            _ => format!("{wanted}, but it was rank {sender} that sent it: the peer differs"),
        }
    }
}
