//! Correct programs, drawn from a seed, are never called deadlocked and run to their end.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

const LIBRARIES: [Mpi; 4] = [Mpi::OpenMpi4, Mpi::OpenMpi5, Mpi::Mpich, Mpi::MpichCh3];

fn build(mpi: Mpi) -> Sandbox {
    let (sandbox, folder) = (Sandbox::new(), "tests/programs/generator");
    sandbox.fetch(&format!("{folder}/carriers.h"));
    let library = "-fopenmp -shared -fPIC && mv app libeventgen.so";
    sandbox.build(mpi, &format!("{folder}/carriers.c"), library);
    sandbox.build(mpi, &format!("{folder}/main.c"), "$PWD/libeventgen.so");
    sandbox
}

/// The job stays as it is until `run` has reported its stall, which is past the time for a proof.
fn survives(sandbox: &Sandbox, mpi: Mpi, seed: u32, carrier: &str) -> Result<(), String> {
    // Debian's MPICH cannot spawn.
    let can_spawn = u8::from(matches!(mpi, Mpi::OpenMpi4 | Mpi::MpichCh3));
    let size = 2 + seed as usize / LIBRARIES.len() % 3;
    let job = mpi.job(size, &format!("./app {seed} {can_spawn} {carrier}"));
    let outcome = sandbox.run(&format!(
        "rm -f go stall.txt
         whyhang run --grace 0 --timeout 100 --stall-after 1.5 --output stall.txt -- {job} &
         until [ -s stall.txt ] || ! kill -0 $!; do sleep 0.05; done
         cat stall.txt; touch go; wait $!"
    ));
    let is_right = outcome.status == Some(0)
        && outcome.stdout.matches("done").count() == size
        && !outcome.stdout.contains("Deadlock: ")
        && !outcome.stderr.contains("withdrawn");
    let (stdout, stderr) = (&outcome.stdout, &outcome.stderr);
    is_right
        .then_some(())
        .ok_or(format!("{job}: {:?}\n{stdout}{stderr}", outcome.status))
}

fn try_seeds(seeds: Range<u32>, at_once: usize) {
    let next = AtomicU32::new(seeds.start);
    let work = || {
        let mut sandboxes = LIBRARIES.map(|_| None);
        let drawn = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let failures = drawn
            .take_while(|seed| seeds.contains(seed))
            .filter_map(|seed| {
                let at = seed as usize % LIBRARIES.len();
                let sandbox = sandboxes[at].get_or_insert_with(|| build(LIBRARIES[at]));
                survives(sandbox, LIBRARIES[at], seed, "").err()
            });
        Vec::from_iter(failures.inspect(|failure| eprintln!("{failure}")))
    };
    let failures: usize = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..at_once).map(|_| scope.spawn(work)));
        workers.into_iter().map(|it| it.join().unwrap().len()).sum()
    });
    assert_eq!(failures, 0, "of {}", seeds.len());
}

#[track_caller]
fn carriers_survive(mpi: Mpi, carriers: &[&str]) {
    let sandbox = build(mpi);
    for (carrier, seed) in carriers.iter().zip(1..) {
        survives(&sandbox, mpi, seed, carrier).unwrap_or_else(|why| panic!("{why}"));
    }
}

#[test]
fn a_librarys_callback_in_finalize_may_still_help() {
    carriers_survive(Mpi::Mpich, &["finalize"]);
}

#[test]
#[ignore = "soak"]
fn so_it_may_on_open_mpi() {
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
        carriers_survive(mpi, &["finalize"]);
    }
}

#[test]
fn threads_of_a_library_a_timer_or_asynchronous_io_may_still_help() {
    carriers_survive(
        Mpi::OpenMpi4,
        &[
            "thread",
            "relay_of_threads",
            "posix_timer",
            "asynchronous_read",
        ],
    );
}

#[test]
fn a_handle_that_a_tail_call_freed_may_name_a_spawned_job() {
    carriers_survive(Mpi::OpenMpi4, &["spawn"]);
}

#[test]
fn a_few_seeds() {
    try_seeds(0..4, 1);
}

/// `FIRST_SEED` moves on to other programs.
#[test]
#[ignore = "soak"]
fn a_thousand_seeds() {
    let first = std::env::var("FIRST_SEED").map_or(0, |text| text.parse().unwrap());
    try_seeds(first..first + 1000, 4);
}

#[test]
#[ignore = "soak"]
fn check_finds_no_fault_in_them() {
    let mpi = Mpi::OpenMpi4;
    let sandbox = build(mpi);
    sandbox.must("touch go");
    for seed in 0..100 {
        let job = mpi.job(2 + seed % 3, &format!("./app {seed} 0"));
        sandbox.must(&format!("whyhang check --output report.json -- {job}"));
        let report = sandbox.await_report("report.json", |_| true);
        assert_eq!(
            (&*report.verdict, report.findings.len()),
            ("finished", 0),
            "{seed}"
        );
    }
}
