//! What may end a rank's wait from outside MPI: timers, signals, and data on its way.

mod network;
mod signals;

use std::collections::BTreeSet;
use std::time::Duration;

use whyhang_model::{Doubt, NETWORK_SETTLE_TIME, OperationKind, Pid, Record, transfer_time};
use whyhang_target::process::task::Task;

use self::network::Descriptors;
pub use self::network::TcpTable;
use crate::mpi::record::{RecordSummary, Recorded};

/// `still` is for how long the rank has made no progress.
pub fn of(
    pid: Pid,
    tasks: &[Task],
    pulse: Option<&RecordSummary>,
    still: Duration,
    tcp: &TcpTable,
) -> BTreeSet<Doubt> {
    let mut doubts = signals::doubts(pid, tasks, pulse);
    if let Some((pulse, living)) = pulse.zip(tasks.first()) {
        let descriptors = Descriptors::of(living.tid);
        // Only a rank that waits in MPI can be expected to read what has come.
        let reads = pulse.is_waiting() && !pulse.is_finalizing();
        if tcp.has_data_in_flight(pid, &descriptors, reads) {
            doubts.insert(Doubt::DataInFlight);
        }
        if descriptors.has_other_network && still < NETWORK_SETTLE_TIME {
            doubts.insert(Doubt::UnseenNetwork);
        }
    }
    doubts
}

/// A call may be slow behind the rank's other transfers, or for data of its own that is not recorded.
pub fn of_transfers(pid: Pid, recorded: &Recorded) -> Option<Doubt> {
    let record = &recorded.record;
    let awaited = BTreeSet::from_iter(recorded.calls.values().flat_map(|call| &call.operations));
    let others = (record.operations.iter().zip(0..)).filter(|(_, index)| !awaited.contains(index));
    let own = unsized_bytes(pid, record).unwrap_or(0);
    let bytes = others.fold(own, |sum, (other, _)| sum.saturating_add(other.bytes));
    (record.quiet?.duration < transfer_time(bytes)).then_some(Doubt::LargeTransfer)
}

/// The recorder lacks the size of some collectives, which may move as much as the rank's memory.
fn unsized_bytes(pid: Pid, record: &Record) -> Option<u64> {
    // The others cannot return without every member, or have their size recorded.
    const UNSIZED: [&str; 9] = [
        "mpi_gather",
        "igather",
        "mpi_scatter",
        "iscatter",
        "allgatherv",
        "alltoallv",
        "alltoallw",
        "neighbor",
        "fence",
    ];
    let mut pending = record
        .operations
        .iter()
        .filter_map(|operation| match operation.kind {
            OperationKind::Collective { number } => record.collective(operation.object, number),
            _ => None,
        });
    pending.find(|collective| {
        let name = collective.call.name().to_ascii_lowercase();
        let is_file_data =
            collective.call.is_on_file() && ["read", "write"].iter().any(|it| name.contains(it));
        is_file_data || UNSIZED.iter().any(|word| name.contains(word))
    })?;
    let memory = procfs::process::Process::new(pid.0).and_then(|process| process.statm());
    Some(memory.map_or(u64::MAX, |it| {
        it.resident.saturating_mul(procfs::page_size())
    }))
}
