use crate::measure::{Goal, cpu, medians, row};
use crate::support::python::{DEBIAN, py_spy};
use crate::support::*;

const SIZE: usize = 64;

pub fn beside_py_spy() {
    let sandbox = Sandbox::new();
    let script = sandbox.fetch("benches/compare/ring.py");
    let job = sandbox.launch(
        Mpi::OpenMpi4,
        SIZE,
        &format!("nice -n 19 {DEBIAN} {script}"),
    );
    let everyone = format!("0-{}", SIZE - 1);
    sandbox.attach_until(job.process(), |r| r.ranks_in("MPI_Recv") == everyone);

    // py-spy cannot read a stopped process.
    println!("\n{SIZE} ranks of mpi4py, spinning at low priority");
    let whyhang = format!(
        "{} attach --samples 1 --format json {}",
        sandbox.program,
        job.process()
    );
    let [own] = medians(|| {
        let (json, seconds) = cpu(&whyhang);
        assert_eq!(Report::parse(&json).ranks_in("exchange"), everyone);
        [seconds]
    });
    let runs = job.ranks.values().map(|rank| {
        let (text, seconds) = cpu(&format!("{} dump --native --pid {rank}", py_spy()));
        assert!(text.contains("exchange (ring.py:"), "{text}");
        seconds
    });
    let rival: f64 = runs.sum();
    row("CPU: whyhang", own * 1e3, "ms", Goal::None);
    row(
        "CPU: py-spy dump --native on each rank",
        rival * 1e3,
        "ms",
        Goal::None,
    );
    row(
        "CPU: py-spy / whyhang",
        rival / own,
        "x",
        Goal::AtLeast(5.0),
    );
}
