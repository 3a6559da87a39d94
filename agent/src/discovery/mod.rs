//! Finding a job's ranks on this host.

mod contact;
pub mod environment;
mod intel;
mod launch;
mod locator;
mod mpir;
mod placement;
pub mod programs;
mod scheduled;
mod table;
mod training;
pub mod world;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::gap::HostReason;
use whyhang_model::{Gap, GapKind, Pid, Rank, RankSet};
use whyhang_protocol::{
    Found, JobChoice, JobScope, JobSummary, RankProcess, SearchError, Survey, WorldPart,
};
use whyhang_target::process::refusal;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

pub use self::environment::TOOL_VARIABLE;
use self::launch::Launch;
use self::programs::{is_daemon, is_launcher};
use self::table::ProcessTable;

/// The processes behind the parts of the latest search, by world.
pub type Worlds = BTreeMap<String, Vec<RankProcess>>;

pub fn find(
    choice: &JobChoice,
    catalog: &Arc<Catalog>,
    worlds: &mut Worlds,
) -> Result<Found, SearchError> {
    let table = ProcessTable::read_with(match choice {
        JobChoice::Processes(pids) => pids,
        JobChoice::Of(pid) | JobChoice::StartedBy(pid) => std::slice::from_ref(pid),
        JobChoice::Only => &[],
    });
    let mut keep = |(part, processes): (WorldPart, _), locator| {
        *worlds = [(part.world.clone(), processes)].into();
        Found { part, locator }
    };
    let mut launch = match choice {
        JobChoice::Processes(pids) => return Ok(keep(listed(&table, pids)?, None)),
        JobChoice::Only => only_launch(&table, catalog)?,
        JobChoice::Of(pid) => launch_around(&table, process_of(&table, *pid)?, true, catalog)?,
        JobChoice::StartedBy(pid) => {
            launch_around(&table, process_of(&table, *pid)?, false, catalog)?
        }
    };
    launch.consult_launcher(&table, catalog);
    let part = launch.part(&table, catalog);
    let is_whole = launch.size > 0
        && (part.0.is_whole() || (launch.knows_size && launch.started == launch.size));
    let locator = (!is_whole).then(|| launch.locator(&table)).flatten();
    tracing::debug!(head = %launch.head, size = part.0.size, ranks = %part.0.ranks, is_whole, other_hosts = locator.as_ref().map(|it| it.hosts.len()), "found a job");
    Ok(keep(part, locator))
}

pub fn survey(scope: &JobScope, catalog: &Arc<Catalog>, worlds: &mut Worlds) -> Survey {
    let (table, mut survey) = (ProcessTable::read(), Survey::default());
    let mut launches = Launch::all(&table);
    if let JobScope::Launcher(_) = scope {
        add_remote_launches(&table, catalog, &mut launches, |_| true);
    }
    launches.retain(|launch| launch.is_in(scope, &table));
    if let JobScope::Any = scope {
        prefer_own(&table, &mut launches);
    }
    worlds.clear();
    for mut launch in launches {
        launch.consult_launcher(&table, catalog);
        if let JobScope::Launcher(_) = scope {
            survey.hosts.extend(launch.hosts(&table));
        }
        let (mut part, processes) = launch.part(&table, catalog);
        let root = launch
            .first_root()
            .map(|pid| (pid, table.entries.get(&pid)));
        let Some((root, Some(entry))) = root else {
            continue;
        };
        let now = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from);
        let born = entry.stat.start_time as f64 / procfs::ticks_per_second() as f64;
        part.age = now.saturating_sub(Duration::from_secs_f64(born));
        part.command = table::command(root);
        part.uses_mpi = processes
            .first()
            .is_some_and(|first| maps_mpi(first.pid) || maps_torch(first.pid));
        part.steps
            .extend(launch.scheduler_job(&table).and_then(|job| job.step));
        // Two jobs of a launcher that we do not know may have the same name.
        let twin = survey.parts.get(&part.world);
        if twin.is_some_and(|twin| !(&twin.ranks & &part.ranks).is_empty()) {
            part.world += &format!(" {root}");
        }
        worlds
            .entry(part.world.clone())
            .or_default()
            .extend(processes);
        survey.add(part);
    }
    tracing::debug!(
        ?scope,
        worlds = survey.parts.len(),
        further_hosts = survey.hosts.len(),
        "surveyed this host"
    );
    survey
}

/// The processes that have the environment of a `whyhang run`.
pub fn members_of(run: &str) -> Vec<Pid> {
    let entries = ProcessTable::read().entries.into_iter();
    let members = entries.filter(|(_, entry)| entry.environment.run.as_deref() == Some(run));
    members.map(|(pid, _)| pid).collect()
}

