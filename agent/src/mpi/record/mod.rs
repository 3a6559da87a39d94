//! Reading what the recorder keeps in a rank. Nothing here stops the rank.

mod ends;
mod install;
mod pulse;
mod tables;
mod watch;

pub use install::{install, remove_temporary};
pub use pulse::RecordSummary;
pub use tables::Recorded;
pub use watch::{Watcher, same_user_peer};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_recorder_abi::{RECORDER_NAME, layout};
use whyhang_target::process::maps::MappedFile;

/// The library that `run` preloads. Its file's name must begin with [`RECORDER_NAME`].
pub const RECORDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"));

const _: () = assert!(layout::TAG_BUCKETS == whyhang_model::TAG_BUCKETS as usize);

pub fn is_recorder(file: &MappedFile) -> bool {
    file.name().starts_with(RECORDER_NAME)
}

/// Where the rank's record is, if it has the recorder.
pub fn locate(space: &AddressSpace) -> Option<u64> {
    space.maps.code().find(|(_, file)| is_recorder(file))?;
    space.scope(is_recorder).symbol("WHYHANG_RECORD")
}

/// Whether the recorder has seen the rank take a fatal signal, abort or exit early.
pub fn has_failed(space: &AddressSpace) -> bool {
    let pulse = locate(space).and_then(|address| RecordSummary::read(&space.memory, address));
    pulse.is_some_and(|pulse| pulse.header.failure.kind != 0)
}
