//! This host's whyhang, with the emulated machine as the job's host and one home folder for both.

use crate::RING;
use crate::support::*;

const SEND_CYCLE: &str = "examples/c/send_cycle.c";
/// The machine's heartbeats follow its own clock.
const THERE: &str = "--hosts arm --rsh ./rsh --host-timeout 400";

/// `bin/whyhang` is this host's, and `./rsh HOST SCRIPT` leads to a login that has none on its PATH.
fn site() -> ArmMachine {
    let arm = ArmMachine::new();
    let rsh = format!(
        "#!/bin/sh\nexec {} \"PATH=/usr/bin; $2\"\n",
        arm.remote_shell()
    );
    arm.host.must(&format!(
        "mkdir bin && (ln {0} bin || cp {0} bin) && cat >rsh <<'END' && chmod +x rsh\n{rsh}END",
        arm.host.program
    ));
    arm
}

/// It passes the variables on as a launcher would.
fn job(command: &str) -> String {
    format!(
        r#"sh -c './rsh arm "exec env $(env | grep -E "^(LD_PRELOAD|WHYHANG_(RUN|TRACE|DEBUG))" | sed "s/[$]/\\\\&/" | tr "\n" " ") {command}"'"#
    )
}

#[test]
fn a_host_without_a_build_for_its_processor_is_named_and_its_job_left_alone() {
    let arm = site();
    let words = ["processor of arm is aarch64", "whyhang-aarch64"];
    let job = job("printenv LD_PRELOAD HOME");
    let check = arm.host.run(&format!("bin/whyhang check {THERE} -- {job}"));
    check.assert_refused(&words);
    let run = arm.host.run(&format!("bin/whyhang run {THERE} -- {job}"));
    assert_eq!(run.stdout, arm.must("echo $HOME"), "{run:?}");
    assert!(words.iter().all(|it| run.stderr.contains(it)), "{run:?}");
    assert!(!run.stderr.contains("ld.so"), "{run:?}");
}

#[test]
#[ignore = "soak"]
fn the_build_beside_the_launcher_proves_a_deadlock_on_the_other_processor() {
    let arm = site();
    arm.install_program("bin/whyhang-aarch64");
    arm.build(Mpi::Mpich, RING, "");
    let job = job(&Mpi::Mpich.job(2, "./app"));
    // No MPI launcher reaches a machine without a network, so `run` cannot tell which job is its own.
    let mut run = arm.host.start(&format!("bin/whyhang run {THERE} -- {job}"));
    run.await_ranks(2);
    // This hides the host's other jobs.
    let alone = "unshare --map-current-user --keep-caps --pid --fork --mount-proc";
    let attach = format!("{alone} bin/whyhang attach {THERE} --format json");
    let attach = || arm.host.must(&attach);
    let mut reports = std::iter::repeat_with(|| Report::parse(&attach())).take(3);
    let report = reports.find(|it| it.verdict == "deadlock").unwrap();
    assert!(report.findings[0].points_to("ring.c", line_of(RING, "@ring")));
    arm.end_all();
    let outcome = run.finish();
    assert!(!outcome.stderr.contains("ld.so"), "{outcome:?}");
}

#[test]
#[ignore = "soak"]
fn traces_from_the_other_processor_are_checked() {
    let arm = site();
    arm.install_program("bin/whyhang-aarch64");
    arm.build(Mpi::Mpich, SEND_CYCLE, "-DCELLS=1");
    let job = job(&Mpi::Mpich.job(2, "./app"));
    let outcome = arm.host.run(&format!("bin/whyhang check {THERE} -- {job}"));
    assert_eq!(outcome.status, Some(123), "{outcome:?}");
    let place = format!("send_cycle.c:{}", line_of(SEND_CYCLE, "hangs here"));
    assert!(outcome.stderr.contains(&place), "{outcome:?}");
}

#[test]
fn hosts_that_slurm_will_choose_get_a_library_that_they_can_load() {
    let arm = site();
    // Stand-ins for a login node's commands.
    arm.host.must(
        r#"printf '#!/bin/sh\ncat nodes\n' >bin/scontrol; printf '#!/bin/sh\n"$@"\n' >bin/srun; chmod +x bin/s*"#,
    );
    let run = |nodes: &str| {
        std::fs::write(arm.path("nodes"), nodes).unwrap();
        let job = job("grep -m1 -o whyhang-recorder /proc/self/maps");
        let outcome = (arm.host).run(&format!("PATH=$PWD/bin:$PATH; whyhang run -- srun {job}"));
        assert!(!outcome.stderr.contains("ld.so"), "{outcome:?}");
        outcome
    };
    let only_arm = "NodeName=a Arch=aarch64 CoresPerSocket=4\nNodeName=down CoresPerSocket=4\n";
    let without = run(only_arm);
    assert!(
        without.stdout.is_empty() && without.stderr.contains("whyhang-aarch64"),
        "{without:?}"
    );

    let library = "cat .cache/whyhang/recorders-*/aarch64/*.so | wc -c";
    let size = || arm.host.must(library).trim().parse::<u64>().unwrap();
    let both = run(&format!(
        "{only_arm}NodeName=x Arch=x86_64 CoresPerSocket=4\n"
    ));
    assert_eq!((&*both.stdout, size() < 1000), ("whyhang-recorder\n", true));

    arm.install_program("bin/whyhang-aarch64");
    assert_eq!(
        (&*run(only_arm).stdout, size() < 1000),
        ("whyhang-recorder\n", false)
    );
}
