//! What is particular to libfabric. `queues.rs` runs the common cases on its tcp provider.

use crate::RING;
use crate::queues::cases::{BASIC, QUEUES, assert_communicators, await_messages};
use crate::support::*;

const LIBFABRIC: &str = "tests/programs/libfabric.c";
const TCP: &str = "FI_PROVIDER=tcp";
/// MPICH takes it if no variable names a provider, and the machine has no RDMA device.
const SOCKETS: &str = "FI_PROVIDER=sockets";

/// Every message goes through libfabric, unless `settings` say otherwise.
fn launch(sandbox: &Sandbox, mpi: Mpi, settings: &str, size: usize, mode: &str) -> Job {
    sandbox.end_all();
    println!("{mpi:?} {settings} {mode}");
    let program = format!(
        "env MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 FI_TCP_IFACE=lo FI_SOCKETS_IFACE=lo \
         {settings} ./app {mode}"
    );
    sandbox.launch(mpi, size, &program)
}

fn sandbox_with(mpi: Mpi, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, source, "-rdynamic");
    sandbox
}

#[track_caller]
fn assert_whole(sandbox: &Sandbox, job: &Job, expected: &[&str]) {
    let report = await_messages(sandbox, job, expected);
    assert!(report.gaps.is_empty(), "{:?}", report.gaps);
}

/// Without a rendezvous, the long send is complete once its receiver has saved it.
fn eager_basic() -> Vec<&'static str> {
    Vec::from_iter(BASIC.into_iter().filter(|it| !it.starts_with("0 send")))
}

fn assert_providers_and_protocols(mpi: Mpi) {
    let sandbox = sandbox_with(mpi, QUEUES);
    let launch = |settings: &str, size, mode| launch(&sandbox, mpi, settings, size, mode);
    for provider in [TCP, SOCKETS] {
        assert_whole(&sandbox, &launch(provider, 3, "basic"), &eager_basic());
    }
    // The rendezvous of MPICH itself.
    let settings = format!("{SOCKETS} MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD=20000");
    assert_whole(&sandbox, &launch(&settings, 3, "basic"), &BASIC);
    assert_communicators(&sandbox, &launch(SOCKETS, 4, "communicators"));

    let layered = "FI_PROVIDER='tcp;ofi_rxm'";
    let job = launch(layered, 3, "basic");
    let report = sandbox.attach_until(job.process(), |report| report.is_in(2, "MPI_Recv"));
    report.assert_one_gap("queues", "0-2", "tcp;ofi_rxm");
    assert_eq!(report.queues_read, "");
    let on_one_node = format!("{layered} MPIR_CVAR_NOLOCAL=0");
    assert_whole(&sandbox, &launch(&on_one_node, 3, "basic"), &BASIC);
}

#[test]
fn tcp_and_sockets_are_read_and_another_provider_is_a_gap_only_across_nodes() {
    assert_providers_and_protocols(Mpi::MpichWheel);
}

fn assert_every_place(mpi: Mpi) {
    let sandbox = sandbox_with(mpi, LIBFABRIC);
    let launch =
        |settings: &str, mode| launch(&sandbox, mpi, &format!("{TCP} {settings}"), 2, mode);
    let waiting = ["0 receive 1 tag 99: 4", "1 receive 0 tag 99: 4"];

    // Two are saved, and the header of the third has been read.
    let saved = (100..103).map(|tag| format!("1 unexpected 0 tag {tag}: 4"));
    let saved = Vec::from_iter(saved);
    let listed = Vec::from_iter(waiting.into_iter().chain(saved.iter().map(String::as_str)));
    assert_whole(&sandbox, &launch("FI_TCP_MAX_SAVED=3", "flood 3"), &listed);
    let report = await_messages(&sandbox, &launch("FI_TCP_MAX_SAVED=2", "flood 9"), &listed);
    report.assert_one_gap("queues", "1", "limit");

    let mut under_way = vec![
        "0 send 1 tag 1: 134217728",
        "0 send 1 tag 2: 134217727",
        "1 receive 0 tag 1: 134217728",
        waiting[1],
    ];
    assert_whole(&sandbox, &launch("", "half_sent"), &under_way);
    under_way.push("1 unexpected 0 tag 2: 134217727");
    let job = launch("FI_TCP_MAX_SAVED_SIZE=20000", "half_sent");
    assert_whole(&sandbox, &job, &under_way);

    let completed = [waiting[0], "1 receive 0 tag 3: 8"];
    assert_whole(&sandbox, &launch("", "late_receive"), &completed);
    let probed = [waiting[0], "1 unexpected 0 tag 4: 0"];
    assert_whole(&sandbox, &launch("", "probing"), &probed);

    // libfabric sees only the start of the long buffer, and that is not its size.
    let job = launch("MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD=20000", "roomy");
    let long = match mpi {
        Mpi::Mvapich => "1 receive 0 tag 7: 134217728",
        _ => "1 receive 0 tag 7",
    };
    assert_whole(
        &sandbox,
        &job,
        &[waiting[0], long, "1 receive 0 tag 8: 300", waiting[1]],
    );

    let on_copy = [
        "0 receive 1 tag 6: 4 on copy",
        waiting[0],
        "0 unexpected 1 tag 5: 4 on copy",
        "1 receive 0 tag 6: 4 on copy",
        waiting[1],
        "1 unexpected 0 tag 5: 4 on copy",
    ];
    let job = launch("MPIR_CVAR_CH4_NUM_VCIS=4", "on_copy");
    assert_whole(&sandbox, &job, &on_copy);
}

#[test]
fn backlogs_transfers_completions_and_further_vcis_of_the_tcp_provider_are_read() {
    assert_every_place(Mpi::MpichWheel);
}

#[test]
#[ignore = "soak"]
fn other_builds_are_read_alike() {
    for mpi in [Mpi::Mpich5, Mpi::Mvapich] {
        assert_providers_and_protocols(mpi);
        assert_every_place(mpi);
    }
}

#[test]
fn open_mpi_over_libfabric_is_a_gap() {
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
        let sandbox = sandbox_with(mpi, RING);
        let job = sandbox.launch(mpi.over(Transport::Libfabric), 2, "./app");
        let report = sandbox.attach_until(job.process(), |it| it.ranks_in("MPI_Recv") == "0-1");
        report.assert_one_gap("queues", "0-1", "pml cm");
        assert_eq!(report.queues_read, "");
    }
}
