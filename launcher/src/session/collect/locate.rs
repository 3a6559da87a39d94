//! Following a job from one host to all of its hosts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use whyhang_model::RankSet;
use whyhang_protocol::{
    Event, Found, HostRanks, JobLocator, JobScope, Request, SchedulerJob, Survey, WorldPart,
};

use super::{Collector, errors};
use crate::session::Progress;
use whyhang_cluster::connections::{AgentId, HostFailure, LaunchMethod, Mpirun};
use whyhang_cluster::schedulers::{self, Allocation};

/// Daemons start each other in trees, and each level may name the next.
const MAX_LEVELS: usize = 8;

/// A job's ranks, and the agents that have them.
#[derive(Clone, Default)]
pub struct LocatedJob {
    /// The parts of all hosts, merged.
    pub whole: WorldPart,
    pub ranks: BTreeMap<AgentId, RankSet>,
    /// The hosts that were tried, with their ranks where a launcher or a scheduler gives them.
    pub layout: HostRanks,
    /// Those of them that have no agent.
    pub failures: BTreeMap<String, HostFailure>,
    /// The job has no hosts but these.
    pub knows_hosts: bool,
    /// The scheduler's step whose tasks are the ranks.
    pub step: Option<SchedulerJob>,
}

impl Collector {
    pub(super) fn locate(&mut self, found: Found) -> Result<LocatedJob> {
        let wants_more = self.options.hosts.is_some() && !found.part.is_whole();
        match found.locator.or(wants_more.then(JobLocator::default)) {
            Some(locator) => {
                let needs_nodes = locator.hosts.values().all(RankSet::is_empty);
                let allocation = needs_nodes.then(|| self.allocation_around(&locator));
                self.follow(locator, allocation.flatten(), Some(found.part))
            }
            None => Ok(LocatedJob {
                ranks: [(self.pool.local()?, found.part.ranks.clone())].into(),
                whole: found.part,
                ..LocatedJob::default()
            }),
        }
    }

    /// Whether it may lead to a host that has not been tried.
    pub(super) fn is_worth_following(&self, locator: &JobLocator) -> bool {
        let is_new = |host: &String| {
            !self.pool.has_failed_to_connect(host)
                && self.pool.agent_on(host).is_none_or(|agent| agent.is_err())
        };
        locator.hosts.keys().any(is_new)
            || (locator.hosts.values().all(RankSet::is_empty) && self.pool.has_connected_all())
    }

    pub(in crate::session) fn launch_methods(
        &self,
        allocation: Option<&Allocation>,
        mpirun: Option<Mpirun>,
    ) -> Vec<LaunchMethod> {
        LaunchMethod::choose(
            self.options.rsh.as_deref(),
            allocation,
            mpirun,
            self.lasting,
        )
    }

