//! Memory of a running process that can tell afterwards whether what was read has changed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::memory::{Memory, PAGE};

const PAGE_BYTES: usize = PAGE as usize;
const MAX_RUN_PAGES: usize = 128;

/// Fetches whole pages, and more at a time while reads go upward, since queue libraries read
/// four bytes at a time.
pub struct Steady<M> {
    source: M,
    /// None for a page that is not readable.
    pages: RefCell<BTreeMap<u64, Option<Box<Page>>>>,
    /// The end and length of the last fetch.
    last_run: Cell<(u64, usize)>,
    buffer: RefCell<Vec<u8>>,
}

struct Page {
    bytes: [u8; PAGE_BYTES],
    /// A bit for each byte that was handed out. Its neighbours may be busy counters.
    used: [u8; PAGE_BYTES / 8],
}

impl<M: Memory> Steady<M> {
    pub fn new(source: M) -> Self {
        Self {
            source,
            pages: RefCell::default(),
            last_run: Cell::new((0, 1)),
            buffer: RefCell::default(),
        }
    }

    pub fn forget(&self) {
        self.pages.take();
    }

    pub fn is_unchanged(&self) -> bool {
        let pages = self.pages.borrow();
        let read = pages
            .iter()
            .filter_map(|(&at, page)| Some((at, page.as_deref()?)));
        let used: Vec<_> = read
            .filter(|(_, page)| page.used != [0; PAGE_BYTES / 8])
            .collect();
        let runs = used.chunk_by(|a, b| a.0 + PAGE == b.0);
        runs.flat_map(|run| run.chunks(MAX_RUN_PAGES)).all(|run| {
            self.with_pages(run[0].0, run.len(), |now| {
                now.len() == run.len()
                    && run.iter().zip(now).all(|((_, page), now)| page.agrees(now))
            })
        })
    }

    fn with_pages<T>(
        &self,
        at: u64,
        count: usize,
        visit: impl FnOnce(&[[u8; PAGE_BYTES]]) -> T,
    ) -> T {
        let mut buffer = self.buffer.borrow_mut();
        if buffer.len() < count * PAGE_BYTES {
            buffer.resize(count * PAGE_BYTES, 0);
        }
        let length = self.source.read(at, &mut buffer[..count * PAGE_BYTES]);
        visit(buffer[..length].as_chunks().0)
    }

    fn fetch(&self, at: u64, pages: &mut BTreeMap<u64, Option<Box<Page>>>) {
        let (end, count) = self.last_run.get();
        let count = if at == end {
            (count * 2).min(MAX_RUN_PAGES)
        } else {
            1
        };
        self.last_run
            .set((at.wrapping_add(count as u64 * PAGE), count));
        self.with_pages(at, count, |fetched| {
            for (&bytes, address) in fetched.iter().zip((at..).step_by(PAGE_BYTES)) {
                let used = [0; PAGE_BYTES / 8];
                pages
                    .entry(address)
                    .or_insert_with(|| Some(Box::new(Page { bytes, used })));
            }
        });
        pages.entry(at).or_insert(None);
    }
}

impl Page {
    fn agrees(&self, now: &[u8; PAGE_BYTES]) -> bool {
        let is_used = |index: usize| self.used[index / 8] >> (index % 8) & 1 != 0;
        self.bytes == *now || (0..PAGE_BYTES).all(|i| self.bytes[i] == now[i] || !is_used(i))
    }

    fn copy_out(&mut self, start: usize, buffer: &mut [u8]) -> usize {
        let count = buffer.len().min(PAGE_BYTES - start);
        buffer[..count].copy_from_slice(&self.bytes[start..start + count]);
        (start..start + count).for_each(|index| self.used[index / 8] |= 1 << (index % 8));
        count
    }
}

impl<M: Memory> Memory for Steady<M> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let (mut pages, mut done) = (self.pages.borrow_mut(), 0);
        while let (Some(at), true) = (address.checked_add(done as u64), done < buffer.len()) {
            let start = at & !(PAGE - 1);
            match pages.get_mut(&start) {
                Some(Some(page)) => {
                    done += page.copy_out((at - start) as usize, &mut buffer[done..])
                }
                Some(None) => break,
                None => self.fetch(start, &mut pages),
            }
        }
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Copies;

    struct Changing(RefCell<Copies>);

    impl Memory for Changing {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            self.0.borrow().read(address, buffer)
        }
    }

    #[test]
    fn only_a_change_of_bytes_that_were_read_counts() {
        let steady = Steady::new(Changing(RefCell::default()));
        let set = |index: usize| {
            let mut bytes = vec![0; 2 * PAGE_BYTES];
            bytes[index] = 1;
            steady.source.0.borrow_mut().insert(PAGE, bytes);
        };
        set(0);
        assert_eq!(steady.word(2 * PAGE - 4), Some(0));
        for (index, unchanged) in [(4091, true), (4092, false), (4099, false), (4100, true)] {
            set(index);
            assert_eq!(steady.is_unchanged(), unchanged, "{index}");
        }
    }
}
