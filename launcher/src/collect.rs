//! From a choice of job to its snapshot.

use anyhow::{Result, anyhow, bail};
use whyhang_protocol::{
    Event, Gap, GapKind, Job, JobChoice, Plan, RankSet, Request, SearchError, Snapshot, printable,
};

use crate::agent_link::AgentLink;

pub fn snapshot(choice: JobChoice, plan: Plan) -> Result<Snapshot> {
    let mut agent = AgentLink::start()?;
    let job = match agent
        .send(&Request::Find(choice))
        .and_then(|()| agent.receive())
    {
        Ok(Event::Found(found)) => found.map_err(explain)?,
        Ok(_) => bail!("the agent answered out of turn; try again"),
        Err(error) => bail!("{error}; the job is unharmed, so try again"),
    };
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
        if let Err(error) = asked.and_then(|()| gather(&agent, &mut snapshot)) {
            let explained = RankSet::union_of(snapshot.gaps.values());
            let missing = &(&expected - &snapshot.observed()) - &explained;
            let remedy = "The job is unharmed, so try again.";
            snapshot.add_gap(
                Gap::new(GapKind::Unobserved, error.to_string(), remedy),
                &missing,
            );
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
