//! PyTorch's jobs, on gloo.

use crate::support::*;

const TRAINING: &str = "tests/programs/training.py";
const MISMATCH: &str = "collective-mismatch";
/// Without it, gloo would resolve the host's name.
const ON_LOOPBACK: &str = "env GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1";

fn python() -> String {
    cache("pytorch/bin/python").display().to_string()
}

fn torchrun() -> String {
    format!("{} -m torch.distributed.run", python())
}

/// Three ranks for each fault, and the options that name them.
fn forks(sandbox: &Sandbox, variables: &str, faults: &[&str]) -> (Job, Vec<String>) {
    sandbox.fetch(TRAINING);
    let (forks, all) = (
        sandbox.fetch("tests/programs/training_forks.py"),
        faults.join(" "),
    );
    let mut job = sandbox.start(&format!(
        "{ON_LOOPBACK} {variables} {} {forks} {all}",
        python()
    ));
    let pids = |fault| format!("--pids {}", job.await_line(&format!("pids of {fault}: ")));
    let pids = Vec::from_iter(faults.iter().map(pids));
    (job, pids)
}

/// Each fault has its kind of finding, some of its words, and the mark of a line that it shows.
fn assert_rank_1_is_blamed(variables: &str, cases: &[[&str; 4]]) {
    let sandbox = Sandbox::new();
    let faults = Vec::from_iter(cases.iter().map(|case| case[0]));
    let (_job, pids) = forks(&sandbox, variables, &faults);
    for (&[fault, kind, words, mark], pids) in cases.iter().zip(pids) {
        let report = sandbox.attach_until(format!("{pids} --interval 0.02"), |report| {
            report.blame() == (kind, "1") && report.findings[0].words().contains(words)
        });
        assert_eq!(report.verdict, "stalled", "{fault}");
        let finding = &report.findings[0];
        assert!(
            finding.points_to("training.py", line_of(TRAINING, mark)),
            "{fault}: {finding:?}"
        );
    }
}

#[test]
fn the_rank_that_has_left_the_others_is_named_with_its_line() {
    assert_rank_1_is_blamed(
        "",
        &[
            [
                "skip",
                MISMATCH,
                "while ranks 0,2 are in all_reduce",
                "@skip",
            ],
            [
                "short",
                MISMATCH,
                "DDP's all_reduce inside backward",
                "@backward",
            ],
            [
                "exception",
                MISMATCH,
                "rank 1 is handling ValueError, and",
                "@in handler",
            ],
            ["shifted", MISMATCH, "rank 1 skipped all_reduce", "@metric"],
        ],
    );
}

#[test]
#[ignore = "soak"]
fn it_is_named_in_other_kinds_of_call_too() {
    assert_rank_1_is_blamed(
        "",
        &[
            ["exception", MISMATCH, "sample 4 is damaged", "@raised"],
            ["objects", MISMATCH, "in all_gather_object", "@objects"],
            ["sharded", MISMATCH, "in FSDP's all_gather", "@sharded"],
            ["subgroup", "wait-cycle", "of process group 1", "@pair"],
            ["transfer", "wait-cycle", "a receive from rank 1", "@from 1"],
            ["dies", "uncaught-exception", "KeyError", "@died"],
            ["leaves", "early-leaver", "all_reduce", "@left behind"],
            ["handle", "outside-mpi", "in Work.wait", "@started"],
            [
                "loader",
                "data-loader",
                "waiting for a data loader",
                "@loader",
            ],
        ],
    );
}

#[test]
#[ignore = "soak"]
fn stacks_alone_name_it_too() {
    assert_rank_1_is_blamed(
        "TORCH_FR_BUFFER_SIZE=0",
        &[
            ["skip", "collective-mismatch", "Only the stacks", "@skip"],
            [
                "short",
                "collective-mismatch",
                "inside backward",
                "@backward",
            ],
            ["loader", "data-loader", "data loader", "@loader"],
            ["absent", "outside-mpi", "in init_process_group", "@init"],
        ],
    );
}

#[test]
#[ignore = "soak"]
fn a_job_that_trains_is_not_accused() {
    for variables in ["", "TORCH_FR_BUFFER_SIZE=0"] {
        let sandbox = Sandbox::new();
        let (mut job, pids) = forks(&sandbox, variables, &["none"]);
        job.await_ranks(3);
        for _ in 0..10 {
            let report = sandbox.attach(&pids[0]);
            assert_eq!((&*report.verdict, report.blame().1), ("running", ""));
        }
    }
}

