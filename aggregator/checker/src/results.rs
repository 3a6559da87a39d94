//! Gathers faults and gaps, and folds the occurrences of a fault at the same calls.

use std::collections::BTreeMap;

use foldhash::HashMap;
use whyhang_model::check::{CheckedCall, Fault, FaultKind, Handle, Leftover};
use whyhang_model::gap::CheckReason;
use whyhang_model::{Peer, Rank, RankSet, Tag};

use crate::communicators::CommId;
use crate::job::{Job, Kind, NONE, OpId, SiteId};

/// Of distinct faults in each class, and of distinct leftovers.
const MAX_PLACES: usize = 500;

/// Faults are listed in this order, since those of one class can cause those of the next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    CollectiveMismatch,
    Types,
    ChangedBuffer,
    Overlap,
    UnstartedRequest,
    MissingCollective,
    Unreceived,
    Buffering,
    Request,
    FreedRequest,
    IdleRequest,
    Epoch,
    Leak,
}

/// A rank's call in one occurrence.
#[derive(Clone, Copy)]
pub struct End {
    pub site: SiteId,
    pub rank: u32,
    /// What it posted or waited for, or `NONE`.
    pub op: OpId,
}

impl End {
    pub fn at(site: SiteId, rank: u32) -> Self {
        let op = NONE;
        Self { site, rank, op }
    }

    pub fn of(job: &Job, op: OpId) -> Self {
        let (site, rank) = (job.op(op).site, job.op(op).rank);
        Self { site, rank, op }
    }

    pub fn describe(self, job: &Job) -> CheckedCall {
        let site = &job.sites[self.site];
        let message = (job.ops.get(self.op as usize)).filter(|op| op.kind != Kind::Collective);
        CheckedCall {
            call: site.call(),
            path: site.path,
            ranks: Rank(self.rank).into(),
            rank: Rank(self.rank),
            peer: message.map(|op| match op.any_source {
                true => Peer::Any,
                false => Peer::Rank(Rank(op.peer)),
            }),
            tag: message.map(|op| match op.any_tag {
                true => Tag::Any,
                false => Tag::Value(op.tag),
            }),
        }
    }
}

struct Entry {
    class: Class,
    /// Of each of the fault's calls.
    sites: Vec<SiteId>,
    fault: Fault,
}

#[derive(Default)]
pub struct Results {
    entries: Vec<Entry>,
    known: HashMap<(Class, Vec<SiteId>), usize>,
    places: BTreeMap<Class, usize>,
    leftovers: BTreeMap<SiteId, Leftover>,
    pub gaps: BTreeMap<CheckReason, RankSet>,
}

/// One occurrence of a fault, or `count` of them.
pub struct Occurrence<'a> {
    pub class: Class,
    pub ends: &'a [End],
    pub comm: Option<CommId>,
    pub count: u64,
}

impl<'a> Occurrence<'a> {
    pub fn new(class: Class, ends: &'a [End], comm: impl Into<Option<CommId>>) -> Self {
        let (comm, count) = (comm.into(), 1);
        Self {
            class,
            ends,
            comm,
            count,
        }
    }

    fn key(&self) -> (Class, Vec<SiteId>) {
        let mut sites = Vec::from_iter(self.ends.iter().map(|end| end.site));
        sites.sort_unstable();
        sites.dedup();
        (self.class, sites)
    }
}

fn leaders(found: &Occurrence, first_side: usize) -> Vec<End> {
    [0, first_side]
        .iter()
        .filter_map(|&at| found.ends.get(at).copied())
        .collect()
}

impl Results {
    pub fn gap(&mut self, reason: CheckReason, rank: u32) {
        self.gaps.entry(reason).or_default().insert(Rank(rank));
    }

    /// Only the first occurrence at the same calls is asked for its facts.
    pub fn add(&mut self, job: &Job, found: Occurrence, facts: impl FnOnce() -> FaultKind) {
        if !self.count_again(&found) {
            let calls = found.ends.iter().map(|end| (end.site, end.describe(job)));
            self.add_new(job, &found, calls, facts());
        }
    }

