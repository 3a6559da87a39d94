//! Correct programs that look hung are never called deadlocked, and run to their end.

use nix::sys::signal::Signal;

use crate::support::*;

/// The job stays as it is until `run` has reported its stall, which is past the time for a proof.
#[track_caller]
fn survives(mpi: Mpi, mode: &str, tool: Option<&str>, stop_rank: bool) {
    let sandbox = Sandbox::new();
    if let Some(flag) = tool {
        sandbox.build(
            mpi,
            "tests/programs/tool.c",
            &format!("-D{flag} -shared -fPIC && mv app libtool.so"),
        );
    }
    let linked = tool.map_or("", |_| "-L. -ltool -Wl,-rpath,$PWD");
    sandbox.build(
        mpi,
        "tests/programs/look_alikes.c",
        &format!("-rdynamic {linked}"),
    );
    let options = "--stall-after 1.5 --format json --output stall.json";
    let mut job = sandbox.start(&format!(
        "whyhang run {options} -- {}",
        mpi.job(3, &format!("./app {mode}"))
    ));
    job.await_ranks(3);
    if stop_rank {
        job.rank(0).stop();
    }
    let stall = sandbox.await_report("stall.json", |_| true);
    let attached = sandbox.attach(format!("--samples 4 {}", job.process()));
    for report in [stall, attached] {
        assert_ne!(
            report.verdict, "deadlock",
            "{mpi:?} {mode}: {:?}",
            report.findings
        );
    }
    sandbox.must("touch go");
    if stop_rank {
        job.rank(0).signal(Signal::SIGCONT);
    }
    let outcome = job.finish();
    assert_eq!(outcome.status, Some(0), "{mpi:?} {mode}: {outcome:?}");
}

#[track_caller]
fn all_survive(mpi: Mpi, modes: &[&str]) {
    for mode in modes {
        survives(mpi, mode, None, false);
    }
}

#[test]
fn a_busy_rank_can_still_serve_a_wildcard_or_waitany() {
    all_survive(Mpi::OpenMpi4, &["wildcard"]);
    all_survive(Mpi::Mpich, &["wait_any"]);
}

#[test]
fn buffered_null_inactive_and_cancelled_requests_block_nothing() {
    all_survive(Mpi::OpenMpi4, &["harmless_requests"]);
}

#[test]
fn a_transfer_under_way_or_another_thread_may_end_the_wait() {
    all_survive(Mpi::OpenMpi4, &["transfer"]);
    all_survive(Mpi::Mpich, &["other_thread"]);
}

#[test]
fn slow_callbacks_and_ranks_that_ran_ahead() {
    all_survive(Mpi::Mpich, &["slow_callback"]);
    all_survive(Mpi::OpenMpi4, &["run_ahead", "finalize_callback"]);
}

#[test]
fn an_open_session_puts_off_the_callbacks_of_finalize() {
    survives(Mpi::Mpich, "open_session", None, false);
}

#[test]
fn a_peer_outside_the_job_may_still_send() {
    survives(Mpi::OpenMpi4, "spawned_peer", None, false);
}

#[test]
fn a_ring_of_small_sends_with_a_stopped_or_delayed_rank() {
    survives(Mpi::OpenMpi4, "small_sends", None, true);
    survives(Mpi::Mpich, "plain", Some("SLOW_SEND"), false);
}

#[test]
fn a_slow_file_call() {
    survives(Mpi::OpenMpi4, "plain", Some("SLOW_DISK"), false);
}

#[test]
#[ignore = "soak"]
fn each_survives_on_both_open_mpi_and_mpich() {
    let modes = [
        "wildcard",
        "wait_any",
        "harmless_requests",
        "transfer",
        "other_thread",
        "slow_callback",
        "run_ahead",
        "finalize_callback",
    ];
    for mpi in Mpi::DEBIAN {
        all_survive(mpi, &modes);
        survives(mpi, "small_sends", None, true);
        survives(mpi, "plain", Some("SLOW_SEND"), false);
        survives(mpi, "plain", Some("SLOW_DISK"), false);
    }
    // Debian's MPICH cannot spawn.
    survives(Mpi::MpichCh3, "spawned_peer", None, false);
}
