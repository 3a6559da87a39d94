//! The jobs of batch schedulers that a launch runs in.

use whyhang_model::Pid;
use whyhang_protocol::SchedulerJob;

use super::launch::Launch;
use super::table::{self, ProcessTable};
use crate::schedulers::{self, pals, pbs};

const MAX_JOBS: usize = 32;

impl Launch {
    /// The scheduler's job and step that its ranks, or else its launcher, were started in.
    pub fn scheduler_job(&self, table: &ProcessTable) -> Option<SchedulerJob> {
        let listed = self.mpir_table.as_ref();
        let named = listed.and_then(|it| it.step.clone());
        named.or_else(|| self.job_in_command(table)).or_else(|| {
            let environment = table.environment(self.first_root().unwrap_or(self.head))?;
            let mut job = environment.scheduler_job.clone()?;
            if job.scheduler == pbs::INFO.name {
                job.step = job.step.or_else(|| listed?.application.clone());
            }
            Some(job)
        })
    }

    /// For a scheduler's launcher that keeps no table.
    pub fn job_in_command(&self, table: &ProcessTable) -> Option<SchedulerJob> {
        let tasks = schedulers::task_infos().find(|it| it.launcher == table.name(self.head))?;
        (tasks.job_in_command)(&table::arguments(self.head))
    }

    /// Innermost first. A daemon may keep an outer job's variables from the ranks, as Flux does, so
    /// those of the processes above them count too.
    fn scheduler_jobs(&self, table: &ProcessTable) -> Vec<SchedulerJob> {
        let mut jobs = Vec::from_iter(self.scheduler_job(table));
        let lineage = table.lineage(self.first_root().unwrap_or(self.head));
        let environments = lineage.filter_map(|pid| table.environment(pid));
        for job in environments.flat_map(|it| it.scheduler_job.iter().chain(&it.outer_jobs)) {
            let nests = schedulers::named(&job.scheduler).is_some_and(|it| it.nests);
            let is_hidden_by = |inner: &SchedulerJob| {
                inner.scheduler == job.scheduler && (!nests || inner.id == job.id)
            };
            if jobs.len() < MAX_JOBS && !jobs.iter().any(is_hidden_by) {
                jobs.push(job.clone());
            }
        }
        jobs
    }

    pub fn runs_in(&self, job: &SchedulerJob, table: &ProcessTable) -> bool {
        (self.scheduler_jobs(table).iter()).any(|own| own.is_same_job(job))
    }

    pub fn outer_allocations(&self, table: &ProcessTable) -> Vec<SchedulerJob> {
        let outer = self.scheduler_jobs(table).into_iter().skip(1);
        outer.map(SchedulerJob::without_step).collect()
    }

    /// Whether other hosts of `job` may have ranks of it. Where a scheduler starts ranks itself,
    /// what runs outside its steps is only a script's.
    pub fn may_span(&self, job: &SchedulerJob, table: &ProcessTable) -> bool {
        job.step.is_some()
            || self.job_in_command(table).is_some()
            || schedulers::named(&job.scheduler).is_some_and(|it| it.tasks.is_none())
    }

    /// The ranks of PALS are not below their mpiexec, but inherit the name of its `whyhang run`.
    pub fn is_application_of_run(&self, command: Pid, table: &ProcessTable) -> bool {
        let run_of = |pid| table.environment(pid)?.run.as_ref();
        table.name(self.head) == pals::DAEMON
            && table.rank_variables(command).is_none()
            && run_of(command).is_some_and(|run| self.first_root().and_then(run_of) == Some(run))
    }
}
