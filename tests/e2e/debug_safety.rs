//! However a debugger leaves, the job goes on and gets its results.

mod killed_agent;

use nix::sys::signal::Signal;

use crate::debug::{SOURCE, results};
use crate::support::*;

const MPI: Mpi = Mpi::Mpich;
const ARMED: &str = "break square\nbreak twice if round < 0\nwatch total\n";

/// Attaches to a job that waits for the file `go`, and sets breakpoints in its way.
fn armed(sandbox: &Sandbox, more: &str) -> (Job, Job) {
    sandbox.must("rm -f go");
    let job = sandbox.launch(MPI, 2, &format!("./app hold threads {more}"));
    let mut debugger = sandbox.start(&format!("whyhang debug --attach {}", job.process()));
    debugger.type_in(ARMED);
    debugger.await_line("Hardware watchpoint");
    (job, debugger)
}

#[test]
fn every_way_out_leaves_the_job_whole() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, SOURCE, "");
    let expected = sandbox.must(&MPI.job(2, "./app threads"));
    let finishes = |mut job: Job, way: &str| {
        sandbox.must("touch go");
        let outcome = job.finish();
        assert_eq!(
            (outcome.status, results(&outcome.stdout)),
            (Some(0), results(&expected)),
            "{way}"
        );
    };
    let agent = || sandbox.processes_named("whyhang-agent")[0];
    let await_freedom = |job: &Job| {
        eventually(|| {
            match ["whyhang-agent", "debug-guard"]
                .map(|name| sandbox.processes_named(name))
                .concat()[..]
            {
                [] => Ok(()),
                _ => Err("the agent is still there".to_owned()),
            }
        });
        (job.ranks.values()).for_each(|rank| rank.await_states(|all| !all.contains(['t', 'T'])));
    };

    // From a stop at a breakpoint, at which other threads have arrived too.
    for way in ["detach\nquit\n", "quit\n", "end of input", "killed agent"] {
        let (job, mut debugger) = armed(&sandbox, "");
        sandbox.must("touch go");
        debugger.type_in("continue\ncontinue\necho there\n");
        debugger.await_line("there");
        match way {
            "end of input" => {}
            "killed agent" => agent().signal(Signal::SIGKILL),
            commands => debugger.type_in(commands),
        }
        debugger.close_input();
        assert_eq!(debugger.finish().status, Some(0), "{way}");
        finishes(job, way);
    }

    // While the ranks run, with the breakpoints in their memory.
    for (is_agent, signal) in [
        (false, Signal::SIGTERM),
        (false, Signal::SIGHUP),
        (false, Signal::SIGKILL),
        (true, Signal::SIGTERM),
        (true, Signal::SIGKILL),
    ] {
        let (job, mut debugger) = armed(&sandbox, "");
        debugger.type_in("continue\n");
        (job.ranks.values()).for_each(|rank| rank.await_states(|all| !all.contains('t')));
        if is_agent {
            agent()
        } else {
            debugger.process()
        }
        .signal(signal);
        await_freedom(&job);
        finishes(job, signal.as_str());
    }

    // While gdb has a rank, which is then stopped by a signal.
    for is_agent in [false, true] {
        let (job, mut debugger) = armed(&sandbox, "");
        debugger.type_in("gdb 1 -nx -ex 'echo inside\\n'\n");
        debugger.await_line("inside");
        if is_agent {
            agent()
        } else {
            debugger.process()
        }
        .signal(Signal::SIGKILL);
        debugger.close_input();
        await_freedom(&job);
        finishes(job, "gdb");
    }

    // With a watchpoint in a thread that cannot stop.
    let (job, mut debugger) = armed(&sandbox, "kernel");
    sandbox.must("touch go");
    debugger.type_in("continue\n");
    (job.ranks.values()).for_each(|rank| rank.await_states(|all| all.starts_with('D')));
    debugger.process().signal(Signal::SIGTERM);
    debugger.finish();
    eventually(|| match sandbox.processes_named("debug-guard")[..] {
        [guard] if job.ranks.values().all(|rank| rank.tracer() == guard) => Ok(()),
        _ => Err("the guard has not taken over".to_owned()),
    });
    sandbox.must("touch wake");
    finishes(job, "uninterruptible sleep");

    // A job that the debugger has started outlives it.
    let mut debugger = sandbox.start(&format!("whyhang debug -- {}", MPI.job(2, "./app threads")));
    debugger.type_in(&format!("{ARMED}continue\necho there\n"));
    debugger.await_line("there");
    debugger.process().signal(Signal::SIGKILL);
    assert_eq!(results(&debugger.finish().stdout), results(&expected));

    // A terminal that is closed ends the input, and sends its SIGHUP a moment later.
    sandbox.must("rm go");
    let job = MPI.job(2, "./app hold threads");
    let mut debugger = sandbox.start(&format!("whyhang debug -- {job}"));
    debugger.close_input();
    debugger.await_ranks(2);
    debugger.process().signal(Signal::SIGHUP);
    sandbox.must("touch go");
    assert_eq!(results(&debugger.finish().stdout), results(&expected));
}

#[test]
fn it_works_across_hosts_and_a_lost_link_frees_the_ranks() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, SOURCE, "");
    let mpirun = Cluster::mpirun(Mpi::OpenMpi4, &["n1", "n2"]);
    let commands = "-ex 'break step if round == 3' -ex continue -ex 'print round + $rank / 2' \
                    -ex 'gdb 3 -nx -batch -ex \"p rank\"' -ex bt";
    let output = cluster.must(&format!(
        "whyhang debug --batch {commands} -- {mpirun} ./app"
    ));
    for part in [
        "Breakpoint 1: ranks 0-3",
        "[0-1] 3\n[2-3] 4\n",
        "$1 = 3",
        "4 ranks on 2 hosts, 1 group",
    ] {
        assert!(output.contains(part), "{part:?} in {output}");
    }

    let id = cluster.submit("-w n2,n3 -N2 -n4", 4, "srun --mpi=pmix ./app hold");
    let attach = format!("whyhang debug --slurm {id}");
    let mut terminal = cluster.terminal(&attach);
    terminal.await_text(" stopped) ");
    terminal.type_in("gdb 3 -nx\r");
    terminal.await_text("(gdb) ");
    terminal.type_in("shell echo on $(hostname)\r");
    terminal.await_text("on n3");
    terminal.await_text("(gdb) ");
    terminal.type_in("detach\rquit\r");
    terminal.await_text("4/4 stopped) ");
    terminal.type_in("quit\r");
    assert_eq!(terminal.status(), Some(0), "{}", terminal.seen);

    let (mut debugger, pid) = cluster.spawn_unniced(&format!("{attach} --host-timeout 3"));
    debugger.type_in("break square\ninfo inferiors\n");
    debugger.await_line(" on n3");
    debugger.type_in("continue\n");
    cluster.await_output("root@n3: ps -o stat= -C app | grep -c t", "0");
    cluster.must(crate::cluster_faults::CUT_OFF);
    cluster.await_output("root@n3: pgrep -c whyhang-agent", "0");
    cluster.must(crate::cluster_faults::RECONNECT);
    debugger.await_line("not under the debugger: n3 is lost");
    cluster.must(&format!("kill {pid}; touch go"));
    cluster.await_output(&format!("grep -c ^result slurm-{id}.out"), "4");
    assert_eq!(
        results(&cluster.must(&format!("cat slurm-{id}.out"))),
        results(&output)
    );
}
