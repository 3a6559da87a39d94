use crate::measure::{Goal, cpu, medians, row};
use crate::support::gpu_nvidia::{Core, Cubin, tool};
use crate::support::*;

/// 132 SMs with 64 warps each.
const WARPS: u64 = 8448;

pub fn beside_cuda_gdb() {
    println!("\nThe constructed core of a full H100: {WARPS} warps");
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    (Core::of(&cubin, 0).spinning(&cubin, WARPS / 8))
        .at_barrier(&cubin, WARPS - WARPS / 8)
        .write(&sandbox, "core");
    let (core, script) = (sandbox.path("core"), sandbox.path("open"));
    std::fs::write(&script, format!("target cudacore {}", core.display())).unwrap();

    // Once is enough for something that takes seconds.
    let (opened, theirs) = cpu(&format!(
        "{} -nx -batch -x {}",
        tool("cuda-gdb"),
        script.display()
    ));
    assert!(opened.contains("halo_wait"), "{opened}");
    let [ours] = medians(|| {
        let report = format!(
            "{} report --format json {}",
            sandbox.program,
            core.display()
        );
        let (json, seconds) = cpu(&report);
        let waves = Report::parse(&json).waves;
        assert_eq!(waves.iter().map(|waves| waves.count).sum::<u64>(), WARPS);
        [seconds]
    });
    row("CPU time: cuda-gdb opens it", theirs, "s", Goal::None);
    row("CPU time: whyhang reports on it", ours, "s", Goal::None);
    row(
        "cuda-gdb / whyhang",
        theirs / ours,
        "x",
        Goal::AtLeast(20.0),
    );
}
