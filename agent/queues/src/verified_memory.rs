//! Memory of a running process that can tell afterwards whether what was read has changed.

use std::cell::RefCell;
use std::collections::HashMap;

use whyhang_model::gap::QueueReason;
use whyhang_target::memory::{Memory, PAGE};

const PAGE_BYTES: usize = PAGE as usize;
const MAX_RUN_PAGES: usize = 128;
const ATTEMPTS: usize = 3;

/// Fetches whole pages, and more at a time while reads go upward, since queue libraries read
/// four bytes at a time.
pub struct VerifiedMemory<M> {
    source: M,
    cache: RefCell<PageCache>,
}

#[derive(Default)]
struct PageCache {
    runs: Vec<PageRun>,
    /// The run that has a page; none if it is not readable.
    index: HashMap<u64, Option<usize>>,
    /// The page that was read last, and its run. Most reads follow one in the same page.
    latest: Option<(u64, usize)>,
}

struct PageRun {
    start: u64,
    bytes: Vec<u8>,
    /// A bit for each byte that was handed out. Its neighbours may be busy counters.
    used: Vec<u8>,
}

impl<M: Memory> VerifiedMemory<M> {
    pub fn new(source: M) -> Self {
        let cache = RefCell::default();
        Self { source, cache }
    }

    pub fn forget(&self) {
        self.cache.take();
    }

    /// A live rank is not stopped, so a result counts only if every byte that went into it is the
    /// same afterwards.
    pub fn until_unchanged<T>(
        &self,
        in_core: bool,
        read: impl Fn() -> Result<T, QueueReason>,
    ) -> Result<T, QueueReason> {
        for _ in 0..ATTEMPTS {
            self.forget();
            let result = read();
            if in_core || self.is_unchanged() {
                return result;
            }
        }
        Err(QueueReason::KeptChanging)
    }

    pub fn is_unchanged(&self) -> bool {
        let mut buffer = Vec::new();
        self.cache.borrow().runs.iter().all(|run| {
            buffer.resize(buffer.len().max(run.bytes.len()), 0);
            let length = self.source.read(run.start, &mut buffer[..run.bytes.len()]);
            let now = &buffer[..length];
            let is_used = |index: &usize| run.used[index / 8] >> (index % 8) & 1 != 0;
            run.bytes == now
                || (0..run.bytes.len())
                    .filter(is_used)
                    .all(|i| now.get(i) == Some(&run.bytes[i]))
        })
    }
}

impl PageCache {
    fn run_with(&mut self, page: u64, source: &impl Memory) -> Option<&mut PageRun> {
        let run = match self.latest {
            Some((latest, run)) if latest == page => run,
            _ => self
                .index
                .get(&page)
                .copied()
                .unwrap_or_else(|| self.fetch(page, source))?,
        };
        self.latest = Some((page, run));
        self.runs.get_mut(run)
    }

    fn fetch(&mut self, start: u64, source: &impl Memory) -> Option<usize> {
        let continued = self
            .runs
            .last()
            .filter(|run| run.start + run.bytes.len() as u64 == start);
        let length = continued.map_or(PAGE_BYTES, |run| {
            (2 * run.bytes.len()).min(MAX_RUN_PAGES * PAGE_BYTES)
        });
        let bytes = source.bytes(start, length);
        for page in (start..=u64::MAX)
            .step_by(PAGE_BYTES)
            .take(bytes.len() / PAGE_BYTES)
        {
            self.index.entry(page).or_insert(Some(self.runs.len()));
        }
        if !bytes.is_empty() {
            let used = vec![0; bytes.len().div_ceil(8)];
            self.runs.push(PageRun { start, bytes, used });
        }
        *self.index.entry(start).or_default()
    }
}

impl<M: Memory> Memory for VerifiedMemory<M> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let (mut cache, mut done) = (self.cache.borrow_mut(), 0);
        while let (Some(at), true) = (address.checked_add(done as u64), done < buffer.len()) {
            let Some(run) = cache.run_with(at & !(PAGE - 1), &self.source) else {
                break;
            };
            let first = (at - run.start) as usize;
            let count = (buffer.len() - done).min(PAGE_BYTES - first % PAGE_BYTES);
            buffer[done..done + count].copy_from_slice(&run.bytes[first..first + count]);
            (first..first + count).for_each(|index| run.used[index / 8] |= 1 << (index % 8));
            done += count;
        }
        done
    }
}

#[cfg(test)]
mod tests {
    use whyhang_target::memory::Copies;

    use super::*;

    struct Changing(RefCell<Copies>);

    impl Memory for Changing {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            self.0.borrow().read(address, buffer)
        }
    }

    #[test]
    fn only_a_change_of_bytes_that_were_read_counts() {
        let memory = VerifiedMemory::new(Changing(RefCell::default()));
        let set = |index: usize| {
            let mut bytes = vec![0; 2 * PAGE_BYTES];
            bytes[index] = 1;
            memory.source.0.borrow_mut().insert(PAGE, bytes);
        };
        set(0);
        assert_eq!(memory.word(2 * PAGE - 4), Some(0));
        for (index, unchanged) in [(4091, true), (4092, false), (4099, false), (4100, true)] {
            set(index);
            assert_eq!(memory.is_unchanged(), unchanged, "{index}");
        }
    }
}
