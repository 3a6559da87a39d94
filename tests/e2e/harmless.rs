//! The job is left as it was found, whatever happens to whyhang.

pub mod transfers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use nix::sys::signal::Signal;

use crate::support::*;
use crate::{HEALTHY, odd_line, odd_rank, settled};

/// Sends rank 0 real-time signals, which queue and so can be counted, while `disturb` runs.
fn assert_unharmed_by(sandbox: &Sandbox, mpi: Mpi, arguments: &str, disturb: impl Fn(&Job)) {
    sandbox.build(mpi, HEALTHY, "");
    let mut job = sandbox.launch(mpi, 2, &format!("./app {arguments}"));
    let mut sender = sandbox.start(&format!(
        "bash -c 'n=0; until [ -e enough ]; do kill -RTMIN {} && ((n++)); read -t 0.0005; done; echo sent $n'",
        job.rank(0)
    ));
    disturb(&job);
    sandbox.must("touch enough");
    let sent: u32 = sender.await_line("sent").parse().unwrap();
    sandbox.must("touch stop");
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    assert!(
        sent > 0 && outcome.stdout.contains(&format!("rank 0: {sent} queued")),
        "{sent} {outcome:?}"
    );
    assert!(outcome.stdout.contains("rank 1: 0 queued"));
}

#[test]
fn hundreds_of_samples_lose_no_signal_and_interrupt_no_call() {
    for (mpi, make) in [
        (Mpi::OpenMpi5, Sandbox::new as fn() -> _),
        (Mpi::Mpich, Sandbox::ordinary_user),
    ] {
        let sandbox = make();
        assert_unharmed_by(&sandbox, mpi, "1", |job| {
            for _ in 0..3 {
                sandbox.attach(format!("--samples 100 --interval 0 {}", job.process()));
            }
        });
    }
}

fn kill_during_holds(rounds: u32) {
    for make in [Sandbox::new, Sandbox::ordinary_user] {
        let sandbox = make();
        assert_unharmed_by(&sandbox, Mpi::OpenMpi4, "-1", |job| {
            for round in 0..rounds {
                eventually(|| kill_during_hold(&sandbox, job, round % 2 == 0));
                let agents = || sandbox.processes_named("whyhang-agent");
                eventually(|| {
                    agents()
                        .is_empty()
                        .then_some(())
                        .ok_or("an agent is left".into())
                });
            }
        });
    }
}

#[test]
fn killing_whyhang_or_its_agent_while_ranks_are_held_does_no_harm() {
    kill_during_holds(4);
}

#[test]
#[ignore = "soak"]
fn nor_does_killing_them_again_and_again() {
    kill_during_holds(16);
}

fn kill_during_hold(sandbox: &Sandbox, job: &Job, kill_agent: bool) -> Result<(), String> {
    let mut attach = sandbox.start(&format!(
        "whyhang attach --samples 100 --interval 0.02 {}",
        job.process()
    ));
    let agent = eventually(|| {
        sandbox
            .processes_named("whyhang-agent")
            .pop()
            .ok_or("no agent".into())
    });
    let victim = if kill_agent { agent } else { attach.process() };
    let (rank, ended) = (job.rank(0), AtomicBool::new(false));
    let (outcome, killed) = thread::scope(|scope| {
        let killer = scope.spawn(|| {
            while !ended.load(Ordering::Relaxed) {
                if rank.stat().is_some_and(|stat| stat.state == 't') {
                    victim.signal(Signal::SIGKILL);
                    return true;
                }
            }
            false
        });
        let outcome = attach.finish();
        ended.store(true, Ordering::Relaxed);
        (outcome, killer.join().unwrap())
    });
    if kill_agent && outcome.status != Some(0) {
        outcome.assert_refused(&["agent was killed"]);
    }
    killed.then_some(()).ok_or("no hold was caught".into())
}

#[test]
fn a_stopped_rank_stays_stopped_and_the_others_run() {
    let sandbox = Sandbox::ordinary_user();
    let job = odd_rank(&sandbox, Mpi::Mpich, "", "block");
    job.rank(0).stop();
    sandbox.attach(job.process());
    job.rank(0)
        .await_states(|states| states.chars().all(|state| state == 'T'));
    for rank in [1, 2] {
        assert!(!job.rank(rank).states().contains(['T', 't']));
    }
    job.rank(0).signal(Signal::SIGCONT);
    job.rank(0).await_states(|states| states.starts_with('R'));
}

#[test]
fn calls_that_a_stop_would_end_early_go_on_and_are_still_unwound() {
    for flags in ["", "-O0"] {
        for (mode, function, mark) in [
            ("in_epoll", "epoll_wait", "@epoll"),
            ("in_long_write", "write", "@write"),
            ("in_socket", "read", "@socket"),
        ] {
            let sandbox = Sandbox::new();
            let job = odd_rank(&sandbox, Mpi::OpenMpi4, flags, mode);
            job.rank(1).await_states(|states| states.starts_with('S'));
            // The rank aborts if its call returns.
            for _ in 0..2 {
                let report = settled(&sandbox, &job, function);
                assert_eq!(report.functions(1), ["main", mode, function]);
                assert_eq!(report.site(1), odd_line(mark));
            }
        }
    }
}
