//! States of MPICH ch4's communicators and requests that are easily misread.

use crate::queues::cases::await_messages;
use crate::support::*;

const OBJECTS: &str = "tests/programs/mpich_objects.c";
const MOTION: &str = "tests/programs/motion.c";

/// One sandbox serves all cases of a library, so that it is calibrated once.
fn check_all(mpi: MpiStack) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi.mpi, OBJECTS, "-rdynamic");
    for case in [shapes, claimed, other_requests, collectives, leaving] {
        case(&sandbox, mpi);
        sandbox.end_all();
    }
    sandbox.build(mpi.mpi, MOTION, "-rdynamic");
    progress(&sandbox, mpi);
}

#[test]
fn debians_mpich() {
    check_all(Mpi::Mpich.into());
}

#[test]
fn the_wheel_over_shared_memory() {
    check_all(Mpi::MpichWheel.into());
}

#[test]
#[ignore = "soak"]
fn other_builds_and_transports() {
    for mpi in [Mpi::MpichWheel, Mpi::Mpich5, Mpi::Mvapich] {
        check_all(mpi.into());
        check_all(mpi.over(Transport::Ucx));
    }
}

fn shapes(sandbox: &Sandbox, mpi: MpiStack) {
    let job = sandbox.launch(mpi, 5, "./app shapes");
    // Debian's MPICH has let go of that communicator, and only its members are left.
    let freed = if mpi.mpi == Mpi::Mpich { "" } else { "freed" };
    let expected = [
        "1 receive 2 tag 3: 4 on table",
        &format!("1 receive 2 tag 4: 4 on {freed}"),
        "1 receive 3 tag 1: 4 on stride",
        "1 receive 4 tag 0: 4 on offset",
        "1 receive 4 tag 2: 4 on blocks",
    ];
    let report = sandbox.attach_until(format!("--samples 1 {}", job.process()), |report| {
        let lines = Message::lines(&report.messages);
        lines.len() == 5
            && lines
                .iter()
                .zip(expected)
                .all(|(line, it)| line.starts_with(it))
    });
    assert!(report.gaps_about("queues").is_empty(), "{:?}", report.gaps);
}

fn claimed(sandbox: &Sandbox, mpi: MpiStack) {
    let job = sandbox.launch(mpi, 2, "./app claimed");
    sandbox.attach_until(format!("--samples 1 {}", job.process()), |report| {
        let mut lines = Message::lines(&report.messages);
        lines.retain(|line| line.starts_with('1'));
        lines == ["1 receive 0 tag 2: 524288", "1 receive any tag 3: 4"]
    });
}

fn other_requests(sandbox: &Sandbox, mpi: MpiStack) {
    let job = sandbox.launch(mpi, 3, "./app other_requests");
    let expected = [
        "0 receive 1 tag 1: 4",
        "1 receive 2 tag 1: 4",
        "2 receive 0 tag 1: 4",
    ];
    await_messages(sandbox, &job, &expected).assert_one_gap("queues", "0-1", "partitioned");
}

/// Rank 3 is the root of the broadcast, and is on rank 2's side of the barrier.
fn collectives(sandbox: &Sandbox, mpi: MpiStack) {
    let job = sandbox.launch(mpi, 4, "./app collectives");
    sandbox.attach_until(format!("--samples 1 {}", job.process()), |report| {
        let lines = Message::lines(&report.collective_traffic);
        let has = |start, end| {
            lines
                .iter()
                .any(|it| it.starts_with(start) && it.ends_with(end))
        };
        has("2 receive 3 ", " on reversed")
            && has("2 receive 3 ", " on bridge")
            && has("1 receive 0 ", " on bridge")
            && report.messages.is_empty()
    });
}

fn leaving(sandbox: &Sandbox, mpi: MpiStack) {
    let job = sandbox.launch(mpi, 2, "./app leaving");
    sandbox.attach_until(format!("--samples 1 {}", job.process()), |report| {
        report.is_in(0, "MPI_Recv")
            && report.is_in(1, "MPI_Finalize")
            && Message::lines(&report.messages) == ["0 receive 1 tag 1: 4"]
    });
}

fn progress(sandbox: &Sandbox, mpi: MpiStack) {
    for mode in ["barriers_without_a_counter", "sends_without_a_counter"] {
        let job = sandbox.launch(mpi, 2, &format!("./app {mode}"));
        assert_eq!(sandbox.attach(job.process()).verdict, "running", "{mode}");
        sandbox.end_all();
    }
    let job = sandbox.launch(mpi, 2, "./app poll_and_nap");
    let options = format!("--interval 0.05 {}", job.process());
    // A rank that has yet to leave the barrier before the loop would make progress later.
    sandbox.attach_until(&options, |report| {
        report.verdict == "stalled" && report.ranks_in("MPI_Barrier").is_empty()
    });
    assert_eq!(sandbox.attach(&options).verdict, "stalled");
}

#[test]
fn several_vcis_are_read() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::MpichWheel, OBJECTS, "-rdynamic");
    let launch = |transport| {
        let program = "-genv MPIR_CVAR_CH4_NUM_VCIS 4 ./app duplicates";
        sandbox.launch(Mpi::MpichWheel.over(transport), 3, program)
    };
    let expected = [
        "0 receive 1 tag 1: 4 on a",
        "0 receive 2 tag 1: 4 on b",
        "0 receive any tag 1: 4 on c",
        "0 unexpected 1 tag 2: 4 on b",
        "0 unexpected 2 tag 2: 4 on c",
        "1 receive 0 tag 3: 4",
        "2 receive 0 tag 3: 4",
    ];
    for transport in [Transport::Ucx, Transport::Libfabric] {
        let report = await_messages(&sandbox, &launch(transport), &expected);
        assert!(report.gaps.is_empty(), "{:?}", report.gaps);
        sandbox.end_all();
    }
}
