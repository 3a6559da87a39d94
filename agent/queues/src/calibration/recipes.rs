//! Finding the recipe for a rank: among those known, or else by calibrating.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::ModuleId;
use whyhang_model::gap::{CalibrationProblem, QueueReason, Reason};
use whyhang_protocol::activity::{self, Activity};
use whyhang_protocol::child_link::ChildFailure;
use whyhang_target::process::owner::Owner;
use xxhash_rust::xxh3::Xxh3;

use super::cache::RecipeFolder;
use super::process::{self, Outcome};
use super::setup::{JobSetup, described_files};
use super::{Recipe, job};
use crate::reader::require_own_processor;

/// By the digest of the settings.
type Outcomes<R> = HashMap<u64, Result<Arc<R>, Reason>>;

/// By the ranks' owner and their library files.
pub struct Recipes<R>(HashMap<(u32, Vec<ModuleId>), Outcomes<R>>);

impl<R> Default for Recipes<R> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<R: Recipe> Recipes<R> {
    /// `library` must be open source. A core gets only what is cached, since it may come from anyone.
    pub fn for_rank(
        &mut self,
        space: &AddressSpace,
        library: &MpiLibrary,
    ) -> Result<Arc<R>, Reason> {
        let name = || library.binary.module.name().to_owned();
        if !library.is_open_source {
            return Err(QueueReason::ClosedLibrary { library: name() }.into());
        }
        let files = Vec::from_iter(described_files(space, library).into_iter().map(|it| it.1));
        // The ranks of a host have one owner, and asking for it costs as much as a reading.
        let mut seen = self.0.iter().filter(|((_, own), _)| *own == files);
        if let Some(recipe) = seen.find_map(|it| fitting(it.1, space, library)) {
            return Ok(recipe);
        }
        let owner = match space.live_thread() {
            Some(pid) => Some((pid, Owner::of(pid).ok_or(QueueReason::ProcessExited)?)),
            None => None,
        };
        let uid = (owner.as_ref()).map_or(nix::unistd::geteuid().as_raw(), |it| it.1.uid);
        let folder = RecipeFolder::new(R::NAME, space.architecture(), uid, &files);
        let failed = |problem| {
            let library = name();
            Reason::from(QueueReason::Calibration { library, problem })
        };
        let parse = |outcome: Outcome| match outcome {
            Ok(text) => serde_json::from_str(&text).ok().map(Arc::new).map(Ok),
            Err(problem) => Some(Err(failed(problem))),
        };
        let known = self.0.entry((uid, files)).or_insert_with(|| {
            let cached = folder.load().into_iter();
            (cached.filter_map(|(settings, outcome)| Some((settings, parse(outcome)?)))).collect()
        });
        if let Some(recipe) = fitting(known, space, library) {
            return Ok(recipe);
        }
        require_own_processor(space)?;
        let (pid, owner) = owner.ok_or_else(|| QueueReason::NotCalibrated { library: name() })?;
        let setup = JobSetup::of(pid, space, library).ok_or(QueueReason::ProcessExited)?;
        let settings = digest(&setup);
        let outcome = known.entry(settings).or_insert_with(|| {
            activity::report(Activity::Calibrating { library: name() });
            let start = Instant::now();
            let outcome = match process::run(R::NAME, &setup, &owner, pid) {
                Ok(outcome) => outcome,
                Err(ChildFailure::OwnFault(fault)) => return Err(fault.into()),
                Err(failure) => Err(job::problem_of(failure)),
            };
            tracing::info!(time = ?start.elapsed(), ?outcome, "calibrated");
            if outcome.as_ref().err().is_none_or(would_recur) {
                folder.store(settings, &outcome);
            }
            parse(outcome).unwrap_or_else(|| Err(failed(CalibrationProblem::FailedTrial)))
        });
        let recipe = outcome.clone()?;
        match recipe.fits(space, library) {
            true => Ok(recipe),
            false => Err(failed(CalibrationProblem::OtherTransport)),
        }
    }
}

fn fitting<R: Recipe>(
    known: &Outcomes<R>,
    space: &AddressSpace,
    library: &MpiLibrary,
) -> Option<Arc<R>> {
    let mut recipes = known.values().flatten();
    recipes.find(|it| it.fits(space, library)).cloned()
}

fn digest(setup: &JobSetup) -> u64 {
    let mut digest = Xxh3::new();
    for (name, value) in &setup.settings {
        digest.update(&[name.as_bytes(), b"=", value.as_encoded_bytes(), b"\0"].concat());
    }
    digest.digest()
}

/// Whether it comes from the library's structures, and not from the state of the machine.
fn would_recur(problem: &CalibrationProblem) -> bool {
    matches!(problem, CalibrationProblem::NotFound { .. })
}
