//! The second question to a job: which branch has decided the differences that a snapshot shows.

use std::time::Duration;

use whyhang_aggregator::{Detail, Report};
use whyhang_model::{Divergence, Repetition, Sampling, Snapshot, Symbols};
use whyhang_protocol::{DecisionQuery, GpuChoice, SamplePlan, SampleRound};

/// With the first one, three readings tell a value that advances from one that goes to and fro.
const FURTHER_READINGS: usize = 2;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// None if the diagnosis leaves nothing to ask.
pub fn query(snapshot: &Snapshot, with_values: bool) -> Option<DecisionQuery> {
    let divergences = Report::new(snapshot, Detail::Program).open_divergences();
    let (known, mut symbols) = (&snapshot.symbols, Symbols::default());
    for address in divergences.iter().flat_map(Divergence::sites) {
        let module = known.modules.get(&address.module).cloned();
        (symbols.modules).extend(module.map(|module| (address.module, module)));
        (symbols.locations).insert(address, known.location(address).clone());
    }
    tracing::debug!(count = divergences.len(), "looked for divergences");
    (!divergences.is_empty()).then_some(DecisionQuery {
        divergences,
        symbols,
        with_values,
    })
}

/// The one sample that is to follow the snapshot which `plan` gave, if there is anything to ask.
pub(super) fn next_plan(snapshot: &Snapshot, plan: &SamplePlan) -> Option<SamplePlan> {
    let query = (!plan.brief).then(|| query(snapshot, plan.with_values))??;
    Some(SamplePlan {
        sampling: Sampling {
            samples: 1,
            interval: Duration::ZERO,
        },
        gpus: GpuChoice::None,
        round: SampleRound::Only,
        query: Some(query),
        ..plan.clone()
    })
}

/// Has `ask` answer the query of `plan`. That about a loop is put several times, so far apart that
/// the loop used to end in between.
pub(super) fn ask_all(
    snapshot: &mut Snapshot,
    plan: &SamplePlan,
    mut ask: impl FnMut(SamplePlan) -> Snapshot,
) {
    let mut answer = ask(plan.clone());
    let is_loop = |it: &Divergence| matches!(it, Divergence::Loop { .. });
    let has_loop = (answer.decisions.iter()).any(|it| is_loop(it.0) && !it.1.values.is_empty());
    let before = snapshot
        .repetitions
        .keys()
        .map(Repetition::time_before)
        .max();
    if let Some(before) = before.filter(|_| has_loop) {
        let later = [(); FURTHER_READINGS].map(|()| {
            std::thread::sleep(before.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            ask(plan.clone()).decisions
        });
        for (divergence, first) in answer.decisions.iter_mut().filter(|it| is_loop(it.0)) {
            let answers = later.iter().filter_map(|it| it.get(divergence));
            first.note_trends(&Vec::from_iter(answers));
        }
    }
    add_answer(snapshot, answer);
}

/// Takes only the decisions, since what else has changed in the job is no part of the snapshot.
pub fn add_answer(snapshot: &mut Snapshot, answer: Snapshot) {
    let (symbols, decisions) = (answer.symbols, answer.decisions);
    let part = Snapshot {
        size: snapshot.size,
        symbols,
        decisions,
        ..Snapshot::default()
    };
    if part.is_consistent() {
        snapshot.merge(part);
    }
}
