//! The first collective call in which the histories of ranks differ.
//!
//! `conflict` finds hard evidence that two histories do not fit. Only then does `alignment` use
//! their paths to find where that began. `sides` tells who is odd, and `change` what they did.

mod alignment;
mod change;
mod conflict;
mod members;
pub mod naming;
mod sequence;
mod sides;
pub mod table;
mod walk;

use whyhang_model::{History, HistoryCall, RankSet, Snapshot};

use self::alignment::{Edit, EditKind};
pub use self::change::{Change, Rounds};
use self::conflict::Circumstances;
pub use self::conflict::{Conflict, ConflictKind};
use self::members::PresentState;
use self::sequence::{Alphabet, Group, Sequence};
pub use self::sequence::{Ending, agree};
pub use self::sides::Blame;
use self::sides::Way;
use self::walk::Budget;
use crate::stacks::job_threads::JobThreads;
use crate::waits::graph::WaitGraph;

/// About one for each call that is looked at. The rounds of a loop count once.
const MAX_STEPS: u64 = 1 << 25;
const MAX_STEPS_EACH: u64 = 1 << 23;
/// The largest groups of an object, with which all others are compared.
const MAX_REFERENCES: usize = 3;
/// Groups of one object that have gone wrong at different times.
const MAX_DIFFERENCES_EACH: usize = 8;

#[derive(Clone)]
pub struct Side<'a> {
    pub ranks: RankSet,
    /// That of some of them.
    pub history: &'a History,
    pub ending: Option<Ending>,
}

#[derive(Clone)]
pub struct Difference<'a> {
    /// Of the first call that is seen to differ.
    pub number: u64,
    pub change: Change,
    /// The odd ranks did the same again later.
    pub recurs: bool,
    pub odd: Side<'a>,
    pub usual: Side<'a>,
    /// They did as neither side.
    pub others: RankSet,
    pub blame: Blame,
    /// Ranks outside the object did as the usual side.
    pub is_confirmed: bool,
    pub conflict: Conflict,
    /// The first call on the object in which some member waits in vain.
    pub awaited: Option<u64>,
}

impl<'a> Difference<'a> {
    pub fn odd_call(&self) -> Option<&'a HistoryCall> {
        self.odd.history.call(self.number)
    }

    pub fn usual_call(&self) -> Option<&'a HistoryCall> {
        self.usual.history.call(self.number)
    }

    /// Whether it is simply the call in which the job stands, which the waits show by themselves.
    pub fn is_present(&self) -> bool {
        self.number == self.conflict.number
            && match self.conflict.kind {
                ConflictKind::Signature => self.awaited == Some(self.number),
                ConflictKind::Absence => self.awaited.is_some(),
                ConflictKind::Forgotten { .. } | ConflictKind::Arguments => false,
            }
    }

    pub fn culprits(&self) -> RankSet {
        let undecided = (self.blame == Blame::Unknown).then_some(&self.usual.ranks);
        RankSet::union_of([&self.odd.ranks, &self.others].into_iter().chain(undecided))
    }
}

/// The likeliest first cause comes first. `blocked` are the ranks whose waits will not end.
pub fn differences<'a>(
    snapshot: &'a Snapshot,
    job: &JobThreads,
    waits: &WaitGraph,
    blocked: &RankSet,
) -> Vec<Difference<'a>> {
    let mut objects = members::by_object(snapshot);
    objects.retain(|_, histories| histories.len() > 1);
    if objects.is_empty() {
        return Vec::new();
    }
    let state = PresentState::new(snapshot, job, waits, blocked);
    let mut alphabet = Alphabet::new(&snapshot.symbols);
    let (mut found, mut steps) = (Vec::new(), MAX_STEPS);
    for (&key, histories) in &objects {
        let (groups, circumstances) = state.of(key, histories);
        let allowed = steps.min(MAX_STEPS_EACH);
        let mut comparison = Comparison {
            snapshot,
            alphabet: &mut alphabet,
            circumstances,
            budget: Budget::new(allowed),
        };
        found.extend(comparison.all_differences(groups));
        steps -= allowed - comparison.budget.left();
    }
    put_causes_first(&mut found);
    found
}

fn put_causes_first(found: &mut [Difference]) {
    // Who waits for a rank that has gone astray is missing elsewhere for that reason alone.
    let confirmed = found.iter().filter(|it| it.is_confirmed);
    let held_up = RankSet::union_of(confirmed.map(|it| &it.usual.ranks));
    found.sort_by_cached_key(|it| {
        let mut calls = it.odd_call().into_iter().chain(it.usual_call());
        let is_pickling = it.odd.history.is_pickling;
        (
            it.is_present(),
            it.is_present() && it.odd.ranks.is_subset(&held_up),
            it.blame == Blame::Unknown,
            if it.is_present() {
                it.odd.ranks.len()
            } else {
                0
            },
            !it.is_confirmed,
            !calls.any(|call| call.is_pickling),
            (is_pickling, it.odd_call().is_some(), it.number),
        )
    });
}