/// None unless the process's launcher has given it this very rank, and the size.
pub fn size_of_world(process: RankProcess) -> Option<u32> {
    let own = environment::Environment::read(process.pid)
        .ok()?
        .rank_variables?;
    own.size.filter(|_| own.rank == process.rank)
}

/// The rank and the size of its world, if a launcher has started the process.
pub fn place_in_world(pid: Pid) -> Option<(Rank, u32)> {
    let rank_variables = environment::Environment::read(pid).ok()?.rank_variables?;
    Some((
        rank_variables.rank,
        rank_variables
            .size
            .unwrap_or(0)
            .max(rank_variables.rank.0 + 1),
    ))
}

/// By the variables that have given the rank its number.
pub fn size_of_job(process: &RankProcess) -> Option<u32> {
    let pid = process.pid;
    let read = move || environment::Environment::read(pid).ok();
    let environment = timeout::run(READ_TIMEOUT, read)??;
    let training = environment.training.map(|it| it.place);
    let mut all = training.into_iter().chain(environment.rank_variables);
    all.find(|it| it.rank == process.rank)?.size
}

/// Whether a launcher has none of `launches`. A shell, or a scheduler's daemon, may stand between it and
/// its ranks on this very host.
fn is_unrelated<'a>(
    table: &'a ProcessTable,
    launches: &[Launch],
) -> impl Fn(Pid) -> bool + use<'a> {
    let daemons = Vec::from_iter(
        launches
            .iter()
            .filter_map(|launch| launch.launcher_address(table)),
    );
    let above = Vec::from_iter(
        launches
            .iter()
            .flat_map(|launch| table.lineage(launch.head)),
    );
    move |launcher| {
        let own = contact::of_launcher(table, launcher);
        !above.contains(&launcher) && !daemons.iter().any(|daemon| daemon.meets(&own))
    }
}

/// Adds the launchers that `wanted` accepts, and that are not above any rank of this host.
fn add_remote_launches(
    table: &ProcessTable,
    catalog: &Arc<Catalog>,
    launches: &mut Vec<Launch>,
    wanted: impl Fn(Pid) -> bool,
) {
    for (&pid, entry) in &table.entries {
        // A scheduler's launcher may fork a helper, and mpirun may use that launcher.
        let parent = table.name(entry.stat.parent);
        let is_script = |pid| intel::is_launcher_script(table, pid);
        let is_top = is_launcher(&entry.stat.name)
            && !is_script(pid)
            && (is_script(entry.stat.parent) || (!is_launcher(parent) && !is_daemon(parent)));
        if is_top && !entry.closed && launches.iter().all(|l| l.head != pid) && wanted(pid) {
            let mut launch = Launch::bare(pid, None);
            if launch.consult_launcher(table, catalog) || !launch.hosts(table).is_empty() {
                // The ranks of a scheduler's launcher are below its daemon, even on this host.
                launches.retain(|other| !launch.roots.values().any(|r| other.has_root(r[0])));
                if let Some(job) = launch.job_in_command(table) {
                    launches.retain(|other| !other.runs_in(&job, table));
                }
                launches.push(launch);
            }
        }
    }
}

/// Accepts a thread's id too, as `top -H` shows them.
fn process_of(table: &ProcessTable, id: Pid) -> Result<Pid, SearchError> {
    let status = procfs::process::Process::new(id.0).and_then(|process| process.status());
    let pid = status.ok().map(|status| Pid(status.tgid));
    (pid.filter(|pid| table.entries.contains_key(pid))).ok_or(SearchError::NoSuchProcess(id))
}

fn maps_mpi(pid: Pid) -> bool {
    timeout::run(READ_TIMEOUT, move || launch::maps_mpi(pid)) == Some(true)
}

fn maps_torch(pid: Pid) -> bool {
    timeout::run(READ_TIMEOUT, move || training::maps_torch(pid)) == Some(true)
}

fn only_launch(table: &ProcessTable, catalog: &Arc<Catalog>) -> Result<Launch, SearchError> {
    let mut launches = Launch::all(table);
    launches.retain(|l| l.is_job(table) || l.first_root().is_some_and(maps_mpi));
    let is_new = is_unrelated(table, &launches);
    add_remote_launches(table, catalog, &mut launches, is_new);
    prefer(&mut launches, |launch| launch.is_job(table));
    prefer_own(table, &mut launches);
    single(table, launches)?.ok_or(SearchError::NoJobs)
}

