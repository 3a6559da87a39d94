//! The analysis of `whyhang check`, on generated traces.

#[path = "../../tests/generated/traces.rs"]
mod traces;

use std::fs;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use self::traces::{Tracer, trace};
use crate::measure::{Goal, row};

const CALLS: usize = 10_000_000;

/// Each makes about so many calls in the whole job.
type Program = fn(&mut Tracer, usize);

pub fn ten_million_calls() {
    let halo: Program = |mpi, calls| traces::halo(mpi, calls / 6 / mpi.size as usize);
    let farm: Program = |mpi, calls| traces::farm(mpi, calls / 4);
    let cycles: Program = |mpi, calls| traces::send_cycles(mpi, calls / 2 / mpi.size as usize);
    for (name, size, program, faults) in [
        ("halo exchange", 16, halo, 0),
        ("halo exchange", 1024, halo, 0),
        ("task farm", 16, farm, 0),
        ("a send cycle in each step", 16, cycles, 1),
    ] {
        println!("{name}, {size} ranks");
        let [(tenth, _), (time, memory)] = [CALLS / 10, CALLS].map(|calls| {
            let run = trace(size, |mpi| program(mpi, calls));
            let mut costs = [(); 3].map(|()| {
                cost(|| {
                    let outcome = run.check();
                    assert!(outcome.gaps.is_empty(), "{:?}", outcome.gaps);
                    assert_eq!(outcome.check.faults.len(), faults);
                    assert!(outcome.check.calls as usize > calls * 99 / 100);
                })
            });
            costs.sort_by(|a, b| a.0.total_cmp(&b.0));
            costs[1]
        });
        row(
            "CPU time for ten million calls",
            time,
            "s",
            Goal::AtMost(10.0),
        );
        row(
            "that / the time for one million",
            time / tenth,
            "x",
            Goal::AtMost(15.0),
        );
        row(
            "memory for each call, without the traces",
            memory / CALLS as f64,
            "B",
            Goal::None,
        );
    }
}

/// CPU seconds, and the bytes by which the resident set has grown at most.
fn cost(work: impl FnOnce()) -> (f64, f64) {
    let now = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap());
    let peak = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let mut words = status.split_whitespace().skip_while(|&it| it != "VmHWM:");
        1024.0 * words.nth(1).unwrap().parse::<f64>().unwrap()
    };
    // This sets the peak to the present size.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let (memory, start) = (peak(), now());
    work();
    ((now() - start).as_secs_f64(), peak() - memory)
}
