//! whyhang as a user runs it, on real jobs of three MPI libraries.

#[path = "../support/mod.rs"]
mod support;

mod arguments;
mod arm;
mod binaries;
mod branches;
mod calibration;
mod check;
mod cluster_attach;
mod cluster_faults;
mod cluster_intel;
mod cluster_pause;
mod cluster_processors;
mod cluster_run;
mod cluster_schedulers;
mod cluster_security;
#[cfg(feature = "mpi")]
mod cluster_transport;
mod containers;
mod cores;
mod counts;
mod crashes;
mod debug;
mod debug_mishaps;
mod debug_safety;
mod debug_sitting;
mod debug_stepping;
mod debug_stops;
mod debug_values;
mod debug_waves;
mod discovery;
mod doctor;
mod earlier_failures;
mod editors;
mod examples;
mod faults;
mod first_difference;
mod generated_programs;
mod gpu_amd;
mod gpu_findings;
mod gpu_nccl;
mod gpu_nvidia;
mod grace;
mod harmless;
mod histories;
mod holdings;
mod injected_faults;
mod install;
mod killed_ranks;
mod late_findings;
mod libfabric;
mod livelocks;
mod look_alikes;
mod mpi_errors;
mod mpich_objects;
mod naming;
mod pictures;
mod proof;
mod python;
mod python_branches;
mod queue_libraries;
mod queues;
mod real_software;
mod recorder;
mod run;
mod snapshots;
mod stacks;
mod training;
mod ucx;
mod verdicts;
mod watching;

use support::{Job, Mpi, Report, Sandbox, line_of};

const ODD_RANK: &str = "tests/programs/odd_rank.c";
const RING: &str = "tests/programs/ring.c";
const HEALTHY: &str = "tests/programs/healthy.c";

/// Three ranks of `odd_rank.c`, of which rank 1 is stuck in the way that `mode` names.
fn odd_rank(sandbox: &Sandbox, mpi: Mpi, flags: &str, mode: &str) -> Job {
    sandbox.build(mpi, ODD_RANK, &format!("-rdynamic {flags}"));
    sandbox.launch(mpi, 3, &format!("./app {mode}"))
}

/// The report once ranks 0 and 2 are in their barrier and rank 1 is in `function`.
#[track_caller]
fn settled(sandbox: &Sandbox, job: &Job, function: &str) -> Report {
    sandbox.attach_until(format!("{} --interval 0.02", job.process()), |report| {
        report.verdict != "running"
            && report.ranks_in("MPI_Barrier") == "0,2"
            && report.is_in(1, function)
    })
}

fn odd_line(mark: &str) -> Option<(&'static str, u32)> {
    Some(("odd_rank.c", line_of(ODD_RANK, mark)))
}

#[track_caller]
fn assert_running(sandbox: &Sandbox, job: &Job) {
    let report = sandbox.attach(job.process());
    assert_eq!(
        (&*report.verdict, report.blame().1),
        ("running", ""),
        "{report:#?}"
    );
}
