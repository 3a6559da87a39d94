//! Sorts the ranks that stand out by their stacks alone. None of this is proof.

use std::collections::BTreeMap;

use whyhang_model::{GapKind, Motion, MpiCall, RankSet, ThreadState};

use super::causes::search::WaitCauses;
use super::context::Context;
use whyhang_analysis::stacks::frames::FrameOwner;
use whyhang_analysis::stacks::frames::ShownFrame;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::stacks::position::Positions;

const MAX_NESTED_LIBRARIES: usize = 4;

#[derive(Default)]
pub struct Suspects {
    pub in_kernel: RankSet,
    pub on_gpu: RankSet,
    pub outside_mpi: RankSet,
    pub stopped: RankSet,
    pub exited: RankSet,
    pub small_group: RankSet,
    pub held_unseen: RankSet,
    pub unread: RankSet,
    /// All ranks, if none stands out.
    pub all_alike: RankSet,
    /// The ranks that presumably wait for the suspects.
    pub waiting: RankSet,
    /// In a job that runs. They may just be idle, so they are no culprits.
    pub not_moving: RankSet,
    /// Every rank is stopped.
    pub is_suspended: bool,
    /// Set if the waits end at an unread rank and there is just one kind of suspect. These are no
    /// culprits, since they may be the very ones that wait for the unread rank.
    pub apart_among_seen: RankSet,
}

impl Suspects {
    pub fn in_hung_job(context: &Context) -> Self {
        let (WaitCauses { causes, sinks }, stopped) = (context.causes(), &context.job.stopped);
        let has_stopped_rank = context.is_stalled() && !stopped.is_empty();
        if sinks.is_none() && (causes.is_empty() || has_stopped_rank) {
            return Self::among(context, None);
        }
        let explained = RankSet::union_of(causes.iter().map(|cause| &cause.culprits));
        let mut awaited = sinks
            .as_ref()
            .map_or_else(RankSet::default, |sinks| sinks - &explained);
        awaited |= stopped;
        let suspects = Self::among(context, Some(&awaited));
        match causes.is_empty() && suspects.kinds() == 0 && !suspects.is_suspended {
            true => Self::among(context, None),
            false => suspects,
        }
    }

    pub fn in_running_job(context: &Context) -> Self {
        let (job, moving) = (context.job, &context.moving);
        let (in_kernel, stopped) = (&in_kernel(job) - moving, stopped_apart(job));
        let compared = job.ranks_with(|thread| thread.motion != Motion::Unknown);
        Self {
            not_moving: &compared - &RankSet::union_of([moving, &in_kernel, &stopped]),
            in_kernel,
            stopped,
            ..Self::default()
        }
    }

    /// `awaited` are the sinks of the wait-for graph, if any waits are known.
    fn among(context: &Context, awaited: Option<&RankSet>) -> Self {
        let &Context {
            snapshot,
            job,
            waits,
            ..
        } = context;
        let (stopped, in_kernel) = (stopped_apart(job), in_kernel(job));
        // If the whole job has ended since, its last stacks are what there is to go by.
        let exited =
            Some(snapshot.with_gap(GapKind::Exited)).filter(|gone| !job.observed.is_subset(gone));
        let exited = exited.unwrap_or_default();
        let outside = &outside_mpi(context) - &RankSet::union_of([&stopped, &in_kernel, &exited]);
        let on_gpu = match waits.on_gpu == job.observed {
            true => &(&waits.on_gpu - &stopped) - &in_kernel,
            false => &waits.on_gpu & &outside,
        };
        let unread = unread(context);
        let if_awaited = |ranks: RankSet| awaited.map(|awaited| &ranks & awaited).unwrap_or(ranks);
        // A rank that was not read may in turn wait for any other.
        let awaits_unread = awaited.is_some_and(|awaited| !awaited.is_disjoint(&unread));
        let if_relevant = |ranks| {
            if awaits_unread {
                ranks
            } else {
                if_awaited(ranks)
            }
        };
        let mut suspects = Self {
            in_kernel: if_relevant(in_kernel),
            outside_mpi: if_relevant(&outside - &on_gpu),
            on_gpu: if_relevant(on_gpu),
            stopped: if_relevant(stopped),
            exited: if_relevant(exited),
            is_suspended: !job.observed.is_empty()
                && job.stopped == job.observed
                && (awaited.is_none() || snapshot.held.is_empty()),
            ..Self::default()
        };
        // Behind a rank that cannot go on, the others spread out through no fault of their own.
        if suspects.kinds() == 0 && awaited.is_none() {
            suspects.small_group = small_groups(context);
        }
        suspects.held_unseen = if_awaited(held_unseen(context));
        if !job.in_mpi.is_subset(&unread) {
            suspects.unread = if_awaited(unread);
        }
        // Ranks that stand together at a breakpoint wait for nothing.
        let at_breakpoint =
            suspects.is_suspended && !snapshot.held.is_empty() && job.in_mpi.is_empty();
        if suspects.kinds() == 0 && awaited.is_none() && !at_breakpoint {
            suspects.all_alike = job.observed.clone();
        }
        if suspects.kinds() == 1 && awaits_unread {
            suspects.apart_among_seen = small_groups(context);
        }
        suspects.waiting = &job.observed - &suspects.ranks();
        suspects
    }