    /// `here` is what the first host has of the job, if the search began with that.
    pub(super) fn follow(
        &mut self,
        locator: JobLocator,
        allocation: Option<Allocation>,
        here: Option<WorldPart>,
    ) -> Result<LocatedJob> {
        let has_table = locator.hosts.values().any(|ranks| !ranks.is_empty());
        let own = locator
            .allocation
            .as_ref()
            .filter(|_| has_table)
            .and_then(Allocation::without_hosts);
        let mpirun = locator.launcher.and_then(Mpirun::of_process);
        let methods = self.launch_methods(allocation.as_ref().or(own.as_ref()), mpirun);
        let mut layout = self.first_hosts(&locator, allocation.as_ref())?;

        let (mut all, mut by_agent) = (Survey::default(), BTreeMap::new());
        let (mut tried, mut asked) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..MAX_LEVELS {
            let fresh = Vec::from_iter(layout.keys().filter(|&host| tried.insert(host.clone())));
            let local = self.pool.local()?;
            self.connect(&fresh, &methods);
            let agents = fresh
                .iter()
                .filter_map(|host| self.pool.agent_on(host)?.ok());
            let agents = Vec::from_iter(agents.chain([local]).filter(|&id| asked.insert(id)));
            self.survey(agents, &locator.scope, &mut all, &mut by_agent);

            let chosen = choose(&all, &locator.scope, here.as_ref());
            let is_whole = matches!(&chosen[..], [part] if part.is_whole());
            // An mpirun's first ranks are beside it, and not in the step of its daemons.
            let further = match &allocation {
                Some(allocation) => without_ranks(&allocation.hosts),
                None => std::mem::take(&mut all.hosts),
            };
            let has_failures =
                allocation.is_some() && layout.keys().any(|host| self.failure_of(host).is_some());
            if is_whole || has_failures || self.options.hosts.is_some() || self.has_lost_daemons() {
                break;
            }
            for (host, ranks) in further {
                *layout.entry(host).or_default() |= &ranks;
            }
            if layout.len() == tried.len() {
                break;
            }
        }

        // A launcher that logs in to its hosts starts ranks outside the scheduler's job. They have the
        // name of their world in common with the others, if we know that launcher.
        let mut may_have_strays = false;
        if let JobScope::Scheduler(job) = &locator.scope
            && job.step.is_none()
            && let [part] = choose(&all, &locator.scope, here.as_ref())[..]
            && !part.is_whole()
        {
            may_have_strays = part.started == 0 && part.steps.is_empty();
            let (scope, first) = (JobScope::World(part.world.clone()), part.clone());
            all.parts.clear();
            // The next survey counts them again.
            all.add(WorldPart {
                started: 0,
                ..first
            });
            self.survey(Vec::from_iter(asked), &scope, &mut all, &mut by_agent);
        }

        for (host, ranks) in &mut layout {
            *ranks |= locator
                .hosts
                .get(host)
                .or(all.hosts.get(host))
                .unwrap_or(&RankSet::default());
        }
        let others = layout
            .keys()
            .filter(|&host| Some(host) != locator.launcher_host.as_ref());
        let failures =
            others.filter_map(|host| Some((host.clone(), self.failure_of(host)?.clone())));
        let failures: BTreeMap<_, _> = failures.collect();
        let mut whole = match (&choose(&all, &locator.scope, here.as_ref())[..], here) {
            (&[part], _) => part.clone(),
            ([], Some(here)) if here.size > 0 => WorldPart {
                size: here.size,
                may_be_larger: here.may_be_larger,
                ..WorldPart::default()
            },
            ([], _) => match size_of_step(&locator.scope).filter(|_| !failures.is_empty()) {
                Some(size) => WorldPart {
                    size,
                    ..WorldPart::default()
                },
                None => return Err(errors::no_ranks(&layout, &failures)),
            },
            (several, _) => return Err(errors::several(several, &locator.scope)),
        };
        // A rank that one host has is not absent for what another has of it.
        whole
            .absent
            .values_mut()
            .for_each(|ranks| *ranks = &*ranks - &whole.ranks);
        whole.absent.retain(|_, ranks| !ranks.is_empty());
        tracing::debug!(
            size = whole.size,
            found = whole.ranks.len(),
            hosts = layout.len(),
            failed_hosts = failures.len(),
            "located the job"
        );
        let own = by_agent
            .into_iter()
            .filter(|((world, _), _)| *world == whole.world);
        // A launcher does not outlive all of its ranks, so they were not recognised.
        let is_unrecognised =
            matches!(locator.scope, JobScope::Launcher(_)) && whole.ranks.is_empty();
        Ok(LocatedJob {
            ranks: own.map(|((_, id), ranks)| (id, ranks)).collect(),
            knows_hosts: self.options.hosts.is_none()
                && !may_have_strays
                && (has_table || allocation.is_some())
                && !is_unrecognised,
            step: match locator.scope {
                JobScope::Scheduler(job) => Some(SchedulerJob {
                    step: job.step.or(whole.first_step().cloned()),
                    ..job
                }),
                _ => None,
            },
            whole,
            layout,
            failures,
        })
    }

