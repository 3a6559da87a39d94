//! The loop from which all recent MPI calls of a rank have come.

mod runs;

use std::collections::BTreeSet;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{EarlierRuns, Rank, Repetition, Snapshot};
use whyhang_recorder_abi::layout::{ActivityTable, RecordHeader};
use whyhang_target::memory::Memory;

use self::runs::LongRun;
use super::thread::UnwoundThread;
use crate::mpi::record::plain::{plain, read_one};
use crate::mpi::record::{RecordSummary, sites};

/// What is shorter says nothing of a job.
const MIN_DURATION: Duration = Duration::from_millis(500);

plain!(ActivityTable);

#[derive(Default)]
pub struct RepetitionReader {
    /// Set once it has been looked for.
    found: Option<Option<Repetition>>,
}

impl RepetitionReader {
    /// Called for each thread of each sample, once the rank runs again.
    pub fn note(&mut self, thread: &UnwoundThread, wanted: &mut SymbolRequests) {
        self.found.get_or_insert_with(|| {
            let space = thread.space;
            // A core does not tell whether the calls went on until it was written.
            space.live_thread()?;
            let (run, duration) = read(&space.memory, &RecordSummary::of(space)?.header)?;
            let mut path = |site| sites::path(site, space, wanted);
            let paths = BTreeSet::from_iter(run.places.iter().map(|it| path(it.site)));
            let longest = round_up(run.longest_before);
            Some(Repetition {
                paths: paths.into_iter().filter(|it| !it.0.is_empty()).collect(),
                duration: Duration::from_millis(round_down(duration.as_millis() as u64)),
                length: round_down(run.length),
                earlier: match run.interrupted_by {
                    Some(place) => EarlierRuns::OtherCall {
                        longest,
                        path: path(place.site),
                        has_recurred: place.count > 2,
                    },
                    None => EarlierRuns::OtherResult { longest },
                },
                has_steady_results: run.has_steady_results,
            })
        });
    }

    pub fn add_to(&self, part: &mut Snapshot, rank: Rank) {
        if let Some(Some(found)) = &self.found {
            let ranks = part.repetitions.entry(found.clone()).or_default();
            ranks.insert(rank);
        }
    }
}

/// The number of the call with which a live rank's repetition began, and how long ago that was.
pub fn start(memory: &impl Memory, header: &RecordHeader) -> Option<(u64, Duration)> {
    read(memory, header).map(|(run, duration)| (run.start, duration))
}

fn read(memory: &impl Memory, header: &RecordHeader) -> Option<(LongRun, Duration)> {
    let table: ActivityTable = read_one(memory, header.activity.address)?;
    let run = LongRun::find(&table.places, table.calls)?;
    let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).ok()?);
    let stamps = table
        .stamps
        .iter()
        .flatten()
        .filter(|it| it.call >= run.start);
    let ages = stamps.map(|it| now.saturating_sub(Duration::from_nanos(it.nanoseconds)));
    let (duration, silence) = (ages.clone().max()?, ages.min()?);
    // A rank that has stopped calling is in no livelock.
    (duration >= MIN_DURATION && silence < duration / 2).then_some((run, duration))
}

/// The place of a number's second digit.
fn precision(number: u64) -> u64 {
    10u64.pow(number.max(10).ilog10() - 1)
}

fn round_down(number: u64) -> u64 {
    number - number % precision(number)
}

fn round_up(number: u64) -> u64 {
    (number.checked_next_multiple_of(precision(number))).unwrap_or(number)
}
