//! Comparing how many collectives of each kind the members of a communicator have launched.

use std::cmp::Reverse;

use whyhang_model::{Collectives, Communicator, OperationCounts, RankSet};

use super::{AwaitedCall, GroupWait, GroupWaits};

/// Each of two sides has launched more of one operation than the other has.
pub struct CountConflict<'a> {
    pub group: &'a Communicator,
    /// The larger first, each with that operation.
    pub sides: [(&'a RankSet, &'a str); 2],
}

type Member<'a> = (&'a OperationCounts, &'a RankSet);

/// The ranks whose counts changed while they were read.
pub fn progressing(collectives: &Collectives) -> RankSet {
    let changing = collectives.counts.iter().filter(|it| it.0.is_changing);
    RankSet::union_of(changing.map(|it| it.1))
}

pub(super) fn compare<'a>(collectives: &'a Collectives, all: &mut GroupWaits<'a>) {
    let counts = Vec::from_iter(&collectives.counts);
    for members in counts.chunk_by(|one, next| one.0.group == next.0.group) {
        let Some(group) = collectives.groups.get(&members[0].0.group) else {
            continue;
        };
        if members.iter().any(|(counts, _)| counts.is_changing) {
            continue;
        }
        let mut members = members.to_vec();
        members.sort_by_key(|(_, ranks)| (Reverse(ranks.len()), ranks.first()));
        let (most, usual) = members[0];
        let conflict = members.iter().find_map(|&(own, ranks)| {
            Some([
                (usual, surplus(most, own)?.0),
                (ranks, surplus(own, most)?.0),
            ])
        });
        match conflict {
            Some(sides) => all.count_conflicts.push(CountConflict { group, sides }),
            None => all.waits.extend(wait(group, &members)),
        }
    }
}

/// Those that have launched the fewest hold up the others.
fn wait<'a>(group: &'a Communicator, members: &[Member<'a>]) -> Option<GroupWait<'a>> {
    let total = |it: &OperationCounts| it.launched.values().copied().fold(0, u64::saturating_add);
    let &(fewest, _) = members.iter().min_by_key(|(counts, _)| total(counts))?;
    let (operation, count) = members.iter().find_map(|(own, _)| surplus(own, fewest))?;
    let ahead = members.iter().filter(|it| surplus(it.0, fewest).is_some());
    let waiting = RankSet::union_of(ahead.map(|it| it.1));
    let read = RankSet::union_of(members.iter().map(|it| it.1));
    Some(GroupWait {
        group,
        call: AwaitedCall::Counted { operation, count },
        absent: &read - &waiting,
        unknown: &group.group - &read,
        waiting,
    })
}

/// An operation of which `own` has launched more, and how many of it.
fn surplus<'a>(own: &'a OperationCounts, other: &OperationCounts) -> Option<(&'a str, u64)> {
    let mut launched = own.launched.iter();
    let (name, &count) =
        launched.find(|&(name, count)| count > other.launched.get(name).unwrap_or(&0))?;
    Some((name, count))
}
