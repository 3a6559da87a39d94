//! The classes of ranks that have the same state, and an index from each rank to its class.

use whyhang_model::{FoldedPeer, Rank, RankSet, RankState, Snapshot};

pub type Record = whyhang_model::Record<FoldedPeer>;
pub type Operation = whyhang_model::Operation<FoldedPeer>;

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
        let all = snapshot.states.iter().enumerate();
        let all = all.map(|(number, (state, ranks))| StateClass {
            number,
            state,
            record: state.record.as_ref().filter(|record| !is_isolated(record)),
            ranks,
        });
        let ranks = RankSet::union_of(snapshot.states.values());
        let mut numbers = vec![0; ranks.end()];
        for (members, number) in snapshot.states.values().zip(1..) {
            (members.iter()).for_each(|rank| numbers[rank.index()] = number);
        }
        let isolated = snapshot.records().filter(|(record, _)| is_isolated(record));
        Self {
            all: all.collect(),
            ranks,
            isolated: RankSet::union_of(isolated.map(|(_, ranks)| ranks)),
            numbers,
        }
    }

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
}
