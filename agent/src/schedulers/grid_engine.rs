//! Grid Engine's variables.

use whyhang_protocol::SchedulerJob;

use super::{Lookup, SchedulerInfo, parse_number};

pub static INFO: SchedulerInfo = SchedulerInfo {
    name: "Grid Engine",
    submitters: &["qsub"],
    jobs_in: |get| Vec::from_iter(job_in(get)),
    nests: false,
    tasks: None,
};

/// `4711.3`. The task of a job that is no array is no number.
pub fn id_of(job: &str, task: &str) -> Option<String> {
    let job = parse_number(job)?;
    Some(match parse_number(task) {
        Some(task) => format!("{job}.{task}"),
        None => job,
    })
}

/// `JOB_ID` alone could be any program's.
fn job_in(get: Lookup) -> Option<SchedulerJob> {
    Some(INFO.job(id_of(get("JOB_ID")?, get("SGE_TASK_ID")?)?, None))
}
