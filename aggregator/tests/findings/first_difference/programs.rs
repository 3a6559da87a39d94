//! Jobs that are described by their ranks' collective calls.
//!
//! A call is written as its name, its path and any root or operation: `Bcast main:9>load:4 root=0`.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use whyhang_aggregator::{Detail, Report};
use whyhang_model::*;

use crate::job::{self, Process, Source, WORLD, collecting, inside};

/// Each cycle with the number of calls that go round it. An empty cycle is forgotten calls.
pub type Runs<'a> = Vec<(Vec<&'a str>, u64)>;

pub fn once<'a>(calls: &[&'a str]) -> Runs<'a> {
    rounds(calls, 1)
}

pub fn rounds<'a>(cycle: &[&'a str], rounds: u64) -> Runs<'a> {
    let run = (cycle.to_vec(), cycle.len() as u64 * rounds);
    Vec::from_iter((run.1 > 0).then_some(run))
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn parse(text: &str, symbols: &mut Symbols) -> HistoryCall {
    let words = Vec::from_iter(text.split(' '));
    let option = |key| words.iter().find_map(|word| word.strip_prefix(key));
    let path = words[1].split('>').map(|frame| {
        // A tick marks the compiler's copy of a call.
        let (function, line) = frame.trim_end_matches('\'').split_once(':').unwrap();
        let is_library = line.is_empty();
        let module = Module {
            path: if is_library { "libpetsc.so" } else { "app" }.to_owned(),
            build_id: Vec::new(),
            role: [ModuleRole::Program, ModuleRole::Library][usize::from(is_library)],
        };
        let address = CodeAddress {
            module: ModuleId(if is_library { 99 } else { 1 }),
            offset: digest(frame),
        };
        symbols.modules.insert(address.module, module);
        symbols.locations.entry(address).or_default().outer = SourceFrame {
            source: line.parse().ok().map(|line| SourceLine {
                path: "/src/app.c".to_owned(),
                line,
            }),
            function: Some(function.to_owned()),
        };
        address
    });
    let name = words[0][..1].to_uppercase() + &words[0][1..];
    HistoryCall {
        call: MpiCall::from_symbol(&format!("MPI_{name}")).unwrap(),
        path: CallPath(path.collect()),
        root: option("root=").map(|root| Rank(root.parse().unwrap())),
        operation: option("op=").map(str::to_owned),
        is_pickling: name != words[0],
    }
}

pub fn history(object: CommunicatorId, runs: &Runs, symbols: &mut Symbols) -> History {
    let runs = runs.iter().map(|(cycle, length)| {
        (
            cycle.iter().map(|text| parse(text, symbols)).collect(),
            *length,
        )
    });
    crate::history_builder::from_runs(object, runs)
}

/// What a rank does after the calls of its history.
#[derive(Clone)]
pub enum Now {
    InLastCall,
    Finalizing,
    Is(Box<Process>),
}

pub fn is(process: Process) -> Now {
    Now::Is(Box::new(process))
}

/// In the last call of its history.
pub fn in_last_call(history: &History, symbols: &Symbols) -> Process {
    let last = history.call(history.length).unwrap();
    let function = &symbols
        .location(*last.path.0.last().unwrap())
        .outer
        .function;
    let process = collecting(WORLD, &[], last.call.name().trim_start_matches("MPI_"));
    let mut process = process.through(&[&format!("app:{}", function.as_ref().unwrap())]);
    process
        .record
        .objects
        .get_mut(&WORLD)
        .unwrap()
        .history
        .clear();
    let (operation, number) = (&mut process.record.operations[0], history.length);
    (operation.object, operation.kind) = (history.object, OperationKind::Collective { number });
    process
}

/// Gives the record the numbers and the latest calls that go with the history.
pub fn record(process: &mut Process, history: &History) {
    let state = process.record.objects.entry(history.object).or_default();
    let latest = history.length.saturating_sub(15)..=history.length;
    state.collectives = history.length;
    state.history = Vec::from_iter(
        latest
            .filter_map(|it| history.call(it))
            .map(|it| Collective {
                call: it.call.clone(),
                root: it.root,
                site: None,
            }),
    );
}