    /// Adds what `agents` have within `scope`. Each keeps only the worlds of its latest survey.
    fn survey(
        &mut self,
        agents: Vec<AgentId>,
        scope: &JobScope,
        all: &mut Survey,
        by_agent: &mut BTreeMap<(String, AgentId), RankSet>,
    ) {
        let take = |id, event| {
            if let Event::Surveyed(survey) = event {
                for part in survey.parts.values() {
                    by_agent.insert((part.world.clone(), id), part.ranks.clone());
                }
                all.merge(survey);
            }
            true
        };
        let request = Request::Survey(scope.clone());
        self.pool.ask(agents, &request, Default::default(), take);
    }

    /// The hosts to begin with. Their agents may name more.
    fn first_hosts(
        &self,
        locator: &JobLocator,
        allocation: Option<&Allocation>,
    ) -> Result<HostRanks> {
        Ok(match (&self.options.hosts, allocation, &locator.scope) {
            (Some(hosts), ..) => without_ranks(hosts),
            (_, Some(job), JobScope::Scheduler(step)) => without_ranks(&job.hosts_of(step)?),
            (_, Some(job), _) => without_ranks(&job.hosts),
            _ => (locator.hosts.clone().into_iter())
                .chain(without_ranks(&locator.launcher_host))
                .collect(),
        })
    }

    fn connect(&mut self, hosts: &[&String], methods: &[LaunchMethod]) {
        let others = hosts.iter().filter(|host| !self.pool.is_here(host));
        self.sink.progress(Progress::Connecting(others.count()));
        self.start_daemons(hosts.iter().copied(), methods);
        let on_agent = || self.sink.progress(Progress::HostConnected);
        self.pool.connect(hosts.iter().copied(), methods, &on_agent);
    }

    /// Does nothing unless the hosts are to merge over MPI, and have no daemons yet.
    pub(in crate::session) fn start_daemons<'a>(
        &mut self,
        hosts: impl IntoIterator<Item = &'a String>,
        methods: &[LaunchMethod],
    ) {
        if self.merges_over_mpi && self.daemons.is_none() {
            match self.pool.connect_over_mpi(hosts, methods) {
                Ok(daemons) => self.daemons = daemons,
                Err(error) => self.give_up_mpi(&format!("{error:#}")),
            }
        }
    }

    fn has_lost_daemons(&self) -> bool {
        self.daemons
            .is_some_and(|id| self.pool.failure(id).is_some())
    }

    fn failure_of(&self, host: &str) -> Option<&HostFailure> {
        self.pool.agent_on(host)?.err()
    }
}

fn without_ranks<'a>(hosts: impl IntoIterator<Item = &'a String>) -> HostRanks {
    (hosts
        .into_iter()
        .map(|host| (host.clone(), RankSet::default())))
    .collect()
}

/// For a step of which no host has answered.
fn size_of_step(scope: &JobScope) -> Option<u32> {
    let JobScope::Scheduler(job) = scope else {
        return None;
    };
    let last = RankSet::union_of(schedulers::step_tasks(job)?.values()).last()?;
    Some(last.0 + 1)
}

/// The worlds that may be meant.
fn choose<'a>(
    survey: &'a Survey,
    scope: &JobScope,
    here: Option<&WorldPart>,
) -> Vec<&'a WorldPart> {
    let known = here
        .filter(|here| !here.ranks.is_empty())
        .and_then(|here| survey.parts.get(&here.world));
    let mut parts: Vec<_> =
        known.map_or_else(|| survey.parts.values().collect(), |part| vec![part]);
    if let Some(step) = scope.step() {
        parts.retain(|part| part.steps.contains(step));
    }
    if parts.iter().any(|part| part.uses_mpi) {
        parts.retain(|part| part.uses_mpi);
    }
    parts.sort_by_key(|part| std::cmp::Reverse(part.age));
    // The others were spawned by the first.
    if matches!(scope, JobScope::Launcher(_)) || scope.step().is_some() {
        parts.truncate(1);
    }
    parts
}
