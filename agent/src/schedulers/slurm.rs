//! Slurm's programs and variables.

use whyhang_model::MAX_RANKS;
use whyhang_protocol::SchedulerJob;

use super::{Lookup, SchedulerInfo, TaskInfo, parse_number};

pub const JOB_VARIABLE: &str = "SLURM_JOB_ID";
const STEP_VARIABLE: &str = "SLURM_STEP_ID";
/// It names the clusters that squeue and srun ask, in place of the local one.
pub const CLUSTERS_VARIABLE: &str = "SLURM_CLUSTERS";

pub static INFO: SchedulerInfo = SchedulerInfo {
    name: "Slurm",
    submitters: &["sbatch"],
    jobs_in: |get| Vec::from_iter(job_in(get)),
    nests: false,
    tasks: Some(TaskInfo {
        launcher: "srun",
        // An srun that is ended while a node does not answer leaves its step in the job for good.
        // Left alone, it clears the step and ends once its tasks have, or could not start.
        launcher_must_end_by_itself: true,
        step_in_symbols: |text_at| {
            let id = |symbol| parse_number(&text_at(symbol)?);
            Some(INFO.job(id("totalview_jobid")?, Some(id("totalview_stepid")?)))
        },
        job_in_command: |_| None,
        daemon: "slurmstepd",
        allocator: "salloc",

        step_variables: &[JOB_VARIABLE, STEP_VARIABLE],
        host_variable: Some("SLURMD_NODENAME"),
        task_variable: "SLURM_PROCID",
        task_count_variable: "SLURM_STEP_NUM_TASKS",
        pmix_namespaces: &["slurm"],
        job_variable_prefixes: &["SLURM_", "SLURMD_", "SRUN_", "SQUEUE_"],
        site_variables: &["SLURM_CONF", "SLURM_JWT", CLUSTERS_VARIABLE],
    }),
};

fn job_in(get: Lookup) -> Option<SchedulerJob> {
    // The batch, extern and interactive steps have numbers just below 2^32.
    let has_tasks = |step: &String| step.parse().is_ok_and(|number: u32| number < MAX_RANKS);
    let step = get(STEP_VARIABLE).and_then(parse_number).filter(has_tasks);
    Some(INFO.job(parse_number(get(JOB_VARIABLE)?)?, step))
}
