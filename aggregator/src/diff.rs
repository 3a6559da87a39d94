//! Which ranks moved between two snapshots.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::Serialize;
use whyhang_model::{
    FoldedPeer, GapKind, Message, ModuleRole, Motion, MpiCall, Purpose, Queue, Rank, RankSet,
    Record, Snapshot,
};

use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::stacks::label::PositionLabel;
use whyhang_analysis::stacks::position;
use whyhang_analysis::stacks::position::Position;
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::wording::english;

pub struct Diff {
    pub(crate) detail: Detail,
    pub(crate) sizes: [u32; 2],
    /// What shows that the snapshots are of two jobs. Then only places are compared.
    pub(crate) mismatches: Vec<String>,
    /// The ranks that were read in both, each in one of these.
    pub(crate) changes: Vec<Change>,
    pub(crate) uncompared: Vec<(RankSet, String)>,
    /// Their calls were counted in both, so a loop cannot hide its progress.
    pub(crate) counted: RankSet,
}

pub struct Change {
    pub ranks: RankSet,
    pub how: Movement,
    pub before: PositionLabel,
    pub after: PositionLabel,
    /// The first frames that differ, where the labels do not.
    pub parting: Option<[String; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Movement {
    /// The thread that represents the rank has another stack.
    Place,
    /// It has the same one, and has got past MPI calls.
    Progress,
    OtherThread,
    Unmoved,
}

impl Diff {
    pub fn new(before: &Snapshot, after: &Snapshot, detail: Detail) -> Self {
        let mismatches = mismatches(before, after);
        // Lines that only one of the two could read must not look like a move.
        let [before, after] = &[(before, after), (after, before)].map(|(own, other)| {
            let mut own = own.clone();
            own.symbols.merge(other.symbols.clone());
            own
        });
        let (mut counted, mut progressed) = Default::default();
        if mismatches.is_empty() {
            (counted, progressed) = progress(before, after);
        }
        let mut partial = before.with_gap(GapKind::PartialStack);
        partial |= &after.with_gap(GapKind::PartialStack);
        let threads_moved = &with_other_threads(before, after) - &partial;

        let leading = [before, after].map(Positions::leading);
        let mut changes = BTreeMap::<_, RankSet>::new();
        for ((old, new), ranks) in pairs(&leading[0].0, &leading[1].0) {
            let same = match (is_same_place(old, new), is_cut_from(old, new)) {
                (true, _) => ranks.clone(),
                (_, true) => &ranks & &partial,
                _ => RankSet::default(),
            };
            let unmoved = &same - &progressed;
            for (how, ranks) in [
                (Movement::Place, &ranks - &same),
                (Movement::Progress, &same & &progressed),
                (Movement::OtherThread, &unmoved & &threads_moved),
                (Movement::Unmoved, &unmoved - &threads_moved),
            ] {
                if !ranks.is_empty() {
                    let labels = [old, new].map(PositionLabel::of);
                    let is_hidden = how == Movement::Place && labels[0] == labels[1];
                    let parting = parting(old, new).filter(|_| is_hidden);
                    *changes.entry((how, labels, parting)).or_default() |= &ranks;
                }
            }
        }
        let changes = changes.into_iter();
        let changes = changes.map(|((how, [before, after], parting), ranks)| Change {
            ranks,
            how,
            before,
            after,
            parting,
        });
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_key(|change| (change.how, change.ranks.first()));
        Self {
            detail,
            sizes: [before.size, after.size],
            mismatches,
            changes,
            uncompared: uncompared(before, after),
            counted,
        }
    }

    pub(crate) fn ranks_where(&self, wanted: impl Fn(Movement) -> bool) -> RankSet {
        let changes = self.changes.iter().filter(|change| wanted(change.how));
        RankSet::union_of(changes.map(|change| &change.ranks))
    }
}

fn mismatches(before: &Snapshot, after: &Snapshot) -> Vec<String> {
    let mut found = Vec::new();
    if before.size != after.size {
        let [first, second] = [before, after].map(|s| english::count(s.size.into(), "rank"));
        found.push(format!("the first has {first} and the second {second}"));
    }
    let [first, second] = [before, after].map(|snapshot| {
        let modules = snapshot.symbols.modules.iter();
        let own = modules.filter(|(_, module)| module.role == ModuleRole::Program);
        BTreeSet::from_iter(own.map(|(id, _)| id))
    });
    if first.is_disjoint(&second) && !first.is_empty() && !second.is_empty() {
        found.push("their programs differ".to_owned());
    }
    let pids = HashMap::from_iter(before.pids.iter());
    let others = (after.pids.iter()).filter(|(rank, pid)| pids.get(rank).is_some_and(|p| p != pid));
    if let Some((rank, pid)) = others.min() {
        let first = pids[&rank];
        found.push(format!(
            "rank {rank} is pid {first} in the first and pid {pid} in the second"
        ));
    }
    found
}

fn uncompared(before: &Snapshot, after: &Snapshot) -> Vec<(RankSet, String)> {
    let shared = RankSet::from(0..before.size.min(after.size));
    let mut all = Vec::new();
    for (snapshot, name) in [(before, "first"), (after, "second")] {
        let mut unread = &shared - &snapshot.observed();
        let gaps = whyhang_analysis::wording::gaps::explain_all(&snapshot.gaps);
        let gaps = gaps.iter();
        for (gap, ranks) in
            gaps.filter(|(gap, _)| !matches!(gap.kind, GapKind::Waves | GapKind::Queues))
        {
            all.push((
                ranks & &unread,
                format!("not read in the {name} snapshot: {}", gap.why),
            ));
            unread = &unread - ranks;
        }
        all.push((unread, format!("not read in the {name} snapshot")));
        let surplus = &RankSet::from(0..snapshot.size) - &shared;
        all.push((surplus, format!("only in the {name} snapshot")));
    }
    all.retain(|(ranks, _)| !ranks.is_empty());
    all
}

/// The ranks that have each combination of keys. The sets of one side are disjoint.
fn pairs<'a, K: 'a, I>(before: I, after: I) -> Vec<((&'a K, &'a K), RankSet)>
where
    I: IntoIterator<Item = (&'a K, &'a RankSet)>,
{
    let (before, mut key_of) = (Vec::from_iter(before), Vec::new());
    for ((_, ranks), index) in before.iter().zip(0u32..) {
        key_of.resize(key_of.len().max(ranks.end()), None);
        (ranks.iter()).for_each(|rank| key_of[rank.index()] = Some(index));
    }
    let mut all = Vec::new();
    for (new, ranks) in after {
        let mut by_old = BTreeMap::<_, RankSet>::new();
        for rank in ranks.iter() {
            if let Some(&Some(old)) = key_of.get(rank.index()) {
                by_old.entry(old).or_default().insert(rank);
            }
        }
        let by_old = by_old.into_iter();
        all.extend(by_old.map(|(old, ranks)| ((before[old as usize].0, new), ranks)));
    }
    all
}

fn is_same_place(old: &Position, new: &Position) -> bool {
    // A polling loop is caught now in its call and now in its nap.
    let naps = old.polls() && new.polls() && (old.call().is_none() || new.call().is_none());
    let shared = old.path.len().min(new.path.len());
    match shared.checked_sub(1).filter(|_| naps) {
        Some(last) => {
            old.path[..last] == new.path[..last]
                && old.path[last].function == new.path[last].function
        }
        None => (&old.path, old.call()) == (&new.path, new.call()),
    }
}

/// Whether one stack would be the other if its outer frames had been found.
fn is_cut_from(old: &Position, new: &Position) -> bool {
    old.call() == new.call() && (old.path.ends_with(&new.path) || new.path.ends_with(&old.path))
}

fn parting(old: &Position, new: &Position) -> Option<[String; 2]> {
    let (old, new) = old.path.iter().zip(&new.path).find(|(a, b)| a != b)?;
    let name = |frame: &ShownFrame| describe::place(frame).or(frame.function.map(str::to_owned));
    Some([name(old)?, name(new)?])
}

/// The ranks in which some thread of the program stands where none did before, or the reverse.
fn with_other_threads(before: &Snapshot, after: &Snapshot) -> RankSet {
    let mut places = BTreeMap::<(Vec<ShownFrame>, Option<MpiCall>), [RankSet; 2]>::new();
    let mut polling = RankSet::default();
    for (side, snapshot) in [before, after].into_iter().enumerate() {
        for (_, position, ranks) in position::program_threads(snapshot) {
            if position.polls() {
                polling |= ranks;
            }
            let call = position.call().cloned();
            places.entry((position.path, call)).or_default()[side] |= ranks;
        }
    }
    let mut changed = RankSet::default();
    for [old, new] in places.values() {
        changed |= &(old - new);
        changed |= &(new - old);
    }
    &changed - &polling
}

/// The ranks whose calls were counted twice, and all that are known to have got past MPI calls.
fn progress(before: &Snapshot, after: &Snapshot) -> (RankSet, RankSet) {
    let threads = after.threads.iter();
    // The later snapshot shows progress since the earlier one, unless they are one and the same.
    let is_later = before != after;
    let seen = threads.filter(|((thread, _), _)| is_later && thread.motion == Motion::Progressing);
    let mut progressed = RankSet::union_of(seen.map(|(_, ranks)| ranks));
    let mut counted = RankSet::default();
    for ((old, new), ranks) in pairs(before.records(), after.records()) {
        if old.complete && new.complete {
            counted |= &ranks;
        }
        if calls_made(old) != calls_made(new) {
            progressed |= &ranks;
        }
    }
    for ((old, new), ranks) in pairs(&before.messages, &after.messages) {
        if old != new {
            let has_posted = |&rank: &Rank| !posted(new, rank).is_subset(&posted(old, rank));
            progressed |= &ranks.iter().filter(has_posted).collect();
        }
    }
    (counted, progressed)
}

fn calls_made(record: &Record<FoldedPeer>) -> u64 {
    let channels = record.channels.iter();
    let tallies = channels.flat_map(|(_, it)| it.sent.iter().chain(it.received.iter()));
    let collectives = record.objects.values().map(|object| object.collectives);
    (tallies.map(|(_, tally)| tally.count).chain(collectives)).fold(0, u64::wrapping_add)
}

/// What only the rank itself can add to its queues.
fn posted(messages: &[Message<FoldedPeer>], rank: Rank) -> BTreeSet<impl Ord + use<>> {
    let own = messages.iter().filter(|message| {
        message.queue != Queue::Unexpected
            && message.purpose == Purpose::PointToPoint
            && !message.matched
    });
    own.map(|m| (m.queue, m.communicator, m.peer.of(rank), m.tag))
        .collect()
}
