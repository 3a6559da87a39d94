//! The failure that a rank has met and not yet died of, such as an exception in flight.

mod arch;
mod exception_objects;
mod exceptions;
mod runtimes;
pub mod signals;

use std::collections::BTreeMap;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role::is_recorder_file;
use whyhang_debuginfo::demangle::without_clone_suffix;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::unwind::Frame;
use whyhang_model::{CodeAddress, EarlierFailure, Pid, Rank, Snapshot};
use whyhang_recorder_abi::layout::RuntimeNotes;

pub use self::exception_objects::ThrownObject;
use self::exceptions::ExceptionReader;
pub use self::exceptions::is_terminating;
pub use self::runtimes::fortran_ending_in;
use super::thread::UnwoundThread;
use crate::mpi::record::plain::{plain, read_one};

/// The user's line lies within so many frames of where a failure began.
const MAX_PATH: usize = 32;

plain!(RuntimeNotes);

#[derive(Default)]
pub struct EarlierFailureReader {
    threads: BTreeMap<Pid, ThreadFailures>,
    exceptions: ExceptionReader,
}

#[derive(Default)]
struct ThreadFailures {
    /// With the interrupted registers.
    signal: Option<(EarlierFailure, Option<Vec<u64>>)>,
    /// It has had two signals, or has been seen after its handler: so that has recovered.
    recovers: bool,
    others: Vec<EarlierFailure>,
}

impl EarlierFailureReader {
    /// Called for each thread of each sample, once the rank runs again.
    pub fn note(&mut self, thread: &UnwoundThread, wanted: &mut SymbolRequests) {
        let known = self.threads.entry(thread.capture.tid).or_default();
        let signal = signals::below_handler(thread, wanted);
        known.recovers |= known.signal.is_some() && known.signal != signal;
        known.signal = signal;
        let found = [
            self.exceptions.of(thread, wanted),
            runtimes::fortran_ending(thread, wanted),
            runtimes::failed_check(thread, wanted),
        ];
        known.others = found.into_iter().flatten().collect();
    }

    pub fn add_to(&self, part: &mut Snapshot, rank: Rank) {
        for thread in self.threads.values() {
            let signal = thread.signal.as_ref().filter(|_| !thread.recovers);
            for failure in thread.others.iter().chain(signal.map(|it| &it.0)) {
                (part.earlier_failures.entry(failure.clone()).or_default()).insert(rank);
            }
        }
    }
}

/// From frames that run from the innermost on.
fn path_of(frames: &[Frame], wanted: &mut SymbolRequests) -> Vec<CodeAddress> {
    let places = frames.iter().take(MAX_PATH).rev().flat_map(|it| &it.place);
    let path = places.inspect(|place| wanted.add(place));
    path.map(|place| place.address()).collect()
}

/// Empty if it has none.
fn symbol_of(frame: &Frame) -> &[u8] {
    let function = frame.place.as_ref().and_then(|place| place.function());
    function.map_or(&[], |function| without_clone_suffix(function.name))
}

/// None without the recorder.
fn runtime_notes(space: &AddressSpace) -> Option<RuntimeNotes> {
    space.maps.code().find(|(_, file)| is_recorder_file(file))?;
    let address = (space.scope(is_recorder_file)).symbol("WHYHANG_RUNTIME_NOTES")?;
    read_one(&space.memory, address)
}

/// A C string as one line. None if that is empty.
pub fn text_of(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?);
    Some(Vec::from_iter(text.split_whitespace()).join(" ")).filter(|text| !text.is_empty())
}
