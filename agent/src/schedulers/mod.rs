//! How each batch scheduler shows on a host: its programs, and the variables that it sets.
//!
//! To add a scheduler, describe it in a file of its own and list it in [`SCHEDULERS`]. The launcher
//! has a module of the same name for the commands that ask a scheduler and start tasks.

pub mod flux;
pub mod grid_engine;
pub mod lsf;
pub mod pals;
pub mod pbs;
pub mod slurm;

use std::env;

use whyhang_protocol::SchedulerJob;

/// One that can run inside another's job comes before that one.
pub static SCHEDULERS: [&SchedulerInfo; 5] = [
    &flux::INFO,
    &slurm::INFO,
    &pbs::INFO,
    &lsf::INFO,
    &grid_engine::INFO,
];

/// Gives the value of a variable in some environment.
pub type Lookup<'a, 'b> = &'a dyn Fn(&str) -> Option<&'b str>;

/// Gives the text that one of a launcher's variables points to.
pub type SymbolLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct SchedulerInfo {
    /// It stands for the scheduler in a [`SchedulerJob`].
    pub name: &'static str,
    /// The commands that queue a script, and return at once.
    pub submitters: &'static [&'static str],
    /// The jobs that an environment belongs to, innermost first.
    pub jobs_in: fn(Lookup) -> Vec<SchedulerJob>,
    /// A job can be a scheduler for further jobs.
    pub nests: bool,
    /// None if it leaves the start of ranks to an MPI launcher.
    pub tasks: Option<TaskInfo>,
}

/// How a scheduler starts ranks itself.
pub struct TaskInfo {
    /// The program that starts a step's tasks.
    pub launcher: &'static str,
    /// Ending the launcher by a signal could leave its step in the user's job.
    pub launcher_must_end_by_itself: bool,
    /// The step that the launcher names beside its MPIR table.
    pub step_in_symbols: fn(SymbolLookup) -> Option<SchedulerJob>,
    /// The job that the launcher names on its command line.
    pub job_in_command: fn(&[String]) -> Option<SchedulerJob>,
    /// The parent of the tasks on each host.
    pub daemon: &'static str,
    /// The command that waits for an allocation, and then runs a command in it.
    pub allocator: &'static str,

    /// Together they name a step.
    pub step_variables: &'static [&'static str],
    /// It holds the scheduler's name for the host.
    pub host_variable: Option<&'static str>,
    /// It holds a task's number within its step.
    pub task_variable: &'static str,
    /// It holds the number of a step's tasks, and is set only in a step.
    pub task_count_variable: &'static str,
    /// How `PMIX_NAMESPACE` begins in the scheduler's own tasks.
    pub pmix_namespaces: &'static [&'static str],
    /// How the names begin of the variables that describe a job or set a command's defaults.
    pub job_variable_prefixes: &'static [&'static str],
    /// Those among them that its commands need to reach the right scheduler.
    pub site_variables: &'static [&'static str],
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
}

pub fn named(name: &str) -> Option<&'static SchedulerInfo> {
    SCHEDULERS.into_iter().find(|it| it.name == name)
}

/// Of the schedulers that start ranks themselves.
pub fn task_infos() -> impl Iterator<Item = &'static TaskInfo> {
    SCHEDULERS.into_iter().filter_map(|it| it.tasks.as_ref())
}

/// Innermost first.
pub(crate) fn jobs_in(get: Lookup) -> Vec<SchedulerJob> {
    SCHEDULERS.iter().flat_map(|it| (it.jobs_in)(get)).collect()
}

/// The job that this process runs in, by its environment.
pub fn own_job() -> Option<SchedulerJob> {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let variables = Vec::from_iter(env::vars_os().filter_map(text));
    let get = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.as_str());
    let innermost = jobs_in(&get).into_iter().next();
    innermost.map(SchedulerJob::without_step)
}

pub(crate) fn is_launcher(program: &str) -> bool {
    task_infos().any(|it| it.launcher == program)
}

pub(crate) fn is_daemon(program: &str) -> bool {
    task_infos().any(|it| it.daemon == program)
}

/// The one spelling of a number. None if the text is anything else.
pub fn parse_number(text: &str) -> Option<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit());
    Some(text.parse::<u64>().ok().filter(|_| is_plain)?.to_string())
}

/// The one spelling of `4711`, or of an array's element `4711[3]`.
pub fn parse_element(text: &str) -> Option<String> {
    let Some((array, index)) = text.split_once('[') else {
        return parse_number(text);
    };
    let index = parse_number(index.strip_suffix(']')?)?;
    Some(format!("{}[{index}]", parse_number(array)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs(variables: &str) -> String {
        let entries = || variables.split(' ').filter_map(|it| it.split_once('='));
        let jobs = jobs_in(&|name| Some(entries().find(|it| it.0 == name)?.1));
        let words = jobs.into_iter().map(|job| {
            let step = job.step.map(|step| format!(" step {step}"));
            format!("{} {}{}", job.scheduler, job.id, step.unwrap_or_default())
        });
        Vec::from_iter(words).join(", ")
    }

    #[test]
    fn each_schedulers_variables_give_its_job() {
        for (variables, expected) in [
            ("PBS_JOBID=4711.pbs-01.example.org", "PBS 4711"),
            ("PBS_JOBID=4711[3].s PALS_APID=a-1", "PBS 4711[3] step a-1"),
            ("LSB_JOBID=4711 LSB_JOBINDEX=0", "LSF 4711"),
            ("LSB_JOBID=4711 LSB_JOBINDEX=3", "LSF 4711[3]"),
            ("JOB_ID=4711 SGE_TASK_ID=undefined", "Grid Engine 4711"),
            ("JOB_ID=4711 SGE_TASK_ID=3", "Grid Engine 4711.3"),
            ("FLUX_JOB_ID=ƒB LSB_JOBID=7", "Flux fB step fB, LSF 7"),
            (
                "FLUX_JOB_ID=ƒB FLUX_JOB_ID_PATH=/ƒA/ƒB",
                "Flux fB step fB, Flux fA step fB",
            ),
            // Many programs have a variable of that name.
            ("JOB_ID=4711", ""),
            ("PBS_JOBID=-x FLUX_JOB_ID=f0 LSB_JOBID=+1", ""),
        ] {
            assert_eq!(jobs(variables), expected, "{variables}");
        }
    }
}