    fn sets(&self) -> [&RankSet; 9] {
        [
            &self.in_kernel,
            &self.on_gpu,
            &self.outside_mpi,
            &self.stopped,
            &self.exited,
            &self.small_group,
            &self.held_unseen,
            &self.unread,
            &self.all_alike,
        ]
    }

    /// How many kinds of suspect there are.
    fn kinds(&self) -> usize {
        self.sets().iter().filter(|set| !set.is_empty()).count()
    }

    pub fn ranks(&self) -> RankSet {
        RankSet::union_of(self.sets())
    }
}

/// A job that is suspended as a whole says nothing against any rank.
fn stopped_apart(job: &JobThreads) -> RankSet {
    match job.stopped == job.observed {
        true => RankSet::default(),
        false => job.stopped.clone(),
    }
}

fn in_kernel(job: &JobThreads) -> RankSet {
    job.ranks_with(|thread| matches!(thread.state, ThreadState::Uninterruptible { .. }))
}

fn outside_mpi(context: &Context) -> RankSet {
    let job = context.job;
    match job.in_mpi.is_empty() {
        true => RankSet::default(),
        false => &(&job.observed - &job.in_mpi) - &unplaced(context),
    }
}

/// What is left of a stack in a cut-off core, or after a fault of whyhang's own, may not show what
/// the rank does.
fn unplaced(&Context { snapshot, job, .. }: &Context) -> RankSet {
    let misread = snapshot.with_gap(GapKind::OwnFault);
    if snapshot.cores.is_empty() {
        return misread;
    }
    let nowhere = job.leading.ranks_where(|at| at.path.is_empty());
    let cut_off = &nowhere & &snapshot.with_gap(GapKind::PartialStack);
    RankSet::union_of([&cut_off, &misread])
}

/// The ranks that could not be read because a debugger or the kernel holds them.
pub fn held_unseen(context: &Context) -> RankSet {
    &context.snapshot.with_gap(GapKind::Held) - &context.job.observed
}

/// The ranks of which too little is known, for a reason that says nothing about them.
pub fn unread(context: &Context) -> RankSet {
    let unseen = &context.snapshot.with_gap(GapKind::Unobserved) - &context.job.observed;
    &RankSet::union_of([&unseen, &unplaced(context)]) - &held_unseen(context)
}

/// The smallest groups, and any others of at most a quarter of the largest.
fn small_groups(context: &Context) -> RankSet {
    let placed = context
        .job
        .leading
        .of(&(&context.job.observed - &unplaced(context)));
    // Ranks in one call of a library are told apart only if all are in it.
    let depths = (0..MAX_NESTED_LIBRARIES).chain([usize::MAX]);
    let mut groupings = depths.map(|depth| groups(&placed, depth));
    let groups = groupings
        .find(|groups| groups.len() > 1)
        .unwrap_or_default();
    let sizes = || groups.iter().map(RankSet::len);
    let (least, most) = (sizes().min().unwrap_or(0), sizes().max().unwrap_or(0));
    let is_small = |ranks: &&RankSet| ranks.len() < most && ranks.len() <= least.max(most / 4);
    RankSet::union_of(groups.iter().filter(is_small))
}

/// The ranks whose stacks are equal down to their entry into a library, past `depth` others.
fn groups(positions: &Positions, depth: usize) -> Vec<RankSet> {
    let mut groups = BTreeMap::<_, RankSet>::new();
    for (position, ranks) in &positions.0 {
        let (path, entry) = (&position.path, position.library_entries().nth(depth));
        let is_users = |frame: &ShownFrame| frame.owner == FrameOwner::User;
        let key = match (entry, position.pickling) {
            // A polling loop is caught now in its call and now in its nap.
            _ if position.polls() => {
                let own = path.iter().filter(|frame| is_users(frame));
                Err(Vec::from_iter(own.map(|frame| frame.function)))
            }
            (Some((at, function)), _) => Ok((&path[..at], Some(function))),
            (None, Some(method)) => {
                let end = path.iter().rposition(is_users).map_or(0, |at| at + 1);
                Ok((&path[..end], Some(method)))
            }
            (None, None) => Ok((&path[..], position.call().map(MpiCall::name))),
        };
        *groups.entry(key).or_default() |= ranks;
    }
    groups.into_values().collect()
}
