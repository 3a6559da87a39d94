//! What only UCX and Open MPI's pml ucx bring about. `queues` has the cases of every reader.

use crate::queues::cases::await_messages;
use crate::queues::launch_on_two_daemons;
use crate::support::*;

const UCX: &str = "tests/programs/ucx.c";
const OPEN_MPI_4: MpiStack = Mpi::OpenMpi4.over(Transport::Ucx);
const OVER_TCP: &str = "env UCX_TLS=tcp UCX_NET_DEVICES=lo";

fn sandbox_for(mpi: Mpi) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, UCX, "-rdynamic");
    sandbox
}

/// UCX 1.13 has its first set of protocols by default, and 1.22 its second.
#[test]
fn transfers_over_tcp_are_shown_after_they_have_left_the_queue() {
    show_transfers_over_tcp(&[Mpi::OpenMpi4, Mpi::OpenMpi5]);
}

#[test]
#[ignore = "soak"]
fn such_transfers_are_shown_on_mpich_too() {
    show_transfers_over_tcp(&[Mpi::Mpich]);
}

fn show_transfers_over_tcp(libraries: &[Mpi]) {
    let pending = [
        "0 send 1 tag 60: 524288",
        "0 send 2 tag 60: 524288",
        "1 receive 0 tag 60: 524288",
        "1 receive 0 tag 61: 4",
        "2 receive 0 tag 60: 524288",
        "2 receive 0 tag 61: 4",
    ];
    for &mpi in libraries {
        let sandbox = sandbox_for(mpi);
        let program = format!("{OVER_TCP} ./app half_sent");
        let job = sandbox.launch(mpi.over(Transport::Ucx), 3, &program);
        let report = await_messages(&sandbox, &job, &pending);
        assert!(report.gaps.is_empty(), "{mpi:?}: {:?}", report.gaps);
    }
}

/// Ranks 0 and 2 lead their hosts.
fn has_the_traffic_of_han(report: &Report) -> bool {
    let lines = Message::lines(&report.collective_traffic);
    let has = |start: &str| lines.iter().any(|line| line.starts_with(start));
    report.verdict != "running"
        && ["0 receive 2", "1 receive 0", "2 receive 3"]
            .into_iter()
            .all(has)
}

#[track_caller]
fn assert_all_is_on_the_world(report: &Report) {
    let lines = Message::lines(&report.collective_traffic);
    assert!(lines.iter().all(|line| !line.contains(" on ")), "{lines:?}");
    assert_eq!(report.blame().1, "3");
}

#[test]
fn the_traffic_of_han_is_shown_on_the_programs_communicator() {
    let sandbox = sandbox_for(Mpi::OpenMpi4);
    let program = format!("--mca coll_han_priority 100 {OVER_TCP} ./app absent");
    let job = launch_on_two_daemons(&sandbox, Transport::Ucx, &program);
    assert_all_is_on_the_world(&sandbox.attach_until(job.process(), has_the_traffic_of_han));
}

#[test]
#[ignore = "soak"]
fn so_it_is_on_open_mpi_5_which_uses_han_across_hosts_by_default() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi5, UCX, "-rdynamic");
    for transport in [Transport::Ucx, Transport::Default] {
        let mpirun = Cluster::mpirun(Mpi::OpenMpi5.over(transport), &["n1", "n2"]);
        let (_job, pid) = cluster.launch(4, &format!("{mpirun} ./app absent"));
        let attach = format!("whyhang attach {pid}");
        assert_all_is_on_the_world(&cluster.report_until(&attach, has_the_traffic_of_han));
        cluster.must(&format!("kill {pid}"));
        cluster.await_output("root@master: pgrep -cx app", "0");
    }
}

#[test]
fn messages_that_a_core_lacks_or_whose_communicator_is_freed_are_a_gap() {
    let sandbox = sandbox_for(Mpi::OpenMpi4);
    let job = sandbox.launch(OPEN_MPI_4, 2, "./app freed");
    let receives = ["0 receive 1 tag 81: 4", "1 receive 0 tag 81: 4"];
    let report = await_messages(&sandbox, &job, &receives);
    report.assert_one_gap("queues", "1", "communicator");
    sandbox.end_all();

    let program = format!("{} ./app in_shared_memory", cores::SMALL);
    let job = sandbox.launch(OPEN_MPI_4, 2, &program);
    let pending = [
        "0 receive 1 tag 91: 4",
        "1 receive 0 tag 91: 4",
        "1 unexpected 0 tag 90: 1000",
    ];
    await_messages(&sandbox, &job, &pending);
    cores::gcore(&sandbox, &job, "whole");
    let whole = cores::report(&sandbox, "whole");
    assert_eq!(Message::lines(&whole.messages), pending, "{:?}", whole.gaps);
    sandbox.must(&format!(
        "echo 0x31 > /proc/{}/coredump_filter",
        job.rank(1)
    ));
    cores::gcore(&sandbox, &job, "private");
    let private = cores::report(&sandbox, "private");
    private.assert_one_gap("queues", "1", "core");
    assert_eq!(private.queues_read, "0");
}

#[test]
fn receives_show_progress_and_polls_do_not() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, "tests/programs/motion.c", "-rdynamic");
    let job = sandbox.launch(OPEN_MPI_4, 2, "./app poll_and_nap");
    sandbox.attach_until(job.process(), |report| report.verdict == "stalled");
    sandbox.end_all();
    let job = sandbox.launch_unniced(OPEN_MPI_4, 2, "./app barriers_without_a_counter");
    assert_eq!(sandbox.attach(job.process()).verdict, "running");
}
