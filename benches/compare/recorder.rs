use std::time::{Duration, Instant};

use crate::measure::{Goal, medians, row};
use crate::support::*;

/// The program takes turns between calls through the recorder and calls straight to the library,
/// since two runs on a shared machine differ by more than the effect.
pub fn beside_plain_run() {
    for mpi in Mpi::ALL {
        println!("\nThe recorder's cost, 2 ranks, {mpi:?}");
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "benches/compare/calls.c", "");
        let figures = medians(|| {
            let mut figures = time_patterns(&sandbox, mpi, "run");
            // Errors of both signs must not cancel.
            figures[11] = figures[11].abs();
            figures
        });
        let [
            ping,
            ping_added,
            exchange,
            exchange_added,
            step,
            step_added,
            collectives @ ..,
            _,
            step_error,
        ] = figures;
        row("8-byte ping-pong: a call", ping, "ns", Goal::None);
        row(
            "8-byte ping-pong: added to a call",
            ping_added,
            "ns",
            Goal::AtMost(25.0),
        );
        row("nonblocking exchange: a call", exchange, "ns", Goal::None);
        row(
            "nonblocking exchange: added to a call",
            exchange_added,
            "ns",
            Goal::AtMost(15.0),
        );
        row("halo-exchange solver: a step", step / 1e3, "us", Goal::None);
        row(
            "halo-exchange solver: added",
            100.0 * step_added / step,
            "%",
            Goal::AtMost(0.5),
        );
        row(
            "halo-exchange solver: error of a run",
            100.0 * step_error / step,
            "%",
            Goal::None,
        );
        for (what, &[call, added]) in ["regular", "irregular"]
            .iter()
            .zip(collectives.as_chunks().0)
        {
            let what = format!("{what} reductions, 6 frames deep");
            row(&format!("{what}: a call"), call, "ns", Goal::None);
            row(
                &format!("{what}: added to a call"),
                added,
                "ns",
                Goal::AtMost(50.0),
            );
        }
        for what in ["regular", "random"] {
            let job = mpi.job(1, &format!("./app {what}"));
            let grown = sandbox.must(&format!("whyhang run -- {job}"));
            let what = format!("growth in ten million {what} collectives");
            row(
                &what,
                grown.trim().parse().unwrap(),
                "MiB",
                Goal::AtMost(8.0),
            );
        }
    }
}

/// The same turns under `check`, whose analysis after the job is not counted here.
pub fn when_tracing() {
    for mpi in Mpi::ALL {
        println!("\nThe cost of tracing, 2 ranks, {mpi:?}");
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "benches/compare/calls.c", "");
        let figures = medians(|| time_patterns(&sandbox, mpi, "check"));
        let [_, ping, _, exchange, step, step_added, _, reduction, ..] = figures;
        row("8-byte ping-pong: added to a call", ping, "ns", Goal::None);
        row(
            "nonblocking exchange: added to a call",
            exchange,
            "ns",
            Goal::None,
        );
        row(
            "reductions, 6 frames deep: added to a call",
            reduction,
            "ns",
            Goal::None,
        );
        row("halo-exchange solver: a step", step / 1e3, "us", Goal::None);
        row(
            "halo-exchange solver: added",
            100.0 * step_added / step,
            "%",
            Goal::AtMost(10.0),
        );
        let grown = sandbox.must(&format!("whyhang check -- {}", mpi.job(1, "./app regular")));
        row(
            "growth in ten million collectives",
            grown.trim().parse().unwrap(),
            "MiB",
            Goal::AtMost(8.0),
        );
    }
}

/// For each pattern of `calls.c`, its nanoseconds and those that `command` adds.
fn time_patterns(sandbox: &Sandbox, mpi: Mpi, command: &str) -> [f64; 12] {
    let job = mpi
        .job(2, "./app")
        .replace("--mca mpi_yield_when_idle 1", "");
    let text = sandbox.must(&format!("whyhang {command} -- {job}"));
    let figures = text.split_whitespace().map(|word| word.parse().unwrap());
    Vec::from_iter(figures).try_into().unwrap()
}

pub fn watching() {
    println!("\nWatching, Open MPI 4");
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    sandbox.build(mpi, "tests/programs/healthy.c", "");
    let mut job = sandbox.start(&format!(
        "whyhang run -- {}",
        mpi.job(64, "nice -n 19 ./app")
    ));
    job.await_ranks(64);
    let own = [
        sandbox.processes_named("whyhang"),
        sandbox.processes_named("whyhang-agent"),
    ]
    .concat();
    let used = || {
        let clock =
            |p: &Process| nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(p.0)).unwrap();
        own.iter()
            .map(|process| Duration::from(clock(process).now().unwrap()))
            .sum::<Duration>()
    };
    let (before, start) = (used(), Instant::now());
    std::thread::sleep(Duration::from_secs(10));
    let share = (used() - before).div_duration_f64(start.elapsed());
    row(
        "the watcher at 64 ranks: share of one core",
        100.0 * share,
        "%",
        Goal::AtMost(1.0),
    );
    drop((job, sandbox));

    // A fresh sandbox has no cached types, which is the slowest case.
    let sandbox = Sandbox::new();
    sandbox.build(mpi, "tests/programs/ring.c", "");
    let mut job = sandbox.start(&format!("whyhang run -- {} 2>&1", mpi.job(4, "./app")));
    job.await_ranks(4);
    let start = Instant::now();
    job.await_line("Deadlock");
    row(
        "from a deadlock of 4 ranks to its report",
        start.elapsed().as_secs_f64(),
        "s",
        Goal::AtMost(2.0),
    );
}
