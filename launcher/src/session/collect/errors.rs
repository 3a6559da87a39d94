//! Why there is no report, and what to do next.

use std::collections::BTreeMap;

use anyhow::anyhow;
use whyhang_analysis::wording::gaps;
use whyhang_analysis::wording::gaps::host::no_agent_on;
use whyhang_analysis::wording::gaps::host::short_list;
use whyhang_model::gap::{AgentFailure, FailedHosts, HostReason};
use whyhang_model::{Gap, printable};
use whyhang_protocol::{HostRanks, JobScope, SearchError, WorldPart};

use whyhang_cluster::connections::HostFailure;
use whyhang_cluster::schedulers::{self, OwnJobs};

const MAX_LISTED_JOBS: usize = 50;

pub fn no_answer(failure: Option<&HostFailure>) -> anyhow::Error {
    let cause = failure.map_or(AgentFailure::UnexpectedAnswer, |it| it.cause.clone());
    anyhow!("{}", gaps::host::explain(&HostReason::Agent(cause)))
}

pub fn no_ranks(layout: &HostRanks, failures: &BTreeMap<String, HostFailure>) -> anyhow::Error {
    match FailedHosts::new(failures.iter().map(|(host, it)| (host, &it.cause))) {
        Some(hosts) => anyhow!(
            "no rank was found, and {}. {}",
            no_agent_on(&hosts),
            gaps::host::remedy(
                &hosts.failure,
                "Check those hosts, or give --rsh a command that reaches them without a password"
            )
        ),
        None => anyhow!(
            "no rank of the job is on {}. It may not have started them yet; \
             or name its hosts with --hosts",
            Some(short_list(layout.keys()))
                .filter(|list| !list.is_empty())
                .unwrap_or("this host".into())
        ),
    }
}

pub fn several(parts: &[&WorldPart], scope: &JobScope) -> anyhow::Error {
    let step_id = |id: Option<&str>, step: &str| match scope {
        JobScope::Scheduler(job) => Some(schedulers::of(job)?.step_id(id.unwrap_or(&job.id), step)),
        _ => None,
    };
    let lines = parts.iter().map(|part| {
        let step = part.first_step().and_then(|step| step_id(None, step));
        let more = if part.may_be_larger { "+" } else { "" };
        format!(
            "\n{:>12} {:>6}  {}",
            printable(step.as_deref().unwrap_or("-")),
            format!("{}{more}", part.size),
            printable(&part.command)
        )
    });
    let has_steps = parts.iter().any(|part| part.first_step().is_some());
    let by_step = step_id(Some("JOB"), "STEP").filter(|_| has_steps);
    anyhow!(
        "there are {} MPI jobs; choose one {}by the pid of its launcher or of a rank, on that \
         process's host\n{:>12} {:>6}  COMMAND{}",
        parts.len(),
        (by_step.map(|form| format!("with --job {form}, or "))).unwrap_or_default(),
        "STEP",
        "RANKS",
        lines.collect::<String>()
    )
}

/// This host has no ranks, and the schedulers show the user no running job, or several.
pub fn not_one_job(own: &OwnJobs) -> anyhow::Error {
    let failures =
        (own.failures.iter()).map(|(name, why)| format!("\n{name} was not read: {why:#}"));
    let failures = failures.collect::<String>();
    let Some((_, first)) = own.jobs.first() else {
        let asked = Some(own.asked.join(" or ")).filter(|names| !names.is_empty());
        return anyhow!(
            "you have no MPI job on this host{}; give --job ID, run whyhang where mpirun or a rank \
             runs, or name processes with --pids{failures}",
            (asked.map(|names| format!(", and no running job in {names}"))).unwrap_or_default()
        );
    };
    let lines = own.jobs.iter().take(MAX_LISTED_JOBS).map(|(_, job)| {
        let (id, hosts, name) = (&job.id, job.hosts.len(), printable(&job.name));
        format!("\n{id:>12} {hosts:>6}  {name}")
    });
    anyhow!(
        "you have {} running jobs; choose one, as in `whyhang attach --job {}`\n\
         {:>12} {:>6}  NAME{}{}{failures}",
        own.jobs.len(),
        shlex::try_quote(&first.id).unwrap_or_default(),
        "JOB",
        "HOSTS",
        lines.collect::<String>(),
        if own.jobs.len() > MAX_LISTED_JOBS {
            "\n         ..."
        } else {
            ""
        }
    )
}

pub fn unreadable(gap: &Gap) -> anyhow::Error {
    let gap = gaps::explain(&gap.reason);
    anyhow!(
        "no rank could be read: {}. {}",
        printable(&gap.why),
        printable(&gap.remedy)
    )
}

pub fn explain(error: SearchError) -> anyhow::Error {
    match error {
        SearchError::NoSuchProcess(pid) => anyhow!(
            "no process has pid {pid} on this host; `whyhang attach` without a pid finds your jobs"
        ),
        SearchError::NotMpi { pid, name } => anyhow!(
            "process {pid} ({}) is not an MPI job: it is no rank, and has started none that can \
             be found. Give the pid of mpirun or of a rank, add --hosts, or use `whyhang attach --pids {pid}`",
            printable(&name)
        ),
        SearchError::NoJobs => not_one_job(&OwnJobs::default()),
        SearchError::SeveralJobs(jobs) => {
            let lines = jobs.iter().map(|job| {
                let command = printable(&job.command);
                let size = Some(job.size).filter(|&size| size > 0);
                let size = size.map_or("?".to_owned(), |size| size.to_string());
                format!("\n{:>9} {size:>6}  {command}", job.pid.0)
            });
            anyhow!(
                "there are {} MPI jobs; choose one with `whyhang attach PID`\n{:>9} {:>6}  COMMAND{}",
                jobs.len(),
                "PID",
                "RANKS",
                lines.collect::<String>()
            )
        }
        SearchError::Refused(gap) => unreadable(&gap),
    }
}
