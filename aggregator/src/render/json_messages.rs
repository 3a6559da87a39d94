//! The JSON report's fields on message queues.

use serde::Serialize;
use whyhang_model::{Peer, Purpose, Queue, Rank, RankSet, Tag};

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
enum Field {
    Number(i64),
    Word(&'static str),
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
        let message = |&QueueEntry {
                           rank,
                           message,
                           state,
                       }: &QueueEntry| Message {
            rank,
            queue: message.queue,
            peer: match message.peer.of(rank) {
                Peer::Rank(peer) => Field::Number(peer.0.into()),
                Peer::Any => Field::Word("any"),
                Peer::Unknown => Field::Word("unknown"),
            },
            tag: match message.tag {
                Tag::Value(tag) => Field::Number(tag.into()),
                Tag::Any => Field::Word("any"),
            },
            bytes: message.bytes,
            communicator: messages.name(message.communicator),
            communicator_id: format!("{:016x}", message.communicator.0),
            matched: state == MatchState::Paired,
            probe: message.purpose == Purpose::Probe,
        };
        let those = |collective: bool| {
            let entries = messages.entries.iter();
            let chosen =
                entries.filter(|e| (e.message.purpose == Purpose::Collective) == collective);
            chosen.map(message).collect()
        };
        let near_misses = messages.near_misses.iter().map(|miss| NearMiss {
            differs: miss.difference,
            receive: message(&miss.receive),
            sent: message(&miss.offer),
        });
        let communicators = report
            .snapshot
            .communicators
            .iter()
            .map(|(&id, known)| Communicator {
                id: format!("{:016x}", id.0),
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