/// Of the members of one object.
struct Comparison<'a, 'c> {
    snapshot: &'a Snapshot,
    alphabet: &'c mut Alphabet<'a>,
    circumstances: Circumstances,
    budget: Budget,
}

impl<'a> Comparison<'a, '_> {
    fn all_differences(&mut self, mut groups: Vec<Group<'a>>) -> Vec<Difference<'a>> {
        let mut found = Vec::new();
        while let Some(difference) = self.first_difference(&groups) {
            groups.retain(|group| group.ranks.is_subset(&difference.usual.ranks));
            found.push(difference);
            if found.len() == MAX_DIFFERENCES_EACH {
                break;
            }
        }
        found
    }

    fn sequence(&mut self, group: &Group<'a>) -> Sequence<'a> {
        self.budget.spend(group.history.calls.len());
        self.alphabet.sequence(group)
    }

    /// The two groups that differ first.
    fn earliest(&mut self, groups: &[Group<'a>]) -> Option<([usize; 2], Conflict, Edit)> {
        // The largest groups may all lag behind the difference.
        let longest = (0..groups.len()).max_by_key(|&at| groups[at].history.length);
        let references = (0..MAX_REFERENCES).chain(longest.filter(|&at| at >= MAX_REFERENCES));
        let pairs = references.flat_map(|one| {
            let first = (one + 1).min(MAX_REFERENCES);
            (first..groups.len()).map(move |other| [one, other])
        });
        let mut earliest = None::<(_, _, Edit)>;
        for pair in pairs.filter(|[one, other]| one != other) {
            if !self.budget.spend(1) {
                break;
            }
            if let Some((conflict, edit)) = self.compare(pair.map(|at| &groups[at]))
                && earliest.is_none_or(|(.., known)| edit.number < known.number)
            {
                earliest = Some((pair, conflict, edit));
            }
        }
        earliest
    }

    fn compare(&mut self, pair: [&Group<'a>; 2]) -> Option<(Conflict, Edit)> {
        let conflict = Conflict::between(pair, self.circumstances, &self.budget)?;
        let at_conflict = Edit {
            number: conflict.number,
            kind: EditKind::Replacement,
            recurs: false,
            follows_other_lines: false,
        };
        let sides = pair.map(|group| self.sequence(group));
        // One hard pair must leave steps for the others.
        let share = Budget::new(self.budget.left() / 4);
        let allowed = share.left();
        let edit = alignment::first_edit(sides.each_ref(), conflict, &share);
        self.budget.spend((allowed - share.left()) as usize);
        let edit = match conflict.kind {
            ConflictKind::Arguments => edit.filter(|it| it.number <= conflict.number)?,
            ConflictKind::Forgotten { after } => {
                edit.filter(|it| it.number <= after).unwrap_or(at_conflict)
            }
            _ => (edit.filter(|it| it.number <= conflict.number)).unwrap_or(at_conflict),
        };
        Some((conflict, edit))
    }

    fn first_difference(&mut self, groups: &[Group<'a>]) -> Option<Difference<'a>> {
        let (pair, conflict, edit) = self.earliest(groups)?;
        let (pair, number) = (pair.map(|at| &groups[at]), edit.number);
        let sequences = pair.map(|group| self.sequence(group));
        let (sides, mut others) = (sequences.each_ref(), RankSet::default());
        let mut ranks = pair.map(|group| group.ranks.clone());
        for group in groups {
            if pair.iter().any(|known| std::ptr::eq(*known, group)) {
                continue;
            }
            match sides::way_of(&self.sequence(group), sides, number, conflict, &self.budget) {
                Way::Like(side) => ranks[side] |= &group.ranks,
                Way::Third => others |= &group.ranks,
                Way::Unknown => {}
            }
        }
        let by_peers = sides::odd_by_peers(self.snapshot, pair, number, &self.budget);
        let (odd, blame) = sides::blame(sides, &ranks, by_peers, edit, &self.budget);
        let change = match conflict.kind {
            ConflictKind::Forgotten { after } if number == conflict.number => Change::Forgotten {
                after,
                until: number,
                shift: None,
            },
            _ => change::describe(sides, odd, edit, &self.budget),
        };
        // Where memory resumes, the order of calls says nothing about what is forgotten.
        let blame = match (change, blame) {
            (Change::Forgotten { .. }, Blame::BrokenHabit) => Blame::Unknown,
            _ => blame,
        };
        let side = |side: usize| Side {
            ranks: ranks[side].clone(),
            history: pair[side].history,
            ending: pair[side].ending,
        };
        // Sizes that differ between two lines are then the whole fault.
        let is_shown = conflict.kind != ConflictKind::Arguments || change != Change::Replaced;
        is_shown.then(|| Difference {
            number,
            change,
            recurs: edit.recurs,
            odd: side(odd),
            usual: side(1 - odd),
            others,
            blame,
            is_confirmed: by_peers == Some(odd),
            conflict,
            awaited: self.circumstances.awaited,
        })
    }
}
