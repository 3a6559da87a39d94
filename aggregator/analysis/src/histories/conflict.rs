//! Hard evidence that two histories do not fit together. Different paths alone are none.

use whyhang_model::{Checkpoint, History};

use super::sequence::{Ending, Group, agree};
use super::walk::{Budget, Walk};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub number: u64,
    pub kind: ConflictKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConflictKind {
    /// The calls differ in kind, root or operation.
    Signature,
    /// So do forgotten ones, after this number and up to the conflict's.
    Forgotten { after: u64 },
    /// One side will never make the call.
    Absence,
    /// The calls' sizes differ, or one of them has failed.
    Arguments,
}

/// What the rest of the snapshot says about one object's calls.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// The first call in which some member waits in vain.
    pub awaited: Option<u64>,
    /// A call whose sizes differ, or that has failed.
    pub failed: Option<u64>,
    /// In a correct program, all members have the same digests of signatures.
    pub has_uniform_signatures: bool,
}

impl Conflict {
    pub(super) fn between(
        groups: [&Group; 2],
        circumstances: Circumstances,
        budget: &Budget,
    ) -> Option<Self> {
        let histories = groups.map(|group| group.history);
        let both_made = histories[0].length.min(histories[1].length);
        let forgotten = first_differing_checkpoint(histories, |it| it.signatures, budget)
            .filter(|_| circumstances.has_uniform_signatures);
        let mismatch = first_mismatch(histories, budget);
        let (number, kind) = match (forgotten, mismatch) {
            (Some((after, until)), _)
                if has_forgotten(
                    histories,
                    after,
                    mismatch.unwrap_or(until).min(until),
                    budget,
                ) =>
            {
                (until, ConflictKind::Forgotten { after })
            }
            (_, Some(number)) => (number, ConflictKind::Signature),
            _ => match circumstances.failed.filter(|&it| it <= both_made) {
                Some(number) => (number, ConflictKind::Arguments),
                None => is_one_absent(groups, circumstances)
                    .then_some((both_made + 1, ConflictKind::Absence))?,
            },
        };
        (number > 0).then_some(Self { number, kind })
    }
}

fn first_mismatch(histories: [&History; 2], budget: &Budget) -> Option<u64> {
    let mut walk = Walk::new(histories, [1, 1]);
    while walk.at[0] <= histories[0].length.min(histories[1].length) && budget.spend(1) {
        match histories.map(|history| history.call(walk.at[0])) {
            [Some(one), Some(other)] if agree(one, other) => walk.advance([1, 1]),
            [Some(_), Some(_)] => return Some(walk.at[0]),
            _ => drop(walk.pass_forgotten()),
        }
    }
    None
}

fn is_one_absent(mut groups: [&Group; 2], circumstances: Circumstances) -> bool {
    groups.sort_by_key(|group| group.history.length);
    let [short, long] = groups.map(|group| group.history);
    let is_awaited =
        (circumstances.awaited).is_some_and(|it| short.length < it && it <= long.length);
    // Libraries free a communicator without the other members, and programs rely on that.
    let only_frees =
        || (long.call(short.length + 1)).is_some_and(|it| it.call.name() == "MPI_Comm_free");
    match groups[0].ending {
        Some(Ending::Finalized) => is_awaited || (short.length < long.length && !only_frees()),
        Some(Ending::Elsewhere) => is_awaited,
        None => false,
    }
}

pub fn checkpoint_at(history: &History, number: u64) -> Option<&Checkpoint> {
    let at = (history.checkpoints).binary_search_by_key(&number, |it| it.number);
    history.checkpoints.get(at.ok()?)
}

/// The last number at which the digests agree, and the first at which they do not.
pub fn first_differing_checkpoint(
    [one, other]: [&History; 2],
    digest: fn(&Checkpoint) -> u64,
    budget: &Budget,
) -> Option<(u64, u64)> {
    let mut after = 0;
    for own in one.checkpoints.iter().take_while(|_| budget.spend(1)) {
        let is_plausible = after < own.number && own.number <= one.length.min(other.length);
        match checkpoint_at(other, own.number).filter(|_| is_plausible) {
            Some(theirs) if digest(own) == digest(theirs) => after = own.number,
            Some(_) => return Some((after, own.number)),
            None => {}
        }
    }
    None
}

/// Whether either has forgotten a call after `after`, and up to `until`.
pub fn has_forgotten(histories: [&History; 2], after: u64, until: u64, budget: &Budget) -> bool {
    histories.iter().any(|history| {
        budget.spend(history.segments.len());
        let kept = history.segments.iter().map(|segment| {
            let end = (segment.first + segment.length).min(until + 1);
            end.saturating_sub(segment.first.max(after + 1))
        });
        kept.sum::<u64>() < until.saturating_sub(after)
    })
}
