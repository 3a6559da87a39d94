//! Who has reached a collective call, and whether those in it are blocked.

use std::collections::BTreeMap;
use std::time::Duration;

use whyhang_protocol::{
    ActiveCall, CommunicatorId, MpiCall, Operation, OperationKind, Rank, RankSet, Record,
    SETTLE_TIME,
};

use super::{Builder, Side, active_calls, stood_still};
use crate::diagnosis::model::{Meeting, Proof, Target, What, within};

/// A collective is given time for its data at this many bytes a second.
const SLOW_TRANSFER: f64 = 100e6;

type Signature = (MpiCall, Option<Rank>);

pub(super) struct Gathering {
    index: usize,
    /// For each signature that some member lacks: those members, and whether that is certain.
    lacking: BTreeMap<Signature, (Target, bool)>,
}

/// The collective with this number, while the rank remembers it.
fn remembered(
    record: &Record,
    object: CommunicatorId,
    number: u64,
) -> Option<&whyhang_protocol::Collective> {
    let state = record.objects.get(&object)?;
    state
        .history
        .iter()
        .rev()
        .nth(usize::try_from(state.collectives.checked_sub(number)?).ok()?)
}

impl Builder<'_> {
    /// Which members a collective really needs is the library's choice, so any of them may free it.
    pub(super) fn collective(
        &mut self,
        rank: Rank,
        record: &Record,
        operation: &Operation,
        number: u64,
    ) -> Option<(What, Target, Proof)> {
        let (object, members) = (
            operation.object,
            self.members(operation.object, Side::Both)?,
        );
        if !self.meetings.contains_key(&(object, number)) {
            let gathering = self.gather(object, number, members.target);
            self.meetings.insert((object, number), gathering);
        }
        let own = remembered(record, object, number)?;
        let gathering = &self.meetings[&(object, number)];
        let &(on, certain) = gathering.lacking.get(&(own.call.clone(), own.root))?;
        let transfer = Duration::from_secs_f64(operation.bytes as f64 / SLOW_TRANSFER);
        let is_writing = own.call.name().starts_with("MPI_File_")
            && record.quiet.is_none_or(|quiet| quiet.did_io);
        let had_time =
            stood_still(record, SETTLE_TIME.max(transfer)) && self.settled.contains(rank);
        let proof = match certain && had_time && members.all_settled && !is_writing {
            true => Proof::Settled(members.target),
            false => Proof::None,
        };
        Some((
            What::Collective {
                meeting: gathering.index,
            },
            on,
            proof,
        ))
    }

    fn gather(&mut self, object: CommunicatorId, number: u64, members: Target) -> Gathering {
        let members = self.model.ranks(members).into_owned();
        let mut meeting = Meeting {
            object,
            number: Some(number),
            calls: BTreeMap::new(),
            sites: Vec::new(),
            absent: RankSet::default(),
        };
        let (mut far_ahead, mut behind, mut strangers) =
            (RankSet::default(), RankSet::default(), RankSet::default());
        let (mut current, mut is_forming) = (BTreeMap::<_, u64>::new(), false);
        let records = within(&self.snapshot.states, &members)
            .filter_map(|(rank, s)| Some((rank, s.record.as_ref()?)));
        for (rank, record) in records {
            let Some(state) = record.objects.get(&object) else {
                strangers.insert(rank);
                continue;
            };
            is_forming |= state.forming;
            match remembered(record, object, number) {
                Some(entry) => {
                    meeting
                        .calls
                        .entry((entry.call.clone(), entry.root))
                        .or_default()
                        .insert(rank);
                    meeting.sites.extend(entry.site.map(|site| (rank, site)));
                }
                None if state.collectives < number => behind.insert(rank),
                None => far_ahead.insert(rank),
            }
            let latest = state.history.last();
            let is_in_it = |call: &ActiveCall| {
                call.operations
                    .iter()
                    .filter_map(|&at| record.operations.get(at as usize))
                    .any(|operation| {
                        operation.object == object
                            && operation.kind
                                == OperationKind::Collective {
                                    number: state.collectives,
                                }
                    })
            };
            if let Some(latest) = latest.filter(|_| active_calls(self.snapshot, rank).any(is_in_it))
            {
                *current.entry((&latest.call, latest.root)).or_default() += 1;
            }
        }
        let present = RankSet::union_of(meeting.calls.values().chain([&far_ahead]));
        meeting.absent = &members - &present;
        // After an unmatched broadcast, the numbers are off for good and the job runs on.
        let are_together = current.values().any(|&count| count == members.len());
        let certain =
            meeting.calls.len() > 1 || !behind.is_empty() || (is_forming && !strangers.is_empty());
        let lacking = meeting.calls.iter().filter_map(|(signature, ranks)| {
            let others = Some(&(&members - ranks) - &far_ahead)
                .filter(|others| !others.is_empty() && !are_together)?;
            Some((signature.clone(), (self.model.group(others), certain)))
        });
        let lacking = lacking.collect();
        self.model.meetings.push(meeting);
        Gathering {
            index: self.model.meetings.len() - 1,
            lacking,
        }
    }
}
