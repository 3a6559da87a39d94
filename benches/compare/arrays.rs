use std::time::Instant;

use crate::debug::ask;
use crate::measure::{Goal, medians, row};
use crate::support::*;

const DOUBLES: u64 = 100_000_000;

/// The highest that the resident memory of whyhang's processes has been, in MiB.
fn peak_memory(sandbox: &Sandbox) -> f64 {
    let all = sandbox.processes().into_iter();
    let all = all.filter_map(|it| procfs::process::Process::new(it.0).ok()?.status().ok());
    let own = all.filter(|status| status.name.starts_with("whyhang"));
    own.filter_map(|status| status.vmhwm).sum::<u64>() as f64 / 1024.0
}

pub fn summary_beside_copy() {
    println!("\nThe summary of 100 million doubles in one rank");
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, "tests/programs/large_array.c", "");
    let job = Mpi::OpenMpi4.job(1, &format!("./app {DOUBLES}"));
    let [first_copy, copy, summary, growth] = medians(|| {
        let mut debugger = sandbox.start(&format!("whyhang debug -- {job}"));
        ask(&mut debugger, "break filled\ncontinue", "Breakpoint 1: ");
        let mut seconds = |turn: usize| {
            debugger.type_in(&format!("print copy_seconds[{turn}]\n"));
            let line = debugger.await_line("[0] ");
            line.rsplit(' ').next().unwrap().trim().parse().unwrap()
        };
        let [first_copy, copy] = [seconds(0), seconds(1)];
        ask(&mut debugger, "print *field.u@10000000", "maximum 9999999 ");
        let (before, start) = (peak_memory(&sandbox), Instant::now());
        ask(&mut debugger, "print *field.u@field.n", "maximum 99999999 ");
        let summary = start.elapsed().as_secs_f64();
        let growth = peak_memory(&sandbox) - before;
        debugger.type_in("kill\n");
        debugger.close_input();
        debugger.finish();
        [first_copy, copy, summary, growth]
    });
    row(
        "the rank's memcpy to new pages",
        first_copy * 1e3,
        "ms",
        Goal::None,
    );
    row(
        "the rank's memcpy to used pages",
        copy * 1e3,
        "ms",
        Goal::None,
    );
    row("print", summary * 1e3, "ms", Goal::None);
    row(
        "print / memcpy to used pages",
        summary / copy,
        "x",
        Goal::AtMost(2.0),
    );
    row(
        "more memory than for 10 million doubles",
        growth,
        "MiB",
        Goal::AtMost(1.0),
    );
}
