//! The collective calls that each generated rank has made.

use whyhang_model::*;

use super::code::{Place, path};
use super::records::{GRID, STEPS, WORLD, call};
use super::{Fault, Generated, history_builder};

/// The call that one rank leaves out.
pub const SKIPPED_CALL: u64 = 101;

/// What sets the histories of some ranks apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Past {
    place: Place,
    row: Option<CommunicatorId>,
    has_skipped: bool,
}

pub fn history(object: CommunicatorId, runs: &[(&[Place], u64)]) -> History {
    let made_at = |&place: &Place| HistoryCall {
        call: call(place),
        root: (place == Place::Bcast).then_some(Rank(0)),
        operation: (place != Place::Bcast).then(|| "MPI_SUM".to_owned()),
        path: path(place),
        is_pickling: false,
    };
    let runs = runs
        .iter()
        .map(|&(cycle, length)| (cycle.iter().map(made_at).collect(), length));
    history_builder::from_runs(object, runs)
}

impl Generated {
    pub(super) fn past(&self, rank: Rank) -> Past {
        Past {
            place: self.place(rank),
            row: self.row(rank).map(|(id, _)| id),
            has_skipped: rank == self.straggler(),
        }
    }

    pub(super) fn histories(&self, past: Past) -> Vec<History> {
        const STEP: [Place; 2] = [Place::Allreduce(0), Place::Allreduce(1)];
        let steady = (&STEP[..1], STEPS);
        let steps = match past.has_skipped {
            true => vec![
                (&STEP[..], SKIPPED_CALL - 1),
                (
                    &[Place::Allreduce(1), Place::Allreduce(0)],
                    STEPS + 1 - SKIPPED_CALL,
                ),
            ],
            false => vec![(&STEP[..], STEPS + 1)],
        };
        let mut world = match self.fault {
            Fault::Skipped => steps.clone(),
            _ => vec![steady],
        };
        let present = [past.place];
        match (past.place, self.fault) {
            (Place::Bcast, _) | (Place::Allreduce(_), Fault::Straggler | Fault::Strided) => {
                world.push((&present, 1));
            }
            _ => {}
        }
        let row = past.row.map(|row| history(row, &steps));
        [history(WORLD, &world), history(GRID, &[steady])]
            .into_iter()
            .chain(row)
            .collect()
    }
}