    /// The same, for two sides of many members each. Only those at the site of a side's first count.
    pub fn add_sides(
        &mut self,
        job: &Job,
        found: Occurrence,
        first_side: usize,
        facts: impl FnOnce() -> FaultKind,
    ) {
        let ends = leaders(&found, first_side);
        self.add(
            job,
            Occurrence {
                ends: &ends,
                ..found
            },
            facts,
        );
        self.add_followers(&found, first_side);
    }

    pub fn count_sides_again(&mut self, found: &Occurrence, first_side: usize) {
        let ends = leaders(found, first_side);
        self.count_again(&Occurrence {
            ends: &ends,
            ..*found
        });
        self.add_followers(found, first_side);
    }

    fn add_followers(&mut self, found: &Occurrence, first_side: usize) {
        let ends = leaders(found, first_side);
        let Some(&at) = self.known.get(
            &Occurrence {
                ends: &ends,
                ..*found
            }
            .key(),
        ) else {
            return;
        };
        let Entry { sites, fault, .. } = &mut self.entries[at];
        for (index, end) in found.ends.iter().enumerate() {
            let side = usize::from(index >= first_side);
            if sites.get(side) == Some(&end.site) {
                fault.calls[side].ranks.insert(Rank(end.rank));
            }
        }
    }

    /// The same, where all ends at one site are one call. `facts` gets the sites that remain.
    pub fn add_folded(
        &mut self,
        job: &Job,
        found: Occurrence,
        facts: impl FnOnce(&[SiteId]) -> FaultKind,
    ) {
        if self.count_again(&found) {
            return;
        }
        let (mut calls, mut places) = (Vec::<(SiteId, CheckedCall)>::new(), HashMap::default());
        for end in found.ends {
            let at = *places.entry(end.site).or_insert_with(|| {
                calls.push((end.site, end.describe(job)));
                calls.len() - 1
            });
            calls[at].1.ranks.insert(Rank(end.rank));
        }
        let kind = facts(&Vec::from_iter(calls.iter().map(|call| call.0)));
        self.add_new(job, &found, calls, kind);
    }

    /// Adds an occurrence only to a fault that is known.
    fn count_again(&mut self, found: &Occurrence) -> bool {
        let Some(&at) = self.known.get(&found.key()) else {
            return false;
        };
        let Entry { sites, fault, .. } = &mut self.entries[at];
        fault.count = fault.count.saturating_add(found.count);
        for (own, end) in found.ends.iter().enumerate() {
            // Both ends of a mismatch may be at one site, and must not mix their ranks.
            let at = (sites.get(own) == Some(&end.site)).then_some(own);
            if let Some(at) = at.or_else(|| sites.iter().position(|&site| site == end.site)) {
                fault.calls[at].ranks.insert(Rank(end.rank));
            }
        }
        true
    }

    fn add_new(
        &mut self,
        job: &Job,
        found: &Occurrence,
        calls: impl IntoIterator<Item = (SiteId, CheckedCall)>,
        kind: FaultKind,
    ) {
        let places = self.places.entry(found.class).or_default();
        if *places == MAX_PLACES {
            let reason = CheckReason::TooManyFaults {
                max_faults: MAX_PLACES as u32,
            };
            return self.gap(reason, found.ends[0].rank);
        }
        *places += 1;
        self.known.insert(found.key(), self.entries.len());
        let (sites, calls) = calls.into_iter().unzip();
        let fault = Fault {
            kind,
            calls,
            object: found.comm.map(|comm| job.communicators.describe(comm)),
            count: found.count,
        };
        let class = found.class;
        self.entries.push(Entry {
            class,
            sites,
            fault,
        });
    }

    pub fn add_leftover(&mut self, job: &Job, handle: Handle, made_by: End, count: u64) {
        if let Some(known) = self.leftovers.get_mut(&made_by.site) {
            known.count += count;
            known.made_by.ranks.insert(Rank(made_by.rank));
        } else if self.leftovers.len() < MAX_PLACES {
            let left = Leftover {
                handle,
                made_by: made_by.describe(job),
                count,
            };
            self.leftovers.insert(made_by.site, left);
        }
    }

    pub fn take_faults(&mut self) -> Vec<Fault> {
        self.entries.sort_by_key(|entry| entry.class);
        self.entries.drain(..).map(|entry| entry.fault).collect()
    }

    pub fn take_leftovers(&mut self) -> Vec<Leftover> {
        std::mem::take(&mut self.leftovers).into_values().collect()
    }
}
