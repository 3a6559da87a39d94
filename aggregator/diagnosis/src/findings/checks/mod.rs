//! What `whyhang check` has found, sorted into what counts and what is only listed.

mod ends;
mod faults;
mod races;
pub mod suppressions;

use std::collections::BTreeMap;

use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_model::check::{Check, Fault, Handle, Race};
use whyhang_model::gap::Reason;
use whyhang_model::{GapKind, RankSet, Snapshot, Suppression};

use self::ends::{are_inside_library, ends};
pub use self::faults::handle_name;
pub use self::races::UnconfirmedRace;
use self::suppressions::Matcher;
use super::{CallEnd, Finding};

/// Of each sort. A snapshot from a file may have any number.
const MAX_ITEMS: usize = 10_000;

pub struct CheckSummary<'a> {
    pub check: &'a Check,
    /// No gap has cut it short.
    pub is_whole: bool,
    /// The faults that count. The diagnosis takes them among its findings.
    pub(super) counted: Vec<Finding<'a>>,
    /// Those that lie wholly inside a library, each with its name.
    pub in_libraries: Vec<(Finding<'a>, &'a str)>,
    pub suppressed: Vec<(Finding<'a>, &'a Suppression)>,
    pub unused_suppressions: Vec<&'a Suppression>,
    pub races: Vec<UnconfirmedRace<'a>>,
    pub leftovers: Vec<Leftover<'a>>,
}

/// Objects that were merely left at the end.
pub struct Leftover<'a> {
    pub handle: Handle,
    pub made_by: CallEnd<'a>,
    pub count: u64,
}

impl<'a> CheckSummary<'a> {
    pub fn new(snapshot: &'a Snapshot, job: &JobThreads<'a>) -> Option<Self> {
        let check = snapshot.check.as_ref()?;
        let mut matcher = Matcher::new(&check.filter.suppressions);
        let (mut counted, mut in_libraries, mut suppressed) = (Vec::new(), Vec::new(), Vec::new());
        for (fault, calls, count) in fold(snapshot, check, &mut matcher) {
            let finding = faults::finding(snapshot, check, job, fault, calls, count);
            let library = are_inside_library(faults::own_ends(fault, &finding.calls));
            match (matcher.find(finding.kind, &finding.calls), library) {
                (Some(rule), _) => suppressed.push((finding, rule)),
                (None, Some(name)) if !check.filter.includes_libraries => {
                    in_libraries.push((finding, name))
                }
                _ => counted.push(finding),
            }
        }
        Some(Self {
            check,
            is_whole: is_whole(snapshot, check),
            counted,
            in_libraries,
            suppressed,
            races: races::unconfirmed(snapshot, check, &mut matcher),
            unused_suppressions: matcher.unused(),
            leftovers: leftovers(snapshot, check),
        })
    }
}

/// Those of `races` that would count if a run confirmed them.
pub fn races_to_try(snapshot: &Snapshot, mut races: Vec<Race>) -> Vec<Race> {
    if let Some(check) = &snapshot.check {
        let mut matcher = Matcher::new(&check.filter.suppressions);
        races.retain(|race| {
            let calls = ends(snapshot, check, race.calls());
            !race.order.is_empty()
                && matcher.find(super::FindingKind::Race, &calls).is_none()
                && (check.filter.includes_libraries || are_inside_library(&calls).is_none())
        });
    }
    races
}

fn is_whole(snapshot: &Snapshot, check: &Check) -> bool {
    let mut gaps = snapshot
        .gaps
        .keys()
        .filter(|gap| gap.kind == GapKind::Check);
    !check.ranks.is_empty()
        && !check.has_unchecked_jobs
        && gaps.all(|gap| matches!(&gap.reason, Reason::Check(it) if !it.cuts_short()))
}

/// The checker tells call paths apart. To the user, faults of one kind at the same lines are one,
/// unless only some of them are suppressed.
fn fold<'a>(
    snapshot: &'a Snapshot,
    check: &'a Check,
    matcher: &mut Matcher<'a>,
) -> Vec<(&'a Fault, Vec<CallEnd<'a>>, u64)> {
    let (mut folded, mut indexes) = (Vec::new(), BTreeMap::new());
    for fault in check
        .faults
        .iter()
        .filter(|it| !it.calls.is_empty())
        .take(MAX_ITEMS)
    {
        let (kind, calls) = (faults::kind(fault), ends(snapshot, check, &fault.calls));
        let lines = Vec::from_iter(calls.iter().map(CallEnd::identity));
        let key = (
            kind,
            faults::facet(fault),
            lines,
            matcher.find(kind, &calls).is_some(),
        );
        let index = *indexes.entry(key).or_insert(folded.len());
        match folded.get_mut(index) {
            None => folded.push((fault, calls, fault.count)),
            Some((_, known, count)) => {
                *count = fault.count.saturating_add(*count);
                known
                    .iter_mut()
                    .zip(calls)
                    .for_each(|(known, call)| known.absorb(call));
            }
        }
    }
    folded
}

fn leftovers<'a>(snapshot: &'a Snapshot, check: &'a Check) -> Vec<Leftover<'a>> {
    let mut folded = BTreeMap::<_, Leftover>::new();
    for left in check.leftovers.iter().take(MAX_ITEMS) {
        for made_by in ends(snapshot, check, [&left.made_by]) {
            let known = folded.entry((left.handle, made_by.identity()));
            let known = known.or_insert_with(|| Leftover {
                handle: left.handle,
                made_by: CallEnd {
                    ranks: RankSet::default(),
                    ..made_by.clone()
                },
                count: 0,
            });
            known.count = known.count.saturating_add(left.count);
            known.made_by.absorb(made_by);
        }
    }
    folded.into_values().collect()
}
