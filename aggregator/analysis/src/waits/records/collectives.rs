//! Who has reached a collective call, and whether those in it are blocked.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{CommunicatorId, MpiCall, OperationKind, Rank, RankSet};

use super::{GroupSide, Members, RecordWaits, stood_still};
use crate::waits::graph::{CollectiveCall, NeedKind, Proof, Sites, WaitTarget};
use crate::waits::states::{Operation, Record};

/// With more different calls than this, each is taken to wait for all members. Where every rank
/// names itself as the root, the others of each would cost the square of their number.
const MAX_SIDES: usize = 4;

type Signature = (MpiCall, Option<Rank>);

pub(super) struct Attendance {
    index: usize,
    members: Members,
    /// Some member is known to lack each call.
    certain: bool,
    /// For each signature that some members lack, those members. Sorted.
    lacking: Vec<(Signature, WaitTarget)>,
}

impl RecordWaits<'_, '_> {
    /// Which members a collective really needs is the library's choice, so any of them may free it.
    pub(super) fn collective(
        &mut self,
        rank: Rank,
        record: &Record,
        operation: &Operation,
        number: u64,
    ) -> Option<(NeedKind, WaitTarget, Proof)> {
        let object = operation.object;
        let own = record.collective(object, number)?;
        let attendance = match self.collectives.get(&(object, number)) {
            Some(known) => known,
            None => {
                let attendance = self.attendance_of(object, number)?;
                self.collectives
                    .entry((object, number))
                    .or_insert(attendance)
            }
        };
        let &Attendance {
            index,
            members,
            certain,
            ref lacking,
        } = attendance;
        let at =
            lacking.binary_search_by_key(&(&own.call, own.root), |((call, root), _)| (call, *root));
        let (_, on) = lacking[at.ok()?];
        let is_writing = own.call.is_on_file() && record.quiet.is_none_or(|quiet| quiet.did_io);
        let had_time =
            stood_still(record, operation.collective_settle_time()) && self.settled.contains(rank);
        let proof = match certain && had_time && members.all_settled && !is_writing {
            true => Proof::Settled(members.target),
            false => Proof::None,
        };
        Some((NeedKind::Collective { collective: index }, on, proof))
    }

    fn attendance_of(&mut self, object: CommunicatorId, number: u64) -> Option<Attendance> {
        let all = self.members(object, GroupSide::Both)?;
        let members = self.snapshot.objects.get(&object)?.members();
        let mut collective = CollectiveCall {
            object,
            number: Some(number),
            calls: BTreeMap::new(),
            sites: Sites::new(),
            absent: RankSet::default(),
        };
        let (mut far_ahead, mut behind) = (RankSet::default(), RankSet::default());
        let (mut current, mut is_forming) = (BTreeMap::<_, u64>::new(), false);
        for user in self.users.get(&object)? {
            let (record, state, ranks) = (user.record, user.state, user.ranks & &members);
            if ranks.is_empty() {
                continue;
            }
            is_forming |= state.forming;
            match state.collective(number) {
                Some(entry) => {
                    *collective
                        .calls
                        .entry((entry.call.clone(), entry.root))
                        .or_default() |= &ranks;
                    if let Some(site) = entry.site {
                        *collective.sites.entry(site).or_default() |= &ranks;
                    }
                }
                None if state.collectives < number => behind |= &ranks,
                None => far_ahead |= &ranks,
            }
            let latest = OperationKind::Collective {
                number: state.collectives,
            };
            let mut pending = record.operations.iter();
            if let Some(entry) = state.history.last()
                && pending.any(|operation| operation.object == object && operation.kind == latest)
            {
                *current.entry((&entry.call, entry.root)).or_default() += ranks.len();
            }
        }
        let present = RankSet::union_of(collective.calls.values().chain([&far_ahead]));
        collective.absent = &members - &present;
        // After an unmatched broadcast, the numbers are off for good and the job runs on.
        let are_together = current.values().any(|&count| count == members.len());
        let strangers = &(&collective.absent - &behind) & &self.recorded;
        // ROMIO pairs the forms of a file call with and without an offset.
        let forms = (collective.calls.keys())
            .map(|(call, root)| (call.name().replace("_at_all", "_all"), root));
        let certain = BTreeSet::from_iter(forms).len() > 1
            || !behind.is_empty()
            || (is_forming && !strangers.is_empty());
        let lacking = collective.calls.iter().filter_map(|(signature, ranks)| {
            if collective.calls.len() > MAX_SIDES {
                return (!are_together).then(|| (signature.clone(), all.target));
            }
            let others = Some(&(&members - ranks) - &far_ahead)
                .filter(|others| !others.is_empty() && !are_together)?;
            Some((signature.clone(), self.waits.group(others)))
        });
        let lacking = lacking.collect();
        self.waits.collectives.push(collective);
        Some(Attendance {
            index: self.waits.collectives.len() - 1,
            members: all,
            certain,
            lacking,
        })
    }
}
