//! Running the checker on each job, and getting the lines of the calls that it names.

use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use whyhang_checker::Traces;
use whyhang_model::check::{Check, ForcedMatch, PathId, Race};
use whyhang_model::gap::{CheckReason, OwnFault};
use whyhang_model::{CallPath, GapKind, Rank, RankSet, Snapshot};
use whyhang_protocol::traces::{TraceEvent, TraceRequest, WantedSite};
use whyhang_protocol::{Event, ParallelMerge, Request};
use whyhang_trace::SiteId;

use super::CheckedRun;
use super::jobs::JobTraces;
use whyhang_cluster::connections::AgentPool;

/// For gigabytes of debug information.
const RESOLVE_TIME: Duration = Duration::from_secs(120);
/// It has no path.
const UNKNOWN_PATH: PathId = PathId(u32::MAX);

/// The distinct sites of all ranks of all jobs.
#[derive(Default)]
struct SiteTable<'a> {
    /// By the digest and the call. A tail call gives two calls one return address.
    ids: HashMap<(u64, &'a str), PathId>,
    /// For each id, a file that has the site, and its number there.
    origins: Vec<(&'a str, SiteId)>,
}

pub fn analyse(pool: &mut AgentPool, jobs: &[JobTraces], order: &[ForcedMatch]) -> CheckedRun {
    let (mut snapshot, mut all, mut sites) =
        (Snapshot::default(), Check::default(), SiteTable::default());
    let (mut has_followed, mut candidates) = (!jobs.is_empty(), Vec::new());
    for job in jobs {
        let whole = RankSet::from(0..job.size);
        (snapshot.size, all.jobs) = (snapshot.size.max(job.size), all.jobs + 1);
        if job.is_mixed {
            snapshot.add_gap(CheckReason::MixedJobs.gap(), &whole);
            has_followed = false;
            continue;
        }
        let ids = sites.add(job);
        let ranks = job
            .ranks
            .iter()
            .map(|it| (Rank(it.trace.header.rank), it.trace.bytes()));
        let traces = Traces {
            size: job.size,
            ranks: &Vec::from_iter(ranks),
            path: &|rank, site| ids.get(&(rank, site)).copied().unwrap_or(UNKNOWN_PATH),
        };
        let work = || {
            let is_followed = order.is_empty() || whyhang_checker::has_followed(traces, order);
            (whyhang_checker::check(traces), is_followed)
        };
        let Ok((outcome, is_followed)) = catch_unwind(AssertUnwindSafe(work)) else {
            let fault = OwnFault::Panic("in the checker".to_owned());
            snapshot.add_gap(fault.gap(GapKind::Check), &whole);
            has_followed = false;
            continue;
        };
        has_followed &= is_followed;
        for (reason, ranks) in outcome.gaps {
            snapshot.add_gap(reason.gap(), &ranks);
        }
        all.ranks |= &outcome.check.ranks;
        all.calls += outcome.check.calls;
        all.faults.extend(outcome.check.faults);
        candidates.extend(outcome.trials);
        all.races.extend(outcome.check.races);
        all.leftovers.extend(outcome.check.leftovers);
    }
    tracing::debug!(all.calls, faults = all.faults.len(), "checked the traces");
    // The hosts of several jobs would give one rank number to several.
    if let [job] = jobs
        && !job.is_mixed
    {
        for rank in &job.ranks {
            let ranks = snapshot
                .hosts
                .entry(String::from_utf8_lossy(rank.host).into());
            ranks.or_default().insert(Rank(rank.trace.header.rank));
        }
    }
    snapshot.merge(resolve(pool, &sites, &candidates, &mut all));
    snapshot.check = Some(all);
    CheckedRun {
        snapshot,
        has_followed,
        candidates,
    }
}

impl<'a> SiteTable<'a> {
    fn add(&mut self, job: &JobTraces<'a>) -> HashMap<(Rank, SiteId), PathId> {
        let mut of_job = HashMap::new();
        for rank in &job.ranks {
            for event in rank.trace.events().map_while(Result::ok) {
                if let whyhang_trace::Event::Site {
                    id, call, digest, ..
                } = event
                {
                    let path = self.ids.entry((digest, call)).or_insert_with(|| {
                        self.origins.push((rank.file, id));
                        PathId(self.origins.len() as u32 - 1)
                    });
                    of_job.insert((Rank(rank.trace.header.rank), id), *path);
                }
            }
        }
        of_job
    }
}

/// Fills in the paths that `check` names, and gives their symbols. A clean run reads no binary.
fn resolve(pool: &mut AgentPool, sites: &SiteTable, races: &[Race], check: &mut Check) -> Snapshot {
    let of_races = races
        .iter()
        .flat_map(|race| race.calls().into_iter().chain(&race.stuck));
    let named = BTreeSet::from_iter(
        check
            .checked_calls()
            .chain(of_races)
            .map(|call| call.path.0),
    );
    let wanted = Vec::from_iter(named.into_iter().filter_map(|key| {
        let &(file, site) = sites.origins.get(key as usize)?;
        let file = file.to_owned();
        Some(WantedSite { file, site, key })
    }));
    let Some(last) = wanted.last() else {
        return Snapshot::default();
    };
    check.paths = vec![CallPath::default(); last.key as usize + 1];
    let mut merge = ParallelMerge::new(Snapshot::default());
    let take = |_, event| {
        if let Event::Traces(TraceEvent::Resolved { paths, symbols }) = event {
            for (key, path) in paths {
                if let Some(place) = check.paths.get_mut(key as usize) {
                    *place = path;
                }
            }
            merge.add(symbols);
        }
        true
    };
    let request = Request::Traces(TraceRequest::Resolve(wanted));
    pool.ask(pool.living(), &request, RESOLVE_TIME, take);
    merge.finish().unwrap_or_default()
}
