//! The traces of `whyhang check`: their folder, and their way from the hosts to a snapshot.

mod analysis;
pub(super) mod folder;
mod jobs;

use std::collections::BTreeMap;
use std::time::Duration;

use whyhang_model::Snapshot;
use whyhang_model::check::{Check, ForcedMatch, Race};
use whyhang_protocol::traces::{TraceEvent, TraceRequest};
use whyhang_protocol::{Event, Request};

use self::folder::TraceFolder;
use whyhang_cluster::connections::AgentPool;

/// An agent gives up before that.
const FETCH_TIME: Duration = Duration::from_secs(600);
/// Each job of a script has the whole limit. The traces of so many are held in memory.
const LIMITS_IN_MEMORY: u64 = 2;
/// Whatever the limit, there is room for the traces of many short jobs.
const LEAST_MEMORY: u64 = 256 << 20;

/// What the traces of all jobs of a command show.
pub struct CheckedRun {
    /// It always has a `check`.
    pub snapshot: Snapshot,
    /// Every match of the order that was forced has happened.
    pub has_followed: bool,
    /// Each single race that a further run could try, the most promising first.
    pub candidates: Vec<Race>,
}

impl CheckedRun {
    pub fn of_nothing() -> Self {
        let check = Some(Check::default());
        Self {
            snapshot: Snapshot {
                check,
                ..Snapshot::default()
            },
            has_followed: false,
            candidates: Vec::new(),
        }
    }
}

/// The ranks may still run. Jobs with more than `max_size` ranks are left out.
pub fn check(
    pool: &mut AgentPool,
    folder: &TraceFolder,
    order: &[ForcedMatch],
    max_size: u32,
) -> CheckedRun {
    let (files, has_lost_jobs) = fetch(pool, folder);
    let mut jobs = jobs::group(&files);
    let count = jobs.len();
    jobs.retain(|job| job.size <= max_size);
    let mut run = analysis::analyse(pool, &jobs, order);
    if let Some(check) = &mut run.snapshot.check {
        check.has_unchecked_jobs = has_lost_jobs || jobs.len() < count;
    }
    run
}

/// Each file by its name, and whether there may be jobs of which none has come.
fn fetch(pool: &mut AgentPool, folder: &TraceFolder) -> (BTreeMap<String, Vec<u8>>, bool) {
    let mut room = (folder.limit.saturating_mul(LIMITS_IN_MEMORY)).max(LEAST_MEMORY);
    let (mut files, mut has_lost_jobs) = (BTreeMap::new(), false);
    let take = |id, event| match event {
        Event::Traces(TraceEvent::Chunk { file, bytes }) => {
            room = room.saturating_sub((file.len() + bytes.len()) as u64);
            has_lost_jobs |= room == 0;
            if room > 0 {
                // Two agents that share the folder may both send a file.
                let (sender, whole) = files.entry(file).or_insert((id, Vec::new()));
                if *sender == id {
                    whole.extend_from_slice(&bytes);
                }
            }
            false
        }
        Event::Traces(TraceEvent::Fetched { was_closed }) => {
            has_lost_jobs |= was_closed;
            true
        }
        _ => false,
    };
    pool.ask(
        pool.living(),
        &Request::Traces(TraceRequest::Fetch),
        FETCH_TIME,
        take,
    );
    tracing::debug!(files = files.len(), "fetched the traces");
    let files = files.into_iter().map(|(name, (_, bytes))| (name, bytes));
    (files.collect(), has_lost_jobs)
}
