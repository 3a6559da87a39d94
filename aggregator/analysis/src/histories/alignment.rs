//! The simplest account of how two conflicting histories came to differ.
//!
//! An account is a set of rules: two lines are one collective, or one side lacks some calls, or
//! two calls have changed places. Each rule has a cost, and is then free wherever it applies. A
//! search by least cost finds the account that takes both histories to where the shorter ends.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem::replace;

use foldhash::{HashMap, HashSet};

use super::conflict::{Conflict, ConflictKind};
use super::sequence::{Ending, Sequence, Symbol, agree};
use super::walk::{Budget, Walk};

/// Two lines as one collective, if no rank uses both and each already has another partner.
const SECOND_PARTNER: u32 = 2;
/// The same, if both sides use one of the lines.
const SHARED_LINE: u32 = 3;
/// That the ranks take turns at some lines, with no common period. A gap that recurs looks so too.
const UNEVEN_TURNS: u32 = 2;
/// A fault. It costs more than two lines that take turns, which is legal.
const EDIT: u32 = 8;
/// A call that nothing in the other history accounts for.
const STRANGER: u32 = 2;
/// That a gap occurs more than once.
const RECURRENCE: u32 = 2;

/// Past the conflict, the search ends after this many faults.
const MAX_EDITS: u32 = 3;
/// The later calls at which a history may have joined the other again.
const MAX_GAPS: usize = 3;
const MAX_SWAPPED_CALLS: u64 = 64;
const MAX_ACCOUNTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EditKind {
    /// This side has so many calls that the other lacks.
    Gap {
        side: usize,
        calls: u64,
    },
    Swap,
    /// The calls differ, and what follows does not show why.
    Replacement,
}

/// The first fault of an account.
#[derive(Clone, Copy, Debug)]
pub struct Edit {
    pub number: u64,
    pub kind: EditKind,
    /// The same calls are missing again later.
    pub recurs: bool,
    /// Before it, the sides have made some collective from different lines.
    pub follows_other_lines: bool,
}

#[derive(Clone)]
struct Account<'a> {
    walk: Walk<'a>,
    cost: u32,
    edits: u32,
    first: Option<Edit>,
    is_complete: bool,
    equal: HashSet<[Symbol; 2]>,
    partnered: [HashSet<Symbol>; 2],
    /// The side that has more calls, and how many.
    gaps: HashMap<[Symbol; 2], (usize, u64)>,
    has_recurrence: bool,
    has_turns: bool,
    /// By places, so that a loop with many wrong roots is one fault.
    replaced: HashSet<[Option<u32>; 2]>,
}

struct Aligner<'a, 's> {
    sides: [&'s Sequence<'a>; 2],
    conflict: Conflict,
    budget: &'s Budget,
}

/// None if the histories need no fault to explain them, or the budget is used up.
pub fn first_edit(sides: [&Sequence; 2], conflict: Conflict, budget: &Budget) -> Option<Edit> {
    let aligner = Aligner {
        sides,
        conflict,
        budget,
    };
    let mut accounts = vec![Some(Account {
        walk: Walk::new(sides.map(|side| side.history), [1, 1]),
        cost: 0,
        edits: 0,
        first: None,
        is_complete: false,
        equal: HashSet::default(),
        partnered: Default::default(),
        gaps: HashMap::default(),
        has_recurrence: false,
        has_turns: false,
        replaced: HashSet::default(),
    })];
    // Of equal costs, the latest fault claims least. Then come the accounts that were made first.
    let mut queue = BinaryHeap::from([(Reverse(0), u64::MAX, Reverse(0))]);
    while accounts.len() < MAX_ACCOUNTS && budget.spend(1) {
        let (.., Reverse(index)) = queue.pop()?;
        let account = accounts[index].take()?;
        if account.is_complete {
            return account.first;
        }
        for next in aligner.continuations(account) {
            let number = next.first.map_or(u64::MAX, |edit| edit.number);
            queue.push((Reverse(next.cost), number, Reverse(accounts.len())));
            accounts.push(Some(next));
        }
    }
    None
}

fn on_side(side: usize, calls: u64) -> [u64; 2] {
    [0, 1].map(|own| if own == side { calls } else { 0 })
}

