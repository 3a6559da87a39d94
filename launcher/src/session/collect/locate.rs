//! Following a job from one host to all of its hosts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use whyhang_model::RankSet;
use whyhang_protocol::{Event, Found, HostRanks, JobLocator, JobScope, Request, Survey, WorldPart};

use super::{Collector, errors};
use crate::commands::cli::Transport;
use crate::connections::launch_method::Way;
use crate::connections::mpirun::Mpirun;
use crate::connections::{AgentId, Trouble};
use crate::schedulers::slurm;

/// Daemons start each other in trees, and each level may name the next.
const MAX_LEVELS: usize = 8;

#[derive(Clone, Default)]
pub struct Located {
    pub whole: WorldPart,
    pub ranks: BTreeMap<AgentId, RankSet>,
    pub layout: HostRanks,
    pub troubles: BTreeMap<String, Trouble>,
    /// The job has no hosts but these.
    pub knows_hosts: bool,
    /// The Slurm job and step whose tasks are the ranks.
    pub step: Option<(u32, u32)>,
}

impl Collector {
    pub(super) fn locate(&mut self, found: Found) -> Result<Located> {
        let wants_more = self.options.hosts.is_some() && !found.part.is_whole();
        match found.locator.or(wants_more.then(JobLocator::default)) {
            Some(locator) => {
                // The variable may be left from a job that is over.
                let needs_nodes = locator.hosts.values().all(RankSet::is_empty);
                let job = locator.allocation.filter(|_| needs_nodes);
                let job = job.and_then(|job| slurm::job(&job.into()).ok());
                self.follow(locator, job, Some(found.part))
            }
            None => Ok(Located {
                ranks: [(self.fleet.local()?, found.part.ranks.clone())].into(),
                whole: found.part,
                ..Located::default()
            }),
        }
    }

    /// Whether it may lead to a host that has not been tried.
    pub(super) fn is_worth_following(&self, locator: &JobLocator) -> bool {
        let is_new = |host: &String| {
            !self.fleet.has_failed_to_reach(host)
                && self.fleet.agent_on(host).is_none_or(|agent| agent.is_err())
        };
        locator.hosts.keys().any(is_new)
            || (locator.hosts.values().all(RankSet::is_empty) && self.fleet.is_untroubled())
    }

    pub fn ways(&self, allocation: &[u32], mpirun: Option<Mpirun>) -> Vec<Way> {
        let rsh = self.options.rsh.as_ref().map(|words| &words.0[..]);
        Way::choose(rsh, allocation, mpirun, self.lasting)
    }

