//! Answering divergences: the branches that can have decided them, and one rank's values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

use whyhang_branches::{Answer, Code, ThreadView};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::{Decision, ModuleId, Rank, RankSet, Reading, Snapshot, Symbols, Variable};
use whyhang_protocol::DecisionQuery;
use whyhang_target::sync::lock;

use super::thread::UnwoundThread;
use crate::python::PythonReader;

/// Shared by all ranks of a host.
pub struct DecisionRequest {
    query: DecisionQuery,
    code: Code,
    /// By those of the query's binaries that a rank has, since a job may run several programs.
    answers: Mutex<BTreeMap<BTreeSet<ModuleId>, Arc<OnceLock<Arc<Answers>>>>>,
}

/// What the code says of the query's divergences, in their order.
struct Answers {
    native: Vec<Answer>,
    excerpts: Symbols,
}

impl DecisionRequest {
    /// Source files are read only as far as `owner` may.
    pub fn new(query: &DecisionQuery, owner: Option<u32>) -> Self {
        Self {
            query: query.clone(),
            code: Code::new(owner),
            answers: Mutex::default(),
        }
    }

    fn answers(&self, space: &AddressSpace) -> Arc<Answers> {
        let modules = space.maps.code().map(|(_, file)| space.binary(file).id);
        let modules = modules.filter(|id| self.query.symbols.modules.contains_key(id));
        let modules = modules.collect();
        let slot = Arc::clone(lock(&self.answers).entry(modules).or_default());
        Arc::clone(slot.get_or_init(|| {
            let divergences = self.query.divergences.iter();
            let native = Vec::from_iter(divergences.map(|it| self.code.answer(space, it)));
            let excerpts = self.code.excerpts(native.iter().flat_map(Answer::lines));
            Arc::new(Answers { native, excerpts })
        }))
    }
}

#[derive(Default)]
pub struct DecisionReader {
    answers: Option<Arc<Answers>>,
    /// By the index of their divergence.
    values: BTreeMap<(usize, Variable), Reading>,
}

impl DecisionReader {
    /// Called for each thread of each sample, once the rank runs again.
    pub fn note(
        &mut self,
        request: &DecisionRequest,
        thread: &UnwoundThread,
        _python: &PythonReader,
    ) {
        let answers = (self.answers).get_or_insert_with(|| request.answers(thread.space));
        if !request.query.with_values {
            return;
        }
        let (rank, stack) = (thread.process.rank, &thread.stack.frames);
        let view = ThreadView::new(&request.code, rank, thread.space, thread.memory, stack);
        for (index, answer) in answers.native.iter().enumerate() {
            for (variable, reading) in answer.values(&view) {
                // Only one of the threads may have the variable's frame.
                let known = self.values.entry((index, variable)).or_insert(reading);
                if *known == Reading::FrameReturned || (reading.is_known() && !known.is_known()) {
                    *known = reading;
                }
            }
        }
    }

    /// Adds `decisions`, and the excerpts of their lines.
    pub fn add_to(
        &self,
        request: &DecisionRequest,
        _space: &AddressSpace,
        part: &mut Snapshot,
        rank: Rank,
    ) {
        let Some(answers) = &self.answers else {
            return;
        };
        for (index, divergence) in request.query.divergences.iter().enumerate() {
            let own = self.values.iter().filter(|((of, _), _)| *of == index);
            let values = own.map(|((_, it), reading)| ((it.clone(), *reading), RankSet::from(rank)));
            let decision = Decision {
                branches: answers.native[index].branches.clone(),
                values: values.collect(),
            };
            part.decisions.insert(divergence.clone(), decision);
        }
        part.symbols.merge(answers.excerpts.clone());
    }
}
