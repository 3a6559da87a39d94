//! The wait source for ranks that have the recorder. It applies the rules of `docs/proof.md`.

mod agreement;
mod collectives;
mod history;
mod locks;
mod outstanding;
mod persistent;
mod point_to_point;
pub mod shortfalls;

use std::time::Duration;

use std::borrow::Cow;

use foldhash::HashMap;
use whyhang_model::{
    ActiveCall, CommunicatorId, MIN_CPU_TIME, ObjectState, OperationKind, Rank, RankSet,
    SETTLE_TIME, Snapshot, Wait,
};

use self::collectives::Attendance;
use self::locks::LockHolders;
pub(super) use self::outstanding::MessageBalance;
use self::persistent::Starts;
use self::point_to_point::Incoming;
use super::graph::{BlockedCall, Need, WaitGraph, WaitTarget};
use super::states::{BATCH, Operation, Record, StateClass, StateClasses};
use super::{Evidence, calls, doubts};

struct RecordWaits<'a, 's> {
    snapshot: &'a Snapshot,
    states: &'s StateClasses<'a>,
    balance: MessageBalance<'a, 's>,
    waits: &'s mut WaitGraph<'a>,
    /// The ranks whose records can be used.
    recorded: RankSet,
    /// The classes whose records have each object.
    users: HashMap<CommunicatorId, Vec<User<'a>>>,
    /// They stood still long enough, and had CPU time unless they need none.
    settled: RankSet,
    /// Agreeing ranks send to these.
    receivers: RankSet,
    sides: HashMap<(CommunicatorId, GroupSide), Members>,
    collectives: HashMap<(CommunicatorId, u64), Attendance>,
    /// By a persistent collective's object and number, and the number of a start.
    starts: HashMap<(CommunicatorId, u64, u64), Option<Starts>>,
    holders: LockHolders,
    /// Kept for the rank's next receive, since a master may have thousands of wildcards.
    incoming: Incoming,
}

/// A class, and its side of an object.
#[derive(Clone, Copy)]
struct User<'a> {
    record: &'a Record,
    state: &'a ObjectState,
    ranks: &'a RankSet,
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
    for (&id, object) in &snapshot.objects {
        let name = evidence.messages.name(id).to_owned();
        waits
            .communicators
            .insert(id, (name, Cow::Borrowed(object)));
    }
    waits.isolated = states.isolated.clone();
    waits.has_records = snapshot.records().any(|(record, _)| record.complete);
    if !waits.has_records {
        return;
    }
    let mut stale = RankSet::default();
    for (record, ranks) in snapshot.records() {
        let has_moved = snapshot.sampling.samples > 1 && record.quiet.is_none();
        if record.complete || has_moved {
            waits.from_records |= ranks;
        }
        if !record.complete || has_moved {
            stale |= ranks;
        }
    }
    // A user who has interrupted the whole job in the debugger asks what it waited for just then.
    if !job.observed.is_subset(&snapshot.held) {
        stale |= &job.stopped;
    }

    let mut builder = RecordWaits {
        snapshot,
        states,
        starts: HashMap::default(),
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
    for (class, record) in states.recorded_in_full() {
        builder.note(class, record);
    }
    builder.settled = &builder.settled - &job.stopped;
    let mut ranks = states.each().filter(|(rank, _)| !stale.contains(*rank));
    let (mut batch, mut needs) = (Vec::new(), Vec::new());
    loop {
        batch.clear();
        batch.extend(ranks.by_ref().take(BATCH));
        if batch.is_empty() {
            break;
        }
        builder.balance.read_ahead(&batch);
        for &(rank, class) in &batch {
            builder.add_calls(rank, class, &mut needs);
        }
    }
    drop(ranks);
    builder.note_uncompared(&states.all);
    builder.find_mismatches();
    let waits = builder.waits;
    waits.stale = stale;
    waits.agreeing = &waits.agreeing - &waits.unsure;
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
        let is_in = |name| (state.calls()).any(|it| it.call.name() == name && !it.has_unknown);
        let ends_session = is_in(calls::FINALIZE_SESSION);
        let finalizes = record.finalized || is_in(calls::FINALIZE) || ends_session;
        if ends_session {
            self.waits.finalizing_sessions |= ranks;
        }
        // Open MPI sleeps in such a call until its daemon has heard from all members.
        let only_forms_group = record.operations.len() == 1
            && state.calls().count() == 1
            && state.calls().all(|it| calls::creates_from_group(&it.call));
        let needs_no_cpu_time = finalizes
            || only_forms_group
            || (state.calls().count() == 0 && !state.threads.is_empty());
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
        for (&object, state) in record.objects.iter() {
            self.users.entry(object).or_default().push(User {
                record,
                state,
                ranks,
            });
        }
    }

    /// `needs` is only room to work in.
    fn add_calls(&mut self, rank: Rank, class: &StateClass<'a>, needs: &mut Vec<Need<'a>>) {
        for (index, thread) in (0..).zip(&class.state.threads) {
            if let (Wait::Mpi(call), Some(record)) = (&thread.wait, class.record) {
                needs.clear();
                for operation in record.awaited_by(call) {
                    match self.need(rank, record, call, operation) {
                        Some(need) => needs.push(need),
                        None => self.add_transfer(rank, operation),
                    }
                }
                (self.waits.transfers).extend(call.has_unknown.then_some((rank, None)));
                self.add_call((rank, index), record, call, needs);
            }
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
            OperationKind::Persistent(key) => self.persistent(rank, record, operation, key)?,
            OperationKind::Lock { exclusive, .. } => self.lock(rank, call, operation, exclusive)?,
        };
        Some(Need {
            kind,
            object: operation.object,
            on,
            proof,
            site: operation.site.as_ref(),
            is_vague: false,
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
        let counting = users.filter(|it| it.record.complete && !it.state.uncounted);
        let members = Members {
            all_count: ranks.is_subset(&RankSet::union_of(counting.map(|it| it.ranks))),
            all_settled: ranks.is_subset(&self.settled),
            target: self.waits.group(ranks),
        };
        self.sides.insert((object, side), members);
        Some(members)
    }
}
