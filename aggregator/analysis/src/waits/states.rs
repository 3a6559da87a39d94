//! The classes of ranks that have the same state, and an index from each rank to its class.

use std::hint::black_box;

use whyhang_model::{FoldedPeer, Rank, RankSet, RankState, Snapshot};

pub type Record = whyhang_model::Record<FoldedPeer>;
pub type Operation = whyhang_model::Operation<FoldedPeer>;

/// Fewer classes than this stay in the processor's cache.
const CACHED_CLASSES: usize = 1024;
/// How many classes are read ahead at a time.
pub const BATCH: usize = 16;

#[derive(Clone, Copy)]
pub struct StateClass<'a> {
    /// Its place in [`StateClasses::all`].
    pub number: usize,
    pub state: &'a RankState<FoldedPeer>,
    /// None also if its peers are not world ranks.
    pub record: Option<&'a Record>,
    pub ranks: &'a RankSet,
}

pub struct StateClasses<'a> {
    /// In the order of their first ranks, since the states of one host lie together in memory.
    pub all: Vec<StateClass<'a>>,
    pub ranks: RankSet,
    /// MPI takes each of these for a whole job.
    pub isolated: RankSet,
    /// By rank, and one too high, so that zero means none.
    numbers: Vec<u32>,
}

impl<'a> StateClasses<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let is_isolated = |record: &Record| record.world_size == 1 && snapshot.size > 1;
        let (mut ranks, mut isolated) = (RankSet::default(), RankSet::default());
        let mut all = Vec::from_iter(snapshot.states.iter().map(|(state, members)| {
            let record = state.record.as_ref().filter(|record| !is_isolated(record));
            if state.record.is_some() && record.is_none() {
                isolated |= members;
            }
            ranks |= members;
            StateClass {
                // It only orders them, for now.
                number: members.first().map_or(0, Rank::index),
                state,
                record,
                ranks: members,
            }
        }));
        let mut numbers = vec![0; ranks.end()];
        let larger = Vec::from_iter((all.iter().copied()).filter(|it| it.ranks.len() > 1));
        all.retain(|class| !class.ranks.is_empty());
        all.sort_unstable_by_key(|class| class.number);
        for (number, class) in all.iter_mut().enumerate() {
            numbers[std::mem::replace(&mut class.number, number)] = number as u32 + 1;
        }
        for class in larger {
            let number = numbers[class.number];
            (class.ranks.iter()).for_each(|rank| numbers[rank.index()] = number);
        }
        Self {
            all,
            ranks,
            isolated,
            numbers,
        }
    }

    #[inline]
    pub fn of(&self, rank: Rank) -> Option<&StateClass<'a>> {
        let number = self.numbers.get(rank.index())?.checked_sub(1)?;
        Some(&self.all[number as usize])
    }

    /// In the order of the ranks.
    pub fn each(&self) -> impl Iterator<Item = (Rank, &StateClass<'a>)> {
        (self.ranks.iter()).filter_map(|rank| Some((rank, self.of(rank)?)))
    }

    pub fn recorded(&self) -> impl Iterator<Item = (&StateClass<'a>, &'a Record)> {
        (self.all.iter()).filter_map(|class| Some((class, class.record?)))
    }

    /// The same, for a pass that reads their objects or channels.
    pub fn recorded_in_full(&self) -> impl Iterator<Item = (&StateClass<'a>, &'a Record)> {
        let batches = self.all.chunks(BATCH).inspect(|it| self.read_ahead(it));
        (batches.flatten()).filter_map(|class| Some((class, class.record?)))
    }

    pub fn are_cached(&self) -> bool {
        self.all.len() < CACHED_CLASSES
    }

    pub fn read_ahead(&self, classes: &[StateClass]) {
        if self.are_cached() {
            return;
        }
        for class in classes {
            let record = class
                .record
                .map(|it| (it.complete, it.operations.len(), it.channels.len()));
            black_box((record, class.ranks.len(), class.state.doubts.len()));
        }
        let records = classes.iter().filter_map(|class| class.record);
        records.for_each(Record::read_ahead);
    }
}
