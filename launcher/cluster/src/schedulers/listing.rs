//! The rows of a scheduler's list of jobs, and the allocation that they describe.

use anyhow::{Context, Result, ensure};
use nix::unistd::{User, geteuid};
use whyhang_analysis::wording::gaps::host::short_list;
use whyhang_model::printable;

use super::{Allocation, Scheduler};
use crate::hosts::Hosts;

#[derive(Clone, Debug, Default)]
pub struct ListedJob {
    /// As `--job` takes it, and as the job's processes have it.
    pub id: String,
    pub name: String,
    /// A user's name or number.
    pub owner: String,
    /// In the scheduler's own word.
    pub state: String,
    pub is_running: bool,
    pub hosts: Hosts,
}

/// `rows` are the scheduler's answer about `job`: one, or those of an array. `lister` is the command
/// that shows a user's jobs.
pub fn allocation(
    scheduler: &'static dyn Scheduler,
    job: &str,
    rows: Result<Vec<ListedJob>>,
    lister: &str,
) -> Result<Allocation> {
    let name = scheduler.info().name;
    let unknown = || format!("{name} does not show job {job}; `{lister}` lists yours");
    let (mut running, others): (Vec<_>, Vec<_>) =
        (rows.with_context(unknown)?.into_iter()).partition(|row| row.is_running);
    ensure!(
        running.len() <= 1,
        "job {job} is an array; choose one of its running tasks: {}",
        short_list(running.iter().map(|row| &row.id))
    );
    let row = (running.pop().or(others.into_iter().next())).with_context(unknown)?;
    ensure!(
        row.is_running,
        "job {job} is in the state {}; attach while it runs",
        printable(&row.state)
    );
    let user = geteuid();
    ensure!(
        user.is_root() || row.owner == user.to_string() || row.owner == user_name(),
        "job {job} is another user's ({}); run whyhang as that user",
        printable(&row.owner)
    );
    Ok(Allocation {
        scheduler,
        name: row.id.clone(),
        ids: vec![row.id],
        hosts: row.hosts,
    })
}

pub fn user_name() -> String {
    let known = User::from_uid(geteuid()).ok().flatten();
    (known.map(|user| user.name))
        .or_else(|| std::env::var("USER").ok())
        .unwrap_or_else(|| geteuid().to_string())
}

/// The lines that have `N` fields between bars. The last field may hold further bars.
pub fn rows<const N: usize>(text: &str) -> impl Iterator<Item = [&str; N]> {
    (text.lines()).filter_map(|row| {
        Vec::from_iter(row.splitn(N, '|').map(str::trim))
            .try_into()
            .ok()
    })
}

#[cfg(test)]
pub fn describe(jobs: &[ListedJob]) -> Vec<String> {
    let describe = |job: &ListedJob| {
        let hosts = Vec::from_iter(job.hosts.iter().cloned()).join(",");
        let state = if job.is_running { "runs" } else { &job.state };
        format!("{} {} {} {state} {hosts}", job.id, job.name, job.owner)
    };
    jobs.iter().map(describe).collect()
}
