//! From a choice of job to its snapshot.

mod absence;
mod errors;
mod extended_sampling;
mod locate;
mod non_mpi;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use whyhang_model::{Gap, GapKind, Pid, RankSet, Snapshot};
use whyhang_protocol::{
    Event, Found, JobChoice, JobLocator, JobScope, ParallelMerge, Request, SamplePlan, SampleRound,
    SearchError,
};

use self::errors::{UNHARMED, explain, unreadable};
pub use self::locate::Located;
use crate::commands::cli::{Attach, HostOptions, Transport};
use crate::commands::progress::Progress;
use crate::connections::{AgentId, Fleet};
use crate::schedulers::slurm;
use crate::schedulers::slurm::JobId;

pub struct Collector {
    pub fleet: Fleet,
    /// The command of a `run` has started ranks, at some time.
    pub has_had_ranks: bool,
    options: HostOptions,
    /// The agents stay for as long as the job runs.
    lasting: bool,
    transport: Transport,
    /// The link to the daemons that merge over MPI.
    daemons: Option<AgentId>,
    progress: Progress,
    /// The searches since the last one that led to a new host, if any has.
    idle_searches: Option<u64>,
}

impl Collector {
    pub fn for_run(options: &HostOptions) -> Self {
        Self {
            fleet: Fleet::new(options.host_timeout),
            has_had_ranks: false,
            options: options.clone(),
            lasting: true,
            transport: Transport::Direct,
            daemons: None,
            progress: Progress::hidden(),
            idle_searches: None,
        }
    }

    pub fn for_joining(options: &HostOptions) -> Self {
        Self {
            lasting: false,
            ..Self::for_run(options)
        }
    }

    pub fn for_attach(options: &Attach) -> Result<Self> {
        if options.transport == Transport::Mpi {
            Fleet::check_daemons()?;
        }
        Ok(Self {
            transport: options.transport,
            progress: Progress::on_terminal(),
            ..Self::for_joining(&options.hosts)
        })
    }

    pub fn attach(&mut self, options: &Attach) -> Result<Snapshot> {
        let mut result = self.attach_once(options);
        if let Some(trouble) = self.daemons.take().and_then(|id| self.fleet.trouble(id)) {
            self.give_up_mpi(&trouble.why.clone());
            result = self.attach_once(options);
        }
        self.progress.clear();
        result
    }

    fn attach_once(&mut self, options: &Attach) -> Result<Snapshot> {
        let located = self.search(options.choice(), options.slurm.as_ref())?;
        match options.look.is_fixed() {
            true => self.sample(located, options.look.plan()),
            false => self.look_until_clear(located, options.look.plan()),
        }
    }

    /// A Slurm job stands in for `choice`.
    pub fn search(&mut self, choice: JobChoice, slurm: Option<&JobId>) -> Result<Located> {
        if let Some(id) = slurm {
            let (job, step) = (slurm::job(id)?, id.step);
            let locator = JobLocator {
                scope: JobScope::Slurm {
                    job: job.ids[0],
                    step,
                },
                ..JobLocator::default()
            };
            return self.follow(locator, Some(job), None);
        }
        let is_named = matches!(choice, JobChoice::Of(_));
        let found = self.find(choice)?;
        let is_elsewhere = match found {
            Err(SearchError::NoJobs | SearchError::NotMpi { .. }) => true,
            Err(SearchError::SeveralJobs(_)) => !is_named,
            _ => false,
        };
        match is_elsewhere && self.options.hosts.is_some() {
            true => self.follow(JobLocator::default(), None, None),
            false => self.locate(found.map_err(explain)?),
        }
    }

    fn give_up_mpi(&mut self, why: &str) {
        self.transport = Transport::Direct;
        (self.progress).say(&format!(
            "the MPI daemons failed ({why}); direct links take over"
        ));
    }

    /// A script may have started several jobs. The oldest comes first.
    pub fn all_started_by(&mut self, pid: Pid, plan: &SamplePlan) -> Result<Vec<Snapshot>> {
        let found = self.find_or_list(pid)?;
        let mut results = self.sample_each(found, plan);
        if results.len() > 1 {
            results.retain(|result| result.as_ref().inspect_err(|e| crate::complain(e)).is_ok());
        }
        results.into_iter().collect()
    }

