//! From a choice of job to its snapshot.

use anyhow::{Result, anyhow, bail};
use whyhang_protocol::{
    Event, Gap, GapKind, Job, JobChoice, Pid, Plan, RankSet, Request, SearchError, Snapshot,
    printable,
};

use crate::agent_link::AgentLink;

const UNHARMED: &str = "The job is unharmed. Try again, and check `ulimit -u` and `ulimit -v`.";

pub fn snapshot(choice: JobChoice, plan: Plan) -> Result<Snapshot> {
    let mut agent = AgentLink::start()?;
    let job = find(&mut agent, choice)?.map_err(explain)?;
    sample(&mut agent, job, plan)
}

/// A script may have started several jobs. The oldest comes first.
pub fn all_started_by(pid: Pid, plan: &Plan) -> Result<Vec<Snapshot>> {
    let mut agent = AgentLink::start()?;
    let jobs = match find(&mut agent, JobChoice::StartedBy(pid))? {
        Err(SearchError::SeveralJobs(jobs)) => jobs,
        found => {
            return Ok(vec![sample(
                &mut agent,
                found.map_err(explain)?,
                plan.clone(),
            )?]);
        }
    };
    let each = jobs
        .iter()
        .map(|job| snapshot(JobChoice::Of(job.pid), plan.clone()));
    Ok(each
        .filter_map(|result| result.inspect_err(crate::complain).ok())
        .collect())
}

fn find(agent: &mut AgentLink, choice: JobChoice) -> Result<Result<Job, SearchError>> {
    match agent
        .send(&Request::Find(choice))
        .and_then(|()| agent.receive())
    {
        Ok(Event::Found(found)) => Ok(found),
        Ok(_) => bail!("the agent answered out of turn; try again"),
        Err(error) => bail!("{error}. {UNHARMED}"),
    }
}

fn sample(agent: &mut AgentLink, job: Job, plan: Plan) -> Result<Snapshot> {
    let Job {
        size,
        processes,
        absent,
    } = job;
    let expected: RankSet = processes.iter().map(|process| process.rank).collect();
    let mut snapshot = Snapshot {
        size,
        gaps: absent,
        ..Snapshot::default()
    };
    if !processes.is_empty() {
        let asked = agent.send(&Request::Sample(processes, plan));
        if let Err(error) = asked.and_then(|()| gather(agent, &mut snapshot)) {
            let (seen, gap) = (snapshot.observed(), |kind, why| {
                Gap::new(kind, why, UNHARMED)
            });
            let with_queues = snapshot.queues_read();
            let why = format!("{error} before it was done");
            snapshot.add_gap(gap(GapKind::Unobserved, &why), &(&expected - &seen));
            snapshot.add_gap(gap(GapKind::Queues, &why), &(&seen - &with_queues));
            snapshot.add_gap(gap(GapKind::Symbols, &why), &seen);
        }
    }
    if snapshot.threads.is_empty() {
        let gaps = snapshot.gaps.iter();
        let commonest = gaps.max_by_key(|(_, ranks)| ((*ranks & &expected).len(), ranks.len()));
        return Err(commonest.map_or(explain(SearchError::NoJobs), |(gap, _)| unreadable(gap)));
    }
    Ok(snapshot)
}

fn gather(agent: &AgentLink, snapshot: &mut Snapshot) -> Result<()> {
    while let Event::Part(part) = agent.receive()? {
        snapshot.merge(*part);
    }
    Ok(())
}

fn unreadable(gap: &Gap) -> anyhow::Error {
    anyhow!(
        "no rank could be read: {}. {}",
        printable(&gap.why),
        printable(&gap.remedy)
    )
}

fn explain(error: SearchError) -> anyhow::Error {
    match error {
        SearchError::NoSuchProcess(pid) => anyhow!(
            "no process has pid {pid} on this host; `whyhang attach` without a pid finds your jobs"
        ),
        SearchError::NotMpi { pid, name } => anyhow!(
            "process {pid} ({}) is not an MPI job: it is no rank, and has started none on this \
             host. Give the pid of mpirun or of a rank, or use `whyhang attach --pids {pid}`",
            printable(&name)
        ),
        SearchError::NoJobs => anyhow!(
            "you have no MPI job on this host; run whyhang where the ranks run, \
             or name processes with --pids"
        ),
        SearchError::SeveralJobs(jobs) => {
            let lines = jobs.iter().map(|job| {
                let command = printable(&job.command);
                format!("\n{:>9} {:>6}  {command}", job.pid.0, job.size)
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
