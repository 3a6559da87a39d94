//! A job that `debug` has started outlives an agent that is killed in the middle of its work.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::MPI;
use crate::support::*;

const SOURCE: &str = "tests/programs/self_checking.c";
const BREAK: &str = "break step if round < 0\n";
const WATCH: &str = "watch received if received < 0\n";

fn start(sandbox: &Sandbox, job: &str, commands: &str) -> Job {
    sandbox.must("rm -f stop");
    let mut debugger = sandbox.start(&format!("nice whyhang debug -- {job}"));
    debugger.type_in(commands);
    debugger
}

/// `also` names a process that is killed just before the agent.
fn kill_and_finish(sandbox: &Sandbox, mut debugger: Job, also: &str) -> Outcome {
    // A new child has its parent's name for a moment.
    let victims = eventually(|| {
        let victims = [also, "whyhang-agent"].map(|name| sandbox.processes_named(name));
        match victims.each_ref().map(Vec::len) == [usize::from(!also.is_empty()), 1] {
            true => Ok(victims),
            false => Err(format!("{also:?} and the agent are {victims:?}")),
        }
    });
    (victims.concat().iter()).for_each(|process| process.signal(Signal::SIGKILL));
    sandbox.must("touch stop");
    debugger.close_input();
    debugger.finish()
}

#[track_caller]
fn assert_whole(outcome: &Outcome, way: &str) {
    let is_whole = |rank| outcome.stdout.contains(&format!("rank {rank} is whole"));
    assert!(is_whole(0) && is_whole(1), "{way}: {outcome:?}");
}

fn kill_while_busy(kills: u32) {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "");
    let (both, others) = (format!("{BREAK}{WATCH}"), ["", "whyhang", "debug-guard"]);
    for round in 0..kills as usize {
        let (triggers, also) = ([&both, BREAK, WATCH][round / 3 % 3], others[round % 3]);
        let commands = format!("{triggers}continue\n");
        let mut debugger = start(&sandbox, &MPI.job(2, "./app"), &commands);
        debugger.await_ranks(2);
        // This only varies the instant.
        std::thread::sleep(Duration::from_millis(round as u64 * 7 % 40));
        let outcome = kill_and_finish(&sandbox, debugger, also);
        assert_whole(&outcome, &format!("round {round}, {triggers:?}, {also:?}"));
    }
}

#[test]
fn a_job_survives_it_with_busy_breakpoints_and_watchpoints() {
    kill_while_busy(3);
}

#[test]
#[ignore = "soak"]
fn a_job_survives_it_a_hundred_times() {
    kill_while_busy(100);
}

#[test]
fn a_job_survives_it_while_held_after_a_trap() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "");
    for commands in [
        "break step\ncontinue\n",
        "break step\ncontinue\ndelete\nstepi\n",
        "watch received\ncontinue\n",
    ] {
        let commands = format!("{commands}echo there\n");
        let mut debugger = start(&sandbox, &MPI.job(2, "./app"), &commands);
        debugger.await_line("there");
        assert_whole(&kill_and_finish(&sandbox, debugger, ""), &commands);
    }
}

#[test]
fn a_trap_of_the_program_that_has_no_handler_still_ends_it() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "");
    let job = "sh -c './app unhandled; echo status $?'";
    let mut debugger = start(&sandbox, &MPI.job(1, job), &format!("{BREAK}continue\n"));
    debugger.await_ranks(1);
    let output = kill_and_finish(&sandbox, debugger, "").stdout;
    assert!(
        output.contains("rank 0 has its results\n") && output.contains("status 133\n"),
        "{output}"
    );
}