pub fn assemble(ranks: Vec<(Process, Vec<History>)>, symbols: Symbols) -> Snapshot {
    let processes = ranks.iter().map(|(process, histories)| {
        let mut process = process.clone();
        for history in histories.iter().filter(|it| !it.is_pickling) {
            record(&mut process, history);
        }
        process
    });
    let mut snapshot = job::snapshot(Source::Records, &Vec::from_iter(processes));
    snapshot.symbols.merge(symbols);
    for ((_, histories), rank) in ranks.into_iter().zip((0..).map(Rank)) {
        for history in histories {
            snapshot.histories.entry(history).or_default().insert(rank);
        }
    }
    snapshot
}

pub fn described(ranks: &[(Runs, Now)]) -> Snapshot {
    let mut symbols = Symbols::default();
    let ranks = Vec::from_iter(ranks.iter().map(|(runs, now)| {
        let history = history(WORLD, runs, &mut symbols);
        let process = match now {
            Now::InLastCall => in_last_call(&history, &symbols),
            Now::Finalizing => inside("Finalize"),
            Now::Is(process) => (**process).clone(),
        };
        (process, vec![history])
    }));
    assemble(ranks, symbols)
}

fn length(runs: &Runs) -> u64 {
    runs.iter().map(|run| run.1).sum()
}

fn expanded<'a>(runs: &Runs<'a>) -> impl Iterator<Item = &'a str> {
    (runs.iter()).flat_map(|(cycle, length)| cycle.iter().copied().cycle().take(*length as usize))
}

fn cut<'a>(runs: &Runs<'a>, mut calls: u64) -> Runs<'a> {
    let runs = runs.iter().map(|(cycle, length)| {
        let length = calls.min(*length);
        calls -= length;
        (cycle.clone(), length)
    });
    runs.filter(|run| run.1 > 0).collect()
}

/// Runs the programs until the ranks' calls differ in kind or root, or one has none left.
pub fn played(programs: &[Runs]) -> Snapshot {
    fn signature(call: &str) -> (Option<&str>, Option<&str>) {
        (call.split(' ').next(), call.split("root=").nth(1))
    }
    let mut calls = Vec::from_iter(programs.iter().map(expanded));
    let stop = (1..).find(|_| {
        let next = Vec::from_iter(calls.iter_mut().map(|it| it.next().map(signature)));
        next.iter().any(|call| call.is_none() || *call != next[0])
    });
    let stop = stop.unwrap();
    let ranks = programs.iter().map(|runs| match length(runs) < stop {
        true => (runs.clone(), Now::Finalizing),
        false => (cut(runs, stop), Now::InLastCall),
    });
    described(&Vec::from_iter(ranks))
}

/// Rank 1 of four runs the odd program.
pub fn with_odd_rank(odd: Runs, usual: Runs) -> Snapshot {
    played(&[usual.clone(), odd, usual.clone(), usual])
}

pub fn json(snapshot: &Snapshot) -> Value {
    serde_json::from_str(&Report::new(snapshot, Detail::Program).json()).unwrap()
}

/// With its lines joined.
pub fn text(snapshot: &Snapshot) -> String {
    let text = Report::new(snapshot, Detail::Program).text();
    anstream::adapter::strip_str(&text)
        .to_string()
        .replace("\n  ", " ")
        .replace('\n', " ")
}

/// Asserts that there is just one finding, and gives its summary.
#[track_caller]
pub fn summary(snapshot: &Snapshot, kind: &str, culprits: &str) -> String {
    job::expect_in(snapshot, &[(kind, culprits)]);
    Report::new(snapshot, Detail::Program).summary().to_owned()
}

#[track_caller]
pub fn assert_says(snapshot: &Snapshot, words: &[&str]) {
    let text = text(snapshot);
    for words in words {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
}
