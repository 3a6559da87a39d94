//! Frames on aarch64, and the calls that a stop must not disturb.

use crate::harmless::transfers::assert_whole;
use crate::stacks::assert_stopped_same_as_eu_stack;
use crate::support::*;
use crate::{ODD_RANK, odd_line};

const THREADS: &str = "tests/programs/arm_threads.c";
const SIGNED: &str = "-mbranch-protection=standard";

/// The functions of each thread from the one that names its case on, without the C library's.
const CASES: [&[&str]; 8] = [
    &["in_leaf", "leaf"],
    &["in_assembly", "without_rules"],
    &[
        "in_handler",
        "faulting",
        "__kernel_rt_sigreturn",
        "handler",
        "block",
    ],
    &["in_vector_frame", "keeps_vector", "block"],
    &["in_tail_call", "ends_in_call", "block"],
    &["in_long_write"],
    &["in_socket"],
    &["in_raw_call", "calls_leaf"],
];

fn differences(report: &Report) -> Vec<String> {
    let difference = |case: &[&str]| {
        let mut stacks = report.stacks.iter().map(|stack| &stack.frames);
        let Some(frames) = stacks.find(|all| all.iter().any(|it| it.function == case[0])) else {
            return Some(format!("no thread is {}", case[0]));
        };
        let own = frames
            .iter()
            .filter(|it| it.module.as_deref() != Some("libc.so.6"));
        let own = Vec::from_iter(own);
        let names = Vec::from_iter(own.iter().map(|it| &*it.function));
        let line = line_of(THREADS, &format!("@{}", case[0]));
        (names != [&["begin"], case].concat() || own[1].line != Some(line))
            .then(|| format!("{frames:#?}"))
    };
    CASES.into_iter().filter_map(difference).collect()
}

fn unusual_threads(flags: &str) {
    let arm = ArmMachine::new();
    let source = arm.host.fetch(THREADS);
    arm.host.must(&format!(
        "aarch64-linux-gnu-gcc -O2 -g -march=armv8.2-a+sve {SIGNED} {flags} -o app {source}"
    ));
    let mut job = arm.start("env PMI_RANK=0 PMI_SIZE=1 ./app");
    job.await_ranks(1);
    let pid = job.rank(0);
    arm.must(&format!(
        "until [ $(cat /proc/{pid}/task/*/syscall | grep -c ' 0x.* 0x.* 0x') = 10 ]; do sleep 0.01; done"
    ));
    let attach = || {
        let report = arm.attach(format!("--full --samples 2 --interval 0.01 --pids {pid}"));
        assert_eq!(differences(&report).concat(), "");
        let summary = &report.findings[0].summary;
        assert!(
            summary.contains("SIGSEGV") && summary.contains("0x10"),
            "{report:?}"
        );
    };
    attach();
    // The debugger stops every thread, so the write goes on in the vDSO from now on.
    for _ in 0..2 {
        let steps = [("thread 2", ""), ("bt", "in_long_write")];
        arm.debug_expecting(&steps, &format!("--attach {pid}"));
    }
    attach();
    // A signal that comes during a stop ends the call of the thread that takes it, and no other.
    let mut debugger = arm.start(&format!("whyhang debug --attach {pid}"));
    debugger.type_in("break was_interrupted\n");
    debugger.await_line("Breakpoint 1");
    arm.must(&format!("kill -USR2 {pid}"));
    debugger.type_in("continue\n");
    debugger.await_line("Breakpoint 1:");
    debugger.close_input();
    debugger.finish();
    arm.must(&format!("kill -USR1 {pid}"));
    job.await_line("all calls were whole");
}

#[test]
fn leaves_handlers_and_vector_frames_are_unwound_and_blocked_calls_go_on() {
    unusual_threads("");
}

#[test]
#[ignore = "soak"]
fn so_they_are_with_segments_for_the_largest_pages_and_a_fixed_address() {
    unusual_threads("-no-pie -Wl,-z,separate-code,-z,common-page-size=65536");
}

fn compare_with_eu_stack(mpi: Mpi, flags: &str) {
    let arm = ArmMachine::new();
    // Debian's eu-stack cannot follow signed return addresses.
    arm.build(mpi, ODD_RANK, &format!("-rdynamic {flags}"));
    let job = arm.launch(mpi, 2, "./app inlined");
    let report = arm.attach_until(format!("--samples 1 {}", job.pid), |report| {
        report.is_in(0, "MPI_Barrier") && report.is_in(1, "MPI_Recv")
    });
    let expected = [
        "main",
        "inlined",
        "outer_inlined",
        "inner_inlined",
        "MPI_Recv",
    ];
    assert_eq!(report.functions(1), expected);
    assert_eq!(report.site(1), odd_line("@inner"));
    report.assert_whole_stacks();
    arm.stop(job.rank(0));
    // It also loses its way in the linker's stubs, which have no name.
    eventually(|| {
        arm.stop(job.rank(1));
        let first = arm.must(&format!("eu-stack -1 -p {} || true", job.rank(1)));
        let innermost = first.lines().find(|line| line.starts_with("#0 "));
        let name = innermost.and_then(|line| line.split_whitespace().nth(2));
        if name.is_some_and(|name| name != "_init") {
            return Ok(());
        }
        arm.must(&format!("kill -CONT {}; sleep 0.001", job.rank(1)));
        Err(first)
    });
    assert_stopped_same_as_eu_stack(&arm, job.rank(1));
}

#[test]
fn a_ranks_threads_match_eu_stack() {
    compare_with_eu_stack(Mpi::Mpich, "");
}

#[test]
#[ignore = "soak"]
fn so_they_do_on_open_mpi_and_without_optimisation() {
    compare_with_eu_stack(Mpi::OpenMpi4, "");
    compare_with_eu_stack(Mpi::Mpich, "-O0");
}

#[test]
#[ignore = "soak"]
fn neither_samples_nor_breakpoints_cut_a_transfer_short() {
    let (arm, mpi) = (ArmMachine::new(), Mpi::Mpich);
    arm.build(mpi, "tests/programs/transfers.c", SIGNED);
    let mut job = arm.launch(mpi, 1, "./app");
    arm.attach(format!("--samples 30 --interval 0.003 {}", job.pid));
    arm.must("touch stop");
    assert_whole(&job.finish());
    let steps = [
        ("break compute if round < 0", "Breakpoint 1"),
        ("break finished", "Breakpoint 2"),
        ("continue", "Breakpoint 2"),
    ];
    let job = format!("-- {}", mpi.job(1, "./app 4"));
    assert_whole(&arm.debug_expecting(&steps, &job).outcome);
}
