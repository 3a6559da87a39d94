//! The words for races: those that a run has confirmed, and those that none has.

use std::collections::BTreeMap;

use whyhang_analysis::wording::{english, match_order};
use whyhang_model::check::{Check, CheckedCall, Fault, ForcedMatch};
use whyhang_model::{Snapshot, TrialOutcome};

use super::MAX_ITEMS;
use super::ends::{are_inside_library, ends};
use super::faults::{kind, set_roles};
use super::suppressions::Matcher;
use crate::findings::{CallEnd, Finding, FindingKind};

const ROLES: [&str; 3] = ["takes any source", "came first", "could come first"];

pub struct UnconfirmedRace<'a> {
    /// The receive, the two sends, and where ranks would then wait.
    pub calls: Vec<CallEnd<'a>>,
    /// By the calls that were made, which another message might have changed.
    pub would_hang: bool,
    pub library: Option<&'a str>,
    pub count: u64,
    /// Empty if it cannot be forced.
    pub order: String,
    pub trial: Option<TrialOutcome>,
    /// One sentence, without a capital or a full stop.
    pub summary: String,
}

fn outcome_of(check: &Check, order: &[ForcedMatch]) -> Option<TrialOutcome> {
    let trial = check.trials.iter().find(|trial| trial.order == order);
    trial.map(|trial| trial.outcome)
}

/// `MPI_Recv at farm.c:9 on rank 0 took the message of rank 1`
fn what_happened(receive: &CallEnd, calls: [&CheckedCall; 3]) -> String {
    let (call, [own, matched, _]) = (receive.at(), calls);
    format!(
        "{call} on rank {} matched the message of rank {}",
        own.rank, matched.rank
    )
}

pub fn confirmed(finding: &mut Finding, check: &Check, fault: &Fault, order: &[ForcedMatch]) {
    set_roles(
        &mut finding.calls,
        &[ROLES[0], ROLES[1], ROLES[2], "then stands here"],
    );
    let result = match outcome_of(check, order) {
        Some(TrialOutcome::Deadlock) => "deadlocks".to_owned(),
        Some(TrialOutcome::Stall) => "hangs".to_owned(),
        Some(TrialOutcome::Crash) => "fails".to_owned(),
        // The faults of its trial come right after it.
        _ => {
            let mut later = check
                .faults
                .iter()
                .skip_while(|&it| !std::ptr::eq(it, fault));
            let kind = later.nth(1).map(|next| kind(next).name().replace('-', " "));
            format!("has the {} below", kind.as_deref().unwrap_or("fault"))
        }
    };
    let (receive, call) = (&fault.calls[0], finding.calls[0].at());
    let other = order.last().map_or("another rank".to_owned(), |it| {
        format!("rank {}", it.source)
    });
    finding.summary = format!(
        "the job {result} if {call} on rank {} matches the message of {other}",
        receive.rank
    );
    if let Some(matched) = fault.calls.get(1) {
        finding.evidence.push(format!(
            "It finished when that call matched the message of rank {}. A further run has forced the other match.",
            matched.rank
        ));
    }
    finding.next_step = "Name the source, or tell these messages apart by their tags.".into();
    finding.repeat = Some(format!(
        "whyhang run --match-order {} -- {}",
        match_order::text(order),
        check.command
    ));
}

/// Those that would hang come first.
pub fn unconfirmed<'a>(
    snapshot: &'a Snapshot,
    check: &'a Check,
    matcher: &mut Matcher<'a>,
) -> Vec<UnconfirmedRace<'a>> {
    let (mut races, mut indexes) = (Vec::<UnconfirmedRace>::new(), BTreeMap::new());
    for race in check.races.iter().take(MAX_ITEMS) {
        let mut calls = ends(snapshot, check, race.calls().into_iter().chain(&race.stuck));
        set_roles(
            &mut calls,
            &[ROLES[0], ROLES[1], ROLES[2], "would then wait"],
        );
        if matcher.find(FindingKind::Race, &calls[..3]).is_some() {
            continue;
        }
        let key = Vec::from_iter(calls.iter().map(CallEnd::identity));
        let index = *indexes.entry(key).or_insert(races.len());
        if let Some(known) = races.get_mut(index) {
            known.count = known.count.saturating_add(race.count);
            known
                .calls
                .iter_mut()
                .zip(calls)
                .for_each(|(known, call)| known.absorb(call));
            continue;
        }
        races.push(UnconfirmedRace {
            summary: format!(
                "{}, and could have matched that of rank {}",
                what_happened(&calls[0], race.calls()),
                race.other.rank
            ),
            would_hang: race.would_hang(),
            library: are_inside_library(&calls[..3]).filter(|_| !check.filter.includes_libraries),
            count: race.count,
            order: match_order::text(&race.order),
            trial: outcome_of(check, &race.order),
            calls,
        });
    }
    races.sort_by_key(|race| (race.library.is_some(), !race.is_suspect()));
    races
}

impl UnconfirmedRace<'_> {
    /// There is a sign that the other match does harm, and no run has shown that it does not.
    pub fn is_suspect(&self) -> bool {
        match self.trial {
            None | Some(TrialOutcome::NotFollowed) => self.would_hang,
            Some(outcome) => outcome != TrialOutcome::Finished,
        }
    }

    /// What is known of the other match, in whole sentences.
    pub fn status(&self) -> String {
        let words = match self.trial {
            Some(TrialOutcome::Finished) => "A run with the other match has finished well.",
            Some(TrialOutcome::NotFollowed) => {
                "A run has tried the other match, and could not bring it about."
            }
            Some(TrialOutcome::UnexplainedFailure) => {
                "A run with the other match has failed, but none has shown that the job can run twice."
            }
            Some(_) => "A run with the other match was cut short. --timeout gives it more time.",
            None if self.order.is_empty() && self.would_hang => {
                "If the ranks then made the same calls, they would hang. A persistent receive cannot be forced, so no run can try it."
            }
            None if self.order.is_empty() => {
                "A persistent receive cannot be forced, so no run can try it."
            }
            None if self.would_hang => {
                "If the ranks then made the same calls, they would hang. No run has tried it."
            }
            None => "No run has tried the other match.",
        };
        match self.count {
            0..=1 => words.to_owned(),
            count => format!(
                "{words} It occurred {} times in all.",
                english::number(count)
            ),
        }
    }
}