#[test]
fn run_reports_a_stall_under_torchrun_and_leaves_the_job() {
    let sandbox = Sandbox::new();
    let script = sandbox.fetch(TRAINING);
    let mut job = sandbox.start(&format!(
        "{ON_LOOPBACK} whyhang run --stall-after 1 --format json --output report.json -- \
         {} --standalone --local-addr 127.0.0.1 --nproc-per-node 2 {script} loader",
        torchrun()
    ));
    job.await_ranks(2);
    let report = sandbox.await_report("report.json", |it| it.blame() == ("data-loader", "1"));
    assert_eq!((&*report.verdict, report.size), ("stalled", 2));
    for rank in 0..2 {
        assert_eq!(report.pids[&rank], job.rank(rank).0);
    }
    sandbox.must(&format!(
        "grep -qz ^TORCH_FR_BUFFER_SIZE=2000 /proc/{}/environ",
        job.rank(0)
    ));
    let reversed = sandbox.attach(format!(
        "--samples 1 --pids {},{}",
        job.rank(1),
        job.rank(0)
    ));
    assert_eq!(reversed.pids, report.pids);
}

#[test]
fn run_keeps_the_users_size_of_the_flight_recorder() {
    let sandbox = Sandbox::new();
    sandbox
        .must("echo 'import os; print(os.environ.get(\"TORCH_FR_\" + \"BUFFER_SIZE\"))' > show.py");
    let size = |variables| sandbox.must(&format!("{variables} whyhang run -- python3 show.py"));
    assert_eq!(size(""), "2000\n");
    assert_eq!(size("TORCH_FR_BUFFER_SIZE=0"), "0\n");
    assert_eq!(size("TORCH_NCCL_TRACE_BUFFER_SIZE=9"), "None\n");
}

/// Stands in for torchrun as the task `$1` of a launcher: two ranks, each with a child.
const TWO_RANKS: &str = r#"#!/bin/bash
for place in 0 1; do
  RANK=$((2 * $1 + place)) WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=x MASTER_ADDR=n1 MASTER_PORT=29500 \
    /usr/bin/python3 -c 'import os, time
if os.fork(): os.write(1, b"ready %s %d\n" % (os.environb[b"RANK"], os.getpid()))
time.sleep(999)' &
done
wait
"#;

#[test]
fn ranks_that_a_launchers_tasks_start_are_found_on_all_hosts() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.write("two-ranks", TWO_RANKS);
    let id = cluster.submit("-N2", 4, "srun -N2 -n2 bash -c './two-ranks $SLURM_PROCID'");
    for attach in [
        format!("whyhang attach --slurm {id}"),
        "scientist@n1: whyhang attach".to_owned(),
        "scientist@n1: whyhang attach $(pgrep -o srun)".to_owned(),
        "scientist@n2: whyhang attach".to_owned(),
    ] {
        let report = cluster.report_until(&format!("{attach} --samples 1"), |_| true);
        assert_eq!(
            (&*report.layout(), report.size),
            ("n1:0-1 n2:2-3", 4),
            "{attach}"
        );
    }
}

#[test]
#[ignore = "soak"]
fn torchruns_that_were_started_by_hand_lead_to_each_other() {
    let Some(cluster) = Cluster::up() else { return };
    let script = cluster.sandbox.fetch(TRAINING);
    let mut jobs = [0, 1].map(|node| {
        cluster.start(&format!(
            "scientist@n{}: {} --nnodes 2 --node-rank {node} --master-addr n1 {script} skip",
            node + 1,
            torchrun()
        ))
    });
    jobs.iter_mut().for_each(|job| job.await_ranks(1));
    for host in ["n1", "n2"] {
        let report = cluster.report_until(&format!("scientist@{host}: whyhang attach"), |it| {
            it.blame() == ("collective-mismatch", "1")
        });
        assert_eq!(report.layout(), "n1:0 n2:1");
    }
}

#[test]
#[ignore = "soak"]
fn a_job_under_srun_is_diagnosed_by_attach_and_by_run() {
    let Some(cluster) = Cluster::up() else { return };
    let script = cluster.sandbox.fetch(TRAINING);
    let meeting = "env MASTER_ADDR=n1 MASTER_PORT=29500 OMP_NUM_THREADS=1";
    let step = format!("{meeting} srun -N3 -n3 {} {script} short", python());
    let options = "--stall-after 1 --format json --output report.json";
    let id = cluster.submit("-w n[1-3]", 3, &format!("whyhang run {options} -- {step}"));
    let is_named = |report: &Report| report.blame() == (MISMATCH, "1");
    let watched = cluster.sandbox.await_report("report.json", is_named);
    let attached = cluster.report_until(&format!("whyhang attach --job {id}"), is_named);
    for report in [watched, attached] {
        assert_eq!(report.layout(), "n1:0 n2:1 n3:2");
    }
}

#[test]
#[ignore = "soak"]
fn run_ends_a_job_under_mpirun_at_its_timeout_with_a_report() {
    let sandbox = Sandbox::new();
    let script = sandbox.fetch(TRAINING);
    let meeting = "MASTER_ADDR=127.0.0.1 MASTER_PORT=29871";
    let program = format!("{ON_LOOPBACK} {meeting} {} {script} short", python());
    let (outcome, report) = sandbox.run_watched("", &Mpi::OpenMpi4.job(3, &program));
    assert_eq!(outcome.status, Some(124), "{outcome:?}");
    assert_eq!(report.blame(), ("collective-mismatch", "1"));
}