impl Account<'_> {
    fn matches(&self, pair: [Symbol; 2]) -> bool {
        let is_same = pair[0] == pair[1] && pair[0] != Symbol::End(Ending::Elsewhere);
        is_same || self.equal.contains(&pair)
    }

    fn equate(&mut self, pair: [Symbol; 2]) {
        self.equal.insert(pair);
        for (partnered, symbol) in self.partnered.iter_mut().zip(pair) {
            partnered.insert(symbol);
        }
    }

    fn edited(&self, kind: EditKind, cost: u32, by: [u64; 2]) -> Self {
        let edit = Edit {
            number: self.walk.at[0],
            kind,
            recurs: false,
            follows_other_lines: !self.equal.is_empty(),
        };
        Self {
            walk: self.walk.moved(by),
            cost: self.cost + cost,
            edits: self.edits + 1,
            first: self.first.or(Some(edit)),
            ..self.clone()
        }
    }
}

impl<'a> Aligner<'a, '_> {
    fn pair_at(&self, at: [u64; 2]) -> Option<[Symbol; 2]> {
        Some([self.sides[0].get(at[0])?, self.sides[1].get(at[1])?])
    }

    fn may_be_one_call(&self, at: [u64; 2]) -> bool {
        let calls = [0, 1].map(|side| self.sides[side].history.call(at[side]));
        matches!(calls, [Some(one), Some(other)] if agree(one, other))
    }

    /// Whether the other side has this symbol too, or one that stands for it.
    fn is_familiar(&self, account: &Account, side: usize, symbol: Symbol) -> bool {
        self.sides[1 - side].has(symbol) || account.partnered[side].contains(&symbol)
    }

    fn is_shared(&self, pair: [Symbol; 2]) -> bool {
        self.sides[1].has(pair[0]) || self.sides[0].has(pair[1])
    }

    /// Whether the ranks may take turns at two lines, as in `if (rank == owner) … else …`.
    fn take_turns(&self, pair: [Symbol; 2], at: [u64; 2]) -> bool {
        let was_made = |side: usize, symbol| {
            (self.sides[side].scan(1..at[side], self.budget)).any(|(_, made)| made == symbol)
        };
        pair[0].is_twin_of(pair[1])
            && (0..2).all(|side| self.sides[side].has(pair[1 - side]))
            && !(0..2).all(|side| pair.iter().all(|&symbol| was_made(side, symbol)))
    }

    /// Whether one of the lines comes round again after as many calls on both sides, or never.
    fn have_one_period(&self, pair: [Symbol; 2], at: [u64; 2]) -> bool {
        let period = |side: usize, symbol| self.sides[side].period(at[side], symbol, self.budget);
        let periods = pair.map(|symbol| [0, 1].map(|side| period(side, symbol)));
        periods
            .iter()
            .any(|&[one, other]| one == other && one != Some(1))
    }

    /// Applies the account's rules up to the first pair of calls that needs another.
    fn follow(&self, account: &mut Account) -> Option<[Symbol; 2]> {
        while self.budget.spend(1) {
            let at = account.walk.at;
            if (0..2).any(|side| at[side] > self.sides[side].last()) {
                break;
            }
            let Some(pair) = self.pair_at(at) else {
                account.walk.pass_forgotten();
                continue;
            };
            let is_new = |side: usize| !account.partnered[side].contains(&pair[side]);
            if account.matches(pair) || account.replaced.contains(&pair.map(Symbol::place)) {
                account.walk.advance([1, 1]);
            } else if let Some(&(side, calls)) = account.gaps.get(&pair) {
                if !replace(&mut account.has_recurrence, true) {
                    account.cost += RECURRENCE;
                    let first = account.first.as_mut().filter(|_| account.edits == 1);
                    first.into_iter().for_each(|edit| edit.recurs = true);
                }
                account.walk.advance(on_side(side, calls));
            } else if !self.is_shared(pair) && (is_new(0) || is_new(1)) && self.may_be_one_call(at)
            {
                // A root or a master has its own lines.
                account.equate(pair);
            } else {
                return Some(pair);
            }
        }
        None
    }

    fn continuations(&self, mut account: Account<'a>) -> Vec<Account<'a>> {
        let Some(pair) = self.follow(&mut account) else {
            account.is_complete = true;
            return vec![account];
        };
        let at = account.walk.at;
        if account.edits >= MAX_EDITS && at[0].max(at[1]) > self.conflict.number {
            (account.cost, account.is_complete) = (account.cost + EDIT, true);
            return vec![account];
        }
        let gaps = [0, 1].map(|side| self.gaps(&account, side, pair));
        let mut all = Vec::from_iter(self.swap(&account, &gaps));
        let gaps = (0..2).flat_map(|side| gaps[side].iter().map(move |&calls| (calls, side)));
        let mut gaps = Vec::from_iter(gaps);
        gaps.sort_unstable();
        all.extend((gaps.iter()).map(|&(calls, side)| self.with_gap(&account, pair, side, calls)));
        if self.have_parted(&account, pair) {
            let mut parted = account.edited(EditKind::Replacement, EDIT + 1, [0, 0]);
            parted.is_complete = true;
            all.push(parted);
        }
        let has_failed =
            self.conflict.kind == ConflictKind::Arguments && at == [self.conflict.number; 2];
        if self.may_be_one_call(at) && !has_failed {
            account.cost += match self.is_shared(pair) {
                true if self.take_turns(pair, at) => {
                    let is_free =
                        self.have_one_period(pair, at) || replace(&mut account.has_turns, true);
                    if is_free { 0 } else { UNEVEN_TURNS }
                }
                true => SHARED_LINE,
                false => SECOND_PARTNER,
            };
            account.equate(pair);
            account.walk = account.walk.moved([1, 1]);
            all.push(account);
        } else {
            // A rank that waits elsewhere has a reason to be absent.
            let are_familiar = (0..2).all(|side| self.is_familiar(&account, side, pair[side]));
            let cost = match (pair.contains(&Symbol::End(Ending::Elsewhere)), are_familiar) {
                (true, _) => EDIT - 1,
                (false, true) => EDIT,
                (false, false) => EDIT + STRANGER,
            };
            let mut replaced = account.edited(EditKind::Replacement, cost, [1, 1]);
            replaced.replaced.insert(pair.map(Symbol::place));
            all.push(replaced);
        }
        (self.budget).spend(all.iter().map(|it| it.equal.len()).sum());
        all
    }

    /// How many calls of `side` may be passed over to reach the other side's.
    fn gaps(&self, account: &Account, side: usize, pair: [Symbol; 2]) -> Vec<u64> {
        let (from, wanted) = (account.walk.at[side], pair[1 - side]);
        if wanted.place().is_some() && !self.is_familiar(account, 1 - side, wanted) {
            return Vec::new();
        }
        let later = self.sides[side].scan(from + 1..u64::MAX, self.budget);
        let joins = later.filter(|&(_, symbol)| {
            let mut pair = pair;
            pair[side] = symbol;
            account.matches(pair)
        });
        joins.map(|(at, _)| at - from).take(MAX_GAPS).collect()
    }

    fn with_gap(
        &self,
        account: &Account<'a>,
        pair: [Symbol; 2],
        side: usize,
        calls: u64,
    ) -> Account<'a> {
        let from = account.walk.at[side];
        let passed = self.sides[side].scan(from..from + calls, self.budget);
        let is_stranger = passed
            .into_iter()
            .any(|(_, symbol)| !self.is_familiar(account, side, symbol));
        let cost = EDIT + u32::from(is_stranger) + u32::from(calls > 1 && !is_stranger);
        let mut next = account.edited(EditKind::Gap { side, calls }, cost, on_side(side, calls));
        next.gaps.insert(pair, (side, calls));
        next
    }

    /// Each side makes the calls of its gap right after those of the other's.
    fn swap(&self, account: &Account<'a>, gaps: &[Vec<u64>; 2]) -> Option<Account<'a>> {
        let (&one, &other, at) = (gaps[0].first()?, gaps[1].first()?, account.walk.at);
        let calls = Some(one + other).filter(|&calls| calls <= MAX_SWAPPED_CALLS)?;
        let mut pairs =
            (0..calls).map(|step| self.pair_at([at[0] + step, at[1] + (step + other) % calls]));
        (pairs.all(|pair| pair.is_some_and(|pair| account.matches(pair))))
            .then(|| account.edited(EditKind::Swap, EDIT - 1, [calls; 2]))
    }

    /// One side stays with calls that both have made, and the other never comes back to any.
    fn have_parted(&self, account: &Account, pair: [Symbol; 2]) -> bool {
        (0..2).any(|gone| {
            let from = account.walk.at[gone];
            let mut rest = self.sides[gone].scan(from..u64::MAX, self.budget);
            self.sides[gone].has(pair[1 - gone])
                && pair[gone].place().is_some()
                && rest.all(|(_, symbol)| !self.is_familiar(account, gone, symbol))
        })
    }
}
