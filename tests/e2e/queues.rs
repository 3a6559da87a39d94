//! Message queues of real MPI libraries, on each transport that whyhang reads.

pub mod cases;

use self::cases::{BASIC, QUEUES, assert_communicators, await_messages};
use crate::RING;
use crate::support::*;

macro_rules! all_cases_on {
    ($($(#[$mark:meta])? $name:ident: $mpi:ident over $transport:ident,)*) => {$(
        #[test]
        $(#[$mark])?
        fn $name() {
            cases::run_all(Mpi::$mpi.over(Transport::$transport));
        }
    )*};
}

all_cases_on! {
    open_mpi_4_ob1: OpenMpi4 over Default,
    #[ignore = "soak"]
    open_mpi_5_ob1: OpenMpi5 over Default,
    open_mpi_4_ucx: OpenMpi4 over Ucx,
    #[ignore = "soak"]
    open_mpi_5_ucx: OpenMpi5 over Ucx,
    #[ignore = "soak"]
    mpich_ch3: MpichCh3 over Default,
    debians_mpich_on_one_node: Mpich over Default,
    #[ignore = "soak"]
    debians_mpich_ucx: Mpich over Ucx,
    mpich_wheel_shared_memory: MpichWheel over Default,
    #[ignore = "soak"]
    mpich_wheel_ucx: MpichWheel over Ucx,
    #[ignore = "soak"]
    mpich_wheel_libfabric: MpichWheel over Libfabric,
    #[ignore = "soak"]
    condas_mpich_shared_memory: Mpich5 over Default,
    #[ignore = "soak"]
    condas_mpich_ucx: Mpich5 over Ucx,
    #[ignore = "soak"]
    condas_mpich_libfabric: Mpich5 over Libfabric,
    #[ignore = "soak"]
    standard_abi_shared_memory: Mpich5Abi over Default,
    #[ignore = "soak"]
    standard_abi_ucx: Mpich5Abi over Ucx,
    #[ignore = "soak"]
    standard_abi_libfabric: Mpich5Abi over Libfabric,
    #[ignore = "soak"]
    mvapich_shared_memory: Mvapich over Default,
    #[ignore = "soak"]
    mvapich_ucx: Mvapich over Ucx,
    #[ignore = "soak"]
    mvapich_libfabric: Mvapich over Libfabric,
}

#[test]
fn the_basic_case_on_other_queue_libraries() {
    cases::run_basic(Mpi::OpenMpi5.into());
    cases::run_basic(Mpi::MpichCh3.into());
}

#[test]
fn the_basic_case_on_libfabric_and_the_standard_abi() {
    cases::run_basic(Mpi::MpichWheel.over(Transport::Libfabric));
    cases::run_basic(Mpi::Mpich5Abi.over(Transport::Ucx));
}

fn launch(mpi: Mpi, size: usize, arguments: &str) -> (Sandbox, Job) {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, QUEUES, "-rdynamic");
    let job = sandbox.launch(mpi, size, arguments);
    (sandbox, job)
}

/// With a daemon for each of two loopback addresses, Open MPI 4 takes half of four ranks for remote.
pub fn launch_on_two_daemons(sandbox: &Sandbox, transport: Transport, program: &str) -> Job {
    sandbox.must(
        r#"printf '%s\n' '#!/bin/sh' 'mkdir -p "$HOME/$1"; export TMPDIR=$HOME/$1; shift' \
             'exec sh -c "$*"' > here; chmod +x here"#,
    );
    let mut job = sandbox.start(&format!(
        "{} --mca plm_rsh_agent $PWD/here --mca rtc ^hwloc \
         -H 127.0.0.2:2,127.0.0.3:2 -n 4 {program}",
        Mpi::OpenMpi4.over(transport).launcher()
    ));
    job.await_ranks(4);
    let parents = [0, 3].map(|rank| job.rank(rank).stat().unwrap().ppid);
    assert_ne!(parents[0], parents[1]);
    job
}

/// Open MPI keeps only placeholders for them.
#[test]
fn peers_on_other_hosts_are_world_ranks() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, QUEUES, "-rdynamic");
    let program = "--mca btl self,tcp ./app communicators";
    let job = launch_on_two_daemons(&sandbox, Transport::Default, program);
    assert_communicators(&sandbox, &job);
}

#[test]
fn a_ring_folds_to_one_line() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, RING, "");
    let job = sandbox.launch(Mpi::OpenMpi4, 5, "./app");
    sandbox.attach_until(job.process(), |report| report.messages.len() == 5);
    let text = sandbox.must(&format!("whyhang attach {}", job.process()));
    assert!(
        text.contains(
            "\n  ranks 0-4 receive from the rank above, tag 7, 4 bytes, on MPI_COMM_WORLD\n\n"
        ),
        "{text}"
    );
}

#[test]
fn an_unknown_ob1_layout_is_a_gap_and_the_librarys_part_still_comes() {
    read_another_layout(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn an_unknown_ob1_layout_is_a_gap_on_open_mpi_5() {
    read_another_layout(&[Mpi::OpenMpi5]);
}

fn read_another_layout(libraries: &[Mpi]) {
    for &mpi in libraries {
        let (sandbox, job) = launch(mpi, 3, "./app other_layout");
        let from_library: Vec<_> = BASIC
            .into_iter()
            .filter(|line| !line.contains("unexpected"))
            .collect();
        await_messages(&sandbox, &job, &from_library).assert_one_gap("queues", "0-2", "layout");
    }
}

#[test]
fn types_are_compiled_once_and_missing_types_are_a_gap() {
    let (sandbox, job) = launch(Mpi::OpenMpi4, 3, "./app basic");
    let without_compiler = || {
        let attach = format!(
            "PATH=/none {} attach --format json {}",
            sandbox.program,
            job.process()
        );
        Report::parse(&sandbox.must(&attach))
    };
    without_compiler().assert_one_gap("queues", "0-2", "the C compiler cc does not run");
    await_messages(&sandbox, &job, &BASIC);
    assert_eq!(Message::lines(&without_compiler().messages), BASIC);

    sandbox.must("for cached in .cache/whyhang/types/*; do echo damaged > $cached; done");
    assert_eq!(
        Message::lines(&sandbox.attach(job.process()).messages),
        BASIC
    );
}

#[test]
fn an_ordinary_user_reads_queues_and_so_does_root_for_that_user() {
    let sandbox = Sandbox::ordinary_user();
    sandbox.build(Mpi::OpenMpi4, QUEUES, "-rdynamic");
    await_messages(
        &sandbox,
        &sandbox.launch(Mpi::OpenMpi4, 3, "./app basic"),
        &BASIC,
    );
    if can_use_root() {
        let job = sandbox.launch(Mpi::OpenMpi4, 3, "./app undumpable");
        eventually(|| {
            let lines = Message::lines(&sandbox.attach_as_root(&job).messages);
            if lines == BASIC {
                Ok(())
            } else {
                Err(format!("{lines:?}"))
            }
        });
    }
}
