//! What a first user types.

use crate::support::*;

#[test]
fn a_job_without_a_subcommand_gets_the_right_one_suggested() {
    let sandbox = Sandbox::new();
    sandbox.must("cp /bin/true app; touch job.whyhang");
    for (typed, advice) in [
        (
            "mpirun -n 4 ./app 'a b'",
            "whyhang run -- mpirun -n 4 ./app 'a b' ",
        ),
        ("./app", "whyhang debug -- ./app "),
        ("app", "whyhang run -- ./app "),
        ("1234", "whyhang attach 1234 "),
        ("job.whyhang", "whyhang report job.whyhang "),
        ("atach", "'attach'"),
    ] {
        let outcome = sandbox.run(&format!("whyhang {typed}"));
        assert!(outcome.stderr.contains(advice), "{outcome:?}");
        assert_eq!(outcome.status, Some(2));
    }
    (sandbox.run("whyhang debug 1234")).assert_refused(&["whyhang debug --attach 1234"]);
    assert!(
        sandbox
            .must("whyhang --help")
            .contains("whyhang debug mpirun")
    );
}
