//! MPI errors for which the library ends the job.

mod leaks;
mod truncations;
mod words;

use std::collections::BTreeMap;
use std::time::Duration;

use whyhang_analysis::stacks::position::{Activity, Position, Positions};
use whyhang_analysis::stacks::{call_paths, describe};
use whyhang_analysis::wording::english;
use whyhang_model::{
    CodeAddress, FrameRole, GapKind, MpiCall, MpiError, MpiErrorKind, RankSet, ThreadState,
};

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Mention};

const MAX_FINDINGS: usize = 3;

/// The ranks that have made one kind of error in one call at one line.
struct ErrorGroup<'a> {
    ranks: RankSet,
    /// Of the threads that made it.
    positions: Positions<'a>,
    /// The error of the lowest rank, and the ranks whose error has the same details.
    error: &'a MpiError,
    alike: RankSet,
}

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    if !context.is_crashing() {
        return Vec::new();
    }
    let mut findings = Vec::from_iter(leaks::find(context));
    let explained = RankSet::union_of(
        findings
            .iter()
            .flat_map(|it| [&it.culprits, &it.unlisted_culprits]),
    );
    let mut groups = groups(context, &explained);
    // A rank that only meets the consequence of another's error fails later.
    groups.sort_by_cached_key(|group| first_failure(context, &group.ranks));
    let unlisted = groups.split_off(groups.len().min(MAX_FINDINGS));
    findings.extend(groups.iter().map(|group| finding(context, group)));
    if let Some(last) = findings.last_mut() {
        last.unlisted_culprits |= &RankSet::union_of(unlisted.iter().map(|group| &group.ranks));
    }
    findings
}

/// Whether the ranks of this finding failed after the first MPI error.
pub fn came_later(context: &Context, finding: &Finding) -> bool {
    let first_error = first_failure(context, &failed_ranks(context));
    first_failure(context, &finding.culprits) > first_error
}

fn failed_ranks(context: &Context) -> RankSet {
    RankSet::union_of(context.snapshot.mpi_errors.values())
}

fn first_failure(context: &Context, ranks: &RankSet) -> Option<Duration> {
    let records = context.snapshot.records();
    let failures = records.filter_map(|(record, own)| Some((record.failure?, own)));
    let own = failures.filter(|(_, own)| !own.is_disjoint(ranks));
    own.map(|(failure, _)| failure.time).min()
}

fn groups<'a>(context: &Context<'a, '_>, explained: &RankSet) -> Vec<ErrorGroup<'a>> {
    let mut by_call = BTreeMap::<_, Vec<_>>::new();
    for (error, ranks) in &context.snapshot.mpi_errors {
        let key = (&error.call, &error.kind);
        by_call.entry(key).or_default().push((error, ranks));
    }
    let mut groups = Vec::new();
    for ((call, _), errors) in by_call {
        let all = &RankSet::union_of(errors.iter().map(|error| error.1)) - explained;
        let positions = failing_positions(context, call.as_ref(), &all);
        let unseen = &all - &RankSet::union_of(positions.0.values());
        let mut by_line = BTreeMap::from([(None, unseen)]);
        for (position, ranks) in &positions.0 {
            let line = position.site().map(|site| (site.source, site.function));
            *by_line.entry(line).or_default() |= ranks;
        }
        groups.extend(by_line.into_values().filter_map(|ranks| {
            let first = ranks.first()?;
            let &(error, _) = errors.iter().find(|error| error.1.contains(first))?;
            let alike = errors.iter().filter(|other| {
                other.0.arguments == error.arguments && other.0.receives == error.receives
            });
            Some(ErrorGroup {
                positions: positions.of(&ranks),
                error,
                alike: &RankSet::union_of(alike.map(|other| other.1)) & &ranks,
                ranks,
            })
        }));
    }
    groups
}

