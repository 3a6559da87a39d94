//! Slurm's programs and variables.

use whyhang_model::MAX_RANKS;

use super::SchedulerInfo;

pub static INFO: SchedulerInfo = SchedulerInfo {
    name: "Slurm",

    launcher: "srun",
    // An srun that is ended while a node does not answer leaves its step in the job for good. Left
    // alone, it clears the step and ends once its tasks have, or could not start.
    launcher_must_end_by_itself: true,
    launcher_id_symbols: Some(("totalview_jobid", "totalview_stepid")),
    daemon: "slurmstepd",
    allocator: "salloc",
    submitter: "sbatch",

    job_variable: "SLURM_JOB_ID",
    step_variable: "SLURM_STEP_ID",
    host_variable: "SLURMD_NODENAME",
    task_variable: "SLURM_PROCID",
    task_count_variable: "SLURM_STEP_NUM_TASKS",
    pmix_namespace: "slurm",
    job_variable_prefixes: &["SLURM_", "SLURMD_", "SRUN_", "SQUEUE_"],
    site_variables: &["SLURM_CONF", "SLURM_JWT"],

    parse_id: |text| Some(text.parse::<u32>().ok()?.to_string()),
    // The batch, extern and interactive steps have numbers just below 2^32.
    is_step_of_tasks: |step| step.parse().is_ok_and(|number: u32| number < MAX_RANKS),
};
