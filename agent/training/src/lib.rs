//! PyTorch's flight recorder: in a rank's memory, and in the files that it dumps.

pub mod dumps;
mod logs;
mod memory;
mod pickle;

use std::time::{Duration, SystemTime};

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{ModuleRole, Rank, Snapshot};
use whyhang_python::PythonReader;
use whyhang_target::memory::{Backed, Copies};

use self::logs::{RankLogs, gap};
use self::memory::FlightRecorder;

/// Reads the rank while it runs. The recorder of a rank that stands still does not change.
#[derive(Default)]
pub struct TrainingReader {
    first_count: Option<u64>,
    /// The rank has begun a collective since it was first seen.
    pub has_moved: bool,
    /// For how long it has begun none. It is not set for a rank that may use MPI meanwhile.
    pub standstill: Option<Duration>,
}

impl TrainingReader {
    pub fn note_progress(&mut self, space: &AddressSpace) {
        if let Some(Ok(recorders)) = FlightRecorder::all(space) {
            let counts = recorders.iter().map(|recorder| recorder.count);
            let count = counts.fold(0, u64::wrapping_add);
            self.has_moved = *self.first_count.get_or_insert(count) != count;
        }
    }

    pub fn add_logs(
        &mut self,
        part: &mut Snapshot,
        (rank, space): (Rank, &AddressSpace),
        python: &mut PythonReader,
        wanted: &mut SymbolRequests,
    ) {
        self.standstill = None;
        let Some(recorders) = FlightRecorder::all(space).filter(|_| !self.has_moved) else {
            return;
        };
        let nothing = Copies::default();
        let memory = Backed::new(&nothing, &space.memory);
        let groups = python.process_groups(space, &memory).unwrap_or_default();
        let (mut logs, mut latest) = (RankLogs::default(), None);
        let mut line = |code, at| Some(wanted.add_line(python.recorded_line(&memory, code, at)?));
        let read = recorders.and_then(|recorders| {
            for recorder in &recorders {
                for entry in recorder.entries(&memory, &mut line)? {
                    latest = latest.max(Some(entry.created));
                    logs.add(entry);
                }
            }
            Ok(())
        });
        if let Err(reason) = read {
            let known = self.first_count;
            self.note_progress(space);
            // A program may use PyTorch without its collectives, and entries may be torn by a call.
            let is_torn = known.is_some() && self.has_moved;
            if !groups.is_empty() && !is_torn {
                part.add_gap(gap(reason), &rank.into());
            }
            return;
        }
        logs.add_transfers(python.blocking_transfers(space, &memory));
        logs.add_to(&mut part.collectives, rank, &groups);
        if space.live_thread().is_some() && !has_mpi(space) {
            let since = |created| SystemTime::UNIX_EPOCH.checked_add(created)?.elapsed().ok();
            self.standstill = latest.and_then(since);
        }
    }
}

fn has_mpi(space: &AddressSpace) -> bool {
    (space.maps.code())
        .any(|(_, file)| role::of(&file.path) == ModuleRole::Mpi && !role::is_recorder_file(file))
}
