//! Learning the offsets in a library's structures from small jobs of our own.
//!
//! The agent asks [`Recipes`] for a rank's recipe. If the cache has none, `whyhang calibrate`
//! (`process`) runs as the rank's owner, and drives a [`CalibrationJob`] whose ranks (`rank`) have
//! loaded the same library. A reader supplies only the [`Recipe`].

mod cache;
mod calls;
mod job;
mod pmi;
mod process;
mod rank;
mod recipes;
mod setup;

use serde::Serialize;
use serde::de::DeserializeOwned;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::gap::CalibrationProblem;

pub use self::calls::{Comm, Request, Source};
pub use self::job::CalibrationJob;
pub use self::process::{Learner, serve};
pub use self::rank::{Argument, serve as serve_rank};
pub use self::recipes::Recipes;
pub use self::setup::{JobSetup, OFI_EAGER_THRESHOLD};

/// The offsets that one reader needs, for one set of library files and one transport.
pub trait Recipe: Serialize + DeserializeOwned {
    /// It names the cached files, so change its number whenever the recipe's meaning changes.
    const NAME: &'static str;

    /// Learns from one job, and succeeds only if the result reads a second, different job exactly.
    fn learn(setup: &JobSetup) -> Result<Self, CalibrationProblem>;

    /// Whether the rank uses the transport that this was learned on. It has the same files.
    fn fits(&self, space: &AddressSpace, library: &MpiLibrary) -> bool;
}

pub fn not_found(part: &str) -> CalibrationProblem {
    CalibrationProblem::NotFound { part: part.into() }
}
