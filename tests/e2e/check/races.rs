//! A race is a finding only once a run has shown it.

use super::*;

/// The first run is made to take rank 1's message first, so that nothing depends on timing.
fn explore(sandbox: &Sandbox, input: &str, runs: u32, job: &str) -> Checked {
    let script = format!("{input} {CHECK} --grace 0 --match-order 0:1:1 --explore {runs} -- {job}");
    Checked::read(sandbox, sandbox.run(&script))
}

fn confirms_and_repeats(mpi: Mpi) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(mpi, CHECKED, "");
    let checked = explore(&sandbox, "echo go |", 2, &mpi.job(3, "./app race"));
    checked.assert_is(123, "unsafe");
    checked.assert_has_faults(&[("race", &["@any", "@racer", "@next"])]);
    assert_eq!(checked.outcome.stdout, "done\n");
    let repeat = checked.json["findings"][0]["repeat"].as_str().unwrap();
    let repeated = sandbox.run(&format!(
        "echo go | {}",
        repeat.replacen(" -- ", " --grace 0 -- ", 1)
    ));
    assert!(
        repeated.status == Some(124) && repeated.stderr.contains("Deadlock:"),
        "{repeated:?}"
    );
    sandbox
}

#[test]
fn a_race_is_confirmed_by_a_run_that_gets_the_same_input() {
    let mpi = Mpi::Mpich;
    let sandbox = confirms_and_repeats(mpi);
    let once = explore(&sandbox, "echo go |", 0, &mpi.job(3, "./app race"));
    once.assert_is(0, "finished");
    let race = &once.json["check"]["unconfirmed_races"][0];
    assert!(
        race["would_hang"] == true && race["match_order"] == "0:1:2",
        "{race}"
    );
    assert!(once.report.findings.is_empty());
}

#[test]
#[ignore = "soak"]
fn races_are_confirmed_on_every_library_and_correct_jobs_are_not_accused() {
    for mpi in Mpi::ALL
        .into_iter()
        .chain([Mpi::Mpich5, Mpi::Mvapich, Mpi::Intel])
    {
        let sandbox = confirms_and_repeats(mpi);
        sandbox.must("echo go > input");
        for (mode, trial) in [("farm", "finished"), ("once", "failed")] {
            let checked = explore(&sandbox, "<input", 4, &mpi.job(3, &format!("./app {mode}")));
            checked.assert_is(0, "finished");
            let race = &checked.json["check"]["unconfirmed_races"][0];
            assert_eq!(race["trial"], trial, "{mpi:?} {:#}", checked.json);
        }
    }
}

#[test]
#[ignore = "soak"]
fn a_crash_that_depends_on_the_match_names_the_wildcard() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, CHECKED, "");
    sandbox.must("echo go > input");
    let job = mpi.job(3, "./app picky");
    let explored = explore(&sandbox, "<input", 2, &job);
    explored.assert_is(123, "unsafe");
    explored.assert_has_faults(&[("race", &["@any"])]);
    let unlucky = check(&sandbox, "--match-order 0:1:2 <input", &job).report;
    assert_eq!(unlucky.verdict, "crash");
    assert!(unlucky.findings[0].points_to("checked.c", line_of(CHECKED, "@any")));
}

#[test]
#[ignore = "soak"]
fn the_debugger_repeats_an_order() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::Mpich);
    sandbox.build(mpi, CHECKED, "-O0");
    for source in [1, 2] {
        let output = sandbox.must(&format!(
            "echo go | whyhang debug --batch --match-order 0:1:{source} -ex 'break checked.c:{}' \
             -ex continue -ex 'focus 0' -ex 'print value + 7000' -ex quit -- {}",
            line_of(CHECKED, "@next"),
            mpi.job(3, "./app farm")
        ));
        assert!(output.contains(&format!("700{source}")), "{output}");
    }
}
