//! The JSON report's fields on message queues.

use serde::Serialize;
use whyhang_model::{CommunicatorId, Peer, Purpose, Queue, Rank, RankSet, Tag};

use crate::report::Report;
use whyhang_analysis::messages::Difference;
use whyhang_analysis::messages::MatchState;
use whyhang_analysis::messages::QueueEntry;

#[derive(Serialize)]
pub struct Queues<'a> {
    messages: Vec<Message<'a>>,
    collective_traffic: Vec<Message<'a>>,
    near_misses: Vec<NearMiss<'a>>,
    communicators: Vec<Communicator<'a>>,
    queues_read: &'a RankSet,
}

#[derive(Serialize)]
struct Message<'a> {
    rank: Rank,
    queue: Queue,
    peer: Field,
    tag: Field,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    communicator: &'a str,
    communicator_id: String,
    matched: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    probe: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Field {
    Number(i64),
    Word(&'static str),
}

impl Field {
    pub const UNKNOWN: Self = Self::Word("unknown");
}

impl From<Peer> for Field {
    fn from(peer: Peer) -> Self {
        match peer {
            Peer::Rank(peer) => Self::Number(peer.0.into()),
            Peer::Any => Self::Word("any"),
            Peer::Unknown => Self::UNKNOWN,
        }
    }
}

impl From<Tag> for Field {
    fn from(tag: Tag) -> Self {
        match tag {
            Tag::Value(tag) => Self::Number(tag.into()),
            Tag::Any => Self::Word("any"),
        }
    }
}

pub fn id_text(id: CommunicatorId) -> String {
    format!("{:016x}", id.0)
}

#[derive(Serialize)]
struct NearMiss<'a> {
    differs: Difference,
    receive: Message<'a>,
    sent: Message<'a>,
}

#[derive(Serialize)]
struct Communicator<'a> {
    id: String,
    name: &'a str,
    size: u32,
    group: &'a RankSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    remote_group: Option<&'a RankSet>,
}

impl<'a> Queues<'a> {
    pub fn new(report: &'a Report) -> Self {
        let messages = report.messages();
        let message = |entry: QueueEntry| {
            let message = entry.message;
            Message {
                rank: entry.rank,
                queue: message.queue,
                peer: entry.peer().into(),
                tag: message.tag.into(),
                bytes: message.bytes,
                communicator: messages.name(message.communicator),
                communicator_id: id_text(message.communicator),
                matched: entry.state == MatchState::Paired,
                probe: message.purpose == Purpose::Probe,
            }
        };
        let those = |collective: bool| {
            let chosen = (messages.queued())
                .filter(|e| (e.message.purpose == Purpose::Collective) == collective);
            chosen.map(message).collect()
        };
        let near_misses = messages.near_misses().map(|miss| NearMiss {
            differs: miss.difference,
            receive: message(miss.receive),
            sent: message(miss.offer),
        });
        let communicators = (messages.communicators.all.iter()).map(|(&id, known)| Communicator {
            id: id_text(id),
            name: messages.name(id),
            size: known.size,
            group: &known.group,
            remote_group: known.remote_group.as_ref(),
        });
        Self {
            messages: those(false),
            collective_traffic: those(true),
            near_misses: near_misses.collect(),
            communicators: communicators.collect(),
            queues_read: &messages.read,
        }
    }
}
