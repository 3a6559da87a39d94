//! NCCL's counts, from a stand-in for its RAS service inside real MPI ranks.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use crate::support::gpu_nvidia::*;
use crate::support::warps::*;
use crate::support::*;

const PREPARED: &str =
    "CUDA_ENABLE_USER_TRIGGERED_COREDUMP=1 CUDA_COREDUMP_GENERATION_FLAGS=skip_abort";

/// Ranks 0 and 2 wait for their kernels, and rank 1 is in `MPI_Barrier`.
fn start(sandbox: &Sandbox, variables: &str) -> Job {
    let cubin = Cubin::halo("-lineinfo");
    build_job(
        sandbox,
        Mpi::Mpich,
        &[0, 1, 2].map(|rank| hung(&cubin, rank)),
    );
    let nccl = stand_in_for_nccl();
    let program = format!("env {PREPARED} {variables} LD_PRELOAD={nccl} ./app 0 2");
    sandbox.launch(Mpi::Mpich, 3, &program)
}

/// Has the service list these members, each with a pid and a count that the shell expands. Their
/// numbers in the communicator are not the job's.
fn answer(sandbox: &Sandbox, members: [(i32, &str); 3]) {
    let members = members
        .iter()
        .rev()
        .enumerate()
        .map(|(number, (pid, count))| {
            format!(
                r#"{{"rank": {number}, "host": "127.0.0.1", "pid": {pid},
                "status": {{"init_state": 0, "async_error": 0}},
                "collective_counts": {{"Broadcast": 1, "AllReduce": {count}}}}}"#
            )
        });
    let members = Vec::from_iter(members).join(",");
    let status =
        format!(r#"{{"communicators": [{{"hash": "0x5a1d", "size": 3, "ranks": [{members}]}}]}}"#);
    fs::write(
        sandbox.path("ras.sh"),
        format!("cat <<END\n{status}\nEND\n"),
    )
    .unwrap();
}

#[test]
fn counts_join_the_waits_of_mpi_and_the_waves_if_they_are_this_jobs() {
    let sandbox = Sandbox::new();
    let job = start(&sandbox, "");
    let pids = [0, 1, 2].map(|rank| job.rank(rank).0);
    let options = format!("--gpu --interval 0.02 {}", job.process());

    sandbox.attach(format!("--samples 1 {}", job.process()));
    assert!(!sandbox.path("ras.log").exists());
    (sandbox.attach(&options)).assert_one_gap("collectives", "0-2", "gives no JSON");

    answer(&sandbox, [(pids[0], "7"), (pids[1], "6"), (pids[2], "7")]);
    let report = sandbox.attach_until(&options, |it| {
        it.ranks_in("MPI_Barrier") == "1" && it.ranks_in("cudaStreamSynchronize") == "0,2"
    });
    assert_eq!(report.blame(), ("collective-mismatch", "1"));
    let words = report.findings[0].words();
    assert!(words.contains("rank 1 is in MPI_Barrier"), "{words}");
    assert!(
        words.contains("ranks 0,2 have launched AllReduce 7 times"),
        "{words}"
    );
    assert_eq!((&*report.verdict, &*report.gpus_read), ("stalled", "0-2"));
    assert!(report.gaps_about("collectives").is_empty());

    answer(&sandbox, pids.map(|pid| (pid, "$(wc -l <ras.log)")));
    assert_eq!(sandbox.attach(&options).verdict, "running");

    answer(&sandbox, [(-2, "7"), (-3, "6"), (-4, "7")]);
    let report = sandbox.attach(&options);
    report.assert_one_gap("collectives", "0-2", "another job's processes");
    assert!(
        report
            .findings
            .iter()
            .all(|it| !it.words().contains("AllReduce"))
    );
}

#[test]
fn an_address_at_which_the_rank_does_not_listen_is_not_asked() {
    let (sandbox, other) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let job = start(
        &sandbox,
        &format!("NCCL_RAS_ADDR={}", other.local_addr().unwrap()),
    );
    let report = sandbox.attach(format!("--gpu --samples 1 {}", job.process()));
    report.assert_one_gap("collectives", "0-2", "does not listen");
    other.set_nonblocking(true).unwrap();
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(!sandbox.path("ras.log").exists());
}
