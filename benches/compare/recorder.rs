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
        let job = mpi
            .job(2, "./app")
            .replace("--mca mpi_yield_when_idle 1", "");
        let figures = medians(|| {
            let text = sandbox.must(&format!("whyhang run -- {job}"));
            let figures = text.split_whitespace().map(|word| word.parse().unwrap());
            <[f64; 10]>::try_from(Vec::from_iter(figures)).unwrap()
        });
        let [
            ping,
            ping_added,
            exchange,
            exchange_added,
            step,
            step_added,
            collectives @ ..,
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
            Goal::AtMost(25.0),
        );
        row("halo-exchange solver: a step", step / 1e3, "us", Goal::None);
        row(
            "halo-exchange solver: added",
            100.0 * step_added / step,
            "%",
            Goal::AtMost(1.0),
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
