//! No damage to a valid input is fatal to a parser. The mutations are seeded, so runs repeat.

mod seeds;
mod targets;
mod trace_seeds;

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::targets::{PARSERS, Parser};
use crate::support::repository;

#[derive(Clone, Debug)]
enum Mutation {
    Set(Index, u8),
    /// Lengths and offsets fail at their extremes.
    Fill(Index, usize, u8),
    Insert(Index, Index, usize),
    Remove(Index, usize),
    CutOff(Index),
}

fn mutation() -> impl Strategy<Value = Mutation> {
    let (at, length) = (any::<Index>, || 1..=8usize);
    let extreme = proptest::sample::select(&[0, 0x7f, 0x80, 0xff][..]);
    prop_oneof![
        8 => (at(), any::<u8>()).prop_map(|(at, byte)| Mutation::Set(at, byte)),
        4 => (at(), length(), extreme).prop_map(|(at, n, byte)| Mutation::Fill(at, n, byte)),
        1 => (at(), at(), length()).prop_map(|(at, from, n)| Mutation::Insert(at, from, n)),
        1 => (at(), length()).prop_map(|(at, n)| Mutation::Remove(at, n)),
        1 => at().prop_map(Mutation::CutOff),
    ]
}

fn apply(mutation: &Mutation, bytes: &mut Vec<u8>) {
    let size = bytes.len();
    if size == 0 {
        return;
    }
    let range = |at: &Index, length: usize| at.index(size)..size.min(at.index(size) + length);
    match mutation {
        Mutation::Set(at, byte) => bytes[at.index(size)] = *byte,
        Mutation::Fill(at, length, byte) => bytes[range(at, *length)].fill(*byte),
        Mutation::Insert(at, from, length) => {
            let copy = bytes[range(from, *length)].to_vec();
            bytes.splice(range(at, 0), copy);
        }
        Mutation::Remove(at, length) => drop(bytes.drain(range(at, *length))),
        Mutation::CutOff(at) => bytes.truncate(at.index(size)),
    }
}

/// Panics in whyhang's source, also those that it catches and turns into gaps.
static PANICS: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn note_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        if info
            .location()
            .is_none_or(|at| !at.file().contains("tests/"))
        {
            PANICS.lock().unwrap().push(info.to_string());
        }
        print(info);
    }));
}

fn survives_mutations(name: &str, parse: Parser, cases: u32) {
    let seeds = seeds::of(name);
    for (number, seed) in seeds.iter().enumerate() {
        assert!(parse(seed), "{name} refuses its seed {number}");
    }
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let inputs = (any::<Index>(), proptest::collection::vec(mutation(), 1..4));
    let result = runner.run(&inputs, |(seed, mutations)| {
        let mut bytes = seed.get(&seeds).clone();
        mutations.iter().for_each(|it| apply(it, &mut bytes));
        parse(&bytes);
        let panics = std::mem::take(&mut *PANICS.lock().unwrap());
        prop_assert!(panics.is_empty(), "{panics:?}");
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{name}: {failure}"));
}

#[test]
fn every_parser_survives_mutations_and_what_the_fuzzer_has_found() {
    note_panics();
    for (name, parse) in PARSERS {
        survives_mutations(name, parse, 300);
        let found = fs::read_dir(repository("tests/fast/parsers/regressions").join(name));
        for entry in found.into_iter().flatten() {
            let path = entry.unwrap().path();
            parse(&fs::read(&path).unwrap());
            let panics = std::mem::take(&mut *PANICS.lock().unwrap());
            assert!(panics.is_empty(), "{path:?}: {panics:?}");
        }
        // `scripts/fuzz` starts from the same seeds.
        if let Some(corpus) = std::env::var_os("WHYHANG_FUZZ_CORPUS") {
            let folder = Path::new(&corpus).join(name);
            fs::create_dir_all(&folder).unwrap();
            for (number, seed) in seeds::of(name).iter().enumerate() {
                fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
            }
        }
    }
}
