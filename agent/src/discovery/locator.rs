//! From a launch on this host to its name on all hosts, and to those hosts.

use std::net::IpAddr;

use whyhang_model::{Pid, Rank};
use whyhang_protocol::{HostRanks, JobLocator, JobScope, LauncherAddress, SchedulerJob};

use super::launch::Launch;
use super::programs::{is_daemon, is_launcher};
use super::table::{self, ProcessTable};
use super::{contact, intel};
use crate::schedulers;

/// A rank, and the wrappers above it.
const MAX_LISTENERS: usize = 4;

impl Launch {
    fn launcher(&self, table: &ProcessTable) -> Option<Pid> {
        is_launcher(table.name(self.head)).then_some(self.head)
    }

    /// The daemons above its ranks, nearest first.
    fn daemons(&self, table: &ProcessTable) -> Vec<Pid> {
        let above = self
            .first_root()
            .into_iter()
            .flat_map(|root| table.lineage(root));
        let above = above.take_while(|&pid| !is_launcher(table.name(pid)));
        above.filter(|&pid| is_daemon(table.name(pid))).collect()
    }

    pub fn launcher_address(&self, table: &ProcessTable) -> Option<LauncherAddress> {
        self.daemons(table)
            .into_iter()
            .find_map(contact::in_command_of)
            .or_else(|| intel::launcher_of_rank(table, self.first_root()?))
    }

    /// Where PyTorch's ranks meet, if another host could reach that.
    fn meeting_address(&self, table: &ProcessTable) -> Option<LauncherAddress> {
        let (host, port) = table.training(self.first_root()?)?.master.clone()?;
        let is_local = host == "localhost"
            || host
                .parse()
                .is_ok_and(|it: IpAddr| it.is_loopback() || it.is_unspecified());
        (!is_local).then(|| LauncherAddress {
            names: vec![host],
            ports: vec![port],
            job: None,
        })
    }

    /// The hosts whose ranks have come to meet here. Rank 0 listens for them, or its torchrun does.
    fn meeting_hosts(&self, table: &ProcessTable) -> Vec<String> {
        let (Some(address), Some(roots)) = (self.meeting_address(table), self.roots.get(&Rank(0)))
        else {
            return Vec::new();
        };
        let listeners = table
            .subtree(roots[0], |_| true)
            .into_iter()
            .take(MAX_LISTENERS);
        let callers = |pid| contact::callers(pid, |port| address.ports.contains(port));
        let mut all = [self.head].into_iter().chain(listeners).map(callers);
        Vec::from_iter(all.find(|hosts| !hosts.is_empty()).unwrap_or_default())
    }

    /// A name for the job that is the same on all of its hosts.
    pub fn world(&self, table: &ProcessTable) -> String {
        let rank_variables = self
            .first_root()
            .and_then(|root| table.rank_variables(root));
        let name = (rank_variables.and_then(|rank_variables| rank_variables.job.clone()))
            .or_else(|| Some(format!("{:?}", self.launcher_address(table)?)))
            .or_else(|| Some(format!("{:?}", self.scheduler_job(table)?)));
        let command = || table::command(self.first_root().unwrap_or(self.head));
        // A size that the launcher has not told its ranks may differ from host to host.
        let size =
            rank_variables.map_or(self.size, |rank_variables| rank_variables.size.unwrap_or(0));
        format!("{} {size}", name.unwrap_or_else(command))
    }

    pub fn is_in(&self, scope: &JobScope, table: &ProcessTable) -> bool {
        match scope {
            JobScope::Any => true,
            JobScope::World(name) => self.world(table) == *name,
            JobScope::Scheduler(job) => self.runs_in(job, table),
            JobScope::Launcher(wanted) => {
                let own = self
                    .launcher(table)
                    .map(|pid| contact::of_launcher(table, pid));
                let own = own.or_else(|| self.launcher_address(table));
                let mut addresses = own.into_iter().chain(self.meeting_address(table));
                addresses.any(|own| own.meets(wanted))
            }
        }
    }

    /// The other hosts that its launcher or daemons know of.
    pub fn hosts(&self, table: &ProcessTable) -> HostRanks {
        if let Some(mpir_table) = &self.mpir_table {
            return mpir_table.elsewhere.clone();
        }
        let parents = self.launcher(table).into_iter().chain(self.daemons(table));
        let is_schedulers = |name| schedulers::is_launcher(name) || schedulers::is_daemon(name);
        let parents = parents.filter(|&pid| !is_schedulers(table.name(pid)));
        let hosts = parents.flat_map(|parent| contact::hosts_below(table, parent));
        // Intel's proxies know only the next host up.
        let above = self
            .first_root()
            .and_then(|root| intel::launcher_of_rank(table, root));
        let hosts = hosts.chain(above.into_iter().flat_map(|address| address.names));
        let mut hosts = Vec::from_iter(hosts);
        if hosts.is_empty() {
            hosts = self.meeting_hosts(table);
        }
        hosts
            .into_iter()
            .map(|host| (host, Default::default()))
            .collect()
    }

    pub fn locator(&self, table: &ProcessTable) -> Option<JobLocator> {
        let (launcher, scheduler_job) = (self.launcher(table), self.scheduler_job(table));
        let mut locator = JobLocator {
            hosts: self.hosts(table),
            allocation: scheduler_job.clone().map(SchedulerJob::without_step),
            outer_allocations: self.outer_allocations(table),
            launcher,
            ..JobLocator::default()
        };
        let is_pals = (self.mpir_table.as_ref()).is_some_and(|it| it.application.is_some());
        let mpirun = launcher.filter(|&pid| !is_pals && !schedulers::is_launcher(table.name(pid)));
        locator.scope = match (mpirun, self.launcher_address(table)) {
            (Some(mpirun), _) => JobScope::Launcher(contact::of_launcher(table, mpirun)),
            (None, Some(contact)) => {
                locator.launcher_host = contact.names.first().cloned();
                JobScope::Launcher(contact)
            }
            (None, None) => match scheduler_job.filter(|job| self.may_span(job, table)) {
                Some(job) => JobScope::Scheduler(job),
                None if self.first_root().is_none() => is_pals.then_some(JobScope::Any)?,
                None if is_pals => JobScope::World(self.world(table)),
                None => {
                    let address = self.meeting_address(table)?;
                    locator.launcher_host = address.names.first().cloned();
                    JobScope::Launcher(address)
                }
            },
        };
        Some(locator)
    }
}
