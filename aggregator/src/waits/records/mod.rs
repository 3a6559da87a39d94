//! The model of a job that has the recorder. `docs/proof.md` states the rules that stand here.

mod agreement;
mod collectives;
mod history;
mod locks;
mod outstanding;

use std::time::Duration;

use foldhash::HashMap;
use whyhang_model::{
    ActiveCall, CommunicatorId, MIN_CPU_TIME, OperationKind, Peer, Rank, RankSet, SETTLE_TIME,
    Snapshot, Tag, Wait,
};

use self::collectives::Gathering;
use self::locks::Holders;
use super::doubts;
use super::graph::Blocked;
use super::graph::Model;
use super::graph::Need;
use super::graph::Proof;
use super::graph::Target;
use super::graph::What;
use super::records::outstanding::Ledger;
use super::records::outstanding::Outstanding;
use super::records::outstanding::bucket;
use super::records::outstanding::counts;
use super::states::{Behaviour, Operation, Record, States};

/// Every library buffers a message this short. If its send does not return, the network is why.
const ALWAYS_BUFFERED: u64 = 1024;

struct Builder<'a, 's> {
    snapshot: &'a Snapshot,
    ledger: Ledger<'a, 's>,
    model: Model<'a>,
    /// The ranks whose records can be used.
    recorded: RankSet,
    /// The behaviours whose records have each object.
    users: HashMap<CommunicatorId, Vec<(&'a Record, Behaviour<'a>)>>,
    /// They stood still long enough, and had a turn on a processor unless they never need one.
    settled: RankSet,
    /// Agreeing ranks send to these.
    receivers: RankSet,
    sides: HashMap<(CommunicatorId, Side), Members>,
    meetings: HashMap<(CommunicatorId, u64), Gathering>,
    holders: Holders,
    /// Kept for the rank's next receive, since a master may have thousands of wildcards.
    incoming: Incoming,
}

/// What is outstanding for a rank on an object, from one peer or from any.
#[derive(Default)]
struct Incoming {
    key: Option<(Rank, CommunicatorId, Peer)>,
    messages: Vec<Outstanding>,
    is_complete: bool,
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

pub fn build<'a>(
    snapshot: &'a Snapshot,
    states: &States<'a>,
    stopped: &RankSet,
    stale: &RankSet,
) -> Model<'a> {
    let mut builder = Builder {
        snapshot,
        ledger: Ledger::new(snapshot, states),
        model: Model::default(),
        recorded: RankSet::default(),
        users: HashMap::default(),
        settled: RankSet::default(),
        receivers: RankSet::default(),
        sides: HashMap::default(),
        meetings: HashMap::default(),
        holders: Holders::new(states),
        incoming: Incoming::default(),
    };
    for (behaviour, record) in states.recorded() {
        builder.note(behaviour, record);
    }
    builder.settled = &builder.settled - stopped;
    let mut needs = Vec::new();
    for (rank, behaviour) in states.each().filter(|(rank, _)| !stale.contains(*rank)) {
        for (index, thread) in (0..).zip(&behaviour.state.threads) {
            if let (Wait::Mpi(call), Some(record)) = (&thread.wait, behaviour.record) {
                needs.clear();
                for operation in record.awaited_by(call) {
                    match builder.need(rank, record, call, operation) {
                        Some(need) => needs.push(need),
                        None => builder.add_transfer(rank, operation),
                    }
                }
                (builder.model.transfers).extend(call.has_unknown.then_some((rank, None)));
                builder.add_call((rank, index), record, call, &needs);
            }
        }
    }
    builder.note_uncompared(&states.all);
    builder.find_mismatches();
    let mut model = builder.model;
    model.is_recorded = true;
    model.agreeing = &model.agreeing - &model.unsure;
    model.strays = builder.ledger.strays();
    // Two windows of the same ranks would read alike.
    let mut seen = HashMap::<_, u32>::default();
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

pub fn stood_still(record: &Record, duration: Duration) -> bool {
    record.complete && record.quiet.is_some_and(|quiet| quiet.duration >= duration)
}

fn had_turn(record: &Record) -> bool {
    record
        .quiet
        .is_some_and(|quiet| quiet.processor_time >= MIN_CPU_TIME)
}

