//! Cores and snapshots of one processor, read on the other, and the failures that they show.

use nix::sys::signal::Signal::SIGQUIT;

use crate::earlier_failures::assert_led_by;
use crate::support::cores::{self, DYING};
use crate::support::*;

const SIGNED: &str = "-mbranch-protection=standard";

/// Lets the ranks crash, or ends them with these signals, and waits for their cores.
fn dump(arm: &ArmMachine, job: &ArmJob, signals: &[&str]) {
    let mut script = format!("kill -STOP $(cut -d' ' -f4 /proc/{}/stat)", job.rank(0));
    for (pid, signal) in job.ranks.values().zip(signals) {
        script += &format!("; kill -{signal} {pid}");
    }
    script += "; touch now";
    for pid in job.ranks.values() {
        script += &format!("; until grep -q '^State:.Z' /proc/{pid}/status; do sleep 0.01; done");
    }
    arm.must(&format!(
        "{script}; mkdir cores; for it in rank?; do mv $it/core* cores/core.$it; done"
    ));
}

fn on_host(arm: &ArmMachine) -> Report {
    let root = ArmMachine::root();
    cores::report(&arm.host, &format!("--sysroot {} cores", root.display()))
}

fn summaries(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|it| &*it.summary).collect()
}

#[test]
fn this_host_reads_the_cores_and_snapshots_of_the_other_processor() {
    let (arm, mpi) = (ArmMachine::new(), Mpi::Mpich);
    arm.build(mpi, DYING, SIGNED);
    let job = arm.launch(
        mpi,
        2,
        &format!("{} ./app receive segv,plain_handler", cores::SMALL),
    );
    let options = format!("--samples 1 --save seen {}", job.pid);
    let live = arm.attach_until(options, |report| report.is_in(0, "MPI_Recv"));
    let saved = cores::report(&arm.host, "seen");
    assert_eq!(format!("{saved:?}"), format!("{live:?}"));

    dump(&arm, &job, &["QUIT"]);
    let report = on_host(&arm);
    assert_eq!(report.verdict, "crash", "{report:?}");
    assert_led_by(&report, &["SIGSEGV", "0x10"], Some((DYING, "@faults")));
    assert_eq!(report.functions(0), ["main", "MPI_Recv"]);
    assert_eq!(report.site(0), live.site(0));
    report.assert_whole_stacks();
}

#[test]
#[ignore = "soak"]
fn only_ranks_that_crashed_are_blamed_on_either_processor() {
    let (arm, mpi) = (ArmMachine::new(), Mpi::Mpich);
    arm.build(mpi, DYING, SIGNED);
    let modes = "plain_handler thread assert segv,aborting_handler";
    let job = arm.launch(mpi, 4, &format!("{} ./app {modes}", cores::SMALL));
    dump(&arm, &job, &["ABRT"]);
    let (here, there) = (on_host(&arm), cores::report(&arm, "cores"));
    let mut culprits = Vec::from_iter(here.findings.iter().map(|it| &*it.culprits));
    culprits.sort_unstable();
    assert_eq!(culprits, ["1", "2", "3"], "{here:?}");
    assert_eq!(summaries(&here), summaries(&there));
}

#[test]
#[ignore = "soak"]
fn the_other_processor_reads_this_hosts_cores() {
    let (arm, mpi) = (ArmMachine::new(), Mpi::Mpich);
    arm.host.build(mpi, DYING, "");
    let job = cores::launch(&arm.host, mpi, "pause segv,plain_handler");
    arm.host
        .attach_until(job.process(), |report| report.is_in(0, "pause"));
    arm.host.must(&format!(
        "mkdir root; grep -o ' /\\(usr\\|lib\\).*' /proc/{}/maps | sort -u | xargs cp --parents -t root",
        job.rank(0)
    ));
    cores::kill(&arm.host, &job, &[Some(SIGQUIT)], "cores");
    let (here, there) = (
        cores::report(&arm.host, "cores"),
        cores::report(&arm, "--sysroot root cores"),
    );
    assert_led_by(&there, &["SIGSEGV", "0x10"], Some((DYING, "@faults")));
    assert_eq!(summaries(&here), summaries(&there));
    assert_eq!(there.functions(0), ["main", "pause"]);
}

#[test]
#[ignore = "soak"]
fn an_exception_and_a_handlers_signal_are_read_on_a_late_attach() {
    const HANDLERS: &str = "tests/programs/handlers.c";
    let mpi = Mpi::Mpich;
    for flags in [SIGNED, "-static-libstdc++"] {
        let arm = ArmMachine::new();
        arm.build(mpi, "tests/programs/throwing.cpp", flags);
        let job = arm.launch(mpi, 2, "./app own");
        let report = arm.attach_until(format!("--interval 0.02 {}", job.pid), |it| {
            it.is_in(1, "MPI_Barrier") && it.verdict != "running"
        });
        assert_led_by(&report, &["MeshError", "cell 12 is inside out"], None);
    }
    let arm = ArmMachine::new();
    arm.build(mpi, HANDLERS, SIGNED);
    let job = arm.launch(mpi, 2, "./app blocks blocks");
    let options = format!("--interval 0.02 {}", job.pid);
    let report = arm.attach_until(options, |report| report.verdict == "crash");
    assert_led_by(&report, &["SIGSEGV", "0x20"], Some((HANDLERS, "@fault")));
}
