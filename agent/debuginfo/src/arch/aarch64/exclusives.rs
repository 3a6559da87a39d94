//! Atomic sequences, from an exclusive load to its store. Any trap between the two makes that
//! store fail, so a thread that is stepped through one never gets past it.

use whyhang_target::arch::aarch64::INSTRUCTION_BYTES;

use super::branches::Branch;

/// Compilers' sequences have fewer than ten.
pub const MAX_INSTRUCTIONS: usize = 32;

pub struct Sequence {
    pub start: u64,
    /// Those from which a store can be reached.
    pub inside: Vec<u64>,
    /// Where it is left, after a store or without one.
    pub ends: Vec<u64>,
    /// It may go back to its load, as a lock does that is taken.
    pub spins: bool,
}

/// `ldxr`, `stxr` and their kin, but not `casp`, which shares their encoding.
fn is_exclusive(word: u32) -> bool {
    word & 0x3f80_0000 == 0x0800_0000 && word & 0x8020_0000 != 0x0020_0000
}

fn is_store(word: u32) -> bool {
    is_exclusive(word) && word >> 22 & 1 == 0
}

fn is_load(word: u32) -> bool {
    is_exclusive(word) && !is_store(word)
}

impl Sequence {
    /// The one whose load lies at `start`. Its parts may lie in any order.
    pub fn at(start: u64, fetch: impl Fn(u64) -> Option<u32>) -> Option<Self> {
        const CLREX: [u32; 2] = [0xd503_305f, 0xffff_f0ff];
        fetch(start).filter(|&word| is_load(word))?;
        let after = |address: u64| address.wrapping_add(INSTRUCTION_BYTES);
        let successors = |address: u64| match fetch(address) {
            Some(word) if address != start && is_exclusive(word) => Vec::new(),
            // A system call ends it too.
            Some(word) if word & CLREX[1] == CLREX[0] || word >> 24 == 0xd4 => Vec::new(),
            Some(word) => match Branch::of(word, address) {
                None => vec![after(address)],
                Some(Branch::Jump(to)) => vec![to],
                Some(Branch::Conditional(to)) => vec![to, after(address)],
                Some(_) => Vec::new(),
            },
            None => Vec::new(),
        };
        let (mut reached, mut done) = (vec![start], 0);
        while let Some(&address) = reached.get(done).filter(|_| done < MAX_INSTRUCTIONS) {
            for to in successors(address) {
                reached.extend((!reached.contains(&to)).then_some(to));
            }
            done += 1;
        }
        let is_last = |&address: &u64| fetch(address).is_some_and(is_store);
        let mut inside = Vec::from_iter(reached.iter().copied().filter(is_last));
        let mut ends = Vec::from_iter(inside.iter().copied().map(after));
        let leads_in = |address: &u64, inside: &[u64]| {
            let is_in = |to: &u64| *to != start && inside.contains(to);
            !inside.contains(address) && successors(*address).iter().any(is_in)
        };
        while let Some(&address) = reached.iter().find(|it| leads_in(it, &inside)) {
            inside.push(address);
        }
        inside.contains(&start).then_some(())?;
        ends.extend(inside.iter().flat_map(|&address| successors(address)));
        // A loop may be laid out with its store just before its load.
        let spins = ends.contains(&start);
        ends.retain(|end| !inside.contains(end));
        ends.sort_unstable();
        ends.dedup();
        Some(Self {
            start,
            inside,
            ends,
            spins,
        })
    }
}
