//! Reading what the recorder keeps in a rank. Nothing here stops the rank.

pub mod errors;
pub mod histories;
mod indirect_calls;
mod install;
pub mod plain;
pub mod processors;
pub mod sites;
mod summary;
mod tables;

use std::os::unix::net::UnixStream;

pub use indirect_calls::name_indirect_calls;
pub use install::{install, remove_temporary};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
pub use summary::RecordSummary;
pub use tables::RankRecord;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role::is_recorder_file;
use whyhang_model::{MpiCall, Pid};
use whyhang_recorder_abi::calls::CALLS;
use whyhang_recorder_abi::layout;

/// The library that `run` preloads. Its file's name must begin with `RECORDER_NAME`.
pub static RECORDER: &[u8] = &processors::EMBEDDED;

const _: () = assert!(layout::TAG_BUCKETS == whyhang_model::TAG_BUCKETS as usize);

/// It tells the recorders of different builds apart.
pub fn recorder_digest() -> u32 {
    crc32fast::hash(RECORDER)
}

/// Where the rank's record is, if it has the recorder.
pub fn locate(space: &AddressSpace) -> Option<u64> {
    space.maps.code().find(|(_, file)| is_recorder_file(file))?;
    space.scope(is_recorder_file).symbol("WHYHANG_RECORD")
}

/// Whether the recorder has seen the rank take a fatal signal, abort or exit early.
pub fn has_failed(space: &AddressSpace) -> bool {
    RecordSummary::of(space).is_some_and(|summary| summary.header.failure.kind != 0)
}

/// The call with this index in the recorder's table.
pub fn call_name(index: u32) -> Option<MpiCall> {
    MpiCall::from_symbol(&format!("MPI_{}", CALLS.get(index as usize)?.0))
}

/// Accepts a recorder's connection, with the pid at its other end, unless that is another user's.
pub fn same_user_peer(stream: UnixStream) -> Option<(Pid, UnixStream)> {
    let (peer, own) = (
        getsockopt(&stream, PeerCredentials).ok()?,
        nix::unistd::geteuid(),
    );
    stream.set_nonblocking(true).ok()?;
    (peer.uid() == own.as_raw()).then_some((Pid(peer.pid()), stream))
}
