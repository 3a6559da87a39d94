//! Which members went which way at a difference, and which of the two ways is the odd one.

use std::cmp::Ordering;

use whyhang_model::{History, RankSet, Snapshot};

use super::alignment::{Edit, EditKind};
use super::conflict::{Conflict, ConflictKind, checkpoint_at};
use super::sequence::{Group, Sequence, Symbol, agree};
use super::walk::Budget;

/// Enough histories of other objects to tell what is usual.
const MAX_PEERS: usize = 8;

/// Why one side is taken to be the odd one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Minority,
    /// The members of like communicators, such as the other rows of a grid, did as the other side.
    Peers,
    /// It did what it had not done before, and the other side did as before.
    BrokenHabit,
    /// Nothing tells the sides apart.
    Unknown,
}

pub enum Way {
    Like(usize),
    Third,
    /// It has not come so far, or has forgotten.
    Unknown,
}

/// The way that `own` went where the two `sides` differ.
pub fn way_of(
    own: &Sequence,
    sides: [&Sequence; 2],
    number: u64,
    conflict: Conflict,
    budget: &Budget,
) -> Way {
    let only = |is_like: &dyn Fn(&Sequence) -> bool| match sides.map(is_like) {
        [true, false] => Some(Way::Like(0)),
        [false, true] => Some(Way::Like(1)),
        _ => None,
    };
    if matches!(conflict.kind, ConflictKind::Forgotten { .. }) && number == conflict.number {
        let digest = |it: &Sequence| checkpoint_at(it.history, number).map(|it| it.signatures);
        return only(&|side| digest(side) == digest(own)).unwrap_or(Way::Unknown);
    }
    let Some(symbol) = own.get(number) else {
        return Way::Unknown;
    };
    let agrees = |side: &Sequence| match [own, side].map(|it| it.history.call(number)) {
        [Some(one), Some(other)] => agree(one, other),
        [one, other] => one.is_none() && other.is_none(),
    };
    // A root's own line stands for whatever the others called at the same time before.
    let earlier = own.distance_back(number, symbol, budget);
    let is_as_before =
        |side: &Sequence| earlier.is_some_and(|back| side.get(number - back) == side.get(number));
    only(&|side| side.get(number) == Some(symbol))
        .or_else(|| only(&agrees))
        .or_else(|| only(&is_as_before))
        .unwrap_or(match sides.into_iter().any(agrees) {
            true => Way::Unknown,
            false => Way::Third,
        })
}

/// The side that ranks outside the object contradict, if they came the same way up to `number`.
pub fn odd_by_peers(
    snapshot: &Snapshot,
    groups: [&Group; 2],
    number: u64,
    budget: &Budget,
) -> Option<usize> {
    fn path_at(history: &History, number: u64) -> Option<&whyhang_model::CallPath> {
        history.call(number).map(|call| &call.path)
    }
    let histories = groups.map(|group| group.history);
    let members = snapshot.objects.get(&histories[0].object)?.members();
    let others = snapshot.histories.iter().take_while(|_| budget.spend(1));
    let peers = others.filter(|(history, ranks)| {
        let came_alike = |side: &&History| match number {
            1 => history.length > 0,
            _ => path_at(history, number - 1) == path_at(side, number - 1),
        };
        history.is_pickling == histories[0].is_pickling
            && histories.iter().any(came_alike)
            && ranks.first().is_some_and(|rank| !members.contains(rank))
    });
    let votes = peers.filter_map(|(history, _)| {
        let is_like = |side: &&History| match path_at(side, number) {
            Some(path) => path_at(history, number) == Some(path),
            None => history.length == side.length,
        };
        histories.iter().position(is_like)
    });
    let mut counts = [0, 0];
    votes.take(MAX_PEERS).for_each(|side| counts[side] += 1);
    smaller(counts)
}

fn smaller(counts: [u64; 2]) -> Option<usize> {
    match counts[0].cmp(&counts[1]) {
        Ordering::Less => Some(0),
        Ordering::Equal => None,
        Ordering::Greater => Some(1),
    }
}

/// The odd side, and why. If nothing tells, it is the one that lacks a call.
pub fn blame(
    sides: [&Sequence; 2],
    ranks: &[RankSet; 2],
    by_peers: Option<usize>,
    edit: Edit,
    budget: &Budget,
) -> (usize, Blame) {
    let has_ended = |side: usize| matches!(sides[side].get(edit.number), Some(Symbol::End(_)));
    let lacking = match edit.kind {
        EditKind::Gap { side, .. } => Some(1 - side),
        _ => (0..2).find(|&side| has_ended(side)),
    };
    let by_habit = || {
        // A side that makes the missing call at other times has the habit too.
        let makes_it_otherwise = |&side: &usize| {
            (sides[1 - side].get(edit.number)).is_some_and(|call| sides[side].has(call))
        };
        let habits = sides.map(|side| side.is_habit(edit.number, budget).into());
        smaller(habits).or(lacking.filter(makes_it_otherwise))
    };
    (smaller(ranks.each_ref().map(RankSet::len)).map(|odd| (odd, Blame::Minority)))
        .or(by_peers.map(|odd| (odd, Blame::Peers)))
        .or_else(|| by_habit().map(|odd| (odd, Blame::BrokenHabit)))
        .unwrap_or((lacking.unwrap_or(1), Blame::Unknown))
}
