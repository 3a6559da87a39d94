//! `whyhang run`.

use nix::sys::signal::Signal;

use crate::support::*;
use crate::{HEALTHY, ODD_RANK, odd_line};

fn run_stuck_job(sandbox: &Sandbox, mpi: Mpi, options: &str) -> Job {
    sandbox.build(mpi, ODD_RANK, "-rdynamic");
    let mut job = sandbox.start(&format!(
        "whyhang run {options} -- {} -n 3 ./app block",
        mpi.launcher()
    ));
    job.await_ranks(3);
    job
}

/// Ranks say that they are ready before they block, and a report that sees them move blames nobody.
#[track_caller]
fn await_standstill(sandbox: &Sandbox, job: &Job) {
    sandbox.attach_until(format!("{} --interval 0.02", job.rank(1)), |report| {
        report.blame() == ("outside-mpi", "1") && report.ranks_in("MPI_Barrier") == "0,2"
    });
}

#[test]
fn input_output_and_status_are_the_jobs_own() {
    for mpi in Mpi::ALL {
        let sandbox = Sandbox::new();
        let job = format!(
            "{} -n 1 sh -c 'tr a-z A-Z; echo oops >&2; exit 7'",
            mpi.launcher()
        );
        let plain = sandbox.run(&format!("echo 'a b' | {job}"));
        let wrapped = undelayed(|| sandbox.run(&format!("echo 'a b' | whyhang run -- {job}")));
        assert_eq!((wrapped.status, &wrapped.stdout), (Some(7), &plain.stdout));
        assert!(wrapped.stdout.starts_with("A B\n") && wrapped.stderr.starts_with("oops\n"));
        assert!(!wrapped.stderr.contains("whyhang:"), "{wrapped:?}");
    }
}

#[test]
fn the_job_inherits_signal_dispositions_and_its_fatal_signal_is_raised_again() {
    let sandbox = Sandbox::new();
    let probe = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    let plain = sandbox.must(&format!("trap '' HUP; exec {probe}"));
    assert_eq!(
        sandbox.must(&format!("trap '' HUP; exec whyhang run -- {probe}")),
        plain
    );
    assert_eq!(
        sandbox
            .run("exec whyhang run -- sh -c 'kill -USR2 $$'")
            .status,
        None
    );
}

#[test]
fn a_finished_job_gets_a_report_only_in_a_file() {
    let sandbox = Sandbox::new();
    let json = sandbox.must("whyhang run --format json --output r.json -- true && cat r.json");
    assert_eq!(Report::parse(&json).verdict, "finished");
}

#[test]
fn what_cannot_work_is_refused_before_the_job_starts() {
    let sandbox = Sandbox::new();
    sandbox
        .run("whyhang run -- no-such-launcher")
        .assert_refused(&["no-such-launcher", "PATH"]);
    sandbox
        .run("whyhang run --save no/where -- echo started")
        .assert_refused(&["no/where"]);
}

#[test]
fn a_timeout_reports_and_then_ends_the_whole_job() {
    time_out(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn a_timeout_ends_the_whole_job_under_the_other_launchers() {
    time_out(&[Mpi::OpenMpi5, Mpi::Mpich]);
}

fn time_out(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        // The timeout runs from the start, so a slow machine may need a longer one.
        let mut seconds = 1;
        let outcome = eventually(|| {
            seconds *= 2;
            sandbox.build(mpi, ODD_RANK, "-rdynamic");
            let options = format!("--timeout {seconds} --save s");
            let outcome = sandbox.run(&format!(
                "whyhang run {options} -- {} -n 3 ./app forks",
                mpi.launcher()
            ));
            let is_settled = outcome.stderr.contains("Stalled: rank 1 is outside MPI");
            if is_settled {
                Ok(outcome)
            } else {
                Err(outcome.stderr)
            }
        });
        assert_eq!(outcome.status, Some(124));
        assert!(!outcome.stdout.contains("Stalled"));
        // The orphan is nobody's to wait for, so it may still be dying.
        eventually(|| match &sandbox.processes()[..] {
            [] => Ok(()),
            left => Err(format!("{mpi:?}: {left:?} are left")),
        });
        let saved = Report::parse(&sandbox.must("whyhang report --format json s"));
        assert_eq!(saved.site(1), odd_line("@block"));
    }
}

#[test]
fn sigterm_and_sigint_report_first_and_end_as_the_job_does() {
    for (mpi, signal) in Mpi::ALL
        .into_iter()
        .zip([Signal::SIGTERM, Signal::SIGINT, Signal::SIGINT])
    {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, ODD_RANK, "-rdynamic");
        // After SIGINT, Hydra exits with 0 in some runs and with 2 in others, also without whyhang.
        // So a script notes its status in this very run.
        let is_hydra = matches!(mpi, Mpi::Mpich);
        let noting = "sh -c 'trap : INT; \"$@\"; s=$?; echo $s >status; exit $s' sh";
        let mut job = sandbox.start(&format!(
            "whyhang run --format json --output r.json -- {} {} -n 3 ./app block",
            if is_hydra { noting } else { "" },
            mpi.launcher()
        ));
        job.await_ranks(3);
        await_standstill(&sandbox, &job);
        job.process().signal(signal);
        let wrapped = job.finish();
        assert_eq!(Report::parse(&sandbox.must("cat r.json")).blame().1, "1");

        let expected = if is_hydra {
            Some(sandbox.must("cat status").trim().parse().unwrap())
        } else {
            let mut plain = sandbox.launch(mpi, 3, "./app block");
            plain.process().signal(signal);
            plain.finish().status
        };
        assert_eq!(wrapped.status, expected, "{mpi:?}");
    }
}

