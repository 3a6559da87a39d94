//! The wait source for ranks that have the recorder. It applies the rules of `docs/proof.md`.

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

use self::collectives::Attendance;
use self::locks::LockHolders;
use self::outstanding::{MessageBalance, Outstanding, bucket, counts};
use super::graph::{BlockedCall, Need, NeedKind, Proof, WaitGraph, WaitTarget};
use super::states::{Operation, Record, StateClass};
use super::{Evidence, calls, doubts};

/// Every library buffers a message this short. If its send does not return, the network is why.
const ALWAYS_BUFFERED: u64 = 1024;

struct RecordWaits<'a, 's> {
    snapshot: &'a Snapshot,
    balance: MessageBalance<'a, 's>,
    waits: &'s mut WaitGraph<'a>,
    /// The ranks whose records can be used.
    recorded: RankSet,
    /// The classes whose records have each object.
    users: HashMap<CommunicatorId, Vec<(&'a Record, StateClass<'a>)>>,
    /// They stood still long enough, and had CPU time unless they need none.
    settled: RankSet,
    /// Agreeing ranks send to these.
    receivers: RankSet,
    sides: HashMap<(CommunicatorId, GroupSide), Members>,
    collectives: HashMap<(CommunicatorId, u64), Attendance>,
    holders: LockHolders,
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
enum GroupSide {
    First,
    Second,
    Both,
}

#[derive(Clone, Copy)]
struct Members {
    target: WaitTarget,
    all_count: bool,
    all_settled: bool,
}

pub(super) fn add_waits<'a>(evidence: &Evidence<'a, '_>, waits: &mut WaitGraph<'a>) {
    let &Evidence {
        snapshot,
        job,
        states,
        ..
    } = evidence;
    waits.isolated = states.isolated.clone();
    waits.has_records = snapshot.records().any(|(record, _)| record.complete);
    if !waits.has_records {
        return;
    }
    let ranks_where = |wanted: &dyn Fn(&Record) -> bool| {
        let records = snapshot.records().filter(|(record, _)| wanted(record));
        RankSet::union_of(records.map(|(_, ranks)| ranks))
    };
    let has_moved = |record: &Record| snapshot.sampling.samples > 1 && record.quiet.is_none();
    waits.from_records = ranks_where(&|record| record.complete || has_moved(record));
    let mut stale = ranks_where(&|record| !record.complete || has_moved(record));
    // A user who has interrupted the whole job in the debugger asks what it waited for just then.
    if !job.observed.is_subset(&snapshot.held) {
        stale |= &job.stopped;
    }

    let mut builder = RecordWaits {
        snapshot,
        balance: MessageBalance::new(snapshot, states),
        waits,
        recorded: RankSet::default(),
        users: HashMap::default(),
        settled: RankSet::default(),
        receivers: RankSet::default(),
        sides: HashMap::default(),
        collectives: HashMap::default(),
        holders: LockHolders::new(states),
        incoming: Incoming::default(),
    };
    for (class, record) in states.recorded() {
        builder.note(class, record);
    }
    builder.settled = &builder.settled - &job.stopped;
    let mut needs = Vec::new();
    for (rank, class) in states.each().filter(|(rank, _)| !stale.contains(*rank)) {
        for (index, thread) in (0..).zip(&class.state.threads) {
            if let (Wait::Mpi(call), Some(record)) = (&thread.wait, class.record) {
                needs.clear();
                for operation in record.awaited_by(call) {
                    match builder.need(rank, record, call, operation) {
                        Some(need) => needs.push(need),
                        None => builder.add_transfer(rank, operation),
                    }
                }
                (builder.waits.transfers).extend(call.has_unknown.then_some((rank, None)));
                builder.add_call((rank, index), record, call, &needs);
            }
        }
    }
    builder.note_uncompared(&states.all);
    builder.find_mismatches();
    let waits = builder.waits;
    waits.stale = stale;
    waits.agreeing = &waits.agreeing - &waits.unsure;
    waits.unmatched = builder.balance.unmatched();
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
        let name = format!("{}{suffix}", object.name);
        waits.communicators.insert(id, (name, object));
    }
}

pub fn stood_still(record: &Record, duration: Duration) -> bool {
    record.complete && record.quiet.is_some_and(|quiet| quiet.duration >= duration)
}

fn had_cpu_time(record: &Record) -> bool {
    record
        .quiet
        .is_some_and(|quiet| quiet.processor_time >= MIN_CPU_TIME)
}

