//! The model of a job that has the recorder. `docs/proof.md` states the rules that stand here.

mod collectives;

use std::collections::HashMap;
use std::time::Duration;

use whyhang_protocol::{
    ActiveCall, CommunicatorId, Operation, OperationKind, Peer, Rank, RankSet, Record, SETTLE_TIME,
    Snapshot, Tag, Wait,
};

use self::collectives::Gathering;
use super::ledger::{Ledger, Outstanding, bucket};
use super::model::{Blocked, Model, Need, Proof, Target, What, within};

/// What a rank must have had of a processor while it stood still.
const TURN: Duration = Duration::from_millis(10);
/// Every library buffers a message this short. If its send does not return, the network is why.
const ALWAYS_BUFFERED: u64 = 1024;

struct Builder<'a> {
    snapshot: &'a Snapshot,
    ledger: Ledger<'a>,
    model: Model,
    /// They stood still long enough, and had a turn on a processor unless they never need one.
    settled: RankSet,
    /// Messages of mixed tags are outstanding, and it is not known whether one is what they need.
    unsure: RankSet,
    sides: HashMap<(CommunicatorId, Side), Members>,
    meetings: HashMap<(CommunicatorId, u64), Gathering>,
    /// The locks that ranks have asked for, and whether they are still in the call.
    claims: HashMap<CommunicatorId, Vec<(Rank, &'a Operation, bool)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    First,
    Second,
    Both,
}

#[derive(Clone, Copy)]
struct Members {
    target: Target,
    all_count: bool,
    all_settled: bool,
}

pub fn build(snapshot: &Snapshot, stopped: &RankSet) -> Model {
    let records = || {
        snapshot
            .states
            .iter()
            .filter_map(|(&rank, state)| Some((rank, state, state.record.as_ref()?)))
    };
    let mut builder = Builder {
        snapshot,
        ledger: Ledger::new(snapshot),
        model: Model::default(),
        settled: RankSet::default(),
        unsure: RankSet::default(),
        sides: HashMap::new(),
        meetings: HashMap::new(),
        claims: HashMap::new(),
    };
    for (rank, state, record) in records() {
        let calls = || active_calls(snapshot, rank);
        if record.finalized || calls().any(|call| call.call.name() == "MPI_Finalize") {
            builder.model.finalizing.insert(rank);
        }
        let needs_no_turn = builder.model.finalizing.contains(rank)
            || (calls().count() == 0 && !state.threads.is_empty());
        if stood_still(record, SETTLE_TIME)
            && !stopped.contains(rank)
            && (needs_no_turn || had_turn(record))
        {
            builder.settled.insert(rank);
        }
        for (operation, index) in record.operations.iter().zip(0..) {
            if let OperationKind::Lock { .. } = operation.kind {
                let asks = calls().any(|call| call.operations.contains(&index));
                builder
                    .claims
                    .entry(operation.object)
                    .or_default()
                    .push((rank, operation, asks));
            }
        }
    }
    for (rank, state, record) in records() {
        for thread in &state.threads {
            if let Wait::Mpi(call) = &thread.wait
                && let Some(blocked) = builder.blocked(rank, record, call)
            {
                let tid = Some(thread.tid);
                builder
                    .model
                    .waiters
                    .entry(rank)
                    .or_default()
                    .push(Blocked { tid, ..blocked });
            }
        }
    }
    let mut model = builder.model;
    model.agreeing = &model.agreeing - &builder.unsure;
    model.strays = builder.ledger.strays();
    // Two windows of the same ranks would read alike.
    let mut seen = HashMap::<_, u32>::new();
    for (&id, object) in &snapshot.objects {
        let count = seen
            .entry((&object.name, object.group.first()))
            .or_default();
        *count += 1;
        let suffix = if *count > 1 {
            format!(" #{count}")
        } else {
            String::new()
        };
        model.names.insert(id, format!("{}{suffix}", object.name));
    }
    model
}

fn active_calls(snapshot: &Snapshot, rank: Rank) -> impl Iterator<Item = &ActiveCall> {
    let threads = snapshot
        .states
        .get(&rank)
        .into_iter()
        .flat_map(|state| &state.threads);
    threads.filter_map(|thread| match &thread.wait {
        Wait::Mpi(call) => Some(call),
        _ => None,
    })
}

