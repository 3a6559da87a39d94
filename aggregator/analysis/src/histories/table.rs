//! The recent calls of an object's members side by side, with their loops folded.

use std::ops::RangeInclusive;

use whyhang_model::{CommunicatorId, History, HistoryCall, RankSet, Snapshot};

use super::Difference;
use super::members::{self, HistoryKey};
use super::sequence::{Alphabet, Group, Sequence};
use super::walk::Budget;

const MAX_TABLES: usize = 4;
const ROWS_BEFORE: usize = 10;
/// These are never folded, so that a shift can be seen.
const ROWS_AFTER: u64 = 2;
const RECENT_ROWS: usize = 16;
const MAX_PERIOD: u64 = 10;
const MAX_STEPS: u64 = 1 << 20;

pub struct Table<'a> {
    pub object: CommunicatorId,
    /// It counts mpi4py's pickling reductions too, and begins with the first of those.
    pub is_pickling: bool,
    pub columns: Vec<(&'a History, &'a RankSet)>,
    /// The ranks whose histories have no column.
    pub left_out: RankSet,
    /// The number of the first call that differs.
    pub difference: Option<u64>,
    /// In order. Calls between them are not shown.
    pub blocks: Vec<Block>,
}

/// Rows that all columns repeat.
pub struct Block {
    pub first: u64,
    pub rows: u64,
    pub rounds: u64,
}

pub enum Cell<'a> {
    Call(&'a HistoryCall),
    Forgotten,
    NotMade,
}

impl Block {
    pub fn last(&self) -> u64 {
        self.first + self.rows * self.rounds - 1
    }
}

impl<'a> Table<'a> {
    pub fn row(&self, number: u64) -> impl Iterator<Item = Cell<'a>> {
        (self.columns.iter()).map(move |(history, _)| match history.call(number) {
            Some(call) => Cell::Call(call),
            None if number <= history.length => Cell::Forgotten,
            None => Cell::NotMade,
        })
    }
}

/// For the objects with differences, then for those whose histories vary, then for the largest.
pub fn tables<'a>(
    snapshot: &'a Snapshot,
    differences: &[Difference<'a>],
    max_columns: usize,
) -> Vec<Table<'a>> {
    let key_of = |it: &Difference| (it.odd.history.object, it.odd.history.is_pickling);
    let mut objects = Vec::from_iter(members::by_object(snapshot));
    objects.retain(|(_, groups)| groups.iter().any(|(history, _)| history.length > 0));
    objects.sort_by_cached_key(|(key, groups)| {
        let mut likeliest = differences.iter().take(MAX_TABLES);
        let ranks: u64 = groups.iter().map(|(_, ranks)| ranks.len()).sum();
        let place = likeliest.position(|it| key_of(it) == *key);
        (
            place.unwrap_or(MAX_TABLES),
            groups.len() < 2,
            u64::MAX - ranks,
        )
    });
    let tables = objects.into_iter().take(MAX_TABLES).map(|(key, groups)| {
        let difference = differences.iter().find(|it| key_of(it) == key);
        table(snapshot, key, groups, difference, max_columns)
    });
    tables.collect()
}

fn table<'a>(
    snapshot: &'a Snapshot,
    (object, is_pickling): HistoryKey,
    mut columns: Vec<(&'a History, &'a RankSet)>,
    difference: Option<&Difference>,
    max_columns: usize,
) -> Table<'a> {
    let sides = difference.map(|it| [it.odd.history, it.usual.history]);
    columns.sort_by_key(|&(history, _)| {
        let mut sides = sides.iter().flatten();
        (sides.position(|&it| std::ptr::eq(it, history))).unwrap_or(2)
    });
    let rest = columns.split_off(columns.len().min(max_columns));
    let mut alphabet = Alphabet::new(&snapshot.symbols);
    let sequences = Vec::from_iter(columns.iter().map(|&(history, _)| {
        alphabet.sequence(&Group {
            history,
            ranks: RankSet::default(),
            ending: None,
        })
    }));
    let last = columns.iter().map(|(it, _)| it.length).max().unwrap_or(0);
    let difference = difference.map(|it| it.number).filter(|&it| it <= last);
    let budget = Budget::new(MAX_STEPS);
    let (mut blocks, mut next) = (Vec::new(), 1);
    if let Some(number) = difference {
        blocks = fold(&sequences, 1..=number - 1, ROWS_BEFORE, &budget);
        next = last.min(number + ROWS_AFTER) + 1;
        blocks.extend((number..next).map(|first| Block {
            first,
            rows: 1,
            rounds: 1,
        }));
    }
    blocks.extend(fold(&sequences, next..=last, RECENT_ROWS, &budget));
    Table {
        object,
        is_pickling,
        columns,
        left_out: RankSet::union_of(rest.iter().map(|(_, ranks)| *ranks)),
        difference,
        blocks,
    }
}

/// As much of the end of `range` as fits.
fn fold(
    columns: &[Sequence],
    range: RangeInclusive<u64>,
    mut room: usize,
    budget: &Budget,
) -> Vec<Block> {
    let (start, mut last) = range.into_inner();
    let mut blocks = Vec::new();
    while last >= start && room > 0 && columns.iter().any(|it| it.get(last).is_some()) {
        let rounds_of = |rows: u64| {
            let spans = columns.iter().map(|column| match column.history.length {
                length if length < last => last - length,
                _ => rows + column.repeats(last, rows, true, budget).0,
            });
            spans.fold(last + 1 - start, u64::min) / rows
        };
        let loops = (1..=MAX_PERIOD.min(room as u64)).map(|rows| (rows, rounds_of(rows)));
        // Of two periods that reach about as far, the shorter is the loop's own.
        let (rows, rounds) = (loops.filter(|&(_, rounds)| rounds > 1))
            .max_by_key(|&(rows, rounds)| (rows * (rounds - 1), u64::MAX - rows))
            .unwrap_or((1, 1));
        last -= rows * rounds;
        room -= rows as usize;
        blocks.push(Block {
            first: last + 1,
            rows,
            rounds,
        });
    }
    blocks.reverse();
    blocks
}
