//! A word for each of a few frames. Only a frame's own thread touches its word.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

/// Further frames get no mark.
const MAX_MARKS: usize = 256;

pub struct Marks {
    count: AtomicUsize,
    /// No place from this one on has ever been used.
    end: AtomicUsize,
    frames: [AtomicUsize; MAX_MARKS],
    words: [AtomicU64; MAX_MARKS],
}

impl Marks {
    pub const fn empty() -> Self {
        Self {
            count: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            frames: [const { AtomicUsize::new(0) }; MAX_MARKS],
            words: [const { AtomicU64::new(0) }; MAX_MARKS],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    pub fn add(&self, frame: usize, word: u64) {
        let claim = |it: &AtomicUsize| it.compare_exchange(0, frame, Acquire, Relaxed).is_ok();
        if let Some(index) = self.frames.iter().position(claim) {
            self.words[index].store(word, Relaxed);
            self.end.fetch_max(index + 1, Relaxed);
            self.count.fetch_add(1, Relaxed);
        }
    }

    pub fn take(&self, frame: usize) -> Option<u64> {
        (!self.is_empty()).then_some(())?;
        let mut used = self.frames.iter().take(self.end.load(Relaxed));
        let index = used.position(|it| it.load(Relaxed) == frame)?;
        let word = self.words[index].load(Relaxed);
        self.frames[index].store(0, Release);
        self.count.fetch_sub(1, Relaxed);
        Some(word)
    }
}
