extern crate std;

use core::ops::{Deref, DerefMut};
use std::vec::Vec;

use super::*;

/// An array that cannot grow past `LIMIT` words.
#[derive(Default)]
struct Limited<const LIMIT: usize>(Vec<u64>);

impl<const LIMIT: usize> Deref for Limited<LIMIT> {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.0
    }
}

impl<const LIMIT: usize> DerefMut for Limited<LIMIT> {
    fn deref_mut(&mut self) -> &mut [u64] {
        &mut self.0
    }
}

impl<const LIMIT: usize> Words for Limited<LIMIT> {
    fn grow(&mut self, length: usize) -> Option<()> {
        (length <= LIMIT).then(|| self.0.resize(length, 0))
    }
}

type Unlimited = Compressor<Limited<{ usize::MAX }>>;

fn packed(place: u64, first_path: u16) -> PackedCall {
    PackedCall::new(7, (place / 100) as i32, 3, first_path + place as u16 % 100)
}

/// As the recorder does it. Each rank numbers paths in its own way, from `first_path` on.
fn compress<W: Words>(places: &[u64], first_path: u16) -> Compressor<W> {
    let mut compressor = Compressor::default();
    for &place in places {
        let (call, digest) = (packed(place, first_path), mix(1, place % 100));
        match compressor.foresees(call) {
            true => compressor.push_foreseen(call, digest),
            false => compressor.push(call, digest),
        }
    }
    compressor
}

fn segments_of<W: Words>(compressor: &Compressor<W>) -> Vec<RawSegment<'_>> {
    latest_first(compressor.segments(), compressor.length()).collect()
}

/// Checks all that is remembered, and says how many calls are not.
fn forgotten<W: Words>(compressor: &Compressor<W>, places: &[u64]) -> u64 {
    let mut end = places.len() as u64;
    for segment in segments_of(compressor) {
        assert_eq!(segment.start + segment.length, end);
        let made = places[segment.start as usize..end as usize].iter();
        let kept = segment.cycle.iter().cycle().take(segment.length as usize);
        assert!(made.map(|&place| packed(place, 1).0).eq(kept.copied()));
        end = segment.start;
    }
    end
}

fn random(state: &mut u64, below: u64) -> u64 {
    *state = mix(*state, 1);
    (*state >> 32) % below
}

/// Loops within loops, of which some have a fixed trip count.
fn program(state: &mut u64, depth: u32, places: &mut Vec<u64>) {
    for _ in 0..=random(state, 3) {
        let (body, trips) = (random(state, 1 << 30), random(state, 14));
        for _ in 0..trips * u64::from(depth > 0) {
            match body % 3 {
                0 => program(state, depth - 1, places),
                _ => program(&mut { body }, depth - 1, places),
            }
        }
        places.push(random(state, 5));
    }
}

#[test]
fn expanding_gives_back_the_calls_with_any_amount_of_memory() {
    for seed in 0..150 {
        let mut places = Vec::new();
        program(&mut mix(seed, 5), 3, &mut places);
        let whole: Unlimited = compress(&places, 1);
        assert_eq!(forgotten(&whole, &places), 0, "{seed}");
        let is_last_known = |forgotten| forgotten < places.len() as u64;
        assert!(is_last_known(forgotten(
            &compress::<Limited<16>>(&places, 1),
            &places
        )));
        assert!(is_last_known(forgotten(
            &compress::<Limited<100>>(&places, 1),
            &places
        )));
        assert!(compress::<Limited<0>>(&places, 1).segments().is_empty());

        let other_rank: Unlimited = compress(&places, 901);
        let shape = |it| Vec::from_iter(segments_of(it).iter().map(|s| (s.start, s.cycle.len())));
        assert_eq!(shape(&whole), shape(&other_rank));
        assert_eq!(whole.checkpoints(), other_rank.checkpoints());
    }
}

#[test]
fn more_rounds_of_a_regular_loop_take_no_more_segments() {
    let mut state = 1;
    let inner = [[1, 1, 1, 2].repeat(40), [3].into(), [4].repeat(30)].concat();
    let nested = [inner.repeat(9), [5, 6].into()].concat();
    let same_places = [[1].repeat(20), [2].into(), [1].repeat(30), [2].into()].concat();
    let shuffled = Vec::from_iter((0..700).map(|_| random(&mut state, 3)));
    let rotating_root = Vec::from_iter((0..1000).flat_map(|root| [100 * root + 1, 2]));
    for step in [
        [1].into(),
        inner,
        nested,
        same_places,
        shuffled,
        rotating_root,
    ] {
        let count = |calls: usize| {
            let places = [[9].into(), step.repeat(calls / step.len())].concat();
            let compressor: Unlimited = compress(&places, 1);
            assert_eq!(forgotten(&compressor, &places), 0);
            segments_of(&compressor).len()
        };
        assert_eq!(count(20_000), count(60_000), "a step of {}", step.len());
    }
}

#[test]
fn a_million_calls_of_a_solver_with_irregular_trip_counts_are_all_kept() {
    let (mut places, mut state) = (Vec::new(), 1);
    while places.len() < 1_000_000 {
        places.extend([1, 2, 3]);
        places.extend([4, 5].repeat(10 + random(&mut state, 40) as usize));
    }
    let compressor: Unlimited = compress(&places, 1);
    assert_eq!(forgotten(&compressor, &places), 0);
}

#[test]
fn checkpoints_bracket_a_difference_among_forgotten_calls() {
    let mut state = 1;
    let mut places = Vec::from_iter((0..600_000).map(|_| random(&mut state, 8)));
    let one: Unlimited = compress(&places, 1);
    assert!(forgotten(&one, &places) > 200_000);
    assert!(one.segments().len() <= MAX_SEGMENT_WORDS);
    places[100_000] += 1;
    places[200_000] += 100;
    let other: Unlimited = compress(&places, 1);
    let [one, other] = [&one, &other].map(|it| it.checkpoints().as_chunks::<3>().0);
    assert!((256..=512).contains(&one.len()));
    for (one, other) in one.iter().zip(other) {
        assert_eq!((one[0], one[0] % 2048), (other[0], 0));
        assert_eq!(one[1] == other[1], one[0] <= 200_000);
        assert_eq!(one[2] == other[2], one[0] <= 100_000);
    }
}
