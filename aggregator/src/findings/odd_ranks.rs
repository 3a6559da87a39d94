//! What stacks alone allow: naming the ranks that stand out. None of this is proof.

use crate::stacks::describe::{activities, common_site, meanwhile};
use std::collections::BTreeMap;

use whyhang_model::{Gap, GapKind, Motion, MpiCall, RankSet, Snapshot, Thread, ThreadState};

use super::{Finding, Kind};
use crate::stacks::frames::Owner;
use crate::stacks::frames::ShownFrame;
use crate::stacks::position::Activity;
use crate::stacks::position::Position;
use crate::stacks::position::Positions;
use crate::wording::english;
use crate::wording::english::agree;
use crate::wording::english::ranks_are;

const UNKNOWN_NUMBER: &str = "of unknown number";
const MAX_NESTED_LIBRARIES: usize = 4;

pub struct Job<'a> {
    snapshot: &'a Snapshot,
    threads: Vec<(&'a Thread, Position<'a>, &'a RankSet)>,
    pub leading: Positions<'a>,
    pub observed: RankSet,
    pub in_mpi: RankSet,
}

impl<'a> Job<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        threads: Vec<(&'a Thread, Position<'a>, &'a RankSet)>,
    ) -> Self {
        let leading = Positions::leading(snapshot);
        Self {
            snapshot,
            threads,
            observed: snapshot.observed(),
            in_mpi: leading.ranks_where(Position::is_in_mpi),
            leading,
        }
    }

    /// `awaited` are the ranks at which the waits are known to end, if any waits are known.
    pub fn explain_stall(&self, awaited: Option<&RankSet>) -> Vec<Finding<'a>> {
        let (stopped, in_kernel) = (self.stopped(), self.in_kernel());
        // If the whole job has ended since, its last stacks are what there is to go by.
        let exited = Some(self.snapshot.with_gap(GapKind::Exited))
            .filter(|gone| !(&self.observed - gone).is_empty());
        let exited = exited.unwrap_or_default();
        let outside = &self.outside_mpi() - &RankSet::union_of([&stopped, &in_kernel, &exited]);
        let on_gpu = match self.leading.ranks_where(Position::is_on_gpu) {
            all if all == self.observed => &(&all - &stopped) - &in_kernel,
            some => &some & &outside,
        };
        let outside = &outside - &on_gpu;
        let strong = [
            (Kind::StuckInKernel, in_kernel),
            (Kind::GpuKernel, on_gpu),
            (Kind::OutsideMpi, outside),
            (Kind::Stopped, stopped),
            (Kind::Exited, exited),
        ];
        let unread = self.unread();
        let narrow = |(kind, ranks): (Kind, RankSet)| {
            (kind, awaited.map_or(ranks.clone(), |ends| &ranks & ends))
        };
        // A rank that was not read may in turn wait for any other.
        let ends_in_doubt = awaited.is_some_and(|ends| !ends.is_disjoint(&unread));
        let mut suspects: Vec<_> = strong
            .into_iter()
            .map(|all| if ends_in_doubt { all } else { narrow(all) })
            .filter(|s| !s.1.is_empty())
            .collect();
        // Behind a rank that cannot go on, the others spread out through no fault of their own.
        if suspects.is_empty() && awaited.is_none() {
            suspects.push((Kind::SmallGroup, self.small_groups()));
        }
        suspects.push(narrow((Kind::Unreadable, self.held_unseen())));
        if !(&self.in_mpi - &unread).is_empty() {
            suspects.push(narrow((Kind::Unreadable, unread.clone())));
        }
        suspects.retain(|(_, ranks)| !ranks.is_empty());
        if suspects.is_empty() && awaited.is_none() && !self.observed.is_empty() {
            suspects.push((Kind::NoOddRank, self.observed.clone()));
        }
        let waiting = &self.observed - &RankSet::union_of(suspects.iter().map(|s| &s.1));
        let finding = |(kind, culprits)| self.finding(kind, culprits, waiting.clone());
        let mut findings: Vec<_> = suspects.into_iter().map(finding).collect();
        if let ([only], true) = (&mut findings[..], ends_in_doubt) {
            only.evidence.extend(self.apart_among_seen());
        }
        if !self.observed.is_empty()
            && (awaited.is_none() || self.snapshot.held.is_empty())
            && self.ranks_with(|thread| thread.state == ThreadState::Stopped) == self.observed
        {
            // It may have been suspended because it hung, so a rank that stands out comes first.
            let stands_out =
                |f: &&Finding| f.kind != Kind::NoOddRank && !f.culprits.is_subset(&unread);
            let at = findings.iter().take_while(stands_out).count();
            // Ranks that stand together at a breakpoint wait for nothing.
            if !self.snapshot.held.is_empty() && self.in_mpi.is_empty() {
                findings.retain(|finding| finding.kind != Kind::NoOddRank);
            }
            findings.insert(
                at,
                self.finding(Kind::Suspended, RankSet::default(), RankSet::default()),
            );
        }
        findings
    }

    /// In a job that runs, a rank that did not move may just be idle, so none is a culprit.
    pub fn note_laggards(&self, moving: &RankSet) -> Vec<Finding<'a>> {
        let stuck = [
            (Kind::StuckInKernel, &self.in_kernel() - moving),
            (Kind::Stopped, self.stopped()),
        ];
        let compared = self.ranks_with(|thread| thread.motion != Motion::Unknown);
        let still = &(&compared - moving) - &RankSet::union_of(stuck.iter().map(|s| &s.1));
        let stuck = stuck.into_iter().filter(|(_, ranks)| !ranks.is_empty());
        let stuck = stuck.map(|(kind, ranks)| self.finding(kind, ranks, RankSet::default()));
        let still =
            (!still.is_empty()).then(|| self.finding(Kind::NotMoving, RankSet::default(), still));
        stuck.chain(still).collect()
    }

    pub fn ranks_with(&self, wanted: impl Fn(&Thread) -> bool) -> RankSet {
        let threads = self.threads.iter().filter(|thread| wanted(thread.0));
        RankSet::union_of(threads.map(|thread| thread.2))
    }

    /// The ranks of which any thread waits on a GPU.
    pub fn on_gpu(&self) -> RankSet {
        let threads = self.threads.iter().filter(|thread| thread.1.is_on_gpu());
        RankSet::union_of(threads.map(|thread| thread.2))
    }

    /// A job that is suspended as a whole says nothing against any rank.
    fn stopped(&self) -> RankSet {
        let stopped = self.ranks_with(|thread| thread.state == ThreadState::Stopped);
        Some(stopped)
            .filter(|ranks| *ranks != self.observed)
            .unwrap_or_default()
    }

    fn in_kernel(&self) -> RankSet {
        self.ranks_with(|thread| matches!(thread.state, ThreadState::Uninterruptible { .. }))
    }

    fn outside_mpi(&self) -> RankSet {
        match self.in_mpi.is_empty() {
            true => RankSet::default(),
            false => &(&self.observed - &self.in_mpi) - &self.unplaced(),
        }
    }

    /// What is left of a stack in a cut-off core, or after a fault of whyhang's own, may not show
    /// what the rank does.
    fn unplaced(&self) -> RankSet {
        let misread = self.snapshot.with_gap(GapKind::OwnFault);
        if self.snapshot.cores.is_empty() {
            return misread;
        }
        let nowhere = self.leading.ranks_where(|at| at.path.is_empty());
        let cut_off = &nowhere & &self.snapshot.with_gap(GapKind::PartialStack);
        RankSet::union_of([&cut_off, &misread])
    }

    fn held_unseen(&self) -> RankSet {
        &self.snapshot.with_gap(GapKind::Held) - &self.observed
    }

    /// The ranks of which too little is known, for a reason that says nothing about them.
    fn unread(&self) -> RankSet {
        let unseen = &self.snapshot.with_gap(GapKind::Unobserved) - &self.observed;
        &RankSet::union_of([&unseen, &self.unplaced()]) - &self.held_unseen()
    }

    /// These are no culprits, since they may be the very ones that wait for an unread rank.
    fn apart_among_seen(&self) -> Option<String> {
        let few = Some(self.small_groups()).filter(|few| !few.is_empty())?;
        let own = self.leading.of(&few);
        Some(format!(
            "Among those that were read, {} apart from the rest, {}{}.",
            ranks_are(&few),
            activities(&own),
            common_site(&own)
        ))
    }

    /// The smallest groups, and any others of at most a quarter of the largest.
    fn small_groups(&self) -> RankSet {
        let placed = self.leading.of(&(&self.observed - &self.unplaced()));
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

    pub fn finding(&self, kind: Kind, culprits: RankSet, waiting: RankSet) -> Finding<'a> {
        if kind == Kind::GpuKernel {
            return super::gpus::kernels(self.snapshot, self, &culprits, &waiting);
        }
        let mut finding = self.place(kind, culprits, waiting);
        let own = (&finding.culprits, &finding.culprit_sites[0]);
        (finding.summary, finding.next_step) =
            self.words(kind, own, (&finding.waiting, &finding.waiting_sites));
        finding.evidence = super::threads::evidence(self.snapshot, &finding.culprits);
        finding
    }

    /// A finding with its sites, and no words yet.
    pub fn place(&self, kind: Kind, culprits: RankSet, waiting: RankSet) -> Finding<'a> {
        let (leading, waiting_sites) = (self.leading.of(&culprits), self.leading.of(&waiting));
        let mut others = Positions::default();
        for (_, position, ranks) in &self.threads {
            let known = leading.0.get(position).cloned().unwrap_or_default();
            others.add(position.clone(), &(&(*ranks & &culprits) - &known));
        }
        Finding {
            kind,
            culprits,
            waiting,
            summary: String::new(),
            evidence: Vec::new(),
            next_step: String::new(),
            mentions: Vec::new(),
            culprit_sites: vec![leading, others],
            waiting_sites,
        }
    }

    fn words(
        &self,
        kind: Kind,
        (culprits, own): (&RankSet, &Positions),
        (waiting, others): (&RankSet, &Positions),
    ) -> (String, String) {
        let (who, it) = (name(self.snapshot, culprits), agree(culprits, "it", "them"));
        let they_are = format!("{who} {}", agree(culprits, "is", "are"));
        let meanwhile = meanwhile(waiting, others);
        let (place, line) = (activities(own), common_site(own));
        let is_working = own.0.keys().any(|p| p.activity == Activity::Computing);
        let (summary, next_step) = match kind {
            Kind::OutsideMpi => (
                format!("{they_are} outside MPI{line}{meanwhile}"),
                match is_working {
                    true => "That may be slow work and no hang. Attach again later to see whether it moves on.".to_owned(),
                    false => format!("The others most likely wait for {it}. Find out what keeps {it} there."),
                },
            ),
            Kind::Stopped if culprits.is_subset(&self.snapshot.held) => (
                format!("{they_are} held by the debugger{line}{meanwhile}"),
                format!("`continue` lets {it} go on."),
            ),
            Kind::Suspended if !self.snapshot.held.is_empty() => (
                "the debugger holds every rank".to_owned(),
                "`continue` shows whether the job hangs.".to_owned(),
            ),
            Kind::Stopped => (
                format!("{they_are} stopped by a signal{line}{meanwhile}"),
                format!("Unless that is meant, resume {it} with `kill -CONT PID`."),
            ),
            Kind::Suspended => (
                "the job is suspended: every rank is stopped by a signal".to_owned(),
                "Resume it (`fg`, `kill -CONT` or `scontrol resume`) to see whether it hangs.".to_owned(),
            ),
            Kind::StuckInKernel => (
                format!("{they_are} in uninterruptible sleep in the kernel{line}{meanwhile}"),
                "A file system or a device that does not answer is the usual cause.".to_owned(),
            ),
            Kind::Exited => (
                format!("{they_are} gone{meanwhile}"),
                "Look in the job's output for the reason.".to_owned(),
            ),
            Kind::Unreadable if !culprits.is_subset(&self.held_unseen()) => {
                let has_cores = |rank| self.snapshot.cores.contains_key(&rank);
                let state = if !culprits.is_disjoint(&self.observed) {
                    "could not be read in full"
                } else if self.snapshot.cores.is_empty() || culprits.iter().any(has_cores) {
                    "could not be read"
                } else {
                    agree(culprits, "has no core", "have no cores")
                };
                (
                    format!("{who} {state}{meanwhile}"),
                    format!("The others may wait for {it}, so the cause may lie there, unseen. The gaps below say what is missing."),
                )
            }
            Kind::Unreadable => (
                format!("{they_are} held and could not be read{meanwhile}"),
                format!("The others may wait for {it}. The gaps below say what holds {it}."),
            ),
            Kind::SmallGroup => (
                format!("{they_are} {place}{line}{meanwhile}"),
                "The few that stand apart are the likeliest cause. Find where their path left the others'.".to_owned(),
            ),
            Kind::NoOddRank => (
                format!("no rank stands out: {they_are} {place}{line}"),
                match self.in_mpi.is_empty() {
                    true => "Read what these lines wait for.",
                    false => "Check that each of these calls has its counterpart on another rank, in the same order. A job that spends nearly all its time in one call can look like this too.",
                }
                .to_owned(),
            ),
            _ => (
                format!("{} did not move, {}", english::ranks(waiting), activities(others)),
                "That is normal for a rank with nothing to do. Attach again later to compare.".to_owned(),
            ),
        };
        (summary, next_step)
    }
}

