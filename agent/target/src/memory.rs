//! The one way in which a target's memory is read.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

/// The smallest page on any processor. Memory is readable, or not, in aligned pieces of this size.
pub const PAGE: u64 = 4096;

/// Linux takes no more in one call.
pub const MAX_GATHERED: usize = 1024;

pub trait Memory {
    /// Fills as much of `buffer` as is readable from `address` on, and says how much that was.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// Reads up to [`MAX_GATHERED`] ranges, which together are as long as `buffer`, one after the
    /// other. False unless all of them are readable.
    fn gather(&self, ranges: &[Range<u64>], buffer: &mut [u8]) -> bool {
        gather_singly(self, ranges, buffer)
    }

    fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]>
    where
        Self: Sized,
    {
        let mut bytes = [0; N];
        (self.read(address, &mut bytes) == N).then_some(bytes)
    }

    fn word(&self, address: u64) -> Option<u64>
    where
        Self: Sized,
    {
        self.array(address).map(u64::from_le_bytes)
    }

    /// Up to `length` bytes.
    fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = self.read(address, &mut bytes);
        bytes.truncate(count);
        bytes
    }

    /// A C string, cut at `limit` bytes. Nothing past its end is read.
    fn c_string(&self, address: u64, limit: usize) -> Vec<u8>
    where
        Self: Sized,
    {
        let bytes = (address..=u64::MAX)
            .take(limit)
            .map_while(|at| self.array(at));
        bytes
            .map(|[byte]| byte)
            .take_while(|&byte| byte != 0)
            .collect()
    }

    fn string(&self, address: u64, limit: usize) -> String
    where
        Self: Sized,
    {
        String::from_utf8_lossy(&self.c_string(address, limit)).into_owned()
    }
}

/// [`Memory::gather`] with a read for each range.
pub fn gather_singly(
    memory: &(impl Memory + ?Sized),
    ranges: &[Range<u64>],
    mut buffer: &mut [u8],
) -> bool {
    ranges.iter().all(|range| {
        let piece = buffer.split_off_mut(..(range.end - range.start) as usize);
        piece.is_some_and(|piece| memory.read(range.start, piece) == piece.len())
    })
}

/// Has `piece` read on until the buffer is full, or it reads nothing.
pub fn read_in_pieces(
    start: u64,
    buffer: &mut [u8],
    piece: impl Fn(u64, &mut [u8]) -> usize,
) -> usize {
    let mut done = 0;
    while let (Some(at), true) = (start.checked_add(done as u64), done < buffer.len()) {
        match piece(at, &mut buffer[done..]) {
            0 => break,
            count => done += count,
        }
    }
    done
}

/// Pieces of memory that were copied at one moment.
#[derive(Default)]
pub struct Copies(BTreeMap<u64, Vec<u8>>);

impl Copies {
    pub fn insert(&mut self, address: u64, bytes: Vec<u8>) {
        self.0.insert(address, bytes);
    }

    /// Copies what is missing of the `length` bytes at `address`.
    pub fn add(&mut self, from: &impl Memory, address: u64, length: u64) {
        let known = self.tail(address).len() as u64;
        if let (Some(start), true) = (address.checked_add(known), known < length) {
            self.insert(start, from.bytes(start, (length - known) as usize));
        }
    }

    /// The bytes from `address` to the end of the piece that holds it.
    fn tail(&self, address: u64) -> &[u8] {
        // A short piece may lie within a longer one that starts before it.
        let mut pieces = self.0.range(..=address).rev().take(2);
        let tail = pieces.find_map(|(start, bytes)| {
            let tail = bytes.get((address - start) as usize..);
            tail.filter(|tail| !tail.is_empty())
        });
        tail.unwrap_or_default()
    }

    /// Reads piece by piece, and lets `missing` supply bytes where there is no piece.
    fn read_or(
        &self,
        address: u64,
        buffer: &mut [u8],
        missing: impl Fn(u64, &mut [u8]) -> usize,
    ) -> usize {
        read_in_pieces(address, buffer, |at, rest| {
            let tail = self.tail(at);
            let count = tail.len().min(rest.len());
            rest[..count].copy_from_slice(&tail[..count]);
            if count > 0 { count } else { missing(at, rest) }
        })
    }
}

impl Memory for Copies {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.read_or(address, buffer, |_, _| 0)
    }
}

/// Copies, backed by pages that are fetched later, once each, when the copies fall short.
pub struct Backed<'a, M> {
    copies: &'a Copies,
    source: &'a M,
    late: RefCell<Copies>,
}

impl<'a, M: Memory> Backed<'a, M> {
    /// 32 MiB: two pages for each frame of the deepest stack.
    const MAX_LATE_PAGES: usize = 8192;

    pub fn new(copies: &'a Copies, source: &'a M) -> Self {
        let late = RefCell::default();
        Self {
            copies,
            source,
            late,
        }
    }

    /// The pages that were fetched late and held something.
    pub fn late_pages(&self) -> Vec<u64> {
        let late = self.late.borrow();
        let filled = late.0.iter().filter(|(_, bytes)| !bytes.is_empty());
        filled.map(|(&page, _)| page).collect()
    }
}

impl<M: Memory> Memory for Backed<'_, M> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.copies.read_or(address, buffer, |address, buffer| {
            let (mut late, page) = (self.late.borrow_mut(), address & !(PAGE - 1));
            if !late.0.contains_key(&page) && late.0.len() < Self::MAX_LATE_PAGES {
                late.insert(page, self.source.bytes(page, PAGE as usize));
            }
            let in_page = buffer.len().min((PAGE - (address - page)) as usize);
            late.read(address, &mut buffer[..in_page])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_win_over_later_memory_and_reads_stop_at_holes() {
        let (mut early, mut later) = (Copies::default(), Copies::default());
        early.insert(PAGE - 2, vec![1; 2]);
        later.insert(0, vec![2; 2 * PAGE as usize]);
        let memory = Backed::new(&early, &later);
        assert_eq!(memory.bytes(PAGE - 2, 2), [1, 1]);
        assert!(memory.late_pages().is_empty());
        assert_eq!(memory.bytes(PAGE - 2, 4), [1, 1, 2, 2]);
        assert_eq!(memory.bytes(2 * PAGE - 1, 4), [2]);
        assert_eq!(memory.word(u64::MAX - 3), None);
        assert_eq!(memory.late_pages(), [PAGE]);
    }
}
