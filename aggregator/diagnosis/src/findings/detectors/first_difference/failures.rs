//! Which came first, a difference between histories or the failure of a rank.

use whyhang_analysis::histories::{Difference, Side};
use whyhang_model::{CodeAddress, ModuleRole, OperationKind, RankSet};

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};

/// The classes of errors that another rank's call cannot cause.
const ARGUMENT_ERRORS: [&str; 5] = [
    "MPI_ERR_ARG",
    "MPI_ERR_BUFFER",
    "MPI_ERR_OP",
    "MPI_ERR_ROOT",
    "MPI_ERR_TYPE",
];
/// The collectives that libraries may make while Python shuts down.
const MAX_CALLS_AT_EXIT: usize = 256;

/// A failure in a collective call at or after the difference follows from it, unless MPI has
/// refused that very call for an invalid argument.
pub struct Failures {
    /// The refused call paired up with nothing, so there is no difference to report.
    pub came_first: bool,
    /// The ranks that are in such a call, and have an MPI error.
    erred: RankSet,
    /// The ranks whose line of such a call has raised a Python exception. Libraries such as PETSc
    /// raise one when calls pair up wrongly.
    pub raised: RankSet,
}

impl Failures {
    pub fn around(context: &Context, difference: &Difference) -> Self {
        let sides = [&difference.odd, &difference.usual];
        let errors = &context.snapshot.mpi_errors;
        let invalid = errors.iter().filter(|(error, _)| {
            let class = error.class();
            !error.arguments.is_empty() || class.is_some_and(|it| ARGUMENT_ERRORS.contains(&it))
        });
        let refused = RankSet::union_of(invalid.map(|(_, ranks)| ranks));
        let was_refused = |side: &Side| {
            side.history.length == difference.number && !side.ranks.is_disjoint(&refused)
        };
        let records = context
            .snapshot
            .records()
            .take_while(|_| !errors.is_empty());
        let collecting = records.filter(|(record, _)| {
            record.operations.iter().any(|it| {
                it.object == difference.odd.history.object
                    && matches!(it.kind, OperationKind::Collective { .. })
            })
        });
        Self {
            came_first: sides.into_iter().any(was_refused),
            erred: &RankSet::union_of(collecting.map(|it| it.1))
                & &RankSet::union_of(errors.values()),
            raised: RankSet::union_of(
                &sides.map(|side| raised_since(context, difference.number, side)),
            ),
        }
    }

    pub fn include(&self, finding: &Finding) -> bool {
        // Once an exception has followed, the deaths of the other ranks do too.
        !self.raised.is_empty()
            || (finding.kind == FindingKind::MpiError && !self.erred.is_disjoint(&finding.culprits))
    }
}

fn raised_since(context: &Context, number: u64, side: &Side) -> RankSet {
    let symbols = &context.snapshot.symbols;
    let is_users = |address: &CodeAddress| {
        let line = symbols.location(*address).outer.source.as_ref();
        symbols.role(*address) == ModuleRole::Program && line.is_some()
    };
    let latest = (number..=side.history.length).rev().take(MAX_CALLS_AT_EXIT);
    let mut paths = latest.filter_map(|number| Some(&side.history.call(number)?.path.0));
    let line = paths.find_map(|path| path.iter().copied().rfind(is_users));
    let failed = context.job.ranks_with(|thread| {
        let mut traceback = thread.frames.iter().map(|frame| frame.address);
        thread.ending().is_some() && line.is_some() && traceback.rfind(is_users) == line
    });
    &failed & &side.ranks
}
