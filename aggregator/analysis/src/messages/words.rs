//! A pattern of messages in words.

use std::fmt;

use whyhang_model::{Peer, Purpose, Queue, RankSet, Tag};

use super::fold::{Bundle, Pattern, Peers};
use crate::wording::english;
use crate::wording::english::agree;

/// A queue, a purpose and a communicator's name.
pub type MessageKind<'a> = (Queue, Purpose, &'a str);

/// A sentence without its subject. The peers stand apart, since for one rank of many, "the rank
/// above" has a number.
#[derive(Clone)]
pub struct Predicate {
    pub before: String,
    pub peers: Option<Peers>,
    pub after: String,
}

impl Predicate {
    /// `details` follow the peers, each after a comma.
    pub fn new(before: String, peers: Option<&Peers>, details: &[String]) -> Self {
        Self {
            before,
            peers: peers.cloned(),
            after: String::from_iter(details.iter().flat_map(|detail| [", ", detail])),
        }
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let named = self.peers.as_ref().map(peers).unwrap_or_default();
        write!(out, "{}{named}{}", self.before, self.after)
    }
}

/// `ranks 0-63 receive from the rank above, tag 7, 8 bytes, on MPI_COMM_WORLD`
pub fn describe(pattern: &Pattern<MessageKind>) -> String {
    let ranks = &pattern.ranks;
    format!("{} {}", english::ranks(ranks), predicate(pattern, ranks))
}

/// The same without its subject, which is some of its `ranks`: `receive from the rank above, …`
pub fn predicate(pattern: &Pattern<MessageKind>, ranks: &RankSet) -> Predicate {
    let Bundle {
        count,
        tags: range,
        bytes,
    } = pattern.bundle;
    let (queue, purpose, communicator) = pattern.kind;
    let verb = match (queue, purpose) {
        (Queue::Send, _) => agree(ranks, "sends to", "send to"),
        (Queue::Receive, Purpose::Probe) => agree(ranks, "probes", "probe"),
        (Queue::Receive, _) => agree(ranks, "receives from", "receive from"),
        (Queue::Unexpected, _) => agree(
            ranks,
            "has not received what came from",
            "have not received what came from",
        ),
    };
    let mut parts = Vec::from_iter((count > 1).then(|| english::count(count, "message")));
    parts.push(match purpose {
        Purpose::Collective => format!("for a collective ({})", tags(range)),
        _ => tags(range),
    });
    parts.extend(match bytes {
        (Some(least), Some(most)) if least == most => Some(english::count(most, "byte")),
        (Some(least), Some(most)) => Some(format!(
            "{} to {} bytes",
            english::number(least),
            english::number(most)
        )),
        _ => None,
    });
    parts.push(format!("on {communicator}"));
    Predicate::new(format!("{verb} "), Some(&pattern.peers), &parts)
}

pub fn peers(peers: &Peers) -> String {
    match peers {
        Peers::Fixed(ranks) => english::ranks(ranks),
        Peers::Offset(0) => "themselves".to_owned(),
        Peers::Offset(offset) => by_offset(*offset),
        Peers::Any => english::peer(Peer::Any),
        Peers::Unknown => english::peer(Peer::Unknown),
    }
}

/// `the rank below`, `the rank 4 above`
pub fn by_offset(offset: i64) -> String {
    let side = if offset < 0 { "below" } else { "above" };
    match offset.unsigned_abs() {
        0 => "the same rank".to_owned(),
        1 => format!("the rank {side}"),
        distance => format!("the rank {} {side}", english::number(distance)),
    }
}

pub fn tags(range: (Tag, Tag)) -> String {
    match range {
        (Tag::Value(least), Tag::Value(most)) if least < most => format!("tags {least} to {most}"),
        (tag, _) => english::tag(tag),
    }
}