/// The ranks whose stacks are equal down to their entry into a library, past `depth` others.
fn groups(positions: &Positions, depth: usize) -> Vec<RankSet> {
    let mut groups = BTreeMap::<_, RankSet>::new();
    for (position, ranks) in &positions.0 {
        let (path, entry) = (&position.path, position.library_entries().nth(depth));
        let is_users = |frame: &ShownFrame| frame.owner == Owner::User;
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

/// `rank 6`, unless a core has only been given that number.
pub fn name(snapshot: &Snapshot, ranks: &RankSet) -> String {
    let (shown, guessed) = (
        english::ranks(ranks),
        ranks & &Gap::guessed_ranks(&snapshot.gaps),
    );
    if guessed.is_empty() {
        return shown;
    }
    match (
        ranks.len(),
        ranks.first().and_then(|rank| snapshot.pids.find(rank)),
    ) {
        (1, Some(pid)) => format!("a rank {UNKNOWN_NUMBER} (pid {pid}, shown as {shown})"),
        (1, None) => format!("a rank {UNKNOWN_NUMBER} (shown as {shown})"),
        (many, _) => format!(
            "{}{} {UNKNOWN_NUMBER} (shown as {shown})",
            english::count(many, "rank"),
            if guessed == *ranks { "" } else { " partly" }
        ),
    }
}
