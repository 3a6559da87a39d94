//! From a launch on this host to its name on all hosts, and to those hosts.

use whyhang_model::Pid;
use whyhang_protocol::{HostRanks, JobLocator, JobScope, LauncherAddress};

use super::contact;
use super::launch::Launch;
use super::programs::{is_daemon, is_launcher};
use super::table::{self, Table};

impl Launch {
    fn launcher(&self, table: &Table) -> Option<Pid> {
        is_launcher(table.name(self.head)).then_some(self.head)
    }

    /// The daemons above its ranks, nearest first.
    fn daemons(&self, table: &Table) -> Vec<Pid> {
        let above = self
            .first_root()
            .into_iter()
            .flat_map(|root| table.lineage(root));
        let above = above.take_while(|&pid| !is_launcher(table.name(pid)));
        above.filter(|&pid| is_daemon(table.name(pid))).collect()
    }

    pub fn daemons_contact(&self, table: &Table) -> Option<LauncherAddress> {
        self.daemons(table)
            .into_iter()
            .find_map(contact::in_command_of)
    }

    /// The Slurm job and step that its ranks, or else its launcher, were started in.
    pub fn scheduler_job(&self, table: &Table) -> Option<(u32, Option<u32>)> {
        let listed = self.listing.as_ref().and_then(|listing| listing.step);
        let inherited = || {
            table
                .environment(self.first_root().unwrap_or(self.head))?
                .scheduler_job
        };
        listed
            .map(|(job, step)| (job, Some(step)))
            .or_else(inherited)
    }

    pub fn world(&self, table: &Table) -> String {
        let rank_variables = self
            .first_root()
            .and_then(|root| table.rank_variables(root));
        let name = (rank_variables.and_then(|rank_variables| rank_variables.job.clone()))
            .or_else(|| Some(format!("{:?}", self.daemons_contact(table)?)))
            .or_else(|| Some(format!("{:?}", self.scheduler_job(table)?)));
        let command = || table::command(self.first_root().unwrap_or(self.head));
        // A size that the launcher has not told its ranks may differ from host to host.
        let size =
            rank_variables.map_or(self.size, |rank_variables| rank_variables.size.unwrap_or(0));
        format!("{} {size}", name.unwrap_or_else(command))
    }

    pub fn is_in(&self, scope: &JobScope, table: &Table) -> bool {
        match scope {
            JobScope::Any => true,
            JobScope::Slurm { job, .. } => self
                .scheduler_job(table)
                .is_some_and(|(own, _)| own == *job),
            JobScope::Launcher(wanted) => {
                let own = self
                    .launcher(table)
                    .map(|pid| contact::of_launcher(table, pid));
                (own.or_else(|| self.daemons_contact(table))).is_some_and(|own| own.meets(wanted))
            }
        }
    }

    /// The other hosts that its launcher or daemons know of.
    pub fn hosts(&self, table: &Table) -> HostRanks {
        if let Some(listing) = &self.listing {
            return listing.elsewhere.clone();
        }
        let parents = self.launcher(table).into_iter().chain(self.daemons(table));
        let parents = parents.filter(|&pid| !["srun", "slurmstepd"].contains(&table.name(pid)));
        let hosts = parents.flat_map(|parent| contact::hosts_below(table, parent));
        hosts.map(|host| (host, Default::default())).collect()
    }

    pub fn locator(&self, table: &Table) -> Option<JobLocator> {
        let (launcher, scheduler_job) = (self.launcher(table), self.scheduler_job(table));
        let mut locator = JobLocator {
            hosts: self.hosts(table),
            allocation: scheduler_job.map(|(job, _)| job),
            launcher,
            ..JobLocator::default()
        };
        let mpirun = launcher.filter(|&pid| table.name(pid) != "srun");
        locator.scope = match (mpirun, self.daemons_contact(table)) {
            (Some(mpirun), _) => JobScope::Launcher(contact::of_launcher(table, mpirun)),
            (None, Some(contact)) => {
                locator.launcher_host = contact.names.first().cloned();
                JobScope::Launcher(contact)
            }
            (None, None) => {
                let (job, step) = scheduler_job.filter(|(_, step)| step.is_some())?;
                JobScope::Slurm { job, step }
            }
        };
        Some(locator)
    }
}
