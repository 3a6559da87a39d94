//! What the report makes of GPUs' cores alone.

use crate::support::gpu_nvidia::*;
use crate::support::*;

#[test]
fn cores_alone_show_a_fault_as_a_crash_and_else_where_the_waves_are() {
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    Core::of(&cubin, 0)
        .spinning(&cubin, 3)
        .write(&sandbox, "spins");
    Core::of(&cubin, 1)
        .faulted(&cubin.store(), 14)
        .write(&sandbox, "faults");
    let report = Report::parse(&sandbox.must("whyhang report --format json spins faults"));
    assert_eq!(
        (&*report.verdict, report.blame()),
        ("crash", ("gpu-fault", "1"))
    );
    assert_eq!(
        report.site(1),
        Some(("halo.cu", line_of(HALO, "// stores")))
    );
    let text = sandbox.must("whyhang report spins");
    assert!(
        text.starts_with("Stalled: the GPU of rank 0 runs kernel stencil, with 3 waves"),
        "{text}"
    );
    sandbox
        .run("whyhang report spins /etc/passwd")
        .assert_refused(&["not a GPU's core"]);
}

#[test]
fn a_culprits_core_is_named_and_a_cut_off_one_does_not_stand_out() {
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    let usual = Core::of(&cubin, 0)
        .spinning(&cubin, 3)
        .at_barrier(&cubin, 200);
    usual.write(&sandbox, "usual");
    Core::of(&cubin, 1)
        .spinning(&cubin, 3)
        .write(&sandbox, "odd");
    assert!(
        sandbox
            .must("whyhang report usual odd usual")
            .contains("Rank 1 stands for the file odd.")
    );
    sandbox.must("head -c -600000 usual >cut");
    let report = Report::parse(&sandbox.must("whyhang report --format json usual cut usual"));
    assert_eq!(
        (&*report.gpus_read, report.gaps.len(), report.blame()),
        ("0-2", 1, ("gpu-kernel", "0-2"))
    );
}
