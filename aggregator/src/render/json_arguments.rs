//! The JSON report's field on the arguments of calls.

use serde::Serialize;
use whyhang_analysis::messages::{calls, communicators};
use whyhang_model::{CommunicatorArgument, FoldedPeer, Rank, RankArgument, Transfer};

use super::json_messages::{Field, id_text};
use crate::report::Report;

#[derive(Serialize)]
pub struct Call<'a> {
    rank: Rank,
    main: bool,
    call: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    communicator: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    communicator_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    send: Option<Side>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receive: Option<Side>,
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    local_root: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

#[derive(Serialize)]
struct Side {
    peer: Field,
    #[serde(skip_serializing_if = "Option::is_none")]
    local_peer: Option<u32>,
    tag: Field,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
}

/// In the order of their ranks.
pub fn all<'a>(report: &'a Report) -> Vec<Call<'a>> {
    let (messages, mut all) = (report.messages(), Vec::new());
    for (calls, ranks) in calls::shown(report.snapshot, messages) {
        for call in calls.iter().rev() {
            let id = messages.communicators.id_of(call.communicator);
            let is_named = call.communicator != CommunicatorArgument::Unknown;
            let has_id =
                !communicators::is_vague(id) && call.communicator != CommunicatorArgument::Own;
            all.extend(ranks.iter().map(|rank| Call {
                rank,
                main: call.is_main,
                call: call.call.name(),
                communicator: is_named.then(|| messages.name(id)),
                communicator_id: has_id.then(|| id_text(id)),
                send: call.send.map(|it| side(rank, it)),
                receive: call.receive.map(|it| side(rank, it)),
                root: call.root.map(world_rank),
                local_root: call.root.and_then(local_rank),
                count: call.count,
            }));
        }
    }
    all.sort_by_key(|call| call.rank);
    all
}

fn side(rank: Rank, transfer: Transfer<FoldedPeer>) -> Side {
    let peer = transfer.peer.map(|peer| peer.of(rank));
    Side {
        peer: world_rank(peer),
        local_peer: local_rank(peer),
        tag: transfer.tag.map_or(Field::UNKNOWN, Field::from),
        count: transfer.count,
        bytes: transfer.bytes,
    }
}

fn world_rank(rank: RankArgument) -> Field {
    match rank {
        RankArgument::World(peer) => peer.into(),
        RankArgument::Local(_) => Field::UNKNOWN,
        RankArgument::Null => Field::Word("none"),
    }
}

fn local_rank(rank: RankArgument) -> Option<u32> {
    match rank {
        RankArgument::Local(number) => Some(number),
        RankArgument::World(_) | RankArgument::Null => None,
    }
}
