use std::path::Path;
use std::sync::Arc;

use whyhang_protocol::{Rank, RankProcess, Snapshot};

use crate::binary::Catalog;

pub fn capture(_: &[RankProcess], _: &Arc<Catalog>) -> Snapshot {
    todo!()
}

pub fn read_core(_: &Path, _: Rank, _: &Arc<Catalog>) -> Snapshot {
    todo!()
}

pub fn is_in_host_core(_: &Path) -> bool {
    todo!()
}

/// What `run --gpu` sets in the ranks.
pub fn variables() -> Vec<(&'static str, std::ffi::OsString)> {
    Vec::new()
}

/// Runs this process as the tracer that hosts AMD's library.
pub fn serve() -> ! {
    todo!()
}
