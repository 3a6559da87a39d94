//! The kinds of row in the table of detectors, and the loop that applies them.

use whyhang_model::RankSet;

use super::context::Context;
use super::{Finding, FindingKind, Verdict};

type Find = for<'a> fn(&Context<'a, '_>) -> Vec<Finding<'a>>;

pub enum Rule {
    /// Adds findings.
    Detect(Detector),
    /// Adds to the findings so far, or puts a more exact one in the place of another.
    Amend(for<'a> fn(&Context<'a, '_>, &mut [&mut Finding<'a>])),
    /// If the condition holds, the findings so far of these kinds mean nothing.
    Discard(fn(&Context) -> bool, &'static [FindingKind]),
    /// Adds findings after all so far, or before the first for which the first condition holds.
    /// It leaves out those of which the second says that an earlier one has told the same.
    Append(
        Find,
        fn(&Context, &Finding) -> bool,
        fn(&Finding, &Finding) -> bool,
    ),
}

/// A report lists findings in this order, and those of one priority in the order of their rules.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A fault outside the program, which holds up all of it.
    Environment,
    /// A mismatch between GPUs, for which the hosts only wait.
    GpuMismatch,
    /// A rank or the job has died.
    Failure,
    /// A stopped rank, without which the waits might resolve.
    StoppedRank,
    /// An earlier call that has led to the waits.
    EarlierCause,
    /// What the wait-for graph shows.
    WaitCause,
    /// What stacks suggest.
    Suspect,
    /// It is true, but not why the job is in this state.
    Remark,
}

/// Which findings of a kind are explained away, by how their culprits relate to the detector's.
#[derive(Clone, Copy)]
pub enum ForRanks {
    Any,
    Overlapping,
    Within,
    NotWithin,
}

pub struct Detector {
    find: Find,
    priority: Priority,
    priority_if: Option<(Verdict, Priority)>,
    ahead_of: Option<fn(&Context, &Finding) -> bool>,
    explains_away: &'static [(&'static [FindingKind], ForRanks)],
    is_last_resort: bool,
}

pub const fn detector(find: Find, priority: Priority) -> Detector {
    Detector {
        find,
        priority,
        priority_if: None,
        ahead_of: None,
        explains_away: &[],
        is_last_resort: false,
    }
}

impl Detector {
    /// It has another priority under this verdict.
    pub const fn priority_if(mut self, verdict: Verdict, priority: Priority) -> Self {
        self.priority_if = Some((verdict, priority));
        self
    }

    /// Within its priority, it comes before the first finding for which this holds.
    pub const fn ahead_of(mut self, is_weaker: fn(&Context, &Finding) -> bool) -> Self {
        self.ahead_of = Some(is_weaker);
        self
    }

    /// If it finds anything, these findings of earlier rules are only symptoms of that.
    pub const fn explains_away(
        mut self,
        symptoms: &'static [(&'static [FindingKind], ForRanks)],
    ) -> Self {
        self.explains_away = symptoms;
        self
    }

    /// It runs only if no finding is left.
    pub const fn last_resort(mut self) -> Self {
        self.is_last_resort = true;
        self
    }

    fn run<'a>(&self, context: &Context<'a, '_>, found: &mut Vec<(Priority, Finding<'a>)>) {
        if self.is_last_resort && !found.is_empty() {
            return;
        }
        let new = (self.find)(context);
        if new.is_empty() {
            return;
        }
        for &(kinds, ranks) in self.explains_away {
            let blamed = RankSet::union_of(
                new.iter()
                    .flat_map(|it| [&it.culprits, &it.unlisted_culprits]),
            );
            found.retain(|(_, old)| {
                !(kinds.contains(&old.kind) && ranks.holds(&old.culprits, &blamed))
            });
        }
        let priority = match self.priority_if {
            Some((verdict, priority)) if verdict == context.verdict => priority,
            _ => self.priority,
        };
        let is_weaker = |old: &Finding| {
            self.ahead_of
                .is_some_and(|is_weaker| is_weaker(context, old))
        };
        let stronger = (found.iter())
            .take_while(|(own, old)| *own < priority || (*own == priority && !is_weaker(old)))
            .count();
        found.splice(stronger..stronger, new.into_iter().map(|it| (priority, it)));
    }
}

impl ForRanks {
    fn holds(self, culprits: &RankSet, blamed: &RankSet) -> bool {
        match self {
            Self::Any => true,
            Self::Overlapping => !culprits.is_disjoint(blamed),
            Self::Within => culprits.is_subset(blamed),
            Self::NotWithin => !culprits.is_subset(blamed),
        }
    }
}

/// The findings, the most important first.
pub fn apply<'a>(rules: &[Rule], context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let mut found = Vec::new();
    for rule in rules {
        match rule {
            Rule::Detect(detector) => detector.run(context, &mut found),
            Rule::Amend(amend) => amend(
                context,
                &mut Vec::from_iter(found.iter_mut().map(|(_, it)| it)),
            ),
            Rule::Discard(applies, kinds) => {
                found.retain(|(_, it)| !(kinds.contains(&it.kind) && applies(context)))
            }
            Rule::Append(find, is_weaker, is_repeat) => {
                let mut new = find(context);
                new.retain(|it| !found.iter().any(|(_, old)| is_repeat(old, it)));
                let place = found
                    .iter()
                    .take_while(|(_, old)| !is_weaker(context, old))
                    .count();
                found.splice(
                    place..place,
                    new.into_iter().map(|it| (Priority::Remark, it)),
                );
            }
        }
    }
    found.into_iter().map(|(_, finding)| finding).collect()
}
