//! Memory of a running process that can tell afterwards whether what was read has changed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use whyhang_model::gap::QueueReason;
use whyhang_target::memory::{MAX_GATHERED, Memory, PAGE};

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
    /// From the first of those to the last.
    span: Range<usize>,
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
        let (cache, mut buffer) = (self.cache.borrow(), Vec::new());
        let mut runs = cache
            .runs
            .iter()
            .filter(|run| !run.span.is_empty())
            .peekable();
        while runs.peek().is_some() {
            let (mut batch, mut length) = (Vec::new(), 0);
            while batch.len() < MAX_GATHERED
                && let Some(run) = runs.next_if(|_| length < MAX_RUN_PAGES * PAGE_BYTES)
            {
                length += run.span.len();
                batch.push(run);
            }
            buffer.resize(buffer.len().max(length), 0);
            let ranges = Vec::from_iter(batch.iter().map(|run| run.addresses()));
            let is_readable = self.source.gather(&ranges, &mut buffer[..length]);
            let mut now = &buffer[..];
            let mut is_same = |run: &PageRun| {
                (now.split_off(..run.span.len())).is_some_and(|now| run.agrees_with(now))
            };
            if !is_readable || !batch.into_iter().all(&mut is_same) {
                return false;
            }
        }
        true
    }
}

impl PageRun {
    fn addresses(&self) -> Range<u64> {
        self.start + self.span.start as u64..self.start + self.span.end as u64
    }

    /// `now` is what its span holds now.
    fn agrees_with(&self, now: &[u8]) -> bool {
        let is_used = |index: usize| self.used[index / 8] >> (index % 8) & 1 != 0;
        let mut pairs = self.span.clone().zip(now);
        self.bytes[self.span.clone()] == *now
            || pairs.all(|(index, &byte)| byte == self.bytes[index] || !is_used(index))
    }

    fn mark_used(&mut self, range: Range<usize>) {
        self.span = match self.span.is_empty() {
            true => range.clone(),
            false => self.span.start.min(range.start)..self.span.end.max(range.end),
        };
        range.for_each(|index| self.used[index / 8] |= 1 << (index % 8));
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
            self.runs.push(PageRun {
                start,
                bytes,
                used,
                span: 0..0,
            });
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
            run.mark_used(first..first + count);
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

    #[test]
    fn a_change_in_any_of_thousands_of_pages_of_a_live_process_is_found() {
        use std::sync::atomic::AtomicU8;
        use std::sync::atomic::Ordering::SeqCst;

        const STRIDE: usize = 3 * PAGE_BYTES;
        let count = MAX_GATHERED + 10;
        let bytes = Vec::from_iter((0..count * STRIDE).map(|_| AtomicU8::new(0)));
        let own = whyhang_model::Pid(std::process::id() as i32);
        let memory = VerifiedMemory::new(whyhang_target::process::LiveMemory(own));
        for at in (0..count).flat_map(|it| [it * STRIDE, it * STRIDE + 2]) {
            assert_eq!(memory.array(bytes[at].as_ptr() as u64), Some([0]));
        }
        for first in [0, MAX_GATHERED - 1, MAX_GATHERED, count - 1].map(|it| it * STRIDE) {
            for (at, is_used) in [(first, true), (first + 1, false), (first + 2, true)] {
                bytes[at].store(1, SeqCst);
                assert_eq!(memory.is_unchanged(), !is_used, "{at}");
                bytes[at].store(0, SeqCst);
            }
        }
    }
}
