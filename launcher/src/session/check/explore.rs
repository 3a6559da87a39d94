//! Trying the other match of each race in a real run. Only such a run makes a race a fault.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use whyhang_aggregator::{Detail, Report, Verdict, races_to_try};
use whyhang_analysis::stacks::position::Position;
use whyhang_analysis::wording::english;
use whyhang_model::check::{Check, CheckedCall, Fault, FaultKind, ForcedMatch, PathId, Race};
use whyhang_model::{CallPath, ExitStatus, FrameRole, RankSet, Snapshot, Trial, TrialOutcome};

use super::CheckOptions;
use super::trial::{self, TrialRun};
use crate::session::Sink;
use crate::session::job::signals::Signals;
use crate::session::job::streams::{KeptInput, MAX_KEPT_BYTES};

/// Of the places at which the ranks of a failed trial stood.
const MAX_PLACES: usize = 6;
/// Of the runs that only show whether the job can run again.
const MAX_CONTROLS: u32 = 2;

pub struct Explorer<'a> {
    pub options: &'a CheckOptions,
    pub sink: &'a dyn Sink,
    pub signals: &'a Signals,
    pub input: &'a KeptInput,
    pub first_duration: Duration,
    pub first_status: ExitStatus,
    /// The user or an error has ended the trials early.
    pub was_stopped: Cell<bool>,
}

/// The races that are still to be tried.
#[derive(Default)]
struct Agenda {
    races: Vec<Race>,
    /// The orders that have run, or are listed.
    known: BTreeSet<BTreeSet<ForcedMatch>>,
}

impl Explorer<'_> {
    /// Adds the trials and what they have shown to the snapshot of the first run.
    pub fn explore(&self, snapshot: &mut Snapshot, candidates: Vec<Race>) {
        let wanted = races_to_try(snapshot, candidates);
        let Some(mut check) = snapshot.check.take() else {
            return;
        };
        let mut agenda = Agenda::default();
        agenda.add(wanted);
        if let Some(why) = self.obstacle(&check).filter(|_| !agenda.races.is_empty()) {
            self.sink.say(&format!("no race is tried: {why}"));
            agenda.races.clear();
        } else if !agenda.races.is_empty() {
            self.sink.say(&format!(
                "trying other matches in up to {}, whose output is not shown",
                english::count(self.options.further_runs.into(), "further run")
            ));
        }
        let (mut runs_left, mut is_repeatable) = (self.options.further_runs, None);
        let mut controls_left = MAX_CONTROLS;
        while runs_left > 0
            && let Some(race) = agenda.next(&check)
        {
            let Some(mut run) = self.run(&race.order) else {
                break;
            };
            runs_left -= 1;
            // A job may fail only because it has run before, and its files are there already.
            let has_failed = run.verdict != Verdict::Finished && run.checked.has_followed;
            // Another race may spoil one such control, since it forces only this race's first match.
            while has_failed && is_repeatable != Some(true) && controls_left > 0 && runs_left > 0 {
                let control = self.run(&race.first_order());
                runs_left = if control.is_some() { runs_left - 1 } else { 0 };
                controls_left -= 1;
                is_repeatable = control.map(|it| it.verdict == Verdict::Finished);
            }
            if run.verdict == Verdict::Finished {
                is_repeatable = Some(true);
            }
            let is_whole = Report::new(&run.checked.snapshot, Detail::Program).is_wholly_checked();
            let races = races_to_try(
                &run.checked.snapshot,
                std::mem::take(&mut run.checked.candidates),
            );
            let own = run.checked.snapshot.check.take().unwrap_or_default();
            let found = adopt(&mut check, Check { races, ..own });
            let mut faults = found.faults;
            faults.retain(|new| !check.faults.iter().any(|it| is_same(&check, it, new)));
            let outcome = outcome(&run, is_repeatable, !faults.is_empty(), is_whole);
            tracing::debug!(?race.order, ?outcome, "tried a race");
            snapshot
                .symbols
                .merge(std::mem::take(&mut run.checked.snapshot.symbols));
            if outcome.confirms() {
                let mut calls = Vec::from_iter(race.calls().map(Clone::clone));
                if let Some(stacks) = run.stacks {
                    calls.extend(places(&stacks, &mut check));
                    snapshot.symbols.merge(stacks.symbols);
                }
                check
                    .races
                    .retain(|it| !is_same_race(&check.paths, it, &race));
                check.faults.push(Fault {
                    kind: FaultKind::Race {
                        order: race.order.clone(),
                    },
                    calls,
                    object: None,
                    count: race.count,
                });
                if outcome == TrialOutcome::Fault {
                    check.faults.extend(faults);
                }
            } else if outcome == TrialOutcome::Finished {
                agenda.add(found.races);
            }
            let order = race.order;
            check.trials.push(Trial { order, outcome });
        }
        // Those that only a trial has brought to light.
        for race in agenda.races.into_iter().filter(Race::would_hang) {
            if !is_confirmed(&check, &race)
                && !check
                    .races
                    .iter()
                    .any(|it| is_same_race(&check.paths, it, &race))
            {
                check.races.push(race);
            }
        }
        let first_run = RankSet::from(0..snapshot.size);
        check
            .faults
            .retain(|it| it.calls.iter().all(|call| call.ranks.is_subset(&first_run)));
        snapshot.check = Some(check);
    }

    fn obstacle(&self, check: &Check) -> Option<String> {
        if check.jobs > 1 {
            Some(
                "the command starts several jobs, and an order fits only one. Check each by itself"
                    .into(),
            )
        } else if !self.input.is_whole() {
            let size = MAX_KEPT_BYTES >> 20;
            Some(format!(
                "the job has read more than {size} MiB from a pipe. Give it `< FILE`"
            ))
        } else {
            None
        }
    }

    /// None if no further run should be tried.
    fn run(&self, order: &[ForcedMatch]) -> Option<TrialRun> {
        let run = trial::run(
            self.options,
            order,
            self.signals,
            self.input,
            self.first_duration,
            self.first_status,
        );
        match &run {
            Ok(Some(_)) => {}
            Ok(None) => self.sink.say("no further race is tried"),
            Err(error) => self
                .sink
                .say(&format!("no further race is tried: {error:#}")),
        }
        let run = run.ok().flatten();
        self.was_stopped.set(run.is_none());
        run
    }
}

