//! The object of a wait outside MPI.

mod file_locks;
mod recursive_io;
mod words;

use std::collections::BTreeMap;

use whyhang_model::{OutsideWait, RankSet};

use self::words::WaitWords;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::position::Position;
use whyhang_analysis::wording::english;

const MAX_SENTENCES: usize = 3;
/// Each rank may wait for a file of its own.
const MAX_WAITS: usize = 256;

/// The ranks that have a thread at `position` which waits so.
struct PlacedWait<'a, 'w> {
    wait: &'a OutsideWait,
    position: &'w Position<'a>,
    ranks: RankSet,
}

impl PlacedWait<'_, '_> {
    /// Whether the thread is the one that represents its rank.
    fn leads(&self, context: &Context) -> bool {
        let leading = context.job.leading.0.get(self.position);
        leading.is_some_and(|ranks| self.ranks.is_subset(ranks))
    }
}

pub fn mention<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    for finding in findings {
        if recursive_io::explain(context, finding) || file_locks::blame_holder(context, finding) {
            continue;
        }
        let is_in_headline = common_wait(context, finding).is_some();
        let mut sentences = BTreeMap::<_, RankSet>::new();
        for placed in waits_of(context, &finding.culprits) {
            let leads = placed.leads(context);
            if !(leads && is_in_headline) {
                let site = describe::site(placed.position).unwrap_or_default();
                let words = WaitWords::new(context.snapshot, placed.wait, &placed.ranks);
                *sentences.entry((!leads, site, words.doing())).or_default() |= &placed.ranks;
            }
        }
        let sentences = sentences.into_iter().take(MAX_SENTENCES);
        let sentences = sentences.map(|((is_other, site, doing), ranks)| {
            let (ranks, thread) = (
                english::ranks(&ranks),
                if is_other { "another" } else { "the" },
            );
            english::sentence(&format!("in {ranks}, {thread} thread{site} is {doing}"))
        });
        finding.evidence.extend(sentences);
    }
}

/// For a finding that rests on where its culprits stand: what all of them are doing there, such as
/// `reading standard input`, and the next step.
pub fn common_wait(context: &Context, finding: &Finding) -> Option<(String, String)> {
    rests_on_stacks(finding).then_some(())?;
    let mut waits = waits_of(context, &finding.culprits);
    waits.retain(|placed| placed.leads(context));
    let words =
        |placed: &PlacedWait| WaitWords::new(context.snapshot, placed.wait, &placed.ranks).doing();
    let (first, others) = waits.split_first()?;
    let doing = words(first);
    let all = RankSet::union_of(waits.iter().map(|placed| &placed.ranks));
    (all == finding.culprits && others.iter().all(|other| words(other) == doing)).then(|| {
        let site = describe::common_site(&finding.culprit_sites[0]);
        let words = WaitWords::new(context.snapshot, first.wait, &all);
        (doing, words.next_step(&site))
    })
}

fn rests_on_stacks(finding: &Finding) -> bool {
    use FindingKind::*;
    matches!(
        finding.kind,
        OutsideMpi | StuckInKernel | SmallGroup | NoOddRank
    )
}

fn waits_of<'a, 'w>(context: &Context<'a, 'w>, ranks: &RankSet) -> Vec<PlacedWait<'a, 'w>> {
    let waits = context.snapshot.outside_waits.iter();
    let waits = waits.filter(|(_, own)| !own.is_disjoint(ranks));
    let placed = waits.take(MAX_WAITS).flat_map(|(wait, own)| {
        let own = own & ranks;
        (context.job.all.iter()).filter_map(move |(thread, position, theirs)| {
            // A statically linked MPI looks like the program to an agent.
            let is_it = thread.is_main == wait.is_main
                && (!position.is_in_mpi() || file_locks::path(wait).is_some())
                && !own.is_disjoint(theirs)
                // Other threads may have passed the same place on their way deeper.
                && (thread.frames.iter().rev())
                    .find(|frame| frame.address.module == wait.site.module)
                    .is_some_and(|frame| frame.address == wait.site);
            is_it.then(|| PlacedWait {
                wait,
                position,
                ranks: &own & *theirs,
            })
        })
    });
    placed.collect()
}
