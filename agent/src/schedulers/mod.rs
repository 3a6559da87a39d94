//! How each batch scheduler shows on a host: its programs, and the variables that it sets.
//!
//! To add a scheduler, describe it in a file of its own and list it in [`SCHEDULERS`]. The launcher
//! has a module of the same name for the commands that ask a scheduler and start tasks.

pub mod slurm;

use std::env;

use whyhang_protocol::SchedulerJob;

pub static SCHEDULERS: [&SchedulerInfo; 1] = [&slurm::INFO];

pub struct SchedulerInfo {
    /// It stands for the scheduler in a [`SchedulerJob`].
    pub name: &'static str,

    /// The program that starts a step's tasks.
    pub launcher: &'static str,
    /// Ending the launcher by a signal could leave its step in the user's job.
    pub launcher_must_end_by_itself: bool,
    /// The launcher's variables that point to its job's and its step's id, beside its MPIR table.
    pub launcher_id_symbols: Option<(&'static str, &'static str)>,
    /// The parent of the tasks on each host.
    pub daemon: &'static str,
    /// The program that waits for an allocation, and then runs a command in it.
    pub allocator: &'static str,
    /// The program that queues a script, and returns at once.
    pub submitter: &'static str,

    pub job_variable: &'static str,
    pub step_variable: &'static str,
    /// It holds the scheduler's name for the host.
    pub host_variable: &'static str,
    /// It holds a task's number within its step.
    pub task_variable: &'static str,
    /// It holds the number of a step's tasks, and is set only in a step.
    pub task_count_variable: &'static str,
    /// How `PMIX_NAMESPACE` begins in the scheduler's own tasks.
    pub pmix_namespace: &'static str,
    /// How the names begin of the variables that describe a job or set a command's defaults.
    pub job_variable_prefixes: &'static [&'static str],
    /// Those among them that its commands need to reach the scheduler at all.
    pub site_variables: &'static [&'static str],

    /// The one spelling of a job's or a step's id. None if the text is no id.
    pub parse_id: fn(&str) -> Option<String>,
    /// False for the steps that stand for a batch script or a login.
    pub is_step_of_tasks: fn(&str) -> bool,
}

impl SchedulerInfo {
    pub fn job(&self, id: String, step: Option<String>) -> SchedulerJob {
        let scheduler = self.name.to_owned();
        SchedulerJob {
            scheduler,
            id,
            step,
        }
    }

    /// The job and step that an environment belongs to.
    pub(crate) fn job_in<'a>(&self, get: impl Fn(&str) -> Option<&'a str>) -> Option<SchedulerJob> {
        let id = |variable| (self.parse_id)(get(variable)?);
        let step = id(self.step_variable).filter(|step| (self.is_step_of_tasks)(step));
        Some(self.job(id(self.job_variable)?, step))
    }
}

/// The job that this process runs in, by its environment.
pub fn own_job() -> Option<SchedulerJob> {
    SCHEDULERS.iter().find_map(|scheduler| {
        let id = (scheduler.parse_id)(&env::var(scheduler.job_variable).ok()?)?;
        Some(scheduler.job(id, None))
    })
}

pub(crate) fn is_launcher(program: &str) -> bool {
    SCHEDULERS.iter().any(|it| it.launcher == program)
}

pub(crate) fn is_daemon(program: &str) -> bool {
    SCHEDULERS.iter().any(|it| it.daemon == program)
}
