//! Flux's programs and variables.
//!
//! A batch job is a Flux instance, and each `flux run` in it is a job of that instance. The job
//! whose tasks are the ranks counts as a step of itself, and of each job around it.

use whyhang_protocol::SchedulerJob;

use super::{Lookup, SchedulerInfo, TaskInfo};

const JOB_VARIABLE: &str = "FLUX_JOB_ID";
/// `/ƒA/ƒB` for the job ƒB in the job ƒA. Older releases lack it.
const PATH_VARIABLE: &str = "FLUX_JOB_ID_PATH";
const MAX_DEPTH: usize = 16;
/// 64 bits take 11 digits of base 58.
const MAX_DIGITS: usize = 11;

pub static INFO: SchedulerInfo = SchedulerInfo {
    name: "Flux",
    submitters: &["flux batch", "flux submit", "flux bulksubmit"],
    jobs_in,
    nests: true,
    tasks: Some(TaskInfo {
        // `flux run` and `flux alloc` become `flux-job attach ID`.
        launcher: "flux-job",
        launcher_must_end_by_itself: false,
        step_in_symbols: |_| None,
        job_in_command: |words| match words {
            [_, verb, .., id] if verb == "attach" => Some(INFO.job(parse_id(id)?, None)),
            _ => None,
        },
        daemon: "flux-shell",
        allocator: "flux alloc",

        step_variables: &[JOB_VARIABLE, PATH_VARIABLE],
        host_variable: None,
        task_variable: "FLUX_TASK_RANK",
        task_count_variable: "FLUX_JOB_SIZE",
        pmix_namespaces: &["ƒ", "f"],
        job_variable_prefixes: &["FLUX_JOB_", "FLUX_TASK_", "FLUX_KVS_NAMESPACE"],
        site_variables: &[],
    }),
};

/// An id in the F58 encoding, with the `f` that every keyboard has in place of `ƒ`.
pub fn parse_id(text: &str) -> Option<String> {
    let digits = text.strip_prefix(['ƒ', 'f'])?;
    let is_digit = |c: char| c.is_ascii_alphanumeric() && !"0OIl".contains(c);
    let is_id = (1..=MAX_DIGITS).contains(&digits.len()) && digits.chars().all(is_digit);
    is_id.then(|| format!("f{digits}"))
}

fn jobs_in(get: Lookup) -> Vec<SchedulerJob> {
    let Some(own) = get(JOB_VARIABLE).and_then(parse_id) else {
        return Vec::new();
    };
    let around = get(PATH_VARIABLE).unwrap_or_default().rsplit('/').skip(1);
    let ids = [own.clone()].into_iter().chain(around.filter_map(parse_id));
    (ids.take(MAX_DEPTH)
        .map(|id| INFO.job(id, Some(own.clone()))))
    .collect()
}
