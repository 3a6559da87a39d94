//! The model of an unprepared job, from its stacks and queues. It proves nothing, since a queue
//! does not show a message that is still in the transport.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use foldhash::HashMap;
use whyhang_model::{
    Communicator, CommunicatorId, MpiCall, Peer, Purpose, Queue, Rank, RankSet, Snapshot, Tag,
};

use super::graph::Blocked;
use super::graph::Meeting;
use super::graph::Model;
use super::graph::Need;
use super::graph::Proof;
use super::graph::Sites;
use super::graph::Stray;
use super::graph::Target;
use super::graph::What;
use crate::findings::uncompared::Uncompared;
use crate::messages::{Entry, MatchState, Messages};
use crate::stacks::position::Positions;

/// The ranks that have the traffic of a collective, by its communicator and then its call.
type InCollectives<'a> = BTreeMap<CommunicatorId, BTreeMap<&'a MpiCall, RankSet>>;

pub fn build<'a>(
    snapshot: &Snapshot,
    messages: &Messages,
    leading: &'a Positions,
    stale: &RankSet,
) -> Model<'a> {
    static NAPPING: LazyLock<Option<MpiCall>> = LazyLock::new(|| MpiCall::from_symbol("MPI_Test"));
    let mut model = Model {
        names: snapshot
            .communicators
            .keys()
            .map(|&id| (id, messages.name(id).to_owned()))
            .collect(),
        finalizing: leading.ranks_where(|position| {
            position
                .call()
                .is_some_and(|call| call.name() == "MPI_Finalize")
        }),
        uncompared: [
            Uncompared::Datatypes,
            Uncompared::OtherThreads,
            Uncompared::Unrecorded,
        ]
        .into(),
        ..Model::default()
    };
    let readable = &(&messages.read - &model.finalizing) - stale;
    let (mut anyone, mut in_collectives) = (HashMap::default(), InCollectives::new());
    let (mut awaited, mut needs) = (Vec::new(), Vec::new());
    for (position, ranks) in leading
        .0
        .iter()
        .filter(|(position, _)| position.is_in_mpi())
    {
        let Some(call) = position.call().or(NAPPING.as_ref()) else {
            continue;
        };
        let (awaits, polls) = (Awaits::of(call), position.polls());
        for rank in (ranks & &readable).iter() {
            let own = (messages.of(rank).iter()).filter(|e| e.message.queue != Queue::Unexpected);
            let is_traffic = |entry: &&Entry| entry.message.purpose == Purpose::Collective;
            awaits.choose(own.clone().filter(|e| !is_traffic(e)), &mut awaited);
            // Its traffic shows which communicator the collective is on.
            if !matches!(awaits, Awaits::Latest(_))
                && let Some(entry) = own.clone().find(is_traffic)
            {
                let object = entry.message.communicator;
                if awaited.is_empty() {
                    let calls = in_collectives.entry(object).or_default();
                    calls.entry(call).or_default().insert(rank);
                } else {
                    let all = members(snapshot, &mut model, &mut anyone, object);
                    model.transfers.push((rank, all));
                }
            }
            let paired = awaited
                .iter()
                .filter(|entry| entry.state == MatchState::Paired);
            model
                .transfers
                .extend(paired.map(|entry| match entry.peer() {
                    Peer::Rank(peer) => (rank, Some(Target::Rank(peer))),
                    _ => (rank, None),
                }));
            let open = awaited
                .iter()
                .filter(|entry| entry.state == MatchState::Unmatched);
            needs.clear();
            needs.extend(
                open.filter_map(|entry| need(snapshot, &mut model, &mut anyone, call, entry)),
            );
            if !needs.is_empty() {
                model.waiters.add(rank, unproven(call, polls), &needs);
            } else if !awaited.is_empty()
                && awaited
                    .iter()
                    .all(|entry| entry.state == MatchState::Paired)
            {
                model.agreeing.insert(rank);
            }
        }
    }
    add_collectives(
        snapshot,
        &mut model,
        (leading, &readable, stale),
        &in_collectives,
    );
    let strays =
        messages
            .strays
            .iter()
            .filter_map(|envelope| match (envelope.from, envelope.tag) {
                (Peer::Rank(from), Tag::Value(tag)) => Some(Stray {
                    from,
                    to: envelope.to,
                    object: envelope.communicator,
                    tag,
                    site: None,
                }),
                _ => None,
            });
    model.strays = strays.collect();
    model
}

fn unproven(call: &MpiCall, polls: bool) -> Blocked<'_> {
    Blocked {
        thread: None,
        call: call.name(),
        any: false,
        polls,
        has_loose_end: true,
        has_unknown: true,
    }
}

