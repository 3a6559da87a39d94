//! MPICH's ch4 device, in builds that have no queue library, symbols or debug information.
//!
//! The structures are described by hand in the files of this folder, and `learn` finds their
//! offsets in a calibration job.

mod communicators;
mod layout;
mod learn;
mod lists;
mod netmod;
mod pool;
mod process;
mod rank_map;
mod requests;
mod target;
#[cfg(test)]
mod tests;
mod traffic;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::{Abi, MpiLibrary};
use whyhang_model::Rank;
use whyhang_model::gap::{CalibrationProblem, QueueReason, Reason};

pub use self::layout::Ch4Layout;
use crate::calibration::{JobSetup, Recipe, Recipes};
use crate::rank_queues::RankQueues;
use crate::reader::{QueueError, QueueOptions, QueueReader};

impl Recipe for Ch4Layout {
    const NAME: &'static str = "mpich-ch4-3";

    fn learn(setup: &JobSetup) -> Result<Self, CalibrationProblem> {
        learn::calibrate(setup)
    }

    fn fits(&self, space: &AddressSpace, library: &MpiLibrary) -> bool {
        self.suits(space, library)
    }
}

struct Ch4Reader {
    /// The user has named a queue library, and must hear if that fails.
    is_overruled: bool,
    recipes: Recipes<Ch4Layout>,
}

pub fn reader(options: &QueueOptions) -> Box<dyn QueueReader> {
    Box::new(Ch4Reader {
        is_overruled: options.library.is_some(),
        recipes: Recipes::default(),
    })
}

impl QueueReader for Ch4Reader {
    fn name(&self) -> &'static str {
        "ch4"
    }

    fn calibrates(&self) -> bool {
        true
    }

    fn read(&mut self, _: Rank, space: &AddressSpace) -> Result<RankQueues, QueueError> {
        let library = mpich(space).filter(|_| !self.is_overruled);
        let library = library.ok_or(QueueError::NotMine(None))?;
        let layout = match self.recipes.for_rank(space, &library) {
            Err(reason) if is_other_device(&reason) => return Err(QueueError::NotMine(None)),
            result => result.map_err(QueueError::Failed)?,
        };
        let queues = layout.read(space, &library).and_then(|reading| {
            let comms = reading.communicators;
            Ok(match reading.messages {
                Ok(lacks) if lacks.sends.is_none() => RankQueues::new(comms, lacks.gaps)?,
                Ok(lacks) => RankQueues::new(comms, lacks.gaps)?.with_unlisted_sends(lacks.sends),
                Err(reason) => RankQueues::without_messages(comms, reason),
            })
        });
        queues.map_err(|reason| QueueError::Failed(reason.into()))
    }

    fn traffic(&mut self, space: &AddressSpace) -> Option<u64> {
        let library = mpich(space)?;
        let layout = self.recipes.for_rank(space, &library).ok()?;
        layout.traffic(space, &library)
    }
}

fn mpich(space: &AddressSpace) -> Option<MpiLibrary> {
    MpiLibrary::of(space).filter(|library| match library.abi {
        Abi::Standard => (library.binary.symbols().address("MPIR_Err_create_code")).is_some(),
        abi => abi == Abi::Mpich,
    })
}

fn is_other_device(reason: &Reason) -> bool {
    matches!(reason, Reason::Queues(QueueReason::Calibration { problem, .. })
        if *problem == learn::other_device())
}
