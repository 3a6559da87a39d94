//! The sets of ranks that the page's script filters by. `templates/ranks.js` reads them.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use foldhash::HashMap;
use whyhang_model::RankSet;

use whyhang_analysis::wording::english;

const MAX_BYTES: usize = 2_800_000;
/// The script may visit each run of each set at every click.
const MAX_RUNS: usize = 20_000_000;

#[derive(Default)]
pub struct Sets {
    pub encoded: Vec<String>,
    /// Some set found no room.
    pub is_short: bool,
    indexes: HashMap<String, usize>,
    bytes: usize,
    runs: usize,
}

/// A set as the page shows it.
#[derive(Default)]
pub struct Ranks {
    /// Without one, the set can neither be clicked nor filtered.
    pub index: Option<usize>,
    /// `ranks 0-5,7`
    pub words: String,
    /// `7 ranks`
    pub count: String,
}

impl Ranks {
    /// For a set that is only named.
    pub fn plain(ranks: &RankSet) -> Self {
        Self {
            index: None,
            words: english::ranks_or_job(ranks),
            count: english::count(ranks.len(), "rank"),
        }
    }
}

impl Sets {
    pub fn add(&mut self, ranks: &RankSet) -> Ranks {
        let (encoded, runs) = encode(ranks);
        let index = self.indexes.get(&encoded).copied().or_else(|| {
            let (bytes, runs) = (self.bytes + encoded.len(), self.runs + runs);
            if bytes > MAX_BYTES || runs > MAX_RUNS {
                return None;
            }
            (self.bytes, self.runs) = (bytes, runs);
            self.indexes.insert(encoded.clone(), self.encoded.len());
            self.encoded.push(encoded);
            Some(self.encoded.len() - 1)
        });
        self.is_short |= index.is_none();
        Ranks {
            index,
            ..Ranks::plain(ranks)
        }
    }
}

/// Gives the number of runs too. A stretch of runs with one length and one distance between them
/// is `distance << 2 | flags`, then the length and the count, each only if it is not 1. So a
/// stride costs a few bytes, and a scattered rank one or two.
pub fn encode(ranks: &RankSet) -> (String, usize) {
    let mut end = 0;
    let steps = ranks.ranges().map(|range| {
        let (first, last) = range.into_inner();
        (
            first - std::mem::replace(&mut end, last + 1),
            last + 1 - first,
        )
    });
    let (mut steps, mut numbers, mut runs) = (steps.peekable(), Vec::<u32>::new(), 0);
    while let Some(step @ (distance, length)) = steps.next() {
        let count = 1 + std::iter::from_fn(|| steps.next_if_eq(&step)).count() as u32;
        numbers.push(distance << 2 | u32::from(count > 1) << 1 | u32::from(length > 1));
        numbers.extend([length, count].into_iter().filter(|&number| number > 1));
        runs += count as usize;
    }
    let bytes = postcard::to_stdvec(&numbers).expect("a list of numbers has an encoding");
    (BASE64_STANDARD_NO_PAD.encode(bytes), runs)
}

#[cfg(test)]
mod tests {
    use whyhang_model::Rank;

    use super::*;

    #[test]
    fn a_stride_costs_a_few_bytes_and_a_set_past_the_limit_is_only_named() {
        let stride: RankSet = (3..100_000).step_by(5).map(Rank).collect();
        assert_eq!(encode(&stride), ("AwwSn5wB".to_owned(), 20_000));
        let mut sets = Sets {
            bytes: MAX_BYTES - 8,
            ..Sets::default()
        };
        let twice = [&stride, &stride].map(|ranks| sets.add(ranks).index);
        assert_eq!((twice, sets.is_short), ([Some(0); 2], false));
        let late = sets.add(&Rank(7).into());
        assert_eq!(
            (late.index, &*late.words, sets.is_short),
            (None, "rank 7", true)
        );
    }
}