pub fn stood_still(record: &Record, duration: Duration) -> bool {
    record.complete && record.quiet.is_some_and(|quiet| quiet.duration >= duration)
}

fn had_turn(record: &Record) -> bool {
    record
        .quiet
        .is_some_and(|quiet| quiet.processor_time >= TURN)
}

impl Builder<'_> {
    /// None for a call that lacks nothing.
    fn blocked(&mut self, rank: Rank, record: &Record, call: &ActiveCall) -> Option<Blocked> {
        let operations = call
            .operations
            .iter()
            .filter_map(|&index| record.operations.get(index as usize));
        let needs: Vec<_> = operations
            .filter_map(|operation| self.need(rank, record, operation))
            .collect();
        let has_loose_end =
            call.has_unknown || needs.len() < call.operations.len() || (call.any && call.has_ready);
        if needs.is_empty() || (call.any && has_loose_end) {
            if !call.has_unknown && !call.operations.is_empty() && record.complete {
                self.model.agreeing.insert(rank);
                for operation in call
                    .operations
                    .iter()
                    .filter_map(|&index| record.operations.get(index as usize))
                {
                    let is_intra = self
                        .snapshot
                        .objects
                        .get(&operation.object)
                        .is_some_and(|o| o.remote_group.is_none());
                    if let (OperationKind::Collective { number }, true) = (operation.kind, is_intra)
                    {
                        let sizes = self
                            .model
                            .sizes
                            .entry((operation.object, number))
                            .or_default();
                        sizes.entry(operation.bytes).or_default().insert(rank);
                    }
                }
            }
            return None;
        }
        Some(Blocked {
            tid: None,
            call: call.call.clone(),
            any: call.any,
            polls: call.polls,
            // A buffered send may still be being copied.
            has_loose_end: has_loose_end || call.has_ready,
            needs,
        })
    }

    fn need(&mut self, rank: Rank, record: &Record, operation: &Operation) -> Option<Need> {
        let (what, on, proof) = match operation.kind {
            OperationKind::Receive { deferrable, order } => {
                self.receive(rank, operation, order, deferrable)?
            }
            OperationKind::Probe => self.receive(rank, operation, u64::MAX, false)?,
            OperationKind::Send {
                synchronous,
                number,
            } => self.send(rank, record, operation, number, synchronous)?,
            OperationKind::Collective { number } => {
                self.collective(rank, record, operation, number)?
            }
            OperationKind::Lock { exclusive } => self.lock(rank, operation, exclusive)?,
        };
        Some(Need {
            what,
            object: operation.object,
            on,
            proof,
            site: operation.site,
        })
    }

    fn members(&mut self, object: CommunicatorId, side: Side) -> Option<Members> {
        if let Some(&known) = self.sides.get(&(object, side)) {
            return Some(known);
        }
        let communicator = self.snapshot.objects.get(&object)?;
        let ranks = match (side, &communicator.remote_group) {
            (Side::Second, Some(second)) => second.clone(),
            (Side::Both, _) => communicator.members(),
            _ => communicator.group.clone(),
        };
        let counting = within(&self.snapshot.states, &ranks)
            .filter(|&(rank, _)| self.ledger.counts(rank, object));
        let members = Members {
            all_count: counting.count() as u64 == ranks.len(),
            all_settled: (&ranks - &self.settled).is_empty(),
            target: self.model.group(ranks),
        };
        self.sides.insert((object, side), members);
        Some(members)
    }

    fn between(&self, rank: Rank, peer: Rank) -> Proof {
        match self.settled.contains(rank) && self.settled.contains(peer) {
            true => Proof::Settled(Target::Rank(peer)),
            false => Proof::None,
        }
    }

    /// Receives that ask for the same are served in the order in which they were posted.
    fn receive(
        &mut self,
        rank: Rank,
        operation: &Operation,
        order: u64,
        deferrable: bool,
    ) -> Option<(What, Target, Proof)> {
        let &Operation {
            object,
            peer: from,
            tag,
            ..
        } = operation;
        let (on, mut certain, senders) = match from {
            Peer::Rank(from) => (
                Target::Rank(from),
                self.ledger.outstanding(object, from, rank).is_some(),
                vec![from],
            ),
            Peer::Any => {
                let in_first = self.snapshot.objects.get(&object)?.group.contains(rank);
                let members =
                    self.members(object, if in_first { Side::Second } else { Side::First })?;
                (
                    members.target,
                    members.all_count,
                    self.ledger.senders(object, rank).to_vec(),
                )
            }
            Peer::Unknown => return None,
        };
        let outstanding = senders
            .iter()
            .map(|&from| self.ledger.outstanding(object, from, rank));
        let outstanding: Vec<_> = outstanding.collect();
        let fitting = outstanding
            .iter()
            .flatten()
            .flatten()
            .filter(|messages| messages.may_fit(tag));
        let total = |sum: u64, messages: &Outstanding| sum.saturating_add(messages.count);
        let available = fitting.clone().fold(0, total);
        let taken = self.ledger.posted_before((object, rank, from, tag), order);
        if available > taken {
            let sure = fitting
                .filter(|messages| messages.tag.is_some())
                .fold(0, total);
            let (Tag::Value(tag), false) = (tag, sure > taken) else {
                return None;
            };
            // What lies unexpected in the queue does not fit. That explains, but proves nothing.
            let arrived = |&from| self.ledger.arrived(from, rank, bucket(tag)).len() as u64;
            if senders.iter().map(arrived).sum::<u64>() < available - taken {
                self.unsure.insert(rank);
                return None;
            }
            certain = false;
        }
        let proof = match on {
            _ if !certain || outstanding.iter().any(Option::is_none) => Proof::None,
            Target::Rank(from) if deferrable => self.between(rank, from),
            _ => Proof::Firm(on),
        };
        let probes = operation.kind == OperationKind::Probe;
        Some((What::Receive { from, tag, probes }, on, proof))
    }

    /// Messages that are alike are taken in order, so the latest are the ones that are left.
    fn send(
        &self,
        rank: Rank,
        record: &Record,
        operation: &Operation,
        number: u64,
        synchronous: bool,
    ) -> Option<(What, Target, Proof)> {
        let &Operation {
            object,
            peer: Peer::Rank(to),
            tag: tag @ Tag::Value(value),
            bytes,
            ..
        } = operation
        else {
            return None;
        };
        let posted = self.ledger.posted_for(object, rank, to, tag);
        let is_left = match self.ledger.outstanding(object, rank, to) {
            Some(outstanding) => {
                let messages = outstanding
                    .into_iter()
                    .find(|messages| messages.may_fit(tag))?;
                let sent = record
                    .channels
                    .get(&(object, to))?
                    .sent
                    .get(&bucket(value))?
                    .count;
                messages
                    .tag
                    .map(|_| messages.count > sent.wrapping_sub(number).saturating_add(posted))
            }
            None => None,
        };
        let proof = match is_left {
            Some(false) => return None,
            None if posted > 0 => return None,
            Some(true) if synchronous => Proof::Firm(Target::Rank(to)),
            Some(true) if bytes >= ALWAYS_BUFFERED || to == rank => self.between(rank, to),
            _ => Proof::None,
        };
        let what = What::Send {
            to,
            tag,
            bytes: Some(bytes),
            standard: !synchronous,
        };
        Some((what, Target::Rank(to), proof))
    }

    fn lock(
        &mut self,
        rank: Rank,
        operation: &Operation,
        exclusive: bool,
    ) -> Option<(What, Target, Proof)> {
        let (holder, ..) =
            *self
                .claims
                .get(&operation.object)?
                .iter()
                .find(|&&(other, claim, asks)| {
                    let same_target = claim.peer == operation.peer
                        || claim.peer == Peer::Any
                        || operation.peer == Peer::Any;
                    other != rank
                        && !asks
                        && same_target
                        && (exclusive || claim.kind == OperationKind::Lock { exclusive: true })
                })?;
        let members = self.members(operation.object, Side::Both)?;
        let proof = if members.all_settled {
            Proof::Settled(members.target)
        } else {
            Proof::None
        };
        Some((
            What::Lock {
                target: operation.peer,
            },
            Target::Rank(holder),
            proof,
        ))
    }
}
