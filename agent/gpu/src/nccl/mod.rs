//! NCCL's collective counts, from the RAS service that runs inside each of its processes.
//!
//! Any process answers for the whole job, after it has asked all others.

mod client;
mod members;
mod service;
mod status;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use whyhang_debuginfo::binary::Catalog;
use whyhang_model::gap::NcclError;
use whyhang_model::{Collectives, GapKind, Rank, RankSet, Snapshot};
use whyhang_protocol::RankProcess;
use whyhang_target::timeout::{self, READ_TIMEOUT};

use self::members::Members;
use self::service::NcclRank;
use self::status::Status;

/// Each question costs every rank some work, so in a larger job only the host of rank 0 asks.
const MAX_RANKS_OF_ASKING_HOSTS: u32 = 1024;
/// For all questions of one host.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Processes share the port, so a connection may reach another job, or a rank that is stopped.
const ATTEMPTS: usize = 6;
/// Between the two readings.
const INTERVAL: Duration = Duration::from_millis(500);

/// `size` is that of the job, if it is known.
pub fn capture(processes: &[RankProcess], size: Option<u32>, catalog: &Arc<Catalog>) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let whole_job = size.filter(|&size| size > MAX_RANKS_OF_ASKING_HOSTS);
    if whole_job.is_some() && processes.iter().all(|it| it.rank != Rank(0)) {
        return snapshot;
    }
    let catalog = Arc::clone(catalog);
    let inspect = move |process| NcclRank::inspect(process, &catalog);
    let inspected = timeout::try_map(processes.to_vec(), READ_TIMEOUT, inspect);
    let mut ranks = Vec::new();
    for (process, result) in processes.iter().zip(inspected) {
        match result {
            Ok(rank) => ranks.extend(rank),
            Err(why) => {
                let gap = why.gap(GapKind::Collectives, || NcclError::TimedOut.gap());
                snapshot.add_gap(gap, &process.rank.into());
            }
        }
    }

    let (deadline, mut asked) = (Instant::now() + TIMEOUT, BTreeSet::new());
    let (mut read, mut failures) = (RankSet::default(), Vec::new());
    for rank in &ranks {
        let failure = match &rank.address {
            Ok(address) if !read.contains(rank.rank) && asked.insert(*address) => {
                let unread = ranks.iter().filter(|it| !read.contains(it.rank));
                let mut members = Members::of_this_host(unread);
                match read_twice(*address, &mut members, whole_job, deadline) {
                    Ok(collectives) => {
                        read |= &RankSet::union_of(collectives.groups.values().map(|it| &it.group));
                        snapshot.collectives.merge(collectives);
                        NcclError::NotListed
                    }
                    Err(error) => error,
                }
            }
            Ok(_) => continue,
            Err(error) => error.clone(),
        };
        let sharing = ranks.iter().filter(|it| it.address == rank.address);
        failures.push((failure, RankSet::from_iter(sharing.map(|it| it.rank))));
    }
    for (failure, ranks) in failures {
        snapshot.add_gap(failure.gap(), &(&ranks - &read));
    }
    if let Some(size) = whole_job.filter(|_| !ranks.is_empty()) {
        let here = RankSet::from_iter(processes.iter().map(|it| it.rank));
        let unplaced = &(&RankSet::from(0..size) - &here) - &read;
        let max_ranks = MAX_RANKS_OF_ASKING_HOSTS;
        snapshot.add_gap(NcclError::NotPlaced { max_ranks }.gap(), &unplaced);
    }
    snapshot
}

/// The counts of a job that runs differ from member to member, which only a second reading shows.
fn read_twice(
    address: SocketAddr,
    members: &mut Members,
    whole_job: Option<u32>,
    deadline: Instant,
) -> Result<Collectives, NcclError> {
    let first = ask_until_ours(address, members, deadline)?;
    sleep(INTERVAL);
    let second = ask_until_ours(address, members, deadline)?;
    if let Some(size) = whole_job {
        members.add_other_hosts(&second, size);
    }
    Ok(members.collectives(&first, &second))
}

fn ask_until_ours(
    address: SocketAddr,
    members: &Members,
    deadline: Instant,
) -> Result<Status, NcclError> {
    let mut failure = NcclError::TimedOut;
    for _ in 0..ATTEMPTS {
        failure = match client::ask(address, deadline).and_then(|text| Status::parse(&text)) {
            Ok(status) if members.are_in(&status) => return Ok(status),
            Ok(status) if status.communicators.is_empty() => NcclError::NotListed,
            Ok(_) => NcclError::OtherJob,
            Err(NcclError::TimedOut) if Instant::now() < deadline => NcclError::TimedOut,
            Err(error) => return Err(error),
        };
    }
    Err(failure)
}

/// Reads an answer as if pid 100 on the loopback were rank 0 of a large job of `size` ranks.
pub fn read_status_bytes(answer: &[u8], size: u32) -> Result<Collectives, NcclError> {
    let (status, rank) = (
        Status::parse(answer)?,
        NcclRank {
            rank: Rank(0),
            own_pid: 100,
            address: Err(NcclError::NotListening),
        },
    );
    let mut members = Members::of_this_host([&rank].into_iter());
    members.add_other_hosts(&status, size);
    Ok(members.collectives(&status, &status))
}
