//! The jobs below a command that whyhang has started, which come and go while it runs.

use anyhow::Result;
use whyhang_model::{Pid, RankSet, Snapshot};
use whyhang_protocol::{Found, JobChoice, SamplePlan, SearchError};

use super::errors::explain;
use super::{Collector, non_mpi};

impl Collector {
    /// A script may have started several jobs. The oldest comes first.
    pub(in crate::session) fn all_started_by(
        &mut self,
        pid: Pid,
        plan: &SamplePlan,
    ) -> Result<Vec<Snapshot>> {
        let found = self.find_or_list(pid)?;
        let mut results = self.sample_each(found, plan);
        if self.replace_lost_daemons() {
            return self.all_started_by(pid, plan);
        }
        if results.len() > 1 {
            let complain = |error: &&anyhow::Error| self.sink.say(&format!("{error:#}"));
            results.retain(|result| result.as_ref().inspect_err(complain).is_ok());
        }
        results.into_iter().collect()
    }

    /// The same for a snapshot that nobody has asked for. It is no error that no job runs just now.
    pub(in crate::session) fn all_to_watch(
        &mut self,
        pid: Pid,
        plan: &SamplePlan,
    ) -> Result<Vec<Snapshot>> {
        match self.find_or_list(pid)? {
            Err(SearchError::NotMpi { .. }) => Ok(Vec::new()),
            found => match self.sample_each(found, plan) {
                _ if self.replace_lost_daemons() => self.all_to_watch(pid, plan),
                results => results.into_iter().collect(),
            },
        }
    }

    /// The processes of a command that has never had ranks are taken as they are.
    fn find_or_list(&mut self, pid: Pid) -> Result<Result<Found, SearchError>> {
        let found = self.find_jobs(pid)?;
        let processes = match found {
            Err(SearchError::NotMpi { .. }) if !self.has_had_ranks => non_mpi::processes(pid),
            _ => Vec::new(),
        };
        match processes.is_empty() {
            true => Ok(found),
            false => self.find(JobChoice::Processes(processes)),
        }
    }

    fn find_jobs(&mut self, pid: Pid) -> Result<Result<Found, SearchError>> {
        let found = self.find(JobChoice::StartedBy(pid))?;
        self.replace_lost_daemons();
        self.has_had_ranks |= matches!(found, Ok(_) | Err(SearchError::SeveralJobs(_)));
        Ok(found)
    }

    fn sample_each(
        &mut self,
        found: Result<Found, SearchError>,
        plan: &SamplePlan,
    ) -> Vec<Result<Snapshot>> {
        self.each_job(found, |collector, found| {
            let located = collector.locate(found)?;
            collector.sample(located, plan.clone())
        })
    }

    /// Gets agents to the hosts of the jobs that `pid` has started. Gives the ranks of an MPI
    /// program that were found without the recorder, unless there is no job. It fails only if this
    /// host's agent does.
    pub(in crate::session) fn follow_jobs(&mut self, pid: Pid) -> Result<Option<RankSet>> {
        let (found, mut unrecorded) = (self.find_jobs(pid)?, RankSet::default());
        let has_job = matches!(found, Ok(_) | Err(SearchError::SeveralJobs(_)));
        self.each_job(found, |collector, found| {
            unrecorded |= &found.part.unrecorded;
            let Some(locator) = &found.locator else {
                return Ok(());
            };
            collector.idle_searches = match collector.is_worth_following(locator) {
                true => Some(0),
                false => collector.idle_searches.map(|count| count + 1),
            };
            // An agent may reach a host before the ranks there have loaded MPI. So hosts are
            // asked again, ever more rarely.
            let is_due = |count: u64| count == 0 || count.is_power_of_two();
            if collector.idle_searches.is_some_and(is_due) {
                unrecorded |= &collector.locate(found)?.whole.unrecorded;
            }
            Ok(())
        });
        Ok(has_job.then_some(unrecorded))
    }

    /// An agent knows only the job of its latest search, so several are found one by one.
    fn each_job<T>(
        &mut self,
        found: Result<Found, SearchError>,
        mut work: impl FnMut(&mut Self, Found) -> Result<T>,
    ) -> Vec<Result<T>> {
        match found {
            Err(SearchError::SeveralJobs(jobs)) => Vec::from_iter(jobs.iter().map(|job| {
                let found = self.find(JobChoice::Of(job.pid))?.map_err(explain)?;
                work(self, found)
            })),
            found => vec![found.map_err(explain).and_then(|found| work(self, found))],
        }
    }
}
