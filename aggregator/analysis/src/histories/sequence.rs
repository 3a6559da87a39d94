//! A history as a sequence of symbols, which are equal for the same call from the same lines.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use whyhang_model::{
    CallPath, CodeAddress, History, HistoryCall, Location, Rank, RankSet, Symbols,
};

use super::walk::{self, Budget};

/// How far back the previous round of a loop is looked for.
const MAX_PERIOD: u64 = 4096;

/// Why ranks will make no further call on an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    Finalized,
    /// They are blocked in another call, while other members wait for them in a collective.
    Elsewhere,
}

/// Ranks with one history.
#[derive(Clone)]
pub struct Group<'a> {
    pub history: &'a History,
    pub ranks: RankSet,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Call {
        place: u32,
        /// Equal for paths that go through the same functions, at whichever lines.
        functions: u32,
        signature: u32,
    },
    End(Ending),
}

impl Symbol {
    /// Whether they could be the two arms of one condition.
    pub fn is_twin_of(self, other: Self) -> bool {
        matches!((self, other), (Self::Call { functions, .. }, Self::Call { functions: others, .. }) if functions == others)
    }

    pub fn place(self) -> Option<u32> {
        match self {
            Self::Call { place, .. } => Some(place),
            Self::End(_) => None,
        }
    }
}

/// Whether MPI allows two members to make these as one collective call.
pub fn agree(one: &HistoryCall, other: &HistoryCall) -> bool {
    fn may_be_equal<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
        one.is_none() || other.is_none() || one == other
    }
    // ROMIO pairs the forms of a file call with and without an offset.
    let form = |call: &HistoryCall| call.call.name().replace("_at_all", "_all");
    (one.call == other.call || (one.call.is_on_file() && form(one) == form(other)))
        && one.is_pickling == other.is_pickling
        && may_be_equal(&one.root, &other.root)
        && may_be_equal(&one.operation, &other.operation)
}

type Signature<'a> = (&'a str, Option<Rank>, Option<&'a str>);

/// Gives calls their symbols.
pub struct Alphabet<'a> {
    symbols: &'a Symbols,
    paths: HashMap<&'a CallPath, (u32, u32)>,
    functions: HashMap<Vec<Option<&'a str>>, u32>,
    /// A compiler may copy a call, so paths are compared by their lines where they have any.
    places: BTreeMap<Vec<Result<&'a Location, CodeAddress>>, u32>,
    signatures: HashMap<Signature<'a>, u32>,
}

impl<'a> Alphabet<'a> {
    pub fn new(symbols: &'a Symbols) -> Self {
        Self {
            symbols,
            paths: HashMap::default(),
            functions: HashMap::default(),
            places: BTreeMap::new(),
            signatures: HashMap::default(),
        }
    }

    pub fn symbol(&mut self, call: &'a HistoryCall) -> Symbol {
        let (place, functions) = *self.paths.entry(&call.path).or_insert_with(|| {
            let lines = call.path.0.iter().map(|&address| {
                let location = Some(self.symbols.location(address));
                (location.filter(|it| it.outer.source.is_some())).ok_or(address)
            });
            let next = self.places.len() as u32;
            let place = *self.places.entry(lines.collect()).or_insert(next);
            let frames = (call.path.0.iter()).flat_map(|&it| self.symbols.location(it).frames());
            let names = frames.map(|frame| frame.function.as_deref()).collect();
            (place, *self.functions.entry(names).or_insert(next))
        });
        let signature = (call.call.name(), call.root, call.operation.as_deref());
        let next = self.signatures.len() as u32;
        let signature = *self.signatures.entry(signature).or_insert(next);
        Symbol::Call {
            place,
            functions,
            signature,
        }
    }

