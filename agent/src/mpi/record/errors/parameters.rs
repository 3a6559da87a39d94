//! The names of the recorded calls' parameters, as in the standard.

use whyhang_model::MpiCall;

/// Calls, without their `MPI_`, and their parameters. A nonblocking or persistent call has those of
/// the blocking one, and then its request.
#[rustfmt::skip]
const PARAMETERS: &[(&str, &str)] = &[
    ("send ssend bsend rsend", "buf count datatype dest tag comm"),
    ("recv", "buf count datatype source tag comm status"),
    ("sendrecv", "sendbuf sendcount sendtype dest sendtag recvbuf recvcount recvtype source recvtag comm status"),
    ("sendrecv_replace", "buf count datatype dest sendtag source recvtag comm status"),
    ("probe", "source tag comm status"),
    ("iprobe", "source tag comm flag status"),
    ("mprobe", "source tag comm message status"),
    ("improbe", "source tag comm flag message status"),
    ("mrecv", "buf count datatype message status"),
    ("start cancel request_free", "request"),
    ("startall", "count array_of_requests"),
    ("wait", "request status"),
    ("test", "request flag status"),
    ("waitall", "count array_of_requests array_of_statuses"),
    ("testall", "count array_of_requests flag array_of_statuses"),
    ("waitany", "count array_of_requests index status"),
    ("testany", "count array_of_requests index flag status"),
    ("waitsome testsome", "incount array_of_requests outcount array_of_indices array_of_statuses"),
    ("barrier", "comm"),
    ("bcast", "buffer count datatype root comm"),
    ("gather scatter", "sendbuf sendcount sendtype recvbuf recvcount recvtype root comm"),
    ("gatherv", "sendbuf sendcount sendtype recvbuf recvcounts displs recvtype root comm"),
    ("scatterv", "sendbuf sendcounts displs sendtype recvbuf recvcount recvtype root comm"),
    ("reduce", "sendbuf recvbuf count datatype op root comm"),
    ("allreduce scan exscan", "sendbuf recvbuf count datatype op comm"),
    ("reduce_scatter", "sendbuf recvbuf recvcounts datatype op comm"),
    ("reduce_scatter_block", "sendbuf recvbuf recvcount datatype op comm"),
    ("allgather alltoall neighbor_allgather neighbor_alltoall", "sendbuf sendcount sendtype recvbuf recvcount recvtype comm"),
    ("allgatherv neighbor_allgatherv", "sendbuf sendcount sendtype recvbuf recvcounts displs recvtype comm"),
    ("alltoallv neighbor_alltoallv", "sendbuf sendcounts sdispls sendtype recvbuf recvcounts rdispls recvtype comm"),
    ("alltoallw neighbor_alltoallw", "sendbuf sendcounts sdispls sendtypes recvbuf recvcounts rdispls recvtypes comm"),
    ("comm_dup", "comm newcomm"),
    ("comm_idup", "comm newcomm request"),
    ("comm_create", "comm group newcomm"),
    ("comm_create_group", "comm group tag newcomm"),
    ("comm_create_from_group", "group stringtag info errhandler newcomm"),
    ("comm_split", "comm color key newcomm"),
    ("comm_split_type", "comm split_type key info newcomm"),
    ("cart_create", "comm ndims dims periods reorder newcomm"),
    ("cart_sub", "comm remain_dims newcomm"),
    ("comm_dup_with_info comm_set_name graph_create dist_graph_create dist_graph_create_adjacent", "comm"),
    ("intercomm_create", "comm local_leader peer_comm remote_leader tag newcomm"),
    ("win_create", "base size disp_unit info comm new_win"),
    ("win_allocate win_allocate_shared", "size disp_unit info comm baseptr new_win"),
    ("win_fence", "assert win"),
    ("win_lock", "lock_type rank assert win"),
    ("win_lock_all", "assert win"),
    ("win_unlock win_flush win_flush_local", "rank win"),
    ("win_post win_start", "group assert win"),
    ("win_unlock_all win_flush_all win_flush_local_all win_complete win_wait win_test", "win"),
    ("put get rput rget", "origin_addr origin_count origin_datatype target_rank target_disp target_count target_datatype win"),
    ("accumulate raccumulate", "origin_addr origin_count origin_datatype target_rank target_disp target_count target_datatype op win"),
    ("get_accumulate rget_accumulate", "origin_addr origin_count origin_datatype result_addr result_count result_datatype target_rank target_disp target_count target_datatype op win"),
    ("fetch_and_op", "origin_addr result_addr datatype target_rank target_disp op win"),
    ("compare_and_swap", "origin_addr compare_addr result_addr datatype target_rank target_disp win"),
];

/// None for a call that the table lacks.
pub fn of(call: &MpiCall) -> impl Iterator<Item = &'static str> + use<> {
    let name = call.name().trim_start_matches("MPI_").to_ascii_lowercase();
    let row = |name: &str| {
        let mut rows = PARAMETERS.iter();
        rows.find_map(|(calls, all)| calls.split(' ').any(|it| it == name).then_some(*all))
    };
    let with_request = || {
        let (blocking, is_persistent) = match name.strip_suffix("_init") {
            Some(blocking) => (blocking, true),
            None => (name.strip_prefix('i')?, false),
        };
        let is_point_to_point = blocking.ends_with("send") || blocking == "recv";
        let rest = match is_persistent && !is_point_to_point {
            true => "info request",
            false => "request",
        };
        Some([row(blocking)?.trim_end_matches(" status"), rest])
    };
    let parts = row(&name).map(|all| [all, ""]).or_else(with_request);
    parts.into_iter().flatten().flat_map(str::split_whitespace)
}

#[cfg(test)]
mod tests {
    use whyhang_recorder_abi::calls::{CALLS, CallKind};

    use super::*;

    #[test]
    fn the_names_agree_with_the_positions_in_the_recorders_table() {
        let mut compared = 0;
        for (name, kind) in &CALLS {
            let names = Vec::from_iter(of(&MpiCall::from_symbol(&format!("MPI_{name}")).unwrap()));
            let known = match *kind {
                CallKind::Send(..) | CallKind::Receive(_) => vec![(Some(5), "comm")],
                CallKind::Access(access) => vec![
                    (Some(access.target), "target_rank"),
                    (Some(access.window), "win"),
                ],
                CallKind::Collective(call) if names.contains(&"comm") => vec![
                    (Some(call.object), "comm"),
                    (call.root, "root"),
                    (call.operation, "op"),
                    (call.request, "request"),
                ],
                _ => continue,
            };
            for (at, expected) in known.into_iter().filter(|(at, _)| at.is_some()) {
                assert_eq!(names.get(at.unwrap()), Some(&expected), "{name}");
                compared += 1;
            }
        }
        assert!(compared > 150, "{compared}");
    }
}