    /// `here` is what the first host has of the job, if the search began with that.
    pub(super) fn follow(
        &mut self,
        locator: JobLocator,
        job: Option<slurm::Job>,
        here: Option<WorldPart>,
    ) -> Result<Located> {
        let has_table = locator.hosts.values().any(|ranks| !ranks.is_empty());
        let own = Vec::from_iter(locator.allocation.filter(|_| has_table));
        let allocation = job.as_ref().map_or(&own, |job| &job.ids);
        let ways = self.ways(allocation, locator.launcher.and_then(Mpirun::of_process));
        let unplaced = |host: &String| (host.clone(), RankSet::default());
        let mut layout: HostRanks = match (&self.options.hosts, &job, &locator.scope) {
            (Some(hosts), ..) => hosts.iter().map(unplaced).collect(),
            (
                _,
                Some(job),
                &JobScope::Slurm {
                    step: Some(step), ..
                },
            ) => slurm::step_nodes(job, step)?.iter().map(unplaced).collect(),
            (_, Some(job), _) => job.nodes.iter().map(unplaced).collect(),
            _ => (locator.hosts.clone().into_iter())
                .chain(locator.launcher_host.iter().map(unplaced))
                .collect(),
        };

        let (mut all, mut by_agent) = (Survey::default(), BTreeMap::new());
        let (mut tried, mut asked) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..MAX_LEVELS {
            let fresh = Vec::from_iter(layout.keys().filter(|&host| tried.insert(host.clone())));
            let local = self.fleet.local()?;
            self.reach(&fresh, &ways);
            let agents = fresh
                .iter()
                .filter_map(|host| self.fleet.agent_on(host)?.ok());
            let agents = Vec::from_iter(agents.chain([local]).filter(|&id| asked.insert(id)));
            let take = |id, event| {
                if let Event::Surveyed(survey) = event {
                    for part in survey.parts.values() {
                        by_agent.insert((part.world.clone(), id), part.ranks.clone());
                    }
                    all.merge(survey);
                }
                true
            };
            let request = Request::Survey(locator.scope.clone());
            self.fleet.ask(agents, &request, Default::default(), take);

            let chosen = choose(&all, &locator.scope, here.as_ref());
            let is_whole = matches!(&chosen[..], [part] if part.is_whole());
            // An mpirun's first ranks are beside it, and not in the step of its daemons.
            let further = match &job {
                Some(job) => job.nodes.iter().map(unplaced).collect(),
                None => std::mem::take(&mut all.hosts),
            };
            let is_troubled =
                job.is_some() && layout.keys().any(|host| self.trouble_of(host).is_some());
            if is_whole || is_troubled || self.options.hosts.is_some() || self.has_lost_daemons() {
                break;
            }
            for (host, ranks) in further {
                *layout.entry(host).or_default() |= &ranks;
            }
            if layout.len() == tried.len() {
                break;
            }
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
        let troubles =
            others.filter_map(|host| Some((host.clone(), self.trouble_of(host)?.clone())));
        let troubles: BTreeMap<_, _> = troubles.collect();
        let mut whole = match (&choose(&all, &locator.scope, here.as_ref())[..], here) {
            (&[part], _) => part.clone(),
            ([], Some(here)) if here.size > 0 => WorldPart {
                size: here.size,
                may_be_larger: here.may_be_larger,
                ..WorldPart::default()
            },
            ([], _) => match self
                .size_by_slurm(&locator.scope)
                .filter(|_| !troubles.is_empty())
            {
                Some(size) => WorldPart {
                    size,
                    ..WorldPart::default()
                },
                None => return Err(errors::no_ranks(&layout, &troubles)),
            },
            (several, _) => return Err(errors::several(several, &locator.scope)),
        };
        // A rank that one host has is not absent for what another has of it.
        whole
            .absent
            .values_mut()
            .for_each(|ranks| *ranks = &*ranks - &whole.ranks);
        whole.absent.retain(|_, ranks| !ranks.is_empty());
        let own = by_agent
            .into_iter()
            .filter(|((world, _), _)| *world == whole.world);
        Ok(Located {
            ranks: own.map(|((_, id), ranks)| (id, ranks)).collect(),
            knows_hosts: self.options.hosts.is_none() && (has_table || job.is_some()),
            step: match locator.scope {
                JobScope::Slurm { job, step } => step
                    .or(whole.steps.first().copied())
                    .map(|step| (job, step)),
                _ => None,
            },
            whole,
            layout,
            troubles,
        })
    }

    fn reach(&mut self, hosts: &[&String], ways: &[Way]) {
        self.progress.expect_hosts(
            hosts
                .iter()
                .filter(|host| !self.fleet.is_here(host))
                .count(),
        );
        if self.transport == Transport::Mpi && self.daemons.is_none() {
            match self.fleet.reach_over_mpi(hosts.iter().copied(), ways) {
                Ok(daemons) => self.daemons = daemons,
                Err(error) => self.give_up_mpi(&format!("{error:#}")),
            }
        }
        self.fleet
            .reach(hosts.iter().copied(), ways, &|| self.progress.add_host());
    }

    fn has_lost_daemons(&self) -> bool {
        self.daemons
            .is_some_and(|id| self.fleet.trouble(id).is_some())
    }

    fn trouble_of(&self, host: &str) -> Option<&Trouble> {
        self.fleet.agent_on(host)?.err()
    }

    /// For a step of which no host has answered.
    fn size_by_slurm(&self, scope: &JobScope) -> Option<u32> {
        let &JobScope::Slurm {
            job,
            step: Some(step),
        } = scope
        else {
            return None;
        };
        Some(
            RankSet::union_of(slurm::layout(job, step)?.values())
                .last()?
                .0
                + 1,
        )
    }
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
    if let JobScope::Slurm {
        step: Some(step), ..
    } = scope
    {
        parts.retain(|part| part.steps.contains(step));
    }
    if parts.iter().any(|part| part.uses_mpi) {
        parts.retain(|part| part.uses_mpi);
    }
    parts.sort_by_key(|part| std::cmp::Reverse(part.age));
    // The others were spawned by the first.
    if matches!(
        scope,
        JobScope::Launcher(_) | JobScope::Slurm { step: Some(_), .. }
    ) {
        parts.truncate(1);
    }
    parts
}
