//! Following a job from one host to all of its hosts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use whyhang_model::RankSet;
use whyhang_protocol::{Event, Found, HostRanks, JobLocator, JobScope, Request, Survey, WorldPart};

use super::{Collector, explain};
use crate::cli::Transport;
use crate::fleet::{AgentId, Trouble};
use crate::site::mpirun::Mpirun;
use crate::site::{Way, slurm};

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
        let wants_more = self.options.hosts.is_some() && !found.share.is_whole();
        match found.trail.or(wants_more.then(JobLocator::default)) {
            Some(trail) => {
                // The variable may be left from a job that is over.
                let needs_nodes = trail.hosts.values().all(RankSet::is_empty);
                let job = trail.allocation.filter(|_| needs_nodes);
                let job = job.and_then(|job| slurm::job(&job.into()).ok());
                self.follow(trail, job, Some(found.share))
            }
            None => Ok(Located {
                ranks: [(self.fleet.local()?, found.share.ranks.clone())].into(),
                whole: found.share,
                ..Located::default()
            }),
        }
    }

    /// Whether it may lead to a host that has not been tried.
    pub(super) fn is_worth_following(&self, trail: &JobLocator) -> bool {
        let is_new = |host: &String| {
            !self.fleet.has_failed_to_reach(host)
                && self.fleet.agent_on(host).is_none_or(|agent| agent.is_err())
        };
        trail.hosts.keys().any(is_new)
            || (trail.hosts.values().all(RankSet::is_empty) && self.fleet.is_untroubled())
    }

    pub fn ways(&self, allocation: &[u32], mpirun: Option<Mpirun>) -> Vec<Way> {
        let rsh = self.options.rsh.as_ref().map(|words| &words.0[..]);
        Way::choose(rsh, allocation, mpirun, self.lasting)
    }

    /// `here` is what the first host has of the job, if the search began with that.
    pub(super) fn follow(
        &mut self,
        trail: JobLocator,
        job: Option<slurm::Job>,
        here: Option<WorldPart>,
    ) -> Result<Located> {
        let has_table = trail.hosts.values().any(|ranks| !ranks.is_empty());
        let own = Vec::from_iter(trail.allocation.filter(|_| has_table));
        let allocation = job.as_ref().map_or(&own, |job| &job.ids);
        let ways = self.ways(allocation, trail.launcher.and_then(Mpirun::of_process));
        let unplaced = |host: &String| (host.clone(), RankSet::default());
        let mut layout: HostRanks = match (&self.options.hosts, &job, &trail.scope) {
            (Some(hosts), ..) => hosts.iter().map(unplaced).collect(),
            (
                _,
                Some(job),
                &JobScope::Slurm {
                    step: Some(step), ..
                },
            ) => slurm::step_nodes(job, step)?.iter().map(unplaced).collect(),
            (_, Some(job), _) => job.nodes.iter().map(unplaced).collect(),
            _ => (trail.hosts.clone().into_iter())
                .chain(trail.launcher_host.iter().map(unplaced))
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
                    for share in survey.shares.values() {
                        by_agent.insert((share.world.clone(), id), share.ranks.clone());
                    }
                    all.merge(survey);
                }
                true
            };
            let request = Request::Survey(trail.scope.clone());
            self.fleet.ask(agents, &request, Default::default(), take);

            let chosen = choose(&all, &trail.scope, here.as_ref());
            let is_whole = matches!(&chosen[..], [share] if share.is_whole());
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
            *ranks |= trail
                .hosts
                .get(host)
                .or(all.hosts.get(host))
                .unwrap_or(&RankSet::default());
        }
        let others = layout
            .keys()
            .filter(|&host| Some(host) != trail.launcher_host.as_ref());
        let troubles =
            others.filter_map(|host| Some((host.clone(), self.trouble_of(host)?.clone())));
        let troubles: BTreeMap<_, _> = troubles.collect();
        let mut whole = match (&choose(&all, &trail.scope, here.as_ref())[..], here) {
            (&[share], _) => share.clone(),
            ([], Some(here)) if here.size > 0 => WorldPart {
                size: here.size,
                may_be_larger: here.may_be_larger,
                ..WorldPart::default()
            },
            ([], _) => match self
                .size_by_slurm(&trail.scope)
                .filter(|_| !troubles.is_empty())
            {
                Some(size) => WorldPart {
                    size,
                    ..WorldPart::default()
                },
                None => return Err(explain::no_ranks(&layout, &troubles)),
            },
            (several, _) => return Err(explain::several(several, &trail.scope)),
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
            step: match trail.scope {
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
        .and_then(|here| survey.shares.get(&here.world));
    let mut shares: Vec<_> =
        known.map_or_else(|| survey.shares.values().collect(), |share| vec![share]);
    if let JobScope::Slurm {
        step: Some(step), ..
    } = scope
    {
        shares.retain(|share| share.steps.contains(step));
    }
    if shares.iter().any(|share| share.uses_mpi) {
        shares.retain(|share| share.uses_mpi);
    }
    shares.sort_by_key(|share| std::cmp::Reverse(share.age));
    // The others were spawned by the first.
    if matches!(
        scope,
        JobScope::Launcher(_) | JobScope::Slurm { step: Some(_), .. }
    ) {
        shares.truncate(1);
    }
    shares
}
