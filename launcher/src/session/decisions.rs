//! The second question to a job: which branch has decided the differences that a snapshot shows.

use std::time::Duration;

use whyhang_aggregator::{Detail, Report};
use whyhang_model::{Divergence, Sampling, Snapshot, Symbols};
use whyhang_protocol::{DecisionQuery, GpuChoice, SamplePlan, SampleRound};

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
