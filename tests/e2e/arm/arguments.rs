//! A late attach: the arguments of blocked calls, the queues, and the branch that split the ranks.

use serde_json::{Value, json};

use crate::queues::cases::{BASIC, QUEUES};
use crate::support::*;

const TWICE_STUCK: &str = "tests/programs/arguments/twice_stuck.c";
/// A queue library that the user names keeps MPICH from being calibrated, which is slow here.
const QUICK: &str = "--queue-library /none --interval 0.02";

/// Those of the first rank that has any.
fn await_arguments(arm: &ArmMachine, job: &ArmJob) -> Value {
    eventually(|| {
        let command = format!(
            "whyhang attach --format json --samples 1 {QUICK} {}",
            job.pid
        );
        let json = arm.must(&command);
        let report: Value = serde_json::from_str(&json).unwrap();
        report["arguments"].get(0).cloned().ok_or(json)
    })
}

fn await_branch(arm: &ArmMachine, job: &ArmJob, source: &str, mark: &str) -> Finding {
    let (file, line) = (source.rsplit('/').next().unwrap(), line_of(source, mark));
    let mut report = arm.attach_until(format!("--samples 2 {QUICK} {}", job.pid), |report| {
        report.ranks_in("MPI_Barrier") == "1"
            && (report.findings.first()).is_some_and(|it| it.points_to(file, line))
    });
    report.findings.remove(0)
}

#[test]
fn a_late_attach_gives_peers_and_tags_and_then_the_branch_and_its_values() {
    let arm = ArmMachine::new();
    arm.build(Mpi::Mpich, TWICE_STUCK, "-mbranch-protection=standard");
    let mut job = arm.launch(Mpi::Mpich, 2, "./app");
    let call = await_arguments(&arm, &job);
    let receive = json!({"peer": 0, "tag": 41, "count": 3, "bytes": 12});
    assert_eq!(
        [&call["rank"], &call["communicator"], &call["receive"]],
        [&json!(1), &json!("MPI_COMM_WORLD"), &receive]
    );

    job.type_in("\n");
    job.await_line("parting");
    let finding = await_branch(&arm, &job, TWICE_STUCK, "@converged");
    let residuals = [0, 1].map(|rank| finding.value("residual", rank));
    assert_eq!(residuals, [Some("0.125"), Some("0.0625")], "{finding:?}");
}

#[test]
#[ignore = "soak"]
fn fortran_gives_its_arguments_and_its_loop() {
    const SOURCE: &str = "tests/programs/parting.f90";
    let arm = ArmMachine::new();
    arm.build(Mpi::Mpich, SOURCE, "");
    let job = arm.launch(Mpi::Mpich, 2, "./app");
    let finding = await_branch(&arm, &job, SOURCE, "@blocks");
    let blocks = [0, 1].map(|rank| finding.value("blocks", rank));
    assert_eq!(blocks, [Some("4"), Some("3")], "{finding:?}");
    let call = await_arguments(&arm, &job);
    assert_eq!(
        [&call["call"], &call["communicator"], &call["count"]],
        [&json!("MPI_Allreduce"), &json!("MPI_COMM_WORLD"), &json!(1)]
    );
}

/// Then the host reads the cores. Gives that report, and one for a user who has cached nothing.
fn queues_of(mpi: Mpi) -> [Report; 2] {
    let arm = ArmMachine::new();
    arm.build(mpi, QUEUES, "-rdynamic -fno-optimize-sibling-calls");
    let job = arm.launch(mpi, 3, &format!("{} ./app basic", cores::SMALL));
    let report = arm.attach_until(format!("--samples 1 {}", job.pid), |report| {
        Message::lines(&report.messages) == BASIC
    });
    assert!(report.gaps_about("queues").is_empty(), "{report:?}");

    job.ranks.values().for_each(|&pid| arm.stop(pid));
    for pid in job.ranks.values() {
        arm.must(&format!(
            "mkdir -p cores; gdb -nx -batch --readnever -ex 'gcore cores/core.{pid}' -p {pid}"
        ));
    }
    let cores = format!("--sysroot {} cores", ArmMachine::root().display());
    ["", "XDG_CACHE_HOME=$PWD/empty"].map(|it| cores::report_with(&arm.host, it, &cores).0)
}

#[track_caller]
fn assert_left_to_own_processor(report: &Report) {
    report.assert_one_gap("queues", "0-2", "ran on aarch64");
    let remedy = &report.gaps_about("queues")[0].remedy;
    assert!(remedy.contains("`whyhang report`") && report.messages.is_empty());
}

#[test]
#[ignore = "soak"]
fn open_mpis_queues_are_read_on_their_own_processor_only() {
    queues_of(Mpi::OpenMpi4)
        .iter()
        .for_each(assert_left_to_own_processor);
}

#[test]
#[ignore = "soak"]
fn mpich_is_calibrated_and_its_recipe_serves_the_other_processor() {
    let [with_recipe, without] = queues_of(Mpi::Mpich);
    assert_eq!(Message::lines(&with_recipe.messages), BASIC);
    assert_left_to_own_processor(&without);
}
