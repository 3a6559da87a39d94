//! The variables of PBS Professional, OpenPBS and Torque. An application of PALS counts as a step.

use whyhang_protocol::SchedulerJob;

use super::{Lookup, SchedulerInfo, pals, parse_element};

pub static INFO: SchedulerInfo = SchedulerInfo {
    name: "PBS",
    submitters: &["qsub"],
    jobs_in: |get| Vec::from_iter(job_in(get)),
    nests: false,
    tasks: None,
};

/// `4711` or `4711[3]`, without the server, whose name has several spellings.
pub fn parse_id(text: &str) -> Option<String> {
    parse_element(text.split(['.', '@']).next()?)
}

fn job_in(get: Lookup) -> Option<SchedulerJob> {
    let application = get(pals::APPLICATION_VARIABLE).and_then(pals::parse_id);
    Some(INFO.job(parse_id(get("PBS_JOBID")?)?, application))
}