impl<'a> Builder<'a, '_> {
    fn note(&mut self, behaviour: &Behaviour<'a>, record: &'a Record) {
        let (state, ranks) = (behaviour.state, behaviour.ranks);
        // Until its callbacks have returned, the call waits for something unknown.
        let is_past_help =
            |call: &ActiveCall| call.call.name() == "MPI_Finalize" && !call.has_unknown;
        let finalizes = record.finalized || state.calls().any(is_past_help);
        let needs_no_turn = finalizes || (state.calls().count() == 0 && !state.threads.is_empty());
        self.recorded |= ranks;
        if finalizes {
            self.model.finalizing |= ranks;
        }
        if stood_still(record, SETTLE_TIME)
            && (needs_no_turn || had_turn(record))
            && !doubts::may_await_data(self.snapshot, state)
        {
            self.settled |= ranks;
        }
        for &object in record.objects.keys() {
            self.users
                .entry(object)
                .or_default()
                .push((record, *behaviour));
        }
    }

    fn add_call(
        &mut self,
        (rank, thread): (Rank, u32),
        record: &Record,
        call: &'a ActiveCall,
        needs: &[Need<'a>],
    ) {
        let has_loose_end =
            call.has_unknown || needs.len() < call.operations.len() || (call.any && call.has_ready);
        if needs.is_empty() || (call.any && has_loose_end) {
            if !call.has_unknown && !call.operations.is_empty() && record.complete {
                self.add_agreeing(rank, record, call);
            }
            return;
        }
        let blocked = Blocked {
            thread: Some(thread),
            call: call.call.name(),
            any: call.any,
            polls: call.polls,
            // A buffered send may still be being copied.
            has_loose_end: has_loose_end || call.has_ready,
            has_unknown: call.has_unknown,
        };
        self.model.waiters.add(rank, blocked, needs);
    }

    fn need(
        &mut self,
        rank: Rank,
        record: &Record,
        call: &ActiveCall,
        operation: &'a Operation,
    ) -> Option<Need<'a>> {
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
            OperationKind::Lock { exclusive, .. } => self.lock(rank, call, operation, exclusive)?,
        };
        Some(Need {
            what,
            object: operation.object,
            on,
            proof,
            site: operation.site.as_ref(),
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
        let users = self.users.get(&object).into_iter().flatten();
        let counting = users.filter(|(record, _)| counts(record, object));
        let members = Members {
            all_count: ranks.is_subset(&RankSet::union_of(counting.map(|(_, user)| user.ranks))),
            all_settled: ranks.is_subset(&self.settled),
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
        let (object, from, tag) = (operation.object, operation.peer.of(rank), operation.tag);
        let (on, mut certain, senders) = match &from {
            Peer::Rank(from) => (Target::Rank(*from), true, std::slice::from_ref(from)),
            Peer::Any => {
                let in_first = self.snapshot.objects.get(&object)?.group.contains(rank);
                let members =
                    self.members(object, if in_first { Side::Second } else { Side::First })?;
                (
                    members.target,
                    members.all_count,
                    self.ledger.senders(object, rank),
                )
            }
            Peer::Unknown => return None,
        };
        let (incoming, key) = (&mut self.incoming, Some((rank, object, from)));
        if incoming.key != key {
            incoming.key = key;
            incoming.messages.clear();
            incoming.is_complete = true;
            for &sender in senders {
                let outstanding = self.ledger.outstanding(object, sender, rank);
                incoming.is_complete &= outstanding.is_some();
                incoming.messages.extend(outstanding.into_iter().flatten());
            }
        }
        certain &= incoming.is_complete;
        let (mut available, mut sure) = (0u64, 0u64);
        for messages in incoming.messages.iter().filter(|m| m.may_fit(tag)) {
            available = available.saturating_add(messages.count);
            sure = sure.saturating_add(messages.tag.map_or(0, |_| messages.count));
        }
        let taken = match available {
            0 => 0,
            _ => self
                .ledger
                .posted_before(rank, (object, operation.peer, tag), order),
        };
        if available > taken {
            let (Tag::Value(tag), false) = (tag, sure > taken) else {
                return None;
            };
            // What lies unexpected in the queue does not fit. That explains, but proves nothing.
            let arrived = |&from| self.ledger.arrived(from, rank, bucket(tag)).len() as u64;
            if senders.iter().map(arrived).sum::<u64>() < available - taken {
                self.model.unsure.insert(rank);
                return None;
            }
            certain = false;
        }
        let proof = match on {
            _ if !certain => Proof::None,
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
            object, tag, bytes, ..
        } = operation;
        let (Peer::Rank(to), Tag::Value(value)) = (operation.peer.of(rank), tag) else {
            return None;
        };
        let posted = self.ledger.posted_for(object, rank, to, tag);
        let is_left = match self.ledger.outstanding(object, rank, to) {
            Some(outstanding) => {
                let messages = outstanding
                    .into_iter()
                    .find(|messages| messages.may_fit(tag))?;
                let sent = record
                    .channel(object, rank, to)?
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
}
