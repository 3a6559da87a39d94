//! What may end a rank's wait from outside MPI: timers, signals, and data on its way.

mod network;
mod signals;

use std::collections::BTreeSet;
use std::time::Duration;

use whyhang_model::{Doubt, MpiCall, NETWORK_SETTLE_TIME, Pid, Record, transfer_time};
use whyhang_recorder_abi::calls::{CALLS, CallId};
use whyhang_target::process::task::Task;

use self::network::Descriptors;
pub use self::network::TcpTable;
use crate::mpi::record::{RankRecord, RecordSummary};

/// `still` is for how long the rank has made no progress.
pub fn of(
    pid: Pid,
    tasks: &[Task],
    summary: Option<&RecordSummary>,
    still: Duration,
    tcp: &TcpTable,
) -> BTreeSet<Doubt> {
    let mut doubts = signals::doubts(pid, tasks, summary);
    if let Some((summary, living)) = summary.zip(tasks.first()) {
        let descriptors = Descriptors::of(living.tid);
        // Only a rank that waits in MPI can be expected to read what has come.
        let reads = summary.is_waiting() && !summary.is_finalizing();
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
pub fn of_transfers(pid: Pid, recorded: &RankRecord) -> Option<Doubt> {
    let record = &recorded.record;
    let awaited = BTreeSet::from_iter(recorded.calls.values().flat_map(|call| &call.operations));
    let others = (record.operations.iter().zip(0..)).filter(|(_, index)| !awaited.contains(index));
    let own = unsized_bytes(pid, record).unwrap_or(0);
    let bytes = others.fold(own, |sum, (other, _)| sum.saturating_add(other.bytes));
    (record.quiet?.duration < transfer_time(bytes)).then_some(Doubt::LargeTransfer)
}

/// The collectives whose size the recorder lacks, and that can return without every member.
#[rustfmt::skip]
const UNSIZED: &[CallId] = {
    use CallId::*;
    &[
        Gather, Igather, Gather_init, Gatherv, Igatherv, Gatherv_init,
        Scatter, Iscatter, Scatter_init, Scatterv, Iscatterv, Scatterv_init,
        Allgatherv, Iallgatherv, Allgatherv_init,
        Alltoallv, Ialltoallv, Alltoallv_init, Alltoallw, Ialltoallw, Alltoallw_init,
        Neighbor_allgather, Ineighbor_allgather, Neighbor_allgather_init,
        Neighbor_allgatherv, Ineighbor_allgatherv, Neighbor_allgatherv_init,
        Neighbor_alltoall, Ineighbor_alltoall, Neighbor_alltoall_init,
        Neighbor_alltoallv, Ineighbor_alltoallv, Neighbor_alltoallv_init,
        Neighbor_alltoallw, Ineighbor_alltoallw, Neighbor_alltoallw_init,
        Win_fence,
        File_read_all, File_read_all_begin, File_read_all_end, File_iread_all,
        File_write_all, File_write_all_begin, File_write_all_end, File_iwrite_all,
        File_read_at_all, File_read_at_all_begin, File_read_at_all_end, File_iread_at_all,
        File_write_at_all, File_write_at_all_begin, File_write_at_all_end, File_iwrite_at_all,
        File_read_ordered, File_read_ordered_begin, File_read_ordered_end,
        File_write_ordered, File_write_ordered_begin, File_write_ordered_end,
    ]
};

fn is_unsized(call: &MpiCall) -> bool {
    let name = call.name().strip_prefix("MPI_");
    (UNSIZED.iter()).any(|&id| name == Some(CALLS[id as usize].0))
}

/// The recorder lacks the size of some collectives, which may move as much as the rank's memory.
fn unsized_bytes(pid: Pid, record: &Record) -> Option<u64> {
    let mut pending = (record.operations.iter()).filter_map(|it| record.collective_call(it));
    pending.find(|call| is_unsized(call))?;
    let memory = procfs::process::Process::new(pid.0).and_then(|process| process.statm());
    Some(memory.map_or(u64::MAX, |it| {
        it.resident.saturating_mul(procfs::page_size())
    }))
}

#[cfg(test)]
mod tests {
    use whyhang_recorder_abi::calls::CallKind;

    use super::*;
    use crate::mpi::record::call_name;

    /// A call that is added to the recorder's table must not be forgotten here.
    #[test]
    fn every_form_of_a_collective_without_a_size_is_listed() {
        const FAMILIES: &str = "mpi_gather igather mpi_scatter iscatter allgatherv alltoallv \
                                alltoallw neighbor fence read write";
        for (index, (_, kind)) in (0..).zip(&CALLS) {
            let call = call_name(index).unwrap();
            let name = call.name().to_ascii_lowercase();
            let is_in_family = FAMILIES.split(' ').any(|family| name.contains(family));
            let is_collective = matches!(kind, CallKind::Collective(_));
            assert_eq!(is_unsized(&call), is_collective && is_in_family, "{name}");
        }
    }
}