#[test]
fn a_checkpoint_signal_reaches_each_rank_once() {
    for mpi in Mpi::ALL {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, HEALTHY, "");
        let mut job = sandbox.start(&format!("whyhang run -- {} -n 2 ./app", mpi.launcher()));
        job.await_ranks(2);
        job.process().signal(Signal::SIGUSR1);
        job.await_line("checkpoint");
        job.await_line("checkpoint");
        sandbox.must("touch stop");
        let outcome = job.finish();
        assert_eq!(
            outcome.stdout.matches(" 1 checkpoints").count(),
            2,
            "{outcome:?}"
        );
        assert_eq!(outcome.status, Some(0));
    }
}

#[test]
fn the_job_outlives_a_killed_whyhang() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, HEALTHY, "");
    let mut job = sandbox.start(&format!(
        "whyhang run -- {} -n 2 ./app",
        Mpi::OpenMpi4.launcher()
    ));
    job.await_ranks(2);
    job.process().signal(Signal::SIGKILL);
    sandbox.must("touch stop");
    job.await_line("queued");
    job.await_line("queued");
}

/// `script` gives the command a terminal, and passes what we type on to it.
fn on_terminal(sandbox: &Sandbox, command: &str) -> Job {
    std::fs::write(
        sandbox.path("typed"),
        format!("exec whyhang run -- {command}"),
    )
    .unwrap();
    sandbox.start("script -qec 'exec sh typed' /dev/null")
}

#[test]
fn on_a_terminal_typing_reaches_the_job_and_ctrl_c_reports_first() {
    type_and_interrupt(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn typing_and_ctrl_c_work_under_the_other_launchers() {
    type_and_interrupt(&[Mpi::OpenMpi5, Mpi::Mpich]);
}

fn type_and_interrupt(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, ODD_RANK, "-rdynamic");
        let reader = "-n 1 sh -c 'read word; echo got-$word; exec ./app block'";
        let mut job = on_terminal(
            &sandbox,
            &format!("{} {reader} : -n 2 ./app block", mpi.launcher()),
        );
        job.type_in("hello\n");
        job.await_line("got-hello");
        job.await_ranks(3);
        await_standstill(&sandbox, &job);
        job.type_in("\x03");
        assert!(
            job.await_line("Stalled: ")
                .starts_with("rank 1 is outside MPI")
        );
        job.finish();
        job.rank(1)
            .await_states(|states| states.is_empty() || states == "Z");
    }
}

#[test]
fn a_job_that_opens_the_terminal_itself_gets_it() {
    let sandbox = Sandbox::new();
    let mut job = on_terminal(
        &sandbox,
        "sh -c 'echo asking; read word </dev/tty; echo got-$word'",
    );
    job.await_line("asking");
    let has_terminal = |process: &Process| process.stat().is_some_and(|s| s.tpgid == s.pid);
    eventually(|| {
        sandbox
            .processes_named("sh")
            .into_iter()
            .find(has_terminal)
            .ok_or("not lent".into())
    });
    job.type_in("secret\n");
    job.await_line("got-secret");
}

#[test]
fn a_script_with_two_jobs_gets_two_reports() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, ODD_RANK, "-rdynamic");
    let start = |size| format!("{} -n {size} ./app block &", Mpi::Mpich.launcher());
    let mut job = sandbox.start(&format!(
        "whyhang run -- sh -c '{} {} wait'",
        start(2),
        start(3)
    ));
    (0..5).for_each(|_| drop(job.await_line("ready")));
    job.process().signal(Signal::SIGTERM);
    let stderr = job.finish().stderr;
    assert!(
        stderr.contains("Stacks: 2 ranks") && stderr.contains("Stacks: 3 ranks"),
        "{stderr}"
    );
}

#[test]
fn a_job_that_ends_during_the_report_is_reported_as_last_seen() {
    let sandbox = Sandbox::new();
    let mut job = run_stuck_job(&sandbox, Mpi::Mpich, "--samples 100 --interval 1");
    crate::settled(&sandbox, &job, "pause");
    job.rank(1).await_states(|states| states.starts_with('S'));
    let before = job.rank(1).naps();
    job.process().signal(Signal::SIGTERM);
    eventually(|| {
        (job.rank(1).naps() > before + 2)
            .then_some(())
            .ok_or("not sampled".into())
    });
    job.ranks
        .values()
        .for_each(|rank| rank.signal(Signal::SIGKILL));
    let stderr = job.finish().stderr;
    assert!(
        stderr.contains("rank 1 is outside MPI") && stderr.contains("exited"),
        "{stderr}"
    );
    assert!(!stderr.contains("100 samples"), "{stderr}");
}

#[test]
fn real_time_signals_are_forwarded() {
    let sandbox = Sandbox::new();
    let job = "trap \"exit 9\" RTMIN; kill -RTMIN $PPID; sleep 99 >&- 2>&- & wait";
    assert_eq!(
        sandbox
            .run(&format!("whyhang run -- bash -c '{job}'"))
            .status,
        Some(9)
    );
}
