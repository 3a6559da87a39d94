//! The model of an unprepared job, from its stacks and queues. It proves nothing, since a queue
//! does not show a message that is still in the transport.

use std::collections::{BTreeMap, HashMap};

use whyhang_protocol::{
    Communicator, CommunicatorId, MpiCall, Peer, Purpose, Queue, Rank, RankSet, Snapshot, Tag,
};

use super::model::{Blocked, Meeting, Model, Need, Proof, Stray, Target, What, within};
use crate::messages::{Entry, Fate, Messages};
use crate::position::Positions;

pub fn build(snapshot: &Snapshot, messages: &Messages, leading: &Positions) -> Model {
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
        ..Model::default()
    };
    let by_rank = messages.entries.chunk_by(|a, b| a.rank == b.rank);
    let by_rank: HashMap<_, _> = by_rank.map(|entries| (entries[0].rank, entries)).collect();
    let napping = MpiCall::from_symbol("MPI_Test");
    let (mut anyone, mut in_collectives) = (HashMap::new(), BTreeMap::<_, RankSet>::new());
    for (position, ranks) in leading
        .0
        .iter()
        .filter(|(position, _)| position.is_in_mpi())
    {
        let Some(call) = position.call().or(napping.as_ref()) else {
            continue;
        };
        for (rank, _) in within(&snapshot.messages, &(ranks - &model.finalizing)) {
            let entries = by_rank.get(&rank).copied().unwrap_or_default();
            let own = entries
                .iter()
                .filter(|entry| entry.message.queue != Queue::Unexpected);
            let Some(awaited) = awaited(
                call,
                own.clone()
                    .filter(|e| e.message.purpose != Purpose::Collective),
            ) else {
                // Its traffic shows which communicator the collective is on.
                let traffic = own
                    .clone()
                    .find(|entry| entry.message.purpose == Purpose::Collective);
                if let Some(entry) = traffic {
                    in_collectives
                        .entry((entry.message.communicator, call))
                        .or_default()
                        .insert(rank);
                }
                continue;
            };
            let open = awaited.iter().filter(|entry| entry.fate == Fate::Unmatched);
            let needs: Vec<_> = open
                .filter_map(|entry| need(snapshot, &mut model, &mut anyone, call, entry))
                .collect();
            if !needs.is_empty() {
                let blocked = unproven(call, position.polls(), needs);
                model.waiters.insert(rank, vec![blocked]);
            } else if !awaited.is_empty() && awaited.iter().all(|entry| entry.fate == Fate::Paired)
            {
                model.agreeing.insert(rank);
            }
        }
    }
    add_collectives(snapshot, &mut model, leading, &in_collectives);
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

fn unproven(call: &MpiCall, polls: bool, needs: Vec<Need>) -> Blocked {
    Blocked {
        tid: None,
        call: call.clone(),
        any: false,
        polls,
        has_loose_end: true,
        needs,
    }
}

/// What a point-to-point call may be waiting for. None for any other call.
fn awaited<'a>(
    call: &MpiCall,
    pending: impl Iterator<Item = &'a Entry<'a>> + Clone,
) -> Option<Vec<&'a Entry<'a>>> {
    // A blocking call's own request is the latest.
    let latest = |queue, purpose| {
        pending
            .clone()
            .filter(|e| (e.message.queue, e.message.purpose) == (queue, purpose))
            .last()
    };
    let [send, receive] =
        [Queue::Send, Queue::Receive].map(|queue| latest(queue, Purpose::PointToPoint));
    let found = match call.name().trim_start_matches("MPI_") {
        "Send" | "Ssend" | "Rsend" => [send, None],
        "Recv" | "Mrecv" => [receive, None],
        "Sendrecv" | "Sendrecv_replace" => [send, receive],
        "Probe" | "Mprobe" => [latest(Queue::Receive, Purpose::Probe), None],
        name if name.starts_with("Wait") || name.starts_with("Test") => {
            return Some(pending.collect::<Vec<_>>()).filter(|all| !all.is_empty());
        }
        _ => return None,
    };
    Some(found.into_iter().flatten().collect())
}

fn need(
    snapshot: &Snapshot,
    model: &mut Model,
    anyone: &mut HashMap<CommunicatorId, Target>,
    call: &MpiCall,
    entry: &Entry,
) -> Option<Need> {
    let (message, object) = (entry.message, entry.message.communicator);
    let on = match message.peer {
        Peer::Rank(peer) => Target::Rank(peer),
        Peer::Any => {
            let communicator = snapshot.communicators.get(&object)?;
            *anyone
                .entry(object)
                .or_insert_with(|| model.group(communicator.members()))
        }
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
            from: message.peer,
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

fn add_collectives(
    snapshot: &Snapshot,
    model: &mut Model,
    leading: &Positions,
    in_collectives: &BTreeMap<(CommunicatorId, &MpiCall), RankSet>,
) {
    let with_traffic = RankSet::union_of(in_collectives.values());
    for (&(object, call), ranks) in in_collectives {
        let members = snapshot
            .communicators
            .get(&object)
            .map(Communicator::members)
            .unwrap_or_default();
        // One in the same call that has no traffic at the moment is taken to be there too.
        let in_same_call = leading.ranks_where(|position| position.call() == Some(call));
        let present = RankSet::union_of([ranks, &(&(&in_same_call - &with_traffic) & &members)]);
        let others = in_collectives
            .iter()
            .filter(|((other, _), _)| *other == object);
        let mut calls: BTreeMap<_, _> = others
            .map(|((_, call), ranks)| (((*call).clone(), None::<Rank>), ranks.clone()))
            .collect();
        calls.insert((call.clone(), None), present.clone());
        let lacking = &members - &present;
        if lacking.is_empty() {
            continue;
        }
        let absent = &members - &RankSet::union_of(calls.values());
        model.meetings.push(Meeting {
            object,
            number: None,
            calls,
            sites: Vec::new(),
            absent,
        });
        let (what, on) = (
            What::Collective {
                meeting: model.meetings.len() - 1,
            },
            model.group(lacking),
        );
        for (rank, _) in within(&snapshot.messages, &present) {
            let needs = vec![Need {
                what,
                object,
                on,
                proof: Proof::None,
                site: None,
            }];
            let blocked = unproven(call, false, needs);
            model.waiters.insert(rank, vec![blocked]);
        }
    }
}