/// Of the threads that made the call, which need not be those that represent their ranks.
fn failing_positions<'a>(
    context: &Context<'a, '_>,
    call: Option<&MpiCall>,
    ranks: &RankSet,
) -> Positions<'a> {
    let snapshot = context.snapshot;
    let own = (snapshot.threads.iter()).filter(|(_, own)| !own.is_disjoint(ranks));
    let threads = own.filter_map(|((thread, _), own)| {
        let position = Position::of(snapshot, thread);
        let parts = snapshot.symbols.parts(&thread.frames).into_iter();
        let mut calls = parts.filter_map(FrameRole::into_call);
        let is_in_call = calls.any(|own| Some(&own) == call);
        // A thread whose function ends in the call has none of the program's frames left.
        let is_programs = thread.is_main || !position.path.is_empty() || position.is_in_mpi();
        // A held thread sleeps, and one that waits in MPI mostly spins.
        let is_running = thread.state == ThreadState::Running;
        let order = (
            !is_in_call,
            !position.is_in_mpi(),
            is_running,
            !thread.is_main,
        );
        (is_in_call || is_programs).then_some((order, position, own))
    });
    let mut threads = Vec::from_iter(threads);
    threads.sort_by_key(|thread| thread.0);
    let (mut positions, mut placed) = (Positions::default(), RankSet::default());
    for (_, mut position, own) in threads {
        if let Some(call) = call.filter(|_| position.call().is_none()) {
            position.activity = Activity::InMpi(call.clone());
        }
        positions.add(position, &(&(own & ranks) - &placed));
        placed |= own;
    }
    positions
}

/// One whose culprits stand at these positions, and whose other ranks are shown as they stood.
fn blank_finding<'a>(
    context: &Context<'a, '_>,
    culprits: RankSet,
    positions: Positions<'a>,
) -> Finding<'a> {
    let waiting = &context.job.observed - &failed_ranks(context);
    let mut finding = Finding::new(context.job, FindingKind::MpiError, culprits, waiting);
    finding.culprit_sites = [positions, Positions::default()];
    finding.flags_guessed_numbers = true;
    finding
}

fn finding<'a>(context: &Context<'a, '_>, group: &ErrorGroup<'a>) -> Finding<'a> {
    let ErrorGroup { ranks, error, .. } = group;
    let mut finding = blank_finding(context, ranks.clone(), group.positions.clone());
    let who = describe::culprit_name(context.snapshot, ranks);
    let (call, at) = (call_name(group), describe::common_site(&group.positions));
    let truncation = truncations::explain(context, group, &mut finding);
    let failed = |class| format!("{who} failed with {class} in {call}{at}");
    let detail = |class| {
        let Some(own) = truncation
            .clone()
            .or_else(|| words::arguments(context, error))
        else {
            return words::without_arguments(error, class).to_owned();
        };
        match group.alike == *ranks {
            true => own,
            false => format!("on {}, {own}", english::ranks(&group.alike)),
        }
    };
    finding.summary = match &error.kind {
        _ if words::is_second_init(error) => {
            format!("{who} called {call}{at}, but MPI has been initialized before")
        }
        MpiErrorKind::Class(class) => format!("{}: {}", failed(class), detail(class)),
        MpiErrorKind::BeforeInit => format!("{who} called {call}{at} before MPI_Init"),
        MpiErrorKind::AfterFinalize => format!("{who} called {call}{at} after MPI_Finalize"),
        MpiErrorKind::Unclassified => format!("{who} met a fatal error inside {call}{at}"),
    };
    finding.consequence = Some(words::consequence(error, truncation.is_some()));
    let said = words::library_message(error, &group.alike);
    finding.evidence.extend(said);
    finding.evidence.extend(lost_ranks(context, error));
    finding.next_step = words::next_step(error, &english::ranks(ranks), truncation.is_some());
    finding
}

/// The program's call, of which the one that the library names may be a part.
fn call_name(group: &ErrorGroup) -> String {
    let position = group.positions.0.keys().next();
    let call = position
        .and_then(Position::call)
        .or(group.error.call.as_ref());
    let name = call.map_or("the MPI library", MpiCall::name);
    match position.and_then(Position::library_call) {
        Some(entry) => format!("{name} (inside {entry})"),
        None => name.to_owned(),
    }
}

/// A library may take the death of another rank for an error of its own.
fn lost_ranks(context: &Context, error: &MpiError) -> Option<String> {
    let gone = context.snapshot.with_gap(GapKind::Exited);
    (error.is_unspecific() && !gone.is_empty()).then(|| {
        let gone = english::ranks_are(&gone);
        english::sentence(&format!(
            "{gone} gone already, which may be what caused this error"
        ))
    })
}

/// None if the user has no line at `site`.
fn mention<'a>(
    context: &Context<'a, '_>,
    site: Option<CodeAddress>,
    ranks: &RankSet,
    verb: &'static str,
) -> Option<Mention<'a>> {
    let path = call_paths::shown_frames(&context.snapshot.symbols, &[site?]);
    let position = Position {
        path,
        activity: Activity::Running,
        pickling: None,
    };
    let frame = position.site()?;
    Some(Mention {
        ranks: ranks.clone(),
        line: frame.source?,
        function: frame.function,
        verb,
    })
}