    /// The same for a look that nobody has asked for. It is no error that no job runs just now.
    pub fn all_to_watch(&mut self, pid: Pid, plan: &SamplePlan) -> Result<Vec<Snapshot>> {
        match self.find_or_list(pid)? {
            Err(SearchError::NotMpi { .. }) => Ok(Vec::new()),
            found => self.sample_each(found, plan).into_iter().collect(),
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
    pub fn accompany(&mut self, pid: Pid) -> Result<Option<RankSet>> {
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

    fn find(&mut self, choice: JobChoice) -> Result<Result<Found, SearchError>> {
        let (local, mut answer) = (self.fleet.local()?, None);
        let take = |_, event| {
            if let Event::Found(found) = event {
                answer = Some(found.map(|found| *found));
            }
            true
        };
        self.fleet
            .ask([local], &Request::Find(choice), Default::default(), take);
        answer.ok_or_else(|| anyhow!("{}. {UNHARMED}", self.why_lost(local)))
    }

    fn why_lost(&self, id: AgentId) -> &str {
        (self.fleet.trouble(id)).map_or("the agent answered out of turn", |trouble| &trouble.why)
    }

    fn sample(&mut self, mut located: Located, plan: SamplePlan) -> Result<Snapshot> {
        let mut gathering = ParallelMerge::new(Snapshot {
            size: located.whole.size,
            gaps: located.whole.absent.clone(),
            ..Snapshot::default()
        });
        located.ranks.retain(|_, ranks| !ranks.is_empty());
        let span = plan.sampling.interval * plan.sampling.samples;
        if plan.round != SampleRound::Further {
            self.progress.expect_ranks(located.whole.size);
        }
        let request = Request::Sample(located.whole.world.clone(), plan);
        let take = |_, event| {
            let Event::Part(part) = event else {
                return true;
            };
            self.progress.add_ranks(part.ranks);
            gathering.add(part);
            false
        };
        self.fleet
            .ask(located.ranks.keys().copied(), &request, span, take);

        let mut snapshot = gathering
            .finish()
            .context("an agent's results cannot be read; try again")?;
        self.note_losses(&mut snapshot, &mut located);
        absence::explain(&mut snapshot, &mut located);
        if snapshot.threads.is_empty() && snapshot.silent_hosts.is_empty() {
            let (gaps, expected) = (snapshot.gaps.iter(), &located.whole.ranks);
            let commonest = gaps.max_by_key(|(_, ranks)| ((*ranks & expected).len(), ranks.len()));
            return Err(commonest.map_or(explain(SearchError::NoJobs), |(gap, _)| unreadable(gap)));
        }
        ensure!(
            snapshot.is_consistent(),
            "the job is past whyhang's limits, or its hosts disagree; try --hosts with a part of them"
        );
        Ok(snapshot)
    }

    /// What an agent has sent before it was lost still counts.
    fn note_losses(&self, snapshot: &mut Snapshot, located: &mut Located) {
        let (seen, with_queues) = (snapshot.observed(), snapshot.queues_read());
        let mut cut_short = BTreeMap::<String, RankSet>::new();
        for (&id, expected) in &located.ranks {
            let Some(trouble) = self.fleet.trouble(id) else {
                continue;
            };
            let why = format!("{} before it was done", self.why_lost(id));
            let (unseen, host) = (expected - &seen, self.fleet.name(id).to_owned());
            if self.fleet.is_local(id) {
                snapshot.add_gap(Gap::worded(GapKind::Unobserved, &why, UNHARMED), &unseen);
            } else if !unseen.is_empty() {
                located.whole.ranks = &located.whole.ranks - &unseen;
                located.layout.insert(host.clone(), unseen);
                located.troubles.insert(host, trouble.clone());
            }
            *cut_short.entry(why).or_default() |= &(expected & &seen);
        }
        for (why, ranks) in cut_short {
            snapshot.add_gap(
                Gap::worded(GapKind::Queues, &why, UNHARMED),
                &(&ranks - &with_queues),
            );
            snapshot.add_gap(Gap::worded(GapKind::Symbols, &why, UNHARMED), &ranks);
        }
    }
}