impl Agenda {
    fn add(&mut self, races: Vec<Race>) {
        for race in races {
            self.known.insert(race.first_order().into_iter().collect());
            if self.known.insert(race.order.iter().copied().collect()) {
                self.races.push(race);
            }
        }
    }

    /// The earliest of those that would hang, or else of all.
    fn next(&mut self, check: &Check) -> Option<Race> {
        self.races.retain(|race| !is_confirmed(check, race));
        let index = self.races.iter().position(Race::would_hang).unwrap_or(0);
        (index < self.races.len()).then(|| self.races.remove(index))
    }
}

fn outcome(
    run: &TrialRun,
    is_repeatable: Option<bool>,
    has_new_faults: bool,
    is_whole: bool,
) -> TrialOutcome {
    match run.verdict {
        // The job may hang only because it was made to wait for a message that cannot come.
        _ if !run.checked.has_followed => TrialOutcome::NotFollowed,
        _ if is_repeatable == Some(false) => TrialOutcome::UnexplainedFailure,
        Verdict::Deadlock => TrialOutcome::Deadlock,
        Verdict::Stalled if run.has_stalled => TrialOutcome::Stall,
        Verdict::Crash if is_repeatable == Some(true) => TrialOutcome::Crash,
        Verdict::Crash => TrialOutcome::UnexplainedFailure,
        Verdict::Finished if has_new_faults => TrialOutcome::Fault,
        Verdict::Finished if is_whole => TrialOutcome::Finished,
        _ => TrialOutcome::Inconclusive,
    }
}

/// Moves the paths of a trial's result to `check`, and makes the result refer to those.
fn adopt(check: &mut Check, mut other: Check) -> Check {
    let paths = std::mem::take(&mut other.paths);
    let of_faults = other.faults.iter_mut().flat_map(|fault| &mut fault.calls);
    let of_races = (other.races.iter_mut()).flat_map(|it| {
        [&mut it.receive, &mut it.matched, &mut it.other]
            .into_iter()
            .chain(&mut it.stuck)
    });
    for call in of_faults.chain(of_races) {
        call.path = intern(
            check,
            paths.get(call.path.0 as usize).cloned().unwrap_or_default(),
        );
    }
    other
}

fn intern(check: &mut Check, path: CallPath) -> PathId {
    let known = check.paths.iter().position(|it| *it == path);
    PathId(known.unwrap_or_else(|| {
        check.paths.push(path);
        check.paths.len() - 1
    }) as u32)
}

fn are_same_calls<'a>(
    paths: &[CallPath],
    one: impl IntoIterator<Item = &'a CheckedCall>,
    other: impl IntoIterator<Item = &'a CheckedCall>,
) -> bool {
    let place = |it: &'a CheckedCall| (&it.call, paths.get(it.path.0 as usize));
    BTreeSet::from_iter(one.into_iter().map(place))
        == BTreeSet::from_iter(other.into_iter().map(place))
}

/// Another order may change a fault's other ends, but not where it begins.
fn is_same(check: &Check, one: &Fault, other: &Fault) -> bool {
    std::mem::discriminant(&one.kind) == std::mem::discriminant(&other.kind)
        && are_same_calls(&check.paths, one.calls.first(), other.calls.first())
}

fn is_same_race(paths: &[CallPath], one: &Race, other: &Race) -> bool {
    are_same_calls(paths, one.calls(), other.calls())
}

fn is_confirmed(check: &Check, race: &Race) -> bool {
    let mut races = check
        .faults
        .iter()
        .filter(|it| matches!(it.kind, FaultKind::Race { .. }));
    races.any(|it| are_same_calls(&check.paths, it.calls.iter().take(3), race.calls()))
}

/// The MPI calls in which the ranks of a failed trial stood, those of the fewest ranks first.
fn places(stacks: &Snapshot, check: &mut Check) -> Vec<CheckedCall> {
    let mut places = BTreeMap::<_, RankSet>::new();
    for ((thread, _), ranks) in &stacks.threads {
        let parts = stacks.symbols.parts(&thread.frames);
        let depth = parts.iter().position(|it| matches!(it, FrameRole::Call(_)));
        if let Some((call, depth)) = Position::of(stacks, thread).call().zip(depth) {
            let path = CallPath(thread.frames[..depth].iter().map(|it| it.address).collect());
            *places.entry((call.clone(), path)).or_default() |= ranks;
        }
    }
    let mut places = Vec::from_iter(places);
    places.sort_by_key(|((call, _), ranks)| (call.name() == "MPI_Finalize", ranks.len()));
    let places = places.into_iter().take(MAX_PLACES);
    Vec::from_iter(places.filter_map(|((call, path), ranks)| {
        Some(CheckedCall {
            call,
            path: intern(check, path),
            rank: ranks.first()?,
            ranks,
            peer: None,
            tag: None,
        })
    }))
}