    pub fn sequence(&mut self, group: &Group<'a>) -> Sequence<'a> {
        let symbols = Vec::from_iter(group.history.calls.iter().map(|call| self.symbol(call)));
        Sequence {
            history: group.history,
            ending: group.ending,
            distinct: symbols.iter().copied().collect(),
            symbols,
        }
    }
}

pub struct Sequence<'a> {
    pub history: &'a History,
    /// It follows the last call, as one more symbol.
    pub ending: Option<Ending>,
    symbols: Vec<Symbol>,
    distinct: HashSet<Symbol>,
}

impl Sequence<'_> {
    /// The number of its last symbol.
    pub fn last(&self) -> u64 {
        self.history.length + u64::from(self.ending.is_some())
    }

    pub fn get(&self, number: u64) -> Option<Symbol> {
        match number == self.history.length + 1 {
            true => self.ending.map(Symbol::End),
            false => Some(self.symbols[walk::index_at(self.history, number)?]),
        }
    }

    pub fn has(&self, symbol: Symbol) -> bool {
        self.distinct.contains(&symbol)
    }

    /// The symbols in `range` with their numbers, without the later rounds of each loop.
    pub fn scan(&self, range: Range<u64>, budget: &Budget) -> impl Iterator<Item = (u64, Symbol)> {
        let end = Some(self.history.length + 1).filter(|end| range.contains(end));
        let numbers = walk::first_rounds(self.history, range).chain(end);
        (numbers.take_while(|_| budget.spend(1))).filter_map(|at| Some((at, self.get(at)?)))
    }

    /// How many calls lie between the next two of `symbol`, from `number` on.
    pub fn period(&self, number: u64, symbol: Symbol, budget: &Budget) -> Option<u64> {
        let end = number
            .saturating_add(2 * MAX_PERIOD)
            .min(self.history.length);
        let numbers = (number..=end).take_while(|_| budget.spend(1));
        let mut own = numbers.filter(|&at| self.get(at) == Some(symbol));
        own.next().and_then(|first| Some(own.next()? - first))
    }

    /// How many calls before `number` it last had `symbol`.
    pub fn distance_back(&self, number: u64, symbol: Symbol, budget: &Budget) -> Option<u64> {
        let distances = (1..number.min(MAX_PERIOD + 1)).take_while(|_| self.has(symbol));
        let mut distances = distances.take_while(|_| budget.spend(1));
        distances.find(|distance| self.get(number - distance) == Some(symbol))
    }

    /// How many calls in a row each equal the one that is `period` before it, going back from
    /// `number` or on from it. The flag says that the row ends at a call that is known to differ.
    pub fn repeats(&self, number: u64, period: u64, is_back: bool, budget: &Budget) -> (u64, bool) {
        let (mut count, mut starts, mut matched) = (0, [0, 0], 0);
        while budget.spend(1) {
            let at = match is_back {
                true => number - count,
                false => number + count,
            };
            if at <= period {
                return (count, true);
            }
            let numbers = [at, at - period];
            let calls = numbers.map(|at| self.get(at));
            let segments = numbers.map(|at| walk::segment_at(self.history, at));
            let ([Some(one), Some(other)], true) = (segments, calls[0] == calls[1]) else {
                return (count, calls.iter().all(Option::is_some));
            };
            if starts != [one.first, other.first] {
                (starts, matched) = ([one.first, other.first], 0);
            }
            (count, matched) = (count + 1, matched + 1);
            // Two cycles that agree for the sum of their lengths agree for good (Fine and Wilf).
            if matched >= one.cycle.len() + other.cycle.len() {
                count += match is_back {
                    true => (at - one.first).min(at - period - other.first),
                    false => (walk::end(one) - at).min(walk::end(other) - (at - period)) - 1,
                };
            }
        }
        (count, false)
    }

    /// Whether the call with this number has followed its predecessor before.
    pub fn is_habit(&self, number: u64, budget: &Budget) -> bool {
        let (Some(previous), Some(call)) = (self.get(number - 1), self.get(number)) else {
            return false;
        };
        (self.scan(1..number - 1, budget))
            .any(|(at, symbol)| symbol == previous && self.get(at + 1) == Some(call))
    }
}
