use std::time::Instant;

use crate::measure::{Goal, cpu, medians, row};
use crate::support::*;

const CALIBRATED: [MpiStack; 8] = [
    Mpi::Mpich.over(Transport::Default),
    Mpi::MpichWheel.over(Transport::Default),
    Mpi::MpichWheel.over(Transport::Ucx),
    Mpi::MpichWheel.over(Transport::Libfabric),
    Mpi::Mpich5.over(Transport::Ucx),
    Mpi::Mvapich.over(Transport::Ucx),
    Mpi::OpenMpi4.over(Transport::Ucx),
    Mpi::OpenMpi5.over(Transport::Ucx),
];

/// A job whose ranks all wait for their neighbours.
fn ring(stack: MpiStack, size: usize) -> (Sandbox, Job) {
    let sandbox = Sandbox::new();
    sandbox.build(stack.mpi, "tests/programs/ring.c", "");
    let job = sandbox.launch(stack, size, "./app");
    sandbox.attach_until(job.process(), |report| report.messages.len() == size);
    (sandbox, job)
}

pub fn without_a_queue_library() {
    println!("\nThe first attach, with its calibration, while 4 ranks spin at normal priority");
    for stack in CALIBRATED {
        let (sandbox, job) = ring(stack, 4);
        for rank in job.ranks.values() {
            sandbox.run(&format!("renice -n 0 {rank}"));
        }
        let [seconds] = medians(|| {
            sandbox.must("rm -r .cache/whyhang/recipes");
            let start = Instant::now();
            let report = sandbox.attach(format!("--samples 1 {}", job.process()));
            assert_eq!(report.queues_read, "0-3");
            [start.elapsed().as_secs_f64()]
        });
        let what = format!("wall time: {:?} over {:?}", stack.mpi, stack.transport);
        row(&what, seconds, "s", Goal::AtMost(3.0));
    }

    println!("\nOne sample of 64 stopped ranks, with arguments and queues");
    let stacks = [Mpi::OpenMpi4, Mpi::Mpich, Mpi::MpichWheel];
    let jobs = stacks.map(|mpi| {
        let (sandbox, job) = ring(mpi.into(), 64);
        job.ranks.values().for_each(|rank| rank.stop());
        (sandbox, job)
    });
    let seconds = medians(|| {
        jobs.each_ref().map(|(sandbox, job)| {
            let (program, pid) = (&sandbox.program, job.process());
            let (json, seconds) = cpu(&format!("{program} attach --samples 1 --format json {pid}"));
            assert_eq!(Report::parse(&json).queues_read, "0-63");
            seconds
        })
    });
    row("CPU: OpenMpi4 over ob1", seconds[0] * 1e3, "ms", Goal::None);
    for (mpi, own) in stacks.iter().zip(seconds).skip(1) {
        let what = format!("CPU: {mpi:?} / OpenMpi4");
        row(&what, own / seconds[0], "x", Goal::AtMost(1.25));
    }
}

pub fn with_many_requests() {
    for mpi in Mpi::WITH_QUEUES
        .map(MpiStack::from)
        .into_iter()
        .chain(CALIBRATED)
    {
        println!("\nPending receives on one of two ranks, {mpi:?}");
        let sandbox = Sandbox::new();
        sandbox.build(mpi.mpi, "tests/programs/queues.c", "-rdynamic");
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