impl<'a> RecordWaits<'a, '_> {
    fn note(&mut self, class: &StateClass<'a>, record: &'a Record) {
        let (state, ranks) = (class.state, class.ranks);
        // Until its callbacks have returned, the call waits for something unknown.
        let is_finalizing = |call: &ActiveCall| calls::is_finalize(&call.call) && !call.has_unknown;
        let finalizes = record.finalized || state.calls().any(is_finalizing);
        let needs_no_cpu_time =
            finalizes || (state.calls().count() == 0 && !state.threads.is_empty());
        self.recorded |= ranks;
        if finalizes {
            self.waits.finalizing |= ranks;
        }
        if stood_still(record, SETTLE_TIME)
            && (needs_no_cpu_time || had_cpu_time(record))
            && !doubts::may_await_data(self.snapshot, state)
        {
            self.settled |= ranks;
        }
        for &object in record.objects.keys() {
            self.users.entry(object).or_default().push((record, *class));
        }
    }

    fn add_call(
        &mut self,
        (rank, thread): (Rank, u32),
        record: &Record,
        call: &'a ActiveCall,
        needs: &[Need<'a>],
    ) {
        let has_free_part =
            call.has_unknown || needs.len() < call.operations.len() || (call.any && call.has_ready);
        if needs.is_empty() || (call.any && has_free_part) {
            if !call.has_unknown && !call.operations.is_empty() && record.complete {
                self.add_agreeing(rank, record, call);
            }
            return;
        }
        let blocked = BlockedCall {
            thread: Some(thread),
            call: call.call.name(),
            any: call.any,
            polls: call.polls,
            // A buffered send may still be being copied.
            has_free_part: has_free_part || call.has_ready,
            has_unknown: call.has_unknown,
        };
        self.waits.waiters.add(rank, blocked, needs);
    }

    fn need(
        &mut self,
        rank: Rank,
        record: &Record,
        call: &ActiveCall,
        operation: &'a Operation,
    ) -> Option<Need<'a>> {
        let (kind, on, proof) = match operation.kind {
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
            kind,
            object: operation.object,
            on,
            proof,
            site: operation.site.as_ref(),
        })
    }

    fn members(&mut self, object: CommunicatorId, side: GroupSide) -> Option<Members> {
        if let Some(&known) = self.sides.get(&(object, side)) {
            return Some(known);
        }
        let communicator = self.snapshot.objects.get(&object)?;
        let ranks = match (side, &communicator.remote_group) {
            (GroupSide::Second, Some(second)) => second.clone(),
            (GroupSide::Both, _) => communicator.members(),
            _ => communicator.group.clone(),
        };
        let users = self.users.get(&object).into_iter().flatten();
        let counting = users.filter(|(record, _)| counts(record, object));
        let members = Members {
            all_count: ranks.is_subset(&RankSet::union_of(counting.map(|(_, user)| user.ranks))),
            all_settled: ranks.is_subset(&self.settled),
            target: self.waits.group(ranks),
        };
        self.sides.insert((object, side), members);
        Some(members)
    }

    fn between(&self, rank: Rank, peer: Rank) -> Proof {
        match self.settled.contains(rank) && self.settled.contains(peer) {
            true => Proof::Settled(WaitTarget::Rank(peer)),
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
    ) -> Option<(NeedKind, WaitTarget, Proof)> {
        let (object, from, tag) = (operation.object, operation.peer.of(rank), operation.tag);
        let (on, mut certain, senders) = match &from {
            Peer::Rank(from) => (WaitTarget::Rank(*from), true, std::slice::from_ref(from)),
            Peer::Any => {
                let in_first = self.snapshot.objects.get(&object)?.group.contains(rank);
                let members = self.members(
                    object,
                    if in_first {
                        GroupSide::Second
                    } else {
                        GroupSide::First
                    },
                )?;
                (
                    members.target,
                    members.all_count,
                    self.balance.senders(object, rank),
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
                let outstanding = self.balance.outstanding(object, sender, rank);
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
                .balance
                .posted_before(rank, (object, operation.peer, tag), order),
        };
        if available > taken {
            let (Tag::Value(tag), false) = (tag, sure > taken) else {
                return None;
            };
            // What lies unexpected in the queue does not fit. That explains, but proves nothing.
            let arrived = |&from| self.balance.arrived(from, rank, bucket(tag)).len() as u64;
            if senders.iter().map(arrived).sum::<u64>() < available - taken {
                self.waits.unsure.insert(rank);
                return None;
            }
            certain = false;
        }
        let proof = match on {
            _ if !certain => Proof::None,
            WaitTarget::Rank(from) if deferrable => self.between(rank, from),
            _ => Proof::Guaranteed(on),
        };
        let probes = operation.kind == OperationKind::Probe;
        Some((NeedKind::Receive { from, tag, probes }, on, proof))
    }

    /// Messages that are alike are taken in order, so the latest are the ones that are left.
    fn send(
        &self,
        rank: Rank,
        record: &Record,
        operation: &Operation,
        number: u64,
        synchronous: bool,
    ) -> Option<(NeedKind, WaitTarget, Proof)> {
        let &Operation {
            object, tag, bytes, ..
        } = operation;
        let (Peer::Rank(to), Tag::Value(value)) = (operation.peer.of(rank), tag) else {
            return None;
        };
        let posted = self.balance.posted_for(object, rank, to, tag);
        let is_left = match self.balance.outstanding(object, rank, to) {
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
            Some(true) if synchronous => Proof::Guaranteed(WaitTarget::Rank(to)),
            Some(true) if bytes >= ALWAYS_BUFFERED || to == rank => self.between(rank, to),
            _ => Proof::None,
        };
        let kind = NeedKind::Send {
            to,
            tag,
            bytes: Some(bytes),
            standard: !synchronous,
        };
        Some((kind, WaitTarget::Rank(to), proof))
    }
}