/// Which of a rank's own messages a call may be waiting for.
#[derive(Clone, Copy)]
enum Awaits {
    /// A blocking call's request is the latest of its kind.
    Latest(&'static [(Queue, Purpose)]),
    All,
    None,
}

impl Awaits {
    fn of(call: &MpiCall) -> Self {
        const SEND: (Queue, Purpose) = (Queue::Send, Purpose::PointToPoint);
        const RECEIVE: (Queue, Purpose) = (Queue::Receive, Purpose::PointToPoint);
        match call.name().trim_start_matches("MPI_") {
            "Send" | "Ssend" | "Rsend" => Self::Latest(&[SEND]),
            "Recv" | "Mrecv" => Self::Latest(&[RECEIVE]),
            "Sendrecv" | "Sendrecv_replace" => Self::Latest(&[SEND, RECEIVE]),
            "Probe" | "Mprobe" => Self::Latest(&[(Queue::Receive, Purpose::Probe)]),
            name if name.starts_with("Wait") || name.starts_with("Test") => Self::All,
            _ => Self::None,
        }
    }

    fn choose<'a>(
        self,
        pending: impl DoubleEndedIterator<Item = &'a Entry<'a>> + Clone,
        chosen: &mut Vec<&'a Entry<'a>>,
    ) {
        chosen.clear();
        match self {
            Self::Latest(kinds) => chosen.extend(kinds.iter().filter_map(|&kind| {
                (pending.clone()).rfind(|e| (e.message.queue, e.message.purpose) == kind)
            })),
            Self::All => chosen.extend(pending),
            Self::None => {}
        }
    }
}

fn members(
    snapshot: &Snapshot,
    model: &mut Model,
    known: &mut HashMap<CommunicatorId, Target>,
    object: CommunicatorId,
) -> Option<Target> {
    let communicator = snapshot.communicators.get(&object)?;
    Some(*(known.entry(object)).or_insert_with(|| model.group(communicator.members())))
}

fn need(
    snapshot: &Snapshot,
    model: &mut Model,
    anyone: &mut HashMap<CommunicatorId, Target>,
    call: &MpiCall,
    entry: &Entry,
) -> Option<Need<'static>> {
    let (message, object) = (entry.message, entry.message.communicator);
    let on = match entry.peer() {
        Peer::Rank(peer) => Target::Rank(peer),
        Peer::Any => members(snapshot, model, anyone, object)?,
        Peer::Unknown => return None,
    };
    let (tag, bytes) = (message.tag, message.bytes);
    let what = match (message.queue, on) {
        (Queue::Send, Target::Rank(to)) => What::Send {
            to,
            tag,
            bytes,
            standard: call.name() == "MPI_Send",
        },
        _ => What::Receive {
            from: entry.peer(),
            tag,
            probes: message.purpose == Purpose::Probe,
        },
    };
    Some(Need {
        what,
        object,
        on,
        proof: Proof::None,
        site: None,
    })
}

fn add_collectives<'a>(
    snapshot: &Snapshot,
    model: &mut Model<'a>,
    (leading, readable, stale): (&Positions, &RankSet, &RankSet),
    in_collectives: &InCollectives<'a>,
) {
    let with_traffic = RankSet::union_of(in_collectives.values().flat_map(BTreeMap::values));
    let (mut without_traffic, observed) = (BTreeMap::new(), snapshot.observed());
    for (&object, by_call) in in_collectives {
        let members = snapshot
            .communicators
            .get(&object)
            .map(Communicator::members)
            .unwrap_or_default();
        for (&call, ranks) in by_call {
            // One in the same call that has no traffic at the moment is taken to be there too.
            let in_same_call = without_traffic.entry(call).or_insert_with(|| {
                &leading.ranks_where(|position| position.call() == Some(call)) - &with_traffic
            });
            let present = RankSet::union_of([ranks, &(&*in_same_call & &members)]);
            let mut calls: BTreeMap<_, _> = by_call
                .iter()
                .map(|(&call, ranks)| ((call.clone(), None::<Rank>), ranks.clone()))
                .collect();
            calls.insert((call.clone(), None), present.clone());
            // Those elsewhere may have finished the call, which a stale rank then holds up.
            let lacking = &members - &(&present - stale);
            if lacking.is_empty() {
                continue;
            }
            // A rank that was seen elsewhere holds the call up, wherever the unread ones are.
            let seen = Some(&lacking & &observed).filter(|seen| !seen.is_empty());
            let lacking = seen.unwrap_or(lacking);
            let absent = &lacking - &RankSet::union_of(calls.values());
            let need = Need {
                what: What::Collective {
                    meeting: model.meetings.len(),
                },
                object,
                on: model.group(lacking),
                proof: Proof::None,
                site: None,
            };
            model.meetings.push(Meeting {
                object,
                number: None,
                absent,
                calls,
                sites: Sites::new(),
            });
            for rank in (&(&present & readable) - &model.waiters.ranks).iter() {
                model.waiters.add(rank, unproven(call, false), &[need]);
            }
        }
    }
}
