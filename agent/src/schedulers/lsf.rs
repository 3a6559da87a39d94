//! LSF's variables.

use whyhang_protocol::SchedulerJob;

use super::{Lookup, SchedulerInfo, parse_number};

pub static INFO: SchedulerInfo = SchedulerInfo {
    name: "LSF",
    submitters: &["bsub"],
    jobs_in: |get| Vec::from_iter(job_in(get)),
    nests: false,
    tasks: None,
};

/// `4711[3]`. A job that is no array has the index 0.
pub fn id_of(job: &str, index: &str) -> Option<String> {
    let job = parse_number(job)?;
    Some(match parse_number(index).filter(|index| index != "0") {
        Some(index) => format!("{job}[{index}]"),
        None => job,
    })
}

fn job_in(get: Lookup) -> Option<SchedulerJob> {
    let id = id_of(get("LSB_JOBID")?, get("LSB_JOBINDEX").unwrap_or_default())?;
    Some(INFO.job(id, None))
}
