//! Trouble with one rank costs one gap; trouble with all costs one clear message.

use nix::sys::signal::Signal;

use crate::support::*;
use crate::{RING, odd_line, odd_rank, settled};

#[test]
fn a_corrupt_stack_and_endless_recursion_cost_one_gap_each() {
    for (mode, words) in [("corrupt", "corrupt"), ("endless", "deeper than")] {
        let sandbox = Sandbox::new();
        let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", mode);
        let report = settled(&sandbox, &job, "pause");
        report.assert_one_gap("stacks", "1", words);
        assert_eq!(report.site(1), odd_line("@block"));
        let text = sandbox.must(&format!("whyhang attach {}", job.process()));
        assert!(text.lines().count() < 30, "{text}");
    }
}

#[test]
fn an_uninterruptible_thread_is_reported_with_its_state_and_line() {
    for flags in ["", "-O0"] {
        let sandbox = Sandbox::new();
        let job = odd_rank(&sandbox, Mpi::OpenMpi4, flags, "uninterruptible");
        job.rank(1).await_states(|states| states.starts_with('D'));
        let report = settled(&sandbox, &job, "vfork");
        report.assert_one_gap("stacks", "1", "uninterruptible sleep (state D)");
        assert_eq!(
            (report.blame(), report.site(1)),
            (("stuck-in-kernel", "1"), odd_line("@vfork"))
        );
        assert_eq!(report.functions(1)[0], "main");
    }
}

#[test]
fn a_rank_that_gdb_holds_costs_one_gap() {
    let sandbox = Sandbox::new();
    let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", "block");
    let mut gdb = sandbox.start(&format!(
        "gdb -q -nx -readnever -p {} -ex 'echo held\\n'",
        job.rank(1)
    ));
    gdb.await_line("held");
    let report = sandbox.attach_until(job.process(), |report| {
        report.verdict != "running" && report.ranks_in("MPI_Barrier") == "0,2"
    });
    report.assert_one_gap("stacks", "1", "gdb");
    assert_eq!(report.blame(), ("unreadable", "1"));
}

#[test]
fn a_process_that_exits_between_samples_costs_one_gap() {
    let sandbox = Sandbox::new();
    let sleepers = [(); 2].map(|()| sandbox.start("sleep 999"));
    let [stays, goes] = [0, 1].map(|index| sleepers[index].process());
    sandbox.attach_until(format!("--pids {stays},{goes}"), |r| {
        r.ranks_in("nanosleep") == "0-1"
    });
    // Its return to sleep after that look must not be taken for the next one.
    goes.await_states(|states| states == "S");
    let before = goes.naps();
    let mut attach = sandbox.start(&format!(
        "whyhang attach --format json --samples 30 --interval 0.1 --pids {stays},{goes}"
    ));
    eventually(|| {
        (goes.naps() > before)
            .then_some(())
            .ok_or("not sampled".into())
    });
    goes.signal(Signal::SIGKILL);
    let report = Report::parse(&attach.finish().stdout);
    report.assert_one_gap("stacks", "1", "exited");
    assert!(report.is_in(0, "nanosleep"));
}

#[test]
fn a_pid_that_is_no_job_is_refused() {
    let sandbox = Sandbox::new();
    for option in ["", "--pids"] {
        let outcome = sandbox.run(&format!("whyhang attach {option} 2147483647"));
        outcome.assert_refused(&["no process has pid 2147483647"]);
    }
    let sleeper = sandbox.start("sleep 999");
    let outcome = sandbox.run(&format!("whyhang attach {}", sleeper.process()));
    outcome.assert_refused(&["not an MPI job", "--pids"]);
}

#[test]
fn a_wrong_command_line_is_status_2() {
    let sandbox = Sandbox::new();
    for arguments in [
        "attach x",
        "attach --samples 0",
        "attach --interval=nan",
        "attach --pids ,",
        "run",
    ] {
        assert_eq!(
            sandbox.run(&format!("whyhang {arguments}")).status,
            Some(2),
            "{arguments}"
        );
    }
}

#[test]
fn a_refusal_names_the_container() {
    let sandbox = Sandbox::new();
    sandbox.must(&format!(
        "gcc -o no_ptrace {}",
        sandbox.fetch("tests/programs/no_ptrace.c")
    ));
    sandbox.build(Mpi::OpenMpi4, RING, "");
    let job = sandbox.launch(Mpi::OpenMpi4, 2, "./app");
    let outcome = sandbox.run(&format!("./no_ptrace whyhang attach {}", job.process()));
    outcome.assert_refused(&["container", "SYS_PTRACE"]);
}

#[test]
fn a_refusal_names_the_other_user() {
    if can_use_root() {
        let sandbox = Sandbox::new();
        sandbox.build(Mpi::Mpich, RING, "");
        let job = sandbox.launch(Mpi::Mpich, 2, "./app");
        sandbox.must(&format!("cp {} .", sandbox.program));
        let attach = "setpriv --reuid 65533 --regid 65533 --clear-groups ./whyhang attach";
        let rank = job.rank(0);
        for target in [
            job.process().to_string(),
            rank.to_string(),
            format!("--pids {rank}"),
        ] {
            sandbox
                .run(&format!("{attach} {target}"))
                .assert_refused(&["another user, root"]);
        }
    }
}
