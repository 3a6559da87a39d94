//! Finding a job through its scheduler.

use anyhow::Result;
use whyhang_agent::schedulers::own_job;
use whyhang_protocol::{JobLocator, JobScope, SchedulerJob};

use super::{Collector, LocatedJob, errors};
use whyhang_cluster::schedulers::{self, Allocation, JobId, OwnJobs};

impl Collector {
    pub(super) fn search_by_id(&mut self, id: &JobId) -> Result<LocatedJob> {
        let (job, allocation) = id.find()?;
        self.search_in(allocation, job.step)
    }

    /// For a host that has no ranks: the job that our shell is in, or else the user's only one.
    pub(super) fn search_own_job(&mut self) -> Result<LocatedJob> {
        let around = own_job().and_then(|job| Allocation::query(&job).ok());
        let allocation = match around {
            Some(allocation) => allocation,
            None => match OwnJobs::query() {
                OwnJobs { jobs, .. } if jobs.len() == 1 => {
                    let (scheduler, job) = &jobs[0];
                    Allocation::query(&scheduler.info().job(job.id.clone(), None))?
                }
                own => return Err(errors::not_one_job(&own)),
            },
        };
        let scheduler = allocation.scheduler.info().name;
        let chosen = format!("your {scheduler} job {}", allocation.name);
        let located = self.search_in(allocation, None);
        let located = located.map_err(|error| error.context(format!("in {chosen}")))?;
        self.sink.say(&format!("this is {chosen}"));
        Ok(located)
    }

    fn search_in(&mut self, allocation: Allocation, step: Option<String>) -> Result<LocatedJob> {
        let job = (allocation.scheduler.info()).job(allocation.ids[0].clone(), step);
        let locator = JobLocator {
            scope: JobScope::Scheduler(job),
            ..JobLocator::default()
        };
        self.follow(locator, Some(allocation), None)
    }

    /// That of the innermost job that its scheduler shows. A variable may be left from a job that
    /// is over. The answer is kept, since `run` looks for new ranks every few seconds.
    pub(super) fn allocation_around(&mut self, locator: &JobLocator) -> Option<Allocation> {
        // An mpirun knows its own hosts, which may be fewer or others. So a scheduler is asked about
        // its job only if that gives a way to start agents.
        let is_useful = |job: &&SchedulerJob| {
            !matches!(locator.scope, JobScope::Launcher(_))
                || schedulers::of(job).is_some_and(|it| it.steps().is_some())
        };
        let jobs = locator.allocation.iter().chain(&locator.outer_allocations);
        let mut jobs = jobs.filter(is_useful).peekable();
        let innermost = *jobs.peek()?;
        if let Some((job, allocation)) = &self.latest_allocation
            && job == innermost
        {
            return Some(allocation.clone());
        }
        let allocation = jobs.find_map(|job| Allocation::query(job).ok())?;
        self.latest_allocation = Some((innermost.clone(), allocation.clone()));
        Some(allocation)
    }
}
