//! Which traces belong to one job. A script may start several, in turn or at once.
//!
//! Traces of two jobs that are checked as one would show faults that neither has. So where the
//! jobs cannot be told apart, none of them is checked.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::MAX_RANKS;
use whyhang_trace::{Event, Trace};

#[derive(Clone, Copy)]
pub struct RankTrace<'a> {
    pub file: &'a str,
    pub trace: Trace<'a>,
    pub host: &'a [u8],
    parent: u32,
}

pub struct JobTraces<'a> {
    pub size: u32,
    pub ranks: Vec<RankTrace<'a>>,
    /// They are of several jobs.
    pub is_mixed: bool,
}

/// The oldest job comes first.
pub fn group(files: &BTreeMap<String, Vec<u8>>) -> Vec<JobTraces<'_>> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (file, bytes) in files {
        let read = Trace::read(bytes).ok();
        let Some(trace) = read.filter(|it| it.header.world_size <= MAX_RANKS) else {
            continue;
        };
        let (host, job, parent) = match trace.events().next() {
            Some(Ok(Event::Process {
                host, job, parent, ..
            })) => (host, job, parent),
            _ => Default::default(),
        };
        let ranks = by_name.entry((trace.header.world_size, job)).or_default();
        ranks.push(RankTrace {
            file,
            trace,
            host,
            parent,
        });
    }
    let all = by_name
        .into_iter()
        .flat_map(|((size, _), it)| split(size, it));
    let mut jobs = Vec::from_iter(all);
    jobs.sort_by_key(|job| job.ranks.iter().map(started).min());
    jobs
}

fn started(rank: &RankTrace) -> u64 {
    rank.trace.header.started
}

/// For jobs of one size and one name. MPICH's Hydra gives none.
fn split(size: u32, mut traces: Vec<RankTrace>) -> Vec<JobTraces> {
    traces.sort_by_key(started);
    let mut by_parent = BTreeMap::<_, Vec<_>>::new();
    for trace in &traces {
        by_parent
            .entry((trace.host, trace.parent))
            .or_default()
            .push(*trace);
    }
    let is_job = |ranks: &Vec<RankTrace>| {
        let numbers = BTreeSet::from_iter(ranks.iter().map(|it| it.trace.header.rank));
        numbers.len() == size as usize && ranks.len() == size as usize
    };
    by_parent.retain(|_, ranks| is_job(ranks));
    traces.retain(|trace| !by_parent.contains_key(&(trace.host, trace.parent)));

    // The hosts' clocks differ, but each rank number's traces are in the order of their jobs.
    let (mut in_turn, mut counts) = (Vec::<Vec<_>>::new(), BTreeMap::<u32, usize>::new());
    for trace in &traces {
        let count = counts.entry(trace.trace.header.rank).or_default();
        in_turn.resize_with(in_turn.len().max(*count + 1), Vec::new);
        in_turn[*count].push(*trace);
        *count += 1;
    }
    let is_mixed = size > 1 && !in_turn.windows(2).all(|it| are_apart(&it[0], &it[1]));
    if is_mixed {
        in_turn = vec![traces];
    }
    let job = |is_mixed| {
        move |ranks| JobTraces {
            size,
            ranks,
            is_mixed,
        }
    };
    let certain = by_parent.into_values().map(job(false));
    Vec::from_iter(certain.chain(in_turn.into_iter().map(job(is_mixed))))
}

/// Whether they have the same ranks and no common parent, and started one well after the other.
fn are_apart(earlier: &[RankTrace], later: &[RankTrace]) -> bool {
    let parents = BTreeSet::from_iter(earlier.iter().map(|it| (it.host, it.parent)));
    let spans = |ranks: &[RankTrace]| {
        let mut spans = BTreeMap::new();
        for rank in ranks {
            let time = started(rank);
            spans.entry(rank.host.to_vec()).or_insert((time, time)).1 = time;
        }
        spans
    };
    let (before, after) = (spans(earlier), spans(later));
    let is_in_turn = |(host, &(first, last)): (&Vec<u8>, &(u64, u64))| {
        after
            .get(host)
            .is_none_or(|&(next, end)| next.saturating_sub(last) > (last - first).max(end - next))
    };
    earlier.len() == later.len()
        && later
            .iter()
            .all(|it| !parents.contains(&(it.host, it.parent)))
        && before.iter().all(is_in_turn)
}

#[cfg(test)]
mod tests {
    use whyhang_trace::{Header, TraceState, Writer};

    use super::*;

    /// Each of two ranks has its host, its parent and its start. Gives each job's indexes.
    fn jobs_of(ranks: &[(u32, &str, u32, u64)]) -> Vec<String> {
        let files = ranks
            .iter()
            .enumerate()
            .map(|(index, &(rank, host, parent, started))| {
                let mut writer = Writer::<Vec<u8>>::new(rank, 2);
                writer.push(Event::Process {
                    host: host.as_bytes(),
                    working_folder: b"",
                    job: b"",
                    parent,
                });
                let mut bytes = writer.finish(TraceState::Whole);
                let header = Header {
                    started,
                    ..Header::read(&bytes).unwrap()
                };
                bytes[..Header::SIZE].copy_from_slice(&header.to_bytes());
                (index.to_string(), bytes)
            });
        let files = BTreeMap::from_iter(files);
        Vec::from_iter(group(&files).iter().map(|job| match job.is_mixed {
            true => "mixed".to_owned(),
            false => String::from_iter(BTreeSet::from_iter(job.ranks.iter().map(|it| it.file))),
        }))
    }

    #[test]
    fn jobs_at_once_are_told_apart_by_their_parents_or_not_at_all() {
        let ranks = [
            (0, "a", 1, 10),
            (1, "a", 2, 11),
            (0, "a", 2, 12),
            (1, "a", 1, 13),
        ];
        assert_eq!(jobs_of(&ranks), ["03", "12"]);
        // Each rank has a wrapper script as its parent.
        let wrapped = ranks.map(|(rank, host, _, time)| (rank, host, time as u32, time));
        assert_eq!(jobs_of(&wrapped), ["mixed"]);
    }

    #[test]
    fn jobs_in_turn_are_told_apart_whatever_the_hosts_clocks_say() {
        let ranks = [
            (0, "a", 1, 10),
            (1, "b", 1, 900),
            (0, "a", 2, 50),
            (1, "b", 2, 940),
        ];
        assert_eq!(jobs_of(&ranks), ["01", "23"]);
        assert_eq!(jobs_of(&ranks[1..]), ["mixed"]);
    }
}
