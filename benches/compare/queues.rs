use std::time::Instant;

use crate::measure::{Goal, cpu, medians, row};
use crate::support::*;

pub fn with_many_requests() {
    for mpi in Mpi::WITH_QUEUES {
        println!("\nPending receives on one of two ranks, {mpi:?}");
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "tests/programs/queues.c", "-rdynamic");
        let jobs = [0, 10_000, 100_000].map(|count| {
            let job = sandbox.launch(mpi, 2, &format!("./app many {count}"));
            sandbox.attach_until(job.process(), |report| report.messages.len() == count + 2);
            job.ranks.values().for_each(|rank| rank.stop());
            job
        });
        let attach =
            |job: &Job| format!("{} attach --samples 1 {}", sandbox.program, job.process());
        let commands = jobs.each_ref().map(attach);
        let [none, some, many] = medians(|| {
            commands.each_ref().map(|command| {
                let start = Instant::now();
                assert!(cpu(command).0.contains(" unmatched\n"));
                start.elapsed().as_secs_f64()
            })
        });
        row("wall time of attach: none", none, "s", Goal::None);
        row("wall time of attach: 10,000", some, "s", Goal::None);
        row("wall time of attach: 100,000", many, "s", Goal::AtMost(1.0));
        row(
            "added by 100,000 / added by 10,000",
            (many - none) / (some - none),
            "x",
            Goal::AtMost(15.0),
        );
    }
}
