//! Reporting from snapshot files, whole and broken.

use crate::support::*;

#[test]
fn a_file_that_is_no_whole_snapshot_is_refused() {
    let sandbox = Sandbox::new();
    let sleeper = sandbox.start("sleep 999");
    sandbox.attach(format!(
        "--samples 1 --save good --pids {}",
        sleeper.process()
    ));
    let change = |at| {
        format!("cp good bad; printf '\\x63' | dd of=bad bs=1 seek={at} conv=notrunc status=none")
    };
    sandbox
        .run("whyhang report good --output ./good")
        .assert_refused(&["overwrite"]);
    sandbox
        .run("whyhang attach --save new --output ./new")
        .assert_refused(&["overwrite"]);
    for (make, words) in [
        ("true".to_owned(), "No such file"),
        ("head -c -1 good > bad".to_owned(), "cut off"),
        ("head -c 5 good > bad".to_owned(), "cut off"),
        ("echo '{}' > bad".to_owned(), "not a whyhang snapshot"),
        (change(12), "upgrade whyhang"),
        (change(28), "damaged"),
        ("tr -d '\\r' < good > bad".to_owned(), "binary mode"),
        ("ln -sf /dev/zero bad".to_owned(), "not a whyhang snapshot"),
    ] {
        sandbox
            .run(&format!("{make}; whyhang report bad"))
            .assert_refused(&[words]);
    }
}

/// The aggregator's tests compare the reports of all saved snapshots.
#[test]
fn the_report_command_prints_the_recorded_report_of_a_saved_snapshot() {
    let sandbox = Sandbox::new();
    let path = repository("tests/snapshots/lock_order-mpich.whyhang");
    for (format, extension) in [("text", "txt"), ("json", "json")] {
        let report = sandbox.must(&format!(
            "whyhang report --format {format} '{}'",
            path.display()
        ));
        assert_eq!(
            report,
            std::fs::read_to_string(path.with_extension(extension)).unwrap()
        );
    }
}
