//! Answering divergences: the branches that can have decided them, and one rank's values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

use whyhang_branches::{Code, ThreadView};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::{
    Branch, Decision, Divergence, ModuleId, Rank, RankSet, Reading, Snapshot, Symbols, Variable,
};
use whyhang_protocol::DecisionQuery;
use whyhang_target::sync::lock;

use super::thread::UnwoundThread;
use whyhang_python::{PythonBranches, PythonReader};

/// Shared by all ranks of a host.
pub struct DecisionRequest {
    query: DecisionQuery,
    owner: Option<u32>,
    code: Code,
    /// By those of the query's binaries that a rank has, since a job may run several programs.
    answers: Mutex<BTreeMap<BTreeSet<ModuleId>, LazyAnswers>>,
}

type LazyAnswers = Arc<OnceLock<Arc<Answers>>>;

/// What the code says of the query's divergences.
struct Answers {
    /// In their order.
    all: Vec<Answer>,
    excerpts: Symbols,
}

enum Answer {
    Native(whyhang_branches::Answer),
    Python(PythonBranches),
}

impl DecisionRequest {
    /// Source files are read only as far as `owner` may.
    pub fn new(query: &DecisionQuery, owner: Option<u32>) -> Self {
        Self {
            query: query.clone(),
            owner,
            code: Code::new(owner),
            answers: Mutex::default(),
        }
    }

    fn answers(&self, space: &AddressSpace, python: &PythonReader) -> Arc<Answers> {
        let modules = space.maps.code().map(|(_, file)| space.binary(file).id);
        let modules = modules.filter(|id| self.query.symbols.modules.contains_key(id));
        let modules = modules.collect();
        let slot = Arc::clone(lock(&self.answers).entry(modules).or_default());
        Arc::clone(slot.get_or_init(|| {
            let divergences = self.query.divergences.iter();
            let all = Vec::from_iter(divergences.map(|it| self.answer(it, space, python)));
            let mut excerpts = Symbols::default();
            for answer in &all {
                excerpts.merge(match answer {
                    Answer::Native(it) => self.code.excerpts(it.lines().into_iter()),
                    Answer::Python(it) => it.excerpts.clone(),
                });
            }
            Arc::new(Answers { all, excerpts })
        }))
    }

    /// Where a script calls the program's own native code, that has the innermost loop.
    fn answer(
        &self,
        divergence: &Divergence,
        space: &AddressSpace,
        python: &PythonReader,
    ) -> Answer {
        let native = self.code.answer(space, divergence);
        let is_native = |script: &PythonBranches| {
            let is_loop = matches!(divergence, Divergence::Loop { .. });
            !native.branches.is_empty() && (is_loop || script.branches.is_empty())
        };
        let script = python.branches(divergence, &self.query.symbols, self.owner);
        (script.filter(|it| !is_native(it))).map_or(Answer::Native(native), Answer::Python)
    }
}

impl Answer {
    fn branches(&self) -> &[Branch] {
        match self {
            Self::Native(answer) => &answer.branches,
            Self::Python(answer) => &answer.branches,
        }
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
        python: &PythonReader,
    ) {
        let answers = (self.answers).get_or_insert_with(|| request.answers(thread.space, python));
        if !request.query.with_values {
            return;
        }
        let (rank, stack) = (thread.process.rank, &thread.stack.frames);
        let view = ThreadView::new(&request.code, rank, thread.space, thread.memory, stack);
        for (index, answer) in answers.all.iter().enumerate() {
            let values = match answer {
                Answer::Native(answer) => answer.values(&view),
                Answer::Python(answer) => python.values(answer, thread.capture.tid, thread.space),
            };
            for (variable, reading) in values {
                // Only one of the threads may have the variable's frame.
                let known = self.values.entry((index, variable)).or_insert(reading);
                if *known == Reading::FrameReturned || (reading.is_known() && !known.is_known()) {
                    *known = reading;
                }
            }
        }
    }

    /// Adds `decisions`, and the excerpts of their lines.
    pub fn add_to(&self, request: &DecisionRequest, part: &mut Snapshot, rank: Rank) {
        let Some(answers) = &self.answers else {
            return;
        };
        for (index, divergence) in request.query.divergences.iter().enumerate() {
            let own = self.values.iter().filter(|((of, _), _)| *of == index);
            let values =
                own.map(|((_, it), reading)| ((it.clone(), *reading), RankSet::from(rank)));
            let decision = Decision {
                branches: answers.all[index].branches().to_vec(),
                values: values.collect(),
                ..Decision::default()
            };
            part.decisions.insert(divergence.clone(), decision);
        }
        part.symbols.merge(answers.excerpts.clone());
    }
}
