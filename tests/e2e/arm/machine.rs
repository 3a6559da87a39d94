//! The machine itself, on which the other tests count.

use crate::RING;
use crate::support::*;

#[test]
fn the_machine_has_the_features_of_real_ones() {
    let arm = ArmMachine::new();
    let pages = std::env::var("WHYHANG_ARM_PAGES").unwrap_or("16k".into());
    let found = arm.must("echo $HOSTTYPE $(($(getconf PAGESIZE) / 1024))k /sys/class/net/*");
    assert_eq!(found, format!("aarch64 {pages} /sys/class/net/lo\n"));
    let features = arm.must("grep Features /proc/cpuinfo");
    for feature in ["paca", "bti", "sve", "atomics"] {
        assert!(features.split_whitespace().any(|word| word == feature));
    }
    let mut job = arm.start("bash -c 'read line; echo $line; echo wrong >&2; exit 3'");
    job.type_in("typed\n");
    let end = job.finish();
    assert_eq!(
        (end.status, &*end.stdout, &*end.stderr),
        (Some(3), "typed\n", "wrong\n")
    );
}

#[test]
#[ignore = "soak"]
fn both_libraries_run_jobs_that_the_next_test_does_not_see() {
    for mpi in Mpi::DEBIAN {
        let arm = ArmMachine::new();
        assert_eq!(arm.run("pgrep -x app").status, Some(1));
        arm.build(mpi, RING, "");
        let job = arm.launch(mpi, 2, "./app");
        arm.stop(job.rank(1));
        let stack = arm.must(&format!("eu-stack -p {}", job.rank(1)));
        assert!(stack.contains(" main\n"), "{stack}");
    }
}
