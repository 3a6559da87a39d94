//! Finding a job's ranks on this host.

mod launch;
mod marker;
mod mpir;
mod table;

use std::sync::Arc;

use whyhang_protocol::{
    Gap, GapKind, Job, JobChoice, JobSummary, Pid, Rank, RankProcess, RankSet, SearchError,
};

use self::launch::Launch;
use self::table::Table;
use crate::binary::Catalog;
use crate::patience::{self, READ_LIMIT};
use crate::process::refusal;

pub fn find(choice: &JobChoice, catalog: &Arc<Catalog>) -> Result<Job, SearchError> {
    let table = Table::read();
    let mut launch = match choice {
        JobChoice::Processes(pids) => return listed(&table, pids),
        JobChoice::Only => only(&table)?,
        JobChoice::Of(pid) => around(&table, process_of(&table, *pid)?, true, catalog)?,
        JobChoice::StartedBy(pid) => around(&table, process_of(&table, *pid)?, false, catalog)?,
    };
    if launch::is_launcher(table.name(launch.head)) {
        launch.consult_launcher(&table, catalog);
    }
    Ok(launch.into_job(&table))
}

/// Accepts a thread's id too, as `top -H` shows them.
fn process_of(table: &Table, id: Pid) -> Result<Pid, SearchError> {
    let status = procfs::process::Process::new(id.0).and_then(|process| process.status());
    let pid = status.ok().map(|status| Pid(status.tgid));
    (pid.filter(|pid| table.entries.contains_key(pid))).ok_or(SearchError::NoSuchProcess(id))
}

fn maps_mpi(pid: Pid) -> bool {
    patience::run(READ_LIMIT, move || launch::maps_mpi(pid)) == Some(true)
}

fn only(table: &Table) -> Result<Launch, SearchError> {
    let mut launches = Launch::all(table);
    launches.retain(|l| l.is_launched(table) || l.first_root().is_some_and(maps_mpi));
    prefer(&mut launches, |launch| launch.is_launched(table));
    // Root sees everyone's jobs.
    let uid = nix::unistd::geteuid().as_raw();
    prefer(&mut launches, |launch| {
        let root = launch.first_root().and_then(|pid| table.entries.get(&pid));
        root.is_some_and(|entry| entry.uid == uid)
    });
    single(table, launches)?.ok_or(SearchError::NoJobs)
}

/// The job below `pid`, or else, if `upward`, the one that it is a part of.
fn around(
    table: &Table,
    pid: Pid,
    upward: bool,
    catalog: &Arc<Catalog>,
) -> Result<Launch, SearchError> {
    let is_below = |root: Pid| table.lineage(root).skip(1).any(|up| up == pid);
    let (mut below, others): (Vec<_>, Vec<_>) = (Launch::all(table).into_iter())
        .partition(|launch| launch.roots.values().any(|roots| is_below(roots[0])));
    prefer(&mut below, |launch| launch.is_launched(table));
    if let Some(launch) = single(table, below)? {
        return Ok(launch);
    }
    let index = (table.lineage(pid).filter(|_| upward))
        .find_map(|up| others.iter().position(|launch| launch.has_root(up)));
    if let Some(launch) = index.and_then(|index| others.into_iter().nth(index)) {
        return Ok(launch);
    }

    let family = table.family(pid, |_| true);
    let is_launcher = |&pid: &Pid| launch::is_launcher(table.name(pid));
    let below = family[1..].iter().copied().filter(is_launcher);
    let above = table.lineage(pid).skip(1).find(is_launcher);
    for head in [pid]
        .into_iter()
        .chain(below)
        .chain(above.filter(|_| upward))
    {
        let mut launch = Launch::bare(head, None);
        if launch.consult_launcher(table, catalog) {
            return Ok(launch);
        }
    }
    let is_closed = |pid: &&Pid| table.entries.get(pid).is_some_and(|entry| entry.closed);
    let is_mpirun = is_launcher(&pid);
    let involved = &family[..if is_mpirun { family.len() } else { 1 }];
    if let Some(&closed) = involved.iter().find(is_closed) {
        return Err(SearchError::Refused(refusal::explain(closed, &[])));
    }
    let singleton = family
        .iter()
        .take(if upward { 1 } else { 16 })
        .find(|&&p| maps_mpi(p));
    match singleton.filter(|_| !is_mpirun) {
        Some(&rank) => Ok(Launch::bare(rank, Some(rank))),
        None => Err(SearchError::NotMpi {
            pid,
            name: table.name(pid).to_owned(),
        }),
    }
}

/// Keeps only the launches that are `better`, unless none is.
fn prefer(launches: &mut Vec<Launch>, better: impl Fn(&Launch) -> bool) {
    if launches.iter().any(&better) {
        launches.retain(better);
    }
}

fn single(table: &Table, mut launches: Vec<Launch>) -> Result<Option<Launch>, SearchError> {
    // Worlds that a job spawned later are reached through one of their ranks.
    let mut heads = std::collections::BTreeSet::new();
    launches.retain(|launch| {
        !launch::is_launcher(table.name(launch.head)) || heads.insert(launch.head)
    });
    if launches.len() <= 1 {
        return Ok(launches.pop());
    }
    let summaries = launches.iter().filter_map(|launch| {
        let pid = match launch::is_launcher(table.name(launch.head)) {
            true => launch.head,
            false => launch.first_root()?,
        };
        let (size, command) = (launch.size, table::command(pid));
        Some(JobSummary { pid, size, command })
    });
    Err(SearchError::SeveralJobs(summaries.collect()))
}

/// Distinct ranks of one job keep their world ranks. Other processes are numbered as listed.
fn listed(table: &Table, ids: &[Pid]) -> Result<Job, SearchError> {
    let mut pids = Vec::new();
    for &id in ids {
        let pid = process_of(table, id)?;
        if !pids.contains(&pid) {
            pids.push(pid);
        }
    }
    let world = Launch::all(table).into_iter().find_map(|launch| {
        let rank_of = |&pid: &Pid| {
            let belongs = table.lineage(pid).any(|up| launch.has_root(up));
            Some(table.marker(pid).filter(|_| belongs)?.rank)
        };
        let ranks = pids.iter().map(rank_of).collect::<Option<Vec<_>>>()?;
        let distinct = RankSet::from_iter(ranks.iter().copied()).len() == ranks.len() as u64;
        distinct.then_some((launch.size, ranks))
    });
    let count = pids.len() as u32;
    let (size, ranks) = world.unwrap_or_else(|| (count, (0..count).map(Rank).collect()));
    let processes = ranks.into_iter().zip(pids).filter_map(|(rank, pid)| {
        let start_time = table.entries.get(&pid)?.stat.start_time;
        Some(RankProcess {
            rank,
            pid,
            start_time,
        })
    });
    let unlisted = Gap::new(
        GapKind::Unobserved,
        "not listed in --pids",
        "Give `whyhang attach` the pid of the launcher to see all ranks.",
    );
    Ok(launch::job(size, processes.collect(), unlisted))
}
