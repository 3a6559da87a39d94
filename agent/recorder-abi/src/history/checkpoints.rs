//! Digests of a history at even distances, which bracket a difference among forgotten calls.

use super::{Words, mix};

pub const CHECKPOINT_WORDS: usize = 3;
const MAX_CHECKPOINTS: usize = 512;
const FIRST_DISTANCE: u64 = 256;

#[derive(Default)]
pub struct Checkpoints<W> {
    signatures: u64,
    paths: u64,
    words: W,
    used: usize,
    /// How often their distance has been doubled.
    thinnings: u32,
}

impl<W: Words> Checkpoints<W> {
    pub fn words(&self) -> &[u64] {
        &self.words[..self.used]
    }

    #[inline(always)]
    pub fn digest(&mut self, signature: u64, path: u64) {
        self.signatures = mix(self.signatures, signature);
        self.paths = mix(self.paths, path);
    }

    /// Keeps the digests if this call is due for that. Gives the number of the next that is.
    pub fn note(&mut self, number: u64) -> u64 {
        if number.is_multiple_of(self.distance()) {
            let larger = (2 * self.used).max(2 * CHECKPOINT_WORDS);
            if self.used == self.words.len()
                && (larger > MAX_CHECKPOINTS * CHECKPOINT_WORDS
                    || self.words.grow(larger).is_none())
            {
                self.thin();
            }
            let is_due = number.is_multiple_of(self.distance());
            let place = self.words.get_mut(self.used..self.used + CHECKPOINT_WORDS);
            if let Some(place) = place.filter(|_| is_due) {
                place.copy_from_slice(&[number, self.signatures, self.paths]);
                self.used += CHECKPOINT_WORDS;
            }
        }
        (number + 1).next_multiple_of(self.distance())
    }

    fn distance(&self) -> u64 {
        FIRST_DISTANCE << self.thinnings
    }

    fn thin(&mut self) {
        self.thinnings += 1;
        for at in (0..core::mem::take(&mut self.used)).step_by(CHECKPOINT_WORDS) {
            if self.words[at].is_multiple_of(self.distance()) {
                self.words.copy_within(at..at + CHECKPOINT_WORDS, self.used);
                self.used += CHECKPOINT_WORDS;
            }
        }
    }
}
