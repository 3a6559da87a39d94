//! Why there is no report, and what to do next.

use std::collections::BTreeMap;

use anyhow::anyhow;
use whyhang_analysis::wording::gaps;
use whyhang_analysis::wording::gaps::host::no_agent_on;
use whyhang_analysis::wording::gaps::host::short_list;
use whyhang_model::gap::{AgentFailure, FailedHosts, HostReason};
use whyhang_model::{Gap, printable};
use whyhang_protocol::{HostRanks, JobScope, SearchError, WorldPart};

use crate::connections::HostFailure;

pub fn no_answer(failure: Option<&HostFailure>) -> anyhow::Error {
    let cause = failure.map_or(AgentFailure::UnexpectedAnswer, |it| it.cause.clone());
    anyhow!("{}", gaps::host::explain(&HostReason::Agent(cause)))
}

pub fn no_ranks(layout: &HostRanks, failures: &BTreeMap<String, HostFailure>) -> anyhow::Error {
    match FailedHosts::new(failures.iter().map(|(host, it)| (host, &it.cause))) {
        Some(hosts) => anyhow!(
            "no rank was found, and {}. \
             Check those hosts, or give --rsh a command that reaches them without a password",
            no_agent_on(&hosts)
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
    let lines = parts.iter().map(|part| {
        let step = match (scope, part.first_step()) {
            (JobScope::Scheduler(job), Some(step)) => format!("{}.{step}", job.id),
            _ => "-".to_owned(),
        };
        format!(
            "\n{step:>12} {:>6}  {}",
            part.size,
            printable(&part.command)
        )
    });
    anyhow!(
        "there are {} MPI jobs; choose one with --slurm JOB.STEP, or by the pid of its \
         launcher\n{:>12} {:>6}  COMMAND{}",
        parts.len(),
        "STEP",
        "RANKS",
        lines.collect::<String>()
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
        SearchError::NoJobs => anyhow!(
            "you have no MPI job on this host; give --slurm JOB, run whyhang where mpirun or a rank \
             runs, or name processes with --pids"
        ),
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