/// Root sees everyone's jobs.
fn prefer_own(table: &ProcessTable, launches: &mut Vec<Launch>) {
    let uid = nix::unistd::geteuid().as_raw();
    prefer(launches, |launch| {
        let entry = table
            .entries
            .get(&launch.first_root().unwrap_or(launch.head));
        entry.is_some_and(|entry| entry.uid == uid)
    });
}

/// The job below `pid`, or else, if `upward`, the one that it is a part of.
fn launch_around(
    table: &ProcessTable,
    pid: Pid,
    upward: bool,
    catalog: &Arc<Catalog>,
) -> Result<Launch, SearchError> {
    let is_below = |root: Pid| table.lineage(root).skip(1).any(|up| up == pid);
    let (mut below, others): (Vec<_>, Vec<_>) =
        (Launch::all(table).into_iter()).partition(|launch| {
            launch.roots.values().any(|roots| is_below(roots[0]))
                || launch.is_application_of_run(pid, table)
        });
    let is_new = is_unrelated(table, &below);
    add_remote_launches(table, catalog, &mut below, |head| {
        (head == pid || is_below(head)) && is_new(head)
    });
    prefer(&mut below, |launch| launch.is_job(table));
    if let Some(launch) = single(table, below)? {
        return Ok(launch);
    }
    let index = (table.lineage(pid).filter(|&up| upward || up == pid))
        .find_map(|up| others.iter().position(|launch| launch.has_root(up)));
    if let Some(launch) = index.and_then(|index| others.into_iter().nth(index)) {
        return Ok(launch);
    }

    let subtree = table.subtree(pid, |_| true);
    let above = table.lineage(pid).skip(1).filter(|_| upward);
    let mut heads = [pid]
        .into_iter()
        .chain(above.filter(|&up| is_launcher(table.name(up))).take(1));
    if let Some(launch) = heads.find_map(|head| {
        let mut launch = Launch::bare(head, None);
        launch.read_mpir_table(table, catalog).then_some(launch)
    }) {
        return Ok(launch);
    }
    let is_closed = |pid: &&Pid| table.entries.get(pid).is_some_and(|entry| entry.closed);
    let is_mpirun = is_launcher(table.name(pid));
    let involved = &subtree[..if is_mpirun { subtree.len() } else { 1 }];
    if let Some(&closed) = involved.iter().find(is_closed) {
        return Err(SearchError::Refused(refusal::explain(closed, &[])));
    }
    let singleton = subtree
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

fn single(table: &ProcessTable, mut launches: Vec<Launch>) -> Result<Option<Launch>, SearchError> {
    // Worlds that a job spawned later are reached through one of their ranks.
    let mut heads = std::collections::BTreeSet::new();
    launches.retain(|launch| !is_launcher(table.name(launch.head)) || heads.insert(launch.head));
    if launches.len() <= 1 {
        return Ok(launches.pop());
    }
    let summaries = launches.iter().filter_map(|launch| {
        let pid = match is_launcher(table.name(launch.head)) {
            true => launch.head,
            false => launch.first_root()?,
        };
        let (size, command) = (
            if launch.knows_size { launch.size } else { 0 },
            table::command(pid),
        );
        Some(JobSummary { pid, size, command })
    });
    Err(SearchError::SeveralJobs(summaries.collect()))
}

/// Distinct ranks of one job keep their world ranks. Other processes are numbered as listed.
fn listed(table: &ProcessTable, ids: &[Pid]) -> Result<(WorldPart, Vec<RankProcess>), SearchError> {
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
            Some(table.rank_variables(pid).filter(|_| belongs)?.rank)
        };
        let ranks = pids.iter().map(rank_of).collect::<Option<Vec<_>>>()?;
        let distinct = RankSet::from_iter(ranks.iter().copied()).len() == ranks.len() as u64;
        distinct.then_some((launch.size, !launch.knows_size, ranks))
    });
    let count = pids.len() as u32;
    let (size, may_be_larger, ranks) =
        world.unwrap_or_else(|| (count, false, (0..count).map(Rank).collect()));
    let processes = ranks.into_iter().zip(pids).filter_map(|(rank, pid)| {
        let start_time = table.entries.get(&pid)?.stat.start_time;
        Some(RankProcess {
            rank,
            pid,
            start_time,
        })
    });
    let unlisted = Gap::new(GapKind::Unobserved, HostReason::NotListed);
    let processes: Vec<_> = processes.collect();
    let mut part = WorldPart {
        size,
        may_be_larger,
        ranks: processes.iter().map(|process| process.rank).collect(),
        ..WorldPart::default()
    };
    let others = Some(part.missing()).filter(|others| !others.is_empty());
    part.absent.extend(others.map(|others| (unlisted, others)));
    Ok((part, processes))
}
